//! One file of chunks: its name, its header, and the walk from chunk to chunk.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytemuck::{Zeroable, bytes_of_mut};

use super::chunk::{self, Body, Header, Mark, Progress};
use crate::codec::Encoder;
use crate::document::{ENVELOPE_BYTES, Format};
use crate::error::{Context, Error, Result};
use crate::folder::{Folder, read_write};
use crate::manifest::Epoch;

const FORMAT: Format = Format { magic: b"dbus.seg", version: 1 };
const HEADER_BYTES: usize = ENVELOPE_BYTES + 4 * 8;
const SUFFIX: &str = ".segment";

/// An open segment, and a place in it between two chunks.
#[derive(Debug)]
pub(crate) struct Segment {
    file: File,
    path: PathBuf,
    epoch_id: u64,
    /// The last block before the segment.
    pub(crate) base: u64,
    pub(crate) offset: u64,
    /// The archive's progress at `offset`.
    pub(crate) progress: Progress,
}

/// What lies at a segment's offset.
pub(crate) enum Next {
    Chunk(Header),
    /// The end of the file.
    End,
    /// Part of a chunk, or something else. It is damage unless it is the tail of an open epoch.
    Unsound,
}

pub(crate) fn name(epoch: &Epoch, base: u64) -> String {
    format!("{:010}-{:020}{SUFFIX}", epoch.number, base + 1)
}

/// The base of the epoch's last segment that starts at or before the end of `block`.
pub(crate) fn find(folder: &Folder, epoch: &Epoch, block: u64) -> Result<Option<u64>> {
    let base_of = |name: &String| {
        let (number, first) = name.strip_suffix(SUFFIX)?.split_once('-')?;
        let base = first.parse::<u64>().ok()?.checked_sub(1)?;
        (number.parse() == Ok(epoch.number) && base <= block).then_some(base)
    };
    Ok(folder.list()?.iter().filter_map(base_of).max())
}

impl Segment {
    /// Makes the segment that starts at `start`. It appears with its header whole and synced.
    pub(crate) fn create(folder: &Folder, epoch: &Epoch, start: Mark) -> Result<Self> {
        let mut header = Encoder::default();
        header.number(epoch.id).number(start.line).number(start.block).number(start.time_ns as u64);
        let name = name(epoch, start.block);
        let file = folder.replace_file(&name, &FORMAT.seal(&header.finish()))?;
        Ok(Self::at_start(file, folder.join(&name), epoch, start))
    }

    /// Opens the segment that follows block `base` for reading, if there is one.
    pub(crate) fn open(folder: &Folder, epoch: &Epoch, base: u64) -> Result<Option<Self>> {
        let path = folder.join(&name(epoch, base));
        let Some(file) = File::open(&path).context_if_found("open", &path)? else {
            return Ok(None);
        };
        let mut header = [0; HEADER_BYTES];
        let len = read_up_to(&file, &path, &mut header, 0)?;
        let (epoch_id, start) = FORMAT.unseal(&path, &header[..len], |input| {
            let (epoch_id, line, block) =
                (input.number::<u64>()?, input.number()?, input.number()?);
            let start = Mark { line, block, time_ns: input.number::<u64>()? as i64 };
            (line < 1 << 56).then_some((epoch_id, start))
        })?;
        if (epoch_id, start.block) != (epoch.id, base) {
            return Err(Error::damaged(&path, 0, "the segment belongs to another history"));
        }
        Ok(Some(Self::at_start(file, path, epoch, start)))
    }

    fn at_start(file: File, path: PathBuf, epoch: &Epoch, start: Mark) -> Self {
        let (offset, progress) = (HEADER_BYTES as u64, Progress::at(start));
        Self { file, path, epoch_id: epoch.id, base: start.block, offset, progress }
    }

    /// Looks at the next chunk's header, without moving.
    pub(crate) fn peek(&self) -> Result<Next> {
        let mut header = Header::zeroed();
        Ok(match read_up_to(&self.file, &self.path, bytes_of_mut(&mut header), self.offset)? {
            0 => Next::End,
            chunk::HEADER_BYTES if header.follows(&self.progress, self.epoch_id) => {
                Next::Chunk(header)
            }
            _ => Next::Unsound,
        })
    }

    /// Reads the chunk of `header` into `body`, without moving. It tells whether that is sound.
    pub(crate) fn load(
        &self,
        header: &Header,
        stored: &mut Vec<u8>,
        body: &mut Body,
    ) -> Result<bool> {
        stored.resize(header.stored_bytes as usize, 0);
        let offset = self.offset + chunk::HEADER_BYTES as u64;
        let len = read_up_to(&self.file, &self.path, stored, offset)?;
        Ok(body.decode(header, &stored[..len]))
    }

    /// Moves past the chunk of `header`.
    pub(crate) fn pass(&mut self, header: &Header) {
        self.offset += chunk::HEADER_BYTES as u64 + u64::from(header.stored_bytes);
        self.progress = header.after;
    }

    /// Cuts the file at the offset, and readies it for appending.
    pub(crate) fn cut(&mut self) -> Result<()> {
        self.file = read_write().open(&self.path).context("open", &self.path)?;
        self.file.set_len(self.offset).context("cut the torn tail of", &self.path)
    }

    /// Hands a chunk to the kernel.
    pub(crate) fn append(&mut self, chunk: &[u8], after: Progress) -> Result<()> {
        self.file.write_all_at(chunk, self.offset).context("write", &self.path)?;
        self.offset += chunk.len() as u64;
        self.progress = after;
        Ok(())
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.file.sync_data().context("sync", &self.path)
    }

    /// An error that points at the offset.
    pub(crate) fn damaged(&self, cause: &str) -> Error {
        Error::damaged(&self.path, self.offset, cause)
    }
}

/// Fills `buffer` as far as the file goes.
fn read_up_to(file: &File, path: &Path, buffer: &mut [u8], offset: u64) -> Result<usize> {
    let mut len = 0;
    while len < buffer.len() {
        match file.read_at(&mut buffer[len..], offset + len as u64) {
            Ok(0) => break,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            read => len += read.context("read", path)?,
        }
    }
    Ok(len)
}
