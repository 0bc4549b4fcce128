//! The one leaf through which SQL reads samples.
//!
//! A `Read` is plain data: which series, which times and values, and in what `Shape`. `table` builds
//! one from a query's filters and columns. `exec` runs it: `series` resolves the labels once, and a
//! collector (`samples`, `summary`, `spans`) then sees only numbers. Scans of spans may share one `pass`.

mod bounds;
mod columns;
mod exec;
mod feed;
mod filters;
mod hours;
mod pass;
mod reader;
mod relabel;
mod runs;
mod samples;
mod series;
mod shares;
mod spans;
mod summary;
mod table;
mod tally;
mod terms;

use std::fmt;
use std::sync::Arc;

pub use bounds::Bounds;
pub use columns::{Column, instant, label_columns, nanoseconds, numbers, time_type};
pub use exec::{ScanExec, ScanSpec, snapshot_of};
pub use filters::{OneOf, value_bounds};
pub use hours::NoSummaries;
use luciola_model::{MatchOp, Matcher, TimeRange};
pub use pass::SharePasses;
pub use relabel::{Piece, Relabel, Sharing};
use serde::{Deserialize, Serialize};
pub use table::ScanTable;
pub use tally::SamplesRead;
pub use terms::{Buffers, LOOKBACK, Series, stands_for};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Read {
    pub selectors: Vec<Selector>,
    pub range: TimeRange,
    pub values: Bounds,
    /// Finds the series in place of `selectors`, and replaces their labels. Such a read stays on its node.
    #[serde(skip)]
    pub relabel: Option<Arc<dyn Relabel>>,
    /// Conditions on the new labels, with which `relabel` may narrow its search.
    #[serde(skip)]
    pub filters: Vec<OneOf>,
    pub shape: Shape,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Selector {
    pub matchers: Vec<(String, MatchOp, String)>,
}

/// What a row is.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Shape {
    Samples,
    Series,
    /// The samples that share their wanted labels and a bucket of time. Several rows may share both.
    Summary(Option<Buckets>),
    /// All the samples of one label set in a bucket of time.
    Steps(Buckets),
    /// A stretch of time in which one label set's values stay within bounds.
    Spans(SpanRule),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpanRule {
    /// In milliseconds. Shorter spans are dropped.
    pub least: i64,
    pub each_value: bool,
    /// Spans that overlap are cut, and get shares: see `Sharing`.
    pub has_shares: bool,
}

/// In milliseconds. A bucket starts at `origin`, and at every multiple of `width` from it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Buckets {
    pub width: i64,
    pub origin: i64,
}

/// A number that each sample has.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Term {
    Time,
    Value,
    /// For how many seconds the value stands.
    Held,
    ValueTimesHeld,
    /// By how much a counter has risen since the sample before, and in how many seconds.
    Rise,
    Elapsed,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fold {
    Count,
    Sum,
    Min,
    Max,
}

/// A fold of one term over the samples whose values lie within bounds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Statistic {
    pub fold: Fold,
    pub term: Term,
    pub values: Bounds,
}

impl Read {
    pub fn new(matchers: &[Matcher], shape: Shape) -> Read {
        let selectors = vec![Selector::new(matchers)];
        Read { selectors, range: TimeRange::ALL, values: Bounds::ALL, relabel: None, filters: vec![], shape }
    }
}

impl Selector {
    pub fn new(matchers: &[Matcher]) -> Selector {
        let parts = |matcher: &Matcher| (matcher.name.clone(), matcher.op, matcher.value.clone());
        Selector { matchers: matchers.iter().map(parts).collect() }
    }

    pub fn compile(&self) -> datafusion::error::Result<Vec<Matcher>> {
        let matchers = self.matchers.iter().map(|(name, op, value)| Matcher::new(name, *op, value));
        matchers
            .collect::<Result<_, _>>()
            .map_err(|cause| datafusion::common::plan_datafusion_err!("{cause}"))
    }
}

impl Shape {
    /// Whether a row needs all the series that have its labels.
    fn keeps_groups_whole(self) -> bool {
        matches!(self, Shape::Steps(_) | Shape::Spans(_))
    }
}

impl Term {
    /// Whether it depends on the samples before and after.
    fn needs_neighbours(self) -> bool {
        !matches!(self, Term::Time | Term::Value)
    }
}

/// As it is written in PromQL.
impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut matchers = &self.matchers[..];
        if let [(name, MatchOp::Equal, metric), rest @ ..] = matchers
            && name == luciola_model::METRIC_NAME
        {
            f.write_str(metric)?;
            matchers = rest;
            if rest.is_empty() {
                return Ok(());
            }
        }
        let matchers = matchers.iter().map(|(name, op, value)| format!("{name}{}{value:?}", op.symbol()));
        write!(f, "{{{}}}", matchers.collect::<Vec<_>>().join(", "))
    }
}
