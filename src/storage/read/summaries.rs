//! Reads series as summaries, none of which has samples on both sides of a window's border.

use std::ops::Range;
use std::sync::Arc;

use luciola_model::{Day, Interval, TimeRange, Timestamp};

use super::chunk_lists::SkippedDays;
use super::digests::{DigestOrigin, place_of};
use super::scan::Scan;
use super::selection::Origin;
use super::summary_plan::SummaryPlan;
use crate::Result;
use crate::digest::hours::{Hours, ends_of};
use crate::digest::summary::{Statistic, Summaries, can_summarise};
use crate::digest::values::OpenValues;
use crate::digest::{Section, days_of};
use crate::objects::Handle;
use crate::part::frames;
use crate::series::{SeriesData, grown};

/// Neighbours' statistics are decoded together, about this many at a time.
const DECODED_AHEAD: usize = 1024;

pub struct SummaryScan {
    plan: Arc<SummaryPlan>,
    series: std::vec::IntoIter<u32>,
    /// The days that digests answer for.
    summarised: Arc<SkippedDays>,
    /// For the series that have other days too.
    raw: Scan,
    put_off: Vec<u32>,
    /// By origin.
    blocks: Vec<OpenBlock>,
    days: Vec<SummarisedDay>,
    last_days: Vec<SummarisedDay>,
    of_raw: Summaries,
    summaries: Summaries,
    /// Set while `summaries` holds a stretch of one block, in place of one series.
    decoded: Option<Decoded>,
    bytes_read: u64,
}

struct Decoded {
    /// The origin, and the block's number there.
    block: (u32, usize),
    places: Range<usize>,
    /// The `Hours::pattern_of` behind the ends.
    pattern: usize,
}

/// Where one day's summaries are.
struct SummarisedDay {
    day: Day,
    /// The origin, and a bit for each hour. `None` for a day that was read raw.
    stored: Option<(u32, u32)>,
    places: Range<usize>,
}

#[derive(Default)]
struct OpenBlock {
    number: Option<usize>,
    handle: Handle,
    bytes: Vec<u8>,
    hours: Hours,
    /// For each of the plan's statistics, with its place in `bytes`.
    values: Vec<(Range<usize>, OpenValues)>,
}

impl SummaryScan {
    /// `all` must be in order.
    pub fn new(plan: Arc<SummaryPlan>, all: impl ExactSizeIterator<Item = u32> + Clone) -> SummaryScan {
        let selection = &plan.selection;
        let first_piece = selection.starts[all.clone().next().unwrap_or(0) as usize];
        let mut summarised = SkippedDays { first_piece, days: vec![] };
        let (mut series, mut mixed, mut put_off) = (Vec::with_capacity(all.len()), vec![], vec![]);
        for number in all {
            let (pieces, mut has_summaries, mut has_others) = (selection.pieces_of(number), false, false);
            summarised.days.resize(selection.starts[number as usize] - first_piece, 0);
            for (days, others) in pieces.iter().map(|&piece| plan.summarised_days(piece, pieces)) {
                summarised.days.push(days);
                (has_summaries, has_others) = (has_summaries || days != 0, has_others || others);
            }
            (if has_summaries { &mut series } else { &mut put_off }).push(number);
            mixed.extend((has_summaries && has_others).then_some(number));
        }
        let summarised = Arc::new(summarised);
        SummaryScan {
            series: series.into_iter(),
            raw: Scan::new(selection.clone(), mixed).skipping(summarised.clone()),
            summarised,
            put_off,
            blocks: selection.origins.iter().map(|_| OpenBlock::default()).collect(),
            days: vec![],
            last_days: vec![],
            of_raw: Summaries::default(),
            summaries: Summaries::default(),
            decoded: None,
            bytes_read: 0,
            plan,
        }
    }

    pub fn bytes_read(&self) -> u64 {
        self.bytes_read + self.raw.bytes_read()
    }

    /// For a series whose summaries turn out not to give the exact result.
    pub fn put_off(&mut self, series: u32) {
        self.put_off.push(series);
    }

