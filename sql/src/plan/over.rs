//! Window functions: calls with `OVER`.

use deltabus::{Type, Value};
use sqlparser::ast::{
    self, FunctionArguments, NamedWindowExpr, WindowFrameBound, WindowFrameUnits, WindowSpec,
    WindowType,
};

use super::bind::{arithmetic, plain_arg};
use super::coerce::unify;
use super::group::fold_named;
use super::literal::interval;
use super::query::direction;
use super::scope::WindowCall;
use super::time::shifted;
use super::{Column, Plan, Planner, Scope, Typed, check_width};
use crate::error::{fail, refuse};
use crate::expr::{Comparison, Expr, Op};
use crate::operator::{Adjustment, Bound, EventTime, Over, OverEvents, OverRows, WindowFunction};
use crate::syntax::is_named;
use crate::value::arithmetic::Arithmetic;
use crate::value::time::Interval;
use crate::value::types::{Family, UNKNOWN, nullable};
use crate::value::{Direction, compare};
use crate::{Error, Result};

pub(super) fn has_window(expr: &Expr) -> bool {
    matches!(expr.op, Op::Window(_)) || expr.args.iter().any(has_window)
}

/// Puts each window function's column in the place of its call.
#[recursive::recursive]
pub(super) fn over_windows(expr: &mut Expr, columns: &[usize]) {
    match expr.op {
        Op::Window(index) => *expr = Expr::column(columns[index]),
        _ => expr.args.iter_mut().for_each(|arg| over_windows(arg, columns)),
    }
}

impl WindowCall {
    pub(super) fn each_expr(&mut self, visit: &mut dyn FnMut(&mut Expr)) {
        self.partition
            .iter_mut()
            .chain(self.order.iter_mut().map(|(key, _)| key))
            .for_each(&mut *visit);
        self.function.each_expr(visit);
    }
}

/// The parts of an `OVER` clause, with those of the window that it names.
struct Clause<'a> {
    partition: &'a [ast::Expr],
    order: &'a [ast::OrderByExpr],
    frame: Option<&'a ast::WindowFrame>,
}

impl<'a> Clause<'a> {
    /// A window can name only those before it.
    fn named(name: &ast::Ident, known: &'a [ast::NamedWindowDefinition]) -> Result<Self> {
        let Some(index) = known.iter().position(|window| is_named(name, &window.0.value)) else {
            fail!(at name.span.start, "there is no window {}", name.value);
        };
        match &known[index].1 {
            NamedWindowExpr::NamedWindow(other) => Self::named(other, &known[..index]),
            NamedWindowExpr::WindowSpec(spec) => Self::of(spec, &known[..index]),
        }
    }

    fn of(spec: &'a WindowSpec, known: &'a [ast::NamedWindowDefinition]) -> Result<Self> {
        let WindowSpec { window_name, partition_by, order_by, window_frame } = spec;
        let own = Self { partition: partition_by, order: order_by, frame: window_frame.as_ref() };
        let Some(name) = window_name else { return Ok(own) };
        let base = Self::named(name, known)?;
        if !own.partition.is_empty()
            || !own.order.is_empty() && !base.order.is_empty()
            || base.frame.is_some()
        {
            fail!(at name.span.start, "a window can add only an ORDER BY and a frame to {}, where that has none", name.value);
        }
        let order = if own.order.is_empty() { base.order } else { own.order };
        Ok(Self { partition: base.partition, order, frame: own.frame })
    }
}

