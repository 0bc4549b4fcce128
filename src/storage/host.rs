//! What the store takes from the machine: the time of day, and threads. The simulation replaces both,
//! so that a seed replays. Lengths of time are measured with `tokio::time`, which it pauses.

use std::sync::Arc;

use luciola_model::Timestamp;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::{Result, StorageError};

#[derive(Clone)]
pub struct Host {
    /// It may be wrong by any amount, so it can hide samples, but never decides alone what is deleted.
    clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
    /// Runs the store's tasks, whichever runtime calls the store.
    pub runtime: Handle,
    has_threads: bool,
}

impl Host {
    /// The system's clock and threads, and the calling runtime.
    pub fn system() -> Host {
        Host { clock: Arc::new(Timestamp::now), runtime: Handle::current(), has_threads: true }
    }

    /// Runs everything on the calling runtime, which must be a `LocalRuntime`.
    #[cfg(test)]
    pub fn simulated(clock: impl Fn() -> Timestamp + Send + Sync + 'static) -> Host {
        Host { clock: Arc::new(clock), runtime: Handle::current(), has_threads: false }
    }

    pub fn now(&self) -> Timestamp {
        (self.clock)()
    }

    /// Runs work that may block on a pooled thread. It goes on even if the caller stops waiting.
    pub async fn on_pool<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let task = match self.has_threads {
            true => self.runtime.spawn_blocking(move || Handle::current().block_on(work())),
            false => tokio::task::spawn_local(async move { work().await }),
        };
        Ok(task.await?)
    }

    /// As `on_pool`, for work that may last for days, and so must not use up the pool.
    pub async fn on_own_thread<T: Send + 'static>(
        &self,
        name: &str,
        work: impl AsyncFnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        if !self.has_threads {
            return self.on_pool(work).await;
        }
        let (done, outcome) = oneshot::channel();
        let runtime = self.runtime.clone();
        let thread = std::thread::Builder::new().name(name.to_owned());
        let started = thread.spawn(move || drop(done.send(runtime.block_on(work()))));
        started.map_err(|error| StorageError::io("start", "a thread", error))?;
        outcome.await.map_err(|_| StorageError::Unavailable("it panicked".to_owned()))
    }
}

/// Runs the tasks of flushes, or of compactions, for all workspaces: so many at once, and no more.
#[derive(Clone)]
pub struct Workers {
    pub count: usize,
    /// Without them, tasks run on the caller's thread.
    threads: Option<(Host, Arc<Semaphore>)>,
    /// What a task takes of the semaphore, which has `PERMITS_PER_WORKER` for each worker.
    permits: u32,
    /// For the work that hands out tasks, which has a thread of its own meanwhile.
    leads: Option<Arc<Semaphore>>,
}

const PERMITS_PER_WORKER: u32 = 2;
const LEADS_PER_WORKER: usize = 4;

impl Workers {
    pub const INLINE: Workers = Workers { count: 1, threads: None, permits: 0, leads: None };

    pub fn new(host: &Host, count: usize) -> Workers {
        let semaphore = Arc::new(Semaphore::new(count * PERMITS_PER_WORKER as usize));
        let leads = Some(Arc::new(Semaphore::new(count * LEADS_PER_WORKER)));
        Workers { count, threads: Some((host.clone(), semaphore)), permits: PERMITS_PER_WORKER, leads }
    }

    /// Waits, with no thread, until few enough workspaces have work for these workers.
    pub async fn lead(&self) -> Option<OwnedSemaphorePermit> {
        self.leads.clone()?.acquire_owned().await.ok()
    }

    /// For work that nobody waits for. It leaves a third of the workers' cores to queries.
    pub fn sparing(&self) -> Workers {
        Workers { permits: PERMITS_PER_WORKER + u32::from(self.count > 1), ..self.clone() }
    }

    pub async fn run<T: Send + 'static>(
        &self,
        task: impl AsyncFnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let Some((host, semaphore)) = &self.threads else { return task().await };
        let _turn = semaphore.acquire_many(self.permits).await;
        host.on_pool(task).await?
    }
}
