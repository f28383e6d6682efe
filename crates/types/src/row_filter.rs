//! The callback by which a columnar reader learns which rows to decode.

use crate::ColumnBatch;

/// Rejects rows by a few of their columns, so that a reader need not decode the others (late materialization).
pub trait RowFilter {
    /// Returns the table columns that [`Self::select_rows`] reads. The scan must require them.
    fn columns(&self) -> &[usize];

    /// Called before the batches of a morsel, with its [`RowBatch`](crate::RowBatch)'s `file_index` and `field_indexes`.
    fn begin_morsel(&mut self, _file_index: usize, _field_indexes: &[Option<u32>]) {}

    /// Returns whether to test the next `row_count` rows, or to return them all.
    fn should_apply(&mut self, _row_count: usize) -> bool {
        true
    }

    /// Removes the rejected rows from `selection`, which lists every row of `batch`. The batch has [`Self::columns`].
    fn select_rows(&mut self, batch: &ColumnBatch<'_>, selection: &mut Vec<u32>);
}
