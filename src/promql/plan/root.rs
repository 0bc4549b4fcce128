//! The top of a plan, and how it becomes the query's value.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::physical_plan::displayable;
use luciola_model::histogram::derive_hints;
use luciola_model::{Labels, Timestamp};
use luciola_storage::{Scan, Streams};

use super::names::Clash;
use super::scalar::as_vector;
use super::selected::Selected;
use super::selector::reach;
use super::windows::margins;
use super::{Buckets, Evaluation, NeededLabels, Planner, Scope, Vector, string_of};
use crate::answer::{AnswerSize, QueryValue, Series};
use crate::error::{QueryError, Result};
use crate::exec::{Budget, Context, Grid, Input, Plan, Row};
use crate::functions::{ValueType, Window, extend_to_edges};
use crate::syntax::{Edges, Expr, ExprKind};

pub struct Root {
    output: Output,
    planner: Planner,
}

enum Output {
    Ready(QueryValue),
    Steps {
        vector: Vector,
        grid: Grid,
        is_matrix: bool,
    },
    /// A range selector, which shows its samples as they are.
    Samples {
        selected: Selected,
        start: Timestamp,
        end: Timestamp,
        edges: Edges,
    },
}

pub fn indented(plan: &Plan) -> String {
    displayable(plan.as_ref()).indent(false).to_string()
}

impl Planner {
    pub async fn root(mut self, expr: &Expr) -> Result<Root> {
        let (whole, expr) = (self.evaluation.grid(), expr.without_parens());
        let start = whole.time(self.steps.start);
        let grid = Grid { start, count: self.steps.len(), ..whole };
        self.budget.spend_on::<f64>(grid.count)?;
        self.find_repeats(expr);
        let scope = Scope { grid, need: NeededLabels::All, buckets: Buckets::Undecided };
        let is_range = matches!(self.evaluation, Evaluation::Range { .. });
        let output = match (&expr.kind, expr.value_type()) {
            (_, ValueType::String) => Output::Ready(QueryValue::String(start, string_of(expr)?.to_owned())),
            (_, ValueType::Scalar) => match self.scalar(expr, &scope).await? {
                scalar if is_range => {
                    Output::Steps { vector: as_vector(scalar, grid), grid, is_matrix: true }
                }
                scalar => Output::Ready(QueryValue::Scalar(start, scalar.at(0))),
            },
            (ExprKind::Range(range), _) => {
                let selector = &range.selector;
                let length = self.duration(&range.range)?;
                let ends = self.shifted(grid, &selector.shift)?;
                let (before, after) = margins(selector.edges, &self.context);
                let selected = self
                    .select(&selector.matchers, reach(ends, length + before, after), Streams::Samples, &scope)
                    .await?;
                self.context.expect_work(selected.selection.weight())?;
                Output::Samples {
                    selected,
                    start: ends.start - length,
                    end: ends.start,
                    edges: selector.edges,
                }
            }
            (ExprKind::Subquery(subquery), _) => {
                let (vector, grid) = self.subquery(subquery, &scope).await?;
                Output::Steps { vector: self.final_names(vector, grid)?, grid, is_matrix: true }
            }
            _ => {
                let vector = self.vector(expr, scope).await?;
                Output::Steps { vector: self.final_names(vector, grid)?, grid, is_matrix: is_range }
            }
        };
        Ok(Root { output, planner: self })
    }

    fn final_names(&mut self, vector: Vector, grid: Grid) -> Result<Vector> {
        match vector.names.iter().any(|name| name.loses_metric) {
            true => self.remove_metrics(vector, Clash::AtOneStep, grid),
            false => Ok(vector),
        }
    }
}

impl Root {
    pub fn explain(self) -> String {
        let last = match self.output {
            Output::Ready(_) => "Values: worked out while planning\n".to_owned(),
            Output::Steps { vector, .. } => indented(&vector.plan),
            Output::Samples { selected, .. } => format!("Scan: samples of {}\n", selected.description),
        };
        let stages = (1..)
            .zip(&self.planner.stages)
            .map(|(number, plan)| format!("Stage {number}, run while planning:\n{plan}\n"));
        stages.chain([last]).collect()
    }

