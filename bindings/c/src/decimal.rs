//! Exact numbers.

use std::ffi::c_char;
use std::fmt::Display;
use std::io::Write;

use deltabus::{Decimal, WideDecimal};

use crate::argument::{self, fill, out_slice, required};
use crate::status::{Failure, Result, deltabus_status, guard};

/// A buffer of this size holds the text of any decimal, wide or not, with its NUL.
pub const DELTABUS_DECIMAL_TEXT_BYTES: usize = 48;

/// An exact price or size: 17 digits, up to 15 of them after the point.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct deltabus_decimal {
    /// An encoding, and not the number itself. Equal numbers have equal bits, and those of zero are 0.
    pub bits: i64,
}

/// An exact number of up to 38 digits: a signed 128-bit integer, divided by 10 to the `scale`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
pub struct deltabus_wide_decimal {
    /// The integer's low half.
    pub low: u64,
    /// The integer's high half.
    pub high: i64,
    /// The digits after the point. The library gives no trailing zeros.
    pub scale: u64,
}

impl From<Decimal> for deltabus_decimal {
    #[inline]
    fn from(number: Decimal) -> Self {
        Self { bits: bytemuck::cast(number) }
    }
}

impl From<deltabus_decimal> for Decimal {
    #[inline]
    fn from(number: deltabus_decimal) -> Self {
        bytemuck::cast(number.bits)
    }
}

impl From<WideDecimal> for deltabus_wide_decimal {
    fn from(number: WideDecimal) -> Self {
        let (units, scale) = number.parts();
        Self { low: units as u64, high: (units >> 64) as i64, scale: scale.into() }
    }
}

impl deltabus_wide_decimal {
    pub(crate) fn number(self) -> Result<WideDecimal> {
        let units = i128::from(self.high) << 64 | i128::from(self.low);
        let number = u32::try_from(self.scale).ok().and_then(|s| WideDecimal::new(units, s));
        number.ok_or_else(|| Failure::invalid(format!("a scale of {} is over 38", self.scale)))
    }
}

fn inexact(number: impl Display, what: &str) -> Failure {
    Failure::invalid(format!("{number} does not fit {what} exactly"))
}

fn write_text(number: WideDecimal, out: &mut [std::mem::MaybeUninit<u8>]) -> Result {
    let mut text = std::io::Cursor::new([0; DELTABUS_DECIMAL_TEXT_BYTES]);
    write!(text, "{number}\0").expect("a sign, 39 digits and a point fit");
    let text = &text.get_ref()[..text.position() as usize];
    if text.len() > out.len() {
        return Err(Failure::invalid(format!("{number} needs {} bytes as text", text.len())));
    }
    fill(out, text.iter().copied());
    Ok(())
}

/// Makes the decimal `units` divided by 10 to the `scale`, if that fits.
#[unsafe(no_mangle)]
pub extern "C" fn deltabus_decimal_from_units(
    units: i64,
    scale: u32,
    out: Option<&mut deltabus_decimal>,
) -> deltabus_status {
    guard(|| {
        let number = Decimal::new(units, scale);
        let number =
            number.ok_or_else(|| inexact(format_args!("{units}e-{scale}"), "a decimal"))?;
        required(out, "out").map(|out| *out = number.into())
    })
}

/// Gives a decimal times 10 to the `scale`, if that is whole and fits.
#[unsafe(no_mangle)]
pub extern "C" fn deltabus_decimal_to_units(
    number: deltabus_decimal,
    scale: u32,
    out: Option<&mut i64>,
) -> deltabus_status {
    deltabus_wide_decimal_to_units(deltabus_decimal_widen(number), scale, out)
}

/// Reads text such as "-37.63". What does not fit is an error, and never rounded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltabus_decimal_parse(
    text: *const c_char,
    out: Option<&mut deltabus_decimal>,
) -> deltabus_status {
    guard(|| {
        // SAFETY: the contract.
        let number: Decimal = unsafe { argument::text(text, "text") }?.parse()?;
        required(out, "out").map(|out| *out = number.into())
    })
}

/// Writes the number and a NUL to the `size` bytes at `out`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltabus_decimal_format(
    number: deltabus_decimal,
    out: *mut c_char,
    size: usize,
) -> deltabus_status {
    // SAFETY: the contract.
    guard(|| write_text(Decimal::from(number).into(), unsafe { out_slice(out.cast(), size) }?))
}

/// -1, 0 or 1, as `a` is less than, equal to or more than `b`.
#[unsafe(no_mangle)]
pub extern "C" fn deltabus_decimal_compare(a: deltabus_decimal, b: deltabus_decimal) -> i32 {
    Decimal::from(a).cmp(&b.into()) as i32
}

/// Converts a decimal to the nearest double, or to the one next to that.
#[unsafe(no_mangle)]
pub extern "C" fn deltabus_decimal_to_double(number: deltabus_decimal) -> f64 {
    Decimal::from(number).to_f64()
}

/// Converts a decimal to a wide decimal of equal value.
#[unsafe(no_mangle)]
pub extern "C" fn deltabus_decimal_widen(number: deltabus_decimal) -> deltabus_wide_decimal {
    WideDecimal::from(Decimal::from(number)).into()
}

/// Gives a wide decimal times 10 to the `scale`, if that is whole and fits.
#[unsafe(no_mangle)]
pub extern "C" fn deltabus_wide_decimal_to_units(
    number: deltabus_wide_decimal,
    scale: u32,
    out: Option<&mut i64>,
) -> deltabus_status {
    guard(|| {
        let number = number.number()?;
        let units = number.to_units(scale).and_then(|units| units.try_into().ok());
        let units = units.ok_or_else(|| inexact(number, &format!("64 bits at scale {scale}")))?;
        required(out, "out").map(|out| *out = units)
    })
}

/// Reads text such as "-37.63" as a wide decimal. What does not fit is an error, and never rounded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltabus_wide_decimal_parse(
    text: *const c_char,
    out: Option<&mut deltabus_wide_decimal>,
) -> deltabus_status {
    guard(|| {
        // SAFETY: the contract.
        let number: WideDecimal = unsafe { argument::text(text, "text") }?.parse()?;
        required(out, "out").map(|out| *out = number.into())
    })
}

/// Writes a wide decimal and a NUL to the `size` bytes at `out`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltabus_wide_decimal_format(
    number: deltabus_wide_decimal,
    out: *mut c_char,
    size: usize,
) -> deltabus_status {
    // SAFETY: the contract.
    guard(|| write_text(number.number()?, unsafe { out_slice(out.cast(), size) }?))
}
