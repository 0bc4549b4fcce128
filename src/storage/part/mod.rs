//! A part is three Parquet files for one day and job: the series table, the clocks and the samples.
//! `docs/format.md` describes them. It may call `head`, `series`, `objects` and `cache`.

mod cache;
pub mod chunk;
mod clock;
mod column;
mod compressor;
mod delta;
pub mod frames;
pub mod pages;
pub mod planes;
pub mod suffixes;
mod table_reader;
mod table_writer;
mod writer;

use luciola_model::{Day, TimeRange, Timestamp, crc32c, crc32c_append};
use serde::{Deserialize, Serialize};

pub use self::cache::{Group, IndexCache};
pub use self::writer::{PartOptions, PartWriter};
use crate::objects::Objects;
use crate::series::order::{Key, KeyRange};
use crate::{Format, Result, StorageError};

pub const FOLDER: &str = "data";
/// The folder for series whose job is small, has a long name, or is not set.
pub const SHARED: &str = "__shared__";
/// Keys in a Parquet footer.
const FORMAT_KEY: &str = "luciola.format";
const GROUPS_KEY: &str = "luciola.groups";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum File {
    Series,
    Clocks,
    Samples,
}

impl File {
    pub const ALL: [File; 3] = [File::Series, File::Clocks, File::Samples];

    pub fn of(self, part_name: &str) -> String {
        let suffix = ["series", "clocks", "samples"][self as usize];
        format!("{part_name}.{suffix}.parquet")
    }
}

/// What the catalog knows of a part.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    /// The path of its files, less their endings.
    pub name: String,
    pub day: Day,
    pub run: Run,
    pub range: TimeRange,
    pub metrics: MetricRange,
    pub samples: u64,
    /// In the order of `File::ALL`.
    pub files: [Extent; 3],
    /// Of the series table.
    pub footer: Extent,
    #[serde(default, skip_serializing_if = "Format::is_first")]
    pub format: Format,
    /// The range of the series order that it covers, where a job's day is in several parts.
    #[serde(default, skip_serializing_if = "KeyRange::is_all")]
    pub keys: KeyRange,
    /// The run whose other parts it lies among, where it has replaced only some of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub joins: Option<Run>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_tight: bool,
}

/// Names the sorted run that one flush or compaction wrote. Its parts for a day share no series.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Run {
    pub started: Timestamp,
    nonce: u32,
}

impl Run {
    pub fn new(started: Timestamp) -> Run {
        Run { started, nonce: fastrand::u32(..) }
    }
}

impl std::fmt::Display for Run {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}-{:08x}", self.started.0, self.nonce)
    }
}

/// A checksummed range of a file.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Extent {
    pub offset: u64,
    pub length: u64,
    pub crc32c: u32,
}

/// The first and last metric name, in the order of the series.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MetricRange(pub String, pub String);

/// What the series table's footer says of one row group.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupInfo {
    pub metrics: MetricRange,
    pub range: TimeRange,
    pub extent: Extent,
    /// The key of its first series, and about the bytes of its samples. Format 1 has neither.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start: Option<(Key, u64)>,
}

impl Part {
    /// The run that it counts as a part of.
    pub fn sorted_run(&self) -> Run {
        self.joins.unwrap_or(self.run)
    }

    /// The escaped job that its folder is named after, or `SHARED`.
    pub fn folder(&self) -> &str {
        self.name.split('/').find_map(|segment| segment.strip_prefix("job=")).unwrap_or(SHARED)
    }

    pub fn file_names(&self) -> [String; 3] {
        File::ALL.map(|file| file.of(&self.name))
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.length).sum()
    }
}

impl Extent {
    pub fn range(self) -> std::ops::Range<u64> {
        self.offset..self.offset + self.length
    }

    pub fn check(self, file: &str, bytes: &[u8]) -> Result<()> {
        match crc32c(bytes) == self.crc32c {
            true => Ok(()),
            false => Err(StorageError::damaged(file, format_args!("bad checksum at byte {}", self.offset))),
        }
    }

    pub async fn read(self, objects: &Objects, file: &str) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.length as usize];
        objects.read_into(file, std::slice::from_ref(&self.range()), &mut bytes).await?;
        self.check(file, &bytes).map(|()| bytes)
    }

    pub fn extend(&mut self, bytes: &[u8]) {
        self.length += bytes.len() as u64;
        self.crc32c = crc32c_append(self.crc32c, bytes);
    }
}

impl MetricRange {
    pub fn contains(&self, metric: &str) -> bool {
        self.0.as_str() <= metric && metric <= self.1.as_str()
    }
}
