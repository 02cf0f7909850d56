//! Aggregate functions and `GROUP BY`.

use std::cmp::Ordering;

use deltabus::Type;
use sqlparser::ast::{
    self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArgumentList,
};

use super::bind::plain_arg;
use super::query::direction;
use super::scope::Aggregates;
use super::time::{interval_of, nanos_of};
use super::{Column, Plan, Planner, Scope, Typed, check_width};
use crate::error::fail;
use crate::expr::{Expr, Op};
use crate::operator::{Aggregate, Call, EventTime, Fold, Statistic};
use crate::value::Direction;
use crate::value::arithmetic::Arithmetic;
use crate::value::types::{Family, nullable};
use crate::value::wide::Excess;
use crate::{Error, Result};

/// The aggregate of this name, over values of `family`.
pub(super) fn fold_named(name: &str, family: Family) -> Option<Fold> {
    Some(match name {
        "count" => Fold::Count,
        "sum" => Fold::Sum(family),
        "avg" => Fold::Average(family),
        "min" => Fold::Extreme(Ordering::Less),
        "max" => Fold::Extreme(Ordering::Greater),
        "first_value" => Fold::Ranked(Ordering::Less),
        "last_value" => Fold::Ranked(Ordering::Greater),
        "variance" | "var_samp" => Fold::Statistic(Statistic::Variance { of_sample: true }),
        "var_pop" => Fold::Statistic(Statistic::Variance { of_sample: false }),
        "stddev" | "stddev_samp" => Fold::Statistic(Statistic::Deviation { of_sample: true }),
        "stddev_pop" => Fold::Statistic(Statistic::Deviation { of_sample: false }),
        "corr" => Fold::Statistic(Statistic::Correlation),
        "median" => Fold::Median,
        _ => return None,
    })
}

impl Aggregates {
    pub(super) fn over(plan: &Plan) -> Self {
        let columns = plan
            .time
            .and_then(EventTime::column)
            .into_iter()
            .chain(plan.identity.iter().flatten().copied());
        let order = columns.map(|index| (Expr::column(index), Direction::ASCENDING)).collect();
        Self { calls: Vec::new(), windows: Vec::new(), order, is_stream: plan.is_stream }
    }
}

/// Rewrites an expression over a query's rows as one over its groups.
#[recursive::recursive]
pub(super) fn over_groups(expr: &mut Expr, keys: &[Typed], columns: &[Column]) -> Result<()> {
    match (keys.iter().position(|key| key.expr == *expr), &expr.op) {
        (Some(index), _) => *expr = Expr::column(index),
        (_, Op::Aggregate(index)) => *expr = Expr::column(keys.len() + index),
        (_, Op::Column(index)) => fail!(
            "the column {} must be in GROUP BY, or inside an aggregate",
            columns[*index].field.name()
        ),
        _ => expr.args.iter_mut().try_for_each(|arg| over_groups(arg, keys, columns))?,
    }
    Ok(())
}

pub(super) fn has_aggregate(expr: &Expr) -> bool {
    matches!(expr.op, Op::Aggregate(_)) || expr.args.iter().any(has_aggregate)
}

impl<'a> Planner<'a> {
    pub(super) fn aggregate_call(
        &mut self,
        name: &str,
        list: &'a FunctionArgumentList,
        filter: Option<&'a ast::Expr>,
        scope: &mut Scope<'_>,
    ) -> Result<Typed> {
        let Some(aggregates) = &mut scope.aggregates else {
            fail!(
                "{name} is an aggregate, and belongs only in SELECT, HAVING or ORDER BY, outside any other"
            );
        };
        let Aggregates { calls, order, is_stream, .. } = aggregates;
        let place = |call: &Call| {
            let index = calls.iter().position(|earlier| earlier == call).unwrap_or(calls.len());
            calls.extend((index == calls.len()).then(|| call.clone()));
            Op::Aggregate(index)
        };
        let row = &mut Scope::new(scope.columns);
        let (_, value) = self.aggregate(name, list, filter, row, (order, *is_stream), place)?;
        check_width(calls.len(), "aggregates").map(|()| value)
    }

