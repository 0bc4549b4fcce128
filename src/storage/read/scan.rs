//! Reads selected series one at a time, each merged from every part and head that holds it.
//!
//! Where a series' chunks follow one another in time, they are decoded straight into its columns,
//! as integers if they all are, and a clock equal to the last series' is not decoded again.
//! Anything else goes through `LooseSamples`.

use std::ops::Range;
use std::sync::Arc;

use luciola_model::{Histogram, STALE, TimeRange, Timestamp, is_stale};

use super::chunk_lists::{ChunkLists, SkippedDays};
use super::selection::{Origin, Selection, hidden_ranges};
use crate::Result;
use crate::head::stream::decode_exemplar;
use crate::part::chunk::{Schedule, Storage, Stream};
use crate::part::pages::{ChunkRef, PageReader};
use crate::part::suffixes::Suffixes;
use crate::series::decimal::Scale;
use crate::series::{LooseSamples, Packing, SeriesData, grown};

/// Pages are fetched about this many bytes at a time, which a core's own cache can hold.
const FETCH_BYTES: usize = 384 << 10;
const FETCH_SERIES: usize = 4096;
const ANNOUNCED_SERIES: usize = 1 << 16;
/// Bounds the lists of chunks that are held, where chunks have few bytes or none.
const MAX_WANTED_CHUNKS: usize = 1 << 15;

pub struct Scan {
    lists: ChunkLists,
    position: usize,
    fetched: usize,
    /// The positions whose pages a bucket was last asked to prefetch. When the scan reaches them, it
    /// asks for the next ones.
    announced: Range<usize>,
    decoder: Decoder,
}

struct Decoder {
    pages: PageReader,
    reads_floats: bool,
    series: SeriesData,
    loose: LooseSamples,
    /// The clocks behind `series.times`.
    clocks: Vec<ClockPlace>,
    /// For each of them, the rows inside the selection's range.
    rows: Vec<Range<usize>>,
    /// The floats that follow the chunks.
    tail_times: Vec<Timestamp>,
    tail_values: Vec<f64>,
    tail_integers: Vec<i64>,
}

/// Where a chunk's times are stored. Chunks with the same place have the same times.
#[derive(Clone, Copy, PartialEq)]
struct ClockPlace {
    part: usize,
    page_offset: u64,
    first_row: u32,
    count: u32,
    first_time: Timestamp,
    schedule: Option<Schedule>,
}

impl Scan {
    pub fn new(selection: Arc<Selection>, order: impl IntoIterator<Item = u32>) -> Scan {
        let mut pages = PageReader::new(selection.parts.clone());
        let parts = selection.parts.iter().map(|part| &*part.1);
        pages.suffixes =
            selection.suffix_cache.clone().map(|cache| Suffixes::new(cache, parts, selection.range.min));
        let decoder = Decoder {
            pages,
            reads_floats: true,
            series: SeriesData::default(),
            loose: LooseSamples::default(),
            clocks: vec![],
            rows: vec![],
            tail_times: vec![],
            tail_values: vec![],
            tail_integers: vec![],
        };
        Scan {
            lists: ChunkLists::new(selection, order.into_iter().collect()),
            position: 0,
            fetched: 0,
            announced: 0..0,
            decoder,
        }
    }

    /// With `false`, only the times of float samples are read, and their values are arbitrary.
    pub fn with_floats(mut self, are_wanted: bool) -> Scan {
        self.decoder.reads_floats = are_wanted;
        self
    }

    pub(super) fn skipping(mut self, skipped: Arc<SkippedDays>) -> Scan {
        self.lists.skipped = Some(skipped);
        self
    }

    /// The series that `next` is going to give.
    pub(super) fn upcoming(&self) -> Option<u32> {
        self.lists.order.get(self.position).copied()
    }

    pub fn bytes_read(&self) -> u64 {
        self.decoder.pages.bytes_read
    }

