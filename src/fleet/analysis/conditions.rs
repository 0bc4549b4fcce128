//! What is wrong with each card at the end of some time. A fault stays open until the card is seen well again
//! or is replaced, also if the card or its whole node has gone silent since.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use datafusion::error::Result;
use foldhash::{HashMap, HashSet};
use luciola_model::{Interval, Labels, Timestamp};
use luciola_sql::extension::{Bounds, LOOKBACK};

use super::allocation::{Allocation, Detail, allocation};
use super::measures::last_readings;
use super::xids::{self, Action, History, Xid};
use crate::inventory::{Inventory, Track};
use crate::mapping::{Role, Roles};
use crate::narrowing::{Narrowing, reader_of_other_cards};
use crate::spans::{Span, Spans};
use crate::things::{Card, Gpu, Node};

/// A card that has not been seen for this long is forgotten, with its faults.
const MEMORY: Interval = Interval::DAY.times(28);
/// A node that comes back after a longer absence was rebuilt, and need not have the cards that it had.
const REBUILT_AFTER: Interval = Interval::DAY;

/// The gravest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Problem {
    OffTheBus,
    NeedsReset,
    MemoryFaults,
    Unhealthy,
    /// While its node went on.
    StoppedReporting,
    /// Together with its node, which may have been scaled away.
    NodeIsSilent,
    BlankReadings,
    Hot,
    Throttled,
}

impl Problem {
    pub const ALL: [Problem; 9] = [
        Problem::OffTheBus,
        Problem::NeedsReset,
        Problem::MemoryFaults,
        Problem::Unhealthy,
        Problem::StoppedReporting,
        Problem::NodeIsSilent,
        Problem::BlankReadings,
        Problem::Hot,
        Problem::Throttled,
    ];

