//! A ring in a tmpfs file (see `docs/formats.md`).
#![allow(unsafe_code, reason = "views a shared mapping as atomics")]

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use deltabus_support::prefetch;
use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{FallocateFlags, fallocate, statfs};
use rustix::io::Errno;

use super::control::{Gate, Head, Memory};
use super::line::Line;
use super::slot::{ARCHIVER, GATING, Slot, WATCHING};
use crate::disk::{self, DiskFile};
use crate::error::{Context, Error, Result};
use crate::folder::{Folder, free_bytes, read_write};

const MAGIC: u64 = u64::from_le_bytes(*b"dbus.rng");
const VERSION: u32 = 1;
const HEADER_BYTES: usize = 40 << 10;

/// Rarely written, so that idle readers can poll it for nothing.
#[repr(C, align(128))]
struct Identity {
    magic: AtomicU64,
    version: AtomicU64,
    key: AtomicU64,
    lines: AtomicU64,
    ended: AtomicU64,
    disk_failing: AtomicU64,
    passed_archiver: AtomicU64,
}

#[repr(C)]
struct Header {
    identity: Identity,
    head: Head,
    gates: [Gate; GATING.end],
    slots: [Slot; WATCHING.end],
}

const _: () = assert!(size_of::<Line>() == 64);
const _: () = assert!(size_of::<Header>() == 128 * (2 + 32 + 256));
const _: () = assert!(size_of::<Header>() <= HEADER_BYTES);

/// One mapping of a ring. Its clones share the mapping.
#[derive(Clone, Debug)]
pub(crate) struct Ring {
    /// The mapping's first line and the mask of a line's index, kept here to spare the hot path a load.
    first_line: NonNull<Line>,
    mask: usize,
    mapping: Arc<(MmapRaw, PathBuf)>,
}

// SAFETY: `first_line` points into `mapping`, which any thread may unmap, and is only ever viewed as
// atomics, which any thread may use.
unsafe impl Send for Ring {}
// SAFETY: as for `Send`.
unsafe impl Sync for Ring {}

impl Ring {
    /// Makes a ring with all of its memory allocated and mapped, so that no use of it can fault.
    pub(crate) fn create(folder: &Folder, name: &str, bytes: u64, key: u64) -> Result<Self> {
        check_free_memory(&folder.path, bytes, 1)?;
        let DiskFile { file, path } = folder.create_file(name)?;
        let len = HEADER_BYTES as u64 + bytes;
        let allocated =
            rustix::io::retry_on_intr(|| fallocate(&file, FallocateFlags::empty(), 0, len));
        let ring = match allocated {
            Err(Errno::NOSPC | Errno::NOMEM) => Err(too_little(&folder.path, len)),
            allocated => allocated.context("allocate", &path).and_then(|()| Self::map(&file, path)),
        };
        let ring = ring.inspect_err(|_| drop(folder.remove_file(name)))?;
        ring.lines().iter().for_each(Line::touch);

        // Relaxed: the magic number is stored last, and orders them.
        let identity = &ring.header().identity;
        identity.version.store(VERSION.into(), Ordering::Relaxed);
        identity.key.store(key, Ordering::Relaxed);
        identity.lines.store(ring.lines().len() as u64, Ordering::Relaxed);
        // Pairs with the load in `open`: whoever sees the magic number sees the rest.
        identity.magic.store(MAGIC, Ordering::Release);
        Ok(ring)
    }

    /// Maps the ring at `path`, if there is one and it belongs to the user or group of `trusted`.
    /// Anyone may create files in shared memory, so a name alone proves nothing.
    pub(crate) fn open(path: PathBuf, trusted: (u32, Option<u32>)) -> Result<Option<Self>> {
        let Some(file) = read_write().open(&path).context_if_found("open", &path)? else {
            return Ok(None);
        };
        let owner = file.metadata().context("examine", &path)?;
        if owner.uid() != trusted.0 && Some(owner.gid()) != trusted.1 {
            return Err(Error::damaged(&path, 0, "it belongs to another user than the bus"));
        }
        let ring = Self::map(&file, path)?;
        let identity = &ring.header().identity;
        // Pairs with the store in `create`, and orders the relaxed loads below.
        if identity.magic.load(Ordering::Acquire) != MAGIC {
            return Err(Error::damaged(ring.path(), 0, "wrong magic number"));
        }
        let version = identity.version.load(Ordering::Relaxed).try_into().unwrap_or(u32::MAX);
        Error::check_version(ring.path(), version, VERSION)?;
        if identity.lines.load(Ordering::Relaxed) != ring.lines().len() as u64 {
            return Err(Error::damaged(ring.path(), 24, "the size is not that of the file"));
        }
        Ok(Some(ring))
    }

