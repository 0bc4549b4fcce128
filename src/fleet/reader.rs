//! Finds a signal's series, and folds their samples on all query threads.

use std::hash::Hash;
use std::sync::Arc;

use datafusion::common::exec_datafusion_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::MemoryReservation;
use foldhash::HashMap;
use luciola_model::{Labels, TimeRange};
use luciola_sql::SqlError;
use luciola_sql::extension::{Bounds, Buffers, LOOKBACK, Piece, SamplesRead, Series, external};
use luciola_storage::{AnyLabel, Projection, Scan, Selection, Snapshot, Streams, Subset};
use tokio::task::JoinSet;

use crate::mapping::Mapping;
use crate::readings;
use crate::spans::{Span, Spans};

/// Other queries get the thread, and a cancelled one ends, after about this many samples.
const SAMPLES_PER_TURN: usize = 1 << 20;
const COST_OF_A_SERIES: usize = 500;

/// All that one call of a table function reads with.
#[derive(Clone)]
pub struct Reader {
    pub mapping: Mapping,
    pub snapshot: Arc<Snapshot>,
    /// Held until the call's rows have been sent.
    pub memory: Arc<MemoryReservation>,
    pub threads: usize,
    pub samples_read: Option<Arc<SamplesRead>>,
    /// Only for a call that reads nothing but presence. Folds jump between series, which in a digest is slow.
    pub uses_summaries: bool,
}

/// Series whose samples can be read.
#[derive(Clone)]
pub struct Selected {
    pub selection: Arc<Selection>,
    /// The samples outside it are only there to tell how long those at its edges stand.
    pub span: Span,
    pub memory: Arc<MemoryReservation>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Times,
    Values,
}

/// How the series of one group become its result. `P` describes a series.
pub trait Fold<K, P>: Send + Sync + 'static {
    type Output: Send + 'static;
    type State: Default + Send;

    fn add(&self, key: &K, part: &P, series: &mut Series, state: &mut Self::State) -> Result<()>;

    fn finish(&self, key: &K, state: Self::State) -> Result<Option<Self::Output>>;
}

impl Reader {
    /// The times to read so that every sample that stands in `span` comes with its neighbours.
    pub fn range_for(span: Span) -> TimeRange {
        span.widened(LOOKBACK).starting_earlier(LOOKBACK).range()
    }

    pub fn with_subset(&self, subset: Subset) -> Reader {
        Reader { snapshot: Arc::new(Snapshot::clone(&self.snapshot).with_subset(subset)), ..self.clone() }
    }

    /// The series' labels are cut down to `names`.
    pub async fn select(
        &self,
        signal: &str,
        span: Span,
        any: Option<AnyLabel<'_>>,
        names: Vec<String>,
    ) -> Result<(Selected, Vec<Labels>)> {
        const STEP: usize = 1 << 18;
        let (selectors, memory) = (self.mapping.signals.selectors(signal), self.memory.new_empty());
        // To the store, no selector would mean every series.
        let finds_nothing = selectors.is_empty() || any.is_some_and(|any| any.names.is_empty());
        let range = if finds_nothing { TimeRange::EMPTY } else { Reader::range_for(span) };
        let mut unreserved = 0;
        let spend = |bytes| {
            unreserved += bytes;
            match unreserved >= STEP {
                true => memory.try_grow(std::mem::take(&mut unreserved)).map_err(SqlError::from),
                false => Ok(()),
            }
        };
        let projection = Projection::Only(names);
        let snapshot = Snapshot::clone(&self.snapshot);
        let snapshot = if self.uses_summaries { snapshot } else { snapshot.without_digests() };
        let found = snapshot.select_having(&selectors, any, range, Streams::Samples, &projection, spend);
        let (labels, selection) = found.await.map_err(external)?;
        Ok((Selected { selection: Arc::new(selection), span, memory: Arc::new(memory) }, labels))
    }

    /// The distinct sets of the labels in `names` that a signal has in `span`, or near it.
    pub async fn label_sets(
        &self,
        signal: &str,
        span: Span,
        any: Option<AnyLabel<'_>>,
        names: Vec<String>,
    ) -> Result<Vec<Labels>> {
        let selectors = self.mapping.signals.selectors(signal);
        if selectors.is_empty() {
            return Ok(vec![]);
        }
        self.snapshot.label_sets(&selectors, any, Reader::range_for(span), names).await.map_err(external)
    }

