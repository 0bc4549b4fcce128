//! Explains jobs. It may call `analysis` and all that `analysis` may.
//!
//! | module | answers |
//! |---|---|
//! | `bottlenecks`, `limits` | what limited a job in each step; the rules that tell from one step's readings |
//! | `slowdowns`, `suspects` | when it fell behind its own pace; which machine or signal changed then |
//! | `endings` | why it ended |
//! | `losses` | the GPU-hours that faults, hangs, restarts, stragglers and repairs cost |
//! | `summary` | all of that in a few lines |
//! | `probes`, `levels` | the signals that it is judged by; their level in each step |
//! | `progress` | what training scripts report |

pub mod bottlenecks;
pub mod endings;
mod levels;
mod limits;
pub mod losses;
mod probes;
pub mod progress;
pub mod slowdowns;
pub mod summary;
mod suspects;

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::error::Result;
use foldhash::HashMap;
use luciola_model::Interval;

use crate::analysis::allocation::Allocation;
use crate::analysis::hangs::{Hang, HangRule, hangs};
use crate::analysis::idle::{Idle, IdleRule, idle};
use crate::analysis::outages::{Records, records};
use crate::analysis::tenures::{BREAK, Tenure, Tenures, tenures};
use crate::inventory::{Inventory, Track};
use crate::spans::{Span, Spans};
use crate::things::{Gpu, Job};

/// How far before a range a job's earlier pace and last checkpoint are sought, and how far after it its end.
pub const MARGIN: Interval = Interval::HOUR.times(2);
/// A job's GPU is idle, and a hang that ends its job is one, after this long. NCCL's watchdog in PyTorch ends
/// a job after 10 minutes, just before `HangRule` would see it.
const SHORTEST_STOP: Interval = Interval::MINUTE.times(5);

/// What all verdicts start from.
pub struct Study {
    pub inventory: Inventory,
    /// The time that was asked about. The inventory is wider.
    pub span: Span,
    pub cards: Allocation,
    pub tenures: Tenures,
    /// The jobs to explain, in order. Others may be known only in part.
    pub jobs: Vec<Job>,
    pub hangs: BTreeMap<Job, Vec<Hang>>,
    /// When each job's GPUs were idle.
    pub idle: Arc<Idle>,
    /// The job of each pod that had a GPU. `None` where several jobs had a pod of that name.
    pods: HashMap<Arc<str>, Option<Job>>,
    /// The job of each name, in the same way.
    names: HashMap<String, Option<Job>>,
}

impl Study {
    pub async fn of(mut inventory: Inventory, span: Span, is_wanted: impl Fn(&Job) -> bool) -> Result<Study> {
        let (cards, idle) = idle(&mut inventory, IdleRule { idle_for: SHORTEST_STOP, watts: None }).await?;
        let tenures = tenures(&cards, &inventory.reader.memory)?;
        let jobs = Vec::from_iter(tenures.keys().filter(|job| is_wanted(job)).cloned());

        let (usual, mut found) = (HangRule::default(), BTreeMap::<_, Vec<_>>::new());
        for hang in hangs(&mut inventory, HangRule { hung_for: SHORTEST_STOP, ..usual }).await? {
            let Some(tenure) = tenures.get(&hang.job) else { continue };
            if hang.lasted >= usual.hung_for || !tenure.runs.contains(hang.span.end + BREAK) {
                found.entry(hang.job.clone()).or_default().push(hang);
            }
        }
        let (mut pods, mut names) = (HashMap::default(), HashMap::default());
        for track in &inventory.signal("utilisation").await?.tracks {
            if let Some((pod, job)) = track.pod.as_ref().zip(track.job.as_ref()) {
                pods.entry(pod.clone()).or_insert_with(|| Some(job.clone())).take_if(|known| known != job);
            }
        }
        for job in tenures.keys() {
            names.entry(job.name.clone()).or_insert_with(|| Some(job.clone())).take_if(|known| known != job);
        }
        Ok(Study { inventory, span, cards, tenures, jobs, hangs: found, idle: Arc::new(idle), pods, names })
    }

    pub async fn records(&mut self) -> Result<Records> {
        records(&mut self.inventory, &self.cards, &self.tenures).await
    }

    pub fn each_job(&self) -> impl Iterator<Item = (&Job, &Tenure)> {
        self.jobs.iter().map(|job| (job, &self.tenures[job]))
    }

    pub fn hangs_of(&self, job: &Job) -> &[Hang] {
        self.hangs.get(job).map_or(&[], Vec::as_slice)
    }

    pub fn hung(&self, job: &Job) -> Spans {
        self.hangs_of(job).iter().map(|hang| hang.span).collect()
    }

    pub fn idle_of(&self, job: &Job, gpu: &Gpu) -> &Spans {
        self.idle.get(&(gpu.clone(), job.clone())).unwrap_or(Spans::NONE)
    }

    /// The job to explain that a series of a pod or a script is of. Such a series may lack the labels that name
    /// its job or team on the GPUs, and a push names the job in the label `job`.
    fn job_of(&self, track: &Track) -> Option<Job> {
        let own = track.job.clone().filter(|job| self.tenures.contains_key(job));
        let by_pod = || self.pods.get(track.pod.as_ref()?).cloned()?;
        let by_name = || match &track.job {
            Some(job) if job.team != crate::narrowing::UNKNOWN_TEAM => None,
            job => self.names.get(job.as_ref().map_or(track.scrape_job(), |job| &job.name)).cloned()?,
        };
        own.or_else(by_pod).or_else(by_name).filter(|job| self.jobs.binary_search(job).is_ok())
    }
}
