//! The level of a signal in each step, for a job, a GPU or a node.

use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use foldhash::HashMap;
use luciola_model::{Interval, Timestamp};
use luciola_sql::extension::{Bounds, LOOKBACK, Series};
use luciola_storage::ClockId;

use super::probes::{Combine, Probe};
use crate::analysis::steps::{Grid, Steps};
use crate::inventory::{Signal, Track};
use crate::reader::{Fold, Need};
use crate::readings::rows_in;
use crate::spans::{Span, Spans};

/// The times to read for one subject, and the steps to cut them into.
#[derive(Clone)]
pub struct Window {
    pub times: Spans,
    pub grid: Grid,
}

pub struct Levels {
    grid: Grid,
    steps: Steps,
}

impl Levels {
    pub fn at(&self, time: Timestamp) -> Option<f64> {
        self.steps.get(self.grid.step_at(time)).map(f64::from)
    }

    /// Of the steps that overlap `span`.
    pub fn mean(&self, span: Span) -> Option<f64> {
        let levels = self.grid.steps(span).filter_map(|step| self.steps.get(step));
        let (sum, count) =
            levels.fold((0.0, 0.0), |(sum, count), level| (sum + f64::from(level), count + 1.0));
        (count > 0.0).then(|| sum / count)
    }
}

/// Gives the times at which a track's readings do not count.
pub type Mask = Arc<dyn Fn(&Track) -> Option<Spans> + Send + Sync>;

/// One pass over a signal. The levels count against `memory` until that is dropped.
pub struct Pass<K> {
    pub windows: Arc<HashMap<K, Window>>,
    pub mask: Option<Mask>,
    pub memory: Arc<MemoryReservation>,
}

impl<K: Eq + Hash + Send + Sync + 'static> Pass<K> {
    /// Keys with no window are not read, and those with no reading are left out.
    pub async fn levels(
        &self,
        signal: &Signal,
        probe: Probe,
        key: impl Fn(&Track) -> Option<K>,
    ) -> Result<HashMap<K, Levels>> {
        let pass =
            Pass { windows: self.windows.clone(), mask: self.mask.clone(), memory: self.memory.clone() };
        let key = |track: &Track| key(track).filter(|key| self.windows.contains_key(key));
        signal.fold_with(key, Need::Values, Levelling { pass, probe, valid: signal.valid }).await
    }
}

struct Levelling<K> {
    pass: Pass<K>,
    probe: Probe,
    valid: Bounds,
}

#[derive(Default)]
struct Cells {
    /// The step of the first cell.
    first: i64,
    cells: Vec<Cell>,
}

#[derive(Clone, Copy, Default)]
struct Cell {
    total: f64,
    count: f64,
}

/// Series that have the same times, added up sample by sample, so that a node's GPUs are cut into steps only once.
#[derive(Default)]
struct Stack {
    /// Where the times came from, which mostly spares comparing them.
    source: (ClockId, Range<usize>),
    times: Vec<Timestamp>,
    /// When their samples count.
    spans: Spans,
    sums: Vec<f64>,
    series: usize,
}

impl Window {
    fn steps(&self) -> Range<i64> {
        self.times
            .start()
            .zip(self.times.end())
            .map_or(0..0, |(start, end)| self.grid.steps(Span::new(start, end)))
    }
}

impl Cells {
    fn add(&mut self, combine: Combine, step: i64, total: f64, count: f64) {
        let cell = &mut self.cells[(step - self.first) as usize];
        cell.total = match combine {
            Combine::Mean => cell.total + total,
            Combine::Sum => cell.total + total / count,
            Combine::Highest => cell.total.max(total / count),
        };
        cell.count += count;
    }

    fn add_stack(&mut self, stack: &Stack, grid: Grid) {
        for span in stack.spans.iter() {
            for (step, rows) in grid.cut(&stack.times, rows_in(&stack.times, span)) {
                let count = rows.len() * stack.series;
                self.add(Combine::Mean, step, stack.sums[rows].iter().sum(), count as f64);
            }
        }
    }
}

