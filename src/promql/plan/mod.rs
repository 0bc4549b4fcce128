//! Turns a query's tree into a DataFusion plan. It may call every module of this crate but `engine`, and
//! `storage`.
//!
//! Labels come first: each vector is planned as the list of all series that it can hold, with a plan
//! that yields their values by number. Groups and matches are settled here, once, so that no label
//! is touched for a sample. Where labels or their order depend on values (`scalar`, `sort`,
//! `count_values`, `info`), the input runs as a stage of its own and planning goes on from its table.

mod aggregate;
mod binary;
mod calls;
mod count_values;
mod distributed;
mod distribution;
mod fill;
mod folds;
mod info;
mod invariant;
mod join;
mod names;
mod need;
mod range;
mod rank;
mod relabel;
mod repeats;
mod root;
mod scalar;
mod scanner;
mod selected;
mod selector;
mod set;
#[cfg(test)]
mod summary_tests;
#[cfg(test)]
mod tests;
mod windows;

use std::ops::Range;
use std::sync::Arc;

pub use distributed::{InTurns, TaskExec};
use futures::FutureExt;
use futures::future::BoxFuture;
pub use invariant::is_invariant;
pub use join::is_duplicate_error;
use luciola_model::{Interval, Timestamp};
use luciola_storage::Snapshot;
use names::SeriesName;
use need::NeededLabels;
pub use root::Root;
use serde::{Deserialize, Serialize};

use super::error::{QueryError, Result};
use super::exec::node::{self, Title};
use super::exec::{Budget, Context, Grid, Input, Plan, Table};
use super::syntax::{At, DurationExpr, Expr, ExprKind, Shift};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Evaluation {
    Instant(Timestamp),
    Range { start: Timestamp, end: Timestamp, step: Interval },
}

impl Evaluation {
    /// Callers keep a range within this, since not all that its steps take is charged to the memory pool.
    pub const MAX_STEPS: u32 = 1_000_000;

    /// All times at which the query is evaluated.
    pub(crate) fn grid(self) -> Grid {
        match self {
            Evaluation::Instant(start) => Grid { start, step: Interval(1), count: 1 },
            Evaluation::Range { start, step, .. } => {
                Grid { start, step: step.max(Interval(1)), count: self.steps() as usize + 1 }
            }
        }
    }

    /// The number of steps from the start to the end, which is one fewer than the number of points.
    pub fn steps(self) -> u64 {
        match self {
            Evaluation::Instant(_) => 0,
            Evaluation::Range { start, end, step } => {
                (end - start).0.checked_div(step.0).unwrap_or(0).max(0) as u64
            }
        }
    }
}

pub struct Planner {
    context: Arc<Context>,
    snapshot: Snapshot,
    evaluation: Evaluation,
    /// The steps of the evaluation that this plan is for.
    steps: Range<usize>,
    /// The plans that have already run, for `EXPLAIN`.
    stages: Vec<String>,
    /// The memory of labels, and of whatever else lasts as long as the plan.
    budget: Budget,
    cluster: Option<distributed::Cluster>,
    selections: Vec<(selected::Asked, selected::Selected)>,
    repeats: repeats::Repeats,
}

/// A planned instant vector. Some of its series may turn out to have no point.
struct Vector {
    names: Vec<SeriesName>,
    plan: Plan,
    /// Whether `names` hold only what a `NeededLabels` asked for. Equal names are then different series.
    projected: bool,
    /// Whether an instant query shows the series in the order of their numbers, and not of their labels.
    ordered: bool,
}

/// What an expression's parents ask of it: at which steps, with which labels, and whether with buckets.
#[derive(Clone)]
struct Scope {
    grid: Grid,
    need: NeededLabels,
    buckets: Buckets,
}

/// Whether histograms are read without their buckets, which changes how Prometheus finds resets.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Buckets {
    Undecided,
    Dropped,
    Kept,
}

impl Scope {
    fn needing(&self, need: NeededLabels) -> Scope {
        Scope { need, ..*self }
    }

    fn keeping_buckets(&self) -> Scope {
        Scope { buckets: Buckets::Kept, ..self.clone() }
    }
}

impl Vector {
    fn new(names: Vec<SeriesName>, plan: Plan) -> Vector {
        Vector { names, plan, projected: false, ordered: false }
    }

    /// The same series with other values.
    fn then(self, plan: impl FnOnce(Plan) -> Plan) -> Vector {
        Vector { plan: plan(self.plan), ..self }
    }
}

impl Planner {
    pub fn new(
        context: Arc<Context>,
        snapshot: Snapshot,
        evaluation: Evaluation,
        steps: Range<usize>,
    ) -> Planner {
        Planner {
            budget: context.budget(),
            context,
            snapshot,
            evaluation,
            steps,
            stages: Vec::new(),
            cluster: None,
            selections: Vec::new(),
            repeats: Default::default(),
        }
    }

