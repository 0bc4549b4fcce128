//! The labels of up to `MAX_SERIES` series of a head, a part or a digest, as a column for each name.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use luciola_model::{Fingerprint, LabelsBuilder, LabelsRef, Matcher};

use super::column::{ABSENT, LabelColumn, Runs};
pub use super::column::{LocalId, MAX_SERIES};

/// A copy shares the columns until one of the two changes them.
#[derive(Clone, Default)]
pub struct LabelIndex {
    len: usize,
    columns: Vec<Arc<LabelColumn>>,
    column_numbers: HashMap<Box<str>, u32>,
    shapes: Shapes,
    /// Only a head keeps them, to find the series that are written.
    fingerprints: Vec<Fingerprint>,
}

/// Which columns each series has, so that reading one need not visit them all.
#[derive(Clone, Default)]
struct Shapes {
    runs: Runs,
    /// In the order of the names. A shape's number is its place here, plus one.
    columns: Vec<Arc<[u32]>>,
    numbers: HashMap<Arc<[u32]>, u16>,
}

impl Shapes {
    fn columns_of(&self, shape: u16) -> &[u32] {
        if shape == ABSENT { &[] } else { &self.columns[usize::from(shape) - 1] }
    }

    fn number_of(&mut self, columns: Arc<[u32]>) -> u16 {
        *self.numbers.entry(columns).or_insert_with_key(|columns| {
            self.columns.push(columns.clone());
            self.columns.len() as u16
        })
    }
}

impl LabelIndex {
    /// Its series seem to have no other labels than these.
    pub fn of_columns(len: usize, columns: Vec<Arc<LabelColumn>>) -> LabelIndex {
        let column_numbers =
            (0..).zip(&columns).map(|(number, column)| (column.name.clone(), number)).collect();
        LabelIndex { len, columns, column_numbers, ..LabelIndex::default() }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn columns(&self) -> &[Arc<LabelColumn>] {
        &self.columns
    }

    /// At least those that some series in `ranges` has. A head may have thousands of others.
    pub fn columns_within(&self, ranges: &[Range<LocalId>]) -> impl Iterator<Item = &LabelColumn> {
        let mut is_used = vec![self.shapes.columns.is_empty(); self.columns.len()];
        self.shapes.runs.within(ranges, |shape, _| {
            self.shapes.columns_of(shape).iter().for_each(|&column| is_used[column as usize] = true);
        });
        self.columns.iter().zip(is_used).filter(|column| column.1).map(|column| &**column.0)
    }

    pub fn column(&self, name: &str) -> Option<&LabelColumn> {
        self.column_numbers.get(name).map(|&number| &*self.columns[number as usize])
    }

    pub fn fingerprints(&self) -> &[Fingerprint] {
        &self.fingerprints
    }

    pub fn forget_fingerprints(&mut self) {
        self.fingerprints = vec![];
    }

    pub fn all(&self) -> [Range<LocalId>; 1] {
        std::array::from_fn(|_| 0..self.len as LocalId)
    }

    /// Adds a series that is not in the index yet. There must be room for it.
    pub fn insert(&mut self, labels: LabelsRef, fingerprint: Fingerprint) -> LocalId {
        assert!(self.len < MAX_SERIES);
        let (series, mut shape) = (self.len as LocalId, self.shapes.runs.last());
        // Neighbouring series mostly have the same names, which spares the hashing.
        let names = self.shapes.columns_of(shape).iter().map(|&column| &*self.columns[column as usize].name);
        if !names.eq(labels.iter().map(|label| label.0)) {
            let columns = labels.iter().map(|label| self.column_number(label.0)).collect();
            shape = self.shapes.number_of(columns);
        }
        for (&column, (_, value)) in self.shapes.columns_of(shape).iter().zip(labels.iter()) {
            Arc::make_mut(&mut self.columns[column as usize]).push(series, value);
        }
        self.shapes.runs.push(series, shape);
        self.fingerprints.push(fingerprint);
        self.len += 1;
        series
    }

    fn column_number(&mut self, name: &str) -> u32 {
        self.column_numbers.get(name).copied().unwrap_or_else(|| {
            self.column_numbers.insert(name.into(), self.columns.len() as u32);
            self.columns.push(Arc::new(LabelColumn::new(name)));
            self.columns.len() as u32 - 1
        })
    }

    /// A reader of all labels.
    pub fn reader(&self) -> LabelReader {
        match self.shapes.columns.is_empty() {
            true => self.reader_of(self.columns.iter().map(|column| &*column.name)),
            false => LabelReader { places: vec![0; self.columns.len()], ..LabelReader::default() },
        }
    }

    pub fn reader_of<'a>(&self, names: impl Iterator<Item = &'a str>) -> LabelReader {
        let mut only = Vec::from_iter(names.filter_map(|name| self.column_numbers.get(name).copied()));
        only.sort_unstable_by_key(|&column| &self.columns[column as usize].name);
        only.dedup();
        LabelReader { only: Some(only), places: vec![0; self.columns.len()], ..LabelReader::default() }
    }

    /// For each series, whether one of its labels in `names` passes a test of name and value.
    pub fn having_any(&self, names: &[String], passes: &dyn Fn(&str, &str) -> bool) -> Vec<bool> {
        let mut has_one = vec![false; self.len];
        for column in names.iter().filter_map(|name| self.column(name)) {
            for run in column.filter_by(&self.all(), |value| !value.is_empty() && passes(&column.name, value))
            {
                has_one[run.start as usize..run.end as usize].fill(true);
            }
        }
        has_one
    }

