//! A file's bytes, uncompressed, with a look at how they start.

use std::fs::File;
use std::io::{self, BufReader, Cursor, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

pub(super) const HEAD_BYTES: u64 = 4 << 10;
const BUFFER_BYTES: usize = 256 << 10;

pub(crate) type Bytes = BufReader<Box<dyn Read + Send>>;

pub(crate) struct Content {
    /// The first 4 KiB, or all there is. `bytes` starts with them too.
    pub(super) head: Vec<u8>,
    pub(super) bytes: Bytes,
    /// How much of the file as it is stored has been read, and its size if it has one.
    pub(super) read: Counter,
    pub(super) stored_bytes: Option<u64>,
    pub(super) before_waiting: Hook,
    /// The open file, if it can be read twice.
    pub(super) file: Option<Arc<File>>,
}

/// Reads a file from an offset of its own, so that several readers can share it.
struct At(Arc<File>, u64);

impl Read for At {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(buffer, self.1).inspect(|&len| self.1 += len as u64)
    }
}

/// What to do before each read from an input that has no size, which may have to wait for more.
#[derive(Clone, Default)]
pub(crate) struct Hook(Arc<Mutex<Option<Action>>>);

type Action = Box<dyn FnMut() + Send>;

impl Hook {
    pub(super) fn set(&self, action: Action) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(action);
    }
}

struct Hooked<R>(R, Hook);

impl<R: Read> Read for Hooked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(action) = &mut *self.1.0.lock().unwrap_or_else(PoisonError::into_inner) {
            action();
        }
        self.0.read(buffer)
    }
}

/// A count of bytes. It is relaxed, since only the thread that reads them looks at it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Counter(Arc<AtomicU64>);

impl Counter {
    pub(super) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub(super) fn count<R: Read>(&self, reader: R) -> Counted<R> {
        Counted(reader, self.clone())
    }
}

pub(crate) struct Counted<R>(R, Counter);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.0.read(buffer).map_err(|error| match error.kind() {
            // Parsers take this kind for the end of the file, but it is a cut in its compression.
            ErrorKind::UnexpectedEof => io::Error::other("the compressed data is cut off"),
            _ => error,
        })?;
        self.1.0.fetch_add(len as u64, Relaxed);
        Ok(len)
    }
}

impl Content {
    /// `-` is standard input.
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        if path == Path::new("-") {
            return Self::new(io::stdin(), None);
        }
        let file = File::open(path)?;
        if file.metadata()?.is_file() { Self::of_file(file.into()) } else { Self::new(file, None) }
    }

    /// Reads a regular file from its start.
    pub(super) fn of_file(file: Arc<File>) -> io::Result<Self> {
        let content = Self::new(At(Arc::clone(&file), 0), Some(file.metadata()?.len()))?;
        Ok(Self { file: Some(file), ..content })
    }

    pub(super) fn new(
        stored: impl Read + Send + 'static,
        stored_bytes: Option<u64>,
    ) -> io::Result<Self> {
        let read = Counter::default();
        let before_waiting = Hook::default();
        let (magic, stored) = peek(read.count(Hooked(stored, before_waiting.clone())), 4)?;
        let plain: Box<dyn Read + Send> = match magic[..] {
            [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(stored)),
            [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
                Box::new(zstd::Decoder::new(stored)?)
            }
            _ => Box::new(stored),
        };
        let (head, plain) = peek(Counter::default().count(plain), HEAD_BYTES)?;
        Ok(Self { head, bytes: buffered(plain), read, stored_bytes, before_waiting, file: None })
    }
}

pub(super) fn buffered(reader: impl Read + Send + 'static) -> Bytes {
    BufReader::with_capacity(BUFFER_BYTES, Box::new(reader))
}

/// The first bytes of `reader`, and a reader of all of them. An error after the first byte is met
/// again at its offset, so that what lies before it is read.
fn peek<R: Read>(mut reader: R, len: u64) -> io::Result<(Vec<u8>, impl Read + use<R>)> {
    let mut head = Vec::new();
    match reader.by_ref().take(len).read_to_end(&mut head) {
        Err(error) if head.is_empty() => Err(error),
        read => Ok((head.clone(), Cursor::new(head).chain(Failure(read.err())).chain(reader))),
    }
}

/// Gives its error, if it has one, and no bytes.
struct Failure(Option<io::Error>);

impl Read for Failure {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.as_ref().map_or(Ok(0), |error| Err(io::Error::other(error.to_string())))
    }
}
