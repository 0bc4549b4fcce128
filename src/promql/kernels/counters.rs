//! Functions of the differences between samples.

use std::hint::select_unpredictable;

use luciola_model::Timestamp;
use luciola_storage::Values;
use multiversion::multiversion;

use super::bounds::Extrapolation;
use super::gather::gather;
use super::slide::slide;
use super::{KernelArgs, Scratch, WindowBounds};
use crate::exec::ABSENT;

pub fn rate(args: &mut KernelArgs, values: Values) -> bool {
    change(args, values, true, args.bounds.range.seconds())
}

pub fn increase(args: &mut KernelArgs, values: Values) -> bool {
    change(args, values, true, 1.0)
}

pub fn delta(args: &mut KernelArgs, values: Values) -> bool {
    change(args, values, false, 1.0)
}

#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl+bmi2", "x86_64+avx2+bmi2"))]
fn extrapolation(bounds: &WindowBounds, times: &[Timestamp], per: f64) -> Extrapolation {
    let [mut covered, mut before, mut after, mut factors] = [(); 4].map(|()| vec![0.0; bounds.steps.len()]);
    let mut end = bounds.first_end;
    for (((window, covered), before), after) in
        bounds.windows().zip(&mut covered).zip(&mut before).zip(&mut after)
    {
        if let [first, .., last] = times[window] {
            (*covered, *after) = ((last - first).0 as f64, (end - last).0 as f64);
            *before = bounds.range.0 as f64 - *covered - *after;
        }
        end = end + bounds.stride;
    }
    let columns = covered.iter_mut().zip(&mut before).zip(&mut after).zip(&mut factors);
    for ((((covered, before), after), factor), count) in columns.zip(bounds.counts()) {
        *covered /= 1000.0;
        let gap = *covered / (count - 1.0);
        let margin = |room: f64| if room >= gap * 1.1 { gap / 2.0 } else { room };
        (*before, *after) = (margin(*before / 1000.0), margin(*after / 1000.0));
        *factor = (*covered + *before + *after) / *covered / per;
    }
    Extrapolation { covered, before, after, factors }
}

fn change(args: &mut KernelArgs, values: Values, counter: bool, per: f64) -> bool {
    let bounds = args.bounds;
    let adds_at_every_sample = counter && bounds.range.0 / 2 <= bounds.stride.0 && falls_often(values);
    if adds_at_every_sample && matches!(values, Values::Integers(_)) {
        return false;
    }
    let Scratch { integers: falls, floats: firsts } = &mut *args.scratch;
    firsts.resize(args.out.len(), 0.0);
    if let Values::Floats(floats) = values {
        for ((change, first), window) in args.out.iter_mut().zip(&mut *firsts).zip(bounds.windows()) {
            (*first, *change) = (floats[window.start], floats[window.end - 1] - floats[window.start]);
        }
    } else {
        gather(values, bounds.starts(), 0, firsts);
        gather(values, bounds.ends(), 1, args.out);
        args.out.iter_mut().zip(&*firsts).for_each(|(last, first)| *last -= first);
    }
    if adds_at_every_sample && let Values::Floats(floats) = values {
        add_frequent_falls(bounds, floats, args.out);
    } else if counter {
        falls.clear();
        match values {
            Values::Integers(integers) => find_falls(integers.offsets, falls),
            Values::Floats(floats) => find_falls(floats, falls),
        }
        add_falls(bounds, values, falls, args.out);
    }
    let extrapolation = bounds.extrapolation.get_or_init(|| extrapolation(bounds, args.times, per));
    extrapolate(bounds, extrapolation, firsts, counter, per, args.out);
    true
}

/// Judged by the first values. It only chooses the faster of two ways to one result.
fn falls_often(values: Values) -> bool {
    fn often<T: PartialOrd>(values: &[T]) -> bool {
        values.windows(2).take(64).filter(|pair| pair[1] < pair[0]).count() >= 8
    }
    match values {
        Values::Integers(integers) => often(integers.offsets),
        Values::Floats(floats) => often(floats),
    }
}

/// As `add_falls`, with no branch for the processor to guess wrong. Adding −0 changes no float.
fn add_frequent_falls(bounds: &WindowBounds, floats: &[f64], changes: &mut [f64]) {
    for (change, window) in changes.iter_mut().zip(bounds.windows()) {
        *change = floats[window].windows(2).fold(*change, |change, pair| {
            let lost = select_unpredictable(pair[1] < pair[0], pair[0].to_bits(), (-0f64).to_bits());
            change + f64::from_bits(lost)
        });
    }
}

/// Appends the index of each value that is followed by a smaller one, which is a counter reset.
#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl+bmi2", "x86_64+avx2+bmi2"))]
fn find_falls<T: PartialOrd + Copy>(values: &[T], falls: &mut Vec<u32>) {
    const CHUNK: usize = 256;
    for (chunk, later) in values.get(1..).unwrap_or_default().chunks(CHUNK).enumerate() {
        let fell = later.iter().zip(&values[chunk * CHUNK..]).map(|(later, earlier)| later < earlier);
        if fell.clone().fold(false, |any, fell| any | fell) {
            falls.extend(((chunk * CHUNK) as u32..).zip(fell).filter(|pair| pair.1).map(|pair| pair.0));
        }
    }
}