    /// Once `next` has ended: the series that it did not give and those that were put off, and their samples.
    pub fn rest(mut self) -> (Vec<u32>, Scan) {
        self.put_off.sort_unstable();
        (self.put_off.clone(), Scan::new(self.plan.selection.clone(), self.put_off))
    }

    /// The rare wait is boxed, since this future is made and moved for each series.
    pub async fn next(&mut self) -> Result<Option<(u32, &Summaries)>> {
        while let Some(series) = self.series.next() {
            self.days.clear();
            self.summaries.stale.clear();
            if self.raw.upcoming() == Some(series)
                && let Some((_, data)) = Box::pin(self.raw.next()).await?
            {
                if !can_summarise(data) {
                    self.put_off.push(series);
                    continue;
                }
                summarise(data, &self.plan, &mut self.of_raw, &mut self.days);
                self.summaries.stale.extend(&data.stale);
            }
            let selection = &*self.plan.selection;
            let days =
                &self.summarised.days[selection.starts[series as usize] - self.summarised.first_piece..];
            let pieces = selection.pieces_of(series);
            for (piece, &days) in pieces.iter().zip(days) {
                let (Origin::Digest { digest, .. }, 1..) = (&selection.origins[piece.origin as usize], days)
                else {
                    continue;
                };
                let (block, (number, place)) =
                    (&mut self.blocks[piece.origin as usize], place_of(piece.series));
                if block.number != Some(number) {
                    Box::pin(block.open(digest, number, &self.plan.statistics)).await?;
                    self.bytes_read += block.bytes.len() as u64;
                }
                let first_day = digest.read.first_day;
                let is_read =
                    |&&time: &&Timestamp| days & days_of(first_day, TimeRange::new(time, time)) != 0;
                self.summaries.stale.extend(block.hours.stale_of(place).iter().filter(is_read));
                if pieces.len() == 1 && self.days.is_empty() && block.hours.lies_within(place, days) {
                    self.show_stored((piece.origin, number), place, first_day);
                    return Ok(Some((series, &self.summaries)));
                }
                for (own, places) in block.hours.days_of(place).filter(|own| days >> own.0.day & 1 == 1) {
                    let day = Day(first_day.0 + i64::from(own.day));
                    self.days.push(SummarisedDay { day, stored: Some((piece.origin, own.hours)), places });
                }
            }
            self.assemble();
            return Ok(Some((series, &self.summaries)));
        }
        Ok(None)
    }

    /// For a series that one block has all of, which most are.
    fn show_stored(&mut self, block: (u32, usize), series: usize, first_day: Day) {
        let OpenBlock { bytes, hours, values, .. } = &mut self.blocks[block.0 as usize];
        let Summaries { ends, clock, stale, columns, first } = &mut self.summaries;
        let (places, pattern) = (hours.places_of(series), hours.pattern_of(series));
        let before = self.decoded.take().filter(|decoded| decoded.block == block);
        if before.as_ref().is_none_or(|before| before.pattern != pattern) {
            clock.0 += 1;
            ends.clear();
            for (own, _) in hours.days_of(series) {
                ends.extend(ends_of(Day(first_day.0 + i64::from(own.day)), own.hours));
            }
        }
        let at_hand = before.map(|before| before.places);
        let at_hand =
            at_hand.filter(|all| all.start <= places.start && places.end <= all.end).unwrap_or_else(|| {
                let all = places.start..places.end.max(hours.count.min(places.start + DECODED_AHEAD));
                for ((within, values), &statistic) in values.iter_mut().zip(&self.plan.statistics) {
                    values.read(
                        &bytes[within.clone()],
                        all.start,
                        grown(&mut columns[statistic as usize], all.len()),
                    );
                }
                all
            });
        stale.sort_unstable();
        *first = places.start - at_hand.start;
        self.decoded = Some(Decoded { block, places: at_hand, pattern });
    }

