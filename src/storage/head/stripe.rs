//! Up to `MAX_SERIES` series of a head: their labels, and their samples.

use std::sync::Arc;

use foldhash::HashMap;
use luciola_model::{Extra, Matcher, TimeRange, Timestamp};
use parking_lot::{Mutex, RwLock};

use super::isolation::UndoLog;
use super::stream::{self, StreamWriter};
use super::{Totals, blocks};
use crate::series::LooseSamples;
use crate::series::index::{LabelIndex, LocalId};
use crate::series::order::SeriesOrder;

pub struct Stripe {
    pub(super) labels: Arc<StripeLabels>,
    /// Guards the samples. One thread writes to them, and no other lock is taken under it.
    pub samples: RwLock<Samples>,
}

/// Successive heads share it. Each lock guards only its own field.
#[derive(Default)]
pub(super) struct StripeLabels {
    /// A reader takes a reference. The writer then adds to a copy, and so never waits.
    pub index: Mutex<Arc<LabelIndex>>,
    sorted: Mutex<Arc<[u16]>>,
}

#[derive(Default)]
pub struct Samples {
    /// It ends at the last series that has anything in this head.
    series: Vec<HeadSeries>,
    /// The time of its first float, which all its series start from.
    near: Option<Timestamp>,
    /// Few series have any, so they stay out of `HeadSeries`.
    extras: HashMap<LocalId, Vec<u8>>,
    pub(super) undo: UndoLog,
}

struct HeadSeries {
    floats: Vec<u8>,
    /// Of its floats and histograms.
    range: TimeRange,
}

impl Stripe {
    /// It also has series with nothing in this head.
    pub fn index(&self) -> Arc<LabelIndex> {
        self.labels.index.lock().clone()
    }

    /// The index, and its series in the store's order. The next head's flush need not sort them again.
    pub fn sorted(&self, order: &SeriesOrder) -> (Arc<LabelIndex>, Arc<[u16]>) {
        let (index, known) = (self.index(), self.labels.sorted.lock().clone());
        if known.len() == index.len() {
            return (index, known);
        }
        let (mut sorted, mut reader) = (Vec::from_iter(0..index.len() as u16), index.reader());
        sorted.sort_by_cached_key(|&series| order.key(reader.read(&index, series.into())));
        let sorted = Arc::<[u16]>::from(sorted);
        *self.labels.sorted.lock() = sorted.clone();
        (index, sorted)
    }

    /// From the first to the last sample of the series that pass any selector.
    pub fn range_of(&self, selectors: &[Vec<Matcher>]) -> TimeRange {
        let (series, samples) = (self.index().matching_any(selectors), self.samples.read());
        series.into_iter().fold(TimeRange::EMPTY, |all, series| all.union(samples.range(series)))
    }
}

impl Samples {
    #[inline]
    pub(super) fn append(
        &mut self,
        id: LocalId,
        floats: &[(Timestamp, f64)],
        extras: &[Extra],
        (writer, encoded): (&mut StreamWriter, &mut Vec<u8>),
        totals: &mut Totals,
    ) {
        if id as usize >= self.series.len() {
            totals.series_bytes += (id as usize + 1 - self.series.len()) * size_of::<HeadSeries>();
            self.series
                .resize_with(id as usize + 1, || HeadSeries { floats: vec![], range: TimeRange::EMPTY });
        }
        let series = &mut self.series[id as usize];
        self.undo.note(id, || (series.floats.len(), self.extras.get(&id).map_or(0, Vec::len)));
        self.near = self.near.or(floats.first().map(|first| first.0));
        let (length, capacity) = (series.floats.len(), series.floats.capacity());
        blocks::write(floats, (self.near.unwrap_or_default(), length), (writer, &mut series.range), encoded);
        if length + encoded.len() > capacity {
            // Doubling would leave a quarter of the head unused.
            let wanted = (length + encoded.len()).max(length + length / 4).next_multiple_of(16);
            series.floats.reserve_exact(wanted - length);
            totals.sample_bytes += wanted - capacity;
        }
        match encoded.len() {
            // One sample's few bytes are not worth a call of `memcpy`.
            ..8 => encoded.iter().for_each(|&byte| series.floats.push(byte)),
            _ => series.floats.extend_from_slice(encoded),
        }
        totals.samples += floats.len() as u64;
        for extra in extras {
            let bytes = self.extras.entry(id).or_default();
            let capacity = bytes.capacity();
            stream::write_extra(bytes, extra);
            totals.sample_bytes += bytes.capacity() - capacity;
            totals.range.include(extra.time());
            if let Extra::Histogram(time, _) = extra {
                series.range.include(*time);
                totals.samples += 1;
            }
        }
        totals.range = totals.range.union(series.range);
    }

    /// Adds all that the series holds to `out`.
    pub fn read(&self, id: LocalId, out: &mut LooseSamples) {
        self.read_as_of(u64::MAX, id, Timestamp::MIN, out);
    }

    /// As `read`, without what came after a pinned commit. It may leave out floats before `from`.
    pub fn read_as_of(&self, commit: u64, id: LocalId, from: Timestamp, out: &mut LooseSamples) {
        let Some(HeadSeries { floats, .. }) = self.series.get(id as usize) else { return };
        let extras = self.extras.get(&id);
        let lengths =
            self.undo.lengths_after(commit, id).unwrap_or((floats.len(), extras.map_or(0, Vec::len)));
        blocks::read(&floats[..lengths.0], self.near.unwrap_or_default(), from, &mut out.floats);
        if let Some(mut input) = extras.map(|extras| &extras[..lengths.1]) {
            while let Some(extra) = stream::read_extra(&mut input) {
                out.push(extra);
            }
        }
    }

    #[inline]
    pub fn range(&self, id: LocalId) -> TimeRange {
        self.series.get(id as usize).map_or(TimeRange::EMPTY, |series| series.range)
    }

    #[inline]
    pub fn has_extras(&self, id: LocalId) -> bool {
        self.extras.contains_key(&id)
    }

    /// Whether it may hold anything of the series in `range`.
    pub fn may_have(&self, id: LocalId, range: TimeRange) -> bool {
        self.range(id).overlaps(range) || self.has_extras(id)
    }

    /// A rough count of the series' samples, for sharing out work.
    #[inline]
    pub fn weight(&self, id: LocalId) -> u64 {
        let floats = self.series.get(id as usize).map_or(0, |series| series.floats.len());
        (floats + self.extras.get(&id).map_or(0, Vec::len)) as u64 / 3
    }
}
