//! Reads and checks the description of a struct, before any table is looked at.

use deltabus::{Field, FieldType, Order, PriceLevel, Row, Side, Type};

use super::description::*;
use crate::argument::{array, optional_text, text};
use crate::decimal::deltabus_wide_decimal;
use crate::status::{Failure, Result};

const MAX_STRUCT_BYTES: usize = 1 << 24;

/// A member that lies within its struct and overlaps no other.
pub(super) struct Member {
    pub(super) described: deltabus_field,
    pub(super) name: String,
    /// The type that a new field gets, or None if the type must come from an existing table.
    pub(super) kind: Option<Type>,
}

impl Member {
    pub(super) fn is_key(&self) -> bool {
        self.described.flags & DELTABUS_KEY != 0
    }

    pub(super) fn present_offset(&self) -> Option<usize> {
        (self.described.flags & DELTABUS_NULLABLE != 0).then_some(self.described.present_offset)
    }

    pub(super) fn is_padding(&self) -> bool {
        self.name.starts_with('_')
    }
}

/// `layout` must keep the contract.
pub(super) unsafe fn read(layout: &deltabus_layout) -> Result<Vec<Member>> {
    let mut members = Vec::new();
    let mut taken = Vec::new();
    if layout.size > MAX_STRUCT_BYTES {
        return Err(Failure::invalid(format!("a struct of {} bytes is too large", layout.size)));
    }
    // SAFETY: the caller's promise.
    for &described in unsafe { array(layout.fields, layout.field_count, "fields") }? {
        // SAFETY: as above.
        let (name, labels) =
            unsafe { (text(described.name, "name")?, optional_text(described.labels, "labels")?) };
        let wrong = |cause: &str| Failure::invalid(format!("field `{name}` {cause}"));
        let kind = kind_of(&described, labels).map_err(wrong)?;
        let member = Member { described, name: name.into(), kind };

        let value =
            (described.kind != DELTABUS_TYPE_SKIP).then_some((described.offset, described.size));
        for (start, size) in value.into_iter().chain(member.present_offset().map(|at| (at, 1))) {
            let end = start.checked_add(size).filter(|&end| end <= layout.size);
            let end = end.ok_or_else(|| wrong("does not lie within the struct"))?;
            if taken.iter().any(|&(from, to)| start < to && from < end) {
                return Err(wrong("overlaps another"));
            }
            taken.push((start, end));
        }
        match described.kind {
            DELTABUS_TYPE_ORDER | DELTABUS_TYPE_PRICE_LEVEL
                if !members.is_empty() || described.flags != 0 =>
            {
                return Err(wrong("must be the first, and have no flags"));
            }
            DELTABUS_TYPE_ORDER => members = members_of::<Order>(described.offset),
            DELTABUS_TYPE_PRICE_LEVEL => members = members_of::<PriceLevel>(described.offset),
            _ => members.push(member),
        }
    }
    if taken.is_empty() {
        return Err(Failure::invalid("the layout has no fields"));
    }
    Ok(members)
}

fn members_of<R: Row>(mut offset: usize) -> Vec<Member> {
    let member = |field: Field| {
        let flags = if field.is_key() { DELTABUS_KEY } else { 0 };
        let size = field.bytes();
        let described = deltabus_field { flags, offset, size, ..Default::default() };
        offset += size;
        Member { described, name: field.name().into(), kind: Some(field.kind().clone()) }
    };
    R::fields().into_iter().map(member).collect()
}

fn kind_of(
    field: &deltabus_field,
    labels: Option<&str>,
) -> std::result::Result<Option<Type>, &'static str> {
    const WRONG_SIZE: &str = "has not the size of its type";
    if field.flags & !(DELTABUS_KEY | DELTABUS_NULLABLE) != 0 {
        return Err("has unknown flags");
    }
    let sized = |size, kind| if field.size == size { Ok(kind) } else { Err(WRONG_SIZE) };
    let span = size_of::<deltabus_span>();
    let scalar = match field.kind {
        DELTABUS_TYPE_BOOL => Type::Bool,
        DELTABUS_TYPE_I8..=DELTABUS_TYPE_I64 => Type::Int(1 << (field.kind - DELTABUS_TYPE_I8)),
        DELTABUS_TYPE_U8..=DELTABUS_TYPE_U64 => Type::UInt(1 << (field.kind - DELTABUS_TYPE_U8)),
        DELTABUS_TYPE_F32 => Type::Float(4),
        DELTABUS_TYPE_F64 => Type::Float(8),
        DELTABUS_TYPE_DECIMAL => Type::Decimal,
        DELTABUS_TYPE_TIMESTAMP => Type::Timestamp,
        DELTABUS_TYPE_DATE => Type::Date,
        DELTABUS_TYPE_SIDE => Side::field("").kind().clone(),
        DELTABUS_TYPE_ENUM => match labels {
            Some(labels) => Type::Enum(labels.split(',').map(String::from).collect()),
            None => return sized(1, None),
        },
        DELTABUS_TYPE_CHARS => return Ok(Some(Type::FixedText(field.size as u32))),
        DELTABUS_TYPE_WIDE_DECIMAL => {
            let kind = match (field.limit, field.scale) {
                (0, 0) => Type::Numeric,
                (digits @ 1..=38, scale) if scale <= digits => {
                    Type::WideDecimal { precision: digits as u8, scale: scale as u8 }
                }
                _ => return Err("needs a limit of 1 to 38 digits, and a scale of no more"),
            };
            return sized(size_of::<deltabus_wide_decimal>(), Some(kind));
        }
        DELTABUS_TYPE_TEXT => return sized(span, Some(Type::Text)),
        DELTABUS_TYPE_BINARY => return sized(span, Some(Type::Binary)),
        DELTABUS_TYPE_ARRAY => return sized(span, None),
        DELTABUS_TYPE_OPAQUE | DELTABUS_TYPE_SKIP => return Ok(None),
        DELTABUS_TYPE_ORDER => return sized(size_of::<Order>(), None),
        DELTABUS_TYPE_PRICE_LEVEL => return sized(size_of::<PriceLevel>(), None),
        _ => return Err("has an unknown type"),
    };
    let element = Field::new("", scalar.clone());
    match (field.size / element.bytes(), field.size % element.bytes()) {
        (1, 0) => Ok(Some(scalar)),
        (count @ 2.., 0) => Ok(Some(Type::FixedArray(element.into(), count as u32))),
        _ => Err(WRONG_SIZE),
    }
}
