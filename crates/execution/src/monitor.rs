//! Progress reporting and cancellation of a job from another thread.

use std::sync::Arc;

use parking_lot::Mutex;
use spilljoin_common::CancellationToken;

/// A handle on a running job. Clones share it. Pass one in the settings, and keep another to read or stop the job.
#[derive(Clone, Debug, Default)]
pub struct Monitor(Arc<Mutex<MonitorState>>);

#[derive(Debug, Default)]
struct MonitorState {
    progress: Progress,
    cancellation: CancellationToken,
    warning_handler: Option<fn(&str)>,
}

/// The progress of the current stage.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    /// The name of the stage.
    pub stage: String,
    /// The bytes processed so far.
    pub done: u64,
    /// The total bytes, if they are known.
    pub total: Option<u64>,
}

impl Monitor {
    /// Returns the job's current progress.
    pub fn progress(&self) -> Progress {
        self.0.lock().progress.clone()
    }

    /// Makes every job that uses this monitor, now or later, fail soon with
    /// [`ErrorKind::Stopped`](spilljoin_common::ErrorKind::Stopped), leaving no output.
    pub fn stop(&self) {
        self.0.lock().cancellation.cancel();
    }

    /// Has `handler` called with each warning that is known before a job runs. The statistics list those too.
    pub fn set_warning_handler(&self, handler: fn(&str)) {
        self.0.lock().warning_handler = Some(handler);
    }

    pub(crate) fn publish_warnings(&self, warnings: &[String]) {
        let handler = self.0.lock().warning_handler;
        warnings.iter().for_each(|warning| handler.iter().for_each(|handler| handler(warning)));
    }

    /// Returns the cancellation token for a new job. A failure cancels it too, so jobs cannot share one.
    pub(crate) fn create_token(&self) -> CancellationToken {
        self.0.lock().cancellation.create_child()
    }

    pub(crate) fn begin_stage(&self, stage: &str, total: Option<u64>) {
        self.0.lock().progress = Progress { stage: stage.into(), done: 0, total };
    }

    pub(crate) fn add_progress(&self, bytes: u64) {
        self.0.lock().progress.done += bytes;
    }
}
