//! Decides which days of a series are read as summaries.
//!
//! A series' day comes from a digest if no border cuts any of its hours, and nothing else holds or hides samples
//! of the series on that day. Its other days are read raw, and summarised on the spot.

use std::sync::Arc;

use luciola_model::{Day, Interval, TimeRange, Timestamp};

use super::selection::{Origin, Piece, Selection, Streams, hidden_ranges};
use crate::digest::summary::Statistic;
use crate::digest::{Days, days_of};

/// What all scans of one selection share.
pub struct SummaryPlan {
    pub(super) selection: Arc<Selection>,
    pub(super) statistics: Vec<Statistic>,
    pub(super) borders: Vec<Timestamp>,
    /// Whether each full hour is a border too.
    pub(super) is_hourly: bool,
    /// For each origin, the days that no border cuts.
    uncut_days: Vec<Days>,
}

impl SummaryPlan {
    /// `None` where no digest is of use. `asked` is the range that the selection was made for. A window holds the
    /// times after one of `borders`, up to another.
    pub fn new(
        selection: &Arc<Selection>,
        asked: TimeRange,
        statistics: &[Statistic],
        borders: impl Iterator<Item = Timestamp>,
    ) -> Option<SummaryPlan> {
        let has_digests = selection.origins.iter().any(|origin| matches!(origin, Origin::Digest { .. }));
        if !has_digests || selection.streams != Streams::Samples || selection.sample_cap.is_some() {
            return None;
        }
        let mut borders = Vec::from_iter(borders);
        borders.sort();
        let cuts = borders.iter().filter(|border| border.0 % Interval::HOUR.0 != 0);
        let mut cut_days = Vec::from_iter(cuts.map(|border| border.day()));
        let cut_count = cut_days.len();
        cut_days.dedup();
        let retention_cut = Some(selection.range.min).filter(|&oldest| oldest > asked.min);
        let uncut_days = selection.origins.iter().map(|origin| {
            let Origin::Digest { digest, .. } = origin else { return 0 };
            let first_day = digest.read.first_day;
            let near =
                cut_days[cut_days.partition_point(|&day| day < first_day)..].iter().take(Days::BITS as usize);
            let cut = near.copied().chain(retention_cut.map(Timestamp::day));
            cut.fold(digest.read.days, |days, day| days & !days_of(first_day, day.range()))
        });
        let uncut_days = Vec::from_iter(uncut_days);
        // Summarising a stretch on the spot costs about what a stored hour saves.
        let is_of_use = stored_hours(selection, &uncut_days) >= cut_count.max(1);
        let (selection, statistics) = (selection.clone(), statistics.to_vec());
        is_of_use.then_some(SummaryPlan { selection, statistics, borders, is_hourly: false, uncut_days })
    }

    /// No summary has samples of two hours, or both inside and outside `asked`. Its last sample tells which, and
    /// not its end.
    pub fn hourly(
        selection: &Arc<Selection>,
        asked: TimeRange,
        statistics: &[Statistic],
    ) -> Option<SummaryPlan> {
        let (before, last) = (asked.min - Interval(1), asked.max);
        let is_within_a_day = |border: &Timestamp| {
            ![Timestamp::MIN, Timestamp::MAX].contains(border) && (border.0 + 1) % Interval::DAY.0 != 0
        };
        let plan = SummaryPlan::new(
            selection,
            asked,
            statistics,
            [before, last].into_iter().filter(is_within_a_day),
        );
        plan.map(|plan| SummaryPlan { is_hourly: true, ..plan })
    }

    /// The days of one of a series' pieces that its digest answers for, and whether there are others.
    #[inline]
    pub(super) fn summarised_days(&self, piece: Piece, all: &[Piece]) -> (Days, bool) {
        let origins = &self.selection.origins;
        let Origin::Digest { digest, hidden } = &origins[piece.origin as usize] else { return (0, true) };
        let (outline, days_of) =
            (digest.outline(piece.series), |times| days_of(digest.read.first_day, times));
        let uncut = self.uncut_days[piece.origin as usize];
        if all.len() == 1 && outline.is_summarised && hidden.is_empty() && uncut == digest.read.days {
            return (uncut, false);
        }
        let read = digest.read.days & days_of(outline.times(digest.read.start()));
        let mut days = if outline.is_summarised { read & uncut } else { 0 };
        hidden_ranges(hidden, piece.series).iter().for_each(|&gone| days &= !days_of(gone));
        for other in all.iter().filter(|other| other.origin != piece.origin) {
            match &origins[other.origin as usize] {
                Origin::Digest { digest, .. } => {
                    digest.stretches_of(other.series).for_each(|times| days &= !days_of(times))
                }
                origin => days &= !days_of(origin.times_of(other.series)),
            }
        }
        (days, days != read)
    }
}

/// How many hours of the selection's range lie on a day that some digest answers for.
fn stored_hours(selection: &Selection, uncut_days: &[Days]) -> usize {
    let mut days = foldhash::HashSet::default();
    for (origin, &uncut) in selection.origins.iter().zip(uncut_days) {
        if let Origin::Digest { digest, .. } = origin {
            let places = (0..Days::BITS).filter(|place| uncut >> place & 1 == 1);
            days.extend(places.map(|place| Day(digest.read.first_day.0 + i64::from(place))));
        }
    }
    let read = days.into_iter().map(|day| day.range().intersection(selection.range));
    read.map(|times| ((times.max - times.min).0 / Interval::HOUR.0 + 1).max(0) as usize).sum()
}
