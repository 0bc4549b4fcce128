//! Adds to a head. It knows every series by its fingerprint, and keeps them when it moves on to the next head.

use std::sync::Arc;

use foldhash::HashSet;
use hashbrown::HashTable;
use luciola_model::{Extra, Fingerprint, LabelsRef, Timestamp};

use super::stream::StreamWriter;
use super::stripe::{Stripe, StripeLabels};
use super::{Head, Totals};
use crate::series::index::{LabelIndex, LocalId, MAX_SERIES};

/// A stripe also ends at this many label names.
const MAX_COLUMNS: usize = 2048;
/// In place of a number: the series had something in the last head, or not even there.
const CARRIED: u32 = u32::MAX - 1;
const DORMANT: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SeriesId {
    stripe: u16,
    row: u16,
}

pub struct HeadWriter {
    pub head: Arc<Head>,
    totals: Totals,
    /// The place of a stripe that is dropped stays, empty, for a new one.
    stripes: Vec<KnownStripe>,
    /// The stripe that takes new series.
    open: Option<u16>,
    ids: HashTable<SeriesId>,
    /// What the stripes other than the open one take.
    closed_bytes: usize,
    carried: usize,
    /// The carried series whose stripes have been dropped.
    carried_elsewhere: HashSet<u64>,
    encoded: Vec<u8>,
}

#[derive(Default)]
struct KnownStripe {
    labels: Arc<StripeLabels>,
    /// Set once it takes no more series. Until then, `fingerprints` is a copy that needs no lock.
    closed: Option<Arc<LabelIndex>>,
    fingerprints: Vec<Fingerprint>,
    writers: Vec<StreamWriter>,
    /// Series are numbered in the order in which they enter the head, as its log has them.
    numbers: Vec<u32>,
    in_head: Option<Arc<Stripe>>,
}

impl KnownStripe {
    #[inline]
    fn fingerprints(&self) -> &[Fingerprint] {
        self.closed.as_ref().map_or(&self.fingerprints, |index| index.fingerprints())
    }

    fn memory(&self) -> usize {
        self.labels.index.lock().memory()
            + size_of_val(&self.fingerprints[..])
            + size_of_val(&self.writers[..])
            + size_of_val(&self.numbers[..])
    }
}

#[inline]
fn fingerprint_in(stripes: &[KnownStripe], id: SeriesId) -> Option<&Fingerprint> {
    stripes[usize::from(id.stripe)].fingerprints().get(usize::from(id.row))
}

impl HeadWriter {
    /// `head` must be empty.
    pub fn new(head: Arc<Head>) -> HeadWriter {
        HeadWriter {
            head,
            totals: Totals::EMPTY,
            stripes: vec![],
            open: None,
            ids: HashTable::new(),
            closed_bytes: 0,
            carried: 0,
            carried_elsewhere: HashSet::default(),
            encoded: vec![],
        }
    }

    /// Senders repeat their order, so the series after `last` is tried first. That reads memory in
    /// sequence, where the table misses the cache twice.
    #[inline]
    pub fn find(&self, last: Option<SeriesId>, fingerprint: Fingerprint) -> Option<SeriesId> {
        let is_it = |&id: &SeriesId| fingerprint_in(&self.stripes, id) == Some(&fingerprint);
        let next = last.map(|last| SeriesId { row: last.row + 1, ..last });
        next.filter(is_it).or_else(|| self.ids.find(fingerprint.short(), is_it).copied())
    }

    /// `None` until the series has entered this head.
    #[inline]
    pub fn number(&self, id: SeriesId) -> Option<u32> {
        Some(self.stripes[usize::from(id.stripe)].numbers[usize::from(id.row)])
            .filter(|&number| number < CARRIED)
    }

    /// Whether a series was in the last head, and has not entered this one. `found` is what `find` gave.
    pub fn is_carried(&self, found: Option<SeriesId>, fingerprint: Fingerprint) -> bool {
        match found {
            Some(id) => self.stripes[usize::from(id.stripe)].numbers[usize::from(id.row)] == CARRIED,
            None => self.carried_elsewhere.contains(&fingerprint.short()),
        }
    }

