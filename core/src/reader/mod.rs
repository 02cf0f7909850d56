//! Follows a partition's deltas, and checks each block whole before anyone sees it.

mod selection;
mod options;
// These build on `Reader`, below.
mod handles;
mod jump;
mod block;
#[cfg(feature = "async")]
mod asynchronous;

use std::cmp::Ordering;
use std::sync::Arc;

use deltabus_journal::{Partition, Safety};

#[cfg(feature = "async")]
pub use self::asynchronous::{BlockStream, OwnedBlock};
pub use self::block::Block;
pub use self::options::ReaderOptions;
pub(crate) use self::selection::Selection;
use crate::catalog::{Catalog, Declaration};
use crate::entry::{Entry, Kind};
use crate::row::Shape;
use crate::{Error, Position, Result, Start, TableInfo, Timestamp, WriterState};

/// The most blocks that one `poll` takes, so that its caller gets a turn under any load.
pub(crate) const POLL_LIMIT: usize = 1 << 10;

/// Gives a partition's blocks whole, in order and once, or an error that says what it missed.
///
/// It keeps no rows, so it can start anywhere. A [`Replica`](crate::Replica) is a reader that does.
/// It never waits: pass the count from each poll to a [`Waiter`](crate::Waiter).
///
/// ```
/// use deltabus::{Bus, Operation, Order, ReaderOptions, Side};
/// # let scratch = tempfile::tempdir()?;
/// # let bus = Bus::open(scratch.path())?;
/// # let mut writer = bus.writer("venue")?;
/// # let orders = writer.table::<Order>("orders")?;
///
/// writer.insert(orders, Order::new(7, 1, Side::BID, 100.into(), 5.into()))?;
/// writer.delete(orders, &(7, 1))?;
///
/// let mut reader = bus.reader("venue", &ReaderOptions::default())?;
/// let orders = reader.table::<Order>("orders")?;
/// let mut operations = Vec::new();
/// while let Some(block) = reader.read()? {
///     operations.extend(block.deltas(orders).map(|delta| delta.operation()));
/// }
/// assert_eq!(operations, [Operation::Insert, Operation::Delete]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Reader {
    pub(crate) journal: deltabus_journal::Reader,
    pub(crate) catalog: Catalog,
    pub(crate) selection: Selection,
    time: Timestamp,
    /// The row types behind the handles that were given out, by id, to check against later declarations.
    expected: Vec<(u32, Declaration)>,
    /// A block that was taken from the journal and could not be used. Nothing after it can be.
    failure: Option<Box<Error>>,
    only: Option<Safety>,
    /// The last block that may be read without a second thought. It is 0 after a failure, so that
    /// one comparison checks for both.
    limit: u64,
}

/// What a block declares, in order, and how many words of deltas follow.
pub(crate) struct Declared {
    pub(crate) tables: Vec<Arc<TableInfo>>,
    pub(crate) delta_words: usize,
}

impl Reader {
    pub(crate) fn attach(partition: &Partition, options: &ReaderOptions) -> Result<Self> {
        let start = options.start.unwrap_or_default();
        if options.only.is_some() && !partition.config().archive {
            let action = "reading only durable or replicated blocks";
            return Err(Error::MemoryOnly { bus: partition.directory().path().into(), action });
        }
        let mut journal = partition.reader(&options.journal.clone().start(start))?;
        if matches!(start, Start::Now | Start::Snapshot)
            && !options.journal.resumes()
            && let Some(start) = options.safe_start(partition, journal.position())?
        {
            journal = partition.reader(&options.journal.clone().start(start))?;
        }
        // The position is taken first, so the stored catalog has every declaration before it.
        let catalog = match journal.position() {
            position if position.block() == 0 || position.epoch() == 0 => Catalog::new(partition),
            position => Catalog::load(partition, position.block())?,
        };
        Ok(Self::new(journal, catalog, options, Timestamp::default()))
    }

    /// `catalog` and `time` are those of the journal's position.
    pub(crate) fn new(
        journal: deltabus_journal::Reader,
        catalog: Catalog,
        options: &ReaderOptions,
        time: Timestamp,
    ) -> Self {
        let selection = options.selection.of(&catalog);
        Self {
            journal,
            catalog,
            selection,
            time,
            expected: Vec::new(),
            failure: None,
            only: options.only,
            limit: 0,
        }
    }

    /// Changes to another journal reader at the same position.
    pub(crate) fn go_on_with(
        &mut self,
        journal: deltabus_journal::Reader,
        options: &ReaderOptions,
    ) {
        self.journal = journal;
        self.only = options.only;
        self.limit = 0;
    }

    /// The position of the last block that was read.
    #[inline]
    pub fn position(&self) -> Position {
        self.journal.position()
    }

    /// The commit time of the last block that was read.
    #[inline]
    pub fn time(&self) -> Timestamp {
        self.time
    }

    /// Stores the position of a [named](ReaderOptions::resume) reader, durably. Store it once the
    /// blocks up to it have had their effect, and each is handled at least once.
    ///
    /// # Errors
    /// If it has no name, has met a block that it could not use, or the disk fails.
    pub fn store_position(&self) -> Result<()> {
        self.check()?;
        Ok(self.journal.store_position()?)
    }

    /// The number of the last block that is published now.
    ///
    /// # Errors
    /// If the partition's files cannot be read.
    pub fn published(&self) -> Result<u64> {
        Ok(self.journal.published()?)
    }

    /// The table with this [id](TableInfo::id) as of the last block that was read, unless it has
    /// been dropped or is yet to come.
    pub fn table_by_id(&self, id: u32) -> Option<&Arc<TableInfo>> {
        self.catalog.tables.get(id as usize).filter(|table| !table.declaration.dropped)
    }

