use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use crate::Error;

const POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// An exact number of up to 38 digits: the total of a price level, or the value of a decimal field.
///
/// It prints without trailing zeros. A precision, as in `{:.2}`, adds zeros and never rounds.
#[derive(Clone, Copy, Default)]
// Packed, so that a `Value` can hold it in 32 bytes.
#[repr(Rust, packed(8))]
pub struct WideDecimal {
    pub(super) units: i128,
    pub(super) scale: u32,
}

impl WideDecimal {
    /// The most digits after the point.
    pub const MAX_SCALE: u32 = 38;

    /// `units` divided by ten to the power of `scale`, if the scale is not too large.
    #[inline]
    pub fn new(units: i128, scale: u32) -> Option<Self> {
        let number = Self { units, scale };
        Some(if scale > Self::MAX_SCALE { number.trimmed() } else { number })
            .filter(|number| number.scale <= Self::MAX_SCALE)
    }

    /// The number as `units` divided by ten to the power of `scale`, with no trailing zeros.
    #[inline]
    pub fn parts(self) -> (i128, u32) {
        let Self { units, scale } = self.trimmed();
        (units, scale)
    }

    #[inline]
    pub(super) fn trimmed(self) -> Self {
        let Self { mut units, mut scale } = self;
        // Dividing 128 bits is a call, and most numbers have fewer than 64.
        while scale > 0 && i64::try_from(units).is_err() {
            if units % 10 != 0 {
                return Self { units, scale };
            }
            (units, scale) = (units / 10, scale - 1);
        }
        let Ok(mut small) = i64::try_from(units) else { return Self { units, scale } };
        while scale > 0 && small % 10 == 0 {
            (small, scale) = (small / 10, if small == 0 { 0 } else { scale - 1 });
        }
        Self { units: small.into(), scale }
    }

    /// The number times ten to the power of `scale`, if that is whole and fits.
    #[inline]
    pub fn to_units(self, scale: u32) -> Option<i128> {
        if self.units == 0 || scale == self.scale {
            return Some(self.units);
        }
        let factor = *POWERS_OF_TEN.get(scale.abs_diff(self.scale) as usize)?;
        if scale >= self.scale {
            match (i64::try_from(self.units), i64::try_from(factor)) {
                (Ok(units), Ok(factor)) => Some(i128::from(units) * i128::from(factor)),
                _ => self.units.checked_mul(factor),
            }
        } else {
            (self.units % factor == 0).then(|| self.units / factor)
        }
    }

    /// The number times ten to the power of `scale`, if that is whole and has at most `precision` digits.
    #[inline]
    pub fn to_fixed(self, precision: u8, scale: u8) -> Option<i128> {
        let limit = POWERS_OF_TEN.get(usize::from(precision))?.unsigned_abs();
        self.to_units(scale.into()).filter(|units| units.unsigned_abs() < limit)
    }

    /// Whether the number has at most 38 digits. Sums and products can have a 39th.
    #[inline]
    pub fn fits_38_digits(self) -> bool {
        let fits = |units: i128| units.unsigned_abs() < POWERS_OF_TEN[38].unsigned_abs();
        fits(self.units) || fits(self.parts().0)
    }

    /// The nearest float, or one close to it.
    pub fn to_f64(self) -> f64 {
        let Self { units, scale } = self.trimmed();
        units as f64 / 10f64.powi(scale as i32)
    }

    /// The sum, if it fits.
    #[inline]
    pub fn checked_add(self, other: Self) -> Option<Self> {
        if self.scale == other.scale
            && let Some(units) = self.units.checked_add(other.units)
        {
            return Some(Self { units, ..self });
        }
        self.add_any(other)
    }

    fn add_any(self, other: Self) -> Option<Self> {
        let add = |a: Self, b: Self| {
            let scale = a.scale.max(b.scale);
            Some(Self { units: a.to_units(scale)?.checked_add(b.to_units(scale)?)?, scale })
        };
        add(self, other).or_else(|| add(self.trimmed(), other.trimmed()))
    }

