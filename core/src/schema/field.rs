use std::fmt;

use crate::{Timestamp, Value, WideDecimal};

/// What a field holds. `docs/formats.md` has the bytes of each.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Type {
    /// True or false.
    Bool,
    /// A signed integer of 1, 2, 4 or 8 bytes.
    Int(u8),
    /// An unsigned integer of 1, 2, 4 or 8 bytes.
    UInt(u8),
    /// A float of 4 or 8 bytes.
    Float(u8),
    /// A [`Decimal`](crate::Decimal).
    Decimal,
    /// A decimal of up to 38 digits.
    WideDecimal {
        /// The most digits in all.
        precision: u8,
        /// The digits after the point.
        scale: u8,
    },
    /// A decimal of up to 38 digits that carries its own point.
    Numeric,
    /// A [`Timestamp`].
    Timestamp,
    /// Days since the start of 1970.
    Date,
    /// One of up to 256 labels of up to 255 bytes, stored as its index.
    Enum(Vec<String>),
    /// Text of up to this many bytes, in the fixed part.
    FixedText(u32),
    /// Text of any length.
    Text,
    /// Bytes of any length.
    Binary,
    /// This many elements, in the fixed part. The element's name is not used.
    FixedArray(Box<Field>, u32),
    /// Any number of elements. The element's name is not used.
    Array(Box<Field>),
    /// Named members.
    Struct(Vec<Field>),
}

impl Type {
    /// The size in the fixed part of a row.
    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Bool | Self::Enum(_) => 1,
            Self::Int(bytes) | Self::UInt(bytes) | Self::Float(bytes) => (*bytes).into(),
            Self::Date => 4,
            Self::Decimal | Self::Timestamp | Self::Text | Self::Binary | Self::Array(_) => 8,
            Self::WideDecimal { .. } => 16,
            Self::Numeric => 17,
            Self::FixedText(bytes) => *bytes as usize,
            Self::FixedArray(element, len) => element.bytes().saturating_mul(*len as usize),
            Self::Struct(members) => {
                members.iter().map(Field::bytes).fold(0, usize::saturating_add)
            }
        }
    }

    /// Whether any of it lies in the tail of a row.
    pub(crate) fn is_variable(&self) -> bool {
        match self {
            Self::Text | Self::Binary | Self::Array(_) => true,
            Self::FixedArray(element, _) => element.kind.is_variable(),
            Self::Struct(members) => members.iter().any(|member| member.kind.is_variable()),
            _ => false,
        }
    }
}

/// One field of a row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub(crate) name: String,
    pub(crate) kind: Type,
    pub(crate) nullable: bool,
    pub(crate) key: bool,
    pub(crate) padding: bool,
    pub(crate) max_length: Option<u32>,
}

impl Field {
    /// A field that is never null and not in the key.
    pub fn new(name: impl Into<String>, kind: Type) -> Self {
        Self {
            name: name.into(),
            kind,
            nullable: false,
            key: false,
            padding: false,
            max_length: None,
        }
    }

    /// Lets the field be null.
    pub fn nullable(self) -> Self {
        Self { nullable: true, ..self }
    }

    /// Makes the field part of the key.
    pub fn key(self) -> Self {
        Self { key: true, ..self }
    }

    /// Marks the field as padding, which tools do not show. `#[derive(Row)]` does so for a field whose
    /// name starts with `_`.
    pub fn padding(self) -> Self {
        Self { padding: true, ..self }
    }

    /// Makes writers refuse text of more characters than this, or binary of more bytes.
    pub fn limited_to(self, length: u32) -> Self {
        Self { max_length: Some(length), ..self }
    }

    /// The field's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The field's type.
    pub fn kind(&self) -> &Type {
        &self.kind
    }

    /// Whether the field may be null.
    pub fn is_nullable(&self) -> bool {
        self.nullable
    }

    /// Whether the field is part of the key.
    pub fn is_key(&self) -> bool {
        self.key
    }

    /// Whether the field only fills space.
    pub fn is_padding(&self) -> bool {
        self.padding
    }

    /// The length that the field is [limited to](Self::limited_to).
    pub fn max_length(&self) -> Option<u32> {
        self.max_length
    }

    /// Whether the field's type may be [part of a key](Self::key). An array of any length may not,
    /// nor may a fixed array or a struct with members of varying length.
    pub fn can_be_key(&self) -> bool {
        !self.kind.is_variable() || matches!(self.kind, Type::Text | Type::Binary)
    }

    /// What the field reads as in a row from before it was added: null, or else zero.
    pub fn missing(&self) -> Value {
        match &self.kind {
            _ if self.nullable => Value::Null,
            Type::Bool => false.into(),
            Type::Int(_) | Type::UInt(_) => 0.into(),
            Type::Float(_) => 0.0.into(),
            Type::Decimal | Type::WideDecimal { .. } | Type::Numeric => {
                WideDecimal::default().into()
            }
            Type::Timestamp => Timestamp::default().into(),
            Type::Date => Value::Date(0),
            Type::Enum(labels) => labels.first().map_or(0.into(), |label| label.as_str().into()),
            Type::FixedText(_) | Type::Text => "".into(),
            Type::Binary => Value::Binary(Vec::new()),
            Type::FixedArray(element, len) => Value::Array(vec![element.missing(); *len as usize]),
            Type::Array(_) => Value::Array(Vec::new()),
            Type::Struct(members) => Value::Struct(members.iter().map(Self::missing).collect()),
        }
    }

    /// The size in the fixed part of a row, with the byte that says whether it is null.
    pub fn bytes(&self) -> usize {
        self.kind.bytes().saturating_add(self.nullable.into())
    }
}

/// Each field with its offset. Fields lie one after the other, with no padding.
pub(crate) fn with_offsets(fields: &[Field]) -> impl Iterator<Item = (usize, &Field)> {
    fields
        .iter()
        .scan(0, |next, field| Some((std::mem::replace(next, *next + field.bytes()), field)))
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool => write!(f, "bool"),
            Self::Int(bytes) => write!(f, "i{}", u32::from(*bytes) * 8),
            Self::UInt(bytes) => write!(f, "u{}", u32::from(*bytes) * 8),
            Self::Float(bytes) => write!(f, "f{}", u32::from(*bytes) * 8),
            Self::Decimal => write!(f, "decimal"),
            Self::WideDecimal { precision, scale } => write!(f, "decimal({precision}, {scale})"),
            Self::Numeric => write!(f, "numeric"),
            Self::Timestamp => write!(f, "timestamp"),
            Self::Date => write!(f, "date"),
            Self::Enum(labels) => write!(f, "enum({})", labels.join(", ")),
            Self::FixedText(bytes) => write!(f, "text({bytes})"),
            Self::Text => write!(f, "text"),
            Self::Binary => write!(f, "binary"),
            Self::FixedArray(element, len) => write!(f, "[{element}; {len}]"),
            Self::Array(element) => write!(f, "[{element}]"),
            Self::Struct(members) => {
                let members: Vec<_> = members.iter().map(Field::to_string).collect();
                write!(f, "{{{}}}", members.join(", "))
            }
        }
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let colon = if self.name.is_empty() { "" } else { ": " };
        let nullable = if self.nullable { " or null" } else { "" };
        let key = if self.key { " (key)" } else { "" };
        let limit = self.max_length.map(|length| format!(" of up to {length}")).unwrap_or_default();
        write!(f, "{}{colon}{}{limit}{nullable}{key}", self.name, self.kind)
    }
}