    fn map(file: &File, path: PathBuf) -> Result<Self> {
        let len = file.metadata().context("examine", &path)?.len() as usize;
        let bytes = len.saturating_sub(HEADER_BYTES);
        if !bytes.is_power_of_two() || bytes < size_of::<Line>() {
            return Err(Error::damaged(&path, len as u64, "no ring has this size"));
        }
        let map = MmapOptions::new().len(len).populate().map_raw(file).context("map", &path)?;
        let first_line = NonNull::new(map.as_mut_ptr().wrapping_add(HEADER_BYTES).cast());
        let first_line = first_line.expect("a mapping does not wrap around");
        Ok(Self { first_line, mask: bytes / size_of::<Line>() - 1, mapping: Arc::new((map, path)) })
    }

    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: the mapping is page-aligned, lives as long as `self` and starts with space for a
        // `Header`. That is all atomics, which are valid with any bits and under any other
        // process's writes.
        unsafe { self.first_line.byte_sub(HEADER_BYTES).cast().as_ref() }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.mapping.1
    }

    pub(crate) fn key(&self) -> u64 {
        // Relaxed: it never changes after the magic number is stored.
        self.header().identity.key.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn slot(&self, slot: usize) -> &Slot {
        &self.header().slots[slot]
    }

    /// Tells readers that no more lines will come, and that the manifest says what follows.
    pub(crate) fn end(&self) {
        // Pairs with `has_ended`: whoever sees this sees every line that was written.
        self.header().identity.ended.store(1, Ordering::Release);
    }

    #[inline]
    pub(crate) fn has_ended(&self) -> bool {
        // Pairs with `end`.
        self.header().identity.ended.load(Ordering::Acquire) != 0
    }

    /// For `status`.
    pub(crate) fn show_disk_failing(&self, failing: bool) {
        // Relaxed, here and in the load: nothing is decided by it.
        self.header().identity.disk_failing.store(failing.into(), Ordering::Relaxed);
    }

    pub(crate) fn is_disk_failing(&self) -> bool {
        self.header().identity.disk_failing.load(Ordering::Relaxed) != 0
    }

    /// Lets the writer overwrite lines that are not archived.
    pub(crate) fn pass_archiver(&self) {
        self.header().identity.passed_archiver.store(1, Ordering::Relaxed);
        // Whoever sees any later store to a line, even its busy mark, then sees the flag.
        std::sync::atomic::fence(Ordering::Release);
        self.gates()[ARCHIVER].open();
    }

    /// Whether a line may be in neither the ring nor the archive, without damage.
    pub(crate) fn has_passed_archiver(&self) -> bool {
        // Pairs with the fence in `pass_archiver`, for a caller that has found a line overwritten.
        std::sync::atomic::fence(Ordering::Acquire);
        self.header().identity.passed_archiver.load(Ordering::Relaxed) != 0
    }

    /// Takes the ring's name away. Its memory goes with the last mapping. If that fails, the next
    /// writer removes it.
    pub(crate) fn remove(&self) {
        let _ = disk::remove(self.path());
    }

    /// An error that points at `line`.
    pub(crate) fn damaged(&self, line: u64, cause: &str) -> Error {
        let index = line as usize & self.mask;
        Error::damaged(self.path(), (HEADER_BYTES + index * size_of::<Line>()) as u64, cause)
    }
}

impl Memory for Ring {
    #[inline]
    fn lines(&self) -> &[Line] {
        // SAFETY: `map` checked that this many lines follow the header, whose size is a multiple
        // of their alignment. They are all atomics, as in `header`.
        unsafe { std::slice::from_raw_parts(self.first_line.as_ptr(), self.mask + 1) }
    }

    #[inline(always)]
    fn line(&self, number: u64) -> &Line {
        // SAFETY: the index is at most the mask, and there is one line more than that.
        unsafe { self.lines().get_unchecked(number as usize & self.mask) }
    }

    #[inline(always)]
    fn prefetch_for_writing(&self, line: u64) {
        prefetch::write(self.line(line));
    }

    #[inline(always)]
    fn prefetch_for_reading(&self, line: u64) {
        prefetch::read_once(self.line(line));
    }

    #[inline]
    fn head(&self) -> &Head {
        &self.header().head
    }

    #[inline]
    fn gates(&self) -> &[Gate] {
        &self.header().gates
    }
}

/// Checks that `directory` is on tmpfs and that `rings` of `bytes` each fit there.
pub(crate) fn check_free_memory(directory: &Path, bytes: u64, rings: usize) -> Result<()> {
    let kind = statfs(directory).context("examine the ring directory", directory)?.f_type;
    if i128::from(kind) != i128::from(libc::TMPFS_MAGIC) {
        return Err(Error::Invalid(format!(
            "the ring directory {} is not on tmpfs, so writeback would stall the writer; choose \
             one that is, such as /dev/shm",
            directory.display()
        )));
    }
    let needed_bytes = (HEADER_BYTES as u64 + bytes).saturating_mul(rings as u64);
    if free_bytes(directory) < needed_bytes {
        Err(too_little(directory, needed_bytes))
    } else {
        Ok(())
    }
}

fn too_little(directory: &Path, needed_bytes: u64) -> Error {
    let free_bytes = free_bytes(directory);
    Error::SharedMemory { directory: directory.to_owned(), needed_bytes, free_bytes }
}
