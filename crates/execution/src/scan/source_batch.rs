//! The two-phase interface through which a scan reads a batch.

use spilljoin_expr::{EvalError, Expr, Row};
use spilljoin_types::{RowBatch, RowId};

use super::keys::{BatchRow, KeyEncoding, KeyVector, RowError, SelectionVector};
use super::materialize::Materializer;
use crate::record::RecordBuffer;

/// A batch of source rows. In the first phase, [`Self::evaluate_filter`] and [`Self::encode_keys`] read only the
/// columns that decide which rows are selected. In the second, [`Self::materialize`] copies the payload of those rows.
pub(crate) trait SourceBatch {
    /// Returns one row, for evaluating an expression.
    fn get_row(&self, row: u32) -> impl Row<'_>;

    fn get_row_id(&self, row: u32) -> RowId;

    /// Returns the bytes that the spans of `keys` index.
    fn get_key_bytes<'k>(&'k self, keys: &'k KeyVector) -> &'k [u8];

    /// Removes from `selection` the rows that do not satisfy `predicate`.
    #[inline(always)]
    fn evaluate_filter(&self, predicate: &Expr, selection: &mut SelectionVector) -> Result<(), RowError> {
        let mut selected_count = 0;
        for index in 0..selection.len() {
            let row = selection[index];
            let is_selected =
                predicate.evaluate_predicate(&self.get_row(row)).map_err(|error: EvalError| (error, row))?;
            selection[selected_count] = row;
            selected_count += usize::from(is_selected);
        }
        selection.truncate(selected_count);
        Ok(())
    }

    /// Sets `keys` to the encoded keys and the prefixes of the rows in `selection`.
    fn encode_keys(&self, encoding: KeyEncoding<'_>, selection: &[u32], keys: &mut KeyVector) -> Result<(), RowError>;

    /// Appends a record for each row in `selection`, whose keys are `keys`, to `out`.
    fn materialize(
        &self,
        materializer: &mut Materializer<'_>,
        selection: &[u32],
        keys: &KeyVector,
        out: &mut RecordBuffer,
    ) -> Result<(), RowError>;
}

impl SourceBatch for RowBatch<'_> {
    #[inline(always)]
    fn get_row(&self, row: u32) -> impl Row<'_> {
        BatchRow(self, row as usize)
    }

    fn get_row_id(&self, row: u32) -> RowId {
        self.get_row_id(row as usize)
    }

    #[inline(always)]
    fn get_key_bytes<'k>(&'k self, keys: &'k KeyVector) -> &'k [u8] {
        keys.get_bytes(self)
    }

    fn encode_keys(&self, encoding: KeyEncoding<'_>, selection: &[u32], keys: &mut KeyVector) -> Result<(), RowError> {
        keys.encode(encoding, self, selection)
    }

    fn materialize(
        &self,
        materializer: &mut Materializer<'_>,
        selection: &[u32],
        keys: &KeyVector,
        out: &mut RecordBuffer,
    ) -> Result<(), RowError> {
        materializer.append_records(self, selection, keys, out)
    }
}
