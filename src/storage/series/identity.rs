//! Tells whether a series of one index is also in another, without building its labels.

use std::ops::Range;

use luciola_model::Fingerprint;

use super::column::ABSENT;
use super::index::{LabelIndex, LocalId};
use super::order::SeriesOrder;

/// The sum of a keyed hash of each label, so a run of series with one value costs one hash. It is never stored.
/// The first three numbers add up all labels, and the last only those of the family.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Identity([u32; 4]);

impl Identity {
    pub fn of(bytes: &[u8]) -> Identity {
        Identity(bytemuck::cast(Fingerprint::of(bytes).bits()))
    }

    #[inline]
    pub fn add(&mut self, term: Identity) {
        self.0 = std::array::from_fn(|lane| self.0[lane].wrapping_add(term.0[lane]));
    }

    /// Equal for the series of one metric and pod, which are neighbours in a file. Most pods are in few files.
    #[inline]
    pub fn family(self) -> u32 {
        self.0[3]
    }

    #[inline]
    pub fn short(self) -> u32 {
        self.0[0]
    }
}

/// One for each series in `ranges`. The index must have all their labels.
pub fn identities(index: &LabelIndex, ranges: &[Range<LocalId>], order: &SeriesOrder) -> Vec<Identity> {
    let (mut all, mut label) = (vec![Identity::default(); ranges.iter().map(Range::len).sum()], vec![]);
    for column in index.columns_within(ranges) {
        let (is_of_family, mut done) = (order.is_of_family(&column.name), 0);
        label.clear();
        label.extend(column.name.bytes().chain([u8::MAX]));
        // A label such as `gpu` changes at every series, among a few values.
        let mut recent = [(ABSENT, Identity::default()); 16];
        column.runs.within(ranges, |value, run| {
            if value != ABSENT {
                let (hashed, term) = &mut recent[usize::from(value % 16)];
                if std::mem::replace(hashed, value) != value {
                    label.truncate(column.name.len() + 1);
                    label.extend_from_slice(column.text(value).as_bytes());
                    *term = Identity::of(&label);
                    term.0[3] *= u32::from(is_of_family);
                }
                all[done..][..run.len()].iter_mut().for_each(|identity| identity.add(*term));
            }
            done += run.len();
        });
    }
    all
}

#[cfg(test)]
mod tests {
    use foldhash::HashMap;
    use luciola_model::Labels;

    use super::*;
    use crate::series::index::ranges_of;

    #[test]
    fn identities_are_equal_where_labels_are_whatever_the_index() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut by_labels, mut by_identity, mut families) =
            (HashMap::default(), HashMap::default(), HashMap::default());
        for _ in 0..100 {
            let (mut index, mut all, mut values) = (LabelIndex::default(), vec![], [""; 4]);
            for _ in 0..100 {
                values[random.usize(..4)] = ["", "a", "b", "bb"][random.usize(..4)];
                all.push(Labels::from_pairs(["a", "ab", "pod", "instance"].into_iter().zip(values)));
                index.insert(all[all.len() - 1].view(), Fingerprint::default());
            }
            let some = Vec::from_iter((0..100).filter(|_| random.bool()));
            let found = identities(&index, &ranges_of(some.iter().copied()), &SeriesOrder::default());
            for (labels, identity) in some.iter().map(|&series| &all[series as usize]).zip(found) {
                assert_eq!(*by_labels.entry(labels.clone()).or_insert(identity), identity);
                assert_eq!(by_identity.entry(identity).or_insert(labels.clone()), labels);
                assert_eq!(
                    families.entry(identity.family()).or_insert(labels.clone()).get("pod"),
                    labels.get("pod")
                );
            }
        }
        assert_eq!((by_labels.len(), families.len()), (256, 4));
    }
}