    /// The value, with the memory that it takes.
    pub async fn run(self) -> Result<(QueryValue, Budget)> {
        let context = &self.planner.context;
        let (mut series, budget, is_matrix, ordered) = match self.output {
            Output::Ready(value) => return Ok((value, context.budget())),
            Output::Steps { vector, grid, is_matrix } => {
                let ordered = vector.ordered && !is_matrix;
                let (series, budget) = points(vector, grid, context).await?;
                (series, budget, is_matrix, ordered)
            }
            Output::Samples { selected, start, end, edges } => {
                let (series, budget) = samples(selected, [start, end], edges, context).await?;
                (series, budget, true, false)
            }
        };
        if !ordered {
            series.sort_by(|a, b| a.labels.cmp(&b.labels));
        }
        Ok((if is_matrix { QueryValue::Matrix(series) } else { QueryValue::Vector(series) }, budget))
    }
}

/// Runs the plan, and returns the points of each series, in the order of the series' numbers.
async fn points(vector: Vector, grid: Grid, context: &Context) -> Result<(Vec<Series>, Budget)> {
    let labels: Arc<[Labels]> = vector.names.into_iter().map(|name| name.labels).collect();
    let size = AnswerSize::new(context);
    let keep = move |all: &mut Vec<(u32, Series)>, number: u32, row: Row, budget: &mut Budget| {
        let mut floats = Vec::with_capacity(row.values.len() - row.histograms.len());
        floats.extend(row.floats().map(|(step, value)| (grid.time(step), value)));
        floats.shrink_to_fit();
        let histograms =
            row.histograms.iter().map(|(step, histogram)| (grid.time(*step), histogram.clone())).collect();
        let series = Series { labels: labels[number as usize].clone(), floats, histograms };
        size.add(series.memory())?;
        budget.spend(series.memory())?;
        all.push((number, series));
        Ok(())
    };
    let (partitions, budget) = Input::new(vector.plan, context).fold(|_| Ok(vec![]), keep).await?;
    let mut all: Vec<_> = partitions.into_iter().flatten().collect();
    all.sort_by_key(|numbered| numbered.0);
    Ok((all.into_iter().map(|numbered| numbered.1).collect(), budget))
}

async fn samples(
    selected: Selected,
    [start, end]: [Timestamp; 2],
    edges: Edges,
    context: &Context,
) -> Result<(Vec<Series>, Budget)> {
    let mut scan = Scan::new(selected.selection, 0..selected.labels.len() as u32);
    let (mut all, mut budget, size) = (vec![], context.budget(), AnswerSize::new(context));
    while let Some((number, data)) = scan.next().await? {
        context.read.samples.fetch_add(data.sample_count() as u64, Relaxed);
        data.make_floats();
        derive_hints(&mut data.histograms);
        let labels = &selected.labels[number as usize];
        let times = &data.times[..];
        let values = data.floats();
        let floats = if edges == Edges::Plain || data.sample_count() == 0 {
            times.iter().copied().zip(values.iter().copied()).collect()
        } else {
            let histograms = &data.histograms;
            let window = Window {
                now: end,
                start,
                end,
                edges,
                times,
                values,
                histograms,
                starts: &[],
                scalars: &[],
                labels,
                position: 0,
            };
            extend_to_edges(&window).map_err(QueryError::Execution)?
        };
        let series =
            Series { labels: labels.clone(), floats, histograms: std::mem::take(&mut data.histograms) };
        if !series.floats.is_empty() || !series.histograms.is_empty() {
            size.add(series.memory())?;
            budget.spend(series.memory())?;
            all.push(series);
        }
        tokio::task::consume_budget().await;
    }
    context.read.bytes.fetch_add(scan.bytes_read(), Relaxed);
    Ok((all, budget))
}
