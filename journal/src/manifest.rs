//! A partition's history of epochs. It is replaced whole and synced, before an epoch publishes
//! anything and again when it ends.
//!
//! Once a run of entries has been pruned, one *stub* of epoch 0 stands for them all.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use deltabus_support::codec::{Decoder, Encoder};
use deltabus_support::worker::lock;

use crate::disk::{self, DiskFile};
use crate::document::Format;
use crate::error::{Context, Result};
use crate::folder::Folder;
use crate::lock::{Locks, Role};
use crate::{Position, Wait, Waiter, changes};

pub(crate) const FILE: &str = "manifest";
const FORMAT: Format = Format { magic: b"dbus.man", version: 2 };

/// What an epoch is called, on every bus that has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EpochName {
    /// The number in the epoch's positions.
    pub number: u64,
    /// Random, so that two histories are never taken for one.
    pub id: u64,
}

/// An entry of the manifest. An epoch that was written here has one. A copied epoch has one for each
/// time that copying began, and each has a ring and segments of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Epoch {
    pub(crate) name: EpochName,
    /// The entry's index in the manifest, from 1.
    pub(crate) index: u64,
    /// Random, and in its ring and in each of its files, so that no other's can pass for them.
    pub(crate) key: u64,
    /// The last block of the epochs before this one.
    pub(crate) base: u64,
    /// The last block of this one, once it has ended.
    pub(crate) end: Option<u64>,
    /// Whether it starts with no tables, whatever came before.
    pub(crate) fresh: bool,
    /// Whether blocks of it were dropped because the leader did not have them.
    pub(crate) rewound: bool,
}

impl EpochName {
    /// What stands for a run of epochs that have been pruned.
    pub const PRUNED: Self = Self { number: 0, id: 0 };
}

