//! The bytes of a deltabus bus: a shared-memory ring and an archive for each partition.
//!
//! This crate moves numbered, timed blocks of 64-bit words from one `Writer` to any number of
//! `Reader`s, in any process. It knows nothing of tables; the `deltabus` crate builds those on it.
//! Programs should use that crate: of this one, only what it re-exports is promised to stay.
//!
//! ```
//! use deltabus_journal::{Directory, ReaderOptions, WriterOptions};
//! # let scratch = tempfile::tempdir()?;
//! # let path = scratch.path().join("bus");
//!
//! let partition = Directory::open(&path)?.partition("ticks")?;
//! let mut writer = partition.claim()?.begin(&WriterOptions::default())?;
//! writer.append(1_000, &[1, 2, 3])?;
//!
//! let mut reader = partition.reader(&ReaderOptions::default())?;
//! let block = reader.read()?.expect("one block is published");
//! assert_eq!((block.number, block.time_ns, block.payload), (1, 1_000, &[1, 2, 3][..]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[cfg(not(all(target_os = "linux", target_endian = "little", target_pointer_width = "64")))]
compile_error!("deltabus runs on 64-bit little-endian Linux");

mod archive;
mod changes;
mod config;
mod directory;
mod disk;
mod document;
mod error;
mod folder;
mod history;
pub mod latest;
mod lock;
mod manifest;
mod membership;
mod need;
mod partition;
mod position;
mod reader;
mod recovery;
mod ring;
#[cfg(test)]
mod simulation;
mod status;
mod sync;
mod timestamp;
mod wait;
mod writer;

pub use config::{Config, WhenDiskFails};
pub use error::{Error, Result};
pub use position::{PartitionName, Position};
pub use reader::Start;
pub use status::{ReaderStatus, Status, WriterState};
pub use timestamp::Timestamp;
pub use wait::{Wait, Waiter};
pub use writer::{WhenFull, WriterOptions};

// For the other crates of deltabus. None of it is a promise.
#[doc(hidden)]
pub use self::{
    archive::bridge::Understudy,
    directory::Directory,
    folder::FileLock,
    history::{Repair, SegmentInfo, SnapshotInfo, SnapshotReader, SnapshotWriter},
    manifest::{EpochName, random_id},
    membership::{Duty, DutyLock, Membership, Role},
    need::Need,
    partition::Partition,
    reader::{Block, Reader, ReaderOptions},
    writer::{Claim, Writer},
};

/// The largest payload of one block: 512 MiB, whatever the size of the ring.
pub const MAX_BLOCK_BYTES: usize = 512 << 20;

/// The largest record: a block's commit time and its payload.
const MAX_RECORD_WORDS: usize = 1 + MAX_BLOCK_BYTES / 8;
