//! Range functions over summaries in place of samples. A window is a stretch of whole summaries.

use std::ops::Range;

use luciola_model::Interval;
use luciola_storage::Statistic::{
    self, Count, First, FirstAge, Last, LastAge, Max, Min, Resets, Spread, Sum,
};
use luciola_storage::{Summaries, Values};
use multiversion::multiversion;

use super::slide::{reduce_floats, slide};
use super::variance::Moments;
use super::{KernelArgs, WindowBounds, extremes, totals};
use crate::exec::ABSENT;

#[derive(Clone, Copy)]
pub struct SummaryKernel {
    pub statistics: &'static [Statistic],
    run: fn(&mut KernelArgs, &Summaries) -> bool,
}

pub fn lookup(function: &str) -> Option<SummaryKernel> {
    const OF_CHANGE: &[Statistic] = &[Count, First, Last, FirstAge, LastAge, Resets];
    let kernel = |statistics, run| Some(SummaryKernel { statistics, run });
    match function {
        "sum_over_time" => kernel(&[Sum], |args, all| add_up(args, &all[Sum])),
        "count_over_time" => kernel(&[Count], |args, all| add_up(args, &all[Count])),
        "avg_over_time" => kernel(&[Count, Sum], mean),
        "present_over_time" | "absent_over_time" => {
            kernel(&[], |args, _| totals::present(args, Values::Floats(&[])))
        }
        "min_over_time" => {
            kernel(&[Min], |args, all| extremes::extreme::<false>(args, Values::Floats(&all[Min])))
        }
        "max_over_time" => {
            kernel(&[Max], |args, all| extremes::extreme::<true>(args, Values::Floats(&all[Max])))
        }
        "first_over_time" => kernel(&[First], |args, all| extremes::first(args, Values::Floats(&all[First]))),
        "last_over_time" => kernel(&[Last], |args, all| extremes::last(args, Values::Floats(&all[Last]))),
        "stdvar_over_time" => kernel(&[Count, Sum, Spread], variance),
        "stddev_over_time" => kernel(&[Count, Sum, Spread], |args, all| {
            let is_exact = variance(args, all);
            args.out.iter_mut().for_each(|out| *out = out.sqrt());
            is_exact
        }),
        "rate" => kernel(OF_CHANGE, |args, all| change(args, all, true, args.bounds.range.seconds())),
        "increase" => kernel(OF_CHANGE, |args, all| change(args, all, true, 1.0)),
        "delta" => kernel(OF_CHANGE, |args, all| change(args, all, false, 1.0)),
        _ => None,
    }
}

impl SummaryKernel {
    /// As a `Kernel`. The bounds of `args` count summaries.
    pub fn run(self, args: &mut KernelArgs, summaries: &Summaries) -> bool {
        let is_exact = (self.run)(args, summaries);
        args.bounds.empty().iter().for_each(|&window| args.out[window as usize] = ABSENT);
        is_exact
    }
}

/// Terms of one sign lose only their last digits, and small whole ones nothing.
#[inline(always)]
fn cannot_cancel(terms: &[f64]) -> bool {
    const EXACT: f64 = (1u64 << 53) as f64;
    let mut signs = 0;
    for term in terms {
        signs |= term.to_bits();
    }
    signs >> 63 == 0
        || terms.iter().all(|&term| term <= 0.0)
        || (terms.iter().all(|term| term.fract() == 0.0)
            && terms.iter().map(|term| term.abs()).sum::<f64>() < EXACT)
}

#[inline(always)]
fn sum(terms: &[f64]) -> f64 {
    reduce_floats(terms, 0.0, |term| term, |a, b| a + b)
}

fn add_up(args: &mut KernelArgs, terms: &[f64]) -> bool {
    sums(args.bounds, terms, args.out)
}

#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl+bmi2", "x86_64+avx2+bmi2"))]
fn sums(bounds: &WindowBounds, terms: &[f64], out: &mut [f64]) -> bool {
    slide(bounds, |range| sum(&terms[range]), |a, b| a + b, |window, sum| out[window] = sum);
    cannot_cancel(terms)
}

