//! Holds the cache equal to an evaluation without it, while everything that can change does.

use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;
use luciola_execution::Executor;
use luciola_model::{Interval, Labels, Matcher, TimeRange, Timestamp, WorkspaceId, WriteBatch};
use luciola_storage::{Period, Scope, Snapshot, Source, Workspace, WorkspaceSettings};
use tempfile::TempDir;

use super::ResultCache;
use crate::generated::{SCRAPES, START, ask, assert_alike, expression, open, scrapes};
use crate::{Engine, EngineOptions, Evaluation, Query};

fn engine() -> Engine {
    let mut engine = Engine::new(EngineOptions::default(), Executor::start(Default::default()).unwrap());
    let mut cache = ResultCache::new(1 << 24);
    cache.keeps_small_queries = true;
    engine.cache = Arc::new(cache);
    engine
}

fn time_of(tick: i64) -> Timestamp {
    Timestamp(START + tick * 15_000)
}

fn over(text: &str, first: i64, last: i64, uses_cache: bool) -> Query {
    let evaluation = Evaluation::Range { start: time_of(first), end: time_of(last), step: Interval::MINUTE };
    Query { uses_cache, ..Query::new(text, evaluation) }
}

fn late_sample(metric: &str, time: Timestamp) -> WriteBatch {
    let mut batch = WriteBatch::default();
    batch.begin_series(
        Labels::from_pairs([("__name__", metric), ("node", "1"), ("gpu", "0"), ("pod", "0")]).view(),
    );
    batch.push_float(time, 77.0);
    batch
}

#[tokio::test(flavor = "multi_thread")]
async fn no_change_leaves_a_stale_step() {
    let (engine, mut reused) = (engine(), 0);
    for seed in 0..6 {
        let (folder, rng) = (TempDir::new().unwrap(), &mut Rng::with_seed(seed));
        let (store, workspace) = open(&folder).await;
        let mut texts = Vec::from_iter((0..12).map(|_| expression(rng, 2)));
        texts.extend(["rate(a[1m])", "sum(d offset -3m)", "rate({__name__=~'a|b'}[20s])"].map(String::from));
        let mut now = SCRAPES / 2;
        workspace.write(scrapes(0..now)).await.unwrap();
        workspace.flush().await.unwrap();
        for round in 0..16 {
            let (past, metric) =
                (time_of(rng.i64(0..now)) + Interval(7), ["a", "b", "c_total", "d"][rng.usize(..4)]);
            match rng.u8(..8) {
                0 => workspace.write(late_sample(metric, past)).await.unwrap(),
                1 => {
                    workspace.write(late_sample(metric, past)).await.unwrap();
                    workspace.flush().await.unwrap();
                }
                2 => {
                    let range = TimeRange::new(past, past + Interval::MINUTE.times(3));
                    workspace.delete(&[vec![Matcher::equal("node", "2")]], range).await.unwrap();
                }
                3 => {
                    for removal in store
                        .removals_of(workspace.id())
                        .await
                        .unwrap()
                        .iter()
                        .filter(|one| !one.selectors.is_empty())
                    {
                        store.restore(workspace.id(), removal.id).await.unwrap();
                    }
                }
                4 => workspace.compact().await.unwrap(),
                5 => workspace.flush().await.unwrap(),
                _ => {
                    workspace.write(scrapes(now..now + 6)).await.unwrap();
                    now += 6;
                }
            }
            let first = 4 * rng.i64(0..8);
            for text in &texts {
                let right = ask(&engine, workspace.clone(), over(text, first, now, false)).await;
                let found = ask(&engine, workspace.clone(), over(text, first, now, true)).await;
                assert_alike(&right, &found, &format!("seed {seed}, round {round}: {text}"));
                reused += found.map_or(0, |found| found.2);
            }
        }
    }
    assert!(reused > 3000, "{reused} steps came from the cache");
}

#[tokio::test(flavor = "multi_thread")]
async fn steps_in_the_head_are_kept_until_a_write_reaches_them() {
    let (engine, folder) = (engine(), TempDir::new().unwrap());
    let (_store, workspace) = open(&folder).await;
    let cached_steps = async || {
        let query = |uses_cache| over("sum(count_over_time(b[1m]))", 0, 160, uses_cache);
        let found = ask(&engine, workspace.clone(), query(true)).await;
        assert_alike(&ask(&engine, workspace.clone(), query(false)).await, &found, "the head");
        found.unwrap().2
    };
    workspace.write(scrapes(0..120)).await.unwrap();
    assert_eq!([cached_steps().await, cached_steps().await], [0, 41]);
    workspace.write(scrapes(120..140)).await.unwrap();
    assert!((30..36).contains(&cached_steps().await));
    // Only the first of these two commits is late.
    workspace.write(late_sample("b", time_of(40) + Interval(7))).await.unwrap();
    workspace.write(scrapes(140..160)).await.unwrap();
    assert!((8..12).contains(&cached_steps().await));
}