impl<'a> Planner<'a> {
    pub(super) fn window_call(
        &mut self,
        name: &str,
        call: &'a ast::Function,
        over: &'a WindowType,
        scope: &mut Scope<'_>,
    ) -> Result<Typed> {
        let Some(earlier) = scope.aggregates.as_ref().map(|known| known.windows.len()) else {
            fail!(
                "{name} with OVER belongs only in SELECT, QUALIFY or ORDER BY, outside any aggregate"
            );
        };
        let FunctionArguments::List(list) = &call.args else {
            return Err(Error::unsupported(call));
        };
        let clause = match over {
            WindowType::WindowSpec(spec) => Clause::of(spec, self.named_windows)?,
            WindowType::NamedWindow(name) => Clause::named(name, self.named_windows)?,
        };
        check_width(clause.partition.len() + clause.order.len(), "keys in OVER")?;
        let partition = self.bind_all(clause.partition, scope)?;
        let keys = self.bind_all(clause.order.iter().map(|key| &key.expr), scope)?;
        let directions: Vec<_> = clause.order.iter().map(direction).collect::<Result<_>>()?;
        let (frame, mut looks_ahead) = self.frame(clause.frame, &keys, &directions)?;

        let place = Op::Window(earlier);
        let is_edge = matches!(name, "first_value" | "last_value");
        let (function, value) = if !is_edge && fold_named(name, Family::Unknown).is_some() {
            let (call, value) =
                self.aggregate(name, list, call.filter.as_deref(), scope, (&[], false), |_| place)?;
            (WindowFunction::Aggregate { call, frame }, value)
        } else {
            let has_clause = list.duplicate_treatment.is_some() || !list.clauses.is_empty();
            refuse(&[(has_clause || call.filter.is_some(), &call.to_string())])?;
            let args: Vec<_> = list.args.iter().map(plain_arg).collect::<Result<_>>()?;
            let (function, like) = self.plain_window_function(name, &args, frame, scope)?;
            looks_ahead = is_edge && looks_ahead
                || matches!(function, WindowFunction::Neighbour { rows: 1.., .. });
            (function, Typed { expr: Expr::new(place, []), ..like })
        };
        let mut call = WindowCall {
            partition: partition.into_iter().map(|key| key.expr).collect(),
            order: keys.into_iter().map(|key| key.expr).zip(directions).collect(),
            function,
            looks_ahead,
        };
        let mut nests = false;
        call.each_expr(&mut |expr| nests |= has_window(expr));
        refuse(&[(nests, "a window function inside another")])?;
        let windows = &mut scope.aggregates.as_mut().expect("it was there above").windows;
        let mut value = value;
        match windows.iter().position(|known| *known == call) {
            Some(index) => renumber(&mut value.expr, index),
            None => windows.push(call),
        }
        check_width(windows.len(), "window functions").map(|()| value)
    }

