//! The state that all scans of one text table share.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::{RejectedRowHandler, ScanPosition, SkippedRows};

use crate::TextSource;

/// One file of a text table.
#[derive(Clone, Debug)]
pub struct TextFile {
    /// The file's decoded text.
    pub source: TextSource,
    /// The text offset and the 1-based line number of the first row.
    pub start: ScanPosition,
    /// Typical length of a long row in bytes, or 0 if unknown. It sizes the search for a row start.
    pub long_row_bytes: usize,
}

/// The files, syntax and skipped-row log of one table.
pub(super) struct TableState<S> {
    pub files: Vec<TextFile>,
    pub syntax: S,
    pub rejects: Option<RejectedRowHandler>,
    pub skip_log: Mutex<SkipLog>,
    pub env: RuntimeEnv,
}

/// Records skipped rows, so that overlapping scans count each one once.
#[derive(Default)]
pub(super) struct SkipLog {
    pub skipped_rows: SkippedRows,
    /// For each file, the offset before which skipped rows have been counted and sent to the rejected-row handler.
    pub counted_until: Vec<u64>,
    /// Indexes of the files in which a scan has skipped a repeated header.
    pub repeated_header_files: BTreeSet<usize>,
    /// Indexes of the files in which a scan has skipped a row of only delimiters.
    pub separator_row_files: BTreeSet<usize>,
}
