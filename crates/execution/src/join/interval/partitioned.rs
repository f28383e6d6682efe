//! The spilling join for keys that are spread over many hash partitions. Each thread indexes one partition of the build
//! side at a time, and probes it with that partition of the probe side. Nothing in it is serial.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use spilljoin_common::{Result, append_slices, run_parallel};
use spilljoin_planner::{BATCH_BYTES, BATCH_ROWS, JoinSide, Strategy};
use spilljoin_sort::{
    BoundFields, Cursor, END_PREFIX, ExternalSorter, IntervalTable, NULL_PREFIX, RunSet, SortOrder, TableSize,
};

use super::finalize_build_rows;
use super::prober::{IntervalProber, Pass, get_record};
use crate::join::context::JoinContext;
use crate::join::match_bitmap::MatchBitmaps;
use crate::join::output::JoinOutputBuilder;
use crate::join::probe::{Prober, stream_probe_side};
use crate::join::reduce_side::SpillProber;
use crate::record::{RecordBuffer, RowRef};

const MAX_PARTITION_COUNT: u64 = 256;
/// The lists of the runs' partitions may take the join's memory divided by this.
const METADATA_DIVISOR: u64 = 8;
/// The leading bits of a probe row's sort prefix that are those of its hash. They include the bits of its partition.
const HASH_BITS: u32 = 16;

/// Returns the number of partitions in the runs of `join`.
pub(super) fn choose_partition_count(join: &JoinContext<'_>) -> usize {
    if !join.plan.logical.has_key() {
        return 1;
    }
    let (memory_bytes, thread_count) = (join.memory_bytes() as u64, join.execution.thread_count() as u64);
    let estimate_bytes = |side| {
        let run_count = join.get_estimate(side).get_table_bytes() / (memory_bytes / thread_count).max(1);
        ExternalSorter::estimate_partition_bytes(run_count.saturating_add(thread_count))
    };
    let partition_bytes: u64 = JoinSide::BOTH.map(estimate_bytes).iter().sum();
    (memory_bytes / METADATA_DIVISOR / partition_bytes).clamp(1, MAX_PARTITION_COUNT) as usize
}

/// Returns the size of a table that holds any partition of `runs`, if each thread has memory for one, and none is so large
/// that threads would be idle.
pub(super) fn find_table_size(join: &JoinContext<'_>, runs: &RunSet<'_>, fields: BoundFields) -> Option<TableSize> {
    let (size, thread_count) = (TableSize::for_any_partition(runs), join.execution.thread_count());
    let max_bytes = join.execution.tuning.limit_table_bytes(join.memory_bytes() / thread_count * 3 / 4);
    let is_balanced = (size.row_count() * thread_count) as u64 <= runs.count_rows();
    (is_balanced && size.get_bytes(fields) <= max_bytes).then_some(size)
}

