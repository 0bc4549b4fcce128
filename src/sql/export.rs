//! Raw samples with a row for each run of a series: `metric`, `labels`, and lists of `time` and `value`.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, ListArray, RecordBatch, TimestampNanosecondArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{Field, Schema};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use futures::{StreamExt, stream};

use super::error::Result;
use super::scan::{Column, nanoseconds};
use super::{Answer, plain};
use crate::model::{Labels, METRIC_NAME, Matcher, TimeRange};
use crate::storage::{Projection, Scan, Snapshot, Streams};

/// A batch of this many fits a core's cache, and one message.
const BATCH_SAMPLES: usize = 1 << 16;
const SAMPLE_BYTES: usize = 16;

struct Export {
    labels: Vec<Labels>,
    scan: Scan,
    /// The series that did not fit the last batch: its number, and the rest of its samples.
    rest: Option<(u32, Vec<i64>, Vec<f64>, usize)>,
    _memory: MemoryReservation,
}

#[derive(Default)]
struct Runs {
    series: Vec<u32>,
    lengths: Vec<usize>,
    times: Vec<i64>,
    values: Vec<f64>,
}

pub async fn export(
    snapshot: &Snapshot,
    pool: &Arc<dyn MemoryPool>,
    matchers: Vec<Matcher>,
    range: TimeRange,
) -> Result<Answer> {
    let selectors = [matchers];
    let warnings = snapshot.warnings(&selectors, range);
    let (labels, selection) = snapshot.select(&selectors, range, Streams::Samples, &Projection::All).await?;
    let memory = MemoryConsumer::new("the export").register(pool);
    memory.try_grow(
        selection.memory() + labels.iter().map(|labels| labels.view().encoded().len()).sum::<usize>(),
    )?;
    let scan = Scan::new(Arc::new(selection), 0..labels.len() as u32);
    let schema = Runs::default().batch(&[])?.schema();
    let next = async |mut export: Export| Ok(export.next().await?.map(|batch| (batch, export)));
    let batches = stream::try_unfold(Export { labels, scan, rest: None, _memory: memory }, next);
    Ok(Answer { schema, warnings, batches: batches.boxed() })
}

impl Export {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let (times, values) = (Vec::with_capacity(BATCH_SAMPLES), Vec::with_capacity(BATCH_SAMPLES));
        let (mut runs, mut room) = (Runs { times, values, ..Runs::default() }, BATCH_SAMPLES);
        if let Some((number, times, values, sent)) = self.rest.take() {
            let end = times.len().min(sent + room);
            runs.push(number, times[sent..end].iter().copied(), &values[sent..end]);
            room -= end - sent;
            self.rest = (end < times.len()).then_some((number, times, values, end));
        }
        while room > 0
            && let Some((number, series)) = self.scan.next().await?
        {
            series.make_floats();
            let (times, values) = (series.times.iter().map(|&time| nanoseconds(time)), series.floats());
            let taken = values.len().min(room);
            if taken > 0 {
                runs.push(number, times.clone().take(taken), &values[..taken]);
                let label_room = self.labels[number as usize].view().encoded().len() / SAMPLE_BYTES;
                room = room.saturating_sub(taken + label_room);
            }
            if taken < values.len() {
                self.rest = Some((number, times.collect(), values.to_vec(), taken));
            }
            tokio::task::consume_budget().await;
        }
        (!runs.series.is_empty()).then(|| runs.batch(&self.labels)).transpose()
    }
}

impl Runs {
    fn push(&mut self, series: u32, times: impl Iterator<Item = i64>, values: &[f64]) {
        self.series.push(series);
        self.lengths.push(values.len());
        self.times.extend(times);
        self.values.extend_from_slice(values);
    }

    fn batch(self, labels: &[Labels]) -> Result<RecordBatch> {
        let labels = Vec::from_iter(self.series.iter().map(|&number| &labels[number as usize]));
        let offsets = OffsetBuffer::from_lengths(self.lengths);
        let list = |items: ArrayRef| -> ArrayRef {
            let item = Field::new_list_field(items.data_type().clone(), true);
            Arc::new(ListArray::new(item.into(), offsets.clone(), items, None))
        };
        let batch = RecordBatch::try_from_iter([
            ("metric", Column::Label(METRIC_NAME.to_owned()).of_labels(&labels, None)?),
            ("labels", Column::Labels.of_labels(&labels, None)?),
            ("time", list(Arc::new(TimestampNanosecondArray::from(self.times).with_timezone("UTC")))),
            ("value", list(Arc::new(Float64Array::from(self.values)))),
        ])?;
        plain::conform(&batch, &plain::schema(batch.schema_ref() as &Schema))
    }
}
