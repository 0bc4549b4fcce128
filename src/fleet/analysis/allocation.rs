//! Who held each GPU, and when. A GPU is there while it reports its utilisation.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use foldhash::HashMap;
use luciola_model::Timestamp;

pub use super::sightings::Detail;
use super::sightings::{Sighting, sightings};
use crate::inventory::Inventory;
use crate::reader::Reader;
use crate::spans::{HANDOVER, Span, Spans};
use crate::things::{Card, Gpu, Job, Node};

/// A stretch of time in which nothing changed about who has a card.
#[derive(Clone)]
pub struct Hold {
    pub gpu: Gpu,
    /// `None` where the GPU was unallocated.
    pub job: Option<Job>,
    pub span: Span,
    /// Jobs that have one GPU at one time get equal shares of it.
    pub share: f64,
    /// The same share, of the whole card. MIG instances divide a card by their sizes.
    pub card_share: f64,
}

#[derive(Default)]
pub struct CardUse {
    /// In order. Two holds have the same span, or do not overlap.
    pub holds: Vec<Hold>,
    /// When a GPU's utilisation was a blank reading.
    pub blank: BTreeMap<Gpu, Spans>,
    /// The long stretches in which a job held a GPU at a utilisation of 0.
    pub unused: BTreeMap<(Gpu, Job), Spans>,
}

impl CardUse {
    pub fn holds_in(&self, span: Span) -> impl Iterator<Item = &Hold> {
        let first = self.holds.partition_point(|hold| hold.span.end <= span.start);
        self.holds[first..].iter().take_while(move |hold| hold.span.start < span.end)
    }

    pub fn blank_of(&self, gpu: &Gpu) -> &Spans {
        self.blank.get(gpu).unwrap_or(Spans::NONE)
    }
}

pub type Allocation = HashMap<Card, CardUse>;

pub async fn allocation(inventory: &mut Inventory, detail: Detail) -> Result<Allocation> {
    let signal = inventory.signal("utilisation").await?;
    let mut tracks = Vec::from_iter(signal.tracks.iter().filter_map(|track| Some((track.gpu()?, track))));
    tracks.sort_unstable_by_key(|&(gpu, _)| &gpu.card);
    let memory = &inventory.reader.memory;
    let reader = Reader { memory: Arc::new(memory.new_empty()), ..inventory.reader.clone() };
    let pieces = Vec::from_iter(tracks.iter().map(|(_, track)| track.piece));
    let mut sightings = sightings(&reader, &signal.selected, &pieces, detail).await?.into_iter();
    let mut cards = Allocation::default();
    for of_card in tracks.chunk_by(|a, b| a.0.card == b.0.card) {
        tokio::task::consume_budget().await;
        let mut seen = Seen::default();
        for (&(gpu, track), sighting) in of_card.iter().zip(&mut sightings) {
            seen.add(gpu, track.job.as_ref(), sighting);
        }
        let used = seen.finish(detail);
        let span_bytes: usize = used.blank.values().chain(used.unused.values()).map(Spans::bytes).sum();
        memory.try_grow(used.holds.capacity() * size_of::<Hold>() + span_bytes)?;
        cards.extend((!used.holds.is_empty()).then(|| (of_card[0].0.card.clone(), used)));
    }
    Ok(cards)
}

/// What all series of one card say.
#[derive(Default)]
struct Seen {
    claims: BTreeMap<(Gpu, Option<Job>), Spans>,
    blank: BTreeMap<Gpu, Spans>,
    used: BTreeMap<Gpu, Vec<Span>>,
}

impl Seen {
    fn add(&mut self, gpu: &Gpu, job: Option<&Job>, Sighting { present, blank, used }: Sighting) {
        self.claims.entry((gpu.clone(), job.cloned())).or_default().add(&present);
        if !blank.is_empty() {
            self.blank.entry(gpu.clone()).or_default().add(&blank);
        }
        if job.is_some() && !used.is_empty() {
            self.used.entry(gpu.clone()).or_default().extend(used.iter());
        }
    }

    fn finish(self, detail: Detail) -> CardUse {
        let Seen { mut claims, blank, used } = self;
        claims.values_mut().for_each(|spans| *spans = std::mem::take(spans).bridged(HANDOVER));
        let mut unused = BTreeMap::new();
        if let Detail::Unused(least) = detail {
            let used = BTreeMap::from_iter(used.into_iter().map(|(gpu, used)| (gpu, Spans::from_iter(used))));
            for ((gpu, job), held) in &claims {
                let Some(job) = job else { continue };
                let spans = held.less(used.get(gpu).unwrap_or(Spans::NONE)).lasting(least);
                unused.extend((!spans.is_empty()).then(|| ((gpu.clone(), job.clone()), spans)));
            }
        }
        CardUse { holds: share(claims), blank, unused }
    }
}