    /// The tables, event streams and table streams as of the last block that was read.
    pub fn tables(&self) -> &[Arc<TableInfo>] {
        self.catalog.live()
    }

    /// Whether the partition has a writer, or its last one has died. This makes system calls, so
    /// ask now and then, when there is nothing to read.
    ///
    /// # Errors
    /// If the partition's files cannot be read.
    pub fn writer_state(&mut self) -> Result<WriterState> {
        Ok(self.journal.writer_state()?)
    }

    /// The commit time of the next block, if one is published.
    #[inline]
    pub(crate) fn next_time(&mut self) -> Result<Option<Timestamp>> {
        if !self.may_advance()? {
            return Ok(None);
        }
        Ok(self.journal.next_time_ns()?.map(Timestamp::from_nanos))
    }

    /// Fails if an earlier block did.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        #[cold]
        fn repeat(failure: &Error) -> Result<()> {
            Err(failure.clone())
        }
        self.failure.as_deref().map_or(Ok(()), repeat)
    }

    /// Whether the next block may be seen, if it is there.
    #[inline(always)]
    pub(crate) fn may_advance(&mut self) -> Result<bool> {
        if self.journal.block() < self.limit {
            return Ok(true);
        }
        if self.failure.is_none() && self.journal.is_at_bound() {
            Ok(false)
        } else {
            self.raise_limit()
        }
    }

    #[cold]
    fn raise_limit(&mut self) -> Result<bool> {
        self.check()?;
        self.limit = self.only.map_or(Ok(u64::MAX), |only| {
            self.journal.bound(|partition| partition.positions().safe(only))
        })?;
        Ok(self.journal.block() < self.limit)
    }

    /// Moves to the next block, which is not checked yet.
    #[inline(always)]
    pub(crate) fn advance(&mut self) -> Result<bool> {
        if !self.may_advance()? {
            return Ok(false);
        }
        let moved = self.journal.advance()?;
        if moved {
            self.time = Timestamp::from_nanos(self.journal.current_time_ns());
        } else if self.only.is_some() {
            self.limit = 0;
        }
        Ok(moved)
    }

    /// Checks the block that it has moved to, and takes note of its declarations.
    #[inline]
    pub(crate) fn check_block(&mut self) -> Result<Declared> {
        let payload = self.journal.current().payload;
        if self.has_sound_deltas(payload) {
            return Ok(Declared { tables: Vec::new(), delta_words: payload.len() });
        }
        self.read_declarations()
    }

    #[inline]
    fn has_sound_deltas(&self, mut payload: &[u64]) -> bool {
        while let Some(entry) = Entry::take(&mut payload) {
            let table = self.catalog.tables.get(entry.table as usize);
            if !table.is_some_and(|table| is_sound(&table.layout, table.declaration.kept, &entry)) {
                return false;
            }
        }
        payload.is_empty()
    }

    /// A block that is not a run of sound deltas must start with declarations.
    #[cold]
    pub(crate) fn read_declarations(&mut self) -> Result<Declared> {
        self.catalog.forget_dropped();
        let mut payload = self.journal.current().payload;
        let declarations = Declaration::take_all(&mut payload).unwrap_or_default();
        let mut declared = Declared { tables: Vec::new(), delta_words: payload.len() };
        for (id, declaration) in declarations {
            declared.tables.push(self.declare(id, declaration).map_err(|error| self.fail(error))?);
        }
        let payload = self.journal.current().payload;
        if !self.has_sound_deltas(&payload[payload.len() - declared.delta_words..]) {
            return Err(self.damaged("a delta does not fit its table"));
        }
        Ok(declared)
    }

    fn declare(&mut self, id: u32, declaration: Declaration) -> Result<Arc<TableInfo>> {
        let table = match self.catalog.declare(id, self.journal.block(), declaration) {
            Ok(table) => Arc::clone(table),
            Err(error) => return Err(self.damaged(&error.to_string())),
        };
        self.selection.declare(&table);
        for (expected_id, expected) in &self.expected {
            match (id.cmp(expected_id), expected.name == table.name()) {
                (Ordering::Less | Ordering::Greater, false) => {}
                // An earlier table of the name is dropped before the expected one comes.
                (Ordering::Less, true) if self.is_to_come(*expected_id, &expected.name)? => {}
                (Ordering::Equal, true) => table.check_schema(&expected.schema, expected.kept)?,
                _ => return Err(Error::TableReplaced { table: expected.name.clone() }),
            }
        }
        Ok(table)
    }

    /// Whether the partition's present history has a table of this id and name.
    fn is_to_come(&self, id: u32, name: &str) -> Result<bool> {
        let stored = Catalog::latest(self.journal.partition())?;
        Ok(stored.tables.get(id as usize).is_some_and(|table| table.name() == name))
    }

    #[cold]
    pub(crate) fn damaged(&mut self, cause: &str) -> Error {
        self.fail(Error::DamagedBlock { position: self.position(), cause: cause.into() })
    }

    fn fail(&mut self, error: Error) -> Error {
        self.journal.stop_gating();
        self.limit = 0;
        Error::clone(self.failure.insert(error.into()))
    }
}

/// Whether a delta suits a table of this shape, or an event stream if it is not `kept`.
#[inline(always)]
pub(crate) fn is_sound(
    shape: impl Shape,
    kept: bool,
    &Entry { kind, old, new, .. }: &Entry<'_>,
) -> bool {
    match kind {
        Kind::Insert => shape.fits(new),
        Kind::Delete => kept && shape.fits(old),
        Kind::Update => kept && shape.fits(old) && shape.fits(new) && shape.same_key(old, new),
        Kind::Truncate => kept,
        Kind::Declare => false,
    }
}
