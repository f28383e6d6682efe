//! Cooperative cancellation of a job.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::{Error, ErrorKind, Result};

/// A flag that cancels a job. Clones share the flag.
#[derive(Clone, Debug, Default)]
pub struct CancellationToken {
    is_cancelled: Arc<AtomicBool>,
    parent: Option<Arc<CancellationToken>>,
}

impl CancellationToken {
    /// Returns a token that is cancelled whenever `self` is. Cancelling the child does not cancel `self`.
    pub fn create_child(&self) -> Self {
        Self { is_cancelled: Arc::default(), parent: Some(Arc::new(self.clone())) }
    }

    /// Sets the flag. Each thread stops at its next call to [`Self::check`].
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }

    /// Returns an [`ErrorKind::Stopped`] error if this token or an ancestor is cancelled.
    pub fn check(&self) -> Result<()> {
        if self.is_cancelled.load(Relaxed) {
            return Err(Error::new(ErrorKind::Stopped, "the job was cancelled"));
        }
        self.parent.as_deref().map_or(Ok(()), Self::check)
    }
}
