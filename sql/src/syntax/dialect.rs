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
        if is_word(first, "SIZE") && is_length {
            parser.advance_token();
            Some(length(parser))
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
        Expr::Prefixed { value, .. } if let Expr::Tuple(parts) = &**value => {
            (Some(&parts[0]), &parts[1])
        }
        _ => (None, on),
    }
}

/// Spells our clauses in ways that the parser has a place for: `a->b` as `a.b`, and `WITHIN n unit ON`
/// as `ON WITHIN n unit`, which starts the condition.
pub(super) fn respell(tokens: &mut [TokenWithSpan]) {
    const LONGEST_WITHIN: usize = ["WITHIN", "INTERVAL", "n", "unit", "ON"].len();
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