    pub fn text(self) -> &'static str {
        match self {
            Problem::OffTheBus => "off the bus",
            Problem::NeedsReset => "needs a reset",
            Problem::MemoryFaults => "memory faults",
            Problem::Unhealthy => "unhealthy",
            Problem::StoppedReporting => "stopped reporting",
            Problem::NodeIsSilent => "node is silent",
            Problem::BlankReadings => "blank readings",
            Problem::Hot => "hot",
            Problem::Throttled => "throttled",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Fault {
    pub problem: Problem,
    pub xid: Option<Xid>,
    pub since: Option<Timestamp>,
    pub value: f64,
}

impl Fault {
    pub fn new(problem: Problem, value: f64) -> Fault {
        Fault { problem, xid: None, since: None, value }
    }
}

pub struct Condition {
    /// Where the card was last seen.
    pub gpu: Gpu,
    /// The end of its last utilisation reading.
    pub last_seen: Option<Timestamp>,
    pub faults: Vec<Fault>,
    pub errors: Vec<Xid>,
}

/// A card's name and cluster. Unlike its handle, it is the same in two inventories.
pub type CardName = (String, String);

pub fn name_of(card: &Card) -> CardName {
    // The cluster comes second: it is mostly empty, and `memcmp` is slow on empty strings.
    (card.name.clone(), card.cluster.clone())
}

/// Has each card that the inventory saw, and each that was gone before and has an open fault.
pub async fn conditions(
    inventory: &mut Inventory,
    cards: &Allocation,
) -> Result<BTreeMap<CardName, Condition>> {
    let (mut all, unsettled) = assess(inventory, cards).await?;
    let mut troubled = gone_cards(inventory, cards).await?;
    troubled.extend(unsettled.into_iter().map(|gpu| gpu.labels.clone()));
    add_past(&mut all, inventory, &troubled).await?;
    excuse_the_end_of_samples(&mut all, inventory).await?;
    Ok(all)
}

fn past_of(span: Span) -> Span {
    Span::before(span.end, MEMORY).hull(span)
}

/// The labels of the cards that were there before the inventory, and are not in it. The index alone tells.
async fn gone_cards(inventory: &Inventory, cards: &Allocation) -> Result<Vec<Labels>> {
    let (reader, roles) = (&inventory.reader, &inventory.reader.mapping.roles);
    let seen = HashSet::from_iter(cards.values().flat_map(|card| &card.holds).map(|hold| &hold.gpu));
    let uuid_of = |gpu: &&Gpu| {
        (roles.values(gpu.labels.view()).text(Role::Gpu) == gpu.card.name).then(|| gpu.card.name.clone())
    };
    let of_others = match seen.iter().map(uuid_of).collect::<Option<BTreeSet<_>>>() {
        Some(uuids) if !uuids.is_empty() && inventory.narrowing.is_whole_fleet() => {
            reader_of_other_cards(reader, uuids)
        }
        _ => reader.clone(),
    };
    let names = roles.labels(|role| role <= Role::GpuIndex && role != Role::ScrapeJob);
    let past = past_of(inventory.span);
    let mut earlier = inventory.narrowing.label_sets(&of_others, "utilisation", past, names).await?;
    let seen = HashSet::from_iter(seen.into_iter().map(|gpu| rough_name(roles, &gpu.labels)));
    earlier.retain(|labels| !seen.contains(&rough_name(roles, labels)));
    Ok(earlier)
}

/// Judges the nodes of the `troubled` series again, by all of their past.
async fn add_past(
    all: &mut BTreeMap<CardName, Condition>,
    inventory: &Inventory,
    troubled: &[Labels],
) -> Result<()> {
    if troubled.is_empty() {
        return Ok(());
    }
    let (reader, span) = (&inventory.reader, inventory.span);
    let nodes = Narrowing::around(reader, span, troubled).await?;
    let mut deep = Inventory::take(&nodes.reader_of_the_past(reader), past_of(span), nodes).await?;
    let cards = allocation(&mut deep, Detail::Blanks).await?;
    for (name, mut condition) in assess(&mut deep, &cards).await?.0 {
        let is_gone = condition.last_seen <= Some(span.start);
        condition.faults.retain(|fault| !(is_gone && fault.problem == Problem::NodeIsSilent));
        if all.contains_key(&name) || !condition.faults.is_empty() {
            all.insert(name, condition);
        }
    }
    Ok(())
}

/// Where the whole fleet is silent, the samples have only stopped coming, and no node is at fault.
async fn excuse_the_end_of_samples(
    all: &mut BTreeMap<CardName, Condition>,
    inventory: &Inventory,
) -> Result<()> {
    let is_silent = |fault: &Fault| fault.problem == Problem::NodeIsSilent;
    let mut is_after_the_end = BTreeMap::new();
    for condition in all.values_mut().filter(|condition| condition.faults.iter().any(is_silent)) {
        let Some(last_seen) = condition.last_seen else { continue };
        let minute = Timestamp(last_seen.0.div_euclid(Interval::MINUTE.0) * Interval::MINUTE.0);
        if let Entry::Vacant(verdict) = is_after_the_end.entry(minute) {
            let later = Span::new(minute + LOOKBACK, inventory.span.end);
            verdict.insert(!inventory.reader.has_series("utilisation", later).await?);
        }
        condition.faults.retain(|fault| !(is_silent(fault) && is_after_the_end[&minute]));
    }
    Ok(())
}

/// Enough to tell that two series are of one card in one place.
fn rough_name<'a>(roles: &Roles, labels: &'a Labels) -> [&'a str; 4] {
    let values = roles.values(labels.view());
    let uuid = values.text(Role::Gpu);
    let host = values.first(Role::Node).or(values.first(Role::Address).filter(|_| uuid.is_empty()));
    [values.text(Role::Cluster), uuid, values.text(Role::GpuIndex), host.map_or("", |host| host.value)]
}

/// The conditions as far as the inventory shows them, and the GPUs whose past would tell more.
async fn assess(
    inventory: &mut Inventory,
    cards: &Allocation,
) -> Result<(BTreeMap<CardName, Condition>, Vec<Gpu>)> {
    let end = inventory.span.end;
    let codes = xids::codes(inventory).await?;
    let memory_faults = last_readings(inventory, "memory_faults", Track::card).await?;
    let healthy = last_readings(inventory, "healthy", Track::card).await?;
    let nodes = Nodes::of(inventory, cards).await?;

    let last_holders = cards.values().filter_map(|card| card.holds.last()).map(|hold| &hold.gpu);
    let others = codes.values().filter_map(|codes| codes.gpu.as_ref());
    let others = others.chain(memory_faults.values().chain(healthy.values()).map(|last| &last.gpu));
    let (mut all, mut unsettled) = (BTreeMap::new(), vec![]);
    for gpu in last_holders.chain(others) {
        let Entry::Vacant(place) = all.entry(name_of(&gpu.card)) else { continue };
        let card = cards.get(&gpu.card);
        let history = codes.get(&gpu.card).unwrap_or(&Default::default()).history(card);
        let last_seen = card.and_then(|card| card.holds.last()).map(|hold| hold.span.end);
        let is_never_well = history.well.is_empty() && card.is_some_and(|card| !card.blank.is_empty());
        let was_well_before = |error: &Xid| history.well.start().is_some_and(|well| well < error.time);
        let may_be_older = history.errors.first().is_some_and(|error| !was_well_before(error));
        unsettled.extend((is_never_well || may_be_older).then(|| gpu.clone()));

        let mut faults = open_errors(&history);
        let count = memory_faults.get(&gpu.card).map(|last| last.value).filter(|&count| count > 0.0);
        faults.extend(count.map(|count| Fault::new(Problem::MemoryFaults, count)));
        let is_unhealthy = healthy.get(&gpu.card).is_some_and(|last| last.value == 0.0);
        faults.extend(is_unhealthy.then(|| Fault::new(Problem::Unhealthy, 1.0)));
        match last_seen {
            Some(left) if nodes.has_replaced(gpu, left) => faults.clear(),
            Some(left) if left + LOOKBACK <= end => {
                let problem = nodes.why_silent(gpu, left);
                faults.extend(problem.map(|problem| Fault { since: Some(left), ..Fault::new(problem, 1.0) }));
            }
            Some(left)
                if card.is_some_and(|card| card.blank.values().any(|blank| blank.end() == Some(left))) =>
            {
                faults.push(Fault::new(Problem::BlankReadings, 1.0));
            }
            _ => {}
        }
        place.insert(Condition { gpu: gpu.clone(), last_seen, faults, errors: history.errors });
    }
    Ok((all, unsettled))
}

/// The open errors that call for the gravest action, the latest first.
fn open_errors(history: &History) -> Vec<Fault> {
    let problem = match history.open().map(Xid::action).min() {
        Some(Action::Isolate) => (Action::Isolate, Problem::OffTheBus),
        Some(Action::Reset) => (Action::Reset, Problem::NeedsReset),
        _ => return vec![],
    };
    let mut faults = Vec::<Fault>::new();
    for xid in history.open().filter(|xid| xid.action() == problem.0) {
        if !faults.iter().any(|fault| fault.xid.is_some_and(|known| known.code == xid.code)) {
            faults.insert(0, Fault { xid: Some(xid), since: Some(xid.time), ..Fault::new(problem.1, 1.0) });
        }
    }
    faults
}

/// When each node, and each card on it, reported.
struct Nodes {
    cards: HashMap<Node, BTreeMap<Card, (Gpu, Spans)>>,
    /// When the scrapes of a node by a scrape job succeeded.
    scraped: HashMap<(Node, String), Spans>,
}

impl Nodes {
    async fn of(inventory: &mut Inventory, allocation: &Allocation) -> Result<Nodes> {
        let mut cards = HashMap::<_, BTreeMap<_, (Gpu, Spans)>>::default();
        for holds in allocation.values().flat_map(|card| card.holds.chunk_by(|a, b| a.gpu.node == b.gpu.node))
        {
            let gpu = &holds[holds.len() - 1].gpu;
            let own = cards.entry(gpu.node.clone()).or_default().entry(gpu.card.clone());
            own.or_insert_with(|| (gpu.clone(), Spans::default()))
                .1
                .add(&holds.iter().map(|hold| hold.span).collect());
        }
        let last_holds = allocation.values().filter_map(|card| card.holds.last());
        let silent = Vec::from_iter(last_holds.filter(|hold| hold.span.end + LOOKBACK <= inventory.span.end));
        let up = inventory.signal_on("up", silent.into_iter().map(|hold| &hold.gpu)).await?;
        let target = |track: &Track| Some((track.node()?.clone(), track.scrape_job().to_owned()));
        Ok(Nodes { cards, scraped: up.spans(target, Bounds::above(0.0)).await? })
    }

