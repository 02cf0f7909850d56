//! Takes the terminal over, draws on it, and gives it back as it was.

use std::io::{self, IsTerminal, Write};
use std::{env, panic, process};

use ratatui::backend::{Backend, TermionBackend};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Color;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};

use crate::failure::{Failure, Result};
use crate::output;

/// To the alternate screen with no cursor, and back.
const ENTER: &[u8] = b"\x1b[?1049h\x1b[?25l";
const LEAVE: &[u8] = b"\x1b[m\x1b[?25h\x1b[?1049l";
const CLEAR: &[u8] = b"\x1b[2J";
/// A terminal may claim any size, and each cell takes memory.
const MAX_SIDE: u16 = 1_000;

/// The screen, drawn through ratatui's buffers and backend alone. Ratatui's own terminal draws nothing where
/// the size is unknown, and panics when it is dropped after a hang-up.
pub(super) struct Terminal {
    modes: Termios,
    has_colour: bool,
    shown: Buffer,
}

impl Terminal {
    pub(super) fn take() -> Result<Self> {
        let refusal = |cause: &str| {
            Failure::Message(format!(
                "top needs a terminal, and {cause}; use deltabus status or deltabus metrics instead"
            ))
        };
        if !io::stdout().is_terminal() {
            return Err(refusal("standard output is not one"));
        }
        let modes = tcgetattr(io::stdin()).map_err(|_| refusal("standard input is not one"))?;
        if env::var_os("TERM").is_some_and(|kind| kind == "dumb") {
            return Err(refusal("TERM says that this one cannot move its cursor"));
        }
        let report = panic::take_hook();
        let before = modes.clone();
        // The message would go with the alternate screen, and a dead thread would leave stale numbers.
        panic::set_hook(Box::new(move |panic| {
            restore(&before);
            report(panic);
            process::exit(101);
        }));
        let mut raw = modes.clone();
        raw.make_raw();
        let has_colour = env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let terminal = Self { modes, has_colour, shown: Buffer::default() };
        tcsetattr(io::stdin(), OptionalActions::Now, &raw).map_err(io::Error::from)?;
        io::stdout().write_all(ENTER)?;
        Ok(terminal)
    }

    /// Has `paint` fill an empty screen, and sends the cells that differ from the last.
    pub(super) fn draw(&mut self, paint: impl FnOnce(&mut Buffer)) -> io::Result<()> {
        let size = tcgetwinsize(io::stdout())?;
        // A serial line, or a terminal that was just made, has a size of zero.
        let side = |cells: u16, usual| if cells == 0 { usual } else { cells.min(MAX_SIDE) };
        let mut next = Buffer::empty(Rect::new(0, 0, side(size.ws_col, 80), side(size.ws_row, 24)));
        paint(&mut next);
        if !self.has_colour {
            next.content.iter_mut().for_each(|cell| cell.fg = Color::Reset);
        }
        if next == self.shown {
            return Ok(());
        }
        let mut out = output::results();
        if next.area != self.shown.area {
            out.write_all(CLEAR)?;
            self.shown = Buffer::empty(next.area);
        }
        TermionBackend::new(&mut out).draw(self.shown.diff(&next).into_iter())?;
        self.shown = next;
        out.flush()
    }

    /// Has the next drawing start from a clear screen.
    pub(super) fn forget(&mut self) {
        self.shown = Buffer::default();
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        restore(&self.modes);
    }
}

/// If this fails, the terminal is gone.
fn restore(modes: &Termios) {
    let _ = tcsetattr(io::stdin(), OptionalActions::Now, modes);
    let _ = io::stdout().write_all(LEAVE).and_then(|()| io::stdout().flush());
}
