use crate::{Position, Timestamp};

/// Where a reader begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// With the first block. On a memory-only bus that is the first of the present writer, or of
    /// the next if there is none.
    #[default]
    Beginning,
    /// With the oldest block that has not been pruned.
    Oldest,
    /// With the block that follows the newest snapshot, or as `Oldest` if there is none.
    Snapshot,
    /// With the first block whose commit time is this or later; or as `Now`, if there is none yet.
    Time(Timestamp),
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
    pub(super) resumes: bool,
    pub(super) shadow: bool,
    pub(super) thorough: bool,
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

    /// Makes it a named reader, which begins after the position that it last
    /// [stored](crate::Reader::store_position), and at its start only the first time. Blocks that it
    /// has not read are kept for it.
    pub fn resume(self, name: impl Into<String>) -> Self {
        Self { resumes: true, ..self.name(name) }
    }

    /// A copy that does not gate, for a reader that only finds out where this one would begin.
    pub fn scout(&self) -> Self {
        Self { gating: false, shadow: false, ..self.clone() }
    }

    /// Whether the options are those of a named reader.
    pub fn resumes(&self) -> bool {
        self.resumes
    }

    /// Makes it the gating reader of the writer's own [`ShadowReplica`](crate::ShadowReplica).
    pub fn shadow(self) -> Self {
        Self { shadow: true, ..self.gating() }
    }

    /// Reads from the archive all that is durable, even what the ring still has, and does
    /// without a ring whose header is damaged.
    pub fn thorough(self) -> Self {
        Self { thorough: true, ..self }
    }
}