/// Five hours within one day, with gaps, and with a metric for each way of storing numbers.
fn long_series(rng: &mut Rng, ticks: Range<i64>) -> WriteBatch {
    let mut batch = WriteBatch::default();
    for (metric, node) in ["a", "b", "c_total", "d"].into_iter().flat_map(|m| ["0", "1", "2"].map(|n| (m, n)))
    {
        batch.begin_series(
            Labels::from_pairs([("__name__", metric), ("node", node), ("gpu", "0"), ("pod", "0")]).view(),
        );
        for tick in ticks.clone().filter(|tick| node != "0" || tick % 50 < 30) {
            let value = match metric {
                "a" => f64::from(rng.u8(..100)) * f64::from(node != "2"),
                "b" => f64::from(rng.u16(..)) / 100.0,
                "c_total" => (tick * 10_000_000_000 + rng.i64(0..999)) as f64,
                _ => rng.f64(),
            };
            batch.push_float(time_of(tick) + Interval(rng.i64(0..3)), value);
        }
    }
    batch
}

#[tokio::test(flavor = "multi_thread")]
async fn refreshes_at_the_end_of_long_chunks_are_right() {
    for seed in 0..4 {
        let (engine, folder, rng) = (engine(), TempDir::new().unwrap(), &mut Rng::with_seed(seed));
        let (_store, workspace) = open(&folder).await;
        workspace.write(long_series(rng, 200..1400)).await.unwrap();
        workspace.flush().await.unwrap();
        let mut texts = Vec::from_iter((0..12).map(|_| expression(rng, 1)));
        texts.extend(["a", "b", "rate(c_total[1m])", "sum_over_time(d[20s])"].map(String::from));
        for now in (1300..1440).step_by(8) {
            let past = time_of(now - rng.i64(0..20)) + Interval(7);
            match rng.u8(..8) {
                0 => workspace.write(late_sample(["a", "b", "d"][rng.usize(..3)], past)).await.unwrap(),
                1 => {
                    let range = TimeRange::new(past, past + Interval::MINUTE);
                    workspace.delete(&[vec![Matcher::equal("node", "1")]], range).await.unwrap();
                }
                2 => workspace.compact().await.unwrap(),
                _ => {}
            }
            rng.shuffle(&mut texts);
            for text in &texts {
                let right = ask(&engine, workspace.clone(), over(text, 1200, now, false)).await;
                let found = ask(&engine, workspace.clone(), over(text, 1200, now, true)).await;
                assert_alike(&right, &found, &format!("seed {seed}, tick {now}: {text}"));
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn later_refreshes_read_no_values_from_files() {
    let (engine, folder) = (engine(), TempDir::new().unwrap());
    let (_store, workspace) = open(&folder).await;
    workspace.write(long_series(&mut Rng::with_seed(1), 200..1400)).await.unwrap();
    workspace.flush().await.unwrap();
    let bytes_read = async |now, uses_cache| {
        engine.query(workspace.clone(), over("d", 1200, now, uses_cache)).await.unwrap().stats.bytes_read
    };
    let opened = bytes_read(1360, true).await;
    assert_eq!([bytes_read(1368, true).await, bytes_read(1376, false).await], [opened; 2]);
    // What is left is the clocks.
    assert!(bytes_read(1376, true).await < opened / 2);
}

struct OneNode(Arc<Workspace>, &'static str);

#[async_trait::async_trait]
impl Source for OneNode {
    async fn snapshot(&self) -> luciola_storage::Result<Snapshot> {
        Ok(self
            .0
            .snapshot()
            .await?
            .scoped(Scope { selectors: vec![vec![Matcher::equal("node", self.1)]], teams: None }))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_reader_gets_the_entry_of_another_nor_samples_past_their_retention() {
    let (engine, folder) = (engine(), TempDir::new().unwrap());
    let (store, whole) = open(&folder).await;
    let other = store.create(&WorkspaceId::new("other").unwrap(), None).await.unwrap();
    for (workspace, ticks) in [(&whole, 0..SCRAPES), (&other, 0..50)] {
        workspace.write(scrapes(ticks)).await.unwrap();
        workspace.flush().await.unwrap();
    }
    let of_node = |node| Arc::new(OneNode(whole.clone(), node));
    let sources: [Arc<dyn Source>; 4] = [whole.clone(), other, of_node("1"), of_node("2")];
    let query = |uses_cache| over("sum(b)", 0, 200, uses_cache);
    for cached in [0, 51] {
        for source in &sources {
            let found = ask(&engine, source.clone(), query(true)).await;
            assert_alike(&ask(&engine, source.clone(), query(false)).await, &found, "a reader");
            assert_eq!(found.unwrap().2, cached);
        }
    }
    for (retention, points) in [(Some(Period(Interval::DAY)), 0), (None, 50)] {
        whole.configure(move |old| WorkspaceSettings { retention, ..old.clone() }).await.unwrap();
        assert!(
            (points..=points + 1).contains(&ask(&engine, whole.clone(), query(true)).await.unwrap().0.len())
        );
    }
}
