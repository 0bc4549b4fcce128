//! What the views in `sql/` stand on. `mapping` says which metrics carry a signal such as `power`, and
//! which labels name a GPU or a job. `identity` applies that to series, so that `fleet_readings` and
//! `fleet_spans` have the same columns on every kind of fleet.

mod identity;
mod mapping;
mod views;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::error::Result;

pub use identity::Identity;
pub use mapping::Mapping;
pub use views::{View, Views};

use super::arguments::Arguments;
use super::catalog::sample_columns;
use super::error::{SqlError, listed};
use super::scan::{Bounds, Column, Read, ScanTable, Selector, Shape, Term};
use crate::model::{Interval, TimeRange};
use crate::storage::{Projection, Snapshot, Streams};

/// A signal that a statement reads.
pub struct Input {
    signal: String,
    selectors: Vec<Selector>,
    range: TimeRange,
    is_optional: bool,
}

/// `fleet_readings(signal, start, end, optional)`, or
/// `fleet_spans(signal, start, end, condition, at_least, each_value, optional)`.
pub fn table(mapping: &Mapping, is_spans: bool, arguments: &mut Arguments) -> Result<(ScanTable, Input)> {
    let signal = arguments.text("signal")?;
    let selectors = mapping.signals.get(&signal).cloned().ok_or_else(|| {
        let signals = Vec::from_iter(mapping.signals.keys().map(String::as_str));
        plan_datafusion_err!("there is no signal '{signal}'; there are {}", listed(&signals))
    })?;
    let range = match (arguments.time("start")?, arguments.time("end")?) {
        (Some(start), Some(end)) if start <= end => TimeRange::new(start, end - Interval(1)),
        _ => return plan_err!("give a start and an end, with the start first"),
    };
    let mut columns =
        Vec::from(identity::COLUMNS.map(|name| (name.to_owned(), Column::Label(name.to_owned()))));
    let (mut shape, mut values) = (Shape::Samples, Bounds::ALL);
    if is_spans {
        values = arguments.bounds("condition")?;
        let least = arguments.interval("at_least")?.map_or(0, |least| least.0);
        let each_value = arguments.flag("each_value")?;
        shape = Shape::Spans { least, each_value };
        columns.extend([("start_time".to_owned(), Column::Start), ("end_time".to_owned(), Column::End)]);
        columns.extend(each_value.then(|| ("value".to_owned(), Column::Term(Term::Value))));
    } else {
        columns.extend(sample_columns());
        columns.push(("seconds".to_owned(), Column::Term(Term::Held)));
    }
    let input =
        Input { signal, selectors: selectors.clone(), range, is_optional: arguments.flag("optional")? };
    let read = Read { selectors, range, values, identity: Some(mapping.identity.clone()), shape };
    Ok((ScanTable::new(read, columns), input))
}

/// `fleet_signals()`: each signal with a metric that carries it.
pub fn signals(mapping: &Mapping) -> Result<Arc<dyn TableProvider>> {
    let pairs =
        mapping.signals.iter().flat_map(|(signal, all)| all.iter().map(move |one| (signal, one.to_string())));
    let (signals, selectors): (Vec<_>, Vec<_>) = pairs.unzip();
    let batch = RecordBatch::try_from_iter([
        ("signal", Arc::new(StringArray::from_iter_values(signals)) as ArrayRef),
        ("selector", Arc::new(StringArray::from(selectors))),
    ])?;
    Ok(Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?))
}

/// Fails where a signal that is needed has no series. Gives a warning for each other that has none.
pub async fn check_inputs(mut inputs: Vec<Input>, snapshot: &Snapshot) -> super::Result<Vec<String>> {
    inputs.sort_by(|a, b| {
        (&a.signal, a.is_optional, b.range.min).cmp(&(&b.signal, b.is_optional, a.range.min))
    });
    inputs.dedup_by(|a, b| a.signal == b.signal);
    let mut warnings = vec![];
    for Input { signal, selectors, range, is_optional } in inputs {
        let matchers = selectors.iter().map(Selector::compile).collect::<Result<Vec<_>>>()?;
        let range = if matchers.is_empty() { TimeRange::EMPTY } else { range };
        if snapshot.select(&matchers, range, Streams::Samples, &Projection::Only(vec![])).await?.0.is_empty()
        {
            let metrics = Vec::from_iter(selectors.iter().map(Selector::to_string)).join(" or ");
            let missing = format!("the input '{signal}' is missing: this time range has no {metrics}");
            if !is_optional {
                let advice =
                    "check the range and the exporter's counters, or name your metric in fleet_metrics";
                return Err(SqlError::Execution(format!("{missing}; {advice}")));
            }
            warnings.push(missing);
        }
    }
    Ok(warnings)
}
