//! The words of a row into values. The words may come from another process, so nothing is trusted.

use bytemuck::pod_read_unaligned as read;

use super::layout::{Layout, span_at};
use crate::schema::with_offsets;
use crate::types::text::read_padded;
use crate::{Decimal, Field, Type, Value, WideDecimal};

/// The row's values, unless its tail is malformed.
pub(super) fn decode(layout: &Layout, row: &[u64]) -> Option<Vec<Value>> {
    let (fixed, tail) = layout.parts(row);
    Tail { bytes: tail, used: 0, is_checked: false }.members(layout.schema.fields(), fixed)
}

/// Reads one field of a sound row. Text goes into the memory that `out` has, if it is text.
#[inline(never)]
pub(super) fn decode_field(
    layout: &Layout,
    row: &[u64],
    index: usize,
    out: &mut Value,
) -> Option<()> {
    let (fixed, tail) = layout.parts(row);
    let field = &layout.schema.fields()[index];
    let mut tail = Tail { bytes: tail, used: 0, is_checked: true };
    let bytes = &fixed[layout.cells[index].offset..];
    match (&mut *out, &field.kind, present(field, bytes)) {
        (Value::Text(text), Type::Text, Some(span)) => {
            str::from_utf8(tail.follow(span, 1)?).ok()?.clone_into(text);
        }
        (Value::Text(text), Type::FixedText(_), Some(bytes)) => read_padded(bytes).clone_into(text),
        (Value::Text(text), Type::Enum(labels), Some(&[index]))
            if let Some(label) = labels.get(usize::from(index)) =>
        {
            label.clone_into(text);
        }
        _ => *out = tail.value(field, bytes)?,
    }
    Some(())
}

/// Whether every span in the row can be followed. It does not allocate.
pub(super) fn is_sound(layout: &Layout, row: &[u64]) -> bool {
    let (fixed, tail) = layout.parts(row);
    let mut tail = Tail { bytes: tail, used: 0, is_checked: false };
    tail.check_members(layout.schema.fields(), fixed).is_some()
}

/// Spans lie in the tail in the order that they are met. Demanding that keeps a crafted row from
/// pointing many spans at the same bytes and so decoding to far more than its size.
struct Tail<'a> {
    bytes: &'a [u8],
    used: usize,
    /// Whether the row is known to be sound, so that its fields can be read in any order.
    is_checked: bool,
}

/// The bytes of the field's value, unless it is null.
#[inline]
fn present<'a>(field: &Field, bytes: &'a [u8]) -> Option<&'a [u8]> {
    let (value, flag) = bytes.split_at(field.kind.bytes());
    (!field.nullable || flag[0] != 0).then_some(value)
}

impl<'a> Tail<'a> {
    fn follow(&mut self, span: &[u8], item_bytes: usize) -> Option<&'a [u8]> {
        let (start, count) = span_at(span);
        if count > 0 && self.is_checked {
            self.used = start;
        } else if count > 0 && start != self.used {
            return None;
        }
        let items = self.bytes[self.used..].get(..count * item_bytes)?;
        self.used += items.len();
        Some(items)
    }

    fn check_members(&mut self, members: &[Field], bytes: &[u8]) -> Option<()> {
        with_offsets(members).try_for_each(|(offset, member)| self.check(member, &bytes[offset..]))
    }

    fn check_elements(&mut self, element: &Field, bytes: &[u8]) -> Option<()> {
        bytes.chunks(element.bytes()).try_for_each(|bytes| self.check(element, bytes))
    }

    fn check(&mut self, field: &Field, bytes: &[u8]) -> Option<()> {
        let Some(bytes) = present(field, bytes) else { return Some(()) };
        match &field.kind {
            Type::Text => str::from_utf8(self.follow(bytes, 1)?).ok().map(drop),
            Type::Binary => self.follow(bytes, 1).map(drop),
            Type::FixedArray(element, _) => self.check_elements(element, bytes),
            Type::Array(element) => {
                let items = self.follow(bytes, element.bytes())?;
                self.check_elements(element, items)
            }
            Type::Struct(members) => self.check_members(members, bytes),
            _ => Some(()),
        }
    }

    fn members(&mut self, members: &[Field], bytes: &[u8]) -> Option<Vec<Value>> {
        with_offsets(members).map(|(offset, member)| self.value(member, &bytes[offset..])).collect()
    }

    fn elements(&mut self, element: &Field, bytes: &[u8]) -> Option<Value> {
        let values = bytes.chunks(element.bytes()).map(|bytes| self.value(element, bytes));
        values.collect::<Option<_>>().map(Value::Array)
    }

    #[inline]
    fn value(&mut self, field: &Field, bytes: &[u8]) -> Option<Value> {
        let Some(bytes) = present(field, bytes) else { return Some(Value::Null) };
        let integer = |top: i128| bytes.iter().rfold(top, |n, &byte| n << 8 | i128::from(byte));
        Some(match &field.kind {
            Type::Bool => Value::Bool(bytes[0] != 0),
            Type::Int(_) => Value::Int(integer(-i128::from(bytes[bytes.len() - 1] >> 7))),
            Type::UInt(_) => Value::Int(integer(0)),
            Type::Float(4) => Value::Float(read::<f32>(bytes).into()),
            Type::Float(_) => Value::Float(read(bytes)),
            Type::Decimal => read::<Decimal>(bytes).into(),
            Type::WideDecimal { scale, .. } => {
                WideDecimal::new(read(bytes), (*scale).into())?.into()
            }
            Type::Numeric => {
                let scale = u32::from(bytes[16]).min(WideDecimal::MAX_SCALE);
                WideDecimal::new(read(&bytes[..16]), scale)?.into()
            }
            Type::Timestamp => Value::Timestamp(read(bytes)),
            Type::Date => Value::Date(read(bytes)),
            Type::Enum(labels) => match labels.get(usize::from(bytes[0])) {
                Some(label) => label.as_str().into(),
                None => Value::Int(integer(0)),
            },
            Type::FixedText(_) => read_padded(bytes).into(),
            Type::Text => str::from_utf8(self.follow(bytes, 1)?).ok()?.into(),
            Type::Binary => Value::Binary(self.follow(bytes, 1)?.to_vec()),
            Type::FixedArray(element, _) => self.elements(element, bytes)?,
            Type::Array(element) => {
                let items = self.follow(bytes, element.bytes())?;
                self.elements(element, items)?
            }
            Type::Struct(members) => Value::Struct(self.members(members, bytes)?),
        })
    }
}
