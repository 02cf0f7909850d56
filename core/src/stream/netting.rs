//! Nets one shard's deltas into at most one change to each key. Its cost follows the deltas, and
//! never the size of the table.
//!
//! Among many keys, a delta meets three cache misses in a row: the index, its net and that one's
//! words. So deltas wait in batches, and each step is fetched for a whole batch at once.

use std::mem::take;

use deltabus_support::prefetch;

use crate::Timestamp;
use crate::row::{Layout, Shape};
use crate::storage::{Index, PREFETCH_BATCH};

/// A block's number and commit time.
#[derive(Clone, Copy, Debug)]
pub(super) struct Commit {
    pub(super) block: u64,
    pub(super) time: Timestamp,
}

/// Where a row lies among the words. It is empty where there is no row.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Span {
    start: usize,
    len: u32,
    /// The words that belong to it, which a later row may reuse.
    capacity: u32,
}

impl Span {
    #[inline]
    pub(super) fn of(self, words: &[u64]) -> &[u64] {
        &words[self.start..][..self.len as usize]
    }

    #[inline]
    fn store(&mut self, row: &[u64], words: &mut Vec<u64>) {
        self.len = row.len() as u32;
        if self.len <= self.capacity {
            words[self.start..][..row.len()].copy_from_slice(row);
        } else {
            self.start = words.len();
            self.capacity = self.len;
            words.extend_from_slice(row);
        }
    }
}

/// A key's row at the offset and now.
#[derive(Clone, Copy, Debug)]
pub(super) struct Net {
    pub(super) old: Span,
    pub(super) new: Span,
    pub(super) shard: u32,
    /// The hash of its key, if it is netted.
    hash: u32,
    /// The block of its last delta.
    pub(super) commit: Commit,
    sequence: u64,
}

impl Net {
    /// A row with its key. The words of a new row stay when that is deleted.
    #[inline]
    fn key(&self) -> Span {
        if self.old.len > 0 { self.old } else { Span { len: self.new.capacity, ..self.new } }
    }
}

/// A delta in a batch. Its rows follow those of the one before.
#[derive(Clone, Copy)]
struct Waiting {
    hash: u32,
    old_words: usize,
    new_words: usize,
    commit: Commit,
}

pub(super) struct Netting<'a> {
    layout: &'a Layout,
    shard: u32,
    words: &'a mut Vec<u64>,
    nets: Vec<Net>,
    by_key: Index,
    /// How many nets the index can hold.
    capacity: usize,
    /// Every net that has a new row, and perhaps others: those that a truncate must visit.
    present: Vec<u32>,
    sequence: u64,
    batch: Vec<Waiting>,
    batch_words: Vec<u64>,
}

impl<'a> Netting<'a> {
    pub(super) fn new(layout: &'a Layout, shard: u32, words: &'a mut Vec<u64>) -> Self {
        Self {
            layout,
            shard,
            words,
            nets: Vec::new(),
            by_key: Index::new(PREFETCH_BATCH),
            capacity: PREFETCH_BATCH,
            present: Vec::new(),
            sequence: 0,
            batch: Vec::with_capacity(PREFETCH_BATCH),
            batch_words: Vec::new(),
        }
    }

    /// Adds an insert, in a shard where nothing is netted.
    #[inline]
    pub(super) fn append(&mut self, row: &[u64], commit: Commit) {
        self.add(0, &[], row, commit);
    }

    /// Takes a delta, either of whose rows may be empty.
    #[inline]
    pub(super) fn change(&mut self, old: &[u64], new: &[u64], commit: Commit) {
        let hash = self.layout.hash(if new.is_empty() { old } else { new });
        self.by_key.prefetch(hash);
        self.batch.push(Waiting { hash, old_words: old.len(), new_words: new.len(), commit });
        self.batch_words.extend_from_slice(old);
        self.batch_words.extend_from_slice(new);
        if self.batch.len() == PREFETCH_BATCH {
            self.flush();
        }
    }

    /// Takes note of a row that was there at the offset, so that a truncate deletes it.
    pub(super) fn include(&mut self, row: &[u64], commit: Commit) {
        self.flush();
        self.find_or_add(self.layout.hash(row), row, row, commit);
    }

    pub(super) fn truncate(&mut self, commit: Commit) {
        self.flush();
        for index in self.present.drain(..) {
            let net = &mut self.nets[index as usize];
            if net.new.len > 0 {
                self.sequence += 1;
                net.new.len = 0;
                net.commit = commit;
                net.sequence = self.sequence;
            }
        }
    }

    /// The nets that are changes, in the order of their last deltas.
    pub(super) fn finish(mut self) -> Vec<Net> {
        self.flush();
        let Self { mut nets, words, .. } = self;
        nets.retain(|net| net.old.of(words) != net.new.of(words));
        nets.sort_unstable_by_key(|net| net.sequence);
        nets
    }

    #[inline(never)]
    fn flush(&mut self) {
        self.prefetch_batch();
        let mut batch = take(&mut self.batch);
        let mut words = take(&mut self.batch_words);
        let mut rest = &words[..];
        for Waiting { hash, old_words, new_words, commit } in batch.drain(..) {
            let (old, new);
            (old, rest) = rest.split_at(old_words);
            (new, rest) = rest.split_at(new_words);
            let Some(index) = self.find_or_add(hash, old, new, commit) else { continue };
            self.sequence += 1;
            let net = &mut self.nets[index as usize];
            self.present.extend((net.new.len == 0).then_some(index));
            net.new.store(new, self.words);
            net.commit = commit;
            net.sequence = self.sequence;
        }
        words.clear();
        self.batch = batch;
        self.batch_words = words;
    }

    fn prefetch_batch(&self) {
        let likely = |delta: &Waiting| self.nets.get(self.by_key.guess(delta.hash).0 as usize);
        for net in self.batch.iter().filter_map(likely) {
            // A net may lie across two cache lines.
            prefetch::read(net);
            prefetch::read(std::ptr::from_ref(net).wrapping_add(1).wrapping_byte_sub(1));
        }
        for net in self.batch.iter().filter_map(likely) {
            prefetch::read(self.words.as_ptr().wrapping_add(net.key().start));
            prefetch::read(self.words.as_ptr().wrapping_add(net.new.start));
        }
    }

    /// The index of the key's net. If there is none, the delta becomes one.
    #[inline]
    fn find_or_add(&mut self, hash: u32, old: &[u64], new: &[u64], commit: Commit) -> Option<u32> {
        let row = if new.is_empty() { old } else { new };
        let has_key = |index: u32| {
            let net = &self.nets[index as usize];
            net.hash == hash && self.layout.same_key(net.key().of(self.words), row)
        };
        if let Some(found) = self.by_key.probe(hash, has_key).found() {
            return Some(found.cell);
        }
        if self.nets.len() == self.capacity {
            self.grow();
        }
        let index = self.nets.len() as u32;
        self.by_key.insert(hash, index);
        self.present.push(index);
        self.add(hash, old, new, commit);
        None
    }

    #[cold]
    fn grow(&mut self) {
        self.capacity *= 2;
        self.by_key = Index::new(self.capacity);
        self.by_key.extend(self.nets.iter().map(|net| net.hash).zip(0..));
    }

    #[inline]
    fn add(&mut self, hash: u32, old: &[u64], new: &[u64], commit: Commit) {
        self.sequence += 1;
        let Self { shard, sequence, .. } = *self;
        let empty = Span::default();
        let mut net = Net { old: empty, new: empty, shard, hash, commit, sequence };
        net.old.store(old, self.words);
        net.new.store(new, self.words);
        self.nets.push(net);
    }
}
