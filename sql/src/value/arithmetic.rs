//! Arithmetic that is exact or fails. Only floats, quotients and the last places of a bare `DECIMAL` are rounded.

use std::fmt;

use deltabus::{Type, Value, WideDecimal};
use ethnum::I256;

use super::types::{Family, scale_of};
use super::wide::{Exact, Excess};
use crate::error::{error, fail};
use crate::{Error, Result};

const MAX_DIGITS: u8 = 38;
const UNITS_LIMIT: u128 = 10u128.pow(MAX_DIGITS as u32);
/// A quotient has this many digits after the point, or as many as its dividend if that is more.
const QUOTIENT_SCALE: u32 = 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Arithmetic {
    /// The type of its result, for operands that are numbers or null.
    pub(crate) fn result(self, a: &Type, b: &Type) -> Type {
        let families = [Family::of(a), Family::of(b)];
        if families.contains(&Family::Float) {
            return Type::Float(8);
        } else if !families.contains(&Family::Decimal) {
            return Type::Int(8);
        }
        // A fixed scale is kept only while it leaves room for the digits of any integer.
        let scale = scale_of(a).zip(scale_of(b)).and_then(|(a, b)| match self {
            Self::Divide => None,
            Self::Multiply => Some(a + b),
            _ => Some(a.max(b)),
        });
        let fixed = scale.filter(|&scale| scale <= 18);
        fixed.map_or(Type::Numeric, |scale| Type::WideDecimal { precision: MAX_DIGITS, scale })
    }

    #[inline]
    pub(crate) fn apply(self, a: &Value, b: &Value) -> Result<Value> {
        self.apply_with(Excess::Fails, a, b)
    }

    pub(crate) fn apply_with(self, excess: Excess, a: &Value, b: &Value) -> Result<Value> {
        let result = match (a, b) {
            (&Value::Int(a), &Value::Int(b)) => self.of_integers(a, b).map(Value::Int),
            (Value::Null, _) | (_, Value::Null) => return Ok(Value::Null),
            (Value::Float(_), _) | (_, Value::Float(_)) => {
                self.of_floats(as_float(a), as_float(b)).map(Value::Float)
            }
            _ => as_decimal(a)
                .zip(as_decimal(b))
                .and_then(|(a, b)| self.of_decimals(a, b).or_else(|| self.of_long(excess, a, b)))
                .map(Value::Decimal),
        };
        result.ok_or_else(|| self.failure(a, b))
    }

    /// Writes the result to `out`. A value that is built and then moved goes through memory, which stalls.
    #[inline]
    pub(crate) fn apply_into(
        self,
        excess: Excess,
        a: &Value,
        b: &Value,
        out: &mut Value,
    ) -> Result<()> {
        match (a, b, &mut *out) {
            (&Value::Int(a), &Value::Int(b), Value::Int(out))
                if let Some(result) = self.of_integers(a, b) =>
            {
                *out = result;
            }
            (Value::Decimal(_), _, Value::Decimal(out))
            | (_, Value::Decimal(_), Value::Decimal(out))
                if let Some(result) =
                    as_decimal(a).zip(as_decimal(b)).and_then(|(a, b)| self.of_decimals(a, b)) =>
            {
                *out = result;
            }
            _ => *out = self.apply_with(excess, a, b)?,
        }
        Ok(())
    }

    #[inline(always)]
    fn of_integers(self, a: i128, b: i128) -> Option<i128> {
        let result = match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a.checked_mul(b)?,
            Self::Divide => a.checked_div(b)?,
            Self::Remainder => a.checked_rem(b)?,
        };
        i64::try_from(result).is_ok().then_some(result)
    }

    fn of_floats(self, a: f64, b: f64) -> Option<f64> {
        let result = match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            Self::Divide | Self::Remainder if b == 0.0 => return None,
            Self::Divide => a / b,
            Self::Remainder => a % b,
        };
        (result.is_finite() || !a.is_finite() || !b.is_finite()).then_some(result)
    }

    #[inline(always)]
    pub(crate) fn of_decimals(self, a: WideDecimal, b: WideDecimal) -> Option<WideDecimal> {
        let result = match self {
            Self::Add => a.checked_add(b),
            Self::Subtract => a.checked_sub(b),
            Self::Multiply => a.checked_mul(b),
            Self::Divide => divide(a, b),
            Self::Remainder => {
                let scale = a.parts().1.max(b.parts().1);
                WideDecimal::new(a.to_units(scale)?.checked_rem(b.to_units(scale)?)?, scale)
            }
        };
        result.filter(|number| number.fits_38_digits())
    }

    /// The result where it, or a step towards it, needs more than 38 digits.
    #[inline(never)]
    fn of_long(self, excess: Excess, a: WideDecimal, b: WideDecimal) -> Option<WideDecimal> {
        let exact = match (self, excess) {
            // It is no larger than either operand, and so is never rounded.
            (Self::Remainder, _) => Exact::aligned(a, b, I256::checked_rem)?,
            (Self::Divide, _) | (_, Excess::Fails) => return None,
            (Self::Add, _) => Exact::aligned(a, b, I256::checked_add)?,
            (Self::Subtract, _) => Exact::aligned(a, b, I256::checked_sub)?,
            (Self::Multiply, _) => Exact::product(a, b),
        };
        exact.rounded()
    }

    #[cold]
    fn failure(self, a: &Value, b: &Value) -> Error {
        match self {
            Self::Divide | Self::Remainder if as_float(b) == 0.0 => {
                error!("division by zero in {a} {self} {b}")
            }
            _ => error!("overflow in {a} {self} {b}"),
        }
    }
}

