//! PromQL as text: it reads a query into a checked tree, and prints one back. It may call `model`
//! and the signatures in `functions`.

mod ast;
mod duration;
mod operator;

pub use ast::*;
pub use duration::DurationExpr;
pub use operator::BinaryOp;

use super::Features;
use crate::model::Matcher;

/// The most bytes in a query.
pub const MAX_LENGTH: usize = 1 << 20;
/// The most levels in a tree. Each operator of a flat chain such as `a or b or c` is one level.
pub const MAX_DEPTH: usize = 512;

/// Reads `1:5: parse error: …`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SyntaxError(String);

pub fn parse(text: &str, features: Features) -> Result<Expr, SyntaxError> {
    todo!()
}

/// Reads a bare selector, as in `match[]`. Unlike one in a query, it may match the empty label set.
pub fn parse_selector(text: &str) -> Result<Vec<Matcher>, SyntaxError> {
    todo!()
}

/// The query as `/api/v1/format_query` lays it out.
pub fn prettify(expr: &Expr) -> String {
    todo!()
}
