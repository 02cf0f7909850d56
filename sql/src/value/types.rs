//! Which types go together, and what SQL calls them.

use deltabus::{Field, Type};
use deltabus_format::is_interval;

use crate::Result;
use crate::error::fail;

/// The type of a bare `NULL`, which goes with any other. No row can hold it.
pub(crate) const UNKNOWN: Type = Type::Struct(Vec::new());

/// Types whose values have one representation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Family {
    Unknown,
    Bool,
    Int,
    Decimal,
    Float,
    Date,
    Timestamp,
    Interval,
    Text,
    Binary,
    Array,
    Struct,
}

impl Family {
    pub(crate) fn of(kind: &Type) -> Self {
        match kind {
            Type::Bool => Self::Bool,
            Type::Int(_) | Type::UInt(_) => Self::Int,
            Type::Decimal | Type::WideDecimal { .. } | Type::Numeric => Self::Decimal,
            Type::Float(_) => Self::Float,
            Type::Date => Self::Date,
            Type::Timestamp => Self::Timestamp,
            Type::Text | Type::FixedText(_) | Type::Enum(_) => Self::Text,
            Type::Binary => Self::Binary,
            Type::Array(_) | Type::FixedArray(..) => Self::Array,
            Type::Struct(_) if is_interval(kind) => Self::Interval,
            Type::Struct(members) if !members.is_empty() => Self::Struct,
            _ => Self::Unknown,
        }
    }

    pub(crate) fn is_number(self) -> bool {
        matches!(self, Self::Int | Self::Decimal | Self::Float)
    }

    pub(crate) fn is_instant(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp)
    }
}

/// A field that may be null.
pub(crate) fn nullable(name: &str, kind: Type) -> Field {
    Field::new(name, kind).nullable()
}

pub(crate) fn array_of(kind: Type) -> Type {
    Type::Array(nullable("", kind).into())
}

pub(crate) fn element_of(kind: &Type) -> Option<&Field> {
    match kind {
        Type::Array(element) | Type::FixedArray(element, _) => Some(element),
        _ => None,
    }
}

/// The digits after the point, if every value of an exact type has the same.
pub(crate) fn scale_of(kind: &Type) -> Option<u8> {
    match kind {
        Type::WideDecimal { scale, .. } => Some(*scale),
        Type::Decimal | Type::Numeric => None,
        _ => Some(0),
    }
}

/// Replaces the unknown parts of a type with text, so that a row can hold it.
pub(crate) fn storable(kind: &Type) -> Type {
    let field = |field: &Field| match storable(field.kind()) {
        kind if kind == *field.kind() => field.clone(),
        kind => nullable(field.name(), kind),
    };
    match kind {
        Type::Struct(members) if members.is_empty() => Type::Text,
        Type::Struct(members) => Type::Struct(members.iter().map(field).collect()),
        Type::Array(element) => Type::Array(field(element).into()),
        other => other.clone(),
    }
}

/// Fails if it is too deep for a column, or so large that nesting it further would cost without bound.
pub(crate) fn check_size(kind: &Type) -> Result<()> {
    const MAX_DEPTH: usize = 16;
    const MAX_MEMBERS: usize = 4_096;
    let mut unseen = vec![(kind, 1)];
    let mut members = 0;
    while let Some((kind, depth)) = unseen.pop() {
        let parts = match kind {
            Type::Struct(members) => members,
            _ => element_of(kind).map(std::slice::from_ref).unwrap_or_default(),
        };
        members += parts.len();
        if depth > MAX_DEPTH && !parts.is_empty() {
            fail!("arrays and structs nest more than {MAX_DEPTH} deep");
        } else if members > MAX_MEMBERS {
            fail!("a struct has more than {MAX_MEMBERS} members, counting those inside them");
        }
        unseen.extend(parts.iter().map(|part| (part.kind(), depth + 1)));
    }
    Ok(())
}

/// A field's type as SQL writes it.
pub(crate) fn field_type_name(field: &Field) -> String {
    match (field.kind(), field.max_length()) {
        (Type::Text, Some(length)) => format!("VARCHAR({length})"),
        (Type::Binary, Some(length)) => format!("VARBINARY({length})"),
        (kind, _) => type_name(kind),
    }
}

pub(crate) fn type_name(kind: &Type) -> String {
    let integer = |bytes: u8| ["TINYINT", "SMALLINT", "INT", "BIGINT"][bytes.ilog2() as usize];
    match kind {
        Type::Int(bytes) => integer(*bytes).into(),
        Type::UInt(bytes) => format!("{} UNSIGNED", integer(*bytes)),
        Type::Float(4) => "REAL".into(),
        _ if is_interval(kind) => "INTERVAL".into(),
        Type::WideDecimal { precision, scale } => format!("DECIMAL({precision},{scale})"),
        Type::Array(element) | Type::FixedArray(element, _) => {
            format!("ARRAY<{}>", field_type_name(element))
        }
        Type::Struct(members) if !members.is_empty() => {
            let shown = members.iter().filter(|member| !member.is_padding());
            let members: Vec<_> = shown
                .map(|member| format!("{} {}", member.name(), field_type_name(member)))
                .collect();
            format!("STRUCT<{}>", members.join(", "))
        }
        _ => match Family::of(kind) {
            Family::Bool => "BOOLEAN",
            Family::Decimal => "DECIMAL",
            Family::Float => "DOUBLE",
            Family::Date => "DATE",
            Family::Timestamp => "TIMESTAMP",
            Family::Text => "STRING",
            Family::Binary => "BINARY",
            _ => "NULL",
        }
        .into(),
    }
}
