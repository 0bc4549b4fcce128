//! Which series a read touches, and where each has samples. Labels play no part from here on.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use luciola_model::{Interval, TimeRange};

use super::digests::DigestOrigin;
use super::limits::SampleCap;
use crate::head::{PinnedHead, Stripe};
use crate::objects::Objects;
use crate::part::chunk::{Chunk, ChunkTable, Stream};
use crate::part::{IndexCache, Part};
use crate::series::index::LocalId;

/// What a read wants of each series.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Streams {
    Samples,
    SamplesAndStarts,
    Exemplars,
    All,
}

impl Streams {
    pub(crate) fn includes(self, stream: Stream) -> bool {
        match (self, stream) {
            (Streams::All, _) | (Streams::Exemplars, Stream::Exemplar) => true,
            (Streams::Exemplars, _) | (_, Stream::Exemplar) => false,
            (streams, Stream::Start) => streams == Streams::SamplesAndStarts,
            _ => true,
        }
    }
}

/// For series of one origin, the times at which they are deleted, expired or outside the reader's scope.
pub(crate) type Hidden = HashMap<LocalId, Vec<TimeRange>>;

/// A place that holds samples: one row group of a part, one group of a digest, or one stripe of a head.
#[derive(Clone)]
pub(crate) enum Origin {
    Group { objects: Arc<Objects>, part: Arc<Part>, chunks: Arc<ChunkTable>, hidden: Arc<Hidden> },
    Digest { digest: Arc<DigestOrigin>, hidden: Arc<Hidden> },
    Head { head: Arc<PinnedHead>, stripe: Arc<Stripe>, hidden: Arc<Hidden> },
}

impl Origin {
    /// The bytes that a read keeps in memory, even if the cache lets go of them. The reads that hold one table at
    /// the same time share its cost.
    pub fn memory(&self) -> usize {
        const BYTES_PER_HIDDEN_SERIES: usize = 96;
        let chunks = match self {
            Origin::Group { chunks, .. } => chunks.memory() / (Arc::strong_count(chunks) - 1).max(1),
            Origin::Digest { digest, .. } => digest.memory(),
            Origin::Head { .. } => 0,
        };
        chunks + self.hidden().len() * BYTES_PER_HIDDEN_SERIES
    }

    /// A copy with only these series, numbered from zero, if they are a small part of a group. A read of one GPU's
    /// year then does not keep each day's table of all GPUs.
    pub fn excerpt(&self, series: impl ExactSizeIterator<Item = LocalId> + Clone) -> Option<Origin> {
        const SMALL_PART: usize = 8;
        let Origin::Group { objects, part, chunks, hidden } = self else { return None };
        (series.len() * SMALL_PART <= chunks.starts.len()).then(|| {
            let hidden =
                (0..).zip(series.clone()).filter_map(|(new, old)| Some((new, hidden.get(&old)?.clone())));
            let (hidden, chunks) = (Arc::new(hidden.collect()), Arc::new(chunks.excerpt(series)));
            Origin::Group { objects: objects.clone(), part: part.clone(), chunks, hidden }
        })
    }

    /// Equal for the origins of one part, digest or head, while they last.
    pub fn source(&self) -> usize {
        match self {
            Origin::Group { part, .. } => Arc::as_ptr(part).addr(),
            Origin::Digest { digest, .. } => Arc::as_ptr(&digest.read).addr(),
            Origin::Head { head, .. } => Arc::as_ptr(head).addr(),
        }
    }

    #[inline]
    pub fn hidden(&self) -> &Hidden {
        let (Origin::Group { hidden, .. } | Origin::Digest { hidden, .. } | Origin::Head { hidden, .. }) =
            self;
        hidden
    }

    /// Times that hold all that a reader sees of a series here, and perhaps more.
    pub fn times_of(&self, series: LocalId) -> TimeRange {
        let stored = match self {
            Origin::Head { stripe, .. } => stripe.samples.read().range(series),
            Origin::Digest { digest, .. } => {
                digest.stretches_of(series).fold(TimeRange::EMPTY, TimeRange::union)
            }
            Origin::Group { chunks, .. } => {
                chunks.of(series).iter().fold(TimeRange::EMPTY, |all, chunk| all.union(chunk.range))
            }
        };
        visible_within(stored, hidden_ranges(self.hidden(), series))
    }
}

/// What one origin holds of one series.
#[derive(Clone, Copy, Default)]
pub(crate) struct Piece {
    pub origin: u32,
    pub series: LocalId,
}

/// Series are numbered from zero, roughly in the order of the files.
pub struct Selection {
    pub(crate) range: TimeRange,
    pub(crate) streams: Streams,
    pub(crate) origins: Vec<Origin>,
    /// Each with the objects of its workspace.
    pub(crate) parts: Vec<(Arc<Objects>, Arc<Part>)>,
    /// For each origin in files, the place in `parts` of its first part.
    pub(crate) part_numbers: Vec<usize>,
    pub(super) pieces: Vec<Piece>,
    /// Where each series' pieces start.
    pub(super) starts: Vec<usize>,
    weights: Vec<u64>,
    pub(crate) sample_cap: Option<Arc<SampleCap>>,
    /// Set where scans keep the suffixes of chunks.
    pub(crate) suffix_cache: Option<Arc<IndexCache>>,
}

#[derive(Default)]
pub(crate) struct SelectionBuilder {
    origins: Vec<Origin>,
    pieces: Vec<(u32, Piece)>,
    weights: Vec<u64>,
}

