//! Immutable versions of a column, as copy-on-write trees of pages from a recycled pool.
//!
//! - **Who writes.** One thread owns the [`Mirror`]. It writes a page only between taking it from
//!   the free list and the end of that `freeze`, when no [`Version`] can reach it yet.
//! - **Who reads.** Any thread with an `Arc<Version>`, for as long as it likes.
//! - **Reclaiming.** Pages have no reference counts, which would make every copied node cost 64
//!   atomic operations. Instead a page that is replaced goes on the *retired* list of the newest
//!   version that has it. Once only the mirror holds that version, each page on its list moves to
//!   the list of the next older version if it was already in that one, and is free otherwise. So a
//!   version that is held for minutes keeps its own pages and no others.
//! - **Ordering.** `Arc::get_mut` acquires the release of the last other holder's drop, so every
//!   read of a page happens before its reuse.
#![allow(unsafe_code, reason = "pages are shared between versions without reference counts")]

use std::ptr::NonNull;
use std::slice;
use std::sync::{Arc, Mutex, PoisonError};

use super::buffer::Buffer;

/// An inner page holds this many pointers, and a leaf at least this many words.
const FAN_OUT_BITS: u32 = 6;
const FAN_OUT: usize = 1 << FAN_OUT_BITS;
/// The pool of a small column grows by this much.
const SPARE_WORDS: usize = 1 << 10;
const HEADER_WORDS: usize = size_of::<Header>() / 8;

/// The start of every page. Only the mirror looks at it, and it fills a cache line so that readers
/// of the content are not disturbed.
#[repr(C, align(64))]
struct Header {
    /// The version that the page was written for.
    born: u64,
    /// The next page on the free or retired list.
    next: Option<Page>,
}

/// Points to a page in the arena: a header, then cells or pointers.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
struct Page(NonNull<Header>);

// SAFETY: the pointer is only followed under the rules at the top of this file, which hold for any
// thread.
unsafe impl Send for Page {}
// SAFETY: as for `Send`.
unsafe impl Sync for Page {}

impl Page {
    fn content<T>(self) -> *mut T {
        self.0.as_ptr().wrapping_add(1).cast()
    }

    /// # Safety
    /// The caller is the page's mirror, and holds no other reference to this header.
    unsafe fn header<'a>(self) -> &'a mut Header {
        // SAFETY: pages lie in the mirror's arena, aligned and zeroed, and readers never touch it.
        unsafe { &mut *self.0.as_ptr() }
    }
}

/// Owns the memory of all pages. The lock is taken only to add more.
type Arena = Arc<Mutex<Vec<Buffer>>>;

#[derive(Clone, Copy, Debug)]
struct Shape {
    cells: usize,
    stride: usize,
    /// A leaf holds `1 << leaf_bits` cells.
    leaf_bits: u32,
    /// The levels of inner pages.
    depth: u32,
}

/// The column at one moment.
#[derive(Debug)]
pub(crate) struct Version {
    root: Page,
    shape: Shape,
    _arena: Arena,
}

impl Version {
    #[inline]
    pub(super) fn stride(&self) -> usize {
        self.shape.stride
    }

    #[inline]
    pub(super) fn cell(&self, cell: u32) -> &[u64] {
        let Shape { cells, stride, leaf_bits, depth } = self.shape;
        assert!((cell as usize) < cells);
        let (leaf, mut page) = (cell as usize >> leaf_bits, self.root);
        for level in (0..depth).rev() {
            // SAFETY: the first freeze wrote the path to every leaf, and later ones copy paths
            // whole. This version keeps its pages from being reused and the arena from being freed.
            page = unsafe { *page.content::<Page>().add(branch(leaf, level)) };
        }
        let start = (cell as usize & ((1 << leaf_bits) - 1)) * stride;
        // SAFETY: as above, and a leaf has room for `1 << leaf_bits` cells.
        unsafe { slice::from_raw_parts(page.content::<u64>().add(start), stride) }
    }
}

#[inline]
fn branch(leaf: usize, level: u32) -> usize {
    leaf >> (level * FAN_OUT_BITS) & (FAN_OUT - 1)
}

#[derive(Debug)]
struct Generation {
    version: Arc<Version>,
    number: u64,
    retired: Option<Page>,
}

#[derive(Debug)]
pub(super) struct Mirror {
    shape: Shape,
    /// The leaves written since the last freeze, as a list and as flags.
    dirty: Vec<u32>,
    is_dirty: Vec<bool>,
    root: Option<Page>,
    /// The versions that may be held, oldest first. The last is the present one.
    generations: Vec<Generation>,
    /// Allocations of versions that nobody holds.
    spare: Vec<Arc<Version>>,
    free: Option<Page>,
    arena: Arena,
    page_words: usize,
}

impl Mirror {
    pub(super) fn new(cells: usize, stride: usize) -> Self {
        let leaf_bits = (FAN_OUT / stride).max(1).ilog2();
        let leaves = cells.div_ceil(1 << leaf_bits).max(1);
        let depth = leaves.next_power_of_two().ilog2().div_ceil(FAN_OUT_BITS);
        let mut mirror = Self {
            shape: Shape { cells, stride, leaf_bits, depth },
            dirty: (0..leaves as u32).collect(),
            is_dirty: vec![true; leaves],
            root: None,
            generations: Vec::with_capacity(16),
            spare: Vec::with_capacity(16),
            free: None,
            arena: Arena::default(),
            page_words: HEADER_WORDS
                + (stride << leaf_bits).max(FAN_OUT).next_multiple_of(HEADER_WORDS),
        };
        mirror.add_pages(leaves + leaves / 8 + depth as usize);
        mirror
    }

