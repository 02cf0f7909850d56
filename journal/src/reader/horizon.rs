//! Prefetches the ring for a reader that is behind.
//!
//! Fetching a line that is not written yet would take it from the writer, which would then wait to
//! get it back. So a reader fetches only up to the writer's head. Looking at the head costs the writer
//! a line too, so it looks only in a run of blocks, and then seldom.

use crate::ring::control::Memory;
use crate::ring::file::Ring;
use crate::ring::line::LINE_WORDS;

const LINES_AHEAD: u64 = 32;
/// The lines that are read in a row before the first look, and at least between two.
const FIRST_LOOK: u64 = 8;
const LOOK_INTERVAL: u64 = 64;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Horizon {
    /// Up to this line, the line that lies `LINES_AHEAD` further on is known to be written.
    clear_until: u64,
    look_at: u64,
}

impl Horizon {
    /// The reader has found nothing at `line`, or has just come to it from elsewhere.
    #[inline(always)]
    pub(super) fn at(line: u64) -> Self {
        Self { clear_until: 0, look_at: line + FIRST_LOOK }
    }

    /// The reader has taken a short record of this many `words`, and `line` is its next.
    #[inline(always)]
    pub(super) fn pass(&mut self, ring: &Ring, line: u64, words: usize) {
        if line < self.clear_until {
            if words > LINE_WORDS {
                std::hint::cold_path();
                ring.prefetch_for_reading(line + LINES_AHEAD - 1);
            }
            ring.prefetch_for_reading(line + LINES_AHEAD);
        } else if line >= self.look_at {
            *self = Self::look(ring, line);
        }
    }

    #[cold]
    fn look(ring: &Ring, line: u64) -> Self {
        let head = ring.head().line_hint();
        (line..head.min(line + LINES_AHEAD)).for_each(|line| ring.prefetch_for_reading(line));
        Self { clear_until: head.saturating_sub(LINES_AHEAD), look_at: line + LOOK_INTERVAL }
    }
}
