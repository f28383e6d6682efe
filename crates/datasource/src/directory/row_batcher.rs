//! Concatenates the small blocks of a partition into batches for its writer.

use spilljoin_common::{KIB, Result};
use spilljoin_types::{NO_WAIT, SinkWriter};

/// The size at which a batch is written.
const BATCH_BYTES: usize = 64 * KIB;
/// The maximum size of a block or a spilled chunk, and of a row that needs no reservation of its own.
pub(super) const MAX_CHUNK_BYTES: usize = 64 * KIB;

pub(super) struct RowBatcher {
    batch: Vec<u8>,
}

impl RowBatcher {
    /// Its memory, excluding that for a row over [`MAX_CHUNK_BYTES`].
    pub const BYTES: usize = BATCH_BYTES + 2 * MAX_CHUNK_BYTES;

    /// Creates a batcher with `large_row_bytes` of further capacity, which the caller has reserved.
    pub fn new(large_row_bytes: usize) -> Self {
        Self { batch: Vec::with_capacity(Self::BYTES + large_row_bytes) }
    }

    /// Appends `bytes`, which end within a row.
    pub fn push_fragment(&mut self, bytes: &[u8]) {
        self.batch.extend_from_slice(bytes);
    }

    /// Appends `bytes`, which end with a whole row, and passes a full batch to `writer`.
    pub fn push_rows(&mut self, bytes: &[u8], writer: &mut dyn SinkWriter) -> Result<()> {
        self.push_fragment(bytes);
        if self.batch.len() >= BATCH_BYTES { self.flush(writer) } else { Ok(()) }
    }

    pub fn flush(&mut self, writer: &mut dyn SinkWriter) -> Result<()> {
        writer.push_rows(&self.batch, NO_WAIT)?;
        self.batch.clear();
        Ok(())
    }
}
