//! The price levels of one side of one book, in order: a treap with parent links.
//!
//! Orders find their level by hash, so the tree is walked only when a level appears or goes. That is
//! nearly always close to the best price, where the search starts. It takes time logarithmic in the
//! distance from there, and needs no bound on the range of prices or on their spacing.

use bytemuck::{Pod, Zeroable};

use super::Side;
use crate::Decimal;
use crate::row::mix;
use crate::storage::{Cells, Column, NONE};

/// One price level: one cache line.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct LevelCell {
    pub(super) _slab: u32,
    pub(super) ladder: u32,
    /// See [`side_key`].
    pub(super) side_key: u64,
    pub(super) price: Decimal,
    /// An `i128` in the smallest units of a decimal, in halves because cells are aligned to eight.
    pub(super) total: [u64; 2],
    pub(super) orders: u32,
    /// The slots of the first and the last order.
    pub(super) head: u32,
    pub(super) tail: u32,
    pub(super) parent: u32,
    pub(super) children: [u32; 2],
}

const _: () = assert!(size_of::<LevelCell>() == 64);

/// One side of one book.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct LadderCell {
    pub(super) _slab: u64,
    pub(super) side_key: u64,
    pub(super) root: u32,
    pub(super) best: u32,
    _reserved: u64,
}

/// An instrument and a side, in one word.
#[inline]
pub(super) fn side_key(instrument: u32, side: Side) -> u64 {
    u64::from(side.0) << 32 | u64::from(instrument)
}

const BETTER: usize = 0;
const WORSE: usize = 1;

impl LevelCell {
    #[inline]
    pub(super) fn total(&self) -> i128 {
        i128::from(self.total[1] as i64) << 64 | i128::from(self.total[0])
    }

    /// It takes over 290,000 orders of the largest size at one price to wrap.
    #[inline]
    pub(super) fn add(&mut self, amount: i128) {
        let total = self.total().wrapping_add(amount);
        self.total = [total as u64, (total >> 64) as u64];
    }

    /// Which way `price` lies from this level.
    fn direction(&self, price: Decimal) -> usize {
        let bids = self.side_key >> 32 == u64::from(Side::BID.0);
        if (price > self.price) == bids { BETTER } else { WORSE }
    }
}

/// A parent ranks above its children. Ranks must not follow prices, and cell numbers do not.
fn rank(level: u32) -> u64 {
    mix(mix(u64::from(level) + 1, 0x9e37_79b9_7f4a_7c15), 0xd6e8_feb8_6659_fd93)
}

fn at(levels: &impl Cells, level: u32) -> &LevelCell {
    levels.whole(level)
}

/// The next worse level, or [`NONE`].
pub(super) fn next_worse(levels: &impl Cells, mut level: u32) -> u32 {
    let mut below = at(levels, level).children[WORSE];
    if below != NONE {
        while at(levels, below).children[BETTER] != NONE {
            below = at(levels, below).children[BETTER];
        }
        return below;
    }
    loop {
        let parent = at(levels, level).parent;
        if parent == NONE || at(levels, parent).children[BETTER] == level {
            return parent;
        }
        level = parent;
    }
}

/// Adds a level that has no links yet.
pub(super) fn insert(levels: &mut Column, ladder: &mut LadderCell, level: u32) {
    if ladder.root == NONE {
        (ladder.root, ladder.best) = (level, level);
        return;
    }
    // The ancestors of the best level get worse towards the root. Climb while they are too good.
    let (price, mut parent) = (at(levels, level).price, ladder.best);
    while let above = at(levels, parent).parent
        && above != NONE
        && at(levels, above).direction(price) == WORSE
    {
        parent = above;
    }
    let mut direction = at(levels, parent).direction(price);
    while at(levels, parent).children[direction] != NONE {
        parent = at(levels, parent).children[direction];
        direction = at(levels, parent).direction(price);
    }
    attach(levels, parent, direction, level);
    if parent == ladder.best && direction == BETTER {
        ladder.best = level;
    }
    while let parent = at(levels, level).parent
        && parent != NONE
        && rank(parent) < rank(level)
    {
        rotate_up(levels, ladder, level);
    }
}

pub(super) fn remove(levels: &mut Column, ladder: &mut LadderCell, level: u32) {
    if ladder.best == level {
        ladder.best = next_worse(levels, level);
    }
    let child = loop {
        match at(levels, level).children {
            [NONE, only] | [only, NONE] => break only,
            [a, b] => rotate_up(levels, ladder, if rank(a) > rank(b) { a } else { b }),
        }
    };
    take_place_of(levels, ladder, level, child);
}

fn attach(levels: &mut Column, parent: u32, direction: usize, child: u32) {
    levels.whole_mut::<LevelCell>(parent).children[direction] = child;
    if child != NONE {
        levels.whole_mut::<LevelCell>(child).parent = parent;
    }
}

fn direction_to(levels: &Column, parent: u32, child: u32) -> usize {
    usize::from(at(levels, parent).children[WORSE] == child)
}

/// Hangs `new` where `old` hangs.
fn take_place_of(levels: &mut Column, ladder: &mut LadderCell, old: u32, new: u32) {
    let parent = at(levels, old).parent;
    if parent != NONE {
        return attach(levels, parent, direction_to(levels, parent, old), new);
    }
    ladder.root = new;
    if new != NONE {
        levels.whole_mut::<LevelCell>(new).parent = NONE;
    }
}

/// Swaps a level with its parent, keeping the order of prices.
fn rotate_up(levels: &mut Column, ladder: &mut LadderCell, level: u32) {
    let parent = at(levels, level).parent;
    let direction = direction_to(levels, parent, level);
    take_place_of(levels, ladder, parent, level);
    attach(levels, parent, direction, at(levels, level).children[1 - direction]);
    attach(levels, level, 1 - direction, parent);
}