/// Adds the value before each fall to the windows that hold both its samples.
fn add_falls(bounds: &WindowBounds, values: Values, falls: &[u32], changes: &mut [f64]) {
    let (mut ended, mut started) = (0, 0);
    for &fall in falls {
        ended += bounds.ends()[ended..].iter().take_while(|&&end| end <= fall + 1).count();
        started += bounds.starts()[started..].iter().take_while(|&&start| start <= fall).count();
        let lost = value_at(values, fall as usize);
        changes[ended.min(started)..started].iter_mut().for_each(|change| *change += lost);
    }
}

#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl+bmi2", "x86_64+avx2+bmi2"))]
fn extrapolate(
    bounds: &WindowBounds,
    extrapolation: &Extrapolation,
    firsts: &[f64],
    counter: bool,
    per: f64,
    changes: &mut [f64],
) {
    // Few windows follow a reset, so only their runs pay for the divisions.
    const RUN: usize = 64;
    for (run, changes) in changes.chunks_mut(RUN).enumerate() {
        let windows = run * RUN..run * RUN + changes.len();
        let covered = &extrapolation.covered[windows.clone()];
        let before = &extrapolation.before[windows.clone()];
        let after = &extrapolation.after[windows.clone()];
        let factors = &extrapolation.factors[windows.clone()];
        let firsts = &firsts[windows];
        // A counter is never extrapolated below zero. Most are so far from zero that a multiplication shows it,
        // which saves a division.
        let may_reach_zero = |i: usize, change: f64| {
            let is_far = firsts[i] * covered[i] > 2.0 * before[i] * change;
            !is_far & (change > 0.0) & (firsts[i] >= 0.0)
        };
        let mut any_may = false;
        for (i, &change) in changes.iter().enumerate() {
            any_may |= may_reach_zero(i, change);
        }
        if counter && any_may {
            for (i, change) in changes.iter_mut().enumerate() {
                let to_zero = before[i].min(covered[i] * (firsts[i] / *change));
                let shortened = (covered[i] + to_zero + after[i]) / covered[i] / per;
                *change *= if may_reach_zero(i, *change) { shortened } else { factors[i] };
            }
        } else {
            changes.iter_mut().zip(factors).for_each(|(change, factor)| *change *= factor);
        }
    }
    for (change, count) in changes.iter_mut().zip(bounds.counts()) {
        *change = if count < 2.0 { ABSENT } else { *change };
    }
}

#[inline(always)]
fn value_at(values: Values, at: usize) -> f64 {
    match values {
        Values::Integers(integers) => integers.value(integers.offsets[at]),
        Values::Floats(floats) => floats[at],
    }
}

pub fn latest_change<const RATE: bool>(args: &mut KernelArgs, values: Values) -> bool {
    for (out, window) in args.out.iter_mut().zip(args.bounds.windows()) {
        if window.len() < 2 {
            *out = ABSENT;
            continue;
        }
        let [before, after] = [window.end - 2, window.end - 1].map(|at| value_at(values, at));
        let seconds = (args.times[window.end - 1] - args.times[window.end - 2]).0 as f64 / 1000.0;
        *out = match RATE {
            true if after < before => after / seconds,
            true => (after - before) / seconds,
            false => after - before,
        };
    }
    true
}

pub fn count_pairs<const FALLS: bool>(args: &mut KernelArgs, values: Values) -> bool {
    let differ = |a: f64, b: f64| (a != b) & !(a.is_nan() & b.is_nan());
    match values {
        Values::Integers(integers) => {
            pairs(args.bounds, integers.offsets, |a, b| if FALLS { b < a } else { a != b }, args.out)
        }
        Values::Floats(floats) => {
            pairs(args.bounds, floats, |a, b| if FALLS { b < a } else { differ(a, b) }, args.out)
        }
    }
    true
}

/// Counts the pairs of neighbouring samples that pass `counts` in each window. A pair is counted at its
/// later sample, so the pair that ends at the window's first sample is subtracted again.
#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl+bmi2", "x86_64+avx2+bmi2"))]
fn pairs<T: Copy, F: Fn(T, T) -> bool>(bounds: &WindowBounds, values: &[T], counts: F, out: &mut [f64]) {
    let count = |range: std::ops::Range<usize>| {
        let later = values.get(range.start.max(1)..range.end).unwrap_or_default();
        let earlier = &values[range.start.saturating_sub(1)..];
        earlier.iter().zip(later).map(|(&a, &b)| u32::from(counts(a, b))).sum::<u32>()
    };
    let starts = bounds.starts();
    slide(bounds, count, u32::wrapping_add, |window, total| {
        let start = starts[window] as usize;
        out[window] = f64::from(total.saturating_sub(count(start..start + 1)));
    });
}
