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
        "{file} is not market data: {cause}; give ITCH 5.0 or a capture of it, Databento MBO, \
         LOBSTER messages or Tardis incremental_book_L2"
    )]
    #[non_exhaustive]
    NotMarketData { file: String, cause: String },

    /// The file breaks its format at `place`, which is a line or a byte of its uncompressed content.
    #[error("{file}, {place}: {cause}")]
    #[non_exhaustive]
    Malformed { file: String, place: String, cause: String },

    /// A strict replay has met imperfect data. Its block was not applied.
    #[error("{file}, {place}: {cause}; feed it without --strict to count such messages and go on")]
    #[non_exhaustive]
    Imperfect { file: String, place: String, cause: String },

    /// An option does not suit the files or the bus.
    #[error("{0}")]
    Invalid(String),
}
