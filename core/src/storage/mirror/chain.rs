//! The lock-free protocol by which a version finds its page of one leaf. It never follows a page's pointer.
//!
//! One thread [replaces](Head::replace) pages and [removes](Head::remove) records. Any number
//! [look up](Head::page_in) the page of a version that they hold, whose record is never reused meanwhile.
//! A reader takes the head's page unless that is newer than its version, and otherwise walks the chain.
//!
//! On its way a reader passes the records of newer pages, which nothing keeps from being reused under
//! it. So a record is a seqlock, and says which leaf it is of and which versions have its page. A reader
//! takes only one that names its own leaf and version. If it has strayed, it starts again.
#![allow(unsafe_code, reason = "records are shared between threads without reference counts")]

use std::ptr::{self, NonNull};

use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicPtr, AtomicU64, fence, paired, spin_loop};

/// A leaf's newest page, and the start of its chain.
///
/// The writer stores `older`, `born` and `page` in that order, and a reader loads them in the opposite
/// one. So whoever sees a new page sees that it is new, and then finds the record of the one before.
#[derive(Debug, Default)]
#[repr(C)]
pub(super) struct Head {
    page: AtomicPtr<u64>,
    born: AtomicU64,
    older: AtomicRecordRef,
}

/// A page that has been replaced, which the versions from `born` on and before `died` have, or a free page.
#[derive(Debug, Default)]
#[repr(C)]
pub(super) struct Record {
    /// The seqlock's count, which guards the four fields below. It is 0 while they are rewritten, and
    /// higher after each time.
    died: AtomicU64,
    born: AtomicU64,
    leaf: AtomicU64,
    page: AtomicPtr<u64>,
    older: AtomicRecordRef,
    /// The next in its [`List`]. Only the writer looks at it.
    next: AtomicRecordRef,
}

/// A reference to a record, without its lifetime.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct RecordRef(NonNull<Record>);

// SAFETY: the pointer leads to atomics, which any thread may use.
unsafe impl Send for RecordRef {}
// SAFETY: as for `Send`.
unsafe impl Sync for RecordRef {}

impl RecordRef {
    /// Gives a new record its free page.
    ///
    /// # Safety
    /// The record stays where it is for as long as this reference, or any head or list that is given
    /// it, is used.
    pub(super) unsafe fn new(record: &Record, page: *mut u64) -> Self {
        // Relaxed: no chain leads to the record yet.
        record.page.store(page, Relaxed);
        Self(record.into())
    }

    #[inline(always)]
    fn get(&self) -> &Record {
        // SAFETY: whoever called `new` keeps the record in place, and it is all atomics.
        unsafe { self.0.as_ref() }
    }

    /// For the writer, which stored it, so the load is relaxed.
    #[inline(always)]
    pub(super) fn page(self) -> *mut u64 {
        self.get().page.load(Relaxed)
    }

    /// The first version that has the page. For the writer, which stored it, so the load is relaxed.
    #[inline(always)]
    pub(super) fn born(self) -> u64 {
        self.get().born.load(Relaxed)
    }
}

#[derive(Debug, Default)]
#[repr(transparent)]
struct AtomicRecordRef(AtomicPtr<Record>);

impl AtomicRecordRef {
    #[inline(always)]
    fn load(&self) -> Option<RecordRef> {
        // The record is as it was when this was stored, or later.
        NonNull::new(self.0.load(paired("record", Acquire))).map(RecordRef)
    }

    #[inline(always)]
    fn store(&self, record: Option<RecordRef>) {
        let record = record.map_or(ptr::null_mut(), |record| record.0.as_ptr());
        // Whoever loads this sees the record as it is now, or later.
        self.0.store(record, paired("record", Release));
    }
}

/// A stack of records that only the writer sees. A record is in one at a time.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct List(Option<RecordRef>);

impl List {
    #[inline(always)]
    pub(super) fn push(&mut self, record: RecordRef) {
        record.get().next.store(self.0.replace(record));
    }

    #[inline(always)]
    pub(super) fn pop(&mut self) -> Option<RecordRef> {
        let next = self.0?.get().next.load();
        std::mem::replace(&mut self.0, next)
    }
}

impl Head {
    /// Sets the page of version 0, before any other thread has the head. So the store is relaxed.
    pub(super) fn start_with(&self, page: *mut u64) {
        self.page.store(page, Relaxed);
    }

    /// The page that `version` has of this head's `leaf`.
    #[inline]
    pub(super) fn page_in(&self, leaf: usize, version: u64) -> *const u64 {
        // The two orderings are explained at `Head`.
        let page = self.page.load(paired("page", Acquire));
        let born = self.born.load(paired("born", Acquire));
        if born <= version { page } else { self.replaced_page(leaf, version) }
    }

    #[inline(never)]
    fn replaced_page(&self, leaf: usize, version: u64) -> *const u64 {
        loop {
            let mut next = self.older.load();
            let mut newer = u64::MAX;
            while let Some(record) = next {
                let record = record.get();
                // The fields that are loaded next are no older than this count, so they are relaxed.
                let died = record.died.load(paired("died", Acquire));
                let born = record.born.load(Relaxed);
                let page = record.page.load(Relaxed);
                let is_in_chain = record.leaf.load(Relaxed) == leaf as u64 && born < newer;
                // If any field came from a rewrite, the count that is loaded next shows that.
                fence(paired("rewrite", Acquire));
                let is_whole = record.died.load(Relaxed) == died;
                if is_whole && is_in_chain && (born..died).contains(&version) {
                    return page;
                }
                next = record.older.load().filter(|_| is_in_chain && born > version);
                newer = born;
            }
            spin_loop();
        }
    }

    /// Gives `version` and later ones the `page` of the `free` record, and puts that record in the chain
    /// with the page that this replaces.
    #[inline(always)]
    pub(super) fn replace(&self, leaf: usize, free: RecordRef, page: *mut u64, version: u64) {
        let record = free.get();
        // Relaxed: the fence orders this mark, and the next store of it orders the fields.
        record.died.store(0, Relaxed);
        // Whoever sees a new field then sees that the count has changed.
        fence(paired("rewrite", Release));
        // Relaxed: this thread stored the head's fields.
        record.born.store(self.born.load(Relaxed), Relaxed);
        record.leaf.store(leaf as u64, Relaxed);
        record.page.store(self.page.load(Relaxed), Relaxed);
        record.older.store(self.older.load());
        // Whoever sees this count then sees all of the fields.
        record.died.store(version, paired("died", Release));
        // The three orderings are explained at `Head`.
        self.older.store(Some(free));
        self.born.store(version, paired("born", Release));
        self.page.store(page, paired("page", Release));
    }

    /// Takes a record out of its chain. It still leads to the older ones, for readers that are on it.
    pub(super) fn remove(heads: &[Self], removed: RecordRef) {
        // Relaxed: this thread stored it.
        let head = &heads[removed.get().leaf.load(Relaxed) as usize];
        let older = removed.get().older.load();
        if head.older.load() == Some(removed) {
            return head.older.store(older);
        }
        let mut chain = std::iter::successors(head.older.load(), |newer| newer.get().older.load());
        let newer = chain.find(|newer| newer.get().older.load() == Some(removed));
        newer.expect("a retired record is in its chain").get().older.store(older);
    }
}
