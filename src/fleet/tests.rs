use std::sync::LazyLock;

use luciola_model::{Interval, Timestamp};
use luciola_sql::extension::read_csv;
use luciola_testing::fuzzing::{fuzz, tagged};

use crate::Files;
use crate::calendar::Zone;
use crate::inventory::pod_names::{Siblings, job_of_owner, job_of_pod};
use crate::mapping::{Mapping, TABLES};
use crate::spans::Span;

const EXAMPLES: [&str; TABLES.len() + 1] = [
    "signal,selector,scale\npower,\"watts{unit=~'m?W'}\",0.001\n",
    "role,label\nnode,host\nteam,owner\n",
    "model,idle_watts,peak_mhz,peak_watts\nH100,150,1980,700\n",
    "Model;Price per hour;valid_from\nNVIDIA\u{a0}H100;2.5;2026-01-01\n*;1;\n",
    "team,gpus,gpu_hours,period,valid_from\nvision,8,,,\nspeech,,100,month,2026-03-01\n",
    "tune-node-1-0-q7wzn rl-gpus-worker-h5nwg rl-head-h5nwg vllm-0-1 serve-7d9f8b6c5d-x7k2p",
];

/// A table that people write, or else the names of some pods.
fn read(input: &[u8]) -> bool {
    static DEFAULTS: LazyLock<Mapping> = LazyLock::new(|| {
        Mapping::defaults(&Files {
            metrics: EXAMPLES[0],
            labels: EXAMPLES[1],
            models: EXAMPLES[2],
            views: &[],
        })
        .unwrap()
    });
    let Some((&tag, bytes)) = input.split_first() else { return false };
    let Some(name) = TABLES.get(usize::from(tag) % EXAMPLES.len()) else {
        let pods = Vec::from_iter(String::from_utf8_lossy(bytes).split(' ').map(str::to_owned));
        let siblings = Siblings::of(pods.iter().cloned().collect());
        for (pod, kind) in pods.iter().zip(["Job", "RayCluster", "ReplicaSet", "StatefulSet"].iter().cycle())
        {
            assert!(pod.starts_with(job_of_pod(pod, &siblings)));
            assert!(job_of_owner(kind, &pods[0], pod, &siblings).is_none_or(|job| pods[0].starts_with(job)));
        }
        return true;
    };
    let Ok(table) = read_csv(bytes).and_then(|table| DEFAULTS.adopt(name, table)) else { return false };
    let mapping = DEFAULTS.clone().with(name, table).unwrap();
    let week = Span::before(Timestamp(1_800_000_000_000), Interval::DAY.times(7));
    assert!(mapping.quotas().unwrap().hours("speech", week, Zone::utc()).is_none_or(|hours| hours >= 0.0));
    assert!(mapping.prices().unwrap().is_none_or(|prices| prices.changes(Zone::utc()).is_sorted()));
    true
}

#[test]
fn fuzz_fleet_inputs() {
    let examples = Vec::from_iter(EXAMPLES.iter().enumerate().map(|(tag, text)| tagged(tag, text)));
    let taken = fuzz(&examples, &["-", "é", "\"", "\n", "week", "1e308", "+262142-12-31"], read);
    assert!(taken.iter().all(|&taken| taken > 50), "{taken:?}");
}
