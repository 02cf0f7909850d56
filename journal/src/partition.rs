//! One partition's files, and the way to its ring.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use crate::document::Format;
use crate::error::{Context, Error, Result};
use crate::folder::{FileLock, Folder};
use crate::manifest::{self, Epoch, Manifest, ManifestCache};
use crate::ring::file::Ring;
use crate::{Config, Directory, PartitionName, Position};
use deltabus_support::codec::{Decoder, Encoder};

pub(crate) const CATALOG_FILE: &str = "catalog";
pub(crate) const SEGMENTS_FOLDER: &str = "segments";
pub(crate) const HINTS_FOLDER: &str = "hints";
const CATALOG_FORMAT: Format = Format { magic: b"dbus.cat", version: 1 };

/// A named journal with one writer at a time.
#[derive(Clone, Debug)]
pub struct Partition {
    directory: Directory,
    name: PartitionName,
    folder: Folder,
    manifest: Arc<ManifestCache>,
}

impl Partition {
    pub(crate) fn new(directory: Directory, name: PartitionName) -> Self {
        let folder = directory.partitions_folder().child(name.as_str());
        Self { folder, directory, name, manifest: Arc::default() }
    }

    /// The partition's name.
    pub fn name(&self) -> PartitionName {
        self.name
    }

    /// The partition's own directory, inside that of the bus.
    pub fn path(&self) -> &Path {
        &self.folder.path
    }

    /// The bus that the partition is in.
    pub fn directory(&self) -> &Directory {
        &self.directory
    }

    /// Whether a writer has ever opened the partition.
    pub fn exists(&self) -> bool {
        self.folder.join(manifest::FILE).exists()
    }

    /// Decodes the bytes last given to [`Claim::store_catalog`](crate::Claim::store_catalog).
    pub fn catalog<T>(
        &self,
        decode: impl FnOnce(&mut Decoder<'_>) -> Option<T>,
    ) -> Result<Option<T>> {
        CATALOG_FORMAT.read(&self.folder.join(CATALOG_FILE), decode)
    }

    /// Replaces the catalog. Only a claim or a repair may.
    pub(crate) fn store_catalog(&self, catalog: Encoder) -> Result<()> {
        self.folder.replace_file(CATALOG_FILE, &CATALOG_FORMAT.seal(&catalog.finish())).map(drop)
    }

    #[inline]
    pub(crate) fn position(&self, epoch: u64, block: u64) -> Position {
        Position::new(self.name, epoch, block)
    }

    /// The configuration of its bus.
    pub fn config(&self) -> &Config {
        self.directory.config()
    }

    pub(crate) fn folder(&self) -> &Folder {
        &self.folder
    }

    pub(crate) fn segments_folder(&self) -> Folder {
        self.folder.child(SEGMENTS_FOLDER)
    }

    pub(crate) fn hints_folder(&self) -> Folder {
        self.folder.child(HINTS_FOLDER)
    }

    /// The same partition, for a writer. See [`Folder::anchored`].
    pub(crate) fn anchored(&self) -> Result<Self> {
        Ok(Self { folder: self.folder.anchored()?, ..self.clone() })
    }

    /// Waits until nobody else prunes, repairs, copies or verifies the partition, and keeps it so.
    pub fn lock_history(&self) -> Result<FileLock> {
        self.segments_folder().lock()
    }

    /// The same, if that takes no waiting.
    pub fn try_lock_history(&self) -> Result<Option<FileLock>> {
        FileLock::try_take(self.segments_folder().open()?)
    }

    /// Waits until nobody prunes or repairs the partition, and keeps it so.
    pub fn share_history(&self) -> Result<FileLock> {
        self.segments_folder().lock_shared()
    }

    pub(crate) fn create_folders(&self) -> Result<()> {
        self.directory.partitions_folder().create()?;
        self.folder.create()
    }

    pub(crate) fn manifest(&self) -> Result<Arc<Manifest>> {
        self.manifest.read(&self.folder)
    }

    /// Makes the ring of a new epoch.
    pub(crate) fn create_ring(&self, epoch: &Epoch, most_bytes: u64) -> Result<Ring> {
        let (config, name) = (self.config(), self.ring_name(epoch)?);
        Ring::create(
            &self.rings(&config.ring_directory),
            &name,
            config.ring_bytes.min(most_bytes),
            epoch.key,
        )
    }

    /// Maps the ring of the open epoch, if there is such an epoch and its ring has not vanished.
    pub(crate) fn open_ring(&self, manifest: &Manifest) -> Result<Option<Ring>> {
        let Some(epoch) = manifest.open_epoch() else { return Ok(None) };
        let path = manifest.ring_directory.join(self.ring_name(&epoch)?);
        let written = self.folder.join(manifest::FILE);
        let writer = fs::metadata(&written).context("examine", &written)?.uid();
        match Ring::open(path, (writer, self.folder.group))? {
            Some(ring) if ring.key() != epoch.key => {
                Err(Error::damaged(ring.path(), 16, "the ring belongs to another epoch"))
            }
            ring => Ok(ring),
        }
    }

    /// Removes every ring of this partition from `directory`, also any that a crash left unused.
    pub(crate) fn remove_rings(&self, directory: &Path) -> Result<()> {
        let (rings, prefix) = (self.rings(directory), self.ring_prefix()?);
        for name in rings.list()?.iter().filter(|name| name.starts_with(&prefix)) {
            // One that cannot be removed is another user's, and nothing will look for it.
            let _ = rings.remove_file(name);
        }
        Ok(())
    }

    fn rings(&self, directory: &Path) -> Folder {
        Folder::new(directory.to_owned(), self.folder.group)
    }

    fn ring_name(&self, epoch: &Epoch) -> Result<String> {
        Ok(format!("{}{:016x}", self.ring_prefix()?, epoch.key))
    }

    /// Rings are named after the directory's inode, so a copy of a bus never finds the original's.
    fn ring_prefix(&self) -> Result<String> {
        let folder = fs::metadata(self.path()).context("examine", self.path())?;
        Ok(format!("deltabus-{:x}-{:x}-", folder.dev(), folder.ino()))
    }
}
