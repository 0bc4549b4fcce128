//! Reads a digest a piece at a time, checking each checksum first. What planning needs is cached.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::chunks::ChunkBlock;
use super::directory::{Directory, Section};
use super::outline::Outlines;
use super::{BLOCK_SERIES, Digest, Footer, file_name};
use crate::cache::{Cached, Owner};
use crate::objects::Handle;
use crate::part::{Extent, IndexCache, frames};
use crate::series::column::LabelColumn;
use crate::series::identity::{Identity, identities};
use crate::series::index::{LabelIndex, LocalId};
use crate::series::order::SeriesOrder;
use crate::{Result, StorageError};

pub struct DigestFile {
    cache: Arc<IndexCache>,
    digest: Arc<Digest>,
    name: String,
    owner: Owner,
    number: usize,
}

pub struct DigestGroup {
    file: Arc<DigestFile>,
    number: usize,
    directory: Arc<Directory>,
}

/// Those of one block. They are never stored, since each process has its own.
pub struct Identities(pub Vec<Identity>);

impl Cached for Footer {
    fn memory(&self) -> usize {
        const BYTES_PER_GROUP: usize = 256;
        self.groups.len() * BYTES_PER_GROUP
    }
}

impl Cached for LabelColumn {
    fn memory(&self) -> usize {
        LabelColumn::memory(self)
    }
}

impl Cached for Identities {
    fn memory(&self) -> usize {
        size_of_val(&self.0[..])
    }
}

impl DigestFile {
    pub fn all(cache: &Arc<IndexCache>, digest: &Arc<Digest>) -> impl Iterator<Item = Arc<DigestFile>> {
        (0..digest.footers.len()).map(|number| {
            let (name, owner) = (file_name(&digest.name, number), Owner::named(&digest.name));
            Arc::new(DigestFile { cache: cache.clone(), digest: digest.clone(), name, owner, number })
        })
    }

    fn cache_number(&self, group: usize, item: usize) -> u128 {
        (self.number as u128) << 64 | (group as u128) << 32 | item as u128
    }

    /// Sets the digest aside, so that the same read succeeds when it is made again.
    fn damaged(&self, cause: impl std::fmt::Display) -> StorageError {
        if !self.digest.is_damaged.swap(true, Relaxed) {
            tracing::warn!(file = self.name, %cause, "a digest is damaged, and will be made again; no sample is lost");
        }
        StorageError::Unavailable(format!("{} is damaged, and has been set aside: ask again", self.name))
    }

    fn malformed(&self) -> StorageError {
        self.damaged("it is malformed")
    }

    /// Fills `buffer` with the extents, one after another.
    async fn read(&self, handle: &mut Handle, extents: &[Extent], buffer: &mut Vec<u8>) -> Result<()> {
        let (objects, ranges) =
            (&self.cache.objects, Vec::from_iter(extents.iter().map(|extent| extent.range())));
        buffer.resize(extents.iter().map(|extent| extent.length as usize).sum(), 0);
        match objects.read_through(handle, &self.name, &ranges, buffer).await {
            Err(error @ StorageError::Damaged { .. }) => return Err(self.damaged(error)),
            Err(error) if objects.is_missing(&self.name).await => return Err(self.damaged(error)),
            outcome => outcome?,
        }
        let mut rest = &buffer[..];
        extents.iter().try_for_each(|extent| {
            let bytes = rest.split_off(..extent.length as usize).unwrap_or_default();
            extent.check(&self.name, bytes).map_err(|error| self.damaged(error))
        })
    }

    async fn read_one(&self, handle: &mut Handle, extent: Extent) -> Result<Vec<u8>> {
        let mut bytes = vec![];
        self.read(handle, &[extent], &mut bytes).await.map(|()| bytes)
    }

    async fn read_frame<T>(
        &self,
        handle: &mut Handle,
        extent: Extent,
        decode: impl FnOnce(&[u8]) -> Option<T>,
    ) -> Result<T> {
        let frame = self.read_one(handle, extent).await?;
        frames::read_whole(&frame, &mut vec![]).and_then(decode).ok_or_else(|| self.malformed())
    }

    pub async fn footer(&self) -> Result<Arc<Footer>> {
        let load = async {
            let bytes = self.read_one(&mut Handle::default(), self.digest.footers[self.number]).await?;
            let footer: Footer = serde_json::from_slice(&bytes).map_err(|error| self.damaged(error))?;
            footer.format.check(&self.name).map(|()| footer)
        };
        self.cache.entries.get_or_load(self.owner, self.cache_number(0, 0), load).await
    }

    /// `extent` is the group's in the footer.
    pub async fn group(self: Arc<DigestFile>, number: usize, extent: Extent) -> Result<DigestGroup> {
        let load = async {
            Directory::decode(&self.read_one(&mut Handle::default(), extent).await?)
                .ok_or_else(|| self.malformed())
        };
        let directory =
            self.cache.entries.get_or_load(self.owner, self.cache_number(number, 0), load).await?;
        Ok(DigestGroup { file: self, number, directory })
    }
}

