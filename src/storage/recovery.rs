//! Brings a workspace back after any stop, clean or not.

use std::collections::HashSet;
use std::sync::Arc;

use super::catalog::Catalog;
use super::head::Head;
use super::objects::Objects;
use super::part::{self, File};
use super::{Result, StorageError, log, record};

/// Opens or creates the catalog, and deletes the files of parts that it does not list.
pub async fn open_catalog(objects: &Arc<Objects>) -> Result<Catalog> {
    let files = objects.list(part::FOLDER).await?;
    let catalog = match Catalog::open(objects.clone()).await? {
        Some(catalog) => catalog,
        None if files.is_empty() => Catalog::create(objects.clone()).await?,
        None => {
            return Err(StorageError::damaged("the catalog", "it is missing, though there are data files"));
        }
    };
    let live = catalog.contents.parts.iter().flat_map(|part| File::ALL.map(|file| file.of(&part.name)));
    let live: HashSet<_> = live.collect();
    if let Some(published) =
        catalog.published_number().await.filter(|&number| number > catalog.contents.number)
    {
        return Err(StorageError::damaged(
            "the catalog",
            format_args!("its entries up to {published} are missing"),
        ));
    }
    // Reads should go on even where the disk is too full for this.
    if let Err(error) = catalog.publish().await {
        tracing::warn!(%error, "cannot publish the list of live files");
        return Ok(catalog);
    }
    let is_ours = |name: &str| File::ALL.iter().any(|file| name.ends_with(&file.of("")));
    for name in files.iter().filter(|name| is_ours(name) && !live.contains(*name)) {
        objects.delete(name).await?;
    }
    Ok(catalog)
}

/// Returns a closed head for each log segment after `flushed`, and an empty one for new writes.
pub async fn replay_log(objects: &Objects, flushed: u64) -> Result<(Vec<Arc<Head>>, Arc<Head>)> {
    let (mut heads, mut newest) = (vec![], flushed);
    for name in objects.list(log::FOLDER).await? {
        let Some(generation) = log::generation_of(&name) else { continue };
        let path = objects.local_path(&name);
        if generation <= flushed {
            log::remove(&path);
            continue;
        }
        newest = generation;
        heads.push(tokio::task::spawn_blocking(move || {
            let mut head = Head::new(generation);
            log::replay(&path, |bytes| record::replay(bytes, head.data.get_mut())).map(|()| Arc::new(head))
        }));
    }
    let heads = futures::future::try_join_all(heads).await?.into_iter().collect::<Result<_>>()?;
    Ok((heads, Arc::new(Head::new(newest + 1))))
}
