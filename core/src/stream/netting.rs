//! Nets one shard's deltas into at most one change to each key. Its cost follows the deltas, and
//! never the size of the table.

use hashbrown::HashTable;

use crate::Timestamp;
use crate::row::{Layout, Shape};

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

pub(super) struct Netting<'a> {
    layout: &'a Layout,
    shard: u32,
    words: &'a mut Vec<u64>,
    nets: Vec<Net>,
    /// Each net's hash and index.
    by_key: HashTable<(u32, u32)>,
    /// Every net that has a new row, and perhaps others: those that a truncate must visit.
    present: Vec<u32>,
    turn: u64,
}

/// The table wants entropy in the high bits too.
#[inline]
fn spread(hash: u32) -> u64 {
    u64::from(hash) * 0x1_0000_0001
}

impl<'a> Netting<'a> {
    pub(super) fn new(layout: &'a Layout, shard: u32, words: &'a mut Vec<u64>) -> Self {
        Self {
            layout,
            shard,
            words,
            nets: Vec::new(),
            by_key: HashTable::new(),
            present: Vec::new(),
            turn: 0,
        }
    }

    /// Adds a change that is netted with no other.
    #[inline]
    pub(super) fn append(&mut self, old: &[u64], new: &[u64], stamp: Stamp) {
        self.turn += 1;
        let mut net = Net {
            old: Span::default(),
            new: Span::default(),
            shard: self.shard,
            stamp,
            turn: self.turn,
        };
        net.old.store(old, self.words);
        net.new.store(new, self.words);
        self.nets.push(net);
    }

    /// Takes a delta, either of whose rows may be empty.
    #[inline]
    pub(super) fn change(&mut self, old: &[u64], new: &[u64], stamp: Stamp) {
        let Some(index) = self.find_or_add(old, new, stamp) else { return };
        self.turn += 1;
        let net = &mut self.nets[index as usize];
        self.present.extend((net.new.len == 0).then_some(index));
        net.new.store(new, self.words);
        (net.stamp, net.turn) = (stamp, self.turn);
    }

    /// Takes note of a row that was there at the offset, so that a truncate deletes it.
    pub(super) fn include(&mut self, row: &[u64], stamp: Stamp) {
        self.find_or_add(row, row, stamp);
    }

    pub(super) fn truncate(&mut self, stamp: Stamp) {
        for index in self.present.drain(..) {
            let net = &mut self.nets[index as usize];
            if net.new.len > 0 {
                self.turn += 1;
                (net.new.len, net.stamp, net.turn) = (0, stamp, self.turn);
            }
        }
    }

    /// The nets that are changes, in the order of their last deltas.
    pub(super) fn finish(self) -> Vec<Net> {
        let Self { mut nets, words, .. } = self;
        nets.retain(|net| net.old.of(words) != net.new.of(words));
        nets.sort_unstable_by_key(|net| net.turn);
        nets
    }

    /// The index of the key's net. If there is none, the delta becomes one.
    #[inline]
    fn find_or_add(&mut self, old: &[u64], new: &[u64], stamp: Stamp) -> Option<u32> {
        let (layout, row) = (self.layout, if new.is_empty() { old } else { new });
        let hash = layout.hash(row);
        let has_key = |&(other, index): &(u32, u32)| {
            other == hash && layout.same_key(self.nets[index as usize].key().of(self.words), row)
        };
        if let Some(&(_, index)) = self.by_key.find(spread(hash), has_key) {
            return Some(index);
        }
        let index = self.nets.len() as u32;
        self.by_key.insert_unique(spread(hash), (hash, index), |&(hash, _)| spread(hash));
        self.present.push(index);
        self.append(old, new, stamp);
        None
    }
}
