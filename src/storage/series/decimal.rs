//! Doubles as integers over a power of ten, wherever that gives back the same bits.

use multiversion::multiversion;

/// A number of decimal places.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scale(u8);

const POWERS: [f64; 19] =
    [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18];
/// Leaves room to add and subtract a few without overflow.
const MAX_INTEGER: f64 = (1u64 << 60) as f64;
/// With more digits than this, most doubles would pass as decimals by chance.
const MAX_DIGITS: f64 = 1e15;

impl Scale {
    pub fn new(places: u8) -> Option<Scale> {
        (usize::from(places) < POWERS.len()).then_some(Scale(places))
    }

    pub fn places(self) -> u8 {
        self.0
    }

    #[inline(always)]
    pub fn divisor(self) -> f64 {
        POWERS[usize::from(self.0)]
    }

    /// What integers are multiplied by on their way to a scale that is no coarser.
    pub(crate) fn factor_to(self, finer: Scale) -> i64 {
        POWERS[usize::from(finer.0 - self.0)] as i64
    }

    #[inline(always)]
    pub fn to_float(self, integer: i64) -> f64 {
        if self.0 == 0 { integer as f64 } else { integer as f64 / self.divisor() }
    }

    #[inline(always)]
    pub(crate) fn to_integer(self, value: f64) -> Option<i64> {
        const ALL_WHOLE: f64 = (1u64 << 52) as f64;
        let scaled = value * self.divisor();
        let integer = if scaled.abs() < ALL_WHOLE { scaled + 0.5f64.copysign(scaled) } else { scaled } as i64;
        (scaled.abs() < MAX_INTEGER && self.to_float(integer).to_bits() == value.to_bits()).then_some(integer)
    }

    /// The fewest places that hold `value`, and its integer.
    pub(crate) fn of(value: f64) -> Option<(Scale, i64)> {
        let mut few = (0..4).map(Scale).take_while(|scale| value.abs() * scale.divisor() < MAX_DIGITS);
        if let Some(found) = few.find_map(|scale| Some((scale, scale.to_integer(value)?))) {
            return Some(found);
        }
        let most = POWERS.iter().rposition(|power| value.abs() * power < MAX_DIGITS).unwrap_or(0);
        let mut scale = Scale(most as u8);
        let mut integer = scale.to_integer(value)?;
        while scale.0 > 0 && integer % 10 == 0 {
            (scale.0, integer) = (scale.0 - 1, integer / 10);
        }
        Some((scale, integer))
    }

    /// Turns all of `values` into `integers` at one scale, if there is one.
    pub(crate) fn fit(values: &[f64], integers: &mut Vec<i64>) -> Option<Scale> {
        const RUN: usize = 128;
        let mut scale = Scale(0);
        loop {
            integers.clear();
            for run in values.chunks(RUN) {
                if !scale_run(run, scale.divisor(), integers) {
                    integers.truncate(integers.len() - run.len());
                    let end = integers.len() + run.len();
                    integers.extend(run.iter().map_while(|&value| scale.to_integer(value)));
                    if integers.len() < end {
                        break;
                    }
                }
            }
            let Some(&misfit) = values.get(integers.len()) else { return Some(scale) };
            scale = Scale::of(misfit).map(|found| found.0).filter(|&finer| finer > scale)?;
        }
    }
}

/// Appends the values times `power`, rounded, and says whether all are small and come back exactly.
#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl+bmi2", "x86_64+avx2+bmi2"))]
fn scale_run(values: &[f64], power: f64, integers: &mut Vec<i64>) -> bool {
    // Adding this leaves a number below 2^51, rounded, in the low bits.
    const ROUNDER: f64 = (3u64 << 51) as f64;
    let start = integers.len();
    integers.resize(start + values.len(), 0);
    let mut exact = true;
    for (integer, &value) in integers[start..].iter_mut().zip(values) {
        let shifted = value * power + ROUNDER;
        let rounded = shifted - ROUNDER;
        *integer = shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i64;
        exact &= (rounded.abs() < MAX_DIGITS) & ((rounded / power).to_bits() == value.to_bits());
    }
    exact
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_fit_and_nothing_else_does() {
        let mut integers = vec![];
        assert_eq!(Scale::fit(&[1.0, -0.25, 512.125], &mut integers), Some(Scale(3)));
        assert_eq!(integers, [1000, -250, 512_125]);
        assert_eq!(Scale::fit(&[9_007_199_254_740_991.0, 5e17], &mut integers), Some(Scale(0)));
        for odd in [-0.0, f64::NAN, f64::INFINITY, 1.0 / 3.0, 9.3e18, 1e-30] {
            assert_eq!(Scale::fit(&[1.0, odd], &mut integers), None, "{odd}");
        }
    }
}
