//! The order of inner joins. Where the written one would pair every row of one side with every row of the
//! other, the relations are joined along their conditions instead.
//!
//! No relation's size is known, so the written order decides whatever the conditions leave open.

use super::Planner;
use super::join::{Shape, Terms, Tree};
use crate::Result;
use crate::definition::Edition;
use crate::expr::{Comparison, Expr, Op};

/// The parts whose columns `expr` reads, in ascending order.
fn parts_read(expr: &Expr, part_of: &dyn Fn(usize) -> usize) -> Vec<usize> {
    let mut parts = Vec::new();
    expr.columns(&mut |column| parts.push(part_of(column)));
    parts.sort_unstable();
    parts.dedup();
    parts
}

/// Whether a hash join of two parts can take `condition` as a key.
fn is_key(condition: &Expr, part_of: &dyn Fn(usize) -> usize) -> bool {
    let read = |arg: usize| parts_read(&condition.args[arg], part_of);
    condition.op == Op::Compare(Comparison::EQUAL)
        && matches!((&read(0)[..], &read(1)[..]), ([left], [right]) if left != right)
}

impl Tree {
    #[recursive::recursive]
    fn has_changelog(&self) -> bool {
        match &self.shape {
            Shape::Leaf(plan) => plan.is_changelog,
            Shape::Join(sides, _) => sides.iter().any(Self::has_changelog),
        }
    }

    /// Whether it is a join whose relations give the same rows in any order. What a stream is joined to
    /// decides what kind of join that is, unless it is a plain table.
    fn is_free(&self) -> bool {
        let Shape::Join(sides, Terms { keeps, on: _, within_ns, is_asof }) = &self.shape else {
            return false;
        };
        let [left, right] = &**sides;
        let is_timed = match (right.has_stream(), right.has_changelog()) {
            (true, _) => left.has_stream() || left.has_changelog(),
            (false, true) => left.has_stream(),
            (false, false) => false,
        };
        *keeps == [false; 2] && within_ns.is_none() && !is_asof && !is_timed
    }

    /// Whether any of the free joins at its top has no key.
    #[recursive::recursive]
    fn pairs_every_row(&self) -> bool {
        match &self.shape {
            Shape::Join(sides, terms) if self.is_free() => {
                let side_of = |column| usize::from(column >= sides[0].columns.len());
                !terms.on.iter().any(|condition| is_key(condition, &side_of))
                    || sides.iter().any(Self::pairs_every_row)
            }
            _ => false,
        }
    }

    /// Undoes the free joins at its top. Its columns are those from `first` on.
    #[recursive::recursive]
    fn take_apart(self, first: usize, parts: &mut Vec<Part>, conditions: &mut Vec<Expr>) {
        match (self.is_free(), self) {
            (true, Self { filters, shape: Shape::Join(sides, terms), .. }) => {
                let [left, right] = *sides;
                let middle = first + left.columns.len();
                left.take_apart(first, parts, conditions);
                right.take_apart(middle, parts, conditions);
                let own = terms.on.into_iter().chain(filters);
                conditions.extend(own.map(|own| own.with_columns(&|column| first + column)));
            }
            (_, tree) => {
                parts.push(Part { written: (first..first + tree.columns.len()).collect(), tree });
            }
        }
    }
}

/// Some of the relations, joined.
struct Part {
    tree: Tree,
    /// Where each of its columns is in the written order.
    written: Vec<usize>,
}

/// For each column in the written order, the index of its part and its index there.
fn places(parts: &[Part]) -> Vec<(usize, usize)> {
    let mut places = vec![(0, 0); parts.iter().map(|part| part.written.len()).sum()];
    for (index, part) in parts.iter().enumerate() {
        for (column, &written) in part.written.iter().enumerate() {
            places[written] = (index, column);
        }
    }
    places
}

/// The two parts to join next: best of all those that a key links, and then those of the condition that is
/// nearest to being known.
fn next_pair(parts: &[Part], conditions: &[Expr]) -> [usize; 2] {
    let places = places(parts);
    let part_of = |column: usize| places[column].0;
    let links = conditions.iter().filter_map(|condition| {
        let read = parts_read(condition, &part_of);
        Some((read.len(), !is_key(condition, &part_of), *read.first_chunk()?))
    });
    links.min().map_or([0, 1], |(.., pair)| pair)
}

impl Planner<'_> {
    /// Gives a tree with the same columns and rows, which pairs every row only where no key could avoid it.
    pub(super) fn reordered(&mut self, tree: Tree) -> Result<Tree> {
        if self.edition == Edition::First { Ok(tree) } else { self.reorder(tree, false) }
    }

    /// If it `is_checked`, the free joins at its top are known to have keys.
    #[recursive::recursive]
    fn reorder(&mut self, tree: Tree, is_checked: bool) -> Result<Tree> {
        if !is_checked && tree.pairs_every_row() {
            return self.join_along_conditions(tree);
        }
        let is_free = tree.is_free();
        let Shape::Join(sides, terms) = tree.shape else { return Ok(tree) };
        let [left, right] = *sides;
        let sides = [self.reorder(left, is_free)?, self.reorder(right, is_free)?];
        Ok(Tree { shape: Shape::Join(sides.into(), terms), ..tree })
    }

    /// Every condition has sunk by now, so the result can be a leaf, which has the written order of columns.
    fn join_along_conditions(&mut self, tree: Tree) -> Result<Tree> {
        let columns = tree.columns.clone();
        let (mut parts, mut conditions) = (Vec::new(), Vec::new());
        tree.take_apart(0, &mut parts, &mut conditions);
        let reorder = |part: Part| Ok(Part { tree: self.reorder(part.tree, false)?, ..part });
        let mut parts = parts.into_iter().map(reorder).collect::<Result<Vec<_>>>()?;
        while parts.len() > 1 {
            let [first, second] = next_pair(&parts, &conditions);
            let right = parts.remove(second);
            let left = parts.remove(first);
            let tree = Tree::join([left.tree, right.tree], [false; 2])?;
            parts.insert(first, Part { tree, written: [left.written, right.written].concat() });
            let places = places(&parts);
            let is_known = |condition: &mut Expr| {
                parts_read(condition, &|column| places[column].0).iter().all(|&part| part == first)
            };
            for condition in conditions.extract_if(.., is_known) {
                parts[first].tree.add(condition.with_columns(&|column| places[column].1), true);
            }
        }
        let places = places(&parts);
        let plan = self.grow(parts.remove(0).tree)?;
        let items = places.iter().map(|&(_, column)| plan.item(column)).collect();
        let mut plan = self.project_only(plan, items);
        for (column, named) in plan.columns.iter_mut().zip(columns) {
            *column = column.renamed(named);
        }
        // The order of a key's columns is that of an output's key, and ranks rows for `first_value`.
        plan.identity
            .iter_mut()
            .filter(|_| !plan.is_stream)
            .for_each(|identity| identity.sort_unstable());
        Ok(Tree::leaf(plan))
    }
}
