//! Runs a job on a thread of its own, so that Python's thread is free to notice Ctrl-C.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use crossbeam::channel::{Receiver, RecvTimeoutError, bounded};
use pyo3::prelude::*;
use spilljoin::{Error, Monitor, Result};

use crate::errors::to_python_error;

/// The interval at which a wait checks for signals.
pub(crate) const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);
/// How long an interrupted job may take to clean up before Python stops waiting for it.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(1);
/// The stack size of the command line's main thread.
const STACK_BYTES: usize = 8 << 20;

pub(crate) struct Worker<T> {
    monitor: Monitor,
    result: Receiver<Result<T>>,
}

impl<T: Send + 'static> Worker<T> {
    /// Starts `work`, which `monitor` can stop.
    pub fn start(monitor: Monitor, work: impl FnOnce() -> Result<T> + Send + 'static) -> PyResult<Self> {
        let (sender, result) = bounded(1);
        let guarded = || catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(Error::internal("a panic")));
        std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || _ = sender.send(guarded()))?;
        Ok(Self { monitor, result })
    }

    /// Waits for the result without the GIL.
    pub fn wait(&self, py: Python<'_>) -> PyResult<T> {
        self.receive(py, &self.result)?
            .unwrap_or_else(|| Err(Error::internal("a job was lost")))
            .map_err(to_python_error)
    }

    /// Waits for a message, or returns `None` if the job ends without one. A signal handler's exception stops the job.
    pub fn receive<M: Send>(&self, py: Python<'_>, messages: &Receiver<M>) -> PyResult<Option<M>> {
        loop {
            match py.detach(|| messages.recv_timeout(SIGNAL_INTERVAL)) {
                Err(RecvTimeoutError::Timeout) => py.check_signals().inspect_err(|_| self.stop(py))?,
                received => return Ok(received.ok()),
            }
        }
    }

    /// Stops the job, and waits for its cleanup.
    pub fn stop(&self, py: Python<'_>) {
        self.monitor.stop();
        py.detach(|| _ = self.result.recv_timeout(CLEANUP_TIMEOUT));
    }
}
