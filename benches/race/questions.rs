//! What the servers are asked.

use crate::fleet::Metric;
use crate::sets::{Name, ORIGIN, Set};
use crate::unkind;

pub struct Question {
    pub name: String,
    /// `scan`, `point` or `shape`. Each kind gets a mean of its own.
    pub kind: &'static str,
    pub promql: String,
    pub start: i64,
    pub end: i64,
    /// In seconds; zero for an instant query at `end`.
    pub step: i64,
}

const UNKIND: [(&str, i64, &str); 8] = [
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

const RANGE_FUNCTIONS: [&str; 19] = [
    "count_over_time(X)",
    "sum_over_time(X)",
    "avg_over_time(X)",
    "min_over_time(X)",
    "max_over_time(X)",
    "last_over_time(X)",
    "present_over_time(X)",
    "stddev_over_time(X)",
    "stdvar_over_time(X)",
    "quantile_over_time(0.9, X)",
    "rate(X)",
    "increase(X)",
    "delta(X)",
    "irate(X)",
    "idelta(X)",
    "changes(X)",
    "resets(X)",
    "deriv(X)",
    "predict_linear(X, 3600)",
];
const AGGREGATIONS: [&str; 11] = [
    "count(X)",
    "group(X)",
    "sum(X)",
    "avg(X)",
    "min(X)",
    "max(X)",
    "stddev(X)",
    "stdvar(X)",
    "quantile(0.9, X)",
    "max(topk(3, X))",
    "min(bottomk(3, X))",
];

/// Over the whole set.
fn question(set: Set, name: &str, step: i64, promql: &str) -> Question {
    let promql = promql.replace("[ALL]", &format!("[{}s]", set.seconds()));
    let (start, end) = (set.start + step, set.start + set.seconds());
    Question { name: name.to_owned(), kind: "scan", promql, start, end, step }
}

/// A table has a question on each line. Its times are seconds from `ORIGIN`, and `-` is no time.
fn read(table: &'static str) -> Vec<Question> {
    let seconds = |text: &str| if text == "-" { 0 } else { text.parse().expect("a time is a number") };
    let question = |line: &'static str| {
        let [name, kind, start, end, step, promql] = Vec::from_iter(line.split('\t'))[..] else {
            panic!("a question has six columns: {line}")
        };
        let (start, end, step) = (ORIGIN + seconds(start), ORIGIN + seconds(end), seconds(step));
        Question { name: name.to_owned(), kind, promql: promql.to_owned(), start, end, step }
    };
    table.lines().filter(|line| !line.starts_with('#')).map(question).collect()
}

pub fn usual(set: Set) -> Vec<Question> {
    let list = match set.name {
        Name::Day => return read(include_str!("queries/day.tsv")),
        Name::Month => return read(include_str!("queries/month.tsv")),
        Name::Year | Name::FullYear => return read(include_str!("queries/year.tsv")),
        Name::Live | Name::Wide => return vec![],
        Name::Small => &SMALL[..],
        Name::Doubles | Name::Clocks | Name::Churn => &UNKIND,
    };
    let last_hour = question(set, &format!("{}, last hour", list[0].0), 60, list[0].2);
    let last_hour = Question { start: last_hour.end - 3600, ..last_hour };
    list.iter().map(|&(name, step, promql)| question(set, name, step, promql)).chain([last_hour]).collect()
}

/// `count_over_time` does nothing but decode, so each other line shows what its kernel adds.
pub fn kernels(set: Set) -> Vec<Question> {
    let of_fleet = [Metric::Utilisation, Metric::Power, Metric::Energy].map(Metric::name);
    let metrics = if set.shape.is_some() { unkind::METRICS } else { of_fleet };
    let ranges = metrics.iter().flat_map(|metric| {
        RANGE_FUNCTIONS.map(|form| {
            (
                form.replace('X', metric),
                1800,
                format!("max({})", form.replace('X', &format!("{metric}[30m]"))),
            )
        })
    });
    let aggregations =
        AGGREGATIONS.map(|form| (form.replace('X', metrics[1]), 60, form.replace('X', metrics[1])));
    let plain = ranges.chain(aggregations).map(|(name, step, promql)| question(set, &name, step, &promql));
    let shapes = matches!(set.name, Name::Day).then(|| read(include_str!("shapes.tsv")));
    plain.chain(shapes.into_iter().flatten()).collect()
}
