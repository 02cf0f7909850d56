//! The price levels of every book in a table: found by hash, and ordered by a tree for each side.

use super::tree::{self, LadderCell, LevelCell, side_key};
use super::{PriceLevel, Side};
use crate::Decimal;
use crate::row::hash_pair;
use crate::storage::{Cells, Column, Frozen, Map, NONE, Probe, Vacant};

const LEVEL_WORDS: u32 = size_of::<LevelCell>() as u32 / 8;
const LADDER_WORDS: u32 = size_of::<LadderCell>() as u32 / 8;

/// Every side of every book in a table.
#[derive(Debug)]
pub(crate) struct Ladders<C = Column> {
    pub(super) levels: Map<C>,
    pub(super) ladders: Map<C>,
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
    hash_pair(ladders.whole::<LadderCell>(ladder).side_key, 0)
}

impl<C: Cells> Ladders<C> {
    #[inline(always)]
    pub(super) fn probe_level(&self, side_key: u64, price: Decimal) -> Probe {
        self.levels.index.probe(level_hash(side_key, price), |level| {
            let level = self.levels.cells().whole::<LevelCell>(level);
            level.side_key == side_key && level.price == price
        })
    }

    #[inline]
    fn probe_ladder(&self, side_key: u64) -> Probe {
        let matches =
            |ladder| self.ladders.cells().whole::<LadderCell>(ladder).side_key == side_key;
        self.ladders.index.probe(hash_pair(side_key, 0), matches)
    }

    pub(super) fn level(&self, instrument: u32, side: Side, price: Decimal) -> Option<u32> {
        Some(self.probe_level(side_key(instrument, side), price).found()?.cell)
    }

    #[inline]
    pub(super) fn best(&self, instrument: u32, side: Side) -> Option<u32> {
        let ladder = self.probe_ladder(side_key(instrument, side)).found()?.cell;
        Some(self.ladders.cells().whole::<LadderCell>(ladder).best)
    }
}

impl Ladders {
    pub(crate) fn new() -> Self {
        let [levels, ladders] = [LEVEL_WORDS, LADDER_WORDS].map(|words| Map::new(words as usize));
        Self { levels, ladders, last_placed: NONE }
    }

    /// A ladder lasts only while it has a level, so there are never more ladders than levels.
    pub(crate) fn reserve(&mut self, levels: usize) -> Option<()> {
        self.levels.reserve(levels, hash_of_level)?;
        self.ladders.reserve(levels, hash_of_ladder)
    }

    /// Makes a level that has no queue.
    #[inline(always)]
    pub(super) fn add_level(&mut self, at: Vacant, new: &PriceLevel) -> u32 {
        let (side_key, price) = (side_key(new.instrument, new.side), new.price);
        let ladder = match self.probe_ladder(side_key) {
            Probe::Found(found) => found.cell,
            Probe::Vacant(at) => {
                let ladder = self.ladders.take(at, LADDER_WORDS, hash_of_ladder);
                let cell = self.ladders.cells_mut().whole_mut::<LadderCell>(ladder);
                (cell.side_key, cell.root, cell.best) = (side_key, NONE, NONE);
                ladder
            }
        };
        let level = self.levels.take(at, LEVEL_WORDS, hash_of_level);
        let cell = self.levels.cells_mut().whole_mut::<LevelCell>(level);
        let (head, tail, parent, children) = (NONE, NONE, NONE, [NONE; 2]);
        *cell = LevelCell {
            ladder,
            side_key,
            price,
            total: [0; 2],
            orders: 0,
            head,
            tail,
            parent,
            children,
            ..*cell
        };
        cell.add(new.size.in_smallest_units());
        tree::insert(self.levels.cells_mut(), self.ladders.cells_mut().whole_mut(ladder), level);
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
        let &LevelCell { ladder, side_key, price, .. } = self.levels.cells().whole(level);
        let cell = self.ladders.cells_mut().whole_mut::<LadderCell>(ladder);
        tree::remove(self.levels.cells_mut(), cell, level);
        if cell.root == NONE {
            self.ladders
                .release(self.ladders.index.locate(hash_pair(side_key, 0), ladder), LADDER_WORDS);
        }
        self.levels
            .release(self.levels.index.locate(level_hash(side_key, price), level), LEVEL_WORDS);
    }

    #[inline(always)]
    pub(crate) fn prefetch_cell(&self, level: u32) {
        self.levels.cells().prefetch(level);
    }

    pub(crate) fn thaw(&mut self) {
        self.levels.thaw();
        self.ladders.thaw();
    }

    pub(crate) fn freeze(&mut self) -> Ladders<Frozen> {
        Ladders { levels: self.levels.freeze(), ladders: self.ladders.freeze(), last_placed: NONE }
    }
}
