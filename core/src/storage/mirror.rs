//! Immutable versions of a column, as copy-on-write pages from a recycled pool.
//!
//! The column is cut into small *leaves*. One table, which all versions share, has a chain of pages
//! for each leaf, newest first. A version reads the first page of a chain that is no newer than it
//! is. So a freeze copies the leaves that changed and nothing else, however long the column is.
//!
//! - **Who writes.** One thread owns the [`Mirror`]. It writes a page's content only between taking
//!   it from the free list and the end of that `freeze`, when no [`Version`] is new enough for it.
//! - **Who reads.** Any thread with an `Arc<Version>`, for as long as it likes.
//! - **Reclaiming.** A page that is replaced goes on the *retired* list of the newest version that
//!   has it. Once only the mirror holds that version, each page on its list moves to the list of the
//!   next older version if it was already in that one, and otherwise leaves its chain and is free. So
//!   a version that is held for minutes keeps its own pages and no others. `Arc::get_mut` acquires
//!   the release of the last other holder's drop, so every read of a page happens before its reuse.
//! - **Collisions.** A reader walks over newer pages, which nothing keeps from being reused under it.
//!   A reused page is newer than any version, so the reader never takes it. But it may lead into the
//!   chain of another leaf. The reader finds that out at the page that it would take, and starts again.
#![allow(unsafe_code, reason = "pages are shared between versions without reference counts")]

use std::ptr::{self, NonNull};
use std::slice;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};
use std::sync::{Arc, Mutex, PoisonError};

use deltabus_journal::prefetch;

use super::buffer::Buffer;

/// A leaf has this many words, or one cell if that is longer.
const LEAF_WORDS: usize = 16;
/// The pool of a small column grows by this much.
const SPARE_WORDS: usize = 1 << 11;
const HEADER_WORDS: usize = size_of::<Header>() / 8;
/// The leaves whose memory is fetched together.
const BATCH: usize = 32;

/// The start of every page. A mirror stores `older`, `born` and `leaf` in that order, and a reader
/// loads them in the opposite one, each with release and acquire. So what a reader loads is of the
/// same use of the page as what it loaded before, or of a later one.
#[repr(C)]
struct Header {
    older: Link,
    /// The version that the page was written for.
    born: AtomicU64,
    leaf: AtomicU64,
    /// The next page on the free or retired list. Only the mirror looks at it.
    next: Link,
}

/// Points to a page in the arena: a header, then cells.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Page(NonNull<Header>);

// SAFETY: the pointer is only followed under the rules at the top of this file, which hold for any
// thread.
unsafe impl Send for Page {}
// SAFETY: as for `Send`.
unsafe impl Sync for Page {}

impl Page {
    fn content(self) -> *mut u64 {
        self.0.as_ptr().wrapping_add(1).cast()
    }

    fn header(&self) -> &Header {
        // SAFETY: only a mirror and its versions have pages, and each keeps the arena in place. A
        // header is all atomics, and starts as zeros.
        unsafe { self.0.as_ref() }
    }

    fn born(self) -> u64 {
        // See `Header`.
        self.header().born.load(Acquire)
    }
}

#[repr(transparent)]
struct Link(AtomicPtr<Header>);

impl Link {
    #[inline]
    fn get(&self) -> Option<Page> {
        // Pairs with `set`: the page's header is as it was when it was linked, or later.
        NonNull::new(self.0.load(Acquire)).map(Page)
    }

    #[inline]
    fn set(&self, page: Option<Page>) {
        // Pairs with `get`: whoever follows the link sees the page as it is now, or later.
        self.0.store(page.map_or(ptr::null_mut(), |page| page.0.as_ptr()), Release);
    }
}

/// What a mirror and its versions share.
#[derive(Debug)]
struct Arena {
    cells: usize,
    stride: usize,
    /// A leaf holds `1 << leaf_bits` cells.
    leaf_bits: u32,
    /// A link for each leaf, to its newest page.
    heads: Buffer,
    leaves: usize,
    /// The memory of all pages. The lock is taken only to add more.
    buffers: Mutex<Vec<Buffer>>,
}

