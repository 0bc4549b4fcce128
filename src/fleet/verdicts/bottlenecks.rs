//! Gives each step of each job one cause. Idle GPUs, hangs and blank readings are set apart first, and the rest
//! is judged by its mean readings.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::error::Result;
use foldhash::{HashMap, HashSet};
use luciola_model::Interval;

use super::Study;
use super::levels::{Levels, Mask, Pass, Window};
pub use super::limits::Cause;
use super::limits::{ALWAYS_READ, PROBES, Readings, Reason, Shape};
use super::probes::CPU_IDLE;
use crate::analysis::steps::Grid;
use crate::analysis::tenures::{Load, Tenure};
use crate::inventory::Track;
use crate::narrowing::Narrowing;
use crate::spans::{Span, Spans};
use crate::things::{Job, Node};

/// A job is judged in the shortest of these that holds about ten of its scrapes. Each is in seconds.
const STEPS: [i64; 5] = [10, 30, 60, 150, 300];
const SCRAPES_PER_STEP: i64 = 8;

/// A part of a job's GPU-hours that one rule explains.
pub struct Slice {
    pub span: Span,
    pub hours: f64,
    /// Those of them that the job would gain without the cause.
    pub waiting_hours: f64,
    reason: Reason,
    /// `None` for what was set apart.
    readings: Option<Readings>,
}

/// Slices of one cause, added up.
#[derive(Default)]
pub struct Share {
    pub hours: f64,
    pub waiting_hours: f64,
    by_reason: BTreeMap<Reason, Sums>,
}

#[derive(Default)]
struct Sums {
    hours: f64,
    /// For each probe: its readings times their hours, and those hours.
    readings: [(f64, f64); PROBES.len()],
}

pub fn shares<'a>(slices: impl IntoIterator<Item = (&'a Slice, f64)>) -> BTreeMap<Cause, Share> {
    let mut shares = BTreeMap::<_, Share>::new();
    for (slice, part) in slices {
        let (share, hours) = (shares.entry(slice.reason.cause()).or_default(), part * slice.hours);
        share.hours += hours;
        share.waiting_hours += part * slice.waiting_hours;
        let sums = share.by_reason.entry(slice.reason).or_default();
        sums.hours += hours;
        for (sum, reading) in sums.readings.iter_mut().zip(slice.readings.unwrap_or_default().0) {
            *sum = reading.map_or(*sum, |reading| (sum.0 + reading * hours, sum.1 + hours));
        }
    }
    shares
}

/// The levels of all jobs, from which each one's slices are worked out in turn.
pub struct Bottlenecks {
    windows: Arc<HashMap<Job, Window>>,
    /// In the order of `PROBES`.
    levels: Vec<Found>,
}

enum Found {
    OfJobs(HashMap<Job, Levels>),
    OfNodes(HashMap<Node, Levels>),
}

pub async fn bottlenecks(study: &mut Study) -> Result<Bottlenecks> {
    let windows = Arc::new(windows(study).await?);
    let mut found = Bottlenecks { windows: windows.clone(), levels: vec![] };
    let (memory, mask) = (study.inventory.reader.memory.clone(), Some(stops(study)));
    let mut pass = Pass { windows, mask, memory: memory.clone() };
    let of_job = |track: &Track| track.gpu().and(track.job.clone());
    for &probe in &PROBES[..ALWAYS_READ] {
        let signal = study.inventory.signal(probe.signal).await?;
        found.levels.push(Found::OfJobs(pass.levels(&signal, probe, of_job).await?));
    }

    // The other signals are many, so they are read only for the steps in which a job waited.
    let (mut of_jobs, mut of_nodes) = (HashMap::default(), HashMap::<Node, Window>::default());
    for (job, window) in found.windows.iter() {
        let (tenure, shape) = (&study.tenures[job], shape_of(&study.tenures[job]));
        let waits = steps(window).filter(|&step| found.readings(job, tenure, step).judge(shape).is_a_wait());
        let times = Spans::from_iter(waits);
        for node in tenure.nodes.keys().filter(|_| !times.is_empty()) {
            // A host may be scraped less often than its GPUs.
            let grid = Grid(window.grid.0.max(Interval::MINUTE));
            let own = of_nodes.entry(node.clone()).or_insert(Window { times: Spans::default(), grid });
            own.times.add(&times);
            own.grid.0 = own.grid.0.max(grid.0);
        }
        of_jobs.extend((!times.is_empty()).then(|| (job.clone(), Window { times, grid: window.grid })));
        tokio::task::consume_budget().await;
    }
    if of_jobs.is_empty() {
        return Ok(found);
    }
    let narrowing = study.narrowing_to(of_jobs.keys());
    pass.windows = Arc::new(of_jobs);
    let node_pass = Pass { windows: Arc::new(of_nodes), mask: None, memory };
    for &probe in &PROBES[ALWAYS_READ..] {
        let signal = study.inventory.signal_of(probe.signal, &narrowing).await?;
        found.levels.push(match probe.is_of_node {
            true => Found::OfNodes(node_pass.levels(&signal, probe, |track| track.node().cloned()).await?),
            false => Found::OfJobs(pass.levels(&signal, probe, of_job).await?),
        });
    }
    Ok(found)
}

