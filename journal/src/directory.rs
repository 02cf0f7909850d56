//! A bus on disk: its configuration and its partitions.

use std::fs::{self, File};
use std::path::{self, Path};

use crate::document::Format;
use crate::error::{Context, Error, Result};
use crate::folder::{DRAFT_SUFFIX, Folder};
use crate::{Config, Partition};

const CONFIG_FILE: &str = "bus";
const CONFIG_FORMAT: Format = Format { magic: b"dbus.cfg", version: 1 };
const PARTITIONS_FOLDER: &str = "partitions";

/// The directory of a bus.
#[derive(Clone, Debug)]
pub struct Directory {
    folder: Folder,
    config: Config,
}

/// Keeps every other holder out of a bus's directory until it is dropped.
#[derive(Debug)]
pub struct DirectoryLock(File);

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
        Ok(Self { folder: Folder { path, group: config.group }, config })
    }

    fn store(path: &Path, config: &Config, replace: bool) -> Result<Self> {
        config.check_room(1)?;
        let path = path::absolute(path).context("find", path)?;
        if let Some(parent) = path.parent() {
            fs::create_dir_all(parent).context("create", parent)?;
        }
        let folder = Folder { path, group: config.group };
        folder.create()?;

        let _lock = DirectoryLock::take(&folder.path)?;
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
            Err(Error::NoBus { .. }) => {
                // The root of a volume holds `lost+found`, and a crash here leaves a draft.
                let harmless = |name: &String| name.ends_with(DRAFT_SUFFIX) || name == "lost+found";
                if !folder.list()?.iter().all(harmless) {
                    return Err(Error::NotEmpty { path: folder.path });
                }
            }
            Err(error) => return Err(error),
        }
        folder.replace_file(CONFIG_FILE, &CONFIG_FORMAT.seal(&config.encode()))?;
        Ok(Self { folder, config: config.clone() })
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
    pub fn lock(&self) -> Result<DirectoryLock> {
        DirectoryLock::take(self.path())
    }

    pub(crate) fn partitions_folder(&self) -> Folder {
        self.folder.child(PARTITIONS_FOLDER)
    }
}

impl DirectoryLock {
    fn take(path: &Path) -> Result<Self> {
        let directory = File::open(path).context("open", path)?;
        directory.lock().context("lock", path)?;
        Ok(Self(directory))
    }
}

impl Drop for DirectoryLock {
    fn drop(&mut self) {
        // Closing would not do: a child process shares the descriptor between fork and exec.
        let _ = self.0.unlock();
    }
}
