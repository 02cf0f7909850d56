//! The columns of a batch that is being built, in Arrow's own layout. A column of structs has columns itself.

use arrow_buffer::{
    BooleanBuffer, BooleanBufferBuilder, Buffer, MutableBuffer, NullBuffer, NullBufferBuilder,
};
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field as ArrowField, Fields, TimeUnit};
use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use deltabus::raw::parts_of;
use deltabus::{Decimal, Error, Field, Record, Result, Schema, Type, Value};

use crate::interval::{interval_nanos, is_interval};

const DECIMAL_DIGITS: u8 = 38;
/// Arrow has no decimal that carries its own point. This many places hold any quotient of SQL's.
const NUMERIC_SCALE: u8 = 18;
/// So that the waiting rows stay in the nearest cache.
const MOST_WAITING_BYTES: usize = 16 << 10;

#[derive(Debug)]
pub(super) struct Column {
    name: String,
    kind: DataType,
    valid: NullBufferBuilder,
    data: Data,
}

#[derive(Debug)]
enum Data {
    Bool(BooleanBufferBuilder),
    /// With the bytes of each value.
    Fixed(MutableBuffer, usize),
    /// With where each value ends, after a zero.
    Bytes(Vec<u8>, Vec<i32>),
    List(Box<Column>, Vec<i32>),
    Struct(Members),
}

impl Column {
    pub(super) fn new(name: &str, kind: &Type) -> Self {
        use DataType as D;
        let fixed = |kind: D| {
            (
                Data::Fixed(MutableBuffer::new(0), kind.primitive_width().expect("it is a number")),
                kind,
            )
        };
        let by_width = |bytes: &u8, kinds: [D; 4]| fixed(kinds[bytes.ilog2() as usize].clone());
        let (data, kind) = match kind {
            Type::Bool => (Data::Bool(BooleanBufferBuilder::new(0)), D::Boolean),
            Type::Int(bytes) => by_width(bytes, [D::Int8, D::Int16, D::Int32, D::Int64]),
            Type::UInt(bytes) => by_width(bytes, [D::UInt8, D::UInt16, D::UInt32, D::UInt64]),
            Type::Float(bytes) => fixed(if *bytes == 4 { D::Float32 } else { D::Float64 }),
            Type::Decimal => fixed(D::Decimal128(DECIMAL_DIGITS, Decimal::MAX_SCALE as i8)),
            Type::WideDecimal { precision, scale } => {
                fixed(D::Decimal128(*precision, *scale as i8))
            }
            Type::Numeric => fixed(D::Decimal128(DECIMAL_DIGITS, NUMERIC_SCALE as i8)),
            Type::Timestamp => fixed(D::Timestamp(TimeUnit::Nanosecond, Some("UTC".into()))),
            Type::Date => fixed(D::Date32),
            _ if is_interval(kind) => fixed(D::Duration(TimeUnit::Nanosecond)),
            Type::Binary => (Data::Bytes(Vec::new(), vec![0]), D::Binary),
            Type::Array(element) | Type::FixedArray(element, _) => {
                let element = Self::new("item", element.kind());
                let kind = D::List(element.field().into());
                (Data::List(element.into(), vec![0]), kind)
            }
            Type::Struct(members) => {
                let members = Members::new(members);
                let kind = D::Struct(members.fields());
                (Data::Struct(members), kind)
            }
            _ => (Data::Bytes(Vec::new(), vec![0]), D::Utf8),
        };
        Self { name: name.into(), kind, valid: NullBufferBuilder::new(0), data }
    }

    pub(super) fn field(&self) -> ArrowField {
        ArrowField::new(&self.name, self.kind.clone(), true)
    }

    /// About how much the column holds beyond a few bytes for each row.
    #[inline]
    pub(super) fn bytes(&self) -> usize {
        match &self.data {
            Data::Bytes(bytes, _) => bytes.len(),
            Data::List(element, _) => 16 * element.valid.len() + element.bytes(),
            Data::Struct(members) => members.bytes(),
            _ => 0,
        }
    }

    /// Adds to a column of eight-byte values.
    #[inline(always)]
    pub(super) fn push_word(&mut self, word: u64) {
        if let Data::Fixed(values, _) = &mut self.data {
            values.push(word);
            self.valid.append_non_null();
        }
    }

