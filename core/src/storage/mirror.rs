//! Immutable versions of a column, as copy-on-write pages from a recycled pool.
//!
//! The column is cut into *leaves* of one cache line, or of one cell if that is longer. One table, which
//! all versions share, has a *head* for each leaf: its newest page, and the version that it was *born* in.
//! Pages that have been replaced hang from the head in a chain of *records*, newest first. So a freeze
//! touches a head and a page for each leaf that changed and nothing else, however long the column is.
//!
//! - **Who writes.** One thread owns the [`Mirror`]. It writes a page only between taking it from the
//!   free list and the end of that `freeze`, when no [`Version`] is new enough for it.
//! - **Who reads.** Any thread with an `Arc<Version>`, for as long as it likes. It takes the head's page
//!   unless that is newer than its version, and then walks the chain.
//! - **Reclaiming.** A record goes on the *retired* list of the newest version that has its page. Once only
//!   the mirror holds that version, each record on its list moves to the list of the next older version
//!   if the page was already in that one, and otherwise leaves its chain and is free, with its page. So
//!   a version that is held for minutes keeps its own pages and no others. `Arc::get_mut` acquires
//!   the release of the last other holder's drop, so every read of a page happens before its reuse.
//! - **Collisions.** A reader walks over the records of newer pages, which nothing keeps from being reused
//!   under it. So a record is a seqlock, and says which leaf it is of and which versions have its page.
//!   A reader takes only one that names its own leaf and version. If it has strayed, it starts again.
#![allow(unsafe_code, reason = "pages are shared between versions without reference counts")]

use std::ptr::{self, NonNull};
use std::slice;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64, fence};
use std::sync::{Arc, Mutex, PoisonError};

use deltabus_support::prefetch;

use super::buffer::Buffer;
use super::dirty::LINE_WORDS;

/// The pool grows by a sixteenth of the column, and by this much.
const SPARE_WORDS: usize = 1 << 11;
/// How many leaves ahead a freeze fetches memory.
const LEAVES_AHEAD: usize = 24;

/// A leaf holds two to this power of cells. A stride below a line is a power of two.
#[inline(always)]
fn leaf_bits(stride: usize) -> u32 {
    LINE_WORDS.ilog2().saturating_sub(stride.trailing_zeros())
}

/// A mirror stores `older`, `born` and `page` in that order, and a reader loads them in the opposite one,
/// each with release and acquire. So whoever sees a new page sees that it is new, and then finds the
/// record of the one before.
#[repr(C)]
struct Head {
    page: AtomicPtr<u64>,
    born: AtomicU64,
    older: Link,
}

/// A page that has been replaced. The versions from `born` on and before `died` have it.
#[repr(C)]
struct Record {
    /// It is 0 while the record is rewritten, and higher after each time. So it guards the four fields
    /// below as a seqlock's count does, and they are relaxed.
    died: AtomicU64,
    born: AtomicU64,
    leaf: AtomicU64,
    page: AtomicPtr<u64>,
    older: Link,
    /// The next on the free or retired list. Only the mirror looks at it.
    next: Link,
}

/// Points to a record in the arena.
#[derive(Clone, Copy, Debug, PartialEq)]
struct RecordRef(NonNull<Record>);

// SAFETY: the pointer leads to atomics, which any thread may use.
unsafe impl Send for RecordRef {}
// SAFETY: as for `Send`.
unsafe impl Sync for RecordRef {}

impl std::ops::Deref for RecordRef {
    type Target = Record;

    #[inline(always)]
    fn deref(&self) -> &Record {
        // SAFETY: only a mirror and its versions have records, and each keeps the arena in place. A
        // record is all atomics, and starts as zeros.
        unsafe { self.0.as_ref() }
    }
}

#[repr(transparent)]
struct Link(AtomicPtr<Record>);

impl Link {
    #[inline(always)]
    fn get(&self) -> Option<RecordRef> {
        // Pairs with `set`: the record is as it was when it was linked, or later.
        NonNull::new(self.0.load(Acquire)).map(RecordRef)
    }

    #[inline(always)]
    fn set(&self, record: Option<RecordRef>) {
        // Pairs with `get`: whoever follows the link sees the record as it is now, or later.
        self.0.store(record.map_or(ptr::null_mut(), |record| record.0.as_ptr()), Release);
    }
}

/// What a mirror and its versions share.
#[derive(Debug)]
struct Arena {
    cells: usize,
    stride: usize,
    heads: Buffer,
    leaves: usize,
    /// The memory of all pages and records. The lock is taken only to add more.
    buffers: Mutex<Vec<Buffer>>,
}

