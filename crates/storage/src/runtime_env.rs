//! The resources that all threads of one job share.

use std::sync::Arc;

use crate::{FileSystem, LocalFileSystem, TempSpace};
use spilljoin_common::{CancellationToken, FaultInjector, MemoryPool, get_core_count};

/// One input row may take at most the memory limit divided by this.
const ROW_LIMIT_DIVISOR: usize = 16;

/// The memory pool, storage and cancellation token of one job. Clones share them.
#[derive(Clone, Debug)]
pub struct RuntimeEnv {
    /// The memory that the job may use.
    pub memory_pool: MemoryPool,
    /// The maximum size of one input row.
    pub max_row_bytes: usize,
    /// The maximum number of worker threads.
    pub thread_count: usize,
    /// The file system of inputs and outputs.
    pub file_system: Arc<dyn FileSystem>,
    /// The local directory for spill files.
    pub temp_space: TempSpace,
    /// Set when a thread fails or the user interrupts the job.
    pub cancellation: CancellationToken,
    /// The faults that a test injects.
    pub faults: FaultInjector,
}

impl RuntimeEnv {
    /// Creates an environment on the local file system, with a pool of `memory_bytes`.
    pub fn new(
        memory_bytes: usize,
        thread_count: usize,
        temp_space: TempSpace,
        cancellation: CancellationToken,
        faults: FaultInjector,
    ) -> Self {
        Self {
            memory_pool: MemoryPool::new(memory_bytes, faults.clone()),
            max_row_bytes: memory_bytes / ROW_LIMIT_DIVISOR,
            thread_count,
            file_system: Arc::new(LocalFileSystem),
            temp_space,
            cancellation,
            faults,
        }
    }

    /// Creates an environment with a pool of `memory_bytes`, one thread per core and the system's temporary directory.
    pub fn with_memory(memory_bytes: usize) -> Self {
        let temp_space = TempSpace::new(std::env::temp_dir(), None, FaultInjector::default());
        Self::new(memory_bytes, get_core_count(), temp_space, CancellationToken::default(), FaultInjector::default())
    }
}
