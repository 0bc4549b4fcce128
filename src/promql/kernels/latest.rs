//! The instant selector: at each step, the newest float within the look-back.

use std::ops::Range;

use luciola_model::{Interval, Timestamp};
use luciola_storage::{Statistic, Summaries, Values};

use super::bounds::{count_up_to, steps_reaching};
use super::gather::gather;
use crate::exec::{ABSENT, Grid, overlap};

/// The sample that each step shows. Series that have the same times share this work.
#[derive(Default)]
pub struct Latest {
    pub steps: Range<usize>,
    picks: Vec<u32>,
    /// The places in `picks` whose sample is too old.
    expired: Vec<u32>,
}

impl Latest {
    pub fn find(&mut self, times: &[Timestamp], grid: Grid, lookback: Interval) {
        self.steps = steps_reaching(times, grid, lookback);
        let grid = Grid { start: grid.time(self.steps.start), step: grid.step, count: self.steps.len() };
        self.picks.clear();
        count_up_to(times, grid, &mut self.picks);
        self.expired.clear();
        let mut too_old = grid.start - lookback;
        for (place, pick) in (0..).zip(&mut self.picks) {
            *pick -= 1;
            if times[*pick as usize] <= too_old {
                self.expired.push(place);
            }
            too_old = too_old + grid.step;
        }
    }

    pub fn values(&self, values: Values, out: &mut [f64]) {
        gather(values, &self.picks, 0, out);
    }

    pub fn seconds(&self, times: &[Timestamp], out: &mut [f64]) {
        out.iter_mut().zip(&self.picks).for_each(|(out, &at)| *out = times[at as usize].seconds());
    }

    /// After `find` on the summaries' ends: a step can only show the last sample of a summary. `read` is given that
    /// sample's time and value.
    pub fn of_summaries(
        &self,
        summaries: &Summaries,
        (grid, lookback): (Grid, Interval),
        read: impl Fn(Timestamp, f64) -> f64,
        out: &mut [f64],
    ) {
        let (ages, lasts, mut stale) =
            (&summaries[Statistic::LastAge], &summaries[Statistic::Last], &summaries.stale[..]);
        let (mut now, mut marker) = (grid.time(self.steps.start), Timestamp::MIN);
        for (out, pick) in out.iter_mut().zip(self.picks.iter().map(|&pick| pick as usize)) {
            while let [next, rest @ ..] = stale
                && *next <= now
            {
                (marker, stale) = (*next, rest);
            }
            let time = Timestamp(summaries.ends[pick].0 - ages[pick] as i64);
            *out = if time > marker.max(now - lookback) { read(time, lasts[pick]) } else { ABSENT };
            now = now + grid.step;
        }
    }

    /// Blanks the steps whose sample is too old or has a stale marker after it.
    pub fn hide_ended(&self, times: &[Timestamp], stale: &[Timestamp], grid: Grid, out: &mut [f64]) {
        self.expired.iter().for_each(|&place| out[place as usize] = ABSENT);
        for (i, &marker) in stale.iter().enumerate() {
            let next =
                times.get(times.partition_point(|&time| time < marker)).into_iter().chain(stale.get(i + 1));
            let until = next.min().map_or(grid.count, |&next| grid.first_from(next));
            let ended = overlap(grid.first_from(marker)..until, self.steps.clone());
            if !ended.is_empty() {
                out[ended.start - self.steps.start..ended.end - self.steps.start].fill(ABSENT);
            }
        }
    }
}