/// Room that is never used is never resident, while each doubling of a year's list would copy and fault it in again.
pub(super) fn make_room<T>(list: &mut Vec<T>, more: usize) {
    if list.capacity() - list.len() < more {
        list.reserve(more + 7 * list.len());
    }
}

impl SelectionBuilder {
    pub fn make_room(&mut self, pieces: usize) {
        make_room(&mut self.pieces, pieces);
        make_room(&mut self.weights, pieces);
    }

    pub fn add_origin(&mut self, origin: Origin) -> u32 {
        self.origins.push(origin);
        self.origins.len() as u32 - 1
    }

    /// `series` is a number given before, or the next one. `weight` is roughly a count of samples.
    #[inline]
    pub fn add(&mut self, series: u32, piece: Piece, weight: u64) {
        const COST_OF_A_PIECE: u64 = 100;
        if series as usize == self.weights.len() {
            self.weights.push(0);
        }
        self.weights[series as usize] += weight + COST_OF_A_PIECE;
        self.pieces.push((series, piece));
    }

    pub fn finish(self, range: TimeRange, streams: Streams) -> Selection {
        // A counting sort by series, which keeps the pieces of each in the order they came.
        let mut starts = vec![0; self.weights.len() + 1];
        self.pieces.iter().for_each(|piece| starts[piece.0 as usize] += 1);
        (1..starts.len()).for_each(|i| starts[i] += starts[i - 1]);
        let mut pieces = vec![Piece::default(); self.pieces.len()];
        for &(series, piece) in self.pieces.iter().rev() {
            starts[series as usize] -= 1;
            pieces[starts[series as usize]] = piece;
        }

        let (mut parts, mut numbers) = (vec![], HashMap::default());
        let part_numbers = self.origins.iter().map(|origin| {
            let (objects, own) = match origin {
                Origin::Group { objects, part, .. } => (objects, std::slice::from_ref(part)),
                Origin::Digest { digest, .. } => (&digest.read.objects, &digest.read.parts[..]),
                Origin::Head { .. } => return 0,
            };
            *numbers.entry(origin.source()).or_insert_with(|| {
                parts.extend(own.iter().map(|part| (objects.clone(), part.clone())));
                parts.len() - own.len()
            })
        });
        let part_numbers = part_numbers.collect();
        let SelectionBuilder { origins, weights, .. } = self;
        let (sample_cap, suffix_cache) = (None, None);
        Selection {
            range,
            streams,
            origins,
            parts,
            part_numbers,
            pieces,
            starts,
            weights,
            sample_cap,
            suffix_cache,
        }
    }
}

impl Selection {
    pub(crate) fn capped(self, sample_cap: Option<Arc<SampleCap>>) -> Selection {
        Selection { sample_cap, ..self }
    }

    pub fn part_count(&self) -> usize {
        self.parts.len()
    }

    /// Roughly how many samples a scan goes through.
    pub fn weight(&self) -> u64 {
        self.weights.iter().sum()
    }

    /// What is known of a series without reading it: times that hold all its samples in the range, and
    /// perhaps more, and roughly how many samples it has there.
    pub fn outline(&self, series: u32) -> (TimeRange, u64) {
        let pieces = self.pieces_of(series).iter();
        let times = pieces.map(|piece| self.origins[piece.origin as usize].times_of(piece.series));
        let times = times.filter(|times| !times.is_empty()).fold(TimeRange::EMPTY, TimeRange::union);
        (times.intersection(self.range), self.weights[series as usize])
    }

    /// Cuts the series into ranges whose work is roughly in the proportions of `shares`.
    pub fn split(&self, shares: &[u64]) -> Vec<Range<u32>> {
        let (total, all_shares) = (self.weight(), shares.iter().sum::<u64>());
        let (mut done, mut shared, mut end) = (0, 0, 0);
        let next_range = |share: &u64| {
            let start = end;
            shared += share;
            while end < self.weights.len() && done * all_shares < total * shared {
                done += self.weights[end];
                end += 1;
            }
            start as u32..end as u32
        };
        shares.iter().map(next_range).collect()
    }

    /// The bytes that stay in memory for as long as this does.
    pub fn memory(&self) -> usize {
        self.origins.iter().map(Origin::memory).sum::<usize>()
            + size_of_val(&self.pieces[..])
            + 16 * self.weights.len()
    }

    #[inline]
    pub(crate) fn pieces_of(&self, series: u32) -> &[Piece] {
        &self.pieces[self.starts[series as usize]..self.starts[series as usize + 1]]
    }
}

/// Whether a read of `range` and `streams` has anything to find in the chunk.
#[inline]
pub(crate) fn is_wanted(chunk: &Chunk, range: TimeRange, streams: Streams, hidden: &[TimeRange]) -> bool {
    streams.includes(chunk.stream) && !visible_within(chunk.range.intersection(range), hidden).is_empty()
}

/// `range`, less what is hidden at either end.
#[inline]
pub(crate) fn visible_within(mut range: TimeRange, hidden: &[TimeRange]) -> TimeRange {
    while !range.is_empty()
        && let Some(gone) = hidden.iter().find(|gone| gone.contains(range.min) || gone.contains(range.max))
    {
        range = match (gone.contains(range.min), gone.contains(range.max)) {
            (true, true) => TimeRange::EMPTY,
            (true, false) => TimeRange::new(gone.max + Interval(1), range.max),
            (false, _) => TimeRange::new(range.min, gone.min - Interval(1)),
        };
    }
    range
}

#[inline]
pub(crate) fn hidden_ranges(hidden: &Hidden, series: LocalId) -> &[TimeRange] {
    if hidden.is_empty() {
        return &[];
    }
    hidden.get(&series).map_or(&[], Vec::as_slice)
}