impl Study {
    pub(super) fn narrowing_to<'a>(&self, jobs: impl Iterator<Item = &'a Job>) -> Narrowing {
        let gpus = HashSet::from_iter(jobs.flat_map(|job| &self.tenures[job].gpus));
        // Testing each series' labels costs more than it saves where most pass.
        match 2 * gpus.len() > self.cards.len() {
            true => self.inventory.narrowing.clone(),
            false => self.inventory.narrowing_to(gpus),
        }
    }
}

/// When a track's GPU was idle or its job hung.
pub(super) fn stops(study: &Study) -> Mask {
    let (idle, hung) = (
        study.idle.clone(),
        HashMap::from_iter(study.hangs.keys().map(|job| (job.clone(), study.hung(job)))),
    );
    Arc::new(move |track| {
        let (gpu, job) = (track.gpu()?, track.job.as_ref()?);
        let all = idle.get(&(gpu.clone(), job.clone())).into_iter().chain(hung.get(job));
        Some(Spans::from_iter(all.flat_map(Spans::iter))).filter(|stops| !stops.is_empty())
    })
}

/// Each job's time in the range, with steps that suit how often its first GPU was scraped.
async fn windows(study: &mut Study) -> Result<HashMap<Job, Window>> {
    let signal = study.inventory.signal("utilisation").await?;
    let of_first_gpu = |track: &Track| {
        track
            .job
            .clone()
            .filter(|job| study.tenures.get(job).is_some_and(|tenure| tenure.gpus.first() == track.gpu()))
    };
    let intervals = signal.fold(of_first_gpu, |_, _, series, longest: &mut Option<i64>| {
        let mut gaps = Vec::from_iter(series.data().times.windows(2).map(|two| (two[1] - two[0]).0));
        let middle = gaps.len() / 2;
        *longest = (*longest).max((!gaps.is_empty()).then(|| *gaps.select_nth_unstable(middle).1));
    });
    let intervals = intervals.await?;
    let windows = study.each_job().filter_map(|(job, tenure)| {
        let least =
            intervals.get(job).copied().flatten().map_or(i64::MAX, |interval| interval * SCRAPES_PER_STEP);
        let lengths = STEPS.map(|seconds| Interval::SECOND.times(seconds));
        let grid =
            Grid(lengths.into_iter().find(|length| length.0 >= least).unwrap_or(lengths[STEPS.len() - 1]));
        let times = tenure.runs.within(study.span);
        (!times.is_empty()).then(|| (job.clone(), Window { times, grid }))
    });
    Ok(windows.collect())
}

/// The window's steps, cut to its times.
fn steps(window: &Window) -> impl Iterator<Item = Span> {
    window
        .times
        .iter()
        .flat_map(move |run| window.grid.steps(run).map(move |step| window.grid.span(step).within(run)))
}

pub fn shape_of(tenure: &Tenure) -> Shape {
    let first = tenure.gpus.first().filter(|gpu| gpu.model.is_listed);
    let is_uniform = tenure
        .gpus
        .iter()
        .all(|gpu| gpu.slices.is_none() && first.is_some_and(|first| first.model_name == gpu.model_name));
    let at_once =
        |sets: &mut dyn Iterator<Item = &Spans>| Spans::by_counts(sets.map(|set| [set]), |[count]| count > 1);
    // A job that was moved has had several GPUs and nodes, but perhaps never two at a time.
    let has_several_nodes = !at_once(&mut tenure.nodes.values()).lasting(Interval::MINUTE).is_empty()
        || (tenure.nodes.len() > 1 && tenure.runs.length() <= Interval::MINUTE);
    let nodes = if has_several_nodes { tenure.nodes.len() } else { 1 };
    let gpus = tenure.gpus.len() * nodes / tenure.nodes.len();
    Shape { gpus, nodes, model: first.filter(|_| is_uniform).map(|gpu| gpu.model) }
}

