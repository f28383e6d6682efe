//! The scan operator: reads batches on all threads, selects rows, and pushes them on as records.

mod batch_scanner;
mod bounds;
mod chunk_copier;
mod keys;
mod materialize;
mod order_check;
mod partition_filter;
mod prefilter;
mod pruning;
mod sample;
mod source_batch;
mod vector_scanner;

use spilljoin_common::{Result, run_parallel};
use spilljoin_planner::{BATCH_BYTES, BATCH_ROWS, Order, PhysicalScan, RecordLayout};
use spilljoin_types::{BatchReader, ColumnBatch, RowBatch, ScanRequest, SplitReader};

pub(crate) use self::batch_scanner::BatchScanner;
use self::chunk_copier::ChunkCopier;
pub(crate) use self::order_check::OrderCheck;
use self::prefilter::Prefilter;
use self::pruning::create_pruning_predicate;
pub(crate) use self::sample::sample_scan;
use self::vector_scanner::VectorScanner;
use crate::context::ExecutionContext;
use crate::pipeline::{Downstream, LocalSink, Operator};
use crate::record::RecordBuffer;
use crate::runtime_filter::ScanPushdown;
use crate::write::MorselEvent;

pub(crate) struct ScanOperator<'a> {
    pub plan: &'a PhysicalScan<'a>,
    pub context: &'a ExecutionContext<'a>,
}

impl Operator for ScanOperator<'_> {
    fn execute(&self, pushdown: &ScanPushdown<'_>, downstream: Downstream<'_>) -> Result<()> {
        let (context, PhysicalScan { logical, layout, splits, .. }) = (self.context, self.plan);
        let chunk_copy = pushdown.chunk_copy.as_ref().filter(|_| logical.predicate.is_none());
        context.run_stage(&format!("read {}", logical.name), logical.get_stored_bytes(), || {
            let initial_count = context.metrics.scans[logical.input_index].lock().read_count;
            let request = ScanRequest {
                prefers_whole_row_groups: chunk_copy.is_some(),
                ..create_scan_request(self.plan, layout, Some(pushdown), context)
            };
            let table_scan = splits.is_none().then(|| logical.table.scan(&request)).transpose()?;
            let sinks =
                downstream.get_record_sink()?.create_local_sinks(pushdown.preserves_order.then_some(Order::Left))?;
            run_parallel(sinks, &context.env.cancellation, |mut sink| {
                let reader: Box<dyn BatchReader> = match &table_scan {
                    Some(table_scan) => table_scan.create_reader()?,
                    None => {
                        Box::new(SplitReader::new(&*logical.table, request.clone(), splits.clone().unwrap_or_default()))
                    }
                };
                let copier = chunk_copy.map(|request| ChunkCopier::new(request, self.plan, context));
                self.read_morsels(reader, pushdown, copier, &mut *sink)?;
                sink.finish()
            })?;
            let mut metrics = context.metrics.scans[logical.input_index].lock();
            let read_count = metrics.read_count - initial_count;
            metrics.is_pruned_for_later_join |= request.pruning_predicate.is_some()
                && pushdown.pushed_filters.iter().any(|pushed| pushed.build_keys.is_some())
                && self.plan.estimate.input_row_count != Some(read_count);
            Ok(read_count)
        })
    }
}

