//! The terms of one series' samples, each worked out when it is first asked for.

use std::ops::Range;

use luciola_model::{Interval, TimeRange, Timestamp};
use luciola_storage::{ClockId, Integers, SeriesData, Values};
use multiversion::multiversion;

use super::bounds::{rank, unrank};
use super::columns::NULL;
use super::runs::Readings;
use super::{Bounds, Piece, SpanRule, Term};

/// A sample stands until the next if that comes within this time, as in PromQL.
pub const LOOKBACK: Interval = Interval::MINUTE.times(5);
/// Prometheus' default scrape interval, for a sample that has no neighbour to tell its own.
const LONE_SAMPLE: Interval = Interval::MINUTE;

/// For how long a sample stands, given the time to the next sample or stale marker, and that from the sample before.
pub fn stands_for(next: Option<Interval>, previous: Option<Interval>) -> Interval {
    [next, previous].into_iter().flatten().find(|&gap| gap <= LOOKBACK).unwrap_or(LONE_SAMPLE)
}

/// Buffers that last from series to series.
#[derive(Default)]
pub struct Buffers {
    /// The clock and stale markers that `breaks` and `held` are valid for. `held` is empty until it is needed.
    known_for: Option<(ClockId, Vec<Timestamp>)>,
    breaks: Vec<usize>,
    held: Vec<f64>,
    scaled: Vec<f64>,
    derived: Vec<f64>,
}

pub struct Series<'a> {
    data: &'a mut SeriesData,
    buffers: &'a mut Buffers,
    is_scaled: bool,
    extent: Option<(f64, f64)>,
    window: TimeRange,
    /// The samples inside the range that was asked for. The others are only their neighbours.
    pub rows: Range<usize>,
    /// Whether its neighbours in the feed are of other groups.
    pub is_alone: bool,
}

impl Buffers {
    pub fn open<'a>(&'a mut self, data: &'a mut SeriesData, piece: Piece, range: TimeRange) -> Series<'a> {
        let Piece { window, scale, .. } = piece;
        let range = range.intersection(window);
        let start = data.times.partition_point(|&time| time < range.min);
        let rows = start..start + data.times[start..].partition_point(|&time| time <= range.max);
        let is_scaled = scale != 1.0;
        if is_scaled {
            data.make_floats();
            self.scaled.clear();
            self.scaled.extend(data.floats().iter().map(|value| value * scale));
        }
        Series { data, buffers: self, is_scaled, extent: None, window, rows, is_alone: false }
    }
}

