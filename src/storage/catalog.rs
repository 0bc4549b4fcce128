//! The catalog: a log of numbered objects, each written with create-if-absent, that says which
//! parts are live.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::error::check_version;
use super::objects::Objects;
use super::order::SeriesOrder;
use super::part::Part;
use super::{FORMAT_VERSION, Result, StorageError};
use crate::model::{MatchOp, Matcher, MatcherError, Metadata, TimeRange};

const FOLDER: &str = "catalog";
const ENTRY: &str = "entry";
const CHECKPOINT: &str = "checkpoint";
const ENTRIES_PER_CHECKPOINT: u64 = 64;
/// For outside readers, who would otherwise count replaced files twice.
const LIVE_LIST: &str = "live.json";

/// What the entries up to `number` add up to.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Contents {
    pub number: u64,
    pub order: SeriesOrder,
    /// Log segments up to this one are in parts.
    pub flushed_generation: u64,
    /// By their first time.
    pub parts: Vec<Arc<Part>>,
    pub tombstones: Vec<Tombstone>,
    pub metadata: BTreeSet<Metadata>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Entry {
    pub added: Vec<Part>,
    pub removed: Vec<String>,
    /// The catalog number that the writer of `added` had seen. It applied the tombstones up to there.
    pub based_on: u64,
    pub flushed_generation: u64,
    pub tombstone: Option<Tombstone>,
    pub metadata: Vec<Metadata>,
}

/// Hides samples in the parts that it names, and in no others.
#[derive(Clone, Serialize, Deserialize)]
pub struct Tombstone {
    /// Of the entry that added it.
    #[serde(default)]
    pub number: u64,
    pub selectors: Selectors,
    pub range: TimeRange,
    pub parts: BTreeSet<String>,
}

type StoredSelectors = Vec<Vec<(String, MatchOp, String)>>;

#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "StoredSelectors", into = "StoredSelectors")]
pub struct Selectors(pub Vec<Vec<Matcher>>);

impl TryFrom<StoredSelectors> for Selectors {
    type Error = MatcherError;

    fn try_from(stored: StoredSelectors) -> std::result::Result<Selectors, MatcherError> {
        let selector = |matchers: &Vec<(String, MatchOp, String)>| {
            matchers.iter().map(|(name, op, value)| Matcher::new(name, *op, value)).collect()
        };
        stored.iter().map(selector).collect::<std::result::Result<_, _>>().map(Selectors)
    }
}

impl From<Selectors> for StoredSelectors {
    fn from(selectors: Selectors) -> StoredSelectors {
        let selector = |matchers: &Vec<Matcher>| {
            matchers.iter().map(|m| (m.name.clone(), m.op, m.value.clone())).collect()
        };
        selectors.0.iter().map(selector).collect()
    }
}

impl Contents {
    pub fn is_live(&self, name: &str) -> bool {
        self.parts.iter().any(|part| part.name == name)
    }

    fn apply(&mut self, entry: Entry) {
        self.number += 1;
        self.flushed_generation = self.flushed_generation.max(entry.flushed_generation);
        for tombstone in &mut self.tombstones {
            let covered_an_input =
                entry.removed.iter().filter(|name| tombstone.parts.remove(*name)).count() > 0;
            if covered_an_input && tombstone.number > entry.based_on {
                tombstone.parts.extend(entry.added.iter().map(|part| part.name.clone()));
            }
        }
        self.tombstones
            .extend(entry.tombstone.map(|tombstone| Tombstone { number: self.number, ..tombstone }));
        self.tombstones.retain(|tombstone| !tombstone.parts.is_empty());
        self.parts.retain(|part| !entry.removed.contains(&part.name));
        self.parts.extend(entry.added.into_iter().map(Arc::new));
        self.parts.sort_by_key(|part| part.range.min);
        self.metadata.extend(entry.metadata);
    }
}

pub struct Catalog {
    objects: Arc<Objects>,
    pub contents: Arc<Contents>,
}