impl ScanOperator<'_> {
    /// Pushes the selected rows of all morsels of `reader` to `sink`.
    fn read_morsels(
        &self,
        mut reader: Box<dyn BatchReader + '_>,
        pushdown: &ScanPushdown<'_>,
        mut copier: Option<ChunkCopier<'_>>,
        sink: &mut dyn LocalSink,
    ) -> Result<()> {
        let (context, PhysicalScan { logical, layout, .. }) = (self.context, self.plan);
        let metrics = &context.metrics.scans[logical.input_index];
        let mut scanner = BatchScanner::new(logical, layout, pushdown, metrics, context.env);
        let mut records = RecordBuffer::default();
        let uses_late_materialization = logical.table.is_columnar() && !context.tuning.no_late_materialization;
        let mut vector_scanner =
            sink.accepts_vectors().then(|| VectorScanner::new(self.plan, pushdown, context)).flatten();
        let yields_vectors = vector_scanner.is_some();
        let mut prefilter =
            uses_late_materialization.then(|| Prefilter::new(self.plan, pushdown, yields_vectors, context)).flatten();
        loop {
            let is_omitted = copier.as_mut().map_or(Ok(None), |copier| copier.try_begin_copy(&mut *reader, sink))?;
            let is_copied = is_omitted.map(|is_omitted| scanner.materializer.omit_columns(is_omitted)).is_some();
            loop {
                let filter = prefilter.as_mut().filter(|_| !is_copied).map(|prefilter| prefilter as _);
                let Some(batch) = reader.next_scan_batch(filter, yields_vectors)? else { return Ok(()) };
                sink.handle_event(MorselEvent::Start(batch.rows.morsel_index))?;
                if let Some(vector_scanner) = vector_scanner.as_mut().filter(|_| batch.vector_row_count > 0) {
                    let columns = ColumnBatch { vectors: &batch.vectors, row_count: batch.vector_row_count };
                    vector_scanner.push_batch(&columns, sink)?;
                }
                push_batch(&batch.rows, &mut scanner, &mut records, sink)?;
                context.monitor.add_progress(batch.rows.stored_bytes);
                if batch.rows.is_last_in_morsel {
                    break;
                }
            }
            if is_copied {
                sink.handle_event(MorselEvent::EndCopy)?;
                scanner.materializer.omit_columns(Vec::new());
            }
            sink.handle_event(MorselEvent::End)?;
        }
    }
}

/// Pushes the selected rows of `batch` to `sink`, a cache-sized range at a time.
fn push_batch(
    batch: &RowBatch<'_>,
    scanner: &mut BatchScanner<'_>,
    records: &mut RecordBuffer,
    sink: &mut dyn LocalSink,
) -> Result<()> {
    let range_len = (BATCH_BYTES / 2 * batch.row_count() / batch.bytes.len().max(1)).clamp(1, BATCH_ROWS);
    for start in (0..batch.row_count()).step_by(range_len) {
        let end = batch.row_count().min(start + range_len);
        scanner.select_rows(batch, start..end)?;
        if scanner.borrow_rows(batch).map_or(Ok(false), |rows| sink.try_push_borrowed(rows))? {
            continue;
        }
        scanner.materialize_rows(batch, records)?;
        if records.len() >= range_len / 2 || end == batch.row_count() {
            sink.push_records(records)?;
            records.reset(2 * BATCH_BYTES);
        }
    }
    Ok(())
}

/// Returns the request that reads `layout` from the table of `scan`, pruned by its predicate and `pushdown`'s keys.
pub(crate) fn create_scan_request(
    scan: &PhysicalScan<'_>,
    layout: &RecordLayout,
    pushdown: Option<&ScanPushdown<'_>>,
    context: &ExecutionContext<'_>,
) -> ScanRequest {
    ScanRequest {
        pruning_predicate: create_pruning_predicate(scan, pushdown, context.tuning),
        ..scan.create_request(layout, &context.memory.create_request_template())
    }
}

#[cfg(test)]
mod tests {
    use spilljoin_planner::{Step, Strategy};

    use crate::test_support::Fixture;

    #[test]
    fn scan_applies_its_predicate_and_then_the_runtime_filter_of_a_later_join() {
        let fixture = Fixture::new("k,v\na,a\na,x\na,skip\n", "k\na\n");
        let steps =
            [Step::on("", "k").with_left_where("v <> 'skip'"), Step::new("").with_left_on("v").with_right_on("k")];
        let (rows, stats) = fixture.try_run_chain(Strategy::Replicated, &steps).unwrap();
        assert_eq!(rows, ["a,a,a"]);
        let input = &stats.inputs[0];
        assert_eq!([input.rows_read, input.rows_filtered_out, input.rows_dropped_for_later_steps], [3, 1, 1]);
    }
}
