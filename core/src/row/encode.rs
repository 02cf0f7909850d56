//! Values into the words of a row. Equal values give equal words, so rows compare as words.

use bytemuck::{bytes_of, cast_slice_mut};
use deltabus_journal::MAX_BLOCK_BYTES;

use super::Layout;
use crate::schema::with_offsets;
use crate::types::text::write_padded;
use crate::{Error, Field, Result, Type, Value, WideDecimal};

/// Writes a row to `out`. A field whose value is `None` is left zero.
pub(super) fn encode<'a>(
    layout: &Layout,
    values: impl Iterator<Item = Option<&'a Value>>,
    out: &mut Vec<u64>,
) -> Result<()> {
    out.clear();
    out.resize(layout.words, 0);
    let mut row = Encoder { words: out, tail_start: layout.words * 8, tail_len: 0 };
    for (index, (cell, value)) in layout.cells.iter().zip(values).enumerate() {
        if let Some(value) = value
            && !cell.try_write(value, cast_slice_mut(&mut row.words[layout.prefix..]))
        {
            let field = &layout.schema.fields()[index];
            row.field(field, value, layout.prefix * 8 + cell.offset)
                .map_err(|cause| Error::InvalidValue { field: field.name.clone(), cause })?;
        }
    }
    Ok(())
}

fn check_length(field: &Field, length: impl FnOnce() -> usize) -> Result<(), String> {
    match field.max_length.map(|limit| (length(), limit as usize)) {
        Some((length, limit)) if length > limit => {
            Err(format!("a length of {length} is over its limit of {limit}"))
        }
        _ => Ok(()),
    }
}

struct Encoder<'a> {
    words: &'a mut Vec<u64>,
    tail_start: usize,
    tail_len: usize,
}

impl Encoder<'_> {
    fn bytes(&mut self, at: usize, len: usize) -> &mut [u8] {
        &mut cast_slice_mut(self.words)[at..at + len]
    }

    #[inline(always)]
    fn put(&mut self, at: usize, bytes: &[u8]) {
        self.bytes(at, bytes.len()).copy_from_slice(bytes);
    }

    /// Points the span at `at` to space for `count` items at the end of the tail, and gives where.
    fn span(&mut self, at: usize, count: usize, item_bytes: usize) -> Result<usize, String> {
        let start = self.tail_len;
        self.tail_len = start.saturating_add(count.saturating_mul(item_bytes));
        if self.tail_len > MAX_BLOCK_BYTES {
            return Err(format!("the row is over the {MAX_BLOCK_BYTES} bytes of a block"));
        }
        self.words.resize((self.tail_start + self.tail_len).div_ceil(8), 0);
        if count > 0 {
            self.put(at, bytes_of(&[start as u32, count as u32]));
        }
        Ok(self.tail_start + start)
    }

    fn blob(&mut self, at: usize, bytes: &[u8]) -> Result<(), String> {
        self.span(at, bytes.len(), 1).map(|start| self.put(start, bytes))
    }

    fn elements(&mut self, element: &Field, values: &[Value], at: usize) -> Result<(), String> {
        let offsets = (at..).step_by(element.bytes());
        values.iter().zip(offsets).try_for_each(|(value, at)| self.field(element, value, at))
    }

    fn field(&mut self, field: &Field, value: &Value, at: usize) -> Result<(), String> {
        let size = field.kind.bytes();
        match (field.nullable, value) {
            (true, Value::Null) => return Ok(()),
            (true, _) => self.put(at + size, &[1]),
            (false, Value::Null) => return Err("it cannot be null".into()),
            (false, _) => {}
        }
        let misfit = || format!("{value} does not fit {}", field.kind);
        let decimal = || match value {
            Value::Decimal(number) => Some(*number),
            Value::Int(whole) => WideDecimal::new(*whole, 0),
            _ => None,
        };
        match (&field.kind, value) {
            (Type::Bool, &Value::Bool(flag)) => self.put(at, &[flag.into()]),
            (Type::Int(_), &Value::Int(n)) if matches!(n >> (8 * size - 1), 0 | -1) => {
                self.put(at, &n.to_le_bytes()[..size]);
            }
            (Type::UInt(_), &Value::Int(n)) if n >> (8 * size) == 0 => {
                self.put(at, &n.to_le_bytes()[..size]);
            }
            (Type::Float(4), &Value::Float(x)) if (x as f32).is_finite() == x.is_finite() => {
                self.put(at, bytes_of(&(x as f32)));
            }
            (Type::Float(8), Value::Float(x)) => self.put(at, bytes_of(x)),
            (Type::Decimal, _) => {
                self.put(
                    at,
                    bytes_of(&decimal().and_then(WideDecimal::to_decimal).ok_or_else(misfit)?),
                );
            }
            (&Type::WideDecimal { precision, scale }, _) => {
                let units = decimal().and_then(|number| number.to_fixed(precision, scale));
                self.put(at, bytes_of(&units.ok_or_else(misfit)?));
            }
            (Type::Numeric, _) => {
                let (units, scale) = decimal().ok_or_else(misfit)?.parts();
                self.put(at, bytes_of(&units));
                self.put(at + 16, &[scale as u8]);
            }
            (Type::Timestamp, Value::Timestamp(time)) => self.put(at, bytes_of(time)),
            (Type::Date, Value::Date(days)) => self.put(at, bytes_of(days)),
            (Type::Enum(labels), Value::Text(label)) => {
                let index = labels.iter().position(|known| known == label).ok_or_else(misfit)?;
                self.put(at, &[index as u8]);
            }
            (Type::FixedText(_), Value::Text(text)) => {
                write_padded(text, self.bytes(at, size))
                    .map_err(|cause| format!("{text:?} {cause}"))?;
            }
            (Type::Text, Value::Text(text)) => {
                check_length(field, || text.chars().count())?;
                self.blob(at, text.as_bytes())?;
            }
            (Type::Binary, Value::Binary(bytes)) => {
                check_length(field, || bytes.len())?;
                self.blob(at, bytes)?;
            }
            (Type::FixedArray(element, len), Value::Array(values))
                if values.len() == *len as usize =>
            {
                self.elements(element, values, at)?;
            }
            (Type::Array(element), Value::Array(values)) => {
                let start = self.span(at, values.len(), element.bytes())?;
                self.elements(element, values, start)?;
            }
            (Type::Struct(members), Value::Struct(values)) if values.len() == members.len() => {
                for ((offset, member), value) in with_offsets(members).zip(values) {
                    self.field(member, value, at + offset)?;
                }
            }
            _ => return Err(misfit()),
        }
        Ok(())
    }
}
