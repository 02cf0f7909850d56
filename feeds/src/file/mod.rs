//! Market data files, of any format, as blocks of messages.

// Each module may use only those above it.
mod date;
mod options;
mod listings;
mod content;
mod parser;
mod text;
mod itch;
mod databento;
mod lobster;
mod tardis;
mod detect;

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use self::content::{Content, Counter, Hook};
pub use self::date::Date;
pub(crate) use self::date::Day;
use self::detect::Opened;
pub use self::listings::Listing;
use self::listings::Listings;
pub use self::options::{FileOptions, Format};
use self::parser::Parser;
use crate::{Error, Message, Result};

/// A file of market data, plain, gzip or zstd, read in constant memory.
///
/// ```
/// use deltabus_feeds::{Action, FileOptions, Format, MarketFile};
///
/// let name = "MSFT_2012-06-21_message.csv";
/// let rows = "34200,1,7,100,310100,1\n";
/// let mut file = MarketFile::from_reader(name, rows.as_bytes(), &FileOptions::default())?;
/// assert_eq!(file.format(), Format::Lobster);
///
/// let mut block = Vec::new();
/// assert!(file.next_block(&mut block)?);
/// assert!(matches!(block[0].action, Action::Add { id: 7, .. }));
/// assert_eq!(file.listings()[block[0].instrument as usize].symbol, "MSFT");
/// assert!(!file.next_block(&mut block)?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct MarketFile {
    name: String,
    format: Format,
    parser: Box<dyn Parser>,
    listings: Listings,
    assumptions: Vec<String>,
    is_text: bool,
    pub(crate) day: Day,
    pub(crate) fingerprint: u64,
    read: Counter,
    stored_bytes: Option<u64>,
    before_waiting: Hook,
    file: Option<Arc<File>>,
    options: FileOptions,
}

impl MarketFile {
    /// Opens a file, or standard input if the path is `-`.
    ///
    /// # Errors
    /// If the file cannot be [read](Error::Io), is [not market data](Error::NotMarketData), or has a
    /// [malformed](Error::Malformed) header.
    pub fn open(path: impl AsRef<Path>, options: &FileOptions) -> Result<Self> {
        Self::new(path.as_ref(), Content::open(path.as_ref()), options)
    }

    /// Reads from anything. `name` serves as a file's name does.
    ///
    /// # Errors
    /// If the content cannot be [read](Error::Io), is [not market data](Error::NotMarketData), or has a
    /// [malformed](Error::Malformed) header.
    pub fn from_reader(
        name: &str,
        reader: impl Read + Send + 'static,
        options: &FileOptions,
    ) -> Result<Self> {
        Self::new(Path::new(name), Content::new(reader, None), options)
    }

    fn new(path: &Path, content: io::Result<Content>, options: &FileOptions) -> Result<Self> {
        let name = path.display().to_string();
        let Content { head, bytes, read, stored_bytes, before_waiting, file } =
            content.map_err(|cause| Error::Io { file: name.clone(), cause })?;
        let Some(encoding) = detect::detect(&head, options.format).filter(|_| !head.is_empty())
        else {
            return Err(Error::NotMarketData { file: name, cause: describe(&head) });
        };
        let base_name = path.file_name().unwrap_or_default().to_string_lossy();
        let opened = encoding.and_then(|encoding| encoding.open(bytes, &head, &base_name, options));
        let Opened { parser, format, is_text, day, assumptions } =
            opened.map_err(|fault| fault.in_file(&name))?;
        let mut listings = Listings::default();
        listings.venue.clone_from(&options.venue);
        Ok(Self {
            assumptions: assumptions
                .iter()
                .map(|assumption| format!("{name} {assumption}"))
                .collect(),
            fingerprint: crate::prefix::hash_bytes(&head),
            name,
            format,
            parser,
            listings,
            is_text,
            day,
            read,
            stored_bytes,
            before_waiting,
            file,
            options: options.clone(),
        })
    }

    /// Another reader of the same file from its start, unless it [is a pipe](Self::may_wait).
    pub(crate) fn reopen(&self) -> Result<Option<Self>> {
        let open = |file| Self::new(Path::new(&self.name), Content::of_file(file), &self.options);
        self.file.clone().map(open).transpose()
    }

    /// Replaces the content of `block` by the next block's messages. It gives `false` at the end.
    /// Instruments are numbered from 0 in the order that they appear.
    ///
    /// # Errors
    /// [`Error::Malformed`] with the line or the byte, if the file breaks its format, is cut off or cannot be
    /// read further.
    #[inline(always)]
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

    /// A hash of each listing, for the checksum. A LOBSTER file has none, since its content names no instrument.
    pub(crate) fn name_hashes(&self) -> &[u64] {
        if self.format == Format::Lobster { &[] } else { &self.listings.name_hashes }
    }

    /// The file's name, as it was given.
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// The file's format.
    pub fn format(&self) -> Format {
        self.format
    }

    /// What had to be assumed for lack of an option, in sentences.
    pub fn assumptions(&self) -> &[String] {
        &self.assumptions
    }

    /// How many bytes of the file, as it is stored, have been read, and how many it has if it is
    /// not a pipe.
    pub(crate) fn bytes(&self) -> (u64, Option<u64>) {
        (self.read.get(), self.stored_bytes)
    }

    /// Whether a read may have to wait for more to be written, as from a pipe.
    #[inline]
    pub(crate) fn may_wait(&self) -> bool {
        self.stored_bytes.is_none()
    }

    /// Has `action` called before each read that [may wait](Self::may_wait).
    pub(crate) fn before_waiting(&self, action: impl FnMut() + Send + 'static) {
        if self.may_wait() {
            self.before_waiting.set(Box::new(action));
        }
    }

    /// The origin of a message, in words.
    pub(crate) fn location(&self, origin: u64) -> String {
        format!("{} {origin}", if self.is_text { "line" } else { "byte" })
    }

    /// What has been passed over that is no message, by reason.
    pub(crate) fn ignored(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.parser.ignored().into_iter().filter(|&(_, count)| count > 0)
    }
}

/// What a file that is not market data looks like.
fn describe(head: &[u8]) -> String {
    match head {
        [] => "it is empty".into(),
        [b'P', b'K', 3, 4, ..] => {
            "it is a zip archive or a workbook, to be unpacked or saved as CSV".into()
        }
        [b'7', b'z', 0xbc, ..] | [0xfd, b'7', b'z', ..] | [b'B', b'Z', b'h', ..] => {
            "its compression is neither gzip nor zstd, so it has to be unpacked".into()
        }
        [_, 0, _, 0, _, 0, ..] if head[0] != 0 => {
            "it looks like UTF-16 without a byte-order mark".into()
        }
        _ => format!("it starts with \"{}\"", head[..head.len().min(40)].escape_ascii()),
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
