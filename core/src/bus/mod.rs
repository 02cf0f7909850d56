//! The front door: everything that a program opens, it opens through a [`Bus`].

// These all build on `Bus`, below.
mod table_reader;
mod maintenance;
mod digest;
mod damage;
mod verify;
mod statistics;

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use deltabus_journal::{Access, Directory, Partition};

pub use self::damage::{Damage, Repaired};
pub use self::digest::Digest;
pub use self::table_reader::TableReader;
pub use self::verify::Verification;
use crate::catalog::{Catalog, find_shards, shards_as_of};
use crate::progress::Watch;
use crate::{
    Config, Error, PartitionName, Position, Progress, Reader, ReaderOptions, Replica, Result,
    Standby, Status, TableInfo, Timestamp, Wait, Waiter, Writer, WriterOptions,
};

/// A directory of partitions. There is no daemon: every process opens the directory itself.
///
/// ```
/// use deltabus::{Bus, Order};
/// # let scratch = tempfile::tempdir()?;
/// # let path = scratch.path().join("desk");
///
/// let bus = Bus::open(&path)?;
/// let mut writer = bus.writer("venue")?;
/// writer.table::<Order>("orders")?;
/// assert!(bus.writer("venue").is_err()); // a partition has one writer at a time
///
/// // In any process:
/// assert_eq!(Bus::open_existing(&path)?.owners("orders")?, ["venue"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Bus {
    directory: Directory,
    pub(crate) watch: Watch,
}

