//! Pairs a struct's members with a table's fields.
//!
//! The result is the schema that a Rust row would have in the struct's place. Where a member does not suit
//! the table's field, that schema differs from the table's, and core refuses it as it would the row.

use deltabus::{Error, Field, Schema, Type};

use super::description::*;
use super::mapping::{Column, Form, Mapping};
use super::members::{self, Member};
use crate::status::{Failure, Result};

pub(crate) struct Resolved {
    pub(crate) schema: Schema,
    pub(crate) mapping: Mapping,
}

/// `stored` is the schema of the table, if that exists. `layout` must keep the contract.
pub(crate) unsafe fn resolve(
    layout: &deltabus_layout,
    table: &str,
    stored: Option<&Schema>,
) -> Result<Resolved> {
    let stored = stored.map_or(&[][..], Schema::fields);
    let mut fields = Vec::<Field>::new();
    let mut mapping = Mapping::new(layout.size);
    // SAFETY: the caller's promise.
    for member in unsafe { members::read(layout) }? {
        let is_left_out = |field: &&Field| field.is_padding() && field.name() != member.name;
        while let Some(padding) = stored.get(fields.len()).filter(is_left_out) {
            mapping.pass_over(padding);
            fields.push(padding.clone());
        }
        let field = match stored.get(fields.len()) {
            Some(field) if suits(&member, field) => field.clone(),
            other => declare(&member).ok_or_else(|| misfit(&member, table, other))?,
        };
        match member.described.kind {
            DELTABUS_TYPE_SKIP => mapping.skip(&field),
            _ => mapping.add(&field, column(&member, &field)),
        }
        fields.push(field);
    }
    Ok(Resolved { schema: Schema::new(fields)?, mapping })
}

fn suits(member: &Member, field: &Field) -> bool {
    let deltabus_field { kind, size, limit, .. } = member.described;
    let is_same_type = match (kind, field.kind()) {
        (DELTABUS_TYPE_SKIP, _) => return member.name == field.name(),
        (DELTABUS_TYPE_ENUM, Type::Enum(_)) if member.kind.is_none() => true,
        (DELTABUS_TYPE_WIDE_DECIMAL, Type::WideDecimal { .. }) if limit == 0 => true,
        (DELTABUS_TYPE_TEXT | DELTABUS_TYPE_BINARY, _)
            if limit != 0 && field.max_length() != Some(limit) =>
        {
            false
        }
        (DELTABUS_TYPE_ARRAY, Type::Array(element)) => is_fixed(element.kind()),
        (DELTABUS_TYPE_OPAQUE, stored) => {
            is_fixed(stored) && size + usize::from(field.is_nullable()) == field.bytes()
        }
        (_, stored) => member.kind.as_ref() == Some(stored),
    };
    is_same_type
        && member.name == field.name()
        && member.is_key() == field.is_key()
        && member.present_offset().is_some() == field.is_nullable()
}

fn is_fixed(kind: &Type) -> bool {
    match kind {
        Type::Text | Type::Binary | Type::Array(_) => false,
        Type::FixedArray(element, _) => is_fixed(element.kind()),
        Type::Struct(members) => members.iter().all(|member| is_fixed(member.kind())),
        _ => true,
    }
}

fn declare(member: &Member) -> Option<Field> {
    let mut field = Field::new(&member.name, member.kind.clone()?);
    if member.is_key() {
        field = field.key();
    }
    if member.present_offset().is_some() {
        field = field.nullable();
    }
    if member.is_padding() {
        field = field.padding();
    }
    if member.described.limit != 0 && !is_fixed(field.kind()) {
        field = field.limited_to(member.described.limit);
    }
    Some(field)
}

fn misfit(Member { name, .. }: &Member, table: &str, stored: Option<&Field>) -> Failure {
    let cause = match stored {
        Some(stored) => format!("its field `{name}` cannot stand for the journal's `{stored}`"),
        None => {
            format!("the type of its field `{name}` must come from the journal, which lacks it")
        }
    };
    Error::WrongRowType { table: table.into(), cause }.into()
}

fn column(member: &Member, field: &Field) -> Column {
    let form = match *field.kind() {
        _ if member.described.kind == DELTABUS_TYPE_OPAQUE => Form::Bytes,
        Type::FixedText(_) => Form::Chars,
        Type::WideDecimal { precision, scale } => Form::Scaled { precision, scale },
        Type::Numeric => Form::Numeric,
        Type::Text | Type::Binary => Form::Span { item_bytes: 1 },
        Type::Array(ref element) => Form::Span { item_bytes: element.bytes() },
        _ => Form::Bytes,
    };
    Column { offset: member.described.offset, present: member.present_offset(), form }
}
