//! A bus on disk: its configuration and its partitions.

use std::fs;
use std::path::{self, Path};

use crate::document::Format;
use crate::error::{Context, Error, Result};
use crate::folder::{self, DRAFT_SUFFIX, FileLock, Folder};
use crate::{Config, Partition, changes};

const CONFIG_FILE: &str = "bus";
const CONFIG_FORMAT: Format = Format { magic: b"dbus.cfg", version: 1 };
const PARTITIONS_FOLDER: &str = "partitions";

/// The directory of a bus.
#[derive(Clone, Debug)]
pub struct Directory {
    folder: Folder,
    config: Config,
}

impl Directory {
    /// Opens the bus at `path`, or creates one with the default [`Config`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        match Self::open_existing(&path) {
            Err(Error::NoBus { .. }) => Self::store(path.as_ref(), &Config::default(), false),
            opened => opened,
        }
    }

    /// Opens or creates the bus at `path`, and stores `config` for the writers that open from now.
    pub fn open_with(path: impl AsRef<Path>, config: &Config) -> Result<Self> {
        match Self::open_existing(&path) {
            Ok(directory) if directory.config == *config => Ok(directory),
            Ok(_) | Err(Error::NoBus { .. }) => Self::store(path.as_ref(), config, true),
            Err(error) => Err(error),
        }
    }

    /// Opens the bus at `path`. It creates and changes nothing.
    pub fn open_existing(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let no_bus = || Error::NoBus { path: path.to_owned() };
        if path.is_file() {
            return Err(no_bus());
        }
        let path = path::absolute(path).map_err(|_| no_bus())?;
        let config = CONFIG_FORMAT.read(&path.join(CONFIG_FILE), Config::decode)?;
        let config = config.ok_or_else(no_bus)?;
        Ok(Self { folder: Folder::new(path, config.group), config })
    }

    fn store(path: &Path, config: &Config, replace: bool) -> Result<Self> {
        // A bus that exists may have its rings in place, and need no room for another.
        config.check_room(usize::from(Self::open_existing(path).is_err()))?;
        let new = Self::unstored(path, config)?;
        let (folder, _lock) = (new.folder.clone(), new.lock()?);
        match Self::open_existing(&folder.path) {
            Ok(existing) if !replace => return Ok(existing),
            Ok(Self { config: stored, .. }) => {
                if (stored.archive, stored.group) != (config.archive, config.group) {
                    return Err(Error::Invalid(format!(
                        "the bus at {} was created with another archive or group setting, and \
                         those are fixed; keep them, or create a new bus",
                        folder.path.display()
                    )));
                }
            }
            Err(Error::NoBus { .. }) => new.check_empty()?,
            Err(error) => return Err(error),
        }
        new.write_config().map(|()| new)
    }

    /// Makes the directory, which is no bus until its configuration is written.
    fn unstored(path: &Path, config: &Config) -> Result<Self> {
        let path = path::absolute(path).context("find", path)?;
        if let Some(parent) = path.parent() {
            fs::create_dir_all(parent).context("create", parent)?;
        }
        let folder = Folder::new(path, config.group);
        if !folder.path.is_dir() {
            folder.create()?;
        }
        Ok(Self { folder, config: config.clone() })
    }

    /// An empty directory for a copy of this bus.
    pub(crate) fn prepare_copy(&self, path: &Path) -> Result<Self> {
        let copy = Self::unstored(path, &self.config)?;
        copy.check_empty().map(|()| copy)
    }

    fn check_empty(&self) -> Result<()> {
        // The root of a volume holds `lost+found`, and a crash in `write_config` leaves a draft.
        let harmless = |name: &String| name.ends_with(DRAFT_SUFFIX) || name == "lost+found";
        let empty = self.folder.list()?.iter().all(harmless);
        if empty { Ok(()) } else { Err(Error::NotEmpty { path: self.folder.path.clone() }) }
    }

    pub(crate) fn write_config(&self) -> Result<()> {
        self.folder.replace_file(CONFIG_FILE, &CONFIG_FORMAT.seal(&self.config.encode()))?;
        changes::create(&self.folder);
        Ok(())
    }

    /// The bytes that are free on the bus's disk.
    pub fn free_bytes(&self) -> u64 {
        folder::free_bytes(self.path())
    }

    /// The absolute path of the bus.
    pub fn path(&self) -> &Path {
        &self.folder.path
    }

    /// The configuration, as it was when the bus was opened.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The partition of this name, whether or not a writer has opened it yet.
    pub fn partition(&self, name: &str) -> Result<Partition> {
        Ok(Partition::new(self.clone(), name.parse()?))
    }

    /// Every partition that has had a writer, by name.
    pub fn partitions(&self) -> Result<Vec<Partition>> {
        let names = self.partitions_folder().list()?;
        let partitions = names.iter().filter_map(|name| self.partition(name).ok());
        Ok(partitions.filter(Partition::exists).collect())
    }

    /// Waits for the lock that orders changes which concern the whole bus.
    pub fn lock(&self) -> Result<FileLock> {
        self.folder.lock()
    }

    pub(crate) fn folder(&self) -> &Folder {
        &self.folder
    }

    pub(crate) fn partitions_folder(&self) -> Folder {
        self.folder.child(PARTITIONS_FOLDER)
    }
}