impl Bottlenecks {
    fn readings(&self, job: &Job, tenure: &Tenure, step: Span) -> Readings {
        let mut readings = Readings::default();
        for ((reading, found), probe) in readings.0.iter_mut().zip(&self.levels).zip(PROBES) {
            *reading = match found {
                Found::OfJobs(all) => all.get(job).and_then(|levels| levels.at(step.start)),
                Found::OfNodes(all) if all.is_empty() => None,
                Found::OfNodes(all) => {
                    let levels = tenure.nodes_during(step).filter_map(|node| all.get(node)?.at(step.start));
                    levels.reduce(if probe.signal == CPU_IDLE.signal { f64::min } else { f64::max })
                }
            };
        }
        readings
    }

    /// In order of time. Their hours add up to the job's.
    pub fn slices(&self, study: &Study, job: &Job) -> Vec<Slice> {
        let (Some(window), tenure) = (self.windows.get(job), &study.tenures[job]) else { return vec![] };
        let (shape, hung) = (shape_of(tenure), study.hung(job));
        let mut apart = [const { Vec::new() }; 3];
        for hold in &tenure.holds {
            let mut rest = Spans::from(hold.span);
            let kinds =
                [&hung, study.cards[&hold.gpu.card].blank_of(&hold.gpu), study.idle_of(job, &hold.gpu)];
            for (parts, spans) in apart.iter_mut().zip(kinds).filter(|(_, spans)| !spans.is_empty()) {
                parts.extend(rest.and(spans).iter().map(|span| (span, hold.share)));
                rest = rest.less(spans);
            }
        }
        let apart = [Reason::Spinning, Reason::NoReadings, Reason::Unused]
            .into_iter()
            .zip(apart.map(Load::from_iter));
        let (apart, mut slices) = (Vec::from_iter(apart), vec![]);
        for (span, reason, readings) in self.judged(job, tenure, window, shape) {
            let mut hours = tenure.held.hours(span);
            let mut add = |hours: f64, reason, readings: Option<Readings>| {
                let waiting_hours = hours * readings.unwrap_or_default().waiting(reason, shape);
                slices.extend((hours > 1e-9).then_some(Slice {
                    span,
                    hours,
                    waiting_hours,
                    reason,
                    readings,
                }));
            };
            for (reason, load) in &apart {
                add(load.hours(span), *reason, None);
                hours -= load.hours(span);
            }
            add(hours, reason, Some(readings));
        }
        slices
    }

    fn judged(
        &self,
        job: &Job,
        tenure: &Tenure,
        window: &Window,
        shape: Shape,
    ) -> Vec<(Span, Reason, Readings)> {
        let judge = |step| {
            let readings = self.readings(job, tenure, step);
            (step, readings.judge(shape), readings)
        };
        let mut all = Vec::from_iter(steps(window).map(judge));
        for run in all.chunk_by_mut(|a, b| a.0.end == b.0.start) {
            // A piece of a step may hold no sample, and then has those of the step beside it.
            for (own, beside) in
                (1..run.len()).rev().map(|n| (n, n - 1)).chain((run.len() > 1).then_some((0, 1)))
            {
                if run[own].1 == Reason::NoReadings {
                    run[own] = (run[own].0, run[beside].1, run[beside].2);
                }
            }
            // A spin that is too short for `hangs` is one only if no work is seen after it. Otherwise it was a wait.
            let spins = run.iter().rev().take_while(|step| step.1 == Reason::Spinning).count();
            let waits = if spins >= run.len().min(2) { run.len() - spins } else { run.len() };
            for step in run[..waits].iter_mut().filter(|step| step.1 == Reason::Spinning) {
                step.1 = step.2.judge_wait(shape, 1.0);
            }
        }
        all
    }
}

impl Share {
    /// That of the rule which explains most of it.
    pub fn evidence(&self, shape: Shape) -> String {
        let Some((&reason, sums)) = self.by_reason.iter().max_by(|a, b| a.1.hours.total_cmp(&b.1.hours))
        else {
            return String::new();
        };
        let readings = Readings(sums.readings.map(|(sum, hours)| (hours > 0.0).then(|| sum / hours)));
        readings.evidence(reason, shape)
    }
}
