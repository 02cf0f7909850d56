//! The writer's side of a mirror: copies changed leaves to free pages, and frees those that no version has.
#![allow(unsafe_code, reason = "pages are shared between versions without reference counts")]

use std::sync::{Arc, Mutex, PoisonError};

use deltabus_support::prefetch;

use super::chain::{Head, List, RecordRef};
use super::version::{Arena, Version, leaf_bits};
use crate::storage::buffer::{Buffer, LINE_WORDS};
use crate::sync::SPARE_WORDS;

/// How many leaves ahead a freeze fetches memory.
const LEAVES_AHEAD: usize = 24;

#[derive(Debug)]
struct Generation {
    version: Arc<Version>,
    retired: List,
}

#[derive(Debug)]
pub(crate) struct Mirror {
    pub(super) arena: Arc<Arena>,
    /// The versions that may be held, oldest first. The last is the present one.
    generations: Vec<Generation>,
    /// Allocations of versions that nobody holds.
    spare: Vec<Arc<Version>>,
    free: List,
    free_count: usize,
    leaf_words: usize,
}

impl Mirror {
    /// A mirror whose first version equals `column`.
    pub(crate) fn new(column: &[u64], stride: usize) -> Self {
        assert!(stride.is_power_of_two() || stride.is_multiple_of(LINE_WORDS));
        let leaf_words = stride << leaf_bits(stride);
        let leaves = column.len().div_ceil(leaf_words);
        let heads = Buffer::new(leaves);
        let cells = column.len() / stride;
        let arena = Arc::new(Arena {
            cells,
            stride,
            heads,
            pages: Mutex::default(),
            records: Mutex::default(),
        });
        let pages = allocate_pages(&arena, leaves * leaf_words);
        // SAFETY: the pages are new, and at least as long as the column.
        unsafe { pages.copy_from_nonoverlapping(column.as_ptr(), column.len()) }
        for (leaf, head) in arena.heads.iter().enumerate() {
            head.start_with(pages.wrapping_add(leaf * leaf_words));
        }
        let mut generations = Vec::with_capacity(16);
        let version = Arc::new(Version { number: 0, arena: Arc::clone(&arena) });
        generations.push(Generation { version, retired: List::default() });
        let mut mirror = Self {
            arena,
            generations,
            spare: Vec::with_capacity(16),
            free: List::default(),
            free_count: 0,
            leaf_words,
        };
        mirror.add_pages();
        mirror
    }

    /// The version that equals `column`. The leaves that start at the `dirty` lines, each named once, are
    /// all that have changed since the last.
    #[inline]
    pub(crate) fn freeze(&mut self, column: &[u64], dirty: &[u32]) -> Arc<Version> {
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
        self.generations.push(Generation { version, retired: List::default() });
    }

    #[inline(always)]
    fn copy_dirty(&mut self, column: &[u64], dirty: &[u32], leaf_words: usize, number: u64) {
        while self.free_count < dirty.len() {
            self.add_pages();
        }
        let heads = &*self.arena.heads;
        let leaves = dirty.iter().map(|&line| line as usize * LINE_WORDS / leaf_words);
        let mut free = self.free;
        let mut retired = List::default();
        let mut leaves_ahead = leaves.clone();
        let mut free_ahead = free;
        let mut fetch_next = || {
            let Some(leaf) = leaves_ahead.next() else { return };
            let head = heads.as_ptr().wrapping_add(leaf).cast::<u8>();
            prefetch::write(head);
            prefetch::write(head.wrapping_add(size_of::<Head>() - 1));
            prefetch::read(column.as_ptr().wrapping_add(leaf * leaf_words));
            free_ahead.pop().inspect(|record| prefetch::write(record.page()));
        };
        (0..LEAVES_AHEAD).for_each(|_| fetch_next());
        for leaf in leaves {
            fetch_next();
            let record = free.pop().expect("they were counted");
            let page = record.page();
            let rest = &column[leaf * leaf_words..];
            // SAFETY: no version reads a free page, and it holds a whole leaf. The last leaf may be short.
            unsafe {
                match rest.get(..leaf_words) {
                    Some(words) => page.copy_from_nonoverlapping(words.as_ptr(), leaf_words),
                    None => page.copy_from_nonoverlapping(rest.as_ptr(), rest.len()),
                }
            }
            heads[leaf].replace(leaf, record, page, number);
            retired.push(record);
        }
        self.free = free;
        self.free_count -= dirty.len();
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
            while let Some(record) = retired.pop() {
                match self.generations[..index].last_mut() {
                    Some(older) if record.born() <= older.version.number => {
                        older.retired.push(record);
                        continue;
                    }
                    Some(_) => Head::remove(&self.arena.heads, record),
                    // No version is old enough to walk this far down the chain.
                    None => {}
                }
                self.free.push(record);
                self.free_count += 1;
            }
        }
    }

    #[cold]
    fn add_pages(&mut self) {
        let count = self.arena.heads.len() / 16 + SPARE_WORDS.div_ceil(self.leaf_words);
        let pages = allocate_pages(&self.arena, count * self.leaf_words);
        let mut records = self.arena.records.lock().unwrap_or_else(PoisonError::into_inner);
        for (index, record) in records.push_mut(Buffer::new(count)).iter().enumerate().rev() {
            let page = pages.wrapping_add(index * self.leaf_words);
            // SAFETY: the arena keeps the record in place. Only its own heads and this mirror's lists
            // are given the reference, and whoever uses those holds the arena.
            self.free.push(unsafe { RecordRef::new(record, page) });
        }
        self.free_count += count;
    }
}

fn allocate_pages(arena: &Arena, words: usize) -> *mut u64 {
    let mut pages = arena.pages.lock().unwrap_or_else(PoisonError::into_inner);
    pages.push_mut(Buffer::new(words)).start().as_ptr()
}
