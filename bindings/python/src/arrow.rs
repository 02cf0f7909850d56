//! The Arrow C stream interface.

use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_array::{RecordBatch, RecordBatchIterator};
use arrow_schema::{ArrowError, SchemaRef};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

/// Wraps `batches` in a capsule, whose consumer may ask for batches on any thread, without the GIL.
pub(crate) fn stream(
    py: Python<'_>,
    schema: SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch, impl ToString>> + Send + 'static,
) -> PyResult<Bound<'_, PyCapsule>> {
    // The message goes on as a C string.
    let batches = batches.map(|batch| {
        batch.map_err(|error| ArrowError::ComputeError(error.to_string().replace('\0', " ")))
    });
    PyCapsule::new_with_value(
        py,
        FFI_ArrowArrayStream::new(Box::new(RecordBatchIterator::new(batches, schema))),
        c"arrow_array_stream",
    )
}

/// The deltas of some whole blocks, for Polars, pandas, DuckDB or whatever else takes Arrow.
#[pyclass(module = "deltabus", frozen)]
pub(crate) struct Batch(pub(crate) RecordBatch);

#[pymethods]
impl Batch {
    fn __len__(&self) -> usize {
        self.0.num_rows()
    }

    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        // The interface leaves it to the producer whether to heed this.
        drop(requested_schema);
        stream(py, self.0.schema(), [Ok::<_, String>(self.0.clone())].into_iter())
    }
}
