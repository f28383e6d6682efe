//! The traits that an input format implements.

use std::sync::Arc;

use spilljoin_common::{Error, Result};
use spilljoin_storage::InputFile;

use crate::{Column, ColumnVector, PruningPredicate, RowBatch, RowFilter, RowId, ScanPosition, StoredRowGroup};

/// An open input table: one or more files with a known schema.
pub trait TableProvider: Send + Sync {
    /// Returns the unified columns of all files.
    fn columns(&self) -> &[Column];

    /// Returns the files, in path order.
    fn files(&self) -> &[DataFile];

    /// Passes a sample of a few thousand rows to `visit`, and returns the table's estimated row count, or `None` for a
    /// pipe. The rows are spread over the table, or taken from its start if it cannot seek.
    ///
    /// Sampling is fast, consumes no input, and ignores bad rows. Batches are in table order, but their line numbers
    /// may be wrong.
    fn sample(&self, request: &ScanRequest, visit: &mut dyn FnMut(&RowBatch<'_>)) -> Result<Option<u64>>;

    /// Returns the memory that a scan needs. The caller reserves it; the scan itself reserves only for unpredictable
    /// needs, such as an oversized row.
    fn get_memory_requirement(&self, request: &ScanRequest) -> MemoryRequirement;

    /// Starts a scan. A pipe can be scanned only once.
    fn scan(&self, request: &ScanRequest) -> Result<Box<dyn TableScan>>;

    /// Returns whether a scan can use [`ScanRequest::pruning_predicate`].
    fn has_statistics(&self) -> bool {
        false
    }

    /// Returns whether its readers may return vectors.
    fn is_columnar(&self) -> bool {
        false
    }

    /// Returns the counts of rows that the first complete scan of each file skipped.
    fn get_skipped_rows(&self) -> SkippedRows {
        SkippedRows::default()
    }

    /// Returns informational messages about how the input was read, such as a detected separator.
    fn list_notes(&self) -> Vec<String> {
        Vec::new()
    }

    /// Returns messages about data that may be lost or misread, such as a column that a file lacks. Scans can add to
    /// them. Bad rows are counted by [`Self::get_skipped_rows`] instead.
    fn list_warnings(&self) -> Vec<String> {
        Vec::new()
    }
}

/// One file of a table.
#[derive(Clone, Debug)]
pub struct DataFile {
    /// The file, for its name, size and identity.
    pub file: InputFile,
    /// Whether it is uncompressed text in a regular file. Every batch then has a [`ScanPosition`] with a byte offset.
    pub is_seekable: bool,
    /// Whether messages give line numbers instead of row numbers.
    pub has_lines: bool,
}

impl DataFile {
    /// Adds this file's name and the line or row number of `row_id` to `error`.
    pub fn add_error_location(&self, error: Error, row_id: RowId) -> Error {
        let error = error.in_file(self.file.name());
        if self.has_lines { error.at_line(row_id.line()) } else { error.at_row(row_id.line()) }
    }
}

/// The parameters of a scan.
#[derive(Clone)]
pub struct ScanRequest {
    /// For each column, whether it is read. A format may omit the others.
    pub required_columns: Vec<bool>,
    /// The target size of a batch. Any value from 1 is valid.
    /// [`OversizedRowGate`](crate::OversizedRowGate) describes the batches that are far larger.
    pub batch_bytes: usize,
    /// The number of readers that share the scan.
    pub reader_count: usize,
    /// Restricts the scan to the file at this index, from its start or from a position. Hundreds of such scans may be
    /// open at once, so they hold no descriptor.
    pub single_file: Option<(usize, Option<ScanPosition>)>,
    /// Lets the scan skip sections of the table.
    pub pruning_predicate: Option<Arc<dyn PruningPredicate>>,
    /// For each file, whether `pruning_predicate` rejects its partition values. Empty if that is unknown.
    pub is_file_pruned: Arc<[bool]>,
    /// Whether nested values should carry their native form.
    pub keeps_native_values: bool,
    /// Whether a row group should be one morsel, unless there are fewer row groups than readers.
    pub prefers_whole_row_groups: bool,
}

impl ScanRequest {
    /// Returns the request of one reader for all rows of the `required_columns`.
    pub fn new(required_columns: Vec<bool>, batch_bytes: usize) -> Self {
        Self {
            required_columns,
            batch_bytes,
            reader_count: 1,
            single_file: None,
            pruning_predicate: None,
            is_file_pruned: Arc::default(),
            keeps_native_values: false,
            prefers_whole_row_groups: false,
        }
    }
}

/// The memory that a scan or a sink needs.
#[derive(Clone, Copy, Debug, Default)]
pub struct MemoryRequirement {
    /// Needed once.
    pub shared_bytes: usize,
    /// Needed for each reader or writer.
    pub per_thread_bytes: usize,
}

impl MemoryRequirement {
    /// Returns the total for `thread_count` readers or writers.
    pub fn get_total_bytes(self, thread_count: usize) -> usize {
        self.shared_bytes + self.per_thread_bytes * thread_count
    }
}

/// Counts of input rows that were skipped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SkippedRows {
    /// Blank lines and rows of only separators.
    pub empty_count: u64,
    /// Rows dropped under `--bad-rows skip`.
    pub bad_count: u64,
}

/// One scan of a table, shared by its readers.
pub trait TableScan: Send + Sync {
    /// Creates a reader for one thread. Readers take morsels from the scan, in order, until none is left.
    fn create_reader(&self) -> Result<Box<dyn BatchReader>>;
}

/// A batch whose rows are either in row-major order or in vectors.
pub struct ScanBatch<'a> {
    /// It gives the batch's file and morsel, even if the rows are in `vectors`.
    pub rows: RowBatch<'a>,
    /// One for each table column, or none. Together their values have at most half of
    /// [`MAX_VECTOR_ROW_BYTES`](crate::MAX_VECTOR_ROW_BYTES) in a row.
    pub vectors: Vec<ColumnVector<'a>>,
    /// The number of rows in `vectors`.
    pub vector_row_count: usize,
}

