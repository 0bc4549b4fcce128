//! Keeps the parts few: merges those of one day, applies tombstones, and drops what the retention
//! has passed. Only one of these functions may run at a time.

mod merge;
mod policy;

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;
use std::time::Duration;

pub use self::policy::Urgency;
use super::Result;
use super::catalog::Entry;
use super::part::Part;
use super::state::State;
use crate::model::{Day, Timestamp};

/// How long replaced files stay for outside readers that are part-way through them.
const GRACE: Duration = Duration::from_secs(300);

pub async fn compact(state: &State, urgency: Urgency) -> Result<()> {
    drop_expired(state).await?;
    let mut outcome = Ok(());
    let days: BTreeSet<_> = state.snapshot().contents.parts.iter().map(|part| part.day).collect();
    for day in days {
        state.check_running()?;
        // One damaged day must not keep the others from being compacted.
        outcome = outcome.and(compact_day(state, day, urgency).await);
    }
    outcome.and(state.delete_retired(if urgency == Urgency::Now { Duration::ZERO } else { GRACE }).await)
}

async fn compact_day(state: &State, day: Day, urgency: Urgency) -> Result<()> {
    let snapshot = state.snapshot();
    let contents = &snapshot.contents;
    let parts: Vec<_> = contents.parts.iter().filter(|part| part.day == day).cloned().collect();
    let has_tombstone =
        |part: &Part| contents.tombstones.iter().any(|tombstone| tombstone.parts.contains(&part.name));
    let is_over =
        contents.parts.last().is_some_and(|newest| newest.day > day) || Timestamp::now().day() > day;
    let inputs = policy::choose(&parts, urgency, is_over, Timestamp::now(), has_tombstone);
    if inputs.is_empty() {
        return Ok(());
    }
    let added = merge::merge(state, &snapshot, &inputs).await?;
    tracing::debug!(%day, inputs = inputs.len(), outputs = added.len(), "compacted");
    let removed = inputs.iter().map(|part| part.name.clone()).collect();
    state.commit(Entry { added, removed, based_on: contents.number, ..Entry::default() }).await?;
    state.counters.compactions.fetch_add(1, Ordering::Relaxed);
    Ok(())
}

async fn drop_expired(state: &State) -> Result<()> {
    let snapshot = state.snapshot();
    let expired = snapshot.contents.parts.iter().filter(|part| part.range.max < snapshot.oldest_kept);
    let removed: Vec<_> = expired.map(|part| part.name.clone()).collect();
    if !removed.is_empty() {
        state.commit(Entry { removed, ..Entry::default() }).await?;
    }
    Ok(())
}
