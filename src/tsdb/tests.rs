use luciola_model::crc32c;
use luciola_model::histogram::testing::{custom, exponential};
use luciola_testing::fuzzing::{fuzz, tagged};

use crate::block::{self, Contents, Meta, Series, Symbols};
use crate::*;

const CHUNK: u8 = 0;
const SYMBOLS: &[u8] = b"\0\0\0\x03\0\x01a\x01b";

/// With a right checksum, which would otherwise stop nearly every input.
fn summed(prefix: &[u8], record: &[u8]) -> Vec<u8> {
    [prefix, record, &crc32c(record).to_be_bytes()].concat()
}

fn symbols(record: &[u8]) -> Result<Symbols> {
    Symbols::read(&summed(&(record.len() as u32).to_be_bytes(), record))
}

fn read_any(input: &[u8]) -> bool {
    let Some((kind, record)) = input.split_first() else { return false };
    match *kind {
        CHUNK => {
            let record = summed(&[], record);
            block::read_chunk(&record).and_then(|(encoding, data)| decode_chunk(encoding, data)).is_ok()
        }
        1 => symbols(record).is_ok(),
        2 => Series::read(&summed(&[], record), &symbols(SYMBOLS).unwrap(), std::iter::empty()).is_ok(),
        3 => block::read_tombstones(&summed(&[1, 0x30, 0xba, 0x30, 1], record)).is_ok(),
        4 => Contents::read(&[0xba, 0xaa, 0xd7, 0, 2], &summed(&[], record), 1 << 62).is_ok(),
        5 => block::chunk_extent(record).is_ok_and(|extent| extent.start < extent.end),
        _ => serde_json::from_slice::<Meta>(record).is_ok_and(|meta| !meta.range().is_empty()),
    }
}

#[test]
fn fuzz_tsdb_blocks() {
    let floats = [(1000, 1.5), (31_000, 1.5), (61_007, -7e300)].map(|(time, value)| (Timestamp(time), value));
    let histograms =
        [exponential(2, -3, &[1.0, 2.0]), exponential(2, -3, &[3.0, 2.5]), custom(&[0.1], &[4.0])];
    let histograms: Vec<_> = (100_000..).map(Timestamp).zip(histograms).collect();
    let chunk = |chunk: chunks::Chunk| tagged(CHUNK.into(), tagged(chunk.encoding as usize, chunk.data));
    let mut examples: Vec<_> = chunks::of(&floats, &histograms).map(chunk).collect();
    examples.extend([
        tagged(1, SYMBOLS),
        tagged(2, [1, 1, 2, 2, 20, 5, 8, 1, 5, 40]),
        tagged(3, [7, 2, 40]),
        tagged(4, [5u64, 20, 90, 95, 99, 99].map(u64::to_be_bytes).concat()),
        tagged(5, [0x85, 1, 0, 0]),
        tagged(6, r#"{"minTime": 1, "maxTime": 9, "thanos": {"labels": {"a": "b"}}}"#),
    ]);
    let taken = fuzz(&examples, &["\0\0"], read_any);
    assert!(taken.iter().sum::<usize>() > 1200, "{taken:?}");
}

#[test]
fn a_record_with_a_wrong_checksum_is_refused() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..10_000 {
        let mut record = summed(&[], &Vec::from_iter((0..random.usize(1..50)).map(|_| random.u8(..))));
        assert!(block::read_chunk(&record).is_ok());
        let at = random.usize(..record.len());
        record[at] ^= 1 << random.u8(..8);
        assert!(block::read_chunk(&record).is_err());
    }
}
