use std::ops::ControlFlow;

use deltabus_journal::WhenFull;

use crate::cores;

/// How a [`Writer`](crate::Writer) runs.
#[derive(Clone, Debug, Default)]
pub struct WriterOptions {
    journal: deltabus_journal::WriterOptions,
    pub(crate) background_cores: Vec<usize>,
}

impl WriterOptions {
    /// Sets what to do when the ring is full. The default is to wait, and to give up the core if that
    /// takes long.
    pub fn when_full(self, when_full: WhenFull) -> Self {
        Self { journal: self.journal.when_full(when_full), ..self }
    }

    /// Has a writer that waits for a full ring call `interrupt` now and then. If that breaks, the block
    /// fails with [`Error::Interrupted`](crate::Error::Interrupted), and changes nothing. A block that
    /// is larger than the ring still waits.
    pub fn interrupt(
        self,
        interrupt: impl Fn() -> ControlFlow<()> + Send + Sync + 'static,
    ) -> Self {
        Self { journal: self.journal.interrupt(interrupt), ..self }
    }

    /// Sets the cores of background threads. The default is all of the process's, less those of
    /// pinned threads.
    pub fn background_cores(self, cores: impl IntoIterator<Item = usize>) -> Self {
        Self { background_cores: cores.into_iter().collect(), ..self }
    }

    /// Keeps the writer's ring to this size, rounded up to a power of two, if the bus's is larger.
    /// That saves shared memory in a partition that is seldom written to.
    pub fn ring_bytes_at_most(self, bytes: u32) -> Self {
        Self { journal: self.journal.ring_bytes_at_most(bytes), ..self }
    }

    /// The options for a writer that the calling thread opens. The housekeeper starts first, and
    /// reports a core that cannot be had.
    pub(crate) fn journal(&self) -> deltabus_journal::WriterOptions {
        let place = cores::placement(&self.background_cores);
        self.journal.clone().on_thread_start(move || drop(place()))
    }
}
