//! The files of a block: `meta.json`, `index`, `tombstones` and the records in `chunks/`.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use luciola_model::{Labels, TimeRange, Timestamp, crc32c, varint};
use serde::Deserialize;

use crate::{Result, Unreadable, unreadable};

const INDEX_MAGIC: [u8; 4] = 0xBAAA_D700_u32.to_be_bytes();
const TOMBSTONES_MAGIC: [u8; 4] = 0x0130_BA30_u32.to_be_bytes();
pub const INDEX_HEADER_BYTES: u64 = 5;
pub const CONTENTS_BYTES: u64 = 52;
/// A series starts at a multiple of this, and is known by its offset divided by it.
pub const SERIES_ALIGNMENT: u64 = 16;
pub const MAX_LENGTH_BYTES: u64 = 5;
const CHECKSUM_BYTES: u64 = 4;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Meta {
    min_time: Timestamp,
    /// The first time after the block.
    max_time: Timestamp,
    /// Mimir writes this section too.
    #[serde(default)]
    thanos: Thanos,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Thanos {
    labels: Option<BTreeMap<String, String>>,
    downsample: Downsample,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Downsample {
    resolution: i64,
}

impl Meta {
    pub fn range(&self) -> TimeRange {
        TimeRange::new(self.min_time, Timestamp(self.max_time.0.saturating_sub(1)))
    }

    pub fn is_downsampled(&self) -> bool {
        self.thanos.downsample.resolution != 0
    }

    /// Thanos' external labels, without Mimir's internal ones such as `__org_id__` and `__compactor_shard_id__`.
    pub fn external_labels(&self) -> impl Iterator<Item = (&str, &str)> + Clone {
        let all = self.thanos.labels.iter().flatten().map(|(name, value)| (name.as_str(), value.as_str()));
        all.filter(|(name, _)| !name.starts_with("__") || *name == "__replica__")
    }
}

/// Where the two sections that matter lie in an index. Postings are never read: a scan needs none.
pub struct Contents {
    pub symbols: Range<u64>,
    pub series: Range<u64>,
}

pub struct Symbols(Vec<Box<str>>);

pub struct Series {
    pub labels: Labels,
    pub chunks: Vec<ChunkPlace>,
}

pub struct ChunkPlace {
    pub range: TimeRange,
    /// The number of its file in `chunks/`, from 0.
    pub segment: u64,
    pub offset: u64,
}

fn cut_short() -> Unreadable {
    Unreadable("a record is cut short".to_owned())
}

/// The bytes before the CRC-32C that ends `record`.
fn checked(record: &[u8]) -> Result<&[u8]> {
    let (body, sum) = record.split_last_chunk().ok_or_else(cut_short)?;
    if crc32c(body) == u32::from_be_bytes(*sum) { Ok(body) } else { unreadable("a checksum does not match") }
}

impl Contents {
    /// Reads the table of contents from the first and the last bytes of an index of `size` bytes.
    pub fn read(header: &[u8], end: &[u8], size: u64) -> Result<Contents> {
        match header.strip_prefix(&INDEX_MAGIC) {
            Some([2 | 3]) => {}
            Some([version]) => return unreadable(format!("index format {version} is not supported")),
            _ => return unreadable("it is not an index"),
        }
        let starts: Vec<_> = checked(end)?.as_chunks().0.iter().copied().map(u64::from_be_bytes).collect();
        let [symbols, series, later @ ..] = &starts[..] else { return Err(cut_short()) };
        let series_end = later.iter().copied().filter(|start| start >= series).min().unwrap_or(0);
        if !(symbols <= series && *series <= series_end && series_end <= size) {
            return unreadable("the table of contents is out of order");
        }
        Ok(Contents {
            symbols: *symbols..*series,
            series: series.next_multiple_of(SERIES_ALIGNMENT)..series_end,
        })
    }
}

impl Symbols {
    pub fn read(section: &[u8]) -> Result<Symbols> {
        let (length, rest) = section.split_first_chunk().ok_or_else(cut_short)?;
        let record = rest.get(..u32::from_be_bytes(*length) as usize + CHECKSUM_BYTES as usize);
        let (count, mut rest) =
            checked(record.ok_or_else(cut_short)?)?.split_first_chunk().ok_or_else(cut_short)?;
        let symbols = (0..u32::from_be_bytes(*count)).map(|_| {
            let text = str::from_utf8(varint::take_bytes(&mut rest).ok_or_else(cut_short)?);
            text.map(Box::from).or_else(|_| unreadable("a label is not UTF-8"))
        });
        symbols.collect::<Result<_>>().map(Symbols)
    }
}

/// Where the body and checksum of a series lie, counted from the length that `start` begins with.
pub fn series_extent(mut start: &[u8]) -> Result<Range<u64>> {
    let available = start.len();
    let length = varint::take(&mut start).filter(|length| (1..1 << 30).contains(length));
    let (length, from) = (length.ok_or_else(cut_short)?, (available - start.len()) as u64);
    Ok(from..from + length + CHECKSUM_BYTES)
}

/// As `series_extent`. A chunk's length leaves out its encoding.
pub fn chunk_extent(start: &[u8]) -> Result<Range<u64>> {
    series_extent(start).map(|extent| extent.start..extent.end + 1)
}

/// Returns the chunk's encoding and its data.
pub fn read_chunk(record: &[u8]) -> Result<(u8, &[u8])> {
    checked(record)?.split_first().map(|(encoding, data)| (*encoding, data)).ok_or_else(cut_short)
}

impl Series {
    /// Each of the `external` labels is added unless the series has it.
    pub fn read<'a>(
        record: &[u8],
        symbols: &'a Symbols,
        external: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Result<Series> {
        let mut rest = checked(record)?;
        let mut number = || varint::take(&mut rest).ok_or_else(cut_short);
        let symbol =
            |at: u64| symbols.0.get(at as usize).map_or_else(|| unreadable("a label is missing"), Ok);
        let mut pairs: Vec<(&str, &str)> = external.collect();
        for _ in 0..number()? {
            pairs.push((symbol(number()?)?, symbol(number()?)?));
        }
        let (mut chunks, mut time, mut place) = (vec![], 0i64, 0i64);
        for i in 0..number()? {
            // The first chunk's time, and the later chunks' differences in position, are signed.
            let either =
                |number: u64, is_signed| if is_signed { varint::unzigzag(number) } else { number as i64 };
            let min = time.wrapping_add(either(number()?, i == 0));
            time = min.wrapping_add(number()? as i64);
            place = place.wrapping_add(either(number()?, i > 0));
            let range = TimeRange::new(Timestamp(min), Timestamp(time));
            chunks.push(ChunkPlace { range, segment: place as u64 >> 32, offset: place as u32 as u64 });
        }
        Ok(Series { labels: Labels::from_pairs(pairs), chunks })
    }
}

/// The deleted times, by the offset of their series in the index.
pub fn read_tombstones(file: &[u8]) -> Result<HashMap<u64, Vec<TimeRange>>> {
    let Some([1, record @ ..]) = file.strip_prefix(&TOMBSTONES_MAGIC) else {
        return unreadable("it is not a file of tombstones");
    };
    let (mut rest, mut deleted) = (checked(record)?, HashMap::<_, Vec<_>>::new());
    while let Some(series) = varint::take(&mut rest) {
        let mut time = || varint::take_signed(&mut rest).map(Timestamp).ok_or_else(cut_short);
        deleted
            .entry(series.wrapping_mul(SERIES_ALIGNMENT))
            .or_default()
            .push(TimeRange::new(time()?, time()?));
    }
    Ok(deleted)
}
