//! Histograms for tests. The count of each is that of its buckets.

use super::buckets::exponential_bound;
use super::{CUSTOM_BUCKETS_SCHEMA, Histogram, Span};

/// Positive buckets from index `first` on. The sum equals the count.
pub fn exponential(schema: i32, first: i32, counts: &[f64]) -> Histogram {
    let count = counts.iter().sum();
    Histogram {
        schema,
        count,
        sum: count,
        positive_spans: vec![Span { offset: first, length: counts.len() as u32 }],
        positive_buckets: counts.to_vec(),
        ..Histogram::default()
    }
}

pub fn custom(bounds: &[f64], counts: &[f64]) -> Histogram {
    Histogram { custom_values: bounds.to_vec(), ..exponential(CUSTOM_BUCKETS_SCHEMA, 0, counts) }
}

/// Any valid layout, with whole counts.
pub fn random(rng: &mut fastrand::Rng) -> Histogram {
    if rng.u8(..4) == 0 {
        let bounds: Vec<_> = (-2..6).filter(|_| rng.bool()).map(f64::from).collect();
        let counts: Vec<_> = (0..=bounds.len()).map(|_| f64::from(rng.u8(..5))).collect();
        return custom(&bounds, &counts);
    }
    let schema = rng.i32(-1..3);
    let zero_threshold = [0.0, 0.001, 0.3, 1.0][rng.usize(..4)];
    let zero_count = f64::from(rng.u8(..3));
    let mut histogram = Histogram { schema, zero_threshold, zero_count, ..Histogram::default() };
    let sides = [(); 2].map(|()| {
        let indexes = (-4..8).filter(|&index| exponential_bound(schema, index - 1) >= zero_threshold);
        let buckets = indexes.map(|index| (index, f64::from(rng.u8(..10))));
        buckets.filter(|bucket| bucket.1 < 5.0).collect::<Vec<_>>().into_iter()
    });
    histogram.set_sides(sides);
    histogram.count = histogram.buckets().map(|bucket| bucket.count).fold(0.0, |total, count| total + count);
    histogram.sum = rng.f64() * 100.0;
    histogram
}
