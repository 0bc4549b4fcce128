//! One node's share of a query's series: a range of the series order, so that it is a few
//! contiguous reads of each file.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{Labels, LabelsBuilder, METRIC_NAME, Matcher, TimeRange};
use crate::storage::catalog::Contents;
use crate::storage::index::{LabelIndex, LocalId};
use crate::storage::order::SeriesOrder;
use crate::storage::selection::Origin;
use crate::storage::snapshot::{Found, Snapshot};
use crate::storage::{Result, Streams};

/// Shards are balanced on this many days of a read, and this many points of each index.
const SAMPLED_DAYS: usize = 4;
const POINTS: usize = 48;
/// Sorts after every key, as no key holds this byte.
const END: u8 = 0xff;

/// The ranges of keys that it leaves to others. Each includes its start but not its end.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Shard([(Vec<u8>, Vec<u8>); 2]);

impl Shard {
    /// `series` are in the order of their keys, as those of a part are.
    pub(in crate::storage) fn retain_sorted(
        &self,
        order: &SeriesOrder,
        index: &LabelIndex,
        series: &mut Vec<LocalId>,
    ) {
        let mut builder = LabelsBuilder::default();
        for (from, to) in &self.0 {
            let [from, to] =
                [from, to].map(|end| series.partition_point(|&s| key(order, index, s, &mut builder) < *end));
            series.drain(from..to.max(from));
        }
    }

    pub(in crate::storage) fn retain(
        &self,
        order: &SeriesOrder,
        index: &LabelIndex,
        series: &mut Vec<LocalId>,
    ) {
        let mut builder = LabelsBuilder::default();
        series.retain(|&series| {
            let key = key(order, index, series, &mut builder);
            !self.0.iter().any(|(from, to)| *from <= key && key < *to)
        });
    }
}

fn key(order: &SeriesOrder, index: &LabelIndex, series: LocalId, builder: &mut LabelsBuilder) -> Vec<u8> {
    order.key(index.labels(index.pairs_of(series), builder))
}

impl Snapshot {
    /// Sees only the series of `shard`.
    pub fn within(mut self, shard: Shard) -> Snapshot {
        self.reach.shard = Some(Arc::new(shard));
        self
    }

    /// Roughly how many samples a read goes through, and `count` shards of about equal work. Every
    /// series is in exactly one, but with `metric` given, those of other metrics are in all.
    pub async fn split(
        &self,
        selectors: &[Vec<Matcher>],
        range: TimeRange,
        metric: Option<&str>,
        count: usize,
    ) -> Result<(u64, Vec<Shard>)> {
        let order = &self.contents.order;
        let parts = self.contents.parts.iter().filter(|part| part.range.overlaps(range));
        let days: BTreeSet<_> = parts.clone().map(|part| part.day).collect();
        let stride = days.len().div_ceil(SAMPLED_DAYS).max(1);
        let sampled: Vec<_> = days.into_iter().skip(stride / 2).step_by(stride).collect();
        let parts = parts.filter(|part| sampled.contains(&part.day)).cloned().collect();
        let contents = Arc::new(Contents { parts, order: order.clone(), ..Contents::default() });

        let (mut points, mut builder) = (vec![], LabelsBuilder::default());
        let note = |Found { origin, index, series, .. }: Found| {
            // This node's head stands for every node's.
            let is_head = matches!(origin, Origin::Head(_));
            let scale = if is_head { count } else { stride } as u64;
            for run in series.chunks(series.len().div_ceil(POINTS).max(1)) {
                let weight = run.iter().map(|series| series.1).sum::<u64>() * scale;
                points.push((key(order, index, run[run.len() / 2].0, &mut builder), weight));
            }
        };
        let sample = Snapshot { contents, reach: Default::default(), ..self.clone() };
        sample.find(selectors, range, Streams::Samples, note).await?;
        points.sort_unstable();

        let (start, end) = metric.map_or((vec![], vec![END]), |metric| {
            let mut start = order.key(Labels::from_pairs([(METRIC_NAME, metric)]).view());
            start.truncate(metric.len() + 1);
            (start.clone(), [start, vec![END]].concat())
        });
        let (total, mut done) = (points.iter().map(|point| point.1).sum::<u64>(), 0);
        let mut borders = vec![start.clone()];
        for (key, weight) in points {
            done += weight;
            while borders.len() < count && done * count as u64 >= total * borders.len() as u64 {
                borders.push(key.clone().clamp(start.clone(), end.clone()));
            }
        }
        borders.resize(count + 1, end.clone());
        let shard = |own: &[Vec<u8>]| Shard([(start.clone(), own[0].clone()), (own[1].clone(), end.clone())]);
        Ok((total, borders.windows(2).map(shard).collect()))
    }
}
