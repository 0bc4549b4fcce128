//! A job has slowed while its typical pace is well under the pace that it had before. The typical pace is the
//! median of the minutes around, so checkpoints and evaluations do not count.

use std::sync::Arc;

use datafusion::error::Result;
use foldhash::HashMap;
use luciola_model::Interval;

use super::Study;
use super::bottlenecks::stops;
use super::levels::{Levels, Pass, Window};
use super::probes::{CLOCK, MEMORY, Probe, STEP_TIME, TENSOR, UTILISATION};
use super::progress::Progress;
use super::suspects::{Finding, explain};
use crate::analysis::steps::{Grid, median};
use crate::inventory::Track;
use crate::narrowing::Narrowing;
use crate::spans::Span;
use crate::things::Job;
use crate::words::{amount, percent};

const MINUTES: Grid = Grid(Interval::MINUTE);
/// The usual pace is known after this many minutes, and is the median of at most that many.
const FEWEST_MINUTES: usize = 20;
const MOST_MINUTES: usize = 720;
/// A slow pace is also this many times as far under the usual one as the job's lower quartile is.
const QUARTILES: f32 = 1.5;
/// An activity under which a GPU does not use that part at all, or pauses.
const UNUSED: f64 = 0.01;

#[derive(Clone, Copy)]
pub struct SlowdownRule {
    pub slow_for: Interval,
    /// A share of the earlier pace.
    pub below: f32,
}

impl Default for SlowdownRule {
    fn default() -> SlowdownRule {
        SlowdownRule { slow_for: Interval::MINUTE.times(15), below: 0.1 }
    }
}

pub struct Slowdown {
    pub job: Job,
    pub span: Span,
    /// The last time before it at which the job had its usual pace.
    pub before: Span,
    /// What the pace was measured by.
    pub measure: Probe,
    usual: f64,
    pace: f64,
    pub finding: Finding,
}

impl Slowdown {
    /// The share of its pace that the job lost.
    pub fn loss(&self) -> f64 {
        1.0 - self.pace / self.usual
    }

    pub fn evidence(&self) -> String {
        let change = match self.measure == STEP_TIME {
            true => format!("a step took {} s, against {} s before", seconds(self.pace), seconds(self.usual)),
            false => format!("the work done, by {}, fell by {}", self.measure.name, percent(self.loss())),
        };
        format!("{change}; {}", self.finding.text)
    }
}

fn seconds(pace: f64) -> String {
    if pace > 0.1 { format!("{:.2}", 1.0 / pace) } else { amount(1.0 / pace) }
}

/// A minute's number, and the pace in it.
type Minute = (i64, f32);

/// Those that overlap the study's time, uncut.
pub async fn slowdowns(
    study: &mut Study,
    progress: &HashMap<Job, Progress>,
    rule: SlowdownRule,
) -> Result<Vec<Slowdown>> {
    let windows = study.each_job().filter(|(_, tenure)| tenure.runs.overlaps(study.span));
    let windows =
        windows.map(|(job, tenure)| (job.clone(), Window { times: tenure.runs.clone(), grid: MINUTES }));
    let (mut waiting, mut found) = (HashMap::from_iter(windows), vec![]);
    let mut judge =
        |job: &Job, measure: Probe, minutes: &[Minute]| {
            found.extend(slow_stretches(minutes, rule).into_iter().map(|(span, before, usual, pace)| {
                Slowdown { job: job.clone(), span, before, measure, usual, pace, finding: Finding::default() }
            }));
        };
    let minutes_of = |window: &Window| Vec::from_iter(window.times.iter().flat_map(|run| MINUTES.steps(run)));

    // Each job is measured by the first of these that it has for most of its minutes.
    for measure in [Some(STEP_TIME), None, Some(TENSOR), Some(MEMORY), Some(UTILISATION)] {
        if waiting.is_empty() {
            break;
        }
        let memory = Arc::new(study.inventory.reader.memory.new_empty());
        let pass = Pass { windows: Arc::new(waiting.clone()), mask: Some(stops(study)), memory };
        let (levels, clocks) = match measure {
            Some(probe) => read(study, &pass, probe).await?,
            None => Default::default(),
        };
        for (job, window) in pass.windows.iter() {
            let minutes = match (measure, levels.get(job), progress.get(job)) {
                (None, _, Some(progress)) => by_steps(progress),
                (Some(probe), Some(levels), _) => {
                    by_level(&minutes_of(window), probe, levels, clocks.get(job))
                }
                _ => continue,
            };
            let at_work = window.times.length().0 / MINUTES.0.0 - stopped_minutes(study, job);
            if 4 * minutes.len() as i64 >= at_work {
                judge(job, measure.unwrap_or(STEP_TIME), &minutes);
                waiting.remove(job);
            }
            tokio::task::consume_budget().await;
        }
    }
    found.retain(|one| one.span.overlaps(study.span));
    found.sort_by(|a, b| (&a.job, a.span).cmp(&(&b.job, b.span)));
    explain(study, &mut found).await?;
    Ok(found)
}

