//! What the writer, the flusher, the compactor and the readers of one workspace share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use super::catalog::{Catalog, Contents, Entry};
use super::head::Head;
use super::objects::Objects;
use super::part::{File, IndexCache, Part};
use super::snapshot::Snapshot;
use super::{Result, StorageError};
use crate::model::{Interval, Timestamp};

/// The share of `StoreOptions` that a workspace runs on.
#[derive(Clone)]
pub struct Settings {
    pub retention: Option<Interval>,
    pub partition_label: String,
    pub max_active_series: usize,
    pub flush_bytes: usize,
    /// The most that one head may take, series included.
    pub head_bytes: usize,
    pub queue_bytes: usize,
    pub cache_bytes: usize,
}

#[derive(Default)]
pub struct Counters {
    pub log_syncs: AtomicU64,
    pub flushes: AtomicU64,
    pub compactions: AtomicU64,
    pub failures: AtomicU64,
}

pub struct State {
    pub settings: Settings,
    pub objects: Arc<Objects>,
    pub cache: Arc<IndexCache>,
    pub counters: Counters,
    /// Told when a head has been closed.
    pub flush_wanted: Notify,
    pub stopping: AtomicBool,
    view: RwLock<View>,
    catalog: tokio::sync::Mutex<Catalog>,
    /// Parts that the catalog has dropped, and when.
    retired: Mutex<Vec<(Arc<Part>, Instant)>>,
}

/// Changes under one lock, so that a sample is always in a head or in a part.
struct View {
    /// The last one takes the writes; the others wait to be flushed.
    heads: Vec<Arc<Head>>,
    contents: Arc<Contents>,
}

impl State {
    pub fn new(settings: Settings, objects: Arc<Objects>, catalog: Catalog, heads: Vec<Arc<Head>>) -> State {
        State {
            cache: Arc::new(IndexCache::new(objects.clone(), settings.cache_bytes)),
            settings,
            objects,
            counters: Counters::default(),
            flush_wanted: Notify::new(),
            stopping: AtomicBool::new(false),
            view: RwLock::new(View { heads, contents: catalog.contents.clone() }),
            catalog: tokio::sync::Mutex::new(catalog),
            retired: Mutex::default(),
        }
    }

    pub fn oldest_kept(&self) -> Timestamp {
        self.settings.retention.map_or(Timestamp::MIN, |retention| Timestamp::now() - retention)
    }

    pub fn snapshot(&self) -> Snapshot {
        let view = self.view.read();
        let (heads, contents) = (view.heads.clone(), view.contents.clone());
        Snapshot { heads, contents, cache: self.cache.clone(), oldest_kept: self.oldest_kept() }
    }

    /// Makes `head` the one that takes the writes.
    pub fn open_head(&self, head: Arc<Head>) {
        self.view.write().heads.push(head);
        self.flush_wanted.notify_one();
    }

    pub fn oldest_closed_head(&self) -> Option<Arc<Head>> {
        self.view.read().heads.split_last()?.1.first().cloned()
    }

    pub fn check_running(&self) -> Result<()> {
        if self.stopping.load(Ordering::Relaxed) { Err(StorageError::closed()) } else { Ok(()) }
    }

    /// Commits an entry and shows it to readers. False, with nothing done, where a part that it
    /// names is no longer live.
    pub async fn commit(&self, entry: Entry) -> Result<bool> {
        let mut catalog = self.catalog.lock().await;
        let mut named =
            entry.removed.iter().chain(entry.tombstone.iter().flat_map(|tombstone| &tombstone.parts));
        if !named.all(|name| catalog.contents.is_live(name)) {
            return Ok(false);
        }
        let removed = catalog.contents.parts.iter().filter(|part| entry.removed.contains(&part.name));
        let removed: Vec<_> = removed.cloned().collect();
        catalog.commit(entry).await?;
        let replaced = {
            let mut view = self.view.write();
            let replaced =
                (view.heads.clone(), std::mem::replace(&mut view.contents, catalog.contents.clone()));
            view.heads.retain(|head| head.generation > catalog.contents.flushed_generation);
            replaced
        };
        // Freeing a head takes a while, and readers should not wait for it.
        drop(replaced);
        removed.iter().for_each(|part| self.cache.forget(part));
        self.retired.lock().extend(removed.into_iter().map(|part| (part, Instant::now())));
        if let Err(error) = catalog.publish().await {
            tracing::warn!(%error, "cannot publish the list of live files");
        }
        Ok(true)
    }

    /// Deletes the files of parts that were dropped at least `grace` ago, and that no query holds.
    pub async fn delete_retired(&self, grace: Duration) -> Result<()> {
        let is_due =
            |(part, since): &(Arc<Part>, Instant)| Arc::strong_count(part) == 1 && since.elapsed() >= grace;
        if !self.retired.lock().iter().any(is_due) {
            return Ok(());
        }
        // The published list must not name a deleted file.
        self.catalog.lock().await.publish().await?;
        let due: Vec<_> = self.retired.lock().extract_if(.., |retired| is_due(retired)).collect();
        for (part, _) in due {
            self.cache.forget(&part);
            for file in File::ALL {
                self.objects.delete(&file.of(&part.name)).await?;
            }
            if part.day.range().max < self.oldest_kept() {
                self.objects.remove_empty_folders(&part.name);
            }
        }
        Ok(())
    }
}
