use std::io;

/// The result of reading or applying market data.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why market data could not be read or applied.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message documents its fields")]
pub enum Error {
    /// The bus refused.
    #[error(transparent)]
    Bus(#[from] deltabus::Error),

    /// The file could not be read.
    #[error("cannot read {file}: {cause}")]
    #[non_exhaustive]
    Io { file: String, cause: io::Error },

    /// The content is in no format that is known.
    #[error(
        "{file} is not market data: {cause}; give ITCH 5.0 or a capture of it, or a file of \
         Databento, LOBSTER or Tardis"
    )]
    #[non_exhaustive]
    NotMarketData { file: String, cause: String },

    /// The file breaks its format at `location`, which is a line or a byte of its uncompressed content.
    #[error("{file}, {location}: {cause}")]
    #[non_exhaustive]
    Malformed { file: String, location: String, cause: String },

    /// The file has times of day, and neither its name nor the options give the day.
    #[error("{file} has times of day and no date; give it with --date YYYY-MM-DD")]
    #[non_exhaustive]
    NoDate { file: String },

    /// A LOBSTER orderbook file came without the messages that have its times.
    #[error(
        "{file} looks like a LOBSTER orderbook file, which has no times; give its message file"
    )]
    #[non_exhaustive]
    NoMessages { file: String },

    /// A book's messages go on from an earlier time than they had reached.
    #[error(
        "{file}, {location}: the times of {symbol} go back by over a second; sort the file by time"
    )]
    #[non_exhaustive]
    TimeGoesBack { file: String, location: String, symbol: String },

    /// The file's times have not come yet.
    #[error(
        "{file}, {location}: its time lies in the future; check the file's times, its name and --date"
    )]
    #[non_exhaustive]
    InFuture { file: String, location: String },

    /// Two files tell of one book, or of its trades, at one time.
    #[error(
        "{file}, {location}: another file gives the {what} of {symbol} on {venue} at this time; \
         keep them apart with --venue, or use a new bus"
    )]
    #[non_exhaustive]
    Overlap { file: String, location: String, what: &'static str, symbol: String, venue: String },

    /// A strict replay has met imperfect data. Its block was not applied.
    #[error(
        "{file}, {location}: {cause}; feed it without --strict to count such messages and go on"
    )]
    #[non_exhaustive]
    Imperfect { file: String, location: String, cause: String },

    /// The file starts like one that the bus was fed, but differs in messages that the bus has.
    #[error(
        "{file} starts like a file that this bus was fed, but goes on differently; use a new bus"
    )]
    #[non_exhaustive]
    FileDiffers { file: String },

    /// Two files of one replay have the same start and day, so they would share their bookmarks.
    #[error("{file} is given twice, or starts like another of the files")]
    #[non_exhaustive]
    DuplicateFile { file: String },

    /// The symbol that was to be fed is in none of the files.
    #[error("no file has the symbol {symbol}")]
    #[non_exhaustive]
    NoSuchSymbol { symbol: String },

    /// Fewer partitions were asked for than the bus has.
    #[error("the bus already has {existing} feed partitions; ask for no fewer")]
    #[non_exhaustive]
    TooFewPartitions { existing: usize },

    /// The bus's bookmarks are in a format that this build does not know.
    #[error(
        "the table _bookmarks has format version {found} and this build reads {supported}; upgrade deltabus"
    )]
    #[non_exhaustive]
    BookmarkVersion { found: String, supported: u32 },

    /// A live session starts before the end of its partition, whose commit times cannot go back.
    #[error(
        "partition {partition} has later times than the session's; check --date, or use another \
         partition or a new bus"
    )]
    #[non_exhaustive]
    PartitionIsLater { partition: String },

    /// The time of a live session's first message has not come yet.
    #[error("the session's times lie in the future; give its day with --date YYYY-MM-DD")]
    FeedInFuture,

    /// A SoupBinTCP server has refused the login.
    #[error("the server rejected the login: {cause}")]
    #[non_exhaustive]
    LoginRejected { cause: &'static str },

    /// A server has sent what its protocol or the session does not allow. Another connection may do better.
    #[error("{cause}")]
    #[non_exhaustive]
    Protocol { cause: &'static str },

    /// An address cannot be used.
    #[error("cannot {action} {address}: {cause}")]
    #[non_exhaustive]
    Network { action: &'static str, address: String, cause: io::Error },

    /// An argument is out of range, or another program has changed the feed's own tables.
    #[error("{0}")]
    Invalid(String),
}
