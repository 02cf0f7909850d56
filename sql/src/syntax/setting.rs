//! `SET`, which changes a setting of the session.

use sqlparser::tokenizer::Token;

use super::Command;
use super::parse::Grammar;
use crate::Result;
use crate::error::fail;

const LEAST_MEMORY: usize = 1 << 20;

/// Reads a size such as `512 MiB` or `2G`. Every unit is a power of 1,024, as on the command line.
fn parse_bytes(text: &str) -> Option<usize> {
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let prefix = unit.trim_end_matches('b').trim_end_matches('i');
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix)?;
    Some((number.trim().parse::<f64>().ok()? * 1024f64.powi(power as i32)) as usize)
}

impl Grammar {
    /// What follows `SET memory_limit`.
    pub(super) fn memory_limit(&mut self) -> Result<Command> {
        if !self.take("TO") {
            self.expect_token(&Token::Eq)?;
        }
        if self.take("DEFAULT") {
            return Ok(Command::SetMemoryLimit(None));
        }
        let bytes = match &self.parser.peek_token_ref().token {
            Token::SingleQuotedString(text) => parse_bytes(text),
            _ => None,
        };
        if bytes < Some(LEAST_MEMORY) {
            fail!("memory_limit takes DEFAULT or a size of at least '1 MiB', such as '8 GiB'");
        }
        self.parser.advance_token();
        Ok(Command::SetMemoryLimit(bytes))
    }
}
