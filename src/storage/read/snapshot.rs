//! A fixed view of a workspace, or of several as one.

use std::sync::Arc;

use luciola_model::{Matcher, TimeRange, WorkspaceId};

use super::limits::{Meter, SampleCap};
use super::remote::RemoteHeads;
use super::scope::Scope;
use super::search::may_hold;
use crate::catalog::{Contents, Retention, WorkspaceSettings};
use crate::head::{Head, PinnedHead};
use crate::objects::Blobs;
use crate::part::IndexCache;
use crate::series::shard::Shard;
use crate::state::{State, View};

/// Holds every sample that was acknowledged before it was taken, and of a node's writes none in part. Its files stay until it is dropped.
#[derive(Clone)]
pub struct Snapshot {
    pub(crate) heads: Vec<Arc<PinnedHead>>,
    pub(crate) contents: Arc<Contents>,
    pub(crate) cache: Arc<IndexCache>,
    pub(crate) retention: Arc<Retention>,
    /// If set, reads see nothing else.
    pub(crate) scope: Option<Arc<Scope>>,
    /// If set, reads see only these series.
    pub(crate) shard: Option<Arc<Shard>>,
    /// If set, searches leave out the series of parts that fail this test.
    pub(crate) subset: Option<Arc<Subset>>,
    pub(crate) uses_digests: bool,
    pub(crate) keeps_suffixes: bool,
    /// `None` where reads see this node's heads alone, and do not count as the workspace's usage.
    pub(crate) remote: Option<RemoteHeads>,
    /// The most that a read may hold in labels, where neither a memory pool nor `meter` counts them.
    pub(crate) label_bytes: usize,
    pub(crate) meter: Option<Meter>,
    pub(crate) sample_cap: Option<Arc<SampleCap>>,
    /// Set where it is one of several. Its series then get a label with this value.
    pub(crate) workspace: Option<WorkspaceId>,
    /// The workspaces that are read together with this one.
    pub(crate) others: Vec<Snapshot>,
}

/// The series that have at least one label which passes a test.
pub struct Subset {
    /// Equal only for equal tests.
    pub key: u128,
    /// The labels that are tested.
    pub names: Vec<String>,
    pub passes: Box<LabelTest>,
}

/// Takes a label's name and value.
type LabelTest = dyn Fn(&str, &str) -> bool + Send + Sync;

impl Snapshot {
    /// This node's heads, and the catalog as last read.
    pub(crate) fn local(state: &State) -> Snapshot {
        Snapshot::of_view(state, state.view())
    }

    pub(super) fn of_view(state: &State, view: View) -> Snapshot {
        Snapshot {
            retention: Arc::new(state.retention_under(&view.contents.settings)),
            heads: view.heads.iter().map(Head::pin).collect(),
            contents: view.contents,
            cache: state.cache.clone(),
            scope: None,
            shard: None,
            subset: None,
            uses_digests: true,
            keeps_suffixes: false,
            remote: None,
            label_bytes: state.config.read_bytes,
            meter: None,
            sample_cap: None,
            workspace: None,
            others: vec![],
        }
    }

    /// Sees only the series of `shard`.
    pub fn within(self, shard: Shard) -> Snapshot {
        let shard = Some(Arc::new(shard));
        self.with_each(|member| member.shard = shard.clone())
    }

    /// For a search that is made again and again for a few series over many days. It then keeps only those
    /// series' part of each index in the cache, where the whole indexes would not fit. Heads are read whole.
    pub fn with_subset(self, subset: Subset) -> Snapshot {
        let subset = Some(Arc::new(subset));
        self.without_digests().with_each(|member| member.subset = subset.clone())
    }

    /// For a reader that needs a series' times day by day. A digest knows only the first and last of its month.
    pub fn without_digests(self) -> Snapshot {
        self.with_each(|member| member.uses_digests = false)
    }

    /// For a read of the last few minutes that will soon be made again. What it takes of long chunks is then cached.
    pub fn keeping_suffixes(self) -> Snapshot {
        Snapshot { keeps_suffixes: true, ..self }
    }

    /// Of several workspaces, the first one's.
    pub fn settings(&self) -> &WorkspaceSettings {
        &self.contents.settings
    }

    /// Of several workspaces, the first one's.
    pub fn blobs(&self) -> Blobs {
        Blobs::new(&self.cache.objects, self.contents.blob_generation)
    }

    /// The part of `range` that is inside this workspace's retention.
    pub(crate) fn kept(&self, range: TimeRange) -> TimeRange {
        TimeRange::new(range.min.max(self.retention.oldest_kept), range.max)
    }

    /// The quarantined parts that may hold something for a read, which it leaves out.
    pub(crate) fn quarantined(&self, selectors: &[Vec<Matcher>], range: TimeRange) -> Vec<&str> {
        let mut found = vec![];
        for member in self.members().filter(|member| !member.contents.quarantined.is_empty()) {
            let Some(selectors) = member.narrowed(selectors) else { continue };
            let parts = member.contents.parts.iter().filter(|part| {
                member.contents.quarantined.contains(&part.name)
                    && part.range.overlaps(member.kept(range))
                    && may_hold(&part.metrics, &selectors)
            });
            // A part is named after a job, which may be outside the scope.
            found.extend(parts.map(|part| if member.scope.is_some() { "a file" } else { &part.name }));
        }
        found.dedup();
        found
    }

    /// A warning for each quarantined part that a read leaves out.
    pub fn warnings(&self, selectors: &[Vec<Matcher>], range: TimeRange) -> Vec<String> {
        let warning = |part| format!("samples may be missing: {part} is damaged and quarantined");
        self.quarantined(selectors, range).into_iter().map(warning).collect()
    }
}
