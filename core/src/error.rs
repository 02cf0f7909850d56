use crate::Position;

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

    /// The row to change is not there.
    #[error("table {table} has no row with the key {key}")]
    MissingKey { table: String, key: String },

    /// A table that may not grow has no room.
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

    /// A table stream can no longer tell what has changed.
    #[error("table stream {stream} is stale: {cause}; create it again")]
    StaleStream { stream: String, cause: String },

    /// Changes were consumed that do not start at their stream's offset.
    #[error(
        "the offset of table stream {stream} has moved since those changes were read; read again"
    )]
    StreamMoved { stream: String },

    /// A name, a schema or a value is not acceptable.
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
