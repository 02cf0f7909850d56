//! Bounds on a statement, so that no input exhausts the stack or the memory.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::Result;
use crate::error::fail;

/// The longest statement. An application is one.
pub(super) const MAX_STATEMENT_BYTES: usize = 16 << 20;
/// The most tokens that are parsed at once. Each takes a few hundred bytes, with its part of the tree.
const MAX_TOKENS: usize = 1_000_000;

/// How deep brackets nest.
pub(super) const MAX_NESTING: usize = 32;
/// How deep `CASE` and `NOT` nest. The parser would take them for names once it ran out of depth.
const MAX_KEYWORD_NESTING: usize = 64;
/// How deep the parser's own calls nest. A subquery takes several, and `NOT` one.
pub(super) const MAX_PARSER_DEPTH: usize = 100;
/// The most operators, joins and unions from a statement's root to any leaf.
const MAX_CHAIN: usize = 1_000;
/// A recursive call that finds less stack than this left goes on with a new one.
const STACK_RESERVE: usize = 512 << 10;

/// The usual reserve is 128 KiB, and an unoptimised parser takes more than that between two looks at it.
/// The setting is the whole process's, so this never lowers it.
pub(super) fn reserve_stack() {
    if recursive::get_minimum_stack_size() < STACK_RESERVE {
        recursive::set_minimum_stack_size(STACK_RESERVE);
    }
}

/// The bytes of `text` with their offsets. A quotation is only its first byte, and a comment is one space.
pub(super) fn code_of(text: &str) -> impl Iterator<Item = (usize, u8)> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let at = next;
        let (byte, opening, closing) = match text.as_bytes()[at..] {
            [] => return None,
            [b'-', b'-', ..] => (b' ', 2, "\n"),
            [b'/', b'*', ..] => (b' ', 2, "*/"),
            [quote @ (b'\'' | b'"' | b'`'), ..] => (quote, 1, &text[at..=at]),
            [byte, ..] => {
                next += 1;
                return Some((at, byte));
            }
        };
        let inside = text[at + opening..].find(closing);
        next = inside.map_or(text.len(), |inside| at + opening + inside + closing.len());
        Some((at, byte))
    })
}

/// Fails if the tokens of `text` would take too much memory, without making any.
pub(super) fn check_token_count(text: &str) -> Result<()> {
    let mut is_in_word = false;
    let mut starts = code_of(text).filter(|(_, byte)| {
        let is_of_word = byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii();
        !(std::mem::replace(&mut is_in_word, is_of_word) && is_of_word)
    });
    if text.len() > MAX_TOKENS && starts.nth(MAX_TOKENS).is_some() {
        fail!(
            "the statement has more than {MAX_TOKENS} words, signs and spaces; put its values in a table, with a plain INSERT ... VALUES or with COPY"
        );
    }
    Ok(())
}

/// What is known of the tokens inside one pair of brackets.
#[derive(Default)]
struct Level {
    /// The count of operators since the last comma. `clauses` counts those that bind across commas.
    operators: usize,
    clauses: usize,
    /// The longest chain in brackets since the last comma, and in any item before it.
    inner: usize,
    longest: usize,
    /// How many `STRUCT<` and the like are open. Their commas end no chain.
    angles: usize,
}

impl Level {
    fn chain(&self) -> usize {
        self.clauses + self.longest.max(self.operators + self.inner)
    }
}

fn is_generic(token: &Token) -> bool {
    matches!(token, Token::Word(word) if matches!(word.keyword, Keyword::STRUCT | Keyword::ARRAY | Keyword::MAP))
}

/// The parser limits its own recursion, but builds `a + b + ...` in a loop, as a tree that deep. So
/// this bounds the depth from the tokens, before there is a tree to walk or to drop.
pub(super) fn check_depth(tokens: &[TokenWithSpan]) -> Result<()> {
    let mut outer = Vec::new();
    let mut level = Level::default();
    let mut cases = 0;
    let mut nots = 0;
    for (index, TokenWithSpan { token, span }) in tokens.iter().enumerate() {
        let is_name = || index > 0 && tokens[index - 1].token == Token::Period;
        (cases, nots) = match token {
            Token::Word(word) if word.keyword == Keyword::CASE => (cases + 1, 0),
            Token::Word(word) if word.keyword == Keyword::END => {
                (usize::saturating_sub(cases, 1), 0)
            }
            Token::Word(word) if word.keyword == Keyword::NOT => (cases, nots + 1),
            _ => (cases, 0),
        };
        level.angles = match token {
            Token::Lt if index > 0 && is_generic(&tokens[index - 1].token) => level.angles + 1,
            Token::Gt => level.angles.saturating_sub(1),
            Token::ShiftRight => level.angles.saturating_sub(2),
            _ => level.angles,
        };
        match token {
            Token::LParen | Token::LBracket | Token::LBrace => {
                level.operators += usize::from(*token == Token::LBracket);
                outer.push(std::mem::take(&mut level));
            }
            Token::RParen | Token::RBracket | Token::RBrace if let Some(around) = outer.pop() => {
                level = Level { inner: around.inner.max(level.chain() + 1), ..around };
            }
            Token::SemiColon if outer.is_empty() => level = Level::default(),
            Token::Comma if level.angles > 0 => {}
            Token::Comma => {
                level = Level {
                    longest: level.chain() - level.clauses,
                    clauses: level.clauses,
                    ..Level::default()
                }
            }
            Token::Number(..) | Token::SingleQuotedString(_) | Token::Period => {}
            Token::Word(word) => match word.keyword {
                Keyword::UNION
                | Keyword::EXCEPT
                | Keyword::INTERSECT
                | Keyword::MINUS
                | Keyword::JOIN => level.clauses += 1,
                Keyword::NoKeyword | Keyword::WHEN | Keyword::THEN if !is_name() => {}
                _ => level.operators += 1,
            },
            _ => level.operators += 1,
        }
        if outer.len() > MAX_NESTING {
            fail!(at span.start, "brackets nest more than {MAX_NESTING} deep");
        } else if cases + nots > MAX_KEYWORD_NESTING {
            fail!(at span.start, "CASE and NOT nest more than {MAX_KEYWORD_NESTING} deep");
        } else if level.chain() > MAX_CHAIN {
            fail!(at span.start, "the statement chains more than {MAX_CHAIN} operators; use IN, or split it");
        }
    }
    Ok(())
}
