//! `fleet_readings`, `fleet_steps` and `fleet_spans`, which have the same columns on every kind of fleet.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use luciola_model::{Labels, LabelsBuilder, TimeRange};
use luciola_sql::extension::*;
use luciola_storage::{Selection, Snapshot};

use super::Input;
use crate::inventory::{Inventory, Track};
use crate::mapping::{Mapping, Source};
use crate::narrowing::Narrowing;
use crate::reader::Reader;
use crate::spans::Span;

/// `pod` is given only for what is not a GPU, so that a GPU's spans outlast the pods of one job.
const COLUMNS: [&str; 7] = ["node", "gpu", "gpu_index", "model", "team", "training_job", "pod"];

const READINGS: [(&str, Column); 3] = [
    ("time", Column::Term(Term::Time)),
    ("value", Column::Term(Term::Value)),
    ("seconds", Column::Term(Term::Held)),
];

struct Identified {
    signal: String,
    mapping: Mapping,
}

#[async_trait::async_trait]
impl Relabel for Identified {
    async fn select(
        &self,
        snapshot: &Arc<Snapshot>,
        range: TimeRange,
        columns: &[&str],
        filters: &[OneOf],
        memory: &MemoryReservation,
    ) -> Result<(Arc<Selection>, Vec<(Piece, Labels)>)> {
        let (mapping, snapshot, memory) =
            (self.mapping.clone(), snapshot.clone(), Arc::new(memory.new_empty()));
        let (reader, span) = (
            Reader { mapping, snapshot, memory, threads: 1, samples_read: None, uses_summaries: false },
            Span::of(range),
        );
        let narrowing = Narrowing::of(&reader, span, filters).await?;
        let signal = Inventory::take(&reader, span, narrowing).await?.signal(&self.signal).await?;
        let mut builder = LabelsBuilder::default();
        let labelled = signal.tracks.iter().map(|track| {
            let wanted = identity(track).into_iter().filter(|(name, _)| columns.contains(name));
            (track.piece, builder.build(wanted).to_labels())
        });
        Ok((signal.selected.selection.clone(), labelled.collect()))
    }

    fn columns(&self) -> &[&str] {
        &COLUMNS
    }

    fn sharing(&self) -> Sharing {
        Sharing { resource: "gpu", claimant: "training_job" }
    }
}

/// Sorted by name.
fn identity(track: &Track) -> [(&'static str, &str); 7] {
    let (gpu, job) = (track.gpu(), track.job.as_ref());
    [
        ("gpu", gpu.map_or("", |gpu| &gpu.name)),
        ("gpu_index", gpu.map_or("", |gpu| &gpu.index)),
        ("model", gpu.map_or("", |gpu| &gpu.model_name)),
        ("node", track.node().map_or("", |node| &node.name)),
        ("pod", track.pod.as_deref().filter(|_| gpu.is_none()).unwrap_or_default()),
        ("team", job.map_or("", |job| &job.team)),
        ("training_job", job.map_or("", |job| &job.name)),
    ]
}

impl fmt::Debug for Identified {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.signal)
    }
}

/// What a row is, which values count, and the columns beside those of the identity.
type Layout = (Shape, Bounds, Vec<(&'static str, Column)>);

/// `fleet_readings(signal, start, end, optional)`,
/// `fleet_steps(signal, start, end, step, condition, optional)` or
/// `fleet_spans(signal, start, end, condition, at_least, each_value, shares, optional)`.
pub fn table(
    mapping: &Mapping,
    function: &str,
    arguments: &mut Arguments,
) -> Result<(Arc<dyn TableProvider>, Vec<Input>)> {
    let signal = arguments.text("signal")?;
    let selectors = Vec::from_iter(mapping.signals.sources(&signal).iter().map(Source::selector));
    if selectors.is_empty() {
        let signals = listed(&Vec::from_iter(mapping.signals.names()));
        return plan_err!("there is no signal '{signal}'; there are {signals}");
    }
    let span = super::span(arguments)?;
    let (shape, values, own) = match function {
        "fleet_steps" => steps(arguments)?,
        "fleet_spans" => spans(arguments)?,
        _ => (Shape::Samples, Bounds::ALL, READINGS.into()),
    };
    let labels = COLUMNS.map(|name| (name, Column::Label(name.to_owned())));
    let columns = labels.into_iter().chain(own).map(|(name, column)| (name.to_owned(), column)).collect();
    let input = Input { signal: signal.clone(), span, is_optional: arguments.flag("optional")? };
    let relabel = Some(Arc::new(Identified { signal, mapping: mapping.clone() }) as _);
    let read = Read { selectors, range: span.range(), values, relabel, filters: vec![], shape };
    Ok((Arc::new(ScanTable::new(read, columns)), vec![input]))
}

fn steps(arguments: &mut Arguments) -> Result<Layout> {
    let buckets = Buckets { width: super::step(arguments)?.0, origin: 0 };
    let folded = |fold, term| Column::Statistic(Statistic { fold, term, values: Bounds::ALL });
    let columns = vec![
        ("time", Column::Start),
        ("lowest", folded(Fold::Min, Term::Value)),
        ("highest", folded(Fold::Max, Term::Value)),
        ("increase", folded(Fold::Sum, Term::Rise)),
    ];
    Ok((Shape::Steps(buckets), arguments.bounds("condition")?, columns))
}

fn spans(arguments: &mut Arguments) -> Result<Layout> {
    let values = arguments.bounds("condition")?;
    let least = arguments.interval("at_least")?.map_or(0, |least| least.0);
    let (each_value, has_shares) = (arguments.flag("each_value")?, arguments.flag("shares")?);
    let mut columns = vec![("start_time", Column::Start), ("end_time", Column::End)];
    columns.extend(each_value.then_some(("value", Column::Term(Term::Value))));
    columns.extend(has_shares.then_some(("share", Column::Share)));
    Ok((Shape::Spans(SpanRule { least, each_value, has_shares }), values, columns))
}

/// `fleet_signals()`: each signal with a metric that carries it.
pub fn signals(mapping: &Mapping) -> Result<Arc<dyn TableProvider>> {
    let pairs = mapping.signals.names().flat_map(|signal| {
        mapping.signals.sources(signal).iter().map(move |source| (signal, source.selector().to_string()))
    });
    let (signals, selectors): (Vec<_>, Vec<_>) = pairs.unzip();
    let batch = RecordBatch::try_from_iter([
        ("signal", Arc::new(StringArray::from(signals)) as ArrayRef),
        ("selector", Arc::new(StringArray::from(selectors))),
    ])?;
    Ok(Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?))
}
