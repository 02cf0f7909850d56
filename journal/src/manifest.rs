//! A partition's history of epochs. It is replaced whole and synced, before an epoch publishes
//! anything and again when it ends.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::codec::{Decoder, Encoder};
use crate::document::Format;
use crate::error::Result;
use crate::folder::Folder;

pub(crate) const FILE: &str = "manifest";
const FORMAT: Format = Format { magic: b"dbus.man", version: 1 };

/// One writer's term.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Epoch {
    pub(crate) number: u64,
    /// Random, so that two histories are never taken for one.
    pub(crate) id: u64,
    /// The last block of the epochs before this one.
    pub(crate) base: u64,
    /// The last block of this one, once it has ended.
    pub(crate) end: Option<u64>,
    /// Whether it starts with no tables, whatever came before.
    pub(crate) fresh: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Manifest {
    /// In order, numbered from 1. Every one but the last has ended.
    pub(crate) epochs: Vec<Epoch>,
    /// Where the last epoch keeps its ring.
    pub(crate) ring_directory: PathBuf,
    /// The commit time of the last block of the last epoch that ended.
    pub(crate) time_ns: i64,
}

impl Manifest {
    /// Reads the manifest. A partition that has never had a writer has an empty one.
    pub(crate) fn read(partition: &Folder) -> Result<Self> {
        Ok(FORMAT.read(&partition.join(FILE), Self::decode)?.unwrap_or_default())
    }

    pub(crate) fn write(&self, partition: &Folder) -> Result<()> {
        let mut out = Encoder::default();
        out.bytes(self.ring_directory.as_os_str().as_bytes())
            .number(self.time_ns as u64)
            .number(self.open_epoch().is_some().into())
            .number(self.epochs.len() as u64);
        for epoch in &self.epochs {
            out.number(epoch.id)
                .number(epoch.fresh.into())
                .number(epoch.end.map_or(0, |end| end - epoch.base));
        }
        partition.replace_file(FILE, &FORMAT.seal(&out.finish())).map(drop)
    }

    fn decode(input: &mut Decoder<'_>) -> Option<Self> {
        let ring_directory = Path::new(OsStr::from_bytes(input.bytes()?)).into();
        let time_ns = input.number::<u64>()? as i64;
        let open = input.flag()?;
        let (mut number, mut end) = (0, 0u64);
        let mut epochs = input.list(|input| {
            let (id, fresh, base) = (input.number()?, input.flag()?, end);
            number += 1;
            end = base.checked_add(input.number()?).filter(|&end| end < 1 << 63)?;
            Some(Epoch { number, id, base, end: Some(end), fresh })
        })?;
        if open {
            epochs.last_mut()?.end = None;
        }
        Some(Self { epochs, ring_directory, time_ns })
    }

    pub(crate) fn epoch(&self, number: u64) -> Option<Epoch> {
        self.epochs.get(usize::try_from(number.checked_sub(1)?).ok()?).copied()
    }

    /// The last epoch, unless it has ended. Its writer may be dead.
    pub(crate) fn open_epoch(&self) -> Option<Epoch> {
        self.epochs.last().copied().filter(|epoch| epoch.end.is_none())
    }

    /// The last block of the last epoch that ended.
    pub(crate) fn settled(&self) -> u64 {
        self.epochs.last().map_or(0, |epoch| epoch.end.unwrap_or(epoch.base))
    }

    /// Ends the history after `block`. Later epochs stay, empty, so that no position is used twice.
    pub(crate) fn cut_after(&mut self, block: u64, time_ns: i64) {
        for epoch in &mut self.epochs {
            (epoch.base, epoch.end) =
                (epoch.base.min(block), Some(epoch.end.map_or(block, |end| end.min(block))));
        }
        self.time_ns = time_ns;
    }

    /// Ends the open epoch after `block`.
    pub(crate) fn end_epoch(&mut self, block: u64, time_ns: i64) {
        self.epochs.last_mut().expect("an epoch is open").end = Some(block);
        self.time_ns = time_ns;
    }
}
