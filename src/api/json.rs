//! Prometheus' JSON for numbers, times, labels and samples, written straight into a buffer.

use luciola_model::text::format_float;
use luciola_model::{Histogram, Labels, Timestamp};

pub fn string(out: &mut Vec<u8>, text: &str) {
    if text.bytes().fold(false, |found, c| found | (c < b' ') | (c == b'"') | (c == b'\\')) {
        out.extend_from_slice(serde_json::Value::from(text).to_string().as_bytes());
    } else {
        out.push(b'"');
        out.extend_from_slice(text.as_bytes());
        out.push(b'"');
    }
}

/// Writes each item, with commas between them.
#[inline]
pub fn separated<T>(
    out: &mut Vec<u8>,
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut Vec<u8>, T),
) {
    for (i, item) in items.into_iter().enumerate() {
        if i > 0 {
            out.push(b',');
        }
        write(out, item);
    }
}

pub fn labels(out: &mut Vec<u8>, labels: &Labels) {
    out.push(b'{');
    separated(out, labels.iter(), |out, (name, value)| {
        string(out, name);
        out.push(b':');
        string(out, value);
    });
    out.push(b'}');
}

/// Seconds, with three decimals unless they are all zero.
#[inline]
pub fn time(out: &mut Vec<u8>, time: Timestamp) {
    thousandths(out, time.0);
}

#[inline]
fn thousandths(out: &mut Vec<u8>, count: i64) {
    if count < 0 {
        out.push(b'-');
    }
    let (whole, rest) = (count.unsigned_abs() / 1000, count.unsigned_abs() % 1000);
    out.extend_from_slice(itoa::Buffer::new().format(whole).as_bytes());
    if rest != 0 {
        let digit = |place: u64| b'0' + (rest / place % 10) as u8;
        out.extend_from_slice(&[b'.', digit(100), digit(10), digit(1)]);
    }
}

/// A quoted float: the shortest digits that read back exactly, with an exponent below 1e-6 and
/// from 1e21.
#[inline]
pub fn float(out: &mut Vec<u8>, value: f64) {
    // Up to here, every digit of an integer is needed, and ryu uses no exponent.
    const PLAIN_BELOW: f64 = 1e15;
    out.push(b'"');
    let (size, whole, scaled) = (value.abs(), value as i64, (value * 1000.0 + 0.5f64.copysign(value)) as i64);
    if size < PLAIN_BELOW && (whole as f64).to_bits() == value.to_bits() {
        out.extend_from_slice(itoa::Buffer::new().format(whole).as_bytes());
    } else if (1e-3..PLAIN_BELOW / 1000.0).contains(&size) && scaled as f64 / 1000.0 == value {
        // Most readings are such decimals, and no two of up to 15 digits give the same float.
        thousandths(out, scaled);
        while out.pop_if(|digit| *digit == b'0').is_some() {}
    } else if (1e-5..PLAIN_BELOW).contains(&size) {
        out.extend_from_slice(ryu::Buffer::new().format_finite(value).as_bytes());
    } else {
        out.extend_from_slice(rare_float(value).as_bytes());
    }
    out.push(b'"');
}

#[cold]
fn rare_float(value: f64) -> String {
    if !value.is_finite() || value == 0.0 || (1e-6..1e21).contains(&value.abs()) {
        return format_float(value);
    }
    let mut buffer = ryu::Buffer::new();
    let text = buffer.format_finite(value);
    let (digits, exponent) = text.split_once('e').unwrap_or((text, "0"));
    let (sign, exponent) = exponent.strip_prefix('-').map_or(('+', exponent), |size| ('-', size));
    format!("{digits}e{sign}{exponent:0>2}")
}

#[inline]
pub fn float_point(out: &mut Vec<u8>, point: &(Timestamp, f64)) {
    out.push(b'[');
    time(out, point.0);
    out.push(b',');
    float(out, point.1);
    out.push(b']');
}

pub fn histogram_point(out: &mut Vec<u8>, (at, histogram): &(Timestamp, Histogram)) {
    out.push(b'[');
    time(out, *at);
    out.extend_from_slice(b",{\"count\":");
    float(out, histogram.count);
    out.extend_from_slice(b",\"sum\":");
    float(out, histogram.sum);
    let mut buckets = histogram.buckets().filter(|bucket| bucket.count != 0.0).peekable();
    if buckets.peek().is_some() {
        out.extend_from_slice(b",\"buckets\":[");
        separated(out, buckets, |out, bucket| {
            out.extend_from_slice(match (bucket.lower_inclusive, bucket.upper_inclusive) {
                (false, true) => b"[0,",
                (true, false) => b"[1,",
                (false, false) => b"[2,",
                (true, true) => b"[3,",
            });
            separated(out, [bucket.lower, bucket.upper, bucket.count], float);
            out.push(b']');
        });
        out.push(b']');
    }
    out.extend_from_slice(b"}]");
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written<T>(write: impl Fn(&mut Vec<u8>, T), item: T) -> String {
        let mut out = Vec::new();
        write(&mut out, item);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn floats_change_form_where_prometheus_does() {
        for (value, text) in [
            (0.0, "0"),
            (-0.0, "-0"),
            (-12.0, "-12"),
            (0.1, "0.1"),
            (1e-5, "0.00001"),
            (1.5e-6, "0.0000015"),
            (9.9e-7, "9.9e-07"),
            (-5e-324, "-5e-324"),
            (1e15 + 0.5, "1000000000000000.5"),
            (9223372036854775792.0, "9223372036854776000"),
            (1e21, "1e+21"),
            (f64::NAN, "NaN"),
            (f64::INFINITY, "+Inf"),
            (f64::NEG_INFINITY, "-Inf"),
        ] {
            assert_eq!(written(float, value), format!("\"{text}\""));
        }
    }

    #[test]
    fn any_float_reads_back_exactly() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let near_the_borders = (rng.f64() - 0.5) * 10f64.powi(rng.i32(-8..24));
            for value in [f64::from_bits(rng.u64(..)), near_the_borders, near_the_borders.round()] {
                let text = written(float, value);
                let read: f64 = text.trim_matches('"').parse().unwrap();
                assert!(read.to_bits() == value.to_bits() || value.is_nan(), "{text}");
                let exponent = value.is_finite() && value != 0.0 && !(1e-6..1e21).contains(&value.abs());
                assert!(text.contains('e') == exponent && !text.ends_with(".0\""), "{text}");
            }
        }
    }

    #[test]
    fn decimals_have_their_shortest_digits() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let value = (rng.i64(..) >> rng.u32(10..64)) as f64 / 10f64.powi(rng.i32(1..5));
            // Between two texts that are equally near, Rust takes the higher and Go the even one.
            let text = written(float, value).replace('"', "");
            assert_eq!((text.parse(), text.len()), (Ok(value), value.to_string().len()), "{text}");
        }
    }

    #[test]
    fn times_keep_their_milliseconds() {
        for (millis, text) in [(4000, "4"), (1500, "1.500"), (7, "0.007"), (-20, "-0.020")] {
            assert_eq!(written(time, Timestamp(millis)), text);
        }
    }

    #[test]
    fn any_text_stays_text() {
        for text in ["plain é", "a\"b", "a\\b", "\n\0", "<script>"] {
            assert_eq!(serde_json::from_str::<String>(&written(string, text)).unwrap(), text);
        }
    }
}
