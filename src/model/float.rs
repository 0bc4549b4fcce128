//! Float arithmetic that rounds as Prometheus' does.

use std::f64::consts::{LOG2_E, LOG10_E};

/// A Kahan-Neumaier sum. `sum` alone is what plain addition would have given.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Kahan {
    pub sum: f64,
    pub compensation: f64,
}

impl Kahan {
    pub fn new(sum: f64) -> Kahan {
        Kahan { sum, compensation: 0.0 }
    }

    #[inline]
    pub fn add(&mut self, term: f64) {
        let next = self.sum + term;
        let (large, small) = if self.sum.abs() >= term.abs() { (self.sum, term) } else { (term, self.sum) };
        self.compensation =
            if next.is_infinite() { 0.0 } else { self.compensation + ((large - next) + small) };
        self.sum = next;
    }

    #[inline]
    pub fn merge(&mut self, other: Kahan) {
        self.add(other.sum);
        if other.compensation != 0.0 {
            self.add(other.compensation);
        }
    }

    /// Scales both parts.
    #[inline]
    pub fn map(self, scale: impl Fn(f64) -> f64) -> Kahan {
        Kahan { sum: scale(self.sum), compensation: scale(self.compensation) }
    }

    #[inline]
    pub fn value(self) -> f64 {
        self.sum + self.compensation
    }
}

/// As Go's `math.Max`: +Inf beats NaN, which beats all else.
pub fn max(a: f64, b: f64) -> f64 {
    if a == f64::INFINITY || b == f64::INFINITY {
        f64::INFINITY
    } else if a.is_nan() || b.is_nan() {
        f64::NAN
    } else {
        std::cmp::max_by(a, b, f64::total_cmp)
    }
}

/// As Go's `math.Min`.
pub fn min(a: f64, b: f64) -> f64 {
    -max(-a, -b)
}

/// Go derives this from the natural logarithm, which shows once the result is rounded.
pub fn log2(x: f64) -> f64 {
    match libm::frexp(x) {
        (0.5, exponent) => f64::from(exponent - 1),
        (fraction, exponent) => f64::from(exponent) + libm::log(fraction) * LOG2_E,
    }
}

/// See `log2`: `floor(log10(1000))` is 2 in Prometheus.
pub fn log10(x: f64) -> f64 {
    libm::log(x) * LOG10_E
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compensation_keeps_small_terms() {
        let mut total = Kahan::default();
        [1.0, 1e100, 1.0, -1e100].into_iter().for_each(|term| total.add(term));
        assert_eq!((total.sum, total.value()), (0.0, 2.0));
        total.add(f64::INFINITY);
        assert_eq!(total.value(), f64::INFINITY);
    }

    #[test]
    fn extremes_follow_go() {
        assert_eq!(max(f64::NAN, f64::INFINITY), f64::INFINITY);
        assert_eq!(min(f64::NAN, f64::NEG_INFINITY), f64::NEG_INFINITY);
        assert!(max(1.0, f64::NAN).is_nan() && min(f64::NAN, f64::INFINITY).is_nan());
        assert!(max(-0.0, 0.0).is_sign_positive() && min(0.0, -0.0).is_sign_negative());
    }

    #[test]
    fn logarithms_round_as_in_go() {
        assert_eq!(log10(1000.0), 2.9999999999999996);
        assert_eq!([log2(1024.0), log2(0.125), log2(0.0)], [10.0, -3.0, f64::NEG_INFINITY]);
        assert!(log2(-1.0).is_nan());
    }
}
