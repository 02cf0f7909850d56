//! Variance, standard deviation and correlation, from sums that are exact.
//!
//! Every integer, decimal and float is a whole number over a power of two and a power of five. The sums are
//! whole numbers of such a unit, of any length, and only a result is rounded. So it does not depend on the
//! order of the rows, a retracted row leaves no trace, and a large mean costs no accuracy.

use deltabus::Value;
use num_bigint::{BigInt, BigUint, Sign as Side};
use serde::{Deserialize, Serialize};

use super::Sign;
use crate::Result;
use crate::error::fail;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Statistic {
    Variance { of_sample: bool },
    Deviation { of_sample: bool },
    Correlation,
}

// The order of the fields, here and in the types below, is a stored format.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Moments {
    rows: i64,
    /// How many of the rows have a value that is infinite or NaN. Those are in no sum.
    specials: i64,
    /// Only a correlation uses the second.
    variables: [Variable; 2],
    /// The sum of the products of the two, in the product of their units.
    #[serde(with = "stored")]
    products: BigInt,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Variable {
    /// The finest that any value has needed.
    unit: Unit,
    #[serde(with = "stored")]
    sum: BigInt,
    #[serde(with = "stored")]
    squares: BigInt,
}

/// One over the product of these powers of two and five.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Unit {
    twos: u32,
    fives: u32,
}

mod stored {
    use num_bigint::BigInt;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub(super) fn serialize<S: Serializer>(number: &BigInt, out: S) -> Result<S::Ok, S::Error> {
        number.to_signed_bytes_le().serialize(out)
    }

    pub(super) fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<BigInt, D::Error> {
        Vec::deserialize(input).map(|bytes| BigInt::from_signed_bytes_le(&bytes))
    }
}

impl Unit {
    /// How many of it make `count` of a `coarser` one.
    fn count(self, mut count: BigInt, coarser: Self) -> BigInt {
        if self != coarser {
            count *= BigInt::from(5).pow(self.fives - coarser.fives);
            count <<= self.twos - coarser.twos;
        }
        count
    }
}

/// A number as a count of some unit, unless it is not finite.
fn exactly(value: &Value) -> Option<(BigInt, Unit)> {
    Some(match *value {
        Value::Int(whole) => (whole.into(), Unit::default()),
        Value::Decimal(number) => {
            let (units, scale) = number.parts();
            (units.into(), Unit { twos: scale, fives: scale })
        }
        Value::Float(0.0) => (BigInt::ZERO, Unit::default()),
        Value::Float(x) if x.is_finite() => {
            let biased = (x.abs().to_bits() >> 52) as i32;
            let digits = (x.to_bits() & ((1 << 52) - 1)) as i64 | (i64::from(biased > 0) << 52);
            let exponent = biased.max(1) - 1075 + digits.trailing_zeros() as i32;
            let odd = (digits >> digits.trailing_zeros()) * x.signum() as i64;
            let unit = Unit { twos: (-exponent).max(0) as u32, fives: 0 };
            (BigInt::from(odd) << exponent.max(0), unit)
        }
        _ => return None,
    })
}

fn shift(sum: &mut BigInt, sign: Sign, term: &BigInt) {
    match sign {
        Sign::Insert => *sum += term,
        Sign::Retract => *sum -= term,
    }
}

impl Variable {
    /// Adds or retracts a value, and gives it in the variable's unit, which `products` also follows.
    fn add(&mut self, sign: Sign, (count, own): (BigInt, Unit), products: &mut BigInt) -> BigInt {
        let unit =
            Unit { twos: self.unit.twos.max(own.twos), fives: self.unit.fives.max(own.fives) };
        if unit != self.unit {
            let factor = unit.count(1.into(), self.unit);
            self.sum *= &factor;
            self.squares *= &factor * &factor;
            *products *= factor;
            self.unit = unit;
        }
        let count = unit.count(count, own);
        shift(&mut self.sum, sign, &count);
        shift(&mut self.squares, sign, &(&count * &count));
        count
    }

    /// The population's variance times the square of its size, in the square of the unit.
    fn spread(&self, rows: i64) -> BigInt {
        &self.squares * rows - &self.sum * &self.sum
    }
}

impl Moments {
    /// Adds or retracts a row's number, or its two.
    pub(super) fn add(&mut self, sign: Sign, first: &Value, second: Option<&Value>) {
        self.rows += sign.count();
        let Self { variables: [x, y], products, .. } = self;
        match (exactly(first), second.map(exactly)) {
            (Some(first), None) => _ = x.add(sign, first, products),
            (Some(first), Some(Some(second))) => {
                let product = x.add(sign, first, products) * y.add(sign, second, products);
                shift(products, sign, &product);
            }
            _ => self.specials += sign.count(),
        }
    }

    pub(super) fn value(&self, statistic: Statistic) -> Result<Value> {
        let Self { rows, variables: [x, y], .. } = self;
        let freedom = match statistic {
            Statistic::Variance { of_sample } | Statistic::Deviation { of_sample } => {
                rows - i64::from(of_sample)
            }
            Statistic::Correlation => *rows,
        };
        if freedom <= 0 {
            return Ok(Value::Null);
        } else if self.specials > 0 {
            return Ok(f64::NAN.into());
        }
        let variance = || {
            let per_one = x.unit.count(1.into(), Unit::default());
            Rounded::quotient(&x.spread(*rows), &(&per_one * &per_one * rows * freedom))
        };
        let value = match statistic {
            Statistic::Variance { .. } => variance().float(),
            Statistic::Deviation { .. } => variance().root().float(),
            Statistic::Correlation => {
                let shared = &self.products * rows - &x.sum * &y.sum;
                let spreads = x.spread(*rows) * y.spread(*rows);
                let size = Rounded::quotient(&(&shared * &shared), &spreads).root().float();
                if shared.sign() == Side::Minus { -size } else { size }
            }
        };
        if value.is_infinite() {
            fail!("overflow: a variance or a deviation is out of the range of DOUBLE");
        }
        Ok(value.into())
    }
}

/// A float times two to a power, which may lie outside the range of floats.
struct Rounded(f64, i32);

impl Rounded {
    /// The nearest to a quotient of two numbers that are not negative. It is NaN if the divisor is zero.
    fn quotient(dividend: &BigInt, divisor: &BigInt) -> Self {
        if divisor.sign() == Side::NoSign {
            return Self(f64::NAN, 0);
        }
        // This leaves a quotient of 63 or 64 bits.
        let exponent = dividend.bits() as i32 - divisor.bits() as i32 - 63;
        let dividend: BigUint = dividend.magnitude() << (-exponent).max(0);
        let divisor: BigUint = divisor.magnitude() << exponent.max(0);
        let whole = &dividend / &divisor;
        let digits = u64::try_from(&whole).expect("it has at most 64 bits");
        // A remainder sets the last bit, so that what is past a half is not rounded as a tie.
        Self((digits | u64::from(whole * divisor != dividend)) as f64, exponent)
    }

    fn root(self) -> Self {
        let Self(digits, exponent) = self;
        Self((digits * f64::from(1 + exponent.rem_euclid(2))).sqrt(), exponent.div_euclid(2))
    }

    fn float(self) -> f64 {
        // Each half is a power that a float can hold, and beyond them the result is zero or infinite.
        let power = |exponent: i32| f64::from_bits(((exponent + 1023) as u64) << 52);
        let exponent = self.1.clamp(-1200, 1200);
        self.0 * power(exponent / 2) * power(exponent - exponent / 2)
    }
}