    /// The next series' number and samples, which may turn out to be none. The caller must leave
    /// `times` as it is.
    pub async fn next(&mut self) -> Result<Option<(u32, &mut SeriesData)>> {
        let Some(series) = self.upcoming() else { return Ok(None) };
        if self.position == self.fetched {
            // Boxed, since the future of `next` is made and moved for each series.
            Box::pin(self.fetch()).await?;
        }
        self.decoder.decode(&self.lists, self.position)?;
        self.position += 1;
        let samples = self.decoder.series.sample_count();
        self.lists.selection.sample_cap.iter().try_for_each(|cap| cap.add(samples))?;
        Ok(Some((series, &mut self.decoder.series)))
    }

    async fn fetch(&mut self) -> Result<()> {
        self.lists.forget_before(self.position);
        if self.position >= self.announced.start
            && let Some(bytes) = self.decoder.pages.read_ahead.take()
        {
            let first = self.announced.end.max(self.position);
            self.announced = first..self.want(first, ANNOUNCED_SERIES, bytes).await?;
            self.decoder.pages.announce();
        }
        self.decoder.pages.suffixes.iter_mut().for_each(Suffixes::release);
        self.fetched = self.want(self.position, FETCH_SERIES, FETCH_BYTES).await?;
        self.decoder.pages.fetch().await
    }

    /// Marks the pages of the series from `position` on for the next fetch, until either limit is
    /// reached. Returns the position at which it stopped.
    async fn want(&mut self, mut position: usize, series: usize, bytes: usize) -> Result<usize> {
        let (Decoder { pages, reads_floats, .. }, end) =
            (&mut self.decoder, self.lists.order.len().min(position + series));
        let mut chunks = 0;
        while position < end {
            if !self.lists.is_listed(position) {
                self.lists.list_more().await?;
            }
            self.lists.for_each(position, |chunk, _| {
                chunks += 1;
                pages.want(chunk, *reads_floats || chunk.chunk.stream != Stream::Float);
            });
            position += 1;
            if pages.wanted_bytes() >= bytes || chunks >= MAX_WANTED_CHUNKS {
                break;
            }
        }
        Ok(position)
    }
}

impl Decoder {
    fn decode(&mut self, lists: &ChunkLists, position: usize) -> Result<()> {
        let (selection, series) = (&*lists.selection, lists.order[position]);
        let range = selection.range;
        self.loose.clear();
        for piece in selection.pieces_of(series) {
            let Origin::Head { head, stripe, hidden } = &selection.origins[piece.origin as usize] else {
                continue;
            };
            match hidden_ranges(hidden, piece.series) {
                [] => stripe.samples.read().read_as_of(head.commit, piece.series, range.min, &mut self.loose),
                hidden => {
                    let mut all = LooseSamples::default();
                    stripe.samples.read().read_as_of(head.commit, piece.series, range.min, &mut all);
                    self.loose.add(all, |time| !hidden.iter().any(|gone| gone.contains(time)));
                }
            }
        }
        self.drop_unwanted_streams(selection);

        let (mut chunks, mut awkward) = (Vec::with_capacity(selection.pieces_of(series).len()), vec![]);
        lists.for_each(position, |chunk, hidden| {
            let is_whole = !hidden.iter().any(|gone| gone.overlaps(chunk.chunk.range.intersection(range)));
            match chunk.chunk.stream {
                Stream::Float if is_whole => chunks.push(chunk),
                _ => awkward.push((chunk, hidden)),
            }
        });
        awkward.into_iter().try_for_each(|(chunk, hidden)| self.loosen(chunk, range, hidden))?;
        self.loose.settle(range);

        chunks.sort_by_key(|chunk| chunk.chunk.range.min);
        let end = chunks.last().map(|last| last.chunk.range.max);
        let in_sequence = chunks.is_sorted_by(|a, b| a.chunk.range.max < b.chunk.range.min)
            && self.loose.floats.first().is_none_or(|first| Some(first.0) > end)
            && self.loose.histograms.first().is_none_or(|first| Some(first.0) > end);
        if !in_sequence {
            chunks.drain(..).try_for_each(|chunk| self.loosen(chunk, range, &[]))?;
            self.loose.settle(range);
        }

        self.split_tail(&chunks, range);
        self.decode_times(&chunks, range)?;
        if !self.reads_floats {
            self.series.packing = None;
            grown(&mut self.series.floats, self.series.times.len());
            return Ok(());
        }
        self.series.packing = self.common_packing(&chunks);
        match self.series.packing {
            Some(packing) => self.decode_integers(&chunks, packing),
            None => self.decode_floats(&chunks),
        }
    }

