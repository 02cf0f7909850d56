//! What a replay's threads and its caller tell each other.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

/// How often the caller is told of progress, and so how soon every thread sees that it is to stop.
pub(super) const TICK: Duration = Duration::from_millis(10);

/// How far a replay has got.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Progress {
    /// The messages that have been sent to the writers.
    pub messages: u64,
    /// The bytes that have been read, as the files are stored.
    pub bytes: u64,
    /// The size of the files, unless one is a pipe.
    pub total_bytes: Option<u64>,
    /// What the replay waits for, if anything.
    pub waiting: Option<Waiting>,
}

/// What a replay waits for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Waiting {
    /// The replay is a standby, and another writer has the bus.
    Writer,
    /// The disk is full, failing or stalled, as this message says.
    Disk(String),
}

#[derive(Debug, Default)]
pub(super) struct Control {
    stopped: AtomicBool,
    progress: Mutex<Progress>,
}

impl Control {
    pub(super) fn stop(&self) {
        // Relaxed, here and in the load: the flag stands for no other data.
        self.stopped.store(true, Ordering::Relaxed);
    }

    #[inline]
    pub(super) fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::Relaxed)
    }

    pub(super) fn report(&self, change: impl FnOnce(&mut Progress)) {
        change(&mut self.progress.lock().unwrap_or_else(PoisonError::into_inner));
    }

    pub(super) fn progress(&self) -> Progress {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
