//! The keys in what a terminal sends.

use std::io::{self, ErrorKind, Read};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Key {
    Char(char),
    Enter,
    Escape,
    Backspace,
    Tab,
    Up,
    Down,
    Left,
    Right,
    PageUp,
    PageDown,
    Home,
    End,
    /// Ctrl-C or Ctrl-\, which raw mode does not turn into signals.
    Interrupt,
    /// Ctrl-L.
    Repaint,
}

/// Gives `each` every key, until the terminal hangs up.
pub(super) fn read(mut each: impl FnMut(Key)) {
    let mut buffer = [0; 1 << 10];
    loop {
        match io::stdin().read(&mut buffer) {
            Ok(bytes @ 1..) => {
                parse(&String::from_utf8_lossy(&buffer[..bytes])).into_iter().for_each(&mut each);
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            _ => return,
        }
    }
}

/// A terminal sends a key's bytes together, so an escape that starts no sequence is the key itself.
fn parse(text: &str) -> Vec<Key> {
    let mut chars = text.chars().peekable();
    let mut keys = Vec::new();
    while let Some(first) = chars.next() {
        keys.extend(match first {
            '\x1b' if chars.next_if(|next| matches!(next, '[' | 'O')).is_some() => {
                let parameters: String =
                    std::iter::from_fn(|| chars.next_if(|c| (' '..='?').contains(c))).collect();
                chars
                    .next_if(|c| ('@'..='~').contains(c))
                    .and_then(|last| of_sequence(&parameters, last))
            }
            '\x1b' => Some(Key::Escape),
            '\r' | '\n' => Some(Key::Enter),
            '\x7f' | '\x08' => Some(Key::Backspace),
            '\t' => Some(Key::Tab),
            '\x03' | '\x1c' => Some(Key::Interrupt),
            '\x0c' => Some(Key::Repaint),
            other => (!other.is_control()).then_some(Key::Char(other)),
        });
    }
    keys
}

fn of_sequence(parameters: &str, last: char) -> Option<Key> {
    Some(match (parameters, last) {
        (_, 'A') => Key::Up,
        (_, 'B') => Key::Down,
        (_, 'C') => Key::Right,
        (_, 'D') => Key::Left,
        (_, 'H') | ("1" | "7", '~') => Key::Home,
        (_, 'F') | ("4" | "8", '~') => Key::End,
        ("5", '~') => Key::PageUp,
        ("6", '~') => Key::PageDown,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sequences_are_taken_whole_and_unknown_or_broken_ones_swallow_no_other_key() {
        assert_eq!(
            parse("\x1b[A\x1bOD\x1b[1;5C\x1b[6~é\x1b"),
            [Key::Up, Key::Left, Key::Right, Key::PageDown, Key::Char('é'), Key::Escape]
        );
        assert_eq!(parse("\x1b[99;q\x1b[15~\0\x1b[1\x03\x1b["), [Key::Interrupt]);
    }
}
