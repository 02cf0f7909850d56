//! How far the open epoch is known to be synced.
//!
//! The archiver rewrites this note after each sync and does not sync the note itself, so it is a
//! lower bound. It is what tells damage, before it, from a torn tail, after it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use crate::codec::Encoder;
use crate::document::Format;
use crate::error::{Context, Error, Result};
use crate::folder::Folder;
use crate::manifest::Epoch;

const FILE: &str = "durable";
const FORMAT: Format = Format { magic: b"dbus.dur", version: 1 };

#[derive(Debug)]
pub(crate) struct Note {
    file: File,
    path: PathBuf,
}

impl Note {
    pub(crate) fn open(partition: &Folder) -> Result<Self> {
        Ok(Self { file: partition.open_file(FILE)?, path: partition.join(FILE) })
    }

    pub(crate) fn write(&self, epoch: &Epoch, block: u64) -> Result<()> {
        let mut body = Encoder::default();
        body.number(epoch.id).number(block);
        self.file.write_all_at(&FORMAT.seal(&body.finish()), 0).context("write", &self.path)
    }
}

/// The last block of `epoch` that is certainly durable.
pub(crate) fn read(partition: &Folder, epoch: &Epoch) -> Result<u64> {
    if let Some(end) = epoch.end {
        return Ok(end);
    }
    let read = || FORMAT.read(&partition.join(FILE), |i| Some((i.number::<u64>()?, i.number()?)));
    // A read that races with a rewrite can be torn, so try twice. A note torn for good says nothing.
    match read().or_else(|_| read()) {
        Ok(Some((id, block))) if id == epoch.id => Ok(block),
        Ok(_) | Err(Error::Damaged { .. }) => Ok(epoch.base),
        Err(error) => Err(error),
    }
}
