//! A seeded fleet as remote write requests, in its usual shape or in one that is unkind to Luciola.

use anyhow::Result;
use fastrand::Rng;
use prost::Message;

const SCRAPE_MS: i64 = 30_000;
const SCRAPES_PER_REQUEST: i64 = 60;
const SERIES_PER_REQUEST: usize = 500;
const STALE: f64 = f64::from_bits(0x7ff0_0000_0000_0002);
pub const METRICS: [&str; 3] = ["gpu_utilisation", "gpu_power_watts", "gpu_energy_total"];
const SMALL_METRICS: u64 = 5000;
const SMALL_JOBS: u64 = 200;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Shape {
    /// Integers and decimals, one clock a node, pods that last for hours
    Fleet,
    /// Full-precision random doubles
    Doubles,
    /// A different clock for every series, with jitter on every scrape
    Clocks,
    /// Pods that last about twenty minutes
    Churn,
    /// 5,000 metrics of two series each, across 200 jobs
    Small,
}

#[derive(Clone, Copy)]
pub struct Fleet {
    pub shape: Shape,
    pub nodes: u64,
    pub hours: i64,
    pub end: i64,
}

#[derive(Message)]
struct Request {
    #[prost(message, repeated, tag = "1")]
    series: Vec<TimeSeries>,
}

#[derive(Message)]
struct TimeSeries {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Label>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
}

#[derive(Message)]
struct Label {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct Sample {
    #[prost(double, tag = "1")]
    value: f64,
    #[prost(int64, tag = "2")]
    time: i64,
}

/// One sensor, which feeds a new series whenever its pod changes.
struct Source {
    metric: String,
    /// Its place in `METRICS`, which says what its values are like.
    kind: u64,
    job: String,
    node: u64,
    slot: u64,
    noise: Rng,
    total: f64,
}

impl Fleet {
    pub fn start(self) -> i64 {
        self.end - self.hours * 3600
    }

    /// Sends the oldest samples first, and returns how many there were.
    pub fn send(self, write: impl Fn(&[u8]) -> Result<()>) -> Result<usize> {
        let (mut sources, scrapes, mut sent) = (self.sources(), self.hours * 3_600_000 / SCRAPE_MS, 0);
        for first in (0..scrapes).step_by(SCRAPES_PER_REQUEST as usize) {
            for sources in sources.chunks_mut(SERIES_PER_REQUEST) {
                let mut request = Request::default();
                for source in sources {
                    self.scrape(source, first..first + SCRAPES_PER_REQUEST, &mut request.series);
                }
                sent += request.series.iter().map(|series| series.samples.len()).sum::<usize>();
                write(&snap::raw::Encoder::new().compress_vec(&request.encode_to_vec())?)?;
            }
        }
        Ok(sent)
    }

    fn sources(self) -> Vec<Source> {
        let source = |number: u64| {
            let (slot, noise) =
                (number % if self.shape == Shape::Small { 2 } else { 8 }, Rng::with_seed(number));
            let (metric, kind, job, node) = if self.shape == Shape::Small {
                let (metric, job) = (number / 2, number / 2 % SMALL_JOBS);
                (
                    format!("small_{metric}_{}", METRICS[(metric % 3) as usize]),
                    metric % 3,
                    format!("job-{job}"),
                    job,
                )
            } else {
                (
                    METRICS[(number / 8 % 3) as usize].to_owned(),
                    number / 8 % 3,
                    "gpus".to_owned(),
                    number / 24,
                )
            };
            Source { metric, kind, job, node, slot, noise, total: 0.0 }
        };
        (0..if self.shape == Shape::Small { 2 * SMALL_METRICS } else { 24 * self.nodes })
            .map(source)
            .collect()
    }

    fn scrape(self, source: &mut Source, ticks: std::ops::Range<i64>, out: &mut Vec<TimeSeries>) {
        let lifetime = if self.shape == Shape::Churn { 30 } else { 1500 } + source.node as i64 % 21;
        let phase = source.node as i64 / 4 * 37;
        let pod_at = |tick: i64| (tick + phase) / lifetime;
        let mut open_pod = None;
        for tick in ticks {
            let mut scrape = Rng::with_seed(source.node << 32 | tick as u64);
            let late = match self.shape {
                Shape::Clocks => source.slot as i64 * 977 + source.noise.i64(0..800),
                _ if scrape.u8(..20) == 0 => scrape.i64(1..50),
                _ => 0,
            };
            let time = self.start() * 1000 + tick * SCRAPE_MS + source.node as i64 * 7919 % 20_000 + late;
            let ended = (tick > 0 && pod_at(tick - 1) != pod_at(tick)).then_some((pod_at(tick - 1), STALE));
            for (pod, value) in ended.into_iter().chain([(pod_at(tick), self.value(source))]) {
                if open_pod.replace(pod) != Some(pod) {
                    out.push(TimeSeries { labels: labels(source, pod), samples: vec![] });
                }
                out.last_mut().into_iter().for_each(|series| series.samples.push(Sample { value, time }));
            }
        }
    }

    fn value(self, source: &mut Source) -> f64 {
        let rounded = |value: f64, per_unit: f64| {
            if self.shape == Shape::Doubles { value } else { (value * per_unit).round() / per_unit }
        };
        let load = 1.0 - source.noise.f64().powi(4);
        match source.kind {
            0 => rounded(100.0 * load, 1.0),
            1 => rounded(80.0 + 600.0 * load, 1000.0),
            _ => {
                source.total = if source.noise.u32(..50_000) == 0 { 0.0 } else { source.total + 2e7 * load };
                rounded(source.total, 1.0)
            }
        }
    }
}

fn labels(source: &Source, pod: i64) -> Vec<Label> {
    let pairs = [
        ("__name__", source.metric.clone()),
        ("gpu", source.slot.to_string()),
        ("instance", format!("node-{}:9400", source.node)),
        ("job", source.job.clone()),
        ("namespace", format!("team-{}", source.node / 4 % 7)),
        ("pod", format!("run-{pod}-worker-{}", source.node)),
    ];
    pairs.into_iter().map(|(name, value)| Label { name: name.to_owned(), value }).collect()
}
