//! The search for the series that pass some matchers. Every read goes through it, so this is the one
//! place where scopes, retention and tombstones take effect.

use std::borrow::Cow;
use std::ops::ControlFlow;
use std::sync::Arc;

use foldhash::HashSet;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use luciola_model::{Interval, METRIC_NAME, Matcher, TimeRange, Timestamp, WorkspaceId};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_128;

use super::digests::DigestSearch;
use super::projection::Projection;
use super::selection::{Hidden, Origin, Streams, hidden_ranges, is_wanted, visible_within};
use super::snapshot::Snapshot;
use super::sources::FileSource;
use crate::Result;
use crate::cache::Owner;
use crate::part::{Group, GroupInfo, MetricRange, Part};
use crate::series::identity::{Identity, identities};
use crate::series::index::{LabelIndex, LocalId, ranges_of};

/// How many groups of series are searched at once.
const READ_AHEAD: usize = 4;
const BUCKET_READ_AHEAD: usize = 16;

/// The series that one origin has for a read.
pub(crate) struct Found<'a> {
    pub origin: Origin,
    /// It may lack the labels that the search did not ask for.
    pub index: Arc<LabelIndex>,
    pub series: Vec<FoundSeries>,
    /// Set where several workspaces are read.
    pub workspace: Option<&'a WorkspaceId>,
    /// The bytes that the index takes in its part.
    pub index_bytes: u64,
}

/// A `Found` that borrows nothing.
pub(super) struct Hit {
    pub origin: Origin,
    pub index: Arc<LabelIndex>,
    pub series: Vec<FoundSeries>,
    pub index_bytes: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct FoundSeries {
    pub id: LocalId,
    /// Roughly how many samples it has there.
    pub weight: u64,
    /// Differs between workspaces for equal stored labels.
    pub identity: Identity,
}

#[derive(Clone, Copy)]
pub(crate) struct Search<'a> {
    pub selectors: &'a [Vec<Matcher>],
    pub range: TimeRange,
    pub streams: Streams,
    /// What the visitor looks at. A digest reads no more than that.
    pub labels: &'a Projection,
    pub needs_identities: bool,
    /// For a visitor that wants only the names of labels. A digest may put them here, and spare it its series.
    pub names: Option<&'a LabelNames>,
}

/// It guards only the set.
pub(crate) type LabelNames = Arc<Mutex<HashSet<String>>>;

