//! The stored form of catalog objects: a line with the format version and a checksum, then JSON.

use luciola_model::crc32c;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Format, Result, StorageError};

#[derive(Serialize, Deserialize)]
struct Seal {
    format: Format,
    #[serde(default)]
    crc32c: u32,
}

pub fn seal(format: Format, body: &impl Serialize) -> Vec<u8> {
    let body = serde_json::to_string(body).expect("catalog objects have only text keys") + "\n";
    let seal = serde_json::json!(Seal { format, crc32c: crc32c(body.as_bytes()) });
    format!("{seal}\n{body}").into_bytes()
}

pub fn unseal<T: DeserializeOwned>(name: &str, bytes: &[u8]) -> Result<T> {
    let (first_line, body) = bytes.split_at(memchr::memchr(b'\n', bytes).map_or(0, |end| end + 1));
    let seal: Seal = serde_json::from_slice(first_line).map_err(|e| StorageError::damaged(name, e))?;
    seal.format.check(name)?;
    if crc32c(body) != seal.crc32c {
        return Err(StorageError::damaged(name, "bad checksum"));
    }
    serde_json::from_slice(body).map_err(|e| StorageError::damaged(name, e))
}