/// About how long the job was idle or hung.
fn stopped_minutes(study: &Study, job: &Job) -> i64 {
    let idle = study.tenures[job].gpus.iter().map(|gpu| study.idle_of(job, gpu).length()).min();
    (idle.unwrap_or(Interval(0)) + study.hung(job).length()).0 / MINUTES.0.0
}

/// A probe's levels, and the clocks where those are shares of cycles.
async fn read(
    study: &mut Study,
    pass: &Pass<Job>,
    probe: Probe,
) -> Result<(HashMap<Job, Levels>, HashMap<Job, Levels>)> {
    if probe == STEP_TIME {
        let signal = study.inventory.signal_of(probe.signal, &Narrowing::WHOLE_FLEET).await?;
        return Ok((pass.levels(&signal, probe, |track| study.job_of(track)).await?, HashMap::default()));
    }
    let (narrowing, of_job) =
        (study.narrowing_to(pass.windows.keys()), |track: &Track| track.gpu().and(track.job.clone()));
    let levels =
        pass.levels(&*study.inventory.signal_of(probe.signal, &narrowing).await?, probe, of_job).await?;
    let clocks = match probe == TENSOR && !levels.is_empty() {
        true => {
            pass.levels(&*study.inventory.signal_of(CLOCK.signal, &narrowing).await?, CLOCK, of_job).await?
        }
        false => HashMap::default(),
    };
    Ok((levels, clocks))
}

fn by_steps(progress: &Progress) -> Vec<Minute> {
    let paces = progress.paces().into_iter();
    let mut minutes = Vec::from_iter(
        paces.flat_map(|(span, pace)| MINUTES.steps(span).map(move |minute| (minute, pace as f32))),
    );
    minutes.dedup_by_key(|minute| minute.0);
    minutes
}

fn by_level(minutes: &[i64], probe: Probe, levels: &Levels, clocks: Option<&Levels>) -> Vec<Minute> {
    let pace = |&minute: &i64| {
        let time = MINUTES.span(minute).start;
        let pace = match levels.at(time)? {
            seconds if probe.signal == STEP_TIME.signal => {
                Some(1.0 / seconds).filter(|pace| pace.is_finite())?
            }
            level if level < UNUSED => return None,
            level => level * clocks.map_or(Some(1.0), |clocks| clocks.at(time))?,
        };
        Some((minute, pace as f32))
    };
    minutes.iter().filter_map(pace).collect()
}

/// Each with the time before it, the usual pace, and its own.
fn slow_stretches(minutes: &[Minute], rule: SlowdownRule) -> Vec<(Span, Span, f64, f64)> {
    let reach = (rule.slow_for.0 / MINUTES.0.0).max(1);
    let mut scratch = vec![];
    let mut median_of = |minutes: &[Minute]| {
        scratch.clear();
        scratch.extend(minutes.iter().map(|minute| minute.1));
        median(&mut scratch)
    };
    let around = |place: usize| {
        let (now, first) = (minutes[place].0, place.saturating_sub(reach as usize));
        let near = &minutes[first..minutes.len().min(place + reach as usize + 1)];
        &near[near.partition_point(|one| one.0 < now - reach)
            ..near.partition_point(|one| one.0 <= now + reach)]
    };
    let span_of = |own: &[Minute]| MINUTES.span(own[0].0).hull(MINUTES.span(own[own.len() - 1].0));
    let (mut history, mut found) = (Vec::<Minute>::new(), vec![]);
    let (mut usual, mut limit, mut place) = (0.0, 0.0, 0);
    while place < minutes.len() {
        if minutes[place].1 >= limit || median_of(around(place)) >= limit {
            history.push(minutes[place]);
            if history.len().is_multiple_of(FEWEST_MINUTES) {
                (usual, limit) = usual_pace(&history[history.len().saturating_sub(MOST_MINUTES)..], rule);
            }
            place += 1;
            continue;
        }
        // It ends only half-way back, so that a pace near the limit makes one slowdown and not many.
        let recovered = usual.midpoint(limit);
        let is_over =
            |later: &usize| minutes[*later].1 >= recovered && median_of(around(*later)) >= recovered;
        let end = (place + 1..minutes.len()).find(is_over).unwrap_or(minutes.len());
        let (own, pace) = (&minutes[place..end], median_of(&minutes[place..end]));
        let slow = own.iter().filter(|minute| minute.1 < recovered).count();
        // Half as many readings as minutes are enough, for scrapes that are further apart.
        if span_of(own).length() >= rule.slow_for && 2 * slow as i64 >= reach && pace < limit {
            let before = span_of(&history[history.len().saturating_sub(3 * FEWEST_MINUTES)..]);
            found.push((span_of(own), before, f64::from(usual), f64::from(pace)));
        }
        place = end;
    }
    found
}

/// The median, and the pace under which the job is slow.
fn usual_pace(history: &[Minute], rule: SlowdownRule) -> (f32, f32) {
    let mut paces = Vec::from_iter(history.iter().map(|minute| minute.1));
    let usual = median(&mut paces);
    let quartile = *paces.select_nth_unstable_by(history.len() / 4, f32::total_cmp).1;
    (usual, (usual * (1.0 - rule.below)).min(usual - QUARTILES * (usual - quartile)))
}
