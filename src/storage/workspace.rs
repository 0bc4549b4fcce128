//! One workspace's store: recovery at start, the ways in and out, and the background work.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use tokio::sync::{Mutex, Semaphore, oneshot};
use tokio_util::sync::CancellationToken;

use super::blobs::Blobs;
use super::catalog::{Catalog, Entry, Selectors, Tombstone};
use super::commit::{Command, Committer, Write};
use super::compaction::{self, Urgency};
use super::objects::Objects;
use super::recovery;
use super::selection::{Origin, Streams};
use super::snapshot::{Found, Snapshot};
use super::state::{Settings, State};
use super::{Result, StorageError, flush};
use crate::model::{Matcher, Metadata, TimeRange, Timestamp, WriteBatch};

const QUEUE_PATIENCE: Duration = Duration::from_secs(10);
const COMPACTION_PERIOD: Duration = Duration::from_secs(10);
const RETRY_PERIOD: Duration = Duration::from_secs(2);
/// A compaction that fails is likely to fail again, after as much work.
const COMPACTION_RETRY_PERIOD: Duration = Duration::from_secs(120);

/// Where writes go.
#[async_trait::async_trait]
pub trait Sink: Send + Sync {
    /// Returns once the batch would survive a power loss and every later snapshot holds it.
    async fn write(&self, batch: WriteBatch) -> Result<()>;
}

/// Where reads come from.
#[async_trait::async_trait]
pub trait Source: Send + Sync {
    async fn snapshot(&self) -> Result<Snapshot>;
}

#[derive(Debug, Default, Clone)]
pub struct Usage {
    pub head_series: u64,
    pub head_samples: u64,
    pub head_bytes: u64,
    pub parts: u64,
    pub stored_samples: u64,
    pub stored_bytes: u64,
    pub index_cache_bytes: u64,
    pub log_syncs: u64,
    pub flushes: u64,
    pub compactions: u64,
    pub maintenance_failures: u64,
}

pub struct Workspace {
    jobs: Jobs,
    commands: mpsc::Sender<Command>,
    queue_room: Arc<Semaphore>,
    stop: CancellationToken,
}

/// Runs flushes and compactions, one of each at a time, off the threads that serve requests.
#[derive(Clone)]
struct Jobs {
    state: Arc<State>,
    flushing: Arc<Mutex<()>>,
    compacting: Arc<Mutex<()>>,
}

impl Jobs {
    /// The work goes on to its end even if the caller stops waiting.
    async fn run(
        &self,
        turn: &Arc<Mutex<()>>,
        work: impl AsyncFnOnce(&State) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let (turn, state) = (turn.clone().lock_owned().await, self.state.clone());
        let outcome = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            tokio::runtime::Handle::current().block_on(work(&state))
        });
        outcome.await?.inspect_err(|_| _ = self.state.counters.failures.fetch_add(1, Ordering::Relaxed))
    }

    async fn flush(&self) -> Result<()> {
        let newest = self.state.snapshot().heads.last().map_or(0, |head| head.generation);
        self.run(&self.flushing, async move |state| flush::flush_closed_heads(state, newest - 1).await).await
    }

    async fn compact(&self, urgency: Urgency) -> Result<()> {
        self.run(&self.compacting, async move |state| compaction::compact(state, urgency).await).await
    }

    async fn flush_for_ever(self) {
        loop {
            match self.flush().await {
                Ok(()) => self.state.flush_wanted.notified().await,
                Err(error) => {
                    tracing::error!(%error, "cannot flush; the samples are safe in the log");
                    tokio::time::sleep(RETRY_PERIOD).await;
                }
            }
        }
    }

    async fn compact_for_ever(self) {
        loop {
            tokio::time::sleep(COMPACTION_PERIOD).await;
            if let Err(error) = self.compact(Urgency::Background).await {
                tracing::error!(%error, "cannot compact");
                tokio::time::sleep(COMPACTION_RETRY_PERIOD).await;
            }
        }
    }
}

impl Workspace {
    pub(super) async fn open(folder: &Path, settings: Settings) -> Result<Workspace> {
        let objects = Arc::new(Objects::open(folder)?);
        let catalog: Catalog = recovery::open_catalog(&objects).await?;
        let (mut heads, active) = recovery::replay_log(&objects, catalog.contents.flushed_generation).await?;
        heads.push(active.clone());
        let queue_room = Arc::new(Semaphore::new(settings.queue_bytes));
        let state = Arc::new(State::new(settings, objects, catalog, heads));
        let jobs = Jobs { state: state.clone(), flushing: Arc::default(), compacting: Arc::default() };
        let (commands, inbox) = mpsc::channel();
        let workspace = Workspace { jobs, commands, queue_room, stop: CancellationToken::new() };

        let committer = Committer::new(state, active, workspace.metadata());
        let thread =
            std::thread::Builder::new().name("commit".to_owned()).spawn(move || committer.run(inbox));
        thread.map_err(|error| StorageError::io("start", "the commit thread", error))?;
        tokio::spawn(
            workspace.stop.clone().run_until_cancelled_owned(workspace.jobs.clone().flush_for_ever()),
        );
        tokio::spawn(
            workspace.stop.clone().run_until_cancelled_owned(workspace.jobs.clone().compact_for_ever()),
        );
        Ok(workspace)
    }

