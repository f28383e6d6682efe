//! The native part of the Python package.

mod arrow_input;
mod c_stream;
mod cluster;
mod errors;
mod producer_threads;
mod request;
mod resident_code;
mod stream;
mod worker;

use std::ffi::OsString;

use pyo3::prelude::*;

use crate::request::JoinRequest;
use crate::worker::Worker;

/// Runs a join into its output, and returns its statistics as JSON.
#[pyfunction]
fn run_join(py: Python<'_>, request: &JoinRequest) -> PyResult<String> {
    let (join, output, settings, monitor) = request.create_job();
    Ok(Worker::start(monitor, move || join.run(&output, &settings))?.wait(py)?.to_json())
}

/// Returns the plan of a join as text.
#[pyfunction]
fn explain_join(py: Python<'_>, request: &JoinRequest) -> PyResult<String> {
    let (join, output, settings, monitor) = request.create_job();
    Worker::start(monitor, move || join.explain_with_output(&output, &settings))?.wait(py)
}

/// Runs the command line, and returns its exit status.
#[pyfunction]
fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    resident_code::release_resident_code();
    py.detach(|| spilljoin_command::main(arguments))
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(run_join, module)?)?;
    module.add_function(wrap_pyfunction!(explain_join, module)?)?;
    module.add_function(wrap_pyfunction!(run_command, module)?)?;
    module.add_function(wrap_pyfunction!(cluster::parse_size, module)?)?;
    module.add_function(wrap_pyfunction!(cluster::merge_metrics, module)?)?;
    module.add_function(wrap_pyfunction!(producer_threads::stop_producers, module)?)?;
    module.add_class::<JoinRequest>()?;
    module.add_class::<arrow_input::ImportedStream>()?;
    module.add_class::<cluster::ClusterJoin>()?;
    module.add_class::<stream::JoinStream>()
}
