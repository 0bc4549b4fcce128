//! A number for each step of time. Steps are counted from 1970, so they do not move with the range.

use std::ops::Range;

use luciola_model::{Interval, Timestamp};
use luciola_sql::extension::{Bounds, Series};

use crate::spans::Span;

/// A step's length.
#[derive(Clone, Copy)]
pub struct Grid(pub Interval);

impl Grid {
    pub fn step_at(self, time: Timestamp) -> i64 {
        time.0.div_euclid(self.0.0)
    }

    pub fn span(self, step: i64) -> Span {
        let start = Timestamp(step.saturating_mul(self.0.0));
        Span::new(start, start + self.0)
    }

    /// The steps that overlap `span`.
    pub fn steps(self, span: Span) -> Range<i64> {
        self.step_at(span.start)..self.step_at(span.end - Interval(1)) + 1
    }

    /// The steps in which the `rows` of `times` fall, each with its own rows.
    pub fn cut(
        self,
        times: &[Timestamp],
        mut rows: Range<usize>,
    ) -> impl Iterator<Item = (i64, Range<usize>)> {
        let (mut step, mut length) = (i64::MIN, 1);
        std::iter::from_fn(move || {
            // Most steps follow the one before, and have as many samples. That saves a division and a search.
            let rest = times.get(rows.clone())?;
            step = if *rest.first()? < self.span(step + 1).end { step + 1 } else { self.step_at(rest[0]) };
            let is_within = |row: usize| rest.get(row).is_some_and(|&time| time < self.span(step).end);
            if !is_within(length - 1) || is_within(length) {
                length = (1..).find(|&row| !is_within(row)).unwrap_or(1);
            }
            rows.start += length;
            Some((step, rows.start - length..rows.start))
        })
    }

    /// Calls `visit` for each step that has valid readings, with those.
    pub fn for_each(self, series: &mut Series, valid: Bounds, mut visit: impl FnMut(i64, &[f64])) {
        let (least, greatest) = series.extent();
        let (is_all_valid, mut kept) = (valid.contains(least) && valid.contains(greatest), vec![]);
        let (rows, (times, values)) = (series.rows.clone(), series.floats());
        for (step, rows) in self.cut(times, rows) {
            let mut own = &values[rows];
            if !is_all_valid {
                kept.clear();
                kept.extend(own.iter().filter(|&&value| valid.contains(value)));
                own = &kept;
            }
            if !own.is_empty() {
                visit(step, own);
            }
        }
    }
}

#[derive(Clone, Default)]
pub struct Steps {
    first: i64,
    /// NaN where a step has none.
    values: Vec<f32>,
}

impl Steps {
    pub fn range(&self) -> Range<i64> {
        self.first..self.first + self.values.len() as i64
    }

    pub fn bytes(&self) -> usize {
        self.values.capacity() * size_of::<f32>()
    }

    pub fn get(&self, step: i64) -> Option<f32> {
        let value = self.values.get(usize::try_from(step - self.first).ok()?)?;
        (!value.is_nan()).then_some(*value)
    }

    pub fn set(&mut self, step: i64, value: f32) {
        if self.values.is_empty() {
            self.first = step;
        } else if step < self.first {
            // Twice the room, so that series that come in reverse order do not move all values each time.
            let room = ((self.first - step) as usize).max(self.values.len());
            self.values.splice(0..0, std::iter::repeat_n(f32::NAN, room));
            self.first -= room as i64;
        }
        let place = (step - self.first) as usize;
        if place >= self.values.len() {
            self.values.resize(place + 1, f32::NAN);
        }
        self.values[place] = value;
    }
}

/// The steps that any of them has.
pub fn hull<'a>(all: impl IntoIterator<Item = &'a Steps>) -> Range<i64> {
    let ranges = all.into_iter().map(Steps::range).filter(|range| !range.is_empty());
    ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// Of an even count, the mean of the middle two. There must be at least one.
pub fn median(values: &mut [f32]) -> f32 {
    let is_even = values.len().is_multiple_of(2);
    let (lower, &mut middle, _) = values.select_nth_unstable_by(values.len() / 2, f32::total_cmp);
    if is_even { middle.midpoint(lower.iter().copied().fold(f32::MIN, f32::max)) } else { middle }
}

/// The median, and the median absolute deviation from it. It overwrites the values.
pub fn median_and_deviation(values: &mut [f32]) -> (f32, f32) {
    let middle = median(values);
    values.iter_mut().for_each(|value| *value = (*value - middle).abs());
    (middle, median(values))
}
