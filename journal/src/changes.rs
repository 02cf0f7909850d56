//! Tells readers, without a system call, that a partition's files have not changed.
//!
//! A reader that waits for a writer, or for a block to become durable or replicated, learns of it from
//! files. The bus's file `changes` spares it looking at them on every poll. It has a word for each
//! partition, by the hash of its name, and every reader maps it.
//!
//! - **Who writes.** Whoever has changed a manifest or a note then writes a new random *token* to the
//!   partition's word. Only system calls write to the file, so a full disk cannot fault anyone.
//! - **Who reads.** A reader loads the token and then looks at the files. If it finds nothing, there is
//!   nothing to find for as long as the token stays.
//! - **Sleepers.** The token's low half is a futex, which whoever has written it then wakes. That is one more system
//!   call among several, so nobody arms anything, and a reader that may not write to the bus is woken too.
//! - **Manifests.** The token's high half is written only after a manifest. So a reader on a live ring can watch it
//!   for the epoch's end, and is not disturbed by each sync.
//! - **Collisions.** A token that is torn, or is another partition's, costs a needless look.
//! - **Failures.** A process may die before it writes its token, and a bus may be replaced whole. So a
//!   reader looks now and then in any case, and always if it cannot map the file.
#![allow(unsafe_code, reason = "views a shared mapping as atomics")]

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering, fence};
use std::time::{Duration, Instant};

use deltabus_support::fork;
use memmap2::{MmapOptions, MmapRaw};

use crate::folder::{Folder, read_write};
use crate::identity::Identity;
use crate::wake::Alarm;
use crate::wake::kernel::{self, POLL_INTERVAL};

const FILE: &str = "changes";
const FILE_BYTES: usize = 4 << 10;
const TOKEN_BYTES: usize = 8;
const LOW_HALF_BYTES: usize = 4;
/// A reader trusts a token for this long at first, and twice as long after each look that finds it unchanged.
const FIRST_TRUST: Duration = Duration::from_millis(10);
const LONGEST_TRUST: Duration = Duration::from_secs(1);
/// A reader reads the clock ever less often after each look, so one that polls seldom reads it every time,
/// and one that spins once in so many polls.
const POLLS_PER_CLOCK_READING: u32 = 32;

/// Makes the bus's file, unless it is there. Readers can do without it, so this cannot fail.
pub(crate) fn create(bus: &Folder) {
    if !bus.join(FILE).metadata().is_ok_and(|file| file.len() >= FILE_BYTES as u64) {
        let _ = bus.open_file(FILE).and_then(|file| file.write(0, &[0; FILE_BYTES]));
    }
}

/// Says that a note in the partition's folder, or its ring, has just changed.
pub(crate) fn announce(partition: &Folder) {
    write_and_wake(partition, LOW_HALF_BYTES);
}

/// Says that the manifest in the partition's folder has just changed.
pub(crate) fn announce_manifest(partition: &Folder) {
    write_and_wake(partition, TOKEN_BYTES);
}

fn write_and_wake(partition: &Folder, bytes: usize) {
    let (path, offset) = locate(partition);
    if let Some(file) = write_token(path, offset, bytes) {
        wake_readers(partition, &file, offset);
    }
}

/// Says that the catalog in the partition's folder has just changed. The first word stands for all catalogs.
pub(crate) fn announce_catalog(partition: &Folder) {
    announce(partition);
    write_token(locate(partition).0, 0, LOW_HALF_BYTES);
}

/// The tokens of a whole bus at one moment. Get them before reading what they stand for.
#[derive(Clone, Debug)]
pub struct Tokens(Vec<u8>);

impl Tokens {
    pub(crate) fn read(bus: &Folder) -> Self {
        Self(std::fs::read(bus.join(FILE)).unwrap_or_default())
    }

    /// A number that changes whenever any partition's catalog does, unless the bus cannot tell.
    pub fn of_catalogs(&self) -> Option<u64> {
        self.at(0)
    }

    /// A number that changes whenever the catalog or the manifest of this partition does, unless the bus
    /// cannot tell.
    pub fn of_partition(&self, name: &str) -> Option<u64> {
        self.at(offset_of(name.as_bytes()))
    }

    /// Zero has never been written, as in a backup.
    fn at(&self, offset: usize) -> Option<u64> {
        Some(u64::from_le_bytes(*self.0.get(offset..)?.first_chunk()?)).filter(|&token| token != 0)
    }
}

fn write_token(path: PathBuf, offset: usize, bytes: usize) -> Option<File> {
    let mut token = [0; TOKEN_BYTES];
    let file = read_write().open(path).ok()?;
    rustix::rand::getrandom(&mut token, rustix::rand::GetRandomFlags::empty()).ok()?;
    file.write_all_at(&token[..bytes], offset as u64).ok().map(|()| file)
}

fn wake_readers(partition: &Folder, file: &File, offset: usize) {
    let identity = file.metadata().ok().map(|file| Identity::of(&file));
    if let Some((mapping, _)) = partition.changes.get().filter(|kept| Some(kept.1) == identity) {
        kernel::wake_all(word_at(mapping, offset));
    } else if let Some(mapped) = map(file) {
        kernel::wake_all(word_at(&mapped.0, offset));
        // A child that was forked in the middle of this would wait for its end.
        let _unforked = fork::postpone();
        let _ = partition.changes.set(mapped);
    }
}

fn map(file: &File) -> Option<(MmapRaw, Identity)> {
    let metadata = file.metadata().ok().filter(|file| file.len() >= FILE_BYTES as u64)?;
    let mapping = MmapOptions::new().len(FILE_BYTES).populate().map_raw_read_only(file).ok()?;
    Some((mapping, Identity::of(&metadata)))
}

