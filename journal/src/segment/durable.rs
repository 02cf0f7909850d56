//! How far the open epoch is known to be synced.
//!
//! The archiver rewrites this note after each sync and does not sync the note itself, so it is a
//! lower bound. It is what tells damage, before it, from a torn tail, after it.

use deltabus_support::codec::{Decoder, Encoder};

use super::chunk::Progress;
use super::file::Segment;
use crate::disk::DiskFile;
use crate::document::Format;
use crate::error::Result;
use crate::folder::Folder;
use crate::manifest::Epoch;

pub(crate) const FILE: &str = "durable";
const FORMAT: Format = Format { magic: b"dbus.dur", version: 1 };

/// A place in the segment that follows block `base`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Synced {
    pub(crate) base: u64,
    pub(crate) offset: u64,
    pub(crate) progress: Progress,
}

impl Synced {
    /// The end of what has been written to `segment`.
    pub(crate) fn end_of(segment: &Segment) -> Self {
        Self { base: segment.base, offset: segment.offset, progress: segment.progress }
    }
}

pub(crate) fn write(note: &DiskFile, epoch: &Epoch, synced: &Synced) -> Result<()> {
    let mut body = Encoder::default();
    body.number(epoch.key)
        .number(synced.base)
        .number(synced.offset)
        .bytes(bytemuck::bytes_of(&synced.progress));
    note.write(0, &FORMAT.seal(&body.finish()))
}

/// What the note says of `epoch`, if anything.
pub(crate) fn read(partition: &Folder, epoch: &Epoch) -> Result<Option<Synced>> {
    let decode = |input: &mut Decoder<'_>| {
        let id = input.number::<u64>()?;
        let base = input.number()?;
        let offset = input.number()?;
        let progress = bytemuck::try_pod_read_unaligned(input.bytes()?).ok()?;
        Some((id == epoch.key).then_some(Synced { base, offset, progress }))
    };
    Ok(FORMAT.read_note(&partition.join(FILE), decode)?.flatten())
}

/// The last block of `epoch` that is certainly durable.
pub(crate) fn block(partition: &Folder, epoch: &Epoch) -> Result<u64> {
    match epoch.end {
        Some(end) => Ok(end),
        None => Ok(read(partition, epoch)?.map_or(epoch.base, |synced| synced.progress.mark.block)),
    }
}