    /// The series that pass any of the selectors, in order. No selector at all passes every series.
    pub fn matching_any(&self, selectors: &[Vec<Matcher>]) -> Vec<LocalId> {
        let mut ranges = match selectors {
            [] => self.all().to_vec(),
            _ => selectors.iter().flat_map(|matchers| self.matching(matchers)).collect(),
        };
        if selectors.len() > 1 {
            ranges.sort_unstable_by_key(|range| range.start);
        }
        let (mut series, mut done) = (vec![], 0);
        for range in ranges {
            series.extend(range.start.max(done)..range.end);
            done = done.max(range.end);
        }
        series
    }

    fn matching(&self, matchers: &[Matcher]) -> Vec<Range<LocalId>> {
        let mut tests = vec![];
        for matcher in matchers {
            match self.column(&matcher.name) {
                Some(column) => tests.push((matcher, column)),
                None if matcher.matches("") => {}
                None => return vec![],
            }
        }
        // The one that probably leaves the fewest series goes first.
        tests.sort_by_key(|(matcher, column)| {
            Reverse(matcher.literals().map(|values| column.value_count() / values.len().max(1)))
        });
        let mut ranges = self.all().to_vec();
        for (place, (matcher, column)) in tests.into_iter().enumerate() {
            ranges = column.filter(matcher, &ranges, place == 0);
            if ranges.is_empty() {
                break;
            }
        }
        ranges
    }

    /// Gives back the room kept for growth.
    pub fn shrink(&mut self) {
        self.columns.iter_mut().filter_map(Arc::get_mut).for_each(LabelColumn::shrink);
        self.shapes.runs.shrink();
        self.fingerprints.shrink_to_fit();
    }

    pub fn memory(&self) -> usize {
        const PER_SHAPE: usize = 128;
        self.columns.iter().map(|column| column.memory()).sum::<usize>()
            + self.shapes.runs.memory()
            + self.shapes.columns.len() * PER_SHAPE
            + size_of_val(self.fingerprints())
    }
}

/// Series in order, as ranges.
pub fn ranges_of(series: impl Iterator<Item = LocalId>) -> Vec<Range<LocalId>> {
    let mut ranges: Vec<Range<LocalId>> = vec![];
    for series in series {
        match ranges.last_mut() {
            Some(last) if last.end == series => last.end += 1,
            _ => ranges.push(series..series + 1),
        }
    }
    ranges
}

/// Builds label sets from the one index that made it. It is fastest where series come in order.
#[derive(Default)]
pub struct LabelReader {
    /// The columns to read, in the order of their names. Without it, those of each series' shape.
    only: Option<Vec<u32>>,
    /// For each column, and for the shapes, the run that was read last.
    places: Vec<usize>,
    shape_place: usize,
    /// Series that have the labels which were read last.
    same: Range<LocalId>,
    builder: LabelsBuilder,
}

impl LabelReader {
    #[inline]
    pub fn is_as_before(&self, series: LocalId) -> bool {
        self.same.contains(&series)
    }

    pub fn read(&mut self, index: &LabelIndex, series: LocalId) -> LabelsRef<'_> {
        let columns;
        (columns, self.same) = match &self.only {
            Some(only) => (&only[..], 0..LocalId::MAX),
            None => {
                let (shape, run) = index.shapes.runs.seek(&mut self.shape_place, series);
                (index.shapes.columns_of(shape), run)
            }
        };
        self.builder.build(columns.iter().map(|&number| {
            let column = &index.columns[number as usize];
            let (value, run) = column.runs.seek(&mut self.places[number as usize], series);
            self.same = self.same.start.max(run.start)..self.same.end.min(run.end);
            (&*column.name, column.text(value))
        }))
    }
}

#[cfg(test)]
mod tests {
    use luciola_model::{Labels, MatchOp};

    use super::*;
    use crate::passes_any;

    #[test]
    fn labels_and_matches_are_those_of_a_plain_list_also_once_stored() {
        const NAMES: [&str; 4] = ["a", "b", "c", "never"];
        const VALUES: [&str; 6] = ["", "x", "é", "xx", "x|é", "x.*|"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (mut index, mut all, mut values) = (LabelIndex::default(), vec![], [""; 3]);
            for _ in 0..random.usize(..200) {
                values[random.usize(..3)] = VALUES[random.usize(..4)];
                all.push(Labels::from_pairs(NAMES.into_iter().zip(values)));
                index.insert(all[all.len() - 1].view(), Fingerprint::default());
            }
            let stored = index.columns().iter().map(|column| {
                let mut bytes = vec![];
                column.encode(&mut bytes);
                Arc::new(LabelColumn::decode(&column.name, &bytes).unwrap())
            });
            let stored = LabelIndex::of_columns(all.len(), stored.collect());
            for index in [&index, &stored] {
                let mut reader = index.reader();
                for series in (0..all.len()).chain((0..all.len()).map(|_| random.usize(..all.len()))) {
                    assert_eq!(reader.read(index, series as LocalId).to_labels(), all[series]);
                }
                let mut matcher = |_| {
                    let op = [MatchOp::Equal, MatchOp::NotEqual, MatchOp::Regex, MatchOp::NotRegex]
                        [random.usize(..4)];
                    Matcher::new(NAMES[random.usize(..4)], op, VALUES[random.usize(..6)]).unwrap()
                };
                let selectors = [(0..1).map(&mut matcher).collect(), (0..2).map(&mut matcher).collect()];
                for selectors in [&selectors[..], &selectors[1..]] {
                    let passing = (0..).zip(&all).filter(|series| passes_any(selectors, series.1.view()));
                    assert_eq!(index.matching_any(selectors), Vec::from_iter(passing.map(|series| series.0)));
                }
            }
        }
    }
}
