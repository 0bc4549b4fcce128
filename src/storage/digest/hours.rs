//! Which hours the series of one block have summaries of, and their stale markers.
//!
//! A summary covers `(end - 1h, end]`, as a window does, but stays within one day, as a chunk does. So a day has 25:
//! number 0 is the instant of midnight, and number 24 stops just before the next.

use std::ops::Range;

use luciola_model::{Day, Interval, Timestamp, varint};

use super::Days;

/// The number of the summary that holds `time`, in its day.
pub fn hour_of(time: Timestamp) -> u32 {
    (time.0.rem_euclid(Interval::DAY.0) as u32).div_ceil(Interval::HOUR.0 as u32)
}

#[inline]
pub fn end_of(day: Day, hour: u32) -> Timestamp {
    Timestamp(day.0 * Interval::DAY.0 + i64::from(hour) * Interval::HOUR.0)
}

/// The ends of a day's summaries. `hours` has a bit for each.
#[inline]
pub fn ends_of(day: Day, mut hours: u32) -> impl Iterator<Item = Timestamp> {
    (0..hours.count_ones()).map(move |_| {
        let hour = hours.trailing_zeros();
        hours &= hours - 1;
        end_of(day, hour)
    })
}

/// One day of one series.
#[derive(Clone, Copy)]
pub struct DayHours {
    /// Counted from the digest's first.
    pub day: u8,
    /// A bit for each summary.
    pub hours: u32,
}

/// `start` is that of the digest.
pub fn encode(days: &[DayHours], stale: &[Timestamp], start: Timestamp, out: &mut Vec<u8>) {
    out.push(days.len() as u8);
    for DayHours { day, hours } in days {
        out.push(*day);
        out.extend(hours.to_le_bytes());
    }
    varint::put(out, stale.len() as u64);
    stale.iter().for_each(|&time| varint::put(out, (time - start).0 as u64));
}

#[derive(Default)]
pub struct Hours {
    days: Vec<DayHours>,
    stale: Vec<Timestamp>,
    series: Vec<SeriesHours>,
    /// The number of summaries in the block.
    pub count: usize,
}

struct SeriesHours {
    pattern: Pattern,
    stale: Range<usize>,
    first_summary: usize,
}

/// Neighbours mostly have the same hours, and then share one.
#[derive(Clone, Default)]
struct Pattern {
    days: Range<usize>,
    day_set: Days,
    summaries: usize,
}

impl Hours {
    pub fn decode(&mut self, mut bytes: &[u8], series: usize, start: Timestamp) -> Option<()> {
        self.days.clear();
        self.stale.clear();
        self.series.clear();
        self.count = 0;
        let (mut pattern, mut last): (_, &[u8]) = (Pattern::default(), &[]);
        for _ in 0..series {
            let listed = usize::from(*bytes.split_off_first()?);
            let encoded = bytes.split_off(..5 * listed)?;
            if std::mem::replace(&mut last, encoded) != encoded {
                pattern = Pattern { days: self.days.len()..self.days.len() + listed, ..Pattern::default() };
                for &[day, a, b, c, d] in encoded.as_chunks().0 {
                    let hours = u32::from_le_bytes([a, b, c, d]);
                    self.days.push(DayHours { day, hours });
                    pattern.day_set |= (1 as Days).checked_shl(day.into())?;
                    pattern.summaries += hours.count_ones() as usize;
                }
            }
            let (first_stale, first_summary) = (self.stale.len(), self.count);
            self.count += pattern.summaries;
            for _ in 0..varint::take(&mut bytes)? {
                self.stale.push(start + Interval(varint::take(&mut bytes)? as i64));
            }
            let stale = first_stale..self.stale.len();
            self.series.push(SeriesHours { pattern: pattern.clone(), stale, first_summary });
        }
        Some(())
    }

    /// The days of one of the block's series, each with the places of its summaries in the block.
    #[inline]
    pub fn days_of(&self, series: usize) -> impl Iterator<Item = (DayHours, Range<usize>)> {
        let SeriesHours { pattern: Pattern { days, .. }, first_summary, .. } = &self.series[series];
        let mut next = *first_summary;
        self.days[days.clone()].iter().map(move |&day| {
            let first = next;
            next += day.hours.count_ones() as usize;
            (day, first..next)
        })
    }

    #[inline]
    pub fn places_of(&self, series: usize) -> Range<usize> {
        let SeriesHours { pattern, first_summary, .. } = &self.series[series];
        *first_summary..first_summary + pattern.summaries
    }

    /// Whether the series has summaries, and all on these days.
    #[inline]
    pub fn lies_within(&self, series: usize, days: Days) -> bool {
        let Pattern { day_set, summaries, .. } = self.series[series].pattern;
        summaries > 0 && day_set & !days == 0
    }

    /// Equal only for series that have the same hours, or none.
    #[inline]
    pub fn pattern_of(&self, series: usize) -> usize {
        self.series[series].pattern.days.start
    }

    #[inline]
    pub fn stale_of(&self, series: usize) -> &[Timestamp] {
        &self.stale[self.series[series].stale.clone()]
    }
}
