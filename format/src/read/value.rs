//! Chooses how a value is read by its declared type.

use std::borrow::Cow;

use deltabus::{Field, Type, Value};
use serde_json::value::RawValue;

use super::object::Object;
use super::reading::Reading;
use super::token::{Result, Token, excerpt, parse};
use crate::interval::{interval_value, is_interval, parse_interval};

impl Object<'_> {
    /// The value of the member for `field`, which is one of `fields`, if there is such a member.
    ///
    /// # Errors
    /// A message, if two members match the field, or the value does not fit it.
    pub fn value(
        &self,
        field: &Field,
        fields: &[Field],
        reading: Reading<'_>,
    ) -> Result<Option<Value>> {
        let read = |(name, raw)| {
            reading.member(name).value(field, raw).map_err(|cause| format!("{name}: {cause}"))
        };
        self.find(field, fields)?.map(read).transpose()
    }

    /// A value for each of `fields`. Other members are ignored, and a missing one is null.
    ///
    /// # Errors
    /// A message, if two members match a field, a value does not fit, or one that cannot be null is missing.
    pub fn values(&self, fields: &[Field], reading: Reading<'_>) -> Result<Vec<Value>> {
        let read = |field: &Field| match self.value(field, fields, reading)? {
            Some(value) => Ok(value),
            None if field.is_nullable() => Ok(Value::Null),
            None => Err(format!("{} is missing, and cannot be null", field.name())),
        };
        fields.iter().map(read).collect()
    }
}

impl Reading<'_> {
    /// Reads `raw` as a value that a writer will take for `field`.
    ///
    /// # Errors
    /// A message, if the value does not fit the field, or is ambiguous.
    pub fn value(self, field: &Field, raw: &RawValue) -> Result<Value> {
        let token = Token::of(raw)?;
        let kind = field.kind();
        let misfit = || format!("{} does not fit {kind}", excerpt(raw));
        let value = match (kind, &token) {
            (_, Token::Null) if field.is_nullable() => Some(Value::Null),
            (_, Token::Null) => return Err("it cannot be null".into()),
            (Type::Bool, _) => self.flag(&token)?.map(Value::Bool),
            (Type::Int(bytes), _) => self
                .whole(&token)?
                .filter(|whole| matches!(whole >> (8 * bytes - 1), 0 | -1))
                .map(Value::Int),
            (Type::UInt(bytes), _) => {
                self.whole(&token)?.filter(|whole| whole >> (8 * bytes) == 0).map(Value::Int)
            }
            (&Type::Float(bytes), _) => self.float(bytes, &token)?.map(Value::Float),
            (Type::Decimal | Type::WideDecimal { .. } | Type::Numeric, _) => {
                self.decimal(kind, &token)?.map(Value::Decimal)
            }
            (Type::Timestamp, _) => self.timestamp(&token)?.map(Value::Timestamp),
            (Type::Date, _) => self.date(&token)?.map(Value::Date),
            (Type::Text | Type::FixedText(_) | Type::Enum(_), _) => {
                Some(self.text(token, raw)?).filter(|text| text_fits(field, text)).map(Value::Text)
            }
            (Type::Binary, Token::Text(text)) => Some(self.binary(text)?)
                .filter(|bytes| field.max_length().is_none_or(|max| bytes.len() <= max as usize))
                .map(Value::Binary),
            (Type::Array(element), Token::Array(text)) => {
                Some(Value::Array(self.elements(element, text)?))
            }
            (Type::FixedArray(element, len), Token::Array(text)) => {
                Some(self.elements(element, text)?)
                    .filter(|values| values.len() == *len as usize)
                    .map(Value::Array)
            }
            (_, Token::Text(text)) if is_interval(kind) => {
                parse_interval(text).ok().map(interval_value)
            }
            (Type::Struct(members), Token::Object(text)) => {
                Some(Value::Struct(Object::parse(text.as_bytes())?.values(members, self)?))
            }
            _ => None,
        };
        value.ok_or_else(misfit)
    }

    fn elements(self, element: &Field, text: &str) -> Result<Vec<Value>> {
        let reading = self.with_schema(&self.schema["items"]);
        let read = |(raw, number): (&RawValue, usize)| {
            reading.value(element, raw).map_err(|cause| format!("element {number}: {cause}"))
        };
        parse::<Vec<_>>(text)?.into_iter().zip(1..).map(read).collect()
    }

    /// Oracle has long had no such type, so its flags are numbers.
    fn flag(self, token: &Token<'_>) -> Result<Option<bool>> {
        Ok(match token {
            Token::Bool(flag) => Some(*flag),
            Token::Text(text) if let Ok(flag) = text.to_lowercase().parse() => Some(flag),
            _ => self.whole(token)?.filter(|whole| matches!(whole, 0 | 1)).map(|whole| whole == 1),
        })
    }

    fn whole(self, token: &Token<'_>) -> Result<Option<i128>> {
        Ok(match token {
            Token::Number(_) => token.whole(),
            _ => self.number(Some(0), token)?.and_then(|number| number.to_units(0)),
        })
    }

    fn float(self, bytes: u8, token: &Token<'_>) -> Result<Option<f64>> {
        let digits = match (self.packed(None, token)?, token.digits()) {
            (Some(number), _) => Cow::Owned(number.to_string()),
            (None, Some(digits)) => digits.into(),
            (None, None) => return Ok(None),
        };
        let x = if bytes == 4 { digits.parse::<f32>().map(f64::from) } else { digits.parse() };
        // A number that is too large parses as infinity.
        Ok(x.ok().filter(|x| x.is_finite() || !digits.contains(|c: char| c.is_ascii_digit())))
    }

    /// Anything else than a string is kept as its JSON, unless the schema says what it stands for.
    fn text(self, token: Token<'_>, raw: &RawValue) -> Result<String> {
        let is_decimal = matches!(self.meaning(), Some("Decimal" | "VariableScaleDecimal"));
        Ok(match token {
            _ if is_decimal && let Some(number) = self.packed(None, &token)? => number.to_string(),
            Token::Text(text) => text.into(),
            _ => self.time_as_text(&token).unwrap_or_else(|| raw.get().into()),
        })
    }
}

fn text_fits(field: &Field, text: &str) -> bool {
    match field.kind() {
        Type::Enum(labels) => labels.iter().any(|label| label == text),
        Type::FixedText(bytes) => text.len() <= *bytes as usize && !text.contains('\0'),
        _ => field.max_length().is_none_or(|max| text.chars().count() <= max as usize),
    }
}
