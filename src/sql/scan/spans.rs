//! A row for each stretch of time in which a group's values stay within bounds.

use super::reader::{Collector, Rows};
use super::steps::Series;
use super::{Bounds, Column, Term};
use crate::model::{Interval, TimeRange, Timestamp};

/// Where one series takes over from another, late scrapes may leave a gap of this much.
const HANDOVER: Interval = Interval::SECOND.times(5);

pub struct Spans {
    values: Bounds,
    range: TimeRange,
    least: Interval,
    each_value: bool,
    group: u32,
    series_count: u32,
    /// Of the group that is being read.
    found: Vec<Span>,
}

#[derive(Clone, Copy)]
struct Span {
    start: Timestamp,
    end: Timestamp,
    value: f64,
    series: u32,
}

impl Spans {
    pub fn new(values: Bounds, range: TimeRange, least: i64, each_value: bool) -> Spans {
        Spans { values, range, least: Interval(least), each_value, group: 0, series_count: 0, found: vec![] }
    }
}

impl Collector for Spans {
    fn add(&mut self, group: u32, mut series: Series, out: &mut Rows) {
        if group != self.group {
            self.finish(out);
            self.group = group;
        }
        if series.data().times.is_empty() {
            return;
        }
        let (least, greatest) = series.extent();
        let verdict = self.values.decide((least, greatest));
        if verdict == Some(false) {
            return;
        }
        let is_uniform = verdict.is_some() && !(self.each_value && least.to_bits() != greatest.to_bits());
        let (mut runs, mut start) = (vec![], 0);
        for last in series.breaks() {
            if is_uniform {
                runs.push((start, last, least));
            } else {
                let values = series.with(Term::Value).0;
                while let Some(skipped) = values[start..=last].iter().position(|&v| self.values.contains(v)) {
                    let (first, value) = (start + skipped, values[start + skipped]);
                    let rest = values[first..=last].iter();
                    let length = match self.each_value {
                        true => rest.take_while(|next| next.to_bits() == value.to_bits()).count(),
                        false => rest.take_while(|&&next| self.values.contains(next)).count(),
                    };
                    start = first + length;
                    runs.push((first, start - 1, value));
                }
            }
            start = last + 1;
        }
        self.series_count += 1;
        self.found.extend(runs.into_iter().map(|(first, last, value)| Span {
            start: series.data().times[first],
            end: series.end_of(last),
            value: if self.each_value { value } else { 0.0 },
            series: self.series_count,
        }));
    }

    fn finish(&mut self, out: &mut Rows) {
        self.found.sort_by(|a, b| a.value.total_cmp(&b.value).then((a.start, a.end).cmp(&(b.start, b.end))));
        self.found.dedup_by(|next, span| {
            let slack = if next.series == span.series { Interval(0) } else { HANDOVER };
            let goes_on = next.value.to_bits() == span.value.to_bits() && next.start <= span.end + slack;
            if goes_on && next.end > span.end {
                (span.end, span.series) = (next.end, next.series);
            }
            goes_on
        });
        for span in self.found.drain(..) {
            let (start, end) = (span.start.max(self.range.min), span.end.min(self.range.max + Interval(1)));
            if start < end && end - start >= self.least {
                out.push(self.group, |column| match column {
                    Column::Start => start.0 as f64,
                    Column::End => end.0 as f64,
                    _ => span.value,
                });
            }
        }
    }
}
