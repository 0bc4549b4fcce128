//! The local cache of a bucket's files. One request fetches a span of neighbouring blocks, and spans
//! grow while a file is read in order.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use foldhash::HashMap;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::cache_file::{BLOCK, CacheFile, Record};
use super::remote::{Latency, Remote};
use crate::{Result, StorageError};

const MAX_SPAN_BLOCKS: u64 = 16;
/// A span this long shows that the file is read in order, and the next is fetched unasked.
const STREAMING_BLOCKS: u64 = 4;
const MAX_READ_AHEAD: usize = 32 << 20;
/// What all requests together may have in memory. A request counts as at least `MIN_REQUEST_BLOCKS`.
const BLOCKS_AT_ONCE: usize = 512;
const MIN_REQUEST_BLOCKS: u64 = 4;

pub struct BlockCache {
    file: Arc<CacheFile>,
    /// Guards which blocks are cached. Dropping a span under it takes the lock of the file's free slots.
    index: Arc<Mutex<Index>>,
    capacity: usize,
    requests: Arc<(Semaphore, Latency)>,
    runtime: Handle,
}

#[derive(Default)]
struct Index {
    by_block: HashMap<(u128, u64), Arc<Span>>,
    spans: Vec<Arc<Span>>,
}

struct Span {
    file: u128,
    blocks: Range<u64>,
    content: Shared<BoxFuture<'static, Result<Arc<Content>>>>,
}

struct Content {
    file_size: u64,
    cache_file: Arc<CacheFile>,
    slots: Vec<u64>,
    /// The bytes themselves, if they could not be written to the disk.
    unstored: Option<Bytes>,
    /// For a block that the last server left: its record, and whether the block has turned out to match it.
    inherited: Option<(Record, OnceLock<bool>)>,
}

impl BlockCache {
    pub fn new(bytes: u64, file: CacheFile) -> BlockCache {
        let (file, capacity) = (Arc::new(file), (bytes / BLOCK).max(MAX_SPAN_BLOCKS) as usize);
        let records = file
            .inherit(capacity)
            .inspect_err(|error| tracing::warn!(%error, "cannot read the last server's cache"));
        let mut index = Index::default();
        for (slot, record) in (0..).zip(records.unwrap_or_default()) {
            let Some(record) =
                record.filter(|record| !index.by_block.contains_key(&(record.file, record.block)))
            else {
                file.give_back(&[slot]);
                continue;
            };
            let (cache_file, inherited) = (file.clone(), Some((record, OnceLock::new())));
            let content = Content {
                file_size: record.file_size,
                cache_file,
                slots: vec![slot],
                unstored: None,
                inherited,
            };
            let content = std::future::ready(Ok(Arc::new(content))).boxed().shared();
            // Until it has been polled, it would seem to be on its way.
            content.clone().now_or_never();
            index.add(Span { file: record.file, blocks: record.block..record.block + 1, content });
        }
        BlockCache {
            file,
            index: Arc::new(Mutex::new(index)),
            capacity,
            requests: Arc::new((Semaphore::new(BLOCKS_AT_ONCE), Latency::default())),
            runtime: Handle::current(),
        }
    }

    /// How far a scan should fetch ahead: little enough that several scans do not evict one another's blocks.
    pub fn read_ahead(&self) -> usize {
        (self.capacity * BLOCK as usize / 64).min(MAX_READ_AHEAD)
    }

    /// Starts to fetch the ranges, and returns whether they are all cached already.
    pub fn prefetch(&self, remote: &Remote, ranges: impl Iterator<Item = Range<u64>>) -> bool {
        let mut wanted: Vec<Range<u64>> = vec![];
        for blocks in ranges.map(|range| range.start / BLOCK..range.end.div_ceil(BLOCK)) {
            match wanted.last_mut() {
                Some(last) if (last.start..=last.end).contains(&blocks.start) => {
                    last.end = last.end.max(blocks.end)
                }
                _ => wanted.push(blocks),
            }
        }
        let mut has_all = true;
        for mut blocks in wanted {
            while !blocks.is_empty() {
                let span = self.span_from(remote, blocks.clone());
                has_all &= span.content.peek().is_some();
                blocks.start = span.blocks.end;
            }
        }
        has_all
    }

