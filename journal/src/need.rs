//! What a block says of the positions in other partitions that it was made from.
//!
//! ```text
//! payload   | mark | partition | epoch | block | ... more needs ... | the rest of the payload |
//! ```

use crate::Position;

/// A position in another partition that must be archived, or shipped, before a block is.
///
/// A payload starts with the words of its needs, if it has any. So no other payload may start with
/// [`Need::MARK`].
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
        let partition = hash(position.partition());
        Self { partition, epoch: position.epoch(), block: position.block() }
    }

    /// The need as a payload has it.
    #[inline]
    pub fn words(self) -> [u64; Self::WORDS] {
        [Self::MARK, self.partition, self.epoch, self.block]
    }
}

/// FNV-1a. It is stored, so it must never change.
#[inline]
fn hash(name: &str) -> u64 {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    name.bytes().fold(0xcbf2_9ce4_8422_2325, step)
}
