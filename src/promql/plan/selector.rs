//! The leaves of a plan: scans that decode each series and evaluate its steps in one go.

use std::sync::Arc;

use luciola_model::{Interval, Labels, Matcher, TimeRange, Timestamp};
use luciola_storage::{SeriesData, Statistic, Streams, Summaries, SummaryPlan};

use super::names::SeriesName;
use super::scanner::{Evaluate, Scanner};
use super::selected::Selected;
use super::windows::{SeriesSamples, WindowCall, Windows};
use super::{Buckets, Planner, Scope, Vector};
use crate::error::{Result, fail};
use crate::exec::{Grid, Rows, node};
use crate::functions::smoothed_value;
use crate::kernels::{Latest, summaries};
use crate::syntax::{Edges, Selector, Span};

/// Opening a part's files and first pages takes about as long as scanning this many samples.
const COST_OF_A_PART: usize = 10_000;
/// An aggregation keeps a cell for each partition, group and step. Where groups times steps could exceed
/// this, a scan gets no more partitions than there are threads.
const MAX_TAPERED_CELLS: usize = 8 << 20;
const CELLS_PER_GROUP: usize = 32;

/// What an instant selector shows of the newest sample.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Reading {
    Value,
    Time,
    StartTime,
    /// As `Time`, but it is an error if the sample is a histogram.
    InfoTime,
}

/// The times to read for windows of `range` that end at `ends` and look `after` further.
pub fn reach(ends: Grid, range: Interval, after: Interval) -> TimeRange {
    TimeRange::new(ends.start - range + Interval(1), ends.end() + after)
}

impl Planner {
    /// `None` where summaries are of no use. Each window starts and ends at one of `borders`.
    fn summary_plan(
        &self,
        selected: &Selected,
        statistics: Option<&'static [Statistic]>,
        borders: impl Iterator<Item = Timestamp>,
    ) -> Option<Arc<SummaryPlan>> {
        let statistics = statistics.filter(|_| self.context.shortcuts.summaries)?;
        SummaryPlan::new(&selected.selection, selected.times, statistics, borders).map(Arc::new)
    }

    /// Plans a scan. `start` is called once for each partition.
    fn scan<E: Evaluate>(
        &self,
        what: String,
        (selected, summaries): (Selected, Option<Arc<SummaryPlan>>),
        scope: &Scope,
        start: impl Fn() -> E + Send + Sync + 'static,
    ) -> Vector {
        let Selected { labels, selection, description, projected, .. } = selected;
        let work = selection.weight()
            + (labels.len() * scope.grid.count + selection.part_count() * COST_OF_A_PART) as u64;
        let most_groups = labels.chunk_by(|a, b| a == b).count();
        let mut sizes = self.context.tapered(work);
        if most_groups * (scope.grid.count + CELLS_PER_GROUP) > MAX_TAPERED_CELLS
            || labels.len() < sizes.len()
        {
            sizes = vec![1; self.context.partitions(work).min(labels.len().max(1))];
        }
        let shares = selection.split(&sizes);
        let context = self.context.clone();
        let totals_only = scope.buckets == Buckets::Dropped;
        let how = if summaries.is_some() { ", summaries" } else { "" };
        let title = ("Scan", format!("{what} of {description}, steps={}{how}", scope.grid.count));
        let plan = node::source(title, shares.len(), move |partition| {
            Scanner::new(
                (&selection, &summaries),
                shares[partition].clone(),
                context.clone(),
                totals_only,
                start(),
            )
        });
        Vector { projected, ..Vector::new(labels.iter().cloned().map(SeriesName::from).collect(), plan) }
    }

    pub(super) async fn instant_selector(
        &mut self,
        selector: &Selector,
        span: Span,
        scope: &Scope,
    ) -> Result<Vector> {
        let times = self.shifted(scope.grid, &selector.shift)?;
        if selector.edges != Edges::Smoothed {
            return self.latest(&selector.matchers, times, Reading::Value, scope).await;
        }
        let call = WindowCall {
            name: "smoothed",
            kernel: |window, annotations| Ok(smoothed_value(window, annotations)),
            steps: scope.grid,
            ends: times,
            range: Interval(0),
            edges: Edges::Smoothed,
            scalars: vec![],
            position: span.start,
            expects_counter: false,
        };
        self.scan_windows(&selector.matchers, call, Streams::Samples, scope).await
    }

    pub(super) async fn scan_windows(
        &mut self,
        matchers: &[Matcher],
        call: WindowCall,
        streams: Streams,
        scope: &Scope,
    ) -> Result<Vector> {
        let (before, after) = call.margins(&self.context);
        let selected =
            self.select(matchers, reach(call.ends, call.range + before, after), streams, scope).await?;
        let what = call.to_string();
        let labels = selected.labels.clone();
        let context = self.context.clone();
        let kernel = summaries::lookup(call.name).filter(|_| call.edges == Edges::Plain);
        let borders = call.ends.earlier(call.range).times().chain(call.ends.times());
        let plan = self.summary_plan(&selected, kernel.map(|kernel| kernel.statistics), borders);
        Ok(self.scan(what, (selected, plan), scope, move || WindowScan {
            windows: Windows::new(call.clone(), context.clone()),
            labels: labels.clone(),
        }))
    }

