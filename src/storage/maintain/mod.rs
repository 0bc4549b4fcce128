//! Work that no request waits for. `Maintenance` schedules a workspace's flushes, compactions, expiry,
//! adoptions and sweeps, one of each kind at a time. `copy` and `verify` work on a store with no server.
//!
//! It may call `write`, `read` and all that they may.

mod adoption;
mod compaction;
mod copy;
mod expiry;
mod preview;
mod removals;
pub mod sweep;
mod verify;

use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use luciola_model::Interval;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use self::compaction::Extras;
pub use self::compaction::Urgency;
#[cfg(test)]
pub use self::copy::copy_at;
pub use self::copy::copy_workspace;
use self::expiry::Expiry;
pub use self::preview::{preview, times_at_stake};
pub use self::removals::{Removal, RemovalKind};
pub use self::verify::verify_workspace;
use crate::Result;
use crate::state::State;
use crate::write::flush;

const COMPACTION_PERIOD: Duration = Duration::from_secs(10);
/// Looking for digests to make, and for samples to remove, costs more than the rest of an idle pass.
const PASSES_PER_FULL_PASS: u64 = 30;
const RETRY_PERIOD: Duration = Duration::from_secs(2);
/// A compaction that fails is likely to fail again, after as much work.
const COMPACTION_RETRY_PERIOD: Duration = Duration::from_secs(120);
const ADOPTION_PERIOD: Duration = Duration::from_secs(3);
const SWEEP_PERIOD: Duration = Duration::from_secs(3600);
/// A flush or a compaction that takes longer than this may have to begin again.
const ABANDONED_AFTER: Interval = Interval::HOUR.times(12);

/// Each lock is held for one whole piece of work of its kind, and never together with another of them.
/// No query or write takes one.
#[derive(Clone)]
pub struct Maintenance {
    state: Arc<State>,
    expiry: Arc<Expiry>,
    flushing: Arc<Mutex<()>>,
    compacting: Arc<Mutex<()>>,
    expiring: Arc<Mutex<()>>,
    adopting: Arc<Mutex<()>>,
}

impl Maintenance {
    /// Starts the background work, which runs until `stop`.
    pub fn start(state: Arc<State>, stop: &CancellationToken) -> Maintenance {
        let maintenance = Maintenance {
            expiry: Arc::new(Expiry::new(state.clone())),
            state,
            flushing: Arc::default(),
            compacting: Arc::default(),
            expiring: Arc::default(),
            adopting: Arc::default(),
        };
        maintenance.spawn("flush task", stop, Maintenance::flush_for_ever);
        maintenance.spawn("compaction task", stop, Maintenance::compact_for_ever);
        maintenance.spawn("expiry task", stop, Maintenance::expire_for_ever);
        if maintenance.state.objects.is_bucket() {
            maintenance.spawn("adoption task", stop, Maintenance::adopt_for_ever);
            maintenance.spawn("sweep task", stop, Maintenance::sweep_for_ever);
        }
        maintenance
    }

    fn spawn<F>(&self, name: &'static str, stop: &CancellationToken, task: fn(Maintenance) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let task = stop.clone().run_until_cancelled_owned(task(self.clone()));
        self.state.spawn_essential(name, async move {
            task.await;
            Ok(())
        });
    }

    async fn take_turn(&self, lock: &Arc<Mutex<()>>) -> Result<OwnedMutexGuard<()>> {
        let turn = lock.clone().lock_owned().await;
        // Once `wait_until_idle` has returned, another process may have the folder.
        self.state.check_running().map(|()| turn)
    }

