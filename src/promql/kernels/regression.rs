//! Lines fitted to windows, from sums that overlapping windows share.

use std::ops::Range;

use luciola_model::{Interval, Timestamp};
use luciola_storage::Values;
use multiversion::multiversion;

use super::KernelArgs;
use super::slide::slide;
use super::totals::compensated_sum;
use crate::exec::ABSENT;
use crate::functions::LinearFit;

/// Prometheus subtracts large sums from each other. Where their rounding may be more than this part of the result,
/// only its own terms give its result, and so the window is fitted again from those.
const MAX_ERROR: f64 = 2e-11;
/// A kernel cannot be cancelled, so it declines a series of which it would fit more samples again than this.
const MAX_REFITTED: usize = 1 << 22;
const LANES: usize = 4;
/// Fewer milliseconds than this fit in its own last bits.
const LONGEST: f64 = (1u64 << 52) as f64;

pub fn deriv(args: &mut KernelArgs, values: Values) -> bool {
    let times = args.times;
    fit_all(args, values, |_, first| times[first], |line| line.slope, |_, slope_error| slope_error)
}

pub fn predict_linear(args: &mut KernelArgs, values: Values) -> bool {
    let (ahead, steps, first_step) = (args.parameter, args.steps, args.bounds.steps.start);
    fit_all(
        args,
        values,
        |window, _| steps.time(first_step + window),
        |line| line.slope * ahead + line.at_origin,
        |size, slope_error| slope_error * (size.time + ahead.abs()) + f64::EPSILON * size.value,
    )
}

/// Sums over some samples. Times are in milliseconds, and both they and the values count from the first sample.
#[derive(Clone, Copy, Default)]
struct Sums {
    first: (Timestamp, f64),
    count: f64,
    x: f64,
    y: f64,
    xx: f64,
    xy: f64,
    /// No less than the sum of the values' sizes, and zero only where all are equal.
    spread: f64,
}

/// The size of the terms that Prometheus adds up: the largest time from its origin, in seconds, and the mean value.
#[derive(Clone, Copy)]
struct Size {
    time: f64,
    value: f64,
}

impl Sums {
    #[inline(always)]
    fn of(times: &[Timestamp], values: &[f64]) -> Sums {
        let (Some(&start), Some(&level)) = (times.first(), values.first()) else { return Sums::default() };
        let mut sums = Sums { first: (start, level), count: times.len() as f64, ..Sums::default() };
        let mut done = 1;
        if times.len() >= 4 * LANES && times[times.len() - 1] - start < Interval(LONGEST as i64) {
            let lanes = in_lanes(times.as_chunks().0, values.as_chunks().0, sums.first);
            [sums.x, sums.y, sums.xx, sums.xy, sums.spread] = lanes.map(|[a, b, c, d]| (a + c) + (b + d));
            done = times.len() / LANES * LANES;
        }
        for (time, value) in times[done..].iter().zip(&values[done..]) {
            let (x, y) = ((time.0 - start.0) as f64, value - level);
            (sums.x, sums.y, sums.spread) = (sums.x + x, sums.y + y, sums.spread + y.abs());
            (sums.xx, sums.xy) = (sums.xx + x * x, sums.xy + x * y);
        }
        sums
    }

    #[inline(always)]
    fn merge(self, later: Sums) -> Sums {
        if self.count == 0.0 || later.count == 0.0 {
            return if self.count == 0.0 { later } else { self };
        }
        let (dx, dy) = ((later.first.0.0 - self.first.0.0) as f64, later.first.1 - self.first.1);
        let moved_x = later.x + later.count * dx;
        Sums {
            first: self.first,
            count: self.count + later.count,
            x: self.x + moved_x,
            y: self.y + later.y + later.count * dy,
            xx: self.xx + later.xx + dx * (later.x + moved_x),
            xy: self.xy + later.xy + dx * later.y + dy * moved_x,
            spread: self.spread + later.spread + later.count * dy.abs(),
        }
    }
}

