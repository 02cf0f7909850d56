//! Joins. They are gathered into a tree first, so that each condition can sink as far as it may.

use deltabus::{Field, Type};
use sqlparser::ast::{self, JoinConstraint, JoinOperator, TableFactor, TableWithJoins};

use super::coerce::compared;
use super::literal::interval;
use super::scope::NO_COLUMN;
use super::{Column, Item, Plan, Planner, Reach, Scope, Typed, access, check_width, side_of};
use crate::access::Access;
use crate::definition::Edition;
use crate::error::{fail, refuse};
use crate::expr::{Comparison, Expr, Op};
use crate::operator::{EventTime, Join, Matcher, TemporalJoin, WithinJoin};
use crate::relation::refit;
use crate::scan::{LeafRows, Reading, Scan};
use crate::syntax::{plain_name, split_mark, split_within};
use crate::value::Tuple;
use crate::{Error, Result};

pub(super) struct Tree {
    pub(super) columns: Vec<Column>,
    /// Conditions on its rows.
    pub(super) filters: Vec<Expr>,
    pub(super) shape: Shape,
}

pub(super) enum Shape {
    Leaf(Plan),
    Join(Box<[Tree; 2]>, Terms),
}

#[derive(Default)]
pub(super) struct Terms {
    /// Whether each side's rows are kept if they match nothing.
    pub(super) keeps: [bool; 2],
    /// Over the left side's columns and then the right's.
    pub(super) on: Vec<Expr>,
    pub(super) within_ns: Option<i64>,
    pub(super) is_asof: bool,
}

impl Tree {
    pub(super) fn leaf(plan: Plan) -> Self {
        Self { columns: plan.columns.clone(), filters: Vec::new(), shape: Shape::Leaf(plan) }
    }

    pub(super) fn join(sides: [Self; 2], keeps: [bool; 2]) -> Result<Self> {
        check_width(sides.iter().map(|side| side.columns.len()).sum(), "columns in a join")?;
        let mut columns = Vec::new();
        for (side, is_padded) in sides.iter().zip([keeps[1], keeps[0]]) {
            columns.extend(side.columns.iter().map(|column| {
                let field = refit(
                    &column.field,
                    column.field.name(),
                    is_padded || column.field.is_nullable(),
                );
                Column { field, ..column.clone() }
            }));
        }
        let shape = Shape::Join(sides.into(), Terms { keeps, ..Terms::default() });
        Ok(Self { columns, filters: Vec::new(), shape })
    }

    pub(super) fn has_stream(&self) -> bool {
        match &self.shape {
            Shape::Leaf(plan) => plan.is_stream,
            Shape::Join(sides, _) => sides.iter().any(Self::has_stream),
        }
    }

    /// Adds a condition of `WHERE`, or if `is_on` one of this join's own.
    #[recursive::recursive]
    pub(super) fn add(&mut self, condition: Expr, is_on: bool) {
        let Shape::Join(sides, terms) = &mut self.shape else {
            return self.filters.push(condition);
        };
        let left_width = sides[0].columns.len();
        // A temporal join must see every version of a row, to know when each ends.
        let is_temporal = |side: usize| {
            matches!(&sides[side].shape, Shape::Leaf(plan) if plan.is_changelog)
                && sides[1 - side].has_stream()
        };
        // `WHERE` tests the row that an as-of join has chosen, and has no say in the choice. The rows that its `ON`
        // rules out still move its watermark.
        let is_after_choice = terms.is_asof && !is_on;
        let may_sink = |&side: &usize| match terms.is_asof {
            true => side == 0 && !(is_on && terms.keeps[0]),
            false => !terms.keeps[if is_on { side } else { 1 - side }] && !is_temporal(side),
        };
        match side_of(&condition, left_width).filter(may_sink) {
            Some(side) => {
                sides[side]
                    .add(condition.with_columns(&|column| column - side * left_width), false);
            }
            None if is_on || terms.keeps == [false; 2] && !is_after_choice => {
                terms.on.push(condition);
            }
            None => self.filters.push(condition),
        }
    }
}

