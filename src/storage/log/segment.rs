//! The write-ahead log on a local disk: one segment file for each head, made of checksummed records.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use luciola_model::crc32c;

use super::{Durable, FOLDER, Log, Record};
use crate::objects::disk;
use crate::{Format, Result, StorageError};

const MAGIC: &[u8; 8] = b"LUCIOLOG";
/// A record opens with its length, its checksum, and the checksum of those two.
const HEADER: usize = 12;
/// The unit in which a disk writes, or fails to.
const SECTOR: usize = 512;

pub fn segment_name(generation: u64) -> String {
    format!("{FOLDER}/{generation:020}.log")
}

pub fn generation_of(name: &str) -> Option<u64> {
    name.strip_prefix(FOLDER)?.strip_prefix('/')?.strip_suffix(".log")?.parse().ok()
}

pub struct FolderLog {
    root: PathBuf,
    generation: u64,
    segment: Segment,
}

impl FolderLog {
    pub fn new(root: &Path, generation: u64) -> FolderLog {
        let segment = Segment::new(root.join(segment_name(generation)));
        FolderLog { root: root.to_owned(), generation, segment }
    }
}

#[async_trait::async_trait]
impl Log for FolderLog {
    async fn append(&mut self, record: Record<'_>) -> Result<Durable> {
        self.segment.append(|out| record.encode(out))?;
        Ok(Box::pin(std::future::ready(Ok(()))))
    }

    fn rotate(&mut self) -> Option<u64> {
        *self = FolderLog::new(&self.root, self.generation + 1);
        Some(self.generation)
    }
}

/// A segment being written. Its file is created by the first record.
struct Segment {
    path: PathBuf,
    file: Option<File>,
    synced_length: u64,
    has_failed_tail: bool,
}

impl Segment {
    fn new(path: PathBuf) -> Segment {
        Segment { path, file: None, synced_length: 0, has_failed_tail: false }
    }

    /// Appends the record that `fill` writes, and syncs it. After a failure the segment is as it
    /// was, and takes records again once the disk does.
    fn append(&mut self, fill: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        // Not kept for the next record: with hundreds of workspaces, the buffers would add up.
        let mut bytes = vec![];
        if self.synced_length == 0 {
            push_record(&mut bytes, |out| out.extend(MAGIC.iter().chain(&Format::FIRST.0.to_le_bytes())));
        }
        push_record(&mut bytes, fill);
        self.write(&bytes).map_err(|error| StorageError::io("write", self.path.display(), error))
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(create(&self.path)?),
        };
        if self.has_failed_tail {
            file.set_len(self.synced_length)?;
            disk::sync_file(file, &self.path)?;
        }
        let written =
            file.write_all_at(bytes, self.synced_length).and_then(|()| disk::sync_file(file, &self.path));
        self.has_failed_tail = written.is_err();
        match written {
            Ok(()) => self.synced_length += bytes.len() as u64,
            // At once, to give a full disk its room back; the next append makes sure.
            Err(_) => drop(file.set_len(self.synced_length)),
        }
        written
    }
}

fn create(path: &Path) -> io::Result<File> {
    let folder = path.parent().unwrap_or(path);
    disk::create_folder(folder)?;
    let file = File::create(path)?;
    disk::sync(folder)?;
    Ok(file)
}

fn push_record(out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.resize(start + HEADER, 0);
    fill(out);
    let (header, body) = out[start..].split_at_mut(HEADER);
    header[..4].copy_from_slice(&(body.len() as u32).to_le_bytes());
    header[4..8].copy_from_slice(&crc32c(body).to_le_bytes());
    let checksum = crc32c(&header[..8]);
    header[8..].copy_from_slice(&checksum.to_le_bytes());
}

/// The length and checksum of the record that a sound header announces.
fn parse_header(bytes: &[u8]) -> Option<(usize, u32)> {
    let word = |at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
    (word(8)? == crc32c(&bytes[..8])).then_some((word(0)? as usize, word(4)?))
}

