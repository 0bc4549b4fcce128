//! Sums, means and counts of windows.

use luciola_model::float::Kahan;
use luciola_storage::{Integers, Values};
use multiversion::multiversion;

use super::slide::{reduce, slide, slide_integers};
use super::{KernelArgs, WindowBounds};

/// A double holds every integer below this exactly.
const EXACT: u128 = 1 << 53;

pub fn count(args: &mut KernelArgs, _: Values) -> bool {
    args.out.iter_mut().zip(args.bounds.counts()).for_each(|(out, count)| *out = count);
    true
}

pub fn present(args: &mut KernelArgs, _: Values) -> bool {
    args.out.fill(1.0);
    true
}

pub fn total<const MEAN: bool>(args: &mut KernelArgs, values: Values) -> bool {
    match values {
        Values::Integers(integers) => {
            let least = integers.base;
            let most = integers.base + (1 << integers.bits);
            let largest =
                u128::from(least.unsigned_abs() + (1 << integers.bits)) * args.bounds.longest as u128;
            // Decimals of opposite sign can sum to exactly zero as integers, where Prometheus' doubles
            // leave a remainder.
            let may_cancel = integers.scale.divisor() != 1.0 && least < 0 && most > 0;
            let exact = largest < EXACT && !may_cancel;
            if exact {
                integer_totals(args.bounds, integers, MEAN, args.out);
            }
            exact
        }
        Values::Floats(floats) => float_totals(args.bounds, floats, MEAN, args.out),
    }
}

#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl+bmi2", "x86_64+avx2+bmi2"))]
fn integer_totals(bounds: &WindowBounds, integers: Integers, mean: bool, out: &mut [f64]) {
    let offsets = integers.offsets;
    if (bounds.longest as u64) << integers.bits <= u64::from(u32::MAX) {
        slide_integers(bounds, offsets, 0, u32::wrapping_add, |window, sum| out[window] = f64::from(sum));
    } else {
        let sum = |range| reduce(&offsets[range], 0, |sum, offset| sum + u64::from(offset));
        slide(bounds, sum, u64::wrapping_add, |window, sum| out[window] = sum as i64 as f64);
    }
    let (base, divisor) = (integers.base as f64, integers.scale.divisor());
    for (out, count) in out.iter_mut().zip(bounds.counts()) {
        *out = (*out + base * count) / if mean { divisor * count } else { divisor };
    }
}

/// Declines sums that are not finite, where Prometheus has rules of its own.
#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl+bmi2", "x86_64+avx2+bmi2"))]
fn float_totals(bounds: &WindowBounds, floats: &[f64], mean: bool, out: &mut [f64]) -> bool {
    let merge = |a: Kahan, b: Kahan| {
        let (sum, lost) = two_sum(a.sum, b.sum);
        Kahan { sum, compensation: a.compensation + b.compensation + lost }
    };
    let starts = bounds.starts();
    let ends = bounds.ends();
    let mut finite = true;
    let emit = |window: usize, total: Kahan| {
        let count = f64::from(ends[window] - starts[window]);
        finite &= total.value().is_finite();
        out[window] = if mean { total.sum / count + total.compensation / count } else { total.value() };
    };
    slide(bounds, |range| compensated_sum(&floats[range]), merge, emit);
    finite
}

/// A sum and exactly what its rounding lost, with no branch.
#[inline(always)]
pub(super) fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let from_b = sum - a;
    (sum, (a - (sum - from_b)) + (b - from_b))
}

#[inline(always)]
pub(super) fn compensated_sum(mut values: &[f64]) -> Kahan {
    const LANES: usize = 8;
    let mut total = Kahan::default();
    let mut add = |term: f64, lost_before: f64| {
        let (sum, lost) = two_sum(total.sum, term);
        total = Kahan { sum, compensation: total.compensation + (lost + lost_before) };
    };
    if values.len() >= 3 * LANES {
        let (chunks, rest) = values.as_chunks::<LANES>();
        let (mut sums, mut losses) = ([0.0; LANES], [0.0; LANES]);
        for chunk in chunks {
            for lane in 0..LANES {
                let (sum, lost) = two_sum(sums[lane], chunk[lane]);
                (sums[lane], losses[lane]) = (sum, losses[lane] + lost);
            }
        }
        for lane in 0..LANES {
            add(sums[lane], losses[lane]);
        }
        values = rest;
    }
    for &value in values {
        add(value, -0.0);
    }
    total
}
