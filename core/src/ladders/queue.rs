//! Keeps the queues of a table of orders, and their levels, in step with its rows.

use std::hint::select_unpredictable;

use bytemuck::{Pod, Zeroable};

use super::levels::{Ladders, LevelCell, side_key};
use crate::row::{BookKind, Order, PriceLevel, Shape, slot_header_words};
use crate::storage::{At, Cells, NONE, Probe, Slab, Vacant};

/// An order's slot. A queue is a doubly linked list of them, ordered by priority and then by id.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct OrderCell {
    _slab: u32,
    pub(super) level: u32,
    pub(crate) ahead: u32,
    pub(crate) behind: u32,
    pub(crate) order: Order,
}

const _: () =
    assert!(std::mem::offset_of!(OrderCell, order) == slot_header_words(BookKind::Orders) * 8);

impl OrderCell {
    #[inline(always)]
    fn set_place(&mut self, level: u32, ahead: u32, behind: u32) {
        self.level = level;
        self.ahead = ahead;
        self.behind = behind;
    }
}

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

#[inline]
pub(crate) fn ahead_of(slots: &Slab, at: At) -> u32 {
    slots.cells.get::<OrderCell>(at).ahead
}

/// The level of the order in `slot`, as a number that only its queue has.
#[inline]
pub(crate) fn queue_of(slots: &Slab, slot: u32) -> u32 {
    slots.cells.get::<OrderCell>(slots.cells.at(slot)).level
}

/// Takes each order's number, [queue](queue_of) and row, and gives the numbers queue by queue, each from its head.
///
/// Following the queues' links would wait for one cache miss after another, and comparing rows for two at each step.
/// So this sorts plain numbers.
pub(crate) fn queue_by_queue<'a>(
    orders: impl Iterator<Item = (u32, u32, &'a [u64])>,
    count: usize,
) -> impl Iterator<Item = u32> {
    let mut keys = Vec::with_capacity(count);
    keys.extend(orders.map(|(number, queue, row)| {
        u128::from(queue) << 96 | u128::from(Order::of(row).priority) << 32 | u128::from(number)
    }));
    keys.sort_unstable();
    keys.into_iter().map(|key| key as u32)
}

impl Ladders {
    /// Queues the order in `slot`, and gives its priority.
    #[inline(always)]
    pub(crate) fn enqueue(
        &mut self,
        shape: impl Shape,
        slots: &mut Slab,
        slot: u32,
        order: &Order,
        place: Placement,
    ) -> u64 {
        let level = match self.probe_level(side_key(order.instrument, order.side), order.price) {
            Probe::Found(found) => found.cell,
            Probe::Vacant(at) => return self.enqueue_first(at, slots, slot, place),
        };
        let cell = self.levels.cells_mut().whole_mut::<LevelCell>(level);
        cell.orders += 1;
        cell.add(order.size.in_smallest_units());
        let priority = match place {
            Placement::Back => cell.last_priority.saturating_add(1),
            _ if cell.last_priority < order.priority => order.priority,
            Placement::ByPriority { hint } => return self.enqueue_inside(slots, slot, level, hint),
        };
        let ahead = std::mem::replace(&mut cell.tail, slot);
        cell.last_priority = priority;
        slots.cells.prefetch_for_writing(shape.slot(ahead));
        slots.cells.get_mut::<OrderCell>(shape.slot(ahead)).behind = slot;
        let own = slots.cells.get_mut::<OrderCell>(shape.slot(slot));
        own.set_place(level, ahead, NONE);
        own.order.priority = priority;
        priority
    }

    /// Makes a level of the one order in `slot`.
    #[inline(never)]
    fn enqueue_first(&mut self, at: Vacant, slots: &mut Slab, slot: u32, place: Placement) -> u64 {
        let own = slots.cells.get_mut::<OrderCell>(slots.cells.at(slot));
        let Order { instrument, side, price, size, .. } = own.order;
        let level = self.add_level(at, &PriceLevel::new(instrument, side, price, size));
        let cell = self.levels.cells_mut().whole_mut::<LevelCell>(level);
        cell.orders = 1;
        (cell.head, cell.tail) = (slot, slot);
        own.set_place(level, NONE, NONE);
        if place == Placement::Back {
            own.order.priority = 1;
        }
        cell.last_priority = own.order.priority;
        own.order.priority
    }

