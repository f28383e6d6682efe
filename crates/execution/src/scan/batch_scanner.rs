//! One thread's scan state. It evaluates the predicate, then the key, then the runtime filters, and copies the payload
//! only for the rows that remain.

use std::ops::Range;

use parking_lot::Mutex;
use spilljoin_common::{Error, Result};
use spilljoin_planner::{BATCH_ROWS, LogicalScan, RecordLayout};
use spilljoin_sort::NULL_PREFIX;
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::{ByteSpan, RowBatch, RowId};

use super::keys::{KeyEncoding, KeyVector, RowError, SelectionVector};
use super::materialize::Materializer;
use super::source_batch::SourceBatch;
use crate::metrics::ScanMetrics;
use crate::pipeline::BorrowedRows;
use crate::record::{RecordBuffer, RowSizeLimit};
use crate::runtime_filter::{MeteredFilterProbe, RuntimeFilterProbe, ScanPushdown};

pub(crate) struct BatchScanner<'a> {
    scan: &'a LogicalScan,
    pushdown: &'a ScanPushdown<'a>,
    key_encoding: KeyEncoding<'a>,
    filter_probe: MeteredFilterProbe<'a>,
    /// One for each of [`ScanPushdown::pushed_filters`].
    pushed_filter_probes: Vec<RuntimeFilterProbe<'a>>,
    pub(super) materializer: Materializer<'a>,
    selection: SelectionVector,
    /// The keys of `selection`.
    keys: KeyVector,
    pushed_filter_keys: KeyVector,
    local_metrics: ScanMetrics,
    shared_metrics: &'a Mutex<ScanMetrics>,
}

impl<'a> BatchScanner<'a> {
    pub fn new(
        scan: &'a LogicalScan,
        layout: &'a RecordLayout,
        pushdown: &'a ScanPushdown<'a>,
        metrics: &'a Mutex<ScanMetrics>,
        env: &RuntimeEnv,
    ) -> Self {
        let size_limit = RowSizeLimit::for_scan(env);
        Self {
            scan,
            pushdown,
            key_encoding: KeyEncoding {
                key: &layout.key,
                null_key_prefix: layout.null_key_prefix,
                key_order: pushdown.key_order,
                size_limit,
            },
            filter_probe: MeteredFilterProbe::new(pushdown),
            pushed_filter_probes: pushdown
                .pushed_filters
                .iter()
                .map(|pushed| RuntimeFilterProbe::new(pushed.filter))
                .collect(),
            materializer: Materializer::new(&layout.payload, size_limit),
            selection: SelectionVector::new(),
            keys: KeyVector::default(),
            pushed_filter_keys: KeyVector::default(),
            local_metrics: ScanMetrics::default(),
            shared_metrics: metrics,
        }
    }

    /// Returns the rows of `batch` in ranges of the size that [`Self::select_rows`] works best on.
    pub fn list_row_ranges(batch: &RowBatch<'_>) -> impl Iterator<Item = Range<usize>> + use<> {
        let row_count = batch.row_count();
        (0..row_count).step_by(BATCH_ROWS).map(move |start| start..row_count.min(start + BATCH_ROWS))
    }

    /// The first phase: selects among `rows`, and encodes the keys of the selection.
    pub fn select_rows(&mut self, batch: &impl SourceBatch, rows: Range<usize>) -> Result<()> {
        let result = self.apply_predicate(batch, rows).and_then(|()| self.apply_key_filters(batch));
        result.map_err(|(error, row)| self.add_error_location(error.error, batch.get_row_id(row)))
    }

    /// The second phase: appends the records of the selection to `out`.
    pub fn materialize_rows(&mut self, batch: &impl SourceBatch, out: &mut RecordBuffer) -> Result<()> {
        let result = batch.materialize(&mut self.materializer, &self.selection, &self.keys, out);
        result.map_err(|(error, row)| self.add_error_location(error.error, batch.get_row_id(row)))
    }

