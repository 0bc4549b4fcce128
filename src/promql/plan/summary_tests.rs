//! Holds answers from summaries equal to those of the plain evaluator, through all that can happen to a store.

use fastrand::Rng;
use luciola_execution::{Executor, ExecutorOptions};
use luciola_model::histogram::testing::exponential;
use luciola_model::{Day, Extra, Interval, Labels, Matcher, STALE, TimeRange, Timestamp, WriteBatch};
use luciola_storage::{Period, WorkspaceSettings};
use tempfile::TempDir;

use crate::exec::Shortcuts;
use crate::generated::{ask, assert_alike, open};
use crate::{Engine, EngineOptions, Evaluation, Query};

const DAYS: i64 = 6;
const KINDS: [&str; 9] =
    ["whole", "decimal", "counter", "double", "signed", "mixed", "negative", "steady", "odd"];
const FUNCTIONS: [&str; 14] = [
    "sum_over_time",
    "avg_over_time",
    "count_over_time",
    "present_over_time",
    "absent_over_time",
    "min_over_time",
    "max_over_time",
    "first_over_time",
    "last_over_time",
    "stddev_over_time",
    "stdvar_over_time",
    "rate",
    "increase",
    "delta",
];

/// Three days of one month and three of the next, both of which are over.
fn start() -> Timestamp {
    Day(Day(Timestamp::now().day().0 - 40).first_of_month().0 - DAYS / 2).range().min
}

/// Some series are scraped on the hour, some end, and some pause for hours.
fn samples(rng: &mut Rng, times: impl Iterator<Item = Timestamp> + Clone, share: u8) -> WriteBatch {
    let mut batch = WriteBatch::default();
    for (kind, number) in KINDS.into_iter().flat_map(|kind| (0..4).map(move |number| (kind, number))) {
        if rng.u8(..100) >= share {
            continue;
        }
        batch.begin_series(Labels::from_pairs([("__name__", kind), ("n", &*number.to_string())]).view());
        for time in times.clone() {
            let hour = (time - start()).0 / Interval::HOUR.0;
            let time = time + Interval(number * 7001 + rng.i64(0..20) / 19 * number);
            let value = match kind {
                _ if rng.u8(..40) == 0 || (number == 2 && hour % 50 > 20) || (number == 3 && hour > 30) => {
                    continue;
                }
                _ if rng.u16(..300) == 0 => STALE,
                "whole" => rng.u8(..101).into(),
                "decimal" => f64::from(rng.u32(..500_000)) / 1000.0,
                "counter" => (time.0 % 130_000_000 * 1000 + rng.i64(0..999)) as f64,
                "double" => rng.f64(),
                "signed" => rng.i8(-3..=3).into(),
                "mixed" => {
                    f64::from(rng.i8(-3..=3)) / 10.0
                        + if number == 0 { 0.3 * (hour / 72 * 2 - 1) as f64 } else { 0.0 }
                }
                "negative" => -1.0 - rng.f64(),
                "steady" => 0.1,
                _ if hour == 100 && number == 0 => f64::NAN,
                _ if hour == 10 && number == 1 => {
                    batch.push_extra(Extra::Histogram(time, Box::new(exponential(0, 0, &[1.0]))));
                    continue;
                }
                _ => 1.0,
            };
            batch.push_float(time, value);
        }
    }
    batch
}

