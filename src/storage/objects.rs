//! The object store, with the syncs that `object_store`'s local folder leaves out.

use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::io::AsyncWriteExt;

use super::{BlobInfo, Result, StorageError};

/// `object_store` hides names with this mark from listings, and uses it for its own staged files.
const UNFINISHED_MARK: char = '#';
const UPLOAD_PIECE: usize = 5 << 20;

/// Names are relative to one workspace.
pub struct Objects {
    store: Arc<dyn ObjectStore>,
    root: PathBuf,
}

/// An object that is written as a stream. It is durable once `finish` returns.
pub struct Upload {
    writer: BufWriter,
    file: PathBuf,
    root: PathBuf,
}

impl Objects {
    pub fn open(root: &Path) -> Result<Objects> {
        let failed = |cause: &dyn std::fmt::Display| StorageError::io("open", root.display(), cause);
        create_folder(root).and_then(|()| remove_unfinished(root)).map_err(|e| failed(&e))?;
        let store = LocalFileSystem::new_with_prefix(root).map_err(|e| failed(&e))?;
        Ok(Objects { store: Arc::new(store), root: root.to_owned() })
    }

    pub fn local_path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// Writes a new object durably, whole or not at all. False where the name is taken.
    pub async fn create(&self, name: &str, bytes: Vec<u8>) -> Result<bool> {
        let link = |staged: &Path, path: &Path| match fs::hard_link(staged, path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            linked => linked.map(|()| true),
        };
        self.put(name, bytes, link).await
    }

    pub async fn replace(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        self.put(name, bytes, |staged, path| fs::rename(staged, path)).await
    }

    async fn put<T: Send + 'static>(
        &self,
        name: &str,
        bytes: Vec<u8>,
        publish: fn(&Path, &Path) -> io::Result<T>,
    ) -> Result<T> {
        let path = self.local_path(name);
        let staged = self.local_path(&format!("{name}{UNFINISHED_MARK}{}", fastrand::u32(..)));
        let put = move || {
            let folder = path.parent().unwrap_or(&path);
            create_folder(folder)?;
            let written = File::create(&staged).and_then(|mut file| {
                file.write_all(&bytes)?;
                file.sync_all()?;
                publish(&staged, &path)
            });
            let _ = fs::remove_file(&staged);
            written.and_then(|outcome| sync(folder).map(|()| outcome))
        };
        tokio::task::spawn_blocking(put).await?.map_err(|e| StorageError::io("write", name, e))
    }

    pub fn upload(&self, name: &str) -> Result<Upload> {
        let writer = BufWriter::with_capacity(self.store.clone(), location(name)?, UPLOAD_PIECE);
        Ok(Upload {
            writer: writer.with_max_concurrency(1),
            file: self.local_path(name),
            root: self.root.clone(),
        })
    }

    pub async fn get(&self, name: &str) -> Result<Bytes> {
        let location = location(name)?;
        let read = async { self.store.get(&location).await?.bytes().await };
        read.await.map_err(|e| StorageError::io("read", name, e))
    }

    pub async fn get_if_present(&self, name: &str) -> Result<Option<Bytes>> {
        let location = location(name)?;
        let read = async { self.store.get(&location).await?.bytes().await };
        match read.await {
            Ok(bytes) => Ok(Some(bytes)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(StorageError::io("read", name, error)),
        }
    }

    /// The objects under `folder`, sorted.
    pub async fn describe(&self, folder: &str) -> Result<Vec<BlobInfo>> {
        let listing = self.store.list(Some(&location(folder)?)).map_ok(|object| BlobInfo {
            name: object.location.to_string(),
            bytes: object.size,
            version: object.e_tag.unwrap_or_default(),
        });
        let mut found: Vec<BlobInfo> =
            listing.try_collect().await.map_err(|e| StorageError::io("list", folder, e))?;
        found.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(found)
    }

    pub async fn delete_durably(&self, name: &str) -> Result<()> {
        self.delete(name).await?;
        let path = self.local_path(name);
        path.parent()
            .filter(|p| p.is_dir())
            .map_or(Ok(()), sync)
            .map_err(|e| StorageError::io("delete", name, e))
    }

    /// Fills `buffer` with the ranges, one after another. A local read runs on the calling thread,
    /// so that the bytes land in the cache of the core that decodes them.
    pub async fn read_into(&self, name: &str, ranges: &[Range<u64>], mut buffer: &mut [u8]) -> Result<()> {
        let read = File::open(self.local_path(name)).and_then(|file| {
            ranges.iter().try_for_each(|range| {
                let target = buffer.split_off_mut(..(range.end - range.start) as usize);
                file.read_exact_at(target.ok_or(io::ErrorKind::InvalidInput)?, range.start)
            })
        });
        read.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => StorageError::damaged(name, "the file is missing"),
            io::ErrorKind::UnexpectedEof => StorageError::damaged(name, "the file is cut short"),
            _ => StorageError::io("read", name, error),
        })
    }

    /// The names under `folder`, sorted.
    pub async fn list(&self, folder: &str) -> Result<Vec<String>> {
        let listing = self.store.list(Some(&location(folder)?)).map_ok(|object| object.location.to_string());
        let mut names: Vec<_> =
            listing.try_collect().await.map_err(|e| StorageError::io("list", folder, e))?;
        names.sort();
        Ok(names)
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        match self.store.delete(&location(name)?).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(StorageError::io("delete", name, error)),
        }
    }

    /// Removes the folder of `name` and its parent, where nothing is left in them.
    pub fn remove_empty_folders(&self, name: &str) {
        let path = self.local_path(name);
        let _ = path.ancestors().skip(1).take(2).try_for_each(fs::remove_dir);
    }
}

impl Upload {
    pub async fn write(&mut self, bytes: Vec<u8>) -> Result<()> {
        self.writer.put(bytes.into()).await.map_err(|e| StorageError::io("write", self.file.display(), e))
    }

    pub async fn finish(mut self) -> Result<()> {
        let name = self.file.display().to_string();
        let failed = |error| StorageError::io("write", &name, error);
        self.writer.shutdown().await.map_err(failed)?;
        let Upload { file, root, .. } = self;
        let synced = move || file.ancestors().take_while(|path| path.starts_with(&root)).try_for_each(sync);
        tokio::task::spawn_blocking(synced).await?.map_err(failed)
    }
}

fn location(name: &str) -> Result<object_store::path::Path> {
    object_store::path::Path::parse(name).map_err(|e| StorageError::io("name", name, e))
}

pub fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Creates a folder and its parents so that they outlast a power loss.
pub fn create_folder(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    let parent = folder.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    create_folder(parent)?;
    fs::create_dir_all(folder)?;
    sync(parent)
}

fn remove_unfinished(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_unfinished(&entry.path())?;
        } else if entry.file_name().to_string_lossy().contains(UNFINISHED_MARK) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
