//! The price levels of every book in a table: found by hash, and ordered by a tree for each side.

use bytemuck::{Pod, Zeroable};

use super::tree::{Trees, Walk};
use crate::row::hash_pair;
use crate::storage::{Cells, Column, Found, Frozen, Map, NONE, Probe, Vacant};
use crate::{Decimal, PriceLevel, Side};

const LEVEL_WORDS: u32 = size_of::<LevelCell>() as u32 / 8;
const LADDER_WORDS: u32 = size_of::<LadderCell>() as u32 / 8;

/// One price level: one cache line.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct LevelCell {
    _slab: u32,
    pub(super) ladder: u32,
    /// The instrument and the side, as [`side_key`] packs them.
    pub(super) side_key: u64,
    pub(crate) price: Decimal,
    /// An `i128` in the smallest units of a decimal, in halves because cells are aligned to eight.
    total: [u64; 2],
    pub(crate) orders: u32,
    /// The slots of the first and the last order.
    pub(crate) head: u32,
    pub(super) tail: u32,
    /// The root of its ladder's tree, so that removing it need not wait for the ladder's line.
    pub(super) root: u32,
    /// The priority of the last order, so that a new one need not wait for that order's line.
    pub(super) last_priority: u64,
}

const _: () = assert!(size_of::<LevelCell>() == 64);

impl LevelCell {
    #[inline]
    pub(crate) fn total(&self) -> i128 {
        i128::from(self.total[1] as i64) << 64 | i128::from(self.total[0])
    }

    /// Adds to the total, which takes over 290,000 orders of the largest size at one price to wrap.
    #[inline]
    pub(super) fn add(&mut self, amount: i128) {
        let total = self.total().wrapping_add(amount);
        self.total = [total as u64, (total >> 64) as u64];
    }
}

/// One side of one book.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct LadderCell {
    _slab: u64,
    pub(super) side_key: u64,
    pub(super) root: u32,
    best: u32,
    _reserved: u64,
}

/// An instrument and a side, in one word.
#[inline]
pub(super) fn side_key(instrument: u32, side: Side) -> u64 {
    u64::from(side.0) << 32 | u64::from(instrument)
}

#[inline]
pub(super) fn side_of(side_key: u64) -> Side {
    Side((side_key >> 32) as u8)
}

#[inline]
pub(super) fn ladder_hash(side_key: u64) -> u32 {
    hash_pair(side_key, 0)
}

/// Every side of every book in a table.
#[derive(Debug)]
pub(crate) struct Ladders<C = Column> {
    pub(super) levels: Map<C>,
    pub(super) ladders: Map<C>,
    pub(super) trees: Trees<C>,
    /// The slot of the last order that was not simply put last in its queue.
    pub(super) last_placed: u32,
}

#[inline]
pub(super) fn level_hash(side_key: u64, price: Decimal) -> u32 {
    hash_pair(side_key, bytemuck::cast(price))
}

fn hash_of_level(levels: &Column, level: u32) -> u32 {
    let &LevelCell { side_key, price, .. } = levels.whole(level);
    level_hash(side_key, price)
}

fn hash_of_ladder(ladders: &Column, ladder: u32) -> u32 {
    ladder_hash(ladders.whole::<LadderCell>(ladder).side_key)
}

impl<C: Cells> Ladders<C> {
    #[inline(always)]
    pub(super) fn probe_level(&self, side_key: u64, price: Decimal) -> Probe {
        self.levels.index.probe(
            level_hash(side_key, price),
            #[inline(always)]
            |level| {
                let level = self.levels.cells().whole::<LevelCell>(level);
                level.side_key == side_key && level.price == price
            },
        )
    }

    #[inline]
    fn probe_ladder(&self, side_key: u64) -> Probe {
        let matches =
            |ladder| self.ladders.cells().whole::<LadderCell>(ladder).side_key == side_key;
        self.ladders.index.probe(ladder_hash(side_key), matches)
    }

    pub(crate) fn level(&self, instrument: u32, side: Side, price: Decimal) -> Option<u32> {
        Some(self.probe_level(side_key(instrument, side), price).found()?.cell)
    }

    #[inline]
    pub(crate) fn best(&self, instrument: u32, side: Side) -> Option<u32> {
        let ladder = self.probe_ladder(side_key(instrument, side)).found()?.cell;
        Some(self.ladders.cells().whole::<LadderCell>(ladder).best)
    }

    /// Starts a walk over the levels of one side, if it has any.
    pub(crate) fn walk(&self, instrument: u32, side: Side) -> Option<Walk> {
        let ladder = self.probe_ladder(side_key(instrument, side)).found()?.cell;
        Some(self.trees.walk(self.ladders.cells().whole::<LadderCell>(ladder).root, side, None))
    }

