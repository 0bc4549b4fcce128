//! Selects series: a numbered list of them, with their labels.

use std::ops::ControlFlow;

use luciola_model::{Labels, Matcher, TimeRange};

use super::numbering::{Numbered, SERIES_BYTES};
use super::projection::{Projection, Projector};
use super::search::{Found, Search};
use super::selection::{Selection, Streams};
use super::snapshot::Snapshot;
use crate::{Result, StorageError};

/// Keeps a search to the series that have at least one label which passes a test. Unlike matchers, it can
/// ask for any of several labels, and for thousands of values.
#[derive(Clone, Copy)]
pub struct AnyLabel<'a> {
    /// The labels that are tested.
    pub names: &'a [String],
    /// Takes a label's name and value.
    pub passes: &'a (dyn Fn(&str, &str) -> bool + Sync),
}

impl AnyLabel<'_> {
    fn retain(self, found: &mut Found) {
        let is_kept = found.index.having_any(self.names, self.passes);
        found.series.retain(|series| is_kept[series.id as usize]);
    }
}

impl Snapshot {
    /// Finds the series that pass any selector and may have something in `range`.
    pub async fn select(
        &self,
        selectors: &[Vec<Matcher>],
        range: TimeRange,
        streams: Streams,
        projection: &Projection,
    ) -> Result<(Vec<Labels>, Selection)> {
        self.select_within(selectors, range, streams, projection, self.label_allowance()).await
    }

    /// As `select`. It tells `spend` of the bytes that it takes as it goes, and takes no more once
    /// that fails.
    pub async fn select_within<E: From<StorageError> + Send>(
        &self,
        selectors: &[Vec<Matcher>],
        range: TimeRange,
        streams: Streams,
        projection: &Projection,
        spend: impl FnMut(usize) -> std::result::Result<(), E> + Send,
    ) -> std::result::Result<(Vec<Labels>, Selection), E> {
        self.select_having(selectors, None, range, streams, projection, spend).await
    }

    /// As `select_within`, for the series that pass `any` too.
    pub async fn select_having<E: From<StorageError> + Send>(
        &self,
        selectors: &[Vec<Matcher>],
        any: Option<AnyLabel<'_>>,
        range: TimeRange,
        streams: Streams,
        projection: &Projection,
        mut spend: impl FnMut(usize) -> std::result::Result<(), E> + Send,
    ) -> std::result::Result<(Vec<Labels>, Selection), E> {
        let labels = if any.is_some() { &Projection::All } else { projection };
        let (mut all, mut outcome) = (Numbered::default(), Ok(()));
        let add = |mut found: Found| {
            any.iter().for_each(|any| any.retain(&mut found));
            if !found.series.is_empty() {
                outcome = all.add(found, projection, &mut spend);
            }
            if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        self.find_until(Search { streams, labels, ..Search::new(selectors, range) }, add).await?;
        outcome?;
        let kept = self.members().map(|member| member.kept(range)).fold(self.kept(range), TimeRange::union);
        let mut selection = all.selection.finish(kept, streams);
        selection.suffix_cache = (self.keeps_suffixes && self.others.is_empty()).then(|| self.cache.clone());
        Ok((all.labels, selection.capped(self.sample_cap.clone())))
    }

    /// The distinct label sets, cut down to `names`, of the series that may have samples in `range`. Its
    /// memory follows the answer, however many series and days lie behind it.
    pub async fn label_sets(
        &self,
        selectors: &[Vec<Matcher>],
        any: Option<AnyLabel<'_>>,
        range: TimeRange,
        names: Vec<String>,
    ) -> Result<Vec<Labels>> {
        let (projection, mut spend) = (Projection::Only(names), self.label_allowance());
        let (mut distinct, mut outcome) = (foldhash::HashSet::default(), Ok(()));
        let add = |mut found: Found| {
            any.iter().for_each(|any| any.retain(&mut found));
            let mut projector = Projector::new(&found.index, &projection, found.workspace);
            for series in found.series {
                let (labels, new_bytes) = projector.labels(series.id);
                if outcome.is_ok() && distinct.insert(labels) {
                    outcome = spend(SERIES_BYTES + new_bytes);
                }
            }
        };
        let labels = if any.is_some() { &Projection::All } else { &projection };
        self.for_labels().find(Search::new(selectors, range).only_for(labels), add).await?;
        outcome.map(|()| distinct.into_iter().collect())
    }
}
