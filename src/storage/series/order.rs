//! The one order of series that holds in every file, so that files merge as streams.

use luciola_model::{LabelsRef, METRIC_NAME};
use serde::{Deserialize, Serialize};

/// Series sort by metric, then by the values of these labels, then by their other labels.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SeriesOrder(Vec<String>);

impl Default for SeriesOrder {
    /// The workload first, so that one job is a few contiguous reads; then the scrape target, so
    /// that series with one clock are neighbours.
    fn default() -> SeriesOrder {
        let workload = ["training_job", "hpc_job", "job_id", "exported_namespace", "exported_pod"];
        SeriesOrder(workload.into_iter().chain(["namespace", "pod", "instance"]).map(String::from).collect())
    }
}

impl SeriesOrder {
    /// The label that comes first after the metric.
    pub fn workload_label(&self) -> Option<&str> {
        self.0.first().map(String::as_str)
    }

    /// Whether the label is the metric, or one that leads the order. The last of those, the target, does not count.
    pub fn is_of_family(&self, name: &str) -> bool {
        name == METRIC_NAME || self.0.iter().rev().skip(1).any(|leader| leader == name)
    }

    /// The start of a key that all series of its metric and workload share.
    pub fn workload_of(key: &[u8]) -> &[u8] {
        &key[..memchr::memchr_iter(0, key).nth(1).map_or(key.len(), |end| end + 1)]
    }

    /// Bytes that compare as the series do.
    pub fn key(&self, labels: LabelsRef) -> Vec<u8> {
        let mut key = Vec::with_capacity(labels.encoded().len() + self.0.len() + 1);
        let mut leading = vec![""; 1 + self.0.len()];
        let push = |key: &mut Vec<u8>, text: &str| {
            key.extend_from_slice(text.as_bytes());
            key.push(u8::MAX);
        };
        for (name, value) in labels.iter() {
            // The first byte spares most calls of `memcmp`.
            let is_named = |leader: &str| leader.bytes().next() == name.bytes().next() && leader == name;
            match self.0.iter().position(|leader| is_named(leader)) {
                Some(place) => leading[1 + place] = value,
                None if is_named(METRIC_NAME) => leading[0] = value,
                None => [name, value].into_iter().for_each(|text| push(&mut key, text)),
            }
        }
        let rest = key.len();
        leading.into_iter().for_each(|text| push(&mut key, text));
        key.rotate_left(rest);
        // UTF-8 has no 0xff, so adding one makes zero the end of each text.
        key.iter_mut().for_each(|byte| *byte = byte.wrapping_add(1));
        key
    }
}

/// A place in the order: a series' key, or the start of one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Key(pub Vec<u8>);

impl Key {
    /// The shortest key that is after `before`, and not after `after`.
    pub fn between(before: &[u8], after: &[u8]) -> Key {
        let same = before.iter().zip(after).take_while(|(a, b)| a == b).count();
        Key(after[..after.len().min(same + 1)].to_vec())
    }
}

impl From<Key> for String {
    fn from(key: Key) -> String {
        hex::encode(key.0)
    }
}

impl TryFrom<String> for Key {
    type Error = hex::FromHexError;

    fn try_from(text: String) -> Result<Key, Self::Error> {
        hex::decode(text).map(Key)
    }
}

/// It includes `from`, but not `to`. The default is the whole order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KeyRange {
    pub from: Key,
    pub to: Option<Key>,
}

impl KeyRange {
    pub fn is_all(&self) -> bool {
        *self == KeyRange::default()
    }

    pub fn ends_after(&self, key: &[u8]) -> bool {
        self.to.as_ref().is_none_or(|to| key < &to.0[..])
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        &self.from.0[..] <= key && self.ends_after(key)
    }

    pub fn overlaps(&self, other: &KeyRange) -> bool {
        self.ends_after(&other.from.0) && other.ends_after(&self.from.0)
    }

    /// The whole order, cut at each of `borders`.
    pub fn cut_at(borders: impl IntoIterator<Item = Key>) -> Vec<KeyRange> {
        let starts = std::collections::BTreeSet::from_iter(borders.into_iter().chain([Key::default()]));
        let ends = starts.iter().skip(1).cloned().map(Some).chain([None]);
        starts.iter().cloned().zip(ends).map(|(from, to)| KeyRange { from, to }).collect()
    }

    /// Cuts the order into about `count` ranges of equal weight. Each point has the weight of the series
    /// from its key on, up to the next point of the same file.
    pub fn balanced(mut points: Vec<(Key, u64)>, count: u64) -> Vec<KeyRange> {
        points.sort_unstable();
        let share = points.iter().map(|point| point.1).sum::<u64>().div_ceil(count.max(1)).max(1);
        let (mut borders, mut done) = (vec![], 0);
        for (key, weight) in points {
            if done >= share * (borders.len() as u64 + 1) {
                borders.push(key);
            }
            done += weight;
        }
        KeyRange::cut_at(borders)
    }
}
