//! A ring in a tmpfs file (see `docs/formats.md`).
#![allow(unsafe_code, reason = "views a shared mapping as atomics")]

use std::cmp::Ordering::Equal;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use deltabus_support::prefetch;
use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;

use super::control::{Gate, Head, Memory};
use super::line::Line;
use super::origin::{self, Origin};
use super::samples::Samples;
use super::slot::{ARCHIVER, GATING, Slot, WATCHING};
use crate::disk::{self, DiskFile};
use crate::error::{Context, Error, Result};
use crate::folder::{DRAFT_SUFFIX, Folder, free_bytes, read_write};
use crate::histogram::Histogram;
use crate::identity::Identity;
use crate::timestamp::Timestamp;
use crate::wake::{Alarm, Bell};

const MAGIC: u64 = u64::from_le_bytes(*b"dbus.rng");
const VERSION: u32 = 2;
/// The writer of an earlier version rings no bell.
const FIRST_VERSION_WITH_BELL: u64 = 2;
const HEADER_BYTES: usize = 40 << 10;
/// The values of [`Flags::ended`], beside 0.
const ENDED: u64 = 1;
const SUPERSEDED: u64 = 2;

/// Rarely written, so that idle readers can poll it for nothing.
#[repr(C, align(128))]
struct Flags {
    magic: AtomicU64,
    version: AtomicU64,
    key: AtomicU64,
    lines: AtomicU64,
    ended: AtomicU64,
    disk_failing: AtomicU64,
    passed_archiver: AtomicU64,
    /// When the writer's process last showed that it runs. It is 0 in version 1.
    pulse: AtomicU64,
    /// It begins the second cache line, so that arming it takes nothing from the readers that spin.
    bell: Bell,
}

#[repr(C)]
struct Header {
    flags: Flags,
    head: Head,
    gates: [Gate; GATING.end],
    slots: [Slot; WATCHING.end],
}

/// What follows the lines, from version 2 on.
#[repr(C)]
pub(crate) struct Latencies {
    pub(crate) samples: Samples,
    /// From a block's publication until the reader in each slot takes it.
    pub(crate) readers: [Histogram; WATCHING.end],
}

const _: () = assert!(size_of::<Line>() == 64 && size_of::<Latencies>() == 544 << 10);
const _: () =
    assert!(size_of::<Header>() == origin::BYTES.start && origin::BYTES.end == HEADER_BYTES);

/// One mapping of a ring. Its clones share the mapping.
#[derive(Clone, Debug)]
pub(crate) struct Ring {
    /// The mapping's first line and the mask of a line's index, kept here to spare the hot path a load.
    lines: NonNull<Line>,
    mask: usize,
    mapping: Arc<Mapping>,
}

#[derive(Debug)]
struct Mapping {
    memory: MmapRaw,
    path: PathBuf,
    /// The file, unless the ring is private to this process.
    file: Identity,
    /// See [`Memory::first_line`].
    first_line: u64,
}

// SAFETY: `lines` points into `mapping`, which any thread may unmap, and is only ever viewed as
// atomics, which any thread may use.
unsafe impl Send for Ring {}
// SAFETY: as for `Send`.
unsafe impl Sync for Ring {}

impl Ring {
    /// Makes a ring with all of its memory allocated and mapped, so that no use of it can fault. It gets
    /// its name once `fill` has seen it.
    pub(crate) fn create(
        folder: &Folder,
        name: &str,
        bytes: u64,
        key: u64,
        origin: &Origin,
        fill: impl FnOnce(&Self),
    ) -> Result<Self> {
        let DiskFile { file, path: draft } = folder.draft(name)?;
        let path = folder.join(name);
        let create = || {
            // The mapping keeps the lock, which tells an orphan from a ring that is in use.
            file.lock_shared().context("lock", &draft)?;
            let len = file_bytes(bytes);
            match rustix::io::retry_on_intr(|| fallocate(&file, FallocateFlags::empty(), 0, len)) {
                Err(Errno::NOSPC | Errno::NOMEM) => return Err(too_little(&folder.path, len)),
                allocated => allocated.context("allocate", &draft)?,
            }
            origin.store(&file).context("write", &draft)?;
            let ring = Self::map(&file, path.clone())?;
            ring.lines().iter().for_each(Line::touch);
            ring.sample_lines().iter().for_each(Line::touch);
            ring.identify(key);
            fill(&ring);
            fs::rename(&draft, &path).context("rename", &draft).map(|()| ring)
        };
        create().inspect_err(|_| drop(folder.remove_file(&format!("{name}{DRAFT_SUFFIX}"))))
    }

