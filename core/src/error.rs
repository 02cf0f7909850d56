use std::path::PathBuf;

use crate::{Position, Timestamp};

/// The result of a deltabus operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed. A change that fails changes neither its table nor the journal.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message documents its fields")]
pub enum Error {
    /// The bus, the ring or the archive failed.
    #[error(transparent)]
    Journal(deltabus_journal::Error),

    /// `insert` found its key taken.
    #[error("table {table} already has the key {key}; use upsert to replace the row")]
    DuplicateKey { table: String, key: String },

    /// Two rows would have the same values in the fields of a unique index.
    #[error("two rows of table {table} cannot both have {values} in its unique index {index}")]
    UniqueViolation { table: String, index: String, values: String },

    /// A table has no secondary index of this name, or has one on other fields than a row type declares.
    #[error("table {table} has no such index as {index}; it has {}", list(known))]
    NoSuchIndex { table: String, index: String, known: Vec<String> },

    /// A table cannot have a secondary index as it is declared.
    #[error("table {table} cannot have the index {index:?}: {cause}")]
    InvalidIndex { table: String, index: String, cause: String },

    /// The row to change is not there.
    #[error("table {table} has no row with the key {key}")]
    MissingKey { table: String, key: String },

    /// A table that may not grow is full.
    #[error("table {table} is full at {capacity} rows; give it more capacity, or let it grow")]
    TableFull { table: String, capacity: usize },

    /// The memory that a table is to reserve cannot be had.
    #[error("cannot reserve memory for {capacity} rows of table {table}; lower its capacity")]
    OutOfMemory { table: String, capacity: usize },

    /// No table or event stream has this name.
    #[error("there is no table {table} in {place}; it has {}", list(known))]
    NoSuchTable { table: String, place: String, known: Vec<String> },