impl Arena {
    #[inline]
    fn heads(&self) -> &[Link] {
        // SAFETY: the buffer has a zeroed word for each leaf, and is never viewed as anything else.
        unsafe { slice::from_raw_parts(self.heads.start().as_ptr().cast(), self.leaves) }
    }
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
        let Arena { cells, stride, leaf_bits, .. } = *self.arena;
        assert!((cell as usize) < cells);
        let page = self.page(cell as usize >> leaf_bits);
        let start = (cell as usize & ((1 << leaf_bits) - 1)) * stride;
        // SAFETY: the page is this version's own, so it is not reused while `self` lives, and it
        // has room for `1 << leaf_bits` cells.
        unsafe { slice::from_raw_parts(page.content().add(start), stride) }
    }

    #[inline]
    fn page(&self, leaf: usize) -> Page {
        loop {
            let mut next = self.arena.heads()[leaf].get();
            while let Some(page) = next {
                // See `Header`.
                let is_of_leaf = page.header().leaf.load(Acquire) == leaf as u64;
                next = match page.born() <= self.number {
                    true if is_of_leaf => return page,
                    true => None,
                    false => page.header().older.get(),
                };
            }
        }
    }
}

#[derive(Debug)]
struct Generation {
    version: Arc<Version>,
    retired: Option<Page>,
}

#[derive(Debug)]
pub(super) struct Mirror {
    arena: Arc<Arena>,
    /// The leaves written since the last freeze, as a list and as bits.
    dirty: Vec<u32>,
    is_dirty: Vec<u64>,
    /// The versions that may be held, oldest first. The last is the present one.
    generations: Vec<Generation>,
    /// Allocations of versions that nobody holds.
    spare: Vec<Arc<Version>>,
    free: Option<Page>,
    leaf_words: usize,
}

fn push(list: &mut Option<Page>, page: Page) {
    page.header().next.set(list.replace(page));
}

fn pop(list: &mut Option<Page>) -> Option<Page> {
    std::mem::replace(list, (*list)?.header().next.get())
}

fn allocate(words: usize) -> Buffer {
    Buffer::try_new(words).unwrap_or_else(|| super::out_of_memory())
}

impl Mirror {
    pub(super) fn new(cells: usize, stride: usize) -> Self {
        let leaf_bits = (LEAF_WORDS / stride).max(1).ilog2();
        let leaves = cells.div_ceil(1 << leaf_bits).max(1);
        let (heads, buffers) = (allocate(leaves), Mutex::default());
        let mut mirror = Self {
            arena: Arc::new(Arena { cells, stride, leaf_bits, heads, leaves, buffers }),
            dirty: (0..leaves as u32).collect(),
            is_dirty: vec![u64::MAX; leaves.div_ceil(64)],
            generations: Vec::with_capacity(16),
            spare: Vec::with_capacity(16),
            free: None,
            leaf_words: stride << leaf_bits,
        };
        mirror.add_pages(leaves + leaves / 8);
        mirror
    }

    /// Notes that a cell is about to be written.
    #[inline]
    pub(super) fn touch(&mut self, cell: u32) {
        let leaf = cell >> self.arena.leaf_bits;
        let (bits, bit) = (&mut self.is_dirty[leaf as usize / 64], 1 << (leaf % 64));
        if *bits & bit == 0 {
            *bits |= bit;
            self.dirty.push(leaf);
            prefetch::write(&self.arena.heads()[leaf as usize]);
        }
    }

    /// The version that equals `column`, all of whose writes have been noted.
    pub(super) fn freeze(&mut self, column: &[u64]) -> Arc<Version> {
        if !self.dirty.is_empty() {
            self.reclaim();
            let number = self.generations.last().map_or(0, |present| present.version.number) + 1;
            let mut dirty = std::mem::take(&mut self.dirty);
            for batch in dirty.chunks(BATCH) {
                batch.iter().for_each(|&leaf| self.prefetch(leaf as usize, column));
                batch.iter().for_each(|&leaf| self.copy_leaf(leaf as usize, column, number));
            }
            dirty.drain(..).for_each(|leaf| self.is_dirty[leaf as usize / 64] = 0);
            self.dirty = dirty;
            let new = || Arc::new(Version { number, arena: Arc::clone(&self.arena) });
            let mut version = self.spare.pop().unwrap_or_else(new);
            Arc::get_mut(&mut version).expect("nobody else holds a spare").number = number;
            self.generations.push(Generation { version, retired: None });
        }
        Arc::clone(&self.generations.last().expect("a new mirror is dirty").version)
    }

    /// Fetches a leaf, and the page that it replaces, which a later freeze writes to.
    fn prefetch(&self, leaf: usize, column: &[u64]) {
        let source = column.as_ptr().wrapping_add(leaf * self.leaf_words);
        [0, LEAF_WORDS / 2].into_iter().for_each(|word| prefetch::read(source.wrapping_add(word)));
        if let Some(old) = self.arena.heads()[leaf].get() {
            let start = old.0.as_ptr().cast::<u64>();
            [0, 8, 16].into_iter().for_each(|word| prefetch::write(start.wrapping_add(word)));
        }
    }

