//! A digest is derived from the parts of one job's folder, for a day or a month. It holds each series once: its
//! labels, where its chunks lie, and a summary of each hour. Losing one loses nothing.
//! `docs/format.md` describes its files. It may call `part` and all that `part` may.

pub mod chunks;
mod directory;
pub mod hours;
pub mod outline;
mod reader;
pub mod summary;
#[cfg(test)]
mod tests;
pub mod values;
mod writer;

use std::sync::atomic::AtomicBool;

use luciola_model::{Day, TimeRange};
use serde::{Deserialize, Serialize};

pub use self::directory::Section;
pub use self::reader::{DigestFile, DigestGroup};
pub use self::writer::DigestWriter;
use crate::Format;
use crate::part::{Extent, GroupInfo, Run};

pub const FOLDER: &str = "digests";
pub const ENDING: &str = ".digest";
/// A group's series are read in blocks of this many.
pub const BLOCK_SERIES: u32 = 128;

/// What the catalog knows of a digest.
#[derive(Serialize, Deserialize)]
pub struct Digest {
    /// The path of its files, less their numbers and endings.
    pub name: String,
    pub run: Run,
    /// As `Part::folder`.
    pub folder: String,
    /// The parts that it was made of, sorted by day. They lie in one month.
    pub parts: Vec<(Day, String)>,
    /// Each file holds a range of the series order, and ends with its footer.
    pub footers: Vec<Extent>,
    /// Set by a read on this node. Reads then go to the parts, and compaction makes the digest again.
    #[serde(skip)]
    pub is_damaged: AtomicBool,
}

#[derive(Serialize, Deserialize)]
pub struct Footer {
    format: Format,
    pub groups: Vec<GroupInfo>,
}

fn file_name(digest: &str, number: usize) -> String {
    format!("{digest}.{number}{ENDING}")
}

impl Digest {
    pub fn file_names(&self) -> impl Iterator<Item = String> {
        (0..self.footers.len()).map(|number| file_name(&self.name, number))
    }

    pub fn bytes(&self) -> u64 {
        self.footers.iter().map(|footer| footer.range().end).sum()
    }

    pub fn first_day(&self) -> Day {
        self.parts.first().map_or(Day(0), |part| part.0)
    }

    /// From the start of its first day to the end of its last.
    pub fn span(&self) -> TimeRange {
        let last = self.parts.last().map_or(Day(0), |part| part.0);
        TimeRange::new(self.first_day().range().min, last.range().max)
    }
}

/// A set of a digest's days: bit 0 is its first.
pub type Days = u32;

/// The days that `times` touches.
#[inline]
pub fn days_of(first_day: Day, times: TimeRange) -> Days {
    let before = |day: i64| Days::MAX.unbounded_shr(32 - day.saturating_sub(first_day.0).clamp(0, 32) as u32);
    if times.is_empty() { 0 } else { before(times.max.day().0 + 1) & !before(times.min.day().0) }
}
