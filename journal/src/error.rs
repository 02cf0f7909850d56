use std::io;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use crate::MAX_BLOCK_BYTES;
use crate::position::{PartitionName, Position};

/// The result of a journal operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a journal operation failed. Each message names the cause, the place and the remedy.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message documents its fields")]
pub enum Error {
    /// The directory does not exist, or holds no bus.
    #[error("there is no bus at {path}; check the path, or start a writer to create one")]
    NoBus { path: PathBuf },

    /// A bus was to be created among files that belong to something else.
    #[error("{path} already holds files; choose an empty or new directory for a new bus")]
    NotEmpty { path: PathBuf },

    /// A setting cannot work, or a call is not for this handle.
    #[error("{0}")]
    Invalid(String),

    /// The name is not one that a partition or a named reader may have.
    #[error(
        "{name:?} cannot name a {of}; use 1 to 47 letters, digits, '_', '-' or '.', and no dot first"
    )]
    InvalidName { name: String, of: &'static str },

    /// The text does not spell a [`Position`].
    #[error("{text:?} is not a position; write PARTITION:EPOCH:BLOCK")]
    InvalidPosition { text: String },

    /// A bus that exists was given another value for a setting that is fixed when it is created.
    #[error(
        "the bus at {path} was created with another archive or group setting, and those are fixed; \
         keep them, or create a new bus"
    )]
    FixedSetting { path: PathBuf },

    /// What was asked for takes an archive.
    #[error("a memory-only bus has no archive {purpose}")]
    MemoryOnly { purpose: &'static str },

    /// A named reader is in use.
    #[error("a reader named {name} is already attached to partition {partition}")]
    ReaderExists { partition: PartitionName, name: String },

    /// No service has taken a client in time.
    #[error(
        "no service of partition {partition} has taken the client within {waited:.1?}: {cause}"
    )]
    NoService { partition: PartitionName, waited: std::time::Duration, cause: String },

    /// A service will never take a client, or no longer does.
    #[error("the service of partition {partition} refuses the client: {cause}")]
    ClientRefused { partition: PartitionName, cause: String },

    /// A failover or a restart has lost commands whose replies a client may have seen.
    #[error(
        "partition {partition} has lost the client's commands after number {last}, though they were \
         answered; connect again and repeat them, and ask for durable or replicated replies"
    )]
    CommandsLost { partition: PartitionName, last: u64 },

    /// Pruning would leave blocks that no snapshot covers.
    #[error("partition {partition} has no sound snapshot from block {block} on")]
    NoSnapshot { partition: PartitionName, block: u64 },

    /// The partition was pruned or got a gap during a backup, or since a repair was worked out.
    #[error("partition {partition} has been pruned or got a gap meanwhile; {remedy}")]
    GapsChanged { partition: PartitionName, remedy: &'static str },

    /// The partition has a live writer.
    #[error(
        "partition {partition} already has a writer{}; stop it, or write to another partition",
        pid.map(|pid| format!(" (process {pid})")).unwrap_or_default()
    )]
    WriterExists { partition: PartitionName, pid: Option<u32> },

    /// The ring does not fit in shared memory.
    #[error(
        "too little shared memory in {directory}: {needed_bytes} bytes are needed and \
         {free_bytes} are free; enlarge it, or configure a smaller ring or another ring directory"
    )]
    SharedMemory { directory: PathBuf, needed_bytes: u64, free_bytes: u64 },

    /// A live writer's ring has been removed, so nobody can tell how far it has published.
    #[error(
        "the ring of partition {partition} was removed from shared memory, and its writer has not \
         replaced it; see whether that is paused, or shared memory is full"
    )]
    RingMissing { partition: PartitionName },

    /// The writer is set to refuse a block rather than wait for a gating reader.
    #[error("the ring of partition {partition} is full: a gating reader is behind; try again")]
    RingFull { partition: PartitionName },

    /// The callback of [`WriterOptions::interrupt`](crate::WriterOptions::interrupt) asked to stop.
    #[error("stopped on request")]
    Interrupted,

    /// The block is larger than [`MAX_BLOCK_BYTES`].
    #[error("a block of {bytes} bytes is over the limit of {MAX_BLOCK_BYTES}; split it")]
    BlockTooLarge { bytes: usize },

    /// Every slot for a gating reader is taken.
    #[error("partition {partition} already has {limit} gating readers; attach without gating")]
    TooManyGatingReaders { partition: PartitionName, limit: usize },

    /// The blocks that the reader needs have left the ring, and no archive has them.
    #[error(
        "missed {missed} blocks of partition {partition}, from block {first}, which are in no \
         archive; read as a gating reader, or use a larger ring"
    )]
    Lapped { partition: PartitionName, first: u64, missed: u64 },

    /// The partition no longer continues the history that the reader has seen.
    #[error("the history read up to {position} has ended: {cause}; attach a new reader")]
    HistoryEnded { position: Position, cause: &'static str },

    /// A follower has dropped blocks that the reader has seen, because its new leader lacks them. Or a loss of power has
    /// taken blocks that a named reader had read.
    #[error("partition {} was rewound to block {to} by a failover or a loss of power, and this reader had read up to {position}; attach again", position.partition())]
    Rewound { position: Position, to: u64 },

    /// The bus is a copy, or its node does not lead its cluster.
    #[error("the bus at {path} {remedy}")]
    NotLeader { path: PathBuf, remedy: &'static str },

    /// The position is not in the partition's history.
    #[error("position {position} is not in this bus: {cause}")]
    UnknownPosition { position: Position, cause: String },

    /// A file or a ring is not as its writer left it.
    #[error("{path} is damaged at byte {offset}: {cause}; run `deltabus verify` on the bus")]
    Damaged { path: PathBuf, offset: u64, cause: String },

    /// A file was written by a newer release.
    #[error("{path} has format version {found} and this build reads {supported}; upgrade deltabus")]
    NewerFormat { path: PathBuf, found: u32, supported: u32 },

    /// The disk is full, failing or stalled. The archiver keeps trying.
    #[error(
        "partition {partition} cannot reach its disk: {cause}; free space or mend it, and writing \
         goes on"
    )]
    DiskUnavailable { partition: PartitionName, cause: String },

    /// A block cannot be archived, because a position that it [depends on](crate::Dependency) is not durable.
    #[error(
        "a block cannot be archived until {position} is durable, but {cause}; see to the writer \
         and the disk of partition {}, and archiving goes on",
        position.partition()
    )]
    SourceBehind { position: Position, cause: String },

    /// The archive no longer holds the block that is needed next.
    #[error("block {block} is no longer kept; the oldest position left after it is {oldest}")]
    Gone { block: u64, oldest: Position },

    /// Pruning would take blocks that a named reader has not read.
    #[error("reader {reader} has only read up to {position}; let it catch up, or force the prune")]
    ReaderBehind { reader: String, position: Position },

    /// A bus, or a part of it, was moved or deleted while it was in use.
    #[error("{path} was moved or deleted while it was open; open the bus again where it is now")]
    Moved { path: PathBuf },

    /// A forked child has used a writer or a reader of its parent's.
    #[error(
        "this handle was opened before the process was forked, and belongs to the parent; open another \
         in the child"
    )]
    Inherited,

    /// A full disk cannot be pruned, because the snapshot that would take the segments' place fits nowhere.
    #[error(
        "the disk is too full for the snapshot that pruning needs, and {scratch} cannot hold it \
         meanwhile: {cause}; choose a scratch directory on another disk"
    )]
    NoScratch { scratch: PathBuf, cause: String },

    /// A thread could not be started.
    #[error("cannot start a thread: {cause}")]
    Thread { cause: Arc<io::Error> },

    /// The operating system refused.
    #[error("cannot {action} {path}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: Arc<io::Error> },
}

