use deltabus::{Dynamic, EventStream, Field, OpenBlock, Order, Row, Schema, Value};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::failure::{Failure, Result};
use crate::transaction::SharedTransaction;
use crate::values::{from_row, to_field, to_row};

#[derive(Clone, Copy)]
pub(crate) enum Handle {
    Table(deltabus::Table<Dynamic>),
    Events(EventStream<Dynamic>),
}

/// A writer's table or event stream. A row is a mapping, which may leave out the columns that can be null.
#[pyclass(module = "deltabus", frozen)]
pub(crate) struct Table {
    writer: SharedTransaction,
    handle: Handle,
    schema: Schema,
    has_orders: bool,
}

type Write = fn(&mut OpenBlock<'_>, deltabus::Table<Dynamic>, &[Value]) -> deltabus::Result<()>;

impl Table {
    pub(crate) fn new(writer: SharedTransaction, handle: Handle, schema: Schema) -> Self {
        Self { writer, handle, has_orders: schema.fields().starts_with(&Order::fields()), schema }
    }

    fn table(&self) -> Result<deltabus::Table<Dynamic>> {
        match self.handle {
            Handle::Table(table) => Ok(table),
            Handle::Events(_) => Err(Failure::new("an event stream takes only insert")),
        }
    }

    /// The writer gives an order its priority.
    fn row(&self, row: &Bound<'_, PyAny>) -> PyResult<Vec<Value>> {
        to_row(self.schema.fields(), row, |field| self.has_orders && field.name() == "priority")
    }

    fn key(&self, key: &Bound<'_, PyTuple>) -> PyResult<Vec<Value>> {
        let fields: Vec<_> = self.schema.fields().iter().filter(|field| field.is_key()).collect();
        if fields.is_empty() || fields.len() != key.len() {
            let names = fields.iter().copied().map(Field::name).collect::<Vec<_>>().join(", ");
            return Err(PyValueError::new_err(if fields.is_empty() {
                "the table has no key".into()
            } else {
                format!("give a value for each of {names}")
            }));
        }
        fields.into_iter().zip(key).map(|(field, value)| to_field(field, &value)).collect()
    }

    fn write(&self, row: &Bound<'_, PyAny>, write: Write) -> Result<()> {
        let values = self.row(row);
        self.writer.change(row.py(), |transaction| {
            Ok(write(&mut transaction.block(), self.table()?, &values?)?)
        })
    }
}

#[pymethods]
impl Table {
    /// Adds a row, whose key must be new, or an event.
    fn insert(&self, row: &Bound<'_, PyAny>) -> Result<()> {
        let Handle::Events(stream) = self.handle else {
            return self.write(row, |block, table, row| block.insert(table, row));
        };
        let event = self.row(row);
        self.writer.change(row.py(), |transaction| Ok(transaction.block().emit(stream, &event?)?))
    }

    /// Replaces the row with this one's key, which must be there.
    fn update(&self, row: &Bound<'_, PyAny>) -> Result<()> {
        self.write(row, |block, table, row| block.update(table, row))
    }

    /// Adds a row, or replaces the one with the same key.
    fn upsert(&self, row: &Bound<'_, PyAny>) -> Result<()> {
        self.write(row, |block, table, row| block.upsert(table, row))
    }

    /// Deletes the row with this key, and tells whether there was one.
    #[pyo3(signature = (*key))]
    fn delete(&self, key: &Bound<'_, PyTuple>) -> Result<bool> {
        let values = self.key(key);
        self.writer.change(key.py(), |transaction| {
            Ok(transaction.block().delete(self.table()?, &values?)?.is_some())
        })
    }

    /// Deletes every row.
    fn truncate(&self, py: Python<'_>) -> Result<()> {
        self.writer.change(py, |transaction| Ok(transaction.block().truncate(self.table()?)?))
    }

    /// The row with this key, as the open block has it.
    #[pyo3(signature = (*key))]
    fn get<'py>(&self, key: &Bound<'py, PyTuple>) -> Result<Option<Bound<'py, PyDict>>> {
        let table = self.table()?;
        let values = self.key(key)?;
        let row = self
            .writer
            .read(|transaction| Ok(transaction.rows(table).get(&values).map(|row| row.values())))?;
        Ok(row.map(|row| from_row(key.py(), self.schema.fields(), &row)).transpose()?)
    }
}
