//! What a block says of the positions in other partitions that it was made from.
//!
//! ```text
//! payload   | mark | partition | epoch | block | ... more of them ... | the rest of the payload |
//! ```

use crate::position::{PartitionName, Position};

/// A position in another partition that must be archived, or shipped, before a block is.
///
/// A payload starts with the words of its dependencies, if it has any. So no other payload may start with
/// [`Dependency::MARK`]. They must fit in the ring and in 128 KiB, and each must have been published on
/// the same bus before the block is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dependency {
    /// A hash of the partition's name.
    partition: u64,
    epoch: u64,
    block: u64,
}

impl Dependency {
    /// The first word of a dependency.
    pub const MARK: u64 = u64::from_le_bytes(*b"\x06.needs.");
    /// How many words a dependency takes.
    pub const WORDS: usize = 4;

    /// The dependency on `position`.
    #[inline]
    pub fn of(position: Position) -> Self {
        let partition = hash(position.partition_bytes());
        Self { partition, epoch: position.epoch(), block: position.block() }
    }

    /// The dependency as a payload has it.
    #[inline]
    pub fn words(self) -> [u64; Self::WORDS] {
        [Self::MARK, self.partition, self.epoch, self.block]
    }

    /// The dependencies that `payload` starts with.
    #[inline]
    pub fn all_in(payload: &[u64]) -> impl Iterator<Item = Self> {
        payload.as_chunks().0.iter().map_while(|&[mark, partition, epoch, block]| {
            (mark == Self::MARK).then_some(Self { partition, epoch, block })
        })
    }

    /// The [`stable_hash`](PartitionName::stable_hash) of the partition that is depended on.
    #[inline]
    pub fn partition_hash(self) -> u64 {
        self.partition
    }

    #[inline]
    pub(crate) fn epoch(self) -> u64 {
        self.epoch
    }

    /// The number of the block that is depended on.
    #[inline]
    pub fn block(self) -> u64 {
        self.block
    }
}

impl PartitionName {
    /// What stands for the name in a [`Dependency`].
    pub fn stable_hash(&self) -> u64 {
        hash(self.as_str().as_bytes())
    }
}

/// FNV-1a. It is stored, so it must never change.
#[inline]
fn hash(name: &[u8]) -> u64 {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    name.iter().copied().fold(0xcbf2_9ce4_8422_2325, step)
}
