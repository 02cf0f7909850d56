//! Finds what a ring cannot tell a reader that waits on it: that it is damaged, or that it lost its name before its
//! writer died, so that the next writer could not mark it as ended.
//!
//! | the reader | checks |
//! | --- | --- |
//! | finds nothing | the manifest, only if the bus's file `changes` says that it has changed |
//! | has found nothing very many times | the ring's head against its stamps |
//! | goes to sleep after a second without a block | both, and so also finds that its bus is gone |
//!
//! So a reader that spins makes no system call while the epoch lasts.

use std::time::{Duration, Instant};

use super::Reader;
use crate::error::Result;
use crate::history::positions::published_in;
use crate::ring::control::Memory;

const POLLS_PER_CHECK: u32 = 1 << 20;
const LONGEST_SILENCE: Duration = Duration::from_secs(1);

impl Reader {
    /// Notes that the ring had nothing, and tells whether it is time to [check](Self::check_ring) it.
    #[inline(always)]
    pub(super) fn doubts_silence(&mut self) -> bool {
        self.vigil.empty_polls = self.vigil.empty_polls.wrapping_add(1);
        if self.vigil.empty_polls.is_multiple_of(POLLS_PER_CHECK) {
            self.doubt_if_damaged();
        }
        self.doubts_ring()
    }

    #[inline(always)]
    pub(super) fn doubts_ring(&self) -> bool {
        self.vigil.token != Some(self.changes.manifest_token())
    }

    #[cold]
    fn doubt_if_damaged(&mut self) {
        if self.check_stamps().is_err() {
            self.vigil.token = None;
        }
    }

    /// Checks a ring that has been silent for long. The next poll reports what this finds.
    pub(super) fn check_before_sleep(&mut self) {
        let (block, since) = self.vigil.silence;
        if block != self.block {
            self.vigil.silence = (self.block, Instant::now());
        } else if since.elapsed() >= LONGEST_SILENCE {
            self.vigil.silence.1 = Instant::now();
            _ = self.check_ring();
        }
    }

    /// Fails if the ring is damaged, and marks it as ended if its epoch has.
    pub(super) fn check_ring(&mut self) -> Result<()> {
        let token = self.changes.manifest_token();
        self.vigil.token = None;
        self.check_stamps()?;
        if let Some(ring) = &self.ring
            && self.partition.manifest()?.open_epoch() != self.epoch
        {
            ring.end();
        }
        self.vigil.token = Some(token);
        Ok(())
    }

    fn check_stamps(&self) -> Result<()> {
        let Some(ring) = &self.ring else { return Ok(()) };
        // These are loaded first, so every line and block before them must show as written.
        let written = ring.head().load().line;
        let published = self.epoch.map_or(0, |epoch| published_in(ring, &epoch));
        if !self.cursor.is_pending(ring) {
            return Ok(());
        } else if self.cursor.line < written {
            return Err(ring.damaged(self.cursor.line, "malformed stamp"));
        }
        // The cursor is past a block that was put back.
        if self.block + u64::from(self.put_back.is_some()) < published {
            let cause = format!("it counts blocks up to {published}, and ends before that");
            return Err(ring.damaged(self.cursor.line, &cause));
        }
        Ok(())
    }
}
