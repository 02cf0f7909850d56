use deltabus::{Field, Type};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::rows::{RowIterator, Rows};

/// What a table stream yields: `__change_type`, `__commit_version`, `__commit_timestamp` and the table's
/// columns. `Writer.consume` moves the stream past them.
#[pyclass(module = "deltabus", frozen)]
pub(crate) struct Changes {
    pub(crate) changes: deltabus::Changes,
    /// The changes, as rows.
    #[pyo3(get)]
    rows: Rows,
}

impl Changes {
    pub(crate) fn new(changes: deltabus::Changes) -> Self {
        let own = [
            ("__change_type", Type::Text),
            ("__commit_version", Type::Int(8)),
            ("__commit_timestamp", Type::Timestamp),
        ];
        let fields: Vec<_> = own
            .map(|(name, kind)| Field::new(name, kind))
            .into_iter()
            .chain(changes.table().schema().fields().iter().cloned())
            .collect();
        let rows = changes.records().map(|change| {
            [change.change_type().as_str().into(), change.block().into(), change.time().into()]
                .into_iter()
                .chain(change.row().values())
                .collect()
        });
        Self { rows: Rows::new(&fields, rows.collect()), changes }
    }
}

#[pymethods]
impl Changes {
    fn __len__(&self) -> usize {
        self.rows.__len__()
    }

    fn __iter__(&self) -> RowIterator {
        self.rows.__iter__()
    }

    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        self.rows.__arrow_c_stream__(py, requested_schema)
    }
}
