//! The multi-pass hash join, for a build side of a few times the memory and a columnar probe side.
//!
//! The build side is spilled in hash partitions. Each pass loads as many as fit into a hash table, and scans the probe
//! side for the rows of those partitions. Late materialization makes that cheaper than spilling the probe side.

use std::ops::Range;

use parking_lot::Mutex;
use spilljoin_common::{Result, run_parallel};
use spilljoin_planner::{MAX_PASS_COUNT, Strategy};
use spilljoin_sort::{Cursor, END_PREFIX, ExternalSorter, RunSet, SortResult};

use super::context::JoinContext;
use super::hash_join::{finish_table, probe_table};
use super::reduce_side::run_reduce_side_join;
use crate::runtime_filter::{KeyPartition, ScanPushdown};

/// With many partitions, each pass can use nearly all of the memory.
const PARTITION_COUNT: usize = 64;
/// This fraction of the memory is left for the unused ends of slabs, and for the buffers of a vectorized probe.
const SLACK_DIVISOR: usize = 16;

/// Runs the join in passes, or as a reduce-side join if the build side turns out to be too large or too skewed for that.
pub(super) fn run_multi_pass_join(join: &JoinContext<'_>) -> Result<()> {
    let sorter =
        join.execution.create_sorter(join.get_sort_order(join.build_side()), PARTITION_COUNT, join.memory_bytes());
    sorter.start_spilling();
    join.read_build_side(&join.create_build_sink(&sorter))?;
    let runs = sorter.finish_as_runs()?;
    let merger_bytes = join.execution.thread_count() * runs.get_merger_bytes();
    let table_bytes = join.memory_bytes().saturating_sub(merger_bytes);
    let Some(mut passes) = divide_partitions(&runs, join.execution.tuning.limit_table_bytes(table_bytes)) else {
        return run_reduce_side_join(join, runs, None);
    };
    let (side, mut outputs, mut first_scan_metrics) = (join.probe_side(), Vec::new(), None);
    let scan_index = join.plan.inputs[side].as_scan().map_or(0, |scan| scan.logical.input_index);
    let (scan_metrics, key_metrics) = (&join.execution.metrics.scans[scan_index], &join.metrics().inputs[side]);
    let (mut pushdown, discarded_metrics) = (join.create_pushdown(side, None), Mutex::default());
    while let Some(partitions) = passes.pop() {
        let table = match load_table(join, &runs, partitions.clone(), table_bytes)? {
            SortResult::InMemory(table) => table,
            SortResult::Spilled(_) if partitions.len() > 1 => {
                let middle = partitions.start.midpoint(partitions.end);
                passes.extend([middle..partitions.end, partitions.start..middle]);
                continue;
            }
            SortResult::Spilled(_) => return Err(join.create_shortfall_error("table", table_bytes as u64)),
        };
        runs.release(partitions.clone());
        // Without a partition, every row reaches the table's runtime filter in every pass, so only the first
        // pass updates the key metrics.
        let partition =
            KeyPartition { partitions, partition_count: PARTITION_COUNT, hash_order: join.execution.hash_order };
        let partition = pushdown.keeps_unmatched.then_some(partition);
        outputs = probe_table(
            join,
            (&table, table.get_memory_bytes()),
            ScanPushdown { partition, ..pushdown.clone() },
            outputs,
        )?;
        let mut scan_metrics = scan_metrics.lock();
        let first_metrics = *first_scan_metrics.get_or_insert(*scan_metrics);
        (scan_metrics.read_count, scan_metrics.selected_count) =
            (first_metrics.read_count, first_metrics.selected_count);
        if !pushdown.keeps_unmatched {
            *scan_metrics = first_metrics;
            pushdown.metrics = &discarded_metrics;
        }
    }
    join.close_outputs(outputs)?;
    if !pushdown.keeps_unmatched {
        let (mut keys, matched_count) = (key_metrics.lock(), join.metrics().output.lock().matched_counts[side]);
        keys.rejected_count = (keys.row_count - keys.null_key_count).saturating_sub(matched_count);
    }
    join.record_algorithm(Strategy::Replicated);
    Ok(())
}

/// Returns the partitions of each pass, last pass first, if few passes of `table_bytes` suffice.
fn divide_partitions(runs: &RunSet<'_>, table_bytes: usize) -> Option<Vec<Range<usize>>> {
    let max_bytes = (table_bytes - table_bytes / SLACK_DIVISOR) as u64;
    let get_bytes = |partitions: Range<usize>| {
        let (row_count, record_bytes) = runs.get_record_totals(partitions);
        ExternalSorter::estimate_table_bytes(row_count, record_bytes)
    };
    // A partition cannot be divided, so it must fit with a wide margin.
    if (0..PARTITION_COUNT).any(|partition| get_bytes(partition..partition + 1) > max_bytes / 4) {
        return None;
    }
    (1..=MAX_PASS_COUNT).find_map(|pass_count| {
        let get_boundary = |pass: usize| pass * PARTITION_COUNT / pass_count;
        let passes = Vec::from_iter((0..pass_count).rev().map(|pass| get_boundary(pass)..get_boundary(pass + 1)));
        passes.iter().all(|partitions| get_bytes(partitions.clone()) <= max_bytes).then_some(passes)
    })
}

/// Reads `partitions` of `runs` into a table of at most `table_bytes`.
fn load_table<'a>(
    join: &JoinContext<'a>,
    runs: &RunSet<'_>,
    partitions: Range<usize>,
    table_bytes: usize,
) -> Result<SortResult<'a>> {
    let (sorter, env) = (join.create_sorter(join.build_side(), table_bytes).with_huge_pages(), join.execution.env);
    let remaining_partitions = Mutex::new(partitions);
    run_parallel(sorter.create_local_sorters()?, &env.cancellation, |mut sorter| {
        let _reservation = env.memory_pool.reserve(runs.get_merger_bytes(), "merging runs")?;
        while let Some(partition) = { remaining_partitions.lock().next() } {
            env.cancellation.check()?;
            for run_index in 0..runs.runs.len() {
                let mut cursor = runs.create_merger(partition..partition + 1, |index| index == run_index)?;
                while cursor.prefix() != END_PREFIX {
                    sorter.push(cursor.prefix(), cursor.record())?;
                    cursor.advance()?;
                }
            }
        }
        sorter.finish()
    })?;
    finish_table(join, sorter)
}
