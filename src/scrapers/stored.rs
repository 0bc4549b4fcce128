//! A managed scraper as it lies among its workspace's blobs: a line of JSON, then the file as it came.

use std::collections::BTreeMap;

use luciola_collect::Config;
use luciola_model::crc32c;
use luciola_storage::{Blobs, Result, StorageError, Workspace};
use serde::{Deserialize, Serialize};

const PREFIX: &str = "scraper.";
const FORMAT_VERSION: u32 = 1;
const MAX_SCRAPERS: usize = 100;

#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
    /// Whether its author may use the server's files and identity.
    trusted: bool,
    crc32c: u32,
}

fn blob_name(name: &str) -> Result<String> {
    let allowed = |c: u8| c.is_ascii_alphanumeric() || b"-_".contains(&c);
    if (1..=64).contains(&name.len()) && name.bytes().all(allowed) {
        return Ok(format!("{PREFIX}{name}"));
    }
    Err(StorageError::Limit("a scraper's name is 1 to 64 letters, digits, - and _".to_owned()))
}

/// By name.
pub async fn versions(blobs: &Blobs) -> Result<BTreeMap<String, String>> {
    let all = blobs.list().await?.into_iter();
    Ok(all.filter_map(|blob| Some((blob.name.strip_prefix(PREFIX)?.to_owned(), blob.version))).collect())
}

pub async fn put(workspace: &Workspace, name: &str, body: &[u8], trusted: bool) -> Result<()> {
    let (blobs, limit) =
        (workspace.blobs(), workspace.settings().max_scrapers.map_or(MAX_SCRAPERS, usize::from));
    let (blob, others) = (blob_name(name)?, versions(&blobs).await?);
    if others.len() >= limit && !others.contains_key(name) {
        return Err(StorageError::Limit(format!("the workspace is at the limit of {limit} scrapers")));
    }
    let header = serde_json::json!(Header { format: FORMAT_VERSION, trusted, crc32c: crc32c(body) });
    blobs.put(&blob, [format!("{header}\n").as_bytes(), body].concat()).await
}

pub async fn delete(blobs: &Blobs, name: &str) -> Result<()> {
    let blob = blob_name(name)?;
    if !versions(blobs).await?.contains_key(name) {
        return Err(StorageError::Missing(format!("there is no scraper {name:?}")));
    }
    blobs.delete(&blob).await
}

/// `None` where it is gone. The inner error says why it cannot be run.
pub async fn load(blobs: &Blobs, name: &str) -> Result<Option<std::result::Result<Config, String>>> {
    let (stored, name) = (blobs.get(&format!("{PREFIX}{name}")).await?, name.to_owned());
    let parse = move |stored: bytes::Bytes| {
        let (header, body) = stored.split_at(memchr::memchr(b'\n', &stored).map_or(0, |end| end + 1));
        let is_sound = |header: &Header| header.format == FORMAT_VERSION && header.crc32c == crc32c(body);
        let header = serde_json::from_slice(header).ok().filter(is_sound);
        let header = header.ok_or("it is damaged, or a newer version wrote it: add it again")?;
        Config::posted(&name, body, header.trusted).map_err(|problem| problem.to_string())
    };
    Ok(tokio::task::spawn_blocking(move || stored.map(parse)).await?)
}
