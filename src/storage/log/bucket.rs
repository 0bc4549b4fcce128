//! A log in a bucket: objects numbered from one, each written with create-if-absent. Its owner
//! acknowledges a number only when it and all before it are its own, so whoever else creates the
//! next number has fenced the log: it can take no more.

use bytes::Bytes;
use luciola_model::crc32c;

use super::FOLDER;
use crate::{Format, Result, StorageError};

/// A head's generation is the number of its first object.
pub const FIRST_GENERATION: u64 = 1;
/// Object `n + MAX_DEPTH` is written only once object `n` is there. Among the last so many, some may be missing.
pub const MAX_DEPTH: u64 = 4;
const MAGIC: &[u8; 8] = b"LUCIOWAL";

pub const CONTINUES_HEAD: u8 = 0;
pub const OPENS_HEAD: u8 = 1;
pub const FENCE: u8 = 2;

pub fn object_name(log: &str, number: u64) -> String {
    format!("{FOLDER}/{log}/{number:020}")
}

pub struct ObjectName<'a> {
    pub log: &'a str,
    pub number: u64,
}

pub fn parse_name(name: &str) -> Option<ObjectName<'_>> {
    let (log, number) = name.strip_prefix(FOLDER)?.strip_prefix('/')?.split_once('/')?;
    Some(ObjectName { log, number: number.parse().ok()? })
}

/// Makes a log object of `kind`, whose body `fill` writes.
pub fn wrap(kind: u8, fill: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut object = [&MAGIC[..], &Format::FIRST.0.to_le_bytes(), &[kind]].concat();
    fill(&mut object);
    object.extend(crc32c(&object).to_le_bytes());
    object.into()
}

/// Checks a log object, and returns its kind and body.
pub fn unwrap<'a>(name: &str, object: &'a [u8]) -> Result<(u8, &'a [u8])> {
    let split = || {
        let (checked, checksum) = object.split_last_chunk()?;
        let (version, rest) = checked.strip_prefix(MAGIC)?.split_first_chunk()?;
        (crc32c(checked) == u32::from_le_bytes(*checksum)).then_some((*version, rest.split_first()?))
    };
    let (version, (kind, body)) = split().ok_or_else(|| StorageError::damaged(name, "bad checksum"))?;
    Format(u32::from_le_bytes(version)).check(name).map(|()| (*kind, body))
}
