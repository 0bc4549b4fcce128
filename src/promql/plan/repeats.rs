//! An aggregation or range function that a query has more than once runs once, as a stage whose rows all share.

use std::sync::Arc;

use foldhash::HashMap;

use super::names::SeriesName;
use super::{NeededLabels, Planner, Scope, Vector};
use crate::error::Result;
use crate::exec::Table;
use crate::functions::ValueType;
use crate::syntax::{Expr, ExprKind, Span};

/// With more series times steps, keeping the rows costs about as much as making them again.
const MOST_POINTS: usize = 8 << 20;

#[derive(Default)]
pub struct Repeats {
    /// Each place of a repeated expression, and its first place.
    places: HashMap<Span, Span>,
    shared: Vec<Shared>,
}

struct Shared {
    first_place: Span,
    scope: Scope,
    stage: usize,
    table: Arc<Table>,
    names: Vec<SeriesName>,
    projected: bool,
    ordered: bool,
}

impl Repeats {
    /// What lies inside a repeat is not looked at again.
    fn find(&mut self, expr: &Expr, seen: &mut HashMap<String, Span>) {
        let is_costly = match &expr.kind {
            ExprKind::Call(call) => call.arguments.iter().any(|one| one.value_type() == ValueType::Matrix),
            kind => matches!(kind, ExprKind::Aggregation(_)),
        };
        if is_costly
            && let first = *seen.entry(expr.to_string()).or_insert(expr.span)
            && first != expr.span
        {
            return self.places.extend([(first, first), (expr.span, first)]);
        }
        expr.children().for_each(|child| self.find(child, seen));
    }
}

impl Planner {
    /// Other nodes plan their shares by their places in the query, so a cluster shares no stages.
    pub(super) fn find_repeats(&mut self, query: &Expr) {
        if self.context.shortcuts.sharing && self.cluster.is_none() && query.selectors().len() > 1 {
            self.repeats.find(query, &mut HashMap::default());
        }
    }

    pub(super) async fn once(&mut self, expr: &Expr, mut scope: Scope) -> Result<Vector> {
        let Some(&first_place) = self.repeats.places.get(&expr.span) else {
            return self.operator(expr, scope).await;
        };
        // An aggregation's labels do not depend on what is needed of them, unless it picks series.
        if matches!(&expr.kind, ExprKind::Aggregation(node) if node.parameter.is_none()) {
            scope.need = NeededLabels::All;
        }
        let serves = |shared: &&Shared| {
            (shared.first_place, shared.scope.grid, shared.scope.buckets)
                == (first_place, scope.grid, scope.buckets)
                && shared.scope.need.includes(&scope.need)
        };
        if let Some(shared) = self.repeats.shared.iter().find(serves) {
            self.budget.spend_on::<SeriesName>(shared.names.len())?;
            return Ok(self.rows_of(shared));
        }
        let vector = self.operator(expr, scope.clone()).await?;
        if vector.names.len() * scope.grid.count > MOST_POINTS {
            return Ok(vector);
        }
        let table = Arc::new(self.stage(&vector).await?);
        let Vector { names, projected, ordered, .. } = vector;
        let shared =
            Shared { first_place, scope, stage: self.stages.len(), table, names, projected, ordered };
        let vector = self.rows_of(&shared);
        // A warning names the last place that raises it, so then each place must run.
        self.repeats.shared.extend(self.context.annotations.is_empty().then_some(shared));
        Ok(vector)
    }

    fn rows_of(&self, Shared { scope, stage, table, names, projected, ordered, .. }: &Shared) -> Vector {
        let vector =
            self.stored(("Shared", format!("stage {stage}")), names.clone(), table.clone(), scope.grid);
        Vector { projected: *projected, ordered: *ordered, ..vector }
    }
}