    /// Runs the work off the threads that serve requests, to its end even if the caller stops waiting.
    async fn run(
        &self,
        turn: OwnedMutexGuard<()>,
        work: impl AsyncFnOnce(&Arc<State>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let state = self.state.clone();
        let work = async move || {
            let _turn = turn;
            work(&state).await
        };
        self.state.config.host.on_pool(work).await?.inspect_err(|_| self.count_failure())
    }

    fn count_failure(&self) {
        self.state.counters.failures.fetch_add(1, Ordering::Relaxed);
    }

    pub async fn flush(&self) -> Result<()> {
        self.flush_in(self.take_turn(&self.flushing).await?).await
    }

    async fn flush_in(&self, turn: OwnedMutexGuard<()>) -> Result<()> {
        if self.state.oldest_closed_head().is_none() {
            return Ok(());
        }
        let _lead = self.state.config.flushers.lead().await;
        self.run(turn, async |state| flush::flush_closed_heads(state).await).await
    }

    pub async fn compact(&self, urgency: Urgency) -> Result<()> {
        self.compact_with(urgency, Extras::ALL).await
    }

    async fn compact_with(&self, urgency: Urgency, extras: Extras) -> Result<()> {
        let turn = self.take_turn(&self.compacting).await?;
        let contents = self.state.contents();
        let is_outdated = contents.format < self.state.config.common_format();
        let is_idle = contents.parts.is_empty() && !self.state.has_retired_files() && !is_outdated;
        drop(contents);
        if is_idle {
            return Ok(());
        }
        self.run(turn, async move |state| compaction::compact(state, urgency, extras).await).await
    }

    /// Schedules, calls off and carries out removals.
    pub async fn expire(&self) -> Result<()> {
        let turn = self.take_turn(&self.expiring).await?;
        let expiry = self.expiry.clone();
        let pass = self.state.config.host.runtime.spawn(async move {
            let _turn = turn;
            expiry.pass().await
        });
        // A panic is passed on, so that the health check hears of it.
        let outcome = pass.await.or_else(|error| error.try_into_panic().map(|panic| resume_unwind(panic)));
        outcome?.inspect_err(|_| self.count_failure())
    }

    /// All that is hidden and can still be brought back.
    pub fn removals(&self) -> Vec<Removal> {
        self.expiry.removals()
    }

    pub async fn adopt(&self, log: String) -> Result<()> {
        let turn = self.take_turn(&self.adopting).await?;
        self.run(turn, async move |state| adoption::adopt(state, &log).await).await
    }

    pub async fn wait_until_idle(&self) {
        for turn in [&self.compacting, &self.expiring, &self.adopting, &self.flushing] {
            drop(turn.lock().await);
        }
    }

    /// The last work of a server that is stopping.
    pub async fn finish(&self) -> Result<()> {
        self.flush_in(self.flushing.clone().lock_owned().await).await?;
        if let Err(error) = self.expiry.count_before_stopping().await {
            tracing::warn!(%error, "cannot record how long this node ran; removals will come later");
        }
        Ok(())
    }

    async fn flush_for_ever(self) {
        loop {
            match self.flush().await {
                Ok(()) => self.state.flush_wanted.notified().await,
                Err(error) => {
                    tracing::error!(%error, "cannot flush; the samples are safe in the log");
                    sleep(RETRY_PERIOD).await;
                }
            }
        }
    }

    async fn compact_for_ever(self) {
        let mut seen = None;
        for pass in 1u64.. {
            sleep(COMPACTION_PERIOD).await;
            self.state.cache.entries.trim();
            let (number, is_full) = (self.state.contents().number, pass.is_multiple_of(PASSES_PER_FULL_PASS));
            // A grace ends with an entry in the catalog.
            let extras =
                Extras { removes: seen.replace(number) != Some(number) || is_full, makes_digests: is_full };
            if let Err(error) = self.compact_with(Urgency::Background, extras).await {
                tracing::error!(%error, "cannot compact");
                sleep(COMPACTION_RETRY_PERIOD).await;
            }
        }
    }

    async fn expire_for_ever(self) {
        loop {
            if let Err(error) = self.expire().await {
                tracing::warn!(%error, "cannot apply the retention");
            }
            sleep(expiry::PERIOD).await;
        }
    }

    async fn adopt_for_ever(self) {
        loop {
            sleep(ADOPTION_PERIOD).await;
            // If another node brings a deleted workspace back, `Store::find` reads the catalog.
            let contents = self.state.contents();
            let is_dormant = contents.is_deleted && contents.logs.is_empty();
            drop(contents);
            if is_dormant {
                continue;
            }
            if let Err(error) = self.state.refresh().await {
                tracing::warn!(%error, "cannot read the catalog");
                continue;
            }
            for log in adoption::orphans(&self.state).await {
                if let Err(error) = self.adopt(log.clone()).await {
                    tracing::error!(%error, log, "cannot adopt a log; its samples are safe in it");
                }
            }
        }
    }

    async fn sweep_for_ever(self) {
        let mut emptied_at = None;
        loop {
            sleep(SWEEP_PERIOD.mul_f64(0.5 + fastrand::f64())).await;
            let number = self.state.contents().number;
            if !self.state.is_mine("sweep") || emptied_at == Some(number) {
                continue;
            }
            match sweep::sweep(&self.state, ABANDONED_AFTER).await {
                Ok(files) => emptied_at = (files == 0 && self.state.epoch().is_err()).then_some(number),
                Err(error) => tracing::warn!(%error, "cannot delete abandoned files"),
            }
        }
    }
}
