//! A fast, durable journal: a shared-memory ring and an archive for each partition of a bus.
//!
//! This crate moves numbered, timed blocks of 64-bit words from one [`Writer`] to any number of
//! [`Reader`]s, in any process. It knows nothing of tables, which the `deltabus` crate builds on it,
//! and it can be used alone. `examples/counter.rs` also takes snapshots and prunes.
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
//!
//! A [`Directory`] has [`Partition`]s, and each gives out a handle for each role.
//!
//! | to | handle |
//! | --- | --- |
//! | append | [`Claim`], and then [`Writer`] |
//! | read | [`Reader`], and [`NamedReaders`] for the positions that readers store |
//! | sleep until there is something to read | [`Waiter`] or [`Notifier`], over anything [`Waitable`] |
//! | see how far the journal has got | [`Positions`] |
//! | list segments, or find a time | [`Archive`] |
//! | store and load snapshots | [`Snapshots`] |
//! | prune and repair | [`Maintenance`] |
//! | keep partitions in order on disk | [`Dependency`], and [`Upstream`] |
//! | take commands from other processes | [`inbox`] |
//! | keep writers off a copy | [`Fence`] |

#[cfg(not(all(target_os = "linux", target_endian = "little", target_pointer_width = "64")))]
compile_error!("deltabus runs on 64-bit little-endian Linux");

// Each module uses only those before it.
mod sync;
mod timestamp;
mod histogram;
mod wake;
mod wait;
mod position;
mod dependency;
mod error;
mod identity;
mod owner;
mod disk;
mod document;
mod file_lock;
mod folder;
mod spare;
mod changes;
mod lock;
mod ring;
pub mod latest;
mod lookout;
mod config;
mod manifest;
mod directory;
mod fence;
mod partition;
mod catalog;
mod handover;
mod segment;
mod rescued;
mod rings;
mod history;
mod reader;
mod archive;
mod archiver;
mod recovery;
mod writer;
pub mod inbox;
mod maintenance;
mod statistics;
mod status;
mod pulse;
mod handles;
#[cfg(test)]
mod simulation;

pub use archive::{Archive, SegmentInfo};
pub use archiver::ShadowReplica;
pub use catalog::CatalogStamp;
pub use changes::Tokens;
pub use config::{Config, WhenDiskFails};
pub use dependency::Dependency;
pub use directory::Directory;
pub use error::{Error, Result};
pub use fence::{Access, Fence, FenceLock, FenceState};
pub use file_lock::FileLock;
pub use histogram::{Histogram, Latency};
pub use history::{
    HistoryWatch, NamedReaders, Positions, Safety, SnapshotInfo, SnapshotReader, SnapshotWriter,
    Snapshots, Upstream,
};
pub use maintenance::{Maintenance, Repair};
pub use manifest::{EpochName, random_id};
pub use partition::{Partition, WriterState};
pub use position::{PartitionName, Position};
pub use pulse::WriterWatch;
pub use reader::{Block, Reader, ReaderOptions, Start};
pub use ring::orphans::OrphanRing;
pub use status::{ReaderStatus, Status};
pub use timestamp::Timestamp;
pub use wait::{Wait, Waiter};
pub use wake::{Alarm, Bell, Futex, Notifier, Waitable, producer_barrier};
pub use writer::{Claim, WhenFull, Writer, WriterOptions};

/// The largest payload of one block: 512 MiB, whatever the size of the ring.
pub const MAX_BLOCK_BYTES: usize = 512 << 20;

/// The largest record: a block's commit time and its payload.
const MAX_RECORD_WORDS: usize = 1 + MAX_BLOCK_BYTES / 8;
