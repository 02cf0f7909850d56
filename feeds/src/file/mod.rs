//! Market data files, of any format, as blocks of messages.

mod content;
mod databento;
mod date;
mod itch;
mod listings;
mod lobster;

use std::fmt;
use std::io::{self, Read};
use std::path::Path;

use self::content::{Content, Counter};
pub use self::date::Date;
pub use self::listings::Listing;
use self::listings::Listings;
use crate::{Error, Message, Result};

/// More than any event has, and few enough to fit a block of the journal.
const MAX_BLOCK_MESSAGES: usize = 4_000_000;

/// A format of market data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Nasdaq TotalView-ITCH 5.0. A block is one message.
    Itch,
    /// Databento's DBN, market by order. A block is an event, up to its `F_LAST` record.
    Dbn,
    /// A LOBSTER message file. A block is the rows of one timestamp.
    Lobster,
}

/// What a file cannot say for itself.
#[derive(Clone, Debug, Default)]
pub struct FileOptions {
    format: Option<Format>,
    symbol: Option<String>,
    date: Option<Date>,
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

    /// The day of an ITCH or LOBSTER file. By default it is the date in the file's name.
    pub fn date(self, date: Date) -> Self {
        Self { date: Some(date), ..self }
    }
}

/// One format's reader.
trait Parser: Send {
    /// Adds the next block's messages to the empty `block`, or none at the end of the file.
    fn next_block(
        &mut self,
        block: &mut Vec<Message>,
        listings: &mut Listings,
    ) -> Result<(), Fault>;
}

/// Where and how a file breaks its format.
struct Fault {
    place: String,
    cause: String,
}

impl Fault {
    fn at_byte(offset: u64, cause: impl Into<String>) -> Self {
        Self { place: format!("byte {offset}"), cause: cause.into() }
    }

    fn cut_off(offset: u64) -> Self {
        Self::at_byte(offset, "the file is cut off inside a message; feed the whole file to go on")
    }

    fn check_size(block: &[Message], place: impl FnOnce() -> String) -> Result<(), Self> {
        if block.len() < MAX_BLOCK_MESSAGES {
            return Ok(());
        }
        Err(Self {
            place: place(),
            cause: format!("one event has over {MAX_BLOCK_MESSAGES} messages"),
        })
    }

    fn in_file(self, file: &str) -> Error {
        Error::Malformed { file: file.into(), place: self.place, cause: self.cause }
    }
}

/// A file of market data, plain, gzip or zstd, read in constant memory.
pub struct MarketFile {
    name: String,
    format: Format,
    parser: Box<dyn Parser>,
    listings: Listings,
    assumptions: Vec<String>,
    pub(crate) fingerprint: u64,
    read: Counter,
    stored_bytes: Option<u64>,
}

impl MarketFile {
    /// Opens a file, or standard input if the path is `-`.
    pub fn open(path: impl AsRef<Path>, options: &FileOptions) -> Result<Self> {
        Self::new(path.as_ref(), Content::open(path.as_ref()), options)
    }

    /// Reads from anything. `name` serves as a file's name does.
    pub fn from_reader(
        name: &str,
        reader: impl Read + Send + 'static,
        options: &FileOptions,
    ) -> Result<Self> {
        Self::new(Path::new(name), Content::new(reader, None), options)
    }

    fn new(path: &Path, content: io::Result<Content>, options: &FileOptions) -> Result<Self> {
        let name = path.display().to_string();
        let Content { head, bytes, read, stored_bytes } =
            content.map_err(|cause| Error::Io { file: name.clone(), cause })?;
        let format =
            options.format.filter(|_| !head.is_empty()).or_else(|| detect(&head)).ok_or_else(
                || {
                    let start = head[..head.len().min(40)].escape_ascii();
                    let cause = if head.is_empty() {
                        "it is empty".into()
                    } else {
                        format!("it starts with \"{start}\"")
                    };
                    Error::NotMarketData { file: name.clone(), cause }
                },
            )?;

        let base_name = path.file_name().unwrap_or_default().to_string_lossy();
        let mut assumptions = Vec::new();
        let mut midnight_ns = || {
            let date = options.date.or_else(|| Date::in_name(&base_name));
            assumptions.extend(
                date.is_none()
                    .then(|| format!("{name} has no date, so it is taken for {}", Date::UNKNOWN)),
            );
            date.unwrap_or(Date::UNKNOWN).midnight_ns()
        };
        let parser: Box<dyn Parser> = match format {
            Format::Itch => Box::new(itch::Itch::new(bytes, midnight_ns())),
            Format::Dbn => {
                Box::new(databento::Databento::new(bytes, &head).map_err(|f| f.in_file(&name))?)
            }
            Format::Lobster => {
                let midnight_ns = midnight_ns();
                let symbol = options.symbol.as_deref().or(lobster::symbol_in_name(&base_name));
                assumptions.extend(
                    symbol
                        .is_none()
                        .then(|| format!("{name} has no symbol, so it is called UNKNOWN")),
                );
                Box::new(lobster::Lobster::new(
                    bytes,
                    symbol.unwrap_or("UNKNOWN").into(),
                    midnight_ns,
                ))
            }
        };
        let fingerprint = head.iter().fold(0, |hash, &byte| crate::replay::fold(hash, byte.into()));
        Ok(Self {
            name,
            format,
            parser,
            listings: Listings::default(),
            assumptions,
            fingerprint,
            read,
            stored_bytes,
        })
    }

    /// Replaces the content of `block` by the next block's messages. It gives `false` at the end.
    /// Instruments are numbered from 0 in the order that they appear.
    pub fn next_block(&mut self, block: &mut Vec<Message>) -> Result<bool> {
        block.clear();
        self.parser
            .next_block(block, &mut self.listings)
            .map_err(|fault| fault.in_file(&self.name))?;
        Ok(!block.is_empty())
    }

    /// The instruments that have appeared, by number.
    pub fn listings(&self) -> &[Listing] {
        &self.listings.all
    }

    /// The file's name, as it was given.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The format.
    pub fn format(&self) -> Format {
        self.format
    }

    /// What had to be assumed for lack of an option, in sentences.
    pub fn assumptions(&self) -> &[String] {
        &self.assumptions
    }

    /// How many bytes of the file, as it is stored, have been read, and how many it has if it is
    /// not a pipe.
    pub fn bytes(&self) -> (u64, Option<u64>) {
        (self.read.get(), self.stored_bytes)
    }
}

fn detect(head: &[u8]) -> Option<Format> {
    if databento::recognises(head) {
        Some(Format::Dbn)
    } else if itch::recognises(head) {
        Some(Format::Itch)
    } else {
        lobster::recognises(head).then_some(Format::Lobster)
    }
}

impl fmt::Debug for MarketFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MarketFile")
            .field("name", &self.name)
            .field("format", &self.format)
            .finish_non_exhaustive()
    }
}
