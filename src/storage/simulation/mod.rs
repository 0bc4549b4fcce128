//! Real stores on a bucket and a disk that misbehave, checked against what they acknowledged.
//!
//! A seed fixes the work and the kinds and rates of faults. The threads are real, so their order is
//! not fixed. `LUCIOLA_SEEDS=1000 cargo test simulation` runs more seeds.

mod bucket;
mod cluster;
mod folder;
mod history;

use futures::{StreamExt, stream};

const SEEDS_AT_ONCE: usize = 4;

/// What went wrong, for each seed in turn.
fn faults<F: Future<Output = Result<(), String>> + Send + 'static>(
    (seeds, at_once): (u64, usize),
    run: impl Fn(u64) -> F,
) -> impl futures::Stream<Item = String> {
    let runs = stream::iter(0..seeds).map(move |seed| tokio::spawn(run(seed))).buffered(at_once).enumerate();
    runs.filter_map(async |(seed, outcome)| Some(format!("seed {seed}: {}", outcome.unwrap().err()?)))
}

fn seeds(usual: u64) -> (u64, usize) {
    (std::env::var("LUCIOLA_SEEDS").map_or(usual, |count| count.parse().unwrap()), SEEDS_AT_ONCE)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_loses_nothing_on_a_faulty_bucket() {
    let faults: Vec<_> = faults(seeds(24), |seed| cluster::run(seed, false)).collect().await;
    assert_eq!(faults, [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_folder_loses_nothing_when_the_power_fails() {
    let faults: Vec<_> = faults(seeds(24), |seed| folder::run(seed, None)).collect().await;
    assert_eq!(faults, [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_missing_fence_is_caught() {
    let first = Box::pin(faults((100, 1), |seed| cluster::run(seed, true))).next().await.unwrap();
    assert!(first.contains("acknowledged, but not read"), "{first}");
    println!("{first}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_missing_sync_is_caught() {
    for (ending, sign) in [
        (".log", "acknowledged, but not read"),
        ("/wal", "acknowledged, but not read"),
        (".parquet", "damaged"),
    ] {
        let first =
            Box::pin(faults((100, 1), move |seed| folder::run(seed, Some(ending)))).next().await.unwrap();
        assert!(first.contains(sign), "{ending}: {first}");
        println!("{ending}: {first}");
    }
}
