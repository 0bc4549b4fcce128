//! Interface sketch.
mod annotations;
mod features;
mod functions;
#[cfg(test)]
mod script;
pub mod syntax;
use crate::model::*;
use crate::storage::{Source, StorageError};
pub use features::Features;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct EngineOptions {
    /// The whole process's budget; queries take their share of it.
    pub memory: usize,
    pub features: Features,
    pub lookback: Interval,
    /// The step of a subquery that names none.
    pub subquery_step: Interval,
    /// A query's own timeout may only be shorter.
    pub timeout: Duration,
    pub threads: usize,
}
impl Default for EngineOptions {
    fn default() -> Self {
        todo!()
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Evaluation {
    Instant(Timestamp),
    Range { start: Timestamp, end: Timestamp, step: Interval },
}
#[derive(Clone, Debug)]
pub struct Query {
    pub text: String,
    pub evaluation: Evaluation,
    pub lookback: Option<Interval>,
    pub timeout: Option<Duration>,
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum QueryError {
    /// The query cannot be parsed or is ill-typed: `bad_data`.
    #[error("{0}")]
    Invalid(String),
    /// `execution`, which includes running out of query memory.
    #[error("{0}")]
    Execution(String),
    #[error("query timed out in expression evaluation")]
    Timeout,
    #[error(transparent)]
    Storage(#[from] StorageError),
}

pub struct Engine;
impl Engine {
    pub fn new(options: EngineOptions) -> std::io::Result<Engine> {
        todo!()
    }
    pub fn features(&self) -> Features {
        todo!()
    }
    pub fn lookback(&self) -> Interval {
        todo!()
    }
    /// Runs on the engine's own threads. Dropping the future cancels the query.
    pub async fn query(&self, source: Arc<dyn Source>, query: Query) -> Result<Answer, QueryError> {
        todo!()
    }
    /// The plan as indented text.
    pub async fn explain(&self, source: Arc<dyn Source>, query: Query) -> Result<String, QueryError> {
        todo!()
    }
    pub fn memory_in_use(&self) -> usize {
        todo!()
    }
}

/// Holds its share of query memory until it is dropped.
pub struct Answer {
    pub value: QueryValue,
    pub warnings: Vec<String>,
    pub infos: Vec<String>,
    pub stats: Stats,
}
/// Series come in the order in which they are to be shown.
pub enum QueryValue {
    Scalar(Timestamp, f64),
    String(Timestamp, String),
    /// Each series holds exactly one point.
    Vector(Vec<Series>),
    Matrix(Vec<Series>),
}
pub struct Series {
    pub labels: Labels,
    pub floats: Vec<(Timestamp, f64)>,
    pub histograms: Vec<(Timestamp, Histogram)>,
}
#[derive(Clone, Debug, Default)]
pub struct Stats {
    pub queued: Duration,
    pub planning: Duration,
    pub execution: Duration,
    pub series: u64,
    pub samples: u64,
    pub bytes_read: u64,
}