    /// Makes a ring that only this process sees, for `lines` from `first_line` on. They are from `path`.
    pub(crate) fn private(path: PathBuf, key: u64, first_line: u64, lines: u64) -> Result<Self> {
        // One line is left over, so that the line after the last shows as not written.
        let bytes = (lines as usize + 1).next_power_of_two() * size_of::<Line>();
        let memory =
            MmapOptions::new().len(HEADER_BYTES + bytes).map_anon().context("map", &path)?;
        let ring = Self::of(memory.into(), bytes, path, Identity::default(), first_line);
        ring.identify(key);
        Ok(ring)
    }

    fn identify(&self, key: u64) {
        // Relaxed: the magic number is stored last, and orders them.
        let flags = &self.header().flags;
        flags.version.store(VERSION.into(), Ordering::Relaxed);
        flags.key.store(key, Ordering::Relaxed);
        flags.lines.store(self.lines().len() as u64, Ordering::Relaxed);
        // Pairs with the load in `open`: whoever sees the magic number sees the rest.
        flags.magic.store(MAGIC, Ordering::Release);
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
        let flags = &ring.header().flags;
        // Pairs with the store in `create`, and orders the relaxed loads below.
        if flags.magic.load(Ordering::Acquire) != MAGIC {
            return Err(Error::damaged(ring.path(), 0, "wrong magic number"));
        }
        let version = flags.version.load(Ordering::Relaxed).try_into().unwrap_or(u32::MAX);
        Error::check_version(ring.path(), version, VERSION)?;
        if flags.lines.load(Ordering::Relaxed) != ring.lines().len() as u64 {
            return Err(Error::damaged(ring.path(), 24, "the size is not that of the file"));
        }
        Ok(Some(ring))
    }

    fn map(file: &File, path: PathBuf) -> Result<Self> {
        let metadata = file.metadata().context("examine", &path)?;
        let len = metadata.len() as usize;
        // No two powers of two differ by the size of the latencies, so the length tells whether they are there.
        let bytes = [size_of::<Latencies>(), 0]
            .map(|latencies| len.saturating_sub(HEADER_BYTES + latencies))
            .into_iter()
            .find(|&bytes| bytes.is_power_of_two() && bytes >= size_of::<Line>())
            .ok_or_else(|| Error::damaged(&path, len as u64, "no ring has this size"))?;
        let memory = MmapOptions::new().len(len).populate().map_raw(file).context("map", &path)?;
        Ok(Self::of(memory, bytes, path, Identity::of(&metadata), 0))
    }

