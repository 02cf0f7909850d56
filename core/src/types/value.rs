use std::fmt;

use crate::{Decimal, Timestamp, WideDecimal};

/// The value of one field, for code that has no Rust type for the row.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// No value.
    Null,
    /// True or false.
    Bool(bool),
    /// An integer of any width and sign.
    Int(i128),
    /// A float of either width.
    Float(f64),
    /// A decimal of either width.
    Decimal(WideDecimal),
    /// An instant.
    Timestamp(Timestamp),
    /// Days since the start of 1970.
    Date(i32),
    /// Text, or the label of an enum.
    Text(String),
    /// Bytes.
    Binary(Vec<u8>),
    /// The elements of an array.
    Array(Vec<Value>),
    /// The members of a struct, in order.
    Struct(Vec<Value>),
}

const _: () = assert!(size_of::<Value>() == 32);

macro_rules! conversions {
    ($($rust:ty => $variant:ident,)*) => {$(
        impl From<$rust> for Value {
            #[inline]
            fn from(value: $rust) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

conversions! {
    bool => Bool,
    i32 => Int,
    i64 => Int,
    u32 => Int,
    u64 => Int,
    f64 => Float,
    Decimal => Decimal,
    WideDecimal => Decimal,
    Timestamp => Timestamp,
    &str => Text,
    String => Text,
}

impl<T: Into<Self>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// For messages. The `deltabus-format` crate prints values for people and programs.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => write!(f, "null"),
            Self::Bool(value) => write!(f, "{value}"),
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value}"),
            Self::Decimal(value) => write!(f, "{value}"),
            Self::Text(value) => write!(f, "{value:?}"),
            Self::Array(values) | Self::Struct(values) => {
                let values: Vec<_> = values.iter().map(Self::to_string).collect();
                write!(f, "({})", values.join(", "))
            }
            Self::Timestamp(_) | Self::Date(_) | Self::Binary(_) => write!(f, "{self:?}"),
        }
    }
}