    pub async fn read_into(
        &self,
        remote: &Remote,
        ranges: &[Range<u64>],
        mut buffer: &mut [u8],
    ) -> Result<()> {
        self.prefetch(remote, ranges.iter().cloned());
        for range in ranges {
            let mut at = range.start;
            while at < range.end {
                let span = self.span_from(remote, at / BLOCK..range.end.div_ceil(BLOCK));
                let content = span.content.clone().await?;
                if !content.is_sound() {
                    self.index.lock().forget(span.file, &span.blocks);
                    continue;
                }
                if range.end > content.file_size {
                    return Err(remote.cut_short());
                }
                let next = span.blocks.end;
                if next - span.blocks.start >= STREAMING_BLOCKS && next * BLOCK < content.file_size {
                    self.span_from(remote, next..next + 1);
                }
                let length = range.end.min((at / BLOCK + 1) * BLOCK) - at;
                let target = buffer.split_off_mut(..length as usize).ok_or_else(|| remote.cut_short())?;
                let read = content.read(at - span.blocks.start * BLOCK, target);
                read.map_err(|error| StorageError::io("read the cached", &remote.name, error))?;
                at += length;
            }
        }
        Ok(())
    }

    /// The span that holds the first of `blocks`. A new one takes in as many of the others as it can.
    fn span_from(&self, remote: &Remote, blocks: Range<u64>) -> Arc<Span> {
        let (mut index, first) = (self.index.lock(), blocks.start);
        if let Some(span) = index.by_block.get(&(remote.key, first)) {
            return span.clone();
        }
        let before = first.checked_sub(1).and_then(|block| index.by_block.get(&(remote.key, block)));
        let grown = before.map_or(0, |span| 2 * (span.blocks.end - span.blocks.start));
        let end = first + (blocks.end - first).max(grown).min(MAX_SPAN_BLOCKS);
        let end =
            (first..end).find(|&block| index.by_block.contains_key(&(remote.key, block))).unwrap_or(end);

        // At random, so that a query larger than the cache still finds some of its blocks.
        while index.by_block.len() + (end - first) as usize > self.capacity {
            let victim = fastrand::usize(..index.spans.len());
            index.remove(victim);
        }
        let fetch = self.runtime.spawn(self.fetch(remote.clone(), first..end));
        let content = async move { fetch.await? }.boxed().shared();
        index.add(Span { file: remote.key, blocks: first..end, content })
    }

    fn fetch(
        &self,
        remote: Remote,
        blocks: Range<u64>,
    ) -> impl Future<Output = Result<Arc<Content>>> + use<> {
        let (file, index, requests) = (self.file.clone(), self.index.clone(), self.requests.clone());
        async move {
            let _turn =
                requests.0.acquire_many((blocks.end - blocks.start).max(MIN_REQUEST_BLOCKS) as u32).await;
            let stored = async {
                let (bytes, size) = remote.get(blocks.start * BLOCK..blocks.end * BLOCK, &requests.1).await?;
                let (key, first) = (remote.key, blocks.start);
                Ok(Arc::new(
                    tokio::task::spawn_blocking(move || Content::store(file, key, size, first, bytes))
                        .await?,
                ))
            };
            let stored: Result<Arc<Content>> = stored.await;
            if !stored.as_ref().is_ok_and(|content| content.unstored.is_none()) {
                index.lock().forget(remote.key, &blocks);
            }
            stored
        }
    }
}

impl Index {
    fn add(&mut self, span: Span) -> Arc<Span> {
        let span = Arc::new(span);
        self.by_block.extend(span.blocks.clone().map(|block| ((span.file, block), span.clone())));
        self.spans.push(span.clone());
        span
    }

    fn forget(&mut self, file: u128, blocks: &Range<u64>) {
        let place = self.spans.iter().rposition(|span| span.file == file && span.blocks == *blocks);
        place.into_iter().for_each(|place| self.remove(place));
    }

    fn remove(&mut self, place: usize) {
        let span = self.spans.swap_remove(place);
        span.blocks.clone().for_each(|block| drop(self.by_block.remove(&(span.file, block))));
    }
}

