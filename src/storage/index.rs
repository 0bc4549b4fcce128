//! The label index of a head or of one group of a part: each distinct name and value is held once,
//! with the series that carry it.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::model::{Fingerprint, LabelsBuilder, LabelsRef, Matcher};

/// A series' number in one index.
pub type LocalId = u32;
pub type PairId = u32;

#[derive(Default)]
pub struct LabelIndex {
    names: Vec<Name>,
    name_ids: HashMap<Box<str>, u32>,
    pairs: Vec<Pair>,
    pair_ids: HashTable<PairId>,
    hasher: RandomState,
    values: String,
    /// The pairs of every series, end to end.
    series_pairs: Vec<PairId>,
    series_ends: Vec<usize>,
    fingerprints: Vec<Fingerprint>,
}

struct Name {
    text: Box<str>,
    pairs: Vec<PairId>,
}

struct Pair {
    name: u32,
    value_length: u32,
    value_start: usize,
    series: Vec<LocalId>,
}

impl LabelIndex {
    pub fn len(&self) -> usize {
        self.fingerprints.len()
    }

    pub fn pair_count(&self) -> usize {
        self.pairs.len()
    }

    /// Adds a series that is not in the index yet.
    pub fn insert(&mut self, labels: LabelsRef, fingerprint: Fingerprint) -> LocalId {
        let id = self.len() as LocalId;
        let previous = id.checked_sub(1).map_or(0..0, |previous| self.span(previous));
        for (place, label) in labels.iter().enumerate() {
            // Neighbouring series share most labels, which spares the hashing.
            let neighbour = self.series_pairs[previous.clone()].get(place).copied();
            let pair =
                neighbour.filter(|&pair| self.pair(pair) == label).unwrap_or_else(|| self.intern(label));
            self.pairs[pair as usize].series.push(id);
            self.series_pairs.push(pair);
        }
        self.series_ends.push(self.series_pairs.len());
        self.fingerprints.push(fingerprint);
        id
    }

    fn find(&self, label: (&str, &str)) -> Option<PairId> {
        self.pair_ids.find(self.hasher.hash_one(label), |&pair| self.pair(pair) == label).copied()
    }

    fn intern(&mut self, label @ (name, value): (&str, &str)) -> PairId {
        if let Some(pair) = self.find(label) {
            return pair;
        }
        let name = self.name_ids.get(name).copied().unwrap_or_else(|| {
            self.name_ids.insert(name.into(), self.names.len() as u32);
            self.names.push(Name { text: name.into(), pairs: vec![] });
            self.names.len() as u32 - 1
        });
        let pair = self.pairs.len() as PairId;
        let (value_start, value_length) = (self.values.len(), value.len() as u32);
        self.values.push_str(value);
        self.pairs.push(Pair { name, value_start, value_length, series: vec![] });
        self.names[name as usize].pairs.push(pair);
        let mut table = std::mem::take(&mut self.pair_ids);
        table.insert_unique(self.hasher.hash_one(label), pair, |&pair| self.hasher.hash_one(self.pair(pair)));
        self.pair_ids = table;
        pair
    }

    fn span(&self, series: LocalId) -> std::ops::Range<usize> {
        let series = series as usize;
        series.checked_sub(1).map_or(0, |previous| self.series_ends[previous])..self.series_ends[series]
    }

    #[inline]
    pub fn pair(&self, pair: PairId) -> (&str, &str) {
        let pair = &self.pairs[pair as usize];
        let value = &self.values[pair.value_start..][..pair.value_length as usize];
        (&self.names[pair.name as usize].text, value)
    }

    pub fn name_number(&self, name: &str) -> Option<u32> {
        self.name_ids.get(name).copied()
    }

    #[inline]
    pub fn name_number_of(&self, pair: PairId) -> u32 {
        self.pairs[pair as usize].name
    }

    pub fn pairs_of(&self, series: LocalId) -> &[PairId] {
        &self.series_pairs[self.span(series)]
    }

    /// Every pair that has this name.
    pub fn pairs_named(&self, name: &str) -> &[PairId] {
        self.name_ids.get(name).map_or(&[], |&name| &self.names[name as usize].pairs)
    }