    /// Another partition owns the name.
    #[error(
        "table {table} belongs to partition {owner}; choose another name, or declare it sharded \
         in every partition"
    )]
    TableOwned { table: String, owner: String },

    /// The row type, or the kind of relation, is not the one in the journal.
    #[error("wrong row type for {table}: {cause}; a row may only gain fields at its end")]
    WrongRowType { table: String, cause: String },

    /// A listener reached a table whose deltas it is handling, through another table's listener.
    #[error("Accessing table {table} downstream of table delta stream is forbidden")]
    Downstream { table: String },

    /// A time is before the table was created.
    #[error("that time is before table {table} existed; choose a later one")]
    NotYetCreated { table: String },

    /// A time is before the oldest block that is kept.
    #[error(
        "that time is before the history that is kept of table {table}, which starts at {oldest}; \
         choose a later one, and raise the table's retention"
    )]
    NotKept { table: String, oldest: Position },

    /// A commit time is more than [`MAX_TIME_AHEAD`](crate::MAX_TIME_AHEAD) ahead of the host's clock.
    #[error(
        "the commit time {} of a block for partition {partition} is {} ahead of the host's clock, and \
         every later block would repeat it; correct the time or the clock, or open the writer in \
         simulated time",
        time.as_nanos(),
        rough_span(time.as_nanos().abs_diff(now.as_nanos()))
    )]
    TimeAhead { partition: String, time: Timestamp, now: Timestamp },

    /// A table stream can no longer tell what has changed.
    #[error("table stream {stream} is stale: {cause}; create it again")]
    StaleStream { stream: String, cause: String },

    /// Pruning would take changes that a table stream has not consumed.
    #[error(
        "table stream {stream} has only been consumed up to {position}; consume it, drop it, or force the prune"
    )]
    StreamBehind { stream: String, position: Position },

    /// Changes were consumed that do not start at their stream's offset.
    #[error(
        "the offset of table stream {stream} has moved since those changes were read; read again"
    )]
    StreamMoved { stream: String },

    /// No partition has this name.
    #[error("the bus at {} has no partition {partition}", bus.display())]
    NoSuchPartition { bus: PathBuf, partition: String },

    /// A position is in a partition that does not have the table.
    #[error("table {table} is not in partition {partition}; check the position")]
    NoSuchShard { table: String, partition: String },

    /// A reader selects instruments, and cannot tell those of a table's rows.
    #[error(
        "cannot select instruments in table {table}: {cause}; give its rows an integer field \
         `instrument`, or read it without selecting any"
    )]
    NoInstrument { table: String, cause: String },

    /// Too few partitions have a sharded table.
    #[error("table {table} has {} of {expected} shards, in: {}", found.len(), list(found))]
    MissingShards { table: String, expected: usize, found: Vec<String> },

    /// The name is of a table, an event stream or a table stream, where another of those is needed.
    #[error("{name} is {actual}, not {expected}")]
    WrongKind { name: String, actual: String, expected: String },

    /// A table was dropped while it was being read.
    #[error("table {table} has been dropped")]
    TableDropped { table: String },

    /// A reader has met a new table with the name or the id of one that it gave out a handle of.
    #[error(
        "the handle of {table} is of a table that was replaced, or from a history that has ended; \
         attach again"
    )]
    TableReplaced { table: String },

    /// A reader of only durable or replicated blocks has no such block to start at.
    #[error("no block that partition {partition} has is known to be safe yet; attach again later")]
    NotYetSafe { partition: String },

    /// A partition has got new blocks between a verification and its repair.
    #[error("partition {partition} has changed; verify it again")]
    PartitionChanged { partition: String },

    /// A thread cannot run on the core asked for.
    #[error("core {core} cannot be had; this process started with cores {available:?}")]
    CoreUnavailable { core: usize, available: Vec<usize> },

    /// What was asked for needs an archive, and the bus has none.
    #[error("{action} needs an archive, and the bus at {} is memory-only", bus.display())]
    MemoryOnly { bus: PathBuf, action: &'static str },

    /// A name is not one that a table may have.
    #[error("{name:?} cannot name a table; use 1 to 255 bytes and no control characters")]
    InvalidName { name: String },

    /// The fields do not make a row.
    #[error("bad schema: {cause}")]
    InvalidSchema { cause: String },

    /// A value is of another type than its field, too large for it, or null where it may not be.
    #[error("field `{field}`: {cause}")]
    InvalidValue { field: String, cause: String },

    /// Text cannot be parsed as a decimal, or as a [`Text`](crate::Text) of that length.
    #[error("{text:?} {cause}")]
    InvalidText { text: String, cause: String },

    /// An order or a price level has a side, a size or a price that no book can hold.
    #[error("table {table}: {cause}")]
    InvalidBookRow { table: String, cause: String },

    /// A client has as many commands in flight as it may. Nothing was sent.
    #[error(
        "the inbox for partition {partition} is full, with {} commands in flight; take their replies first",
        deltabus_journal::inbox::WINDOW
    )]
    InboxFull { partition: crate::PartitionName },

    /// A wait for a reply has reached its deadline. The command stays in flight.
    #[error(
        "command {sequence} to partition {partition} has no reply yet, and may still take effect: {cause}"
    )]
    NoReply { partition: crate::PartitionName, sequence: u64, cause: String },

    /// The call makes no sense, in a way that the program must be changed for. The message says how.
    #[error("{0}")]
    Invalid(String),

    /// A block does not fit the tables that came before it.
    #[error("block {position} is damaged: {cause}; run `deltabus verify` on the bus")]
    DamagedBlock { position: Position, cause: String },

    /// The callback of [`Bus::with_progress`](crate::Bus::with_progress) or of
    /// [`WriterOptions::interrupt`](crate::WriterOptions::interrupt) asked to stop.
    #[error("stopped on request")]
    Interrupted,
}

impl From<deltabus_journal::Error> for Error {
    #[cold]
    fn from(error: deltabus_journal::Error) -> Self {
        match error {
            deltabus_journal::Error::Interrupted => Self::Interrupted,
            other => Self::Journal(other),
        }
    }
}

fn list(names: &[String]) -> String {
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

/// In the largest unit that it has at least two of.
fn rough_span(nanos: u64) -> String {
    let seconds = nanos / 1_000_000_000;
    let units = [(31_557_600, "years"), (86_400, "days"), (3_600, "hours"), (60, "minutes")];
    let unit = units.into_iter().find(|(length, _)| seconds >= 2 * length);
    let (length, name) = unit.unwrap_or((1, "seconds"));
    format!("{} {name}", seconds / length)
}
