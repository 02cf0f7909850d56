//! The price levels of each side of each book, in order: B+ trees whose nodes share one slab.
//!
//! Orders find their level by hash, so a tree is searched only when a level comes or goes. A side with a
//! few levels is one sorted array, and one with a few hundred is two. Every node but a root is at least a
//! quarter full, so no depth of book and no order of prices costs more than the logarithm of the depth.

use bytemuck::{Pod, Zeroable};

use crate::storage::{Cells, Column, Frozen, Slab};
use crate::{Decimal, Side};

const MOST_ENTRIES: usize = 20;
const FEWEST_ENTRIES: usize = MOST_ENTRIES / 4;
const NODE_WORDS: usize = size_of::<Node>() / 8;

/// Entries from the best price to the worst. Those of a leaf are levels. Those of other nodes are nodes,
/// each with the best price that may be in it. The price of a tree's very first entries means nothing.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Node {
    _slab: u32,
    len: u16,
    /// A leaf has height 0.
    height: u16,
    prices: [Decimal; MOST_ENTRIES],
    cells: [u32; MOST_ENTRIES],
    _reserved: u64,
}

const _: () = assert!(size_of::<Node>() == 256);

type Entry = (Decimal, u32);

/// A number that is lower for a better price.
#[inline(always)]
fn rank(side: Side, price: Decimal) -> i128 {
    price.in_smallest_units() ^ -i128::from(side == Side::BID)
}

impl Node {
    fn len(&self) -> usize {
        self.len.into()
    }

    fn entries(&self) -> impl Iterator<Item = Entry> {
        self.prices.into_iter().zip(self.cells).take(self.len())
    }

    /// The index of the first entry from `start` on that is worse than `price`.
    #[inline]
    fn first_worse(&self, start: usize, side: Side, price: Decimal) -> usize {
        let limit = rank(side, price);
        let prices = self.prices[start..self.len()].iter();
        start + prices.take_while(|&&own| rank(side, own) <= limit).count()
    }

    /// The index of the child that `price` belongs in.
    #[inline]
    fn child_for(&self, side: Side, price: Decimal) -> usize {
        self.first_worse(1, side, price) - 1
    }

    fn insert(&mut self, index: usize, (price, cell): Entry) {
        let len = self.len();
        self.prices.copy_within(index..len, index + 1);
        self.cells.copy_within(index..len, index + 1);
        self.prices[index] = price;
        self.cells[index] = cell;
        self.len += 1;
    }

    fn remove(&mut self, index: usize) {
        let len = self.len();
        self.prices.copy_within(index + 1..len, index);
        self.cells.copy_within(index + 1..len, index);
        self.len -= 1;
    }

    fn refill(&mut self, entries: impl Iterator<Item = Entry>) {
        self.len = 0;
        entries.for_each(|entry| self.insert(self.len(), entry));
    }
}

/// Every tree of one table. Each is known by the cell of its root, which stays the same.
#[derive(Debug)]
pub(super) struct Trees<C = Column> {
    nodes: Slab<C>,
}

/// A position in a walk over a tree's levels.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Walk {
    root: u32,
    side: Side,
    leaf: u32,
    index: usize,
    /// A price that leads to the next leaf, if there is one.
    next_leaf: Option<Decimal>,
}

impl<C: Cells> Trees<C> {
    #[inline]
    fn node(&self, cell: u32) -> &Node {
        self.nodes.cells.whole(cell)
    }

    /// Starts a walk at the best level, or else at the leaf that `from` belongs in.
    pub(super) fn walk(&self, root: u32, side: Side, from: Option<Decimal>) -> Walk {
        let mut walk = Walk { root, side, leaf: root, index: 0, next_leaf: None };
        while let node @ Node { height: 1.., .. } = self.node(walk.leaf) {
            let index = from.map_or(0, |price| node.child_for(side, price));
            walk.leaf = node.cells[index];
            walk.next_leaf = node.prices[..node.len()].get(index + 1).copied().or(walk.next_leaf);
        }
        walk
    }

