//! Which expressions can be worked out shard by shard.

use crate::model::TimeRange;
use crate::promql::error::Result;
use crate::promql::exec::Grid;
use crate::promql::functions::{Kernel, Planned, ValueType};
use crate::promql::plan::Planner;
use crate::promql::syntax::{AggregateOp, BinaryOp, Cardinality, Expr, ExprKind, Selector, Span};
use crate::storage::sole_metric;

/// A selector, and where it begins in the query.
type Placed<'a> = (usize, &'a Selector);

pub struct Cut<'a> {
    pub form: Form,
    /// The one whose series are shared out.
    pub selector: Placed<'a>,
    /// Roughly the times that it reads, which only the balance of the shards depends on.
    pub times: TimeRange,
    /// Those that every node reads whole.
    pub repeated: Vec<Placed<'a>>,
}

/// What the nodes send back.
#[derive(Clone, Copy)]
pub enum Form {
    /// The running state of each group of an aggregation.
    Groups(AggregateOp),
    /// Their own choice for a `topk` or `bottomk`, which is made again in place of its input.
    Candidates(Span),
    Series,
}

/// The form, and the expression in which each series comes from one series of a selector.
pub fn form_of(expr: &Expr) -> Option<(Form, &Expr)> {
    use AggregateOp::*;
    let ExprKind::Aggregation(node) = &expr.kind else { return Some((Form::Series, expr)) };
    match node.op {
        Sum | Avg | Count | Min | Max | Group | Stddev | Stdvar => Some((Form::Groups(node.op), &node.expr)),
        Topk | Bottomk => Some((Form::Candidates(node.expr.span), &node.expr)),
        _ => None,
    }
}

/// The operand that each series of the result comes from, whatever other series there are.
fn source_of(expr: &Expr) -> Option<&Expr> {
    let is_scalar = |expr: &Expr| expr.value_type() == ValueType::Scalar;
    match &expr.kind {
        ExprKind::Paren(inner) | ExprKind::Unary { operand: inner, .. } => Some(inner),
        ExprKind::Subquery(subquery) => Some(&subquery.expr),
        ExprKind::Call(call) => match call.function.kernel {
            Kernel::Window(_)
            | Kernel::Point(_)
            | Kernel::HistogramPoint(_)
            | Kernel::Planned(Planned::Timestamp | Planned::LabelReplace | Planned::LabelJoin) => call
                .arguments
                .iter()
                .find(|argument| matches!(argument.value_type(), ValueType::Vector | ValueType::Matrix)),
            _ => None,
        },
        ExprKind::Binary(binary) if is_scalar(&binary.left) => Some(&binary.right),
        ExprKind::Binary(binary) if is_scalar(&binary.right) => Some(&binary.left),
        ExprKind::Binary(binary) if !binary.matching.fills() => {
            match (binary.matching.cardinality, binary.op) {
                (Cardinality::ManyToOne, _) | (_, BinaryOp::And | BinaryOp::Unless) => Some(&binary.left),
                (Cardinality::OneToMany, _) => Some(&binary.right),
                _ => None,
            }
        }
        _ => None,
    }
}

fn placed(expr: &Expr) -> Vec<Placed<'_>> {
    match &expr.kind {
        ExprKind::Selector(selector) => vec![(expr.span.start, selector)],
        ExprKind::Range(range) => vec![(expr.span.start, &range.selector)],
        _ => expr.children().flat_map(placed).collect(),
    }
}

/// Whether different series of its source can come to have equal labels.
fn may_join_series(expr: &Expr) -> bool {
    match &expr.kind {
        ExprKind::Call(call) => matches!(call.function.kernel, Kernel::Planned(_)),
        ExprKind::Binary(binary) => !binary.matching.include.is_empty(),
        _ => false,
    }
}

/// `info` reads series that no selector names.
fn calls_info(expr: &Expr) -> bool {
    matches!(&expr.kind, ExprKind::Call(call) if matches!(call.function.kernel, Kernel::Planned(Planned::Info)))
        || expr.children().any(calls_info)
}

impl Planner {
    pub(super) fn cut<'a>(&self, expr: &'a Expr, mut grid: Grid) -> Result<Option<Cut<'a>>> {
        let Some((form, mut source)) = form_of(expr) else { return Ok(None) };
        // These are planned through their operand, which gets its own look.
        if matches!(expr.kind, ExprKind::Paren(_)) || calls_info(expr) {
            return Ok(None);
        }
        let (mut reach, mut joins_series) = (self.context.lookback, false);
        let selector = loop {
            match &source.kind {
                ExprKind::Selector(selector) => break &**selector,
                ExprKind::Range(range) => {
                    reach = reach.max(self.duration(&range.range)?);
                    break &range.selector;
                }
                ExprKind::Subquery(subquery) => {
                    (grid, reach) =
                        (self.shifted(grid, &subquery.shift)?, reach.max(self.duration(&subquery.range)?));
                }
                _ => {}
            }
            let Some(next) = source_of(source) else { return Ok(None) };
            (joins_series, source) = (joins_series || may_join_series(source), next);
        };
        let (grid, place) = (self.shifted(grid, &selector.shift)?, source.span.start);
        let repeated: Vec<_> = placed(expr).into_iter().filter(|other| other.0 != place).collect();
        let metric = sole_metric(&selector.matchers);
        // Equal labels are looked for only among the series that come back.
        if matches!(form, Form::Candidates(_)) && (joins_series || metric.is_none()) {
            return Ok(None);
        }
        // A shard narrows every read of its metric, or of all metrics where the selector names no one.
        let is_apart =
            |other: &Placed| sole_metric(&other.1.matchers).zip(metric).is_some_and(|(a, b)| a != b);
        let times = TimeRange::new(grid.start - reach, grid.end());
        Ok(repeated.iter().all(is_apart).then_some(Cut {
            form,
            selector: (place, selector),
            times,
            repeated,
        }))
    }
}
