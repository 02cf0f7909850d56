//! Rows as JSON, written straight into a buffer. The text is that of [`to_json`].

use deltabus::{Field, Record, Schema, Type, Value, WideDecimal};
use jiff::fmt::temporal::DateTimePrinter;
use serde::Serialize;

use crate::value::to_json;

/// Writes rows of one schema as JSON, and allocates nothing for their numbers and times.
#[derive(Debug)]
pub struct RowWriter {
    schema: Schema,
    /// Each field's `"name":`, and its last value, whose memory the next takes over.
    members: Vec<(Vec<u8>, Value)>,
    /// The fields that are not padding.
    shown: Vec<usize>,
}

impl RowWriter {
    /// A writer for rows of this schema.
    pub fn new(schema: &Schema) -> Self {
        let member = |field: &Field| {
            let mut label = Vec::new();
            write_json(&mut label, field.name());
            label.push(b':');
            (label, Value::Null)
        };
        let fields = schema.fields();
        Self {
            schema: schema.clone(),
            members: fields.iter().map(member).collect(),
            shown: (0..fields.len()).filter(|&index| !fields[index].is_padding()).collect(),
        }
    }

    /// Whether the writer is for this schema. The answer errs towards no, and is quick.
    pub(crate) fn is_for(&self, schema: &Schema) -> bool {
        std::ptr::eq(self.schema.fields(), schema.fields())
    }

    /// Appends the row as an object.
    pub fn row(&mut self, out: &mut Vec<u8>, record: Record<'_>) {
        let shown = std::mem::take(&mut self.shown);
        out.push(b'{');
        self.members(out, record, &shown);
        out.push(b'}');
        self.shown = shown;
    }

    /// Appends the fields at these indexes as members of an object, without its braces.
    ///
    /// # Panics
    /// If the schema has no field at one of the indexes.
    pub fn members(&mut self, out: &mut Vec<u8>, record: Record<'_>, indexes: &[usize]) {
        for (count, &index) in indexes.iter().enumerate() {
            if count > 0 {
                out.push(b',');
            }
            let (label, value) = &mut self.members[index];
            out.extend_from_slice(label);
            record.read(index, value);
            write_value(out, self.schema.fields()[index].kind(), value);
        }
    }
}

pub(crate) fn write_json(out: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    serde_json::to_writer(out, value).expect("a vector takes any number of bytes");
}

pub(crate) fn write_whole(out: &mut Vec<u8>, whole: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(whole).as_bytes());
}

fn write_value(out: &mut Vec<u8>, kind: &Type, value: &Value) {
    match (kind, value) {
        (_, Value::Null) => out.extend_from_slice(b"null"),
        (_, &Value::Int(whole)) if let Ok(whole) = i64::try_from(whole) => write_whole(out, whole),
        (Type::Float(8), Value::Float(x)) if x.is_finite() => write_json(out, x),
        (&Type::WideDecimal { scale, .. }, &Value::Decimal(number)) => {
            write_decimal(out, number, scale.into());
        }
        (_, &Value::Decimal(number)) => write_decimal(out, number, 0),
        (_, Value::Timestamp(time)) => {
            const PRINTER: DateTimePrinter = DateTimePrinter::new().precision(Some(9));
            let time = jiff::Timestamp::from_nanosecond(time.as_nanos().into());
            out.push(b'"');
            time.and_then(|time| PRINTER.print_timestamp(&time, &mut *out))
                .expect("64 bits are in range");
            out.push(b'"');
        }
        (_, Value::Text(text)) => write_json(out, text),
        _ => write_json(out, &to_json(kind, value.clone())),
    }
}

/// With at least `shown` digits after the point.
fn write_decimal(out: &mut Vec<u8>, number: WideDecimal, shown: usize) {
    let (units, scale) = number.parts();
    let scale = scale as usize;
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(units.unsigned_abs()).as_bytes();
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.extend_from_slice(if units < 0 { b"\"-" } else { b"\"" });
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if scale.max(shown) > 0 {
        out.push(b'.');
        out.resize(out.len() + scale - fraction.len(), b'0');
        out.extend_from_slice(fraction);
        out.resize(out.len() + shown.saturating_sub(scale), b'0');
    }
    out.push(b'"');
}
