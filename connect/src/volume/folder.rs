//! Listing a local folder.
//!
//! `object_store`'s own listing will not do here. It gives a missing folder as an empty one, leaves out
//! names such as `a#1` and files that it may not examine, and fails for good on a link that loops or on a
//! name that has a control character or is not UTF-8.
//!
//! Each name is looked up in its open folder. So "not found" means that this very entry has gone, and never
//! that a folder above it was moved away for a moment. Only the kernel follows a link, from the open root and
//! never out of it, so a link that is swapped during a listing cannot lead out either.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, OsStr};
use std::fmt::Display;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use deltabus::Stop;
use deltabus_sql::{Error, Result};
use rustix::fs::{
    AtFlags, Dir, FileType, Mode, OFlags, ResolveFlags, Stat, StatxAttributes, StatxFlags, fstat,
    open, openat, openat2, readlinkat, stat, statat, statx,
};
use rustix::io::Errno;

use super::listing::{Listing, check_not_stopped};
use super::location::escaped;
use crate::error::{error, fail};

const AS_FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

/// `anchors` are those of the last listing.
pub(super) fn list(root: &Path, is_recursive: bool, anchors: &str, stop: &Stop) -> Result<Listing> {
    let mut walk = Walk::start(root, is_recursive, anchors)?;
    while walk.step()? {
        check_not_stopped(stop)?;
    }
    walk.finish()
}

/// A folder that is being listed.
struct Level {
    handle: OwnedFd,
    status: Stat,
    /// Below the root.
    path: Vec<u8>,
    /// A way there from the root that has no absolute link.
    route: PathBuf,
    names_left: BTreeSet<CString>,
}

struct Walk<'a> {
    root: &'a Path,
    is_recursive: bool,
    old_anchors: BTreeSet<&'a str>,
    anchors: Vec<String>,
    /// The root, and the folders from there to the current one.
    levels: Vec<Level>,
    listing: Listing,
}

/// An anchor is a place where all files vanish, and none is deleted, when a disk is taken away.
fn anchor(path: &[u8]) -> String {
    format!("mount /{}", escaped(path))
}

fn is_same(a: &Stat, b: &Stat) -> bool {
    (a.st_dev, a.st_ino) == (b.st_dev, b.st_ino)
}

/// Whether a name leads to nothing, as opposed to something that cannot be read.
fn is_absent(cause: Errno) -> bool {
    [Errno::NOENT, Errno::NOTDIR, Errno::LOOP].contains(&cause)
}