    /// The difference, if it fits.
    pub fn checked_sub(self, other: Self) -> Option<Self> {
        self.checked_add(Self { units: other.units.checked_neg()?, ..other })
    }

    /// The product, if it fits.
    #[inline]
    pub fn checked_mul(self, other: Self) -> Option<Self> {
        let scale = self.scale + other.scale;
        if let (Ok(a), Ok(b), ..=Self::MAX_SCALE) =
            (i64::try_from(self.units), i64::try_from(other.units), scale)
        {
            return Some(Self { units: i128::from(a) * i128::from(b), scale });
        }
        self.multiply_any(other)
    }

    fn multiply_any(self, other: Self) -> Option<Self> {
        let (a, b) = (self.trimmed(), other.trimmed());
        Self::new(a.units.checked_mul(b.units)?, a.scale + b.scale)
    }

    fn parse(text: &str) -> Option<Self> {
        let (mantissa, exponent) = match text.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, exponent.parse::<i16>().ok()?),
            None => (text, 0),
        };
        let digits = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        if whole.is_empty() && fraction.is_empty() {
            return None;
        }
        let fraction = fraction.trim_end_matches('0');
        let mut units = whole.chars().chain(fraction.chars()).try_fold(0i128, |units, digit| {
            units.checked_mul(10)?.checked_add(digit.to_digit(10)?.into())
        })?;
        if mantissa.starts_with('-') {
            units = -units;
        }
        let scale = i64::try_from(fraction.len()).ok()? - i64::from(exponent);
        match u32::try_from(scale) {
            Ok(scale) => Self::new(units, scale),
            Err(_) => Self::new(Self { units, scale: 0 }.to_units((-scale).try_into().ok()?)?, 0),
        }
    }
}

impl From<i64> for WideDecimal {
    fn from(whole: i64) -> Self {
        Self { units: whole.into(), scale: 0 }
    }
}

impl Ord for WideDecimal {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let scale = self.scale.max(other.scale);
        match (self.to_units(scale), other.to_units(scale)) {
            (Some(a), Some(b)) => a.cmp(&b),
            // The one that overflows is the further from zero.
            (None, _) => { self.units }.cmp(&0),
            (_, None) => 0.cmp(&{ other.units }),
        }
    }
}

impl PartialOrd for WideDecimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for WideDecimal {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for WideDecimal {}

impl FromStr for WideDecimal {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let cause = "is not a number of up to 38 digits";
        Self::parse(text)
            .ok_or_else(|| Error::InvalidText { text: text.into(), cause: cause.into() })
    }
}

impl fmt::Display for WideDecimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { units, scale } = self.trimmed();
        let scale = scale as usize;
        let shown = f.precision().unwrap_or(0);
        let mut digits = format!("{:0width$}", units.unsigned_abs(), width = scale + 1);
        if scale.max(shown) > 0 {
            digits.insert(digits.len() - scale, '.');
            digits.extend((scale..shown).map(|_| '0'));
        }
        f.pad_integral(units >= 0, "", &digits)
    }
}

impl fmt::Debug for WideDecimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn number(text: &str) -> WideDecimal {
        text.parse().unwrap()
    }

    #[test]
    fn every_spelling_of_a_number_is_read() {
        for (text, plain) in
            [("1e-05", "0.00001"), ("+.50", "0.5"), ("-2.", "-2"), ("1.5E3", "1500"), ("-0.0", "0")]
        {
            assert_eq!(number(text).to_string(), plain);
        }
        for text in ["", ".", "-", "1.2.3", "1e", "1 ", "--1", "1.-2", "NaN", "1e39", "1e-39"] {
            assert!(text.parse::<WideDecimal>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_precision_pads_and_never_rounds() {
        assert_eq!(
            format!("{:>7.2}|{:.2}|{:.1}", number("-3.5"), number("0.125"), number("4")),
            "  -3.50|0.125|4.0"
        );
    }

    #[test]
    fn numbers_of_far_apart_scales_compare() {
        assert!(number("-1e30") < number("-1e-30") && number("1e-30") < number("1e30"));
        assert_eq!(number("1e30").checked_add(number("1e-30")), None);
    }
}