pub(super) fn run_partitioned_join(
    join: &JoinContext<'_>,
    fields: [BoundFields; 2],
    mut build_runs: RunSet<'_>,
    table_size: TableSize,
) -> Result<()> {
    let (execution, side) = (join.execution, join.probe_side());
    join.record_algorithm(Strategy::ReduceSide);
    let order = SortOrder { key_order: execution.hash_order, secondary_sort_key: None };
    let sorter = execution.create_sorter(order, build_runs.partition_count, join.memory_bytes());
    sorter.start_spilling();
    let mut outputs = stream_probe_side(join, join.create_pushdown(side, None), |_| {
        let create_prober = |spill| ClusteringProber { spill, fields: fields[side], prefixes: Vec::new() };
        Ok(SpillProber::create_all(&sorter, side)?.into_iter().map(create_prober).collect())
    })?;
    let probe_runs = sorter.finish_as_runs()?;

    let (memory_bytes, pool) = (join.exclusive_memory_bytes(), &execution.env.memory_pool);
    let table_bytes = table_size.get_bytes(fields[join.build_side()]);
    let merger_bytes = (memory_bytes / outputs.len()).saturating_sub(table_bytes + 2 * BATCH_BYTES);
    build_runs.reduce_run_count(merger_bytes, memory_bytes, outputs.len())?;
    let reader_bytes = build_runs
        .get_merger_bytes()
        .max(probe_runs.get_min_merger_bytes() + 2 * BATCH_BYTES + probe_runs.get_max_record_bytes());
    let thread_count = (memory_bytes / (table_bytes + reader_bytes)).clamp(1, outputs.len());
    let _memory = pool.reserve(thread_count * reader_bytes, "merging runs")?;

    let get_bytes = |index: usize| {
        [&build_runs, &probe_runs].map(|runs| runs.get_stored_bytes(index..index + 1)).iter().sum::<u64>()
    };
    let mut partitions = Vec::from_iter((0..build_runs.partition_count).filter(|index| get_bytes(*index) > 0));
    partitions.sort_by_cached_key(|index| Reverse(get_bytes(*index)));
    let next_task = AtomicUsize::new(0);
    execution.run_stage("merge runs", Some(partitions.iter().copied().map(get_bytes).sum()), || {
        run_parallel(&mut outputs[..thread_count], &execution.env.cancellation, |output| {
            let mut table = IntervalTable::allocate(table_size, fields[join.build_side()], pool)?;
            while let Some(&index) = partitions.get(next_task.fetch_add(1, Relaxed)) {
                table.load(&mut build_runs.create_merger(index..index + 1, |_| true)?)?;
                probe_table(join, fields, &table, (&probe_runs, index), output)?;
                execution.monitor.add_progress(get_bytes(index));
            }
            Ok(())
        })?;
        Ok(build_runs.count_rows() + probe_runs.count_rows())
    })?;
    join.close_outputs(outputs)
}

/// Probes `table` with one `partition` of `probe_runs` on this thread, and finalizes its rows.
fn probe_table(
    join: &JoinContext<'_>,
    fields: [BoundFields; 2],
    table: &IntervalTable,
    (probe_runs, partition): (&RunSet<'_>, usize),
    output: &mut JoinOutputBuilder<'_>,
) -> Result<()> {
    let (bitmaps, pass) = (MatchBitmaps::new(join, table.row_count(), 1)?, Pass::for_single_table(join, fields, table));
    for bitmap in bitmaps.list_thread_bitmaps() {
        let (mut prober, mut records) = (IntervalProber::new(&pass, bitmap, None), RecordBuffer::default());
        for run in &probe_runs.runs {
            let mut cursor = probe_runs.create_cursor(run, partition)?;
            while cursor.prefix() != END_PREFIX {
                append_slices(&mut records.bytes, [cursor.record().0]);
                records.end_record(cursor.prefix());
                cursor.advance()?;
                if records.len() == BATCH_ROWS || records.bytes.len() >= BATCH_BYTES || cursor.prefix() == END_PREFIX {
                    prober.probe_rows(&records.prefixes, |index| records.get_record(index).into(), output)?;
                    records.reset(BATCH_BYTES);
                }
            }
        }
    }
    finalize_build_rows(join, table, &bitmaps, std::slice::from_mut(output))
}

/// Spills the probe side in about the order of key and start, so that each run reads a table from front to back. Only the
/// partition of a row affects the result.
struct ClusteringProber<'s, 'a> {
    spill: SpillProber<'s, 'a>,
    fields: BoundFields,
    prefixes: Vec<u64>,
}

impl Prober for ClusteringProber<'_, '_> {
    const IS_PIPELINED: bool = false;

    fn probe_rows<'r>(
        &mut self,
        hashes: &[u64],
        get_row: impl Fn(usize) -> RowRef<'r>,
        output: &mut JoinOutputBuilder<'_>,
    ) -> Result<()> {
        self.prefixes.clear();
        self.prefixes.extend(hashes.iter().enumerate().map(|(index, hash)| {
            let start = self.fields.get_interval(get_record(get_row(index))).start.prefix;
            if *hash == NULL_PREFIX { NULL_PREFIX } else { hash & !(u64::MAX >> HASH_BITS) | start >> HASH_BITS | 1 }
        }));
        self.spill.probe_rows(&self.prefixes, get_row, output)
    }

    fn finish(self) -> Result<()> {
        self.spill.finish()
    }
}
