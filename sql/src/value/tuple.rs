//! Rows as the keys of maps, and as a checkpoint stores them.

use std::hash::{Hash, Hasher};
use std::ops::Deref;

use deltabus::{Timestamp, Value, WideDecimal};
use indexmap::{Equivalent, IndexMap};
use serde::{Deserialize, Serialize};

use super::compare;

/// A map by row. Its order depends on its history and not on hashes, so a replay gives the same output.
pub(crate) type Map<V> = IndexMap<Tuple, V, foldhash::fast::RandomState>;

/// How often each row is there, which is negative for one that is owed. It is stored as its map.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Counts(Map<i64>);

impl Counts {
    pub(crate) fn add(&mut self, row: &[Value], change: i64) {
        match self.0.get_full_mut(&TupleRef(row)) {
            None => _ = self.0.insert(row.into(), change),
            Some((_, _, count)) if *count + change != 0 => *count += change,
            Some((index, ..)) => _ = self.0.swap_remove_index(index),
        }
    }

    /// The count of distinct rows.
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&[Value], i64)> {
        self.0.iter().map(|(row, &count)| (&row[..], count))
    }
}

/// Values that are equal to others as `GROUP BY` sees them. Those in one place must have one type.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Vec<Stored>", into = "Vec<Stored>")]
pub(crate) struct Tuple(pub(crate) Box<[Value]>);

/// Finds a [`Tuple`] without making one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TupleRef<'a>(pub(crate) &'a [Value]);

/// Whether two rows are equal, with null equal to null as in `GROUP BY`.
#[inline(always)]
pub fn same_values(a: &[Value], b: &[Value]) -> bool {
    for (a, b) in a.iter().zip(b) {
        if compare(a, b).is_ne() {
            return false;
        }
    }
    a.len() == b.len()
}

impl Hash for TupleRef<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        for value in self.0 {
            match value {
                Value::Int(whole) => state.write_u64(*whole as u64),
                Value::Text(text) => state.write(text.as_bytes()),
                Value::Timestamp(time) => time.hash(state),
                Value::Decimal(number) => number.parts().hash(state),
                // Adding zero makes the two zeros one.
                Value::Float(x) if !x.is_nan() => (x + 0.0).to_bits().hash(state),
                Value::Bool(flag) => flag.hash(state),
                Value::Date(days) => days.hash(state),
                Value::Binary(bytes) => state.write(bytes),
                Value::Array(values) | Value::Struct(values) => TupleRef(values).hash(state),
                _ => state.write_u8(0xff),
            }
        }
    }
}

impl Hash for Tuple {
    fn hash<H: Hasher>(&self, state: &mut H) {
        TupleRef(self).hash(state);
    }
}

impl PartialEq for TupleRef<'_> {
    fn eq(&self, other: &Self) -> bool {
        same_values(self.0, other.0)
    }
}

impl PartialEq for Tuple {
    fn eq(&self, other: &Self) -> bool {
        same_values(self, other)
    }
}

impl Eq for TupleRef<'_> {}

impl Eq for Tuple {}

impl Equivalent<Tuple> for TupleRef<'_> {
    #[inline]
    fn equivalent(&self, tuple: &Tuple) -> bool {
        same_values(self.0, tuple)
    }
}

impl Deref for Tuple {
    type Target = [Value];

    #[inline]
    fn deref(&self) -> &[Value] {
        &self.0
    }
}

impl From<&[Value]> for Tuple {
    fn from(values: &[Value]) -> Self {
        Self(values.into())
    }
}

/// A value in a checkpoint.
// The order of the variants and of their fields is a stored format.
#[derive(Serialize, Deserialize)]
enum Stored {
    Null,
    Bool(bool),
    Int(i128),
    Float(f64),
    Decimal(i128, u32),
    Timestamp(i64),
    Date(i32),
    Text(String),
    Binary(Vec<u8>),
    Array(Tuple),
    Struct(Tuple),
}

impl From<Value> for Stored {
    fn from(value: Value) -> Self {
        match value {
            Value::Bool(flag) => Self::Bool(flag),
            Value::Int(whole) => Self::Int(whole),
            Value::Float(x) => Self::Float(x),
            Value::Decimal(number) => Self::Decimal(number.parts().0, number.parts().1),
            Value::Timestamp(time) => Self::Timestamp(time.as_nanos()),
            Value::Date(days) => Self::Date(days),
            Value::Text(text) => Self::Text(text),
            Value::Binary(bytes) => Self::Binary(bytes),
            Value::Array(values) => Self::Array(Tuple(values.into())),
            Value::Struct(values) => Self::Struct(Tuple(values.into())),
            _ => Self::Null,
        }
    }
}

impl From<Stored> for Value {
    fn from(stored: Stored) -> Self {
        match stored {
            Stored::Null => Self::Null,
            Stored::Bool(flag) => Self::Bool(flag),
            Stored::Int(whole) => Self::Int(whole),
            Stored::Float(x) => Self::Float(x),
            Stored::Decimal(units, scale) => WideDecimal::new(units, scale).into(),
            Stored::Timestamp(nanos) => Timestamp::from_nanos(nanos).into(),
            Stored::Date(days) => Self::Date(days),
            Stored::Text(text) => Self::Text(text),
            Stored::Binary(bytes) => Self::Binary(bytes),
            Stored::Array(values) => Self::Array(values.0.into()),
            Stored::Struct(values) => Self::Struct(values.0.into()),
        }
    }
}

impl From<Vec<Stored>> for Tuple {
    fn from(stored: Vec<Stored>) -> Self {
        Self(stored.into_iter().map(Value::from).collect())
    }
}

impl From<Tuple> for Vec<Stored> {
    fn from(tuple: Tuple) -> Self {
        tuple.0.into_iter().map(Stored::from).collect()
    }
}

/// For `#[serde(with)]` on a value.
pub(crate) mod stored {
    use deltabus::Value;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Stored;

    pub(crate) fn serialize<S: Serializer>(value: &Value, out: S) -> Result<S::Ok, S::Error> {
        Stored::from(value.clone()).serialize(out)
    }

    pub(crate) fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<Value, D::Error> {
        Stored::deserialize(input).map(Value::from)
    }
}
