//! Tells at which times what a read sees may have changed, for a cache of results.

use std::collections::BTreeMap;
use std::hash::Hash;

use luciola_model::{Matcher, TimeRange, Timestamp, WorkspaceId};
use xxhash_rust::xxh3::Xxh3;

use super::search::may_hold;
use super::selection::Streams;
use super::snapshot::Snapshot;
use crate::Result;
use crate::catalog::Selectors;
use crate::head::WrittenTimes;

/// Reads by equal readers see the same series.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ReaderId(WorkspaceId, Option<Vec<String>>);

/// What bears on one read. Parts never change, and no name is used twice.
pub struct Version {
    /// Parts and tombstones, each by a hash.
    stored: BTreeMap<u128, TimeRange>,
    /// By their ids. What another node sends of its heads is a new head each time.
    heads: BTreeMap<u64, HeadVersion>,
    /// The times that a retention hides, or that changed during the read.
    unsettled: Vec<TimeRange>,
}

struct HeadVersion {
    commit: u64,
    /// Of the series that are read.
    range: TimeRange,
    written: WrittenTimes,
}

impl HeadVersion {
    /// The times at which it may hold what `other` does not.
    fn news(&self, other: Option<&HeadVersion>) -> TimeRange {
        let oldest = match other {
            None => Some(Timestamp::MIN),
            Some(other) => self.written.oldest_after(other.commit).filter(|_| self.commit > other.commit),
        };
        oldest.map_or(TimeRange::EMPTY, |oldest| TimeRange::new(oldest.max(self.range.min), self.range.max))
    }
}

fn hash_of(thing: impl Hash) -> u128 {
    let mut hasher = Xxh3::new();
    thing.hash(&mut hasher);
    hasher.digest128()
}

impl Snapshot {
    /// `None` for several workspaces, and for a scope of teams, whose series depend on other series.
    pub fn reader_id(&self) -> Option<ReaderId> {
        let position = self.position()?;
        Some(ReaderId(position.workspace, position.scope.as_ref().map(Selectors::texts)))
    }

    /// It counts as a read of the series, since a cache then answers for them.
    pub async fn version(&self, selectors: &[Vec<Matcher>], range: TimeRange) -> Result<Version> {
        self.remote.iter().zip(self.narrowed(selectors)).for_each(|(remote, own)| remote.count_read(&own, 1));
        let labels = self.for_labels();
        let whole = labels.with_remote_heads(selectors, range, Streams::Samples).await?;
        let (contents, mut stored) = (&whole.contents, BTreeMap::new());
        for part in contents
            .parts
            .iter()
            .filter(|part| part.range.overlaps(range) && may_hold(&part.metrics, selectors))
        {
            stored.insert(hash_of((&part.name, contents.quarantined.contains(&part.name))), part.range);
            for tombstone in
                contents.tombstones.iter().filter(|tombstone| tombstone.parts.contains(&part.name))
            {
                stored.insert(
                    hash_of((&part.name, tombstone.number)),
                    part.range.intersection(tombstone.range),
                );
            }
        }
        let heads = whole.heads.iter().map(|head| {
            let ranges = head.stripes().into_iter().map(|stripe| stripe.range_of(selectors));
            let range = ranges.fold(TimeRange::EMPTY, TimeRange::union);
            (head.id, HeadVersion { commit: head.commit, range, written: head.written_times() })
        });
        let unsettled = vec![TimeRange::new(Timestamp::MIN, self.retention.all_kept_from())];
        Ok(Version { stored, heads: heads.collect(), unsettled })
    }
}

impl Version {
    /// All times at which two reads may differ, where both ranges hold them.
    pub fn differences(&self, other: &Version) -> Vec<TimeRange> {
        let mut all = vec![];
        for (one, other) in [(self, other), (other, self)] {
            let stored = one.stored.iter().filter(|thing| !other.stored.contains_key(thing.0));
            all.extend(stored.map(|thing| thing.1).chain(&one.unsettled));
            all.extend(one.heads.iter().map(|(id, head)| head.news(other.heads.get(id))));
        }
        all.retain(|range: &TimeRange| !range.is_empty());
        all
    }

    /// The version of a read that began at this one and ended at `later`.
    pub fn until(self, later: Version) -> Version {
        Version { unsettled: self.differences(&later), stored: self.stored, heads: later.heads }
    }

    pub fn memory(&self) -> usize {
        let written: usize = self.heads.values().map(|head| head.written.memory()).sum();
        written + 64 * (self.stored.len() + self.heads.len() + self.unsettled.len())
    }
}
