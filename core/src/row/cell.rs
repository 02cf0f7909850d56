//! Short cuts for the commonest types of field, between a row's bytes and a value.
//!
//! A value that is built and then moved goes through memory in parts and comes back whole, which stalls.
//! So these change a value where it is.

use bytemuck::{Pod, bytes_of, pod_read_unaligned};

use crate::{Decimal, Field, Timestamp, Type, Value, WideDecimal};

/// Where a field is in the fixed part of a row, and what it holds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cell {
    pub(super) offset: usize,
    /// The offset of the byte that says whether it has a value, if it may be null.
    flag: Option<u32>,
    form: Form,
}

#[derive(Clone, Copy, Debug)]
enum Form {
    I32,
    I64,
    U32,
    U64,
    Float,
    Decimal,
    Timestamp,
    Numeric,
    Other,
}

#[inline(always)]
fn get<T: Pod>(bytes: &[u8]) -> T {
    pod_read_unaligned(&bytes[..size_of::<T>()])
}

#[inline(always)]
fn put<T: Pod>(bytes: &mut [u8], value: T) {
    bytes[..size_of::<T>()].copy_from_slice(bytes_of(&value));
}

impl Cell {
    pub(super) fn new(offset: usize, field: &Field) -> Self {
        let form = match field.kind {
            Type::Int(4) => Form::I32,
            Type::Int(8) => Form::I64,
            Type::UInt(4) => Form::U32,
            Type::UInt(8) => Form::U64,
            Type::Float(8) => Form::Float,
            Type::Decimal => Form::Decimal,
            Type::Timestamp => Form::Timestamp,
            Type::Numeric => Form::Numeric,
            _ => Form::Other,
        };
        Self { offset, flag: field.nullable.then_some((offset + field.kind.bytes()) as u32), form }
    }

    /// Reads the field if `out` already holds a value of its type, and tells whether it has.
    #[inline(always)]
    pub(super) fn try_read(&self, fixed: &[u8], out: &mut Value) -> bool {
        let bytes = &fixed[self.offset..];
        match (self.form, out) {
            _ if self.flag.is_some_and(|flag| fixed[flag as usize] == 0) => return false,
            (Form::I32, Value::Int(out)) => *out = get::<i32>(bytes).into(),
            (Form::I64, Value::Int(out)) => *out = get::<i64>(bytes).into(),
            (Form::U32, Value::Int(out)) => *out = get::<u32>(bytes).into(),
            (Form::U64, Value::Int(out)) => *out = get::<u64>(bytes).into(),
            (Form::Float, Value::Float(out)) => *out = get(bytes),
            (Form::Decimal, Value::Decimal(out)) => *out = WideDecimal::from(get::<Decimal>(bytes)),
            (Form::Timestamp, Value::Timestamp(out)) => *out = get::<Timestamp>(bytes),
            _ => return false,
        }
        true
    }

    /// Writes the field if `value` is of its type and fits, and tells whether it has.
    #[inline(always)]
    pub(super) fn try_write(&self, value: &Value, fixed: &mut [u8]) -> bool {
        let bytes = &mut fixed[self.offset..];
        match (self.form, value) {
            (Form::I32, &Value::Int(whole)) if let Ok(whole) = i32::try_from(whole) => {
                put(bytes, whole);
            }
            (Form::I64, &Value::Int(whole)) if let Ok(whole) = i64::try_from(whole) => {
                put(bytes, whole);
            }
            (Form::U32, &Value::Int(whole)) if let Ok(whole) = u32::try_from(whole) => {
                put(bytes, whole);
            }
            (Form::U64, &Value::Int(whole)) if let Ok(whole) = u64::try_from(whole) => {
                put(bytes, whole);
            }
            (Form::Float, &Value::Float(x)) => put(bytes, x),
            (Form::Timestamp, &Value::Timestamp(time)) => put(bytes, time),
            (Form::Numeric, Value::Decimal(number)) => {
                let (units, scale) = number.parts();
                put(bytes, units);
                bytes[size_of::<i128>()] = scale as u8;
            }
            _ => return false,
        }
        self.flag.into_iter().for_each(|flag| fixed[flag as usize] = 1);
        true
    }
}
