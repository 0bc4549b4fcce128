//! Searches one group of a digest. It reads the labels that are asked about, and the blocks of the series that match.

use std::sync::Arc;

use luciola_model::{Interval, Matcher, TimeRange};

use super::footprint::share_within;
use super::projection::Projection;
use super::search::{FoundSeries, Hit, LabelNames, Search};
use super::selection::{Hidden, Origin, Streams, hidden_ranges, is_wanted, visible_within};
use super::snapshot::Snapshot;
use super::sources::DigestRead;
use super::workspaces::WORKSPACE_LABEL;
use crate::Result;
use crate::digest::outline::{Outline, Outlines};
use crate::digest::{BLOCK_SERIES, DigestGroup};
use crate::objects::Handle;
use crate::part::chunk::ChunkTable;
use crate::series::index::{LabelIndex, LocalId, ranges_of};

/// With more matching series, or more labels to read, the rest of a group's search is worth a task of its own.
const MANY_SERIES: usize = 2048;
const MANY_BYTES: u64 = 32 << 10;

/// One group of a digest, as one read sees it.
pub(crate) struct DigestOrigin {
    pub read: Arc<DigestRead>,
    pub group: DigestGroup,
    /// By block. Only the blocks with matching series have them.
    outlines: Vec<Option<Arc<Outlines>>>,
}

/// The number of a series' block, and its place there.
#[inline]
pub(super) fn place_of(series: LocalId) -> (usize, usize) {
    ((series / BLOCK_SERIES) as usize, (series % BLOCK_SERIES) as usize)
}

impl DigestOrigin {
    #[inline]
    pub fn outline(&self, series: LocalId) -> Outline {
        let (block, place) = place_of(series);
        self.outlines[block].as_ref().map(|outlines| outlines.0[place]).unwrap_or_default()
    }

    /// Times that hold all that the read takes of a series here.
    #[inline]
    pub fn stretches_of(&self, series: LocalId) -> impl Iterator<Item = TimeRange> {
        let times = self.outline(series).times(self.read.start());
        self.read
            .stretches
            .iter()
            .map(move |stretch| stretch.intersection(times))
            .filter(|times| !times.is_empty())
    }

    /// As `Origin::memory`.
    pub fn memory(&self) -> usize {
        let shared = |outlines: &Arc<Outlines>| {
            size_of_val(&outlines.0[..]) / (Arc::strong_count(outlines) - 1).max(1)
        };
        size_of_val(&self.outlines[..]) + self.outlines.iter().flatten().map(shared).sum::<usize>()
    }
}

/// A `Search` that a task can own.
pub(super) struct DigestSearch {
    snapshot: Snapshot,
    selectors: Vec<Vec<Matcher>>,
    asked: TimeRange,
    labels: Projection,
    needs_identities: bool,
    names: Option<LabelNames>,
}

impl DigestSearch {
    pub fn new(snapshot: &Snapshot, search: Search) -> Arc<DigestSearch> {
        let mut labels = if snapshot.shard.is_some() { Projection::All } else { search.labels.clone() };
        if let Projection::Only(names) = &mut labels {
            names.extend(snapshot.retention.label_names().map(str::to_owned));
            names.push(WORKSPACE_LABEL.to_owned());
        }
        let Search { range: asked, needs_identities, .. } = search;
        Arc::new(DigestSearch {
            snapshot: snapshot.clone(),
            selectors: search.selectors.to_vec(),
            asked,
            labels,
            needs_identities,
            names: search.names.filter(|_| snapshot.workspace.is_none() && snapshot.shard.is_none()).cloned(),
        })
    }

    /// `times` are those of the group's samples.
    pub async fn in_group(
        self: Arc<Self>,
        read: Arc<DigestRead>,
        group: DigestGroup,
        times: TimeRange,
    ) -> Result<Option<Hit>> {
        let is_matched = |name: &str| self.selectors.iter().flatten().any(|matcher| matcher.name == name);
        let series = group.index(is_matched).await?.matching_any(&self.selectors);
        if let Some(names) = &self.names
            && self.asked.covers(times)
            && times.min >= self.snapshot.retention.all_kept_from()
            && read.places.iter().all(Option::is_some)
        {
            return note_names(&group, &series, names).await.map(|()| None);
        }
        match series.len() {
            0 => Ok(None),
            1..MANY_SERIES if group.uncached_bytes(|name| self.labels.includes(name)) < MANY_BYTES => {
                self.among(read, group, series).await
            }
            _ => tokio::spawn(async move { self.among(read, group, series).await }).await?,
        }
    }