    /// An aggregate over `row`, and its value, in which `place` stands for its result. `first_value` and
    /// `last_value` rank rows by `usual_order` unless they say, and break ties by arrival if those are events.
    pub(super) fn aggregate(
        &mut self,
        name: &str,
        list: &'a FunctionArgumentList,
        filter: Option<&'a ast::Expr>,
        row: &mut Scope<'_>,
        (usual_order, is_stream): (&[(Expr, Direction)], bool),
        place: impl FnOnce(&Call) -> Op,
    ) -> Result<(Call, Typed)> {
        let distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
        let mut second = None;
        let mut value = match &list.args[..] {
            [first, other] if name == "corr" => {
                let first = self.bind(plain_arg(first)?, row)?;
                let other = self.bind(plain_arg(other)?, row)?;
                second = Some(other.expect(name, "numbers", Family::is_number)?.expr);
                first
            }
            args if name == "corr" => fail!("corr takes 2 arguments, not {}", args.len()),
            [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] if name == "count" && !distinct => {
                Typed::new(Expr::literal(true), Type::Bool)
            }
            [only] => self.bind(plain_arg(only)?, row)?,
            args => fail!("{name} takes 1 argument, not {}", args.len()),
        };
        let keeps_unit = matches!(name, "sum" | "avg" | "median") || name.starts_with("stddev");
        let of_intervals = keeps_unit && value.family() == Family::Interval;
        if of_intervals {
            value = nanos_of(value)?;
        }
        let fold = fold_named(name, value.family()).expect("it is an aggregate");
        if matches!(fold, Fold::Sum(_) | Fold::Average(_) | Fold::Statistic(_)) {
            value = value.expect(name, "numbers", Family::is_number)?;
        } else if fold == Fold::Median {
            let has_middle = |family: Family| family.is_number() || family == Family::Timestamp;
            value = value.expect(name, "numbers, intervals or timestamps", has_middle)?;
        }
        let mut order = match (&list.clauses[..], fold) {
            (_, Fold::Ranked(_) | Fold::Statistic(Statistic::Correlation)) if distinct => {
                return Err(Error::unsupported(format!("DISTINCT in {name}")));
            }
            ([], Fold::Ranked(_)) => usual_order.to_vec(),
            ([], _) => Vec::new(),
            ([FunctionArgumentClause::OrderBy(keys)], Fold::Ranked(_)) => keys
                .iter()
                .map(|key| Ok((self.bind(&key.expr, row)?.expr, direction(key)?)))
                .collect::<Result<_>>()?,
            ([.., clause], _) => return Err(Error::unsupported(format!("{clause} in {name}"))),
        };
        if matches!(fold, Fold::Ranked(_)) && !is_stream {
            order.push((value.expr.clone(), Direction::ASCENDING));
        }
        let kind = match fold {
            Fold::Count => Type::Int(8),
            Fold::Sum(_) => Arithmetic::Add.result(&value.kind, &value.kind),
            Fold::Average(Family::Decimal) => Type::Numeric,
            Fold::Median if value.family() == Family::Decimal => Type::Numeric,
            Fold::Median if value.family() == Family::Timestamp => Type::Timestamp,
            Fold::Average(_) | Fold::Statistic(_) | Fold::Median => Type::Float(8),
            _ => value.kind,
        };
        let filter = filter.map(|filter| self.condition(filter, "FILTER", row)).transpose()?;
        let call = Call {
            fold,
            value: value.expr,
            second,
            filter,
            distinct,
            order,
            excess: Excess::of(&kind),
        };
        let is_local = value.is_local && kind == Type::Timestamp;
        let result = Typed { expr: Expr::new(place(&call), []), kind, is_local };
        Ok((call, if of_intervals { interval_of(result) } else { result }))
    }

    /// A row for each group: its keys, and then its aggregates.
    pub(super) fn group(&mut self, mut input: Plan, keys: &[Typed], calls: Vec<Call>) -> Plan {
        self.follow_tables(&mut input);
        if input.projection.is_some() {
            self.materialize(&mut input);
        }
        let key_column = |key: &Typed| match key.expr.as_column() {
            Some(index) => input.columns[index].clone(),
            None => Column::new(nullable("", key.kind.clone())),
        };
        // The items that refer to an aggregate know its type.
        let aggregates = calls.iter().map(|call| match call.fold {
            Fold::Count => Column::new(deltabus::Field::new("", Type::Int(8))),
            _ => Column::new(nullable("", crate::value::types::UNKNOWN)),
        });
        let columns: Vec<_> = keys.iter().map(key_column).chain(aggregates).collect();
        let window =
            columns.iter().enumerate().find_map(|(index, column)| Some((index, column.window?)));
        let exprs = keys.iter().map(|key| key.expr.clone()).collect();
        let retracts = self.graph.is_continuous && !input.is_stream;
        let step = self.graph.operator(
            Aggregate::new(input.filter, exprs, calls, retracts, window),
            &[input.step],
            columns.len(),
        );
        Plan {
            identity: Some((0..keys.len()).collect()),
            is_unique: true,
            ..Plan::new(step, columns)
        }
    }

    /// One of each row, without its hidden columns.
    pub(super) fn distinct(&mut self, plan: Plan) -> Plan {
        let keys: Vec<_> = plan.shown().into_iter().map(|index| plan.typed(index)).collect();
        self.group(plan, &keys, Vec::new())
    }
}
