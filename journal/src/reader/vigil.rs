//! What a reader remembers of the times that its ring had nothing.

use std::time::Instant;

#[derive(Debug)]
pub(super) struct Vigil {
    /// The manifest's token from before the ring was last found to be in use. None after a check that has failed.
    pub(super) token: Option<u32>,
    pub(super) empty_polls: u32,
    /// The block that the reader last slept after, and since when it has done so unchecked.
    pub(super) silence: (u64, Instant),
}

impl Vigil {
    pub(super) fn new(token: u32) -> Self {
        Self { token: Some(token), empty_polls: 0, silence: (0, Instant::now()) }
    }
}
