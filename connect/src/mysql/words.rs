//! A statement in the log as words, which is all the parsing that it gets.

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Word {
    /// A keyword, a name, a number or a dot.
    Bare(String),
    Quoted(String),
}

impl Word {
    pub(super) fn text(&self) -> &str {
        let (Self::Bare(text) | Self::Quoted(text)) = self;
        text
    }

    /// Whether it is one of these, which have spaces between them.
    pub(super) fn is(&self, keywords: &str) -> bool {
        matches!(self, Self::Bare(text) if keywords.split(' ').any(|keyword| keyword.eq_ignore_ascii_case(text)))
    }
}

/// What follows any of these keywords at the start.
pub(super) fn past<'a>(words: &'a [Word], keywords: &str) -> &'a [Word] {
    &words[words.iter().take_while(|word| word.is(keywords)).count()..]
}

pub(super) fn before<'a>(words: &'a [Word], keywords: &str) -> &'a [Word] {
    &words[..words.iter().take_while(|word| !word.is(keywords)).count()]
}

pub(super) fn after<'a>(words: &'a [Word], keywords: &str) -> &'a [Word] {
    words.get(before(words, keywords).len() + 1..).unwrap_or_default()
}

/// The bytes up to the quote that ends a name or a string, and with it. `text` follows the opening one.
fn quoted_bytes(text: &str, quote: char) -> usize {
    let mut chars = text.char_indices().peekable();
    while let Some((at, c)) = chars.next() {
        if c == '\\' && quote != '`' {
            chars.next();
        } else if c == quote && chars.next_if(|(_, next)| *next == quote).is_none() {
            return at + 1;
        }
    }
    text.len()
}

/// A statement's words. Strings are left out, and so are comments, but for those that the server runs.
pub(super) fn words(mut statement: &str) -> Vec<Word> {
    let mut words = Vec::new();
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '$' || !c.is_ascii();
    let through = |text: &str, end: &str| text.find(end).map_or(text.len(), |at| at + end.len());
    while let Some(first) = statement.chars().next() {
        let rest = &statement[first.len_utf8()..];
        let taken = match first {
            '/' if rest.starts_with('*') => {
                match rest.strip_prefix("*!").or(rest.strip_prefix("*M!")) {
                    Some(code) => {
                        rest.len() - code.trim_start_matches(|c: char| c.is_ascii_digit()).len()
                    }
                    None => 1 + through(&rest[1..], "*/"),
                }
            }
            '#' => through(rest, "\n"),
            '-' if rest
                .strip_prefix('-')
                .is_some_and(|rest| rest.starts_with(char::is_whitespace)) =>
            {
                through(rest, "\n")
            }
            '\'' => quoted_bytes(rest, first),
            '`' | '"' => {
                let end = quoted_bytes(rest, first);
                let name = rest[..end].strip_suffix(first).unwrap_or_default();
                words.push(Word::Quoted(
                    name.replace(&format!("{first}{first}"), &first.to_string()),
                ));
                end
            }
            '.' => {
                words.push(Word::Bare(".".into()));
                0
            }
            _ if is_in_word(first) => {
                let end = rest.find(|c| !is_in_word(c)).unwrap_or(rest.len());
                words.push(Word::Bare(format!("{first}{}", &rest[..end])));
                end
            }
            _ => 0,
        };
        statement = &rest[taken..];
    }
    words
}