impl fmt::Display for Arithmetic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["+", "-", "*", "/", "%"][*self as usize])
    }
}

#[inline]
pub(crate) fn as_decimal(value: &Value) -> Option<WideDecimal> {
    match *value {
        Value::Decimal(number) => Some(number),
        Value::Int(whole) => WideDecimal::new(whole, 0),
        _ => None,
    }
}

/// The nearest float, or NaN for what is no number.
pub(crate) fn as_float(value: &Value) -> f64 {
    match *value {
        Value::Float(x) => x,
        Value::Int(whole) => whole as f64,
        Value::Decimal(number) => match number.parts() {
            // Both are exact as floats, so their quotient is rounded once.
            (units, ..=22) if units.unsigned_abs() < 1 << 53 => number.to_f64(),
            (units, scale) => format!("{units}e-{scale}").parse().unwrap_or(f64::NAN),
        },
        _ => f64::NAN,
    }
}

/// Long division, so that no step overflows before the result does. Halves round away from zero.
fn divide(a: WideDecimal, b: WideDecimal) -> Option<WideDecimal> {
    let (a, a_scale) = a.parts();
    let (b, b_scale) = b.parts();
    let divisor = b.unsigned_abs();
    let wanted = i64::from(QUOTIENT_SCALE.max(a_scale));
    let mut quotient = a.unsigned_abs().checked_div(divisor)?;
    let mut rest = a.unsigned_abs() % divisor;
    let mut scale = i64::from(a_scale) - i64::from(b_scale);
    while scale < 0 || scale < wanted && rest > 0 && quotient < UNITS_LIMIT / 10 {
        // As many digits at once as there is room for, and ten additions where there is none.
        let spare = (UNITS_LIMIT / quotient.max(divisor).max(1)).checked_ilog10().unwrap_or(0);
        let digits = spare.min((wanted - scale) as u32).max(1);
        let (more, left) = match rest.checked_mul(10u128.pow(digits)) {
            Some(shifted) => (shifted / divisor, shifted % divisor),
            None => (0..10).fold((0, 0), |(more, left), _| {
                (more + (left + rest) / divisor, (left + rest) % divisor)
            }),
        };
        quotient = quotient.checked_mul(10u128.pow(digits))?.checked_add(more)?;
        rest = left;
        scale += i64::from(digits);
    }
    let units = i128::try_from(quotient + u128::from(rest >= divisor - rest)).ok()?;
    WideDecimal::new(if (a < 0) == (b < 0) { units } else { -units }, scale as u32)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rounding {
    HalfAwayFromZero,
    Down,
    Up,
}

/// Rounds to `digits` after the point, or before it if they are negative.
pub(crate) fn round(number: WideDecimal, digits: i64, rounding: Rounding) -> Result<WideDecimal> {
    let (units, scale) = number.parts();
    let Ok(dropped @ 1..) = u32::try_from(i64::from(scale) - digits.max(-100)) else {
        return Ok(number);
    };
    let unit = 10i128.checked_pow(dropped).unwrap_or(i128::MAX);
    let kept = units / unit;
    let rest = units % unit;
    let is_away = match rounding {
        Rounding::HalfAwayFromZero => dropped <= 38 && rest.abs() >= unit / 2,
        Rounding::Down => rest < 0,
        Rounding::Up => rest > 0,
    };
    let rounded = match (kept + if is_away { rest.signum() } else { 0 }, u32::try_from(digits)) {
        (0, _) => Some(WideDecimal::default()),
        (kept, Ok(scale)) => WideDecimal::new(kept, scale),
        (kept, Err(_)) => WideDecimal::new(kept, 0)
            .and_then(|whole| WideDecimal::new(whole.to_units(-digits as u32)?, 0)),
    };
    match rounded.filter(|number| number.fits_38_digits()) {
        Some(rounded) => Ok(rounded),
        None => fail!("overflow in rounding {number}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quotient_is_right_to_its_last_digit_whatever_the_sizes() {
        let nines = "9".repeat(38);
        for (a, b, quotient) in [
            ("1", "3", "0.333333333333333333"),
            ("-2", "3", "-0.666666666666666667"),
            ("10", "0.001", "10000"),
            ("1e-30", "2", "0.000000000000000000000000000001"),
            ("1e30", "7", "142857142857142857142857142857.14285714"),
            (&nines, &nines, "1"),
            ("5e37", &nines, "0.5"),
            ("0", "-1e-38", "0"),
        ] {
            let found = divide(a.parse().unwrap(), b.parse().unwrap()).unwrap();
            assert_eq!(found.to_string(), quotient, "{a} / {b}");
        }
        assert_eq!(divide("1e37".parse().unwrap(), "0.001".parse().unwrap()), None);
    }
}
