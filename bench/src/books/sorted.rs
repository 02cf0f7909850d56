//! A bare book in the style of the fastest public ones. Each side is a sorted vector with the best
//! level last, and each order has a handle to its level, so only a new price or an emptied level
//! searches or moves anything.
//!
//! Orders and levels come from one pool, which reuses first what was freed last. A level and its
//! orders form a circular list, so linking and unlinking take no branch. The hash table is chained
//! through the orders, and is sized once, from the capacity.

use std::iter::successors;

use anyhow::{Context, Result};
use deltabus::Side;

use super::{Book, Capacity, Depth, Level};
use crate::tape::{Change, Step};

const NONE: u32 = u32::MAX;
/// How many levels are scanned from the best, before the rest are bisected.
const NEAR_LEVELS: usize = 16;
/// How many steps apart the stages of prefetching are.
const STAGE_STEPS: usize = 6;

/// With `PREFETCH`, a replay looks ahead in its inputs, as deltabus's does.
pub struct SortedBook<const PREFETCH: bool> {
    nodes: Vec<Node>,
    /// The first free node, from which the others are chained.
    free: u32,
    /// The first order of each chain. Each instrument has `1 << bucket_bits` of them.
    buckets: Vec<u32>,
    bucket_bits: u32,
    /// Each instrument's bids, then its asks, in ascending order of rank.
    sides: Vec<Vec<Rung>>,
}

#[derive(Clone, Copy)]
pub struct Input {
    id: u64,
    /// The price of a bid, or the negated price of an ask, so that the best is the highest.
    rank: i64,
    /// An index into the sides.
    side: u32,
    size: u32,
    change: Change,
}

/// An order or a level. A level is ahead of its first order, and behind its last.
#[derive(Clone, Copy)]
#[repr(align(32))]
struct Node {
    /// An order's id, or a level's rank.
    key: u64,
    size: u64,
    ahead: u32,
    behind: u32,
    /// An order's level, or a level's side.
    parent: u32,
    /// The next order in the bucket, or the next free node.
    chain: u32,
}

#[derive(Clone, Copy)]
struct Rung {
    rank: i64,
    level: u32,
}

impl<const PREFETCH: bool> SortedBook<PREFETCH> {
    pub fn new(Capacity { instruments, orders }: Capacity) -> Self {
        let instruments = instruments as usize;
        let bucket_bits = (4 * orders.div_ceil(instruments)).max(2).next_power_of_two().ilog2();
        Self {
            // At worst, each order has a level to itself.
            nodes: Vec::with_capacity(2 * orders),
            free: NONE,
            buckets: vec![NONE; instruments << bucket_bits],
            bucket_bits,
            sides: vec![Vec::new(); 2 * instruments],
        }
    }

    #[inline(always)]
    fn bucket(&self, input: &Input) -> usize {
        let hash = input.id.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - self.bucket_bits);
        (input.side as usize / 2) << self.bucket_bits | hash as usize
    }

    #[inline(always)]
    fn node(&mut self, index: u32) -> &mut Node {
        &mut self.nodes[index as usize]
    }

    #[inline(always)]
    fn allocate(&mut self, make: impl FnOnce(u32) -> Node) -> u32 {
        let index = self.free;
        if let Some(node) = self.nodes.get_mut(index as usize) {
            self.free = node.chain;
            *node = make(index);
            return index;
        }
        let index = self.nodes.len() as u32;
        self.nodes.push(make(index));
        index
    }

    #[inline(always)]
    fn release(&mut self, index: u32) {
        self.node(index).chain = self.free;
        self.free = index;
    }

    /// The level of this rank, which is made if there is none.
    #[inline(always)]
    fn level(&mut self, side: u32, rank: i64) -> u32 {
        let rungs = &self.sides[side as usize];
        let place = rungs_up_to(rungs, rank);
        if let Some(rung) = rungs[..place].last().filter(|rung| rung.rank == rank) {
            return rung.level;
        }
        let level = self.allocate(|level| Node {
            key: rank as u64,
            size: 0,
            ahead: level,
            behind: level,
            parent: side,
            chain: NONE,
        });
        self.sides[side as usize].insert(place, Rung { rank, level });
        level
    }

    #[inline(always)]
    fn add(&mut self, input: &Input) {
        let level = self.level(input.side, input.rank);
        let last = self.node(level).ahead;
        let bucket = self.bucket(input);
        let chain = self.buckets[bucket];
        let size = input.size.into();
        let order = Node { key: input.id, size, ahead: last, behind: level, parent: level, chain };
        let order = self.allocate(|_| order);
        self.buckets[bucket] = order;
        self.node(last).behind = order;
        let level = self.node(level);
        level.ahead = order;
        level.size += size;
    }

    #[inline(always)]
    fn reduce(&mut self, input: &Input, by: u32) -> Option<()> {
        let mut index = self.buckets[self.bucket(input)];
        while self.nodes.get(index as usize)?.key != input.id {
            index = self.node(index).chain;
        }
        let order = self.node(index);
        order.size -= u64::from(by);
        let level = order.parent;
        self.node(level).size -= u64::from(by);
        Some(())
    }

    /// Takes an order out of the hash table, and gives its index.
    #[inline(always)]
    fn unchain(&mut self, input: &Input) -> Option<u32> {
        let bucket = self.bucket(input);
        let mut index = self.buckets[bucket];
        let mut order = *self.nodes.get(index as usize)?;
        if order.key == input.id {
            self.buckets[bucket] = order.chain;
            return Some(index);
        }
        loop {
            let previous = index;
            index = order.chain;
            order = *self.nodes.get(index as usize)?;
            if order.key == input.id {
                self.node(previous).chain = order.chain;
                return Some(index);
            }
        }
    }

    #[inline(always)]
    fn delete(&mut self, input: &Input) -> Option<()> {
        let index = self.unchain(input)?;
        let Node { size, ahead, behind, parent: level, .. } = *self.node(index);
        self.release(index);
        self.node(ahead).behind = behind;
        self.node(behind).ahead = ahead;
        self.node(level).size -= size;
        // Only the level itself can be both ahead of an order and behind it.
        if ahead == behind {
            let Node { key: rank, parent: side, .. } = *self.node(level);
            let rungs = &mut self.sides[side as usize];
            rungs.remove(rungs_up_to(rungs, rank as i64) - 1);
            self.release(level);
        }
        Some(())
    }

    /// Prefetches for three later steps. Each stage follows what the one before has fetched.
    #[inline(always)]
    fn look_ahead(&self, upcoming: &[Input]) {
        let Some(upcoming) = upcoming.get(..=3 * STAGE_STEPS) else { return };
        let node = |index: u32| self.nodes.as_ptr().wrapping_add(index as usize);

        let far = &upcoming[3 * STAGE_STEPS];
        prefetch(&self.buckets[self.bucket(far)]);
        prefetch(&self.sides[far.side as usize]);

        let middle = &upcoming[2 * STAGE_STEPS];
        if middle.change == Change::Add {
            let end = self.sides[middle.side as usize].as_ptr_range().end;
            prefetch(end.wrapping_sub(1));
            prefetch(end.wrapping_sub(5));
        } else {
            prefetch(node(self.buckets[self.bucket(middle)]));
        }

        let near = &upcoming[STAGE_STEPS];
        if near.change == Change::Add {
            let rungs = &self.sides[near.side as usize];
            if let Some(rung) = rungs[..rungs_up_to(rungs, near.rank)].last() {
                prefetch(node(rung.level));
            }
        } else if let Some(order) = self.nodes.get(self.buckets[self.bucket(near)] as usize) {
            [order.parent, order.ahead, order.behind].into_iter().map(node).for_each(prefetch);
        }
    }
}

