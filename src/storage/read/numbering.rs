//! Gives each series one number, however many parts, digests and heads hold some of it.
//!
//! The origins of one source repeat no series, and most series of a long range are in one source only. So series are
//! first remembered a family at a time, and one by one only once a later source has that family too.

use std::ops::Range;

use hashbrown::HashTable;
use luciola_model::Labels;

use super::projection::{Projection, Projector};
use super::search::{Found, FoundSeries};
use super::selection::{Piece, SelectionBuilder, make_room};
use crate::series::identity::Identity;

/// The memory that a series takes beside its labels.
pub(super) const SERIES_BYTES: usize = 64;
/// The memory taken for each part or head that holds some of a series.
const PIECE_BYTES: usize = 20;

#[derive(Default)]
pub(super) struct Numbered {
    pub labels: Vec<Labels>,
    pub selection: SelectionBuilder,
    identities: Vec<Identity>,
    /// The part, digest or head of the last origin, and the series that were new in it.
    source: usize,
    of_source: Vec<Family>,
    /// Those of earlier sources. A family's series move on to `numbers` when it comes again.
    families: HashTable<Family>,
    numbers: HashTable<Slot>,
}

/// Neighbouring series of one family.
struct Family {
    hash: u32,
    series: Range<u32>,
}

struct Slot {
    number: u32,
    /// Part of the series' identity, so that the table can grow without looking any up.
    hash: u32,
}

impl Numbered {
    pub fn add<E>(
        &mut self,
        found: Found,
        projection: &Projection,
        spend: &mut impl FnMut(usize) -> Result<(), E>,
    ) -> Result<(), E> {
        let excerpt = found.origin.excerpt(found.series.iter().map(|series| series.id));
        let is_excerpt = excerpt.is_some();
        spend(excerpt.as_ref().unwrap_or(&found.origin).memory() + found.series.len() * PIECE_BYTES)?;
        let origin = self.selection.add_origin(excerpt.unwrap_or_else(|| found.origin.clone()));
        let mut projector = Projector::new(&found.index, projection, found.workspace);
        if std::mem::replace(&mut self.source, found.origin.source()) != self.source {
            self.families.reserve(self.of_source.len(), |family| widened(family.hash));
            for family in self.of_source.drain(..) {
                self.families.insert_unique(widened(family.hash), family, |family| widened(family.hash));
            }
        }
        make_room(&mut self.labels, found.series.len());
        make_room(&mut self.identities, found.series.len());
        self.selection.make_room(found.series.len());
        let (mut next, mut last_family) = (0, None);
        for (place, &FoundSeries { id: series, weight, identity }) in (0..).zip(&found.series) {
            // Origins keep their series in one order, so a known one mostly follows the one before.
            let known = match self.identities.get(next as usize) == Some(&identity) {
                true => Some(next),
                false => self.look_up(identity, &mut last_family),
            };
            let number = match known {
                Some(number) => number,
                None => {
                    let (labels, bytes) = projector.labels(series);
                    spend(SERIES_BYTES + bytes)?;
                    self.push(labels, identity)
                }
            };
            self.selection.add(
                number,
                Piece { origin, series: if is_excerpt { place } else { series } },
                weight,
            );
            next = number + 1;
        }
        Ok(())
    }

    /// `last` keeps the family that was looked up before, and whether an earlier source has it.
    #[inline]
    fn look_up(&mut self, identity: Identity, last: &mut Option<(u32, bool)>) -> Option<u32> {
        let family = identity.family();
        last.take_if(|last| last.0 != family);
        if !last.get_or_insert_with(|| (family, self.unfold(family))).1 {
            return None;
        }
        let is_same =
            |slot: &Slot| slot.hash == identity.short() && self.identities[slot.number as usize] == identity;
        self.numbers.find(widened(identity.short()), is_same).map(|slot| slot.number)
    }

    /// Enters the series that earlier sources have of a family in `numbers`. False if they have none.
    fn unfold(&mut self, hash: u32) -> bool {
        let mut is_known = false;
        while let Ok(entry) = self.families.find_entry(widened(hash), |family| family.hash == hash) {
            is_known = true;
            for number in entry.remove().0.series {
                let hash = self.identities[number as usize].short();
                self.numbers.insert_unique(widened(hash), Slot { number, hash }, |slot| widened(slot.hash));
            }
        }
        if is_known {
            self.families
                .insert_unique(widened(hash), Family { hash, series: 0..0 }, |family| widened(family.hash));
        }
        is_known
    }

    #[inline]
    fn push(&mut self, labels: Labels, identity: Identity) -> u32 {
        let number = self.labels.len() as u32;
        self.labels.push(labels);
        self.identities.push(identity);
        match self.of_source.last_mut() {
            Some(last) if last.hash == identity.family() => last.series.end += 1,
            _ => self.of_source.push(Family { hash: identity.family(), series: number..number + 1 }),
        }
        number
    }
}

/// The table takes its tags from a hash's high bits, and its places from the low ones.
fn widened(part: u32) -> u64 {
    u64::from(part) << 32 | u64::from(part)
}
