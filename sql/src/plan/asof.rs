//! `ASOF JOIN`.

use std::cmp::Ordering;

use deltabus::Value;

use super::{Column, Plan, Planner, side_of};
use crate::Result;
use crate::error::fail;
use crate::expr::{Comparison, Expr, Op};
use crate::operator::{AsofJoin, EventTime, Matcher, Nearest};
use crate::value::arithmetic::Arithmetic;
use crate::value::types::Family;

const NANOS_PER_MS: i64 = 1_000_000;

/// A time without the constants that are added to it, and their sum. `unit` is what 1 is worth in an integer.
fn without_offset(time: Expr, unit: i64) -> (Expr, i64) {
    let constant = |expr: &Expr| match expr.as_literal() {
        Some(Value::Int(whole)) => i64::try_from(*whole).ok()?.checked_mul(unit),
        _ => None,
    };
    let offset = match &time.op {
        Op::Shift(interval) => interval.signed_ns().ok(),
        Op::Arithmetic(Arithmetic::Add, _) => constant(&time.args[1]),
        Op::Arithmetic(Arithmetic::Subtract, _) => constant(&time.args[1]).map(i64::saturating_neg),
        _ => None,
    };
    match offset {
        Some(offset) => {
            let (time, more) =
                without_offset(time.args.into_iter().next().expect("it is shifted"), unit);
            (time, offset.saturating_add(more))
        }
        None => (time, 0),
    }
}

impl Planner<'_> {
    /// The inequality that `condition` must have, with the left input's columns before `left_width`.
    fn nearest(&self, condition: Option<Expr>, left_width: usize, right: &Plan) -> Result<Nearest> {
        const ADVICE: &str = "the ON of an ASOF JOIN has equalities and one inequality between the sides' times, such as t.at >= q.at";
        let mut conditions = condition.map(Expr::conjuncts).unwrap_or_default();
        let filters = [0, 1].map(|side| {
            let own = conditions.extract_if(.., |each| side_of(each, left_width) == Some(side));
            Expr::all(
                own.map(|each| each.with_columns(&|column| column - side * left_width)).collect(),
            )
        });
        let Some(Expr { op: Op::Compare(Comparison([is_less, is_equal, is_greater])), mut args }) =
            Expr::all(conditions)
        else {
            fail!("{ADVICE}");
        };
        let sides: Vec<_> = args.iter().map(|arg| side_of(arg, left_width)).collect();
        let looks_ahead = match (&sides[..], is_less.cmp(&is_greater)) {
            ([Some(0), Some(1)], order @ (Ordering::Less | Ordering::Greater)) => order.is_gt(),
            ([Some(1), Some(0)], order @ (Ordering::Less | Ordering::Greater)) => {
                args.reverse();
                order.is_lt()
            }
            _ => fail!("{ADVICE}"),
        };
        let unit = if self.graph.is_continuous { NANOS_PER_MS } else { 1 };
        let (of_right, behind) = without_offset(args.remove(1), unit);
        let (of_left, ahead) = without_offset(args.remove(0), unit);
        let strictness = i64::from(!is_equal) * if looks_ahead { 1 } else { -1 };
        Ok(Nearest {
            times: [of_left, of_right.with_columns(&|column| column - left_width)],
            offset: ahead.saturating_sub(behind).saturating_add(strictness),
            looks_ahead,
            ties: right.identity.clone().unwrap_or_default(),
            filters,
        })
    }

    /// `condition` is what is left of the `ON` besides its `keys`.
    pub(super) fn asof_join(
        &mut self,
        mut sides: [Plan; 2],
        (keys, condition): ([Vec<Expr>; 2], Option<Expr>),
        keeps: [bool; 2],
        mut columns: Vec<Column>,
    ) -> Result<Plan> {
        let widths = sides.each_ref().map(|side| side.columns.len());
        let nearest = self.nearest(condition, widths[0], &sides[1])?;
        let times = nearest.times.each_ref().map(Expr::as_column);
        for (side, time) in sides.iter().zip(times) {
            let family = time.map(|column| Family::of(side.columns[column].field.kind()));
            if family.is_some_and(|family| !family.is_instant() && family != Family::Int) {
                fail!("{}", Nearest::KINDS);
            }
        }
        if keeps[1] {
            fail!("an ASOF JOIN is an inner or a LEFT one");
        } else if !sides.iter().all(|side| side.is_stream) {
            self.check_is_one_off("an ASOF JOIN of anything but two streams")?;
        } else if nearest.looks_ahead {
            self.check_is_one_off(
                "an ASOF JOIN that asks for the next row, and not for the last by some time,",
            )?;
        } else if times.contains(&None) {
            self.check_is_one_off(
                "an ASOF JOIN by a time that is not a column plus or minus a constant",
            )?;
        }

        let times = times.map(|time| EventTime::Column(time.unwrap_or(0)));
        let reach_ns = nearest.offset.max(0);
        let clock = self.clock(sides.each_ref(), times, reach_ns);
        let wait_ns = self.longest_wait_ns(sides.each_ref(), times[1]).saturating_add(reach_ns);
        let inputs = sides.each_mut().map(|side| self.materialize(side));
        let operator = AsofJoin::new(
            Matcher::new(keys, None, keeps, widths),
            nearest,
            clock,
            sides[0].window_among(0..widths[0]),
        );
        let step = self.graph.operator(operator, &inputs, columns.len());
        columns[widths[0]..].iter_mut().for_each(|column| column.window = None);
        let [left, _] = sides;
        Ok(Plan { step, columns, is_changelog: false, leaf: None, ..left }.delayed(wait_ns))
    }
}
