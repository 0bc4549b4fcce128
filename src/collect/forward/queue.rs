//! A bounded queue of compressed requests, in a folder of numbered segments.
//!
//! A segment is `HEADER` and then records: a length and a CRC32C, each four bytes, and a snappy block.
//! The file `sent` says how far delivery has come. It is never synced, since a repeat is harmless.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use luciola_model::crc32c;
use parking_lot::Mutex;

use crate::Counters;

/// A name, and the version of the format.
const HEADER: &[u8; 8] = b"LUCQ\x01\0\0\0";
const START: u64 = HEADER.len() as u64;
const FRAME_BYTES: u64 = 8;
const MAX_SEGMENT_BYTES: u64 = 16 << 20;
const LEAST_SEGMENTS: u64 = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct Position {
    segment: u64,
    offset: u64,
}

pub struct Queue {
    folder: PathBuf,
    capacity: u64,
    counters: Counters,
    /// The file `sent`. A lock on it keeps other processes out of the folder.
    sent_file: File,
    /// Guards the list of segments, the open one, and how far delivery has come.
    state: Mutex<State>,
}

struct State {
    /// The length in bytes of each segment, by its number, up to the end of its last whole record.
    segments: BTreeMap<u64, u64>,
    /// The last segment, unless a write to it has failed.
    open: Option<Arc<File>>,
    sent: Position,
}

/// Records from the front of the queue, and where they end.
pub struct Front {
    pub blocks: Vec<Vec<u8>>,
    pub end: Position,
    pub is_all: bool,
}

impl Queue {
    pub fn open(folder: &Path, capacity: u64, counters: Counters) -> io::Result<Queue> {
        fs::create_dir_all(folder)?;
        let sent_file =
            File::options().read(true).write(true).create(true).truncate(false).open(folder.join("sent"))?;
        sent_file.try_lock().map_err(|_| io::Error::other("it is in use by another collector"))?;
        let mut segments = BTreeMap::new();
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            let name = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".queue"));
            if let Some(number) = name.and_then(|name| name.parse().ok()) {
                segments.insert(number, check_segment(&path)?);
            }
        }
        let sent = read_position(&sent_file).unwrap_or_default();
        let state = Mutex::new(State { segments, open: None, sent });
        let queue = Queue { folder: folder.to_owned(), capacity, counters, sent_file, state };
        queue.advance(sent);
        Ok(queue)
    }

    fn path(&self, segment: u64) -> PathBuf {
        self.folder.join(format!("{segment:016}.queue"))
    }

    /// Appends a block, which then survives a crash of the process. When the queue is full, the oldest
    /// segments are dropped.
    pub fn push(&self, block: &[u8]) -> io::Result<()> {
        let record = [&(block.len() as u32).to_le_bytes()[..], &crc32c(block).to_le_bytes(), block].concat();
        let mut state = self.state.lock();
        let is_full = |length: &u64| *length >= MAX_SEGMENT_BYTES.min(self.capacity / LEAST_SEGMENTS);
        let file = match state.open.take() {
            Some(file) if !state.segments.values().next_back().is_some_and(is_full) => file,
            before => {
                before.map(|file| file.sync_data()).transpose()?;
                self.begin_segment(&mut state)?
            }
        };
        (&*file).write_all(&record)?;
        state.open = Some(file);
        state.segments.values_mut().next_back().into_iter().for_each(|length| *length += record.len() as u64);
        while state.segments.len() > 1 && state.segments.values().sum::<u64>() > self.capacity {
            let before = state.waiting();
            let oldest = state.segments.keys().next().copied().unwrap_or(0);
            self.forget_before(&mut state, Position { segment: oldest + 1, offset: START });
            if before > state.waiting() {
                self.counters.lost_bytes.inc_by(before - state.waiting());
                tracing::warn!(
                    bytes = before - state.waiting(),
                    "the queue is full: dropping its oldest samples"
                );
            }
        }
        self.counters.waiting_bytes.set(state.waiting() as i64);
        Ok(())
    }

    fn begin_segment(&self, state: &mut State) -> io::Result<Arc<File>> {
        let number = state.segments.keys().next_back().map_or(0, |last| *last).max(state.sent.segment) + 1;
        let mut file = File::create(self.path(number))?;
        file.write_all(HEADER)?;
        File::open(&self.folder)?.sync_all()?;
        state.segments.insert(number, START);
        Ok(Arc::new(file))
    }

    /// Makes what was pushed outlive a loss of power.
    pub fn sync(&self) -> io::Result<()> {
        let open = self.state.lock().open.clone();
        open.map_or(Ok(()), |file| file.sync_data())
    }

    /// At least one record, and more while they unpack to less than `limit`. `None` where none waits.
    pub fn front(&self, limit: usize) -> io::Result<Option<Front>> {
        let state = self.state.lock();
        let Some((mut end, length)) = state.unsent().next() else { return Ok(None) };
        let file = File::open(self.path(end.segment));
        let is_last = state.unsent().count() == 1;
        drop(state);
        let (mut blocks, mut unpacked) = (vec![], 0);
        let read = file.and_then(|mut file| {
            file.seek(SeekFrom::Start(end.offset))?;
            let mut reader = BufReader::new(file);
            while end.offset < length {
                let block = read_record(&mut reader, length - end.offset)?;
                unpacked += snap::raw::decompress_len(&block).map_err(|_| io::ErrorKind::InvalidData)?;
                if unpacked > limit && !blocks.is_empty() {
                    break;
                }
                end.offset += FRAME_BYTES + block.len() as u64;
                blocks.push(block);
            }
            Ok(())
        });
        match read.map_err(|error| (error.kind(), error)) {
            Ok(()) => {}
            Err((io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof | io::ErrorKind::NotFound, _)) => {
                let (file, bytes) = (self.path(end.segment), length - end.offset);
                if blocks.is_empty() {
                    tracing::warn!(file = %file.display(), bytes, "skipping the torn or damaged end of a queue file");
                    self.counters.lost_bytes.inc_by(bytes);
                    end.offset = length;
                }
            }
            Err((_, error)) => return Err(error),
        }
        Ok(Some(Front { blocks, end, is_all: is_last && end.offset == length }))
    }

    /// Marks all records before `end` as delivered or given up.
    pub fn advance(&self, end: Position) {
        let mut state = self.state.lock();
        self.forget_before(&mut state, end);
        self.counters.waiting_bytes.set(state.waiting() as i64);
    }

    fn forget_before(&self, state: &mut State, position: Position) {
        if position > state.sent {
            state.sent = position;
        }
        let kept = state.segments.split_off(&state.sent.segment);
        for number in std::mem::replace(&mut state.segments, kept).into_keys() {
            let _ = fs::remove_file(self.path(number));
        }
        let place =
            [&HEADER[..], &state.sent.segment.to_le_bytes(), &state.sent.offset.to_le_bytes()].concat();
        let _ = self.sent_file.write_all_at(&[&place[..], &crc32c(&place).to_le_bytes()].concat(), 0);
    }
}

