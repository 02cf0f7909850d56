//! Creates files and folders: private unless a group is asked for, and whole or not at all.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use crate::error::{Context, Result};

/// The ending of a file that is not yet in its place.
pub(crate) const DRAFT_SUFFIX: &str = ".draft";

/// A folder, and who may use what is made in it.
#[derive(Clone, Debug)]
pub(crate) struct Folder {
    pub(crate) path: PathBuf,
    pub(crate) group: Option<u32>,
}

impl Folder {
    pub(crate) fn join(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub(crate) fn child(&self, name: &str) -> Self {
        Self { path: self.join(name), group: self.group }
    }

    /// Makes the folder itself, durably, unless it exists.
    pub(crate) fn create(&self) -> Result<()> {
        match DirBuilder::new().mode(0o700).create(&self.path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(()),
            created => created.context("create", &self.path)?,
        }
        let folder = File::open(&self.path).context("open", &self.path)?;
        self.share(&folder, 0o770, &self.path)?;
        self.child("..").sync()
    }

    /// The names in the folder, in order. A missing folder has none.
    pub(crate) fn list(&self) -> Result<Vec<String>> {
        let entries = fs::read_dir(&self.path).context_if_found("list", &self.path)?;
        let mut names = Vec::new();
        for entry in entries.into_iter().flatten() {
            let name = entry.context("list", &self.path)?.file_name();
            names.push(name.to_string_lossy().into_owned());
        }
        names.sort_unstable();
        Ok(names)
    }

    /// Makes a file that must not exist yet.
    pub(crate) fn create_file(&self, name: &str) -> Result<File> {
        let path = self.join(name);
        let file = read_write().create_new(true).open(&path).context("create", &path)?;
        self.share(&file, 0o660, &path)?;
        Ok(file)
    }

    /// Opens a file for writing, and makes it if need be.
    pub(crate) fn open_file(&self, name: &str) -> Result<File> {
        let path = self.join(name);
        match read_write().create_new(true).open(&path) {
            Ok(file) => self.share(&file, 0o660, &path).map(|()| file),
            Err(_) if path.exists() => read_write().open(&path).context("open", &path),
            Err(error) => Err(error).context("create", &path),
        }
    }

    /// Replaces a file, durably. A crash leaves the old content or the new.
    ///
    /// The caller holds the lock that guards `name`, so the draft is its own.
    pub(crate) fn replace_file(&self, name: &str, content: &[u8]) -> Result<File> {
        let draft_name = format!("{name}{DRAFT_SUFFIX}");
        let draft = self.join(&draft_name);
        self.remove_file(&draft_name)?;
        let mut file = self.create_file(&draft_name)?;
        file.write_all(content).context("write", &draft)?;
        file.sync_data().context("sync", &draft)?;
        fs::rename(&draft, self.join(name)).context("rename", &draft)?;
        self.sync()?;
        Ok(file)
    }

    pub(crate) fn remove_file(&self, name: &str) -> Result<()> {
        let path = self.join(name);
        fs::remove_file(&path).context_if_found("remove", &path).map(drop)
    }

    fn sync(&self) -> Result<()> {
        File::open(&self.path).and_then(|folder| folder.sync_all()).context("sync", &self.path)
    }

    fn share(&self, file: &File, mode: u32, path: &Path) -> Result<()> {
        let Some(group) = self.group else { return Ok(()) };
        fchown(file, None, Some(group))
            .and_then(|()| file.set_permissions(Permissions::from_mode(mode)))
            .context("give the group access to", path)
    }
}

/// Options that open a file for reading and writing, never through a symbolic link.
pub(crate) fn read_write() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
    options
}