impl Bus {
    /// Opens the bus at `path`, or creates one with the default [`Config`].
    ///
    /// # Errors
    /// If the directory cannot be created or read, or holds a bus that is damaged or of a later format.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self::new(Directory::open(path)?))
    }

    /// Opens or creates the bus at `path`, and stores `config` for the writers that open from now.
    ///
    /// # Errors
    /// If `config` is not valid or does not suit the bus that is there, and as for
    /// [`open`](Self::open).
    pub fn open_with(path: impl AsRef<Path>, config: &Config) -> Result<Self> {
        Ok(Self::new(Directory::open_with(path, config)?))
    }

    /// Opens the bus at `path`, and never creates one.
    ///
    /// # Errors
    /// If there is no bus at `path`, or it cannot be read.
    pub fn open_existing(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self::new(Directory::open_existing(path)?))
    }

    fn new(directory: Directory) -> Self {
        // The program may yet pin this thread by other means.
        crate::cores::available();
        Self { directory, watch: Watch::default() }
    }

    /// Makes the calls on this handle that replay history, such as opening a writer or verifying, tell
    /// `watch` how far they are. If `watch` breaks, they end with [`Error::Interrupted`].
    pub fn with_progress(
        self,
        watch: impl Fn(Progress) -> ControlFlow<()> + Send + Sync + 'static,
    ) -> Self {
        Self { watch: Watch::new(watch), ..self }
    }

    /// The absolute path of the bus.
    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// The configuration, as it was when the bus was opened.
    pub fn config(&self) -> &Config {
        self.directory.config()
    }

    /// Becomes the one writer of a partition, with its tables as the last writer left them.
    ///
    /// # Errors
    /// If the name is not valid, the partition has a writer, the bus is a follower's copy, or the
    /// tables cannot be restored from the archive.
    pub fn writer(&self, partition: &str) -> Result<Writer> {
        self.writer_with(partition, &WriterOptions::default())
    }

    /// Becomes the one writer of a partition, with options.
    ///
    /// # Errors
    /// If a background core cannot be had, and as for [`writer`](Self::writer).
    pub fn writer_with(&self, partition: &str, options: &WriterOptions) -> Result<Writer> {
        Writer::open(&self.partition(partition)?, options, &self.watch)
    }

    /// Attaches a replica that becomes the partition's writer once there is no other. On a
    /// memory-only bus it is gating, because nothing else holds what it would miss.
    ///
    /// # Errors
    /// As for [`replica`](Self::replica).
    pub fn standby(&self, partition: &str) -> Result<Standby> {
        let options = ReaderOptions::default().name("standby");
        let options = if self.config().archive { options } else { options.gating() };
        self.standby_with(partition, &options)
    }

    /// Attaches a replica with options, which becomes the partition's writer once there is no other.
    ///
    /// # Errors
    /// If `options` skip any table or instrument, and as for [`replica_with`](Self::replica_with).
    pub fn standby_with(&self, partition: &str, options: &ReaderOptions) -> Result<Standby> {
        Standby::new(self.replica_with(partition, options)?, self.watch.clone())
    }

    /// Attaches a replica of all of a partition's tables, as of the newest snapshot if there is one.
    ///
    /// # Errors
    /// If the name is not valid, or the tables cannot be restored from the archive.
    pub fn replica(&self, partition: &str) -> Result<Replica> {
        self.replica_with(partition, &ReaderOptions::default())
    }

    /// Attaches a replica, with options for where it starts and which rows it keeps.
    ///
    /// # Errors
    /// If the tables cannot be restored as of the start, and as for [`reader`](Self::reader).
    pub fn replica_with(&self, partition: &str, options: &ReaderOptions) -> Result<Replica> {
        let options = ReaderOptions { watch: self.watch.clone(), ..options.clone() };
        Replica::attach(&self.partition(partition)?, &options)
    }

    /// Attaches a reader, which gives deltas and keeps no rows.
    ///
    /// # Errors
    /// If the start is not in the history that is kept, or a named reader of that name is attached. A
    /// reader of only safe blocks can also get [`Error::MemoryOnly`] or [`Error::NotYetSafe`].
    pub fn reader(&self, partition: &str, options: &ReaderOptions) -> Result<Reader> {
        Reader::attach(&self.partition(partition)?, options)
    }

    /// The names of the partitions that have had a writer, in order.
    ///
    /// # Errors
    /// If the bus's directory cannot be read.
    pub fn partitions(&self) -> Result<Vec<String>> {
        Ok(self.directory.partitions()?.iter().map(|p| p.name().to_string()).collect())
    }

    /// A partition's positions, writer and readers.
    ///
    /// # Errors
    /// If the partition's files cannot be read.
    pub fn status(&self, partition: &str) -> Result<Status> {
        Ok(self.partition(partition)?.status()?)
    }

    /// A partition's tables, event streams and table streams, in the order that they were declared.
    ///
    /// # Errors
    /// If the partition's files cannot be read.
    pub fn tables(&self, partition: &str) -> Result<Vec<Arc<TableInfo>>> {
        Ok(Catalog::latest(&self.partition(partition)?)?.live().to_vec())
    }

    /// The [`tables`](Self::tables) of every partition, each with that partition. With a `name`, it gives only
    /// those whose own differs from that at most in case.
    ///
    /// # Errors
    /// If a partition's files cannot be read.
    pub fn find_tables(&self, name: Option<&str>) -> Result<Vec<(PartitionName, Arc<TableInfo>)>> {
        let mut found = Vec::new();
        for (partition, catalog) in Catalog::all(&self.directory)?.iter() {
            let placed = |table: &Arc<TableInfo>| (*partition, Arc::clone(table));
            match name {
                Some(name) => found.extend(catalog.live_named_like(name).map(placed)),
                None => found.extend(catalog.live().iter().map(placed)),
            }
        }
        Ok(found)
    }

    /// The partitions that have a table or an event stream: one, unless it is sharded.
    ///
    /// # Errors
    /// [`Error::NoSuchTable`] if no partition has it.
    pub fn owners(&self, table: &str) -> Result<Vec<String>> {
        let shards = find_shards(&self.directory, table, None)?;
        Ok(shards.iter().map(|shard| shard.partition.name().to_string()).collect())
    }

    /// The table or event stream of this name. Of several shards, it is the one with the most fields.
    ///
    /// # Errors
    /// [`Error::NoSuchTable`] if no partition has it.
    pub fn table(&self, name: &str) -> Result<Arc<TableInfo>> {
        let tables = find_shards(&self.directory, name, None)?.into_iter().map(|shard| shard.table);
        Ok(tables.max_by_key(|table| table.schema().fields().len()).expect("it has a shard"))
    }

    /// Where each shard of a table stood at `time`: the last position with that commit time or an
    /// earlier one.
    ///
    /// # Errors
    /// [`Error::NoSuchTable`], [`Error::NotYetCreated`] if the table did not exist then, or
    /// [`Error::NotKept`] if that time is before the history that is kept.
    pub fn positions_as_of(&self, table: &str, time: Timestamp) -> Result<Vec<Position>> {
        let found = shards_as_of(find_shards(&self.directory, table, None)?, time)?;
        Ok(found.into_iter().map(|(_, position)| position).collect())
    }

    /// Waits until a writer has declared a table or an event stream, or a follower has copied that.
    /// So the processes of a bus may start in any order. Of a sharded table this waits for any one
    /// shard, and [`wait_for_shards`](Self::wait_for_shards) for all.
    ///
    /// # Errors
    /// [`Error::NoSuchTable`] once `timeout` has passed.
    pub fn wait_for_table(&self, table: &str, timeout: Duration) -> Result<()> {
        self.wait_for_shards(table, 1, timeout).map(drop)
    }

    /// Waits until `count` partitions have a sharded table or event stream, and gives the names of all that
    /// have it. Shards come and go by themselves, so only the caller knows how many there are to be.
    ///
    /// # Errors
    /// Once `timeout` has passed, [`Error::NoSuchTable`] if there is no shard, or else
    /// [`Error::MissingShards`].
    pub fn wait_for_shards(
        &self,
        table: &str,
        count: usize,
        timeout: Duration,
    ) -> Result<Vec<String>> {
        let started = Instant::now();
        let mut waiter = Waiter::new(Wait::Sleep);
        loop {
            let missing = match self.owners(table) {
                Ok(found) if found.len() < count => {
                    Error::MissingShards { table: table.into(), expected: count, found }
                }
                Err(missing @ Error::NoSuchTable { .. }) => missing,
                found => return found,
            };
            if started.elapsed() >= timeout {
                return Err(missing);
            }
            waiter.pause();
        }
    }

    /// Checks that a writer may open on this bus now.
    ///
    /// # Errors
    /// If the bus is a follower's copy, or its node does not lead its cluster.
    pub fn check_writable(&self) -> Result<()> {
        Ok(self.directory.fence().check_open()?)
    }

    /// Whether a block is safe only once it is replicated: in a cluster, or if the bus was last served with an in-sync set.
    ///
    /// # Errors
    /// If the bus's files cannot be read.
    pub fn is_replicated(&self) -> Result<bool> {
        Ok(self.directory.fence().is_replicated()?)
    }

    /// Whether the bus is on a node of a cluster.
    ///
    /// # Errors
    /// If the bus's files cannot be read.
    pub fn is_clustered(&self) -> Result<bool> {
        let fence = self.directory.fence().state()?;
        Ok(fence.is_some_and(|fence| matches!(fence.access, Access::WhileHeld { .. })))
    }

    pub(crate) fn partition(&self, name: &str) -> Result<Partition> {
        Ok(self.directory.partition(name)?)
    }
}
