//! Native histograms, with exponential or custom buckets.

/// The schema of histograms whose bucket bounds are given in `custom_values`.
pub const CUSTOM_BUCKETS_SCHEMA: i32 = -53;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ResetHint {
    #[default]
    Unknown,
    Reset,
    NotReset,
    Gauge,
}

/// A run of `length` buckets that starts `offset` indexes after the previous run ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub offset: i32,
    pub length: u32,
}

/// Bucket counts are absolute, not deltas.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Histogram {
    pub hint: ResetHint,
    pub schema: i32,
    pub zero_threshold: f64,
    pub zero_count: f64,
    pub count: f64,
    pub sum: f64,
    pub positive_spans: Vec<Span>,
    pub positive_buckets: Vec<f64>,
    pub negative_spans: Vec<Span>,
    pub negative_buckets: Vec<f64>,
    pub custom_values: Vec<f64>,
}

impl Histogram {
    /// Appends the stored form, which keeps every field bit for bit.
    pub fn encode(&self, out: &mut Vec<u8>) {
        todo!()
    }

    pub fn decode(bytes: &[u8]) -> Option<Histogram> {
        todo!()
    }

    /// Says what is inconsistent, if anything.
    pub fn validate(&self) -> Result<(), String> {
        todo!()
    }
}