    fn vector<'a>(&'a mut self, expr: &'a Expr, scope: Scope) -> BoxFuture<'a, Result<Vector>> {
        async move {
            self.context.check_wanted()?;
            if scope.grid.count > 1 && invariant::is_invariant(expr) {
                return self.repeated(expr, scope).await;
            }
            if self.cluster.is_some()
                && let Some(vector) = self.on_all_nodes(expr, &scope).boxed().await?
            {
                return Ok(vector);
            }
            self.once(expr, scope).await
        }
        .boxed()
    }

    fn operator<'a>(&'a mut self, expr: &'a Expr, scope: Scope) -> BoxFuture<'a, Result<Vector>> {
        async move {
            match &expr.kind {
                ExprKind::Selector(selector) => {
                    self.instant_selector(selector, expr.span, &scope).boxed().await
                }
                ExprKind::Call(call) => self.call(call, expr.span, scope).boxed().await,
                ExprKind::Aggregation(node) => self.aggregation(node, expr.span, scope).boxed().await,
                ExprKind::Binary(binary) => self.binary(binary, expr.span, scope).boxed().await,
                ExprKind::Unary { negative: true, operand } => self.negation(operand, scope).boxed().await,
                ExprKind::Unary { operand: inner, .. } | ExprKind::Paren(inner) => {
                    self.vector(inner, scope).await
                }
                _ => Err(mistyped(expr)),
            }
        }
        .boxed()
    }

    /// The query's own start, end and step, which hold inside subqueries too.
    fn bounds(&self) -> (Timestamp, Timestamp, Interval) {
        match self.evaluation {
            Evaluation::Instant(time) => (time, time, Interval(0)),
            Evaluation::Range { start, end, step } => (start, end, step),
        }
    }

    fn duration(&self, duration: &DurationExpr) -> Result<Interval> {
        let (start, end, step) = self.bounds();
        duration.resolve(step, end - start).map_err(QueryError::Invalid)
    }

    /// The times that a selector or a subquery looks at, for each step of `grid`.
    fn shifted(&self, grid: Grid, shift: &Shift) -> Result<Grid> {
        let (start, end, _) = self.bounds();
        let pinned = |start| Grid { start, step: Interval(0), count: grid.count };
        let grid = match shift.at {
            None => grid,
            Some(At::Time(time)) => pinned(time),
            Some(At::Start) => pinned(start),
            Some(At::End) => pinned(end),
        };
        let grid =
            grid.earlier(shift.offset.as_ref().map_or(Ok(Interval(0)), |offset| self.duration(offset))?);
        // No sample lies this far out, and beyond it the arithmetic on windows would saturate.
        let far = Timestamp(1 << 60);
        let is_far = |time: Timestamp| time.0.unsigned_abs() > far.0 as u64;
        Ok(if is_far(grid.start) && is_far(grid.end()) && (grid.start.0 < 0) == (grid.end().0 < 0) {
            pinned(far)
        } else {
            grid
        })
    }

    /// Returns `items` and the number of partitions to produce them in, given that they are made from
    /// `series` rows.
    fn partitioning(&self, items: usize, series: usize, grid: Grid) -> (usize, usize) {
        (items, self.context.partitions(series as u64 * grid.count as u64))
    }

    /// Runs a vector's plan while planning, and returns its rows.
    async fn stage(&mut self, vector: &Vector) -> Result<Table> {
        self.stages.push(root::indented(&vector.plan));
        Input::new(vector.plan.clone(), &self.context).collect(vector.names.len()).await
    }

    /// The lines of a table as a vector.
    fn stored(
        &self,
        title: Title,
        names: Vec<SeriesName>,
        table: impl Into<Arc<Table>>,
        grid: Grid,
    ) -> Vector {
        let table = table.into();
        let partitioning = self.partitioning(names.len(), names.len(), grid);
        let plan = node::gather(
            title,
            vec![],
            partitioning,
            |_| std::future::ready(Ok(())),
            move |(), series, rows| {
                rows.push(series, table.row(series));
                Ok(())
            },
        );
        Vector::new(names, plan)
    }

    fn nothing(&self, grid: Grid) -> Vector {
        self.stored(("Values", "series=0".to_owned()), vec![], Table::new(self.context.budget()), grid)
    }

    /// The title of a table that comes from the last stage.
    fn after_stage(&self, name: &'static str) -> Title {
        (name, format!("stage {}", self.stages.len()))
    }
}

/// The error for a tree of the wrong type, which the parser should have refused.
fn mistyped(expr: &Expr) -> QueryError {
    QueryError::Invalid(format!("unexpected type of expression: {expr}"))
}

fn string_of(expr: &Expr) -> Result<&str> {
    match &expr.without_parens().kind {
        ExprKind::String(text) => Ok(text),
        _ => Err(mistyped(expr)),
    }
}
