//! Finds a scan's series, and settles all that depends on labels before any sample is read.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_plan::PhysicalExpr;
use foldhash::HashMap;

use super::exec::ScanSpec;
use super::steps::REACH;
use super::table::schema_of;
use super::{Column, Selector, Shape, Term};
use crate::model::{Labels, LabelsBuilder, Matcher, TimeRange};
use crate::sql::error::external;
use crate::storage::{Projection, Selection, Snapshot, Streams};

/// How many runs of series each partition gets, so that a filter leaves none of them without work.
const RUNS_PER_PARTITION: usize = 4;
const TEST_BATCH: usize = 1024;

pub struct Resolved {
    pub selection: Arc<Selection>,
    /// The distinct label sets. Series that share one are a group.
    pub groups: Vec<Labels>,
    /// For each series.
    pub group_of: Vec<u32>,
    pub scale_of: Vec<f64>,
    /// For each partition, the series that it reads.
    pub shares: Vec<Vec<u32>>,
    _memory: MemoryReservation,
}

pub async fn resolve(
    spec: &ScanSpec,
    test: Option<&Arc<dyn PhysicalExpr>>,
    snapshot: &Snapshot,
    memory: MemoryReservation,
) -> Result<Resolved> {
    let read = &spec.read;
    let selectors = read.selectors.iter().map(Selector::compile).collect::<Result<Vec<_>>>()?;
    let is_scaled = read.selectors.iter().any(|selector| selector.scale != 1.0);
    let projection = projection(spec, if is_scaled { &selectors } else { &[] });
    // No selector at all would mean every series.
    let range = if selectors.is_empty() { TimeRange::EMPTY } else { reach(spec) };
    let found = snapshot.select(&selectors, range, Streams::Samples, &projection).await;
    let (mut labels, selection) = found.map_err(external)?;
    let label_bytes: usize = labels.iter().map(|labels| 48 + labels.view().encoded().len()).sum();
    memory.try_grow(selection.memory() + label_bytes)?;

    let scale = |labels: &Labels| {
        let matches = |matchers: &Vec<Matcher>| matchers.iter().all(|m| m.matches(labels.get(&m.name)));
        let selector = is_scaled.then(|| selectors.iter().position(matches)).flatten();
        selector.map_or(1.0, |number| read.selectors[number].scale)
    };
    let scale_of = labels.iter().map(scale).collect();
    if let Some(identity) = &read.identity {
        labels = identity.of(&labels, snapshot, range).await?;
    }
    let is_spans = matches!(read.shape, Shape::Spans { .. });
    if read.identity.is_some() && !is_spans {
        let wanted =
            |name: &str| spec.all_columns().any(|c| matches!(c, Column::Label(label) if label == name));
        let mut builder = LabelsBuilder::default();
        let narrowed = |all: &Labels| builder.build(all.iter().filter(|label| wanted(label.0))).to_labels();
        labels = labels.iter().map(narrowed).collect();
    }
    let (groups, group_of) = group(labels);
    let passes = match test {
        Some(test) => passing(&groups, spec, test)?,
        None => vec![true; groups.len()],
    };

    let runs = selection.split(spec.partitions * RUNS_PER_PARTITION);
    let (mut shares, mut owners) = (vec![vec![]; spec.partitions], vec![None; groups.len()]);
    for (number, run) in runs.into_iter().enumerate() {
        for series in run.filter(|&series| passes[group_of[series as usize] as usize]) {
            let (next, owner) = (number % spec.partitions, &mut owners[group_of[series as usize] as usize]);
            shares[if is_spans { *owner.get_or_insert(next) } else { next }].push(series);
        }
    }
    // A span goes on from one series of a group to the next, so they are read together.
    if is_spans {
        shares.iter_mut().for_each(|share| share.sort_by_key(|&series| group_of[series as usize]));
    }
    Ok(Resolved { selection: Arc::new(selection), groups, group_of, scale_of, shares, _memory: memory })
}

/// The times to read, with the neighbours of the first and last samples where those matter.
fn reach(ScanSpec { read, columns, .. }: &ScanSpec) -> TimeRange {
    let needs_neighbours = matches!(read.shape, Shape::Spans { .. })
        || columns.iter().any(|column| column.1.term().is_some_and(Term::needs_neighbours));
    if needs_neighbours && !read.range.is_empty() {
        TimeRange::new(read.range.min - REACH, read.range.max + REACH)
    } else {
        read.range
    }
}

fn projection(spec: &ScanSpec, to_tell_apart: &[Vec<Matcher>]) -> Projection {
    let mut names = Vec::from_iter(to_tell_apart.iter().flatten().map(|matcher| matcher.name.clone()));
    if let Some(identity) = &spec.read.identity {
        names.extend(identity.labels());
        return Projection::Only(names);
    }
    for column in spec.all_columns() {
        match column {
            Column::Label(name) => names.push(name.clone()),
            Column::Labels => return Projection::All,
            _ => {}
        }
    }
    Projection::Only(names)
}

fn group(labels: Vec<Labels>) -> (Vec<Labels>, Vec<u32>) {
    let (mut groups, mut numbers) = (vec![], HashMap::default());
    let number = |labels| {
        *numbers.entry(labels).or_insert_with_key(|labels: &Labels| {
            groups.push(labels.clone());
            groups.len() as u32 - 1
        })
    };
    let group_of = labels.into_iter().map(number).collect();
    (groups, group_of)
}

fn passing(groups: &[Labels], spec: &ScanSpec, test: &Arc<dyn PhysicalExpr>) -> Result<Vec<bool>> {
    let (schema, mut passes) = (schema_of(&spec.tested), Vec::with_capacity(groups.len()));
    for groups in groups.chunks(TEST_BATCH) {
        let labels = Vec::from_iter(groups);
        let arrays = spec.tested.iter().map(|(_, column)| column.of_labels(&labels, None));
        let batch = RecordBatch::try_new(schema.clone(), arrays.collect::<Result<_>>()?)?;
        let verdicts = test.evaluate(&batch)?.into_array(groups.len())?;
        let verdicts = arrow::compute::cast(&verdicts, &arrow::datatypes::DataType::Boolean)?;
        passes.extend(verdicts.as_boolean().iter().map(|verdict| verdict == Some(true)));
    }
    Ok(passes)
}