    fn drop_unwanted_streams(&mut self, selection: &Selection) {
        let unwanted = |stream| !selection.streams.includes(stream);
        if unwanted(Stream::Float) {
            self.loose.floats.clear();
            self.loose.histograms.clear();
        }
        if unwanted(Stream::Start) {
            self.loose.starts.clear();
        }
        if unwanted(Stream::Exemplar) {
            self.loose.exemplars.clear();
        }
    }

    /// Adds a chunk to the loose samples.
    fn loosen(&mut self, chunk: ChunkRef, range: TimeRange, hidden: &[TimeRange]) -> Result<()> {
        let mut times = vec![];
        let rows = self.pages.times(chunk, range, &mut times)?;
        let first = rows.start;
        let kept = |time: Timestamp| !hidden.iter().any(|gone| gone.contains(time));
        let loose = &mut self.loose;
        match chunk.chunk.stream {
            Stream::Histogram => {
                let decoded = self
                    .pages
                    .blobs(chunk, rows, |row, blob| Some((times[row - first], Histogram::decode(blob)?)))?;
                loose.histograms.extend(decoded.into_iter().filter(|sample| kept(sample.0)));
            }
            Stream::Exemplar => {
                let decoded =
                    self.pages.blobs(chunk, rows, |row, blob| decode_exemplar(times[row - first], blob))?;
                loose.exemplars.extend(decoded.into_iter().filter(|exemplar| kept(exemplar.time)));
            }
            stream => {
                let values = grown(&mut self.series.floats, rows.len());
                match self.reads_floats || stream != Stream::Float {
                    true => self.pages.floats(chunk, rows.start, values)?,
                    false => values.fill(0.0),
                }
                let markers = chunk.table.stale_of(chunk.chunk).iter().map(|&time| (time, STALE));
                let samples = times.iter().copied().zip(values.iter().copied()).chain(markers);
                let samples = samples.filter(|sample| kept(sample.0));
                match stream {
                    Stream::Start => {
                        loose.starts.extend(samples.map(|(time, start)| (time, Timestamp(start as i64))))
                    }
                    _ => loose.floats.extend(samples),
                }
            }
        }
        Ok(())
    }

    /// Moves all but the float samples into the series, and the loose floats into the tail.
    fn split_tail(&mut self, chunks: &[ChunkRef], range: TimeRange) {
        let (series, loose) = (&mut self.series, &mut self.loose);
        std::mem::swap(&mut series.histograms, &mut loose.histograms);
        std::mem::swap(&mut series.starts, &mut loose.starts);
        std::mem::swap(&mut series.exemplars, &mut loose.exemplars);
        series.stale.clear();
        let markers = chunks.iter().flat_map(|chunk| chunk.table.stale_of(chunk.chunk));
        series.stale.extend(markers.filter(|&&time| range.contains(time)));
        if loose.floats.iter().any(|sample| is_stale(sample.1)) {
            series
                .stale
                .extend(loose.floats.extract_if(.., |sample| is_stale(sample.1)).map(|sample| sample.0));
        }
        self.tail_times.clear();
        self.tail_times.extend(loose.floats.iter().map(|sample| sample.0));
        self.tail_values.clear();
        self.tail_values.extend(loose.floats.iter().map(|sample| sample.1));
    }