/// The sums of `x`, `y`, `xx`, `xy` and `spread`. The compiler uses no vectors if the lanes are added up here too.
#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl+bmi2", "x86_64+avx2+bmi2"))]
fn in_lanes(
    times: &[[Timestamp; LANES]],
    values: &[[f64; LANES]],
    first: (Timestamp, f64),
) -> [[f64; LANES]; 5] {
    let [mut xs, mut ys, mut xxs, mut xys, mut spreads] = [[0.0; LANES]; 5];
    for (times, values) in times.iter().zip(values) {
        for lane in 0..LANES {
            // `as f64`, for which AVX2 has no vector instruction.
            let x = f64::from_bits(LONGEST.to_bits() | (times[lane].0 - first.0.0) as u64) - LONGEST;
            let y = values[lane] - first.1;
            (xs[lane], ys[lane], spreads[lane]) = (xs[lane] + x, ys[lane] + y, spreads[lane] + y.abs());
            (xxs[lane], xys[lane]) = (xxs[lane] + x * x, xys[lane] + x * y);
        }
    }
    [xs, ys, xxs, xys, spreads]
}

/// `origin` takes a window's place and its first sample's. `error` gives the result's error from the slope's.
#[inline(always)]
fn fit_all(
    args: &mut KernelArgs,
    values: Values,
    origin: impl Fn(usize, usize) -> Timestamp,
    result: impl Fn(LinearFit) -> f64,
    error: impl Fn(Size, f64) -> f64,
) -> bool {
    let Values::Floats(values) = values else { return false };
    let (bounds, times) = (args.bounds, args.times);
    // Plain sums lose more, the longer they are.
    let rounding = f64::EPSILON * (4.0 + (bounds.longest as f64).sqrt() / 4.0);
    let mut refitted = 0;
    let mut fit = |window: usize, sums: Sums| {
        let range = bounds.starts()[window] as usize..bounds.ends()[window] as usize;
        let (origin, level) = (origin(window, range.start), sums.first.1);
        if sums.spread == 0.0 && level.is_finite() {
            return result(LinearFit { slope: 0.0, at_origin: level });
        }
        let (share, first) = (1.0 / sums.count, (sums.first.0 - origin).0 as f64);
        let per_variance = 1e6 / (sums.xx - sums.x * sums.x * share);
        let slope = (sums.xy - sums.x * sums.y * share) * per_variance * 1e-3;
        let at_origin = level + sums.y * share - slope * (first + sums.x * share) * 1e-3;
        let farthest = first.abs().max(((times[range.end - 1] - origin).0 as f64).abs());
        let size = Size { time: farthest * 1e-3, value: level.abs() + sums.spread * share };
        let slope_error =
            rounding * sums.count * size.time * (size.value + slope.abs() * size.time) * per_variance.abs();
        let fast = result(LinearFit { slope, at_origin });
        if refitted > MAX_REFITTED || (fast.is_finite() && error(size, slope_error) <= MAX_ERROR * fast.abs())
        {
            return fast;
        }
        refitted += range.len();
        result(refit(&times[range.clone()], &values[range], origin, &mut args.scratch.floats))
    };
    let sums = |range: Range<usize>| Sums::of(&times[range.clone()], &values[range]);
    slide(bounds, sums, Sums::merge, |window, sums| {
        args.out[window] = if sums.count < 2.0 { ABSENT } else { fit(window, sums) };
    });
    refitted <= MAX_REFITTED
}

/// `LinearFit::fit` for values that are not all equal. Compensated sums come out alike in any order, so these use lanes.
#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl+bmi2", "x86_64+avx2+bmi2"))]
fn refit(times: &[Timestamp], values: &[f64], origin: Timestamp, terms: &mut Vec<f64>) -> LinearFit {
    terms.resize(3 * values.len(), 0.0);
    let (xs, products) = terms.split_at_mut(values.len());
    let (xys, xxs) = products.split_at_mut(values.len());
    for ((((&time, y), x), xy), xx) in times.iter().zip(values).zip(&mut *xs).zip(&mut *xys).zip(&mut *xxs) {
        *x = (time - origin).0 as f64 / 1000.0;
        (*xy, *xx) = (*x * y, *x * *x);
    }
    let mut sums = [0.0; 4];
    for (sum, terms) in sums.iter_mut().zip([&*xs, values, xys, xxs]) {
        *sum = compensated_sum(terms).value();
    }
    if sums.iter().all(|sum| sum.is_finite()) {
        LinearFit::of_sums(sums, values.len())
    } else {
        LinearFit::fit(times, values, origin)
    }
}
