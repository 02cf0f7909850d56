//! A hash index from keys to the cells of a slab.
//!
//! It probes linearly and is at most half full. A bucket holds a key's hash beside its cell, so
//! neither a miss, a removal nor growth reads a row. Removal shifts later entries back instead of
//! leaving tombstones, so steady churn never forces a rebuild.

use super::{Cells, Column, Frozen};

const EMPTY: u64 = 0;

#[derive(Debug)]
pub(crate) struct Index<C = Column> {
    buckets: C,
    mask: u32,
    /// How many more entries it takes before it must grow.
    room: u32,
}

/// Where an entry is. It holds until the index next changes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Found {
    pub(crate) cell: u32,
    bucket: u32,
}

/// Where an entry would go. It holds until the index next changes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Vacant {
    hash: u32,
    bucket: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Probe {
    Found(Found),
    Vacant(Vacant),
}

impl Probe {
    #[inline]
    pub(crate) fn found(self) -> Option<Found> {
        match self {
            Self::Found(found) => Some(found),
            Self::Vacant(_) => None,
        }
    }
}

#[inline]
fn hash_of(entry: u64) -> u32 {
    (entry >> 32) as u32
}

impl<C: Cells> Index<C> {
    /// Looks for the cell that has `hash` and `matches`.
    #[inline]
    pub(crate) fn probe(&self, hash: u32, mut matches: impl FnMut(u32) -> bool) -> Probe {
        let mut bucket = hash & self.mask;
        loop {
            let entry = *self.buckets.get::<u64>(bucket);
            if entry == EMPTY {
                return Probe::Vacant(Vacant { hash, bucket });
            }
            let cell = entry as u32 - 1;
            if hash_of(entry) == hash && matches(cell) {
                return Probe::Found(Found { cell, bucket });
            }
            bucket = bucket.wrapping_add(1) & self.mask;
        }
    }

    /// Finds the entry of a cell that is known to have one.
    #[inline]
    pub(crate) fn locate(&self, hash: u32, cell: u32) -> Found {
        self.probe(hash, |candidate| candidate == cell).found().expect("the cell is indexed")
    }
}

impl Index {
    pub(crate) fn new() -> Self {
        Self { buckets: Column::new(2, 1), mask: 1, room: 1 }
    }

    fn capacity(&self) -> usize {
        self.mask as usize / 2 + 1
    }

    /// Makes room for `capacity` entries in all, or gives `None` and stays as it was.
    pub(crate) fn reserve(&mut self, capacity: usize) -> Option<()> {
        if capacity > self.capacity() {
            let buckets = capacity.checked_mul(2)?.checked_next_power_of_two()?;
            self.move_into(u32::try_from(buckets - 1).ok()?, Column::try_new(buckets, 1)?);
        }
        Some(())
    }

    fn move_into(&mut self, mask: u32, buckets: Column) {
        let old = std::mem::replace(self, Self { buckets, mask, room: mask / 2 + 1 });
        for bucket in 0..=old.mask {
            let entry = *old.buckets.get::<u64>(bucket);
            if entry != EMPTY {
                self.insert_anew(hash_of(entry), entry as u32 - 1);
            }
        }
    }

    #[inline]
    pub(crate) fn insert(&mut self, Vacant { hash, bucket }: Vacant, cell: u32) {
        if self.room == 0 {
            return self.grow_and_insert(hash, cell);
        }
        *self.buckets.get_mut(bucket) = u64::from(hash) << 32 | u64::from(cell + 1);
        self.room -= 1;
    }

    fn insert_anew(&mut self, hash: u32, cell: u32) {
        if let Probe::Vacant(vacant) = self.probe(hash, |_| false) {
            self.insert(vacant, cell);
        }
    }

    #[cold]
    fn grow_and_insert(&mut self, hash: u32, cell: u32) {
        self.move_into(2 * self.mask + 1, Column::new(4 * self.capacity(), 1));
        self.insert_anew(hash, cell);
    }

    #[inline]
    pub(crate) fn remove(&mut self, found: Found) {
        let (mut hole, mut bucket) = (found.bucket, found.bucket);
        loop {
            bucket = bucket.wrapping_add(1) & self.mask;
            let entry = *self.buckets.get::<u64>(bucket);
            if entry == EMPTY {
                break;
            }
            // An entry may move back to the hole only if that is not before its own first bucket.
            let distance_from = |from: u32| bucket.wrapping_sub(from) & self.mask;
            if distance_from(hash_of(entry)) >= distance_from(hole) {
                *self.buckets.get_mut(hole) = entry;
                hole = bucket;
            }
        }
        *self.buckets.get_mut(hole) = EMPTY;
        self.room += 1;
    }

    pub(crate) fn thaw(&mut self) {
        self.buckets.thaw();
    }

    pub(crate) fn freeze(&mut self) -> Index<Frozen> {
        Index { buckets: self.buckets.freeze(), mask: self.mask, room: self.room }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_that_collide_and_wrap_around_are_found_after_any_removals() {
        let hash = |cell: u32| u32::MAX - cell % 5;
        let (mut index, mut present) = (Index::new(), [false; 40]);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let cell = random.u32(..40);
            let probe = index.probe(hash(cell), |candidate| candidate == cell);
            assert_eq!(probe.found().is_some(), present[cell as usize]);
            match probe {
                Probe::Found(found) => index.remove(found),
                Probe::Vacant(vacant) => index.insert(vacant, cell),
            }
            present[cell as usize] ^= true;
        }
    }
}