impl State {
    /// For each segment that has unsent records, where they begin and the segment's length.
    fn unsent(&self) -> impl Iterator<Item = (Position, u64)> {
        let all = self.segments.iter().map(|(&segment, &length)| {
            let offset = if segment == self.sent.segment { self.sent.offset.max(START) } else { START };
            (Position { segment, offset }, length)
        });
        all.filter(|(start, length)| start.offset < *length)
    }

    fn waiting(&self) -> u64 {
        self.unsent().map(|(start, length)| length - start.offset).sum()
    }
}

/// Checks a segment, and returns its length.
fn check_segment(path: &Path) -> io::Result<u64> {
    let (file, mut header) = (File::open(path)?, [0; 8]);
    if file.read_exact_at(&mut header, 0).is_ok() && header[..4] == HEADER[..4] && header != *HEADER {
        return Err(io::Error::other(format!("a newer version of Luciola wrote {}", path.display())));
    }
    Ok(file.metadata()?.len())
}

fn read_position(file: &File) -> Option<Position> {
    let mut bytes = [0; 28];
    file.read_exact_at(&mut bytes, 0).ok()?;
    let (&[header, segment, offset], checksum) = bytes.as_chunks::<8>() else { return None };
    let is_sound = header == *HEADER && checksum == crc32c(&bytes[..24]).to_le_bytes();
    is_sound.then(|| Position { segment: u64::from_le_bytes(segment), offset: u64::from_le_bytes(offset) })
}

fn read_record(reader: &mut impl Read, room: u64) -> io::Result<Vec<u8>> {
    let mut frame = [[0; 4]; 2];
    reader.read_exact(frame.as_flattened_mut())?;
    let [length, checksum] = frame.map(u32::from_le_bytes);
    if length == 0 || FRAME_BYTES + u64::from(length) > room {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut block = vec![0; length as usize];
    reader.read_exact(&mut block)?;
    if crc32c(&block) == checksum { Ok(block) } else { Err(io::ErrorKind::InvalidData.into()) }
}
