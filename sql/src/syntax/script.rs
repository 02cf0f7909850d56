//! Cuts text into statements as it arrives.

use std::collections::VecDeque;
use std::mem;

use sqlparser::tokenizer::Location;

use super::limits::MAX_STATEMENT_BYTES;
use super::{Command, Statement};
use crate::Result;

impl Statement {
    /// The whole of `text`, as if it started a script.
    pub(crate) fn new(text: &str) -> Self {
        Self { text: text.into(), start: Location::new(1, 1) }
    }

    /// The statement's text, with the comments before it and without its `;`.
    pub fn text(&self) -> &str {
        self.text.trim()
    }

    /// Whether the statement is a query, `SHOW`, `DESC` or `EXPLAIN`.
    ///
    /// # Errors
    /// If the statement's syntax is wrong.
    pub fn only_reads(&self) -> Result<bool> {
        use Command::{Describe, Explain, ExplainApplication, Query, Show, ShowIndexes};
        Ok(matches!(
            self.parse()?.command,
            Query(_) | Show(_) | ShowIndexes(_) | Describe(..) | Explain(_) | ExplainApplication(_)
        ))
    }
}

/// Takes text in pieces of any size, and yields each statement once its `;` has come. An application
/// is one statement.
///
/// ```
/// let mut script = deltabus_sql::Script::default();
/// script.push("SELECT ';'; SELECT");
/// assert_eq!(script.next().unwrap().text(), "SELECT ';'");
/// assert!(script.next().is_none() && script.is_unfinished());
/// ```
#[derive(Debug)]
pub struct Script {
    ready: VecDeque<Statement>,
    open: Statement,
    location: Location,
    inside: Inside,
    /// The last character, unless it has been taken as part of a pair.
    previous: Option<char>,
    /// How many characters of the open statement are neither space nor comment.
    code: usize,
    /// The open statement's last two words, and the one that is being read.
    words: [String; 3],
    is_in_application: bool,
    /// Whether the open statement is too long, and has been yielded so that it is refused at once.
    is_cut_short: bool,
}

