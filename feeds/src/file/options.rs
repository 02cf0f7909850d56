//! What a user says about a file.

use super::date::Date;

/// A format of market data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Nasdaq TotalView-ITCH 5.0, also as MoldUDP64 in pcap or pcapng. A block is one message.
    Itch,
    /// Databento's market by order, as DBN or CSV. A block is an event, up to its `F_LAST` record.
    Dbn,
    /// A LOBSTER message file. A block is the rows of one timestamp.
    Lobster,
    /// Tardis's `incremental_book_L2`. A block is the rows of one `local_timestamp`.
    L2,
}

/// What a file cannot say for itself.
#[derive(Clone, Debug, Default)]
pub struct FileOptions {
    pub(super) format: Option<Format>,
    pub(super) symbol: Option<String>,
    pub(super) date: Option<Date>,
    pub(super) venue: Option<String>,
}

impl FileOptions {
    /// The format. By default it is detected from the content.
    pub fn format(self, format: Format) -> Self {
        Self { format: Some(format), ..self }
    }

    /// The symbol of a LOBSTER file. By default it is the start of the file's name.
    pub fn symbol(self, symbol: impl Into<String>) -> Self {
        Self { symbol: Some(symbol.into()), ..self }
    }

    /// The venue of every instrument. By default it is the file's own, or `XNAS` for ITCH and LOBSTER.
    pub fn venue(self, venue: impl Into<String>) -> Self {
        Self { venue: Some(venue.into()), ..self }
    }

    /// The day of an ITCH or LOBSTER file. By default it is that of a capture, or the date in the
    /// file's name.
    pub fn date(self, date: Date) -> Self {
        Self { date: Some(date), ..self }
    }
}
