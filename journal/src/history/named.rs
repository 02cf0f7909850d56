//! The stored positions of named readers.

use deltabus_support::codec::Encoder;

use super::Positions;
use crate::document::Format;
use crate::error::{Error, Result};
use crate::file_lock::FileLock;
use crate::folder::Folder;
use crate::manifest::Epoch;
use crate::{Directory, Partition, PartitionName, Position};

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

/// The index and the key of a manifest entry, and a block.
pub(crate) type Stored = (u64, u64, u64);

fn read(folder: &Folder, file: &str) -> Result<Option<Stored>> {
    FORMAT
        .read(&folder.join(file), |input| Some((input.number()?, input.number()?, input.number()?)))
}

impl Named {
    pub(crate) fn take(partition: &Partition, name: &str) -> Result<Self> {
        PartitionName::new(name)
            .ok_or_else(|| Error::InvalidName { name: name.into(), of: "reader" })?;
        let folder = partition.folder().child(FOLDER);
        partition.create_folders()?;
        folder.create()?;
        let lock = FileLock::try_take(&folder.open_file(&format!("{name}.lock"))?.path)?;
        let in_use = || Error::ReaderExists { partition: partition.name(), name: name.into() };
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

/// The stored positions of a partition's named readers. Pruning keeps the blocks after each.
#[derive(Clone, Copy, Debug)]
pub struct NamedReaders<'p>(pub(crate) &'p Partition);

impl Directory {
    /// Stores `position` for the reader of this name in the position's partition, so that the blocks after it are kept.
    ///
    /// # Errors
    /// As for [`NamedReaders::store`].
    pub fn keep_for(&self, name: &str, position: Position) -> Result<()> {
        NamedReaders(&self.partition(position.partition())?).store(name, position)
    }
}

impl NamedReaders<'_> {
    /// Each named reader, with the position that it last stored.
    ///
    /// # Errors
    /// If a position's file is damaged.
    pub fn list(self) -> Result<Vec<(String, Position)>> {
        let folder = self.0.folder().child(FOLDER);
        let manifest = self.0.manifest()?;
        let mut readers = Vec::new();
        for file in files(self.0.folder())? {
            if let Some((index, _, block)) = read(&folder, &file)? {
                let epoch = manifest.entry(index);
                let block = epoch.and_then(|epoch| epoch.end).map_or(block, |end| end.min(block));
                let position = self.0.position(epoch.map_or(0, |epoch| epoch.name.number), block);
                readers.push((file[..file.len() - SUFFIX.len()].to_owned(), position));
            }
        }
        Ok(readers)
    }

    /// Stores `position` for the reader of this name, so that the blocks after it are kept.
    ///
    /// # Errors
    /// If the name is not valid, or a reader of that name is attached.
    pub fn store(self, name: &str, position: Position) -> Result<()> {
        Named::take(self.0, name)?.write(self.0.manifest()?.find(position), position.block())
    }

    /// Drops a named reader's position, so that it keeps no blocks. It tells whether there was one.
    ///
    /// # Errors
    /// If the reader is attached.
    pub fn forget(self, name: &str) -> Result<bool> {
        if !files(self.0.folder())?.contains(&format!("{name}{SUFFIX}")) {
            return Ok(false);
        }
        let named = Named::take(self.0, name)?;
        named.folder.remove_file(&named.file)?;
        named.folder.sync().map(|()| true)
    }

    /// The named reader that is furthest behind, of those whose next block has not been pruned.
    ///
    /// # Errors
    /// If a position's file is damaged.
    pub fn slowest(self) -> Result<Option<(String, Position)>> {
        let pruned = Positions(self.0).pruned()?;
        let readers = self.list()?.into_iter().filter(|(_, position)| position.block() >= pruned);
        Ok(readers.min_by_key(|(_, position)| position.block()))
    }

    /// Checks that every named reader has read `block`.
    ///
    /// # Errors
    /// [`Error::ReaderBehind`] if one has not.
    pub fn check_are_past(self, block: u64) -> Result<()> {
        let behind = self.slowest()?.filter(|(_, at)| at.block() < block);
        behind.map_or(Ok(()), |(reader, position)| Err(Error::ReaderBehind { reader, position }))
    }
}
