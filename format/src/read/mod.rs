//! JSON into values of declared types.
//!
//! Numbers are read from their text, so no decimal passes through a float. Where a value could mean two
//! things, it is refused with the name of the option that settles it. An error is a message.

mod bytes;
mod decimal;
mod object;
mod temporal;

use std::borrow::Cow;
use std::collections::BTreeMap;

use deltabus::{Field, Type, Value};
use serde_json::Value as Json;
use serde_json::value::RawValue;

pub use self::bytes::BinaryMode;
pub use self::decimal::DecimalMode;
pub use self::object::Object;
pub use self::temporal::TimeUnit;

type Result<T> = std::result::Result<T, String>;

/// Whose JSON it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// This crate's, which reads back equal whatever the [`Spelling`].
    Own,
    /// Anyone's. Decimals are numbers or their text, and binary is hexadecimal.
    Plain,
    /// Debezium's. Decimals may be in Base64, as binary is.
    Debezium,
}

/// What a user has said about values that no schema describes.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Spelling {
    /// `'decimal.handling.mode'`
    pub decimals: Option<DecimalMode>,
    /// `'binary.handling.mode'`
    pub binary: Option<BinaryMode>,
    /// `'timestamp.unit'`
    pub time_unit: Option<TimeUnit>,
    /// `'timestamp.unit.NAME'`, by the name in lower case.
    pub time_units: BTreeMap<String, TimeUnit>,
}

/// How one value is read.
#[derive(Clone, Copy, Debug)]
pub struct Reading<'a> {
    dialect: Dialect,
    spelling: &'a Spelling,
    /// Kafka Connect's schema of the value, or null.
    schema: &'a Json,
    /// The name of the column or member that the value is in.
    name: &'a str,
}

/// A JSON value, with no more than its first level taken apart.
enum Token<'a> {
    Null,
    Bool(bool),
    Number(&'a str),
    Text(Cow<'a, str>),
    Array(&'a str),
    Object(&'a str),
}

impl<'a> Token<'a> {
    fn of(raw: &'a RawValue) -> Result<Self> {
        let text = raw.get();
        Ok(match text.as_bytes()[0] {
            b'n' => Self::Null,
            first @ (b't' | b'f') => Self::Bool(first == b't'),
            b'[' => Self::Array(text),
            b'{' => Self::Object(text),
            b'"' if text.contains('\\') => Self::Text(Cow::Owned(parse(text)?)),
            b'"' => Self::Text(text[1..text.len() - 1].into()),
            _ => Self::Number(text),
        })
    }

    /// A number, or text that may be one.
    fn digits(&self) -> Option<&str> {
        match self {
            Self::Number(text) => Some(text),
            Self::Text(text) => Some(text.trim()),
            _ => None,
        }
    }

    /// `1.0` and `1e3` are whole too.
    fn whole(&self) -> Option<i128> {
        let digits = self.digits()?;
        digits.parse().ok().or_else(|| digits.parse::<deltabus::WideDecimal>().ok()?.to_units(0))
    }
}

fn parse<'a, T: serde::Deserialize<'a>>(text: &'a str) -> Result<T> {
    serde_json::from_str(text).map_err(|cause| format!("it is not JSON: {cause}"))
}

/// The start of a value, for a message.
fn excerpt(raw: &RawValue) -> String {
    const MAX_CHARS: usize = 60;
    match raw.get().char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{}...", &raw.get()[..end]),
        None => raw.get().into(),
    }
}

impl<'a> Reading<'a> {
    /// With no schema.
    pub fn new(dialect: Dialect, spelling: &'a Spelling) -> Self {
        Self { dialect, spelling, schema: &Json::Null, name: "" }
    }

    /// With Kafka Connect's schema of the value.
    pub fn with_schema(self, schema: &'a Json) -> Self {
        Self { schema, ..self }
    }

    /// Whose JSON it reads.
    pub fn dialect(self) -> Dialect {
        self.dialect
    }

    /// How the member of this name is read, if this is how its object is.
    pub fn member(self, name: &'a str) -> Self {
        let members = self.schema["fields"].as_array().into_iter().flatten();
        let schema = members.into_iter().find(|member| member["field"] == name);
        Self { schema: schema.unwrap_or(&Json::Null), name, ..self }
    }

    /// What the schema says that the value stands for, without the package: `MicroTimestamp`, say.
    fn meaning(self) -> Option<&'a str> {
        self.schema["name"].as_str()?.rsplit('.').next()
    }

    /// A value that a writer will take for `field`.
    pub fn value(self, field: &Field, raw: &RawValue) -> Result<Value> {
        let (token, kind) = (Token::of(raw)?, field.kind());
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