impl Content {
    fn store(
        cache_file: Arc<CacheFile>,
        file: u128,
        file_size: u64,
        first_block: u64,
        bytes: Bytes,
    ) -> Content {
        let mut content = Content { file_size, cache_file, slots: vec![], unstored: None, inherited: None };
        for (number, block) in (first_block..).zip(bytes.chunks(BLOCK as usize)) {
            let slot = content.cache_file.take_slot();
            content.slots.push(slot);
            if content.cache_file.write(slot, block, || Record::new(file, file_size, number, block)).is_err()
            {
                content.unstored = Some(bytes.clone());
                break;
            }
        }
        content
    }

    fn is_sound(&self) -> bool {
        self.inherited.as_ref().is_none_or(|(record, is_sound)| {
            *is_sound.get_or_init(|| self.cache_file.holds(self.slots[0], *record))
        })
    }

    /// `target` must lie within one block.
    fn read(&self, offset: u64, target: &mut [u8]) -> std::io::Result<()> {
        let missing = || std::io::Error::from(std::io::ErrorKind::UnexpectedEof);
        if let Some(bytes) = &self.unstored {
            let at = offset as usize;
            return bytes
                .get(at..at + target.len())
                .map(|bytes| target.copy_from_slice(bytes))
                .ok_or_else(missing);
        }
        let slot = self.slots.get((offset / BLOCK) as usize).ok_or_else(missing)?;
        self.cache_file.read(*slot, offset % BLOCK, target)
    }
}

impl Drop for Content {
    fn drop(&mut self) {
        self.cache_file.give_back(&self.slots);
    }
}

#[cfg(test)]
mod tests {
    use object_store::{ObjectStore, ObjectStoreExt};

    use super::*;

    #[tokio::test]
    async fn any_ranges_come_back_through_a_cache_smaller_than_the_file() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut file = vec![0; 40 * BLOCK as usize + 77];
        random.fill(&mut file);
        let store: Arc<dyn ObjectStore> = Arc::new(object_store::memory::InMemory::new());
        let (cache, remote) = (
            BlockCache::new(20 * BLOCK, CacheFile::nameless(None).unwrap()),
            Remote::new(&store, "", "file"),
        );
        let size = file.len() as u64;
        assert!(cache.read_into(&remote, &[0..1, 2..3], &mut [0; 2]).await.is_err());
        store.put(&"file".into(), file.clone().into()).await.unwrap();
        for _ in 0..100 {
            let mut range = || {
                let start = random.u64(..size);
                start..size.min(start + random.u64(1..5 * BLOCK))
            };
            let ranges = [range(), range()];
            let expected =
                ranges.clone().map(|range| &file[range.start as usize..range.end as usize]).concat();
            let mut read = vec![0; expected.len()];
            cache.read_into(&remote, &ranges, &mut read).await.unwrap();
            assert!(read == expected && cache.index.lock().by_block.len() <= 20);
        }
        let past_the_end = cache.read_into(&remote, &[0..1, size - 1..size + 1], &mut [0; 3]).await;
        assert!(matches!(past_the_end, Err(StorageError::Damaged { .. })));
    }

    #[tokio::test]
    async fn the_next_server_uses_the_blocks_that_are_sound() {
        let (folder, mut file) = (tempfile::tempdir().unwrap(), vec![0; 3 * BLOCK as usize + 5]);
        fastrand::Rng::with_seed(1).fill(&mut file);
        let store: Arc<dyn ObjectStore> = Arc::new(object_store::memory::InMemory::new());
        let read_anew = async || {
            let cache = BlockCache::new(0, CacheFile::open(Some(folder.path())).unwrap());
            let (mut bytes, halves) = (vec![0; file.len()], [0..7, 7..file.len() as u64]);
            cache
                .read_into(&Remote::new(&store, "", "file"), &halves, &mut bytes)
                .await
                .map(|()| bytes == file)
        };
        store.put(&"file".into(), file.clone().into()).await.unwrap();
        assert!(read_anew().await.unwrap());
        store.delete(&"file".into()).await.unwrap();
        assert!(read_anew().await.unwrap());

        let blocks = std::fs::File::options().write(true).open(folder.path().join("luciola.cache")).unwrap();
        std::os::unix::fs::FileExt::write_all_at(&blocks, b"torn", BLOCK + 9).unwrap();
        assert!(read_anew().await.is_err());
        store.put(&"file".into(), file.clone().into()).await.unwrap();
        assert!(read_anew().await.unwrap());
    }
}
