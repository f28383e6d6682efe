//! Applies deletion vectors: removes rows from a Parquet table's batches by their row numbers, and copies no value.
//!
//! A file with a deletion vector is read without a [`RowFilter`], which would test and count deleted rows, and its chunks
//! are not copied. The batches of other files pass through unchanged.

use std::sync::Arc;

use spilljoin_common::Result;
use spilljoin_delta::DeletionVector;
use spilljoin_types::{
    BatchReader, Column, ColumnBatch, DataFile, MAX_VECTOR_ROWS, MemoryRequirement, RowBatch, RowFilter, ScanBatch,
    ScanRequest, SkippedRows, StoredRowGroup, TableProvider, TableScan,
};

/// For each file, its deletion vector.
type DeletionVectors = Arc<[Option<DeletionVector>]>;

/// Returns `table` without the rows in `deletion_vectors`, which has an entry for each of its files.
pub(super) fn remove_deleted_rows(
    table: Box<dyn TableProvider>,
    deletion_vectors: Vec<Option<DeletionVector>>,
) -> Box<dyn TableProvider> {
    if deletion_vectors.iter().all(Option::is_none) {
        return table;
    }
    Box::new(DeletionTable { table, deletion_vectors: deletion_vectors.into() })
}

struct DeletionTable {
    table: Box<dyn TableProvider>,
    deletion_vectors: DeletionVectors,
}

#[deny(clippy::missing_trait_methods)]
impl TableProvider for DeletionTable {
    fn columns(&self) -> &[Column] {
        self.table.columns()
    }

    fn files(&self) -> &[DataFile] {
        self.table.files()
    }

    fn sample(&self, request: &ScanRequest, visit: &mut dyn FnMut(&RowBatch<'_>)) -> Result<Option<u64>> {
        let mut selector = RowSelector::default();
        let row_count = self.table.sample(request, &mut |batch| match &self.deletion_vectors[batch.file_index] {
            Some(deletion_vector) => visit(&selector.select_batch((*batch).into(), deletion_vector).rows),
            None => visit(batch),
        })?;
        let file_indexes = request.single_file.map_or(0..self.deletion_vectors.len(), |(index, _)| index..index + 1);
        let deleted_count = self.deletion_vectors[file_indexes].iter().flatten().map(DeletionVector::count_rows).sum();
        Ok(row_count.map(|row_count| row_count.saturating_sub(deleted_count)))
    }

    fn get_memory_requirement(&self, request: &ScanRequest) -> MemoryRequirement {
        let requirement = self.table.get_memory_requirement(request);
        let vector_count = request.required_columns.iter().filter(|is_required| **is_required).count();
        // The offsets of a batch take about `batch_bytes`. The selection and the line offsets take no more, each.
        let selector_bytes = 3 * request.batch_bytes + (vector_count + 1) * MAX_VECTOR_ROWS * size_of::<u32>();
        MemoryRequirement { per_thread_bytes: requirement.per_thread_bytes + selector_bytes, ..requirement }
    }

    fn scan(&self, request: &ScanRequest) -> Result<Box<dyn TableScan>> {
        Ok(Box::new(DeletionScan { scan: self.table.scan(request)?, deletion_vectors: self.deletion_vectors.clone() }))
    }

    fn is_columnar(&self) -> bool {
        self.table.is_columnar()
    }

    fn has_statistics(&self) -> bool {
        self.table.has_statistics()
    }

    fn get_skipped_rows(&self) -> SkippedRows {
        self.table.get_skipped_rows()
    }

    fn list_notes(&self) -> Vec<String> {
        self.table.list_notes()
    }

    fn list_warnings(&self) -> Vec<String> {
        self.table.list_warnings()
    }
}

struct DeletionScan {
    scan: Box<dyn TableScan>,
    deletion_vectors: DeletionVectors,
}

impl TableScan for DeletionScan {
    fn create_reader(&self) -> Result<Box<dyn BatchReader>> {
        Ok(Box::new(DeletionReader {
            reader: self.scan.create_reader()?,
            files: FileState { deletion_vectors: self.deletion_vectors.clone(), has_deleted_rows: false },
            selector: RowSelector::default(),
        }))
    }
}

struct FileState {
    deletion_vectors: DeletionVectors,
    /// Whether the file of the last morsel that a filter began has a deletion vector.
    has_deleted_rows: bool,
}

struct DeletionReader {
    reader: Box<dyn BatchReader>,
    files: FileState,
    selector: RowSelector,
}

impl BatchReader for DeletionReader {
    fn next_batch(&mut self) -> Result<Option<RowBatch<'_>>> {
        Ok(self.next_scan_batch(None, false)?.map(|batch| batch.rows))
    }

