//! One JSON value, told apart by its first character.

use std::borrow::Cow;

use serde_json::value::RawValue;

/// An error is a message for the user.
pub(super) type Result<T> = std::result::Result<T, String>;

/// A JSON value, with no more than its first level taken apart.
pub(super) enum Token<'a> {
    Null,
    Bool(bool),
    Number(&'a str),
    Text(Cow<'a, str>),
    Array(&'a str),
    Object(&'a str),
}

impl<'a> Token<'a> {
    pub(super) fn of(raw: &'a RawValue) -> Result<Self> {
        let text = raw.get();
        Ok(match text.as_bytes()[0] {
            b'n' => Self::Null,
            first @ (b't' | b'f') => Self::Bool(first == b't'),
            b'[' => Self::Array(text),
            b'{' => Self::Object(text),
            b'"' if text.contains('\\') => Self::Text(Cow::Owned(parse(text)?)),
            b'"' => Self::Text(text[1..text.len() - 1].into()),
            _ => Self::Number(text),
        })
    }

    /// A number, or text that may be one.
    pub(super) fn digits(&self) -> Option<&str> {
        match self {
            Self::Number(text) => Some(text),
            Self::Text(text) => Some(text.trim()),
            _ => None,
        }
    }

    /// `1.0` and `1e3` are whole too.
    pub(super) fn whole(&self) -> Option<i128> {
        let digits = self.digits()?;
        digits.parse().ok().or_else(|| digits.parse::<deltabus::WideDecimal>().ok()?.to_units(0))
    }
}

pub(super) fn parse<'a, T: serde::Deserialize<'a>>(text: &'a str) -> Result<T> {
    serde_json::from_str(text).map_err(|cause| format!("it is not JSON: {cause}"))
}

/// The start of a value, for a message.
pub(super) fn excerpt(raw: &RawValue) -> String {
    const MAX_CHARS: usize = 60;
    match raw.get().char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{}...", &raw.get()[..end]),
        None => raw.get().into(),
    }
}
