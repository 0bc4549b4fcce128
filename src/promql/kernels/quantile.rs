//! Quantiles of windows.

use luciola_storage::Values;
use multiversion::multiversion;

use super::KernelArgs;
use crate::functions;

/// Below this many values, moving them about is cheaper than counting them.
const SHORT: usize = 48;
/// A series that would take longer than this many samples is left to the twin, which can be cancelled.
const MAX_WORK: usize = 1 << 26;

pub fn quantile(args: &mut KernelArgs, values: Values) -> bool {
    let q = args.parameter;
    if !(0.0..=1.0).contains(&q) || args.bounds.longest * args.out.len() > MAX_WORK {
        return false;
    }
    let rises = |a: &f64, b: &f64| a < b || a.to_bits() == b.to_bits();
    let is_sorted = matches!(values, Values::Floats(floats) if floats.is_sorted_by(rises));
    for (out, window) in args.out.iter_mut().zip(args.bounds.windows()).filter(|pair| !pair.1.is_empty()) {
        let rank = q * (window.len() - 1) as f64;
        let between = |below: f64, above: f64| below * (1.0 - rank.fract()) + above * rank.fract();
        *out = match values {
            Values::Integers(integers) => {
                let [below, above] = neighbours(
                    &integers.offsets[window],
                    integers.bits,
                    rank as usize,
                    &mut args.scratch.integers,
                );
                between(integers.value(below), integers.value(above))
            }
            Values::Floats(floats) if is_sorted => {
                let below = window.start + rank as usize;
                between(floats[below], floats[(below + 1).min(window.end - 1)])
            }
            Values::Floats(floats) => {
                args.scratch.floats.clear();
                args.scratch.floats.extend_from_slice(&floats[window]);
                functions::quantile(q, &mut args.scratch.floats)
            }
        };
    }
    true
}

/// The value at `rank` in sorted order and the one after it, or the same again if it is the last.
#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl+bmi2", "x86_64+avx2+bmi2"))]
fn neighbours(offsets: &[u32], bits: u8, rank: usize, scratch: &mut Vec<u32>) -> [u32; 2] {
    if offsets.len() < SHORT {
        scratch.clear();
        scratch.extend_from_slice(offsets);
        let (_, &mut below, higher) = scratch.select_nth_unstable(rank);
        return [below, higher.iter().copied().min().unwrap_or(below)];
    }
    // Offsets are below 2^31, and signed comparisons are the ones that vectorise.
    let count_up_to =
        |limit: u32| offsets.iter().map(|&x| u32::from(x as i32 <= limit as i32)).sum::<u32>() as usize;
    let mut low = 0;
    let mut high = (1u32 << bits) - 1;
    let mut up_to_high = offsets.len();
    while low < high {
        let middle = low + (high - low) / 2;
        match count_up_to(middle) {
            count if count > rank => (high, up_to_high) = (middle, count),
            _ => low = middle + 1,
        }
    }
    if up_to_high > rank + 1 || rank + 1 == offsets.len() {
        return [low, low];
    }
    let next = offsets.iter().fold(u32::MAX, |least, &x| least.min(x.wrapping_sub(low + 1)));
    [low, next + low + 1]
}