/// The word at an offset from [`locate`], in a mapping from [`map`]. It may only be loaded.
#[inline]
fn word_at(mapping: &MmapRaw, offset: usize) -> &AtomicU64 {
    // SAFETY: the offset is a multiple of eight inside the mapping, which outlives the result.
    // Any bits are valid, and a relaxed load of one word is allowed from read-only memory.
    unsafe { &*mapping.as_ptr().add(offset).cast() }
}

/// The bus's file, and the offset of the partition's word in it.
fn locate(partition: &Folder) -> (PathBuf, usize) {
    let name = partition.path.file_name().unwrap_or_default();
    let bus = partition.path.ancestors().nth(2).unwrap_or(&partition.path);
    (bus.join(FILE), offset_of(name.as_bytes()))
}

fn offset_of(partition: &[u8]) -> usize {
    crc32fast::hash(partition) as usize * 8 % FILE_BYTES
}

/// What a reader has found nothing of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Awaited {
    /// Blocks in the archive or in a new epoch.
    Blocks,
    /// A later durable or replicated position.
    Bound,
}

/// A partition's word, as it was before a look at the files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Token(u64);

/// One reader's watch on its partition's word.
#[derive(Debug)]
pub(crate) struct Watch {
    /// What the last look did not find, unless it is time for another.
    awaited: Option<Awaited>,
    token: Token,
    polls: u32,
    looked_at: Instant,
    trusted_for: Duration,
    /// Whether the last look found nothing, and no file to map either.
    is_blind: bool,
    /// The file, once it is mapped.
    mapping: Option<(MmapRaw, Identity)>,
    path: PathBuf,
    offset: usize,
}

impl Watch {
    pub(crate) fn new(partition: &Folder) -> Self {
        let (path, offset) = locate(partition);
        let mut watch = Self {
            awaited: None,
            token: Token(0),
            polls: 0,
            looked_at: Instant::now(),
            trusted_for: FIRST_TRUST,
            is_blind: false,
            mapping: None,
            path,
            offset,
        };
        watch.mapping = watch.map();
        watch
    }

    /// The present token, if the file is mapped. Load it before looking at the files.
    #[inline]
    pub(crate) fn token(&self) -> Option<Token> {
        let (mapping, _) = self.mapping.as_ref()?;
        let token = word_at(mapping, self.offset).load(Ordering::Relaxed);
        // The files are read after this load, and so are no older than its token.
        fence(Ordering::Acquire);
        Some(Token(token))
    }

    /// The half of the token that stands for the manifest, or 0 if the file is not mapped. Load it before the manifest.
    #[inline]
    pub(crate) fn manifest_token(&self) -> u32 {
        self.token().map_or(0, |token| (token.0 >> 32) as u32)
    }

    /// Notes that a look which began at `token` has found nothing.
    pub(crate) fn found_nothing(&mut self, awaited: Awaited, token: Option<Token>) {
        let identity = self.path.metadata().ok().map(|file| Identity::of(&file));
        match token.filter(|_| identity == self.mapping.as_ref().map(|mapping| mapping.1)) {
            Some(token) => {
                self.awaited = Some(awaited);
                self.trusted_for = match std::mem::replace(&mut self.token, token) == token {
                    true => LONGEST_TRUST.min(2 * self.trusted_for),
                    false => FIRST_TRUST,
                };
                self.polls = 0;
            }
            None => self.mapping = identity.and_then(|_| self.map()),
        }
        self.is_blind = self.mapping.is_none();
        self.looked_at = Instant::now();
    }

    fn map(&self) -> Option<(MmapRaw, Identity)> {
        let (mapping, identity) = map(&File::open(&self.path).ok()?)?;
        // A page that stays in memory is never read again from a disk that may have failed.
        let _ = mapping.lock();
        Some((mapping, identity))
    }

    /// Whether another look would find nothing of `awaited` either.
    #[inline(always)]
    pub(crate) fn is_in_vain(&mut self, awaited: Awaited) -> bool {
        if self.awaited != Some(awaited) {
            return false;
        }
        self.polls = self.polls.wrapping_add(1);
        let is_due = self.polls.is_multiple_of(POLLS_PER_CLOCK_READING)
            || self.polls & self.polls.wrapping_sub(1) == 0;
        let is_trusted = !is_due || self.is_recent();
        if !is_trusted || self.token() != Some(self.token) {
            self.reset();
        }
        self.awaited.is_some()
    }

    #[cold]
    fn is_recent(&self) -> bool {
        self.looked_at.elapsed() < self.trusted_for
    }

    /// Whether the last look found nothing, and it is not yet known to be time for another.
    #[inline]
    pub(crate) fn is_waiting(&self) -> bool {
        self.awaited.is_some() || self.is_blind
    }

    /// Whether a reader that [is waiting](Self::is_waiting) should look again. Its next poll then does.
    pub(crate) fn calls_for_a_look(&mut self) -> bool {
        if self.token().is_some_and(|token| token != self.token) || Instant::now() >= self.due() {
            self.reset();
        }
        !self.is_waiting()
    }

    /// Has `alarm` go off when a reader that [is waiting](Self::is_waiting) should look again.
    pub(crate) fn arm(&self, alarm: &mut Alarm) {
        if let Some((mapping, _)) = &self.mapping {
            alarm.expect(word_at(mapping, self.offset), self.token.0 as u32);
        }
        alarm.at(self.due());
    }

    fn due(&self) -> Instant {
        self.looked_at + if self.is_blind { POLL_INTERVAL } else { self.trusted_for }
    }

    /// Has the next poll look at the files.
    #[inline]
    pub(crate) fn reset(&mut self) {
        self.awaited = None;
        self.is_blind = false;
    }
}