    fn decode_times(&mut self, chunks: &[ChunkRef], range: TimeRange) -> Result<()> {
        let clocks = chunks.iter().map(|c| ClockPlace {
            part: c.part,
            page_offset: c.table.page(c.chunk.clock).offset,
            first_row: c.chunk.clock.at,
            count: c.chunk.count,
            first_time: c.chunk.range.min,
            schedule: c.chunk.schedule,
        });
        let times = &mut self.series.times;
        let same_chunks = clocks.clone().eq(self.clocks.iter().copied());
        if !same_chunks {
            self.clocks.clear();
            self.rows.clear();
            times.clear();
            for &chunk in chunks {
                self.rows.push(self.pages.times(chunk, range, times)?);
            }
            self.clocks.extend(clocks);
        }
        let in_chunks = self.rows.iter().map(Range::len).sum();
        if !same_chunks || times[in_chunks..] != self.tail_times {
            times.truncate(in_chunks);
            times.extend_from_slice(&self.tail_times);
            self.series.clock.0 += 1;
        }
        Ok(())
    }

    /// One packing that holds every value, if there is one and it is worth finding.
    fn common_packing(&mut self, chunks: &[ChunkRef]) -> Option<Packing> {
        let filled = chunks.iter().map(|chunk| chunk.chunk).filter(|chunk| chunk.count > 0);
        let all_small =
            filled.clone().all(|chunk| matches!(chunk.storage, Storage::Narrow | Storage::Constant));
        if !all_small || self.tail_values.len() * 3 > self.series.times.len() {
            return None;
        }
        let tail_scale = Scale::fit(&self.tail_values, &mut self.tail_integers)?;
        let scale = filled.clone().map(|chunk| chunk.packing.scale).max()?.max(tail_scale);
        let (mut least, mut greatest) = (i64::MAX, i64::MIN);
        for chunk in filled {
            let bounds = chunk.packing.bounds_at(scale)?;
            (least, greatest) = (least.min(bounds.0), greatest.max(bounds.1));
        }
        for integer in &mut self.tail_integers {
            *integer = integer.checked_mul(tail_scale.factor_to(scale))?;
            (least, greatest) = (least.min(*integer), greatest.max(*integer));
        }
        Packing::spanning(least, greatest, scale)
    }

    fn decode_integers(&mut self, chunks: &[ChunkRef], packing: Packing) -> Result<()> {
        let mut rest = grown(&mut self.series.offsets, self.series.times.len());
        for (&chunk, rows) in chunks.iter().zip(&self.rows).filter(|pair| !pair.1.is_empty()) {
            let out;
            (out, rest) = rest.split_at_mut(rows.len());
            let factor = chunk.chunk.packing.scale.factor_to(packing.scale);
            let shift = (chunk.chunk.packing.base * factor - packing.base) as u32;
            if factor == 1 {
                self.pages.offsets(chunk, rows.start, shift, out)?;
            } else {
                self.pages.offsets(chunk, rows.start, 0, out)?;
                out.iter_mut().for_each(|offset| *offset = *offset * factor as u32 + shift);
            }
        }
        rest.iter_mut()
            .zip(&self.tail_integers)
            .for_each(|(out, integer)| *out = (integer - packing.base) as u32);
        Ok(())
    }

    fn decode_floats(&mut self, chunks: &[ChunkRef]) -> Result<()> {
        let mut rest = grown(&mut self.series.floats, self.series.times.len());
        for (&chunk, rows) in chunks.iter().zip(&self.rows).filter(|pair| !pair.1.is_empty()) {
            let out;
            (out, rest) = rest.split_at_mut(rows.len());
            self.pages.floats(chunk, rows.start, out)?;
        }
        rest.copy_from_slice(&self.tail_values);
        Ok(())
    }
}