impl Arena {
    #[inline(always)]
    fn heads(&self) -> &[Head] {
        // SAFETY: the buffer has zeroed words for each leaf's head, and is never viewed as anything else.
        unsafe { slice::from_raw_parts(self.heads.start().as_ptr().cast(), self.leaves) }
    }

    /// Zeroed memory that stays in place for as long as the arena lives.
    fn allocate(&self, words: usize) -> NonNull<u64> {
        let mut buffers = self.buffers.lock().unwrap_or_else(PoisonError::into_inner);
        buffers.push_mut(allocate(words)).start()
    }
}

fn allocate(words: usize) -> Buffer {
    Buffer::try_new(words).unwrap_or_else(|| super::out_of_memory())
}

/// The column at one moment.
#[derive(Debug)]
pub(crate) struct Version {
    number: u64,
    arena: Arc<Arena>,
}

impl Version {
    #[inline]
    pub(super) fn stride(&self) -> usize {
        self.arena.stride
    }

    #[inline]
    pub(super) fn cell(&self, cell: u32) -> &[u64] {
        let Arena { cells, stride, .. } = *self.arena;
        assert!((cell as usize) < cells);
        let (cell, leaf_bits) = (cell as usize, leaf_bits(stride));
        let page = self.page(cell >> leaf_bits);
        // SAFETY: the page is this version's own, so it is not reused while `self` lives, and it
        // has room for `1 << leaf_bits` cells.
        unsafe { slice::from_raw_parts(page.add(cell % (1 << leaf_bits) * stride), stride) }
    }

    #[inline]
    fn page(&self, leaf: usize) -> *const u64 {
        let head = &self.arena.heads()[leaf];
        // See `Head`.
        let page = head.page.load(Acquire);
        if head.born.load(Acquire) <= self.number { page } else { self.replaced_page(leaf) }
    }

    #[inline(never)]
    fn replaced_page(&self, leaf: usize) -> *const u64 {
        loop {
            let (mut next, mut newer) = (self.arena.heads()[leaf].older.get(), u64::MAX);
            while let Some(record) = next {
                // Pairs with the last store in `copy_leaf`: the fields are no older than this.
                let died = record.died.load(Acquire);
                let (born, page) = (record.born.load(Relaxed), record.page.load(Relaxed));
                let is_in_chain = record.leaf.load(Relaxed) == leaf as u64 && born < newer;
                // Pairs with the fence there: if a field came from a rewrite, the next load shows that.
                fence(Acquire);
                let is_whole = record.died.load(Relaxed) == died;
                if is_whole && is_in_chain && (born..died).contains(&self.number) {
                    return page;
                }
                next = record.older.get().filter(|_| is_in_chain && born > self.number);
                newer = born;
            }
        }
    }
}

#[derive(Debug)]
struct Generation {
    version: Arc<Version>,
    retired: Option<RecordRef>,
}

#[derive(Debug)]
pub(super) struct Mirror {
    arena: Arc<Arena>,
    /// The versions that may be held, oldest first. The last is the present one.
    generations: Vec<Generation>,
    /// Allocations of versions that nobody holds.
    spare: Vec<Arc<Version>>,
    free: Option<RecordRef>,
    free_count: usize,
    leaf_words: usize,
}

#[inline(always)]
fn push(list: &mut Option<RecordRef>, record: RecordRef) {
    record.next.set(list.replace(record));
}

#[inline(always)]
fn pop(list: &mut Option<RecordRef>) -> Option<RecordRef> {
    std::mem::replace(list, (*list)?.next.get())
}

impl Mirror {
    /// A mirror whose first version equals `column`.
    pub(super) fn new(column: &[u64], stride: usize) -> Self {
        assert!(stride.is_power_of_two() || stride.is_multiple_of(LINE_WORDS));
        let leaf_words = stride << leaf_bits(stride);
        let leaves = column.len().div_ceil(leaf_words);
        let heads = allocate(leaves * size_of::<Head>() / 8);
        let cells = column.len() / stride;
        let arena = Arc::new(Arena { cells, stride, heads, leaves, buffers: Mutex::default() });
        let pages = arena.allocate(leaves * leaf_words).as_ptr();
        // SAFETY: the pages are new, and at least as long as the column.
        unsafe { pages.copy_from_nonoverlapping(column.as_ptr(), column.len()) }
        for (leaf, head) in arena.heads().iter().enumerate() {
            // Relaxed: nobody else has the arena yet.
            head.page.store(pages.wrapping_add(leaf * leaf_words), Relaxed);
        }
        let mut generations = Vec::with_capacity(16);
        let version = Arc::new(Version { number: 0, arena: Arc::clone(&arena) });
        generations.push(Generation { version, retired: None });
        let mut mirror = Self {
            arena,
            generations,
            spare: Vec::with_capacity(16),
            free: None,
            free_count: 0,
            leaf_words,
        };
        mirror.add_pages();
        mirror
    }

