//! A statement's tokens, and `sqlparser`'s errors, at their places in the script.

use sqlparser::keywords::Keyword;
use sqlparser::parser::ParserError;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

use super::Statement;
use super::dialect::{Dialect, is_word, respell};
use super::limits::{MAX_PARSER_DEPTH, MAX_STATEMENT_BYTES, check_depth, check_token_count};
use crate::error::{error, fail};
use crate::{Error, Result};

impl Statement {
    pub(super) fn check_length(&self) -> Result<()> {
        if self.text.len() > MAX_STATEMENT_BYTES {
            fail!(at self.start, "the statement is longer than {} MiB; split it", MAX_STATEMENT_BYTES >> 20);
        }
        Ok(())
    }

    /// The statement's tokens, without space and comments. It fails if they exceed a limit.
    pub(super) fn tokens(&self) -> Result<Vec<TokenWithSpan>> {
        check_token_count(&self.text).map_err(|error| error.at(self.start))?;
        let in_script = |Location { line, column }| match line {
            ..=1 => Location::new(self.start.line, self.start.column + column.max(1) - 1),
            _ => Location::new(self.start.line + line - 1, column),
        };
        let tokens = Tokenizer::new(&Dialect, &self.text).tokenize_with_location();
        let mut tokens =
            tokens.map_err(|error| syntax_error(&error.message).at(in_script(error.location)))?;
        for TokenWithSpan { span, .. } in &mut tokens {
            span.start = in_script(span.start);
            span.end = in_script(span.end);
        }
        check_numbers(&tokens)?;
        tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
        check_dropped_words(&tokens)?;
        respell(&mut tokens);
        check_depth(&tokens).map(|()| tokens)
    }
}

/// The parser would read `1_000` as 1 under the name `_000`.
fn check_numbers(tokens: &[TokenWithSpan]) -> Result<()> {
    for [first, second] in tokens.array_windows() {
        if let (Token::Number(..), Token::Word(word)) = (&first.token, &second.token)
            && word.quote_style.is_none()
        {
            fail!(at first.span.start, "syntax error: {first}{second} is neither a number nor a name");
        }
    }
    Ok(())
}

/// In these places the parser takes a word, and leaves no trace of it in the tree.
fn check_dropped_words(tokens: &[TokenWithSpan]) -> Result<()> {
    for (index, [before, word]) in tokens.array_windows().enumerate() {
        let ends_operand = match &before.token {
            Token::Word(name) => name.keyword == Keyword::NoKeyword,
            other => {
                matches!(other, Token::RParen | Token::Number(..) | Token::SingleQuotedString(_))
            }
        };
        let opens_list = || tokens.get(index + 2).is_some_and(|next| next.token == Token::LParen);
        if ends_operand && is_word(word, "GLOBAL")
            || before.token == Token::RParen && is_word(word, "FILTER") && !opens_list()
            || is_word(before, "INTO") && is_word(word, "LOCAL")
            || is_word(before, "CONSTRAINT") && is_word(word, "NOT")
        {
            fail!(at word.span.start, "{word} is not supported here; if it is a name, quote it");
        }
    }
    Ok(())
}

fn syntax_error(sentence: &str) -> Error {
    let (first, rest) = sentence.split_at_checked(1).unwrap_or(("", sentence));
    error!("syntax error: {}{rest}", first.to_lowercase())
}

/// Converts an error of the parser. A `From` would make `sqlparser` a part of the public API.
pub(super) fn parser_error(error: ParserError) -> Error {
    let (ParserError::ParserError(message) | ParserError::TokenizerError(message)) = error else {
        return error!("the statement nests more than {MAX_PARSER_DEPTH} deep");
    };
    let located = message.rsplit_once(" at Line: ").and_then(|(message, location)| {
        let (line, column) = location.split_once(", Column: ")?;
        Some((message, Location::new(line.parse().ok()?, column.parse().ok()?)))
    });
    let (message, at) = located.unwrap_or((&message, Location::empty()));
    if let Some(what) = message.strip_suffix(" is not supported") {
        return Error::unsupported(what).at(at);
    }
    let message = message
        .replace("Expected:", "expected")
        .replace("found: EOF", "found the end")
        .replace("found:", "found");
    syntax_error(&message).at(at)
}
