//! A bus on disk: its configuration and the folder of its partitions.

use std::any::Any;
use std::collections::HashMap;
use std::fs;
use std::path::{self, Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use deltabus_support::fork::Origin;
use deltabus_support::worker::lock;

use crate::changes::{self, Tokens};
use crate::config::Config;
use crate::document::Format;
use crate::error::{Context, Error, Result};
use crate::file_lock::FileLock;
use crate::folder::{self, DRAFT_SUFFIX, Folder};
use crate::identity::Identity;
use crate::lookout::Lookout;
use crate::manifest::ManifestCache;
use crate::owner::Owner;
use crate::position::PartitionName;

const CONFIG_FILE: &str = "bus";
const CONFIG_FORMAT: Format = Format { magic: b"dbus.cfg", version: 1 };
const PARTITIONS_FOLDER: &str = "partitions";

/// The directory of a bus.
#[derive(Clone, Debug)]
pub struct Directory {
    folder: Folder,
    config: Config,
    identity: Identity,
    shared: Arc<Shared>,
}

/// What all that is opened through one [`Directory`] has in common, so that it is not paid for each partition.
#[derive(Debug)]
pub(crate) struct Shared {
    /// A forked child shares nothing: it has none of the threads that doze, or that may hold a lock.
    origin: Origin,
    pub(crate) lookout: Lookout,
    /// Set by the first writer, which reclaims orphans.
    pub(crate) has_reclaimed: OnceLock<()>,
    manifests: Mutex<HashMap<PartitionName, Weak<ManifestCache>>>,
    /// Nobody waits for its lock, which a forked child may have inherited as taken.
    cache: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Shared {
    fn new() -> Arc<Self> {
        Arc::new(Self {
            origin: Origin::here(),
            lookout: Lookout::default(),
            has_reclaimed: OnceLock::new(),
            manifests: Mutex::default(),
            cache: Mutex::default(),
        })
    }

    pub(crate) fn manifest_cache(&self, partition: PartitionName) -> Arc<ManifestCache> {
        if self.origin.is_inherited() {
            return Arc::default();
        }
        let mut manifests = lock(&self.manifests);
        manifests.get(&partition).and_then(Weak::upgrade).unwrap_or_else(|| {
            if manifests.len() == manifests.capacity() {
                manifests.retain(|_, cache| cache.strong_count() > 0);
                let live = manifests.len();
                manifests.reserve(live);
            }
            let cache = Arc::default();
            manifests.insert(partition, Arc::downgrade(&cache));
            cache
        })
    }
}

impl Directory {
    /// Opens the bus at `path`, or creates one with the default [`Config`].
    ///
    /// # Errors
    /// [`Error::NotEmpty`] if other files are there, or [`Error::SharedMemory`] if no ring would fit.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        match Self::open_existing(&path) {
            Err(Error::NoBus { .. }) => Self::store(path.as_ref(), &Config::default(), false),
            opened => opened,
        }
    }

    /// Opens or creates the bus at `path`, and stores `config` for the writers that open from now.
    ///
    /// # Errors
    /// If [`open`](Self::open) would fail, a setting cannot work, or one that is fixed would change.
    pub fn open_with(path: impl AsRef<Path>, config: &Config) -> Result<Self> {
        match Self::open_existing(&path) {
            Ok(directory) if directory.config == *config => Ok(directory),
            Ok(_) | Err(Error::NoBus { .. }) => Self::store(path.as_ref(), config, true),
            Err(error) => Err(error),
        }
    }

    /// Opens the bus at `path`. It creates and changes nothing.
    ///
    /// # Errors
    /// [`Error::NoBus`] if there is none, or [`Error::NewerFormat`] if a later release made it.
    pub fn open_existing(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let no_bus = || Error::NoBus { path: path.to_owned() };
        if path.is_file() {
            return Err(no_bus());
        }
        let path = path::absolute(path).map_err(|_| no_bus())?;
        let file = path.join(CONFIG_FILE);
        let config = CONFIG_FORMAT.read(&file, Config::decode)?.ok_or_else(no_bus)?;
        let owner = Owner::of(&file.metadata().context("examine", &file)?, config.group);
        Self::new(path, owner, config)
    }

    fn new(path: PathBuf, owner: Owner, config: Config) -> Result<Self> {
        let identity = Identity::of(&path.metadata().context("examine", &path)?);
        Ok(Self { folder: Folder::new(path, owner), config, identity, shared: Shared::new() })
    }

    /// The bus that is at its path now, with the configuration that is stored now.
    pub(crate) fn reopen(&self) -> Result<Self> {
        let mut reopened = Self::open_existing(self.path())?;
        if !self.shared.origin.is_inherited() {
            reopened.shared = Arc::clone(&self.shared);
        }
        Ok(reopened)
    }

    fn store(path: &Path, config: &Config, replace: bool) -> Result<Self> {
        // A bus that exists may have its rings in place, and need no memory for another.
        config.check_shared_memory(usize::from(Self::open_existing(path).is_err()))?;
        let mut new = Self::unstored(path, Owner::default(), config)?;
        let folder = new.folder.clone();
        let _lock = new.lock()?;
        match Self::open_existing(&folder.path) {
            Ok(existing) if !replace => return Ok(existing),
            Ok(Self { config: stored, folder: existing, .. }) => {
                if (stored.archive, stored.group) != (config.archive, config.group) {
                    return Err(Error::FixedSetting { path: folder.path });
                }
                new.folder = existing;
            }
            Err(Error::NoBus { .. }) => new.check_empty()?,
            Err(error) => return Err(error),
        }
        new.write_config().map(|()| new)
    }

    /// Makes the directory, which is no bus until its configuration is written.
    fn unstored(path: &Path, owner: Owner, config: &Config) -> Result<Self> {
        let path = path::absolute(path).context("find", path)?;
        if let Some(parent) = path.parent() {
            fs::create_dir_all(parent).context("create", parent)?;
        }
        // Whoever has made an empty directory for the bus is to own it.
        let owner = path.metadata().map_or(owner, |folder| Owner::of(&folder, None));
        let folder = Folder::new(path, owner.of_new_bus().shared_with(config.group));
        if !folder.path.is_dir() {
            folder.create_anywhere()?;
        }
        Self::new(folder.path, folder.owner, config.clone())
    }

    /// An empty directory for a copy of this bus.
    pub(crate) fn prepare_copy(&self, path: &Path) -> Result<Self> {
        let copy = Self::unstored(path, self.folder.owner, &self.config)?;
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

    /// Checks that its path still leads to the bus that was opened.
    ///
    /// # Errors
    /// [`Error::Moved`] if that has been moved or deleted.
    pub fn check_is_in_place(&self) -> Result<()> {
        self.identity.check_is_at(self.path())?;
        let file = self.folder.join(CONFIG_FILE);
        let found = file.metadata().context_if_found("examine", &file)?;
        found.map(drop).ok_or_else(|| Error::Moved { path: self.path().into() })
    }

    /// Tells which of its partitions have changed since an earlier call, at the cost of reading one small file.
    pub fn tokens(&self) -> Tokens {
        Tokens::read(&self.folder)
    }

    /// The absolute path of the bus.
    pub fn path(&self) -> &Path {
        &self.folder.path
    }

    /// The configuration, as it was when the bus was opened.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Waits for the lock that orders changes which concern the whole bus.
    ///
    /// # Errors
    /// If the directory cannot be opened.
    pub fn lock(&self) -> Result<FileLock> {
        self.folder.lock()
    }

    /// Calls `action` on a cache of the layer above, which lasts as long as anything that was opened through this directory.
    /// It gives `None` at once if another thread is using the cache, or if an earlier call has made one of another type.
    pub fn with_cache<C: Any + Default + Send, T>(
        &self,
        action: impl FnOnce(&mut C) -> Option<T>,
    ) -> Option<T> {
        let mut cache = self.shared.cache.try_lock().ok()?;
        action(cache.get_or_insert_with(|| Box::new(C::default())).downcast_mut()?)
    }

    pub(crate) fn shared(&self) -> &Shared {
        &self.shared
    }

    pub(crate) fn folder(&self) -> &Folder {
        &self.folder
    }

    pub(crate) fn partitions_folder(&self) -> Folder {
        self.folder.child(PARTITIONS_FOLDER)
    }
}
