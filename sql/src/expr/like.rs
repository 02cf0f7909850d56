//! `LIKE` patterns.

use crate::Result;
use crate::error::fail;

#[derive(Clone, Copy, PartialEq)]
enum Piece {
    Char(char),
    AnyChar,
    AnyText,
}

/// Matches `LIKE`. It backtracks only to the last `%`, so the work is at most the product of the two lengths.
pub(super) fn like(text: &str, pattern: &str, escape: Option<&str>) -> Result<bool> {
    let pieces = pieces(pattern, escape)?;
    let mut rest = text.chars();
    let mut next = 0;
    let mut retry = None;
    loop {
        if pieces.get(next) == Some(&Piece::AnyText) {
            next += 1;
            retry = Some((next, rest.clone()));
            continue;
        }
        match (pieces.get(next), rest.next()) {
            (None, None) => return Ok(true),
            (Some(Piece::AnyChar), Some(_)) => next += 1,
            (Some(Piece::Char(wanted)), Some(found)) if *wanted == found => next += 1,
            _ => match &mut retry {
                Some((after, skipped)) if !skipped.as_str().is_empty() => {
                    skipped.next();
                    next = *after;
                    rest = skipped.clone();
                }
                _ => return Ok(false),
            },
        }
    }
}

fn pieces(pattern: &str, escape: Option<&str>) -> Result<Vec<Piece>> {
    if escape.is_some_and(|escape| escape.chars().count() != 1) {
        fail!("the ESCAPE of a LIKE must be one character");
    }
    let escape = escape.and_then(|text| text.chars().next());
    let mut chars = pattern.chars();
    let mut pieces = Vec::new();
    while let Some(c) = chars.next() {
        pieces.push(match c {
            _ if Some(c) == escape => match chars.next() {
                Some(escaped) => Piece::Char(escaped),
                None => fail!("the LIKE pattern '{pattern}' ends with its escape character"),
            },
            '%' => Piece::AnyText,
            '_' => Piece::AnyChar,
            _ => Piece::Char(c),
        });
    }
    Ok(pieces)
}
