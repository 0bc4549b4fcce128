//! A data folder, held by one process at a time, and its workspaces.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::state::Settings;
use super::workspace::Workspace;
use super::{Result, StorageError, objects};
use crate::model::{Interval, WorkspaceId};

pub struct StoreOptions {
    pub folder: PathBuf,
    /// The whole process's budget; the store takes its share of it.
    pub memory: usize,
    pub retention: Option<Interval>,
    /// The label whose value names a `job=` folder.
    pub partition_label: String,
    pub max_active_series: usize,
    /// The head is flushed when it holds this many bytes of samples; `None` derives it from `memory`.
    pub flush_bytes: Option<usize>,
}

impl StoreOptions {
    pub fn new(folder: impl Into<PathBuf>) -> StoreOptions {
        StoreOptions {
            folder: folder.into(),
            memory: 4 << 30,
            retention: None,
            partition_label: "job".to_owned(),
            max_active_series: 50_000_000,
            flush_bytes: None,
        }
    }

    fn settings(&self) -> Settings {
        Settings {
            retention: self.retention,
            partition_label: self.partition_label.clone(),
            max_active_series: self.max_active_series,
            flush_bytes: self.flush_bytes.unwrap_or((self.memory / 16).min(160 << 20)),
            head_bytes: self.memory / 6,
            queue_bytes: (self.memory / 32).clamp(1 << 20, 256 << 20),
            cache_bytes: self.memory / 4,
        }
    }
}

pub struct Store {
    default: Arc<Workspace>,
    /// The system releases it however the process ends.
    lock: File,
}

impl Store {
    pub async fn open(options: StoreOptions) -> Result<Store> {
        let lock = lock(&options.folder)?;
        let folder = options.folder.join("workspaces").join(WorkspaceId::default().to_string());
        Ok(Store { default: Arc::new(Workspace::open(&folder, options.settings()).await?), lock })
    }

    /// Only the default workspace exists so far.
    pub fn workspace(&self, id: &WorkspaceId) -> Option<Arc<Workspace>> {
        (*id == WorkspaceId::default()).then(|| self.default.clone())
    }

    /// Stops taking writes, flushes the head, and lets go of the folder.
    pub async fn close(&self) -> Result<()> {
        self.default.close().await?;
        self.lock.unlock().map_err(|error| StorageError::io("unlock", "the data folder", error))
    }

    /// Stops without flushing, as a crash would.
    #[cfg(test)]
    pub async fn abandon(self) {
        self.default.halt().await;
    }
}

fn lock(folder: &Path) -> Result<File> {
    let refused = |cause: &dyn std::fmt::Display| {
        StorageError::Refused(format!("cannot use {} as the data folder: {cause}", folder.display()))
    };
    objects::create_folder(folder).map_err(|e| refused(&e))?;
    let file =
        File::options().create(true).append(true).open(folder.join("lock")).map_err(|e| refused(&e))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(refused(&"it is in use by another Luciola server")),
        Err(TryLockError::Error(error)) => Err(refused(&error)),
    }
}