impl Series<'_> {
    pub fn data(&self) -> &SeriesData {
        self.data
    }

    /// The times at which this piece of the series counts.
    pub fn window(&self) -> TimeRange {
        self.window
    }

    pub fn integers(&self) -> Option<Integers<'_>> {
        match self.data.values() {
            Values::Integers(integers) => Some(integers),
            Values::Floats(_) => None,
        }
    }

    pub fn values(&self) -> Values<'_> {
        if self.is_scaled { Values::Floats(&self.buffers.scaled) } else { self.data.values() }
    }

    /// The least and greatest value, in total order.
    pub fn extent(&mut self) -> (f64, f64) {
        let extent = self.extent.unwrap_or_else(|| match self.values() {
            Values::Integers(integers) => {
                let (least, greatest) = offset_extent(integers.offsets);
                (integers.value(least), integers.value(greatest))
            }
            Values::Floats(values) => float_extent(values),
        });
        *self.extent.insert(extent)
    }

    /// The values and the term, for all samples. The first sample has no rise and no elapsed time.
    pub fn with(&mut self, term: Term) -> (&[f64], &[f64]) {
        self.data.make_floats();
        if matches!(term, Term::Held | Term::ValueTimesHeld) {
            self.hold();
        }
        let (Buffers { held, scaled, derived, .. }, times) = (&mut *self.buffers, &self.data.times);
        let values = if self.is_scaled { scaled } else { self.data.floats() };
        derived.clear();
        match term {
            Term::Value => return (values, values),
            Term::Held => return (values, held),
            Term::Time => derived.extend(times.iter().map(|time| time.0 as f64)),
            Term::ValueTimesHeld => {
                derived.extend(values.iter().zip(held).map(|(value, held)| value * *held))
            }
            Term::Rise => {
                derived.push(NULL);
                derived.extend(
                    values.windows(2).map(|two| if two[1] < two[0] { two[1] } else { two[1] - two[0] }),
                );
            }
            Term::Elapsed => {
                derived.push(NULL);
                derived.extend(times.windows(2).map(|two| (two[1] - two[0]).0 as f64 / 1000.0));
            }
        }
        (values, derived)
    }

    /// Until when the sample stands: the next sample or stale marker, if one comes within `LOOKBACK`.
    /// Otherwise it stands for as long as the sample before it did.
    pub fn end_of(&self, row: usize) -> Timestamp {
        let (times, stale) = (&self.data.times, &self.data.stale);
        let time = times[row];
        let marker = stale.get(stale.partition_point(|&marker| marker < time));
        let next = times.get(row + 1).into_iter().chain(marker).min().map(|&next| next - time);
        let previous = row.checked_sub(1).map(|before| time - times[before]);
        time + stands_for(next, previous)
    }

    /// The times and values of all samples.
    pub fn floats(&mut self) -> (&[Timestamp], &[f64]) {
        self.data.make_floats();
        (&self.data.times, if self.is_scaled { &self.buffers.scaled } else { self.data.floats() })
    }

    /// For all samples: their times, their values, and the seconds for which each stands.
    pub fn held(&mut self) -> (&[Timestamp], &[f64], &[f64]) {
        self.with(Term::Held);
        let values = if self.is_scaled { &self.buffers.scaled } else { self.data.floats() };
        (&self.data.times, values, &self.buffers.held)
    }

    /// Calls `found` with the start and end of each stretch in which the values stay within `bounds`, and
    /// with its value if `rule.each_value`. It may leave out those that are shorter than `rule.least`.
    pub fn spans(
        &mut self,
        bounds: Bounds,
        rule: SpanRule,
        mut found: impl FnMut(Timestamp, Timestamp, f64),
    ) {
        if self.data.times.is_empty() {
            return;
        }
        let verdict = if bounds == Bounds::ALL { Some(true) } else { bounds.decide(self.extent()) };
        if verdict == Some(false) {
            return;
        }
        self.find_breaks();
        let (readings, times) = (Readings::new(self.values(), bounds), &self.data.times);
        let is_uniform = verdict.is_some() && !rule.each_value;
        let mut first = 0;
        for &last in self.breaks() {
            let mut rest = first..last + 1;
            while let Some(run) = match is_uniform {
                true => Some(rest.clone()).filter(|rest| !rest.is_empty()),
                false if rule.least > 0 => {
                    let start = readings.past_short_runs(rest.clone(), times, rule.least);
                    readings.first_run(start..rest.end, rule.each_value)
                }
                false => readings.first_run(rest.clone(), rule.each_value),
            } {
                let start = times[run.start].max(self.window.min);
                let end = self.end_of(run.end - 1).min(self.window.max + Interval(1));
                if start < end {
                    found(start, end, if rule.each_value { readings.value(run.start) } else { 0.0 });
                }
                rest.start = run.end;
            }
            first = last + 1;
        }
    }

    fn hold(&mut self) {
        self.find_breaks();
        let (times, mut held) = (&self.data.times, std::mem::take(&mut self.buffers.held));
        if held.is_empty() {
            held.extend(times.windows(2).map(|two| (two[1] - two[0]).0 as f64 / 1000.0));
            held.resize(times.len(), 0.0);
            for &row in self.breaks() {
                held[row] = (self.end_of(row) - times[row]).0 as f64 / 1000.0;
            }
        }
        self.buffers.held = held;
    }

    /// The samples that do not stand until the next one, in order, once `find_breaks` has run.
    fn breaks(&self) -> &[usize] {
        &self.buffers.breaks
    }

    fn find_breaks(&mut self) {
        let (SeriesData { times, stale, clock, .. }, buffers) = (&*self.data, &mut *self.buffers);
        if buffers.known_for.as_ref().is_some_and(|known| known.0 == *clock && known.1 == *stale) {
            return;
        }
        buffers.known_for = Some((*clock, stale.clone()));
        buffers.held.clear();
        let marked = stale.iter().map(|&marker| times.partition_point(|&time| time < marker));
        buffers.breaks.clear();
        buffers.breaks.extend(marked.chain([times.len()]).filter_map(|after| after.checked_sub(1)));
        if has_gap(times) {
            let gaps = times.windows(2).enumerate().filter(|(_, two)| two[1] - two[0] > LOOKBACK);
            buffers.breaks.extend(gaps.map(|gap| gap.0));
        }
        buffers.breaks.sort_unstable();
        buffers.breaks.dedup();
    }
}

// Plain loops: a closure has the function's target features, and so may not be inlined into an iterator.
#[multiversion(targets("x86_64+avx2+bmi2"))]
fn has_gap(times: &[Timestamp]) -> bool {
    let mut signs = 0;
    for (time, next) in times.iter().zip(times.get(1..).unwrap_or_default()) {
        // The sign of any term survives, and no comparison is needed.
        signs |= LOOKBACK.0.wrapping_sub(next.0.wrapping_sub(time.0));
    }
    signs < 0
}

#[multiversion(targets("x86_64+avx2+bmi2"))]
fn offset_extent(offsets: &[u32]) -> (u32, u32) {
    let (mut least, mut greatest) = (u32::MAX, 0);
    for &offset in offsets {
        (least, greatest) = (least.min(offset), greatest.max(offset));
    }
    (least, greatest)
}

#[multiversion(targets("x86_64+avx2+bmi2"))]
fn float_extent(values: &[f64]) -> (f64, f64) {
    let (mut least, mut greatest) = (i64::MAX, i64::MIN);
    for &value in values {
        (least, greatest) = (least.min(rank(value)), greatest.max(rank(value)));
    }
    (unrank(least), unrank(greatest))
}
