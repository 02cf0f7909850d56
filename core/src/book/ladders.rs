//! Keeps the price levels and the queues of a table of orders in step with its rows.

use bytemuck::{Pod, Zeroable};

use super::tree::{self, LadderCell, LevelCell, side_key};
use super::{Order, Side};
use crate::Decimal;
use crate::row::Layout;
use crate::storage::{Cells, Column, Frozen, Index, NONE, Probe, Slab, Vacant};

/// The words of an order's slot before its row.
pub(crate) const QUEUE_WORDS: usize = 2;

/// An order's slot. A queue is a doubly linked list of them, ordered by priority and then by id.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct OrderCell {
    _slab: u32,
    level: u32,
    pub(super) ahead: u32,
    pub(super) behind: u32,
    pub(super) order: Order,
}

const _: () = assert!(std::mem::offset_of!(OrderCell, order) == QUEUE_WORDS * 8);

/// Where in its queue an order goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Placement {
    /// Last, with a priority to match. It depends on the rows alone, so a standby can go on with it.
    Back,
    /// Where its row's priority puts it. That is probably behind the order in the slot `hint`.
    ByPriority { hint: u32 },
}

impl Placement {
    pub(crate) const BY_PRIORITY: Self = Self::ByPriority { hint: NONE };
}

/// Every side of every book in a table.
#[derive(Debug)]
pub(crate) struct Ladders<C = Column> {
    pub(super) levels: Slab<C>,
    level_index: Index<C>,
    pub(super) ladders: Slab<C>,
    ladder_index: Index<C>,
}

#[inline]
pub(crate) fn ahead_of(slots: &Slab, slot: u32) -> u32 {
    slots.cells.get::<OrderCell>(slot).ahead
}

#[inline]
fn level_hash(layout: &Layout, side_key: u64, price: Decimal) -> u32 {
    layout.hash_pair(side_key, bytemuck::cast(price))
}

impl<C: Cells> Ladders<C> {
    #[inline]
    fn probe_level(&self, layout: &Layout, side_key: u64, price: Decimal) -> Probe {
        self.level_index.probe(level_hash(layout, side_key, price), |level| {
            let level = self.levels.cells.get::<LevelCell>(level);
            level.side_key == side_key && level.price == price
        })
    }

    #[inline]
    fn probe_ladder(&self, layout: &Layout, side_key: u64) -> Probe {
        let matches = |ladder| self.ladders.cells.get::<LadderCell>(ladder).side_key == side_key;
        self.ladder_index.probe(layout.hash_pair(side_key, 0), matches)
    }

    pub(super) fn level(
        &self,
        layout: &Layout,
        instrument: u32,
        side: Side,
        price: Decimal,
    ) -> Option<u32> {
        Some(self.probe_level(layout, side_key(instrument, side), price).found()?.cell)
    }

    #[inline]
    pub(super) fn best(&self, layout: &Layout, instrument: u32, side: Side) -> Option<u32> {
        let ladder = self.probe_ladder(layout, side_key(instrument, side)).found()?.cell;
        Some(self.ladders.cells.get::<LadderCell>(ladder).best)
    }

    /// The slots of all orders, each queue from its head.
    pub(crate) fn all_orders<'a>(&'a self, slots: &'a Slab<C>) -> impl Iterator<Item = u32> + 'a {
        self.levels.in_use().flat_map(|level| {
            let head = self.levels.cells.get::<LevelCell>(level).head;
            let behind = |&slot: &u32| Some(slots.cells.get::<OrderCell>(slot).behind);
            std::iter::successors(Some(head), move |slot| behind(slot).filter(|&slot| slot != NONE))
        })
    }
}

impl Ladders {
    pub(crate) fn new() -> Self {
        Self {
            levels: Slab::new(size_of::<LevelCell>() / 8),
            level_index: Index::new(),
            ladders: Slab::new(size_of::<LadderCell>() / 8),
            ladder_index: Index::new(),
        }
    }

    /// A ladder lasts only while it has a level, so there are never more ladders than levels.
    pub(crate) fn reserve(&mut self, levels: usize) -> Option<()> {
        self.levels.reserve(levels)?;
        self.level_index.reserve(levels)?;
        self.ladders.reserve(levels)?;
        self.ladder_index.reserve(levels)
    }

    /// Queues the order in `slot`, and gives its priority.
    #[inline]
    pub(crate) fn link(
        &mut self,
        layout: &Layout,
        slots: &mut Slab,
        slot: u32,
        order: &Order,
        place: Placement,
    ) -> u64 {
        let side_key = side_key(order.instrument, order.side);
        let level = match self.probe_level(layout, side_key, order.price) {
            Probe::Found(found) => found.cell,
            Probe::Vacant(at) => self.add_level(layout, at, side_key, order.price),
        };
        let cell = self.levels.cells.get_mut::<LevelCell>(level);
        let last =
            (cell.tail != NONE).then(|| slots.cells.get::<OrderCell>(cell.tail).order.priority);
        let (priority, ahead, behind) = match place {
            Placement::Back => (last.unwrap_or(0).saturating_add(1), cell.tail, NONE),
            _ if last.is_none_or(|last| last < order.priority) => (order.priority, cell.tail, NONE),
            Placement::ByPriority { hint } => {
                let (ahead, behind) = neighbours(slots, level, cell, slot, order, hint);
                (order.priority, ahead, behind)
            }
        };

        let own = slots.cells.get_mut::<OrderCell>(slot);
        (own.level, own.ahead, own.behind, own.order.priority) = (level, ahead, behind, priority);
        join(slots, cell, (ahead, slot), (slot, behind));
        cell.orders += 1;
        cell.add(order.size.in_smallest_units());
        priority
    }