    fn copy_leaf(&mut self, leaf: usize, column: &[u64], number: u64) {
        if self.free.is_none() {
            self.add_pages(self.arena.leaves / 8 + SPARE_WORDS.div_ceil(self.leaf_words));
        }
        let page = pop(&mut self.free).expect("pages were just added");
        let start = leaf * self.leaf_words;
        let words = &column[start..column.len().min(start + self.leaf_words)];
        // SAFETY: no version reads the content of a free page, which has room for a leaf.
        unsafe { page.content().copy_from_nonoverlapping(words.as_ptr(), words.len()) }
        let (head, header) = (&self.arena.heads()[leaf], page.header());
        let old = head.get();
        // See `Header`.
        header.older.set(old);
        header.born.store(number, Release);
        header.leaf.store(leaf as u64, Release);
        head.set(Some(page));
        if let Some((old, present)) = old.zip(self.generations.last_mut()) {
            push(&mut present.retired, old);
        }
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
            while let Some(page) = pop(&mut retired) {
                match self.generations[..index].last_mut() {
                    Some(older) if page.born() <= older.version.number => {
                        push(&mut older.retired, page);
                    }
                    Some(_) => {
                        unlink(self.arena.heads(), page);
                        push(&mut self.free, page);
                    }
                    // No version is old enough to walk this far down the chain.
                    None => push(&mut self.free, page),
                }
            }
        }
    }

    fn add_pages(&mut self, pages: usize) {
        let page_words = HEADER_WORDS + self.leaf_words;
        let buffer = allocate(pages * page_words);
        for index in (0..pages).rev() {
            // SAFETY: the page lies in the new buffer, which the arena keeps in place.
            push(&mut self.free, Page(unsafe { buffer.start().add(index * page_words) }.cast()));
        }
        self.arena.buffers.lock().unwrap_or_else(PoisonError::into_inner).push(buffer);
    }
}

/// Takes a page out of the middle of its chain. Its own link stays, for readers that are on it.
fn unlink(heads: &[Link], page: Page) {
    // Relaxed: this thread stored it.
    let head = heads[page.header().leaf.load(Relaxed) as usize].get();
    let mut chain = std::iter::successors(head, |newer| newer.header().older.get());
    let newer = chain.find(|newer| newer.header().older.get() == Some(page));
    newer.expect("a retired page has been replaced").header().older.set(page.header().older.get());
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::thread;

    use super::*;

    fn words(version: &Version) -> Vec<u64> {
        (0..version.arena.cells as u32).flat_map(|cell| version.cell(cell)).copied().collect()
    }

    #[test]
    fn versions_stay_as_they_were_whatever_is_held_and_dropped() {
        let mut random = fastrand::Rng::with_seed(1);
        for (cells, stride) in [(1, 1), (65, 1), (5_000, 1), (700, 8), (130, 24), (70, 100)] {
            let (mut mirror, mut column) = (Mirror::new(cells, stride), vec![0; cells * stride]);
            let mut held = Vec::new();
            for _ in 0..300 {
                for _ in 0..random.usize(..6) {
                    let word = random.usize(..column.len());
                    mirror.touch((word / stride) as u32);
                    column[word] = random.u64(..);
                }
                held.push((mirror.freeze(&column), column.clone()));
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
        let (mut mirror, mut column) = (Mirror::new(64, 1), Vec::from_iter(0..64));
        let (versions, received) = mpsc::channel::<(Arc<Version>, Vec<u64>)>();
        let reader = thread::spawn(move || {
            for (version, expected) in received {
                (0..2_000).for_each(|_| assert_eq!(words(&version), expected));
            }
        });
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..2_000_000 {
            let cell = random.usize(..64);
            mirror.touch(cell as u32);
            column[cell] = round;
            let version = mirror.freeze(&column);
            if round % 20_000 == 0 {
                versions.send((version, column.clone())).unwrap();
            }
        }
        drop(versions);
        reader.join().unwrap();
    }

    #[test]
    fn a_version_that_is_held_for_long_keeps_only_its_own_pages() {
        let (mut mirror, column) = (Mirror::new(16_000, 1), vec![0; 16_000]);
        let _held = mirror.freeze(&column);
        for cell in (0..16_000).cycle().step_by(61).take(50_000) {
            mirror.touch(cell);
            mirror.freeze(&column);
        }
        let words: usize = mirror.arena.buffers.lock().unwrap().iter().map(|b| b.len()).sum();
        let pages = words / (HEADER_WORDS + LEAF_WORDS);
        assert!(pages < 2_300, "{pages} pages for two copies of 1,000");
    }
}