    pub fn series_with(&self, pair: PairId) -> &[LocalId] {
        &self.pairs[pair as usize].series
    }

    pub fn fingerprint(&self, series: LocalId) -> Fingerprint {
        self.fingerprints[series as usize]
    }

    pub fn fingerprints(&self) -> &[Fingerprint] {
        &self.fingerprints
    }

    pub fn labels<'a>(&self, pairs: &[PairId], builder: &'a mut LabelsBuilder) -> LabelsRef<'a> {
        builder.build(pairs.iter().map(|&pair| self.pair(pair)))
    }

    /// The series that pass any of the selectors, in order. No selector at all passes every series.
    pub fn matching_any(&self, selectors: &[Vec<Matcher>]) -> Vec<LocalId> {
        match selectors {
            [] => self.matching(&[]),
            [only] => self.matching(only),
            _ => sorted_set(selectors.iter().flat_map(|matchers| self.matching(matchers)).collect()),
        }
    }

    fn matching(&self, matchers: &[Matcher]) -> Vec<LocalId> {
        let narrowest = self.narrowest(matchers);
        let mut series = match &narrowest {
            Some((_, pairs)) => {
                sorted_set(pairs.iter().flat_map(|&p| self.series_with(p)).copied().collect())
            }
            None => (0..self.len() as LocalId).collect(),
        };
        for (i, matcher) in matchers.iter().enumerate() {
            if !series.is_empty() && narrowest.as_ref().is_none_or(|used| used.0 != i) {
                self.retain_matching(matcher, &mut series);
            }
        }
        series
    }

    /// The matcher that leaves the fewest series, and the pairs that pass it.
    fn narrowest(&self, matchers: &[Matcher]) -> Option<(usize, Vec<PairId>)> {
        let mut required: Vec<_> = matchers.iter().enumerate().filter(|m| !m.1.matches("")).collect();
        required.sort_by_key(|m| m.1.literals().is_none());
        let (mut fewest, mut best) = (usize::MAX, None);
        for (i, matcher) in required {
            let named = self.pairs_named(&matcher.name);
            let pairs: Vec<_> = match matcher.literals() {
                Some(values) => values.iter().filter_map(|value| self.find((&matcher.name, value))).collect(),
                None if named.len() >= fewest => continue,
                None => named.iter().copied().filter(|&pair| matcher.matches(self.pair(pair).1)).collect(),
            };
            let count = pairs.iter().map(|&pair| self.series_with(pair).len()).sum();
            if count < fewest {
                (fewest, best) = (count, Some((i, pairs)));
            }
        }
        best
    }

    fn retain_matching(&self, matcher: &Matcher, series: &mut Vec<LocalId>) {
        let name = self.name_number(&matcher.name);
        let passes_without = matcher.matches("");
        let mut verdicts: HashMap<PairId, bool> = HashMap::default();
        series.retain(|&series| {
            match self.pairs_of(series).iter().find(|&&pair| Some(self.name_number_of(pair)) == name) {
                Some(&pair) => *verdicts.entry(pair).or_insert_with(|| matcher.matches(self.pair(pair).1)),
                None => passes_without,
            }
        });
    }

    /// Gives back the room kept for growth.
    pub fn shrink(&mut self) {
        self.pairs.iter_mut().for_each(|pair| pair.series.shrink_to_fit());
        self.pairs.shrink_to_fit();
        self.values.shrink_to_fit();
        self.series_pairs.shrink_to_fit();
        self.series_ends.shrink_to_fit();
        self.fingerprints.shrink_to_fit();
    }

    pub fn memory(&self) -> usize {
        const PER_PAIR: usize = size_of::<Pair>() + 24;
        const PER_NAME: usize = 160;
        self.values.len()
            + self.names.len() * PER_NAME
            + self.pairs.len() * PER_PAIR
            + self.series_pairs.len() * (size_of::<PairId>() + size_of::<LocalId>() + 1)
            + self.len() * (size_of::<usize>() + size_of::<Fingerprint>())
    }
}

fn sorted_set(mut series: Vec<LocalId>) -> Vec<LocalId> {
    series.sort();
    series.dedup();
    series
}