    pub async fn has_series(&self, signal: &str, span: Span) -> Result<bool> {
        let selectors = self.mapping.signals.selectors(signal);
        let is_possible = !selectors.is_empty() && !span.is_empty();
        Ok(is_possible && self.snapshot.has_series(&selectors, span.range()).await.map_err(external)?)
    }

    /// Each group's series are read in the order given, by one thread.
    pub async fn fold<K, P, F>(
        &self,
        selected: &Selected,
        mut groups: Vec<(K, Vec<P>)>,
        need: Need,
        fold: F,
    ) -> Result<HashMap<K, F::Output>>
    where
        K: Eq + Hash + Send + Sync + 'static,
        P: AsRef<Piece> + Send + Sync + 'static,
        F: Fold<K, P>,
    {
        // In the order of the files, so that neighbours share pages and clocks.
        groups.sort_by_cached_key(|(_, parts)| parts.iter().map(|part| part.as_ref().series).min());
        let total: usize = groups.iter().map(|group| group.1.len()).sum();
        let mut portions = Vec::from_iter((0..self.threads).map(|_| vec![]));
        let mut dealt = 0;
        for group in groups {
            let thread = (dealt + group.1.len() / 2) * self.threads / total.max(1);
            dealt += group.1.len();
            portions[thread.min(self.threads - 1)].push(group);
        }
        let (fold, mut tasks) = (Arc::new(fold), JoinSet::new());
        for portion in portions.into_iter().filter(|portion| !portion.is_empty()) {
            tasks.spawn(self.clone().fold_portion(selected.clone(), portion, need, fold.clone()));
        }
        let mut results = HashMap::default();
        while let Some(done) = tasks.join_next().await {
            results.extend(done.map_err(|error| exec_datafusion_err!("a scan failed: {error}"))??);
        }
        self.memory.try_grow(results.capacity() * size_of::<(K, F::Output)>())?;
        Ok(results)
    }

    async fn fold_portion<K, P: AsRef<Piece>, F: Fold<K, P>>(
        self,
        selected: Selected,
        groups: Vec<(K, Vec<P>)>,
        need: Need,
        fold: Arc<F>,
    ) -> Result<Vec<(K, F::Output)>> {
        let order = groups.iter().flat_map(|group| &group.1).map(|part| part.as_ref().series);
        let mut scan = Scan::new(selected.selection.clone(), order).with_floats(need == Need::Values);
        let (mut buffers, mut results, mut work) = (Buffers::default(), vec![], 0);
        for (key, parts) in groups {
            let mut state = F::State::default();
            for part in parts {
                let Some((_, data)) = scan.next().await.map_err(external)? else { break };
                self.samples_read.iter().for_each(|read| read.add(data.times.len()));
                work += COST_OF_A_SERIES + data.times.len();
                let piece = part.as_ref();
                let piece = Piece {
                    window: piece.window.intersection(selected.span.range()),
                    scale: if need == Need::Values { piece.scale } else { 1.0 },
                    ..*piece
                };
                fold.add(&key, &part, &mut buffers.open(data, piece, TimeRange::ALL), &mut state)?;
                if work > SAMPLES_PER_TURN {
                    work = 0;
                    tokio::task::yield_now().await;
                }
            }
            results.extend(fold.finish(&key, state)?.map(|output| (key, output)));
        }
        Ok::<_, DataFusionError>(results)
    }

    /// For each key, when any of its series has a value within `values`. A key that never has is left out.
    pub async fn spans<K: Eq + Hash + Send + Sync + 'static>(
        &self,
        selected: &Selected,
        pieces: impl IntoIterator<Item = (K, Piece)>,
        values: Bounds,
    ) -> Result<HashMap<K, Spans>> {
        let mut groups = HashMap::<_, Vec<_>>::default();
        pieces.into_iter().for_each(|(key, piece)| groups.entry(key).or_default().push(piece));
        let need = if values == Bounds::ALL { Need::Times } else { Need::Values };
        self.fold(selected, groups.into_iter().collect(), need, Union(values, self.memory.clone())).await
    }
}

struct Union(Bounds, Arc<MemoryReservation>);

impl<K, P> Fold<K, P> for Union {
    type Output = Spans;
    type State = Vec<Span>;

    fn add(&self, _: &K, _: &P, series: &mut Series, found: &mut Vec<Span>) -> Result<()> {
        found.extend(readings::spans(series, self.0).iter());
        Ok(())
    }

    fn finish(&self, _: &K, found: Vec<Span>) -> Result<Option<Spans>> {
        let spans = Spans::from_iter(found);
        self.1.try_grow(spans.bytes())?;
        Ok(Some(spans).filter(|spans| !spans.is_empty()))
    }
}
