//! The native histogram message of remote write and remote read.

use prost::Message;

use crate::ingest::IngestError;
use crate::ingest::buckets::{check_total, fit_resolution};
use crate::ingest::checker::Series;
use crate::model::histogram::{ResetHint, Span};
use crate::model::{Histogram, Timestamp};

const RESET_HINT: i32 = 1;
const GAUGE_HINT: i32 = 3;

/// Counts are either all integers, with buckets as differences, or all floats.
#[derive(Message)]
pub struct WireHistogram {
    #[prost(uint64, optional, tag = "1")]
    count_int: Option<u64>,
    #[prost(double, optional, tag = "2")]
    count_float: Option<f64>,
    #[prost(double, tag = "3")]
    sum: f64,
    #[prost(sint32, tag = "4")]
    schema: i32,
    #[prost(double, tag = "5")]
    zero_threshold: f64,
    #[prost(uint64, optional, tag = "6")]
    zero_count_int: Option<u64>,
    #[prost(double, optional, tag = "7")]
    zero_count_float: Option<f64>,
    #[prost(message, repeated, tag = "8")]
    negative_spans: Vec<WireSpan>,
    #[prost(sint64, repeated, tag = "9")]
    negative_deltas: Vec<i64>,
    #[prost(double, repeated, tag = "10")]
    negative_counts: Vec<f64>,
    #[prost(message, repeated, tag = "11")]
    positive_spans: Vec<WireSpan>,
    #[prost(sint64, repeated, tag = "12")]
    positive_deltas: Vec<i64>,
    #[prost(double, repeated, tag = "13")]
    positive_counts: Vec<f64>,
    #[prost(int32, tag = "14")]
    reset_hint: i32,
    #[prost(int64, tag = "15")]
    timestamp: i64,
    #[prost(double, repeated, tag = "16")]
    custom_values: Vec<f64>,
    #[prost(int64, tag = "17")]
    start_timestamp: i64,
}

#[derive(Message)]
struct WireSpan {
    #[prost(sint32, tag = "1")]
    offset: i32,
    #[prost(uint32, tag = "2")]
    length: u32,
}

pub fn read(message: &[u8], series: &mut Series) -> Result<(), IngestError> {
    /// Each byte can become a bucket, which is held twice on the way.
    const MAX_BYTES: usize = 1 << 20;
    if message.len() > MAX_BYTES {
        return Err(IngestError::TooLarge(format!("a histogram is over the limit of {MAX_BYTES} bytes")));
    }
    let wire = WireHistogram::decode(message)?;
    let (time, start) = (Timestamp(wire.timestamp), Timestamp(wire.start_timestamp));
    series.histogram(time, wire.into_histogram(), start)
}

impl WireHistogram {
    pub fn new(time: Timestamp, histogram: Histogram) -> WireHistogram {
        let spans = |spans: &[Span]| {
            spans.iter().map(|&Span { offset, length }| WireSpan { offset, length }).collect()
        };
        WireHistogram {
            reset_hint: if histogram.is_gauge() { GAUGE_HINT } else { 0 },
            count_float: Some(histogram.count),
            sum: histogram.sum,
            schema: histogram.schema,
            zero_threshold: histogram.zero_threshold,
            zero_count_float: Some(histogram.zero_count),
            negative_spans: spans(&histogram.negative_spans),
            negative_counts: histogram.negative_buckets,
            positive_spans: spans(&histogram.positive_spans),
            positive_counts: histogram.positive_buckets,
            timestamp: time.0,
            custom_values: histogram.custom_values,
            ..WireHistogram::default()
        }
    }

    fn into_histogram(self) -> Result<Histogram, String> {
        let spans = |spans: &[WireSpan]| {
            spans.iter().map(|&WireSpan { offset, length }| Span { offset, length }).collect()
        };
        let integers = self.count_float.is_none();
        let mut histogram = Histogram {
            hint: match self.reset_hint {
                RESET_HINT => ResetHint::Reset,
                GAUGE_HINT => ResetHint::Gauge,
                // "No reset" speaks of the sample sent before, which need not be the one stored before.
                _ => ResetHint::Unknown,
            },
            schema: self.schema,
            zero_threshold: self.zero_threshold,
            zero_count: self.zero_count_float.unwrap_or(self.zero_count_int.unwrap_or(0) as f64),
            count: self.count_float.unwrap_or(self.count_int.unwrap_or(0) as f64),
            sum: self.sum,
            positive_spans: spans(&self.positive_spans),
            positive_buckets: if integers { accumulate(&self.positive_deltas) } else { self.positive_counts },
            negative_spans: spans(&self.negative_spans),
            negative_buckets: if integers { accumulate(&self.negative_deltas) } else { self.negative_counts },
            custom_values: self.custom_values,
        };
        fit_resolution(&mut histogram)?;
        if integers {
            check_total(&histogram)?;
        }
        Ok(histogram)
    }
}

fn accumulate(deltas: &[i64]) -> Vec<f64> {
    let mut count = 0;
    let mut next = |delta: &i64| {
        count += i128::from(*delta);
        count as f64
    };
    deltas.iter().map(&mut next).collect()
}
