//! Label sets: sorted by name, with no repeated name and no empty value.
//!
//! They are held in remote write 1.0's own encoding, so that the labels in a request can be looked up
//! without being decoded.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock};

use crate::varint;

pub const METRIC_NAME: &str = "__name__";

const LABEL_TAG: u8 = 0x0a;
const NAME_TAG: u8 = 0x0a;
const VALUE_TAG: u8 = 0x12;

/// An owned label set, cheap to clone. It orders as Prometheus orders series.
#[derive(Clone, Default, Eq)]
pub struct Labels(Arc<[u8]>);

/// A borrowed label set.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct LabelsRef<'a>(&'a [u8]);

/// Assembles label sets in a buffer that it reuses.
#[derive(Default)]
pub struct LabelsBuilder(Vec<u8>);

/// Identifies a label set inside one process. It is a 128-bit hash under a random key, and is never stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Fingerprint([u64; 2]);

impl Fingerprint {
    pub fn of(bytes: &[u8]) -> Fingerprint {
        static KEY: LazyLock<[u8; 192]> = LazyLock::new(|| {
            let random = std::hash::RandomState::new();
            std::array::from_fn(|i| random.hash_one(i) as u8)
        });
        let hash = xxhash_rust::xxh3::xxh3_128_with_secret(bytes, &*KEY);
        Fingerprint([hash as u64, (hash >> 64) as u64])
    }

    #[inline]
    pub fn bits(self) -> [u64; 2] {
        self.0
    }

    /// A ready-made hash for tables keyed by fingerprint.
    #[inline]
    pub fn short(self) -> u64 {
        self.0[0]
    }
}

impl<'a> LabelsRef<'a> {
    /// Accepts the `labels` fields of a remote write 1.0 series only if they are in canonical form:
    /// valid UTF-8, sorted, nothing empty or repeated, and the shortest encoding.
    pub fn from_encoded(bytes: &'a [u8]) -> Option<LabelsRef<'a>> {
        LabelsRef::split_encoded(bytes).and_then(|(labels, rest)| rest.is_empty().then_some(labels))
    }

    /// As `from_encoded`, for the labels at the front of a series. Also returns the fields after them.
    #[inline]
    pub fn split_encoded(bytes: &'a [u8]) -> Option<(LabelsRef<'a>, &'a [u8])> {
        let (mut rest, mut previous): (_, &[u8]) = (bytes, &[]);
        while rest.first() == Some(&LABEL_TAG) {
            let name = take_short_label(&mut rest).or_else(|| take_label(&mut rest))?;
            // Names mostly differ early, where a loop beats a call to `memcmp`.
            if name.iter().le(previous) {
                return None;
            }
            previous = name;
        }
        let labels = &bytes[..bytes.len() - rest.len()];
        (labels.is_ascii() || is_text(labels)).then_some((LabelsRef(labels), rest))
    }

    #[inline]
    pub fn encoded(self) -> &'a [u8] {
        self.0
    }

    pub fn fingerprint(self) -> Fingerprint {
        Fingerprint::of(self.0)
    }

    pub fn to_labels(self) -> Labels {
        Labels(self.0.into())
    }

    /// Names and values, in the order of the names.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = (&'a str, &'a str)> + Clone {
        let mut rest = self.0;
        std::iter::from_fn(
            #[inline(always)]
            move || {
                let mut label = skip_tag_and_take(&mut rest)?;
                let name = skip_tag_and_take(&mut label)?;
                let value = skip_tag_and_take(&mut label)?;
                // SAFETY: the bytes come from `split_encoded`, which checks both strings, or from
                // `LabelsBuilder::push`, which takes them as `&str`.
                Some(unsafe { (str::from_utf8_unchecked(name), str::from_utf8_unchecked(value)) })
            },
        )
    }

    /// Each label as a set of its own.
    #[inline]
    pub fn split(self) -> impl Iterator<Item = LabelsRef<'a>> + Clone {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let from = rest;
            skip_tag_and_take(&mut rest)?;
            Some(LabelsRef(&from[..from.len() - rest.len()]))
        })
    }

    /// The name of its first label.
    #[inline]
    pub fn name(self) -> &'a str {
        self.iter().next().map_or("", |label| label.0)
    }

    /// The value of `name`, or "" where there is none.
    #[inline]
    pub fn get(self, name: &str) -> &'a str {
        self.iter().find(|label| label.0 == name).map_or("", |label| label.1)
    }
}

#[inline]
fn skip_tag_and_take<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    input.split_off_first()?;
    varint::take_bytes(input)
}

