//! The columns of a row or a struct.
//!
//! Choosing by a field's type costs more than copying its value. So records wait as bytes until there are
//! a few hundred, and then each column of a plain type takes its values from all of them in one loop.

use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_schema::Fields;
use deltabus::__private::parts_of;
use deltabus::{Field, Record, Result, Schema, Type, Value};

use super::column::Column;

/// So that the waiting rows stay in the nearest cache.
const MOST_WAITING_BYTES: usize = 16 << 10;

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
    /// Of its field.
    index: usize,
    /// Where it is in a row, if its type is plain.
    offset: Option<usize>,
    /// Memory to read it into.
    value: Value,
}

/// Whether any can hold more than a few bytes a row.
pub(super) fn is_variable(fields: &[Field]) -> bool {
    use Type::{Array, Binary, FixedText, Struct, Text};
    fields
        .iter()
        .any(|field| matches!(field.kind(), Text | FixedText(_) | Binary | Array(_) | Struct(_)))
}

impl Members {
    pub(super) fn new(fields: &[Field]) -> Self {
        let (mut members, mut offset, mut width) = (Vec::new(), 0, 0);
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

    /// Each has every row so far.
    pub(super) fn columns(&mut self) -> impl Iterator<Item = &mut Column> {
        self.settle();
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
            self.settle();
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
        self.settle();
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
    fn settle(&mut self) {
        let Self { fields, members, width, waiting, are_present, .. } = self;
        let count = are_present.len();
        if count == 0 {
            return;
        }
        let present = NullBuffer::new(BooleanBuffer::collect_bool(count, |row| are_present[row]));
        for Member { column, index, offset, .. } in members {
            let (field, Some(offset)) = (&fields[*index], *offset) else { continue };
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
