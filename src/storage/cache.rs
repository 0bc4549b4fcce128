//! What has been read of files that never change, kept in memory within a budget that may shrink at any time.

use std::any::{Any, TypeId};
use std::sync::{Arc, Weak};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;

use crate::Result;
use crate::budget::Share;

/// Of this many entries picked at random, the one that was used longest ago is evicted. With strictly the
/// oldest, a query that is larger than the cache would find nothing.
const CANDIDATES: usize = 3;
const BYTES_PER_ENTRY: usize = 160;

pub trait Cached: Any + Send + Sync {
    fn memory(&self) -> usize;
}

/// The part or digest that entries were read from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Owner(u128);

impl Owner {
    pub fn named(name: &str) -> Owner {
        Owner(xxhash_rust::xxh3::xxh3_128(name.as_bytes()))
    }
}

/// With the number that tells an owner's entries of one type apart.
type Key = (Owner, TypeId, u128);

pub struct Cache {
    pub share: Share,
    /// Guards the entries and their size. No other lock is taken under it.
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    entries: Vec<Entry>,
    places: HashMap<Key, usize>,
    /// Whoever loads an entry holds its lock.
    loading: HashMap<Key, Weak<tokio::sync::Mutex<()>>>,
    bytes: usize,
    uses: u64,
}

struct Entry {
    key: Key,
    value: Arc<dyn Any + Send + Sync>,
    bytes: usize,
    last_use: u64,
}

impl Cache {
    pub fn new(share: Share) -> Cache {
        Cache { share, inner: Mutex::default() }
    }

    pub fn get<T: Cached>(&self, owner: Owner, number: u128) -> Option<Arc<T>> {
        let inner = &mut *self.inner.lock();
        let entry = &mut inner.entries[*inner.places.get(&(owner, TypeId::of::<T>(), number))?];
        inner.uses += 1;
        entry.last_use = inner.uses;
        entry.value.clone().downcast().ok()
    }

    /// Callers that miss the same entry at once share one load.
    pub async fn get_or_load<T: Cached>(
        &self,
        owner: Owner,
        number: u128,
        load: impl Future<Output = Result<T>>,
    ) -> Result<Arc<T>> {
        if let Some(value) = self.get(owner, number) {
            return Ok(value);
        }
        let key = (owner, TypeId::of::<T>(), number);
        let lock = {
            let loading = &mut self.inner.lock().loading;
            loading.retain(|_, lock| lock.strong_count() > 0);
            let lock = loading.get(&key).and_then(Weak::upgrade).unwrap_or_default();
            loading.insert(key, Arc::downgrade(&lock));
            lock
        };
        let _turn = lock.lock().await;
        if let Some(value) = self.get(owner, number) {
            return Ok(value);
        }
        let value = Arc::new(load.await?);
        self.insert(owner, number, value.clone());
        Ok(value)
    }

    /// Replaces any entry that is there.
    pub fn insert<T: Cached>(&self, owner: Owner, number: u128, value: Arc<T>) {
        let (key, bytes) = ((owner, TypeId::of::<T>(), number), value.memory() + BYTES_PER_ENTRY);
        let inner = &mut *self.inner.lock();
        if let Some(&place) = inner.places.get(&key) {
            inner.remove(place);
        }
        inner.make_room(&self.share, bytes);
        inner.places.insert(key, inner.entries.len());
        inner.entries.push(Entry { key, value, bytes, last_use: inner.uses });
        inner.bytes += bytes;
    }

    /// Gives back memory that others have come to need.
    pub fn trim(&self) {
        self.inner.lock().make_room(&self.share, 0);
    }

    pub fn forget<'a>(&self, names: impl Iterator<Item = &'a String>) {
        let owners = HashSet::from_iter(names.map(|name| Owner::named(name)));
        if owners.is_empty() {
            return;
        }
        let inner = &mut *self.inner.lock();
        for place in (0..inner.entries.len()).rev() {
            if owners.contains(&inner.entries[place].key.0) {
                inner.remove(place);
            }
        }
        self.share.allowance(inner.bytes);
    }

    pub fn memory(&self) -> usize {
        self.inner.lock().bytes
    }
}

impl Inner {
    fn make_room(&mut self, share: &Share, bytes: usize) {
        let at_most = share.allowance(self.bytes + bytes).saturating_sub(bytes);
        while self.bytes > at_most {
            let candidates = (0..CANDIDATES).map(|_| fastrand::usize(..self.entries.len()));
            let oldest = candidates.min_by_key(|&place| self.entries[place].last_use);
            self.remove(oldest.unwrap_or(0));
        }
        share.allowance(self.bytes + bytes);
    }

    fn remove(&mut self, place: usize) {
        let entry = self.entries.swap_remove(place);
        self.places.remove(&entry.key);
        self.bytes -= entry.bytes;
        if let Some(moved) = self.entries.get(place) {
            self.places.insert(moved.key, place);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;
    use crate::budget::Budget;

    impl Cached for u128 {
        fn memory(&self) -> usize {
            1000 - BYTES_PER_ENTRY
        }
    }

    #[tokio::test]
    async fn misses_share_a_load_and_what_is_used_often_outlasts_a_scan() {
        fastrand::seed(1);
        let (cache, loads) = (Cache::new(Budget::new(100_000).share()), AtomicUsize::new(0));
        let get = async |number: u128| {
            let load = async {
                loads.fetch_add(usize::from(number == 0), Relaxed);
                tokio::task::yield_now().await;
                Ok(number)
            };
            assert_eq!(*cache.get_or_load(Owner::named("a"), number, load).await.unwrap(), number);
        };
        futures::future::join_all([0; 10].map(&get)).await;
        for number in 1..1000 {
            get(number).await;
            get(0).await;
        }
        assert_eq!((loads.load(Relaxed), cache.memory()), (1, 100_000));
        cache.forget(["a".to_owned()].iter());
        assert_eq!(cache.memory(), 0);
    }
}
