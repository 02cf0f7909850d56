use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;

use crate::archiver::syncer::ThreadHook;
use crate::config::RING_BYTES;
use crate::wait::Wait;

/// What a writer does when a gating reader, such as the archiver, is a whole ring behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhenFull {
    /// Waits until the reader has moved on.
    Wait(Wait),
    /// Fails with [`Error::RingFull`](crate::Error::RingFull), and changes nothing. A block that is larger than the ring
    /// could never pass, so it still waits.
    Fail,
}

/// How a writer runs.
#[derive(Clone, Debug)]
pub struct WriterOptions {
    pub(super) when_full: WhenFull,
    pub(super) interrupt: Option<Interrupt>,
    pub(super) on_thread_start: ThreadHook,
    pub(super) most_ring_bytes: u64,
}

impl Default for WriterOptions {
    fn default() -> Self {
        Self {
            when_full: WhenFull::Wait(Wait::Sleep),
            interrupt: None,
            on_thread_start: ThreadHook::default(),
            most_ring_bytes: u64::MAX,
        }
    }
}

impl WriterOptions {
    /// What to do when the ring is full. The default is to wait, giving up the core if it is long.
    pub fn when_full(self, when_full: WhenFull) -> Self {
        Self { when_full, ..self }
    }

    /// Has a writer that is held up by a full ring ask `interrupt` now and then. If that breaks, the block
    /// fails with [`Error::Interrupted`](crate::Error::Interrupted), and changes nothing. A block that
    /// is larger than the ring still waits.
    pub fn interrupt(
        self,
        interrupt: impl Fn() -> ControlFlow<()> + Send + Sync + 'static,
    ) -> Self {
        Self { interrupt: Some(Interrupt(Arc::new(interrupt))), ..self }
    }

    /// Has each of the writer's background threads call `hook` when it starts, as to choose its cores.
    pub fn on_thread_start(self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        Self { on_thread_start: ThreadHook(Some(Arc::new(hook))), ..self }
    }

    /// Keeps the writer's ring to this size, rounded up to a power of two, if the bus's is larger.
    pub fn ring_bytes_at_most(self, bytes: u32) -> Self {
        Self {
            most_ring_bytes: u64::from(bytes).next_power_of_two().max(*RING_BYTES.start()),
            ..self
        }
    }
}

/// The callback that says whether to go on waiting.
#[derive(Clone)]
pub(super) struct Interrupt(pub(super) Arc<dyn Fn() -> ControlFlow<()> + Send + Sync>);

impl fmt::Debug for Interrupt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Interrupt").finish_non_exhaustive()
    }
}
