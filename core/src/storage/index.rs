//! A hash index from keys to the cells of a slab.
//!
//! Entries lie in *groups* of six, two groups to a cache line, and a group holds two on average. Each
//! entry has a tag of seven bits from its hash, and one word holds all six tags. So a search, an
//! insertion or a removal nearly always touches one line and takes no branch that could go either way.
//!
//! An entry whose group is full goes on to the next. Each group counts the entries that have passed
//! it, which tells a search when to stop, so there are no tombstones and churn never forces a rebuild.

use bytemuck::{Pod, Zeroable};

use super::{Cells, Column, Frozen, PREFETCH_BATCH};

const ENTRIES_PER_GROUP: usize = 2;
/// The lowest bit of each tag, and the highest, which is set in every tag that is in use.
const LOW_BITS: u64 = 0x0101_0101_0101_0000;
const HIGH_BITS: u64 = LOW_BITS << 7;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Group {
    /// The count of entries that have passed in two bytes, and above it six tags.
    control: u64,
    cells: [u32; 6],
}

const GROUP_WORDS: usize = size_of::<Group>() / 8;

impl Group {
    #[inline(always)]
    fn cell(&self, lane: usize) -> u32 {
        bytemuck::cast_ref::<_, [u32; 8]>(self)[lane]
    }
}

/// The high bit of every tag that is that of `hash`, and rarely of another that is in use.
#[inline(always)]
fn candidates(control: u64, hash: u32) -> u64 {
    let differences = control ^ (tag(hash) * LOW_BITS);
    differences.wrapping_sub(LOW_BITS) & !differences & HIGH_BITS
}

#[inline(always)]
fn tag(hash: u32) -> u64 {
    u64::from(hash as u8 | 0x80)
}

/// A lane numbers both a byte of the control word and four bytes of the group, so it is 2 to 7.
#[inline(always)]
fn first_lane(high_bits: u64) -> usize {
    high_bits.trailing_zeros() as usize / 8 % 8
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
    group: u32,
    lane: u32,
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
        let mut group = home;
        loop {
            let mut candidates = candidates(control, hash);
            while candidates != 0 {
                let lane = candidates.trailing_zeros() / 8;
                let cell = self.groups.whole::<Group>(group).cell(lane as usize);
                if matches(cell) {
                    return Probe::Found(Found { cell, hash, group, lane });
                }
                candidates &= candidates - 1;
            }
            if control as u16 == 0 || self.next(group) == home {
                return Probe::Vacant(Vacant(hash));
            }
            group = self.next(group);
            control = self.groups.whole::<Group>(group).control;
        }
    }

    /// Finds the entry of a cell that is known to have one.
    pub(crate) fn locate(&self, hash: u32, cell: u32) -> Found {
        self.probe(hash, |candidate| candidate == cell).found().expect("the cell is indexed")
    }
}

impl Index {
    /// An empty index for `capacity` entries.
    pub(crate) fn try_new(capacity: usize) -> Option<Self> {
        let count = capacity.div_ceil(ENTRIES_PER_GROUP).max(1);
        Some(Self { groups: Column::try_new(count, GROUP_WORDS)?, count: count.try_into().ok()? })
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
            let free = !entries.control & HIGH_BITS;
            if free != 0 {
                let lane = first_lane(free);
                entries.control |= tag(hash) << (8 * lane);
                bytemuck::cast_mut::<_, [u32; 8]>(entries)[lane] = cell;
                return;
            }
            // Hashes are seeded at random, so 65,536 entries never pass one group.
            entries.control += 1;
            group = self.next(group);
        }
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, Found { hash, group, lane, .. }: Found) {
        self.groups.whole_mut::<Group>(group).control &= !(0xff << (8 * lane));
        let mut passed = self.home(hash);
        while passed != group {
            self.groups.whole_mut::<Group>(passed).control -= 1;
            passed = self.next(passed);
        }
    }

    #[inline(always)]
    pub(crate) fn prefetch(&self, hash: u32) {
        self.groups.prefetch(self.home(hash));
    }

    /// The cell that most likely has `hash`, found without reading any. It is 0 if none does.
    #[inline(always)]
    pub(crate) fn guess(&self, hash: u32) -> u32 {
        let entries = self.groups.whole::<Group>(self.home(hash));
        let candidates = candidates(entries.control, hash);
        std::hint::select_unpredictable(candidates != 0, entries.cell(first_lane(candidates)), 0)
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
        let (mut index, mut present) = (Index::try_new(40).unwrap(), [false; 40]);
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
