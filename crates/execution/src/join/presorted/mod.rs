//! The merge join of presorted inputs (`merge`). Their order is verified before any row is emitted, and threads then
//! merge key ranges directly from the files. A pipe is one range, whose order is checked as it is read.

mod file_cursor;
mod sortedness;
mod sparse_index;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use spilljoin_common::{Error, KIB, Result, format_for_message, run_parallel};
use spilljoin_planner::JoinSide::{self, Left, Right};
use spilljoin_planner::{Order, PhysicalScan, Strategy};
use spilljoin_sort::{KeyOrder, Merger, SortOrder};
use spilljoin_types::{RowId, ScanRequest, Split, SplitReader};

use self::file_cursor::{FileCursor, InlineChecks};
use self::sortedness::SortednessScan;
use self::sparse_index::{KeyBound, choose_range_bounds};
use super::context::JoinContext;
use super::merge_join::MergeJoin;
use super::output::JoinOutputBuilder;
use super::validate::DiscardSink;
use crate::pipeline::PhysicalSink;
use crate::runtime_filter::ScanPushdown;
use crate::scan::{BatchScanner, OrderCheck, create_scan_request};
use crate::write::MorselEvent;

/// The records of a batch of very short rows can be this many times its size.
const RECORD_EXPANSION: usize = 12;
/// The fixed memory of a file's cursor.
const CURSOR_BYTES: usize = 16 * KIB;
/// Enough key ranges for each thread to balance the work.
const RANGES_PER_THREAD: u64 = 32;
const MIN_BATCH_BYTES: usize = 4 * KIB;
const MAX_BATCH_BYTES: usize = 64 * KIB;

/// Runs the join and returns true. If the inputs do not allow it and the strategy is adaptive, emits nothing and
/// returns false.
pub(super) fn try_merge_join(join: &JoinContext<'_>) -> Result<bool> {
    let Some(scans) = join.plan.input_scans() else { return Ok(false) };
    let mut merge = PresortedMerge {
        join,
        scans,
        key_order: KeyOrder::Bytes,
        thread_count: 1,
        batch_bytes: MIN_BATCH_BYTES,
        indexes: None,
    };
    if !merge.fit_buffers(1) {
        let required_bytes = merge.get_memory_bytes() as u64;
        return if join.plan.strategy.is_adaptive {
            Ok(false)
        } else {
            Err(join.create_shortfall_error("table's files", required_bytes))
        };
    }
    if scans.iter().any(|scan| scan.logical.get_stored_bytes().is_none()) {
        let left_order = scans[Left].estimate.sort_orders.first().copied();
        merge.key_order = join.plan.find_common_sort_order().or(left_order).unwrap_or(KeyOrder::Bytes);
    } else if merge.verify_order()? {
        merge.validate_keys()?;
        merge.fit_buffers(join.execution.thread_count());
    } else {
        // The next strategy counts the rows again.
        for side in JoinSide::BOTH {
            *join.execution.metrics.scans[scans[side].logical.input_index].lock() = Default::default();
            *join.metrics().inputs[side].lock() = Default::default();
        }
        return Ok(false);
    }
    merge.merge_ranges().map(|()| true)
}

struct PresortedMerge<'a> {
    join: &'a JoinContext<'a>,
    scans: [&'a PhysicalScan<'a>; 2],
    key_order: KeyOrder,
    thread_count: usize,
    batch_bytes: usize,
    /// For each side, the index of each file; `None` if the inputs were not verified in advance.
    indexes: Option<[Vec<sparse_index::FileIndex>; 2]>,
}

