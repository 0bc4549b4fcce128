//! The footers and series tables of parts, by way of the cache.

use std::sync::Arc;

use super::chunk::ChunkTable;
use super::table_reader::Footer;
use super::{File, Part};
use crate::Result;
use crate::budget::Share;
use crate::cache::{Cache, Cached, Owner};
use crate::objects::Objects;
use crate::series::identity::Identity;
use crate::series::index::LabelIndex;

/// One row group of a series table. A running query holds on to `chunks` alone.
#[derive(Clone)]
pub struct Group {
    pub index: Arc<LabelIndex>,
    pub chunks: Arc<ChunkTable>,
    /// Empty unless a search has loaded the group.
    pub identities: Arc<[Identity]>,
}

pub struct IndexCache {
    pub objects: Arc<Objects>,
    /// The same objects for work that passes over them once, and must not push out what queries read.
    pub in_passing: Arc<Objects>,
    pub entries: Cache,
}

impl Cached for Group {
    fn memory(&self) -> usize {
        self.index.memory() + self.chunks.memory() + size_of_val(&*self.identities)
    }
}

impl Group {
    /// A group of only the series for which `is_kept` is true.
    pub fn subset(&self, is_kept: &[bool]) -> Group {
        let (mut index, mut reader) = (LabelIndex::default(), self.index.reader());
        let kept = (0..).zip(is_kept).filter(|one| *one.1).map(|one| one.0);
        for series in kept.clone() {
            index.insert(reader.read(&self.index, series), Default::default());
        }
        index.forget_fingerprints();
        index.shrink();
        Group {
            index: Arc::new(index),
            chunks: Arc::new(self.chunks.excerpt(kept)),
            identities: Arc::default(),
        }
    }
}

impl IndexCache {
    pub fn new(objects: Arc<Objects>, share: Share) -> IndexCache {
        IndexCache { in_passing: Arc::new(objects.in_passing()), objects, entries: Cache::new(share) }
    }

    pub fn prefetch_footer(&self, part: &Part) {
        if self.objects.prefetches() && self.entries.get::<Footer>(Owner::named(&part.name), 0).is_none() {
            self.objects.prefetch(&File::Series.of(&part.name), std::iter::once(part.footer.range()));
        }
    }

    pub async fn footer(&self, part: &Part) -> Result<Arc<Footer>> {
        self.entries.get_or_load(Owner::named(&part.name), 0, Footer::read(&self.objects, part)).await
    }

    pub async fn footer_in_passing(&self, part: &Part) -> Result<Arc<Footer>> {
        self.entries.get_or_load(Owner::named(&part.name), 0, Footer::read(&self.in_passing, part)).await
    }

    /// Reads a group unless it is cached, and does not keep it.
    pub async fn read_group(&self, objects: &Objects, part: &Part, number: usize) -> Result<Group> {
        let owner = Owner::named(&part.name);
        if let Some(group) = self.entries.get(owner, number as u128) {
            return Ok(Group::clone(&group));
        }
        let footer = self.entries.get_or_load(owner, 0, Footer::read(objects, part)).await?;
        let (index, chunks) = footer.read_group(objects, part, number).await?;
        Ok(Group { index: Arc::new(index), chunks: Arc::new(chunks), identities: Arc::default() })
    }

    pub async fn group_in_passing(&self, part: &Part, number: usize) -> Result<Group> {
        self.read_group(&self.in_passing, part, number).await
    }
}
