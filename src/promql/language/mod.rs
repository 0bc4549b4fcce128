//! The few terms of PromQL that both the parser and the functions speak of: value types, binary operators,
//! range modifiers and places in a query's text. It calls no other module.

mod operator;

pub use operator::BinaryOp;

/// The type of an expression. A `Vector` is an instant vector, and a `Matrix` a range vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    Scalar,
    String,
    Vector,
    Matrix,
}

/// A selector's `anchored` or `smoothed` modifier, which gives a series a value at its window's edges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edges {
    Plain,
    Anchored,
    Smoothed,
}

/// A range of bytes in the query's text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    pub(crate) fn to(self, last: Span) -> Span {
        Span { start: self.start, end: last.end }
    }

    /// Where this starts in `query`, as messages and annotations give it: `line:column`.
    pub fn position(self, query: &str) -> String {
        if query.is_empty() {
            return "unknown position".to_owned();
        }
        let before = &query.as_bytes()[..self.start.min(query.len())];
        let line = 1 + memchr::memchr_iter(b'\n', before).count();
        let line_start = memchr::memrchr(b'\n', before).map_or(0, |at| at + 1);
        format!("{line}:{}", before.len() - line_start + 1)
    }
}
