//! The Parquet scan: dispatches row groups, or row ranges of them, to readers.

use std::sync::Arc;

use parking_lot::Mutex;
use spilljoin_common::{Error, Result};
use spilljoin_storage::{Prefetch, ReadAhead, SpooledRanges};
use spilljoin_types::{
    BatchReader, OversizedRowGate, RowBatch, RowFilter, ScanBatch, ScanPosition, ScanRequest, StoredRowGroup, TableScan,
};

use super::batch_memory::BatchMemory;
use super::morsel_decoder::{Morsel, MorselContext, MorselDecoder};
use super::read_plan::create_read_plan;
use super::reader_plan::ReaderPlan;
use super::table_metadata::TableMetadata;
use super::transpose::RowBuffer;

type Morsels = Box<dyn Iterator<Item = Morsel> + Send>;
/// Each morsel with its index and its prefetched chunks.
type PrefetchedMorsels = Box<dyn Iterator<Item = (u64, (Morsel, Prefetch))> + Send>;

#[derive(Clone)]
pub struct ParquetScan(Arc<ScanState>);

struct ScanState {
    plan: Arc<ScanPlan>,
    morsels: Mutex<PrefetchedMorsels>,
    gate: Arc<OversizedRowGate>,
    failure: Mutex<Option<Error>>,
}

/// What a scan reads.
struct ScanPlan {
    metadata: Arc<TableMetadata>,
    /// One for each schema.
    plans: Vec<ReaderPlan>,
    request: ScanRequest,
}

impl ScanPlan {
    fn create_context(&self, morsel: &Morsel) -> MorselContext<'_> {
        let file = &self.metadata.files[morsel.file_index];
        MorselContext {
            metadata: &self.metadata,
            request: &self.request,
            plan: &self.plans[file.schema_index],
            file,
            file_index: morsel.file_index,
            file_schema: &self.metadata.schemas[file.schema_index].file_schema,
            row_group: &file.row_groups[morsel.row_group_index],
            rows: morsel.rows.clone(),
        }
    }
}

impl ScanState {
    /// Waits for the morsels before `morsel_index`, and returns the first error among them, or else `error`.
    fn record_failure(&self, error: Error, morsel_index: u64) -> Error {
        let wait_result = self.gate.wait_for_earlier_morsels(morsel_index);
        wait_result.map_or_else(|cancelled| cancelled, |()| self.failure.lock().get_or_insert(error).clone())
    }
}

impl ParquetScan {
    pub fn new(metadata: Arc<TableMetadata>, plans: Vec<ReaderPlan>, request: ScanRequest, morsels: Morsels) -> Self {
        let plan = Arc::new(ScanPlan { metadata, plans, request });
        let (planner, ScanPlan { metadata, request, .. }) = (plan.clone(), &*plan);
        let add_read_plan = move |morsel: Morsel| {
            let read_plan = create_read_plan(&planner.create_context(&morsel));
            (morsel, read_plan)
        };
        let mut morsels =
            ReadAhead::new(morsels.map(add_read_plan), request.reader_count, &metadata.env).with_spooling();
        if request.single_file.is_some() {
            morsels = morsels.without_lookahead();
        }
        let gate = Arc::new(OversizedRowGate::new(&metadata.env));
        let morsels = Mutex::new(Box::new((0_u64..).zip(morsels)) as _);
        Self(Arc::new(ScanState { plan, morsels, gate, failure: Mutex::default() }))
    }
}

impl TableScan for ParquetScan {
    fn create_reader(&self) -> Result<Box<dyn BatchReader>> {
        let ScanState { plan, gate, .. } = &*self.0;
        Ok(Box::new(ParquetReader {
            scan: self.0.clone(),
            batch_memory: BatchMemory::new(plan.request.batch_bytes, gate.clone()),
            current: None,
            prefetch: Prefetch::default(),
            is_started: false,
            decoder: MorselDecoder::default(),
            rows: RowBuffer::default(),
        }))
    }
}

struct ParquetReader {
    scan: Arc<ScanState>,
    batch_memory: BatchMemory,
    /// The current morsel, with its unread rows. Its index is in `batch_memory`.
    current: Option<Morsel>,
    prefetch: Prefetch,
    /// Whether a batch of the current morsel has been read.
    is_started: bool,
    decoder: MorselDecoder,
    rows: RowBuffer,
}

impl ParquetReader {
    fn end_morsel(&mut self) {
        self.prefetch = Prefetch::default();
        if self.current.take().is_some() {
            self.scan.gate.release_morsel(self.batch_memory.morsel_index);
        }
    }

