//! Fault injection, which lets tests exercise every error path.

use std::io;
use std::sync::Arc;

/// An operation into which a fault can be injected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant is the name of its operation")]
pub enum Operation {
    Open,
    Read,
    Write,
    Sync,
    Rename,
    Reserve,
    /// Corruption instead of an error: one bit is flipped in the data read from a temporary file.
    FlipBit,
}

/// Decides which operations fail. By default none does.
#[derive(Clone, Default)]
pub struct FaultInjector(Option<Arc<dyn Fn(Operation) -> bool + Send + Sync>>);

impl FaultInjector {
    /// Creates an injector that fails each operation for which `predicate` returns true.
    pub fn fail_when(predicate: impl Fn(Operation) -> bool + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(predicate)))
    }

    /// Returns whether `operation` must fail now.
    pub fn should_fail(&self, operation: Operation) -> bool {
        self.0.as_ref().is_some_and(|predicate| predicate(operation))
    }

    /// Runs `action`, or returns the injected error for `operation`.
    pub fn run_operation<T>(&self, operation: Operation, action: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        match (self.should_fail(operation), operation) {
            (false, _) => action(),
            (true, Operation::Write) => Err(rustix::io::Errno::NOSPC.into()),
            (true, _) => Err(rustix::io::Errno::IO.into()),
        }
    }
}

impl std::fmt::Debug for FaultInjector {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("FaultInjector").field(&self.0.is_some()).finish()
    }
}