impl<'a> Planner<'a> {
    /// The rows of a `FROM` clause that pass its `WHERE`.
    pub(crate) fn from(
        &mut self,
        from: &'a [TableWithJoins],
        selection: Option<&'a ast::Expr>,
    ) -> Result<Plan> {
        const MAX_LISTED: usize = 100;
        if from.len() > MAX_LISTED {
            fail!("FROM lists more than {MAX_LISTED} relations");
        }
        let mut tree = match from.first() {
            Some(first) => self.tree(first)?,
            None => Tree::leaf(self.constant_rows(vec![Tuple([].into())], Vec::new())?),
        };
        for tables in from.iter().skip(1) {
            tree = Tree::join([tree, self.tree(tables)?], [false; 2])?;
        }
        if let Some(selection) = selection {
            let condition = self.condition(selection, "WHERE", &mut Scope::new(&tree.columns))?;
            condition.conjuncts().into_iter().for_each(|condition| tree.add(condition, false));
        }
        let tree = self.reordered(tree)?;
        self.grow(tree)
    }

    /// Joins two plans as they are now, whatever kinds of relation they are.
    pub(crate) fn join_on(
        &mut self,
        sides: [Plan; 2],
        keeps: [bool; 2],
        on: &'a ast::Expr,
    ) -> Result<Plan> {
        let mut tree =
            Tree::join(sides.map(|side| Tree::leaf(Plan { is_stream: false, ..side })), keeps)?;
        self.constrain(&mut tree, on)?;
        self.grow(tree)
    }

    #[recursive::recursive]
    fn tree(&mut self, tables: &'a TableWithJoins) -> Result<Tree> {
        use JoinOperator as J;
        let mut tree = self.branch(&tables.relation)?;
        let mut looking_ahead = Vec::new();
        for (index, join) in tables.joins.iter().enumerate() {
            let (keeps, constraint) = match &join.join_operator {
                _ if join.global => return Err(Error::unsupported(join)),
                J::Join(on) | J::Inner(on) | J::CrossJoin(on) => ([false, false], on),
                J::Left(on) | J::LeftOuter(on) => ([true, false], on),
                J::Right(on) | J::RightOuter(on) => ([false, true], on),
                J::FullOuter(on) => ([true, true], on),
                _ => return Err(Error::unsupported(join)),
            };
            let left_width = tree.columns.len();
            let right = self.branch(&join.relation)?;
            tree = Tree::join([tree, right], keeps)?;
            match constraint {
                JoinConstraint::On(on) => match self.constrain(&mut tree, on) {
                    Err(error) if may_look_ahead(&error, on, &tables.joins[index..]) => {
                        looking_ahead.push(on);
                    }
                    outcome => outcome?,
                },
                JoinConstraint::Using(names) => {
                    refuse(&[(keeps[1], "USING in a RIGHT or FULL JOIN")])?;
                    names
                        .iter()
                        .try_for_each(|name| using(&mut tree, left_width, plain_name(name)?))?;
                }
                JoinConstraint::None if matches!(join.join_operator, J::CrossJoin(_)) => {}
                JoinConstraint::None => {
                    fail!("a JOIN needs ON or USING; write CROSS JOIN for every pair")
                }
                _ => return Err(Error::unsupported(join)),
            }
        }
        for on in looking_ahead {
            let condition = self.condition(on, "ON", &mut Scope::new(&tree.columns))?;
            condition.conjuncts().into_iter().for_each(|condition| tree.add(condition, false));
        }
        Ok(tree)
    }

