//! The first phase of late materialization: decodes the columns that a [`RowFilter`] reads, and selects rows by them.

use spilljoin_common::{CancellationToken, Result};
use spilljoin_types::{ColumnBatch, ColumnVector, MAX_VECTOR_ROW_BYTES, MAX_VECTOR_ROWS, RowFilter};

use super::column_readers::ColumnReaders;
use super::file_schema::FileSchema;
use super::page_loader::PageLoader;
use super::row_selection::RowSelection;

/// The stored columns of a filter, in the current row group.
#[derive(Default)]
pub struct FilterColumns {
    /// Their indexes in [`ColumnReaders::leaves`].
    pub leaf_indexes: Vec<usize>,
    /// Their indexes in the table.
    column_indexes: Vec<usize>,
    selection: Vec<u32>,
}

impl FilterColumns {
    /// Finds the table's `filter_columns` among `columns`. Returns false unless the file has some, and all have vectors.
    pub fn resolve(&mut self, filter_columns: &[usize], columns: &ColumnReaders, file_schema: &FileSchema) -> bool {
        self.leaf_indexes.clear();
        self.column_indexes.clear();
        for &column in filter_columns {
            let Some(&Some(index)) = columns.field_indexes.get(column) else { continue };
            let (field_index, leaves) = &columns.fields[index as usize];
            if !file_schema.fields[*field_index].is_flat() || !columns.leaves[leaves.start].has_vectors() {
                return false;
            }
            self.column_indexes.push(column);
            self.leaf_indexes.push(leaves.start);
        }
        !self.leaf_indexes.is_empty()
    }

    /// Moves the selection of `columns` to the next window of at most `max_rows` rows, and applies `filter` to it.
    /// Returns false if the rows were selected without being tested.
    pub fn select_window(
        &mut self,
        filter: &mut dyn RowFilter,
        max_rows: u64,
        (columns, loader): (&mut ColumnReaders, &mut PageLoader),
        file_schema: &FileSchema,
    ) -> Result<bool> {
        let (first_row, mut row_count) =
            (columns.selection.window.end, max_rows.min(columns.window_size as u64) as usize);
        if !filter.should_apply(row_count) {
            columns.selection.select_all(first_row, row_count);
            return Ok(false);
        }
        for index in &self.leaf_indexes {
            row_count = row_count.min(columns.fill_leaf(*index, file_schema, loader)?);
        }
        let ColumnReaders { leaves, selection, field_indexes, .. } = columns;
        let get_vector = |index: usize, start: usize| leaves[index].get_vector(leaves[index].consumed_count + start);
        // A long value may need a memory reservation, which only the second phase makes.
        let row_bytes: usize = self.leaf_indexes.iter().map(|index| get_vector(*index, 0).max_value_bytes).sum();
        if row_bytes > MAX_VECTOR_ROW_BYTES {
            selection.select_all(first_row, row_count);
            return Ok(false);
        }
        selection.select_none(first_row, row_count);
        let mut vectors = vec![ColumnVector::NULL; field_indexes.len()];
        for start in (0..row_count).step_by(MAX_VECTOR_ROWS) {
            for (column, leaf_index) in self.column_indexes.iter().zip(&self.leaf_indexes) {
                vectors[*column] = get_vector(*leaf_index, start);
            }
            let batch = ColumnBatch { vectors: &vectors, row_count: MAX_VECTOR_ROWS.min(row_count - start) };
            self.selection.clear();
            self.selection.extend(0..batch.row_count as u32);
            filter.select_rows(&batch, &mut self.selection);
            selection.offsets.extend(self.selection.iter().map(|row| start as u32 + row));
        }
        self.leaf_indexes.iter().for_each(|index| leaves[*index].retain_entries(row_count, &selection.offsets));
        Ok(true)
    }

    /// Returns whether `filter` selects all of a row group's `row_count` rows, and consumes the filter's columns.
    pub fn check_rows(
        &mut self,
        filter: &mut dyn RowFilter,
        row_count: u64,
        (columns, loader): (&mut ColumnReaders, &mut PageLoader),
        file_schema: &FileSchema,
        cancellation: &CancellationToken,
    ) -> Result<bool> {
        while let remaining_count @ 1.. = row_count - columns.selection.window.end {
            cancellation.check()?;
            let is_tested = self.select_window(filter, remaining_count, (columns, loader), file_schema)?;
            let RowSelection { window, offsets, .. } = &columns.selection;
            if !is_tested || offsets.len() as u64 != window.end - window.start {
                return Ok(false);
            }
            self.leaf_indexes.iter().for_each(|index| columns.leaves[*index].consumed_count += offsets.len());
        }
        Ok(true)
    }
}