    /// Takes the order in `slot` out of its queue.
    #[inline]
    pub(crate) fn unlink(&mut self, layout: &Layout, slots: &mut Slab, slot: u32) {
        let &OrderCell { level, ahead, behind, ref order, .. } = slots.cells.get(slot);
        let cell = self.levels.cells.get_mut::<LevelCell>(level);
        if cell.orders == 1 {
            return self.remove_level(layout, level);
        }
        cell.orders -= 1;
        cell.add(-order.size.in_smallest_units());
        join(slots, cell, (ahead, behind), (ahead, behind));
    }

    /// Accounts for the order in `slot` becoming `new`, if that has the same place.
    #[inline]
    pub(crate) fn resize_in_place(&mut self, slots: &Slab, slot: u32, new: &Order) -> bool {
        let OrderCell { level, order: old, .. } = slots.cells.get(slot);
        let stays = new.is_at_level_of(old) && new.priority == old.priority;
        if stays {
            let change = new.size.in_smallest_units() - old.size.in_smallest_units();
            self.levels.cells.get_mut::<LevelCell>(*level).add(change);
        }
        stays
    }

    #[inline(never)]
    fn add_level(&mut self, layout: &Layout, at: Vacant, side_key: u64, price: Decimal) -> u32 {
        let ladder = match self.probe_ladder(layout, side_key) {
            Probe::Found(found) => found.cell,
            Probe::Vacant(at) => {
                let ladder = self.ladders.take();
                self.ladder_index.insert(at, ladder);
                let cell = self.ladders.cells.get_mut::<LadderCell>(ladder);
                (cell.side_key, cell.root, cell.best) = (side_key, NONE, NONE);
                ladder
            }
        };
        let level = self.levels.take();
        self.level_index.insert(at, level);
        let cell = self.levels.cells.get_mut::<LevelCell>(level);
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
        tree::insert(&mut self.levels.cells, self.ladders.cells.get_mut(ladder), level);
        level
    }

    #[inline(never)]
    fn remove_level(&mut self, layout: &Layout, level: u32) {
        let &LevelCell { ladder, side_key, price, .. } = self.levels.cells.get(level);
        let cell = self.ladders.cells.get_mut::<LadderCell>(ladder);
        tree::remove(&mut self.levels.cells, cell, level);
        if cell.root == NONE {
            self.ladder_index
                .remove(self.ladder_index.locate(layout.hash_pair(side_key, 0), ladder));
            self.ladders.release(ladder);
        }
        self.level_index
            .remove(self.level_index.locate(level_hash(layout, side_key, price), level));
        self.levels.release(level);
    }

    pub(crate) fn thaw(&mut self) {
        [&mut self.levels, &mut self.ladders].into_iter().for_each(|slab| slab.cells.thaw());
        [&mut self.level_index, &mut self.ladder_index].into_iter().for_each(Index::thaw);
    }

    pub(crate) fn freeze(&mut self) -> Ladders<Frozen> {
        Ladders {
            levels: self.levels.freeze(),
            level_index: self.level_index.freeze(),
            ladders: self.ladders.freeze(),
            ladder_index: self.ladder_index.freeze(),
        }
    }
}

/// Points `front.0` back at `front.1`, and `back.1` forward at `back.0`. Where there is no such
/// order, the level's head or tail stands in.
#[inline]
fn join(slots: &mut Slab, level: &mut LevelCell, front: (u32, u32), back: (u32, u32)) {
    match front {
        (NONE, first) => level.head = first,
        (ahead, behind) => slots.cells.get_mut::<OrderCell>(ahead).behind = behind,
    }
    match back {
        (last, NONE) => level.tail = last,
        (ahead, behind) => slots.cells.get_mut::<OrderCell>(behind).ahead = ahead,
    }
}

/// The slots ahead of and behind an order that is not simply last in a queue that has others. That
/// happens when a block is undone, and when its deltas come in another order than its changes did.
#[cold]
fn neighbours(
    slots: &Slab,
    level: u32,
    cell: &LevelCell,
    slot: u32,
    order: &Order,
    hint: u32,
) -> (u32, u32) {
    let at = |slot| slots.cells.get::<OrderCell>(slot);
    let is_ahead = |slot| (at(slot).order.priority, at(slot).order.id) < (order.priority, order.id);
    if !is_ahead(cell.head) {
        return (NONE, cell.head);
    }
    let hinted = hint != slot && slots.is_in_use(hint) && at(hint).level == level;
    let mut ahead = if hinted { hint } else { cell.tail };
    while !is_ahead(ahead) {
        ahead = at(ahead).ahead;
    }
    while at(ahead).behind != NONE && is_ahead(at(ahead).behind) {
        ahead = at(ahead).behind;
    }
    (ahead, at(ahead).behind)
}
