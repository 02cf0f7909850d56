//! Decimals of twice the usual digits, for results that are rounded to 38 only once they are known.

use deltabus::{Type, Value, WideDecimal};
use ethnum::I256;
use serde::{Deserialize, Serialize};

use super::types::scale_of;
use crate::error::{error, fail};
use crate::{Error, Result};

const MAX_DIGITS: u32 = 38;

/// What becomes of a decimal result that has more than 38 digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Excess {
    Fails,
    /// It gives up places after the point.
    Rounds,
}

impl Excess {
    /// A type with a fixed scale promises each of its places.
    pub(crate) fn of(result: &Type) -> Self {
        if scale_of(result).is_some() { Self::Fails } else { Self::Rounds }
    }
}

/// `units` divided by ten to the power of `scale`. Any sum or product of two decimals fits.
#[derive(Clone, Copy)]
pub(super) struct Exact {
    units: I256,
    scale: u32,
}

fn power_of_ten(exponent: u32) -> I256 {
    I256::new(10).pow(exponent)
}

impl Exact {
    pub(super) fn product(a: WideDecimal, b: WideDecimal) -> Self {
        let ((a, a_scale), (b, b_scale)) = (a.parts(), b.parts());
        Self { units: I256::new(a) * I256::new(b), scale: a_scale + b_scale }
    }

    /// What `combine` makes of the units of two numbers, once those have the same scale.
    pub(super) fn aligned(
        a: WideDecimal,
        b: WideDecimal,
        combine: fn(I256, I256) -> Option<I256>,
    ) -> Option<Self> {
        let scale = a.parts().1.max(b.parts().1);
        Some(Self { units: combine(units_of(a, scale), units_of(b, scale))?, scale })
    }

    /// The nearest number of 38 digits, with halves away from zero, unless its whole part alone has more.
    pub(super) fn rounded(self) -> Option<WideDecimal> {
        let size = self.units.checked_abs()?;
        let mut dropped = self.scale.saturating_sub(MAX_DIGITS);
        let mut limit = power_of_ten(MAX_DIGITS + dropped);
        while size >= limit {
            dropped += 1;
            limit = limit.saturating_mul(I256::new(10));
        }
        let scale = self.scale.checked_sub(dropped)?;
        let unit = power_of_ten(dropped);
        let kept = (size.checked_add(unit / 2)? / unit * self.units.signum()).as_i128();
        WideDecimal::new(kept, scale).filter(|number| number.fits_38_digits())
    }
}

fn units_of(number: WideDecimal, scale: u32) -> I256 {
    let (units, own) = number.parts();
    I256::new(units) * power_of_ten(scale - own)
}

/// A sum of decimals that has outgrown 38 digits. It stays exact, so that it depends neither on the order of
/// its terms nor on those that came and went.
// The high and the low word of its units, at the largest scale, are a stored format.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct LongSum(i128, i128);

impl LongSum {
    /// Adds a term, or takes it away if `count` is -1.
    pub(crate) fn add(&mut self, term: &Value, count: i64) -> Result<()> {
        let Value::Decimal(term) = *term else { fail!("{term} is not a decimal") };
        let units = units_of(term, WideDecimal::MAX_SCALE) * I256::from(count);
        let sum = self.exact().units.checked_add(units);
        (self.0, self.1) = sum.ok_or_else(Self::overflow)?.into_words();
        Ok(())
    }

    pub(crate) fn value(self, excess: Excess) -> Result<Value> {
        let exact = self.exact();
        let is_allowed = |sum: &WideDecimal| {
            excess == Excess::Rounds || units_of(*sum, exact.scale) == exact.units
        };
        exact.rounded().filter(is_allowed).map(Value::Decimal).ok_or_else(Self::overflow)
    }

    fn exact(self) -> Exact {
        Exact { units: I256::from_words(self.0, self.1), scale: WideDecimal::MAX_SCALE }
    }

    fn overflow() -> Error {
        error!("overflow: a sum has more than {MAX_DIGITS} digits")
    }
}
