//! Reads chunks out of pages: fetches the pages that a run of series needs in few reads, checks
//! them, and keeps one page of each column open.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use luciola_model::{TimeRange, Timestamp, crc32c};
use multiversion::multiversion;

use super::chunk::{Chunk, ChunkTable, PageRef, Schedule, Slot, Storage};
use super::column::Codec;
use super::planes::Planes;
use super::suffixes::{Place, Suffixes};
use super::{File, Part, delta, frames};
use crate::objects::{Handle, Objects};
use crate::series::{grown, offsets_to_floats, wide_to_floats, within};
use crate::{Result, StorageError};

/// Pages this close are fetched in one read.
const MAX_GAP: u64 = 4 << 10;
/// The clock column's place after the four sample columns.
const CLOCKS: usize = 4;

/// A chunk, with the table that its slots point into and the number of its part in the reader.
#[derive(Clone, Copy)]
pub struct ChunkRef<'a> {
    pub part: usize,
    pub table: &'a ChunkTable,
    pub chunk: &'a Chunk,
}

pub struct PageReader {
    /// Each with the objects of its workspace.
    parts: Vec<(Arc<Objects>, Arc<Part>)>,
    /// For each part, one for each `File`.
    handles: Vec<[Handle; 3]>,
    wanted: Vec<(usize, File, Range<u64>)>,
    wanted_bytes: usize,
    /// What was fetched, sorted: the part, the file, the offset there, and the offset in `buffer`.
    fetched: Vec<(usize, File, u64, usize)>,
    buffer: Vec<u8>,
    open: Vec<[OpenPage; 5]>,
    scratch: Vec<u8>,
    offsets: Vec<u32>,
    pub suffixes: Option<Suffixes>,
    pub bytes_read: u64,
    /// Set when pages had to come from a bucket: how many bytes are worth announcing next.
    pub read_ahead: Option<usize>,
}

#[derive(Default)]
struct OpenPage {
    page: Option<PageRef>,
    /// Where the page lies in the buffer; `None` until it has been found and checked since a fetch.
    bytes: Option<Range<usize>>,
    planes: Planes,
    integers: Vec<i64>,
    blobs: Vec<Vec<u8>>,
}

impl PageReader {
    pub fn new(parts: Vec<(Arc<Objects>, Arc<Part>)>) -> PageReader {
        let open = parts.iter().map(|_| Default::default()).collect();
        let handles = parts.iter().map(|_| Default::default()).collect();
        let (wanted, fetched, buffer, scratch, offsets) = Default::default();
        PageReader {
            parts,
            handles,
            wanted,
            wanted_bytes: 0,
            fetched,
            buffer,
            open,
            scratch,
            offsets,
            suffixes: None,
            bytes_read: 0,
            read_ahead: None,
        }
    }

    /// Notes the chunk's pages for the next `fetch`.
    pub fn want(&mut self, wanted @ ChunkRef { part, table, chunk }: ChunkRef, with_values: bool) {
        let is_held = self.suffix_of(wanted).is_some_and(|(suffixes, place)| suffixes.hold(place));
        let clock = chunk.has_clock_page().then_some((File::Clocks, chunk.clock));
        let values =
            (with_values && !is_held && chunk.has_value_page()).then_some((File::Samples, chunk.values));
        for (file, slot) in clock.into_iter().chain(values) {
            let page = table.page(slot);
            let entry = (part, file, page.offset..page.offset + u64::from(page.length));
            if !self.wanted.iter().rev().take(24).any(|recent| *recent == entry) {
                self.wanted_bytes += page.length as usize;
                self.wanted.push(entry);
            }
        }
    }

    #[inline]
    fn suffix_of(&mut self, ChunkRef { part, table, chunk }: ChunkRef) -> Option<(&mut Suffixes, Place)> {
        let suffixes = self.suffixes.as_mut()?;
        suffixes.place_of(part, table, chunk).map(|place| (suffixes, place))
    }

    pub fn wanted_bytes(&self) -> usize {
        self.wanted_bytes
    }

