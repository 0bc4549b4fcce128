//! Turns a request body in any wire format into one checked `WriteBatch`.
//!
//! Each wire format has one file, which hands what it reads to the `Checker`. That refuses a bad
//! series or sample by name and keeps the rest. Everything here is synchronous and knows nothing of
//! HTTP. It may call `model`.

use crate::model::{Interval, Timestamp, WriteBatch};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    RemoteWrite1,
    RemoteWrite2,
    OtlpProtobuf,
    OtlpJson,
    Text,
    OpenMetrics,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Identity,
    Snappy,
    Zstd,
    Gzip,
}

/// An absent header is passed as "".
impl Format {
    /// On the remote write routes.
    pub fn of_remote_write(content_type: &str) -> Result<Format, IngestError> {
        todo!()
    }
    /// On the OTLP route.
    pub fn of_otlp(content_type: &str) -> Result<Format, IngestError> {
        todo!()
    }
    /// On the route for text and OpenMetrics bodies, `/api/v1/import/prometheus`.
    pub fn of_exposition(content_type: &str) -> Result<Format, IngestError> {
        todo!()
    }
}

impl Encoding {
    pub fn of(format: Format, content_encoding: &str) -> Result<Encoding, IngestError> {
        todo!()
    }
}

#[derive(Clone, Debug)]
pub struct Limits {
    /// Bounds a body both as sent and unpacked.
    pub max_body_bytes: usize,
    pub max_labels: usize,
    /// All names and values of one series together.
    pub max_label_bytes: usize,
    /// How far ahead of the clock a sample may be.
    pub max_future: Interval,
    /// Distinct UTC days in one request.
    pub max_days: usize,
}

impl Default for Limits {
    fn default() -> Limits {
        Limits {
            max_body_bytes: 64 << 20,
            max_labels: 256,
            max_label_bytes: 32 << 10,
            max_future: Interval::MINUTE.times(10),
            max_days: 400,
        }
    }
}

/// Why a whole request was turned away. Nothing of it is to be stored.
#[derive(Debug, thiserror::Error)]
pub enum IngestError {
    /// An unknown content type or encoding: 415.
    #[error("{0}")]
    Unsupported(String),
    /// 413.
    #[error("{0}")]
    TooLarge(String),
    /// 400.
    #[error("{0}")]
    Malformed(String),
}

pub struct Decoded {
    pub batch: WriteBatch,
    pub written: Written,
    pub refused: Refused,
}

/// What the batch holds, as remote write 2.0 counts it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Written {
    pub samples: u64,
    pub histograms: u64,
    pub exemplars: u64,
}

/// What was left out of the batch. It prints as the text of the 400 reply.
#[derive(Debug, Default)]
pub struct Refused {
    /// Samples, histograms and exemplars, or OTLP data points.
    pub count: u64,
    causes: Vec<String>,
}

impl Refused {
    pub fn is_empty(&self) -> bool {
        self.causes.is_empty()
    }
}

impl std::fmt::Display for Refused {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        todo!()
    }
}

/// Samples without a time of their own get `now`; those before `oldest_kept` are refused.
pub fn decode(
    format: Format,
    encoding: Encoding,
    body: &[u8],
    limits: &Limits,
    now: Timestamp,
    oldest_kept: Timestamp,
) -> Result<Decoded, IngestError> {
    todo!()
}

/// The content type and body of OTLP's 200 reply, with `partial_success` where anything was refused.
pub fn otlp_reply(format: Format, refused: &Refused) -> (&'static str, Vec<u8>) {
    todo!()
}

/// The content type and body of an OTLP error reply, which is a `google.rpc.Status`.
pub fn otlp_error(format: Format, message: &str) -> (&'static str, Vec<u8>) {
    todo!()
}