    /// Releases the last batch, and returns the unread rows of the current morsel or else the next morsel.
    fn advance_morsel(&mut self) -> Result<Option<Morsel>> {
        self.scan.plan.metadata.env.cancellation.check()?;
        self.scan.failure.lock().clone().map_or(Ok(()), Err)?;
        self.rows.clear();
        self.decoder.vector_row_count = 0;
        if self.batch_memory.has_reservation() {
            self.rows.bytes = Vec::new();
            self.decoder.release_nested_value();
            self.batch_memory.release();
        }
        if self.current.as_ref().is_none_or(|morsel| morsel.rows.is_empty()) {
            self.end_morsel();
            self.decoder.is_skipped.clear();
            match self.scan.morsels.lock().next() {
                Some((index, (morsel, prefetch))) => {
                    self.prefetch = prefetch;
                    (self.batch_memory.morsel_index, self.current, self.is_started) = (index, Some(morsel), false)
                }
                None => (self.decoder, self.rows) = Default::default(),
            }
            self.decoder.spooled_chunks = None;
            if let Some(morsel) = self.current.as_ref().filter(|_| !self.prefetch.unbuffered_ranges.is_empty()) {
                let ScanPlan { metadata, request, .. } = &*self.scan.plan;
                let (input, ranges) = (&metadata.files[morsel.file_index].file.input, &self.prefetch.unbuffered_ranges);
                let chunks = SpooledRanges::download(input, ranges, request.reader_count, &metadata.env)?;
                self.decoder.spooled_chunks = Some(chunks.into());
            }
        }
        Ok(self.current.clone())
    }

    /// Fills the batch, and returns the number of rows of `morsel` that were read, rejected or pruned.
    fn fill_batch(
        &mut self,
        morsel: &Morsel,
        mut filter: Option<&mut dyn RowFilter>,
        accepts_vectors: bool,
    ) -> Result<u64> {
        let (context, is_started) =
            (self.scan.plan.create_context(morsel), std::mem::replace(&mut self.is_started, true));
        if !is_started && !self.decoder.begin_morsel(&context, filter.as_deref_mut())? {
            return Ok(morsel.rows.end - morsel.rows.start);
        }
        self.decoder.read_rows(&context, (filter, accepts_vectors), &mut self.batch_memory, &mut self.rows)
    }
}

impl BatchReader for ParquetReader {
    fn next_batch(&mut self) -> Result<Option<RowBatch<'_>>> {
        Ok(self.next_scan_batch(None, false)?.map(|batch| batch.rows))
    }

    fn next_scan_batch(
        &mut self,
        filter: Option<&mut dyn RowFilter>,
        accepts_vectors: bool,
    ) -> Result<Option<ScanBatch<'_>>> {
        let Some(mut morsel) = self.advance_morsel()? else { return Ok(None) };
        let row_count = self.fill_batch(&morsel, filter, accepts_vectors).map_err(|error| {
            let file = &self.scan.plan.metadata.files[morsel.file_index].file.input;
            let error = file.check_unchanged().err().unwrap_or(error).in_file(file.name());
            let first_error = self.scan.record_failure(error, self.batch_memory.morsel_index);
            self.end_morsel();
            first_error
        })?;
        let context = self.scan.plan.create_context(&morsel);
        let (file, first_row) = (context.file, context.row_group.first_row + morsel.rows.start);
        let position = ScanPosition { offset: morsel.row_group_index as u64, line: first_row + 1 };
        let (field_indexes, field_count) = self.decoder.get_fields(&context);
        morsel.rows.start += row_count;
        let rows = RowBatch {
            field_indexes,
            first_line: first_row + 1,
            morsel_index: self.batch_memory.morsel_index,
            is_last_in_morsel: self.current.insert(morsel).rows.is_empty(),
            position: (context.rows.start == 0).then_some(position),
            stored_bytes: file.estimate_bytes_before(first_row + row_count) - file.estimate_bytes_before(first_row),
            ..self.rows.as_batch(field_count, &context.create_batch_template())
        };
        Ok(Some(ScanBatch {
            rows,
            vectors: self.decoder.list_vectors(),
            vector_row_count: self.decoder.vector_row_count,
        }))
    }

    fn peek_row_group(
        &mut self,
        min_row_count: u64,
        check: &mut dyn RowFilter,
    ) -> Result<Option<Box<dyn StoredRowGroup>>> {
        let Some(morsel) = self.advance_morsel()? else { return Ok(None) };
        let context = self.scan.plan.create_context(&morsel);
        if morsel.rows != (0..context.row_group.row_count) || morsel.rows.end < min_row_count {
            return Ok(None);
        }
        Ok(self.decoder.inspect_row_group(&context, check).map(|chunks| Box::new(chunks) as _))
    }

    fn skip_columns(&mut self, is_skipped: Vec<bool>) {
        self.decoder.is_skipped = is_skipped;
    }
}

impl Drop for ParquetReader {
    fn drop(&mut self) {
        self.end_morsel();
    }
}
