use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use deltabus_journal::{Access, Directory, Partition};

use crate::catalog::Catalog;
use crate::progress::Watch;
use crate::{
    Config, Error, Progress, Reader, ReaderOptions, Replica, Result, Standby, Status, TableInfo,
    Wait, Waiter, Writer, WriterOptions,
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
    pub(crate) directory: Directory,
    pub(crate) watch: Watch,
}

impl Bus {
    /// Opens the bus at `path`, or creates one with the default [`Config`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self::new(Directory::open(path)?))
    }

    /// Opens or creates the bus at `path`, and stores `config` for the writers that open from now.
    pub fn open_with(path: impl AsRef<Path>, config: &Config) -> Result<Self> {
        Ok(Self::new(Directory::open_with(path, config)?))
    }

    /// Opens the bus at `path`, and fails if there is none.
    pub fn open_existing(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self::new(Directory::open_existing(path)?))
    }

    fn new(directory: Directory) -> Self {
        // The program may yet pin this thread by other means.
        crate::cores::available();
        Self { directory, watch: Watch::default() }
    }

    /// Has calls on this handle that replay history, such as opening a writer or verifying, tell
    /// `watch` how far they are. If it breaks, they end with [`Error::Interrupted`].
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
    pub fn writer(&self, partition: &str) -> Result<Writer> {
        self.writer_with(partition, &WriterOptions::default())
    }

    /// The same, with options.
    pub fn writer_with(&self, partition: &str, options: &WriterOptions) -> Result<Writer> {
        Writer::open(&self.partition(partition)?, options, &self.watch)
    }

    /// Attaches a replica that becomes the partition's writer once there is no other. On a
    /// memory-only bus it is gating, because nothing else holds what it would miss.
    pub fn standby(&self, partition: &str) -> Result<Standby> {
        let options = ReaderOptions::default().name("standby");
        let options = if self.config().archive { options } else { options.gating() };
        self.standby_with(partition, &options)
    }

    /// The same, with options, which must select every row.
    pub fn standby_with(&self, partition: &str, options: &ReaderOptions) -> Result<Standby> {
        Standby::new(self.replica_with(partition, options)?, self.watch.clone())
    }

    /// Attaches a replica of all of a partition's tables, as of the newest snapshot if there is one.
    pub fn replica(&self, partition: &str) -> Result<Replica> {
        self.replica_with(partition, &ReaderOptions::default())
    }

    /// The same, with options.
    pub fn replica_with(&self, partition: &str, options: &ReaderOptions) -> Result<Replica> {
        let options = ReaderOptions { watch: self.watch.clone(), ..options.clone() };
        Replica::attach(&self.partition(partition)?, &options)
    }

    /// Attaches a reader, which gives deltas and keeps no rows.
    pub fn reader(&self, partition: &str, options: &ReaderOptions) -> Result<Reader> {
        Reader::attach(&self.partition(partition)?, options)
    }

    /// The names of the partitions that have had a writer, in order.
    pub fn partitions(&self) -> Result<Vec<String>> {
        Ok(self.directory.partitions()?.iter().map(|p| p.name().to_string()).collect())
    }

    /// A partition's positions, writer and readers.
    pub fn status(&self, partition: &str) -> Result<Status> {
        Ok(self.partition(partition)?.status()?)
    }

    /// A partition's tables, event streams and table streams, in the order that they were declared.
    pub fn tables(&self, partition: &str) -> Result<Vec<Arc<TableInfo>>> {
        Ok(Catalog::load(&self.partition(partition)?, u64::MAX)?.live().to_vec())
    }

    /// The partitions that have a table or an event stream: one, unless it is sharded.
    pub fn owners(&self, table: &str) -> Result<Vec<String>> {
        let (mut owners, mut known) = (Vec::new(), Vec::new());
        for partition in self.partitions()? {
            let tables = self.tables(&partition)?;
            known
                .extend(tables.iter().filter(|t| !t.is_bookkeeping()).map(|t| t.name().to_owned()));
            owners.extend(tables.iter().any(|t| t.name() == table).then_some(partition));
        }
        if owners.is_empty() {
            known.sort_unstable();
            known.dedup();
            let place = format!("the bus at {}", self.path().display());
            return Err(Error::NoSuchTable { table: table.into(), place, known });
        }
        Ok(owners)
    }

    /// Waits until a writer has declared a table or an event stream, or a follower has copied that.
    /// So the processes of a bus may start in any order.
    pub fn wait_for_table(&self, table: &str, timeout: Duration) -> Result<()> {
        let (started, mut waiter) = (Instant::now(), Waiter::new(Wait::Sleep));
        loop {
            match self.owners(table) {
                Err(Error::NoSuchTable { .. }) if started.elapsed() < timeout => waiter.pause(),
                found => return found.map(drop),
            }
        }
    }

    /// Checks that a writer may open on this bus now.
    ///
    /// # Errors
    /// If the bus is a follower's copy, or its node does not lead its cluster.
    pub fn check_writable(&self) -> Result<()> {
        Ok(self.directory.fence().check_open()?)
    }

    /// Whether the bus is on a node of a cluster, where a block is safe only once it is replicated.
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