/// The fast path of `take_label`, for a label whose three lengths each fit one byte.
#[inline(always)]
fn take_short_label<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let &[LABEL_TAG, size @ 0..0x80, NAME_TAG, name_size, ..] = *input else { return None };
    let (label, rest) = input.split_at_checked(2 + usize::from(size))?;
    let (name, value) = label.get(4..)?.split_at_checked(name_size.into())?;
    match value {
        [VALUE_TAG, size @ (1..), value @ ..] if value.len() == usize::from(*size) => *input = rest,
        _ => return None,
    }
    Some(name)
}

/// Takes one label off `input` and returns its name. `None` where it is malformed or has no value.
fn take_label<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let mut label = take_field(input, LABEL_TAG)?;
    let name = take_field(&mut label, NAME_TAG)?;
    let value = take_field(&mut label, VALUE_TAG)?;
    (label.is_empty() && !value.is_empty()).then_some(name)
}

/// Whether every name and value of well-formed labels is UTF-8.
fn is_text(mut labels: &[u8]) -> bool {
    std::iter::from_fn(|| skip_tag_and_take(&mut labels)).all(|mut label| {
        std::iter::from_fn(|| skip_tag_and_take(&mut label)).all(|text| str::from_utf8(text).is_ok())
    })
}

#[inline]
fn take_field<'a>(input: &mut &'a [u8], tag: u8) -> Option<&'a [u8]> {
    let before = *input;
    let field = skip_tag_and_take(input)?;
    let shortest = 1 + varint::size(field.len() as u64) + field.len();
    (before[0] == tag && before.len() - input.len() == shortest).then_some(field)
}

impl Labels {
    /// From pairs in any order. Empty values are dropped, and the last of a repeated name wins.
    pub fn from_pairs<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Labels {
        let mut pairs: Vec<_> = pairs.into_iter().collect();
        pairs.sort_by_key(|pair| pair.0);
        let last_of_each = pairs.chunk_by(|a, b| a.0 == b.0).filter_map(|same| same.last().copied());
        LabelsBuilder::default().build(last_of_each).to_labels()
    }

    #[inline]
    pub fn view(&self) -> LabelsRef<'_> {
        LabelsRef(&self.0)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> + Clone {
        self.view().iter()
    }

    /// The value of `name`, or "" where there is none.
    pub fn get(&self, name: &str) -> &str {
        self.view().get(name)
    }

    /// A copy with `name` set, or removed where `value` is empty.
    pub fn with(&self, name: &str, value: &str) -> Labels {
        Labels::from_pairs(self.iter().chain([(name, value)]))
    }
}

impl LabelsBuilder {
    /// Encodes `pairs`, which must be sorted by name with none repeated. Empty values are dropped.
    #[inline]
    pub fn build<'a>(&mut self, pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> LabelsRef<'_> {
        self.0.clear();
        pairs.into_iter().filter(|pair| !pair.1.is_empty()).for_each(|(name, value)| self.push(name, value));
        LabelsRef(&self.0)
    }

    /// Concatenates label sets. The names of each must all sort after those of the one before.
    #[inline]
    pub fn join<'a>(&mut self, sets: impl IntoIterator<Item = LabelsRef<'a>>) -> LabelsRef<'_> {
        self.0.clear();
        sets.into_iter().for_each(|set| self.0.extend_from_slice(set.0));
        LabelsRef(&self.0)
    }

    /// Those of `labels` whose names pass `keep`.
    #[inline]
    pub fn filter(&mut self, labels: &Labels, keep: impl Fn(&str) -> bool) -> LabelsRef<'_> {
        self.join(labels.view().split().filter(|label| keep(label.name())))
    }

    #[inline]
    fn push(&mut self, name: &str, value: &str) {
        if let size @ ..0x80 = 4 + name.len() + value.len() {
            self.0.reserve(2 + size);
            self.0.extend_from_slice(&[LABEL_TAG, size as u8, NAME_TAG, name.len() as u8]);
            self.0.extend_from_slice(name.as_bytes());
            self.0.extend_from_slice(&[VALUE_TAG, value.len() as u8]);
            return self.0.extend_from_slice(value.as_bytes());
        }
        let field_size = |text: &str| 1 + varint::size(text.len() as u64) + text.len();
        self.0.push(LABEL_TAG);
        varint::put(&mut self.0, (field_size(name) + field_size(value)) as u64);
        self.0.push(NAME_TAG);
        varint::put_bytes(&mut self.0, name.as_bytes());
        self.0.push(VALUE_TAG);
        varint::put_bytes(&mut self.0, value.as_bytes());
    }
}