impl<'a> From<RowBatch<'a>> for ScanBatch<'a> {
    fn from(rows: RowBatch<'a>) -> Self {
        Self { rows, vectors: Vec::new(), vector_row_count: 0 }
    }
}

/// The per-thread state of a [`TableScan`]. It waits only for readers of earlier morsels, and cancellation ends the
/// wait.
pub trait BatchReader: Send {
    /// Returns the next batch, or `None` at the end. Of several data errors, the first in table order is reported: a
    /// reader at a later position fails with that error or with a cancellation.
    fn next_batch(&mut self) -> Result<Option<RowBatch<'_>>>;

    /// Like [`Self::next_batch`], but may omit the rows that `filter` rejects, and may return vectors if the caller
    /// `accepts_vectors`. A reader uses one filter, or none, for a whole morsel.
    fn next_scan_batch(
        &mut self,
        _filter: Option<&mut dyn RowFilter>,
        _accepts_vectors: bool,
    ) -> Result<Option<ScanBatch<'_>>> {
        Ok(self.next_batch()?.map(ScanBatch::from))
    }

    /// Returns the encoded columns of the next morsel, if it is a whole row group of at least `min_row_count` rows and
    /// `check` selects them all. It is called between morsels, and consumes no rows.
    fn peek_row_group(
        &mut self,
        _min_row_count: u64,
        _check: &mut dyn RowFilter,
    ) -> Result<Option<Box<dyn StoredRowGroup>>> {
        Ok(None)
    }

    /// Omits each column that `is_skipped` from the batches of the row group that was just peeked.
    fn skip_columns(&mut self, _is_skipped: Vec<bool>) {}
}
