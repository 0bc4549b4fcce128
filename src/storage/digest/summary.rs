//! What is known of a stretch of one series' samples, such that stretches add up to any window made of them.

use std::ops::{Index, Range};

use luciola_model::Timestamp;
use luciola_model::float::Kahan;
use multiversion::multiversion;

use crate::series::{ClockId, Integers, SeriesData, Values};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Statistic {
    Count,
    Sum,
    /// The count times the sum of the squared deviations from the mean. Unlike that sum, it is a whole
    /// number if the values are.
    Spread,
    Min,
    Max,
    First,
    Last,
    /// The milliseconds from the first sample, and from the last, to the summary's end.
    FirstAge,
    LastAge,
    /// The sum of the values that a smaller one follows.
    Resets,
    /// The most milliseconds between two samples, and those between the last two. Zero for a single sample.
    LongestGap,
    LastGap,
}

impl Statistic {
    pub const ALL: [Statistic; 12] = {
        use Statistic::*;
        [Count, Sum, Spread, Min, Max, First, Last, FirstAge, LastAge, Resets, LongestGap, LastGap]
    };

    /// Whether it is equal for all series of one scrape.
    pub(crate) fn is_of_times(self) -> bool {
        use Statistic::*;
        matches!(self, Count | FirstAge | LastAge | LongestGap | LastGap)
    }
}

/// Summaries in time order. Each has at least one sample, and none has a stale marker.
#[derive(Default)]
pub struct Summaries {
    /// A window holds all of a summary's samples if it holds its end, and otherwise none.
    pub ends: Vec<Timestamp>,
    /// Two series that one scan yields with the same id have the same ends.
    pub clock: ClockId,
    pub stale: Vec<Timestamp>,
    /// Only the statistics that were asked for are filled, from `first` on. A column may go on after the last.
    pub(crate) columns: [Vec<f64>; Statistic::ALL.len()],
    pub(crate) first: usize,
}

impl Index<Statistic> for Summaries {
    type Output = [f64];

    #[inline]
    fn index(&self, statistic: Statistic) -> &[f64] {
        &self.columns[statistic as usize][self.first..][..self.ends.len()]
    }
}

/// False where a result would depend on the order of the operations beyond its last digits: with histograms,
/// NaN, -0, values that may overflow, or sums that round and may then cancel.
pub fn can_summarise(series: &SeriesData) -> bool {
    const SMALL: f64 = (1u64 << 32) as f64;
    const HUGE: f64 = 1e100;
    let has_plain_values = match series.values() {
        Values::Integers(Integers { offsets, base, scale, .. }) => {
            let is_small_and_whole = scale.places() == 0 && base as f64 > -SMALL;
            base >= 0 || is_small_and_whole || offsets.iter().all(|&offset| base + i64::from(offset) <= 0)
        }
        Values::Floats(floats) => {
            let all = |test: fn(f64) -> bool| floats.iter().all(|&value| test(value));
            all(|value| value.abs() < HUGE && value.to_bits() != (-0f64).to_bits())
                && (all(|value| value >= 0.0)
                    || all(|value| value <= 0.0)
                    || all(|value| value.fract() == 0.0 && value.abs() < SMALL))
        }
    };
    has_plain_values && series.histograms.is_empty()
}

impl Summaries {
    pub(crate) fn clear(&mut self) {
        self.ends.clear();
        self.stale.clear();
        self.columns.iter_mut().for_each(Vec::clear);
    }

