//! Finds the runs of samples whose values lie within bounds. Integers are searched as they are, in blocks.

use std::ops::Range;

use multiversion::multiversion;

use super::Bounds;
use crate::storage::{Integers, Values};

pub enum Readings<'a> {
    /// With the offsets that are within bounds.
    Integers(Integers<'a>, Range<u32>),
    Floats(&'a [f64], Bounds),
}

impl<'a> Readings<'a> {
    pub fn new(values: Values<'a>, bounds: Bounds) -> Readings<'a> {
        match values {
            Values::Floats(floats) => Readings::Floats(floats, bounds),
            Values::Integers(integers) => {
                let count = |is_low: &dyn Fn(f64) -> bool| {
                    let (mut low, mut high) = (0, 1u32 << integers.bits);
                    while low < high {
                        let middle = low.midpoint(high);
                        (low, high) =
                            if is_low(integers.value(middle)) { (middle + 1, high) } else { (low, middle) };
                    }
                    low
                };
                let inside = count(&|v| bounds.starts_above(v))..count(&|v| !bounds.ends_below(v));
                Readings::Integers(integers, inside)
            }
        }
    }

    pub fn value(&self, row: usize) -> f64 {
        match self {
            Readings::Integers(integers, _) => integers.value(integers.offsets[row]),
            Readings::Floats(floats, _) => floats[row],
        }
    }

    /// The first run among `rows`. With `each_value` it ends where the value changes.
    pub fn first_run(&self, rows: Range<usize>, each_value: bool) -> Option<Range<usize>> {
        let (skipped, length) = match self {
            Readings::Integers(integers, inside) => {
                let offsets = &integers.offsets[rows.clone()];
                let skipped = leading(offsets, inside.clone(), false);
                let first = *offsets.get(skipped)?;
                let inside = if each_value { first..first + 1 } else { inside.clone() };
                (skipped, leading(&offsets[skipped..], inside, true))
            }
            Readings::Floats(floats, bounds) => {
                let floats = &floats[rows.clone()];
                let skipped = floats.iter().position(|&value| bounds.contains(value))?;
                let goes_on = |next: &&f64| match each_value {
                    true => next.to_bits() == floats[skipped].to_bits(),
                    false => bounds.contains(**next),
                };
                (skipped, floats[skipped..].iter().take_while(goes_on).count())
            }
        };
        Some(rows.start + skipped..rows.start + skipped + length)
    }
}

/// How many offsets at the front are inside the range, or else are outside it.
#[multiversion(targets("x86_64+avx2+bmi2"))]
fn leading(offsets: &[u32], range: Range<u32>, inside: bool) -> usize {
    const BLOCK: usize = 32;
    let (low, width) = (range.start, range.end.saturating_sub(range.start));
    let (whole, mut done) = (if inside { BLOCK as u32 } else { 0 }, 0);
    for block in offsets.as_chunks::<BLOCK>().0 {
        let mut hits = 0u32;
        for &offset in block {
            hits = hits.wrapping_add(u32::from(offset.wrapping_sub(low) < width));
        }
        if hits != whole {
            break;
        }
        done += BLOCK;
    }
    done + offsets[done..].iter().take_while(|&&offset| (offset.wrapping_sub(low) < width) == inside).count()
}

#[cfg(test)]
mod tests {
    use datafusion::logical_expr::Operator;

    use super::*;

    #[test]
    fn integers_have_the_runs_of_their_floats() {
        let (mut rng, mut floats, mut found) = (fastrand::Rng::with_seed(2), vec![], 0);
        for _ in 0..500 {
            let mut offsets = vec![];
            while offsets.len() < 200 {
                offsets.extend(std::iter::repeat_n(rng.u32(..8), [1, 2, 31, 32, 70][rng.usize(..5)]));
            }
            let integers =
                Integers { offsets: &offsets, base: rng.i64(-8..3), scale: Default::default(), bits: 3 };
            let mut bound = || {
                let op = [Operator::Eq, Operator::Lt, Operator::LtEq, Operator::Gt, Operator::GtEq];
                Bounds::of(op[rng.usize(..5)], integers.value(rng.u32(..10)) - [0.0, 0.05][rng.usize(..2)])
            };
            let (bounds, each_value) = (bound().unwrap().and(bound().unwrap()), rng.bool());
            let fast = Readings::new(Values::Integers(integers), bounds);
            let plain = Readings::new(Values::Floats(integers.to_floats(&mut floats)), bounds);
            let mut rest = rng.usize(..5)..rng.usize(150..200);
            loop {
                let run = plain.first_run(rest.clone(), each_value);
                assert_eq!(fast.first_run(rest.clone(), each_value), run, "{bounds} in {offsets:?}");
                let Some(run) = run else { break };
                (rest.start, found) = (run.end, found + 1);
            }
        }
        assert!(found > 200, "{found}");
    }
}
