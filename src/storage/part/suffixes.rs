//! Keeps the last values of long chunks in the cache. A dashboard's refresh reads a few minutes at a chunk's end, for
//! which it would otherwise read, check and unpack the whole day each time.

use std::sync::Arc;

use bytemuck::Pod;
use foldhash::HashMap;
use luciola_model::{Interval, Timestamp};

use super::chunk::{Chunk, ChunkTable, Stream};
use super::{IndexCache, Part};
use crate::cache::{Cached, Owner};

/// A chunk with fewer samples is about as quickly read from its page.
const LEAST_SAMPLES: u32 = 256;
/// A suffix takes at most this part of its chunk's time.
const LARGEST_PART: i64 = 4;

/// A chunk's values from row `first` on, which include all that are no older than `from`.
struct Suffix {
    from: Timestamp,
    first: usize,
    bytes: Box<[u8]>,
}

impl Cached for Suffix {
    fn memory(&self) -> usize {
        size_of::<Suffix>() + self.bytes.len()
    }
}

/// The number of a chunk's part in the scan, and where the chunk's values lie in it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place(usize, u128);

/// Those of one scan, which reads nothing older than `from`.
pub struct Suffixes {
    cache: Arc<IndexCache>,
    owners: Vec<Owner>,
    from: Timestamp,
    /// Their pages are not fetched, so they must outlast the cache's evictions.
    held: HashMap<Place, Arc<Suffix>>,
}

impl Suffixes {
    pub fn new<'a>(
        cache: Arc<IndexCache>,
        parts: impl Iterator<Item = &'a Part>,
        from: Timestamp,
    ) -> Suffixes {
        let owners = parts.map(|part| Owner::named(&part.name)).collect();
        Suffixes { cache, owners, from, held: HashMap::default() }
    }

    /// `None` where what the scan reads of the chunk is not worth keeping.
    pub fn place_of(&self, part: usize, table: &ChunkTable, chunk: &Chunk) -> Option<Place> {
        let is_long = chunk.stream == Stream::Float && chunk.has_value_page() && chunk.count >= LEAST_SAMPLES;
        let is_near_end =
            chunk.range.max - self.from <= Interval((chunk.range.max - chunk.range.min).0 / LARGEST_PART);
        (is_long && is_near_end).then(|| {
            Place(part, u128::from(table.page(chunk.values).offset) << 32 | u128::from(chunk.values.at))
        })
    }

    /// Whether `read` is going to succeed, until `release`.
    pub fn hold(&mut self, place: Place) -> bool {
        let kept = self.cache.entries.get::<Suffix>(self.owners[place.0], place.1);
        kept.filter(|kept| kept.from <= self.from).map(|kept| self.held.insert(place, kept)).is_some()
    }

    pub fn release(&mut self) {
        self.held.clear();
    }

    /// Fills `out` with the values from row `first` on, unless they are not held.
    pub fn read<T: Pod>(&self, place: Place, first: usize, out: &mut [T]) -> bool {
        let Some(suffix) = self.held.get(&place) else { return false };
        let out: &mut [u8] = bytemuck::cast_slice_mut(out);
        if !out.is_empty() {
            out.copy_from_slice(&suffix.bytes[(first - suffix.first) * size_of::<T>()..][..out.len()]);
        }
        true
    }

    pub fn keep<T: Pod>(&self, place: Place, first: usize, values: &[T]) {
        let suffix = Suffix { from: self.from, first, bytes: bytemuck::cast_slice(values).into() };
        self.cache.entries.insert(self.owners[place.0], place.1, Arc::new(suffix));
    }
}
