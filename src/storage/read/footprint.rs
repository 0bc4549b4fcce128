//! What series take in the store, and when they were last read. It reads indexes, and no file's samples.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use luciola_model::{Labels, Matcher, TimeRange, Timestamp, is_stale};

use super::projection::{Projection, Projector};
use super::search::{Found, FoundSeries, Search};
use super::selection::{Origin, hidden_ranges, visible_within};
use super::snapshot::Snapshot;
use crate::Result;
use crate::part::File;
use crate::part::chunk::Stream;
use crate::series::LooseSamples;
use crate::series::index::LocalId;

const BYTES_PER_SERIES: usize = 16;
const BYTES_PER_GROUP: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Footprint {
    pub series: u64,
    /// Where a chunk lies partly in the range, its samples are taken to be evenly spaced.
    pub samples: f64,
    /// A share of the files. Samples that are not flushed yet take none.
    pub bytes: f64,
    pub last_read: Option<Timestamp>,
}

/// About what share of the samples in `stored` lies in `times`, if they are evenly spaced.
pub fn share_within(stored: TimeRange, times: TimeRange) -> f64 {
    let length = |range: TimeRange| ((range.max - range.min).0 as f64 + 1.0).max(0.0);
    length(stored.intersection(times)) / length(stored)
}

impl Snapshot {
    /// Adds up the series with samples in `range`, by what `group` makes of a series' labels and of a
    /// time at which it has a sample.
    pub async fn footprints<K: Eq + Hash + Send>(
        &self,
        selectors: &[Vec<Matcher>],
        range: TimeRange,
        projection: &Projection,
        mut group: impl FnMut(&Labels, Timestamp) -> K + Send,
    ) -> Result<HashMap<K, Footprint>> {
        let (mut all, mut seen, hasher) = (HashMap::default(), HashSet::default(), RandomState::default());
        let (mut spend, mut outcome) = (self.label_allowance(), Ok(()));
        for member in self.for_labels().without_digests().one_by_one() {
            let reads = match &member.remote {
                Some(remote) => remote.reads().all(&member.blobs()).await?,
                None => vec![],
            };
            let add = |found: Found| {
                let mut last_reads = vec![None; found.index.len()];
                for (matchers, time) in &reads {
                    for series in found.index.matching_any(std::slice::from_ref(matchers)) {
                        last_reads[series as usize] = last_reads[series as usize].max(Some(*time));
                    }
                }
                let mut projector = Projector::new(&found.index, projection, found.workspace);
                for &FoundSeries { id, identity, .. } in &found.series {
                    if outcome.is_err() {
                        return;
                    }
                    let key =
                        group(&projector.labels(id).0, found.origin.times_of(id).intersection(range).min);
                    let is_new = seen.insert(hasher.hash_one((identity, &key)));
                    let sum: &mut Footprint = all.entry(key).or_default();
                    if is_new {
                        outcome = spend(if sum.series == 0 { BYTES_PER_GROUP } else { BYTES_PER_SERIES });
                        sum.series += 1;
                    }
                    member.add_size(&found, id, member.kept(range), sum);
                    sum.last_read = sum.last_read.max(last_reads[id as usize]);
                }
            };
            member.find(Search::new(selectors, range), add).await?;
        }
        outcome.map(|()| all)
    }

    fn add_size(&self, found: &Found, series: LocalId, range: TimeRange, sum: &mut Footprint) {
        let hidden = hidden_ranges(found.origin.hidden(), series);
        match &found.origin {
            Origin::Group { part, chunks, .. } => {
                for chunk in chunks.of(series) {
                    let share =
                        share_within(chunk.range, visible_within(chunk.range.intersection(range), hidden));
                    let count = f64::from(chunk.count);
                    let page = chunk.has_value_page().then(|| chunks.page(chunk.values));
                    let values =
                        page.map_or(0.0, |page| f64::from(page.length) / f64::from(page.values.max(1)));
                    // Clocks are shared, so each sample of the part gets as much of them.
                    let clocks = part.files[File::Clocks as usize].length as f64 / part.samples.max(1) as f64;
                    let labels = found.index_bytes as f64 / chunks.chunks.len() as f64;
                    sum.bytes += share * (count * (values + clocks) + labels);
                    if matches!(chunk.stream, Stream::Float | Stream::Histogram) {
                        sum.samples += share * count;
                    }
                }
            }
            // Other nodes send only the labels of what they have not flushed.
            Origin::Head { head, stripe, .. } if self.heads.iter().any(|own| Arc::ptr_eq(own, head)) => {
                let mut loose = LooseSamples::default();
                stripe.samples.read().read(series, &mut loose);
                loose.floats.retain(|sample| !is_stale(sample.1));
                loose.settle(visible_within(range, hidden));
                sum.samples += (loose.floats.len() + loose.histograms.len()) as f64;
            }
            _ => {}
        }
    }
}
