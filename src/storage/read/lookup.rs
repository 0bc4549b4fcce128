//! Reads that need no query engine: labels and series from the index alone, and raw samples.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Arc;

use foldhash::HashSet;
use luciola_model::{Day, Exemplar, Histogram, Interval, Labels, Matcher, STALE, TimeRange, Timestamp};

use super::projection::{Projection, Projector};
use super::scan::Scan;
use super::search::{Found, LabelNames, Search};
use super::selection::Streams;
use super::snapshot::Snapshot;
use crate::{Result, StorageError};

/// A file's series are taken whole up to this many, so that a short list cut by a limit has the first in order.
const SORTED_WHOLE: usize = 1000;

pub struct Cardinality {
    pub series: u64,
    pub range: TimeRange,
    /// Name, value, and the number of series that carry the pair.
    pub pairs: Vec<(String, String, u64)>,
}

/// Both lists are in time order and share no time. `floats` includes stale markers.
pub struct RawSeries {
    pub labels: Labels,
    pub floats: Vec<(Timestamp, f64)>,
    pub histograms: Vec<(Timestamp, Histogram)>,
}

pub struct RawReader {
    labels: Vec<Labels>,
    scan: Scan,
}

/// No selector at all means every series. Results are sorted.
impl Snapshot {
    pub async fn series(&self, selectors: &[Vec<Matcher>], range: TimeRange) -> Result<Vec<Labels>> {
        self.some_series(selectors, range, usize::MAX).await
    }

