//! A hash index from keys to the cells of a slab.
//!
//! Entries lie in *groups* of six, two groups to a cache line, and a group holds two on average. Each
//! entry has a tag of seven bits from its hash, and one word holds all six tags. So a search, an
//! insertion or a removal nearly always touches one line and takes no branch that could go either way.
//!
//! An entry whose group is full goes on to the next. Each group counts the entries that have passed
//! it, which tells a search when to stop, so there are no tombstones and churn never forces a rebuild.

use bytemuck::{Pod, Zeroable};

use super::{Cells, Column, Frozen, MAX_CELLS, PREFETCH_BATCH, out_of_memory};

const ENTRIES_PER_GROUP: usize = 2;
/// The lowest bit of each tag's byte, and the highest, which no tag has.
const LOW_BITS: u64 = 0x0000_0101_0101_0101;
const HIGH_BITS: u64 = LOW_BITS << 7;
/// One entry that has passed a group.
const PASSED: u64 = 1 << 48;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Group {
    /// A tag for each of six *ways*, 0 where there is no entry, and above them the count of entries that
    /// have passed.
    control: u64,
    cells: [u32; 6],
}

const GROUP_WORDS: usize = size_of::<Group>() / 8;

/// The high bit of every way that has this tag. No byte's subtraction borrows from the next.
#[inline(always)]
fn ways_with(control: u64, tag: u64) -> u64 {
    HIGH_BITS.wrapping_sub(control ^ (tag * LOW_BITS)) & HIGH_BITS
}

#[inline(always)]
fn tag(hash: u32) -> u64 {
    u64::from(hash & 0x7f).max(1)
}

/// The lowest of the ways whose high bits are given.
#[inline(always)]
fn first_way(ways: u64) -> usize {
    ways.trailing_zeros() as usize / 8
}

#[derive(Debug)]
pub(crate) struct Index<C = Column> {
    groups: C,
    count: u32,
}

/// Where an entry is. It holds until that entry is removed or the index grows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Found {
    pub(crate) cell: u32,
    hash: u32,
    home: u32,
    group: u32,
    way: u32,
}

impl Found {
    #[inline(always)]
    pub(crate) fn hash(self) -> u32 {
        self.hash
    }
}

/// A search that has loaded its first word.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Search {
    hash: u32,
    home: u32,
    control: u64,
}

/// The hash of a key that has no entry.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Vacant(pub(super) u32);

impl Vacant {
    /// For a key that is known to have no entry.
    #[inline(always)]
    pub(crate) fn of(hash: u32) -> Self {
        Self(hash)
    }