    /// Joins neighbours among the wanted pages, and has a bucket start on them.
    fn prefetch(&mut self) {
        self.wanted.sort_unstable_by_key(|(part, file, range)| (*part, *file, range.start));
        self.wanted.dedup_by(|next, run| {
            let joins = (next.0, next.1) == (run.0, run.1) && next.2.start <= run.2.end + MAX_GAP;
            if joins {
                run.2.end = run.2.end.max(next.2.end);
            }
            joins
        });
        for runs in self.wanted.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            let (objects, part) = &self.parts[runs[0].0];
            if objects.prefetches() {
                let advice =
                    objects.prefetch(&runs[0].1.of(&part.name), runs.iter().map(|run| run.2.clone()));
                self.read_ahead = self.read_ahead.or(advice);
            }
        }
    }

    /// The wanted pages are for a later `fetch`, which must want them again.
    pub fn announce(&mut self) {
        self.prefetch();
        self.wanted.clear();
        self.wanted_bytes = 0;
    }

    /// Reads the wanted pages, in place of those that were read before.
    pub async fn fetch(&mut self) -> Result<()> {
        self.prefetch();
        for &(part, ..) in &self.fetched {
            self.open[part].iter_mut().for_each(|open| open.bytes = None);
        }
        self.fetched.clear();
        let mut filled = 0;
        for runs in self.wanted.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            let (part, file, start) = (runs[0].0, runs[0].1, filled);
            let ranges: Vec<_> = runs.iter().map(|run| run.2.clone()).collect();
            for range in &ranges {
                self.fetched.push((part, file, range.start, filled));
                filled += (range.end - range.start) as usize;
            }
            let target = &mut grown(&mut self.buffer, filled)[start..];
            let handle = &mut self.handles[part][file as usize];
            let (objects, part) = &self.parts[part];
            objects.read_through(handle, &file.of(&part.name), &ranges, target).await?;
        }
        self.bytes_read += filled as u64;
        self.wanted.clear();
        self.wanted_bytes = 0;
        Ok(())
    }

    /// Opens the page of `slot`, and returns it with its bytes.
    #[inline]
    fn open(&mut self, chunk: ChunkRef, column: usize, slot: Slot) -> Result<(&OpenPage, &[u8])> {
        let page = chunk.table.page(slot);
        let open = &self.open[chunk.part][column];
        if open.page != Some(page) || open.bytes.is_none() {
            self.load(chunk.part, column, page)?;
        }
        let open = &self.open[chunk.part][column];
        Ok((open, &self.buffer[open.bytes.clone().unwrap_or_default()]))
    }

    fn load(&mut self, part: usize, column: usize, page: PageRef) -> Result<()> {
        let (file, codec) = if column == CLOCKS {
            (File::Clocks, if self.parts[part].1.format.is_first() { Codec::Delta } else { Codec::Planes(4) })
        } else {
            (File::Samples, Storage::CODECS[column])
        };
        let damaged = |cause: &str| {
            StorageError::damaged(
                file.of(&self.parts[part].1.name),
                format_args!("{cause} at byte {}", page.offset),
            )
        };
        let run = self.fetched.partition_point(|run| (run.0, run.1, run.2) <= (part, file, page.offset));
        let (_, _, run_offset, run_start) = self.fetched[run - 1];
        let start = run_start + (page.offset - run_offset) as usize;
        let place = start..start + page.length as usize;
        let bytes = &self.buffer[place.clone()];
        if crc32c(bytes) != page.checksum {
            return Err(damaged("bad checksum"));
        }
        let open = &mut self.open[part][column];
        if open.page.take() != Some(page) {
            let count = page.values as usize;
            let decoded = match codec {
                Codec::Planes(width) => open.planes.open(bytes, width, count),
                Codec::Delta => frames::read_whole(bytes, &mut self.scratch)
                    .and_then(|packed| delta::decode(packed, count, &mut open.integers)),
                Codec::Bytes => frames::read_whole(bytes, &mut self.scratch)
                    .and_then(|plain| split_blobs(plain, count, &mut open.blobs)),
            };
            decoded.ok_or_else(|| damaged("malformed page"))?;
        }
        (open.page, open.bytes) = (Some(page), Some(place));
        Ok(())
    }

    /// The rows of a chunk that lie in `range`. Their times are appended to `out`.
    pub fn times(
        &mut self,
        chunk: ChunkRef,
        range: TimeRange,
        out: &mut Vec<Timestamp>,
    ) -> Result<Range<usize>> {
        let Chunk { clock, count, schedule, .. } = *chunk.chunk;
        let (count, at, before) = (count as usize, clock.at as usize, out.len());
        let mut rows = 0..count;
        match schedule {
            _ if count == 0 => {}
            None => {
                let times = &self.open(chunk, CLOCKS, clock)?.0.integers[at..][..count];
                rows = within(times, range, |&time| Timestamp(time));
                out.extend(times[rows.clone()].iter().map(|&time| Timestamp(time)));
                return Ok(rows);
            }
            Some(Schedule { start, step, bits }) => {
                let (start, step) = (chunk.chunk.range.min.0 + i64::from(start), i64::from(step));
                // No delay reaches `2^bits`, so the schedule alone rules most rows out.
                let rows_before =
                    |time: i64| (time.saturating_sub(start) / step).clamp(0, count as i64) as usize;
                if step > 0 && !range.covers(chunk.chunk.range) {
                    rows = rows_before(range.min.0.saturating_sub(1 << bits))
                        ..count.min(rows_before(range.max.0) + 1);
                }
                let mut buffer = std::mem::take(&mut self.offsets);
                let delays = grown(&mut buffer, rows.len());
                if bits == 0 {
                    delays.fill(0);
                } else {
                    let (open, bytes) = self.open(chunk, CLOCKS, clock)?;
                    open.planes.read_integers(bytes, at + rows.start, bits, 0, delays);
                }
                add_times(start + rows.start as i64 * step, step, delays, out);
                self.offsets = buffer;
            }
        }
        let kept = within(&out[before..], range, |time| *time);
        out.truncate(before + kept.end);
        out.drain(before..before + kept.start);
        Ok(rows.start + kept.start..rows.start + kept.end)
    }

    /// Fills `out` with `shift` plus the offsets of a narrow or constant chunk, from its `first` on.
    pub fn offsets(&mut self, chunk: ChunkRef, first: usize, shift: u32, out: &mut [u32]) -> Result<()> {
        if self.by_suffix(chunk, first, out, |pages, all| pages.stored_offsets(chunk, first, 0, all))? {
            out.iter_mut().for_each(|offset| *offset = offset.wrapping_add(shift));
            return Ok(());
        }
        self.stored_offsets(chunk, first, shift, out)
    }

    /// Fills `out` with the values of a chunk of numbers, from its `first` on.
    pub fn floats(&mut self, chunk: ChunkRef, first: usize, out: &mut [f64]) -> Result<()> {
        // A narrow chunk's suffix is always kept as offsets.
        if chunk.chunk.storage != Storage::Narrow
            && self.by_suffix(chunk, first, out, |pages, all| pages.stored_floats(chunk, first, all))?
        {
            return Ok(());
        }
        self.stored_floats(chunk, first, out)
    }

    /// Fills `out` from the chunk's suffix, which `decode` makes if it is not held. False if it is to have none.
    #[inline]
    fn by_suffix<T: Pod>(
        &mut self,
        chunk: ChunkRef,
        first: usize,
        out: &mut [T],
        decode: impl FnOnce(&mut PageReader, &mut [T]) -> Result<()>,
    ) -> Result<bool> {
        let Some((suffixes, place)) = self.suffix_of(chunk) else { return Ok(false) };
        if !suffixes.read(place, first, out) {
            let mut all = vec![T::zeroed(); chunk.chunk.count as usize - first];
            decode(self, &mut all)?;
            out.copy_from_slice(&all[..out.len()]);
            self.suffixes.iter().for_each(|suffixes| suffixes.keep(place, first, &all));
        }
        Ok(true)
    }

    fn stored_offsets(&mut self, chunk: ChunkRef, first: usize, shift: u32, out: &mut [u32]) -> Result<()> {
        let Chunk { values, packing, storage, .. } = *chunk.chunk;
        if storage == Storage::Constant {
            out.fill(shift);
        } else {
            let (open, bytes) = self.open(chunk, Storage::Narrow as usize, values)?;
            open.planes.read_integers(bytes, values.at as usize + first, packing.bits, shift, out);
        }
        Ok(())
    }

    fn stored_floats(&mut self, chunk: ChunkRef, first: usize, out: &mut [f64]) -> Result<()> {
        let Chunk { values, packing, storage, .. } = *chunk.chunk;
        let at = values.at as usize + first;
        match storage {
            Storage::Narrow => {
                let mut buffer = std::mem::take(&mut self.offsets);
                let offsets = grown(&mut buffer, out.len());
                self.offsets(chunk, first, 0, offsets)?;
                offsets_to_floats(offsets, packing, out);
                self.offsets = buffer;
            }
            Storage::Wide => {
                let integers = &self.open(chunk, storage as usize, values)?.0.integers[at..];
                wide_to_floats(integers, packing, out);
            }
            Storage::Double => {
                let (open, bytes) = self.open(chunk, storage as usize, values)?;
                open.planes.read_doubles(bytes, at, out);
            }
            Storage::Constant | Storage::Bytes => out.fill(packing.scale.to_float(packing.base)),
        }
        Ok(())
    }

    /// Decodes each value in `rows` of a chunk of histograms or exemplars.
    pub fn blobs<T>(
        &mut self,
        chunk: ChunkRef,
        rows: Range<usize>,
        decode: impl Fn(usize, &[u8]) -> Option<T>,
    ) -> Result<Vec<T>> {
        let slot = chunk.chunk.values;
        let blobs = &self.open(chunk, Storage::Bytes as usize, slot)?.0.blobs[slot.at as usize..];
        let decoded = rows.map(|row| decode(row, &blobs[row])).collect::<Option<_>>();
        decoded.ok_or_else(|| {
            StorageError::damaged(File::Samples.of(&self.parts[chunk.part].1.name), "malformed value")
        })
    }
}

#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl+bmi2", "x86_64+avx2+bmi2"))]
fn add_times(first: i64, step: i64, delays: &[u32], out: &mut Vec<Timestamp>) {
    let mut due = first - step;
    out.extend(delays.iter().map(|&delay| {
        due += step;
        Timestamp(due + i64::from(delay))
    }));
}

/// Parquet's PLAIN encoding of byte arrays.
fn split_blobs(mut plain: &[u8], count: usize, out: &mut Vec<Vec<u8>>) -> Option<()> {
    out.clear();
    for _ in 0..count {
        let length = u32::from_le_bytes(plain.split_off(..4)?.try_into().ok()?);
        out.push(plain.split_off(..length as usize)?.to_vec());
    }
    Some(())
}