impl Error {
    /// Whether a file could not be written for lack of space, so that the same may work later.
    pub fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        match self {
            Self::Io { cause, .. } => {
                matches!(cause.kind(), StorageFull | QuotaExceeded | FileTooLarge)
            }
            _ => matches!(self, Self::NoScratch { .. }),
        }
    }

    /// Whether a file or a folder is missing.
    pub(crate) fn is_not_found(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }

    /// Whether a writer that meets it has lost its bus, so that waiting is of no use.
    pub(crate) fn ends_writer(&self) -> bool {
        matches!(self, Self::Moved { .. } | Self::NotLeader { .. })
    }

    /// Whether a reader failed because a follower has changed the history under it, by a rewind or by
    /// skipping to a snapshot. A new reader may then attach.
    pub fn is_history_changed(&self) -> bool {
        matches!(self, Self::Rewound { .. } | Self::Gone { .. } | Self::UnknownPosition { .. })
    }

    /// Whether the call itself was at fault, and not the host or the stored data.
    pub fn is_bad_request(&self) -> bool {
        matches!(
            self,
            Self::Invalid(_)
                | Self::InvalidName { .. }
                | Self::InvalidPosition { .. }
                | Self::FixedSetting { .. }
                | Self::MemoryOnly { .. }
                | Self::ReaderExists { .. }
                | Self::NoSnapshot { .. }
                | Self::GapsChanged { .. }
        )
    }

    pub(crate) fn damaged(path: &Path, offset: u64, cause: impl Into<String>) -> Self {
        Self::Damaged { path: path.to_owned(), offset, cause: cause.into() }
    }

    /// Refuses a version of a format that no release up to this one has written.
    pub(crate) fn check_version(path: &Path, found: u32, supported: u32) -> Result<()> {
        match found {
            0 => Err(Self::damaged(path, 8, "unknown format version")),
            _ if found <= supported => Ok(()),
            _ => Err(Self::NewerFormat { path: path.to_owned(), found, supported }),
        }
    }
}

impl FromStr for PartitionName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::new(name).ok_or_else(|| Error::InvalidName { name: name.into(), of: "partition" })
    }
}

impl FromStr for Position {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text).ok_or_else(|| Error::InvalidPosition { text: text.into() })
    }
}

/// Adds the action and the path to an operating system error.
pub(crate) trait Context<T>: Sized {
    fn context(self, action: &'static str, path: &Path) -> Result<T>;

    /// Gives `None` for a missing file, and adds the action and the path to any other error.
    fn context_if_found(self, action: &'static str, path: &Path) -> Result<Option<T>> {
        match self.context(action, path) {
            Err(error) if error.is_not_found() => Ok(None),
            other => other.map(Some),
        }
    }
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|e| Error::Io { action, path: path.to_owned(), cause: Arc::new(e.into()) })
    }
}