impl DigestGroup {
    pub fn block_count(&self) -> usize {
        self.directory.sections[0].len()
    }

    pub fn series_count(&self) -> usize {
        self.directory.series
    }

    pub fn label_names(&self) -> impl Iterator<Item = &str> {
        self.directory.columns.iter().map(|column| column.0.as_str())
    }

    pub fn series_of(&self, block: usize) -> Range<LocalId> {
        let first = block as LocalId * BLOCK_SERIES;
        first..(first + BLOCK_SERIES).min(self.directory.series as LocalId)
    }

    pub fn extent(&self, section: Section, block: usize) -> Extent {
        self.directory.sections[section.number()][block]
    }

    pub fn malformed(&self) -> StorageError {
        self.file.malformed()
    }

    fn cached<T: Cached>(&self, item: usize) -> Option<Arc<T>> {
        self.file.cache.entries.get(self.file.owner, self.file.cache_number(self.number, item))
    }

    async fn load<T: Cached>(&self, item: usize, load: impl Future<Output = Result<T>>) -> Result<Arc<T>> {
        self.file
            .cache
            .entries
            .get_or_load(self.file.owner, self.file.cache_number(self.number, item), load)
            .await
    }

    /// Has a bucket start on these.
    pub fn prefetch(&self, extents: impl Iterator<Item = Extent>) {
        self.file.cache.objects.prefetch(&self.file.name, extents.map(Extent::range));
    }

    /// The stored size of what `index` would have to read.
    pub fn uncached_bytes(&self, is_wanted: impl Fn(&str) -> bool) -> u64 {
        let wanted = self.directory.columns.iter().enumerate().filter(|(_, column)| is_wanted(&column.0));
        let uncached = wanted.filter(|column| self.cached::<LabelColumn>(column.0).is_none());
        uncached.map(|(_, column)| column.1.length).sum()
    }

    /// An index with only the labels whose names pass `is_wanted`.
    pub async fn index(&self, is_wanted: impl Fn(&str) -> bool) -> Result<LabelIndex> {
        let wanted = self.directory.columns.iter().enumerate().filter(|(_, column)| is_wanted(&column.0));
        let wanted = Vec::from_iter(wanted.map(|(number, column)| (number, column, self.cached(number))));
        self.prefetch(wanted.iter().filter(|column| column.2.is_none()).map(|(_, column, _)| column.1));
        let (mut columns, handle) = (vec![], &mut Handle::default());
        for (number, (name, extent), cached) in wanted {
            let load = self.file.read_frame(handle, *extent, |bytes| LabelColumn::decode(name, bytes));
            columns.push(match cached {
                Some(column) => column,
                None => self.load(number, load).await?,
            });
        }
        Ok(LabelIndex::of_columns(self.directory.series, columns))
    }

    pub async fn outlines(&self, blocks: &[usize]) -> Result<Vec<Arc<Outlines>>> {
        let cached = Vec::from_iter(blocks.iter().map(|&block| (block, self.cached(block))));
        self.prefetch(
            cached.iter().filter(|one| one.1.is_none()).map(|one| self.extent(Section::Outlines, one.0)),
        );
        let (mut all, handle) = (vec![], &mut Handle::default());
        for (block, cached) in cached {
            let load = self.file.read_frame(handle, self.extent(Section::Outlines, block), |bytes| {
                Outlines::decode(bytes, self.series_of(block).len())
            });
            all.push(match cached {
                Some(outlines) => outlines,
                None => Box::pin(self.load(block, load)).await?,
            });
        }
        Ok(all)
    }

    /// `whole` keeps the index of all labels, in case several blocks need it.
    pub async fn identities(
        &self,
        block: usize,
        order: &SeriesOrder,
        whole: &mut Option<LabelIndex>,
    ) -> Result<Arc<Identities>> {
        if let Some(cached) = self.cached(block) {
            return Ok(cached);
        }
        let load = async {
            let index = match whole {
                Some(index) => index,
                None => whole.insert(self.index(|_| true).await?),
            };
            Ok(Identities(identities(index, &[self.series_of(block)], order)))
        };
        Box::pin(self.load(block, load)).await
    }

    pub async fn chunks(&self, block: usize, handle: &mut Handle) -> Result<ChunkBlock> {
        let extent = self.extent(Section::Chunks, block);
        self.file.read_frame(handle, extent, |bytes| ChunkBlock::open(bytes.to_vec())).await
    }

    /// Fills `buffer` with the extents, one after another.
    pub async fn read(&self, handle: &mut Handle, extents: &[Extent], buffer: &mut Vec<u8>) -> Result<()> {
        self.file.read(handle, extents, buffer).await
    }
}
