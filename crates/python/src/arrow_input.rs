//! Imports a Python object's Arrow stream as an input.

use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use spilljoin::ArrowInput;

use crate::c_stream::{CStreamReader, take_stream};
use crate::errors::to_python_error;

/// An imported stream, which one join can read.
#[pyclass(frozen)]
pub(crate) struct ImportedStream(pub ArrowInput);

#[pymethods]
impl ImportedStream {
    /// Takes the stream out of `capsule`, the result of `__arrow_c_stream__`. `name` is for messages.
    #[new]
    fn new(py: Python<'_>, capsule: &Bound<'_, PyCapsule>, name: &str, row_count: Option<u64>) -> PyResult<Self> {
        let stream = take_stream(capsule)?;
        // The producer may compute its schema on threads that need the GIL.
        let reader = py.detach(|| CStreamReader::new(stream)).map_err(|error| to_python_error(error.in_file(name)))?;
        let mut input = ArrowInput::new(reader);
        input.row_count = row_count;
        Ok(Self(input))
    }
}