    /// Adds to a column of text or binary. An offset that wraps is refused when the batch is taken.
    #[inline(always)]
    pub(super) fn push_bytes(&mut self, value: &[u8]) {
        if let Data::Bytes(bytes, ends) = &mut self.data {
            bytes.extend_from_slice(value);
            ends.push(bytes.len() as i32);
            self.valid.append_non_null();
        }
    }

    /// Whether [`extend`](Self::extend) takes this type: it has a fixed size, and Arrow holds all its values.
    fn is_plain(kind: &Type) -> bool {
        use Type::{Bool, Date, Decimal, Enum, Float, Int, Timestamp, UInt};
        matches!(kind, Bool | Int(_) | UInt(_) | Float(_) | Decimal | Timestamp | Date | Enum(_))
    }

    /// Adds values of a plain type. Each of `cells` starts with one, in the form that a row has it.
    fn extend<'a>(
        &mut self,
        kind: &Type,
        cells: impl ExactSizeIterator<Item = &'a [u8]>,
        valid: &NullBuffer,
    ) {
        self.valid.append_buffer(valid);
        match (&mut self.data, kind) {
            (Data::Bool(values), _) => cells.for_each(|cell| values.append(cell[0] != 0)),
            (Data::Fixed(values, _), Type::Decimal) => {
                fill(values, cells.map(|cell| first::<Decimal>(cell).in_smallest_units()));
            }
            (Data::Fixed(values, 1), _) => fill(values, cells.map(first::<u8>)),
            (Data::Fixed(values, 2), _) => fill(values, cells.map(first::<u16>)),
            (Data::Fixed(values, 4), _) => fill(values, cells.map(first::<u32>)),
            (Data::Fixed(values, 8), _) => fill(values, cells.map(first::<u64>)),
            (Data::Bytes(bytes, ends), Type::Enum(labels)) => {
                ends.extend(cells.zip(valid).map(|(cell, is_valid)| {
                    match labels.get(usize::from(cell[0])) {
                        _ if !is_valid => {}
                        Some(label) => bytes.extend_from_slice(label.as_bytes()),
                        None => bytes.extend(cell[0].to_string().bytes()),
                    }
                    bytes.len() as i32
                }));
            }
            _ => unreachable!("{kind} is not plain"),
        }
    }

    /// Adds to a column of structs.
    #[inline]
    pub(super) fn push_record(&mut self, record: Option<Record<'_>>) -> Result<()> {
        let Data::Struct(members) = &mut self.data else { unreachable!("it was made of a struct") };
        self.valid.append(record.is_some());
        members.push_record(record)
    }

    #[inline]
    fn push_null(&mut self) {
        self.valid.append_null();
        match &mut self.data {
            Data::Bool(values) => values.append(false),
            Data::Fixed(values, width) => push_integer(values, *width, 0),
            Data::Bytes(_, ends) | Data::List(_, ends) => ends.push(ends[ends.len() - 1]),
            Data::Struct(members) => members.columns().for_each(Self::push_null),
        }
    }

    #[inline(always)]
    fn push(&mut self, value: &Value) -> Result<()> {
        match (&mut self.data, value, &self.kind) {
            (Data::Fixed(values, width), &Value::Int(whole), kind) if kind.is_integer() => {
                push_integer(values, *width, whole);
            }
            (
                Data::Fixed(values, _),
                Value::Decimal(number),
                &DataType::Decimal128(digits, scale),
            ) if let Some(units) = number.to_fixed(digits, scale as u8) => values.push(units),
            (Data::Fixed(values, _), &Value::Float(x), DataType::Float64) => values.push(x),
            (Data::Fixed(values, _), Value::Timestamp(time), DataType::Timestamp(..)) => {
                values.push(time.as_nanos());
            }
            (Data::Bytes(..), Value::Text(text), _) => {
                self.push_bytes(text.as_bytes());
                return Ok(());
            }
            _ => return self.push_other(value),
        }
        self.valid.append_non_null();
        Ok(())
    }

    fn push_other(&mut self, value: &Value) -> Result<()> {
        match (&mut self.data, value, &self.kind) {
            (_, Value::Null, _) => self.push_null(),
            (Data::Bytes(..), Value::Binary(bytes), _) => self.push_bytes(bytes),
            // An enum's value that has no label.
            (Data::Bytes(..), Value::Int(whole), _) => {
                self.push_bytes(whole.to_string().as_bytes());
            }
            (data, value, kind) => {
                match (data, value, kind) {
                    (Data::Bool(values), &Value::Bool(flag), _) => values.append(flag),
                    (Data::Fixed(values, _), &Value::Float(x), DataType::Float32) => {
                        values.push(x as f32);
                    }
                    (Data::Fixed(values, _), &Value::Date(days), DataType::Date32) => {
                        values.push(days);
                    }
                    (Data::Fixed(values, _), _, DataType::Duration(_))
                        if let Some(nanos) = interval_nanos(value) =>
                    {
                        values.push(nanos);
                    }
                    (Data::List(element, ends), Value::Array(values), _) => {
                        values.iter().try_for_each(|value| element.push_nested(value))?;
                        ends.push(element.valid.len() as i32);
                    }
                    (Data::Struct(members), Value::Struct(values), _) => {
                        members.push_values(values)?;
                    }
                    _ => {
                        let name = &self.name;
                        return Err(Error::Invalid(format!(
                            "the column {name} has the value {value}, which Arrow's {kind} cannot hold exactly; cast it in SQL, or use CSV"
                        )));
                    }
                }
                self.valid.append_non_null();
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn push_nested(&mut self, value: &Value) -> Result<()> {
        self.push(value)
    }

    /// Takes the values so far. The next batch gets the same capacity.
    pub(super) fn take(&mut self) -> Result<ArrayData> {
        let array =
            ArrayData::builder(self.kind.clone()).len(self.valid.len()).nulls(self.valid.finish());
        let offsets = |ends: &mut Vec<i32>| {
            let taken = Buffer::from_vec(renew(ends));
            ends.push(0);
            taken
        };
        let array = match &mut self.data {
            Data::Bool(values) => array.add_buffer(values.finish().into_inner()),
            Data::Fixed(values, _) => {
                array.add_buffer(std::mem::replace(values, MutableBuffer::new(values.len())).into())
            }
            Data::Bytes(bytes, ends) => {
                array.add_buffer(offsets(ends)).add_buffer(Buffer::from_vec(renew(bytes)))
            }
            Data::List(element, ends) => {
                array.add_buffer(offsets(ends)).add_child_data(element.take()?)
            }
            Data::Struct(members) => {
                array.child_data(members.columns().map(Self::take).collect::<Result<_>>()?)
            }
        };
        array.build().map_err(invalid)
    }
}

/// The columns of a row or a struct.
///
/// Choosing by a field's type costs more than copying its value. So records wait as bytes until there are
/// a few hundred, and then each column of a plain type takes its values from all of them in one loop.
#[derive(Debug)]
pub(super) struct Members {
    fields: Box<[Field]>,
    members: Vec<Member>,
    is_variable: bool,
    are_all_plain: bool,
    /// The last record's schema, and whether it starts with `fields`.
    known: Option<(Schema, bool)>,
    /// The bytes of a row up to the end of its last plain field.
    width: usize,
    /// So much of each row that the plain columns lack, or zeros if it is absent.
    waiting: Vec<u8>,
    are_present: Vec<bool>,
}

#[derive(Debug)]
struct Member {
    column: Column,
    /// The index of its field.
    index: usize,
    /// Where it is in a row, if its type is plain.
    offset: Option<usize>,
    /// Memory to read it into.
    value: Value,
}

/// Whether any of the fields can hold more than a few bytes a row.
pub(super) fn is_variable(fields: &[Field]) -> bool {
    use Type::{Array, Binary, FixedText, Struct, Text};
    fields
        .iter()
        .any(|field| matches!(field.kind(), Text | FixedText(_) | Binary | Array(_) | Struct(_)))
}

impl Members {
    pub(super) fn new(fields: &[Field]) -> Self {
        let mut members = Vec::new();
        let mut offset = 0;
        let mut width = 0;
        for (index, field) in fields.iter().enumerate() {
            if !field.is_padding() {
                let column = Column::new(field.name(), field.kind());
                let plain = Column::is_plain(field.kind()).then_some(offset);
                members.push(Member { column, index, offset: plain, value: Value::Null });
                width = plain.map_or(width, |offset| offset + field.bytes());
            }
            offset += field.bytes();
        }
        Self {
            fields: fields.into(),
            is_variable: is_variable(fields),
            are_all_plain: members.iter().all(|member| member.offset.is_some()),
            members,
            known: None,
            width,
            waiting: Vec::new(),
            are_present: Vec::new(),
        }
    }

    pub(super) fn fields(&self) -> Fields {
        self.members.iter().map(|member| member.column.field()).collect()
    }

    /// The columns, each with every row so far.
    pub(super) fn columns(&mut self) -> impl Iterator<Item = &mut Column> {
        self.flush_waiting();
        self.members.iter_mut().map(|member| &mut member.column)
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        if self.is_variable {
            self.members.iter().map(|member| member.column.bytes()).sum()
        } else {
            0
        }
    }

    #[inline]
    pub(super) fn push_record(&mut self, record: Option<Record<'_>>) -> Result<()> {
        let waits = self.width > 0 && record.is_none_or(|record| self.suits(record.schema()));
        if !waits || self.waiting.len() >= MOST_WAITING_BYTES {
            self.flush_waiting();
        }
        if waits {
            match record {
                Some(record) => self.waiting.extend_from_slice(&parts_of(record).0[..self.width]),
                None => self.waiting.resize(self.waiting.len() + self.width, 0),
            }
            self.are_present.push(record.is_some());
        }
        if waits && self.are_all_plain { Ok(()) } else { self.push_by_value(record, waits) }
    }

    fn push_by_value(&mut self, record: Option<Record<'_>>, skips_plain: bool) -> Result<()> {
        let count = record.map_or(0, |record| record.schema().fields().len());
        for Member { column, index, offset, value } in &mut self.members {
            match record {
                _ if skips_plain && offset.is_some() => {}
                Some(record) if *index < count => {
                    record.read(*index, value);
                    column.push(value)?;
                }
                _ => column.push_null(),
            }
        }
        Ok(())
    }

    pub(super) fn push_values(&mut self, values: &[Value]) -> Result<()> {
        self.flush_waiting();
        self.members.iter_mut().try_for_each(|Member { column, index, .. }| {
            column.push(values.get(*index).unwrap_or(&Value::Null))
        })
    }

    #[inline]
    fn suits(&mut self, schema: &Schema) -> bool {
        match &self.known {
            // The schema that is held keeps any other from having its address.
            Some((known, suits)) if std::ptr::eq(known.fields(), schema.fields()) => *suits,
            _ => self.known.insert((schema.clone(), schema.fields().starts_with(&self.fields))).1,
        }
    }

    /// Gives the plain columns the rows that wait.
    fn flush_waiting(&mut self) {
        let Self { fields, members, width, waiting, are_present, .. } = self;
        let count = are_present.len();
        if count == 0 {
            return;
        }
        let present = NullBuffer::new(BooleanBuffer::collect_bool(count, |row| are_present[row]));
        for Member { column, index, offset, .. } in members {
            let Some(offset) = *offset else { continue };
            let field = &fields[*index];
            let flag = offset + field.bytes() - 1;
            let flags =
                || BooleanBuffer::collect_bool(count, |row| waiting[row * *width + flag] != 0);
            let own = field.is_nullable().then(flags).map(NullBuffer::new);
            let cells = waiting.chunks_exact(*width).map(|row| &row[offset..]);
            column.extend(field.kind(), cells, own.as_ref().unwrap_or(&present));
        }
        waiting.clear();
        are_present.clear();
    }
}

pub(super) fn invalid(cause: arrow_schema::ArrowError) -> Error {
    Error::Invalid(format!("cannot make an Arrow batch: {cause}"))
}

fn renew<T>(items: &mut Vec<T>) -> Vec<T> {
    std::mem::replace(items, Vec::with_capacity(items.len()))
}

#[inline(always)]
fn first<T: Pod>(cell: &[u8]) -> T {
    pod_read_unaligned(&cell[..size_of::<T>()])
}

#[inline(always)]
fn fill<T: Pod>(values: &mut MutableBuffer, items: impl ExactSizeIterator<Item = T>) {
    let start = values.len();
    values.extend_zeros(items.len() * size_of::<T>());
    for (slot, item) in values[start..].chunks_exact_mut(size_of::<T>()).zip(items) {
        slot.copy_from_slice(bytes_of(&item));
    }
}

#[inline(always)]
fn push_integer(values: &mut MutableBuffer, width: usize, whole: i128) {
    match width {
        1 => values.push(whole as u8),
        2 => values.push(whole as u16),
        4 => values.push(whole as u32),
        8 => values.push(whole as u64),
        _ => values.push(whole),
    }
}
