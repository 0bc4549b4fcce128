//! The order of values and of label values.

use std::cmp::Ordering;

use crate::annotations::{Annotation, Annotations};

/// Warns of a quantile outside 0 to 1. None of the quantile functions does so itself.
pub fn check_quantile(q: f64, annotations: &Annotations, position: usize) {
    if !(0.0..=1.0).contains(&q) {
        annotations.raise(Annotation::InvalidQuantile(q), position);
    }
}

/// The result for a quantile outside 0 to 1.
pub(super) fn out_of_range(q: f64) -> Option<f64> {
    (!(0.0..=1.0).contains(&q)).then_some(q * f64::INFINITY)
}

/// Interpolates between the two nearest values. NaN is the lowest value. It overwrites `values`.
pub fn quantile(q: f64, values: &mut [f64]) -> f64 {
    let Some(last) = values.len().checked_sub(1) else { return f64::NAN };
    if let Some(result) = out_of_range(q) {
        return result;
    }
    // Integers compare faster. These sort as the values do, with every NaN first, and turn back the same way.
    let flipped = |bits: i64| bits ^ ((bits >> 63) & i64::MAX);
    let keys: &mut [i64] = bytemuck::cast_slice_mut(values);
    keys.iter_mut()
        .for_each(|key| *key = if f64::from_bits(*key as u64).is_nan() { i64::MIN } else { flipped(*key) });
    let rank = q * last as f64;
    let (_, &mut below, higher) = keys.select_nth_unstable(rank as usize);
    let above = higher.iter().copied().min().unwrap_or(below);
    let [below, above] = [below, above].map(|key| f64::from_bits(flipped(key) as u64));
    below * (1.0 - rank.fract()) + above * rank.fract()
}

/// Compares sequences of digits as numbers, so that `gpu2` comes before `gpu10`. It is a total order.
pub fn natural_order(a: &str, b: &str) -> Ordering {
    sort_keys(a).cmp(sort_keys(b)).then_with(|| a.cmp(b))
}

/// Cuts the text into numbers and other text, and gives a key for each. Compared with other text, every
/// number sorts as "0" would.
fn sort_keys(text: &str) -> impl Iterator<Item = (&[u8], usize, &[u8])> {
    text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(|chunk| {
        if chunk[0].is_ascii_digit() {
            let digits = &chunk[chunk.iter().take_while(|&&digit| digit == b'0').count()..];
            (&b"0"[..], digits.len(), digits)
        } else {
            (chunk, 0, &[][..])
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selection_agrees_with_sorting() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let mut sorted: Vec<_> = (0..rng.usize(1..40)).map(|_| f64::from(rng.i8(-9..9))).collect();
            sorted.sort_by(f64::total_cmp);
            sorted.splice(..0, vec![f64::NAN; rng.usize(..3)]);
            let q = f64::from(rng.u8(..=10)) / 10.0;
            let rank = q * (sorted.len() - 1) as f64;
            let below = sorted[rank as usize];
            let above = sorted[(rank as usize + 1).min(sorted.len() - 1)];
            let expected = below * (1.0 - rank.fract()) + above * rank.fract();
            rng.shuffle(&mut sorted);
            let found = quantile(q, &mut sorted);
            assert!(found == expected || (found.is_nan() && expected.is_nan()), "{q} of {sorted:?}");
        }
    }

    #[test]
    fn quantiles_out_of_range() {
        assert_eq!([-0.1, 1.1].map(|q| quantile(q, &mut [1.0])), [f64::NEG_INFINITY, f64::INFINITY]);
        assert!(quantile(f64::NAN, &mut [1.0]).is_nan() && quantile(2.0, &mut []).is_nan());
    }

    #[test]
    fn numbers_in_text_sort_by_size() {
        let sorted =
            ["", "-1", "02", "2", "2a", "10", "99999999999999999999", "gpu", "gpu2", "gpu2.1", "gpu10"];
        for (i, a) in sorted.iter().enumerate() {
            for (j, b) in sorted.iter().enumerate() {
                assert_eq!(natural_order(a, b), i.cmp(&j), "{a} and {b}");
            }
        }
    }
}
