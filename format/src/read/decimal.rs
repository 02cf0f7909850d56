//! Decimals: as digits, or packed as Kafka Connect does, which is two's complement in Base64.

use deltabus::{Type, WideDecimal};

use super::object::Object;
use super::reading::{BinaryMode, DecimalMode, Dialect, Reading};
use super::token::{Result, Token};

fn unpack(text: &str, scale: i128) -> Result<WideDecimal> {
    let bytes = BinaryMode::Base64.decode(text).filter(|bytes| !bytes.is_empty());
    let bytes = bytes.ok_or("it is not a decimal in Base64; see 'decimal.handling.mode'")?;
    let units = bytes[1..].iter().try_fold(i128::from(bytes[0].cast_signed()), |units, &byte| {
        Some(units.checked_mul(256)? | i128::from(byte))
    });
    // Oracle's scales can be negative.
    let number = units.and_then(|units| match u32::try_from(scale) {
        Ok(scale) => WideDecimal::new(units, scale),
        Err(_) => {
            let factor = 10i128.checked_pow(scale.unsigned_abs().try_into().ok()?)?;
            WideDecimal::new(units.checked_mul(factor)?, 0)
        }
    });
    number.ok_or_else(|| "it has more than 38 digits".into())
}

impl Reading<'_> {
    pub(super) fn decimal(self, kind: &Type, token: &Token<'_>) -> Result<Option<WideDecimal>> {
        Ok(match *kind {
            Type::WideDecimal { precision, scale } => self
                .number(Some(scale), token)?
                .filter(|number| number.to_fixed(precision, scale).is_some()),
            Type::Decimal => self.number(None, token)?.filter(|n| n.to_decimal().is_some()),
            _ => self.number(None, token)?.filter(|number| number.fits_38_digits()),
        })
    }

    /// `scale` is the column's, if it has one.
    pub(super) fn number(
        self,
        scale: Option<u8>,
        token: &Token<'_>,
    ) -> Result<Option<WideDecimal>> {
        Ok(self.packed(scale, token)?.or_else(|| token.digits()?.parse().ok()))
    }

    /// The number, if it is a packed one.
    pub(super) fn packed(
        self,
        scale: Option<u8>,
        token: &Token<'_>,
    ) -> Result<Option<WideDecimal>> {
        let (text, scale) = match token {
            _ if self.dialect == Dialect::Own => return Ok(None),
            Token::Object(text) => return unpack_with_own_scale(text),
            Token::Text(text) if self.meaning() == Some("Decimal") => {
                let scale = self.schema["parameters"]["scale"].as_str();
                (text, scale.and_then(|scale| scale.parse().ok()))
            }
            Token::Text(text) if self.schema.is_null() && self.looks_packed(text)? => {
                (text, scale.map(i128::from))
            }
            _ => return Ok(None),
        };
        let scale = scale.ok_or(
            "a decimal in Base64 needs a scale; declare DECIMAL(precision, scale) as the database does",
        )?;
        unpack(text, scale).map(Some)
    }

    fn looks_packed(self, text: &str) -> Result<bool> {
        match self.spelling.decimals {
            _ if ["NaN", "Infinity", "-Infinity"].contains(&text) => Ok(false),
            Some(mode) => Ok(mode == DecimalMode::Packed),
            None if self.dialect == Dialect::Plain => Ok(false),
            None if text.is_empty() || BinaryMode::Base64.decode(text).is_none() => Ok(false),
            None if text.parse::<WideDecimal>().is_err() => Ok(true),
            None => Err(format!(
                "{text:?} is both a number and Base64; set 'decimal.handling.mode' as the connector has it, 'precise' or 'string'"
            )),
        }
    }
}

/// Debezium's `VariableScaleDecimal`.
fn unpack_with_own_scale(text: &str) -> Result<Option<WideDecimal>> {
    let object = Object::parse(text.as_bytes())?;
    let [scale, value] = ["scale", "value"].map(|name| object.get(name).map(Token::of).transpose());
    match (scale?.and_then(|scale| scale.whole()), value?) {
        (Some(scale), Some(Token::Text(text))) => unpack(&text, scale).map(Some),
        _ => Ok(None),
    }
}
