//! Prometheus' remote write, 1.0 and 2.0, and the messages that the two have in common.

mod histogram;
pub mod v1;
pub mod v2;

pub use histogram::WireHistogram;

use super::IngestError;
use super::checker::{SentLabels, Series};
use super::protobuf::{self, Damaged};
use crate::model::Timestamp;

/// The key of a series' `samples` field, in both versions.
const SAMPLE_KEY: u8 = 0x12;
const NO_START: Timestamp = Timestamp(0);

/// Takes off the front of `fields` the samples that are encoded as nearly all are: a value unless it
/// is zero, then a time of six bytes (the years 1971 to 2109). `read_sample` is its plain twin.
#[inline]
fn read_usual_samples(fields: &mut &[u8], series: &mut Series) {
    loop {
        let (value, time, rest) = match **fields {
            [SAMPLE_KEY, 16, 0x09, a, b, c, d, e, f, g, h, 0x10, t0, t1, t2, t3, t4, t5, ..] => {
                (f64::from_le_bytes([a, b, c, d, e, f, g, h]), [t0, t1, t2, t3, t4, t5, 0, 0], &fields[18..])
            }
            [SAMPLE_KEY, 7, 0x10, t0, t1, t2, t3, t4, t5, ..] => {
                (0.0, [t0, t1, t2, t3, t4, t5, 0, 0], &fields[9..])
            }
            _ => return,
        };
        let bytes = u64::from_le_bytes(time);
        if bytes & 0x8080_8080_8080 != 0x0080_8080_8080 {
            return;
        }
        let time = (0..6).fold(0, |time, i| time | (bytes >> i) & (0x7f << (7 * i)));
        series.float(Timestamp(time as i64), value, NO_START);
        *fields = rest;
    }
}

/// Only 2.0 has `start`; in 1.0 its number is an unknown field.
fn read_sample(mut message: &[u8], has_start: bool, series: &mut Series) -> Result<(), Damaged> {
    let (mut value, mut time, mut start) = (0.0, 0, 0);
    while let Some((number, field)) = protobuf::take(&mut message)? {
        match number {
            1 => value = field.double()?,
            2 => time = field.integer()? as i64,
            3 if has_start => start = field.integer()? as i64,
            _ => {}
        }
    }
    series.float(Timestamp(time), value, Timestamp(start));
    Ok(())
}

/// The versions differ only in how an exemplar gives its `labels`.
fn read_exemplar(
    mut message: &[u8],
    labels: &mut SentLabels,
    series: &mut Series,
) -> Result<(), IngestError> {
    let (mut value, mut time) = (0.0, 0);
    while let Some((number, field)) = protobuf::take(&mut message)? {
        match number {
            2 => value = field.double()?,
            3 => time = field.integer()? as i64,
            _ => {}
        }
    }
    series.exemplar(Timestamp(time), value, labels)
}

/// Prometheus' word for a metric type, from the number that both versions give it.
fn kind_name(number: u64) -> &'static str {
    const NAMES: [&str; 8] =
        ["unknown", "counter", "gauge", "histogram", "gaugehistogram", "summary", "info", "stateset"];
    NAMES.get(number as usize).unwrap_or(&NAMES[0])
}
