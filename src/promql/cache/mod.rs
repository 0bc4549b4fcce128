//! Keeps the steps of range queries, so that a dashboard's refresh works out only what is new. A step is used again
//! only if nothing that it read has changed, so no answer is ever stale.

mod entries;
mod reach;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use luciola_model::{Interval, TimeRange};
use luciola_storage::Version;

pub use self::entries::ResultCache;
use self::entries::{Entry, Key};
use self::reach::Reach;
use crate::answer::{QueryValue, Series};
use crate::error::Result;
use crate::exec::Grid;
use crate::pieces::{Assembly, Evaluator};

/// Each stretch of fresh steps is planned by itself. With more than this, the whole is cheaper.
const MOST_STRETCHES: usize = 8;

impl ResultCache {
    pub(crate) async fn evaluate(&self, evaluator: &mut Evaluator) -> Result<Assembly> {
        let (grid, lookback) = (evaluator.evaluation.grid(), evaluator.context.lookback);
        let reach = Reach::of(&evaluator.expr, lookback).filter(|_| grid.count > 1);
        let Some((reach, reader)) = reach.zip(evaluator.snapshot.reader_id()) else {
            return evaluator.whole().await;
        };
        let phase = grid.start.0.rem_euclid(grid.step.0);
        let key = Key { reader, text: evaluator.text.clone(), step: grid.step, phase, lookback };
        let entry = self.get(&key);
        // A small query takes about as long as keeping it would.
        if entry.is_none() && evaluator.account.is_small() && !self.keeps_small_queries {
            return evaluator.whole().await;
        }

        let selectors =
            Vec::from_iter(evaluator.expr.selectors().into_iter().map(|one| one.matchers.clone()));
        let range = TimeRange::new(grid.start - reach.before, grid.end() + reach.after);
        let version = evaluator.snapshot.version(&selectors, range).await?;
        let reused = match &entry {
            Some(entry) => reuse(evaluator, entry, &stale_steps(entry, &version, grid, reach)).await?,
            None => None,
        };
        let mut assembly = match reused {
            Some(assembly) => assembly,
            None => evaluator.whole().await?,
        };
        let cached = assembly.stats.cached_steps;
        self.steps_reused.fetch_add(cached as u64, Relaxed);
        self.steps_evaluated.fetch_add((grid.count - cached) as u64, Relaxed);

        let (notes, dropped_names) = (notes_of(evaluator, &assembly), assembly.dropped_names.clone());
        let is_plain = has_one_name_in_each_place(&assembly) && assembly.annotations.are_plain();
        let series = assembly.series();
        if cached < grid.count && is_plain && self.has_room_for(series) {
            let version = version.until(evaluator.snapshot.version(&selectors, range).await?);
            let series = series.iter().map(|series| (series.labels.clone(), series.floats.clone())).collect();
            self.insert(key, Arc::new(Entry { grid, series, version, notes, dropped_names }));
        }
        Ok(assembly)
    }
}

/// For each step, whether it must be evaluated.
fn stale_steps(entry: &Entry, version: &Version, grid: Grid, reach: Reach) -> Vec<bool> {
    let steps = |times: TimeRange| grid.first_from(times.min)..grid.first_from(times.max + Interval(1));
    let mut is_stale = vec![true; grid.count];
    is_stale[steps(TimeRange::new(entry.grid.start, entry.grid.end()))].fill(false);
    for changed in version.differences(&entry.version) {
        // A subquery also reads between two steps, for the later one.
        is_stale[steps(TimeRange::new(changed.min - reach.after, changed.max + reach.before + grid.step))]
            .fill(true);
    }
    // So the entry's first step has not read what lies before it.
    if entry.grid.start > grid.start {
        is_stale[..grid.first_from(entry.grid.start + Interval(1))].fill(true);
    }
    // Fresh steps must bear out the entry's warnings.
    is_stale[grid.count - 1] |= !entry.notes.is_empty();
    // A plan needs two steps.
    for step in 0..grid.count {
        if is_stale[step] && is_stale.get(step + 1) != Some(&true) {
            is_stale[step.checked_sub(1).unwrap_or(1)] = true;
        }
    }
    is_stale
}

/// `None` where the result might not be that of evaluating the whole.
async fn reuse(evaluator: &mut Evaluator, entry: &Entry, is_stale: &[bool]) -> Result<Option<Assembly>> {
    let (grid, stretches) = (evaluator.evaluation.grid(), is_stale.chunk_by(bool::eq));
    if stretches.clone().count() > 2 * MOST_STRETCHES || !is_stale.contains(&false) {
        return Ok(None);
    }
    evaluator.snapshot = evaluator.snapshot.clone().keeping_suffixes();
    let (mut assembly, mut first) = (Assembly::new(&evaluator.context), 0);
    for stretch in stretches {
        let steps = first..first + stretch.len();
        first = steps.end;
        if stretch[0] {
            evaluator.evaluate(steps, &mut assembly).await?;
        } else {
            assembly.stats.cached_steps += steps.len();
            add_cached(evaluator, entry, grid, steps, &mut assembly)?;
        }
    }
    // It is not known which of its steps an entry's warning came from, nor so whether they are still asked for.
    let notes = notes_of(evaluator, &assembly);
    assembly.dropped_names.extend(&entry.dropped_names);
    let is_whole =
        entry.notes.iter().all(|note| notes.contains(note)) && has_one_name_in_each_place(&assembly);
    Ok(is_whole.then_some(assembly))
}

fn add_cached(
    evaluator: &Evaluator,
    entry: &Entry,
    grid: Grid,
    steps: Range<usize>,
    assembly: &mut Assembly,
) -> Result<()> {
    let (mut all, mut memory) = (vec![], evaluator.context.budget());
    for (labels, points) in &entry.series {
        let [from, to] =
            [steps.start, steps.end].map(|step| points.partition_point(|point| point.0 < grid.time(step)));
        if from < to {
            let series =
                Series { labels: labels.clone(), floats: points[from..to].to_vec(), histograms: vec![] };
            memory.spend(series.memory())?;
            all.push(series);
        }
    }
    assembly.add(QueryValue::Matrix(all), memory)
}

fn notes_of(evaluator: &Evaluator, assembly: &Assembly) -> Vec<String> {
    <[_; 2]>::from(assembly.annotations.render(&evaluator.text)).concat()
}

/// Otherwise two series of different steps might clash, which only an evaluation of the whole finds.
fn has_one_name_in_each_place(assembly: &Assembly) -> bool {
    assembly.dropped_names.iter().map(|dropped| dropped.0).is_sorted_by(|a, b| a < b)
}
