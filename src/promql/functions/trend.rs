//! Functions that fit a trend to the floats of a window.

use luciola_model::Timestamp;
use luciola_model::float::Kahan;

use super::{Window, WindowResult};
use crate::annotations::Annotations;

pub fn deriv(window: &Window, annotations: &Annotations) -> WindowResult {
    // An origin near the samples keeps the squares small.
    window.of_floats(2, annotations, |_| LinearFit::fit(window.times, window.values, window.times[0]).slope)
}

pub fn predict_linear(window: &Window, annotations: &Annotations) -> WindowResult {
    window.of_floats(2, annotations, |_| {
        let line = LinearFit::fit(window.times, window.values, window.now);
        line.slope * window.scalars[0] + line.at_origin
    })
}

/// Holt's linear method.
pub fn smooth(window: &Window, annotations: &Annotations) -> WindowResult {
    let level_weight = check_factor(window.scalars[0], "smoothing", "sf")?;
    let trend_weight = check_factor(window.scalars[1], "trend", "tf")?;
    window.of_floats(2, annotations, |values| {
        let (mut level, mut trend) = (values[0], values[1] - values[0]);
        for value in &values[1..] {
            let next = level_weight * value + (1.0 - level_weight) * (level + trend);
            trend = trend_weight * (next - level) + (1.0 - trend_weight) * trend;
            level = next;
        }
        level
    })
}

fn check_factor(factor: f64, name: &str, symbol: &str) -> Result<f64, String> {
    if factor <= 0.0 || factor >= 1.0 {
        let shown = format!("{factor:.6}").replace("-inf", "-Inf").replace("inf", "+Inf");
        return Err(format!("invalid {name} factor. Expected: 0 < {symbol} < 1, got: {shown}"));
    }
    Ok(factor)
}

pub struct LinearFit {
    /// Per second.
    pub slope: f64,
    pub at_origin: f64,
}

impl LinearFit {
    /// Fits a line by least squares, with `origin` as time zero.
    pub fn fit(times: &[Timestamp], values: &[f64], origin: Timestamp) -> LinearFit {
        let first = values[0];
        if first.is_finite() && values.iter().all(|&value| value == first) {
            return LinearFit { slope: 0.0, at_origin: first };
        }
        let mut sums = [Kahan::default(); 4];
        for (&time, &y) in times.iter().zip(values) {
            let x = (time - origin).0 as f64 / 1000.0;
            sums.iter_mut().zip([x, y, x * y, x * x]).for_each(|(sum, term)| sum.add(term));
        }
        LinearFit::of_sums(sums.map(Kahan::value), values.len())
    }

    pub fn of_sums([x, y, xy, xx]: [f64; 4], count: usize) -> LinearFit {
        let n = count as f64;
        let slope = (xy - x * y / n) / (xx - x * x / n);
        LinearFit { slope, at_origin: y / n - slope * x / n }
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::Series;

    #[test]
    fn a_straight_line_is_found_again() {
        let line = || Series::floats(&[(10, 25.0), (20, 45.0), (30, 65.0)]);
        assert_eq!(line().float("deriv", 0..60), Some(2.0));
        assert_eq!(line().with_scalars(&[40.0]).float("predict_linear", 0..60), Some(205.0));
        assert_eq!(line().with_scalars(&[0.5, 0.5]).float("double_exponential_smoothing", 0..60), Some(65.0));
        assert_eq!(line().float("deriv", 20..60), None);
    }

    #[test]
    fn a_constant_has_no_slope_unless_it_is_infinite() {
        assert_eq!(Series::floats(&[(1, 0.1), (4, 0.1), (8, 0.1)]).float("deriv", 0..60), Some(0.0));
        assert!(
            Series::floats(&[(1, f64::INFINITY), (4, f64::INFINITY)]).float("deriv", 0..60).unwrap().is_nan()
        );
    }

    #[test]
    fn factors_are_checked() {
        let series = Series::floats(&[(10, 1.0)]).with_scalars(&[0.5, 1.0]);
        let error = series.call("double_exponential_smoothing", 0..60).unwrap_err();
        assert_eq!(error, "invalid trend factor. Expected: 0 < tf < 1, got: 1.000000");
    }
}