    /// The walk's next level, each worse than the last.
    #[inline]
    pub(super) fn next(&self, walk: &mut Walk) -> Option<u32> {
        if walk.index == self.node(walk.leaf).len() {
            *walk = self.walk(walk.root, walk.side, Some(walk.next_leaf?));
        }
        walk.index += 1;
        Some(self.node(walk.leaf).cells[walk.index - 1])
    }
}

impl Trees {
    pub(super) fn new() -> Self {
        Self { nodes: Slab::new(NODE_WORDS) }
    }

    /// Trees never have more nodes than levels.
    pub(super) fn reserve(&mut self, nodes: usize) -> Option<()> {
        self.nodes.reserve(nodes)
    }

    fn node_mut(&mut self, cell: u32) -> &mut Node {
        self.nodes.cells.whole_mut(cell)
    }

    /// Fetches all of a node, so that its lines do not miss one after the other.
    #[inline]
    pub(super) fn prefetch(&self, cell: u32) {
        self.nodes.cells.prefetch_words(cell, NODE_WORDS);
    }

    /// Fetches the child that `price` belongs in, if the node has children. It need not be in use.
    pub(super) fn prefetch_child(&self, cell: u32, side: Side, price: Decimal) {
        if let node @ Node { height: 1.., len: 1.., .. } = self.node(cell) {
            self.prefetch(node.cells[node.child_for(side, price)]);
        }
    }

    fn add_node(&mut self, height: u16, entries: impl Iterator<Item = Entry>) -> u32 {
        let cell = self.nodes.take_or_grow();
        let node = self.node_mut(cell);
        node.height = height;
        node.refill(entries);
        cell
    }

    fn remove_node(&mut self, cell: u32) {
        self.nodes.release(self.nodes.cells.at(cell));
    }

    /// Makes a tree of one level, and gives its root.
    pub(super) fn plant(&mut self, price: Decimal, level: u32) -> u32 {
        self.add_node(0, [(price, level)].into_iter())
    }

    /// Adds a level whose price the tree does not have, and tells whether that is now the best.
    pub(super) fn insert(&mut self, root: u32, side: Side, price: Decimal, level: u32) -> bool {
        self.prefetch(root);
        if self.node(root).len() == MOST_ENTRIES {
            let old = *self.node(root);
            let only = self.add_node(old.height, old.entries());
            let node = self.node_mut(root);
            node.height += 1;
            node.refill([(old.prices[0], only)].into_iter());
        }
        // Full nodes are split on the way down, so a parent is never full.
        let mut cell = root;
        let mut is_best = true;
        while let node @ Node { height: 1.., .. } = self.node(cell) {
            let index = node.child_for(side, price);
            let child = node.cells[index];
            self.prefetch(child);
            if self.node(child).len() == MOST_ENTRIES {
                self.split(cell, index);
            } else {
                cell = child;
                is_best &= index == 0;
            }
        }
        let leaf = self.node_mut(cell);
        let index = leaf.first_worse(0, side, price);
        leaf.insert(index, (price, level));
        is_best && index == 0
    }

    /// Moves the worse half of a child of `parent` to a new node.
    #[cold]
    fn split(&mut self, parent: u32, index: usize) {
        const HALF: usize = MOST_ENTRIES / 2;
        let child = self.node(parent).cells[index];
        let full = *self.node(child);
        self.node_mut(child).len = HALF as u16;
        let worse = self.add_node(full.height, full.entries().skip(HALF));
        self.node_mut(parent).insert(index + 1, (full.prices[HALF], worse));
    }

    /// Removes a level that the tree has, and tells whether any is left. Otherwise the tree is gone.
    pub(super) fn remove(&mut self, root: u32, side: Side, price: Decimal) -> bool {
        self.prefetch(root);
        // Thin nodes are filled on the way down, so each can lose an entry.
        let mut cell = root;
        while let node @ Node { height: 1.., .. } = self.node(cell) {
            let index = node.child_for(side, price);
            let child = node.cells[index];
            self.prefetch(child);
            if self.node(child).len() <= FEWEST_ENTRIES {
                self.even_out(cell, index.max(1) - 1);
            } else {
                cell = child;
            }
        }
        let leaf = self.node_mut(cell);
        let index = leaf.prices[..leaf.len()].iter().position(|&own| own == price);
        leaf.remove(index.expect("the level is in its tree"));
        let has_more = leaf.len > 0;
        if !has_more {
            self.remove_node(root);
        }
        has_more
    }

