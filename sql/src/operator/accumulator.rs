//! What one aggregate function remembers of one group.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::BTreeMap;

use deltabus::{Value, WideDecimal};
use serde::{Deserialize, Serialize};

use super::Sign;
use super::float_sum::FloatSum;
use super::median::{Median, tally};
use super::moments::{Moments, Statistic};
use crate::Result;
use crate::error::{error, fail};
use crate::expr::Expr;
use crate::value::arithmetic::Arithmetic;
use crate::value::types::Family;
use crate::value::wide::{Excess, LongSum};
use crate::value::{Direction, Ranked, bytes_of, compare, is_null, set, set_integer, stored};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fold {
    Count,
    Sum(Family),
    Average(Family),
    /// `min` or `max`: the value that is so ordered against all others.
    Extreme(Ordering),
    /// `first_value` or `last_value`: the value of the row that is so ordered.
    Ranked(Ordering),
    Statistic(Statistic),
    Median,
}

/// An aggregate function with its arguments.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Call {
    pub(crate) fold: Fold,
    pub(crate) value: Expr,
    /// The second argument of `corr`.
    pub(crate) second: Option<Expr>,
    pub(crate) filter: Option<Expr>,
    pub(crate) distinct: bool,
    pub(crate) excess: Excess,
    /// How rows are ranked. Those that tie are ranked as they come.
    pub(crate) order: Vec<(Expr, Direction)>,
}

