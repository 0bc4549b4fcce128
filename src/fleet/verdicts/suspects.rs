//! Finds what changed when a job slowed: one machine, or all of them. Machines are compared by how each changed,
//! since healthy ones differ. The stages of one recorded pipeline are 47% apart in tensor activity.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::error::Result;
use foldhash::HashMap;
use luciola_model::Interval;

use super::Study;
use super::bottlenecks::stops;
use super::levels::{Pass, Window};
use super::limits::{CONGESTED, MANY_LINK_ERRORS, PRESSED};
use super::probes::*;
use super::slowdowns::Slowdown;
use crate::analysis::steps::{Grid, median_and_deviation};
use crate::inventory::Track;
use crate::spans::{Span, Spans};
use crate::things::{Gpu, Job, Node};

/// A machine's change must be this many median absolute deviations from that of its peers.
const MADS: f64 = 6.0;
/// If more than one node in this many stands out, no single one is to blame.
const NODES_PER_SUSPECT: usize = 4;

/// How a signal moves on a machine that holds its job back, and by how much at least.
#[derive(Clone, Copy)]
enum Sign {
    RisesBy(f64),
    FallsBy(f64),
    /// By a share of what it was.
    Grows(f64),
    Shrinks(f64),
}

/// Causes come before their symptoms. The machine that the others wait for is the one whose SMs are busiest, or
/// which spends the least time in collectives.
const SIGNS: [(Probe, Sign); 20] = [
    (CLOCK, Sign::Shrinks(0.07)),
    (THROTTLING, Sign::RisesBy(0.1)),
    (LINK_RATE, Sign::Shrinks(0.05)),
    (LINK_ERRORS, Sign::RisesBy(MANY_LINK_ERRORS)),
    (PCIE_REPLAYS, Sign::RisesBy(1.0)),
    (CONGESTION, Sign::RisesBy(CONGESTED)),
    (MEMORY_PRESSURE, Sign::RisesBy(PRESSED)),
    (IO_PRESSURE, Sign::RisesBy(PRESSED)),
    (CPU_PRESSURE, Sign::RisesBy(PRESSED)),
    (CPU_IDLE, Sign::FallsBy(0.3)),
    (DISK, Sign::RisesBy(0.4)),
    (TEMPERATURE, Sign::RisesBy(8.0)),
    (UTILISATION, Sign::FallsBy(10.0)),
    (SM, Sign::Grows(0.12)),
    (COLLECTIVE_TIME, Sign::Shrinks(0.3)),
    (BUS_BANDWIDTH, Sign::Shrinks(0.3)),
    (SENT, Sign::Shrinks(0.2)),
    (NVLINK, Sign::Shrinks(0.2)),
    (POWER, Sign::Shrinks(0.15)),
    (TENSOR, Sign::Shrinks(0.2)),
];

#[derive(Default)]
pub struct Finding {
    /// `None` if the whole job changed.
    pub node: Option<Node>,
    /// Empty if none of `SIGNS` changed.
    pub signal: &'static str,
    pub text: String,
}

/// A job's GPU, or a node.
type Member = (Node, Option<(Job, Gpu)>);

/// A member's levels before and during a slowdown.
struct Change<'a> {
    member: &'a Member,
    before: f64,
    during: f64,
}

impl Sign {
    /// How far a change goes this way, where 1 is just enough.
    fn size(self, change: &Change) -> f64 {
        let ratio = if change.before > 0.0 { change.during / change.before } else { 1.0 };
        match self {
            Sign::RisesBy(least) => (change.during - change.before) / least,
            Sign::FallsBy(least) => (change.before - change.during) / least,
            Sign::Grows(least) => (ratio - 1.0) / least,
            Sign::Shrinks(least) => (1.0 - ratio) / least,
        }
    }
}