    /// Summarises some rows of a series that passes `can_summarise`.
    pub(crate) fn push(
        &mut self,
        series: &SeriesData,
        rows: Range<usize>,
        end: Timestamp,
        wanted: &[Statistic],
    ) {
        self.ends.push(end);
        let gaps = || series.times[rows.clone()].windows(2).map(|two| two[1].0 - two[0].0);
        for &statistic in wanted {
            self.columns[statistic as usize].push(match (statistic, series.values()) {
                (Statistic::Count, _) => rows.len() as f64,
                (Statistic::FirstAge, _) => (end - series.times[rows.start]).0 as f64,
                (Statistic::LastAge, _) => (end - series.times[rows.end - 1]).0 as f64,
                (Statistic::LongestGap, _) => gaps().max().unwrap_or(0) as f64,
                (Statistic::LastGap, _) => gaps().next_back().unwrap_or(0) as f64,
                (_, Values::Floats(floats)) => of_floats(statistic, &floats[rows.clone()]),
                (_, Values::Integers(all)) => {
                    of_integers(statistic, Integers { offsets: &all.offsets[rows.clone()], ..all })
                }
            });
        }
    }
}

#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl+bmi2", "x86_64+avx2+bmi2"))]
fn of_integers(statistic: Statistic, integers: Integers) -> f64 {
    let Integers { offsets, base, scale, bits } = integers;
    let total = |offsets: u64, count: u64| match (count as i64)
        .checked_mul(base)
        .and_then(|sum| sum.checked_add_unsigned(offsets))
    {
        Some(sum) => scale.to_float(sum),
        None => (count as f64 * base as f64 + offsets as f64) / scale.divisor(),
    };
    let (count, mut sum) = (offsets.len() as u64, 0);
    match statistic {
        Statistic::Sum => {
            for &offset in offsets {
                sum += u64::from(offset);
            }
            total(sum, count)
        }
        Statistic::Spread if 2 * (u32::from(bits) + count.ilog2() + 1) < 64 => {
            let mut squares = 0;
            for &offset in offsets {
                (sum, squares) = (sum + u64::from(offset), squares + u64::from(offset) * u64::from(offset));
            }
            (count * squares - sum * sum) as i64 as f64 / (scale.divisor() * scale.divisor())
        }
        Statistic::Spread => {
            let mut squares = 0;
            for &offset in offsets {
                (sum, squares) = (sum + u64::from(offset), squares + u128::from(offset).pow(2));
            }
            (u128::from(count) * squares - u128::from(sum).pow(2)) as f64
                / (scale.divisor() * scale.divisor())
        }
        Statistic::Min | Statistic::Max => {
            let (mut least, mut greatest) = (u32::MAX, 0);
            for &offset in offsets {
                (least, greatest) = (least.min(offset), greatest.max(offset));
            }
            integers.value(if statistic == Statistic::Min { least } else { greatest })
        }
        Statistic::Resets => {
            let mut falls = 0;
            for (&earlier, &later) in offsets.iter().zip(&offsets[1..]) {
                sum += u64::from(if later < earlier { earlier } else { 0 });
                falls += u32::from(later < earlier);
            }
            total(sum, falls.into())
        }
        Statistic::First => integers.value(offsets[0]),
        _ => integers.value(offsets[offsets.len() - 1]),
    }
}

fn of_floats(statistic: Statistic, floats: &[f64]) -> f64 {
    let (values, count) = (floats.iter().copied(), floats.len() as f64);
    match statistic {
        Statistic::Sum => {
            let mut sum = Kahan::default();
            values.for_each(|value| sum.add(value));
            sum.value()
        }
        Statistic::Spread => {
            // Distances from the first value make the mean of equal values exactly that value.
            let mean = floats[0] + values.clone().map(|value| value - floats[0]).sum::<f64>() / count;
            count * values.map(|value| (value - mean) * (value - mean)).sum::<f64>()
        }
        Statistic::Min => values.fold(f64::INFINITY, f64::min),
        Statistic::Max => values.fold(f64::NEG_INFINITY, f64::max),
        Statistic::Resets => {
            floats.windows(2).filter(|pair| pair[1] < pair[0]).fold(0.0, |sum, pair| sum + pair[0])
        }
        Statistic::First => floats[0],
        _ => floats[floats.len() - 1],
    }
}