impl<'a> Search<'a> {
    pub fn new(selectors: &'a [Vec<Matcher>], range: TimeRange) -> Search<'a> {
        Search {
            selectors,
            range,
            streams: Streams::Samples,
            labels: &Projection::All,
            needs_identities: true,
            names: None,
        }
    }

    /// For a visitor that need not tell whether two origins have the same series.
    pub fn only_for(self, labels: &'a Projection) -> Search<'a> {
        Search { labels, needs_identities: false, ..self }
    }
}

type Visit<'a> = dyn FnMut(Found) -> ControlFlow<()> + Send + 'a;

impl Snapshot {
    /// Visits every origin that has a series for the read: in each workspace, files from the oldest, and
    /// then heads.
    pub(crate) async fn find(&self, search: Search<'_>, mut visit: impl FnMut(Found) + Send) -> Result<()> {
        let to_the_end = |found: Found| {
            visit(found);
            ControlFlow::Continue(())
        };
        self.find_until(search, to_the_end).await
    }

    /// As `find`, until `visit` has had enough.
    pub(crate) async fn find_until(
        &self,
        search: Search<'_>,
        mut visit: impl FnMut(Found) -> ControlFlow<()> + Send,
    ) -> Result<()> {
        for member in self.members() {
            let Some(selectors) = member.narrowed(search.selectors) else { continue };
            let search = Search { selectors: &selectors, ..search };
            let mut samples = 0;
            let mut visit = |found: Found| {
                samples += found.series.iter().map(|series| series.weight).sum::<u64>();
                visit(found)
            };
            let whole =
                member.with_remote_heads(&selectors, member.kept(search.range), search.streams).await?;
            let files = whole.file_sources(search).await?;
            if whole.find_in_files(search, &files, READ_AHEAD, &mut visit).await?.is_break()
                || whole.find_in_heads(search, &mut visit).await?.is_break()
            {
                break;
            }
            member.remote.iter().for_each(|remote| remote.count_read(&selectors, samples));
        }
        Ok(())
    }

    /// Whether any series passes a selector and may have samples in `range`. It stops at the first.
    pub async fn has_series(&self, selectors: &[Vec<Matcher>], range: TimeRange) -> Result<bool> {
        let no_labels = Projection::Only(vec![]);
        for member in self.for_labels().members() {
            let Some(selectors) = member.narrowed(selectors) else { continue };
            let search = Search::new(&selectors, range).only_for(&no_labels);
            let mut stop = |_: Found| ControlFlow::Break(());
            for newest in member.file_sources(search).await?.rchunks(1) {
                if member.find_in_files(search, newest, 1, &mut stop).await?.is_break() {
                    return Ok(true);
                }
            }
            let whole = member.with_remote_heads(&selectors, member.kept(range), search.streams).await?;
            // A flush may have moved other nodes' samples into parts that only `whole` has.
            let has_moved_on = whole.contents.number > member.contents.number;
            let files = if has_moved_on { whole.file_sources(search).await? } else { vec![] };
            if whole.find_in_heads(search, &mut stop).await?.is_break()
                || whole.find_in_files(search, &files, 1, &mut stop).await?.is_break()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The selectors to search this one workspace with. `None` where no series of it can pass.
    pub(super) fn narrowed<'a>(&self, selectors: &'a [Vec<Matcher>]) -> Option<Cow<'a, [Vec<Matcher>]>> {
        let own = self.in_own_workspace(selectors)?;
        match &self.scope {
            Some(scope) => scope.narrow(own),
            None => Some(own),
        }
    }

    async fn find_in_files(
        &self,
        search: Search<'_>,
        sources: &[FileSource],
        ahead: usize,
        visit: &mut Visit<'_>,
    ) -> Result<ControlFlow<()>> {
        let range = self.kept(search.range);
        let is_wanted = |group: &(usize, &GroupInfo)| {
            group.1.range.overlaps(range) && may_hold(&group.1.metrics, search.selectors)
        };
        for source in sources {
            if let FileSource::Part(part) = source {
                self.cache.prefetch_footer(part);
            }
        }
        let (mut wanted, mut of_digests) = (Vec::<BoxFuture<_>>::new(), None);
        for source in sources {
            match source {
                FileSource::Part(part) => {
                    let footer = self.cache.footer(part).await?;
                    for (number, group) in footer.groups.iter().enumerate().filter(is_wanted) {
                        wanted.push(self.find_in_group(search, part, number, group.extent.length).boxed());
                    }
                }
                FileSource::Digest(read) => {
                    let of_digests = of_digests.get_or_insert_with(|| DigestSearch::new(self, search));
                    for (file, footer) in &read.files {
                        for (number, group) in footer.groups.iter().enumerate().filter(is_wanted) {
                            let (search, times, group) =
                                (of_digests.clone(), group.range, file.clone().group(number, group.extent));
                            wanted.push(
                                async move { search.in_group(read.clone(), group.await?, times).await }
                                    .boxed(),
                            );
                        }
                    }
                }
            }
        }
        let ahead = if ahead > 1 && self.cache.objects.prefetches() { BUCKET_READ_AHEAD } else { ahead };
        let mut hits = stream::iter(wanted).buffered(ahead);
        while let Some(hit) = hits.next().await.transpose()? {
            if hit.is_some_and(|hit| visit(self.found(hit)).is_break()) {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    async fn find_in_group(
        &self,
        Search { selectors, range: asked, streams, .. }: Search<'_>,
        part: &Arc<Part>,
        number: usize,
        index_bytes: u64,
    ) -> Result<Option<Hit>> {
        let range = self.kept(asked);
        let Group { index, chunks, identities } = load_group(self, part, number).await?;
        let mut series = index.matching_any(selectors);
        if let Some(shard) = &self.shard {
            shard.retain_sorted(&self.contents.order, &index, &mut series);
        }
        if series.is_empty() {
            return Ok(None);
        }
        let mut hidden = self.deleted(part, &index);
        self.hide_expired(&index, series.iter().copied(), part.range.intersection(asked), &mut hidden);
        if let Some(claims) = self.claims(part.range, range).await? {
            claims.apply(&index, &mut series, &mut hidden);
        }
        let weigh = |id| {
            let gone = hidden_ranges(&hidden, id);
            let wanted = chunks.of(id).iter().filter(|chunk| is_wanted(chunk, range, streams, gone));
            let weight = wanted.map(|chunk| u64::from(chunk.count)).reduce(|a, b| a + b)?;
            Some(FoundSeries { id, weight, identity: identities[id as usize] })
        };
        let series: Vec<_> = series.into_iter().filter_map(weigh).collect();
        let origin = Origin::Group {
            objects: self.cache.objects.clone(),
            part: part.clone(),
            chunks,
            hidden: Arc::new(hidden),
        };
        Ok((!series.is_empty()).then_some(Hit { origin, index, series, index_bytes }))
    }

    async fn find_in_heads(&self, search: Search<'_>, visit: &mut Visit<'_>) -> Result<ControlFlow<()>> {
        let range = self.kept(search.range);
        for head in &self.heads {
            let stored = head.totals().range;
            if !stored.overlaps(range) {
                continue;
            }
            let claims = self.claims(stored, range).await?;
            for stripe in head.stripes() {
                let index = stripe.index();
                let mut series = index.matching_any(search.selectors);
                if let Some(shard) = &self.shard {
                    shard.retain(&self.contents.order, &index, &mut series);
                }
                let mut hidden = Hidden::default();
                self.hide_expired(&index, series.iter().copied(), search.range, &mut hidden);
                claims.iter().for_each(|claims| claims.apply(&index, &mut series, &mut hidden));
                let mut series = {
                    let samples = stripe.samples.read();
                    series.retain(|&id| match search.streams {
                        Streams::Exemplars => samples.has_extras(id),
                        _ => {
                            !visible_within(samples.range(id).intersection(range), hidden_ranges(&hidden, id))
                                .is_empty()
                        }
                    });
                    let found =
                        |id| FoundSeries { id, weight: samples.weight(id), identity: Identity::default() };
                    Vec::from_iter(series.into_iter().map(found))
                };
                if search.needs_identities {
                    let ranges = ranges_of(series.iter().map(|series| series.id));
                    let all = identities(&index, &ranges, &self.contents.order);
                    series.iter_mut().zip(all).for_each(|(series, identity)| series.identity = identity);
                }
                let origin = Origin::Head { head: head.clone(), stripe, hidden: Arc::new(hidden) };
                if !series.is_empty()
                    && visit(self.found(Hit { origin, index, series, index_bytes: 0 })).is_break()
                {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn found(&self, Hit { origin, index, mut series, index_bytes }: Hit) -> Found<'_> {
        if let Some(salt) = self.workspace.as_ref().map(|id| Identity::of(id.as_str().as_bytes())) {
            series.iter_mut().for_each(|series| series.identity.add(salt));
        }
        Found { origin, index, series, workspace: self.workspace.as_ref(), index_bytes }
    }

    /// What tombstones hide in one group of a part.
    pub(crate) fn deleted(&self, part: &Part, index: &LabelIndex) -> Hidden {
        let mut hidden = Hidden::default();
        for tombstone in
            self.contents.tombstones.iter().filter(|tombstone| tombstone.parts.contains(&part.name))
        {
            for series in index.matching_any(&tombstone.selectors.0) {
                hidden.entry(series).or_default().push(tombstone.range);
            }
        }
        hidden
    }

    /// Adds what retention rules hide of these series in `times`.
    pub(crate) fn hide_expired(
        &self,
        index: &LabelIndex,
        series: impl Iterator<Item = LocalId>,
        times: TimeRange,
        hidden: &mut Hidden,
    ) {
        // A scan of one workspace starts at its oldest time. A scan of several may start earlier.
        let scan_start = if self.workspace.is_some() { times.min } else { self.kept(times).min };
        if scan_start >= self.retention.all_kept_from() {
            return;
        }
        let oldest_kept = self.retention.oldest_kept_of_each(index);
        for id in series.filter(|&id| scan_start < oldest_kept[id as usize]) {
            let expired = TimeRange::new(Timestamp::MIN, oldest_kept[id as usize] - Interval(1));
            hidden.entry(id).or_default().push(expired);
        }
    }
}

/// A group that is not cached is read in a task of its own, so that several decode at once.
async fn load_group(snapshot: &Snapshot, part: &Arc<Part>, number: usize) -> Result<Group> {
    let (cache, subset) = (&snapshot.cache, snapshot.subset.clone());
    let of_subset = subset.as_ref().map_or(0, |subset| xxh3_128(&subset.key.to_le_bytes()));
    let (owner, key) = (Owner::named(&part.name), of_subset ^ number as u128);
    if let Some(group) = cache.entries.get(owner, key) {
        return Ok(Group::clone(&group));
    }
    let (cache, part, contents) = (cache.clone(), part.clone(), snapshot.contents.clone());
    let load = async move {
        let read = async {
            let group = cache.read_group(&cache.objects, &part, number).await?;
            let group = match subset {
                Some(subset) => group.subset(&group.index.having_any(&subset.names, &subset.passes)),
                None => group,
            };
            Ok(Group {
                identities: identities(&group.index, &group.index.all(), &contents.order).into(),
                ..group
            })
        };
        cache.entries.get_or_load(owner, key, read).await
    };
    Ok(Group::clone(&*tokio::spawn(load).await??))
}

pub(crate) fn may_hold(metrics: &MetricRange, selectors: &[Vec<Matcher>]) -> bool {
    let passes = |matcher: &Matcher| match matcher.literals() {
        _ if matcher.name != METRIC_NAME => true,
        Some(names) => names.iter().any(|name| metrics.contains(name)),
        None => metrics.0 != metrics.1 || matcher.matches(&metrics.0),
    };
    selectors.is_empty() || selectors.iter().any(|matchers| matchers.iter().all(passes))
}
