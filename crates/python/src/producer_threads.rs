//! Ends the calls to Arrow producers that are still running when the interpreter exits.
//!
//! A cancelled job does not wait long for its producer. If that thread asked for the GIL during finalization, Python
//! would unwind it through pyarrow's frames, which aborts the process.
#![allow(unsafe_code, reason = "PyO3 has no safe way to raise an exception in another thread")]

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pyo3::ffi::{PyExc_SystemExit, PyThreadState_SetAsyncExc};
use pyo3::prelude::*;

const EXIT_TIMEOUT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

static THREAD_IDS: Mutex<Vec<usize>> = Mutex::new(Vec::new());

/// Marks a thread as one that calls a producer, until it is dropped.
pub(crate) struct ProducerRegistration(usize);

impl ProducerRegistration {
    pub fn for_current_thread() -> Self {
        // SAFETY: `pthread_self` has no preconditions. Python identifies a thread by its result.
        let thread_id = unsafe { libc::pthread_self() } as usize;
        THREAD_IDS.lock().push(thread_id);
        Self(thread_id)
    }
}

impl Drop for ProducerRegistration {
    fn drop(&mut self) {
        THREAD_IDS.lock().retain(|thread_id| *thread_id != self.0);
    }
}

/// Raises `SystemExit` in each registered thread, and waits up to [`EXIT_TIMEOUT`] for them to release their streams.
#[pyfunction]
pub(crate) fn stop_producers(py: Python<'_>) {
    for thread_id in THREAD_IDS.lock().iter() {
        // SAFETY: this thread holds the GIL, and the function ignores a thread that has no Python state.
        unsafe { PyThreadState_SetAsyncExc(*thread_id as _, PyExc_SystemExit) };
    }
    let deadline = Instant::now() + EXIT_TIMEOUT;
    py.detach(|| {
        while !THREAD_IDS.lock().is_empty() && Instant::now() < deadline {
            std::thread::sleep(POLL_INTERVAL);
        }
    });
}