    /// Gives a series the head's next number. No query sees it until it has a sample.
    pub fn enter(
        &mut self,
        found: Option<SeriesId>,
        labels: LabelsRef,
        fingerprint: Fingerprint,
    ) -> SeriesId {
        let id = found.unwrap_or_else(|| self.create(labels, fingerprint));
        let number = &mut self.stripes[usize::from(id.stripe)].numbers[usize::from(id.row)];
        self.carried -= usize::from(*number == CARRIED);
        *number = self.totals.series as u32;
        self.totals.series += 1;
        id
    }

    /// As `enter`, unless the series is in the head already.
    pub fn find_or_enter(&mut self, labels: LabelsRef) -> SeriesId {
        let fingerprint = labels.fingerprint();
        let found = self.find(None, fingerprint);
        found
            .filter(|&id| self.number(id).is_some())
            .unwrap_or_else(|| self.enter(found, labels, fingerprint))
    }

    fn create(&mut self, labels: LabelsRef, fingerprint: Fingerprint) -> SeriesId {
        if !self.carried_elsewhere.is_empty() {
            self.carried_elsewhere.remove(&fingerprint.short());
        }
        let place = *self.open.get_or_insert_with(|| {
            let free = self.stripes.iter().position(|stripe| stripe.numbers.is_empty());
            self.stripes.extend(free.is_none().then(KnownStripe::default));
            free.unwrap_or(self.stripes.len() - 1) as u16
        });
        let stripe = &mut self.stripes[usize::from(place)];
        let mut shared = stripe.labels.index.lock();
        let index = Arc::make_mut(&mut shared);
        let id = SeriesId { stripe: place, row: index.insert(labels, fingerprint) as u16 };
        stripe.fingerprints.push(fingerprint);
        stripe.writers.push(StreamWriter::default());
        stripe.numbers.push(DORMANT);
        let is_full = index.len() == MAX_SERIES || index.columns().len() >= MAX_COLUMNS;
        if is_full {
            index.shrink();
            (stripe.closed, stripe.fingerprints, self.open) = (Some(shared.clone()), vec![], None);
        }
        drop(shared);
        self.closed_bytes += if is_full { stripe.memory() } else { 0 };
        let hash = |&id: &SeriesId| fingerprint_in(&self.stripes, id).map_or(0, |known| known.short());
        self.ids.insert_unique(fingerprint.short(), id, hash);
        id
    }