/// Hands each record to `apply`, which returns `None` for one that it cannot read. A torn tail is
/// dropped, as it was never acknowledged; any other damage is an error.
pub fn replay(path: &Path, mut apply: impl FnMut(&[u8]) -> Option<()>) -> Result<()> {
    let failed = |error| StorageError::io("read", path.display(), error);
    let damaged = |at| StorageError::damaged(path.display(), format_args!("bad record at byte {at}"));
    let file = File::open(path).map_err(failed)?;
    // A server may be appending. Beyond a record that is half written, more would look like damage.
    let length = file.metadata().map_err(failed)?.len();
    let mut file = BufReader::with_capacity(1 << 20, file.take(length));
    let (mut position, mut record) = (0, vec![]);
    loop {
        record.clear();
        (&mut file).take(HEADER as u64).read_to_end(&mut record).map_err(failed)?;
        let header = parse_header(&record);
        if let Some((length, _)) = header {
            (&mut file).take(length as u64).read_to_end(&mut record).map_err(failed)?;
        }
        if !starts_with_record(&record) {
            file.read_to_end(&mut record).map_err(failed)?;
            return if is_torn(&record, position) { Ok(()) } else { Err(damaged(position)) };
        }
        let body = &record[HEADER..];
        if position == 0 {
            let version = body.strip_prefix(MAGIC).and_then(|rest| rest.first_chunk()).ok_or(damaged(0))?;
            Format(u32::from_le_bytes(*version)).check(path.display())?;
        } else {
            apply(body).ok_or_else(|| damaged(position))?;
        }
        position += record.len();
    }
}

fn starts_with_record(bytes: &[u8]) -> bool {
    parse_header(bytes).is_some_and(|(length, checksum)| {
        bytes[HEADER..].get(..length).is_some_and(|body| crc32c(body) == checksum)
    })
}

/// Whether `tail`, the rest of a file from a bad record at `position`, is what an interrupted write
/// leaves: it is cut short or has a sector that was never written, and no sound record follows.
fn is_torn(tail: &[u8], position: usize) -> bool {
    let announced = parse_header(tail).map(|header| HEADER + header.0);
    if tail.len() < announced.unwrap_or(HEADER) {
        return true;
    }
    let (first, rest) = tail.split_at(tail.len().min(SECTOR - position % SECTOR));
    let has_hole = std::iter::once(first).chain(rest.chunks(SECTOR)).any(|s| s.iter().all(|&byte| byte == 0));
    has_hole && !(announced.unwrap_or(1)..tail.len()).any(|at| starts_with_record(&tail[at..]))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn replayed(edit: impl FnOnce(&mut Vec<u8>)) -> Result<usize> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("segment");
        let mut segment = Segment::new(path.clone());
        for _ in 0..3 {
            segment.append(|out| out.extend([7; 2000])).unwrap();
        }
        let mut bytes = fs::read(&path).unwrap();
        edit(&mut bytes);
        fs::write(&path, bytes).unwrap();
        let mut count = 0;
        replay(&path, |record| (record == [7; 2000]).then(|| count += 1)).map(|()| count)
    }

    #[test]
    fn a_torn_tail_is_dropped() {
        assert_eq!(replayed(|_| ()).unwrap(), 3);
        assert_eq!(replayed(|bytes| bytes.clear()).unwrap(), 0);
        assert_eq!(replayed(|bytes| bytes.truncate(4050)).unwrap(), 2);
        assert_eq!(replayed(|bytes| bytes.truncate(5000)).unwrap(), 2);
        assert_eq!(replayed(|bytes| bytes[4608..5120].fill(0)).unwrap(), 2);
        assert_eq!(replayed(|bytes| bytes[4048..4096].fill(0)).unwrap(), 2);
        assert_eq!(replayed(|bytes| bytes.extend([0; 900])).unwrap(), 3);
    }

    #[test]
    fn other_damage_is_an_error() {
        for at in [3, 20, 25, 100, 4049, 6000] {
            let error = replayed(|bytes| bytes[at] ^= 1).unwrap_err();
            assert!(matches!(error, StorageError::Damaged { .. }), "{at}: {error}");
        }
        assert!(replayed(|bytes| bytes[512..1024].fill(0)).is_err());
    }
}