impl Epoch {
    /// Whether it stands for entries that have been pruned.
    pub(crate) fn is_stub(&self) -> bool {
        self.name == EpochName::PRUNED
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Manifest {
    /// In order, with consecutive indexes. Every one but the last has ended.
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

    /// Stores it, less the entries that have been pruned since it was read. The caller has the writer's lock.
    pub(crate) fn write(&mut self, partition: &Folder) -> Result<()> {
        // A repair also replaces one that cannot be read.
        let stored = Self::read(partition).unwrap_or_default();
        self.forget_before(stored.epochs.get(1).map_or(0, |second| second.index));
        let mut draft = partition.draft(FILE)?;
        draft.write(0, &self.encode())?;
        draft.sync()?;
        Self::put_in_place(partition, &mut draft, || Ok(true))
    }

    /// Stores the manifest less the entries before the one that wrote `block` and before those of `kept_epoch`,
    /// unless a writer replaces it meanwhile. The caller has the right to prune. If any entry is to go, `prepare`
    /// is called first.
    pub(crate) fn prune(
        partition: &Folder,
        block: u64,
        kept_epoch: u64,
        prepare: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let stored = Self::read(partition)?;
        let mut pruned = stored.clone();
        let kept = stored.epochs.iter().find(|epoch| epoch.name.number >= kept_epoch).copied();
        let first_kept = stored.writer_of(block).into_iter().chain(kept).map(|epoch| epoch.index);
        pruned.forget_before(first_kept.min().unwrap_or(0));
        if pruned.epochs.len() == stored.epochs.len() {
            return Ok(());
        }
        prepare()?;
        let mut draft = partition.draft("manifest.pruned")?;
        draft.write(0, &pruned.encode())?;
        draft.sync()?;
        Self::put_in_place(partition, &mut draft, || {
            Ok(Self::read(partition)?.encode() == stored.encode())
        })
    }

    /// Nothing is synced under the lock, so a process is hardly ever paused with it.
    fn put_in_place(
        partition: &Folder,
        draft: &mut DiskFile,
        is_current: impl FnOnce() -> Result<bool>,
    ) -> Result<()> {
        let lock = Locks::open(partition)?;
        let mut waiter = Waiter::new(Wait::Sleep);
        while !lock.try_take(Role::Manifest)? {
            waiter.pause();
        }
        if !is_current()? {
            return disk::remove(&draft.path);
        }
        draft.rename(partition.join(FILE))?;
        drop(lock);
        // The new one is in place even if it cannot be synced.
        let synced = partition.sync();
        changes::announce_manifest(partition);
        synced
    }

    /// Puts one stub in the place of the entries before `index`, if they are two or more.
    pub(crate) fn forget_before(&mut self, index: u64) {
        let count = self.epochs.partition_point(|epoch| epoch.index < index);
        if (2..self.epochs.len()).contains(&count) {
            let last = self.epochs[count - 1];
            let name = EpochName::PRUNED;
            let stub = Epoch { name, key: 0, base: 0, fresh: false, rewound: false, ..last };
            self.epochs.splice(..count, [stub]);
        }
    }

    fn encode(&self) -> Vec<u8> {
        let mut out = Encoder::default();
        out.bytes(self.ring_directory.as_os_str().as_bytes())
            .number(self.time_ns as u64)
            .number(self.open_epoch().is_some().into())
            .number(self.epochs.len() as u64);
        for epoch in &self.epochs {
            out.number(epoch.name.number)
                .number(epoch.name.id)
                .number(epoch.key)
                .number(epoch.fresh.into())
                .number(epoch.rewound.into())
                .number(epoch.end.map_or(0, |end| end - epoch.base));
        }
        out.number(self.first_index() - 1);
        FORMAT.seal(&out.finish())
    }

    fn decode(input: &mut Decoder<'_>) -> Option<Self> {
        let ring_directory = Path::new(OsStr::from_bytes(input.bytes()?)).into();
        let time_ns = input.number::<u64>()? as i64;
        let open = input.flag()?;
        let mut index = 0;
        let mut end = 0u64;
        let mut epochs = input.list(|input| {
            let name = EpochName { number: input.number()?, id: input.number()? };
            let key = input.number()?;
            let fresh = input.flag()?;
            let rewound = input.flag()?;
            let base = end;
            index += 1;
            end = base.checked_add(input.number()?).filter(|&end| end < 1 << 63)?;
            Some(Epoch { name, index, key, base, end: Some(end), fresh, rewound })
        })?;
        // Version 1 ends before this.
        let skipped =
            Some(input.number().unwrap_or(0)).filter(|&skipped: &u64| skipped < 1 << 62)?;
        epochs.iter_mut().for_each(|epoch| epoch.index += skipped);
        if open {
            epochs.last_mut()?.end = None;
        }
        Some(Self { epochs, ring_directory, time_ns })
    }

    fn first_index(&self) -> u64 {
        self.epochs.first().map_or(1, |epoch| epoch.index)
    }

    /// The entry with this index, or the stub that stands for it.
    pub(crate) fn entry(&self, index: u64) -> Option<Epoch> {
        let place = index.saturating_sub(self.first_index());
        self.epochs.get(place as usize).copied().filter(|_| index > 0)
    }

    /// The entries up to `epoch`, and that.
    pub(crate) fn up_to(&self, epoch: &Epoch) -> &[Epoch] {
        &self.epochs[..self.epochs.partition_point(|other| other.index <= epoch.index)]
    }

    /// The entry of the position's epoch that has its block, or else the last entry of that epoch.
    pub(crate) fn find(&self, position: Position) -> Option<Epoch> {
        let entries =
            || self.epochs.iter().rev().filter(|epoch| epoch.name.number == position.epoch());
        let has_block = |epoch: &&Epoch| {
            (epoch.base..=epoch.end.unwrap_or(u64::MAX)).contains(&position.block())
        };
        entries().find(has_block).or(entries().next()).copied()
    }

    /// The entry that wrote `block`, or the first if that is 0.
    pub(crate) fn writer_of(&self, block: u64) -> Option<Epoch> {
        self.epochs.iter().rfind(|epoch| epoch.base < block).or(self.epochs.first()).copied()
    }

    /// The number of the last epoch, or 0.
    pub(crate) fn last_number(&self) -> u64 {
        self.epochs.last().map_or(0, |epoch| epoch.name.number)
    }

    /// The entry that would follow the last, which has ended.
    pub(crate) fn next(&self, name: EpochName, fresh: bool) -> Result<Epoch> {
        let index = self.first_index() + self.epochs.len() as u64;
        let base = self.last_ended();
        Ok(Epoch { name, index, key: random_id()?, base, end: None, fresh, rewound: false })
    }

    /// The last epoch, unless it has ended. Its writer may be dead.
    pub(crate) fn open_epoch(&self) -> Option<Epoch> {
        self.epochs.last().copied().filter(|epoch| epoch.end.is_none())
    }

    /// The last block of the last epoch that ended.
    pub(crate) fn last_ended(&self) -> u64 {
        self.epochs.last().map_or(0, |epoch| epoch.end.unwrap_or(epoch.base))
    }

    /// Ends the history after `block`. Later epochs stay, empty, so that no position is used twice.
    pub(crate) fn cut_after(&mut self, block: u64, time_ns: i64) {
        for epoch in &mut self.epochs {
            epoch.base = epoch.base.min(block);
            epoch.end = Some(epoch.end.map_or(block, |end| end.min(block)));
        }
        self.time_ns = time_ns;
    }

    /// Ends the open epoch after `block`.
    pub(crate) fn end_epoch(&mut self, block: u64, time_ns: i64) {
        self.epochs.last_mut().expect("an epoch is open").end = Some(block);
        self.time_ns = time_ns;
    }
}

/// The manifest as it was last read. It may be long and a reader asks for it at every chunk, but it is
/// never changed, only replaced, which one system call shows.
#[derive(Debug, Default)]
pub(crate) struct ManifestCache(Mutex<Option<Cached>>);

#[derive(Debug)]
struct Cached {
    /// It is kept open so that no later one gets its inode.
    file: DiskFile,
    metadata: Metadata,
    manifest: Arc<Manifest>,
}

impl ManifestCache {
    pub(crate) fn read(&self, partition: &Folder) -> Result<Arc<Manifest>> {
        let identity = |of: &Metadata| (of.dev(), of.ino(), of.len(), of.ctime(), of.ctime_nsec());
        let mut cached = lock(&self.0);
        if let Some(Cached { file, metadata, manifest }) = &*cached
            && file.path.metadata().is_ok_and(|now| identity(&now) == identity(metadata))
        {
            return Ok(Arc::clone(manifest));
        }
        *cached = None;
        let Some(file) = DiskFile::open(partition.join(FILE))? else { return Ok(Arc::default()) };
        let metadata = file.metadata()?;
        let mut bytes = vec![0; metadata.len() as usize];
        let len = file.read(0, &mut bytes)?;
        let manifest = Arc::new(FORMAT.unseal(&file.path, &bytes[..len], Manifest::decode)?);
        *cached = Some(Cached { file, metadata, manifest: Arc::clone(&manifest) });
        Ok(manifest)
    }
}

/// A number that no other bus will draw.
///
/// # Errors
/// If the kernel gives no random numbers.
pub fn random_id() -> Result<u64> {
    let mut id = [0; 8];
    rustix::rand::getrandom(&mut id, rustix::rand::GetRandomFlags::empty())
        .context("read", Path::new("the kernel's random numbers"))?;
    Ok(u64::from_le_bytes(id))
}