/// Where the character after `c` is, if `c` is `at`.
pub(super) fn after(at: Location, c: char) -> Location {
    match c {
        '\n' => Location::new(at.line + 1, 1),
        _ => Location::new(at.line, at.column + 1),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Inside {
    Code,
    Quotes(char),
    LineComment,
    BlockComment,
}

impl Default for Script {
    fn default() -> Self {
        Self {
            ready: VecDeque::new(),
            open: Statement::new(""),
            location: Location::new(1, 1),
            inside: Inside::Code,
            previous: None,
            code: 0,
            words: Default::default(),
            is_in_application: false,
            is_cut_short: false,
        }
    }
}

impl Script {
    /// Adds text.
    pub fn push(&mut self, text: &str) {
        for c in text.chars() {
            let is_quoted = matches!(self.inside, Inside::Quotes(_));
            if c == '\u{feff}' && !is_quoted {
                continue;
            }
            match (self.previous.replace(c), c) {
                (Some('\r'), '\n') if !is_quoted => {}
                (previous, '\r') if !is_quoted => self.take(previous, '\n'),
                (previous, c) => self.take(previous, c),
            }
        }
    }

    /// Ends the last statement, which then needs no `;`.
    pub fn finish(&mut self) {
        self.code += usize::from(self.inside == Inside::BlockComment);
        self.end_statement();
        self.inside = Inside::Code;
        self.is_in_application = false;
    }

    /// Whether a statement or a comment has begun and not ended.
    pub fn is_unfinished(&self) -> bool {
        self.code > 0 || self.inside == Inside::BlockComment
    }

    fn take(&mut self, previous: Option<char>, c: char) {
        self.location = after(self.location, c);
        match (self.inside, previous, c) {
            (Inside::Code, Some('-'), '-') => {
                self.inside = Inside::LineComment;
                self.code -= 1;
            }
            (Inside::Code, Some('/'), '*') => {
                self.inside = Inside::BlockComment;
                self.code -= 1;
                self.previous = None;
            }
            (Inside::Code, ..) => {
                self.take_code(c);
                if c == ';' && !self.is_in_application {
                    return self.end_statement();
                }
                self.code += usize::from(!c.is_whitespace());
            }
            (Inside::Quotes(quote), ..) if c == quote => self.inside = Inside::Code,
            (Inside::LineComment, _, '\n') => self.inside = Inside::Code,
            (Inside::BlockComment, Some('*'), '/') => {
                self.inside = Inside::Code;
                self.previous = None;
            }
            _ => {}
        }
        // One that is too long is refused, so the rest of it need not be kept.
        if self.is_cut_short {
            return;
        } else if self.open.text.len() <= MAX_STATEMENT_BYTES {
            self.open.text.push(c);
        }
        if self.open.text.len() > MAX_STATEMENT_BYTES && self.code > 0 {
            let text = mem::take(&mut self.open.text);
            self.ready.push_back(Statement { text, start: self.open.start });
            self.is_cut_short = true;
        }
    }

    fn take_code(&mut self, c: char) {
        const LONGEST_WORD: usize = "application".len();
        if c.is_alphanumeric() || c == '_' {
            let word = &mut self.words[2];
            return word.extend((word.len() <= LONGEST_WORD).then(|| c.to_ascii_lowercase()));
        } else if matches!(c, '\'' | '"' | '`') {
            self.inside = Inside::Quotes(c);
        }
        if !self.words[2].is_empty() {
            self.words.rotate_left(1);
            self.words[2].clear();
            let is_opening =
                ["beginapplication".len(), "explainbeginapplication".len()].contains(&self.code);
            let opens = |verb| self.words[..2] == [verb, "application"];
            self.is_in_application |= is_opening && (opens("begin") || opens("alter"));
        }
        if c == ';' && self.words[..2] == ["end", "application"] {
            self.is_in_application = false;
        }
    }

    fn end_statement(&mut self) {
        self.open.text.shrink_to_fit();
        let ended =
            mem::replace(&mut self.open, Statement { text: String::new(), start: self.location });
        self.ready.extend((self.code > 0 && !self.is_cut_short).then_some(ended));
        (self.words, self.previous, self.code, self.is_cut_short) = Default::default();
    }
}

impl Iterator for Script {
    type Item = Statement;

    /// The next whole statement. There may be more after more text is pushed.
    fn next(&mut self) -> Option<Statement> {
        self.ready.pop_front()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn statements(text: &str) -> Vec<String> {
        let mut script = Script::default();
        text.chars().for_each(|c| script.push(c.encode_utf8(&mut [0; 4])));
        script.finish();
        script.map(|statement| statement.text().to_owned()).collect()
    }

    #[test]
    fn a_semicolon_in_quotes_or_a_comment_ends_nothing() {
        let text = "a 'x'';' \"y;\" -- z;\n /*/ ; */ b;; -- c\r d; /* e */ -- f";
        assert_eq!(statements(text), ["a 'x'';' \"y;\" -- z;\n /*/ ; */ b", "-- c\n d"]);
    }

    #[test]
    fn a_statement_that_is_too_long_comes_before_its_end_and_only_once() {
        let mut script = Script::default();
        script.push(&"x".repeat(MAX_STATEMENT_BYTES + 1));
        assert!(script.next().unwrap().only_reads().is_err());
        script.push("more ';'; next;");
        assert_eq!(script.map(|statement| statement.text).collect::<Vec<_>>(), [" next"]);
    }

    #[test]
    fn an_application_is_one_statement() {
        let text = "\u{feff}BEGIN; begin /* */ Application a x; y; END APPLICATION ; z";
        assert_eq!(
            statements(text),
            ["BEGIN", "begin /* */ Application a x; y; END APPLICATION", "z"]
        );
    }
}
