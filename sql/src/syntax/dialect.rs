//! What `sqlparser` needs to know to read our queries.

use sqlparser::ast::{ColumnOption, DateTimeField, Expr, Ident, Interval};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan};

#[derive(Debug)]
pub(super) struct Dialect;

macro_rules! supports {
    ($($feature:ident)*) => {$(
        fn $feature(&self) -> bool {
            true
        }
    )*};
}

impl sqlparser::dialect::Dialect for Dialect {
    supports! {
        supports_array_typedef_with_brackets
        supports_comma_separated_trim
        supports_dictionary_syntax
        supports_filter_during_aggregation
        supports_group_by_expr
        supports_struct_literal
        supports_table_versioning
        supports_values_as_table_factor
    }

    fn is_identifier_start(&self, c: char) -> bool {
        c.is_alphabetic() || c == '_'
    }

    fn is_identifier_part(&self, c: char) -> bool {
        c.is_alphanumeric() || c == '_'
    }

    /// The parser takes some options of other dialects, such as `AUTO_INCREMENT`, and forgets them.
    fn parse_column_option(
        &self,
        parser: &mut Parser<'_>,
    ) -> Result<Option<Result<Option<ColumnOption>, ParserError>>, ParserError> {
        let next = parser.peek_token_ref();
        let is_ours =
            ["NULL", "NOT", "PRIMARY", "DEFAULT", "COMMENT"].iter().any(|word| is_word(next, word));
        if is_ours || !matches!(next.token, Token::Word(_)) {
            return Ok(None);
        }
        let at = next.span.start;
        Err(ParserError::ParserError(format!("the column option {next} is not supported{at}")))
    }

    fn parse_prefix(&self, parser: &mut Parser<'_>) -> Option<Result<Expr, ParserError>> {
        let [first, second] = parser.peek_tokens_ref();
        let is_length = starts_length(&second.token);
        let is_before_by = is_word(second, "BY");
        if ["SIZE", "GAP", "ADVANCE"].iter().any(|word| is_word(first, word)) && is_length
            || is_word(first, "ADVANCE") && is_before_by
        {
            Some(marked(parser, is_before_by, length))
        } else if is_word(first, "PARTITION") && is_before_by {
            Some(marked(parser, true, |parser| parser.parse_expr()))
        } else if first.token == asof_mark() {
            parser.advance_token();
            let prefix = Ident::new("ASOF");
            Some(parser.parse_expr().map(|on| Expr::Prefixed { prefix, value: on.into() }))
        } else if is_word(first, "WITHIN") && is_length {
            Some(within(parser))
        } else {
            None
        }
    }
}

pub(super) fn is_word(token: &TokenWithSpan, wanted: &str) -> bool {
    matches!(&token.token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted))
}

fn starts_length(token: &Token) -> bool {
    matches!(token, Token::Number(..))
        || matches!(token, Token::Word(word) if word.keyword == Keyword::INTERVAL)
}

/// `n unit`, or an interval.
fn length(parser: &mut Parser<'_>) -> Result<Expr, ParserError> {
    if parser.parse_keyword(Keyword::INTERVAL) {
        return parser.parse_interval();
    }
    Ok(Expr::Interval(Interval {
        value: Expr::Value(parser.parse_number_value()?).into(),
        leading_field: Some(DateTimeField::Custom(parser.parse_identifier()?)),
        leading_precision: None,
        last_field: None,
        fractional_seconds_precision: None,
    }))
}

/// An argument of a table function, after the word that says what it is.
fn marked(
    parser: &mut Parser<'_>,
    has_by: bool,
    value: impl FnOnce(&mut Parser<'_>) -> Result<Expr, ParserError>,
) -> Result<Expr, ParserError> {
    let prefix = Ident::new(parser.next_token().to_string().to_uppercase());
    if has_by {
        parser.advance_token();
    }
    Ok(Expr::Prefixed { prefix, value: value(parser)?.into() })
}

/// The word in capitals that an expression comes after, if any, and the expression.
pub(crate) fn split_mark(expr: &Expr) -> (Option<&str>, &Expr) {
    match expr {
        Expr::Prefixed { prefix, value } => (Some(&prefix.value), value),
        _ => (None, expr),
    }
}

/// A token that no text gives.
fn asof_mark() -> Token {
    Token::Placeholder("ASOF".into())
}

/// Moves each `ASOF` from before its `JOIN` to after that one's `ON`, where it marks the condition.
fn respell_asof(tokens: &mut [TokenWithSpan]) {
    for index in (0..tokens.len()).rev() {
        let rest = &mut tokens[index..];
        let is_among =
            |token: &TokenWithSpan, words: &[&str]| words.iter().any(|word| is_word(token, word));
        let kinds = ["INNER", "LEFT", "RIGHT", "FULL", "OUTER"];
        if !is_word(&rest[0], "ASOF") {
            continue;
        }
        let join = 1 + rest[1..].iter().take_while(|token| is_among(token, &kinds)).count();
        let mut depth = 0;
        let next_clause = rest.iter().skip(join + 1).position(|token| {
            depth +=
                i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
            depth < 0 || depth == 0 && is_among(token, &["ON", "JOIN"])
        });
        if let Some(on) = next_clause.map(|after| join + 1 + after)
            && is_word(&rest[join], "JOIN")
            && is_word(&rest[on], "ON")
        {
            rest[0].token = asof_mark();
            rest[..=on].rotate_left(1);
        }
    }
}

fn within(parser: &mut Parser<'_>) -> Result<Expr, ParserError> {
    let prefix: Ident = parser.parse_identifier()?;
    Ok(Expr::Prefixed {
        prefix,
        value: Expr::Tuple(vec![length(parser)?, parser.parse_expr()?]).into(),
    })
}

/// A join's `WITHIN` interval if it has one, and its condition.
pub(crate) fn split_within(on: &Expr) -> (Option<&Expr>, &Expr) {
    match on {
        Expr::Prefixed { prefix, value }
            if prefix.value.eq_ignore_ascii_case("WITHIN")
                && let Expr::Tuple(parts) = &**value =>
        {
            (Some(&parts[0]), &parts[1])
        }
        _ => (None, on),
    }
}

/// Spells our clauses in ways that the parser has a place for: `a->b` as `a.b`, and `WITHIN n unit ON`
/// as `ON WITHIN n unit`, which starts the condition.
pub(super) fn respell(tokens: &mut [TokenWithSpan]) {
    const LONGEST_WITHIN: usize = ["WITHIN", "INTERVAL", "n", "unit", "ON"].len();
    respell_asof(tokens);
    let mut index = 0;
    while let Some(rest @ [_, _, ..]) = tokens.get_mut(index..) {
        index += 1;
        if rest[0].token == Token::Arrow {
            rest[0].token = Token::Period;
        } else if is_word(&rest[0], "WITHIN")
            && starts_length(&rest[1].token)
            && let Some(on) =
                rest.iter().take(LONGEST_WITHIN).position(|token| is_word(token, "ON"))
        {
            rest[..=on].rotate_right(1);
            index += on;
        }
    }
}
