//! Remote write and read as a client speaks them, sharing no code with the server.

use prost::Message;

use crate::harness::{Client, Pairs, Reply};

pub const STALE_BITS: u64 = 0x7ff0_0000_0000_0002;
pub const WRITE_HEADERS: Pairs =
    &[("content-type", "application/x-protobuf"), ("content-encoding", "snappy")];

/// A `WriteRequest`, and equally a `QueryResult`.
#[derive(Message)]
pub struct SeriesList {
    #[prost(message, repeated, tag = 1)]
    pub series: Vec<Series>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Series {
    #[prost(message, repeated, tag = 1)]
    pub labels: Vec<Label>,
    #[prost(message, repeated, tag = 2)]
    pub samples: Vec<Sample>,
    #[prost(message, repeated, tag = 4)]
    pub histograms: Vec<Histogram>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Message)]
pub struct Label {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 2)]
    pub value: String,
}

/// The value is a double on the wire, and its bits here, so that nothing can alter or equate them.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Sample {
    #[prost(fixed64, tag = 1)]
    pub bits: u64,
    #[prost(int64, tag = 2)]
    pub time: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Histogram {
    #[prost(double, tag = 2)]
    count: f64,
    #[prost(double, tag = 3)]
    sum: f64,
    #[prost(sint32, tag = 4)]
    schema: i32,
    #[prost(message, repeated, tag = 11)]
    spans: Vec<Span>,
    #[prost(double, repeated, tag = 13)]
    counts: Vec<f64>,
    #[prost(int64, tag = 15)]
    time: i64,
    #[prost(double, repeated, tag = 16)]
    bounds: Vec<f64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Span {
    #[prost(sint32, tag = 1)]
    pub offset: i32,
    #[prost(uint32, tag = 2)]
    pub length: u32,
}

#[derive(Message)]
struct ReadRequest {
    #[prost(message, repeated, tag = 1)]
    queries: Vec<ReadQuery>,
}

#[derive(Message)]
struct ReadQuery {
    #[prost(int64, tag = 1)]
    start: i64,
    #[prost(int64, tag = 2)]
    end: i64,
    #[prost(message, repeated, tag = 3)]
    matchers: Vec<Matcher>,
}

#[derive(Message)]
struct Matcher {
    #[prost(int32, tag = 1)]
    kind: i32,
    #[prost(string, tag = 2)]
    name: String,
    #[prost(string, tag = 3)]
    value: String,
}

#[derive(Message)]
struct ReadResponse {
    #[prost(message, repeated, tag = 1)]
    results: Vec<SeriesList>,
}

pub fn labels(pairs: Pairs) -> Vec<Label> {
    pairs.iter().map(|&(name, value)| Label { name: name.into(), value: value.into() }).collect()
}

pub fn floats(pairs: Pairs, samples: &[(i64, f64)]) -> Series {
    let samples = samples.iter().map(|&(time, value)| Sample { time, bits: value.to_bits() });
    Series { labels: labels(pairs), samples: samples.collect(), histograms: Vec::new() }
}

/// One histogram whose sum is 10, with custom `bounds` or else of schema 0.
pub fn histogram(name: &str, time: i64, bounds: &[f64], counts: &[f64]) -> Series {
    let histogram = Histogram {
        count: counts.iter().sum(),
        sum: 10.0,
        schema: if bounds.is_empty() { 0 } else { -53 },
        spans: vec![Span { offset: 0, length: counts.len() as u32 }],
        counts: counts.to_vec(),
        time,
        bounds: bounds.to_vec(),
    };
    Series { histograms: vec![histogram], ..floats(&[("__name__", name)], &[]) }
}

pub fn packed(message: &impl Message) -> Vec<u8> {
    snap::raw::Encoder::new().compress_vec(&message.encode_to_vec()).unwrap()
}

pub fn write_body(series: &[Series]) -> Vec<u8> {
    packed(&SeriesList { series: series.to_vec() })
}

impl Client {
    pub fn write(&self, series: &[Series]) -> Reply {
        self.send("POST", "/api/v1/write", WRITE_HEADERS, &write_body(series))
    }

    /// Every raw sample in the store, through remote read.
    pub fn read_all(&self) -> Vec<Series> {
        const NOT_EQUAL: i32 = 1;
        let named = Matcher { kind: NOT_EQUAL, name: "__name__".into(), value: String::new() };
        let request =
            ReadRequest { queries: vec![ReadQuery { start: 0, end: i64::MAX, matchers: vec![named] }] };
        let reply = self.send("POST", "/api/v1/read", WRITE_HEADERS, &packed(&request)).expect(200);
        assert_eq!(reply.header("content-encoding"), "snappy");
        let body = snap::raw::Decoder::new().decompress_vec(&reply.body).unwrap();
        ReadResponse::decode(&body[..]).unwrap().results.remove(0).series
    }
}