fn mean(args: &mut KernelArgs, summaries: &Summaries) -> bool {
    means(args.bounds, &summaries[Sum], &summaries[Count], args.out)
}

#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl+bmi2", "x86_64+avx2+bmi2"))]
fn means(bounds: &WindowBounds, sums: &[f64], counts: &[f64], out: &mut [f64]) -> bool {
    if let (1, [], Some(&first)) = (bounds.longest, bounds.empty(), bounds.starts().first())
        && bounds.range == bounds.stride
    {
        // Each window is the next summary.
        let summaries = sums[first as usize..].iter().zip(&counts[first as usize..]);
        out.iter_mut().zip(summaries).for_each(|(out, (sum, count))| *out = sum / count);
        return true;
    }
    let add = |a: (f64, f64), b: (f64, f64)| (a.0 + b.0, a.1 + b.1);
    let totals = |range: Range<usize>| (sum(&sums[range.clone()]), sum(&counts[range]));
    slide(bounds, totals, add, |window, (sum, count)| out[window] = sum / count);
    cannot_cancel(sums)
}

fn variance(args: &mut KernelArgs, summaries: &Summaries) -> bool {
    let (counts, sums, spreads) = (&summaries[Count], &summaries[Sum], &summaries[Spread]);
    let moments = |range: Range<usize>| {
        let each = range.map(|i| Moments {
            count: counts[i],
            mean: sums[i] / counts[i],
            squares: spreads[i] / counts[i],
        });
        each.fold(Moments::default(), Moments::merge)
    };
    let mut is_trusted = true;
    slide(args.bounds, moments, Moments::merge, |window, all| {
        args.out[window] = all.squares / all.count;
        is_trusted &= all.is_trusted();
    });
    is_trusted
}

/// Extrapolates as `rate` does over samples.
fn change(args: &mut KernelArgs, summaries: &Summaries, is_counter: bool, per: f64) -> bool {
    let (counts, firsts, lasts, resets) =
        (&summaries[Count], &summaries[First], &summaries[Last], &summaries[Resets]);
    let bounds = args.bounds;
    // With each summary goes the fall at its start. That of a window's first lies outside the window.
    let totals = |range: Range<usize>| {
        range.fold(Falls::default(), |all, i| {
            let before = if i > 0 && firsts[i] < lasts[i - 1] { lasts[i - 1] } else { 0.0 };
            all.merge(Falls { count: counts[i], before, within: resets[i] })
        })
    };
    slide(bounds, totals, Falls::merge, |window, Falls { count, within, .. }| {
        if count < 2.0 {
            return args.out[window] = ABSENT;
        }
        let (first, last) = (bounds.starts()[window] as usize, bounds.ends()[window] as usize - 1);
        let end = bounds.first_end + bounds.stride.times(window as i64);
        let first_time = summaries.ends[first] - Interval(summaries[FirstAge][first] as i64);
        let last_time = summaries.ends[last] - Interval(summaries[LastAge][last] as i64);
        let [before, covered, after] =
            [first_time - (end - bounds.range), last_time - first_time, end - last_time]
                .map(|time| time.0 as f64 / 1000.0);
        let gap = covered / (count - 1.0);
        let [mut before, after] =
            [before, after].map(|room| if room >= gap * 1.1 { gap / 2.0 } else { room });
        let change = lasts[last] - firsts[first] + if is_counter { within } else { 0.0 };
        if is_counter && change > 0.0 && firsts[first] >= 0.0 {
            before = before.min(covered * (firsts[first] / change));
        }
        args.out[window] = change * ((covered + before + after) / covered / per);
    });
    // Below zero, the falls and the change could cancel.
    !is_counter || !firsts.iter().chain(lasts).chain(resets).any(|&value| value < 0.0)
}

/// Of a stretch of a counter: its samples, and the values that it fell from, just before it and within it.
#[derive(Clone, Copy, Default)]
struct Falls {
    count: f64,
    before: f64,
    within: f64,
}

impl Falls {
    fn merge(self, later: Falls) -> Falls {
        if self.count == 0.0 {
            return later;
        }
        Falls {
            count: self.count + later.count,
            before: self.before,
            within: self.within + later.before + later.within,
        }
    }
}
