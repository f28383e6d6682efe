//! The Arrow scan: dispatches row ranges of the record batches to readers.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use spilljoin_common::{Error, Result};
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::{
    BatchReader, NullValues, OversizedRowGate, RowBatch, RowFilter, ScanBatch, ScanRequest, TableScan,
};

use super::arrays::BoundArray;
use super::categories::check_categories;
use super::queue::BatchQueue;
use super::rows::{BoundColumn, RowConverter};
use super::vectors::FixedArray;
use crate::read::file_schema::FileSchema;

/// The state that a table shares with its scans.
pub struct TableMetadata {
    pub name: String,
    pub schema: FileSchema,
    pub null_words: Vec<Vec<u8>>,
    pub env: RuntimeEnv,
}

/// The unit of work of a reader: a range of rows in one record batch.
struct Morsel {
    index: u64,
    columns: Arc<[BoundColumn]>,
    rows: Range<usize>,
    /// The number of rows in earlier record batches.
    rows_before: u64,
}

pub struct ArrowScan(Arc<ScanState>);

struct ScanState {
    metadata: Arc<TableMetadata>,
    request: ScanRequest,
    field_indexes: Vec<Option<u32>>,
    field_count: usize,
    /// The unread batches, and the undispatched rest of the current one with the index of the next morsel.
    dispatcher: Mutex<(BatchQueue, Morsel)>,
    gate: Arc<OversizedRowGate>,
    failure: Mutex<Option<Error>>,
}

impl ArrowScan {
    pub fn new(metadata: Arc<TableMetadata>, queue: BatchQueue, request: &ScanRequest) -> Self {
        let (mut field_indexes, mut field_count) = (Vec::new(), 0);
        for is_required in &request.required_columns {
            field_indexes.push(is_required.then_some(field_count as u32));
            field_count += usize::from(*is_required);
        }
        Self(Arc::new(ScanState {
            gate: Arc::new(OversizedRowGate::new(&metadata.env)),
            metadata,
            request: request.clone(),
            field_indexes,
            field_count,
            dispatcher: Mutex::new((queue, Morsel { index: 0, columns: Arc::new([]), rows: 0..0, rows_before: 0 })),
            failure: Mutex::default(),
        }))
    }
}

impl TableScan for ArrowScan {
    fn create_reader(&self) -> Result<Box<dyn BatchReader>> {
        let converter = RowConverter::new(&self.0.request, self.0.gate.clone());
        Ok(Box::new(ArrowReader { scan: self.0.clone(), current: None, converter }))
    }
}

impl ScanState {
    /// Returns the next morsel, of at most `max_rows` rows.
    fn take_morsel(&self, max_rows: usize) -> Result<Option<Morsel>> {
        let (queue, rest) = &mut *self.dispatcher.lock();
        self.check_failure()?;
        if rest.rows.is_empty()
            && !self.load_batch(queue, rest).map_err(|error| self.record_failure(error, rest.index))?
        {
            return Ok(None);
        }
        let rows = rest.rows.start..rest.rows.end.min(rest.rows.start + max_rows);
        let morsel = Morsel { columns: rest.columns.clone(), rows, ..*rest };
        (rest.index, rest.rows.start) = (morsel.index + 1, morsel.rows.end);
        Ok(Some(morsel))
    }

    /// Replaces the exhausted `rest` with the next record batch. Returns false at the end of the stream.
    fn load_batch(&self, queue: &mut BatchQueue, rest: &mut Morsel) -> Result<bool> {
        rest.columns = Arc::new([]);
        let Some(batch) = queue.pop_batch()? else { return Ok(false) };
        let schema = &self.metadata.schema;
        let bind_column = |index: usize| {
            check_categories(&batch, index, schema)?;
            let field = &schema.fields[index];
            let array = BoundArray::new(batch.column(index), &field.node, &schema.leaves);
            let fixed = FixedArray::new(batch.column(index), &field.native.data_type);
            Ok(BoundColumn { index, array: array.map_err(|error| field.convert_error(error))?, fixed })
        };
        let required_indexes = (0..schema.fields.len()).filter(|index| self.field_indexes[*index].is_some());
        rest.columns = required_indexes.map(bind_column).collect::<Result<_>>()?;
        (rest.rows_before, rest.rows) = (rest.rows_before + rest.rows.end as u64, 0..batch.num_rows());
        Ok(true)
    }

