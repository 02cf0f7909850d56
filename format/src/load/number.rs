//! Numbers with a decimal comma, or with marks between their thousands.

/// What no country uses for a decimal mark.
const SPACERS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

/// The number as SQL reads it, if it is one whose decimal mark is `mark`.
pub(super) fn plain_number(text: &str, mark: char) -> Option<String> {
    let (sign, size) = match text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')) {
        Some(size) => ("-", size),
        None => match text.strip_prefix(['-', '−']) {
            Some(size) => ("-", size),
            None => ("", text.strip_prefix('+').unwrap_or(text)),
        },
    };
    let (digits, exponent) = size.split_at(size.find(['e', 'E']).unwrap_or(size.len()));
    let (whole, fraction) = digits.split_once(mark).unwrap_or((digits, ""));
    let other = if mark == '.' { ',' } else { '.' };
    let groups: Vec<_> = whole.split(|c| c == other || SPACERS.contains(&c)).collect();
    let is_grouped = match groups[..] {
        // India has groups of two before the last.
        [first, ref middle @ .., last] => {
            (1..=3).contains(&first.len())
                && !first.starts_with('0')
                && [2, 3].iter().any(|&size| middle.iter().all(|group| group.len() == size))
                && last.len() == 3
        }
        _ => true,
    };
    let whole = groups.concat();
    let are_digits = whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    let point = if fraction.is_empty() { "" } else { "." };
    (is_grouped && are_digits && whole.len() + fraction.len() > 0)
        .then(|| format!("{sign}{whole}{point}{fraction}{exponent}"))
}