/// Many label sets in one buffer.
#[derive(Default)]
pub struct LabelsList {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl LabelsList {
    #[inline]
    pub fn push(&mut self, labels: LabelsRef) {
        self.bytes.extend_from_slice(labels.0);
        self.ends.push(self.bytes.len());
    }

    pub fn reserve(&mut self, bytes: usize) {
        self.bytes.reserve(bytes);
    }

    pub fn shrink(&mut self) {
        self.bytes.shrink_to_fit();
        self.ends.shrink_to_fit();
    }

    #[inline]
    pub fn get(&self, index: usize) -> LabelsRef<'_> {
        let start = index.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        LabelsRef(&self.bytes[start..self.ends[index]])
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = LabelsRef<'_>> {
        (0..self.ends.len()).map(|index| self.get(index))
    }

    pub fn memory(&self) -> usize {
        self.bytes.len() + size_of_val(self.ends.as_slice())
    }
}

impl PartialEq for Labels {
    /// Compares the pointers first, since neighbouring series often share one copy.
    #[inline]
    fn eq(&self, other: &Labels) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0 == other.0
    }
}

impl Hash for Labels {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl Ord for Labels {
    fn cmp(&self, other: &Labels) -> Ordering {
        // The labels that end before the first differing byte are equal, and need not be taken apart.
        let ours = self.0.as_chunks::<8>().0;
        let theirs = other.0.as_chunks::<8>().0;
        let same = 8 * ours.iter().zip(theirs).take_while(|(a, b)| a == b).count();
        let (mut rest, mut skipped) = (&self.0[..], 0);
        while skip_tag_and_take(&mut rest).is_some() && self.0.len() - rest.len() <= same {
            skipped = self.0.len() - rest.len();
        }
        LabelsRef(&self.0[skipped..]).iter().cmp(LabelsRef(&other.0[skipped..]).iter())
    }
}

impl PartialOrd for Labels {
    fn partial_cmp(&self, other: &Labels) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// As Prometheus prints a label set in messages: `{a="1", "b.c"="2"}`.
impl fmt::Display for LabelsRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("{")?;
        for (i, (name, value)) in self.iter().enumerate() {
            f.write_str(if i == 0 { "" } else { ", " })?;
            let plain = name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_')
                && !name.starts_with(|c: char| c.is_ascii_digit());
            if plain { write!(f, "{name}={value:?}")? } else { write!(f, "{name:?}={value:?}")? }
        }
        f.write_str("}")
    }
}

impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.view().fmt(f)
    }
}

impl fmt::Debug for Labels {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pairs_are_sorted_and_cleaned() {
        let labels = Labels::from_pairs([("b", "1"), ("a.x", "é"), ("c", ""), ("b", "2")]);
        assert_eq!(labels.to_string(), r#"{"a.x"="é", b="2"}"#);
        assert!(LabelsRef::from_encoded(labels.view().encoded()) == Some(labels.view()));
    }

    #[test]
    fn only_the_canonical_encoding_is_accepted() {
        let a = b"\x0a\x06\x0a\x01a\x12\x011";
        let b = b"\x0a\x06\x0a\x01b\x12\x011";
        assert!(LabelsRef::from_encoded(&[&a[..], b].concat()).is_some());
        let long_length = b"\x0a\x86\x00\x0a\x01a\x12\x011".to_vec();
        let not_text = b"\x0a\x06\x0a\x01a\x12\x01\xff".to_vec();
        for bad in [[&b[..], a].concat(), [&a[..], a].concat(), a[..7].to_vec(), long_length, not_text] {
            assert!(LabelsRef::from_encoded(&bad).is_none(), "{bad:?}");
        }
    }

    #[test]
    fn a_changed_encoding_is_accepted_only_where_it_is_canonical() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut accepted = 0;
        for _ in 0..20_000 {
            let value = ["x", "é"][random.usize(..2)].repeat([1, 3, 60, 121, 122, 130][random.usize(..6)]);
            let labels = Labels::from_pairs([("a", "1"), ("ab", &value), ("b", "2")]);
            let mut bytes = labels.view().encoded().to_vec();
            assert!(LabelsRef::from_encoded(&bytes).is_some());
            let place = random.usize(..bytes.len().min(20));
            bytes[place] = [random.u8(..), bytes[place].wrapping_add(1), bytes[place].wrapping_sub(1)]
                [random.usize(..3)];
            if let Some(changed) = LabelsRef::from_encoded(&bytes) {
                assert!(changed.iter().all(|(name, value)| {
                    [name, value].iter().all(|text| str::from_utf8(text.as_bytes()).is_ok())
                }));
                assert_eq!(Labels::from_pairs(changed.iter()).view().encoded(), bytes);
                accepted += 1;
            }
        }
        assert!(accepted > 100);
    }
}
