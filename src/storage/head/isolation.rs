//! Lets a read see each write whole or not at all, though it takes a stripe's lock for one series at a time.
//!
//! A read pins the number of the last commit. While any pin lasts, each append notes how long its series was before.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Deref;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::MutexGuard;

use super::Head;
use crate::series::index::LocalId;

#[derive(Default)]
pub(super) struct Pins {
    last_commit: u64,
    /// How many reads have pinned each commit.
    counts: BTreeMap<u64, usize>,
}

/// A head as it was after one commit.
pub struct PinnedHead {
    head: Arc<Head>,
    pub commit: u64,
}

/// The bytes of a series' floats and of its other samples.
pub(super) type Lengths = (usize, usize);

#[derive(Default)]
pub(super) struct UndoLog {
    /// Set while a commit is appended that some read must not see.
    commit: Option<u64>,
    /// They are numbered from `dropped + 1` on.
    entries: VecDeque<Undo>,
    dropped: u64,
    /// For each series, the number of its newest entry.
    newest: HashMap<LocalId, u64>,
}

struct Undo {
    commit: u64,
    /// The number of the series' entry before this one.
    previous: u64,
    lengths: Lengths,
}

#[derive(Clone, Copy)]
pub(super) struct Commit {
    pub number: u64,
    oldest_pin: Option<u64>,
}

impl Head {
    pub fn pin(self: &Arc<Head>) -> Arc<PinnedHead> {
        let _between_commits = self.committing.lock();
        let mut pins = self.pins.lock();
        let commit = pins.last_commit;
        *pins.counts.entry(commit).or_default() += 1;
        Arc::new(PinnedHead { head: self.clone(), commit })
    }

    /// What is appended under the lock becomes visible at once. A read that pins the head meanwhile waits for it.
    pub(super) fn begin_commit(&self) -> (MutexGuard<'_, ()>, Commit) {
        let committing = self.committing.lock();
        let mut pins = self.pins.lock();
        pins.last_commit += 1;
        (committing, Commit { number: pins.last_commit, oldest_pin: pins.counts.keys().next().copied() })
    }
}

impl UndoLog {
    /// Forgets what no pin needs any more.
    pub fn begin(&mut self, Commit { number, oldest_pin }: Commit) {
        let unneeded = self.entries.partition_point(|undo| oldest_pin.is_none_or(|pin| undo.commit <= pin));
        if unneeded == self.entries.len() {
            *self = UndoLog::default();
        } else if unneeded > 0 {
            self.entries.drain(..unneeded);
            self.entries.shrink_to(2 * self.entries.len());
            self.dropped += unneeded as u64;
        }
        self.commit = oldest_pin.map(|_| number);
    }

    #[inline]
    pub fn note(&mut self, series: LocalId, lengths: impl FnOnce() -> Lengths) {
        let Some(commit) = self.commit else { return };
        let previous = self.newest.insert(series, self.dropped + self.entries.len() as u64 + 1).unwrap_or(0);
        self.entries.push_back(Undo { commit, previous, lengths: lengths() });
    }

    /// `None` if the series has not grown since that commit, which must be pinned.
    #[inline]
    pub fn lengths_after(&self, commit: u64, series: LocalId) -> Option<Lengths> {
        let entry = |number: u64| self.entries.get(number.checked_sub(self.dropped + 1)? as usize);
        let chain = std::iter::successors(entry(*self.newest.get(&series)?), |undo| entry(undo.previous));
        Some(chain.take_while(|undo| undo.commit > commit).last()?.lengths)
    }

    pub fn memory(&self) -> usize {
        self.entries.capacity() * size_of::<Undo>() + self.newest.capacity() * size_of::<(LocalId, u64)>()
    }
}

impl Deref for PinnedHead {
    type Target = Head;

    fn deref(&self) -> &Head {
        &self.head
    }
}

impl Drop for PinnedHead {
    fn drop(&mut self) {
        let counts = &mut self.head.pins.lock().counts;
        match counts.get_mut(&self.commit) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(counts.remove(&self.commit)),
        }
    }
}

#[cfg(test)]
mod tests {
    use luciola_model::{Extra, Labels, Timestamp};

    use super::*;
    use crate::head::HeadWriter;
    use crate::series::LooseSamples;

    #[test]
    fn a_pin_sees_the_commits_before_it_and_no_other() {
        const SERIES: usize = 5;
        let (head, mut rng) = (Head::new(1), fastrand::Rng::with_seed(1));
        let mut writer = HeadWriter::new(head.clone());
        let labels = |number: usize| Labels::from_pairs([("n", number.to_string().as_str())]);
        let ids = Vec::from_iter((0..SERIES).map(|number| writer.find_or_enter(labels(number).view())));
        writer.commit([(ids[0], &[][..], &[][..])].into_iter());
        let stripe = head.stripes().remove(0);
        let (mut counts, mut pins) = ([0; SERIES], vec![]);
        for time in (0..600).map(Timestamp) {
            match rng.usize(..4) {
                0 => pins.push((head.pin(), counts)),
                1 if !pins.is_empty() => drop(pins.swap_remove(rng.usize(..pins.len()))),
                _ => {
                    let (floats, extras) = ([(time, 1.0)], [Extra::Start { time, start: time }]);
                    let series = (0..3).map(|_| rng.usize(..SERIES)).inspect(|&series| counts[series] += 1);
                    writer.commit(series.map(|series| (ids[series], &floats[..], &extras[..])));
                }
            }
            for (pin, counts) in &pins {
                for (series, &count) in (0..).zip(counts) {
                    let mut samples = LooseSamples::default();
                    stripe.samples.read().read_as_of(pin.commit, series, Timestamp::MIN, &mut samples);
                    assert_eq!((samples.floats.len(), samples.starts.len()), (count, count));
                }
            }
        }
        pins.clear();
        writer.commit([(ids[0], &[][..], &[][..])].into_iter());
        assert!(stripe.samples.read().undo.entries.is_empty());
    }
}