    pub(super) async fn latest(
        &mut self,
        matchers: &[Matcher],
        times: Grid,
        reading: Reading,
        scope: &Scope,
    ) -> Result<Vector> {
        let lookback = self.context.lookback;
        let fast = self.context.shortcuts.kernels;
        let streams =
            if reading == Reading::StartTime { Streams::SamplesAndStarts } else { Streams::Samples };
        let selected = self.select(matchers, reach(times, lookback, Interval(0)), streams, scope).await?;
        let labels = selected.labels.clone();
        let statistics = matches!(reading, Reading::Value | Reading::Time)
            .then_some(&[Statistic::Last, Statistic::LastAge][..]);
        let plan = self.summary_plan(&selected, statistics, times.times());
        Ok(self.scan(format!("latest {reading:?}").to_lowercase(), (selected, plan), scope, move || {
            LatestScan {
                grid: times,
                lookback,
                reading,
                fast,
                labels: labels.clone(),
                latest: Latest::default(),
            }
        }))
    }
}

struct WindowScan {
    windows: Windows,
    labels: Arc<Vec<Labels>>,
}

impl Evaluate for WindowScan {
    fn samples(
        &mut self,
        series: u32,
        data: &mut SeriesData,
        new_clock: bool,
        rows: &mut Rows,
    ) -> Result<()> {
        self.windows.evaluate(series, SeriesSamples::of(data, &self.labels[series as usize]), new_clock, rows)
    }

    fn summaries(&mut self, series: u32, summaries: &Summaries, new_clock: bool, rows: &mut Rows) -> bool {
        self.windows.evaluate_summaries(series, summaries, &self.labels[series as usize], new_clock, rows)
    }
}

struct LatestScan {
    grid: Grid,
    lookback: Interval,
    reading: Reading,
    fast: bool,
    labels: Arc<Vec<Labels>>,
    latest: Latest,
}

impl Evaluate for LatestScan {
    fn samples(
        &mut self,
        series: u32,
        data: &mut SeriesData,
        new_clock: bool,
        rows: &mut Rows,
    ) -> Result<()> {
        if new_clock {
            self.latest.find(&data.times, self.grid, self.lookback);
        }
        if self.fast && data.histograms.is_empty() && self.reading != Reading::StartTime {
            let out = rows.begin(self.latest.steps.clone());
            match self.reading {
                Reading::Value => self.latest.values(data.values(), out),
                _ => self.latest.seconds(&data.times, out),
            }
            self.latest.hide_ended(&data.times, &data.stale, self.grid, out);
        } else {
            plain_latest(data, &self.labels[series as usize], self.grid, self.lookback, self.reading, rows)?;
        }
        rows.end(series);
        Ok(())
    }

    fn summaries(&mut self, series: u32, summaries: &Summaries, new_clock: bool, rows: &mut Rows) -> bool {
        if new_clock {
            self.latest.find(&summaries.ends, self.grid, self.lookback);
        }
        let read =
            |time: Timestamp, value| if self.reading == Reading::Value { value } else { time.seconds() };
        let out = rows.begin(self.latest.steps.clone());
        self.latest.of_summaries(summaries, (self.grid, self.lookback), read, out);
        rows.end(series);
        true
    }
}

fn plain_latest(
    data: &mut SeriesData,
    labels: &Labels,
    grid: Grid,
    lookback: Interval,
    reading: Reading,
    rows: &mut Rows,
) -> Result<()> {
    fn newest<T>(items: &[T], now: Timestamp, time: impl Fn(&T) -> Timestamp) -> Option<(Timestamp, usize)> {
        items.partition_point(|item| time(item) <= now).checked_sub(1).map(|at| (time(&items[at]), at))
    }
    data.make_floats();
    rows.begin(0..grid.count);
    for (step, now) in grid.times().enumerate() {
        let float = newest(&data.times, now, |&t| t);
        let histogram = newest(&data.histograms, now, |h| h.0);
        let Some((time, at)) = float.max(histogram) else { continue };
        if time <= now - lookback || newest(&data.stale, now, |&t| t).is_some_and(|marker| marker.0 > time) {
            continue;
        }
        match reading {
            Reading::Value if float > histogram => rows.set_float(step, data.floats()[at]),
            Reading::Value => rows.set_histogram(step, &data.histograms[at].1),
            Reading::InfoTime if histogram > float => {
                return fail(format!("this should be an info metric, with float samples: {labels}"));
            }
            Reading::Time | Reading::InfoTime => rows.set_float(step, time.seconds()),
            Reading::StartTime => {
                let start = data.starts.binary_search_by_key(&time, |start| start.0);
                rows.set_float(step, start.map_or(0.0, |at| data.starts[at].1.seconds()));
            }
        }
    }
    Ok(())
}