    /// Notes that a cell is about to be written.
    #[inline]
    pub(super) fn touch(&mut self, cell: u32) {
        let leaf = cell >> self.shape.leaf_bits;
        if !std::mem::replace(&mut self.is_dirty[leaf as usize], true) {
            self.dirty.push(leaf);
        }
    }

    /// The version that equals `column`, all of whose writes have been noted.
    pub(super) fn freeze(&mut self, column: &[u64]) -> Arc<Version> {
        if !self.dirty.is_empty() {
            self.reclaim();
            let number = self.generations.last().map_or(0, |present| present.number) + 1;
            while let Some(leaf) = self.dirty.pop() {
                self.is_dirty[leaf as usize] = false;
                self.copy_leaf(leaf as usize, column, number);
            }
            let root = self.root.expect("a leaf was copied");
            let mut version = self.spare.pop().unwrap_or_else(|| {
                Arc::new(Version { root, shape: self.shape, _arena: Arc::clone(&self.arena) })
            });
            Arc::get_mut(&mut version).expect("nobody else holds a spare").root = root;
            self.generations.push(Generation { version, number, retired: None });
        }
        Arc::clone(&self.generations.last().expect("a new mirror is dirty").version)
    }

    fn copy_leaf(&mut self, leaf: usize, column: &[u64], number: u64) {
        let mut page = self.writable(self.root, self.shape.depth > 0, number);
        self.root = Some(page);
        for level in (0..self.shape.depth).rev() {
            let link = page.content::<Option<Page>>().wrapping_add(branch(leaf, level));
            // SAFETY: the link lies in an inner page of the version under way, which nobody reads.
            unsafe {
                page = self.writable(*link, level > 0, number);
                *link = Some(page);
            }
        }
        let leaf_words = self.shape.stride << self.shape.leaf_bits;
        let words = column.chunks(leaf_words).nth(leaf).unwrap_or_default();
        // SAFETY: the leaf is of the version under way too, and has room for `leaf_words`.
        unsafe { page.content::<u64>().copy_from_nonoverlapping(words.as_ptr(), words.len()) }
    }

    /// A page of the version under way to stand for `old`. An inner one has the same links.
    fn writable(&mut self, old: Option<Page>, inner: bool, number: u64) -> Page {
        // SAFETY: this is the mirror, and the reference ends here.
        if let Some(old) = old.filter(|old| unsafe { old.header() }.born == number) {
            return old;
        }
        if self.free.is_none() {
            self.add_pages(self.is_dirty.len() / 8 + SPARE_WORDS.div_ceil(self.page_words));
        }
        let page = self.free.expect("pages were just added");
        // SAFETY: this is the mirror. No version reaches a free page, so it may be written; `old`
        // is another page, whose content nobody writes. Both have room for `FAN_OUT` links.
        unsafe {
            self.free = std::mem::replace(page.header(), Header { born: number, next: None }).next;
            let links = page.content::<Option<Page>>();
            match old {
                Some(old) if inner => links.copy_from_nonoverlapping(old.content(), FAN_OUT),
                None if inner => links.write_bytes(0, FAN_OUT),
                _ => {}
            }
            if let Some(old) = old {
                let present = self.generations.last_mut().expect("an older page has a version");
                old.header().next = present.retired.replace(old);
            }
        }
        page
    }

    /// Drops the versions that nobody holds, and frees the pages that only they had.
    fn reclaim(&mut self) {
        for index in (0..self.generations.len().saturating_sub(1)).rev() {
            if Arc::get_mut(&mut self.generations[index].version).is_none() {
                continue;
            }
            let Generation { version, mut retired, .. } = self.generations.remove(index);
            self.spare.push(version);
            while let Some(page) = retired {
                // SAFETY: this is the mirror, and a page is on one list, once.
                let header = unsafe { page.header() };
                let list = match self.generations[..index].last_mut() {
                    Some(older) if header.born <= older.number => &mut older.retired,
                    _ => &mut self.free,
                };
                retired = std::mem::replace(&mut header.next, list.replace(page));
            }
        }
    }

    fn add_pages(&mut self, pages: usize) {
        let buffer =
            Buffer::try_new(pages * self.page_words).unwrap_or_else(|| super::out_of_memory());
        for index in (0..pages).rev() {
            // SAFETY: the page lies in the new buffer, which is aligned to a cache line as
            // `page_words` is, and which the arena keeps in place for as long as any version.
            unsafe {
                let page = Page(buffer.start().add(index * self.page_words).cast());
                page.header().next = self.free.replace(page);
            }
        }
        self.arena.lock().unwrap_or_else(PoisonError::into_inner).push(buffer);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(version: &Version) -> Vec<u64> {
        (0..version.shape.cells as u32).flat_map(|cell| version.cell(cell)).copied().collect()
    }

    fn pages(mirror: &Mirror) -> usize {
        mirror.arena.lock().unwrap().iter().map(|buffer| buffer.len() / mirror.page_words).sum()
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
    fn a_version_that_is_held_for_long_keeps_only_its_own_pages() {
        let (mut mirror, column) = (Mirror::new(64_000, 1), vec![0; 64_000]);
        let _held = mirror.freeze(&column);
        for cell in (0..64_000).cycle().step_by(61).take(50_000) {
            mirror.touch(cell);
            mirror.freeze(&column);
        }
        assert!(pages(&mirror) < 2_300, "{} pages for two copies of 1,000", pages(&mirror));
    }
}
