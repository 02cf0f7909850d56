//! Rows of declared columns, from a JSON object and the key of its record.

use std::cell::RefCell;

use deltabus::{Field, Type, Value};
use deltabus_format::{Dialect, Object, Reading, Spelling};

use super::placeholder::Placeholder;
use super::times;
use super::wrapper::{Payload, Unwrapper};
use crate::kafka::key::{Key, read_primitive};

type Result<T> = std::result::Result<T, String>;

pub(super) struct Rows {
    pub(super) fields: Vec<Field>,
    pub(super) is_stream: bool,
    /// The columns that a record's key has.
    key: Vec<usize>,
    is_key_primitive: bool,
    keys: RefCell<Unwrapper>,
    spelling: Spelling,
}

impl Rows {
    pub(super) fn new(fields: &[Field], key: &Key, spelling: Spelling, is_stream: bool) -> Self {
        Self {
            fields: fields.into(),
            is_stream,
            key: key.indexes(fields),
            is_key_primitive: key.is_primitive,
            keys: Unwrapper::for_columns(key.columns.iter().map(String::as_str)).into(),
            spelling,
        }
    }

    pub(super) fn reading(&self, dialect: Dialect) -> Reading<'_> {
        Reading::new(dialect, &self.spelling)
    }

    /// Whether they are those of a table with a key.
    pub(super) fn are_keyed(&self) -> bool {
        !self.is_stream && !self.key.is_empty()
    }

    pub(super) fn key_names(&self) -> impl Iterator<Item = &str> {
        self.key.iter().map(|&index| self.fields[index].name())
    }

    fn value(
        &self,
        object: &Object<'_>,
        field: &Field,
        reading: Reading<'_>,
    ) -> Result<Option<Value>> {
        let usual = object.value(field, &self.fields, reading);
        if *field.kind() != Type::Timestamp {
            return usual;
        }
        let Some((name, raw)) = object.find(field, &self.fields)? else { return usual };
        let disguised =
            (reading.dialect() == Dialect::Debezium).then(|| times::disguised(raw)).flatten();
        let open_ended = || {
            usual
                .as_ref()
                .err()
                .and_then(|_| times::open_ended(name, raw, reading.member(name), &self.spelling))
        };
        disguised.or_else(open_ended).map_or(usual, |time| Ok(Some(time.into())))
    }

    /// A column of the key that `object` lacks is taken from the record's `key`. Any other is null, as are
    /// the columns that are `left_out`.
    pub(super) fn row(
        &self,
        object: &Object<'_>,
        reading: Reading<'_>,
        key: Option<&[u8]>,
        left_out: &[usize],
    ) -> Result<Vec<Value>> {
        let mut row = Vec::with_capacity(self.fields.len());
        let mut from_key = None;
        let mut is_strange = object.names().next().is_some();
        for (index, field) in self.fields.iter().enumerate() {
            if left_out.contains(&index) {
                is_strange = false;
                row.push(Value::Null);
                continue;
            }
            let mut value = self.value(object, field, reading)?;
            is_strange &= value.is_none();
            if value.is_none() && self.key.contains(&index) {
                if from_key.is_none() {
                    from_key = self.of_key(key, reading.dialect())?;
                }
                value = from_key.as_ref().map(|row: &Vec<Value>| row[index].clone());
            }
            row.push(match value {
                Some(value) => value,
                None if field.is_nullable() && !field.is_key() => Value::Null,
                None => return Err(format!("{} is missing", field.name())),
            });
        }
        // It would be a row of nulls, and is far more likely another format or another topic.
        if is_strange && self.key.len() < self.fields.len() {
            return Err("it has none of the columns; is 'value.format' right?".into());
        }
        Ok(row)
    }

    /// The columns for which `object` has the placeholder.
    pub(super) fn unavailable(
        &self,
        object: &Object<'_>,
        reading: Reading<'_>,
        placeholder: &Placeholder,
    ) -> Vec<usize> {
        let is_unavailable = |&index: &usize| {
            let found = object.find(&self.fields[index], &self.fields).ok().flatten();
            found.is_some_and(|(name, raw)| placeholder.is(raw, reading.member(name)))
        };
        (0..self.fields.len()).filter(is_unavailable).collect()
    }

    /// A row with only the key's columns, if `object` has them all.
    pub(super) fn key_in(
        &self,
        object: &Object<'_>,
        reading: Reading<'_>,
    ) -> Result<Option<Vec<Value>>> {
        let mut row = vec![Value::Null; self.fields.len()];
        for &index in &self.key {
            let Some(value) = self.value(object, &self.fields[index], reading)? else {
                return Ok(None);
            };
            row[index] = value;
        }
        Ok(Some(row))
    }

    /// A row with only the key's columns, read from a record's key.
    pub(super) fn of_key(
        &self,
        key: Option<&[u8]>,
        dialect: Dialect,
    ) -> Result<Option<Vec<Value>>> {
        let Some(key) = key else { return Ok(None) };
        self.read_key(key, dialect).map_err(|cause| format!("its key: {cause}"))
    }

    fn read_key(&self, key: &[u8], dialect: Dialect) -> Result<Option<Vec<Value>>> {
        let alone = |index: usize, value| {
            let mut row = vec![Value::Null; self.fields.len()];
            row[index] = value;
            Some(row)
        };
        if let (true, &[index]) = (self.is_key_primitive, &self.key[..]) {
            return Ok(alone(index, read_primitive(&self.fields[index], key)?));
        }
        let mut keys = self.keys.borrow_mut();
        let (payload, schema) = keys.open(Some(key))?;
        let reading = self.reading(dialect).with_schema(schema);
        match (payload, &self.key[..]) {
            (Payload::Object(object), _) => self.key_in(&object, reading),
            (Payload::Other(raw), &[index]) => {
                Ok(alone(index, reading.value(&self.fields[index], raw)?))
            }
            _ => Ok(None),
        }
    }
}