    /// A function that is no aggregate, and a value of its type.
    fn plain_window_function(
        &mut self,
        name: &str,
        args: &[&'a ast::Expr],
        frame: [Bound; 2],
        scope: &mut Scope<'_>,
    ) -> Result<(WindowFunction, Typed)> {
        let count = Typed::new(Expr::literal(0), Type::Int(8));
        Ok(match (name, args) {
            ("row_number", []) => (WindowFunction::RowNumber, count),
            ("rank", []) => (WindowFunction::Rank, count),
            ("dense_rank", []) => (WindowFunction::DenseRank, count),
            ("first_value" | "last_value", [value]) => {
                let value = self.bind(value, scope)?;
                let is_last = name == "last_value";
                (WindowFunction::Edge { value: value.expr.clone(), is_last, frame }, value)
            }
            ("lag" | "lead", [value, rest @ ..]) if rest.len() <= 2 => {
                let distance = rest.first().map_or(Ok(1), |rows| self.row_count(rows))?;
                let default =
                    rest.get(1).map_or(Ok(Typed::null()), |default| self.bind(default, scope))?;
                let (mut both, _) = unify(vec![self.bind(value, scope)?, default])?;
                let default = both.remove(1).expr;
                let rows = if name == "lag" { -distance } else { distance };
                (
                    WindowFunction::Neighbour { value: both[0].expr.clone(), rows, default },
                    both.remove(0),
                )
            }
            (
                "row_number" | "rank" | "dense_rank" | "first_value" | "last_value" | "lag"
                | "lead",
                _,
            ) => {
                fail!("{name} cannot take {} arguments", args.len())
            }
            _ => return Err(Error::unsupported(format!("the window function {name}"))),
        })
    }

    fn row_count(&mut self, expr: &'a ast::Expr) -> Result<i64> {
        match self.constant(expr, &nullable("", Type::Int(8)))? {
            Value::Int(count @ 0..) => Ok(count as i64),
            other => fail!("a count of rows is neither negative nor null, and {other} is"),
        }
    }

    /// The frame's two ends, and whether it has rows that sort after the row.
    fn frame(
        &mut self,
        frame: Option<&'a ast::WindowFrame>,
        keys: &[Typed],
        directions: &[Direction],
    ) -> Result<([Bound; 2], bool)> {
        use WindowFrameBound::{CurrentRow, Following, Preceding};
        let Some(ast::WindowFrame { units, start_bound, end_bound }) = frame else {
            return Ok(([Bound::Unbounded, Bound::Peers], false));
        };
        let end_bound = end_bound.as_ref().unwrap_or(&CurrentRow);
        let step = |bound: &WindowFrameBound| match bound {
            Preceding(_) => 0,
            CurrentRow => 1,
            Following(_) => 2,
        };
        if step(start_bound) > step(end_bound)
            || *start_bound == Following(None)
            || *end_bound == Preceding(None)
        {
            fail!("a frame cannot start at {start_bound} and end at {end_bound}");
        }
        let [start, end] = [start_bound, end_bound].map(|bound| {
            let is_after = matches!(bound, Following(_));
            Ok(match (units, bound) {
                (WindowFrameUnits::Groups, _) => {
                    return Err(Error::unsupported("a frame of GROUPS"));
                }
                (_, Preceding(None) | Following(None)) => Bound::Unbounded,
                (WindowFrameUnits::Rows, CurrentRow) => Bound::Rows(0),
                (_, CurrentRow) => Bound::Peers,
                (WindowFrameUnits::Rows, Preceding(Some(rows)) | Following(Some(rows))) => {
                    Bound::Rows(self.row_count(rows)? * if is_after { 1 } else { -1 })
                }
                (_, Preceding(Some(by)) | Following(Some(by))) => {
                    let ([key], [direction]) = (keys, directions) else {
                        fail!("a RANGE with a distance needs an ORDER BY of one value");
                    };
                    Bound::Value(
                        self.moved(key.clone(), by, is_after != direction.descending)?.expr,
                    )
                }
            })
        });
        Ok(([start?, end?], matches!(end_bound, Following(_))))
    }

    /// A sort key plus or minus a frame's distance.
    fn moved(&mut self, key: Typed, by: &'a ast::Expr, rises: bool) -> Result<Typed> {
        if let Some(by) = interval(by).transpose()? {
            let by = Interval::of_nanos(by.length_ns()? * if rises { 1 } else { -1 });
            return Ok(shifted(
                key.expect("a RANGE of an INTERVAL", "a DATE or a TIMESTAMP", Family::is_instant)?,
                by,
            ));
        }
        let key = key.expect("a RANGE without an INTERVAL", "a number", Family::is_number)?;
        let by = self.bind(by, &mut Scope::default())?;
        let is_distance = |by: &Value| *by != Value::Null && compare(by, &0.into()).is_ge();
        if !by.expr.as_literal().is_some_and(is_distance) {
            fail!("the distance of a RANGE is a constant that is neither negative nor null");
        }
        arithmetic(if rises { Arithmetic::Add } else { Arithmetic::Subtract }, key, by)
    }

    /// Adds a column for each call, and tells which. Calls of one window share an operator.
    pub(super) fn over(&mut self, mut plan: Plan, calls: &[WindowCall]) -> (Plan, Vec<usize>) {
        let mut columns = vec![None; calls.len()];
        while let Some(first) = columns.iter().position(Option::is_none) {
            let WindowCall { partition, order, .. } = calls[first].clone();
            let mut over = Over { partition, order, ties: Vec::new(), functions: Vec::new() };
            let mut looks_ahead = false;
            for (call, column) in calls.iter().zip(&mut columns) {
                if call.partition == over.partition && call.order == over.order {
                    *column = Some(plan.columns.len() + over.functions.len());
                    over.functions.push(call.function.clone());
                    looks_ahead |= call.looks_ahead;
                }
            }
            plan = self.over_window(plan, over, looks_ahead);
        }
        (plan, columns.into_iter().flatten().collect())
    }

    fn over_window(&mut self, mut plan: Plan, mut over: Over, looks_ahead: bool) -> Plan {
        let in_time = over.order.first().and_then(|(key, direction)| {
            let time = EventTime::Column(key.as_column().filter(|_| !direction.descending)?);
            (plan.is_stream && !looks_ahead && (plan.time == Some(time) || plan.is_by_commit(time)))
                .then_some(time)
        });
        over.ties = match &plan.identity {
            Some(identity) if plan.is_unique => identity.clone(),
            identity if plan.is_stream => plan
                .time
                .and_then(EventTime::column)
                .into_iter()
                .chain(identity.clone().unwrap_or_default())
                .collect(),
            _ => (0..plan.columns.len()).collect(),
        };
        if in_time.is_none() {
            self.follow_tables(&mut plan);
        }
        let input = self.materialize(&mut plan);
        plan.columns.extend(over.functions.iter().map(|_| Column::new(nullable("", UNKNOWN))));
        let width = plan.columns.len();
        plan.is_changelog = false;
        plan.leaf = None;
        if let Some(time) = in_time.filter(|_| self.graph.is_continuous) {
            let clock = self.clock([&plan; 2], [time; 2], 0);
            let wait_ns = self.longest_wait_ns([&plan; 2], time);
            let step = self.graph.operator(
                OverEvents::new(over, time, clock, plan.window_among(0..width)),
                &[input],
                width,
            );
            return Plan { step, ..plan }.delayed(wait_ns);
        }
        let window = plan.window_among(over.partition.iter().filter_map(Expr::as_column));
        if window.is_none() {
            plan.columns.iter_mut().for_each(|column| column.window = None);
        }
        let retracts = self.graph.is_continuous && !plan.is_stream;
        let step = self.graph.operator(OverRows::new(over, retracts, window), &[input], width);
        Plan { step, is_stream: in_time.is_some(), ranked: Some(step), ..plan }.delayed(0)
    }

    /// If a condition keeps only the first rows by a `row_number` that nothing else reads, the others need no number.
    pub(super) fn limit_ranks(&mut self, plan: &Plan, condition: &Expr) {
        let Some(step) = plan.ranked.filter(|&step| step == plan.step) else { return };
        let last = Expr::column(self.graph.batch(step).width() - 1);
        let is_rank = |arg: &Expr| {
            arg.as_column().is_some_and(|column| {
                plan.projection.as_ref().map_or(arg, |all| &all[column]) == &last
            })
        };
        let most = match (&condition.op, &condition.args[..]) {
            (Op::Compare(Comparison([_, _, false])), [rank, most])
            | (Op::Compare(Comparison([false, _, _])), [most, rank])
            | (Op::Between, [rank, _, most])
                if is_rank(rank) =>
            {
                most.as_literal()
            }
            (Op::And, all) => return all.iter().for_each(|each| self.limit_ranks(plan, each)),
            _ => None,
        };
        if let Some(Value::Int(most)) = most {
            self.graph
                .adjust(step, Adjustment::KeepFirst((*most).clamp(0, i64::MAX.into()) as usize));
        }
    }
}

/// Has a value stand for the window function of this index.
fn renumber(expr: &mut Expr, index: usize) {
    match &mut expr.op {
        Op::Window(own) => *own = index,
        _ => expr.args.iter_mut().for_each(|arg| renumber(arg, index)),
    }
}