    /// The version that equals `column`. The leaves that start at the `dirty` lines, each named once, are
    /// all that have changed since the last.
    #[inline]
    pub(super) fn freeze(&mut self, column: &[u64], dirty: &[u32]) -> Arc<Version> {
        if !dirty.is_empty() {
            self.add_version(column, dirty);
        }
        Arc::clone(&self.present().version)
    }

    fn present(&mut self) -> &mut Generation {
        self.generations.last_mut().expect("the present version is never dropped")
    }

    fn add_version(&mut self, column: &[u64], dirty: &[u32]) {
        self.reclaim();
        let number = self.present().version.number + 1;
        // With a length that is a constant, a copy is a few moves.
        match self.leaf_words {
            LINE_WORDS => self.copy_dirty(column, dirty, LINE_WORDS, number),
            words => self.copy_dirty(column, dirty, words, number),
        }
        let new = || Arc::new(Version { number, arena: Arc::clone(&self.arena) });
        let mut version = self.spare.pop().unwrap_or_else(new);
        Arc::get_mut(&mut version).expect("nobody else holds a spare").number = number;
        self.generations.push(Generation { version, retired: None });
    }

    #[inline(always)]
    fn copy_dirty(&mut self, column: &[u64], dirty: &[u32], leaf_words: usize, number: u64) {
        while self.free_count < dirty.len() {
            self.add_pages();
        }
        let heads = self.arena.heads();
        let leaves = dirty.iter().map(|&line| line as usize * LINE_WORDS / leaf_words);
        let (mut free, mut retired) = (self.free, None);
        let (mut leaves_ahead, mut free_ahead) = (leaves.clone(), free);
        let mut fetch_next = || {
            let Some(leaf) = leaves_ahead.next() else { return };
            let head = heads.as_ptr().wrapping_add(leaf).cast::<u8>();
            prefetch::write(head);
            prefetch::write(head.wrapping_add(size_of::<Head>() - 1));
            prefetch::read(column.as_ptr().wrapping_add(leaf * leaf_words));
            // Relaxed: this thread stored it.
            pop(&mut free_ahead).inspect(|record| prefetch::write(record.page.load(Relaxed)));
        };
        (0..LEAVES_AHEAD).for_each(|_| fetch_next());
        for leaf in leaves {
            fetch_next();
            let record = pop(&mut free).expect("they were counted");
            copy_leaf(&heads[leaf], record, column, (leaf, leaf_words), number);
            push(&mut retired, record);
        }
        (self.free, self.free_count) = (free, self.free_count - dirty.len());
        self.present().retired = retired;
    }

    /// Drops the versions that nobody holds, and frees the pages that only they had.
    fn reclaim(&mut self) {
        let mut index = 0;
        while index + 1 < self.generations.len() {
            if Arc::get_mut(&mut self.generations[index].version).is_none() {
                index += 1;
                continue;
            }
            let Generation { version, mut retired } = self.generations.remove(index);
            self.spare.push(version);
            while let Some(record) = pop(&mut retired) {
                match self.generations[..index].last_mut() {
                    // Relaxed: this thread stored it.
                    Some(older) if record.born.load(Relaxed) <= older.version.number => {
                        push(&mut older.retired, record);
                        continue;
                    }
                    Some(_) => unlink(self.arena.heads(), record),
                    // No version is old enough to walk this far down the chain.
                    None => {}
                }
                push(&mut self.free, record);
                self.free_count += 1;
            }
        }
    }

    #[cold]
    fn add_pages(&mut self) {
        let count = self.arena.leaves / 16 + SPARE_WORDS.div_ceil(self.leaf_words);
        let pages = self.arena.allocate(count * self.leaf_words).as_ptr();
        let records = self.arena.allocate(count * size_of::<Record>() / 8).cast::<Record>();
        for index in (0..count).rev() {
            // SAFETY: the record lies in the memory that was just allocated.
            let record = RecordRef(unsafe { records.add(index) });
            // Relaxed: no link leads to the record yet.
            record.page.store(pages.wrapping_add(index * self.leaf_words), Relaxed);
            push(&mut self.free, record);
        }
        self.free_count += count;
    }
}