// The order of the variants and of their fields is a stored format.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Accumulator {
    Count(i64),
    /// Each is a sum and its count of terms.
    Integers(i128, i64),
    Decimals(#[serde(with = "stored")] Value, i64),
    Floats(FloatSum, i64),
    /// Where no row is retracted, only the best so far is kept: its value, or its rank and then that.
    Extreme(#[serde(with = "stored")] Value),
    Ranked(Vec<Ranked>),
    /// Where rows can be retracted, every value is kept, with how often it is there.
    All(BTreeMap<Vec<Ranked>, i64>),
    Distinct(BTreeMap<Ranked, i64>, Box<Accumulator>),
    /// What `Decimals` becomes once its sum has more than 38 digits.
    LongDecimals(Box<LongSum>, i64),
    Moments(Box<Moments>),
    Median(Box<Median>),
}

impl Call {
    pub(super) fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.order
            .iter()
            .map(|(expr, _)| expr)
            .chain(&self.filter)
            .chain([&self.value])
            .chain(&self.second)
    }

    pub(super) fn start(&self, retracts: bool) -> Accumulator {
        let plain = match self.fold {
            Fold::Count => Accumulator::Count(0),
            Fold::Sum(family) | Fold::Average(family) => match family {
                Family::Decimal => Accumulator::Decimals(WideDecimal::default().into(), 0),
                Family::Float => Accumulator::Floats(FloatSum::default(), 0),
                _ => Accumulator::Integers(0, 0),
            },
            Fold::Statistic(_) => Accumulator::Moments(Box::default()),
            Fold::Median => Accumulator::Median(Median::new().into()),
            _ if retracts => Accumulator::All(BTreeMap::new()),
            Fold::Extreme(_) => Accumulator::Extreme(Value::Null),
            Fold::Ranked(_) => Accumulator::Ranked(Vec::new()),
        };
        if self.distinct { Accumulator::Distinct(BTreeMap::new(), plain.into()) } else { plain }
    }

    #[inline(always)]
    pub(super) fn add(
        &self,
        accumulator: &mut Accumulator,
        sign: Sign,
        row: &[Value],
    ) -> Result<()> {
        if !self.filter.as_ref().map_or(Ok(true), |filter| filter.holds(row))? {
            return Ok(());
        }
        let computed;
        let value = match self.value.leaf(row) {
            Some(value) => value,
            None => {
                computed = self.value.eval(row)?;
                &*computed
            }
        };
        match (accumulator, value) {
            (_, Value::Null) if !matches!(self.fold, Fold::Ranked(_)) => {}
            (Accumulator::Count(count), _) => *count += sign.count(),
            (Accumulator::Integers(sum, terms), Value::Int(term)) => {
                *sum += if sign == Sign::Insert { *term } else { -term };
                *terms += sign.count();
            }
            (accumulator, value) => self.add_other(accumulator, sign, value, row)?,
        }
        Ok(())
    }

    fn add_other(
        &self,
        accumulator: &mut Accumulator,
        sign: Sign,
        value: &Value,
        row: &[Value],
    ) -> Result<()> {
        match (&mut *accumulator, value, self.fold) {
            (Accumulator::Decimals(sum, terms), ..) => {
                let op = if sign == Sign::Insert { Arithmetic::Add } else { Arithmetic::Subtract };
                match (&mut *sum, value) {
                    (Value::Decimal(sum), Value::Decimal(term))
                        if let Some(new) = op.of_decimals(*sum, *term) =>
                    {
                        *sum = new;
                    }
                    _ => {
                        let mut long = LongSum::default();
                        long.add(sum, 1)?;
                        *accumulator = Accumulator::LongDecimals(long.into(), *terms);
                        return self.add_other(accumulator, sign, value, row);
                    }
                }
                *terms += sign.count();
            }
            (Accumulator::LongDecimals(sum, terms), ..) => {
                sum.add(value, sign.count())?;
                *terms += sign.count();
            }
            (Accumulator::Floats(sum, terms), Value::Float(term), _) => {
                sum.add(*term, sign.count())?;
                *terms += sign.count();
            }
            (Accumulator::Extreme(best), _, Fold::Extreme(order)) => {
                if is_null(best) || compare(value, best) == order {
                    set(best, value);
                }
            }
            (Accumulator::Ranked(best), _, Fold::Ranked(order)) => {
                self.challenge(best, order, value, row)?;
            }
            (Accumulator::All(all), ..) => _ = tally(all, self.rank(value, row)?, sign.count()),
            (Accumulator::Distinct(seen, inner), ..) => {
                if tally(seen, Ranked(value.clone(), Direction::ASCENDING), sign.count()) {
                    self.add(inner, sign, row)?;
                }
            }
            (Accumulator::Moments(moments), ..) => {
                let second = self.second.as_ref().map(|second| second.eval(row)).transpose()?;
                if !second.as_deref().is_some_and(is_null) {
                    moments.add(sign, value, second.as_deref());
                }
            }
            (Accumulator::Median(median), ..) => median.add(sign, value),
            _ => fail!("{value} is not of the type that its aggregate takes"),
        }
        Ok(())
    }

    /// The row's rank, and then its value.
    fn rank(&self, value: &Value, row: &[Value]) -> Result<Vec<Ranked>> {
        let keys = self
            .order
            .iter()
            .map(|(key, direction)| Ok(Ranked(key.eval(row).map(Cow::into_owned)?, *direction)));
        keys.chain([Ok(Ranked(value.clone(), Direction::ASCENDING))]).collect()
    }

    fn challenge(
        &self,
        best: &mut Vec<Ranked>,
        wanted: Ordering,
        value: &Value,
        row: &[Value],
    ) -> Result<()> {
        let Some((Ranked(best_value, _), rank)) = best.split_last_mut() else {
            *best = self.rank(value, row)?;
            return Ok(());
        };
        let mut order = Ordering::Equal;
        for ((key, direction), Ranked(best, _)) in self.order.iter().zip(&*rank) {
            order = order.then(direction.compare(&*key.eval(row)?, best));
        }
        if order.then(Ordering::Greater) == wanted {
            self.order
                .iter()
                .zip(rank)
                .try_for_each(|((key, _), best)| key.eval_into(row, &mut best.0))?;
            set(best_value, value);
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn result(&self, accumulator: &Accumulator, out: &mut Value) -> Result<()> {
        match (accumulator, self.fold) {
            (Accumulator::Count(count), _) => set_integer(out, *count),
            (&Accumulator::Integers(sum, 1..), Fold::Sum(_))
                if let Ok(sum) = i64::try_from(sum) =>
            {
                set_integer(out, sum);
            }
            _ => self.other_result(accumulator, out)?,
        }
        Ok(())
    }

    fn other_result(&self, accumulator: &Accumulator, out: &mut Value) -> Result<()> {
        let last_of = |ranked: Option<&Vec<Ranked>>, out| {
            set(out, ranked.and_then(|all| all.last()).map_or(&Value::Null, |last| &last.0));
        };
        match (accumulator, self.fold) {
            (Accumulator::Count(count), _) => set_integer(out, *count),
            (
                Accumulator::Integers(_, 0)
                | Accumulator::Decimals(_, 0)
                | Accumulator::LongDecimals(_, 0)
                | Accumulator::Floats(_, 0),
                _,
            ) => *out = Value::Null,
            (Accumulator::Integers(sum, terms), Fold::Average(_)) => {
                *out = (*sum as f64 / *terms as f64).into();
            }
            (Accumulator::Integers(sum, _), _) => {
                let overflow = |_| error!("overflow: the sum {sum} is out of the range of BIGINT");
                set_integer(out, i64::try_from(*sum).map_err(overflow)?);
            }
            (Accumulator::Decimals(sum, terms), Fold::Average(_)) => {
                *out = Arithmetic::Divide.apply(sum, &(*terms).into())?;
            }
            (Accumulator::LongDecimals(sum, terms), Fold::Average(_)) => {
                *out = Arithmetic::Divide.apply(&sum.value(self.excess)?, &(*terms).into())?;
            }
            (Accumulator::LongDecimals(sum, _), _) => *out = sum.value(self.excess)?,
            (Accumulator::Floats(sum, terms), Fold::Average(_)) => {
                *out = (sum.value() / *terms as f64).into();
            }
            (Accumulator::Floats(sum, _), _) => *out = sum.value().into(),
            (Accumulator::Decimals(value, _) | Accumulator::Extreme(value), _) => set(out, value),
            (Accumulator::Ranked(best), _) => last_of(Some(best), out),
            (
                Accumulator::All(all),
                Fold::Extreme(Ordering::Less) | Fold::Ranked(Ordering::Less),
            ) => last_of(all.keys().next(), out),
            (Accumulator::All(all), _) => last_of(all.keys().next_back(), out),
            (Accumulator::Distinct(_, inner), _) => self.result(inner, out)?,
            (Accumulator::Moments(moments), Fold::Statistic(statistic)) => {
                *out = moments.value(statistic)?;
            }
            (Accumulator::Moments(_), _) => fail!("the checkpoint is of another plan"),
            (Accumulator::Median(median), _) => *out = median.value()?,
        }
        Ok(())
    }
}

impl Accumulator {
    /// What stands in a place that no group has.
    pub(super) const EMPTY: Self = Self::Count(0);

    /// About how much memory it takes.
    pub(super) fn bytes(&self) -> usize {
        /// A tree's first node has room for eleven entries, and its others are partly empty.
        fn tree(entries: usize) -> usize {
            size_of::<(Ranked, i64)>() * if entries == 0 { 0 } else { (2 * entries).max(11) }
        }
        let own = |ranked: &Ranked| bytes_of(&ranked.0);
        let beyond = |ranked: &Ranked| own(ranked) - size_of::<Value>();
        size_of::<Self>()
            + match self {
                Self::Count(_) | Self::Integers(..) | Self::Decimals(..) => 0,
                Self::Floats(..) | Self::LongDecimals(..) => size_of::<Self>(),
                Self::Extreme(best) => bytes_of(best) - size_of::<Value>(),
                Self::Ranked(best) => best.iter().map(own).sum(),
                Self::All(all) => tree(all.len()) + all.keys().flatten().map(own).sum::<usize>(),
                Self::Distinct(seen, inner) => {
                    tree(seen.len()) + seen.keys().map(beyond).sum::<usize>() + inner.bytes()
                }
                Self::Moments(_) => 2 * size_of::<Moments>(),
                Self::Median(median) => size_of::<Median>() + tree(median.len()),
            }
    }

    /// How many values it keeps, beyond its own.
    pub(super) fn remembered(&self) -> usize {
        match self {
            Self::All(all) => all.len(),
            Self::Distinct(seen, _) => seen.len(),
            Self::Median(median) => median.len(),
            _ => 0,
        }
    }
}
