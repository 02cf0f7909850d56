//! Every change to the disk goes through here, so that tests can watch each one and make it fail.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::error::{Context, Result};
#[cfg(test)]
use crate::simulation::announce;

/// What is about to happen to a file or a folder.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(test), expect(dead_code, reason = "only the simulated disk looks inside"))]
pub(crate) enum Operation<'a> {
    /// The file has just been made.
    Create(&'a File),
    Write(&'a File, u64, &'a [u8]),
    Cut(&'a File, u64),
    Sync(&'a File),
    Rename(&'a Path),
    Remove,
}

#[cfg(not(test))]
fn announce(_: &Path, _: Operation<'_>) -> io::Result<()> {
    Ok(())
}

/// An open file or folder.
#[derive(Debug)]
pub(crate) struct DiskFile {
    pub(crate) file: File,
    pub(crate) path: PathBuf,
}

impl DiskFile {
    /// Opens for reading, if there is such a file.
    pub(crate) fn open(path: PathBuf) -> Result<Option<Self>> {
        Ok(File::open(&path).context_if_found("open", &path)?.map(|file| Self { file, path }))
    }

    /// Takes a file or a folder that was just made.
    pub(crate) fn created(file: File, path: PathBuf) -> Result<Self> {
        announce(&path, Operation::Create(&file)).context("create", &path)?;
        Ok(Self { file, path })
    }

    /// Another handle of the same open file. A failure to write back is told to only one of them.
    pub(crate) fn duplicate(&self) -> Result<Self> {
        Ok(Self {
            file: self.file.try_clone().context("open", &self.path)?,
            path: self.path.clone(),
        })
    }

    fn run(
        &self,
        action: &'static str,
        operation: Operation<'_>,
        run: impl FnOnce() -> io::Result<()>,
    ) -> Result<()> {
        announce(&self.path, operation).and_then(|()| run()).context(action, &self.path)
    }

    pub(crate) fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.run("write", Operation::Write(&self.file, offset, bytes), || {
            self.file.write_all_at(bytes, offset)
        })
    }

    pub(crate) fn cut(&self, len: u64) -> Result<()> {
        self.run("cut", Operation::Cut(&self.file, len), || self.file.set_len(len))
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.run("sync", Operation::Sync(&self.file), || self.file.sync_data())
    }

    pub(crate) fn rename(&mut self, to: PathBuf) -> Result<()> {
        self.run("rename", Operation::Rename(&to), || fs::rename(&self.path, &to))?;
        self.path = to;
        Ok(())
    }

    /// Makes now the file's time of change. Only its owner may, and nothing but retention looks.
    pub(crate) fn touch(&self) {
        let _ = self.file.set_modified(SystemTime::now());
    }

    pub(crate) fn metadata(&self) -> Result<fs::Metadata> {
        self.file.metadata().context("examine", &self.path)
    }

    /// Fills `buffer` as far as the file goes, and tells how far that is.
    pub(crate) fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let mut len = 0;
        while len < buffer.len() {
            match self.file.read_at(&mut buffer[len..], offset + len as u64) {
                Ok(0) => break,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                read => len += read.context("read", &self.path)?,
            }
        }
        Ok(len)
    }

    /// Writes all of this file from `offset` on to the same place in `other`.
    pub(crate) fn copy_to(&self, other: &Self, mut offset: u64) -> Result<()> {
        let end = self.metadata()?.len();
        let mut buffer = vec![0; 1 << 20];
        while offset < end
            && let len @ 1.. = self.read(offset, &mut buffer)?
        {
            other.write(offset, &buffer[..len])?;
            offset += len as u64;
        }
        Ok(())
    }
}

/// Removes a file, if there is one.
pub(crate) fn remove(path: &Path) -> Result<()> {
    let removed = announce(path, Operation::Remove).and_then(|()| fs::remove_file(path));
    removed.context_if_found("remove", path).map(drop)
}
