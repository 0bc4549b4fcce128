//! Tells which days may have changed, for a reader that keeps a copy of the samples.

use std::collections::BTreeMap;
use std::hash::Hash;

use luciola_model::{Day, Matcher, TimeRange};
use xxhash_rust::xxh3::Xxh3;

use super::search::may_hold;
use super::selection::Streams;
use super::snapshot::Snapshot;
use crate::Result;
use crate::head::Stripe;
use crate::series::LooseSamples;

/// Other tasks get a turn after this many series.
const SERIES_PER_TURN: usize = 256;

/// Each day's fingerprint is the sum of the hashes of what bears on it, so their order does not matter.
#[derive(Default)]
struct Sums(BTreeMap<Day, u64>);

impl Sums {
    fn add(&mut self, day: Day, thing: impl Hash) {
        let mut hasher = Xxh3::new();
        thing.hash(&mut hasher);
        let sum = self.0.entry(day).or_default();
        *sum = sum.wrapping_add(hasher.digest());
    }
}

impl Snapshot {
    /// A random number that a workspace shares only with its copies. The oldest stores have none.
    pub fn identity(&self) -> Option<u64> {
        self.contents.identity
    }

    /// A number for each day that overlaps `range` and may hold samples of the selected series. It changes
    /// whenever those samples do, and also when they only move, as in a compaction.
    ///
    /// The one exception is a day that a retention cuts through. Its number changes with the setting,
    /// but not as the cut moves through the day.
    pub async fn day_fingerprints(
        &self,
        selectors: &[Vec<Matcher>],
        range: TimeRange,
    ) -> Result<BTreeMap<Day, u64>> {
        let kept = self.kept(range);
        let whole = self.with_remote_heads(selectors, kept, Streams::Samples).await?;
        let (contents, mut sums) = (&whole.contents, Sums::default());
        for part in contents
            .parts
            .iter()
            .filter(|part| part.range.overlaps(kept) && may_hold(&part.metrics, selectors))
        {
            sums.add(part.day, (&part.name, contents.quarantined.contains(&part.name)));
            for tombstone in
                contents.tombstones.iter().filter(|tombstone| tombstone.parts.contains(&part.name))
            {
                sums.add(part.day, (&part.name, tombstone.number));
            }
        }
        for head in &whole.heads {
            for stripe in head.stripes() {
                add_recent_samples(&stripe, head.commit, selectors, kept, &mut sums).await;
            }
        }
        for day in Vec::from_iter(sums.0.keys().copied()) {
            for (class, oldest_kept) in self.retention.classes().filter(|class| class.1 > day.range().min) {
                let cut = day.range().contains(oldest_kept).then(|| contents.settings.retention_texts());
                sums.add(day, (class.key(), cut));
            }
        }
        Ok(sums.0)
    }
}

async fn add_recent_samples(
    stripe: &Stripe,
    commit: u64,
    selectors: &[Vec<Matcher>],
    range: TimeRange,
    sums: &mut Sums,
) {
    let (index, mut loose) = (stripe.index(), LooseSamples::default());
    let mut reader = index.reader();
    for chunk in index.matching_any(selectors).chunks(SERIES_PER_TURN) {
        tokio::task::yield_now().await;
        for &series in chunk.iter().filter(|&&series| stripe.samples.read().range(series).overlaps(range)) {
            loose.clear();
            stripe.samples.read().read_as_of(commit, series, range.min, &mut loose);
            loose.settle(range);
            let labels = reader.read(&index, series).encoded();
            for floats in loose.floats.chunk_by(|a, b| a.0.day() == b.0.day()) {
                let bits =
                    Vec::from_iter(floats.iter().flat_map(|(time, value)| [time.0 as u64, value.to_bits()]));
                sums.add(floats[0].0.day(), (&labels, bits));
            }
            loose.histograms.iter().for_each(|(time, _)| sums.add(time.day(), (&labels, time)));
        }
    }
}
