//! Splits: serializable row ranges of one file, which a thread or a cluster task reads independently.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};
use spilljoin_common::Result;

use crate::{
    BatchReader, PruningPredicate, RowBatch, RowFilter, ScanBatch, ScanPosition, ScanRequest, SectionStatistics,
    TableProvider,
};

/// A subset of the rows of one file.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Split {
    /// The index of the file in [`TableProvider::files`].
    pub file_index: usize,
    /// The position of the first row; `None` for the start of the file.
    pub start: Option<ScanPosition>,
    /// The exclusive upper bound of the rows' lines; `None` for the end of the file.
    pub end_line: Option<u64>,
    /// `(remainder, modulus)`: selects the row groups whose index has that remainder. `None` selects all.
    pub row_groups: Option<(u64, u64)>,
}

impl Split {
    /// Returns the split that covers the file at `file_index`.
    pub fn for_file(file_index: usize) -> Self {
        Self { file_index, start: None, end_line: None, row_groups: None }
    }

    fn contains_morsel(&self, morsel_index: u64) -> bool {
        self.row_groups.is_none_or(|(remainder, modulus)| morsel_index % modulus == remainder)
    }

    /// Returns the number of leading rows of `batch` that are in this split.
    fn count_rows(&self, batch: &RowBatch<'_>) -> usize {
        if !self.contains_morsel(batch.morsel_index) {
            return 0;
        }
        let is_before_end = |row: &usize| self.end_line.is_none_or(|end| batch.get_row_id(*row).line() < end);
        (0..batch.row_count()).rev().find(is_before_end).map_or(0, |last_row| last_row + 1)
    }

    /// Returns whether no row after `batch` can be in this split.
    fn ends_at(&self, batch: &RowBatch<'_>) -> bool {
        let last_row = batch.row_count().checked_sub(1);
        let next_line = last_row.map_or(batch.first_line, |row| batch.get_row_id(row).line() + 1);
        self.end_line.is_some_and(|end_line| next_line >= end_line)
    }
}

/// Prunes the row groups outside `split`, and the sections that `inner` prunes.
struct SplitPredicate {
    split: Split,
    next_morsel_index: Arc<AtomicU64>,
    inner: Option<Arc<dyn PruningPredicate>>,
}

impl PruningPredicate for SplitPredicate {
    fn may_match(&self, statistics: &dyn SectionStatistics) -> bool {
        self.split.contains_morsel(self.next_morsel_index.load(Relaxed))
            && self.inner.as_ref().is_none_or(|inner| inner.may_match(statistics))
    }

    fn index_columns(&self) -> &[usize] {
        self.inner.as_ref().map_or(&[], |inner| inner.index_columns())
    }
}

/// Reads a list of splits of one table, in order, on one thread. Morsel indexes restart in each split.
pub struct SplitReader<'a> {
    table: &'a dyn TableProvider,
    request: ScanRequest,
    remaining_splits: std::vec::IntoIter<Split>,
    current: Option<(Split, Box<dyn BatchReader>)>,
    is_split_finished: bool,
    /// The morsel that the current reader takes next, and so the one that its pruning predicate is asked about.
    next_morsel_index: Arc<AtomicU64>,
}

impl<'a> SplitReader<'a> {
    /// Creates a reader of the columns in `request`.
    pub fn new(table: &'a dyn TableProvider, request: ScanRequest, splits: Vec<Split>) -> Self {
        Self {
            table,
            request,
            remaining_splits: splits.into_iter(),
            current: None,
            is_split_finished: true,
            next_morsel_index: Arc::default(),
        }
    }

    fn open_split(&self, split: Split) -> Result<(Split, Box<dyn BatchReader>)> {
        self.next_morsel_index.store(0, Relaxed);
        let next_morsel_index = self.next_morsel_index.clone();
        let predicate = SplitPredicate { split, next_morsel_index, inner: self.request.pruning_predicate.clone() };
        let request = ScanRequest {
            single_file: Some((split.file_index, split.start)),
            pruning_predicate: Some(Arc::new(predicate)),
            reader_count: 1,
            ..self.request.clone()
        };
        Ok((split, self.table.scan(&request)?.create_reader()?))
    }
}

impl BatchReader for SplitReader<'_> {
    fn next_batch(&mut self) -> Result<Option<RowBatch<'_>>> {
        Ok(self.next_scan_batch(None, false)?.map(|batch| batch.rows))
    }

    fn next_scan_batch(
        &mut self,
        filter: Option<&mut dyn RowFilter>,
        accepts_vectors: bool,
    ) -> Result<Option<ScanBatch<'_>>> {
        if std::mem::take(&mut self.is_split_finished) {
            // The old reader's buffers are freed before the new one allocates its own.
            self.current = None;
            self.current = self.remaining_splits.next().map(|split| self.open_split(split)).transpose()?;
        }
        let Some((split, reader)) = &mut self.current else { return Ok(None) };
        // The rows of a split that ends at a line must be counted.
        let is_unbounded = split.end_line.is_none();
        let filter = filter.filter(|_| is_unbounded);
        let Some(mut batch) = reader.next_scan_batch(filter, accepts_vectors && is_unbounded)? else {
            self.is_split_finished = true;
            // The next split cannot be opened while this reader is borrowed.
            return Ok(Some(RowBatch::EMPTY.into()));
        };
        let rows = &mut batch.rows;
        self.next_morsel_index.store(rows.morsel_index + u64::from(rows.is_last_in_morsel), Relaxed);
        self.is_split_finished = split.ends_at(rows);
        if !split.contains_morsel(rows.morsel_index) {
            batch.vector_row_count = 0;
        }
        let row_count = split.count_rows(rows);
        rows.row_offsets = &rows.row_offsets[..row_count];
        rows.field_ends = &rows.field_ends[..row_count * rows.field_count];
        Ok(Some(batch))
    }
}
