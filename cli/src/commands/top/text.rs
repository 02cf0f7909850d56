//! Text on the screen. All that comes from the bus goes through [`span`], which escapes it.

use deltabus_format::escape;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

pub(super) const PLAIN: Style = Style::new();
pub(super) const FAINT: Style = Style::new().dim();
pub(super) const STRONG: Style = Style::new().bold();
pub(super) const ACCENT: Style = Style::new().cyan().bold();
pub(super) const GOOD: Style = Style::new().green();
pub(super) const DOUBTFUL: Style = Style::new().yellow();
pub(super) const BAD: Style = Style::new().red();

pub(super) fn span(text: impl AsRef<str>, style: Style) -> Span<'static> {
    Span::styled(escape(text.as_ref()).into_owned(), style)
}

/// With commas between the thousands.
pub(super) fn count(number: u64) -> String {
    let mut digits = number.to_string();
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

/// Draws `lines` from the top of `area`. One that is cut ends in an ellipsis, so that no number
/// passes for a smaller one.
pub(super) fn put<'a>(buffer: &mut Buffer, area: Rect, lines: impl IntoIterator<Item = Line<'a>>) {
    for (y, line) in (area.top()..area.bottom()).zip(lines).filter(|_| area.width > 0) {
        let is_cut = line.width() > area.width.into();
        buffer.set_line(area.x, y, &line, area.width - u16::from(is_cut));
        if is_cut {
            buffer.set_string(area.right() - 1, y, "…", FAINT);
        }
    }
}

/// A rule with a title at its left, and a remark at its right if there is space.
pub(super) fn rule(title: Vec<Span<'static>>, remark: &str, width: u16) -> Line<'static> {
    let mut line = Line::from([vec![span("─ ", FAINT)], title, vec![span(" ", FAINT)]].concat());
    let space = usize::from(width).saturating_sub(line.width());
    let remark = Some(span(format!(" {remark} ─"), FAINT))
        .filter(|end| !remark.is_empty() && end.width() < space);
    line.push_span(span("─".repeat(space - remark.as_ref().map_or(0, Span::width)), FAINT));
    line.extend(remark);
    line
}

/// The longest start of `text` that takes no more than `width` cells.
pub(super) fn start_of(text: &str, width: usize) -> &str {
    let mut used = 0;
    let end = text.char_indices().find(|&(at, c)| {
        used += Span::raw(&text[at..at + c.len_utf8()]).width();
        used > width
    });
    &text[..end.map_or(text.len(), |(at, _)| at)]
}

/// A message in indented lines that fit `width`, broken at spaces where it has them.
pub(super) fn wrap(message: &str, style: Style, width: u16) -> Vec<Line<'static>> {
    let text = escape(message);
    let width = usize::from(width).saturating_sub(2);
    let mut rest = text.trim();
    let mut lines = Vec::new();
    while !rest.is_empty() {
        let mut line = start_of(rest, width);
        if line.is_empty() {
            line = &rest[..rest.ceil_char_boundary(1)];
        } else if line.len() < rest.len() && !rest[line.len()..].starts_with(' ') {
            line = line.rsplit_once(' ').map_or(line, |(words, _)| words);
        }
        lines.push(Span::styled(format!("  {line}"), style).into());
        rest = rest[line.len()..].trim_start();
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_have_commas_between_their_thousands() {
        assert_eq!(
            [0, 999, 1_000, 123_456, 1_234_567].map(count),
            ["0", "999", "1,000", "123,456", "1,234,567"]
        );
    }

    #[test]
    fn a_message_breaks_at_spaces_and_within_a_word_only_if_that_is_too_long() {
        let lines: Vec<_> =
            wrap("no row a\nb 東京証券", PLAIN, 8).iter().map(Line::to_string).collect();
        assert_eq!(lines, ["  no row", "  a\\nb", "  東京証", "  券"]);
    }
}
