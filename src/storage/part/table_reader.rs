//! Reads a part's series table, one row group at a time, checking each checksum first.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Int64Type, TimestampMillisecondType};
use bytes::{Buf, Bytes};
use foldhash::HashMap;
use luciola_model::{LabelsBuilder, TimeRange, Timestamp};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::reader::{ChunkReader, Length};

use super::chunk::{Chunk, ChunkTable, PageRef, Schedule, Slot, Storage, Stream};
use super::{FORMAT_KEY, File, GROUPS_KEY, GroupInfo, Part};
use crate::cache::Cached;
use crate::objects::Objects;
use crate::series::Packing;
use crate::series::decimal::Scale;
use crate::series::index::{LabelIndex, MAX_SERIES};
use crate::{Format, Result, StorageError};

pub struct Footer {
    metadata: ArrowReaderMetadata,
    pub groups: Vec<GroupInfo>,
}

impl Cached for Footer {
    fn memory(&self) -> usize {
        const BYTES_PER_GROUP: usize = 512;
        self.metadata.metadata().memory_size() + self.groups.len() * BYTES_PER_GROUP
    }
}

impl Footer {
    pub async fn read(objects: &Objects, part: &Part) -> Result<Footer> {
        let name = File::Series.of(&part.name);
        let damaged = |cause: &dyn std::fmt::Display| StorageError::damaged(&name, cause);
        let bytes = Bytes::from(part.footer.read(objects, &name).await?);
        let metadata = ParquetMetaDataReader::new().parse_and_finish(&bytes).map_err(|e| damaged(&e))?;
        let entry = |key: &str| {
            let entries = metadata.file_metadata().key_value_metadata().into_iter().flatten();
            entries.filter(|entry| entry.key == key).find_map(|entry| entry.value.as_deref()).unwrap_or("")
        };
        Format(entry(FORMAT_KEY).parse().map_err(|e| damaged(&e))?).check(&name)?;
        let groups = serde_json::from_str(entry(GROUPS_KEY)).map_err(|e| damaged(&e))?;
        let metadata =
            ArrowReaderMetadata::try_new(Arc::new(metadata), Default::default()).map_err(|e| damaged(&e))?;
        Ok(Footer { metadata, groups })
    }

    pub async fn read_group(
        &self,
        objects: &Objects,
        part: &Part,
        group: usize,
    ) -> Result<(LabelIndex, ChunkTable)> {
        let (name, extent) = (File::Series.of(&part.name), self.groups[group].extent);
        let excerpt = Excerpt { offset: extent.offset, bytes: extent.read(objects, &name).await?.into() };
        let decode = || {
            let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(excerpt, self.metadata.clone());
            let mut loaded = Loaded::default();
            for batch in builder.with_row_groups(vec![group]).with_batch_size(2048).build()? {
                loaded.add(&batch?).ok_or(ParquetError::General("unexpected columns or values".into()))?;
            }
            loaded.index.forget_fingerprints();
            loaded.index.shrink();
            loaded.table.chunks.shrink_to_fit();
            Ok::<_, ParquetError>((loaded.index, loaded.table))
        };
        decode().map_err(|cause| StorageError::damaged(name, cause))
    }
}

/// A range of a file, read as if the whole file were there.
struct Excerpt {
    offset: u64,
    bytes: Bytes,
}

impl Length for Excerpt {
    fn len(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }
}

impl ChunkReader for Excerpt {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> ParquetResult<Self::T> {
        Ok(self.get_bytes(start, self.len().saturating_sub(start) as usize)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        let start = start.checked_sub(self.offset).ok_or(ParquetError::EOF("before the row group".into()))?;
        self.bytes.get_bytes(start, length)
    }
}

#[derive(Default)]
struct Loaded {
    index: LabelIndex,
    table: ChunkTable,
    page_numbers: HashMap<(usize, u64), u32>,
}

impl Loaded {
    fn add(&mut self, batch: &RecordBatch) -> Option<()> {
        let numbers =
            |name: &str| Some(&batch.column_by_name(name)?.as_primitive_opt::<Int64Type>()?.values()[..]);
        let times = |name: &str| {
            Some(batch.column_by_name(name)?.as_primitive_opt::<TimestampMillisecondType>()?.values())
        };
        let texts = |name: &str| batch.column_by_name(name)?.as_string_opt::<i32>();
        let page_columns = |prefix: &str| {
            let [a, b, c, d, e] =
                ["offset", "length", "crc32c", "values", "at"].map(|f| numbers(&format!("{prefix}_{f}")));
            Some([a?, b?, c?, d?, e?])
        };
        let labels = batch.column_by_name("labels")?.as_map_opt()?;
        let (names, values) =
            (labels.keys().as_string_opt::<i32>()?, labels.values().as_string_opt::<i32>()?);
        let stale = batch.column_by_name("stale_times")?.as_list_opt::<i32>()?;
        let stale_times = stale.values().as_primitive_opt::<TimestampMillisecondType>()?.values();
        let (streams, storages) = (texts("stream")?, texts("storage")?);
        let (firsts, lasts, counts) = (times("first_time")?, times("last_time")?, numbers("count")?);
        let (bases, scales, bits) = (numbers("base")?, numbers("scale")?, numbers("bits")?);
        let pages = [page_columns("clock")?, page_columns("value")?];
        let schedules = numbers("clock_start").zip(numbers("clock_step")).zip(numbers("clock_bits"));

        let mut builder = LabelsBuilder::default();
        for row in 0..batch.num_rows() {
            let span = |offsets: &[i32]| offsets[row] as usize..offsets[row + 1] as usize;
            let series =
                builder.build(span(labels.value_offsets()).map(|i| (names.value(i), values.value(i))));
            let fingerprint = series.fingerprint();
            if self.index.fingerprints().last() != Some(&fingerprint) {
                (self.index.len() < MAX_SERIES).then(|| self.index.insert(series, fingerprint))?;
                self.table.starts.push(self.table.chunks.len() as u32);
            }
            let stale_start = self.table.stale.len() as u32;
            self.table
                .stale
                .extend(stale_times[span(stale.value_offsets())].iter().map(|&time| Timestamp(time)));
            let [clock, values] = [0, 1].map(|file| self.slot(file, pages[file].map(|column| column[row])));
            self.table.chunks.push(Chunk {
                stream: Stream::NAMES.iter().find(|known| known.1 == streams.value(row))?.0,
                storage: Storage::NAMES.iter().find(|known| known.1 == storages.value(row))?.0,
                count: counts[row] as u32,
                range: TimeRange::new(Timestamp(firsts[row]), Timestamp(lasts[row])),
                packing: Packing {
                    base: bases[row],
                    scale: Scale::new(scales[row] as u8)?,
                    bits: bits[row] as u8,
                },
                clock,
                schedule: schedules.map(|((starts, steps), bits)| Schedule {
                    start: starts[row] as i32,
                    step: steps[row] as u32,
                    bits: bits[row] as u8,
                }),
                values,
                stale: (stale_start, self.table.stale.len() as u32),
            });
        }
        Some(())
    }

    fn slot(&mut self, file: usize, [offset, length, checksum, values, at]: [i64; 5]) -> Slot {
        let page = *self.page_numbers.entry((file, offset as u64)).or_insert_with(|| {
            let (length, checksum, values) = (length as u32, checksum as u32, values as u32);
            self.table.pages.push(PageRef { offset: offset as u64, length, checksum, values });
            self.table.pages.len() as u32 - 1
        });
        Slot { page, at: at as u32 }
    }
}
