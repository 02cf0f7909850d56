//! What a block says of the positions in other partitions that it was made from.
//!
//! ```text
//! payload   | mark | partition | epoch | block | ... more needs ... | the rest of the payload |
//! ```

use crate::{Directory, Partition, PartitionName, Position, Result};

/// A position in another partition that must be archived, or shipped, before a block is.
///
/// A payload starts with the words of its needs, if it has any. So no other payload may start with
/// [`Need::MARK`]. They must fit in the ring and in 128 KiB, and each must have been published on
/// the same bus before the block is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Need {
    /// A hash of the partition's name.
    partition: u64,
    epoch: u64,
    block: u64,
}

impl Need {
    /// The first word of a need.
    pub const MARK: u64 = u64::from_le_bytes(*b"\x06.needs.");
    /// The words of a need.
    pub const WORDS: usize = 4;

    /// The need for `position`.
    #[inline]
    pub fn of(position: Position) -> Self {
        let partition = hash(position.partition_bytes());
        Self { partition, epoch: position.epoch(), block: position.block() }
    }

    /// The need as a payload has it.
    #[inline]
    pub fn words(self) -> [u64; Self::WORDS] {
        [Self::MARK, self.partition, self.epoch, self.block]
    }

    /// The needs that `payload` starts with.
    #[inline]
    pub fn all_in(payload: &[u64]) -> impl Iterator<Item = Self> {
        payload.as_chunks().0.iter().map_while(|&[mark, partition, epoch, block]| {
            (mark == Self::MARK).then_some(Self { partition, epoch, block })
        })
    }

    /// The `need_hash` of its partition's name.
    #[inline]
    pub fn partition_hash(self) -> u64 {
        self.partition
    }

    #[inline]
    pub(crate) fn epoch(self) -> u64 {
        self.epoch
    }

    /// The number of the block that is needed.
    #[inline]
    pub fn block(self) -> u64 {
        self.block
    }

    /// Whether the bus lacks the position, because it was lost, rewound or removed.
    pub fn is_lost(self, bus: &Directory) -> Result<bool> {
        let Some(source) = self.source(bus)? else { return Ok(true) };
        let part = source.manifest()?.find(source.position(self.epoch, self.block));
        Ok(self.block
            > part.and_then(|part| part.end).map_or_else(|| source.published_block(), Ok)?)
    }

    pub(crate) fn source(self, bus: &Directory) -> Result<Option<Partition>> {
        Ok(bus.partitions()?.into_iter().find(|source| source.name().need_hash() == self.partition))
    }
}

impl PartitionName {
    /// What stands for the name in a [`Need`].
    #[doc(hidden)]
    pub fn need_hash(&self) -> u64 {
        hash(self.as_str().as_bytes())
    }
}

/// FNV-1a. It is stored, so it must never change.
#[inline]
fn hash(name: &[u8]) -> u64 {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    name.iter().copied().fold(0xcbf2_9ce4_8422_2325, step)
}
