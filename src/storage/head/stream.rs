//! The byte encoding of samples in the head and the log: about three bytes for a typical float.

use luciola_model::{Exemplar, Extra, Histogram, LabelsRef, Timestamp, varint};

use crate::series::decimal::Scale;

/// The low two bits of a sample's first varint say how its value follows. The rest is the change
/// in the gap between samples.
const SAME: u64 = 0;
const DIFFERENCE: u64 = 1;
const RESCALED: u64 = 2;
const RAW: u64 = 3;

/// What the next float sample is written against. A head's writer keeps one for each series, so it is packed.
#[derive(Clone, Copy, Default)]
#[repr(Rust, packed(4))]
pub struct StreamWriter {
    time: i64,
    gap: i64,
    /// The last value: an integer at `scale`, or with `is_raw` its bits.
    last: i64,
    scale: Scale,
    is_raw: bool,
    started: bool,
}

impl StreamWriter {
    /// For a stream whose first sample is near `time`.
    pub fn near(time: Timestamp) -> StreamWriter {
        StreamWriter { time: time.0, ..StreamWriter::default() }
    }

    /// As `near`, unless it has begun.
    #[inline]
    pub fn or_near(self, time: Timestamp) -> StreamWriter {
        if self.started { self } else { StreamWriter::near(time) }
    }

    /// Times must lie within 2^59 ms of 1970.
    #[inline(always)]
    pub fn write(&mut self, out: &mut Vec<u8>, time: Timestamp, value: f64) {
        let (gap, last) = (time.0.wrapping_sub(self.time), self.last);
        let header = varint::zigzag(gap.wrapping_sub(self.gap)) << 2;
        (self.time, self.gap, self.started) = (time.0, if self.started { gap } else { 0 }, true);
        let next = if self.is_raw { Some(value.to_bits() as i64) } else { self.scale.to_integer(value) };
        if let (Some(integer), false) = (next, self.is_raw)
            && let difference = varint::zigzag(integer - last)
            && header | difference < 0x80
        {
            // Whether a gauge repeats its value is a coin toss, so no branch depends on it.
            let kind = if difference == 0 { SAME } else { DIFFERENCE };
            out.extend_from_slice(&[(header | kind) as u8, difference as u8]);
            out.truncate(out.len() - usize::from(kind == SAME));
            self.last = integer;
        } else if next == Some(last) {
            varint::put(out, header | SAME);
        } else if let (Some(integer), false) = (next, self.is_raw) {
            varint::put(out, header | DIFFERENCE);
            varint::put_signed(out, integer - last);
            self.last = integer;
        } else if let Some((scale, integer)) = Scale::of(value) {
            varint::put(out, header | RESCALED);
            out.push(scale.places());
            varint::put_signed(out, integer);
            (self.scale, self.last, self.is_raw) = (scale, integer, false);
        } else {
            varint::put(out, header | RAW);
            out.extend_from_slice(&value.to_le_bytes());
            (self.last, self.is_raw) = (value.to_bits() as i64, true);
        }
    }
}

/// What the next float sample is read against.
#[derive(Clone, Copy, Default)]
pub struct StreamReader {
    time: i64,
    gap: i64,
    value: f64,
    integer: i64,
    scale: Scale,
    started: bool,
}

impl StreamReader {
    /// `time` is what the writer was given.
    pub fn near(time: Timestamp) -> StreamReader {
        StreamReader { time: time.0, ..StreamReader::default() }
    }

    #[inline(always)]
    pub fn read(&mut self, input: &mut &[u8]) -> Option<(Timestamp, f64)> {
        let header = varint::take(input)?;
        let gap = self.gap.wrapping_add(varint::unzigzag(header >> 2));
        (self.time, self.gap, self.started) =
            (self.time.wrapping_add(gap), if self.started { gap } else { 0 }, true);
        let kind = header & 3;
        if kind <= DIFFERENCE
            && let Some((difference, length)) = short_varint(input)
        {
            // As in the writer, no branch depends on the kind.
            self.integer = self.integer.wrapping_add(varint::unzigzag(kind * difference));
            *input = &input[kind as usize * length..];
            let changed = self.scale.to_float(self.integer);
            self.value = std::hint::select_unpredictable(kind == SAME, self.value, changed);
            return Some((Timestamp(self.time), self.value));
        }
        match kind {
            SAME => {}
            DIFFERENCE => {
                self.integer = self.integer.wrapping_add(varint::take_signed(input)?);
                self.value = self.scale.to_float(self.integer);
            }
            RESCALED => {
                self.scale = Scale::new(*input.split_off_first()?)?;
                self.integer = varint::take_signed(input)?;
                self.value = self.scale.to_float(self.integer);
            }
            _ => self.value = varint::take_f64(input)?,
        }
        Some((Timestamp(self.time), self.value))
    }
}

/// The varint at the front and its length, if that is at most four bytes. No branch depends on the length, which in a
/// noisy gauge changes at random.
#[inline(always)]
fn short_varint(input: &[u8]) -> Option<(u64, usize)> {
    let word = u32::from_le_bytes(*input.first_chunk()?);
    let ends = std::num::NonZero::new(!word & 0x8080_8080)?;
    let own = word & (ends.get() ^ (ends.get() - 1));
    let number = (0..4).fold(0, |number, byte| number | (own >> byte) & (0x7f << (7 * byte)));
    Some((number.into(), ends.trailing_zeros() as usize / 8 + 1))
}

const HISTOGRAM: u8 = 0;
const START: u8 = 1;
const EXEMPLAR: u8 = 2;

pub fn write_extra(out: &mut Vec<u8>, extra: &Extra) {
    let mut body = vec![];
    let (kind, time) = match extra {
        Extra::Histogram(time, histogram) => {
            histogram.encode(&mut body);
            (HISTOGRAM, *time)
        }
        Extra::Start { time, start } => {
            varint::put_signed(&mut body, start.0);
            (START, *time)
        }
        Extra::Exemplar(exemplar) => {
            encode_exemplar(exemplar, &mut body);
            (EXEMPLAR, exemplar.time)
        }
    };
    out.push(kind);
    varint::put_signed(out, time.0);
    varint::put_bytes(out, &body);
}

pub fn read_extra(input: &mut &[u8]) -> Option<Extra> {
    let kind = *input.split_off_first()?;
    let time = Timestamp(varint::take_signed(input)?);
    let mut body = varint::take_bytes(input)?;
    match kind {
        HISTOGRAM => Some(Extra::Histogram(time, Box::new(Histogram::decode(body)?))),
        START => Some(Extra::Start { time, start: Timestamp(varint::take_signed(&mut body)?) }),
        EXEMPLAR => decode_exemplar(time, body).map(Extra::Exemplar),
        _ => None,
    }
}

pub fn encode_exemplar(exemplar: &Exemplar, out: &mut Vec<u8>) {
    out.extend_from_slice(&exemplar.value.to_le_bytes());
    out.extend_from_slice(exemplar.labels.view().encoded());
}

pub fn decode_exemplar(time: Timestamp, mut bytes: &[u8]) -> Option<Exemplar> {
    let value = varint::take_f64(&mut bytes)?;
    Some(Exemplar { time, value, labels: LabelsRef::from_encoded(bytes)?.to_labels() })
}
