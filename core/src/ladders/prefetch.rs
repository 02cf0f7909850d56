//! Fetches what a batch of changes to orders will touch in their books, one step of each chain at a time.
//!
//! | stage | an order that comes | an order that goes |
//! | --- | --- | --- |
//! | 1 | the index of levels | (the index of orders) |
//! | 2 | its level; with none, the index of ladders | (its slot) |
//! | 3 | the last in line; or its ladder | its level and its neighbours |
//! | 4 | the root of that ladder's tree | if it is its level's last order: the root, and the level's entries |
//! | 5 | the leaf | the leaf |
//!
//! Every cell is guessed without comparing a key, and may be the wrong one or no longer in use.

use std::hint::select_unpredictable;

use super::levels::{LadderCell, Ladders, LevelCell, ladder_hash, level_hash, side_key, side_of};
use super::queue::OrderCell;
use crate::storage::{Cells, NONE, Slab};
use crate::{Decimal, Order};

/// One change on its way through the stages.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BookHint {
    side_key: u64,
    price: Decimal,
    /// What the next stage starts from: a hash, a level, a ladder or a root.
    next: u32,
    /// The level of the order that has the key.
    own_level: u32,
    joins: bool,
    /// Whether a level comes or goes, so that its tree changes.
    changes_tree: bool,
}

impl Ladders {
    /// Stage 1, for an order that `joins` a queue or else gives only its key.
    #[inline(always)]
    pub(crate) fn prefetch_index(&self, order: &Order, joins: bool) -> BookHint {
        let side_key = side_key(order.instrument, order.side);
        let price = order.price;
        let next = select_unpredictable(joins, level_hash(side_key, price), 0);
        self.levels.index.prefetch(next);
        BookHint { side_key, price, next, own_level: 0, joins, changes_tree: false }
    }

    /// Stage 2.
    #[inline(always)]
    pub(crate) fn prefetch_level(&self, hint: &mut BookHint) {
        let (level, is_there) = self.levels.index.guess(hint.next);
        self.levels.cells().prefetch(level);
        hint.next = level;
        hint.changes_tree = hint.joins & !is_there;
        if hint.changes_tree {
            self.ladders.index.prefetch(ladder_hash(hint.side_key));
        }
    }

    /// Stage 3, where `slot` is probably that of the order with the key. The table has had an order.
    #[inline(always)]
    pub(crate) fn prefetch_neighbours(&self, slots: &Slab, slot: u32, hint: &mut BookHint) {
        let own = slots.cells.get::<OrderCell>(slots.cells.at(slot));
        hint.own_level = own.level;
        self.levels.cells().prefetch(own.level);
        let tail = self.levels.cells().whole::<LevelCell>(hint.next).tail;
        for neighbour in [own.ahead, own.behind, tail] {
            slots.cells.prefetch(select_unpredictable(neighbour == NONE, 0, neighbour));
        }
        if hint.changes_tree {
            (hint.next, _) = self.ladders.index.guess(ladder_hash(hint.side_key));
            self.ladders.cells().prefetch(hint.next);
        }
    }

    /// Stage 4. It tells whether there is a stage 5.
    #[inline(always)]
    pub(crate) fn prefetch_root(&self, hint: &mut BookHint) -> bool {
        let level = self.levels.cells().whole::<LevelCell>(hint.own_level);
        if hint.changes_tree {
            hint.next = self.ladders.cells().whole::<LadderCell>(hint.next).root;
        } else if !hint.joins & (level.orders == 1) {
            let &LevelCell { side_key, price, root, ladder, .. } = level;
            self.levels.index.prefetch(level_hash(side_key, price));
            self.ladders.cells().prefetch(ladder);
            *hint = BookHint { side_key, price, next: root, changes_tree: true, ..*hint };
        } else {
            return false;
        }
        self.trees.prefetch(hint.next);
        true
    }

    /// Stage 5.
    pub(crate) fn prefetch_leaf(&self, hint: &BookHint) {
        self.trees.prefetch_child(hint.next, side_of(hint.side_key), hint.price);
    }
}
