//! Keeps the parts few: merges those of one day, applies the tombstones and retention rules whose grace is over,
//! rewrites older formats, and makes digests. Only one compaction of a workspace may run on a node at a time.

mod digests;
mod expired;
mod merge;
mod policy;
#[cfg(test)]
mod tests;
mod tombstones;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::{StreamExt, stream};
use luciola_model::{Day, Timestamp};

pub use self::policy::Urgency;
use crate::Result;
use crate::catalog::{Contents, Entry, Retention};
use crate::host::Workers;
use crate::part::Part;
use crate::read::Snapshot;
use crate::state::State;

/// How many days a pass in the background rewrites only for their format. So an upgrade needs little spare room,
/// and today's runs do not wait for its end.
const OUTDATED_DAYS_PER_PASS: usize = 8;

/// What a pass does beside merging.
#[derive(Clone, Copy)]
pub struct Extras {
    /// Whether it looks at days only because they may have deleted or expired samples.
    pub removes: bool,
    pub makes_digests: bool,
}

impl Extras {
    pub const ALL: Extras = Extras { removes: true, makes_digests: true };
}

/// One pass over a workspace.
struct Compaction<'a> {
    state: &'a Arc<State>,
    urgency: Urgency,
    workers: Workers,
}

pub async fn compact(state: &Arc<State>, urgency: Urgency, extras: Extras) -> Result<()> {
    let compactors = &state.config.compactors;
    let workers = if urgency == Urgency::Now { compactors.clone() } else { compactors.sparing() };
    let compaction = Compaction { state, urgency, workers };
    // One damaged day must not keep the others from being compacted, nor a full disk files from being deleted.
    let mut outcome = state.upgrade().await;
    outcome = outcome.and(
        compaction
            .for_each(compaction.untidy_days(extras), async |day| compaction.finish_day(day).await)
            .await,
    );
    if extras.makes_digests {
        outcome = outcome.and(compaction.make_digests().await);
    }
    // On a bucket, other nodes' queries may be reading the replaced files.
    let is_urgent = urgency == Urgency::Now && !state.objects.is_bucket();
    outcome
        .and(state.delete_retired(if is_urgent { Duration::ZERO } else { state.file_deletion_delay() }).await)
}

fn parts_by_day(contents: &Contents) -> BTreeMap<Day, Vec<Arc<Part>>> {
    let mut days: BTreeMap<Day, Vec<_>> = BTreeMap::new();
    contents.sound_parts().for_each(|part| days.entry(part.day).or_default().push(part.clone()));
    days
}

fn is_one_run(parts: &[Arc<Part>]) -> bool {
    parts.iter().all(|part| part.sorted_run() == parts[0].sorted_run())
}

impl Compaction<'_> {
    /// Sharing out only saves work: of two nodes that do the same, the catalog admits one.
    fn is_mine(&self, task: &str) -> bool {
        self.urgency == Urgency::Now || self.state.is_mine(task)
    }

    /// Does all of the work, even after a failure.
    async fn for_each<T>(&self, items: Vec<T>, work: impl AsyncFn(T) -> Result<()>) -> Result<()> {
        let outcomes = stream::iter(items).map(async |item| {
            self.state.check_running()?;
            work(item).await
        });
        outcomes.buffer_unordered(self.workers.count).fold(Ok(()), async |all, one| all.and(one)).await
    }

    fn is_over(&self, contents: &Contents, day: Day) -> bool {
        contents.parts.last().is_some_and(|newest| newest.day > day) || self.state.now().day() > day
    }

    fn is_to_pack(&self, contents: &Contents, day: Day) -> bool {
        let is_old = |age| day.range().max < self.state.now() - age;
        !contents.format.is_first() && self.state.config.pack_after.is_some_and(is_old)
    }

    fn is_outdated(&self, contents: &Contents, part: &Part) -> bool {
        part.format < contents.format || (!part.is_tight && self.is_to_pack(contents, part.day))
    }

    /// The days on which there may be something to do.
    fn untidy_days(&self, extras: Extras) -> Vec<Day> {
        let (contents, all_kept_from) = (self.state.contents(), self.state.retention().all_kept_from());
        let tombstoned =
            BTreeSet::from_iter(contents.tombstones.iter().flat_map(|tombstone| &tombstone.parts));
        let may_shrink = |part: &Arc<Part>| tombstoned.contains(&part.name) || part.range.min < all_kept_from;
        let (mut untidy, mut outdated) = (vec![], vec![]);
        for (day, parts) in parts_by_day(&contents) {
            if !is_one_run(&parts) || (extras.removes && parts.iter().any(may_shrink)) {
                untidy.push(day);
            } else if parts.iter().any(|part| self.is_outdated(&contents, part)) {
                outdated.push(day);
            }
        }
        let is_mine = |day: &Day| self.is_mine(&day.to_string());
        let most = if self.urgency == Urgency::Now { usize::MAX } else { OUTDATED_DAYS_PER_PASS };
        untidy
            .into_iter()
            .filter(is_mine)
            .chain(outdated.into_iter().rev().filter(is_mine).take(most))
            .collect()
    }

    async fn finish_day(&self, day: Day) -> Result<()> {
        while !self.compact_day(day).await? {}
        Ok(())
    }

    /// Returns whether the day is done. It is not if another node changed the inputs first.
    async fn compact_day(&self, day: Day) -> Result<bool> {
        let state = self.state;
        let with_expired = expired::sort_out(state, day).await?;
        let snapshot = Snapshot { heads: vec![], ..Snapshot::local(state) };
        let contents = &snapshot.contents;
        let retention = Retention::clone(&snapshot.retention).after_grace(contents);
        // Parts that are expired as a whole are dropped and not rewritten, so only the rules count here.
        let retention = Arc::new(Retention { oldest_kept: Timestamp::MIN, ..retention });
        let parts = Vec::from_iter(contents.sound_parts().filter(|part| part.day == day).cloned());
        for group in tombstones::groups(contents, &parts) {
            let is_to_purge =
                |part: &Part| group.is_to_purge(contents, part) || with_expired.contains(&part.name);
            let is_outdated = |part: &Part| is_to_purge(part) || self.is_outdated(contents, part);
            let runs = policy::choose(
                &group.parts,
                self.urgency,
                self.is_over(contents, day),
                state.now(),
                is_outdated,
            );
            if runs.is_empty() {
                continue;
            }
            let inputs = merge::inputs(state, &snapshot, runs, is_outdated).await?;
            let mut applied = Contents::clone(contents);
            applied.tombstones.retain(|tombstone| tombstone.number <= group.based_on);
            let applied =
                Snapshot { contents: Arc::new(applied), retention: retention.clone(), ..snapshot.clone() };
            let added =
                merge::merge(state, applied, &inputs, self.is_to_pack(contents, day), &self.workers).await?;
            tracing::debug!(%day, inputs = inputs.rewritten.len(), outputs = added.len(), "compacted");
            let entry = Entry {
                added,
                removed: inputs.rewritten.iter().map(|part| part.name.clone()).collect(),
                based_on: group.based_on,
                keeps_samples: !inputs.rewritten.iter().any(|part| is_to_purge(part))
                    && retention.all_kept_from() <= day.range().min,
                ..Entry::default()
            };
            if !state.commit(entry).await? {
                return Ok(false);
            }
            state.counters.compactions.fetch_add(1, Ordering::Relaxed);
        }
        Ok(true)
    }
}
