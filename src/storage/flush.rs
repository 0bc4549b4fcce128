//! Turns closed heads into parts.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::catalog::Entry;
use super::head::{Head, HeadData};
use super::index::LocalId;
use super::order::SeriesOrder;
use super::partition::{JobSizes, RunWriter};
use super::scan::Scan;
use super::selection::{Origin, Piece, SelectionBuilder, Streams};
use super::state::State;
use super::{Result, log};
use crate::model::{LabelsBuilder, METRIC_NAME, TimeRange};

/// Flushes the heads up to `generation` that are closed. Only one of these may run at a time.
pub async fn flush_closed_heads(state: &State, generation: u64) -> Result<()> {
    while let Some(head) = state.oldest_closed_head().filter(|head| head.generation <= generation) {
        flush(state, head).await?;
    }
    Ok(())
}

async fn flush(state: &State, head: Arc<Head>) -> Result<()> {
    let (mut writer, order, metadata, samples) = {
        let data = head.data.read();
        let mut jobs = JobSizes::new(&state.settings.partition_label);
        jobs.add(&data.index, |series| data.weight(series));
        let range = data.whole_range();
        let days = (range.max.day().0 - range.min.day().0).max(0) as u64 + 1;
        let order = sorted_series(&data, &state.snapshot().contents.order);
        let metadata = data.metadata.iter().cloned().collect();
        (RunWriter::new(state.objects.clone(), jobs, days), order, metadata, data.sample_count())
    };
    let mut builder = LabelsBuilder::default();
    for order in order.chunks(4096) {
        let mut selection = SelectionBuilder::default();
        let origin = selection.add_origin(Origin::Head(head.clone()));
        (0..).zip(order).for_each(|(number, &series)| selection.add(number, Piece { origin, series }, 0));
        let selection = selection.finish(state.objects.clone(), TimeRange::ALL, Streams::All);
        let mut scan = Scan::new(Arc::new(selection), 0..order.len() as u32);
        while let Some((number, series)) = scan.next().await? {
            let labels = {
                let index = &head.data.read().index;
                index.labels(index.pairs_of(order[number as usize]), &mut builder).to_labels()
            };
            writer.add(&labels, series).await?;
        }
    }
    let added = writer.finish().await?;
    tracing::debug!(samples, series = order.len(), parts = added.len(), "flushed the head");
    state.commit(Entry { added, flushed_generation: head.generation, metadata, ..Entry::default() }).await?;
    log::remove(&state.objects.local_path(&log::segment_name(head.generation)));
    state.counters.flushes.fetch_add(1, Ordering::Relaxed);
    Ok(())
}

/// Sorts one metric at a time, so that only its keys are in memory.
fn sorted_series(head: &HeadData, order: &SeriesOrder) -> Vec<LocalId> {
    let index = &head.index;
    let mut metrics = index.pairs_named(METRIC_NAME).to_vec();
    metrics.sort_by_key(|&pair| index.pair(pair).1);
    let nameless = index.matching_any(&[vec![crate::model::Matcher::equal(METRIC_NAME, "")]]);
    let (mut sorted, mut builder) = (Vec::with_capacity(index.len()), LabelsBuilder::default());
    for series in std::iter::once(&nameless[..]).chain(metrics.iter().map(|&pair| index.series_with(pair))) {
        let start = sorted.len();
        sorted.extend_from_slice(series);
        sorted[start..]
            .sort_by_cached_key(|&series| order.key(index.labels(index.pairs_of(series), &mut builder)));
    }
    sorted
}