    /// As `series`, but the search ends once it has found `enough`.
    pub async fn some_series(
        &self,
        selectors: &[Vec<Matcher>],
        range: TimeRange,
        enough: usize,
    ) -> Result<Vec<Labels>> {
        /// In the list, in the set of those seen, and around its allocation.
        const BYTES_PER_SERIES: usize = 96;
        let (mut all, mut seen, mut spend, mut outcome) =
            (vec![], HashSet::default(), self.label_allowance(), Ok(()));
        let add = |found: Found| {
            let mut projector = Projector::new(&found.index, &Projection::All, found.workspace);
            for series in found.series.iter().filter(|series| seen.insert(series.identity)) {
                let (labels, bytes) = projector.labels(series.id);
                all.push(labels);
                outcome = spend(BYTES_PER_SERIES + bytes);
                if outcome.is_err() || all.len() > enough.saturating_mul(2).max(SORTED_WHOLE) {
                    break;
                }
            }
            if outcome.is_ok() && all.len() < enough {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        };
        self.for_labels().find_until(Search::new(selectors, range), add).await?;
        all.sort_unstable();
        all.truncate(enough);
        outcome.map(|()| all)
    }

    /// Any one series, with a day on which it may have samples in `range`.
    pub async fn any_series(
        &self,
        selectors: &[Vec<Matcher>],
        range: TimeRange,
    ) -> Result<Option<(Labels, Day)>> {
        let mut first = None;
        let take = |found: Found| {
            let id = found.series[0].id;
            let labels = Projector::new(&found.index, &Projection::All, found.workspace).labels(id).0;
            first = Some((labels, found.origin.times_of(id).intersection(range).min.day()));
            ControlFlow::Break(())
        };
        self.for_labels()
            .find_until(Search::new(selectors, range).only_for(&Projection::All), take)
            .await
            .map(|()| first)
    }

    pub async fn label_names(&self, selectors: &[Vec<Matcher>], range: TimeRange) -> Result<Vec<String>> {
        let of_digests = LabelNames::default();
        let search =
            Search { names: Some(&of_digests), ..Search::new(selectors, range).only_for(&Projection::All) };
        let mut names = self.distinct(search, |name, _| name).await?;
        names.extend(of_digests.lock().drain());
        Ok(names.into_iter().collect())
    }

    pub async fn label_values(
        &self,
        name: &str,
        selectors: &[Vec<Matcher>],
        range: TimeRange,
    ) -> Result<Vec<String>> {
        let only = Projection::Only(vec![name.to_owned()]);
        let values = self.distinct(Search::new(selectors, range).only_for(&only), |_, value| value).await?;
        Ok(values.into_iter().collect())
    }

    /// The texts that `pick` takes from those of the search's labels that are in use.
    async fn distinct(
        &self,
        search: Search<'_>,
        pick: impl for<'a> Fn(&'a str, &'a str) -> &'a str + Sync,
    ) -> Result<BTreeSet<String>> {
        const BYTES_PER_TEXT: usize = 64;
        let (mut texts, mut spend, mut outcome) = (HashSet::default(), self.label_allowance(), Ok(()));
        let add = |found: Found| {
            found.count_labels(
                found.series.iter().map(|series| series.id),
                search.labels,
                |name, value, _| {
                    let text = pick(name, value);
                    if outcome.is_ok() && !texts.contains(text) {
                        outcome = spend(text.len() + BYTES_PER_TEXT);
                        texts.insert(text.to_owned());
                    }
                },
            )
        };
        self.for_labels().find(search, add).await?;
        outcome.map(|()| BTreeSet::from_iter(texts))
    }

    /// Counts the series of the newest two hours of data.
    pub async fn cardinality(&self) -> Result<Cardinality> {
        const BYTES_PER_IDENTITY: usize = 32;
        const BYTES_PER_PAIR: usize = 200;
        let labels = self.for_labels().without_digests();
        let newest = labels.newest_times().await?;
        let since = newest.max - Interval::HOUR.times(2);
        let has_older = labels.has_series(&[], TimeRange::new(Timestamp::MIN, since)).await?;
        let mut range = TimeRange::new(since, newest.max);
        if !has_older {
            range.min = labels.times_within(range).await?.min;
        }
        let (mut seen, mut counts, mut outcome) = (HashSet::default(), BTreeMap::new(), Ok(()));
        let add = |found: Found| {
            let before = (seen.len(), counts.len());
            let unseen = found.series.iter().filter(|series| seen.insert(series.identity));
            found.count_labels(unseen.map(|series| series.id), &Projection::All, |name, value, count| {
                *counts.entry((name.to_owned(), value.to_owned())).or_insert(0) += count;
            });
            outcome = self.spend(
                (seen.len() - before.0) * BYTES_PER_IDENTITY + (counts.len() - before.1) * BYTES_PER_PAIR,
            );
            if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        labels.find_until(Search::new(&[], range), add).await?;
        outcome?;
        let pairs = counts.into_iter().map(|((name, value), count)| (name, value, count)).collect();
        Ok(Cardinality { series: seen.len() as u64, range, pairs })
    }

    /// Times that end with the newest sample. It goes back a part at a time, so as to read few indexes.
    async fn newest_times(&self) -> Result<TimeRange> {
        let ends = self.members().flat_map(|member| &member.contents.parts).map(|part| part.range.max);
        let mut until = Timestamp::MAX;
        for from in BTreeSet::from_iter(ends.chain([Timestamp::MIN])).into_iter().rev() {
            let times = self.times_within(TimeRange::new(from, until)).await?;
            if !times.is_empty() {
                return Ok(times);
            }
            until = from;
        }
        Ok(TimeRange::EMPTY)
    }

    /// From the first to the last time in `range` at which some series may have a sample.
    async fn times_within(&self, range: TimeRange) -> Result<TimeRange> {
        let mut all = TimeRange::EMPTY;
        let add = |found: Found| {
            let times =
                found.series.iter().map(|series| found.origin.times_of(series.id).intersection(range));
            all = times.fold(all, TimeRange::union);
        };
        self.find(Search::new(&[], range), add).await.map(|()| all)
    }

    /// Raw samples, series by series in label order.
    pub async fn samples(&self, matchers: &[Matcher], range: TimeRange) -> Result<RawReader> {
        self.in_label_order(&[matchers.to_vec()], range, Streams::Samples).await
    }

    pub async fn exemplars(
        &self,
        selectors: &[Vec<Matcher>],
        range: TimeRange,
    ) -> Result<Vec<(Labels, Vec<Exemplar>)>> {
        let RawReader { labels, mut scan } =
            self.in_label_order(selectors, range, Streams::Exemplars).await?;
        let mut found = vec![];
        while let Some((number, series)) = scan.next().await? {
            if !series.exemplars.is_empty() {
                self.spend(
                    series
                        .exemplars
                        .iter()
                        .map(|one| size_of::<Exemplar>() + one.labels.view().encoded().len())
                        .sum(),
                )?;
                found.push((labels[number as usize].clone(), std::mem::take(&mut series.exemplars)));
            }
        }
        Ok(found)
    }

    async fn in_label_order(
        &self,
        selectors: &[Vec<Matcher>],
        range: TimeRange,
        streams: Streams,
    ) -> Result<RawReader> {
        // The protocols that carry raw samples have no place for a warning.
        if let Some(part) = self.quarantined(selectors, range).first() {
            return Err(StorageError::damaged(part, "it is quarantined"));
        }
        let (labels, selection) = self.select(selectors, range, streams, &Projection::All).await?;
        let mut order: Vec<_> = (0..labels.len() as u32).collect();
        order.sort_unstable_by_key(|&number| &labels[number as usize]);
        Ok(RawReader { labels, scan: Scan::new(Arc::new(selection), order) })
    }
}

impl RawReader {
    pub async fn next(&mut self) -> Result<Option<RawSeries>> {
        while let Some((number, series)) = self.scan.next().await? {
            series.make_floats();
            let mut floats: Vec<_> =
                series.times.iter().copied().zip(series.floats().iter().copied()).collect();
            if !series.stale.is_empty() {
                floats.extend(series.stale.iter().map(|&time| (time, STALE)));
                floats.sort_by_key(|sample| sample.0);
            }
            let histograms = std::mem::take(&mut series.histograms);
            if !floats.is_empty() || !histograms.is_empty() {
                return Ok(Some(RawSeries {
                    labels: self.labels[number as usize].clone(),
                    floats,
                    histograms,
                }));
            }
        }
        Ok(None)
    }
}
