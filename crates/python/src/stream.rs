//! Exports a running join's rows through the Arrow C stream interface.

use std::sync::{Arc, OnceLock};
use std::thread::{self, ThreadId};

use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::ffi::FFI_ArrowSchema;
use arrow_schema::{ArrowError, SchemaRef};
use crossbeam::channel::{Receiver, RecvTimeoutError, SendTimeoutError, Sender, bounded};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use spilljoin::{Error, ErrorKind, Monitor, Result, Stats};
use spilljoin_parquet::create_arrow_sink;

use crate::errors::to_python_error;
use crate::request::JoinRequest;
use crate::worker::{SIGNAL_INTERVAL, Worker};

/// The number of queued batches at which the join blocks.
const QUEUE_LENGTH: usize = 2;

/// A join that runs as fast as its rows are read.
#[pyclass(frozen)]
pub(crate) struct JoinStream {
    state: Arc<StreamState>,
    worker: Worker<()>,
}

struct StreamState {
    schema: SchemaRef,
    /// Taken by the first reader that asks for a batch. Some libraries open a reader just for its schema.
    batches: Mutex<Option<Receiver<RecordBatch>>>,
    /// Set before the batches end.
    result: Arc<OnceLock<Result<Stats>>>,
    monitor: Monitor,
}

#[pymethods]
impl JoinStream {
    /// Starts a join, and waits until its columns are known.
    #[new]
    fn new(py: Python<'_>, request: &JoinRequest) -> PyResult<Self> {
        let (join, _, settings, monitor) = request.create_job();
        let ((schema_sender, schemas), (sender, batches)) = (bounded(1), bounded(QUEUE_LENGTH));
        let result = Arc::new(OnceLock::new());
        let worker_result = result.clone();
        let worker = Worker::start(monitor.clone(), move || {
            let run_result = join.run_into(&settings, |columns, env| {
                let (sender, stop) = (sender.clone(), env.cancellation.clone());
                let sink = create_arrow_sink(columns, QUEUE_LENGTH, env, move |batch| {
                    send_batch(&sender, batch, || stop.check())
                })?;
                let _ = schema_sender.send(sink.schema());
                Ok(Box::new(sink))
            });
            worker_result.get_or_init(|| run_result).as_ref().map(|_| ()).map_err(Error::clone)
        })?;
        let Some(schema) = worker.receive(py, &schemas)? else {
            return Err(worker
                .wait(py)
                .err()
                .unwrap_or_else(|| to_python_error(Error::internal("a join has no columns"))));
        };
        Ok(Self {
            state: Arc::new(StreamState { schema, batches: Mutex::new(Some(batches)), result, monitor }),
            worker,
        })
    }

    fn export_schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let schema =
            FFI_ArrowSchema::try_from(&*self.state.schema).map_err(|error| to_python_error(Error::internal(error)))?;
        PyCapsule::new_with_value(py, schema, c"arrow_schema")
    }

    /// Returns a reader that keeps `owner` alive.
    fn create_reader<'py>(&self, py: Python<'py>, owner: Py<PyAny>) -> PyResult<Bound<'py, PyCapsule>> {
        let reader = StreamReader {
            state: self.state.clone(),
            batches: None,
            opening_thread: thread::current().id(),
            _owner: owner,
        };
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(reader)), c"arrow_array_stream")
    }

    /// Returns the statistics as JSON, once the join has ended. If it failed, this raises its error.
    fn get_stats(&self) -> PyResult<Option<String>> {
        self.state
            .result
            .get()
            .cloned()
            .transpose()
            .map(|stats| stats.as_ref().map(Stats::to_json))
            .map_err(to_python_error)
    }

    fn close(&self, py: Python<'_>) {
        self.worker.stop(py);
    }
}

/// Sends `batch`, blocking until the queue has capacity or `check_cancellation` fails.
fn send_batch(
    sender: &Sender<RecordBatch>,
    mut batch: RecordBatch,
    check_cancellation: impl Fn() -> Result<()>,
) -> Result<()> {
    loop {
        check_cancellation()?;
        match sender.send_timeout(batch, SIGNAL_INTERVAL) {
            Ok(()) => return Ok(()),
            Err(SendTimeoutError::Timeout(unsent)) => batch = unsent,
            Err(_) => return Err(Error::new(ErrorKind::Stopped, "the stream's reader stopped before the end")),
        }
    }
}

struct StreamReader {
    state: Arc<StreamState>,
    batches: Option<Receiver<RecordBatch>>,
    /// The only thread that may ask for the GIL: another may be one that the GIL's holder waits for.
    opening_thread: ThreadId,
    _owner: Py<PyAny>,
}

impl StreamReader {
    fn receive(&mut self) -> Result<Option<RecordBatch>> {
        self.batches = self.batches.take().or_else(|| self.state.batches.lock().take());
        let Some(batches) = &self.batches else {
            return Err(Error::usage("this stream has been read already").remedy("call spilljoin.join again"));
        };
        loop {
            self.check_signals()?;
            match self.run_without_gil(|| batches.recv_timeout(SIGNAL_INTERVAL)) {
                Ok(batch) => return Ok(Some(batch)),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    let result = self.state.result.get().ok_or_else(|| Error::internal("a panic"))?;
                    return result.as_ref().map(|_| None).map_err(Error::clone);
                }
            }
        }
    }

    /// Calls `action` under the GIL, if this thread may ask for it.
    fn try_attach<T>(&self, action: impl FnOnce(Python<'_>) -> T) -> Option<T> {
        (thread::current().id() == self.opening_thread).then(|| Python::try_attach(action)).flatten()
    }

    /// A consumer may hold the GIL while it waits for a batch, and the producer of an input may need the GIL.
    fn run_without_gil<T: Send>(&self, wait: impl Fn() -> T + Sync) -> T {
        self.try_attach(|py| py.detach(&wait)).unwrap_or_else(wait)
    }

    /// An exception cannot cross the C interface, so Ctrl-C ends the stream and is then raised again.
    fn check_signals(&self) -> Result<()> {
        let check = |py: Python<'_>| {
            let Err(exception) = py.check_signals() else { return Ok(()) };
            self.state.monitor.stop();
            let message = format!("the run was stopped by {exception}");
            if exception.is_instance_of::<pyo3::exceptions::PyKeyboardInterrupt>(py) {
                let _ = py.import("_thread").and_then(|module| module.call_method0("interrupt_main"));
            }
            Err(Error::new(ErrorKind::Stopped, message))
        };
        self.try_attach(check).unwrap_or(Ok(()))
    }
}

impl Iterator for StreamReader {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.receive().map_err(|error| ArrowError::ExternalError(Box::new(error))).transpose()
    }
}

impl RecordBatchReader for StreamReader {
    fn schema(&self) -> SchemaRef {
        self.state.schema.clone()
    }
}
