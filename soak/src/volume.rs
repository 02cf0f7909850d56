//! A small file system that can be made full.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use desk::Result;

const SIZE: &str = "size=8g";
/// A volume that is written meanwhile may outgrow the size that it is given.
const ATTEMPTS: u64 = 100;

/// A tmpfs, which is unmounted when this is dropped.
pub(crate) struct Volume(PathBuf);

fn run(command: &mut Command) -> Result {
    let output = command.output()?;
    match output.status.success() {
        true => Ok(()),
        false => Err(format!("{command:?}: {}", String::from_utf8_lossy(&output.stderr)).into()),
    }
}

impl Volume {
    pub(crate) fn mount(path: PathBuf) -> Result<Self> {
        fs::create_dir(&path)?;
        run(Command::new("mount").args(["-t", "tmpfs", "-o", SIZE, "tmpfs"]).arg(&path))?;
        Ok(Self(path))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    pub(crate) fn used_bytes(&self) -> Result<u64> {
        let status = rustix::fs::statvfs(&self.0)?;
        Ok((status.f_blocks - status.f_bfree) * status.f_frsize)
    }

    /// Leaves it next to no space.
    pub(crate) fn fill(&self) -> Result {
        let shrink = |pages| self.remount(&format!("size={}", self.used_bytes()? + pages * 4_096));
        (1..ATTEMPTS).fold(shrink(0), |outcome, pages| outcome.or_else(|_| shrink(pages)))
    }

    pub(crate) fn free(&self) -> Result {
        self.remount(SIZE)
    }

    fn remount(&self, option: &str) -> Result {
        run(Command::new("mount").args(["-o", &format!("remount,{option}")]).arg(&self.0))
    }

    /// Copies its files to beside it, where they outlast it.
    pub(crate) fn keep(&self) -> Result {
        run(Command::new("cp").arg("-a").arg(&self.0).arg(self.0.with_extension("kept")))
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        _ = run(Command::new("umount").arg("--lazy").arg(&self.0));
    }
}
