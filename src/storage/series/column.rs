//! One label of the series of an index: each distinct value once, and the runs of series that have it.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::OnceLock;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use luciola_model::{Matcher, varint};

/// A series' number in one index.
pub type LocalId = u32;
/// So many series fit in one index, since runs are 16 bits wide.
pub const MAX_SERIES: usize = u16::MAX as usize;
/// Values are numbered from 1. A series that lacks the label has this one, whose text is empty.
pub const ABSENT: u16 = 0;

/// A number for each series. After the last run, it is `ABSENT`.
#[derive(Clone, Default)]
pub struct Runs {
    ends: Vec<u16>,
    values: Vec<u16>,
}

impl Runs {
    /// Series must come in order.
    #[inline]
    pub fn push(&mut self, series: LocalId, value: u16) {
        let series = series as u16;
        match self.ends.last_mut() {
            Some(end) if *end == series && self.values.last() == Some(&value) => return *end += 1,
            Some(end) if *end == series => {}
            None if series == 0 => {}
            _ => {
                self.ends.push(series);
                self.values.push(ABSENT);
            }
        }
        self.ends.push(series + 1);
        self.values.push(value);
    }

    pub fn last(&self) -> u16 {
        self.values.last().copied().unwrap_or(ABSENT)
    }

    #[inline]
    fn run(&self, place: usize) -> Range<LocalId> {
        let start = place.checked_sub(1).map_or(0, |before| self.ends[before].into());
        start..self.ends.get(place).map_or(LocalId::MAX, |&end| end.into())
    }

    /// The value of a series, and the run around it. `place` keeps that run's number, since the next
    /// series asked for is mostly near.
    #[inline]
    pub fn seek(&self, place: &mut usize, series: LocalId) -> (u16, Range<LocalId>) {
        if !self.run(*place).contains(&series) {
            *place = match *place < self.ends.len() && self.run(*place + 1).contains(&series) {
                true => *place + 1,
                false => self.ends.partition_point(|&end| LocalId::from(end) <= series),
            };
        }
        (self.values.get(*place).copied().unwrap_or(ABSENT), self.run(*place))
    }

    /// Visits each stretch of `ranges` that has one value.
    #[inline]
    pub fn within(&self, ranges: &[Range<LocalId>], mut visit: impl FnMut(u16, Range<LocalId>)) {
        let mut place = 0;
        for mut rest in ranges.iter().cloned() {
            while !rest.is_empty() {
                let (value, run) = self.seek(&mut place, rest.start);
                visit(value, rest.start..run.end.min(rest.end));
                rest.start = run.end;
            }
        }
    }

    /// The runs of one value. It skips many runs at a time with vector instructions.
    fn of_value(&self, wanted: u16) -> Vec<Range<LocalId>> {
        const STRIDE: usize = 64;
        let mut found = vec![];
        for (first, values) in (0..).step_by(STRIDE).zip(self.values.chunks(STRIDE)) {
            if values.iter().fold(false, |any, &value| any | (value == wanted)) {
                let places = (first..).zip(values).filter(|run| *run.1 == wanted);
                found.extend(places.map(|run| self.run(run.0)));
            }
        }
        found
    }

    pub fn shrink(&mut self) {
        self.ends.shrink_to_fit();
        self.values.shrink_to_fit();
    }

    pub fn memory(&self) -> usize {
        2 * size_of::<u16>() * self.ends.len()
    }
}

#[derive(Clone)]
pub struct LabelColumn {
    pub name: Box<str>,
    pub runs: Runs,
    texts: Texts,
    /// Made when a value is first looked up. Most columns that a search loads are only read.
    numbers: OnceLock<HashTable<u16>>,
    hasher: RandomState,
}

/// The values end to end, from `ABSENT` on.
#[derive(Clone)]
struct Texts {
    all: String,
    borders: Vec<u32>,
}

impl Texts {
    #[inline]
    fn get(&self, value: u16) -> &str {
        let value = usize::from(value);
        &self.all[self.borders[value] as usize..self.borders[value + 1] as usize]
    }

    /// One check for UTF-8 over all values is several times faster than one for each.
    fn decode(values: u16, input: &mut &[u8]) -> Option<Texts> {
        let (mut all, mut borders) = (Vec::with_capacity(input.len()), vec![0; usize::from(values) + 2]);
        for end in &mut borders[2..] {
            all.extend_from_slice(varint::take_bytes(input)?);
            *end = all.len() as u32;
        }
        let all = String::from_utf8(all).ok()?;
        borders.iter().all(|&border| all.is_char_boundary(border as usize)).then_some(Texts { all, borders })
    }
}

impl LabelColumn {
    pub fn new(name: &str) -> LabelColumn {
        LabelColumn {
            name: name.into(),
            runs: Runs::default(),
            texts: Texts { all: String::new(), borders: vec![0, 0] },
            numbers: OnceLock::new(),
            hasher: RandomState::default(),
        }
    }

    #[inline]
    pub fn text(&self, value: u16) -> &str {
        self.texts.get(value)
    }

    /// `ABSENT` is among them.
    pub fn value_count(&self) -> usize {
        self.texts.borders.len() - 1
    }

