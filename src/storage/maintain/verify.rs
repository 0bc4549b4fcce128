//! Reads all that a workspace stores and checks it against its catalog, while servers go on using it.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, stream};
use luciola_model::{WorkspaceId, crc32c_append};

use crate::catalog::Catalog;
use crate::log::replay::Replay;
use crate::objects::{Objects, Upload};
use crate::part::{self, Extent, File};
use crate::write::recovery;
use crate::{Result, StorageError};

const FILES_AT_ONCE: usize = 8;

#[derive(Default)]
pub struct Verified {
    pub files: usize,
    pub bytes: u64,
    /// What is wrong, each naming its object.
    pub faults: Vec<String>,
    /// Parts that are known to be damaged, and were not read.
    pub quarantined: Vec<String>,
}

/// `None` where the store has no such workspace. An error means that its catalog cannot be read.
pub async fn verify_workspace(store: &Objects, id: &WorkspaceId) -> Result<Option<Verified>> {
    let objects = Arc::new(store.of_workspace(id)?);
    let contents = Catalog::open(objects.clone()).await?.map(|catalog| catalog.contents());
    let Some(contents) = contents.filter(|contents| !contents.is_deleted) else { return Ok(None) };
    let mut failed_segments = BTreeMap::new();
    if let Some(root) = objects.local_folder() {
        for generation in recovery::unflushed_segments(&objects, &contents).await? {
            if let Err(error) = recovery::replay_segment(root, generation).await {
                failed_segments.insert(generation, error);
            }
        }
    }
    let mut failed_logs = BTreeMap::new();
    for (id, log) in &contents.logs {
        if let Err(error) = Replay::new(&objects, id).advance(log.flushed).await {
            failed_logs.insert(id, error);
        }
    }
    let present = objects.describe(part::FOLDER).await?;
    let length_of =
        |name: &String| present.binary_search_by(|file| file.name.cmp(name)).ok().map(|at| present[at].bytes);
    let files = contents.sound_parts().flat_map(|part| File::ALL.map(|file| (part, file)));
    let checks = files.map(async |(part, file)| {
        let (name, extent) = (file.of(&part.name), part.files[file as usize]);
        (part, check_file(&objects, &name, length_of(&name), extent).await)
    });
    let checked: Vec<_> = stream::iter(checks).buffered(FILES_AT_ONCE).collect().await;

    // What a flush or a compaction has removed meanwhile is no fault.
    let now = Catalog::open(objects.clone()).await?.map_or(contents.clone(), |catalog| catalog.contents());
    failed_segments.retain(|&generation, _| generation > now.flushed_generation);
    failed_logs.retain(|&id, _| now.logs.get(id) == contents.logs.get(id));
    let mut faults: Vec<_> = failed_segments.into_values().chain(failed_logs.into_values()).collect();
    let files = checked.len();
    let bytes = contents.sound_parts().map(|part| part.bytes()).sum();
    for (part, outcome) in checked {
        faults.extend(outcome.err().filter(|_| now.parts.iter().any(|live| live.name == part.name)));
    }
    let faults = faults.iter().map(StorageError::to_string).collect();
    Ok(Some(Verified { files, bytes, faults, quarantined: contents.quarantined.iter().cloned().collect() }))
}

async fn check_file(objects: &Objects, name: &str, length: Option<u64>, extent: Extent) -> Result<()> {
    match length {
        None => Err(StorageError::damaged(name, "it is missing")),
        Some(length) if length != extent.length => {
            Err(StorageError::damaged(name, format_args!("it has {length} bytes, not {}", extent.length)))
        }
        Some(_) => read_checked(objects, name, extent, None).await,
    }
}

/// Reads a whole file, into `copy` if there is one, and fails at the end if its checksum is wrong.
pub(crate) async fn read_checked(
    objects: &Objects,
    name: &str,
    extent: Extent,
    mut copy: Option<&mut Upload>,
) -> Result<()> {
    const PIECE: u64 = 8 << 20;
    let mut checksum = 0;
    for start in (0..extent.length).step_by(PIECE as usize) {
        let range = start..extent.length.min(start + PIECE);
        let mut piece = vec![0; (range.end - start) as usize];
        objects.read_into(name, &[range], &mut piece).await?;
        checksum = crc32c_append(checksum, &piece);
        if let Some(copy) = &mut copy {
            copy.write(piece).await?;
        }
    }
    if checksum == extent.crc32c { Ok(()) } else { Err(StorageError::damaged(name, "bad checksum")) }
}