impl PresortedMerge<'_> {
    /// Sets the largest thread count, and then batch size, that fit in the join's memory. Every file is open on every
    /// thread. If nothing fits, returns false and leaves the smallest sizes.
    fn fit_buffers(&mut self, max_thread_count: usize) -> bool {
        let max_batch_bytes = self.join.execution.memory.scan_batch_bytes.min(MAX_BATCH_BYTES);
        for thread_count in (1..=max_thread_count).rev() {
            for halving_count in 0..=(MAX_BATCH_BYTES / MIN_BATCH_BYTES).ilog2() {
                self.thread_count = thread_count;
                self.batch_bytes = (max_batch_bytes >> halving_count).max(MIN_BATCH_BYTES.min(max_batch_bytes));
                if self.get_memory_bytes() <= self.join.memory_bytes() {
                    return true;
                }
            }
        }
        false
    }

    fn create_request(&self, side: JoinSide) -> ScanRequest {
        let request = create_scan_request(self.scans[side], &self.scans[side].layout, None, self.join.execution);
        ScanRequest { batch_bytes: self.batch_bytes, reader_count: 1, ..request }
    }

    fn get_memory_bytes(&self) -> usize {
        let get_side_bytes = |side: JoinSide| {
            let (table, request) = (&self.scans[side].logical.table, self.create_request(side));
            let get_file_bytes = |file_index| {
                let request = ScanRequest { single_file: Some((file_index, None)), ..request.clone() };
                table.get_memory_requirement(&request).get_total_bytes(1)
                    + RECORD_EXPANSION * self.batch_bytes
                    + CURSOR_BYTES
            };
            (0..table.files().len()).map(get_file_bytes).sum::<usize>()
        };
        let max_group_bytes = self.join.get_max_group_bytes(self.thread_count);
        let buffer_bytes =
            MergeJoin::get_memory_bytes(&self.join.execution.spill_manager, max_group_bytes, 4 * self.batch_bytes);
        self.thread_count * (get_side_bytes(Left) + get_side_bytes(Right) + buffer_bytes)
    }

    /// Scans the keys of both inputs. If they can be merged, sets the key order and the indexes, and returns true.
    fn verify_order(&mut self) -> Result<bool> {
        let (join, is_forced) = (self.join, !self.join.plan.strategy.is_adaptive);
        let (mut indexes, mut order_check) = ([Vec::new(), Vec::new()], OrderCheck::default());
        // The smaller input goes first, since a failure there wastes less time.
        for side in [join.build_side(), join.probe_side()] {
            let scan =
                SortednessScan::run(self.scans[side], side, order_check, &join.metrics().inputs[side], join.execution)?;
            match scan.order_check.find_unsorted_row() {
                Some(row_id) if is_forced => return Err(self.create_unsorted_error(side, row_id)),
                None if is_forced || !scan.has_oversized_rows => {}
                _ => return Ok(false),
            }
            let valid_orders: Vec<_> = scan.order_check.list_valid_orders().collect();
            order_check =
                if let [order] = valid_orders[..] { OrderCheck::for_order(order) } else { OrderCheck::default() };
            indexes[side] = scan.indexes;
        }
        self.key_order = order_check.list_valid_orders().next().unwrap_or(KeyOrder::Bytes);
        self.indexes = Some(indexes);
        Ok(true)
    }

    /// Reads each side whose keys must be unique once more, without counting its rows again.
    fn validate_keys(&self) -> Result<()> {
        let (join, execution) = (self.join, self.join.execution);
        for side in JoinSide::BOTH.into_iter().filter(|side| join.plan.logical.sides[*side].requires_unique_keys) {
            let scan_metrics = &execution.metrics.scans[self.scans[side].logical.input_index];
            let (saved_metrics, key_metrics) = (*scan_metrics.lock(), Mutex::default());
            let sink = DiscardSink { sink_count: execution.thread_count() };
            join.read_input(side, &ScanPushdown::new(execution.hash_order, &key_metrics), &sink)?;
            *scan_metrics.lock() = saved_metrics;
        }
        Ok(())
    }

    fn merge_ranges(&self) -> Result<()> {
        let (join, execution) = (self.join, self.join.execution);
        join.record_algorithm(Strategy::Merge);
        let _memory = execution.env.memory_pool.reserve(self.get_memory_bytes(), "merging sorted files")?;
        let order = self.find_output_order();
        let mut outputs = join.create_outputs(order)?;
        let (bounds, next_range) = (self.choose_bounds(order.is_some()), AtomicUsize::new(0));
        let stored_bytes: Option<u64> = self.scans.iter().map(|scan| scan.logical.get_stored_bytes()).sum();
        execution.run_stage("merge sorted files", stored_bytes, || {
            run_parallel(&mut outputs[..self.thread_count], &execution.env.cancellation, |output| {
                let mut merge_join =
                    MergeJoin::new(&execution.spill_manager, join.get_max_group_bytes(self.thread_count));
                for index in std::iter::repeat_with(|| next_range.fetch_add(1, Relaxed))
                    .take_while(|index| *index <= bounds.len())
                {
                    let range = [index.checked_sub(1).map(|previous| bounds[previous]), bounds.get(index).copied()];
                    output.handle_event(MorselEvent::Start(index as u64))?;
                    self.merge_range(range, &mut merge_join, output)?;
                    output.handle_event(MorselEvent::End)?;
                    execution.monitor.add_progress(stored_bytes.unwrap_or(0) / (bounds.len() as u64 + 1));
                }
                Ok(())
            })?;
            Ok(join.metrics().inputs.iter().map(|metrics| metrics.lock().row_count).sum())
        })?;
        join.close_outputs(outputs)
    }

    /// Returns the order that the plan prefers, if the merge produces it without a sort.
    fn find_output_order(&self) -> Option<Order> {
        let plan = self.join.plan;
        let is_single_file = self.scans[Left].logical.table.files().len() == 1;
        if plan.preserves_left_order && is_single_file && !plan.logical.emits_unmatched(Right) {
            return Some(Order::Left);
        }
        let may_emit_null_keys = |side: JoinSide| {
            plan.logical.emits_unmatched(side)
                && (self.indexes.is_none() || self.join.metrics().inputs[side].lock().null_key_count > 0)
        };
        let is_in_key_order = plan.parent_key.is_none()
            && self.key_order == KeyOrder::Bytes
            && !JoinSide::BOTH.into_iter().any(may_emit_null_keys);
        plan.required_order.filter(|order| *order == Order::Key && is_in_key_order)
    }

    /// Returns the keys at which one range ends and the next starts.
    fn choose_bounds(&self, is_ordered: bool) -> Vec<KeyBound<'_>> {
        if self.thread_count == 1 {
            return Vec::new();
        }
        let indexes: Vec<_> = self.indexes.iter().flatten().flatten().collect();
        // With ordered output a range waits for its predecessors, and short ranges keep that wait short.
        let max_range_count = if is_ordered { u64::MAX } else { RANGES_PER_THREAD * self.thread_count as u64 };
        choose_range_bounds(&indexes, self.key_order, max_range_count)
    }

    fn merge_range(
        &self,
        range: [Option<KeyBound<'_>>; 2],
        merge_join: &mut MergeJoin<'_>,
        output: &mut JoinOutputBuilder<'_>,
    ) -> Result<()> {
        let (join, execution, is_verified) = (self.join, self.join.execution, self.indexes.is_some());
        // The verification has counted and validated the rows already.
        let (unused_scan_metrics, unused_key_metrics) = (Mutex::default(), Mutex::default());
        let pushdowns = JoinSide::BOTH.map(|side| {
            ScanPushdown::new(
                self.key_order,
                if is_verified { &unused_key_metrics } else { &join.metrics().inputs[side] },
            )
        });
        let file_counts = self.scans.map(|scan| scan.logical.table.files().len());
        let validators =
            JoinSide::BOTH.map(|side| join.create_validator(side, file_counts[side]).filter(|_| !is_verified));
        let discard_sinks = file_counts.map(|sink_count| DiscardSink { sink_count });
        let validating_sinks =
            JoinSide::BOTH.map(|side| Some(validators[side].as_ref()?.wrap_sink(&discard_sinks[side])));
        let error_factories = JoinSide::BOTH.map(|side| move |row_id| self.create_unsorted_error(side, row_id));

        let create_merger = |side: JoinSide| -> Result<_> {
            let (PhysicalScan { logical, layout, .. }, request) = (self.scans[side], self.create_request(side));
            let metrics =
                if is_verified { &unused_scan_metrics } else { &execution.metrics.scans[logical.input_index] };
            let validation_sinks = validating_sinks[side].as_ref().map(|sink| sink.create_local_sinks(None));
            let mut validation_sinks = validation_sinks.transpose()?.unwrap_or_default();
            let splits = (0..file_counts[side]).filter_map(|file_index| match &self.indexes {
                Some(indexes) => indexes[side][file_index].find_split(file_index, self.key_order, range),
                None => Some(Split::for_file(file_index)),
            });
            let cursors = splits.map(|split| {
                let checks = InlineChecks {
                    order_check: (!is_verified).then(|| OrderCheck::for_order(self.key_order)),
                    create_unsorted_error: &error_factories[side],
                    validation_sink: validation_sinks.pop(),
                };
                let reader = SplitReader::new(&*logical.table, request.clone(), vec![split]);
                let scanner = BatchScanner::new(logical, layout, &pushdowns[side], metrics, execution.env);
                FileCursor::new(reader, scanner, self.key_order, range, checks)
            });
            Ok(Merger::new(
                cursors.collect::<Result<_>>()?,
                SortOrder { key_order: self.key_order, secondary_sort_key: None },
            ))
        };
        let mut mergers = [create_merger(Left)?, create_merger(Right)?];
        merge_join.join_inputs(&mut mergers, Right, output)?;
        mergers.into_iter().flat_map(Merger::into_cursors).try_for_each(FileCursor::finish)?;
        drop(validating_sinks);
        validators.into_iter().flatten().try_for_each(|validator| validator.finish())
    }

    fn create_unsorted_error(&self, side: JoinSide, row_id: RowId) -> Error {
        let sort_key = format_for_message(self.scans[side].layout.key.format_sort_key());
        let error = Error::data("this row is out of key order, and --strategy merge needs both tables sorted alike")
            .remedy(format!("leave out --strategy, or sort the table with `spilljoin sort` on {sort_key}"));
        self.scans[side].logical.table.files()[row_id.file_index()].add_error_location(error, row_id)
    }
}

#[cfg(test)]
mod tests {
    use spilljoin_planner::{Step, Strategy};

    use crate::test_support::{Fixture, create_key_table};

    #[test]
    fn key_ranges_cover_every_row_once_and_an_unsorted_row_is_located() {
        let right = create_key_table((0..2000).step_by(2));
        let (rows, stats) =
            Fixture::new(&create_key_table(0..2000), &right).run_join(Strategy::Merge, Step::on("", "k"));
        assert_eq!(rows, Vec::from_iter(right.lines().skip(1)));
        assert_eq!((stats.spilled_bytes, stats.inputs[0].rows_read), (0, 2000));
        let unsorted = Fixture::new(&create_key_table((0..2000).chain([5])), &right);
        assert_eq!(unsorted.try_run_chain(Strategy::Merge, &[Step::on("", "k")]).unwrap_err().line(), Some(2002));
    }
}