    /// Cards are numbered anew when one is missing, so another card at its index may be an old neighbour.
    fn has_replaced(&self, gpu: &Gpu, left: Timestamp) -> bool {
        let all = || self.cards[&gpu.node].values();
        let last = all().filter_map(|(_, seen)| seen.end()).max();
        let present = Vec::from_iter(all().filter(|(_, seen)| seen.end().map(|end| end + LOOKBACK) > last));
        let is_new =
            |(other, seen): &&&(Gpu, Spans)| other.card != gpu.card && seen.start() >= Some(left - LOOKBACK);
        let new = Vec::from_iter(present.iter().filter(is_new));
        let before = all().filter(|(_, seen)| seen.contains(left - Interval(1))).count();
        !new.is_empty()
            && !present.iter().any(|(other, _)| other.card == gpu.card)
            && (new.iter().any(|(other, _)| other.index == gpu.index)
                || new.len() == present.len()
                || present.len() >= before)
    }

    /// `None` if its node has been rebuilt.
    fn why_silent(&self, gpu: &Gpu, left: Timestamp) -> Option<Problem> {
        let scraped = self.scraped.get(&(gpu.node.clone(), gpu.scrape_job.clone()));
        let seen = self.cards[&gpu.node].values().map(|card| &card.1).chain(scraped);
        let since =
            Spans::from_iter(seen.flat_map(Spans::iter)).within(Span::new(left - Interval(1), Span::ALL.end));
        if since.clone().bridged(REBUILT_AFTER).iter().count() > 1 {
            return None;
        }
        Some(if since.length() > LOOKBACK { Problem::StoppedReporting } else { Problem::NodeIsSilent })
    }
}
