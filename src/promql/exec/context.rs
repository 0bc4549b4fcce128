//! What all parts of one running query share.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use datafusion::execution::TaskContext;
use foldhash::HashMap;
use luciola_execution::Account;
use luciola_model::Interval;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{Budget, Plan};
use crate::Features;
use crate::annotations::Annotations;
use crate::error::{QueryError, Result};

/// About two milliseconds.
const SMALL_WORK: u64 = 4 << 20;
const MAX_HALVINGS: u32 = 4;
/// The smallest partition that `tapered` makes, in multiples of `work_per_partition`.
const LEAST_ROUND: u64 = 32;

pub struct Context {
    pub features: Features,
    pub lookback: Interval,
    pub subquery_step: Interval,
    pub shortcuts: Shortcuts,
    pub threads: usize,
    pub task: Arc<TaskContext>,
    pub cancelled: CancellationToken,
    pub annotations: Annotations,
    pub read: ReadCounts,
    /// `None` for a node's share of another's query.
    pub account: Option<Arc<Account>>,
    /// Guards only itself.
    pub dropped_names: Mutex<DroppedNames>,
    /// Set where the query runs in several pieces, which all share it.
    pub name_owners: Option<Arc<NameOwners>>,
    /// Set where the query is analysed. Guards the plans that have run.
    pub plans: Option<Mutex<Vec<Plan>>>,
}

/// A range function fails if two series that it gives equal labels have results at any steps, even in different
/// pieces. This holds, for each place in the query, the hashes of the metric names that were dropped there.
pub type DroppedNames = BTreeSet<(usize, u64)>;

/// For each such place and each hash of a result's labels, the hash of the name that it had.
pub type NameOwners = Mutex<(HashMap<(usize, u64), u64>, Budget)>;

/// The ways in which a query is made faster. None may change an answer, and tests turn them off to
/// see that none does.
#[derive(Clone, Copy)]
pub struct Shortcuts {
    /// Read only the labels that the result depends on.
    pub projection: bool,
    pub kernels: bool,
    pub summaries: bool,
    /// Work out once what a query has several times.
    pub sharing: bool,
    /// The fewest samples or points for which it pays to start one more partition.
    pub work_per_partition: u64,
}

impl Shortcuts {
    pub const ALL: Shortcuts = Shortcuts {
        projection: true,
        kernels: true,
        summaries: true,
        sharing: true,
        work_per_partition: 50_000,
    };
}

#[derive(Default)]
pub struct ReadCounts {
    pub series: AtomicU64,
    pub samples: AtomicU64,
    pub bytes: AtomicU64,
    expected_work: AtomicU64,
}

impl Context {
    /// A copy with no annotations or counts yet.
    pub fn fresh(&self) -> Arc<Context> {
        Arc::new(Context {
            task: self.task.clone(),
            cancelled: self.cancelled.clone(),
            annotations: Annotations::default(),
            read: ReadCounts::default(),
            account: self.account.clone(),
            dropped_names: Mutex::default(),
            name_owners: self.name_owners.clone(),
            plans: self.plans.as_ref().map(|_| Mutex::default()),
            ..*self
        })
    }

    pub fn budget(&self) -> Budget {
        Budget::new(self.task.memory_pool())
    }

    /// Adds to the samples and points that the query is going to work through. Fails where it ran as a small query,
    /// and is not one.
    pub fn expect_work(&self, work: u64) -> Result<()> {
        let total = self.read.expected_work.fetch_add(work, Relaxed).saturating_add(work);
        let Some(account) = self.account.as_ref().filter(|_| total > SMALL_WORK) else { return Ok(()) };
        account.mark_heavy();
        if account.is_small() { Err(QueryError::Timeout) } else { Ok(()) }
    }

    /// Keeps a plan, to read its metrics once it has run.
    pub fn keep_plan(&self, plan: &Plan) {
        self.plans.iter().for_each(|plans| plans.lock().push(plan.clone()));
    }

    pub fn partitions(&self, work: u64) -> usize {
        (work / self.shortcuts.work_per_partition).clamp(1, self.threads as u64) as usize
    }

    /// The relative sizes of a scan's partitions. A large scan is cut into ever smaller ones, so that all
    /// threads finish at about the same time.
    pub fn tapered(&self, work: u64) -> Vec<u64> {
        let threads = self.partitions(work);
        let least = self.shortcuts.work_per_partition.saturating_mul(LEAST_ROUND * threads as u64);
        let halvings = if threads > 1 { (work / least).max(1).ilog2().min(MAX_HALVINGS) } else { 0 };
        let rounds = (0..halvings).rev().map(|round| 1 << round).chain([1]);
        rounds.flat_map(|size| vec![size; threads]).collect()
    }

    /// Fails once the query is cancelled. A task is stopped only at an `await`, so a long loop must call
    /// this.
    pub fn check_wanted(&self) -> Result<()> {
        if self.cancelled.is_cancelled() { Err(QueryError::Timeout) } else { Ok(()) }
    }
}