    /// Returns the selection without copying it, if the layout allows that for `batch`.
    pub fn borrow_rows<'s>(&'s mut self, batch: &'s RowBatch<'s>) -> Option<BorrowedRows<'s>> {
        let (payload_bytes, payloads) = self.materializer.find_payload_spans(batch, &self.selection)?;
        Some(BorrowedRows {
            payloads,
            payload_bytes,
            prefixes: &self.keys.prefixes,
            keys: &self.keys.spans,
            key_bytes: self.keys.get_bytes(batch),
        })
    }

    /// Returns the indexes of the selected rows.
    pub fn selection(&self) -> &[u32] {
        &self.selection
    }

    /// Returns the index and the key of each selected row whose key is not null.
    pub fn list_selected_keys<'s>(&'s self, batch: &'s RowBatch<'_>) -> impl Iterator<Item = (usize, &'s [u8])> {
        let rows = self.selection.iter().zip(&self.keys.spans).zip(&self.keys.prefixes);
        rows.filter(|(_, prefix)| **prefix != NULL_PREFIX)
            .map(|((row, span), _)| (*row as usize, span.slice(self.keys.get_bytes(batch))))
    }

    fn apply_predicate(&mut self, batch: &impl SourceBatch, rows: Range<usize>) -> Result<(), RowError> {
        self.local_metrics.read_count += rows.len() as u64;
        self.selection.clear();
        self.selection.extend(rows.start as u32..rows.end as u32);
        if let Some(predicate) = &self.scan.predicate {
            batch.evaluate_filter(predicate, &mut self.selection)?;
        }
        for check in &self.scan.checks {
            for &row in &self.selection {
                check.evaluate_predicate(&batch.get_row(row)).map_err(|error| (error, row))?;
            }
        }
        self.local_metrics.selected_count += self.selection.len() as u64;
        Ok(())
    }

    fn apply_key_filters(&mut self, batch: &impl SourceBatch) -> Result<(), RowError> {
        batch.encode_keys(self.key_encoding, &self.selection, &mut self.keys)?;
        if let Some(partition) = &self.pushdown.partition {
            let key_bytes = batch.get_key_bytes(&self.keys);
            let mark_key = |(span, prefix): (&ByteSpan, &u64)| {
                let hash = if *prefix == NULL_PREFIX {
                    NULL_PREFIX
                } else {
                    partition.hash_order.get_prefix(span.slice(key_bytes))
                };
                if partition.contains(hash) { !NULL_PREFIX } else { NULL_PREFIX }
            };
            let marks = Vec::from_iter(self.keys.spans.iter().zip(&self.keys.prefixes).map(mark_key));
            self.keys.remove_rejected(&mut self.selection, Some(&marks));
        }
        if !self.keys.unparsed_indexes.is_empty() {
            self.count_unparsed_keys(batch);
        }
        self.apply_pushed_filters(batch)?;
        let key_bytes = batch.get_key_bytes(&self.keys);
        self.filter_probe.sample_keys(&self.keys.prefixes, |index| self.keys.spans[index].slice(key_bytes));
        self.filter_probe.apply_filter(&mut self.keys.prefixes);
        if !self.pushdown.keeps_unmatched {
            self.keys.remove_rejected(&mut self.selection, None);
        }
        Ok(())
    }

    fn apply_pushed_filters(&mut self, batch: &impl SourceBatch) -> Result<(), RowError> {
        let keys = &mut self.pushed_filter_keys;
        for (pushed, probe) in self.pushdown.pushed_filters.iter().zip(&mut self.pushed_filter_probes) {
            let row_count = self.selection.len();
            if !probe.should_apply(row_count) {
                continue;
            }
            batch.encode_keys(
                KeyEncoding {
                    key: &pushed.key,
                    null_key_prefix: &[],
                    key_order: pushed.key_order,
                    ..self.key_encoding
                },
                &self.selection,
                keys,
            )?;
            probe.apply_filter(&mut keys.prefixes);
            // A key that does not parse must reach the join that counts it.
            for &index in &keys.unparsed_indexes {
                keys.prefixes[index] = !NULL_PREFIX;
            }
            self.keys.remove_rejected(&mut self.selection, Some(&keys.prefixes));
            self.local_metrics.pushed_filter_rejected_count += (row_count - self.selection.len()) as u64;
        }
        Ok(())
    }

    #[cold]
    fn count_unparsed_keys(&mut self, batch: &impl SourceBatch) {
        let indexes = &self.keys.unparsed_indexes;
        let row = self.selection[indexes[0]];
        let row_id = batch.get_row_id(row);
        self.filter_probe.local_metrics.unparsed.add_keys(indexes.len(), row_id.0, || {
            let cause = self.key_encoding.key.describe_unparsed_part(&batch.get_row(row)).unwrap_or_default();
            self.scan.table.files()[row_id.file_index()].add_error_location(Error::data(cause), row_id).to_string()
        });
    }

    #[cold]
    fn add_error_location(&self, error: Error, row_id: RowId) -> Error {
        self.scan.table.files()[row_id.file_index()].add_error_location(error, row_id)
    }
}

impl Drop for BatchScanner<'_> {
    fn drop(&mut self) {
        self.shared_metrics.lock().merge(&self.local_metrics);
    }
}
