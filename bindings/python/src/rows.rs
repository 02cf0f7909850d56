use std::sync::Arc;

use deltabus::{Field, Type, Value};
use deltabus_format::RowBatcher;
use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};

use crate::arrow::stream;
use crate::values::from_row;

/// The rows of a table or of a query: a sequence of dicts, and an Arrow stream that can be read again.
#[pyclass(module = "deltabus", frozen, sequence)]
#[derive(Clone)]
pub(crate) struct Rows {
    fields: Arc<[Field]>,
    rows: Arc<[Vec<Value>]>,
}

impl Rows {
    pub(crate) fn new(fields: &[Field], rows: Vec<Vec<Value>>) -> Self {
        Self { fields: fields.into(), rows: rows.into() }
    }

    /// A decimal that carries its own point gets the places that its values need, if the usual 18 will not do.
    fn arrow_field(&self, index: usize) -> Field {
        let numbers = || {
            self.rows.iter().filter_map(|row| {
                if let Value::Decimal(number) = row.get(index)? { Some(*number) } else { None }
            })
        };
        match &self.fields[index] {
            field
                if *field.kind() == Type::Numeric
                    && numbers().any(|number| number.to_fixed(38, 18).is_none()) =>
            {
                Field::new(
                    field.name(),
                    Type::WideDecimal {
                        precision: 38,
                        scale: numbers().map(|number| number.parts().1).max().unwrap_or(0) as u8,
                    },
                )
            }
            field => field.clone(),
        }
    }
}

#[pyclass(module = "deltabus")]
pub(crate) struct RowIterator(Rows, usize);

#[pymethods]
impl RowIterator {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__<'py>(&mut self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyDict>>> {
        self.1 += 1;
        self.0.rows.get(self.1 - 1).map(|row| from_row(py, &self.0.fields, row)).transpose()
    }
}

#[pymethods]
impl Rows {
    /// The names of the columns.
    #[getter]
    fn columns(&self) -> Vec<&str> {
        self.fields.iter().filter(|field| !field.is_padding()).map(Field::name).collect()
    }

    pub(crate) fn __len__(&self) -> usize {
        self.rows.len()
    }

    fn __getitem__<'py>(&self, py: Python<'py>, index: isize) -> PyResult<Bound<'py, PyDict>> {
        let row = if index < 0 {
            self.rows.len().checked_add_signed(index)
        } else {
            Some(index as usize)
        }
        .and_then(|index| self.rows.get(index));
        from_row(
            py,
            &self.fields,
            row.ok_or_else(|| PyIndexError::new_err("there is no such row"))?,
        )
    }

    pub(crate) fn __iter__(&self) -> RowIterator {
        RowIterator(self.clone(), 0)
    }

    fn __repr__(&self) -> String {
        format!("<deltabus.Rows: {} of {}>", self.rows.len(), self.columns().join(", "))
    }

    #[pyo3(signature = (requested_schema = None))]
    pub(crate) fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        drop(requested_schema);
        let fields: Vec<_> = (0..self.fields.len()).map(|index| self.arrow_field(index)).collect();
        let mut batcher = RowBatcher::new(&fields);
        let rows = Arc::clone(&self.rows);
        let mut next = 0;
        let schema = Arc::clone(batcher.schema());
        let mut fill = move || {
            let first = next;
            while next < rows.len() && !batcher.is_full() {
                next += 1;
                batcher.push_values(&rows[next - 1]).inspect_err(|_| next = rows.len())?;
            }
            (next > first).then(|| batcher.take()).transpose()
        };
        stream(py, schema, std::iter::from_fn(move || fill().transpose()))
    }
}
