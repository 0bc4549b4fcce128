//! When series report at all. It reads them in the order of the files, and from summaries where it can.

use std::sync::Arc;

use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use luciola_model::{Interval, TimeRange};
use luciola_sql::extension::{Buffers, LOOKBACK, Piece, external, stands_for};
use luciola_storage::Statistic::{self, FirstAge, LastAge, LastGap, LongestGap};
use luciola_storage::{Scan, Summaries, SummaryPlan, SummaryScan};
use tokio::task::JoinSet;

use crate::reader::{Reader, Selected};
use crate::readings;
use crate::spans::{Span, Spans};

const STATISTICS: [Statistic; 4] = [FirstAge, LastAge, LongestGap, LastGap];

/// For each of the selection's series up to the last of `wanted`, which are in order: when it reports within
/// the selection's span. The others get no spans.
pub async fn presence(reader: &Reader, selected: &Selected, wanted: &[u32]) -> Result<Vec<Spans>> {
    let range = Reader::range_for(selected.span);
    let plan = SummaryPlan::new(&selected.selection, range, &STATISTICS, std::iter::empty()).map(Arc::new);
    let mut tasks = JoinSet::new();
    for series in wanted.chunks(wanted.len().div_ceil(reader.threads).max(1)) {
        tasks.spawn(read(reader.clone(), selected.clone(), plan.clone(), series.to_vec()));
    }
    let mut all = vec![Spans::default(); wanted.last().map_or(0, |&last| last as usize + 1)];
    while let Some(done) = tasks.join_next().await {
        for (series, spans) in done.map_err(|error| exec_datafusion_err!("a scan failed: {error}"))?? {
            all[series as usize] = spans;
        }
    }
    Ok(all)
}

async fn read(
    reader: Reader,
    Selected { selection, span, .. }: Selected,
    plan: Option<Arc<SummaryPlan>>,
    series: Vec<u32>,
) -> Result<Vec<(u32, Spans)>> {
    let mut found = Vec::with_capacity(series.len());
    let mut keep = async |series, spans: Spans, read| {
        reader.samples_read.iter().for_each(|all| all.add(read));
        found.push((series, spans));
        tokio::task::consume_budget().await;
    };
    let scan = match plan {
        None => Scan::new(selection, series),
        Some(plan) => {
            let mut scan = SummaryScan::new(plan, series.into_iter());
            while let Some((series, summaries)) = scan.next().await.map_err(external)? {
                match of_summaries(summaries) {
                    Some(spans) => keep(series, spans.within(span), summaries.ends.len()).await,
                    None => scan.put_off(series),
                }
            }
            scan.rest().1
        }
    };
    let (mut scan, mut buffers) = (scan.with_floats(false), Buffers::default());
    while let Some((series, data)) = scan.next().await.map_err(external)? {
        let (count, piece) = (data.times.len(), Piece { series, window: span.range(), scale: 1.0 });
        let spans = readings::presence(&mut buffers.open(data, piece, TimeRange::ALL));
        keep(series, spans, count).await;
    }
    Ok(found)
}

/// `None` where the series pauses or ends between two samples of one summary.
fn of_summaries(summaries: &Summaries) -> Option<Spans> {
    let time = |age: Statistic, place: usize| summaries.ends[place] - Interval(summaries[age][place] as i64);
    let (mut found, mut stale) = (Vec::<Span>::new(), &summaries.stale[..]);
    for place in 0..summaries.ends.len() {
        let (first, last) = (time(FirstAge, place), time(LastAge, place));
        stale = &stale[stale.partition_point(|&marker| marker < first)..];
        if summaries[LongestGap][place] > LOOKBACK.0 as f64
            || stale.first().is_some_and(|&marker| marker < last)
        {
            return None;
        }
        let following = (place + 1 < summaries.ends.len()).then(|| time(FirstAge, place + 1));
        let next = following.iter().chain(stale.first()).min().map(|&next| next - last);
        let previous = match first < last {
            true => Some(Interval(summaries[LastGap][place] as i64)),
            false => place.checked_sub(1).map(|before| last - time(LastAge, before)),
        };
        let end = last + stands_for(next, previous);
        match found.last_mut() {
            Some(open) if open.end == first => open.end = end,
            _ => found.push(Span::new(first, end)),
        }
    }
    Some(Spans::from_iter(found))
}

#[cfg(test)]
mod tests {
    use luciola_model::{Day, Labels, STALE, Timestamp, WorkspaceId, WriteBatch};
    use luciola_storage::{Projection, Source, Store, StoreOptions, Streams};

    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    async fn summaries_give_the_presence_of_the_samples() {
        let (mut random, folder) = (fastrand::Rng::with_seed(1), tempfile::TempDir::new().unwrap());
        let store = Store::open(StoreOptions::new(folder.path())).await.unwrap();
        let (workspace, mut batch) =
            (store.workspace(&WorkspaceId::default()).unwrap(), WriteBatch::default());
        let midnight = Day(Day(Timestamp::now().day().0 - 70).first_of_month().0 + 1).range().min;
        for number in 0..300 {
            batch.begin_series(Labels::from_pairs([("__name__", "m"), ("n", &*number.to_string())]).view());
            let mut time = midnight - Interval::MINUTE.times(random.i64(0..240));
            for _ in 0..random.usize(60..200) {
                batch.push_float(time, if random.u8(..150) == 0 { STALE } else { 1.0 });
                let pause = Interval::SECOND.times([300, 301, 4000][random.usize(..3)]);
                time = time
                    + if random.u8(..60) == 0 {
                        pause
                    } else {
                        Interval::SECOND.times(30 * random.i64(1..5))
                    };
            }
            batch.push_float(time, if random.bool() { STALE } else { 1.0 });
        }
        workspace.write(batch).await.unwrap();
        workspace.compact().await.unwrap();

        let snapshot = workspace.snapshot().await.unwrap();
        let (_, selection) =
            snapshot.select(&[], TimeRange::ALL, Streams::Samples, &Projection::All).await.unwrap();
        let selection = Arc::new(selection);
        let plan = SummaryPlan::new(&selection, TimeRange::ALL, &STATISTICS, std::iter::empty()).unwrap();
        let (mut scan, mut answered) = (SummaryScan::new(Arc::new(plan), 0..300), 0);
        while let Some((series, summaries)) = scan.next().await.unwrap() {
            let Some(spans) = of_summaries(summaries) else { continue };
            let mut raw = Scan::new(selection.clone(), [series]);
            let piece = Piece { series, window: TimeRange::ALL, scale: 1.0 };
            let (data, mut buffers) = (raw.next().await.unwrap().unwrap().1, Buffers::default());
            assert_eq!(spans, readings::presence(&mut buffers.open(data, piece, TimeRange::ALL)), "{series}");
            answered += 1;
        }
        assert!((50..250).contains(&answered), "{answered}");
    }
}
