//! The write-ahead log: files that are appended to in a folder, numbered objects in a bucket.
//! It may call `catalog`, `head`, `series` and `objects`.

pub mod bucket;
pub mod record;
pub mod replay;
pub mod segment;

use std::time::Duration;

use futures::future::BoxFuture;
use luciola_model::{BatchSeries, LabelsList, Metadata, WriteBatch};

use crate::Result;
use crate::head::{HeadWriter, SeriesId};

pub const FOLDER: &str = "wal";

pub type Durable = BoxFuture<'static, Result<()>>;

/// Only the commit thread calls it.
#[async_trait::async_trait]
pub trait Log: Send {
    /// Gives the record its place in the log. What it returns ends once that record and all before it are
    /// durable. After an error of either, the record may or may not come back in a replay.
    async fn append(&mut self, record: Record<'_>) -> Result<Durable>;

    /// How many records may be on their way at once.
    fn depth(&self) -> usize {
        1
    }

    /// Ends the head's stretch of the log and returns the next head's generation, or `None` where the
    /// head has to stay open.
    fn rotate(&mut self) -> Option<u64>;

    /// How much longer the next record may wait for more writes.
    fn time_to_next_record(&self) -> Option<Duration> {
        None
    }

    /// Begins anew if another node has taken this log over, and returns the first head's generation.
    fn restart_if_fenced(&mut self) -> Option<u64> {
        None
    }
}

pub struct Record<'a> {
    pub writer: &'a HeadWriter,
    /// The head's series that are not in the log yet, in the order of their numbers.
    pub new_series: &'a LabelsList,
    pub samples: &'a [(SeriesId, BatchSeries<'a>)],
    pub metadata: &'a [Metadata],
}

impl Record<'_> {
    /// About what the batch adds to a record.
    pub fn rough_size(batch: &WriteBatch) -> usize {
        batch.series().map(|series| 5 + 4 * series.floats.len() + 64 * series.extras.len()).sum()
    }
}
