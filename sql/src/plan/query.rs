//! A whole query: `UNION`, `VALUES`, `ORDER BY` and `LIMIT`.

use deltabus::{Type, Value};
use sqlparser::ast::{
    self, LimitClause, OrderBy, OrderByExpr, OrderByKind, OrderBySort, Query, SetExpr, SetOperator,
    SetQuantifier,
};

use super::bind::start_of;
use super::coerce::unify;
use super::{Column, Item, Plan, Planner, Scope, Typed, check_width};
use crate::definition::Edition;
use crate::error::{error, fail, refuse};
use crate::operator::{EventTime, Sort};
use crate::scan::{Leaf, LeafRows};
use crate::value::cast::common;
use crate::value::types::{nullable, type_name};
use crate::value::{Direction, Tuple};
use crate::{Error, Result};

/// Columns, and how each sorts.
pub(super) type SortKeys = Vec<(usize, Direction)>;

/// Nulls are the smallest values, unless the key says.
pub(super) fn direction(key: &OrderByExpr) -> Result<Direction> {
    if key.with_fill.is_some() || matches!(key.options.sort, Some(OrderBySort::Using(_))) {
        return Err(Error::unsupported(format!("ORDER BY {key}")));
    }
    let descending = key.options.sort == Some(OrderBySort::Desc);
    Ok(Direction { descending, nulls_first: key.options.nulls_first.unwrap_or(!descending) })
}

/// The index of the item that a bare number stands for.
pub(super) fn ordinal(expr: &ast::Expr, items: usize) -> Result<Option<usize>> {
    let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }) = expr
    else {
        return Ok(None);
    };
    match digits.parse::<usize>() {
        Ok(number) if (1..=items).contains(&number) => Ok(Some(number - 1)),
        _ => {
            fail!(at start_of(expr), "there is no selected column number {digits}; they go from 1 to {items}")
        }
    }
}

/// Refuses all clauses but `WITH`, `ORDER BY` and `LIMIT`.
pub(crate) fn check_query_clauses(query: &Query) -> Result<()> {
    let Query {
        with: _,
        body: _,
        order_by: _,
        limit_clause: _,
        fetch,
        locks,
        for_clause,
        settings,
        format_clause,
        pipe_operators,
    } = query;
    refuse(&[
        (fetch.is_some(), "FETCH"),
        (!locks.is_empty(), "FOR UPDATE or FOR SHARE"),
        (for_clause.is_some(), "FOR"),
        (settings.is_some() || format_clause.is_some(), "SETTINGS or FORMAT"),
        (!pipe_operators.is_empty(), "a pipe"),
    ])
}

impl<'a> Planner<'a> {
    #[recursive::recursive]
    pub(crate) fn query(&mut self, query: &'a Query) -> Result<Plan> {
        check_query_clauses(query)?;
        self.under(query.with.as_ref(), |planner| planner.sorted_body(query))
    }

    fn sorted_body(
        &mut self,
        Query { body, order_by, limit_clause, .. }: &'a Query,
    ) -> Result<Plan> {
        let order = match order_by {
            None => &[][..],
            Some(OrderBy { kind: OrderByKind::Expressions(keys), interpolate: None }) => keys,
            Some(other) => return Err(Error::unsupported(other)),
        };
        let (mut plan, keys) = match &**body {
            SetExpr::Select(select) => self.select(select, order)?,
            other => {
                let plan = self.body(other)?;
                let mut items = plan.shown_items();
                let (keys, extra) = self.sort_keys(
                    order,
                    &mut Scope { columns: &plan.columns, aliases: &items, aggregates: None },
                )?;
                items.extend(extra);
                (self.project(plan, items), keys)
            }
        };
        let (offset, limit) = self.limits(limit_clause.as_ref())?;
        if order_by.is_none() && limit_clause.is_none() {
            return Ok(plan);
        }
        self.check_is_one_off("ORDER BY or LIMIT")?;
        let input = self.materialize(&mut plan);
        let step =
            self.graph.operator(Sort::new(keys, offset, limit), &[input], plan.columns.len());
        Ok(Plan {
            step,
            is_stream: false,
            lookups: Vec::new(),
            time: plan.time.filter(|time| time.column().is_some()),
            ..plan
        })
    }

