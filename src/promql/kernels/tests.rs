//! Holds each window kernel equal to its plain twin.

use fastrand::Rng;
use luciola_model::{Interval, Labels, Value};
use luciola_storage::{Integers, Scale};

use super::*;
use crate::annotations::Annotations;
use crate::exec::{Grid, is_absent};
use crate::functions::{self, Window};
use crate::language::Edges;

const FUNCTIONS: &str = "sum_over_time avg_over_time count_over_time present_over_time min_over_time \
    max_over_time first_over_time last_over_time stdvar_over_time stddev_over_time quantile_over_time \
    rate increase delta irate idelta changes resets deriv predict_linear";

fn times(rng: &mut Rng) -> Vec<Timestamp> {
    let mut time = rng.i64(-5000..5000);
    let regular = rng.bool();
    let count = [1, 30, 400][rng.usize(..3)];
    let next = |_| {
        time += if regular && rng.u8(..50) > 0 { 1000 } else { rng.i64(1..9000) };
        Timestamp(time)
    };

    (0..count).map(next).collect()
}

fn offsets(rng: &mut Rng, count: usize, bits: u8) -> Vec<u32> {
    let limit = 1u64 << bits;
    let counter = rng.bool();
    let mut total = 0;
    let mut next = |_| {
        total = if counter { total + rng.u64(..=limit / 50) } else { rng.u64(..limit) } % limit;
        total as u32
    };
    (0..count).map(&mut next).collect()
}

fn floats(rng: &mut Rng, count: usize) -> Vec<f64> {
    let odd = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, 0.0, 1e308, -1e308, 1e100, -1e100];
    let centre = [0.0, 1.0, 1e9][rng.usize(..3)];
    let width = [0.0, 1e-3, 50.0][rng.usize(..3)];
    let has_odd = rng.u8(..3) == 0;
    let mut next = |_| match rng.u8(..40) {
        0 if has_odd => odd[rng.usize(..odd.len())],
        _ => centre + (rng.f64() - 0.5) * width,
    };
    (0..count).map(&mut next).collect()
}

fn twin(name: &str, times: &[Timestamp], values: &[f64], end: Timestamp, range: Interval, q: f64) -> f64 {
    let functions::Kernel::Window(kernel) = functions::lookup(name).unwrap().kernel else { panic!("{name}") };
    let inside = (0..times.len()).filter(|&i| end - range < times[i] && times[i] <= end);
    let (times, values): (Vec<_>, Vec<_>) = inside.map(|i| (times[i], values[i])).unzip();
    let window = Window {
        now: end,
        start: end - range,
        end,
        edges: Edges::Plain,
        times: &times,
        values: &values,
        histograms: &[],
        starts: &[],
        scalars: &[q],
        labels: &Labels::default(),
        position: 0,
    };
    match (!times.is_empty()).then(|| kernel(&window, &Annotations::default()).unwrap()).flatten() {
        Some(Value::Float(value)) => value,
        _ => ABSENT,
    }
}

#[test]
fn every_kernel_agrees_with_its_twin() {
    let mut scratch = Scratch::default();
    let mut converted = vec![];
    let mut accepted = [0; 20];
    for seed in 0..600 {
        let rng = &mut Rng::with_seed(seed);
        let times = times(rng);
        let bits = rng.u8(..32);
        let scale = Scale::new([0, 0, 3, 6][rng.usize(..4)]).unwrap();
        let offsets = offsets(rng, times.len(), bits);
        let mut floats = floats(rng, times.len());
        if seed % 5 == 0 {
            floats.sort_by(f64::total_cmp);
        }
        let base = [0, 70_000, -40, 1 << 45][rng.usize(..4)];
        let integers = Integers { offsets: &offsets, base, scale, bits };
        let (values, plain) = match rng.bool() {
            true => (Values::Integers(integers), integers.to_floats(&mut vec![]).to_vec()),
            false => (Values::Floats(&floats), floats.clone()),
        };
        let step = Interval([0, 700, 5000, 60_000][rng.usize(..4)]);
        let range = Interval([900, 5000, 16_000, 20_000, 60_000, 96_000, 400_000][rng.usize(..7)]);
        let ends = Grid { start: Timestamp(rng.i64(-20_000..200_000)), step, count: rng.usize(1..70) };
        let q = [0.0, 0.05, 0.5, 0.99, 1.0][rng.usize(..5)];
        for (name, accepted) in FUNCTIONS.split_whitespace().zip(&mut accepted) {
            let mut bounds = WindowBounds::default();
            let mut all = vec![ABSENT; ends.count];
            bounds.find(&times, ends, range);
            let out = &mut all[bounds.steps.clone()];
            let mut args = KernelArgs {
                bounds: &bounds,
                times: &times,
                parameter: q,
                steps: ends,
                scratch: &mut scratch,
                out,
            };
            if !args.run(lookup(name).unwrap(), values, &mut converted) {
                continue;
            }
            *accepted += 1;
            for (end, fast) in ends.times().zip(all) {
                let slow = twin(name, &times, &plain, end, range, q);
                let close = fast.to_bits() == slow.to_bits()
                    || (slow.is_finite() && (fast - slow).abs() < 1e-10 * slow.abs());
                let both_nan = fast.is_nan() && slow.is_nan() && is_absent(fast) == is_absent(slow);
                assert!(close || both_nan, "seed {seed}: {name} at {end:?} is {fast}, not {slow}");
            }
        }
    }
    assert!(accepted.iter().all(|&count| count > 300), "{accepted:?}");
}