impl Catalog {
    /// `None` where the workspace has no catalog yet.
    pub async fn open(objects: Arc<Objects>) -> Result<Option<Catalog>> {
        let names = objects.list(FOLDER).await?;
        let Some(checkpoint) = names.iter().rfind(|name| name.ends_with(CHECKPOINT)) else {
            return if names.is_empty() {
                Ok(None)
            } else {
                Err(StorageError::damaged(FOLDER, "it has no checkpoint"))
            };
        };
        let mut contents: Contents = unseal(checkpoint, &objects.get(checkpoint).await?)?;
        let covered = object_name(contents.number, ENTRY);
        for name in names.iter().filter(|name| name.ends_with(ENTRY) && **name > covered) {
            let expected = object_name(contents.number + 1, ENTRY);
            if *name != expected {
                return Err(StorageError::damaged(expected, "it is missing"));
            }
            contents.apply(unseal(name, &objects.get(name).await?)?);
        }
        Ok(Some(Catalog { objects, contents: Arc::new(contents) }))
    }

    pub async fn create(objects: Arc<Objects>) -> Result<Catalog> {
        let (contents, name) = (Contents::default(), object_name(0, CHECKPOINT));
        if !objects.create(&name, seal(&contents)).await? || objects.create(&name, seal(&contents)).await? {
            return Err(StorageError::Refused("the store does not honour create-if-absent".to_owned()));
        }
        Ok(Catalog { objects, contents: Arc::new(contents) })
    }

    /// Appends an entry. After an error it may be there all the same, so its parts must be kept.
    pub async fn commit(&mut self, entry: Entry) -> Result<()> {
        let (name, bytes) = (object_name(self.contents.number + 1, ENTRY), seal(&entry));
        if !self.objects.create(&name, bytes.clone()).await? {
            // The folder's lock makes this an entry of our own, whose sync failed and which
            // nothing was built on.
            self.objects.replace(&name, bytes).await?;
        }
        Arc::make_mut(&mut self.contents).apply(entry);
        if self.contents.number.is_multiple_of(ENTRIES_PER_CHECKPOINT)
            && let Err(error) = self.checkpoint().await
        {
            tracing::warn!(%error, "cannot checkpoint the catalog");
        }
        Ok(())
    }

    async fn checkpoint(&self) -> Result<()> {
        let name = object_name(self.contents.number, CHECKPOINT);
        self.objects.create(&name, seal(&*self.contents)).await?;
        for older in self.objects.list(FOLDER).await?.iter().filter(|older| **older < name) {
            self.objects.delete(older).await?;
        }
        Ok(())
    }

    /// The catalog number that outside readers were last told of.
    pub async fn published_number(&self) -> Option<u64> {
        let list = self.objects.get(LIVE_LIST).await.ok()?;
        serde_json::from_slice::<serde_json::Value>(&list).ok()?["number"].as_u64()
    }

    pub async fn publish(&self) -> Result<()> {
        let parts: Vec<_> = self.contents.parts.iter().map(|part| &part.name).collect();
        let list =
            serde_json::json!({ "format": FORMAT_VERSION, "number": self.contents.number, "parts": parts });
        self.objects.replace(LIVE_LIST, format!("{list:#}\n").into_bytes()).await
    }
}

fn object_name(number: u64, kind: &str) -> String {
    format!("{FOLDER}/{number:020}.{kind}")
}

/// The first line of a catalog object; the second is its body.
#[derive(Serialize, Deserialize)]
struct Seal {
    format: u32,
    #[serde(default)]
    crc32c: u32,
}

fn seal(body: &impl Serialize) -> Vec<u8> {
    let body = serde_json::to_string(body).expect("catalog objects have only text keys") + "\n";
    let seal = serde_json::json!(Seal { format: FORMAT_VERSION, crc32c: crc32c::crc32c(body.as_bytes()) });
    format!("{seal}\n{body}").into_bytes()
}

fn unseal<T: DeserializeOwned>(name: &str, bytes: &[u8]) -> Result<T> {
    let (first_line, body) = bytes.split_at(memchr::memchr(b'\n', bytes).map_or(0, |end| end + 1));
    let seal: Seal = serde_json::from_slice(first_line).map_err(|e| StorageError::damaged(name, e))?;
    check_version(name, seal.format)?;
    if crc32c::crc32c(body) != seal.crc32c {
        return Err(StorageError::damaged(name, "bad checksum"));
    }
    serde_json::from_slice(body).map_err(|e| StorageError::damaged(name, e))
}