    fn check_failure(&self) -> Result<()> {
        self.metadata.env.cancellation.check()?;
        self.failure.lock().clone().map_or(Ok(()), Err)
    }

    /// Waits for the morsels before `morsel_index`, and returns the first error among them, or else `error`.
    fn record_failure(&self, error: Error, morsel_index: u64) -> Error {
        match self.gate.wait_for_earlier_morsels(morsel_index) {
            Ok(()) => self.failure.lock().get_or_insert(error.in_file(&self.metadata.name)).clone(),
            Err(cancelled) => cancelled,
        }
    }
}

struct ArrowReader {
    scan: Arc<ScanState>,
    /// The current morsel, with its unread rows.
    current: Option<Morsel>,
    converter: RowConverter,
}

impl ArrowReader {
    /// Converts the next rows, if there are any. Returns how many are in vectors, which is either all or none.
    fn convert_next_rows(&mut self, accepts_vectors: bool) -> Result<Option<usize>> {
        self.converter.release_oversized_row();
        self.scan.check_failure()?;
        if self.current.as_ref().is_none_or(|morsel| morsel.rows.is_empty()) {
            self.end_morsel();
            self.current = self.scan.take_morsel(self.converter.target_rows)?;
        }
        let Some(Morsel { index, columns, rows, rows_before }) = &self.current else { return Ok(None) };
        let TableMetadata { schema, null_words, .. } = &*self.scan.metadata;
        if accepts_vectors
            && null_words.is_empty()
            && let row_count @ 1.. = self.converter.convert_vectors(columns, rows.clone(), schema)
        {
            return Ok(Some(row_count));
        }
        if let Err(error) = self.converter.convert_rows(columns, rows.clone(), *index, schema) {
            let error = self.scan.record_failure(error.at_row(rows_before + rows.start as u64 + 1), *index);
            self.end_morsel();
            return Err(error);
        }
        Ok(Some(0))
    }

    fn end_morsel(&mut self) {
        if let Some(morsel) = self.current.take() {
            self.scan.gate.release_morsel(morsel.index);
        }
    }
}

impl BatchReader for ArrowReader {
    fn next_batch(&mut self) -> Result<Option<RowBatch<'_>>> {
        Ok(self.next_scan_batch(None, false)?.map(|batch| batch.rows))
    }

    fn next_scan_batch(
        &mut self,
        _: Option<&mut dyn RowFilter>,
        accepts_vectors: bool,
    ) -> Result<Option<ScanBatch<'_>>> {
        let Some(vector_row_count) = self.convert_next_rows(accepts_vectors)? else { return Ok(None) };
        let (Some(morsel), converter, scan) = (&mut self.current, &self.converter, &*self.scan) else {
            return Ok(None);
        };
        let first_row = morsel.rows.start;
        let mut batch = ScanBatch { vector_row_count, ..RowBatch::EMPTY.into() };
        if vector_row_count > 0 {
            morsel.rows.start += vector_row_count;
            batch.vectors =
                converter.list_vectors(&morsel.columns, first_row..morsel.rows.start, scan.field_indexes.len());
            let row_bytes: usize = batch.vectors.iter().map(|vector| vector.max_value_bytes).sum();
            batch.rows.stored_bytes = (vector_row_count * row_bytes) as u64;
        } else {
            let RowConverter { bytes, row_offsets, field_ends, .. } = converter;
            morsel.rows.start += row_offsets.len();
            batch.rows = RowBatch { bytes, row_offsets, field_ends, stored_bytes: bytes.len() as u64, ..batch.rows };
        }
        batch.rows = RowBatch {
            field_count: scan.field_count,
            field_indexes: &scan.field_indexes,
            null_words: NullValues::new(&scan.metadata.null_words),
            first_line: morsel.rows_before + first_row as u64 + 1,
            morsel_index: morsel.index,
            is_last_in_morsel: morsel.rows.is_empty(),
            ..batch.rows
        };
        Ok(Some(batch))
    }
}

impl Drop for ArrowReader {
    fn drop(&mut self) {
        self.end_morsel();
    }
}