    /// The level with the best price.
    pub(super) fn best(&self, root: u32) -> u32 {
        let mut node = self.node(root);
        while node.height > 0 {
            node = self.node(node.cells[0]);
        }
        node.cells[0]
    }

    /// Joins two neighbours among the children of `parent`, or shares their entries if they are many.
    #[cold]
    fn even_out(&mut self, parent: u32, first: usize) {
        let cells = [first, first + 1].map(|index| self.node(parent).cells[index]);
        let [better, worse] = cells.map(|cell| *self.node(cell));
        let mut entries = better.entries().chain(worse.entries());
        let total = better.len() + worse.len();
        // A node that is joined keeps some free space, so that it is not split again at once.
        if total > MOST_ENTRIES - FEWEST_ENTRIES {
            self.node_mut(cells[0]).refill(entries.by_ref().take(total / 2));
            self.node_mut(cells[1]).refill(entries);
            self.node_mut(parent).prices[first + 1] = self.node(cells[1]).prices[0];
            return;
        }
        self.remove_node(cells[1]);
        if self.node(parent).len() > 2 {
            self.node_mut(cells[0]).refill(entries);
            self.node_mut(parent).remove(first + 1);
        } else {
            // Only a root can be so thin. It takes the place of its last child.
            self.remove_node(cells[0]);
            let root = self.node_mut(parent);
            root.height -= 1;
            root.refill(entries);
        }
    }

    pub(super) fn thaw(&mut self) {
        self.nodes.cells.thaw();
    }

    pub(super) fn freeze(&mut self) -> Trees<Frozen> {
        Trees { nodes: self.nodes.freeze() }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// Adds each price that is not there and removes each that is, beside an ordered map.
    fn toggle(side: Side, cents: impl Iterator<Item = i64>) {
        let mut trees = Trees::new();
        let mut root = None;
        let mut model = BTreeMap::new();
        for (level, cents) in (0..).zip(cents) {
            let price = Decimal::new(cents, 2).unwrap();
            let key = if side == Side::BID { -cents } else { cents };
            if model.remove(&key).is_some() {
                root = root.filter(|&root| trees.remove(root, side, price));
            } else {
                model.insert(key, level);
                let is_best = root.is_none_or(|root| trees.insert(root, side, price, level));
                assert_eq!(is_best, model.keys().next() == Some(&key));
                root = root.or_else(|| Some(trees.plant(price, level)));
            }
            assert_eq!(root.map(|root| trees.best(root)), model.values().next().copied());
            assert!(trees.nodes.len() <= model.len().min(1 + model.len() / (FEWEST_ENTRIES - 1)));
            if let Some(root) = root.filter(|_| level % 97 == 0) {
                let mut walk = trees.walk(root, side, None);
                assert!(std::iter::from_fn(|| trees.next(&mut walk)).eq(model.values().copied()));
                assert!(u32::from(trees.node(root).height) <= model.len().ilog(FEWEST_ENTRIES));
            }
        }
    }

    #[test]
    fn a_tree_stays_ordered_and_shallow_in_any_order_of_prices() {
        let mut random = fastrand::Rng::with_seed(1);
        for side in [Side::BID, Side::ASK] {
            let (up, down) = (-3_000..3_000, (-3_000..3_000).rev());
            toggle(side, up.clone().chain(up.clone()).chain(down.clone()).chain(up.clone()));
            toggle(side, down.clone().chain(up.clone().step_by(2)).chain(down));
            toggle(side, (1..3_000).flat_map(|cents| [cents, -cents]).cycle().take(12_000));
            for range in [3, 30, 60, 900, 9_000] {
                toggle(side, (0..30_000).map(|_| random.i64(..).rem_euclid(range)));
            }
        }
    }
}