    fn assemble(&mut self) {
        let Summaries { ends, clock, stale, columns, first } = &mut self.summaries;
        *first = 0;
        self.days.sort_unstable_by_key(|day| day.day);
        stale.sort_unstable();
        let is_alike = |(a, b): (&SummarisedDay, &SummarisedDay)| {
            a.day == b.day && a.stored.zip(b.stored).is_some_and(|(a, b)| a.1 == b.1)
        };
        if self.decoded.take().is_some()
            || self.days.len() != self.last_days.len()
            || !self.days.iter().zip(&self.last_days).all(is_alike)
        {
            clock.0 += 1;
            ends.clear();
            for SummarisedDay { day, stored, places } in &self.days {
                match *stored {
                    Some((_, hours)) => ends.extend(ends_of(*day, hours)),
                    None => ends.extend(&self.of_raw.ends[places.clone()]),
                }
            }
        }
        let origin = |day: &SummarisedDay| day.stored.map(|stored| stored.0);
        let mut done = 0;
        for days in self.days.chunk_by(|a, b| origin(a) == origin(b) && a.places.end == b.places.start) {
            let places = days[0].places.start..days[days.len() - 1].places.end;
            for (number, &statistic) in self.plan.statistics.iter().enumerate() {
                let out = &mut grown(&mut columns[statistic as usize], ends.len())[done..][..places.len()];
                match origin(&days[0]).map(|origin| &mut self.blocks[origin as usize]) {
                    Some(OpenBlock { bytes, values, .. }) => {
                        let (within, values) = &mut values[number];
                        values.read(&bytes[within.clone()], places.start, out);
                    }
                    None => out.copy_from_slice(&self.of_raw[statistic][places.clone()]),
                }
            }
            done += places.len();
        }
        std::mem::swap(&mut self.days, &mut self.last_days);
    }
}

/// One summary for each stretch between two borders within a day. It ends with its last sample.
fn summarise(series: &SeriesData, plan: &SummaryPlan, out: &mut Summaries, days: &mut Vec<SummarisedDay>) {
    out.clear();
    let (mut borders, mut done) = (&plan.borders[..], 0);
    while let Some(&time) = series.times.get(done) {
        borders = &borders[borders.partition_point(|&border| border < time)..];
        let last = time.day().range().max.min(borders.first().copied().unwrap_or(Timestamp::MAX));
        let last = if plan.is_hourly {
            last.min(time + Interval((-time.0).rem_euclid(Interval::HOUR.0)))
        } else {
            last
        };
        let rows = done..done + series.times[done..].partition_point(|&time| time <= last);
        done = rows.end;
        out.push(series, rows, series.times[done - 1], &plan.statistics);
        match days.last_mut() {
            Some(last) if last.day == time.day() => last.places.end += 1,
            _ => days.push(SummarisedDay {
                day: time.day(),
                stored: None,
                places: out.ends.len() - 1..out.ends.len(),
            }),
        }
    }
}

impl OpenBlock {
    async fn open(&mut self, digest: &DigestOrigin, number: usize, statistics: &[Statistic]) -> Result<()> {
        let (group, sections) =
            (&digest.group, statistics.iter().map(|&statistic| Section::Values(statistic)));
        let extents = Vec::from_iter(
            [Section::Hours].into_iter().chain(sections).map(|section| group.extent(section, number)),
        );
        self.number = None;
        group.read(&mut self.handle, &extents, &mut self.bytes).await?;
        let mut end = extents[0].length as usize;
        frames::read_whole(&self.bytes[..end], &mut vec![])
            .and_then(|bytes| self.hours.decode(bytes, group.series_of(number).len(), digest.read.start()))
            .ok_or_else(|| group.malformed())?;
        self.values.resize_with(statistics.len(), Default::default);
        for ((within, values), extent) in self.values.iter_mut().zip(&extents[1..]) {
            *within = end..end + extent.length as usize;
            end = within.end;
            values.open(&self.bytes[within.clone()], self.hours.count).ok_or_else(|| group.malformed())?;
        }
        self.number = Some(number);
        Ok(())
    }
}