    /// Appends samples of series that have entered the head. Readers see all of them or none.
    pub fn commit<'a>(
        &mut self,
        samples: impl Iterator<Item = (SeriesId, &'a [(Timestamp, f64)], &'a [Extra])>,
    ) {
        let (_committing, commit) = self.head.begin_commit();
        let (mut samples, mut oldest) = (samples.peekable(), Timestamp::MAX);
        while let Some(place) = samples.peek().map(|series| series.0.stripe) {
            let KnownStripe { labels, writers, in_head, .. } = &mut self.stripes[usize::from(place)];
            let stripe = in_head.get_or_insert_with(|| {
                let stripe = Arc::new(Stripe { labels: labels.clone(), samples: Default::default() });
                self.head.stripes.lock().push(stripe.clone());
                stripe
            });
            let mut stored = stripe.samples.write();
            self.totals.sample_bytes -= stored.undo.memory();
            stored.undo.begin(commit);
            while let Some((id, floats, extras)) = samples.next_if(|series| series.0.stripe == place) {
                let writer = (&mut writers[usize::from(id.row)], &mut self.encoded);
                stored.append(id.row.into(), floats, extras, writer, &mut self.totals);
                let times = floats.iter().map(|sample| sample.0).chain(extras.iter().map(Extra::time));
                oldest = times.fold(oldest, Timestamp::min);
            }
            self.totals.sample_bytes += stored.undo.memory();
        }
        self.head.written.lock().note(commit.number, oldest);
        *self.head.totals.lock() = self.totals();
    }

    pub fn totals(&self) -> Totals {
        let open = self.open.map_or(0, |open| self.stripes[usize::from(open)].memory());
        let tables = self.ids.allocation_size() + 9 * self.carried_elsewhere.capacity();
        Totals { table_bytes: self.closed_bytes + open + tables, ..self.totals }
    }

    /// Those of this head and of the last.
    pub fn active_series(&self) -> usize {
        self.totals.series + self.carried + self.carried_elsewhere.len()
    }

    pub fn is_empty(&self) -> bool {
        self.totals.series == 0 && self.head.metadata.lock().is_empty()
    }

    pub fn for_each_labels(&self, series: impl Iterator<Item = SeriesId>, mut visit: impl FnMut(LabelsRef)) {
        let mut open = Vec::from_iter(self.stripes.iter().map(|_| None));
        for SeriesId { stripe, row } in series {
            let (reader, index) = open[usize::from(stripe)].get_or_insert_with(|| {
                let index = self.stripes[usize::from(stripe)].labels.index.lock().clone();
                (index.reader(), index)
            });
            visit(reader.read(index, LocalId::from(row)));
        }
    }

    pub fn series_in_head(&self) -> impl Iterator<Item = SeriesId> {
        let stripes = (0..).zip(&self.stripes);
        let all = stripes.flat_map(|(stripe, known)| {
            (0..known.numbers.len() as u16).map(move |row| SeriesId { stripe, row })
        });
        all.filter(|&id| self.number(id).is_some())
    }

    /// Moves on to an empty head. It forgets the stripes that are mostly dormant, or with `keeps_series` false,
    /// all. Any series of theirs that returns goes to the open stripe.
    pub fn rotate(&mut self, head: Arc<Head>, keeps_series: bool) {
        (self.head, self.totals) = (head, Totals::EMPTY);
        (self.carried, self.closed_bytes, self.carried_elsewhere) = (0, 0, HashSet::default());
        let mut has_dropped = false;
        for stripe in self.stripes.iter_mut().filter(|stripe| !stripe.numbers.is_empty()) {
            stripe
                .numbers
                .iter_mut()
                .for_each(|number| *number = if *number < CARRIED { CARRIED } else { DORMANT });
            let carried = stripe.numbers.iter().filter(|&&number| number == CARRIED).count();
            if keeps_series && 2 * carried > stripe.numbers.len() {
                stripe.writers.fill(StreamWriter::default());
                stripe.in_head = None;
                self.carried += carried;
                self.closed_bytes += if stripe.closed.is_some() { stripe.memory() } else { 0 };
            } else {
                let series = stripe.fingerprints().iter().zip(&stripe.numbers);
                self.carried_elsewhere
                    .extend(series.filter(|one| *one.1 == CARRIED).map(|one| one.0.short()));
                (*stripe, has_dropped) = (KnownStripe::default(), true);
            }
        }
        if has_dropped {
            self.open.take_if(|open| self.stripes[usize::from(*open)].numbers.is_empty());
            self.ids.retain(|id| !self.stripes[usize::from(id.stripe)].numbers.is_empty());
            let hash = |&id: &SeriesId| fingerprint_in(&self.stripes, id).map_or(0, |known| known.short());
            self.ids.shrink_to(2 * self.ids.len(), hash);
        }
    }

    /// No series of the last head counts as active any more.
    pub fn forget_carried(&mut self) {
        let numbers = self.stripes.iter_mut().flat_map(|stripe| &mut stripe.numbers);
        numbers.filter(|number| **number == CARRIED).for_each(|number| *number = DORMANT);
        (self.carried, self.carried_elsewhere) = (0, HashSet::default());
    }
}

#[cfg(test)]
mod tests {
    use luciola_model::Labels;

    use super::*;

    #[test]
    fn series_outlive_a_head_until_most_of_their_stripe_is_dormant() {
        let labels = |number: usize| Labels::from_pairs([("n", &*number.to_string())]);
        let mut writer = HeadWriter::new(Head::new(1));
        let all = Vec::from_iter((0..MAX_SERIES + 10).map(|n| writer.find_or_enter(labels(n).view())));
        let full = writer.totals().table_bytes;
        writer.rotate(Head::new(2), true);
        assert_eq!((writer.totals().table_bytes, writer.active_series()), (full, all.len()));

        let staying = MAX_SERIES - 2..MAX_SERIES + 10;
        staying.clone().for_each(|n| assert_eq!(writer.find_or_enter(labels(n).view()), all[n]));
        writer.rotate(Head::new(3), true);
        assert!(writer.totals().table_bytes < full / 100);
        let ids = Vec::from_iter(staying.clone().map(|n| writer.find_or_enter(labels(n).view())));
        assert_eq!(writer.active_series(), 12);
        let mut expected = staying.map(labels);
        writer.for_each_labels(ids.into_iter(), |found| assert_eq!(Some(found.to_labels()), expected.next()));
    }
}
