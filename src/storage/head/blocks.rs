//! Cuts a series' floats in a head into blocks of one size, so that a read of the last minutes need not decode the hour.
//!
//! Each block is a stream of its own. All but the first begin with the greatest time before them, so samples may come in
//! any order. `near` is a time close to all of them.

use luciola_model::{Interval, TimeRange, Timestamp, varint};

use super::stream::{StreamReader, StreamWriter};

/// A new start costs about 11 bytes.
const BLOCK: usize = 128;
/// Fills a block. To a reader it is a varint that never ends.
const PADDING: u8 = 0x80;

/// Puts in `out` what is to follow the `length` bytes of a series. `range` holds the times so far.
#[inline(always)]
pub fn write(
    floats: &[(Timestamp, f64)],
    (near, length): (Timestamp, usize),
    (writer, range): (&mut StreamWriter, &mut TimeRange),
    out: &mut Vec<u8>,
) {
    // Copies can stay in registers.
    let (mut stream, mut times) = (writer.or_near(near), *range);
    let mut room = length.max(1).next_multiple_of(BLOCK) - length;
    out.clear();
    for &(time, value) in floats {
        let before = out.len();
        stream.write(out, time, value);
        if out.len() > room {
            out.truncate(before);
            out.resize(room, PADDING);
            varint::put_signed(out, (times.max - near).0);
            (stream, room) = (StreamWriter::near(times.max), room + BLOCK);
            stream.write(out, time, value);
        }
        times.include(time);
    }
    (*writer, *range) = (stream, times);
}

/// Appends all floats from `from` on, and perhaps some before.
pub fn read(bytes: &[u8], near: Timestamp, from: Timestamp, out: &mut Vec<(Timestamp, f64)>) {
    let open = |number: usize| {
        let mut block = &bytes[number * BLOCK..bytes.len().min((number + 1) * BLOCK)];
        let after_near = if number == 0 { 0 } else { varint::take_signed(&mut block).unwrap_or(0) };
        (near + Interval(after_near), block)
    };
    let blocks = bytes.len().div_ceil(BLOCK);
    for number in (1..blocks).rfind(|&number| open(number).0 < from).unwrap_or(0)..blocks {
        let (start, mut block) = open(number);
        let mut reader = StreamReader::near(start);
        while let Some(sample) = reader.read(&mut block) {
            out.push(sample);
        }
    }
}

#[cfg(test)]
mod tests {
    use luciola_model::STALE;

    use super::*;

    #[test]
    fn a_read_has_every_float_from_its_time_on_in_whatever_order_they_came() {
        let (mut random, mut skipped) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..200 {
            let (near, disorder) = (Timestamp(random.i64(-99_999..99_999)), random.u8(..4));
            let (mut writer, mut range) = (StreamWriter::default(), TimeRange::EMPTY);
            let (mut all, mut bytes, mut added) = (vec![], vec![], vec![]);
            for _ in 0..60 {
                let before = all.len();
                for tick in before..before + random.usize(..12) {
                    let delay = if random.u8(..100) < disorder {
                        random.i64(..) >> 6
                    } else {
                        random.i64(..=0) >> 60
                    };
                    let step = (random.i64(..) >> random.u32(20..64)) as f64;
                    let value = [7.0, step, step / 100.0, random.f64(), STALE][random.usize(..5)];
                    all.push((Timestamp(tick as i64 * 30_000 + delay), value));
                }
                write(&all[before..], (near, bytes.len()), (&mut writer, &mut range), &mut added);
                bytes.extend(&added);

                let (from, mut found) = (Timestamp(random.i64(-1..all.len() as i64 + 2) * 30_000), vec![]);
                read(&bytes, near, from, &mut found);
                let (left_out, rest) = all.split_at(all.len() - found.len());
                assert!(left_out.iter().all(|sample| sample.0 < from));
                assert!(rest.iter().zip(&found).all(|(a, b)| (a.0, a.1.to_bits()) == (b.0, b.1.to_bits())));
                skipped += left_out.len();
            }
        }
        assert!(skipped > 100_000, "{skipped}");
    }
}
