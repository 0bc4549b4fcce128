//! One partition of a scan: feeds its series to a collector, and cuts the rows into batches.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_plan::metrics::Count;

use super::columns::numbers;
use super::exec::ScanSpec;
use super::samples::{EachSeries, Samples};
use super::series::Resolved;
use super::spans::Spans;
use super::steps::{Series, Steps};
use super::summary::Summary;
use super::table::schema_of;
use super::{Column, Shape};
use crate::sql::error::external;
use crate::storage::Scan;

/// Other queries get the thread, and a cancelled one ends, after about this many samples.
const SAMPLES_PER_TURN: usize = 1 << 20;
const COST_OF_A_SERIES: usize = 500;
/// A batch ends early where the labels of its rows, written out, would take more than this.
const LABEL_BYTES_PER_BATCH: usize = 4 << 20;

/// Rows as numbers. A label column has no cells: its rows are those of `groups`.
pub struct Rows {
    pub groups: Vec<u32>,
    pub columns: Vec<(Column, Vec<f64>)>,
}

impl Rows {
    pub fn push(&mut self, group: u32, cell: impl Fn(&Column) -> f64) {
        self.groups.push(group);
        let columns = self.columns.iter_mut().filter(|column| !column.0.is_label());
        columns.for_each(|(column, cells)| cells.push(cell(column)));
    }
}

/// Turns series into rows of one shape.
pub trait Collector: Send {
    fn add(&mut self, group: u32, series: Series, out: &mut Rows);
    /// No series follows.
    fn finish(&mut self, _: &mut Rows) {}
    /// Whether this many rows should be handed on.
    fn is_due(&self, rows: usize, batch_size: usize) -> bool {
        rows >= batch_size
    }
    /// The rows were handed on, and are gone.
    fn restart(&mut self) {}
}

pub struct Counts {
    pub rows: Count,
    pub series: Count,
    pub samples: Count,
}

pub struct Reader {
    spec: Arc<ScanSpec>,
    schema: SchemaRef,
    resolved: Arc<Resolved>,
    scan: Scan,
    steps: Steps,
    collector: Box<dyn Collector>,
    rows: Rows,
    /// How many of `rows` have left in batches, and how many more rows may.
    sent: usize,
    allowed: usize,
    batch_size: usize,
    memory: MemoryReservation,
    counts: Counts,
}

impl Reader {
    pub fn new(
        spec: Arc<ScanSpec>,
        resolved: Arc<Resolved>,
        partition: usize,
        batch_size: usize,
        memory: MemoryReservation,
        counts: Counts,
    ) -> Reader {
        let (values, range) = (spec.read.values, spec.read.range);
        let collector: Box<dyn Collector> = match spec.read.shape {
            Shape::Samples => Box::new(Samples(values)),
            Shape::Series => Box::new(EachSeries),
            Shape::Summary(buckets) => Box::new(Summary::new(values, buckets)),
            Shape::Spans { least, each_value } => Box::new(Spans::new(values, range, least, each_value)),
        };
        let columns = spec.columns.iter().map(|column| (column.1.clone(), vec![])).collect();
        Reader {
            schema: schema_of(&spec.columns),
            scan: Scan::new(resolved.selection.clone(), resolved.shares[partition].iter().copied()),
            steps: Steps::default(),
            collector,
            rows: Rows { groups: vec![], columns },
            sent: 0,
            allowed: spec.limit.unwrap_or(usize::MAX),
            spec,
            resolved,
            batch_size,
            memory,
            counts,
        }
    }

    pub async fn next(&mut self) -> Result<Option<RecordBatch>> {
        tokio::task::consume_budget().await;
        if self.sent == self.rows.groups.len() && self.allowed > 0 {
            self.refill().await?;
        }
        // Evenly, so that no sliver of a batch is left over.
        let left = (self.rows.groups.len() - self.sent).min(self.allowed);
        (left > 0).then(|| self.batch(left.div_ceil(left.div_ceil(self.batch_size)))).transpose()
    }

    async fn refill(&mut self) -> Result<()> {
        self.sent = 0;
        self.rows.groups.clear();
        self.rows.columns.iter_mut().for_each(|column| column.1.clear());
        self.collector.restart();
        let mut work = 0;
        while !self.collector.is_due(self.rows.groups.len(), self.batch_size.min(self.allowed)) {
            let Some((number, data)) = self.scan.next().await.map_err(external)? else {
                self.collector.finish(&mut self.rows);
                break;
            };
            self.counts.series.add(1);
            self.counts.samples.add(data.times.len());
            work += COST_OF_A_SERIES + data.times.len();
            let series = self.steps.open(data, self.resolved.scale_of[number as usize], self.spec.read.range);
            self.collector.add(self.resolved.group_of[number as usize], series, &mut self.rows);
            if work > SAMPLES_PER_TURN {
                work = 0;
                tokio::task::yield_now().await;
            }
        }
        let cells: usize = self.rows.columns.iter().map(|column| column.1.capacity()).sum();
        self.memory.try_resize(cells * size_of::<f64>() + self.rows.groups.capacity() * size_of::<u32>())
    }

    fn batch(&mut self, mut length: usize) -> Result<RecordBatch> {
        let (mut labels, mut indices, mut bytes) = (vec![], vec![], 0);
        if self.rows.columns.iter().any(|column| column.0.is_label()) {
            for run in self.rows.groups[self.sent..][..length].chunk_by(|a, b| a == b) {
                let group = &self.resolved.groups[run[0] as usize];
                let width = group.view().encoded().len().max(1);
                let count = run.len().min((LABEL_BYTES_PER_BATCH - bytes).div_ceil(width));
                indices.extend(std::iter::repeat_n(labels.len() as u32, count));
                labels.push(group);
                bytes += count * width;
                if bytes >= LABEL_BYTES_PER_BATCH {
                    break;
                }
            }
            length = indices.len();
        }
        let (indices, rows) = (UInt32Array::from(indices), self.sent..self.sent + length);
        let arrays = self.rows.columns.iter().zip(self.schema.fields()).map(|((column, cells), field)| {
            match column.is_label() {
                true => column.of_labels(&labels, Some(&indices)),
                false => Ok(numbers(field, &cells[rows.clone()])),
            }
        });
        let arrays = arrays.collect::<Result<_>>()?;
        self.sent += length;
        self.allowed -= length;
        self.counts.rows.add(length);
        let options = RecordBatchOptions::new().with_row_count(Some(length));
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)?)
    }
}
