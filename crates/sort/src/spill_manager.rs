//! The owner of spill files and of their block size and compression.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};
use spilljoin_common::{KIB, MIB, Result};
use spilljoin_storage::{RuntimeEnv, TempFile, get_descriptor_limit};

use spilljoin_storage::{BLOCK_ARCHIVE_BYTES, BLOCK_HEADER_BYTES};

/// Spill files use at most the process's descriptor limit divided by this.
const DESCRIPTOR_LIMIT_DIVISOR: u64 = 6;
const MIN_BLOCK_BYTES: usize = 16;
/// An upper bound on the size of a zstd decompression context.
const DECOMPRESSOR_BYTES: usize = 128 * KIB;

/// The lock that grants exclusive append access to one spill file.
pub(crate) type SpillFileLock<'a> = MutexGuard<'a, Option<Arc<TempFile>>>;

/// When and how spill blocks are compressed.
#[derive(Clone, Copy, Debug)]
pub struct CompressionPolicy {
    /// The zstd level.
    pub level: i32,
    /// Blocks are not compressed until this many bytes have been spilled.
    pub after_bytes: u64,
}

/// The spill files and spill settings of one job.
#[derive(Debug)]
pub struct SpillManager {
    pub(crate) env: RuntimeEnv,
    pub(crate) block_bytes: usize,
    /// The maximum number of runs in one merge, even if memory allows more.
    pub(crate) fan_in: usize,
    compression: CompressionPolicy,
    /// A writer locks one file for the duration of a run, so that each run is one contiguous extent.
    files: Vec<Mutex<Option<Arc<TempFile>>>>,
    next_file: AtomicUsize,
}

impl SpillManager {
    /// Creates a manager for runs with blocks of `block_bytes`, of which up to `thread_count` are written concurrently.
    pub fn new(
        env: &RuntimeEnv,
        thread_count: usize,
        block_bytes: usize,
        fan_in: usize,
        compression: CompressionPolicy,
    ) -> Self {
        let files = (0..(get_descriptor_limit() / DESCRIPTOR_LIMIT_DIVISOR).clamp(1, thread_count as u64))
            .map(|_| Mutex::default())
            .collect();
        let (env, fan_in) = (env.clone(), fan_in.max(2));
        Self { env, block_bytes: block_bytes.max(MIN_BLOCK_BYTES), fan_in, compression, files, next_file: 0.into() }
    }

    /// Returns the memory of one [`crate::RunWriter`].
    pub fn get_writer_bytes(&self) -> usize {
        let compressor_bytes = match self.compression {
            CompressionPolicy { after_bytes: u64::MAX, .. } => 0,
            CompressionPolicy { level: ..=2, .. } => 512 * KIB,
            _ => 3 * MIB,
        };
        self.get_write_buffer_bytes() + 3 * self.get_frame_bytes() + compressor_bytes
    }

    /// Returns the memory of one [`crate::Merger`] of runs, excluding its cursors.
    pub fn get_merger_bytes(&self) -> usize {
        self.get_frame_bytes() + DECOMPRESSOR_BYTES
    }

    /// Returns the maximum size of a block on disk, including the next block's header.
    pub fn get_frame_bytes(&self) -> usize {
        self.block_bytes + BLOCK_ARCHIVE_BYTES + BLOCK_HEADER_BYTES
    }

    /// Returns the size at which buffered frames are written.
    pub(crate) fn get_write_buffer_bytes(&self) -> usize {
        4 * self.block_bytes
    }

    pub(crate) fn get_compression_level(&self) -> Option<i32> {
        (self.env.temp_space.written_bytes() >= self.compression.after_bytes).then_some(self.compression.level)
    }

    pub(crate) fn lock_file(&self) -> Result<(SpillFileLock<'_>, Arc<TempFile>)> {
        let wait_for_file = || self.files[self.next_file.fetch_add(1, Relaxed) % self.files.len()].lock();
        let mut file_lock = self.files.iter().find_map(Mutex::try_lock).unwrap_or_else(wait_for_file);
        let file = match &mut *file_lock {
            Some(file) => file.clone(),
            empty => empty.insert(Arc::new(self.env.temp_space.create_file()?)).clone(),
        };
        Ok((file_lock, file))
    }
}