fn question(rng: &mut Rng) -> Query {
    let mut length = |hours: &[i64]| {
        let cut = if rng.u8(..8) == 0 { Interval::MINUTE.times(17) } else { Interval(0) };
        Interval::HOUR.times(hours[rng.usize(..hours.len())]) + cut
    };
    let (range, step, from) =
        (length(&[1, 2, 6, 24, 130]), length(&[1, 2, 6, 24]), start() + length(&[0, 5, 24, 72, 140]));
    let selector = KINDS[rng.usize(..KINDS.len())];
    let shift = ["", "", " offset 3h", " @ end()"][rng.usize(..4)];
    let text = match rng.u8(..8) {
        0 => format!("{selector}{shift}"),
        1 => format!("timestamp({selector}{shift})"),
        _ => format!("{}({selector}[{}s]{shift})", FUNCTIONS[rng.usize(..FUNCTIONS.len())], range.seconds()),
    };
    let steps = [0, 2, 30, 150][rng.usize(..4)];
    let lookback = (rng.u8(..4) == 0).then_some(Interval::MINUTE.times(200));
    Query {
        lookback,
        ..Query::new(text, Evaluation::Range { start: from, end: from + step.times(steps), step })
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn summaries_change_no_answer() {
    let executor = Executor::start(ExecutorOptions { threads: 3, ..ExecutorOptions::default() }).unwrap();
    let [mut plain, mut fast] = [(); 2].map(|()| Engine::new(EngineOptions::default(), executor.clone()));
    plain.shortcuts = Shortcuts { kernels: false, summaries: false, sharing: false, ..Shortcuts::ALL };
    fast.shortcuts = Shortcuts { work_per_partition: 1, ..Shortcuts::ALL };
    let (mut asked, mut read_less) = (0, 0);
    for seed in 0..3 {
        let (rng, folder) = (&mut Rng::with_seed(seed), TempDir::new().unwrap());
        let (mut store, mut workspace) = open(&folder).await;
        let scrapes = (0..DAYS * 360).map(|scrape| start() + Interval::MINUTE.times(4 * scrape));
        workspace.write(samples(rng, scrapes.clone(), 100)).await.unwrap();
        workspace.compact().await.unwrap();
        for event in 0..10 {
            for _ in 0..60 {
                let query = question(rng);
                let case = format!("seed {seed}, event {event}: {query:?}");
                let right = ask(&plain, workspace.clone(), query.clone()).await;
                assert_alike(&right, &ask(&fast, workspace.clone(), query.clone()).await, &case);
                let read = async |engine: &Engine| {
                    engine.query(workspace.clone(), query.clone()).await.unwrap().stats.samples
                };
                (asked, read_less) =
                    (asked + 1, read_less + usize::from(read(&fast).await < read(&plain).await));
            }
            let some = scrapes.clone().skip(rng.usize(..DAYS as usize * 360)).take(rng.usize(1..40));
            match rng.u8(..8) {
                0..3 => workspace.write(samples(rng, some, 50)).await.unwrap(),
                3 => workspace.flush().await.unwrap(),
                4 => workspace.compact().await.unwrap(),
                5 => {
                    let range =
                        some.fold(TimeRange::EMPTY, |all, time| all.union(TimeRange::new(time, time)));
                    workspace.delete(&[vec![Matcher::equal("n", "1")]], range).await.unwrap();
                }
                6 => {
                    // The cut falls between two scrapes, so that it does not pass one while the test runs.
                    let kept = |hours| {
                        Period(
                            Timestamp::now()
                                - (start() + Interval::HOUR.times(hours) + Interval::SECOND.times(40)),
                        )
                    };
                    let selectors = luciola_storage::Selectors(vec![vec![Matcher::equal("n", "0")]]);
                    let rules = vec![luciola_storage::RetentionRule { selectors, retention: kept(30) }];
                    let settings = WorkspaceSettings {
                        retention: Some(kept(7)),
                        retention_rules: Some(rules),
                        ..Default::default()
                    };
                    store.create(workspace.id(), Some(settings)).await.unwrap();
                }
                _ => {
                    store.abandon().await;
                    (store, workspace) = open(&folder).await;
                }
            }
        }
    }
    assert!(read_less * 3 > asked, "summaries served {read_less} of {asked}");
}

#[tokio::test(flavor = "multi_thread")]
async fn short_windows_are_read_raw_though_the_last_ends_at_midnight() {
    let executor = Executor::start(ExecutorOptions::default()).unwrap();
    let [plain, fast] = [false, true].map(|uses_summaries| {
        Engine::new(EngineOptions { uses_summaries, ..EngineOptions::default() }, executor.clone())
    });
    let folder = TempDir::new().unwrap();
    let (_store, workspace) = open(&folder).await;
    let scrapes = (0..DAYS * 360).map(|scrape| start() + Interval::MINUTE.times(4 * scrape));
    workspace.write(samples(&mut Rng::with_seed(0), scrapes, 100)).await.unwrap();
    workspace.compact().await.unwrap();
    let read = async |engine: &Engine, minutes: i64| {
        let step = Interval::MINUTE.times(minutes);
        let steps = Evaluation::Range { start: start() + step, end: start() + Interval::DAY, step };
        let query = Query::new(format!("avg_over_time(whole[{minutes}m])"), steps);
        engine.query(workspace.clone(), query).await.unwrap().stats.samples
    };
    assert!(read(&fast, 60).await < read(&plain, 60).await);
    assert_eq!(read(&fast, 10).await, read(&plain, 10).await);
}
