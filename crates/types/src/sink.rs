//! The traits that an output format implements.

use spilljoin_common::{Error, Result};
use spilljoin_storage::{OutputDirectory, OutputFile};

use crate::{ChunkCopy, ColumnBatch, CopiedColumn, Encoding, MemoryRequirement, StoredRowGroup};

/// An output table with known columns. The planner queries it before any file exists; [`Self::open`] starts the write.
pub trait TableSink: Send + Sync {
    /// Returns the encoding of the rows that it accepts. A row has all columns and ends with [`Encoding::end_row`].
    fn encoding(&self) -> Encoding;

    /// Returns whether it can use the native form of nested values.
    fn accepts_native_values(&self) -> bool {
        false
    }

    /// Returns whether [`Self::can_copy`] may be true.
    fn copies_chunks(&self) -> bool {
        false
    }

    /// Returns whether a writer can take `column` from `source` without decoding it.
    fn can_copy(&self, _source: &dyn StoredRowGroup, _column: CopiedColumn) -> bool {
        false
    }

    /// Returns the memory that it needs for batches of `batch_bytes`. The caller reserves it.
    fn get_memory_requirement(&self, batch_bytes: usize) -> MemoryRequirement;

    /// Lowers [`Self::get_memory_requirement`] by shrinking buffers that only make the output more efficient. It is
    /// called before any writer exists, and returns false once nothing is left to shrink.
    fn shrink_buffers(&self) -> bool {
        false
    }

    /// Sets the file that receives the table. It is called once, before [`Self::create_writer`], unless the sink has
    /// no file.
    fn open(&self, _file: OutputFile) {}

    /// Replaces [`Self::open`] for a sink of part files, which will have at most `thread_count` writers at a time.
    fn open_directory(&self, _directory: OutputDirectory, _thread_count: usize) {}

    /// Creates a writer for one thread. If `is_ordered`, rows are output in the order in which all writers
    /// write them; otherwise a writer may buffer rows until it is closed.
    fn create_writer(&self, is_ordered: bool) -> Result<Box<dyn SinkWriter + '_>>;

    /// Completes the output, after every writer is closed. Nothing, not even a header, is written before the first rows
    /// or this call.
    fn finish(&self) -> Result<()>;
}

/// Blocks until the rows of all earlier morsels are written. It returns at once if they are, or if order is irrelevant.
pub type WaitFn<'a> = &'a dyn Fn() -> Result<()>;

/// The [`WaitFn`] for rows that have no predecessors left.
pub const NO_WAIT: WaitFn<'static> = &|| Ok(());

/// The per-thread state of a [`TableSink`]. It does the order-independent work on a batch, such as formatting and
/// compression, before it calls `wait`.
pub trait SinkWriter: Send {
    /// Encodes a batch of complete `rows`, and writes it now or by [`Self::end_morsel`], after calling `wait`.
    fn push_rows(&mut self, rows: &[u8], wait: WaitFn<'_>) -> Result<()>;

    /// Like [`Self::push_rows`] for a `batch` with a vector for each column. Returns false if the writer takes only rows.
    fn try_push_columns(&mut self, _batch: &ColumnBatch<'_>, _wait: WaitFn<'_>) -> Result<bool> {
        Ok(false)
    }

    /// Calls `wait` and writes the rest of the current morsel, if an ordered writer still holds any of it.
    fn end_morsel(&mut self, _wait: WaitFn<'_>) -> Result<()> {
        Ok(())
    }

    /// Starts a row group with the columns of `copy`. Until [`Self::end_copy`], the writer receives one row for each row
    /// of its source, and ignores their values in those columns. Earlier rows must have been followed by
    /// [`Self::end_morsel`].
    fn begin_copy(&mut self, _copy: ChunkCopy<'_>) -> Result<()> {
        Err(Error::internal("a sink that cannot copy chunks was given some"))
    }

    /// Writes the row group that [`Self::begin_copy`] started.
    fn end_copy(&mut self) -> Result<()> {
        Ok(())
    }

    /// Writes any buffered rows.
    fn close(&mut self) -> Result<()> {
        Ok(())
    }
}