    pub fn find(&self, text: &str) -> Option<u16> {
        let numbers = self.numbers.get_or_init(|| {
            let (mut numbers, hash) = (HashTable::with_capacity(self.value_count()), |&value: &u16| {
                self.hasher.hash_one(self.text(value))
            });
            (1..self.value_count())
                .for_each(|value| _ = numbers.insert_unique(hash(&(value as u16)), value as u16, hash));
            numbers
        });
        let found = || numbers.find(self.hasher.hash_one(text), |&value| self.text(value) == text);
        if text.is_empty() { Some(ABSENT) } else { found().copied() }
    }

    #[inline]
    pub fn push(&mut self, series: LocalId, text: &str) {
        let as_before = Some(self.runs.last()).filter(|&last| self.text(last) == text);
        let value = as_before.or_else(|| self.find(text)).unwrap_or_else(|| self.add_value(text));
        self.runs.push(series, value);
    }

    fn add_value(&mut self, text: &str) -> u16 {
        let value = self.value_count() as u16;
        self.texts.all.push_str(text);
        self.texts.borders.push(self.texts.all.len() as u32);
        let hash = |&value: &u16| self.hasher.hash_one(self.texts.get(value));
        if let Some(numbers) = self.numbers.get_mut() {
            numbers.insert_unique(hash(&value), value, hash);
        }
        value
    }

    /// What passes the matcher of `ranges`. With `is_all`, they are all series of the index.
    pub fn filter(&self, matcher: &Matcher, ranges: &[Range<LocalId>], is_all: bool) -> Vec<Range<LocalId>> {
        let Some(literals) = matcher.literals() else {
            return self.filter_by(ranges, |text| matcher.matches(text));
        };
        let mut wanted = Vec::from_iter(literals.iter().filter_map(|text| self.find(text)));
        wanted.sort_unstable();
        match wanted[..] {
            [] => vec![],
            [value] if is_all && value != ABSENT => self.runs.of_value(value),
            _ => self.keep(ranges, |value| wanted.binary_search(&value).is_ok()),
        }
    }

    /// Asks `passes` once for each value.
    pub fn filter_by(&self, ranges: &[Range<LocalId>], passes: impl Fn(&str) -> bool) -> Vec<Range<LocalId>> {
        let mut verdicts = vec![None; self.value_count()];
        self.keep(ranges, |value| {
            *verdicts[usize::from(value)].get_or_insert_with(|| passes(self.text(value)))
        })
    }

    fn keep(&self, ranges: &[Range<LocalId>], mut passes: impl FnMut(u16) -> bool) -> Vec<Range<LocalId>> {
        let mut kept: Vec<Range<LocalId>> = vec![];
        self.runs.within(ranges, |value, run| match kept.last_mut() {
            _ if !passes(value) => {}
            Some(last) if last.end == run.start => last.end = run.end,
            _ => kept.push(run),
        });
        kept
    }

    /// Each value in `ranges`, with the number of series there that have it.
    pub fn count<'a>(&'a self, ranges: &[Range<LocalId>]) -> impl Iterator<Item = (&'a str, u64)> + use<'a> {
        let mut counts = vec![0; self.value_count()];
        self.runs.within(ranges, |value, run| counts[usize::from(value)] += run.len() as u64);
        let values = counts.into_iter().enumerate().skip(1).filter(|value| value.1 > 0);
        values.map(|(value, count)| (self.text(value as u16), count))
    }

    pub fn shrink(&mut self) {
        self.numbers.take();
        self.runs.shrink();
        self.texts.all.shrink_to_fit();
        self.texts.borders.shrink_to_fit();
    }

    pub fn memory(&self) -> usize {
        const FIXED: usize = 256;
        FIXED
            + self.runs.memory()
            + self.texts.all.len()
            + 4 * self.value_count()
            + 4 * self.numbers.get().map_or(self.value_count(), HashTable::capacity)
    }

    /// The stored form: the values, the lengths of the runs, and the change in value at each.
    pub fn encode(&self, out: &mut Vec<u8>) {
        varint::put(out, self.value_count() as u64 - 1);
        (1..self.value_count()).for_each(|value| varint::put_bytes(out, self.text(value as u16).as_bytes()));
        let Runs { ends, values } = &self.runs;
        varint::put(out, ends.len() as u64);
        for numbers in [ends, values] {
            let mut before = 0;
            for number in numbers.iter().copied().map(i64::from) {
                varint::put_signed(out, number - std::mem::replace(&mut before, number));
            }
        }
    }

    pub fn decode(name: &str, mut bytes: &[u8]) -> Option<LabelColumn> {
        let (mut column, input) = (LabelColumn::new(name), &mut bytes);
        let values = u16::try_from(varint::take(input)?).ok()?;
        column.texts = Texts::decode(values, input)?;
        let runs = u16::try_from(varint::take(input)?).ok()?;
        for numbers in [&mut column.runs.ends, &mut column.runs.values] {
            let mut number = 0i64;
            for _ in 0..runs {
                number = number.checked_add(varint::take_signed(input)?)?;
                numbers.push(number.try_into().ok()?);
            }
        }
        column.shrink();
        let is_sound =
            column.runs.ends.is_sorted() && column.runs.values.iter().all(|&value| value <= values);
        is_sound.then_some(column)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_stored_value_must_be_text_by_itself() {
        let [first, second] = *"é".as_bytes() else { panic!() };
        assert_eq!(LabelColumn::decode("n", &[1, 2, first, second, 0]).unwrap().text(1), "é");
        assert!(LabelColumn::decode("n", &[2, 1, first, 1, second, 0]).is_none());
        assert!(LabelColumn::decode("n", &[1, 1, first, 0]).is_none());
    }
}
