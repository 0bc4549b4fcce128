//! The file behind the cache of a bucket's blocks, in slots of one block each.
//!
//! In a folder, a second file says what each slot holds, for the next server. Neither is synced, so that server
//! checks each block against its checksum before it first uses it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use luciola_model::crc32c;
use parking_lot::Mutex;

use crate::{Result, StorageError};

pub const BLOCK: u64 = 256 << 10;
const NAME: &str = "luciola.cache";
const LIST_NAME: &str = "luciola.cache-list";
/// It opens the list, and ends with the version of both files.
const LIST_HEADER: &[u8] = b"LUCIOCAC1";
const RECORD_BYTES: usize = size_of::<[u64; 8]>();

pub struct CacheFile {
    blocks: File,
    list: Option<File>,
    /// Guards the slots that hold no block. No other lock is taken under it.
    free: Mutex<FreeSlots>,
    /// Held while a block is written. The kernel too lets one thread write to a file at a time, but has the others spin.
    writing: Mutex<()>,
}

#[derive(Default)]
struct FreeSlots {
    returned: Vec<u64>,
    /// The first slot that was never used.
    unused: u64,
}

/// Which block a slot holds.
#[derive(Clone, Copy)]
pub struct Record {
    pub file: u128,
    pub file_size: u64,
    pub block: u64,
    length: u64,
    checksum: u64,
}

impl Record {
    pub fn new(file: u128, file_size: u64, block: u64, bytes: &[u8]) -> Record {
        Record { file, file_size, block, length: bytes.len() as u64, checksum: crc32c(bytes).into() }
    }

    fn encode(self) -> [u8; RECORD_BYTES] {
        let fields = [
            self.file as u64,
            (self.file >> 64) as u64,
            self.file_size,
            self.block,
            self.length,
            self.checksum,
        ];
        let own_checksum = crc32c(bytemuck::cast_slice(&fields)).into();
        bytemuck::cast(std::array::from_fn::<u64, 8, _>(|i| fields.get(i).copied().unwrap_or(own_checksum)))
    }

    fn decode(bytes: &[u8; RECORD_BYTES]) -> Option<Record> {
        let [low, high, file_size, block, length, checksum, ..]: [u64; 8] = bytemuck::cast(*bytes);
        let record =
            Record { file: u128::from(high) << 64 | u128::from(low), file_size, block, length, checksum };
        (record.encode() == *bytes && length <= BLOCK).then_some(record)
    }
}

impl CacheFile {
    /// Without a folder the file has no name, so it goes with the process however that ends. But then `du`
    /// cannot count it, nor can a kubelet.
    pub fn open(folder: Option<&Path>) -> Result<CacheFile> {
        let Some(folder) = folder else { return CacheFile::nameless(None) };
        let open = || {
            fs::create_dir_all(folder)?;
            Ok(CacheFile {
                blocks: lock(&folder.join(NAME))?,
                list: Some(lock(&folder.join(LIST_NAME))?),
                free: Mutex::default(),
                writing: Mutex::default(),
            })
        };
        open().map_err(|error: io::Error| StorageError::io("create a cache in", folder.display(), error))
    }

    pub fn nameless(folder: Option<&Path>) -> Result<CacheFile> {
        let folder = folder.map_or_else(std::env::temp_dir, Path::to_owned);
        let blocks = tempfile::tempfile_in(&folder)
            .map_err(|error| StorageError::io("create a cache in", folder.display(), error))?;
        Ok(CacheFile { blocks, list: None, free: Mutex::default(), writing: Mutex::default() })
    }

    /// What the last server left in its first `capacity` slots, each of which counts as taken. The others are cut off.
    pub fn inherit(&self, capacity: usize) -> io::Result<Vec<Option<Record>>> {
        let (Some(mut list), mut bytes) = (self.list.as_ref(), vec![]) else { return Ok(vec![]) };
        list.read_to_end(&mut bytes)?;
        let records = bytes.strip_prefix(LIST_HEADER).unwrap_or_default().as_chunks().0;
        let records = Vec::from_iter(records.iter().take(capacity).map(Record::decode));
        list.write_all_at(LIST_HEADER, 0)?;
        list.set_len((LIST_HEADER.len() + records.len() * RECORD_BYTES) as u64)?;
        self.blocks.set_len(self.blocks.metadata()?.len().min(records.len() as u64 * BLOCK))?;
        self.free.lock().unused = records.len() as u64;
        Ok(records)
    }

    pub fn take_slot(&self) -> u64 {
        let FreeSlots { returned, unused } = &mut *self.free.lock();
        returned.pop().unwrap_or_else(|| std::mem::replace(unused, *unused + 1))
    }

    pub fn give_back(&self, slots: &[u64]) {
        self.free.lock().returned.extend(slots);
    }

    pub fn write(&self, slot: u64, bytes: &[u8], record: impl FnOnce() -> Record) -> io::Result<()> {
        let turn = self.writing.lock();
        self.blocks.write_all_at(bytes, slot * BLOCK)?;
        drop(turn);
        let place = LIST_HEADER.len() as u64 + slot * RECORD_BYTES as u64;
        self.list.as_ref().map_or(Ok(()), |list| list.write_all_at(&record().encode(), place))
    }

    pub fn read(&self, slot: u64, offset: u64, target: &mut [u8]) -> io::Result<()> {
        self.blocks.read_exact_at(target, slot * BLOCK + offset)
    }

    pub fn holds(&self, slot: u64, record: Record) -> bool {
        let mut bytes = vec![0; record.length as usize];
        self.read(slot, 0, &mut bytes).is_ok() && u64::from(crc32c(&bytes)) == record.checksum
    }
}

fn lock(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    // It holds every workspace's samples.
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let file = options.read(true).write(true).create(true).truncate(false).open(path)?;
    file.try_lock().map_err(|error| match error {
        fs::TryLockError::WouldBlock => io::Error::other("another server uses it (see --cache-dir)"),
        fs::TryLockError::Error(error) => error,
    })?;
    Ok(file)
}
