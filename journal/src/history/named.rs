//! The stored positions of named readers.

use crate::document::Format;
use crate::error::{Error, Result};
use crate::folder::{FileLock, Folder};
use crate::manifest::Epoch;
use crate::{Partition, PartitionName, Position};
use deltabus_support::codec::Encoder;

pub(crate) const FOLDER: &str = "readers";
const FORMAT: Format = Format { magic: b"dbus.rdr", version: 1 };
const SUFFIX: &str = ".position";

/// The right to read and store one named reader's position.
#[derive(Debug)]
pub(crate) struct Named {
    folder: Folder,
    file: String,
    _lock: FileLock,
}

/// The index and the key of an epoch's part, and a block.
pub(crate) type Stored = (u64, u64, u64);

fn read(folder: &Folder, file: &str) -> Result<Option<Stored>> {
    FORMAT
        .read(&folder.join(file), |input| Some((input.number()?, input.number()?, input.number()?)))
}

impl Named {
    pub(crate) fn take(partition: &Partition, name: &str) -> Result<Self> {
        if name.parse::<PartitionName>().is_err() {
            return Err(Error::Invalid(format!(
                "{name:?} cannot name a reader; use 1 to 47 letters, digits, '_', '-' or '.', and no dot first"
            )));
        }
        let folder = partition.folder().child(FOLDER);
        partition.create_folders()?;
        folder.create()?;
        let lock = FileLock::try_take(folder.open_file(&format!("{name}.lock"))?)?;
        let in_use = || {
            Error::Invalid(format!(
                "a reader named {name} is already attached to partition {}",
                partition.name()
            ))
        };
        Ok(Self { folder, file: format!("{name}{SUFFIX}"), _lock: lock.ok_or_else(in_use)? })
    }

    pub(crate) fn read(&self) -> Result<Option<Stored>> {
        read(&self.folder, &self.file)
    }

    pub(crate) fn write(&self, epoch: Option<Epoch>, block: u64) -> Result<()> {
        let (index, key) = epoch.map_or((0, 0), |epoch| (epoch.index, epoch.key));
        let mut out = Encoder::default();
        out.number(index).number(key).number(block);
        self.folder.replace_file(&self.file, &FORMAT.seal(&out.finish())).map(drop)
    }
}

pub(crate) fn files(partition: &Folder) -> Result<Vec<String>> {
    let mut files = partition.child(FOLDER).list()?;
    files.retain(|file| file.ends_with(SUFFIX));
    Ok(files)
}

impl Partition {
    /// Each named reader, with the position that it last stored.
    pub fn named_readers(&self) -> Result<Vec<(String, Position)>> {
        let (folder, manifest, mut readers) =
            (self.folder().child(FOLDER), self.manifest()?, Vec::new());
        for file in files(self.folder())? {
            if let Some((index, _, block)) = read(&folder, &file)? {
                let epoch = manifest.part(index);
                let block = epoch.and_then(|epoch| epoch.end).map_or(block, |end| end.min(block));
                let position = self.position(epoch.map_or(0, |epoch| epoch.name.number), block);
                readers.push((file[..file.len() - SUFFIX.len()].to_owned(), position));
            }
        }
        Ok(readers)
    }

    /// Stores `position` for the reader of this name, so that the blocks after it are kept.
    pub fn keep_for(&self, name: &str, position: Position) -> Result<()> {
        Named::take(self, name)?.write(self.manifest()?.find(position), position.block())
    }

    /// Drops a named reader's position, so that it keeps no blocks. It tells whether there was one.
    pub fn forget_reader(&self, name: &str) -> Result<bool> {
        if !files(self.folder())?.contains(&format!("{name}{SUFFIX}")) {
            return Ok(false);
        }
        let named = Named::take(self, name)?;
        named.folder.remove_file(&named.file)?;
        named.folder.sync().map(|()| true)
    }
}
