//! Nets one shard's deltas into at most one change to each key. Its cost follows the deltas, and
//! never the size of the table.
//!
//! Among many keys, a delta meets three cache misses in a row: the index, its net and that one's
//! words. So deltas wait in batches, and each link is fetched for a whole batch at once.

use std::mem::take;

use deltabus_support::prefetch;

use crate::Timestamp;
use crate::row::{Layout, Shape};
use crate::storage::{Index, MAX_CELLS, PREFETCH_BATCH, out_of_memory};

/// A block's number and commit time.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stamp {
    pub(super) block: u64,
    pub(super) time: Timestamp,
}

/// Where a row lies among the words. It is empty where there is no row.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Span {
    start: usize,
    len: u32,
    /// The words that belong to it, which a later row may reuse.
    room: u32,
}

impl Span {
    #[inline]
    pub(super) fn of(self, words: &[u64]) -> &[u64] {
        &words[self.start..][..self.len as usize]
    }

    #[inline]
    fn store(&mut self, row: &[u64], words: &mut Vec<u64>) {
        self.len = row.len() as u32;
        if self.len <= self.room {
            words[self.start..][..row.len()].copy_from_slice(row);
        } else {
            (self.start, self.room) = (words.len(), self.len);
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
    /// Of its key, if it is netted.
    hash: u32,
    /// Of its last delta.
    pub(super) stamp: Stamp,
    turn: u64,
}

impl Net {
    /// A row with its key. The words of a new row stay when that is deleted.
    #[inline]
    fn key(&self) -> Span {
        if self.old.len > 0 { self.old } else { Span { len: self.new.room, ..self.new } }
    }
}

/// A delta in a batch. Its rows follow those of the one before.
#[derive(Clone, Copy)]
struct Waiting {
    hash: u32,
    old_words: usize,
    new_words: usize,
    stamp: Stamp,
}

pub(super) struct Netting<'a> {
    layout: &'a Layout,
    shard: u32,
    words: &'a mut Vec<u64>,
    nets: Vec<Net>,
    by_key: Index,
    /// How many nets the index has room for.
    capacity: usize,
    /// Every net that has a new row, and perhaps others: those that a truncate must visit.
    present: Vec<u32>,
    turn: u64,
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
            by_key: Index::try_new(PREFETCH_BATCH).unwrap_or_else(|| out_of_memory()),
            capacity: PREFETCH_BATCH,
            present: Vec::new(),
            turn: 0,
            batch: Vec::with_capacity(PREFETCH_BATCH),
            batch_words: Vec::new(),
        }
    }

    /// Adds an insert, in a shard where nothing is netted.
    #[inline]
    pub(super) fn append(&mut self, row: &[u64], stamp: Stamp) {
        self.add(0, &[], row, stamp);
    }

    /// Takes a delta, either of whose rows may be empty.
    #[inline]
    pub(super) fn change(&mut self, old: &[u64], new: &[u64], stamp: Stamp) {
        let hash = self.layout.hash(if new.is_empty() { old } else { new });
        self.by_key.prefetch(hash);
        self.batch.push(Waiting { hash, old_words: old.len(), new_words: new.len(), stamp });
        self.batch_words.extend_from_slice(old);
        self.batch_words.extend_from_slice(new);
        if self.batch.len() == PREFETCH_BATCH {
            self.flush();
        }
    }

    /// Takes note of a row that was there at the offset, so that a truncate deletes it.
    pub(super) fn include(&mut self, row: &[u64], stamp: Stamp) {
        self.flush();
        self.find_or_add(self.layout.hash(row), row, row, stamp);
    }

    pub(super) fn truncate(&mut self, stamp: Stamp) {
        self.flush();
        for index in self.present.drain(..) {
            let net = &mut self.nets[index as usize];
            if net.new.len > 0 {
                self.turn += 1;
                (net.new.len, net.stamp, net.turn) = (0, stamp, self.turn);
            }
        }
    }

    /// The nets that are changes, in the order of their last deltas.
    pub(super) fn finish(mut self) -> Vec<Net> {
        self.flush();
        let Self { mut nets, words, .. } = self;
        nets.retain(|net| net.old.of(words) != net.new.of(words));
        nets.sort_unstable_by_key(|net| net.turn);
        nets
    }

    #[inline(never)]
    fn flush(&mut self) {
        self.prefetch_batch();
        let (mut batch, mut words) = (take(&mut self.batch), take(&mut self.batch_words));
        let mut rest = &words[..];
        for Waiting { hash, old_words, new_words, stamp } in batch.drain(..) {
            let (old, new);
            (old, rest) = rest.split_at(old_words);
            (new, rest) = rest.split_at(new_words);
            let Some(index) = self.find_or_add(hash, old, new, stamp) else { continue };
            self.turn += 1;
            let net = &mut self.nets[index as usize];
            self.present.extend((net.new.len == 0).then_some(index));
            net.new.store(new, self.words);
            (net.stamp, net.turn) = (stamp, self.turn);
        }
        words.clear();
        (self.batch, self.batch_words) = (batch, words);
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
    fn find_or_add(&mut self, hash: u32, old: &[u64], new: &[u64], stamp: Stamp) -> Option<u32> {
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
        self.add(hash, old, new, stamp);
        None
    }

    #[cold]
    fn grow(&mut self) {
        self.capacity *= 2;
        let index = Index::try_new(self.capacity).filter(|_| self.capacity <= MAX_CELLS);
        self.by_key = index.unwrap_or_else(|| out_of_memory());
        self.by_key.extend(self.nets.iter().map(|net| net.hash).zip(0..));
    }

    #[inline]
    fn add(&mut self, hash: u32, old: &[u64], new: &[u64], stamp: Stamp) {
        self.turn += 1;
        let (shard, turn, empty) = (self.shard, self.turn, Span::default());
        let mut net = Net { old: empty, new: empty, shard, hash, stamp, turn };
        net.old.store(old, self.words);
        net.new.store(new, self.words);
        self.nets.push(net);
    }
}