    /// The next level of a walk.
    #[inline]
    pub(crate) fn next_level(&self, walk: &mut Walk) -> Option<u32> {
        self.trees.next(walk)
    }

    #[inline(always)]
    pub(crate) fn level_cell(&self, level: u32) -> &LevelCell {
        self.levels.cells().whole(level)
    }

    /// The instrument of each ladder, in no order.
    pub(crate) fn instruments(&self) -> impl Iterator<Item = u32> {
        let ladders = &self.ladders.slab;
        ladders.in_use().map(|ladder| ladders.cells.whole::<LadderCell>(ladder).side_key as u32)
    }
}

impl Ladders {
    pub(crate) fn new() -> Self {
        let [levels, ladders] = [LEVEL_WORDS, LADDER_WORDS].map(|words| Map::new(words as usize));
        Self { levels, ladders, trees: Trees::new(), last_placed: NONE }
    }

    /// Reserves space for `levels`, and for as many `ladders` and nodes of their trees. A ladder lasts only
    /// while it has a level, so there are never more ladders than nodes, or more nodes than levels.
    pub(crate) fn reserve(&mut self, levels: usize, ladders: usize) -> Option<()> {
        self.levels.reserve(levels, hash_of_level)?;
        self.ladders.reserve(ladders, hash_of_ladder)?;
        self.trees.reserve(ladders)
    }

    /// Makes a level that has no queue.
    #[inline(always)]
    pub(super) fn add_level(&mut self, at: Vacant, new: &PriceLevel) -> u32 {
        let side_key = side_key(new.instrument, new.side);
        let price = new.price;
        let level = self.levels.take(at, LEVEL_WORDS, hash_of_level);
        let (ladder, root) = match self.probe_ladder(side_key) {
            Probe::Found(Found { cell: ladder, .. }) => {
                let root = self.ladders.cells().whole::<LadderCell>(ladder).root;
                if self.trees.insert(root, new.side, price, level) {
                    self.ladders.cells_mut().whole_mut::<LadderCell>(ladder).best = level;
                }
                (ladder, root)
            }
            Probe::Vacant(at) => {
                let ladder = self.ladders.take(at, LADDER_WORDS, hash_of_ladder);
                let root = self.trees.plant(price, level);
                let cell = self.ladders.cells_mut().whole_mut::<LadderCell>(ladder);
                *cell = LadderCell { side_key, root, best: level, ..*cell };
                (ladder, root)
            }
        };
        let cell = self.levels.cells_mut().whole_mut::<LevelCell>(level);
        let empty = LevelCell { total: [0; 2], orders: 0, head: NONE, tail: NONE, ..*cell };
        *cell = LevelCell { ladder, side_key, price, root, ..empty };
        cell.add(new.size.in_smallest_units());
        level
    }

    /// Makes the level of a row of a table of levels, whose key is new.
    pub(crate) fn insert_level(&mut self, new: &PriceLevel) -> u32 {
        self.add_level(Vacant::of(level_hash(side_key(new.instrument, new.side), new.price)), new)
    }

    #[inline(always)]
    pub(crate) fn resize_level(&mut self, level: u32, size: Decimal) {
        let cell = self.levels.cells_mut().whole_mut::<LevelCell>(level);
        cell.total = [0; 2];
        cell.add(size.in_smallest_units());
    }

    #[inline(never)]
    pub(crate) fn remove_level(&mut self, level: u32) {
        let &LevelCell { ladder, side_key, price, root, .. } = self.levels.cells().whole(level);
        let hash = level_hash(side_key, price);
        self.levels.index.prefetch(hash);
        let was_best = self.ladders.cells().whole::<LadderCell>(ladder).best == level;
        if !self.trees.remove(root, side_of(side_key), price) {
            let at = self.ladders.index.locate(ladder_hash(side_key), ladder);
            self.ladders.release(at, LADDER_WORDS);
        } else if was_best {
            self.ladders.cells_mut().whole_mut::<LadderCell>(ladder).best = self.trees.best(root);
        }
        self.levels.release(self.levels.index.locate(hash, level), LEVEL_WORDS);
    }

    #[inline(always)]
    pub(crate) fn prefetch_cell(&self, level: u32) {
        self.levels.cells().prefetch(level);
    }

    pub(crate) fn thaw(&mut self) {
        self.levels.thaw();
        self.ladders.thaw();
        self.trees.thaw();
    }

    pub(crate) fn freeze(&mut self) -> Ladders<Frozen> {
        Ladders {
            levels: self.levels.freeze(),
            ladders: self.ladders.freeze(),
            trees: self.trees.freeze(),
            last_placed: NONE,
        }
    }
}
