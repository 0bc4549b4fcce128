//! Real stores on a bucket and a disk that misbehave, checked against what they acknowledged.
//!
//! Each run has one thread, a paused clock and seeded randomness, so a seed replays exactly.
//! `LUCIOLA_SEEDS=0..1000 cargo test -p luciola-storage loses_nothing` runs more seeds, or others.

mod bucket;
mod cluster;
mod copies;
mod folder;
mod grace;
mod history;
mod leaks;
mod rules;
mod stalls;
mod world;

use std::ops::Range;

use luciola_model::crc32c;
use tokio::runtime::{Builder, LocalOptions};

type Verdict = Result<(), String>;

#[derive(PartialEq)]
struct Outcome {
    verdict: Verdict,
    /// Every call to the bucket, or every sync of the disk, in order.
    trace: Vec<String>,
}

/// Time stands still while any task can run, and then jumps to the next timer.
fn simulate<T>(seed: u64, work: impl Future<Output = T>) -> T {
    fastrand::seed(seed);
    let runtime =
        Builder::new_current_thread().enable_time().start_paused(true).build_local(LocalOptions::default());
    runtime.unwrap().block_on(work)
}

/// What went wrong, for each seed in turn.
fn faults(seeds: Range<u64>, run: impl Fn(u64) -> Outcome) -> impl Iterator<Item = String> {
    seeds.filter_map(move |seed| Some(format!("seed {seed}: {}", run(seed).verdict.err()?)))
}

fn seeds() -> Range<u64> {
    let range = std::env::var("LUCIOLA_SEEDS").unwrap_or("0..24".to_owned());
    let (first, end) = range.split_once("..").expect("LUCIOLA_SEEDS is a range, such as 0..1000");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn a_cluster_loses_nothing_on_a_faulty_bucket() {
    assert_eq!(Vec::from_iter(faults(seeds(), |seed| cluster::run(seed, false))), [""; 0]);
}

#[test]
fn a_folder_loses_nothing_when_the_power_fails() {
    assert_eq!(Vec::from_iter(faults(seeds(), |seed| folder::run(seed, None))), [""; 0]);
}

#[test]
fn a_seed_replays() {
    let runs: [fn(u64) -> Outcome; 2] = [|seed| cluster::run(seed, false), |seed| folder::run(seed, None)];
    for run in runs {
        let mut earlier = vec![];
        for seed in seeds().step_by(6) {
            let trace = run(seed).trace;
            let again = std::thread::spawn(move || run(seed)).join().unwrap().trace;
            assert_eq!(trace.iter().zip(&again).find(|(a, b)| a != b), None, "seed {seed}");
            assert!(trace.len() == again.len() && trace.len() > 20 && trace != earlier, "seed {seed}");
            println!("seed {seed}: {} events, crc {:08x}", trace.len(), crc32c(trace.concat().as_bytes()));
            earlier = trace;
        }
    }
}

#[test]
fn a_missing_fence_is_caught() {
    let mut faults = faults(0..100, |seed| cluster::run(seed, true));
    println!("{}", faults.find(|fault| fault.contains("acknowledged, but not read")).unwrap());
}

#[test]
fn a_missing_sync_is_caught() {
    for (ending, sign) in [
        (".log", "acknowledged, but not read"),
        ("/wal", "acknowledged, but not read"),
        (".parquet", "damaged"),
    ] {
        let first = faults(0..100, move |seed| folder::run(seed, Some(ending))).next().unwrap();
        assert!(first.contains(sign), "{ending}: {first}");
        println!("{ending}: {first}");
    }
}