    fn next_scan_batch(
        &mut self,
        filter: Option<&mut dyn RowFilter>,
        accepts_vectors: bool,
    ) -> Result<Option<ScanBatch<'_>>> {
        let mut filter = filter.map(|filter| BypassedFilter { filter, files: &mut self.files });
        let filter = filter.as_mut().map(|filter| filter as _);
        let Some(batch) = self.reader.next_scan_batch(filter, accepts_vectors)? else { return Ok(None) };
        Ok(Some(match &self.files.deletion_vectors[batch.rows.file_index] {
            Some(deletion_vector) => self.selector.select_batch(batch, deletion_vector),
            None => batch,
        }))
    }

    fn peek_row_group(
        &mut self,
        min_row_count: u64,
        check: &mut dyn RowFilter,
    ) -> Result<Option<Box<dyn StoredRowGroup>>> {
        let mut check = BypassedFilter { filter: check, files: &mut self.files };
        Ok(self.reader.peek_row_group(min_row_count, &mut check)?.filter(|_| !self.files.has_deleted_rows))
    }

    fn skip_columns(&mut self, is_skipped: Vec<bool>) {
        self.reader.skip_columns(is_skipped);
    }
}

/// Applies `filter` only to files without a deletion vector.
struct BypassedFilter<'a> {
    filter: &'a mut dyn RowFilter,
    files: &'a mut FileState,
}

impl RowFilter for BypassedFilter<'_> {
    fn columns(&self) -> &[usize] {
        self.filter.columns()
    }

    fn begin_morsel(&mut self, file_index: usize, field_indexes: &[Option<u32>]) {
        self.files.has_deleted_rows = self.files.deletion_vectors[file_index].is_some();
        self.filter.begin_morsel(file_index, field_indexes);
    }

    fn should_apply(&mut self, row_count: usize) -> bool {
        !self.files.has_deleted_rows && self.filter.should_apply(row_count)
    }

    fn select_rows(&mut self, batch: &ColumnBatch<'_>, selection: &mut Vec<u32>) {
        self.filter.select_rows(batch, selection);
    }
}

/// The offsets and indexes of the rows that remain in one batch.
#[derive(Default)]
struct RowSelector {
    /// The index in the batch of each remaining row, which is also its line offset.
    selection: Vec<u32>,
    row_offsets: Vec<u32>,
    field_ends: Vec<u32>,
    /// The indexes of each vector that has a field, concatenated.
    vector_indexes: Vec<u32>,
}

impl RowSelector {
    /// Returns `batch` without the rows in `deletion_vector`. No filter was applied, so its rows are consecutive.
    fn select_batch<'a>(&'a mut self, mut batch: ScanBatch<'a>, deletion_vector: &DeletionVector) -> ScanBatch<'a> {
        let (rows, row_count) = (batch.rows, batch.vector_row_count + batch.rows.row_count());
        let first_row = rows.first_line - 1;
        let mut next_offset = 0;
        self.selection.clear();
        self.selection.reserve_exact(row_count);
        for deleted_row in deletion_vector.list_rows(first_row..first_row + row_count as u64) {
            let deleted_offset = (deleted_row - first_row) as u32;
            self.selection.extend(next_offset..deleted_offset);
            next_offset = deleted_offset + 1;
        }
        if next_offset == 0 {
            return batch;
        }
        self.selection.extend(next_offset..row_count as u32);
        if batch.vector_row_count == 0 {
            return self.select_rows(rows).into();
        }
        batch.vector_row_count = self.selection.len();
        let stored_columns = || (0..rows.field_indexes.len()).filter(|column| rows.field_indexes[*column].is_some());
        self.vector_indexes.clear();
        self.vector_indexes.reserve_exact(rows.field_count * self.selection.len());
        for vector in stored_columns().map(|column| &batch.vectors[column]) {
            self.vector_indexes.extend(self.selection.iter().map(|row| vector.get_index(*row as usize)));
        }
        for (column, indexes) in stored_columns().zip(self.vector_indexes.chunks(self.selection.len().max(1))) {
            batch.vectors[column].indexes = Some(indexes);
        }
        batch
    }

    fn select_rows<'a>(&'a mut self, rows: RowBatch<'a>) -> RowBatch<'a> {
        self.row_offsets.clear();
        self.row_offsets.reserve_exact(self.selection.len());
        self.field_ends.clear();
        self.field_ends.reserve_exact(self.selection.len() * rows.field_count);
        for row in self.selection.iter().map(|row| *row as usize) {
            self.row_offsets.push(rows.row_offsets[row]);
            self.field_ends.extend_from_slice(&rows.field_ends[row * rows.field_count..][..rows.field_count]);
        }
        RowBatch { row_offsets: &self.row_offsets, field_ends: &self.field_ends, line_offsets: &self.selection, ..rows }
    }
}
