//! Rows whose schema is known only at run time.

use std::fmt;

use bytemuck::cast_slice;

use super::decode::{decode, decode_field};
use super::encode::encode;
use super::{Codec, Layout, RowId, RowType};
use crate::{Error, Result, Schema, Value};

/// The row type of a table that is used without a Rust struct.
///
/// Rows go in as a slice of [`Value`]s, one for each field, and come out as [`Record`]s. A key is a
/// slice of the key's values, or of the row id if the table has no key. Such rows may hold nulls,
/// text and binary of any length, arrays and structs.
///
/// ```
/// use deltabus::{Bus, Field, Schema, TableOptions, Type, Value};
/// # let scratch = tempfile::tempdir()?;
/// # let bus = Bus::open(scratch.path())?;
///
/// let schema = Schema::new([
///     Field::new("name", Type::Text).key(),
///     Field::new("desk", Type::Text).nullable(),
/// ])?;
/// let mut writer = bus.writer("reference")?;
/// let traders = writer.dynamic_table("traders", &schema, &TableOptions::default())?;
/// writer.insert(traders, &["t1".into(), Value::Null])?;
///
/// let trader = writer.rows(traders).get(&["t1".into()]).unwrap();
/// assert_eq!(trader.get("desk"), Some(Value::Null));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub enum Dynamic {}

/// A row of any table, with its schema.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub(super) words: &'a [u64],
    pub(super) layout: &'a Layout,
}

impl<'a> Record<'a> {
    /// The row's schema.
    #[inline]
    pub fn schema(&self) -> &'a Schema {
        &self.layout.schema
    }

    /// The value of each field, in order.
    pub fn values(&self) -> Vec<Value> {
        decode(self.layout, self.words).expect("rows are checked on their way in")
    }

    /// The value of the field of this name, if there is one.
    pub fn get(&self, name: &str) -> Option<Value> {
        let index = self.schema().fields().iter().position(|field| field.name == name)?;
        let mut value = Value::Null;
        self.read(index, &mut value);
        Some(value)
    }

    /// Puts the value of the field at `index` in `out`, whose memory it reuses if it can.
    ///
    /// # Panics
    /// If the row has no such field.
    #[inline(always)]
    pub fn read(&self, index: usize, out: &mut Value) {
        let Self { words, layout } = *self;
        if !layout.cells[index].try_read(cast_slice(&words[layout.prefix..]), out) {
            decode_field(layout, words, index, out).expect("rows are checked on their way in");
        }
    }

    /// The row's id, if its table has no key.
    pub fn id(&self) -> Option<RowId> {
        self.words[..self.layout.prefix].first().copied().map(RowId)
    }

    /// The values of the key, or the row's id if its table has no key.
    pub fn key(&self) -> Vec<Value> {
        let fields = self.schema().fields().iter().zip(self.values());
        let key = fields.filter(|(field, _)| field.key).map(|(_, value)| value);
        self.id().map(|id| id.0.into()).into_iter().chain(key).collect()
    }
}

impl fmt::Debug for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.schema().fields().iter().map(|field| &field.name);
        f.debug_map().entries(names.zip(self.values())).finish()
    }
}

#[inline]
fn check_count(what: &str, given: usize, expected: usize) -> Result<()> {
    if given == expected {
        return Ok(());
    }
    Err(Error::Invalid(format!("the {what} has {expected} fields, but {given} values were given")))
}

impl RowType for Dynamic {
    type Input<'a> = &'a [Value];
    type Output<'a> = Record<'a>;
    type Key = [Value];
}

impl Codec for Dynamic {
    type In<'a> = &'a [Value];
    type Out<'a> = Record<'a>;
    type Lookup = [Value];
    type Words = Vec<u64>;

    fn encode(
        row: &[Value],
        layout: &Layout,
        known: usize,
        old: Option<&[u64]>,
        out: &mut Vec<u64>,
    ) -> Result<()> {
        check_count("row", row.len(), known)?;
        match old.filter(|_| known < layout.cells.len()) {
            None => encode(layout, row.iter().map(Some), out),
            Some(old) => encode(
                layout,
                row.iter().chain(&Self::decode(old, layout).values()[known..]).map(Some),
                out,
            ),
        }
    }

    fn probe(key: &[Value], layout: &Layout) -> Result<Vec<u64>> {
        let fields = layout.schema.fields();
        check_count("key", key.len(), layout.prefix + fields.iter().filter(|f| f.key).count())?;
        let mut words = Vec::new();
        let mut values = key.iter();
        encode(layout, fields.iter().map(|field| field.key.then(|| values.next())?), &mut words)?;
        match values.next() {
            None => {}
            Some(&Value::Int(id @ 0..=0xffff_ffff_ffff_ffff)) => words[0] = id as u64,
            Some(other) => return Err(Error::Invalid(format!("{other} is not a row id"))),
        }
        Ok(words)
    }

    #[inline]
    fn decode<'a>(words: &'a [u64], layout: &'a Layout) -> Record<'a> {
        Record { words, layout }
    }
}
