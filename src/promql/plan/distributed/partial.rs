//! What one node makes of its shard.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use luciola_model::{Histogram, LabelsRef};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_64;

use super::cut::{Form, form_of};
use crate::annotations::Relayed;
use crate::error::{QueryError, Result, fail};
use crate::exec::{Budget, Column, Input, Line, Row};
use crate::plan::aggregate::groups_by;
use crate::plan::folds::{Fold, Group};
use crate::plan::names::{Numbering, SeriesName};
use crate::plan::{NeededLabels, Planner, Scope, Vector};
use crate::syntax::{Aggregation, Expr, ExprKind};

#[derive(Serialize, Deserialize)]
pub struct Partial {
    pub series: Vec<PartialSeries>,
    pub projected: bool,
    /// Where all labels were read, a hash of each distinct label set before any aggregation. They show
    /// whether two shards have series with equal labels.
    pub inputs: Vec<u64>,
    pub annotations: Vec<Relayed>,
    /// How many series, samples and bytes the node read.
    pub read: [u64; 3],
}

/// A series, or a group's running state.
#[derive(Serialize, Deserialize)]
pub struct PartialSeries {
    labels: Vec<u8>,
    loses_metric: bool,
    columns: [(usize, Floats); 3],
    histograms: Vec<(usize, Vec<u8>)>,
}

/// Travels as one block of bytes, where a plain list is written and read a number at a time.
struct Floats(Vec<f64>);

impl Serialize for Floats {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.serialize_bytes(bytemuck::cast_slice(&self.0))
    }
}

impl<'de> Deserialize<'de> for Floats {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Floats, D::Error> {
        <&[u8]>::deserialize(deserializer).map(|bytes| Floats(bytemuck::pod_collect_to_vec(bytes)))
    }
}

impl Planner {
    pub(super) async fn partial(&mut self, expr: &Expr, scope: Scope) -> Result<(Partial, Budget)> {
        let (input, (series, budget)) = match (&expr.kind, form_of(expr)) {
            (ExprKind::Aggregation(node), Some((Form::Groups(_), _))) => {
                let need = NeededLabels::for_groups(node);
                let input = self.vector(&node.expr, scope.needing(need)).await?;
                let groups = self.groups(node, &input).await?;
                (input, groups)
            }
            _ => {
                let input = self.vector(expr, scope).await?;
                let table = self.stage(&input).await?;
                let lines = input.names.iter().zip(&table.lines).filter(|pair| !pair.1.is_empty());
                let series = lines.map(|(name, line)| PartialSeries::of_row(name, line.row())).collect();
                (input, (series, table.budget))
            }
        };
        let names = if input.projected { &[][..] } else { &input.names };
        let mut inputs: Vec<_> = names.iter().map(|name| xxh3_64(name.labels.view().encoded())).collect();
        inputs.sort_unstable();
        inputs.dedup();
        let Some(annotations) = self.context.annotations.relayed() else {
            return fail("a tally cannot be shared out");
        };
        let read = &self.context.read;
        let read = [&read.series, &read.samples, &read.bytes].map(|count| count.load(Relaxed));
        Ok((Partial { series, projected: input.projected, inputs, annotations, read }, budget))
    }

    async fn groups(&mut self, node: &Aggregation, input: &Vector) -> Result<(Vec<PartialSeries>, Budget)> {
        let mut numbering = Numbering::default();
        let group_of = numbering.number_by(&input.names, |label| groups_by(node, label), &mut self.budget)?;
        let mut names: Vec<_> = numbering.distinct.into_iter().map(SeriesName::from).collect();
        for (&group, name) in group_of.iter().zip(&input.names) {
            names[group as usize].loses_metric |= name.loses_metric;
        }
        let labels = input.names.iter().map(|name| name.labels.clone()).collect();
        let context = self.context.clone();
        let position = node.expr.without_parens().span.start;
        let fold = Arc::new(Fold { op: node.op, context, position, group_of, labels, groups: names.len() });
        let (groups, budget) = fold.run(Input::new(input.plan.clone(), &self.context)).await?;
        let piece = |(name, group): (&SeriesName, Group)| {
            let Some(columns) = group.into_columns() else {
                return fail("sums of histograms cannot be shared out");
            };
            Ok(PartialSeries::new(name, columns.map(|column| (column.first, column.cells)), vec![]))
        };
        Ok((names.iter().zip(groups).map(piece).collect::<Result<_>>()?, budget))
    }
}

impl PartialSeries {
    fn new(
        name: &SeriesName,
        columns: [(usize, Vec<f64>); 3],
        histograms: Vec<(usize, Vec<u8>)>,
    ) -> PartialSeries {
        PartialSeries {
            labels: name.labels.view().encoded().to_vec(),
            loses_metric: name.loses_metric,
            columns: columns.map(|(first, cells)| (first, Floats(cells))),
            histograms,
        }
    }

    fn of_row(name: &SeriesName, row: Row) -> PartialSeries {
        let encode = |(step, histogram): &(usize, Histogram)| {
            let mut bytes = vec![];
            histogram.encode(&mut bytes);
            (*step, bytes)
        };
        let columns = [(row.first, row.values.to_vec()), (0, vec![]), (0, vec![])];
        PartialSeries::new(name, columns, row.histograms.iter().map(encode).collect())
    }

    pub fn name(&self, budget: &mut Budget) -> Result<SeriesName> {
        budget.spend(self.labels.len() + size_of::<SeriesName>() + size_of::<Group>())?;
        let labels = LabelsRef::from_encoded(&self.labels).ok_or_else(malformed)?.to_labels();
        Ok(SeriesName { labels, loses_metric: self.loses_metric })
    }

    pub fn into_line(self, budget: &mut Budget) -> Result<Line> {
        let decode = |(step, bytes): &(usize, Vec<u8>)| Some((*step, Histogram::decode(bytes)?));
        let histograms: Vec<_> =
            self.histograms.iter().map(decode).collect::<Option<_>>().ok_or_else(malformed)?;
        let [(first, Floats(cells)), ..] = self.columns;
        Line::new(Column { first, cells }, histograms, budget)
    }

    pub fn into_group(self, budget: &mut Budget) -> Result<Group> {
        budget.spend_on::<f64>(self.columns.iter().map(|(_, floats)| floats.0.len()).sum())?;
        Ok(Group::of_columns(self.columns.map(|(first, Floats(cells))| Column { first, cells })))
    }
}

fn malformed() -> QueryError {
    QueryError::Execution("another node's result is malformed".to_owned())
}
