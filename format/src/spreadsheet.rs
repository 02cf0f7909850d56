//! CSV that a spreadsheet reads as it was meant.

use std::io::{self, Write};

use deltabus::{Field, Type, Value};

use crate::interval::is_interval;
use crate::value_to_text;

/// Whether a spreadsheet would take `text` for a formula, a number, a date or a truth value. So would it
/// take the mark itself, and with that marked too, removing one mark always gives the text back.
fn needs_mark(text: &str) -> bool {
    let trimmed = text.trim_start_matches(|c: char| c.is_whitespace() || c.is_control());
    let is_of_number = |c: char| c.is_ascii_digit() || " .,:/-+%$€£()eET".contains(c);
    text.starts_with(['\'', '\t', '\r'])
        || trimmed.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
        || trimmed.contains(|c: char| c.is_ascii_digit())
            && trimmed.chars().all(is_of_number)
            && !trimmed.starts_with(char::is_alphabetic)
        || ["true", "false"].iter().any(|word| trimmed.trim_end().eq_ignore_ascii_case(word))
}

/// Text without what keeps a spreadsheet from changing it: the mark, or a formula such as `="007"`.
pub(crate) fn without_mark(text: &str) -> &str {
    let marked = text.strip_prefix('\'').filter(|rest| needs_mark(rest));
    let formula =
        || text.strip_prefix("=\"")?.strip_suffix('"').filter(|inside| !inside.contains('"'));
    marked.or_else(formula).unwrap_or(text)
}

/// Writes a header and rows as an [`Export`](crate::Export) does. If it `marks_text`, text that a spreadsheet
/// would take for anything else starts with `'`.
///
/// # Errors
/// If the output fails.
pub fn write_csv(
    out: impl Write,
    fields: &[Field],
    rows: impl IntoIterator<Item = Vec<Value>>,
    marks_text: bool,
) -> io::Result<()> {
    let mut file = CsvFile::new(out, marks_text);
    fields.iter().try_for_each(|field| file.text(field.name()))?;
    file.end_line()?;
    for row in rows {
        fields.iter().zip(row).try_for_each(|(field, value)| file.value(field.kind(), value))?;
        file.end_line()?;
    }
    file.flush()
}

/// Writes lines of cells. Text is always in quotes, which tells an empty one from null. The `csv`
/// crate cannot choose that cell by cell.
pub(crate) struct CsvFile<W> {
    out: W,
    marks_text: bool,
    is_in_line: bool,
}

impl<W: Write> CsvFile<W> {
    pub(crate) fn new(out: W, marks_text: bool) -> Self {
        Self { out, marks_text, is_in_line: false }
    }

    fn next_cell(&mut self) -> io::Result<&mut W> {
        if std::mem::replace(&mut self.is_in_line, true) {
            self.out.write_all(b",")?;
        }
        Ok(&mut self.out)
    }

    pub(crate) fn text(&mut self, text: &str) -> io::Result<()> {
        let mark = if self.marks_text && needs_mark(text) { "'" } else { "" };
        write!(self.next_cell()?, "\"{mark}{}\"", text.replace('"', "\"\""))
    }

    pub(crate) fn value(&mut self, kind: &Type, value: Value) -> io::Result<()> {
        match value {
            Value::Text(text) => self.text(&text),
            Value::Binary(_) | Value::Array(_) | Value::Struct(_) if !is_interval(kind) => {
                self.text(&value_to_text(kind, value))
            }
            Value::Float(x) if !x.is_finite() => self.text(&x.to_string()),
            _ => self.next_cell()?.write_all(value_to_text(kind, value).as_bytes()),
        }
    }

    pub(crate) fn end_line(&mut self) -> io::Result<()> {
        self.is_in_line = false;
        self.out.write_all(b"\n")
    }

    pub(crate) fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_text_that_would_become_something_else_is_marked() {
        for text in [
            "=1+1",
            "+x",
            "-x",
            "@SUM(A1)",
            "\t=x",
            " \n=x",
            "＝x",
            "'x",
            "007",
            "1e5",
            "2024-01-31",
            "5%",
            "(1)",
            "True",
        ] {
            assert!(needs_mark(text), "{text}");
        }
        for text in ["", "AAPL", "a=b", "E1", "T5", "3M Company", "x'", "...", "truer"] {
            assert!(!needs_mark(text), "{text}");
        }
    }
}