    /// `memory` has a header, a power of two of lines that take `bytes`, and perhaps the latencies.
    fn of(memory: MmapRaw, bytes: usize, path: PathBuf, file: Identity, first_line: u64) -> Self {
        let lines = NonNull::new(memory.as_mut_ptr().wrapping_add(HEADER_BYTES).cast());
        Self {
            lines: lines.expect("a mapping does not wrap around"),
            mask: bytes / size_of::<Line>() - 1,
            mapping: Arc::new(Mapping { memory, path, file, first_line }),
        }
    }

    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: the mapping is page-aligned, lives as long as `self` and starts with space for a
        // `Header`. That is all atomics, which are valid with any bits and under any other
        // process's writes.
        unsafe { self.lines.byte_sub(HEADER_BYTES).cast().as_ref() }
    }

    /// None in a private ring, and in one of version 1.
    pub(crate) fn latencies(&self) -> Option<&Latencies> {
        let lines = self.lines();
        let len = HEADER_BYTES + size_of_val(lines) + size_of::<Latencies>();
        // SAFETY: the mapping has space for them after the lines, whose alignment they share. They are
        // all atomics, as in `header`.
        (self.mapping.memory.len() == len)
            .then(|| unsafe { self.lines.add(lines.len()).cast().as_ref() })
    }

    pub(crate) fn sample_lines(&self) -> &[Line] {
        self.latencies().map_or(&[], |latencies| latencies.samples.lines())
    }

    pub(crate) fn path(&self) -> &Path {
        &self.mapping.path
    }

    pub(crate) fn key(&self) -> u64 {
        // Relaxed: it never changes after the magic number is stored.
        self.header().flags.key.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn slot(&self, slot: usize) -> &Slot {
        &self.header().slots[slot]
    }

    /// Wakes the readers that sleep, if any do. Call it after writing lines.
    #[inline(always)]
    pub(crate) fn wake_readers(&self) {
        self.header().flags.bell.ring();
    }

    /// Has `alarm` go off when lines are written, or the ring ends or is superseded.
    pub(crate) fn arm(&self, alarm: &mut Alarm) {
        let flags = &self.header().flags;
        alarm.listen(&flags.bell);
        // Relaxed: as in `key`.
        if flags.version.load(Ordering::Relaxed) < FIRST_VERSION_WITH_BELL {
            alarm.poll();
        }
    }

    /// Tells readers that no more lines will come, and that the manifest says what follows.
    pub(crate) fn end(&self) {
        // Pairs with `has_ended`: whoever sees this sees every line that was written.
        self.header().flags.ended.fetch_or(ENDED, Ordering::Release);
        self.header().flags.bell.ring_regardless();
    }

    /// Tells readers that the epoch may go on elsewhere: in a copy of the ring, or in the archive.
    pub(crate) fn supersede(&self) {
        // As in `end`.
        self.header().flags.ended.fetch_or(SUPERSEDED, Ordering::Release);
        self.header().flags.bell.ring_regardless();
    }

    /// Whether it has been ended or superseded.
    #[inline]
    pub(crate) fn has_ended(&self) -> bool {
        // Pairs with `end` and `supersede`.
        self.header().flags.ended.load(Ordering::Acquire) != 0
    }

    pub(crate) fn is_superseded(&self) -> bool {
        // Pairs with `supersede`: the copy has its name by then.
        self.header().flags.ended.load(Ordering::Acquire) & SUPERSEDED != 0
    }

    /// How many whole records have been written.
    pub(crate) fn records(&self) -> u64 {
        let head = self.head().load().plausible();
        // The head is stored after a record's last stamp, so it can be one record behind, and stays so
        // if the writer dies in between. That record may be longer than the ring.
        let ends_record = |index: u64| {
            let stamp = self.line(index).stamp();
            let not_before_head =
                head.line.checked_sub(1).is_none_or(|last| stamp.compare(last).is_gt());
            stamp.is_last() && !stamp.is_busy() && not_before_head
        };
        let mut lap = head.line..head.line + self.lines().len() as u64;
        head.records + u64::from(self.has_begun(head.line) && lap.any(ends_record))
    }

    /// Whether the producer has begun to write `line`.
    pub(crate) fn has_begun(&self, line: u64) -> bool {
        self.line(line).stamp().compare(line) >= Equal
    }

    /// Whether it is, or was, a file in shared memory.
    pub(crate) fn is_shared(&self) -> bool {
        self.mapping.file != Identity::default()
    }

    /// Whether its path still leads to it.
    pub(crate) fn has_its_name(&self) -> Result<bool> {
        self.mapping.file.is_at(self.path())
    }

    /// For `status`.
    pub(crate) fn show_disk_failing(&self, failing: bool) {
        // Relaxed, here and in the load: nothing is decided by it.
        self.header().flags.disk_failing.store(failing.into(), Ordering::Relaxed);
    }

    pub(crate) fn is_disk_failing(&self) -> bool {
        self.header().flags.disk_failing.load(Ordering::Relaxed) != 0
    }

    pub(crate) fn show_pulse(&self) {
        // Relaxed, here and in the load: the time stands for no other data.
        self.header().flags.pulse.store(Timestamp::now().as_nanos() as u64, Ordering::Relaxed);
    }

    pub(crate) fn pulse(&self) -> Option<Timestamp> {
        let nanos = self.header().flags.pulse.load(Ordering::Relaxed);
        (nanos != 0).then(|| Timestamp::from_nanos(nanos as i64))
    }

    /// Lets the writer overwrite lines that are not archived.
    pub(crate) fn pass_archiver(&self) {
        self.header().flags.passed_archiver.store(1, Ordering::Relaxed);
        // Whoever sees any later store to a line, even its busy mark, then sees the flag.
        std::sync::atomic::fence(Ordering::Release);
        self.gates()[ARCHIVER].open();
    }

    /// Whether a line may be in neither the ring nor the archive, without damage.
    pub(crate) fn has_passed_archiver(&self) -> bool {
        // Pairs with the fence in `pass_archiver`, for a caller that has found a line overwritten.
        std::sync::atomic::fence(Ordering::Acquire);
        self.header().flags.passed_archiver.load(Ordering::Relaxed) != 0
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
        // SAFETY: `of` has counted this many lines after the header, whose size is a multiple
        // of their alignment. They are all atomics, as in `header`.
        unsafe { std::slice::from_raw_parts(self.lines.as_ptr(), self.mask + 1) }
    }

    #[inline(always)]
    fn line(&self, number: u64) -> &Line {
        // SAFETY: the index is at most the mask, and there is one line more than that.
        unsafe { self.lines().get_unchecked(number as usize & self.mask) }
    }

    #[inline]
    fn first_line(&self) -> u64 {
        self.mapping.first_line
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

/// The size of the file of a ring whose lines take `bytes`.
pub(crate) fn file_bytes(bytes: u64) -> u64 {
    (HEADER_BYTES + size_of::<Latencies>()) as u64 + bytes
}

pub(crate) fn too_little(directory: &Path, needed_bytes: u64) -> Error {
    let free_bytes = free_bytes(directory);
    Error::SharedMemory { directory: directory.to_owned(), needed_bytes, free_bytes }
}