    async fn among(
        &self,
        read: Arc<DigestRead>,
        group: DigestGroup,
        mut series: Vec<LocalId>,
    ) -> Result<Option<Hit>> {
        let index = group.index(|name| self.labels.includes(name)).await?;
        if let Some(shard) = &self.snapshot.shard {
            shard.retain_sorted(&self.snapshot.contents.order, &index, &mut series);
        }
        let (mut hidden, span) = (Hidden::default(), TimeRange::new(read.start(), self.asked.max));
        self.snapshot.hide_expired(
            &index,
            series.iter().copied(),
            span.intersection(self.asked),
            &mut hidden,
        );

        let by_block = || series.chunk_by(|a, b| a / BLOCK_SERIES == b / BLOCK_SERIES);
        let blocks = Vec::from_iter(by_block().map(|series| place_of(series[0]).0));
        let mut origin = DigestOrigin { outlines: vec![None; group.block_count()], read, group };
        for (&block, outlines) in blocks.iter().zip(origin.group.outlines(&blocks).await?) {
            origin.outlines[block] = Some(outlines);
        }
        let (mut found, mut whole, mut handle) =
            (Vec::with_capacity(series.len()), None::<LabelIndex>, Handle::default());
        for (&block, series) in blocks.iter().zip(by_block()) {
            let first = found.len();
            self.keep_in_range(&origin, series, &hidden, &mut handle, &mut found).await?;
            if found.len() == first {
                origin.outlines[block] = None;
            } else if self.needs_identities {
                let all = origin.group.identities(block, &self.snapshot.contents.order, &mut whole).await?;
                found[first..].iter_mut().for_each(|series| series.identity = all.0[place_of(series.id).1]);
            }
        }
        let origin = Origin::Digest { digest: Arc::new(origin), hidden: Arc::new(hidden) };
        Ok((!found.is_empty()).then(|| Hit { origin, index: Arc::new(index), series: found, index_bytes: 0 }))
    }

    /// Adds those of one block's `series` that have a chunk in the range. Mostly their outlines can tell.
    async fn keep_in_range(
        &self,
        origin: &DigestOrigin,
        series: &[LocalId],
        hidden: &Hidden,
        handle: &mut Handle,
        found: &mut Vec<FoundSeries>,
    ) -> Result<()> {
        let (range, start, mut chunks) = (self.snapshot.kept(self.asked), origin.read.start(), None);
        for &id in series {
            let (outline, gone, (block, place)) =
                (origin.outline(id), hidden_ranges(hidden, id), place_of(id));
            if gone.is_empty() && origin.read.stretches.iter().any(|all| all.covers(outline.times(start))) {
                found.push(FoundSeries { id, weight: outline.samples.into(), identity: Default::default() });
                continue;
            }
            let (mut may_have, mut has) = (false, false);
            for times in origin
                .stretches_of(id)
                .map(|times| visible_within(times, gone))
                .filter(|times| !times.is_empty())
            {
                (may_have, has) = (true, has || outline.surely_reaches(times, start));
            }
            if may_have && !has {
                let chunks = match &mut chunks {
                    Some(chunks) => chunks,
                    None => chunks.insert(Box::pin(origin.group.chunks(block, handle)).await?),
                };
                let listed = chunks.list(place, start, &mut ChunkTable::default(), |part, chunk| {
                    has |= origin.read.places.get(part).is_some_and(Option::is_some)
                        && is_wanted(chunk, range, Streams::Samples, gone);
                    false
                });
                listed.ok_or_else(|| origin.group.malformed())?;
            }
            if has {
                let (mut weight, times) = (u64::from(outline.samples), outline.times(start));
                if !range.covers(times) {
                    // Whole days are read.
                    let read = TimeRange::new(
                        range.min.max(times.min).day().range().min,
                        range.max + Interval::HOUR,
                    );
                    weight = (weight as f64 * share_within(times, read)).ceil() as u64;
                }
                found.push(FoundSeries { id, weight, identity: Default::default() });
            }
        }
        Ok(())
    }
}

/// SQL asks for a metric's labels at every statement, so this mostly reads nothing.
async fn note_names(group: &DigestGroup, series: &[LocalId], names: &LabelNames) -> Result<()> {
    if series.len() == group.series_count() {
        names.lock().extend(group.label_names().map(str::to_owned));
    } else if !series.is_empty() {
        let (unknown, ranges) =
            (group.index(|name| !names.lock().contains(name)).await?, ranges_of(series.iter().copied()));
        let used = unknown.columns().iter().filter(|column| column.count(&ranges).next().is_some());
        names.lock().extend(used.map(|column| column.name.to_string()));
    }
    Ok(())
}