    #[inline(always)]
    pub(crate) fn hash(self) -> u32 {
        self.0
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Probe {
    Found(Found),
    Vacant(Vacant),
}

impl Probe {
    #[inline(always)]
    pub(crate) fn found(self) -> Option<Found> {
        match self {
            Self::Found(found) => Some(found),
            Self::Vacant(_) => None,
        }
    }
}

impl<C: Cells> Index<C> {
    #[inline(always)]
    fn home(&self, hash: u32) -> u32 {
        ((u64::from(hash) * u64::from(self.count)) >> 32) as u32
    }

    #[inline(always)]
    fn next(&self, group: u32) -> u32 {
        if group + 1 == self.count { 0 } else { group + 1 }
    }

    /// Looks for the cell that has `hash` and `matches`.
    #[inline(always)]
    pub(crate) fn probe(&self, hash: u32, matches: impl FnMut(u32) -> bool) -> Probe {
        self.finish(self.begin(hash), matches)
    }

    /// The first step of a probe. Taken before a branch that is hard to predict, it is done by the
    /// time that the branch is.
    #[inline(always)]
    pub(crate) fn begin(&self, hash: u32) -> Search {
        let home = self.home(hash);
        Search { hash, home, control: self.groups.whole::<Group>(home).control }
    }

    #[inline(always)]
    pub(crate) fn finish(&self, search: Search, mut matches: impl FnMut(u32) -> bool) -> Probe {
        let Search { hash, home, mut control } = search;
        let mut ways = ways_with(control, tag(hash));
        // Nearly every search ends here, which keeps the loop's state out of the registers.
        if ways != 0 {
            let found = self.first_entry(search, home, ways);
            if matches(found.cell) {
                return Probe::Found(found);
            }
        } else if control < PASSED {
            return Probe::Vacant(Vacant(hash));
        }
        std::hint::cold_path();
        let mut group = home;
        ways &= ways.wrapping_sub(1);
        loop {
            while ways != 0 {
                let found = self.first_entry(search, group, ways);
                if matches(found.cell) {
                    return Probe::Found(found);
                }
                ways &= ways - 1;
            }
            if control < PASSED || self.next(group) == home {
                return Probe::Vacant(Vacant(hash));
            }
            group = self.next(group);
            control = self.groups.whole::<Group>(group).control;
            ways = ways_with(control, tag(hash));
        }
    }

    /// The entry in the lowest of a group's `ways`.
    #[inline(always)]
    fn first_entry(&self, Search { hash, home, .. }: Search, group: u32, ways: u64) -> Found {
        let way = first_way(ways);
        let cell = self.groups.whole::<Group>(group).cells[way];
        Found { cell, hash, home, group, way: way as u32 }
    }

    /// Finds the entry of a cell that is known to have one.
    pub(crate) fn locate(&self, hash: u32, cell: u32) -> Found {
        self.probe(hash, |candidate| candidate == cell).found().expect("the cell is indexed")
    }
}

impl Index {
    /// An empty index for `capacity` entries, if the memory can be had.
    pub(super) fn try_new(capacity: usize) -> Option<Self> {
        let count = capacity.div_ceil(ENTRIES_PER_GROUP).max(1);
        Some(Self { groups: Column::try_new(count, GROUP_WORDS)?, count: count.try_into().ok()? })
    }

    /// An empty index for `capacity` entries. Without the memory for it, the process ends.
    pub(crate) fn new(capacity: usize) -> Self {
        let index = Self::try_new(capacity).filter(|_| capacity <= MAX_CELLS);
        index.unwrap_or_else(|| out_of_memory(capacity / ENTRIES_PER_GROUP * GROUP_WORDS))
    }

    /// Inserts cells with their hashes, in batches whose cache misses overlap.
    pub(crate) fn extend(&mut self, mut entries: impl Iterator<Item = (u32, u32)>) {
        let mut batch = Vec::with_capacity(PREFETCH_BATCH);
        loop {
            batch.extend(entries.by_ref().take(PREFETCH_BATCH));
            if batch.is_empty() {
                break;
            }
            batch.iter().for_each(|&(hash, _)| self.prefetch(hash));
            batch.drain(..).for_each(|(hash, cell)| self.insert(hash, cell));
        }
    }

    #[inline(always)]
    pub(crate) fn insert(&mut self, hash: u32, cell: u32) {
        let mut group = self.home(hash);
        loop {
            let entries = self.groups.whole_mut::<Group>(group);
            let free = ways_with(entries.control, 0);
            if free != 0 {
                let way = first_way(free);
                entries.control |= tag(hash) << (8 * way);
                entries.cells[way] = cell;
                return;
            }
            std::hint::cold_path();
            // Hashes are seeded at random, so 65,536 entries never pass one group.
            entries.control += PASSED;
            group = self.next(group);
        }
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, Found { home, group, way, .. }: Found) {
        self.groups.whole_mut::<Group>(group).control &= !(0xff << (8 * way));
        let mut passed = home;
        while passed != group {
            std::hint::cold_path();
            self.groups.whole_mut::<Group>(passed).control -= PASSED;
            passed = self.next(passed);
        }
    }

    #[inline(always)]
    pub(crate) fn prefetch(&self, hash: u32) {
        self.groups.prefetch(self.home(hash));
    }

    /// The cell that most likely has `hash`, found without reading any, and whether there is one. If
    /// not, it is 0.
    #[inline(always)]
    pub(crate) fn guess(&self, hash: u32) -> (u32, bool) {
        let entries = self.groups.whole::<Group>(self.home(hash));
        let ways = ways_with(entries.control, tag(hash));
        // With no way it reads the last.
        let cell = entries.cells[first_way(ways).min(5)];
        (std::hint::select_unpredictable(ways != 0, cell, 0), ways != 0)
    }

    pub(super) fn thaw(&mut self) {
        self.groups.thaw();
    }

    pub(super) fn freeze(&mut self) -> Index<Frozen> {
        Index { groups: self.groups.freeze(), count: self.count }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_that_collide_and_wrap_around_are_found_after_any_removals() {
        let hash = |cell: u32| u32::MAX - cell % 5 - ((cell % 3) << 27);
        let mut index = Index::new(40);
        let mut present = [false; 40];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let cell = random.u32(..40);
            let probe = index.probe(hash(cell), |candidate| {
                assert!(present[candidate as usize]);
                candidate == cell
            });
            assert_eq!(probe.found().is_some(), present[cell as usize]);
            match probe {
                Probe::Found(found) => index.remove(found),
                Probe::Vacant(Vacant(hash)) => index.insert(hash, cell),
            }
            present[cell as usize] ^= true;
        }
        for cell in (0..40).filter(|&cell| present[cell as usize]) {
            index.remove(index.locate(hash(cell), cell));
        }
        assert!((0..index.count).all(|group| index.groups.whole::<Group>(group).control == 0));
    }
}