fn is_mount(handle: &OwnedFd, status: &Stat) -> bool {
    // Only the first knows a bind mount, and only the second works before Linux 5.8.
    statx(handle, c"", AtFlags::EMPTY_PATH, StatxFlags::empty())
        .is_ok_and(|status| status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
        || statat(handle, c"..", AtFlags::empty()).is_ok_and(|above| above.st_dev != status.st_dev)
}

fn names_in(handle: &OwnedFd, before: &Stat) -> Result<BTreeSet<CString>, Errno> {
    let mut names = BTreeSet::<CString>::new();
    let mut entries = Dir::read_from(handle)?;
    let mut read = |entries: &mut Dir| {
        entries.try_for_each(|entry| entry.map(|entry| _ = names.insert(entry.file_name().into())))
    };
    read(&mut entries)?;
    // Some file systems can skip a name that is replaced by a rename while its folder is read.
    let after = fstat(handle)?;
    if (after.st_ctime, after.st_ctime_nsec) != (before.st_ctime, before.st_ctime_nsec) {
        entries.rewind();
        read(&mut entries)?;
    }
    names.retain(|name| ![c".", c".."].contains(&name.as_c_str()));
    Ok(names)
}

impl<'a> Walk<'a> {
    fn start(root: &'a Path, is_recursive: bool, anchors: &'a str) -> Result<Self> {
        let escaped_root = escaped(root.as_os_str().as_bytes()).to_string();
        let mut walk = Self {
            root,
            is_recursive,
            old_anchors: anchors.lines().collect(),
            anchors: Vec::new(),
            levels: Vec::new(),
            listing: Listing::new(format!("file://{}/", escaped_root.trim_end_matches('/'))),
        };
        let handle = open(root, AS_FOLDER, Mode::empty()).map_err(|cause| error!("{cause}"))?;
        walk.enter(handle, Vec::new(), PathBuf::new()).map(|()| walk)
    }

    fn error_at(&self, path: &[u8], cause: impl Display) -> Error {
        error!("{:?}: {cause}", self.root.join(OsStr::from_bytes(path)))
    }

    fn enter(&mut self, handle: OwnedFd, path: Vec<u8>, route: PathBuf) -> Result<()> {
        let status = fstat(&handle).map_err(|cause| self.error_at(&path, cause))?;
        // A link back to a folder that it is in leads only to files that are listed anyway.
        if self.levels.iter().any(|level| is_same(&level.status, &status)) {
            return Ok(());
        }
        let mut names = names_in(&handle, &status).map_err(|cause| self.error_at(&path, cause))?;
        if is_mount(&handle, &status) {
            self.anchors.push(anchor(&path));
            // It belongs to the file system, and only root may read it.
            names.remove(c"lost+found");
        } else if names.is_empty() && self.old_anchors.contains(anchor(&path).as_str()) {
            return Err(self.error_at(
                &path,
                "its file system is no longer mounted; mount it, or put a file there if it is gone for good",
            ));
        }
        self.levels.push(Level { handle, status, path, route, names_left: names });
        Ok(())
    }

    /// Deals with one name, and tells whether there may be more.
    fn step(&mut self) -> Result<bool> {
        let level = self.levels.last_mut().expect("the root stays");
        let Some(name) = level.names_left.pop_first() else {
            return Ok(self.levels.len() > 1 && self.levels.pop().is_some());
        };
        let slash: &[u8] = if level.path.is_empty() { b"" } else { b"/" };
        let path = [&level.path, slash, name.as_bytes()].concat();
        match self.examine(&name, &path) {
            Ok(Some((handle, route))) => self.enter(handle, path, route)?,
            Err(Errno::XDEV) => _ = self.listing.outward_link.get_or_insert(path),
            Err(cause) if !is_absent(cause) => return Err(self.error_at(&path, cause)),
            _ => {}
        }
        Ok(true)
    }

    /// Lists a name of the current folder if it is a file. If it is a folder to enter, it gives that and
    /// its route. The error `XDEV` means a link that leads out of the root.
    fn examine(&mut self, name: &CStr, path: &[u8]) -> Result<Option<(OwnedFd, PathBuf)>, Errno> {
        let level = self.levels.last().expect("the root stays");
        let mut status = statat(&level.handle, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let mut route = level.route.join(OsStr::from_bytes(name.to_bytes()));
        let mut target = None;
        if FileType::from_raw_mode(status.st_mode).is_symlink() {
            let text = readlinkat(&level.handle, name, Vec::new())?;
            route = level.route.join(OsStr::from_bytes(text.as_bytes()));
            if route.is_absolute() {
                route = self.below_root(&route).ok_or(Errno::XDEV)?;
            }
            let flags = OFlags::PATH | OFlags::CLOEXEC;
            let root = &self.levels[0].handle;
            let found = openat2(root, &route, flags, Mode::empty(), ResolveFlags::BENEATH)?;
            status = fstat(target.insert(found))?;
        }
        match FileType::from_raw_mode(status.st_mode) {
            FileType::Directory if self.is_recursive => {
                let (above, name) =
                    target.as_ref().map_or((&level.handle, name), |own| (own, c"."));
                let handle = openat(above, name, AS_FOLDER | OFlags::NOFOLLOW, Mode::empty())?;
                return Ok(Some((handle, route)));
            }
            FileType::RegularFile => {
                let modified_ns =
                    i128::from(status.st_mtime) * 1_000_000_000 + i128::from(status.st_mtime_nsec);
                self.listing.add(path.into(), status.st_size, modified_ns);
            }
            _ => {}
        }
        Ok(None)
    }

    /// The rest of an absolute path that starts with the root, as it was named or as it really is.
    fn below_root(&self, path: &Path) -> Option<PathBuf> {
        let below = |root: &Path| Some(Path::new(".").join(path.strip_prefix(root).ok()?));
        below(self.root).or_else(|| below(&self.root.canonicalize().ok()?))
    }

    fn finish(mut self) -> Result<Listing> {
        if !is_same(&stat(self.root).map_err(|cause| error!("{cause}"))?, &self.levels[0].status) {
            fail!("it was replaced while it was being listed");
        }
        self.listing.anchors = self.anchors.join("\n");
        Ok(self.listing)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use deltabus::Value;
    use tempfile::TempDir;

    use super::*;

    /// A scratch directory that has the folder `root`, with these files.
    fn scratch(files: &[&str]) -> (TempDir, std::path::PathBuf) {
        let scratch = TempDir::new().unwrap();
        let root = scratch.path().join("root");
        for file in files.iter().map(|file| root.join(file)) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        (scratch, root)
    }

    fn paths(listing: Listing) -> Vec<Value> {
        listing.into_rows().map(|mut row| row.swap_remove(0)).collect()
    }

    #[test]
    fn a_root_that_is_away_for_part_of_a_listing_loses_no_file() {
        let (scratch, root) = scratch(&["a", "b/c", "d"]);
        let mut walk = Walk::start(&root, true, "").unwrap();
        fs::rename(&root, scratch.path().join("away")).unwrap();
        while walk.step().unwrap() {}
        fs::rename(scratch.path().join("away"), &root).unwrap();
        assert_eq!(paths(walk.finish().unwrap()), ["a", "b/c", "d"].map(Value::from));
    }

    #[test]
    fn a_root_that_goes_during_a_listing_fails_it() {
        for is_replaced in [false, true] {
            let (_scratch, root) = scratch(&["a", "b/c"]);
            let mut walk = Walk::start(&root, true, "").unwrap();
            fs::remove_dir_all(&root).unwrap();
            if is_replaced {
                fs::create_dir(&root).unwrap();
            }
            while walk.step().unwrap() {}
            assert!(walk.finish().is_err());
        }
    }

    #[test]
    fn what_is_deleted_during_a_listing_is_left_out() {
        let (_scratch, root) = scratch(&["a", "b/c", "d"]);
        let mut walk = Walk::start(&root, true, "").unwrap();
        fs::remove_file(root.join("a")).unwrap();
        fs::remove_dir_all(root.join("b")).unwrap();
        while walk.step().unwrap() {}
        assert_eq!(paths(walk.finish().unwrap()), ["d".into()]);
    }

    #[test]
    fn a_bare_mount_point_is_no_empty_folder() {
        let (_scratch, root) = scratch(&["a"]);
        fs::create_dir(root.join("disk")).unwrap();
        let list = || list(&root, true, &anchor(b"disk"), &Stop::default());
        assert!(list().unwrap_err().to_string().contains("no longer mounted"));
        fs::write(root.join("disk/b"), "").unwrap();
        assert_eq!(list().unwrap().anchors, "");
    }
}