/// Copies a leaf to the page of a free record, and gives the record the page that this replaces.
#[inline(always)]
fn copy_leaf(
    head: &Head,
    record: RecordRef,
    column: &[u64],
    (leaf, leaf_words): (usize, usize),
    number: u64,
) {
    // Relaxed, as are the loads of the head: this thread stored them.
    let page = record.page.load(Relaxed);
    let rest = &column[leaf * leaf_words..];
    // SAFETY: no version reads a free page, which has room for a leaf. The last leaf may be short.
    unsafe {
        match rest.get(..leaf_words) {
            Some(words) => page.copy_from_nonoverlapping(words.as_ptr(), leaf_words),
            None => page.copy_from_nonoverlapping(rest.as_ptr(), rest.len()),
        }
    }
    record.died.store(0, Relaxed);
    // Pairs with the fence in `replaced_page`: whoever sees a new field sees that `died` has changed.
    fence(Release);
    record.born.store(head.born.load(Relaxed), Relaxed);
    record.leaf.store(leaf as u64, Relaxed);
    record.page.store(head.page.load(Relaxed), Relaxed);
    record.older.set(head.older.get());
    // Pairs with the first load there.
    record.died.store(number, Release);
    // See `Head`.
    head.older.set(Some(record));
    head.born.store(number, Release);
    head.page.store(page, Release);
}

/// Takes a record out of the middle of its chain. Its own link stays, for readers that are on it.
fn unlink(heads: &[Head], record: RecordRef) {
    // Relaxed: this thread stored it.
    let head = &heads[record.leaf.load(Relaxed) as usize];
    let mut chain = std::iter::successors(head.older.get(), |newer| newer.older.get());
    if head.older.get() == Some(record) {
        return head.older.set(record.older.get());
    }
    let newer = chain.find(|newer| newer.older.get() == Some(record));
    newer.expect("a retired record is in its chain").older.set(record.older.get());
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::sync::mpsc;
    use std::thread;

    use super::*;

    fn words(version: &Version) -> Vec<u64> {
        (0..version.arena.cells as u32).flat_map(|cell| version.cell(cell)).copied().collect()
    }

    #[test]
    fn versions_stay_as_they_were_whatever_is_held_and_dropped() {
        let mut random = fastrand::Rng::with_seed(1);
        for (cells, stride) in [(1, 1), (65, 1), (5_000, 1), (700, 8), (130, 24), (70, 104)] {
            let mut column = vec![0; cells * stride];
            let mut mirror = Mirror::new(&column, stride);
            let mut held = Vec::new();
            for _ in 0..300 {
                let mut dirty = BTreeSet::new();
                for _ in 0..random.usize(..6) {
                    let word = random.usize(..column.len());
                    dirty.insert((word / stride * stride / LINE_WORDS) as u32);
                    column[word] = random.u64(..);
                }
                held.push((mirror.freeze(&column, &Vec::from_iter(dirty)), column.clone()));
                while held.len() > random.usize(..12) {
                    let (version, expected) = held.remove(random.usize(..held.len()));
                    assert_eq!(words(&version), expected);
                }
            }
            drop(mirror);
            held.iter().for_each(|(version, expected)| assert_eq!(&words(version), expected));
        }
    }

    #[test]
    fn an_old_version_reads_its_own_pages_while_newer_ones_are_reused_under_it() {
        let mut column = Vec::from_iter(0..64);
        let mut mirror = Mirror::new(&column, 1);
        let (versions, received) = mpsc::channel::<(Arc<Version>, Vec<u64>)>();
        let reader = thread::spawn(move || {
            for (version, expected) in received {
                (0..2_000).for_each(|_| assert_eq!(words(&version), expected));
            }
        });
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..2_000_000 {
            let cell = random.usize(..64);
            column[cell] = round;
            let version = mirror.freeze(&column, &[(cell / LINE_WORDS) as u32]);
            if round % 20_000 == 0 {
                versions.send((version, column.clone())).unwrap();
            }
        }
        drop(versions);
        reader.join().unwrap();
    }

    #[test]
    fn a_version_that_is_held_for_long_keeps_only_its_own_pages() {
        let column = vec![0; 16_000];
        let mut mirror = Mirror::new(&column, 1);
        let _held = mirror.freeze(&column, &[]);
        for cell in (0..16_000).cycle().step_by(61).take(50_000) {
            mirror.freeze(&column, &[cell / LINE_WORDS as u32]);
        }
        let words: usize = mirror.arena.buffers.lock().unwrap().iter().map(|b| b.len()).sum();
        assert!(
            words < 3 * column.len() + 3 * SPARE_WORDS,
            "{words} words for two copies and their records"
        );
    }
}