impl<K: Eq + Hash + Send + Sync + 'static> Fold<K, Track> for Levelling<K> {
    type Output = Levels;
    type State = (Cells, Stack);

    fn add(
        &self,
        key: &K,
        track: &Track,
        series: &mut Series,
        (cells, stack): &mut Self::State,
    ) -> Result<()> {
        let (window, Probe { combine, is_counter, .. }) = (&self.pass.windows[key], self.probe);
        if cells.cells.is_empty() {
            let steps = window.steps();
            self.pass.memory.try_grow(steps.clone().count() * size_of::<Cell>())?;
            *cells = Cells { first: steps.start, cells: vec![Cell::default(); steps.count()] };
        }
        let masked =
            self.pass.mask.as_ref().and_then(|mask| mask(track)).map(|mask| window.times.less(&mask));
        let (spans, own) = (masked.as_ref().unwrap_or(&window.times), series.rows.clone());
        let (least, greatest) = series.extent();
        if combine == Combine::Mean
            && !is_counter
            && self.valid.contains(least)
            && self.valid.contains(greatest)
        {
            let (source, (times, values)) = ((series.data().clock, own.clone()), series.floats());
            let (times, values) = (&times[own.clone()], &values[own]);
            if (stack.source == source || stack.times == times) && stack.spans == *spans {
                stack.sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
                stack.series += 1;
            } else {
                cells.add_stack(stack, window.grid);
                *stack = Stack {
                    source,
                    times: times.to_vec(),
                    spans: spans.clone(),
                    sums: values.to_vec(),
                    series: 1,
                };
            }
            return Ok(());
        }
        let mut add = |step, total, count| cells.add(combine, step, total, count);
        for span in spans.iter() {
            let rows = rows_in(&series.data().times, span);
            series.rows = rows.start.max(own.start)..rows.end.min(own.end);
            if is_counter {
                rises(series, window.grid, self.valid, &mut add);
            } else if !series.rows.is_empty() {
                window.grid.for_each(series, self.valid, |step, values| {
                    add(step, values.iter().sum(), values.len() as f64)
                });
            }
        }
        Ok(())
    }

    fn finish(&self, key: &K, (mut cells, stack): Self::State) -> Result<Option<Levels>> {
        let (window, mut steps) = (&self.pass.windows[key], Steps::default());
        cells.add_stack(&stack, window.grid);
        for (step, cell) in window.steps().zip(&cells.cells).filter(|(_, cell)| cell.count > 0.0) {
            let divisor = if self.probe.combine == Combine::Mean { cell.count } else { 1.0 };
            steps.set(step, (cell.total / divisor) as f32);
        }
        self.pass.memory.shrink(size_of_val(cells.cells.as_slice()));
        self.pass.memory.try_grow(steps.bytes())?;
        Ok((!steps.range().is_empty()).then_some(Levels { grid: window.grid, steps }))
    }
}

/// Calls `visit` for each step with a counter's rise up to the step's samples, and the seconds that it took.
fn rises(series: &mut Series, grid: Grid, valid: Bounds, mut visit: impl FnMut(i64, f64, f64)) {
    let (rows, (times, values)) = (series.rows.start.max(1)..series.rows.end, series.floats());
    for (step, rows) in grid.cut(times, rows) {
        let (mut rise, mut elapsed) = (0.0, Interval(0));
        for row in rows {
            let (before, now, gap) = (values[row - 1], values[row], times[row] - times[row - 1]);
            if valid.contains(before) && valid.contains(now) && gap <= LOOKBACK {
                rise += if now < before { now } else { now - before };
                elapsed = elapsed + gap;
            }
        }
        if elapsed.0 > 0 {
            visit(step, rise, elapsed.seconds());
        }
    }
}
