//! A fixed rate of sending.

use std::time::{Duration, Instant};

/// A million messages a second. The schedule never slips, so a stall counts against every message
/// that it delays.
#[derive(Clone, Copy)]
pub struct Pace(Instant);

impl Pace {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    /// When the message with this index is meant to be sent.
    #[inline]
    pub fn due(self, index: usize) -> Instant {
        self.0 + Duration::from_micros(index as u64 + 1)
    }

    #[inline]
    pub fn wait_for(self, index: usize) {
        let due = self.due(index);
        while Instant::now() < due {}
    }
}
