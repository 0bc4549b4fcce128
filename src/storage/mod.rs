//! Where samples live: the log, the head, Parquet parts, the catalog that lists them, and the scan
//! that reads them all as one. It calls only `model`.
//!
//! A write goes `commit` → `log` → `head`. `flush` turns a head into `part`s and `compaction` merges
//! them, each through the `catalog`. A read goes `snapshot` → `selection` → `scan`.

mod blobs;
mod catalog;
mod commit;
mod compaction;
mod decimal;
mod error;
mod flush;
mod head;
mod index;
mod log;
mod lookup;
mod objects;
mod order;
mod part;
mod partition;
mod record;
mod recovery;
mod scan;
mod selection;
mod series;
mod snapshot;
mod state;
mod store;
#[cfg(test)]
mod tests;
mod workspace;

pub use blobs::{BlobInfo, Blobs};
pub use decimal::Scale;
pub use error::{Result, StorageError};
pub use lookup::{Cardinality, RawReader, RawSeries};
pub use scan::Scan;
pub use selection::{Selection, Streams};
pub use series::{ClockId, Integers, SeriesData, Values};
pub use snapshot::{Projection, Snapshot};
pub use store::{Store, StoreOptions};
pub use workspace::{Sink, Source, Usage, Workspace};

/// The version that every stored object carries.
const FORMAT_VERSION: u32 = 1;
