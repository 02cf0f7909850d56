//! What is known of a JSON value before it is read: who wrote it, its schema, and the user's options.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde_json::Value as Json;

pub(super) const DAY_NANOS: i128 = 86_400_000_000_000;

/// How bytes are written. The names are those of Debezium's `binary.handling.mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BinaryMode {
    /// `bytes` or `base64`.
    Base64,
    /// `base64-url-safe`.
    UrlSafe,
    /// `hex`.
    Hex,
}

impl FromStr for BinaryMode {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        match name {
            "bytes" | "base64" => Ok(Self::Base64),
            "base64-url-safe" => Ok(Self::UrlSafe),
            "hex" => Ok(Self::Hex),
            _ => Err(()),
        }
    }
}

/// What a string in a column of numbers is. The names are those of Debezium's `decimal.handling.mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DecimalMode {
    /// `precise`: Base64, with the column's scale.
    Packed,
    /// `string` or `double`: digits.
    Digits,
}

impl FromStr for DecimalMode {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        match name {
            "precise" => Ok(Self::Packed),
            "string" | "double" => Ok(Self::Digits),
            _ => Err(()),
        }
    }
}

/// What a timestamp that is a number counts. It parses from `seconds`, `milliseconds`, `microseconds` or
/// `nanoseconds`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeUnit {
    pub(super) nanos: i128,
}

impl TimeUnit {
    pub(super) const SECOND: Self = Self { nanos: 1_000_000_000 };
    pub(super) const MILLI: Self = Self { nanos: 1_000_000 };
    pub(super) const MICRO: Self = Self { nanos: 1_000 };
    pub(super) const NANO: Self = Self { nanos: 1 };
    pub(super) const DAY: Self = Self { nanos: DAY_NANOS };
}

impl FromStr for TimeUnit {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        match name {
            "seconds" => Ok(Self::SECOND),
            "milliseconds" => Ok(Self::MILLI),
            "microseconds" => Ok(Self::MICRO),
            "nanoseconds" => Ok(Self::NANO),
            _ => Err(()),
        }
    }
}

/// The kind of program that wrote some JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// This crate, whose JSON reads back equal whatever the [`Spelling`].
    Own,
    /// Any program. Decimals are numbers or their text, and binary is hexadecimal.
    Plain,
    /// Debezium. Decimals may be in Base64, as binary is.
    Debezium,
}

/// What a user has said about values that no schema describes.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Spelling {
    /// How decimals are written: the option `'decimal.handling.mode'`.
    pub decimals: Option<DecimalMode>,
    /// How bytes are written: the option `'binary.handling.mode'`.
    pub binary: Option<BinaryMode>,
    /// What timestamps count: the option `'timestamp.unit'`.
    pub time_unit: Option<TimeUnit>,
    /// What the timestamps of single columns count, by the name in lower case: `'timestamp.unit.NAME'`.
    pub time_units: BTreeMap<String, TimeUnit>,
}

/// How one JSON value is read into a declared type.
///
/// Numbers are read from their text, so no decimal passes through a float. A value that could mean two
/// things is refused, with the name of the option that decides it.
///
/// ```
/// use deltabus::{Field, Type};
/// use deltabus_format::{Dialect, Object, Reading, Spelling};
///
/// let spelling = Spelling::default();
/// let reading = Reading::new(Dialect::Plain, &spelling);
/// let object = Object::parse(br#"{"size": "100", "note": null}"#)?;
/// assert_eq!(object.values(&[Field::new("size", Type::Int(8))], reading)?, [100.into()]);
/// # Ok::<(), String>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Reading<'a> {
    pub(super) dialect: Dialect,
    pub(super) spelling: &'a Spelling,
    /// Kafka Connect's schema of the value, or null.
    pub(super) schema: &'a Json,
    /// The name of the column or member that the value is in.
    pub(super) name: &'a str,
}

impl<'a> Reading<'a> {
    /// Reads JSON of this dialect that has no schema.
    pub fn new(dialect: Dialect, spelling: &'a Spelling) -> Self {
        Self { dialect, spelling, schema: &Json::Null, name: "" }
    }

    /// Goes by Kafka Connect's `schema` of the value.
    pub fn with_schema(self, schema: &'a Json) -> Self {
        Self { schema, ..self }
    }

    /// The dialect that is read.
    pub fn dialect(self) -> Dialect {
        self.dialect
    }

    /// The reading of the member `name`, in an object that has this reading.
    pub fn member(self, name: &'a str) -> Self {
        let members = self.schema["fields"].as_array().into_iter().flatten();
        let schema = members.into_iter().find(|member| member["field"] == name);
        Self { schema: schema.unwrap_or(&Json::Null), name, ..self }
    }

    /// What the schema says that the value stands for, without the package: `MicroTimestamp`, say.
    pub(super) fn meaning(self) -> Option<&'a str> {
        self.schema["name"].as_str()?.rsplit('.').next()
    }
}