pub async fn explain(study: &mut Study, slowdowns: &mut [Slowdown]) -> Result<()> {
    const GRID: Grid = Grid(Interval::MINUTE.times(5));
    if slowdowns.is_empty() {
        return Ok(());
    }
    // Steps that reach over an edge are left out.
    let inside = |span: Span| {
        let whole = Span::new(
            GRID.span(GRID.step_at(span.start - Interval(1))).end,
            GRID.span(GRID.step_at(span.end)).start,
        );
        if whole.is_empty() { span } else { whole }
    };
    let (mut windows, mut members) = (HashMap::<Member, Window>::default(), vec![]);
    for one in &*slowdowns {
        let (tenure, times) =
            (&study.tenures[&one.job], Spans::from_iter([one.before, one.span].map(inside)));
        let gpus = tenure.gpus_during(one.before.hull(one.span)).into_iter();
        let gpus = gpus.map(|gpu| (gpu.node.clone(), Some((one.job.clone(), gpu.clone()))));
        let own = Vec::from_iter(gpus.chain(tenure.nodes_during(one.span).map(|node| (node.clone(), None))));
        for member in &own {
            windows
                .entry(member.clone())
                .or_insert(Window { times: Spans::default(), grid: GRID })
                .times
                .add(&times);
        }
        members.push(own);
    }
    let (windows, narrowing) = (Arc::new(windows), study.narrowing_to(slowdowns.iter().map(|one| &one.job)));
    let mut of_whole_job = vec![vec![]; slowdowns.len()];
    for (probe, sign) in SIGNS {
        let signal = study.inventory.signal_of(probe.signal, &narrowing).await?;
        let memory = Arc::new(study.inventory.reader.memory.new_empty());
        let pass = Pass { windows: windows.clone(), mask: (!probe.is_of_node).then(|| stops(study)), memory };
        let member = |track: &Track| match probe.is_of_node {
            true => Some((track.node()?.clone(), None)),
            false => Some((track.node()?.clone(), Some((track.job.clone()?, track.gpu()?.clone())))),
        };
        let levels = pass.levels(&signal, probe, member).await?;
        let open = slowdowns
            .iter_mut()
            .zip(&members)
            .zip(&mut of_whole_job)
            .filter(|((one, _), _)| one.finding.node.is_none());
        for ((one, members), of_whole_job) in open {
            let level = |member: &Member, span| levels.get(member)?.mean(inside(span));
            // A machine that the job did not have before is measured against what the others were.
            let typical = middle(members.iter().filter_map(|member| level(member, one.before)));
            let changes = members.iter().filter_map(|member| {
                Some(Change {
                    member,
                    before: level(member, one.before).or(typical)?,
                    during: level(member, one.span)?,
                })
            });
            let changes = Vec::from_iter(changes);
            if let Some(finding) = odd_one_out(probe, sign, &changes) {
                one.finding = finding;
            } else if middle(changes.iter().map(|change| sign.size(change))) >= Some(1.0) && probe != TENSOR {
                let [before, during] = [|c: &Change| c.before, |c: &Change| c.during]
                    .map(|pick| middle(changes.iter().map(pick)));
                let [before, during] = [before, during].map(|level| probe.value(level.unwrap_or_default()));
                of_whole_job.push((probe.signal, format!("{} went from {before} to {during}", probe.name)));
            }
        }
    }
    for (one, mut changes) in
        slowdowns.iter_mut().zip(of_whole_job).filter(|(one, _)| one.finding.node.is_none())
    {
        changes.truncate(3);
        let texts = Vec::from_iter(changes.iter().map(|change| change.1.as_str())).join(", ");
        one.finding.signal = changes.first().map_or("", |change| change.0);
        one.finding.text = format!(
            "no machine stands out, so the whole job changed{}{texts}",
            if texts.is_empty() { "" } else { ": " }
        );
    }
    Ok(())
}

fn middle(values: impl Iterator<Item = f64>) -> Option<f64> {
    median_and_mad(values).map(|both| both.0)
}

/// The median, and the median absolute deviation.
fn median_and_mad(values: impl Iterator<Item = f64>) -> Option<(f64, f64)> {
    let mut values = Vec::from_iter(values.map(|value| value as f32));
    (!values.is_empty())
        .then(|| median_and_deviation(&mut values))
        .map(|(middle, mad)| (middle.into(), mad.into()))
}

fn odd_one_out(probe: Probe, sign: Sign, changes: &[Change]) -> Option<Finding> {
    let worst = changes.iter().max_by(|a, b| sign.size(a).total_cmp(&sign.size(b)))?;
    let (node, gpu) = worst.member;
    // In a job of one node, its other GPUs are the peers.
    let has_other_nodes = changes.iter().any(|change| change.member.0 != *node);
    let is_peer = |change: &&Change| {
        if has_other_nodes { change.member.0 != *node } else { change.member != worst.member }
    };
    let (usual, deviation) = median_and_mad(changes.iter().filter(is_peer).map(|change| sign.size(change)))?;
    // The slow machine's SMs need not get busier. It is enough that those of the others fall idle.
    let own_least = if probe == SM || probe == COLLECTIVE_TIME { f64::MIN } else { 1.0 };
    let limit = own_least.max(usual + (MADS * deviation).max(1.0));
    let mut nodes = BTreeMap::<&Node, bool>::new();
    changes
        .iter()
        .for_each(|change| *nodes.entry(&change.member.0).or_default() |= sign.size(change) >= limit);
    let suspects = nodes.values().filter(|&&is_suspect| is_suspect).count();
    if suspects == 0 || suspects > (nodes.len() / NODES_PER_SUSPECT).max(1) {
        return None;
    }
    let place = gpu.as_ref().map_or(String::new(), |(_, gpu)| format!(", GPU {},", gpu.slot()));
    let peers = probe.value(middle(changes.iter().filter(is_peer).map(|change| change.during))?);
    let others = if suspects > 1 {
        format!(", as on {} more", crate::words::counted(suspects - 1, "node"))
    } else {
        String::new()
    };
    let [before, during] = [worst.before, worst.during].map(|level| probe.value(level));
    let text = format!(
        "on {}{place} {} went from {before} to {during}{others}, while its peers have {peers}",
        node.name, probe.name
    );
    Some(Finding { node: Some(node.clone()), signal: probe.signal, text })
}
