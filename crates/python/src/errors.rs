//! Converts the engine's errors to the package's exceptions.

use pyo3::prelude::*;
use spilljoin::{Error, ErrorKind};

/// Returns the exception for `error`, with the command line's message.
pub(crate) fn to_python_error(error: Error) -> PyErr {
    let class = match error.kind() {
        ErrorKind::Usage => "UsageError",
        ErrorKind::Data => "DataError",
        ErrorKind::Budget => "BudgetError",
        ErrorKind::Io | ErrorKind::ClosedPipe => "FileError",
        _ => "Error",
    };
    Python::attach(|py| {
        let arguments = (error.to_string(), error.file(), error.line());
        let exception = py.import("spilljoin._errors").and_then(|module| module.call_method1(class, arguments));
        exception.map_or_else(|import_error| import_error, PyErr::from_value)
    })
}
