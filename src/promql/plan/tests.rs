//! Holds the engine equal to itself with every shortcut off, wherever the samples lie.

use std::time::Duration;

use fastrand::Rng;
use luciola_execution::{Executor, ExecutorOptions};
use luciola_model::{Interval, Timestamp};
use tempfile::TempDir;

use crate::exec::Shortcuts;
use crate::generated::{SCRAPES, START, ask, assert_alike, expression, open, scrapes};
use crate::{Engine, EngineOptions, Evaluation, Query};

fn engine(shortcuts: Shortcuts, options: ExecutorOptions) -> Engine {
    let mut engine = Engine::new(
        EngineOptions::default(),
        Executor::start(ExecutorOptions { threads: 3, ..options }).unwrap(),
    );
    engine.shortcuts = shortcuts;
    engine
}

#[tokio::test(flavor = "multi_thread")]
async fn no_shortcut_and_no_layout_changes_an_answer() {
    let folders = [(); 2].map(|()| TempDir::new().unwrap());
    let (_held, in_head) = open(&folders[0]).await;
    let (_also_held, in_files) = open(&folders[1]).await;
    in_head.write(scrapes(0..SCRAPES)).await.unwrap();
    in_files.write(scrapes(0..150)).await.unwrap();
    in_files.compact().await.unwrap();
    in_files.write(scrapes(140..220)).await.unwrap();
    in_files.flush().await.unwrap();
    in_files.write(scrapes(220..SCRAPES)).await.unwrap();
    let plain = engine(
        Shortcuts {
            projection: false,
            kernels: false,
            summaries: false,
            sharing: false,
            work_per_partition: u64::MAX,
        },
        ExecutorOptions::default(),
    );
    let fast = engine(Shortcuts { work_per_partition: 1, ..Shortcuts::ALL }, ExecutorOptions::default());
    let in_pieces = Engine::new(
        EngineOptions { forces_pieces: true, ..EngineOptions::default() },
        fast.executor().clone(),
    );

    let (mut with_points, mut refused) = (0, 0);
    for seed in 0..600 {
        let rng = &mut Rng::with_seed(seed);
        let mut text = expression(rng, 2);
        if seed % 4 == 0 {
            let forms = ["(X) / (X)", "sum by (pod) (X) + on () group_left max(X)", "count(X) or (X)"];
            text = forms[rng.usize(..forms.len())].replace('X', &text);
        }
        let start = Timestamp(START + rng.i64(0..SCRAPES * 15_000));
        let step = Interval([15_000, 60_000, 133_000][rng.usize(..3)]);
        let evaluation = if rng.bool() {
            Evaluation::Instant(start)
        } else {
            Evaluation::Range { start, end: start + step.times(30), step }
        };
        let (query, case) = (Query::new(&text, evaluation), format!("seed {seed}: {text}"));
        let right = ask(&plain, in_head.clone(), query.clone()).await;
        assert_alike(&right, &ask(&fast, in_files.clone(), query.clone()).await, &case);
        assert_alike(&right, &ask(&in_pieces, in_files.clone(), query).await, &format!("in pieces, {case}"));
        with_points += usize::from(right.as_ref().is_ok_and(|right| !right.0.is_empty()));
        refused += usize::from(right.is_err());
    }
    assert!(with_points > 300 && refused > 30, "{with_points} answers and {refused} errors");
    assert_eq!(plain.executor().memory_held(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repeated_expression_is_scanned_once() {
    let folder = TempDir::new().unwrap();
    let (_held, source) = open(&folder).await;
    source.write(scrapes(0..SCRAPES)).await.unwrap();
    let engine = engine(Shortcuts::ALL, ExecutorOptions::default());
    let samples = async |text: &str| {
        let query = Query::new(text, Evaluation::Instant(Timestamp(START + SCRAPES * 15_000)));
        engine.query(source.clone(), query).await.unwrap().stats.samples
    };
    let once = samples("max_over_time(a[1h])").await;
    assert_eq!(samples("max_over_time(a[1h]) / scalar(max(max_over_time( a[60m] )))").await, once);
    assert_eq!(samples("max_over_time(a[1h]) / min_over_time(a[1h])").await, 2 * once);
}

#[tokio::test(flavor = "multi_thread")]
async fn costly_queries_are_refused_or_stopped_and_free_their_memory() {
    let folder = TempDir::new().unwrap();
    let (_held, source) = open(&folder).await;
    source.write(scrapes(0..SCRAPES)).await.unwrap();
    let options =
        ExecutorOptions { memory: 128 << 20, timeout: Duration::from_secs(2), ..ExecutorOptions::default() };
    let engine = engine(Shortcuts::ALL, options);
    let now = Evaluation::Instant(Timestamp(START + SCRAPES * 15_000));
    let doubling =
        (0..40).fold("a".to_owned(), |inner, _| format!("label_join({inner}, 'pod', '', 'pod', 'pod')"));
    for (text, cause) in [
        ("count_over_time(a[1y:1ms])", "limit is 10000000"),
        ("a[1h:10ms]", "raise --memory"),
        (&doubling, "longer than the limit"),
        ("max_over_time(deriv(sum(d)[1h:100ms])[1h:100ms])", "timed out"),
    ] {
        let error = ask(&engine, source.clone(), Query::new(text, now)).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
    while engine.executor().memory_held() > 0 {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let deepest = vec!["sum(a)"; 510].join(" + ");
    let engine = Engine::new(EngineOptions::default(), Executor::start(ExecutorOptions::default()).unwrap());
    assert_eq!(ask(&engine, source, Query::new(deepest, now)).await.unwrap().0.len(), 1);
}
