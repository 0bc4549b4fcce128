//! What the servers are asked.

use crate::data::{Fleet, METRICS, Shape};

pub struct Question {
    pub name: String,
    pub promql: String,
    pub start: i64,
    pub end: i64,
    /// In seconds; zero for an instant query at `end`.
    pub step: i64,
}

const FLEET: [(&str, i64, &str); 8] = [
    ("team mean", 600, "avg by (namespace) (avg_over_time(gpu_utilisation[10m]))"),
    ("team power", 120, "sum by (namespace) (gpu_power_watts)"),
    ("energy rate", 300, "sum by (namespace) (rate(gpu_energy_total[5m]))"),
    ("sliding peak", 600, "max by (namespace) (max_over_time(gpu_power_watts[2h]))"),
    ("jitter", 3600, "avg(stddev_over_time(gpu_power_watts[1h]))"),
    ("p95", 0, "max by (namespace) (quantile_over_time(0.95, gpu_power_watts[ALL]))"),
    (
        "watts per percent",
        600,
        "avg by (namespace) (gpu_power_watts / on (pod, gpu) group_left () (gpu_utilisation + 1))",
    ),
    ("hottest", 900, "topk(5, avg_over_time(gpu_power_watts[15m]))"),
];

const SMALL: [(&str, i64, &str); 5] = [
    ("one metric", 60, "small_2500_gpu_power_watts"),
    ("one counter", 60, "sum(rate(small_4001_gpu_energy_total[5m]))"),
    ("one job", 300, "max by (__name__) ({job='job-77'})"),
    ("a third of the metrics", 300, "sum by (job) ({__name__=~'small_.*_watts'})"),
    ("series by job", 0, "count by (job) ({job=~'job-.*'})"),
];

const RANGE_FUNCTIONS: [&str; 10] = [
    "count_over_time(",
    "sum_over_time(",
    "avg_over_time(",
    "max_over_time(",
    "stddev_over_time(",
    "quantile_over_time(0.9, ",
    "rate(",
    "irate(",
    "changes(",
    "deriv(",
];
const AGGREGATIONS: [&str; 7] =
    ["count(", "sum(", "avg(", "max(", "stddev(", "quantile(0.9, ", "max(topk(3, "];

fn question(fleet: Fleet, name: &str, step: i64, promql: &str) -> Question {
    let promql = promql.replace("[ALL]", &format!("[{}h]", fleet.hours));
    Question { name: name.to_owned(), promql, start: fleet.start() + step, end: fleet.end, step }
}

pub fn usual(fleet: Fleet) -> Vec<Question> {
    let list = if fleet.shape == Shape::Small { &SMALL[..] } else { &FLEET };
    let last_hour = Question {
        start: fleet.end - 3600,
        ..question(fleet, &format!("{}, last hour", list[0].0), 60, list[0].2)
    };
    list.iter().map(|&(name, step, promql)| question(fleet, name, step, promql)).chain([last_hour]).collect()
}

/// `count_over_time` does nothing but decode, so each other line shows what its kernel adds.
pub fn kernels(fleet: Fleet) -> Vec<Question> {
    let ranges = METRICS.iter().flat_map(|metric| {
        RANGE_FUNCTIONS.map(|open| (format!("{open}{metric})"), 1800, format!("max({open}{metric}[30m]))")))
    });
    let aggregations = AGGREGATIONS.map(|open| {
        let promql = format!("{open}{}{}", METRICS[1], ")".repeat(open.matches('(').count()));
        (promql.clone(), 60, promql)
    });
    ranges.chain(aggregations).map(|(name, step, promql)| question(fleet, &name, step, &promql)).collect()
}