    async fn ask<T>(&self, command: impl FnOnce(oneshot::Sender<T>) -> Command) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.commands.send(command(reply)).map_err(|_| StorageError::closed())?;
        answer.await.map_err(|_| StorageError::closed())
    }

    /// Moves all that was acknowledged so far into parts.
    pub async fn flush(&self) -> Result<()> {
        self.ask(Command::Rotate).await?;
        self.jobs.flush().await
    }

    /// Flushes, leaves one run for each day, and deletes the replaced files that no query holds.
    pub async fn compact(&self) -> Result<()> {
        self.flush().await?;
        self.jobs.compact(Urgency::Now).await
    }

    /// Hides what was acknowledged so far of these series in `range`. Compaction then removes it.
    pub async fn delete(&self, selectors: &[Vec<Matcher>], range: TimeRange) -> Result<()> {
        // After a flush the tombstone has only parts to name, and no log positions.
        self.flush().await?;
        loop {
            let mut parts = BTreeSet::new();
            let note_part = |found: Found| {
                if let Origin::Group { part, .. } = found.origin {
                    parts.insert(part.name.clone());
                }
            };
            let snapshot = Snapshot { oldest_kept: Timestamp::MIN, ..self.jobs.state.snapshot() };
            snapshot.find(selectors, range, Streams::All, note_part).await?;
            if parts.is_empty() {
                return Ok(());
            }
            let tombstone =
                Some(Tombstone { number: 0, selectors: Selectors(selectors.to_vec()), range, parts });
            // In a task of its own, since a commit must not be dropped half-way.
            let state = self.jobs.state.clone();
            if tokio::spawn(async move { state.commit(Entry { tombstone, ..Entry::default() }).await })
                .await??
            {
                return Ok(());
            }
        }
    }

    /// Sorted by family.
    pub fn metadata(&self) -> Vec<Metadata> {
        let snapshot = self.jobs.state.snapshot();
        let mut all = snapshot.contents.metadata.clone();
        snapshot.heads.iter().for_each(|head| all.extend(head.data.read().metadata.iter().cloned()));
        all.into_iter().collect()
    }

    pub fn blobs(&self) -> Blobs {
        Blobs(self.jobs.state.objects.clone())
    }

    /// Samples before this are outside the retention.
    pub fn oldest_kept(&self) -> Timestamp {
        self.jobs.state.oldest_kept()
    }

    pub fn usage(&self) -> Usage {
        let (snapshot, counters) = (self.jobs.state.snapshot(), &self.jobs.state.counters);
        let parts = &snapshot.contents.parts;
        let mut usage = Usage {
            parts: parts.len() as u64,
            stored_samples: parts.iter().map(|part| part.samples).sum(),
            stored_bytes: parts.iter().map(|part| part.bytes()).sum(),
            index_cache_bytes: snapshot.cache.memory() as u64,
            log_syncs: counters.log_syncs.load(Ordering::Relaxed),
            flushes: counters.flushes.load(Ordering::Relaxed),
            compactions: counters.compactions.load(Ordering::Relaxed),
            maintenance_failures: counters.failures.load(Ordering::Relaxed),
            ..Usage::default()
        };
        for head in &snapshot.heads {
            let data = head.data.read();
            usage.head_series = usage.head_series.max(data.index.len() as u64);
            usage.head_samples += data.sample_count();
            usage.head_bytes += (data.sample_bytes() + data.series_bytes()) as u64;
        }
        usage
    }

    /// Stops taking writes, and waits for the background work to end.
    pub(super) async fn halt(&self) {
        self.stop.cancel();
        self.jobs.state.stopping.store(true, Ordering::Relaxed);
        let _ = self.ask(Command::Stop).await;
        drop(self.jobs.compacting.lock().await);
        drop(self.jobs.flushing.lock().await);
    }

    /// Leaves every sample in parts, where outside readers find it.
    pub(super) async fn close(&self) -> Result<()> {
        self.halt().await;
        self.jobs.flush().await
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        self.stop.cancel();
        self.jobs.state.stopping.store(true, Ordering::Relaxed);
    }
}

#[async_trait::async_trait]
impl Sink for Workspace {
    async fn write(&self, batch: WriteBatch) -> Result<()> {
        let bytes = batch.memory().min(self.jobs.state.settings.queue_bytes) as u32;
        let room =
            tokio::time::timeout(QUEUE_PATIENCE, self.queue_room.clone().acquire_many_owned(bytes)).await;
        let Ok(Ok(_room)) = room else {
            return Err(StorageError::Unavailable("writes arrive faster than the log takes them".to_owned()));
        };
        self.ask(|reply| Command::Write(Write { batch, reply, _room })).await?
    }
}

#[async_trait::async_trait]
impl Source for Workspace {
    async fn snapshot(&self) -> Result<Snapshot> {
        Ok(self.jobs.state.snapshot())
    }
}
