//! Interface sketch.
use crate::model::*;
use std::path::PathBuf;
use std::sync::Arc;

pub struct StoreOptions {
    pub folder: PathBuf,
    /// The whole process's budget; the store takes its share of it.
    pub memory: usize,
    pub retention: Option<Interval>,
    /// The label whose value names a `job=` folder.
    pub partition_label: String,
    pub max_active_series: usize,
    /// The head is flushed when it holds this many bytes of samples; `None` derives it from `memory`.
    pub flush_bytes: Option<usize>,
}
impl StoreOptions {
    pub fn new(folder: impl Into<PathBuf>) -> StoreOptions {
        todo!()
    }
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum StorageError {
    /// Worth a retry: overload, a full disk, shutdown.
    #[error("{0}")]
    Unavailable(String),
    /// A limit refused part of a write; the rest was stored.
    #[error("{0}")]
    Limit(String),
    #[error("{object} is damaged: {cause}")]
    Damaged { object: String, cause: String },
    /// The folder cannot be served: it is in use, or a newer version wrote it.
    #[error("{0}")]
    Refused(String),
}
pub type Result<T> = std::result::Result<T, StorageError>;

#[async_trait::async_trait]
pub trait Sink: Send + Sync {
    async fn write(&self, batch: WriteBatch) -> Result<()>;
}
#[async_trait::async_trait]
pub trait Source: Send + Sync {
    async fn snapshot(&self) -> Result<Snapshot>;
}

pub struct Store;
impl Store {
    pub async fn open(options: StoreOptions) -> Result<Store> {
        todo!()
    }
    /// Only the default workspace exists so far.
    pub fn workspace(&self, id: &WorkspaceId) -> Option<Arc<Workspace>> {
        todo!()
    }
    /// Stops taking writes and flushes the head.
    pub async fn close(&self) -> Result<()> {
        todo!()
    }
    /// Stops without flushing, as a crash would.
    #[cfg(test)]
    pub async fn abandon(self) {
        todo!()
    }
}
pub struct Workspace;
#[async_trait::async_trait]
impl Sink for Workspace {
    async fn write(&self, batch: WriteBatch) -> Result<()> {
        todo!()
    }
}
#[async_trait::async_trait]
impl Source for Workspace {
    async fn snapshot(&self) -> Result<Snapshot> {
        todo!()
    }
}
impl Workspace {
    pub async fn flush(&self) -> Result<()> {
        todo!()
    }
    pub async fn compact(&self) -> Result<()> {
        todo!()
    }
    pub async fn delete(&self, selectors: &[Vec<Matcher>], range: TimeRange) -> Result<()> {
        todo!()
    }
    pub fn metadata(&self) -> Vec<Metadata> {
        todo!()
    }
    /// Samples before this are outside the retention.
    pub fn oldest_kept(&self) -> Timestamp {
        todo!()
    }
    pub fn usage(&self) -> Usage {
        todo!()
    }
}
#[derive(Debug, Default, Clone)]
pub struct Usage {
    pub head_series: u64,
    pub head_samples: u64,
    pub head_bytes: u64,
    pub parts: u64,
    pub stored_samples: u64,
    pub stored_bytes: u64,
    pub index_cache_bytes: u64,
    pub log_syncs: u64,
    pub flushes: u64,
    pub compactions: u64,
    pub maintenance_failures: u64,
}
#[derive(Clone)]
pub struct Snapshot;
/// No selector at all means every series. Results are sorted.
impl Snapshot {
    pub async fn series(&self, selectors: &[Vec<Matcher>], range: TimeRange) -> Result<Vec<Labels>> {
        todo!()
    }
    pub async fn label_names(&self, selectors: &[Vec<Matcher>], range: TimeRange) -> Result<Vec<String>> {
        todo!()
    }
    pub async fn label_values(
        &self,
        name: &str,
        selectors: &[Vec<Matcher>],
        range: TimeRange,
    ) -> Result<Vec<String>> {
        todo!()
    }
    /// Counts the series of the newest two hours of data.
    pub async fn cardinality(&self) -> Result<Cardinality> {
        todo!()
    }
    /// Raw samples, series by series in label order.
    pub async fn samples(&self, matchers: &[Matcher], range: TimeRange) -> Result<RawReader> {
        todo!()
    }
    pub async fn exemplars(
        &self,
        selectors: &[Vec<Matcher>],
        range: TimeRange,
    ) -> Result<Vec<(Labels, Vec<Exemplar>)>> {
        todo!()
    }
}
pub struct Cardinality {
    pub series: u64,
    pub range: TimeRange,
    /// Name, value, and the number of series that carry the pair.
    pub pairs: Vec<(String, String, u64)>,
}
pub struct RawReader;
impl RawReader {
    pub async fn next(&mut self) -> Result<Option<RawSeries>> {
        todo!()
    }
}
/// Both lists are in time order and share no time. `floats` includes stale markers.
pub struct RawSeries {
    pub labels: Labels,
    pub floats: Vec<(Timestamp, f64)>,
    pub histograms: Vec<(Timestamp, Histogram)>,
}