    /// The keys are among the scope's aliases, or else among the hidden items that are to follow them.
    pub(super) fn sort_keys(
        &mut self,
        order: &'a [OrderByExpr],
        scope: &mut Scope<'_>,
    ) -> Result<(SortKeys, Vec<Item>)> {
        let items = scope.aliases;
        let mut keys = Vec::new();
        let mut extra = Vec::new();
        check_width(order.len(), "keys in ORDER BY")?;
        for key in order {
            let selected = match &key.expr {
                ast::Expr::Identifier(name) => scope.alias(name)?,
                other => ordinal(other, items.len())?,
            };
            let index = match selected {
                Some(index) => index,
                None => {
                    let value = self.bind(&key.expr, scope)?;
                    items.iter().position(|item| item.value.expr == value.expr).unwrap_or_else(
                        || {
                            extra.push(Item::hidden(value));
                            items.len() + extra.len() - 1
                        },
                    )
                }
            };
            keys.push((index, direction(key)?));
        }
        Ok((keys, extra))
    }

    fn limits(&mut self, clause: Option<&'a LimitClause>) -> Result<(usize, Option<usize>)> {
        let (offset, limit) = match clause {
            None => (None, None),
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                (offset.as_ref().map(|offset| &offset.value), limit.as_ref())
            }
            Some(other) => return Err(Error::unsupported(other)),
        };
        let mut count = |expr: &'a ast::Expr| match self
            .constant(expr, &nullable("", Type::Int(8)))?
        {
            Value::Int(count @ 0..) => Ok(count as usize),
            _ => {
                fail!(at start_of(expr), "LIMIT and OFFSET take a count that is neither negative nor null")
            }
        };
        Ok((offset.map(&mut count).transpose()?.unwrap_or(0), limit.map(count).transpose()?))
    }

    #[recursive::recursive]
    fn body(&mut self, body: &'a SetExpr) -> Result<Plan> {
        match body {
            SetExpr::Select(select) => Ok(self.select(select, &[])?.0),
            SetExpr::Query(query) => self.query(query),
            SetExpr::Values(values) => self.values(values),
            SetExpr::SetOperation {
                left,
                op: SetOperator::Union,
                set_quantifier:
                    quantifier @ (SetQuantifier::All | SetQuantifier::Distinct | SetQuantifier::None),
                right,
            } => {
                let sides = [self.body(left)?, self.body(right)?];
                let plan = self.union(sides)?;
                Ok(if *quantifier == SetQuantifier::All { plan } else { self.distinct(plan) })
            }
            SetExpr::SetOperation { op, set_quantifier, .. } => {
                Err(Error::unsupported(format!("{op} {set_quantifier}")))
            }
            other => Err(Error::unsupported(format!("{other} as a query"))),
        }
    }

    fn union(&mut self, sides: [Plan; 2]) -> Result<Plan> {
        let [left, right] = sides.each_ref().map(Plan::shown_fields);
        if left.len() != right.len() {
            fail!("the sides of a UNION have {} and {} columns", left.len(), right.len());
        }
        let column = |(a, b): (&deltabus::Field, &deltabus::Field)| match common(a.kind(), b.kind())
        {
            Some(kind) => Ok(Column::new(nullable(a.name(), kind))),
            None => Err(error!(
                "a UNION cannot put {} and {} in one column; use CAST",
                type_name(a.kind()),
                type_name(b.kind())
            )),
        };
        let mut columns: Vec<_> = left.iter().zip(&right).map(column).collect::<Result<_>>()?;
        let is_stream = sides.iter().all(|side| side.is_stream);
        // Events keep their time and their order, where both sides have them alike.
        let of_both = |of: fn(&Plan) -> Option<usize>| {
            let [left, right] = [0, 1].map(|side| Some((of(&sides[side])?, &sides[side].columns)));
            let ((left, of_left), (right, of_right)) = left.zip(right)?;
            let is_alike = of_left[left].field.kind() == of_right[right].field.kind();
            (is_stream && is_alike && self.edition != Edition::First).then_some([left, right])
        };
        let time = of_both(|side| side.time?.column());
        let place = of_both(|side| side.identity.as_ref()?.first().copied());
        let hidden: Vec<_> = time.into_iter().chain(place).collect();
        let mut index = 0;
        let [left, right] = sides.map(|mut side| {
            if !is_stream {
                self.follow_tables(&mut side);
            }
            let widen = |(item, column): (Item, &Column)| {
                Ok(Item::new(&item.name, item.value.widened(column.field.kind())?))
            };
            let mut items: Vec<_> =
                side.shown_items().into_iter().zip(&columns).map(widen).collect::<Result<_>>()?;
            items.extend(hidden.iter().map(|both| Item::hidden(side.typed(both[index]))));
            index += 1;
            Ok::<_, Error>(self.project_only(side, items))
        });
        let mut left = left?;
        let mut right = right?;
        let inputs = [self.materialize(&mut left), self.materialize(&mut right)];
        let first_hidden = columns.len();
        columns.extend_from_slice(&left.columns[first_hidden..]);
        for (column, (left, right)) in
            columns.iter_mut().zip(left.columns.iter().zip(&right.columns))
        {
            column.is_commit_time = left.is_commit_time && right.is_commit_time;
            column.window = None;
        }
        let lateness_ns = self.lateness_of_both([&left, &right]);
        let time = left
            .time
            .filter(|_| left.time == right.time)
            .or(time.map(|_| EventTime::Column(first_hidden)));
        Ok(Plan {
            is_stream,
            time,
            lateness_ns,
            identity: place.map(|_| vec![columns.len() - 1]),
            lookups: [left.lookups, right.lookups].concat(),
            disorder_ns: left.disorder_ns.max(right.disorder_ns),
            delay_ns: left.delay_ns.max(right.delay_ns),
            ..Plan::new(self.graph.union(&inputs, columns.len()), columns)
        })
    }

    fn values(&mut self, values: &'a ast::Values) -> Result<Plan> {
        let width = values.rows.first().map_or(0, |row| row.content.len());
        if let Some(row) = values.rows.iter().find(|row| row.content.len() != width || width == 0) {
            fail!(at row.opening_token.0.span.start, "each row of VALUES must have as many values as the first, and at least one");
        }
        check_width(width, "columns")?;
        let mut rows = vec![Vec::with_capacity(width); values.rows.len()];
        let mut columns = Vec::new();
        for index in 0..width {
            let (cells, kind) = unify(self.bind_all(
                values.rows.iter().map(|row| &row.content[index]),
                &mut Scope::default(),
            )?)?;
            for (row, Typed { expr, .. }) in rows.iter_mut().zip(cells) {
                row.push(expr.eval(&[])?.into_owned());
            }
            columns.push(Column::new(nullable(&format!("column{}", index + 1), kind)));
        }
        self.constant_rows(rows.into_iter().map(|row| Tuple(row.into())).collect(), columns)
    }

    pub(super) fn constant_rows(&mut self, rows: Vec<Tuple>, columns: Vec<Column>) -> Result<Plan> {
        self.check_is_one_off("VALUES, or a SELECT without FROM,")?;
        self.count_read()?;
        let step = self.graph.leaf("values".into(), columns.len());
        self.leaves.push(Leaf { step, rows: LeafRows::Values(rows) });
        Ok(Plan::new(step, columns))
    }
}
