//! Counts the outputs that would outlive the process unless they are dropped: staging directories and pending uploads.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static PENDING_COUNT: AtomicUsize = AtomicUsize::new(0);

/// A field of such an output.
#[derive(Debug)]
pub struct PendingCleanup(());

impl PendingCleanup {
    /// Counts an output until the result is dropped.
    pub fn register() -> Self {
        PENDING_COUNT.fetch_add(1, Relaxed);
        Self(())
    }

    /// Returns whether this process has any such output.
    pub fn is_any_pending() -> bool {
        PENDING_COUNT.load(Relaxed) > 0
    }
}

impl Drop for PendingCleanup {
    fn drop(&mut self) {
        PENDING_COUNT.fetch_sub(1, Relaxed);
    }
}
