//! Writes `SHOW TABLES` and `SHOW COLUMNS` as the statements that they stand for. DataFusion's own way
//! hides from the planner which table it needs, and pastes the table's name into SQL unquoted.

use datafusion::sql::sqlparser::keywords::Keyword::{
    COLUMNS, FROM, ILIKE, IN, LIKE, NoKeyword, SHOW, TABLES,
};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

pub fn spell_out(tokens: &mut Vec<TokenWithSpan>) {
    let keyword = |at: usize| match tokens.get(at).map(|token| &token.token) {
        Some(Token::Word(word)) => word.keyword,
        _ => NoKeyword,
    };
    let (length, meant) = match [0, 1, 2].map(keyword) {
        [SHOW, TABLES, LIKE | ILIKE] => (2, "SELECT * FROM information_schema . tables WHERE table_name"),
        [SHOW, TABLES, _] => (2, "SELECT * FROM information_schema . tables"),
        [SHOW, COLUMNS, FROM | IN] => (3, "DESCRIBE"),
        _ => return,
    };
    let span = tokens[0].span;
    let meant = meant.split(' ').map(|text| match text {
        "*" => Token::Mul,
        "." => Token::Period,
        word => Token::make_word(word, None),
    });
    tokens.splice(..length, meant.map(|token| TokenWithSpan { token, span }));
}
