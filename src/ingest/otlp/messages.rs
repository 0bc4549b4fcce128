//! The fields of OTLP's metrics messages that the translation reads, in protobuf and in JSON.
//!
//! Each `oneof` is spelled as optional fields, which is the same on the wire and lets a JSON field
//! that cannot be read fail by name.

use prost::Message;
use serde::Deserialize;

use super::json::{bytes_in_base64, bytes_in_hex, nullable, number, numbers, optional_number, temporality};

pub const CUMULATIVE: i32 = 2;
pub const DELTA: i32 = 1;

macro_rules! messages {
    ($($message:item)*) => {
        $(#[derive(Message, Deserialize)] #[serde(default, rename_all = "camelCase")] $message)*
    };
}

messages! {
    pub struct Request {
        #[prost(message, repeated, tag = "1")] #[serde(deserialize_with = "nullable")]
        pub resource_metrics: Vec<ResourceMetrics>,
    }

    pub struct ResourceMetrics {
        #[prost(message, optional, tag = "1")]
        pub resource: Option<Resource>,
        #[prost(message, repeated, tag = "2")] #[serde(deserialize_with = "nullable")]
        pub scope_metrics: Vec<ScopeMetrics>,
    }

    pub struct Resource {
        #[prost(message, repeated, tag = "1")] #[serde(deserialize_with = "nullable")]
        pub attributes: Vec<KeyValue>,
    }

    pub struct ScopeMetrics {
        #[prost(message, repeated, tag = "2")] #[serde(deserialize_with = "nullable")]
        pub metrics: Vec<Metric>,
    }

    pub struct Metric {
        #[prost(string, tag = "1")] #[serde(deserialize_with = "nullable")]
        pub name: String,
        #[prost(string, tag = "2")] #[serde(deserialize_with = "nullable")]
        pub description: String,
        #[prost(string, tag = "3")] #[serde(deserialize_with = "nullable")]
        pub unit: String,
        #[prost(message, optional, tag = "5")]
        pub gauge: Option<Numbers>,
        #[prost(message, optional, tag = "7")]
        pub sum: Option<Numbers>,
        #[prost(message, optional, tag = "9")]
        pub histogram: Option<Histograms>,
        #[prost(message, optional, tag = "10")]
        pub exponential_histogram: Option<ExponentialHistograms>,
        #[prost(message, optional, tag = "11")]
        pub summary: Option<Summaries>,
    }

    /// A gauge or a sum.
    pub struct Numbers {
        #[prost(message, repeated, tag = "1")] #[serde(deserialize_with = "nullable")]
        pub data_points: Vec<NumberPoint>,
        #[prost(int32, tag = "2")] #[serde(deserialize_with = "temporality")]
        pub aggregation_temporality: i32,
        #[prost(bool, tag = "3")] #[serde(deserialize_with = "nullable")]
        pub is_monotonic: bool,
    }

    pub struct Histograms {
        #[prost(message, repeated, tag = "1")] #[serde(deserialize_with = "nullable")]
        pub data_points: Vec<HistogramPoint>,
        #[prost(int32, tag = "2")] #[serde(deserialize_with = "temporality")]
        pub aggregation_temporality: i32,
    }

    pub struct ExponentialHistograms {
        #[prost(message, repeated, tag = "1")] #[serde(deserialize_with = "nullable")]
        pub data_points: Vec<ExponentialPoint>,
        #[prost(int32, tag = "2")] #[serde(deserialize_with = "temporality")]
        pub aggregation_temporality: i32,
    }

    pub struct Summaries {
        #[prost(message, repeated, tag = "1")] #[serde(deserialize_with = "nullable")]
        pub data_points: Vec<SummaryPoint>,
    }

    pub struct NumberPoint {
        #[prost(fixed64, tag = "2")] #[serde(deserialize_with = "number")]
        pub start_time_unix_nano: u64,
        #[prost(fixed64, tag = "3")] #[serde(deserialize_with = "number")]
        pub time_unix_nano: u64,
        #[prost(double, optional, tag = "4")] #[serde(deserialize_with = "optional_number")]
        pub as_double: Option<f64>,
        #[prost(message, repeated, tag = "5")] #[serde(deserialize_with = "nullable")]
        pub exemplars: Vec<Exemplar>,
        #[prost(sfixed64, optional, tag = "6")] #[serde(deserialize_with = "optional_number")]
        pub as_int: Option<i64>,
        #[prost(message, repeated, tag = "7")] #[serde(deserialize_with = "nullable")]
        pub attributes: Vec<KeyValue>,
        #[prost(uint32, tag = "8")] #[serde(deserialize_with = "number")]
        pub flags: u32,
    }

    pub struct HistogramPoint {
        #[prost(fixed64, tag = "2")] #[serde(deserialize_with = "number")]
        pub start_time_unix_nano: u64,
        #[prost(fixed64, tag = "3")] #[serde(deserialize_with = "number")]
        pub time_unix_nano: u64,
        #[prost(fixed64, tag = "4")] #[serde(deserialize_with = "number")]
        pub count: u64,
        #[prost(double, optional, tag = "5")] #[serde(deserialize_with = "optional_number")]
        pub sum: Option<f64>,
        #[prost(fixed64, repeated, tag = "6")] #[serde(deserialize_with = "numbers")]
        pub bucket_counts: Vec<u64>,
        #[prost(double, repeated, tag = "7")] #[serde(deserialize_with = "numbers")]
        pub explicit_bounds: Vec<f64>,
        #[prost(message, repeated, tag = "8")] #[serde(deserialize_with = "nullable")]
        pub exemplars: Vec<Exemplar>,
        #[prost(message, repeated, tag = "9")] #[serde(deserialize_with = "nullable")]
        pub attributes: Vec<KeyValue>,
        #[prost(uint32, tag = "10")] #[serde(deserialize_with = "number")]
        pub flags: u32,
    }

    pub struct ExponentialPoint {
        #[prost(message, repeated, tag = "1")] #[serde(deserialize_with = "nullable")]
        pub attributes: Vec<KeyValue>,
        #[prost(fixed64, tag = "2")] #[serde(deserialize_with = "number")]
        pub start_time_unix_nano: u64,
        #[prost(fixed64, tag = "3")] #[serde(deserialize_with = "number")]
        pub time_unix_nano: u64,
        #[prost(fixed64, tag = "4")] #[serde(deserialize_with = "number")]
        pub count: u64,
        #[prost(double, tag = "5")] #[serde(deserialize_with = "number")]
        pub sum: f64,
        #[prost(sint32, tag = "6")] #[serde(deserialize_with = "number")]
        pub scale: i32,
        #[prost(fixed64, tag = "7")] #[serde(deserialize_with = "number")]
        pub zero_count: u64,
        #[prost(message, optional, tag = "8")]
        pub positive: Option<Buckets>,
        #[prost(message, optional, tag = "9")]
        pub negative: Option<Buckets>,
        #[prost(uint32, tag = "10")] #[serde(deserialize_with = "number")]
        pub flags: u32,
        #[prost(message, repeated, tag = "11")] #[serde(deserialize_with = "nullable")]
        pub exemplars: Vec<Exemplar>,
    }

    pub struct Buckets {
        #[prost(sint32, tag = "1")] #[serde(deserialize_with = "number")]
        pub offset: i32,
        #[prost(uint64, repeated, tag = "2")] #[serde(deserialize_with = "numbers")]
        pub bucket_counts: Vec<u64>,
    }

    pub struct SummaryPoint {
        #[prost(fixed64, tag = "2")] #[serde(deserialize_with = "number")]
        pub start_time_unix_nano: u64,
        #[prost(fixed64, tag = "3")] #[serde(deserialize_with = "number")]
        pub time_unix_nano: u64,
        #[prost(fixed64, tag = "4")] #[serde(deserialize_with = "number")]
        pub count: u64,
        #[prost(double, tag = "5")] #[serde(deserialize_with = "number")]
        pub sum: f64,
        #[prost(message, repeated, tag = "6")] #[serde(deserialize_with = "nullable")]
        pub quantile_values: Vec<Quantile>,
        #[prost(message, repeated, tag = "7")] #[serde(deserialize_with = "nullable")]
        pub attributes: Vec<KeyValue>,
        #[prost(uint32, tag = "8")] #[serde(deserialize_with = "number")]
        pub flags: u32,
    }

    pub struct Quantile {
        #[prost(double, tag = "1")] #[serde(deserialize_with = "number")]
        pub quantile: f64,
        #[prost(double, tag = "2")] #[serde(deserialize_with = "number")]
        pub value: f64,
    }

    pub struct Exemplar {
        #[prost(fixed64, tag = "2")] #[serde(deserialize_with = "number")]
        pub time_unix_nano: u64,
        #[prost(double, optional, tag = "3")] #[serde(deserialize_with = "optional_number")]
        pub as_double: Option<f64>,
        #[prost(bytes = "vec", tag = "4")] #[serde(deserialize_with = "bytes_in_hex")]
        pub span_id: Vec<u8>,
        #[prost(bytes = "vec", tag = "5")] #[serde(deserialize_with = "bytes_in_hex")]
        pub trace_id: Vec<u8>,
        #[prost(sfixed64, optional, tag = "6")] #[serde(deserialize_with = "optional_number")]
        pub as_int: Option<i64>,
        #[prost(message, repeated, tag = "7")] #[serde(deserialize_with = "nullable")]
        pub filtered_attributes: Vec<KeyValue>,
    }

    pub struct KeyValue {
        #[prost(string, tag = "1")] #[serde(deserialize_with = "nullable")]
        pub key: String,
        #[prost(message, optional, tag = "2")]
        pub value: Option<AnyValue>,
    }

    pub struct AnyValue {
        #[prost(string, optional, tag = "1")]
        pub string_value: Option<String>,
        #[prost(bool, optional, tag = "2")]
        pub bool_value: Option<bool>,
        #[prost(int64, optional, tag = "3")] #[serde(deserialize_with = "optional_number")]
        pub int_value: Option<i64>,
        #[prost(double, optional, tag = "4")] #[serde(deserialize_with = "optional_number")]
        pub double_value: Option<f64>,
        #[prost(message, optional, tag = "5")]
        pub array_value: Option<ArrayValue>,
        #[prost(message, optional, tag = "6")]
        pub kvlist_value: Option<KeyValueList>,
        #[prost(bytes = "vec", tag = "7")] #[serde(deserialize_with = "bytes_in_base64")]
        pub bytes_value: Vec<u8>,
    }

    pub struct ArrayValue {
        #[prost(message, repeated, tag = "1")] #[serde(deserialize_with = "nullable")]
        pub values: Vec<AnyValue>,
    }

    pub struct KeyValueList {
        #[prost(message, repeated, tag = "1")] #[serde(deserialize_with = "nullable")]
        pub values: Vec<KeyValue>,
    }
}
