//! Holds the cache equal to an evaluation without it, while everything that can change does.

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
