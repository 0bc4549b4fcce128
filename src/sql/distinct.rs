//! Mends the parser's reading of `a IS DISTINCT FROM b AND c`, which takes `b AND c` for the operand.
//! The words pass through it as `OPERATOR(…)`, which binds as a comparison does.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Statement, Value, visit_expressions_mut};
use datafusion::sql::sqlparser::keywords::Keyword::{DISTINCT, FROM, IS, NOT};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

const DIFFERS: &str = "is_distinct_from";
const EQUALS: &str = "is_not_distinct_from";

pub fn as_operators(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut out: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    for token in tokens {
        let span = token.span;
        out.push(token);
        for (words, name) in [(&[IS, DISTINCT, FROM][..], DIFFERS), (&[IS, NOT, DISTINCT, FROM], EQUALS)] {
            let Some(start) = out.len().checked_sub(words.len()) else { continue };
            if out[start..]
                .iter()
                .zip(words)
                .all(|(seen, word)| matches!(&seen.token, Token::Word(own) if own.keyword == *word))
            {
                let operator = [
                    Token::make_keyword("OPERATOR"),
                    Token::LParen,
                    Token::make_word(name, None),
                    Token::RParen,
                ];
                out.splice(start.., operator.map(|token| TokenWithSpan::new(token, span)));
            }
        }
    }
    out
}

pub fn restore(statement: &mut Statement) {
    let _ = visit_expressions_mut(statement, |expr| {
        if let Expr::BinaryOp { left, op: BinaryOperator::PGCustomBinaryOperator(name), right } = expr
            && (*name == [DIFFERS] || *name == [EQUALS])
        {
            let [left, right] =
                [left, right].map(|side| std::mem::replace(side, Box::new(Expr::value(Value::Null))));
            *expr = if *name == [DIFFERS] {
                Expr::IsDistinctFrom(left, right)
            } else {
                Expr::IsNotDistinctFrom(left, right)
            };
        }
        ControlFlow::<()>::Continue(())
    });
}
