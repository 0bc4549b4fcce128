//! The `_over_time` functions.

use luciola_model::Value;
use luciola_model::float::Kahan;

use super::window::boxed;
use super::{HistogramAccumulator, Window, WindowResult, order};
use crate::annotations::Annotations;

pub fn sum(window: &Window, annotations: &Annotations) -> WindowResult {
    if !window.histograms.is_empty() {
        return accumulate(window, annotations, HistogramAccumulator::sum());
    }
    let mut total = Kahan::default();
    window.values.iter().for_each(|&value| total.add(value));
    Ok(Some(Value::Float(total.value())))
}

pub fn avg(window: &Window, annotations: &Annotations) -> WindowResult {
    if !window.histograms.is_empty() {
        return accumulate(window, annotations, HistogramAccumulator::mean());
    }
    window.of_floats(1, annotations, mean)
}

fn accumulate(
    window: &Window,
    annotations: &Annotations,
    mut accumulator: HistogramAccumulator,
) -> WindowResult {
    if window.warn_if_mixed(annotations) {
        return Ok(None);
    }
    window.histograms.iter().for_each(|(_, histogram)| accumulator.add(histogram, window.labels));
    Ok(accumulator.finish_uncompacted(annotations, window.position).map(boxed))
}

/// A sum is the more exact, so a running mean takes over only where the sum would overflow.
fn mean(values: &[f64]) -> f64 {
    let (mut total, mut summed) = (Kahan::new(values[0]), 1);
    while let Some(&value) = values.get(summed).filter(|&value| !(total.sum + value).is_infinite()) {
        total.add(value);
        summed += 1;
    }
    let mut mean = total.map(|part| part / summed as f64);
    for (before, value) in values.iter().enumerate().skip(summed) {
        let count = before as f64 + 1.0;
        mean = mean.map(|part| (count - 1.0) / count * part);
        mean.add(value / count);
    }
    mean.value()
}

pub fn count(window: &Window, _: &Annotations) -> WindowResult {
    Ok(Some(Value::Float((window.values.len() + window.histograms.len()) as f64)))
}

pub fn present(_: &Window, _: &Annotations) -> WindowResult {
    Ok(Some(Value::Float(1.0)))
}

pub fn first(window: &Window, _: &Annotations) -> WindowResult {
    Ok(window.samples().next().map(|sample| sample.1.to_value()))
}

pub fn last(window: &Window, _: &Annotations) -> WindowResult {
    Ok(window.samples().next_back().map(|sample| sample.1.to_value()))
}

pub fn time_of_first(window: &Window, _: &Annotations) -> WindowResult {
    Ok(window.samples().next().map(|sample| Value::Float(sample.0.seconds())))
}

pub fn time_of_last(window: &Window, _: &Annotations) -> WindowResult {
    Ok(window.samples().next_back().map(|sample| Value::Float(sample.0.seconds())))
}

pub fn min(window: &Window, annotations: &Annotations) -> WindowResult {
    window.of_floats(1, annotations, |values| values[best(values, f64::lt)])
}

pub fn max(window: &Window, annotations: &Annotations) -> WindowResult {
    window.of_floats(1, annotations, |values| values[best(values, f64::gt)])
}

pub fn time_of_min(window: &Window, annotations: &Annotations) -> WindowResult {
    window.of_floats(1, annotations, |values| window.times[best(values, f64::le)].seconds())
}

pub fn time_of_max(window: &Window, annotations: &Annotations) -> WindowResult {
    window.of_floats(1, annotations, |values| window.times[best(values, f64::ge)].seconds())
}

/// The index of the value that no later one beats. Anything beats NaN.
fn best(values: &[f64], beats: impl Fn(&f64, &f64) -> bool) -> usize {
    let better = |best: (usize, f64), (at, value): (usize, &f64)| {
        if beats(value, &best.1) || best.1.is_nan() { (at, *value) } else { best }
    };
    values.iter().enumerate().fold((0, f64::NAN), better).0
}

pub fn stdvar(window: &Window, annotations: &Annotations) -> WindowResult {
    window.of_floats(1, annotations, variance)
}

pub fn stddev(window: &Window, annotations: &Annotations) -> WindowResult {
    window.of_floats(1, annotations, |values| variance(values).sqrt())
}

/// Welford's method, compensated.
fn variance(values: &[f64]) -> f64 {
    let (mut mean, mut squares) = (Kahan::default(), Kahan::default());
    for (before, value) in values.iter().enumerate() {
        let deviation = value - mean.value();
        mean.add(deviation / (before + 1) as f64);
        squares.add(deviation * (value - mean.value()));
    }
    squares.value() / values.len() as f64
}

pub fn quantile(window: &Window, annotations: &Annotations) -> WindowResult {
    window.of_floats(1, annotations, |values| {
        order::check_quantile(window.scalars[0], annotations, window.position);
        order::quantile(window.scalars[0], &mut values.to_vec())
    })
}

/// The median absolute deviation.
pub fn mad(window: &Window, annotations: &Annotations) -> WindowResult {
    window.of_floats(1, annotations, |values| {
        if values.iter().any(|value| value.is_nan()) {
            return f64::NAN;
        }
        let mut values = values.to_vec();
        let median = order::quantile(0.5, &mut values.clone());
        values.iter_mut().for_each(|value| *value = (*value - median).abs());
        order::quantile(0.5, &mut values)
    })
}

#[cfg(test)]
mod tests {
    use luciola_model::histogram::testing::exponential;

    use super::super::testing::Series;
    use super::*;

    #[test]
    fn each_function_on_one_window() {
        let series = Series::floats(&[(10, 1.0), (20, 7.0), (30, 1.0), (40, 7.0)]).with_scalars(&[0.5]);
        let expected = [
            ("sum", 16.0),
            ("avg", 4.0),
            ("count", 4.0),
            ("min", 1.0),
            ("max", 7.0),
            ("first", 1.0),
            ("last", 7.0),
            ("stddev", 3.0),
            ("stdvar", 9.0),
            ("quantile", 4.0),
            ("mad", 3.0),
            ("ts_of_first", 10.0),
            ("ts_of_last", 40.0),
            ("ts_of_min", 30.0),
            ("ts_of_max", 40.0),
        ];
        for (name, value) in expected {
            assert_eq!(series.float(&format!("{name}_over_time"), 0..60), Some(value), "{name}");
        }
    }

    #[test]
    fn a_mean_survives_a_sum_that_overflows() {
        assert_eq!(mean(&[1e308, 1e308, -1e308, 1e308]), 5e307);
        assert_eq!(mean(&[1.0, f64::INFINITY, 1.0]), f64::INFINITY);
        assert!(mean(&[f64::NEG_INFINITY, f64::INFINITY]).is_nan());
    }

    #[test]
    fn histograms_among_floats_are_reported() {
        let series =
            Series::floats(&[(10, f64::NAN), (20, 2.0)]).with_histograms([(30, exponential(0, 0, &[1.0]))]);
        assert_eq!(series.float("max_over_time", 0..60), Some(2.0));
        assert_eq!(series.float("sum_over_time", 0..60), None);
        assert_eq!(series.histogram("last_over_time", 0..60), "{count:1, sum:1, (0.5,1]:1}");
        series.assert_annotations(&["ignored histograms in a range", "mix of histograms and floats"]);
    }
}
