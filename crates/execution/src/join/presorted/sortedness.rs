//! A parallel scan of an input's keys that verifies their order and builds a sparse index of each file.

use parking_lot::Mutex;
use spilljoin_common::{Result, Sequencer, run_parallel};
use spilljoin_planner::{JoinSide, PhysicalScan, RecordLayout};
use spilljoin_sort::KeyOrder;
use spilljoin_types::{RowBatch, RowId};

use super::sparse_index::{FileIndex, RowSpan};
use crate::context::ExecutionContext;
use crate::metrics::KeyMetrics;
use crate::runtime_filter::ScanPushdown;
use crate::scan::{BatchScanner, OrderCheck, create_scan_request};

/// The maximum number of index entries of a table, besides one for each file.
const MAX_INDEX_ENTRIES: u64 = 4096;

pub(super) struct SortednessScan {
    pub order_check: OrderCheck,
    /// For each file.
    pub indexes: Vec<FileIndex>,
    pub has_oversized_rows: bool,
}

impl SortednessScan {
    /// Reads the keys of `scan` on all threads, until they violate every order that `order_check` allows.
    pub fn run(
        scan: &PhysicalScan<'_>,
        side: JoinSide,
        order_check: OrderCheck,
        key_metrics: &Mutex<KeyMetrics>,
        context: &ExecutionContext<'_>,
    ) -> Result<Self> {
        let (logical, cancellation) = (scan.logical, &context.env.cancellation);
        let scan_metrics = &context.metrics.scans[logical.input_index];
        let layout = RecordLayout::new(&scan.layout.key, side, Vec::new());
        let pushdown = ScanPushdown::new(KeyOrder::ConstantHash, key_metrics);
        let entry_interval_bytes = logical.get_stored_bytes().unwrap_or(0) / MAX_INDEX_ENTRIES;
        let indexes = logical.table.files().iter().map(|_| FileIndex::default()).collect();
        let result = Mutex::new(Self { order_check, indexes, has_oversized_rows: false });
        let sequencer = Sequencer::default();

        context.run_stage(&format!("verify the order of {}", logical.name), logical.get_stored_bytes(), || {
            let table_scan = logical.table.scan(&create_scan_request(scan, &layout, None, context))?;
            run_parallel(0..context.thread_count(), cancellation, |_| {
                let mut reader = table_scan.create_reader()?;
                let mut scanner = BatchScanner::new(logical, &layout, &pushdown, scan_metrics, context.env);
                let mut current_morsel = None;
                while let Some(batch) = reader.next_batch()? {
                    let morsel =
                        current_morsel.get_or_insert_with(|| MorselSummary::new(&batch, &result.lock().order_check));
                    morsel.add_batch(&batch, &mut scanner)?;
                    morsel.has_oversized_rows |= batch.bytes.len() > 4 * context.memory.scan_batch_bytes;
                    context.monitor.add_progress(batch.stored_bytes);
                    let Some(morsel) = current_morsel.take_if(|_| batch.is_last_in_morsel) else { continue };
                    sequencer.wait_for_predecessors(batch.morsel_index, cancellation)?;
                    let mut result = result.lock();
                    result.append_morsel(batch.file_index, morsel, entry_interval_bytes);
                    sequencer.mark_finished(batch.morsel_index);
                    if result.order_check.find_unsorted_row().is_some() {
                        break;
                    }
                }
                Ok(())
            })?;
            Ok(scan_metrics.lock().read_count)
        })?;
        Ok(result.into_inner())
    }

    fn append_morsel(&mut self, file_index: usize, morsel: MorselSummary, entry_interval_bytes: u64) {
        self.has_oversized_rows |= morsel.has_oversized_rows;
        if let Some(first_key) = &morsel.span.first_key {
            self.order_check.add_key(file_index, first_key, || morsel.first_key_row_id);
            self.order_check.append(morsel.order_check);
        }
        self.indexes[file_index].append(morsel.span, &self.order_check.last_key, entry_interval_bytes);
    }
}

/// The order and the extent of the keys in one morsel.
struct MorselSummary {
    order_check: OrderCheck,
    span: RowSpan,
    first_key_row_id: RowId,
    has_oversized_rows: bool,
}

impl MorselSummary {
    /// Starts at `first_batch`, and checks the orders that `earlier` has not ruled out.
    fn new(first_batch: &RowBatch<'_>, earlier: &OrderCheck) -> Self {
        Self {
            order_check: earlier.create_continuation(),
            span: RowSpan { position: first_batch.position, ..RowSpan::default() },
            first_key_row_id: RowId(0),
            has_oversized_rows: false,
        }
    }

    fn add_batch(&mut self, batch: &RowBatch<'_>, scanner: &mut BatchScanner<'_>) -> Result<()> {
        self.span.stored_bytes += batch.stored_bytes;
        let get_end_line = |rows: &[u32]| rows.last().map_or(0, |row| batch.get_row_id(*row as usize).line() + 1);
        for rows in BatchScanner::list_row_ranges(batch) {
            scanner.select_rows(batch, rows)?;
            let selection = scanner.selection();
            if self.span.first_key.is_none()
                && let Some((key_row, key)) = scanner.list_selected_keys(batch).next()
            {
                let leading_rows = &selection[..selection.partition_point(|row| (*row as usize) < key_row)];
                self.span.leading_end_line = self.span.end_line.max(get_end_line(leading_rows));
                self.span.first_key = Some(key.to_vec());
                self.first_key_row_id = batch.get_row_id(key_row);
            }
            self.span.end_line = self.span.end_line.max(get_end_line(selection));
            let keys = scanner.list_selected_keys(batch);
            keys.for_each(|(row, key)| self.order_check.add_key(batch.file_index, key, || batch.get_row_id(row)));
        }
        Ok(())
    }
}
