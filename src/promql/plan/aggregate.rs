//! Aggregations that reduce each group to one series.

use std::sync::Arc;

use luciola_model::{Labels, METRIC_NAME};

use super::folds::{Fold, Group};
use super::names::{Members, Numbering, SeriesName};
use super::{NeededLabels, Planner, Scope, Vector};
use crate::annotations::Annotation;
use crate::error::Result;
use crate::exec::{Context, Input, Row, Rows, Scalar, Table, is_absent, node, overlap};
use crate::functions::{check_quantile, quantile};
use crate::syntax::{AggregateOp, Aggregation, Span};

/// A quantile reads this many steps of each series at a time, since each series is a miss in the processor's caches.
const STEPS_AT_ONCE: usize = 32;

/// Whether a label is among those that make a group.
pub fn groups_by(node: &Aggregation, label: &str) -> bool {
    let listed = node.grouping.iter().any(|name| name == label);
    if node.without { !listed && label != METRIC_NAME } else { listed }
}

pub fn describe(node: &Aggregation) -> String {
    format!(
        "{} {} ({})",
        node.op.name(),
        if node.without { "without" } else { "by" },
        node.grouping.join(", ")
    )
}

/// Notes that an aggregation skips the histograms of `row`, if it has any.
pub fn ignore_histograms(row: Row, op: AggregateOp, context: &Context, position: usize) {
    if !row.histograms.is_empty() {
        context
            .annotations
            .raise(Annotation::HistogramIgnoredInAggregation { aggregation: op.name() }, position);
    }
}

impl Planner {
    pub(super) async fn aggregation(
        &mut self,
        node: &Aggregation,
        span: Span,
        scope: Scope,
    ) -> Result<Vector> {
        use AggregateOp::{Bottomk, CountValues, LimitRatio, Limitk, Quantile, Topk};
        let need = NeededLabels::for_groups(node);
        let parameter = match (&node.parameter, node.op) {
            (Some(label), CountValues) => return self.count_values(node, label, scope.needing(need)).await,
            (Some(parameter), _) => {
                Some((self.scalar(parameter, &scope).await?, parameter.without_parens().span.start))
            }
            (None, _) => None,
        };
        if let (Some(parameter), Topk | Bottomk | Limitk | LimitRatio) = (&parameter, node.op) {
            return self.choose(node, parameter.clone(), span, scope).await;
        }
        let input = self.vector(&node.expr, scope.needing(need)).await?;
        let mut groups = Numbering::default();
        let group_of = groups.number_by(&input.names, |label| groups_by(node, label), &mut self.budget)?;
        let mut names: Vec<_> = groups.distinct.into_iter().map(SeriesName::from).collect();
        group_of
            .iter()
            .zip(&input.names)
            .for_each(|(&group, name)| names[group as usize].loses_metric |= name.loses_metric);

        let title = ("Aggregate", format!("{}, groups={}", describe(node), names.len()));
        let count = names.len();
        let inputs = vec![input.plan];
        let context = self.context.clone();
        let position = node.expr.without_parens().span.start;
        let plan = if let Some((q, q_position)) = parameter {
            extremes_of(&q).into_iter().for_each(|q| check_quantile(q, &context.annotations, q_position));
            let members = Members::new(&group_of, count);
            let series = group_of.len();
            let collect = move |inputs: Vec<Input>| async move { inputs[0].collect(series).await };
            node::gather(
                title,
                inputs,
                self.partitioning(count, series, scope.grid),
                collect,
                move |table, group, rows| {
                    members.of(group).iter().for_each(|&series| {
                        ignore_histograms(table.row(series), Quantile, &context, position)
                    });
                    quantiles(table, members.of(group), &q, rows);
                    rows.end(group);
                    context.check_wanted()
                },
            )
        } else {
            let labels: Arc<[Labels]> = input.names.into_iter().map(|name| name.labels).collect();
            let fold = Arc::new(Fold { op: node.op, context, position, group_of, labels, groups: count });
            let running = fold.clone();
            let run = move |inputs: Vec<Input>| running.clone().run(inputs[0].clone());
            node::gather(
                title,
                inputs,
                self.partitioning(count, count, scope.grid),
                run,
                move |(groups, _), group, rows| {
                    let groups: &Vec<Group> = groups;
                    fold.finish(&groups[group as usize], rows);
                    rows.end(group);
                    Ok(())
                },
            )
        };
        Ok(Vector { ordered: input.ordered, ..Vector::new(names, plan) })
    }
}

/// The least and the greatest value of a parameter. Both are NaN if any value is.
pub fn extremes_of(parameter: &Scalar) -> [f64; 2] {
    let values = parameter.values().iter().copied();
    if values.clone().any(f64::is_nan) {
        return [f64::NAN; 2];
    }
    [values.clone().fold(f64::INFINITY, f64::min), values.fold(f64::NEG_INFINITY, f64::max)]
}

/// The steps from the first to the last that any of the series has.
pub fn span_of(table: &Table, members: &[u32]) -> std::ops::Range<usize> {
    let spans = members.iter().map(|&series| table.row(series).steps()).filter(|steps| !steps.is_empty());
    spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
}

fn quantiles(table: &Table, members: &[u32], q: &Scalar, rows: &mut Rows) {
    let steps = span_of(table, members);
    rows.begin(steps.clone());
    let mut columns: [Vec<f64>; STEPS_AT_ONCE] = Default::default();
    let members = Vec::from_iter(members.iter().map(|&series| table.row(series)));
    for first in steps.step_by(STEPS_AT_ONCE) {
        for row in &members {
            let shared = overlap(row.steps(), first..first + STEPS_AT_ONCE);
            if shared.is_empty() {
                continue;
            }
            for (column, &value) in columns[shared.start - first..].iter_mut().zip(row.values_at(shared)) {
                if !is_absent(value) {
                    column.push(value);
                }
            }
        }
        for (step, column) in (first..).zip(&mut columns).filter(|pair| !pair.1.is_empty()) {
            rows.set_float(step, quantile(q.at(step), column));
            column.clear();
        }
    }
}
