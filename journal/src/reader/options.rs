use crate::Position;

/// Where a reader begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// With the first block. On a memory-only bus that is the first of the present writer, or of
    /// the next if there is none.
    #[default]
    Beginning,
    /// With the next block to be published.
    Now,
    /// With the block at this position.
    At(Position),
    /// With the block that follows this position.
    After(Position),
}

/// How a reader attaches.
#[derive(Clone, Debug, Default)]
pub struct ReaderOptions {
    pub(super) start: Start,
    pub(super) gating: bool,
    pub(super) name: String,
}

impl ReaderOptions {
    /// Where to begin. The default is the first block.
    pub fn start(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// Makes the writer, and its successors, wait rather than lap this reader. That holds from when
    /// the reader has caught up with the ring until it is dropped or its process dies.
    pub fn gating(self) -> Self {
        Self { gating: true, ..self }
    }

    /// The name that `status` shows, of up to 64 bytes.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }
}