    fn branch(&mut self, factor: &'a TableFactor) -> Result<Tree> {
        match factor {
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                self.tree(table_with_joins)
            }
            _ => self.factor(factor).map(Tree::leaf),
        }
    }

    fn constrain(&mut self, tree: &mut Tree, on: &'a ast::Expr) -> Result<()> {
        let (within, on) = split_within(on);
        let (mark, on) = split_mark(on);
        if let Shape::Join(_, terms) = &mut tree.shape {
            terms.is_asof = mark == Some("ASOF");
            refuse(&[(mark.is_some() && (!terms.is_asof || within.is_some()), "this kind of ON")])?;
        }
        let condition = self.condition(on, "ON", &mut Scope::new(&tree.columns))?;
        condition.conjuncts().into_iter().for_each(|condition| tree.add(condition, true));
        if let (Some(within), Shape::Join(_, terms)) = (within.and_then(interval), &mut tree.shape)
        {
            terms.within_ns = Some(within?.length_ns()?);
            tree.columns.push(Column::new(Field::new("", Type::Timestamp).padding()));
        }
        Ok(())
    }

    #[recursive::recursive]
    pub(super) fn grow(&mut self, Tree { columns, filters, shape }: Tree) -> Result<Plan> {
        let plan = match shape {
            Shape::Leaf(plan) => {
                self.scan_in(&plan)
                    .into_iter()
                    .for_each(|scan| scan.access = access::choose(scan, &filters));
                plan
            }
            Shape::Join(sides, terms) => {
                let [left, right] = sides.map(|side| self.grow(side));
                let sides = [left?, right?];
                let mut columns = columns;
                for (column, planned) in
                    columns.iter_mut().zip(sides.iter().flat_map(|side| &side.columns))
                {
                    *column = planned.renamed(column.clone());
                }
                self.join(sides, terms, columns)?
            }
        };
        Ok(self.filter(plan, filters))
    }

    fn scan_in(&mut self, plan: &Plan) -> Option<&mut Scan> {
        if let LeafRows::Scan(scan) = &mut self.leaves[plan.leaf?].rows { Some(scan) } else { None }
    }

    /// Events go on the left of a join's operator.
    fn join_swapped(
        &mut self,
        [left, right]: [Plan; 2],
        terms: Terms,
        mut columns: Vec<Column>,
    ) -> Result<Plan> {
        let left_width = left.columns.len();
        let width = columns.len();
        let moved = |column: usize| (column + width - left_width) % width;
        let on = terms.on.into_iter().map(|condition| condition.with_columns(&moved)).collect();
        let unswapped = columns.clone();
        columns.rotate_left(left_width);
        let plan = self.join(
            [right, left],
            Terms { keeps: [terms.keeps[1], terms.keeps[0]], on, ..terms },
            columns,
        )?;
        let items: Vec<Item> = (0..width).map(|column| plan.item(moved(column))).collect();
        let mut plan = self.project_only(plan, items);
        plan.columns
            .iter_mut()
            .zip(unswapped)
            .for_each(|(column, named)| *column = column.renamed(named));
        Ok(plan)
    }

    fn join(
        &mut self,
        mut sides: [Plan; 2],
        terms: Terms,
        mut columns: Vec<Column>,
    ) -> Result<Plan> {
        let streams = sides.each_ref().map(|side| side.is_stream);
        if terms.is_asof {
            let keys = split_keys(terms.on, sides[0].columns.len());
            return self.asof_join(sides, keys, terms.keeps, columns);
        }
        if terms.within_ns.is_some() && streams != [true; 2] {
            fail!("WITHIN joins two streams, and one side here is a table");
        } else if streams == [false, true] && !terms.keeps[0] {
            return self.join_swapped(sides, terms, columns);
        }
        let Terms { keeps, on, within_ns, .. } = terms;
        let is_of_events = streams == [true, false] && !keeps[1];
        if self.graph.is_continuous && streams == [true; 2] && within_ns.is_none() {
            fail!(
                "a continuous join of two streams needs WITHIN, as in JOIN b WITHIN 10 SECONDS ON ..."
            );
        } else if streams[0] != streams[1] && !is_of_events {
            self.check_is_one_off("an outer join that keeps a table's rows against a stream")?;
        }

        let widths = sides.each_ref().map(|side| side.columns.len());
        let (keys, condition) = split_keys(on, widths[0]);
        let is_to_one = [0, 1].map(|side| {
            let is_key = |column: &usize| keys[side].contains(&Expr::column(*column));
            sides[side].is_unique
                && sides[side].identity.as_ref().is_some_and(|identity| identity.iter().all(is_key))
        });
        let is_temporal = is_of_events && sides[1].is_changelog;
        if is_temporal && let Some(scan) = self.scan_in(&sides[1]) {
            (scan.reading, scan.access) = (Reading::History, Access::All);
        }
        if (is_temporal || within_ns.is_some())
            && sides.iter().any(|side| side.is_stream && side.time.is_none())
        {
            fail!(
                "this join needs an event time, and one of its streams has none; name a column with WITH ('timestamp' = 'column')"
            );
        }
        let inputs = sides.each_mut().map(|side| self.materialize(side));
        let keyed = keys[0].iter().filter_map(Expr::as_column);
        let window = sides[0].window_among(keyed.chain(0..widths[0])).filter(|_| is_of_events);
        let matcher = Matcher::new(keys, condition, keeps, widths);
        let width = columns.len();
        let times = sides.each_ref().map(|side| side.time.unwrap_or(EventTime::Commit));
        let [left, right] = sides;
        let of_right = right
            .identity
            .as_ref()
            .map(|identity| identity.iter().map(|column| widths[0] + column).collect::<Vec<_>>());
        let of_both =
            left.identity.clone().zip(of_right.clone()).map(|(left, right)| [left, right].concat());
        // Only events that pass straight through can be in no window that has closed.
        columns[if is_of_events { widths[0] } else { 0 }..]
            .iter_mut()
            .for_each(|column| column.window = None);

        Ok(if let Some(within_ns) = within_ns {
            let clock = self.clock([&left, &right], times, within_ns);
            let step = self.graph.operator(
                WithinJoin::new(matcher, times, within_ns, clock),
                &inputs,
                width,
            );
            Plan {
                is_stream: true,
                time: Some(EventTime::Column(width - 1)),
                lateness_ns: self.lateness_of_both([&left, &right]),
                disorder_ns: left.disorder_ns.max(right.disorder_ns).saturating_add(within_ns),
                delay_ns: left.delay_ns.max(right.delay_ns),
                identity: of_both,
                ..Plan::new(step, columns)
            }
            .delayed(if keeps == [false; 2] {
                0
            } else {
                within_ns.saturating_add(self.idle_ns([&left, &right]))
            })
        } else if is_temporal {
            let clock = self.clock([&left, &right], times, 0);
            let wait_ns = self.longest_wait_ns([&left, &right], times[1]);
            let identity = of_both.or(left.identity.clone());
            let join = TemporalJoin::new(
                matcher,
                times,
                right.identity.unwrap_or_default(),
                is_to_one[1],
                clock,
                window,
            );
            let step = self.graph.operator(join, &inputs, width);
            Plan { step, columns, identity, is_unique: false, leaf: None, ..left }.delayed(wait_ns)
        } else if is_of_events {
            let step = self.graph.operator(Join::new(matcher, true, window), &inputs, width);
            let identity = of_both.or(left.identity.clone());
            let mut plan = Plan { step, columns, identity, is_unique: false, leaf: None, ..left };
            plan.lookups.extend(
                (self.graph.is_continuous && self.edition != Edition::First).then_some(step),
            );
            plan
        } else {
            let (identity, is_unique) = match (is_to_one, keeps) {
                ([_, true], [_, false]) => (left.identity, left.is_unique),
                ([true, _], [false, _]) => (of_right, right.is_unique),
                _ => (of_both, left.is_unique && right.is_unique && keeps != [true; 2]),
            };
            Plan {
                identity,
                is_unique,
                ..Plan::new(
                    self.graph.operator(Join::new(matcher, false, None), &inputs, width),
                    columns,
                )
            }
        })
    }
}

