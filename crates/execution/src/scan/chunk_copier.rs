//! The per-thread state of a [`ChunkCopyRequest`]: chooses the row groups whose chunks are copied.

use spilljoin_common::Result;
use spilljoin_planner::{PhysicalScan, list_key_columns};
use spilljoin_sort::{JoinHashTable, KeyOrder, ProbeBatch};
use spilljoin_types::{BatchReader, ChunkCopy, ColumnBatch, CopiedColumn, NULL_INDEX, RowFilter};

use crate::chunk_copy::ChunkCopyRequest;
use crate::context::ExecutionContext;
use crate::pipeline::LocalSink;
use crate::vector::KeyProbe;
use crate::write::MorselEvent;

/// Smaller row groups are decoded, so that the output has fewer and larger ones.
const MIN_ROW_COUNT: u64 = 16_384;
const MAX_BACKOFF_MORSELS: usize = 64;

pub(super) struct ChunkCopier<'a> {
    request: &'a ChunkCopyRequest<'a>,
    /// The columns that the scan itself reads.
    scanned_columns: Vec<usize>,
    column_count: usize,
    match_check: MatchCheck<'a>,
    min_row_count: u64,
    /// A failed attempt decodes a page twice, so the number of morsels until the next one doubles.
    backoff_count: usize,
    remaining_backoff_count: usize,
}

impl<'a> ChunkCopier<'a> {
    pub fn new(
        request: &'a ChunkCopyRequest<'a>,
        scan: &'a PhysicalScan<'a>,
        context: &'a ExecutionContext<'a>,
    ) -> Self {
        let mut columns = Vec::from_iter(request.required_matches.iter().flat_map(|(key, _)| list_key_columns(key)));
        columns.sort_unstable();
        columns.dedup();
        let create_probe = |(key, table): &'a (_, &JoinHashTable)| {
            (KeyProbe::new(key, table.key_order(), &context.cache_pool), *table)
        };
        let probes = request.required_matches.iter().map(create_probe).collect();
        Self {
            request,
            scanned_columns: scan.logical.list_predicate_columns().chain(list_key_columns(&scan.layout.key)).collect(),
            column_count: scan.logical.table.columns().len(),
            match_check: MatchCheck {
                columns,
                probes,
                rows: Vec::new(),
                is_present: Vec::new(),
                scratch: ProbeBatch::default(),
            },
            min_row_count: context.tuning.min_copied_row_count.unwrap_or(MIN_ROW_COUNT),
            backoff_count: 0,
            remaining_backoff_count: 0,
        }
    }

    /// Starts copying the next morsel of `reader` to `sink`, if that is possible. If it did, returns whether each column
    /// may be omitted from the records.
    pub fn try_begin_copy(
        &mut self,
        reader: &mut dyn BatchReader,
        sink: &mut dyn LocalSink,
    ) -> Result<Option<Vec<bool>>> {
        if self.remaining_backoff_count > 0 {
            self.remaining_backoff_count -= 1;
            return Ok(None);
        }
        let request = self.request;
        let source = reader.peek_row_group(self.min_row_count, &mut self.match_check)?;
        let (columns, decoded_columns): (Vec<CopiedColumn>, Vec<CopiedColumn>) = (request.columns.iter())
            .partition(|column| source.as_deref().is_some_and(|source| request.sink.can_copy(source, **column)));
        let Some(source) = source.filter(|_| !columns.is_empty()) else {
            self.remaining_backoff_count = self.backoff_count;
            self.backoff_count = (2 * self.backoff_count + 1).min(MAX_BACKOFF_MORSELS);
            return Ok(None);
        };
        self.backoff_count = 0;

        let mut is_omitted = vec![false; self.column_count];
        columns.iter().for_each(|column| is_omitted[column.input_index] = true);
        for column in decoded_columns.iter().map(|column| &column.input_index).chain(&request.read_columns) {
            is_omitted[*column] = false;
        }
        let mut is_skipped = is_omitted.clone();
        self.scanned_columns.iter().for_each(|column| is_skipped[*column] = false);
        reader.skip_columns(is_skipped);
        sink.handle_event(MorselEvent::BeginCopy(ChunkCopy { source: &*source, columns: &columns }))?;
        Ok(Some(is_omitted))
    }
}

/// Selects all rows of a batch if each has the [required matches](ChunkCopyRequest::required_matches).
struct MatchCheck<'a> {
    columns: Vec<usize>,
    probes: Vec<(KeyProbe<'a>, &'a JoinHashTable)>,
    rows: Vec<u32>,
    is_present: Vec<bool>,
    scratch: ProbeBatch<'a>,
}

impl RowFilter for MatchCheck<'_> {
    fn columns(&self) -> &[usize] {
        &self.columns
    }

    fn select_rows(&mut self, batch: &ColumnBatch<'_>, selection: &mut Vec<u32>) {
        for (probe, table) in &mut self.probes {
            probe.probe(batch, selection, &mut self.rows, |keys, rows| {
                if table.key_order() != KeyOrder::Integer {
                    return table.find_first_rows(keys.prefixes, |index| keys.get_key(index), &mut self.scratch, rows);
                }
                // A bitmap has no false positives, and takes one cache miss less than finding the row.
                table.test_membership(keys.prefixes, &mut self.is_present);
                for (row, is_present) in rows.iter_mut().zip(&self.is_present) {
                    *row = if *is_present { 0 } else { NULL_INDEX };
                }
            });
            if self.rows.contains(&NULL_INDEX) {
                return selection.clear();
            }
        }
    }
}