    /// Queues an order that is not simply last in a level that has others, and has counted it. That
    /// happens when a block is undone, and when its deltas come in another order than its changes did.
    #[cold]
    fn enqueue_inside(&mut self, slots: &mut Slab, slot: u32, level: u32, hint: u32) -> u64 {
        let hint = if hint == NONE { self.last_placed } else { hint };
        let cell = self.levels.cells_mut().whole_mut::<LevelCell>(level);
        let (ahead, behind) = neighbours(slots, level, cell, slot, hint);
        match ahead {
            NONE => cell.head = slot,
            _ => slots.cells.get_mut::<OrderCell>(slots.cells.at(ahead)).behind = slot,
        }
        match behind {
            NONE => cell.tail = slot,
            _ => slots.cells.get_mut::<OrderCell>(slots.cells.at(behind)).ahead = slot,
        }
        self.last_placed = slot;
        let own = slots.cells.get_mut::<OrderCell>(slots.cells.at(slot));
        own.set_place(level, ahead, behind);
        cell.last_priority = cell.last_priority.max(own.order.priority);
        own.order.priority
    }

    /// The priority of the order in `slot`, if it left its queue for the back of that of `new`.
    pub(crate) fn priority_at_back(&self, slots: &Slab, slot: u32, new: &Order) -> u64 {
        let level = self.level(new.instrument, new.side, new.price);
        let tail = level.map_or(NONE, |level| self.level_cell(level).tail);
        match if tail == slot { ahead_of(slots, slots.cells.at(slot)) } else { tail } {
            NONE => 1,
            last => {
                slots.cells.get::<OrderCell>(slots.cells.at(last)).order.priority.saturating_add(1)
            }
        }
    }

    /// Takes the order in `slot` out of its queue.
    #[inline(always)]
    pub(crate) fn dequeue(&mut self, shape: impl Shape, slots: &mut Slab, slot: u32) {
        let &OrderCell { level, ahead, behind, ref order, .. } = slots.cells.get(shape.slot(slot));
        let cell = self.levels.cells_mut().whole_mut::<LevelCell>(level);
        if cell.orders == 1 {
            return self.remove_level(level);
        }
        cell.orders -= 1;
        cell.add(-order.size.in_smallest_units());
        // Whether an order is first or last cannot be predicted. Where it has no neighbour, its own
        // slot takes the store, which is dead.
        let is_first = ahead == NONE;
        let is_last = behind == NONE;
        let at_ahead = shape.slot(select_unpredictable(is_first, slot, ahead));
        let at_behind = shape.slot(select_unpredictable(is_last, slot, behind));
        slots.cells.prefetch_for_writing(at_behind);
        cell.head = select_unpredictable(is_first, behind, cell.head);
        cell.tail = select_unpredictable(is_last, ahead, cell.tail);
        let cell_ahead = slots.cells.get_mut::<OrderCell>(at_ahead);
        cell_ahead.behind = behind;
        cell.last_priority =
            select_unpredictable(is_last, cell_ahead.order.priority, cell.last_priority);
        slots.cells.get_mut::<OrderCell>(at_behind).ahead = ahead;
    }

    /// Accounts for the order in `slot` becoming `new`, if that has the same place.
    #[inline(always)]
    pub(crate) fn resize_in_place(
        &mut self,
        shape: impl Shape,
        slots: &Slab,
        slot: u32,
        new: &Order,
    ) -> bool {
        let OrderCell { level, order: old, .. } = slots.cells.get(shape.slot(slot));
        let stays = new.is_at_level_of(old) && new.priority == old.priority;
        if stays {
            let change = new.size.in_smallest_units() - old.size.in_smallest_units();
            self.levels.cells_mut().whole_mut::<LevelCell>(*level).add(change);
        }
        stays
    }
}

/// The slots ahead of and behind the order in `slot`, which is not queued yet.
fn neighbours(slots: &Slab, level: u32, cell: &LevelCell, slot: u32, hint: u32) -> (u32, u32) {
    let at = |slot| slots.cells.get::<OrderCell>(slots.cells.at(slot));
    let order = &at(slot).order;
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