/// Whether an `ON` that failed with `error` may name a relation further on, and would mean the same after
/// the last of `joins`. The first of those is its own.
fn may_look_ahead(error: &Error, on: &ast::Expr, joins: &[ast::Join]) -> bool {
    use JoinOperator as J;
    let is_inner =
        |join: &ast::Join| matches!(join.join_operator, J::Join(_) | J::Inner(_) | J::CrossJoin(_));
    let is_left = |join: &ast::Join| matches!(join.join_operator, J::Left(_) | J::LeftOuter(_));
    error.message().starts_with(NO_COLUMN)
        && split_mark(on).0.is_none()
        && matches!(joins, [own, later @ ..] if is_inner(own)
            && !later.is_empty()
            && later.iter().all(|join| is_inner(join) || is_left(join)))
}

fn using(tree: &mut Tree, left_width: usize, name: &ast::Ident) -> Result<()> {
    let (left, right) = tree.columns.split_at(left_width);
    let left = Scope::new(left).resolve(&[name])?.value;
    let right = Scope::new(right).resolve(&[name])?.value;
    let right = Typed::new(right.expr.with_columns(&|column| left_width + column), right.kind);
    right.expr.columns(&mut |column| tree.columns[column].reach = Reach::Qualified);
    tree.add(compared(Comparison::EQUAL, left, right)?.expr, true);
    Ok(())
}

/// Each side's part of the equalities between the two, and what is left of the conditions.
fn split_keys(conditions: Vec<Expr>, left_width: usize) -> ([Vec<Expr>; 2], Option<Expr>) {
    let mut keys = [Vec::new(), Vec::new()];
    let mut rest = Vec::new();
    for condition in conditions {
        let sides: Vec<_> = condition.args.iter().map(|arg| side_of(arg, left_width)).collect();
        if condition.op != Op::Compare(Comparison::EQUAL)
            || !(sides.contains(&Some(0)) && sides.contains(&Some(1)))
        {
            rest.push(condition);
            continue;
        }
        for (arg, side) in condition.args.into_iter().zip(sides.into_iter().flatten()) {
            keys[side].push(arg.with_columns(&|column| column - side * left_width));
        }
    }
    (keys, Expr::all(rest))
}
