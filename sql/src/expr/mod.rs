//! Expressions whose names and types are resolved, and their values for a row.

mod like;
pub(crate) mod function;

use std::borrow::Cow;
use std::cmp::Ordering;
use std::sync::Arc;

use deltabus::{Field, Type, Value};

use self::function::Function;
use crate::Result;
use crate::value::arithmetic::Arithmetic;
use crate::value::cast::{Mode, cast};
use crate::value::time::Interval;
use crate::value::wide::Excess;
use crate::value::{compare, is_null, parts, set};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Expr {
    pub(crate) op: Op,
    pub(crate) args: Vec<Expr>,
}

/// Which of less, equal and greater make a comparison true.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Comparison(pub(crate) [bool; 3]);

impl Comparison {
    pub(crate) const EQUAL: Self = Self([false, true, false]);
    const AT_LEAST: Self = Self([false, true, true]);

    #[inline(always)]
    fn of(self, a: &Value, b: &Value) -> Option<bool> {
        (!is_null(a) && !is_null(b)).then(|| self.0[(compare(a, b) as i8 + 1) as usize])
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Op {
    Column(usize),
    Literal(Value),
    /// Stands for the query's aggregate of this index, until the query is grouped.
    Aggregate(usize),
    /// Stands for the query's window function of this index, until that has a column.
    Window(usize),
    Compare(Comparison),
    /// `IS NOT DISTINCT FROM`.
    Same,
    Between,
    /// Whether the first argument equals any other.
    In,
    /// Whether the argument is among these, which are sorted.
    InSet(Arc<[Value]>),
    And,
    Or,
    Not,
    Arithmetic(Arithmetic, Excess),
    Shift(Interval),
    /// Pairs of a condition and a result, and then the result otherwise.
    Case,
    /// An operand, pairs of a value and a result, and then the result otherwise.
    Switch,
    Coalesce,
    NullIf,
    /// The argument that is so ordered against all others, nulls aside.
    Extreme(Ordering),
    Cast(Box<(Type, Field, Mode)>),
    Member(usize),
    Array,
    Struct,
    Call(&'static Function),
}

type Evaluated<'a> = Result<Cow<'a, Value>>;

impl Expr {
    /// Makes an expression, evaluated at once if its arguments are literals. An error waits until a row needs it.
    pub(crate) fn new(op: Op, args: impl IntoIterator<Item = Self>) -> Self {
        let expr = Self { op, args: args.into_iter().collect() };
        let is_leaf =
            matches!(expr.op, Op::Column(_) | Op::Aggregate(_) | Op::Window(_) | Op::Literal(_));
        if !is_leaf
            && expr.args.iter().all(|arg| arg.as_literal().is_some())
            && let Ok(value) = expr.eval(&[])
        {
            return Self::literal(value.into_owned());
        }
        expr
    }

    pub(crate) fn column(index: usize) -> Self {
        Self { op: Op::Column(index), args: Vec::new() }
    }

    pub(crate) fn literal(value: impl Into<Value>) -> Self {
        Self { op: Op::Literal(value.into()), args: Vec::new() }
    }

    /// The conjunction of `conditions`, unless there are none.
    pub(crate) fn all(mut conditions: Vec<Self>) -> Option<Self> {
        if conditions.len() < 2 { conditions.pop() } else { Some(Self::new(Op::And, conditions)) }
    }

    /// The conditions that it joins with `AND`.
    pub(crate) fn conjuncts(self) -> Vec<Self> {
        if self.op == Op::And {
            self.args.into_iter().flat_map(Self::conjuncts).collect()
        } else {
            vec![self]
        }
    }

    pub(crate) fn as_column(&self) -> Option<usize> {
        if let Op::Column(index) = self.op { Some(index) } else { None }
    }

    pub(crate) fn as_literal(&self) -> Option<&Value> {
        if let Op::Literal(value) = &self.op { Some(value) } else { None }
    }

    /// Calls `visit` with each column that it reads.
    pub(crate) fn columns(&self, visit: &mut dyn FnMut(usize)) {
        self.as_column().into_iter().for_each(&mut *visit);
        self.args.iter().for_each(|arg| arg.columns(visit));
    }

    /// Renumbers the expression's columns as `moved` says.
    pub(crate) fn with_columns(mut self, moved: &dyn Fn(usize) -> usize) -> Self {
        let mut unseen = vec![&mut self];
        while let Some(Self { op, args }) = unseen.pop() {
            if let Op::Column(index) = op {
                *index = moved(*index);
            }
            unseen.extend(args);
        }
        self
    }

    /// The expression's value, if that is there to be borrowed.
    #[inline(always)]
    pub(crate) fn leaf<'a>(&'a self, row: &'a [Value]) -> Option<&'a Value> {
        match &self.op {
            Op::Column(index) => Some(&row[*index]),
            Op::Literal(value) => Some(value),
            _ => None,
        }
    }

    #[inline(always)]
    fn two_leaves<'a>(&'a self, row: &'a [Value]) -> Option<(&'a Value, &'a Value)> {
        self.args[0].leaf(row).zip(self.args[1].leaf(row))
    }

    #[inline(always)]
    pub(crate) fn eval<'a>(&'a self, row: &'a [Value]) -> Evaluated<'a> {
        self.leaf(row).map_or_else(|| self.compute(row), |value| Ok(Cow::Borrowed(value)))
    }

    #[inline(always)]
    pub(crate) fn eval_into(&self, row: &[Value], out: &mut Value) -> Result<()> {
        match self.leaf(row) {
            Some(value) => set(out, value),
            None => self.compute_into(row, out)?,
        }
        Ok(())
    }

    fn compute_into(&self, row: &[Value], out: &mut Value) -> Result<()> {
        if let Op::Arithmetic(op, excess) = self.op
            && let Some((a, b)) = self.two_leaves(row)
        {
            return op.apply_into(excess, a, b, out);
        }
        match self.compute(row)? {
            Cow::Borrowed(value) => set(out, value),
            Cow::Owned(value) => *out = value,
        }
        Ok(())
    }

    /// Fails if `filter` does on the row, or if that holds and any of `values` does.
    pub(crate) fn check_all<'a>(
        filter: Option<&Self>,
        values: impl IntoIterator<Item = &'a Self>,
        row: &[Value],
    ) -> Result<()> {
        let passes = filter.map_or(Ok(true), |filter| filter.holds(row))?;
        values.into_iter().filter(|_| passes).try_for_each(|value| value.eval(row).map(drop))
    }

    /// Whether it is true, and so neither false nor null.
    #[inline]
    pub(crate) fn holds(&self, row: &[Value]) -> Result<bool> {
        Ok(self.truth(row)? == Some(true))
    }

    /// Evaluates the expression as a condition, where null is `None`.
    #[inline(always)]
    fn truth(&self, row: &[Value]) -> Result<Option<bool>> {
        match self.op {
            Op::Compare(comparison) if let Some((a, b)) = self.two_leaves(row) => {
                Ok(comparison.of(a, b))
            }
            _ => self.compute_truth(row),
        }
    }

    #[cfg_attr(debug_assertions, recursive::recursive)]
    fn compute_truth(&self, row: &[Value]) -> Result<Option<bool>> {
        let arg = |index: usize| self.args[index].eval(row);
        let rest = || self.args.iter().skip(1);
        Ok(match &self.op {
            Op::Compare(comparison) => comparison.of(&*arg(0)?, &*arg(1)?),
            Op::And => decide(false, self.args.iter().map(|arg| arg.truth(row)))?,
            Op::Or => decide(true, self.args.iter().map(|arg| arg.truth(row)))?,
            Op::Not => self.args[0].truth(row)?.map(|truth| !truth),
            Op::Same => Some(compare(&*arg(0)?, &*arg(1)?).is_eq()),
            Op::Between => {
                let value = arg(0)?;
                let low = arg(1)?;
                let high = arg(2)?;
                let bounds =
                    [Comparison::AT_LEAST.of(&value, &low), Comparison::AT_LEAST.of(&high, &value)];
                decide(false, bounds.into_iter().map(Ok))?
            }
            Op::In => {
                let value = arg(0)?;
                decide(
                    true,
                    rest().map(|item| Ok(Comparison::EQUAL.of(&value, &*item.eval(row)?))),
                )?
            }
            Op::InSet(set) => match &*arg(0)? {
                _ if set.is_empty() => Some(false),
                Value::Null => None,
                value if set.binary_search_by(|item| compare(item, value)).is_ok() => Some(true),
                _ => (!is_null(&set[0])).then_some(false),
            },
            _ => match *self.eval(row)? {
                Value::Bool(truth) => Some(truth),
                _ => None,
            },
        })
    }

    /// The commonest operators come first, and apart from the rest, whose frame is larger. Only when it is
    /// not optimised can the longest chain of these exhaust a stack.
    #[cfg_attr(debug_assertions, recursive::recursive)]
    fn compute<'a>(&'a self, row: &'a [Value]) -> Evaluated<'a> {
        match &self.op {
            Op::Arithmetic(op, excess) => op
                .apply_with(*excess, &*self.args[0].eval(row)?, &*self.args[1].eval(row)?)
                .map(Cow::Owned),
            Op::Compare(_)
            | Op::And
            | Op::Or
            | Op::Not
            | Op::Same
            | Op::Between
            | Op::In
            | Op::InSet(_) => Ok(Cow::Owned(self.truth(row)?.into())),
            _ => self.compute_other(row),
        }
    }

    #[recursive::recursive]
    fn compute_other<'a>(&'a self, row: &'a [Value]) -> Evaluated<'a> {
        let arg = |index: usize| self.args[index].eval(row);
        let all = || self.args.iter().map(|arg| arg.eval(row));
        Ok(Cow::Owned(match &self.op {
            Op::Case => return choose(&self.args, row, |condition| condition.holds(row)),
            Op::Switch => {
                let operand = arg(0)?;
                let matches = |value: &Self| {
                    Ok(Comparison::EQUAL.of(&operand, &*value.eval(row)?) == Some(true))
                };
                return choose(&self.args[1..], row, matches);
            }
            Op::Coalesce => {
                let first = all().find(|value| !value.as_deref().is_ok_and(is_null));
                return first.unwrap_or(Ok(Cow::Owned(Value::Null)));
            }
            Op::NullIf => match arg(0)? {
                value if Comparison::EQUAL.of(&value, &*arg(1)?) == Some(true) => Value::Null,
                value => return Ok(value),
            },
            Op::Extreme(order) => {
                return all().try_fold(Cow::Owned(Value::Null), |best, value| {
                    let value = value?;
                    let wins =
                        is_null(&best) || !is_null(&value) && compare(&value, &best) == *order;
                    Ok(if wins { value } else { best })
                });
            }
            Op::Member(index) => match arg(0)? {
                Cow::Borrowed(Value::Struct(members)) => {
                    return Ok(Cow::Borrowed(&members[*index]));
                }
                Cow::Owned(Value::Struct(mut members)) => members.swap_remove(*index),
                _ => Value::Null,
            },
            Op::Shift(interval) => interval.after(&*arg(0)?)?,
            Op::Cast(conversion) => {
                let (from, to, mode) = &**conversion;
                let cast = cast(&*arg(0)?, from, to, *mode);
                cast.map_err(|error| {
                    if to.name().is_empty() {
                        error
                    } else {
                        error.within(format!("column {}", to.name()))
                    }
                })?
            }
            Op::Array => Value::Array(parts(all())?),
            Op::Struct => Value::Struct(parts(all())?),
            Op::Call(function) => function.call(all())?,
            other => unreachable!("{other:?} is handled earlier, or replaced in planning"),
        }))
    }
}

/// `decisive` if any of `truths` is, or else null if any is, or else the opposite.
#[inline]
fn decide(
    decisive: bool,
    truths: impl Iterator<Item = Result<Option<bool>>>,
) -> Result<Option<bool>> {
    let mut outcome = Some(!decisive);
    for truth in truths {
        match truth? {
            Some(truth) if truth == decisive => return Ok(Some(decisive)),
            Some(_) => {}
            None => outcome = None,
        }
    }
    Ok(outcome)
}

fn choose<'a>(
    arms: &'a [Expr],
    row: &'a [Value],
    is_taken: impl Fn(&Expr) -> Result<bool>,
) -> Evaluated<'a> {
    let (pairs, otherwise) = arms.as_chunks();
    for [condition, result] in pairs {
        if is_taken(condition)? {
            return result.eval(row);
        }
    }
    otherwise[0].eval(row)
}
