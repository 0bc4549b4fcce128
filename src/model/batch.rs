//! The one shape that every wire format is decoded into.

use serde::{Deserialize, Serialize};

use crate::labels::LabelsList;
use crate::{Exemplar, Fingerprint, Histogram, LabelsRef, Metadata, Timestamp};

/// Checked samples on their way to the store. A series may appear several times, and its samples
/// in any order.
#[derive(Default)]
pub struct WriteBatch {
    labels: LabelsList,
    series: Vec<SeriesStart>,
    floats: Vec<(Timestamp, f64)>,
    extras: Vec<Extra>,
    pub metadata: Vec<Metadata>,
}

struct SeriesStart {
    fingerprint: Fingerprint,
    floats: usize,
    extras: usize,
}

/// Whatever a series carries that is not a float sample.
#[derive(Clone, Debug, PartialEq)]
pub enum Extra {
    /// This is never a stale marker: a stale histogram is written as the float `STALE`.
    Histogram(Timestamp, Box<Histogram>),
    /// The start time of the sample at `time`: when its counter was zero.
    Start {
        time: Timestamp,
        start: Timestamp,
    },
    Exemplar(Exemplar),
}

impl Extra {
    pub fn time(&self) -> Timestamp {
        match self {
            Extra::Histogram(time, _) | Extra::Start { time, .. } => *time,
            Extra::Exemplar(exemplar) => exemplar.time,
        }
    }
}

pub struct BatchSeries<'a> {
    pub labels: LabelsRef<'a>,
    pub fingerprint: Fingerprint,
    pub floats: &'a [(Timestamp, f64)],
    pub extras: &'a [Extra],
}

/// The samples, histograms and exemplars in a batch or a part of one, counted as remote write 2.0 reports
/// them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub samples: u64,
    pub histograms: u64,
    pub exemplars: u64,
}

impl Counts {
    pub fn of(series: &BatchSeries) -> Counts {
        let count = |is: fn(&&Extra) -> bool| series.extras.iter().filter(is).count() as u64;
        Counts {
            samples: series.floats.len() as u64,
            histograms: count(|extra| matches!(extra, Extra::Histogram(..))),
            exemplars: count(|extra| matches!(extra, Extra::Exemplar(_))),
        }
    }

    pub fn add(&mut self, other: Counts) {
        self.samples += other.samples;
        self.histograms += other.histograms;
        self.exemplars += other.exemplars;
    }

    /// Subtracts `other`, stopping at zero. The two may disagree on a stale histogram, which is sent as a
    /// histogram and held as a float.
    pub fn remove(&mut self, other: Counts) {
        let stale = other.samples.saturating_sub(self.samples);
        self.samples = self.samples.saturating_sub(other.samples);
        self.histograms = self.histograms.saturating_sub(other.histograms + stale);
        self.exemplars = self.exemplars.saturating_sub(other.exemplars);
    }
}

impl WriteBatch {
    /// Makes room for `times` as much again as it holds.
    pub fn reserve_alike(&mut self, times: usize) {
        self.labels.reserve(self.labels.memory() * times);
        self.series.reserve(self.series.len() * times);
        self.floats.reserve(self.floats.len() * times);
    }

    /// Opens the series that the next samples belong to.
    pub fn begin_series(&mut self, labels: LabelsRef) {
        self.labels.push(labels);
        let (floats, extras) = (self.floats.len(), self.extras.len());
        self.series.push(SeriesStart { fingerprint: labels.fingerprint(), floats, extras });
    }

    #[inline]
    pub fn push_float(&mut self, time: Timestamp, value: f64) {
        self.floats.push((time, value));
    }

    pub fn push_extra(&mut self, extra: Extra) {
        self.extras.push(extra);
    }

    /// Adds, under `labels`, what another batch's series has at the times that pass `keep`.
    pub fn push_series(
        &mut self,
        labels: LabelsRef,
        series: &BatchSeries,
        mut keep: impl FnMut(Timestamp) -> bool,
    ) {
        self.begin_series(labels);
        self.floats.extend(series.floats.iter().filter(|sample| keep(sample.0)));
        self.extras.extend(series.extras.iter().filter(|extra| keep(extra.time())).cloned());
    }

    /// The series that hold anything.
    #[inline]
    pub fn series(&self) -> impl Iterator<Item = BatchSeries<'_>> {
        let all = self.series.iter().enumerate().map(
            #[inline(always)]
            |(i, start)| {
                let next = self.series.get(i + 1);
                BatchSeries {
                    labels: self.labels.get(i),
                    fingerprint: start.fingerprint,
                    floats: &self.floats[start.floats..next.map_or(self.floats.len(), |next| next.floats)],
                    extras: &self.extras[start.extras..next.map_or(self.extras.len(), |next| next.extras)],
                }
            },
        );
        all.filter(|series| !series.floats.is_empty() || !series.extras.is_empty())
    }

    pub fn is_empty(&self) -> bool {
        self.floats.is_empty() && self.extras.is_empty() && self.metadata.is_empty()
    }

    /// Roughly the bytes that it holds, by which a write is admitted or refused.
    pub fn memory(&self) -> usize {
        const BYTES_PER_EXTRA: usize = 256;
        self.labels.memory()
            + size_of_val(self.series.as_slice())
            + size_of_val(self.floats.as_slice())
            + self.extras.len() * BYTES_PER_EXTRA
    }
}