/// How many rungs have this rank or a lower one.
#[inline(always)]
fn rungs_up_to(rungs: &[Rung], rank: i64) -> usize {
    let (deep, near) = rungs.split_at(rungs.len().saturating_sub(NEAR_LEVELS));
    match near.iter().rposition(|rung| rung.rank <= rank) {
        Some(index) => deep.len() + index + 1,
        None => deep.partition_point(|rung| rung.rank <= rank),
    }
}

#[inline(always)]
#[allow(unsafe_code, reason = "there is no stable, safe prefetch")]
fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch of any address is only a hint.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch of any address is only a hint, and changes no register or memory.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly));
    }
}

impl<const PREFETCH: bool> Book for SortedBook<PREFETCH> {
    type Input = Input;

    fn input(&Step { id, price, instrument, size, change, side, .. }: &Step) -> Input {
        let is_ask = side == Side::ASK;
        let rank = if is_ask { -price } else { price };
        Input { id, rank, side: 2 * instrument + u32::from(is_ask), size, change }
    }

    #[inline(always)]
    fn apply(&mut self, input: &Input) -> Result<()> {
        match input.change {
            Change::Add => {
                self.add(input);
                Ok(())
            }
            Change::Reduce(by) => self.reduce(input, by).context("no order to reduce"),
            Change::Delete => self.delete(input).context("no order to delete"),
        }
    }

    #[inline(never)]
    fn replay(&mut self, inputs: &[Input]) -> Result<()> {
        for (index, input) in inputs.iter().enumerate() {
            if PREFETCH {
                self.look_ahead(&inputs[index..]);
            }
            self.apply(input)?;
        }
        Ok(())
    }
}

impl<const PREFETCH: bool> Depth for SortedBook<PREFETCH> {
    fn levels(&self, instrument: u32) -> Result<Vec<Level>> {
        let mut levels = Vec::new();
        for (side, sign, index) in [(Side::BID, 1, 0), (Side::ASK, -1, 1)] {
            for &Rung { rank, level } in self.sides[2 * instrument as usize + index].iter().rev() {
                let behind =
                    |node: &Node| (node.behind != level).then(|| &self.nodes[node.behind as usize]);
                let level = &self.nodes[level as usize];
                let orders = successors(behind(level), |order| behind(order));
                let queue = Some(orders.map(|order| (order.key, order.size as u32)).collect());
                levels.push(Level { side, price: sign * rank, size: level.size, queue });
            }
        }
        Ok(levels)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::books::PlainBook;
    use crate::tape::Tape;

    #[test]
    fn it_agrees_with_the_plain_book_even_with_too_few_buckets() {
        let steps: Vec<_> = Tape::sample().spread(3).collect();
        let capacity = Capacity::of(&steps);
        let mut plain = PlainBook::new(capacity);
        plain.replay(&PlainBook::inputs(&steps)).unwrap();
        for orders in [capacity.orders, 0] {
            let mut sorted = SortedBook::<true>::new(Capacity { orders, ..capacity });
            sorted.replay(&SortedBook::<true>::inputs(&steps)).unwrap();
            for instrument in 0..3 {
                assert_eq!(sorted.levels(instrument).unwrap(), plain.levels(instrument).unwrap());
            }
        }
    }
}