/// Cuts the claims on one card wherever one starts or ends. A series with no job yields to one with a job.
fn share(claims: BTreeMap<(Gpu, Option<Job>), Spans>) -> Vec<Hold> {
    let mut waiting =
        Vec::from_iter(claims.iter().flat_map(|(who, spans)| spans.iter().map(move |span| (span, who))));
    waiting.sort_unstable_by(|a, b| b.cmp(a));
    let (mut open, mut holds) = (vec![], Vec::<Hold>::new());
    let mut now = Span::ALL.start;
    while !(open.is_empty() && waiting.is_empty()) {
        while let Some(next) = waiting.pop_if(|next| next.0.start <= now) {
            open.push(next);
        }
        open.sort_unstable_by_key(|claim| claim.1);
        let borders = open.iter().map(|claim| claim.0.end).chain(waiting.last().map(|next| next.0.start));
        let span = Span::new(now, borders.min().unwrap_or(now));
        let by_gpu = || open.chunk_by(|a, b| a.1.0 == b.1.0);
        let size = |gpu: &Gpu| gpu.slices.unwrap_or(1.0);
        let card_size: f64 = by_gpu().map(|claims| size(&claims[0].1.0)).sum();
        let first_new = holds.len();
        for claims in by_gpu() {
            let holders = &claims[usize::from(claims.len() > 1 && claims[0].1.1.is_none())..];
            let share = 1.0 / holders.len() as f64;
            holds.extend(holders.iter().map(|(_, (gpu, job))| Hold {
                gpu: gpu.clone(),
                job: job.clone(),
                span,
                share,
                card_share: share * size(gpu) / card_size,
            }));
        }
        merge_if_unchanged(&mut holds, first_new);
        open.retain(|claim| claim.0.end > span.end);
        now = span.end;
    }
    holds.shrink_to_fit();
    holds
}

/// Where the holds from `first_new` on only continue those before them, lengthens those instead.
fn merge_if_unchanged(holds: &mut Vec<Hold>, first_new: usize) {
    let (old, new) = holds.split_at_mut(first_new);
    let Some(span) = new.first().map(|hold| hold.span) else { return };
    let first_touching = old.partition_point(|hold| hold.span.end < span.start);
    let before = &mut old[first_touching..];
    if before.iter().map(|hold| (&hold.gpu, &hold.job)).eq(new.iter().map(|hold| (&hold.gpu, &hold.job))) {
        before.iter_mut().for_each(|hold| hold.span.end = span.end);
        holds.truncate(first_new);
    }
}

/// Cuts the holds at each of `borders`, which are in order.
pub fn cut_at(allocation: &mut Allocation, borders: &[Timestamp], memory: &MemoryReservation) -> Result<()> {
    for card in allocation.values_mut().filter(|_| !borders.is_empty()) {
        let mut parts = vec![];
        for together in card.holds.chunk_by(|a, b| a.span == b.span) {
            let Span { mut start, end } = together[0].span;
            let later = &borders[borders.partition_point(|&border| border <= start)..];
            for border in later.iter().copied().take_while(|&border| border < end).chain([end]) {
                let span = Span::new(std::mem::replace(&mut start, border), border);
                parts.extend(together.iter().map(|hold| Hold { span, ..hold.clone() }));
            }
        }
        memory.try_grow((parts.len() - card.holds.len()) * size_of::<Hold>())?;
        parts.shrink_to_fit();
        card.holds = parts;
    }
    Ok(())
}

/// The parts of `span` in which a slot of a node had no GPU that reported, for each GPU that was there last.
/// A card that takes over another's slot so continues it, and the fleet does not grow by each repair.
pub fn absences(allocation: &Allocation, span: Span) -> Vec<(Gpu, Span)> {
    let mut slots = HashMap::<(&Node, &str), Vec<&Hold>>::default();
    for hold in allocation.values().flat_map(|card| card.holds_in(span)) {
        slots.entry((&hold.gpu.node, hold.gpu.slot())).or_default().push(hold);
    }
    let mut absences = vec![];
    for mut holds in slots.into_values() {
        holds.sort_by_key(|hold| (hold.span.end, &hold.gpu));
        let present = Spans::from_iter(holds.iter().map(|hold| hold.span));
        for gap in Spans::from(span).less(&present).iter() {
            let neighbour = holds.partition_point(|hold| hold.span.end <= gap.start).saturating_sub(1);
            let end = holds[neighbour].span.end;
            let first = holds.partition_point(|hold| hold.span.end < end);
            let together = holds[first..].iter().take_while(|hold| hold.span.end == end);
            let mut gpus = Vec::from_iter(together.map(|hold| &hold.gpu));
            gpus.dedup();
            absences.extend(gpus.into_iter().map(|gpu| (gpu.clone(), gap)));
        }
    }
    absences
}
