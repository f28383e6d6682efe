//! The external sort-merge join (`reduce-side`): both sides become hash-sorted runs, and each hash partition is
//! merge-joined by one thread.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use spilljoin_common::{Result, run_parallel};
use spilljoin_planner::JoinSide::{self, Left, Right};
use spilljoin_planner::{LogicalJoin, Strategy};
use spilljoin_sort::{ExternalSorter, LocalSorter, NULL_PREFIX, RunSet};

use super::build_filter::BuildKeys;
use super::context::JoinContext;
use super::hash_join::HashJoinState;
use super::hybrid::{InMemoryPartition, PartitioningProber};
use super::merge_join::MergeJoin;
use super::output::{EmitMode, JoinOutputBuilder, MatchState};
use super::probe::{Prober, stream_probe_side};
use crate::record::RowRef;

/// Spills the probe side and merges it with `build_runs`. The probe rows of the in-memory `partition` do not spill.
pub(super) fn run_reduce_side_join(
    join: &JoinContext<'_>,
    build_runs: RunSet<'_>,
    partition: Option<InMemoryPartition>,
) -> Result<()> {
    let side = join.probe_side();
    let memory_bytes = join.memory_bytes() - partition.as_ref().map_or(0, |partition| partition.memory_bytes);
    let table = partition.as_ref().map(|partition| &partition.table);
    let filter = BuildKeys { join, runs: &build_runs, table }.create_filter(memory_bytes)?;
    join.record_algorithm(filter.as_ref().map_or(Strategy::ReduceSide, |filter| filter.algorithm));

    let sorter_bytes = memory_bytes - filter.as_ref().map_or(0, |filter| filter.memory_bytes);
    let sorter = join.execution.create_sorter(join.get_sort_order(side), build_runs.partition_count, sorter_bytes);
    sorter.start_spilling();
    let pushdown = join.create_pushdown(side, filter.as_ref().map(|filter| &*filter.filter));
    let mut outputs = match partition {
        None => stream_probe_side(join, pushdown, |_| SpillProber::create_all(&sorter, side))?,
        Some(InMemoryPartition { buckets, table, .. }) => {
            let state = HashJoinState::new(join, &table)?;
            let mut outputs = stream_probe_side(join, pushdown, |_| {
                let probers = state.create_probers(|| None).zip(SpillProber::create_all(&sorter, side)?);
                Ok(probers.map(|(table, spill)| PartitioningProber::new(&buckets, table, spill)).collect())
            })?;
            state.finalize_build_rows(&mut outputs)?;
            outputs
        }
    };
    drop(filter);
    let probe_runs = sorter.finish_as_runs()?;
    merge_partitions(
        join,
        if side == Left { [probe_runs, build_runs] } else { [build_runs, probe_runs] },
        &mut outputs,
    )?;
    join.close_outputs(outputs)
}

/// Spills the probe rows that may have a match, and finalizes the others.
pub(super) struct SpillProber<'s, 'a> {
    sorter: LocalSorter<'s, 'a>,
    side: JoinSide,
}

impl<'s, 'a> SpillProber<'s, 'a> {
    pub fn create_all(sorter: &'s ExternalSorter<'a>, side: JoinSide) -> Result<Vec<Self>> {
        Ok(sorter.create_local_sorters()?.into_iter().map(|sorter| Self { sorter, side }).collect())
    }
}

impl Prober for SpillProber<'_, '_> {
    const IS_PIPELINED: bool = false;

    fn probe_rows<'r>(
        &mut self,
        hashes: &[u64],
        get_row: impl Fn(usize) -> RowRef<'r>,
        output: &mut JoinOutputBuilder<'_>,
    ) -> Result<()> {
        for (index, &hash) in hashes.iter().enumerate() {
            match hash {
                NULL_PREFIX => output.finalize_row(self.side, get_row(index), MatchState::Unmatched)?,
                _ => get_row(index).push_to_sorter(&mut self.sorter, hash)?,
            }
        }
        Ok(())
    }

    fn finish(self) -> Result<()> {
        self.sorter.finish()
    }
}

/// The merge join of one partition, or of part of a skewed one.
#[derive(Clone, Copy)]
struct MergeTask {
    partition: usize,
    /// The side whose rows of one key are buffered.
    buffered_side: JoinSide,
    /// The task reads the other side's runs whose index is `slice_index` modulo `slice_count`.
    slice_index: usize,
    slice_count: usize,
    mode: EmitMode,
    /// The estimated cost.
    bytes: u64,
}

/// Merge-joins the runs of both `sides`, after reducing their number until all threads' cursors fit in memory.
pub(super) fn merge_partitions(
    join: &JoinContext<'_>,
    mut sides: [RunSet<'_>; 2],
    outputs: &mut [JoinOutputBuilder<'_>],
) -> Result<()> {
    let (execution, memory_bytes) = (join.execution, join.exclusive_memory_bytes());
    let spill_manager = &execution.spill_manager;
    let max_record_bytes = sides.iter().map(RunSet::get_max_record_bytes).max().unwrap_or(0);
    let min_thread_bytes = sides.iter().map(RunSet::get_min_merger_bytes).sum::<usize>()
        + MergeJoin::get_memory_bytes(spill_manager, 0, max_record_bytes);
    let thread_count = (memory_bytes / (2 * min_thread_bytes)).clamp(1, outputs.len());
    let max_group_bytes = join.get_max_group_bytes(thread_count);
    let buffer_bytes = MergeJoin::get_memory_bytes(spill_manager, max_group_bytes, max_record_bytes);
    let merger_bytes = (memory_bytes / thread_count).saturating_sub(buffer_bytes);

    let smaller = if sides[Right].get_merger_bytes() < sides[Left].get_merger_bytes() { Right } else { Left };
    sides[smaller].reduce_run_count(merger_bytes / 2, memory_bytes, thread_count)?;
    let remaining_bytes = merger_bytes.saturating_sub(sides[smaller].get_merger_bytes());
    sides[smaller.opposite()].reduce_run_count(remaining_bytes, memory_bytes, thread_count)?;
    let thread_bytes = buffer_bytes + sides.iter().map(RunSet::get_merger_bytes).sum::<usize>();
    // Only a spilled key group holds two of the largest records, so a single thread reserves the second on demand.
    let deferred_bytes = if thread_count == 1 { max_record_bytes } else { 0 };
    let _memory = execution.env.memory_pool.reserve(thread_count * thread_bytes - deferred_bytes, "merging runs")?;

    let (tasks, next_task) = (create_tasks(join.plan.logical, &sides, thread_count), AtomicUsize::new(0));
    execution.run_stage("merge runs", Some(tasks.iter().map(|task| task.bytes).sum()), || {
        run_parallel(&mut outputs[..thread_count], &execution.env.cancellation, |output| {
            let mut merge_join = MergeJoin::new(spill_manager, max_group_bytes);
            merge_join.deferred_memory = Some((&execution.env.memory_pool, deferred_bytes));
            while let Some(task) = tasks.get(next_task.fetch_add(1, Relaxed)) {
                let partitions = task.partition..task.partition + 1;
                let [left, right] = JoinSide::BOTH.map(|side| {
                    let includes_run = |run| side == task.buffered_side || run % task.slice_count == task.slice_index;
                    sides[side].create_merger(partitions.clone(), includes_run)
                });
                output.mode = task.mode;
                merge_join.join_inputs(&mut [left?, right?], task.buffered_side, output)?;
                if task.mode == EmitMode::ALL {
                    sides.iter().for_each(|runs| runs.release(partitions.clone()));
                }
                execution.monitor.add_progress(task.bytes);
            }
            Ok(())
        })?;
        Ok(sides.iter().map(RunSet::count_rows).sum())
    })
}

/// Returns the tasks, largest first, so that no thread ends with a long one.
fn create_tasks(join: &LogicalJoin, sides: &[RunSet<'_>; 2], thread_count: usize) -> Vec<MergeTask> {
    let partition_count = sides[Left].partition_count;
    let total_bytes: u64 = sides.iter().map(|runs| runs.get_stored_bytes(0..partition_count)).sum();
    let mut tasks = Vec::new();
    for partition in 0..partition_count {
        let sizes = sides.each_ref().map(|runs| runs.get_stored_bytes(partition..partition + 1));
        let must_buffer_right = join.picks_one_right_row() || !join.emits_pairs();
        let buffered_side = if must_buffer_right || sizes[Right] <= sizes[Left] { Right } else { Left };
        let bytes = sizes[Left] + sizes[Right];
        let whole = MergeTask { partition, buffered_side, slice_index: 0, slice_count: 1, mode: EmitMode::ALL, bytes };
        let thread_shares = (bytes * thread_count as u64 / total_bytes.max(1)) as usize + 1;
        let slice_count = thread_shares.min(thread_count).min(sides[buffered_side.opposite()].runs.len());
        if slice_count < 2 {
            tasks.push(whole);
            continue;
        }
        // A skewed partition is sliced by runs. No slice sees all matches of a buffered row, so one more task
        // finalizes those rows.
        let mode = EmitMode { emits_pairs: true, finalizes: JoinSide::BOTH.map(|side| side != buffered_side) };
        let slice = MergeTask { slice_count, mode, bytes: bytes / slice_count as u64, ..whole };
        tasks.extend((0..slice_count).map(|slice_index| MergeTask { slice_index, ..slice }));
        let mode = EmitMode { emits_pairs: false, finalizes: JoinSide::BOTH.map(|side| side == buffered_side) };
        tasks.push(MergeTask { mode, bytes: bytes / 2, ..whole });
    }
    tasks.sort_by_key(|task| Reverse(task.bytes));
    tasks
}

#[cfg(test)]
mod tests {
    use spilljoin_planner::{How, Step, Strategy};

    use crate::test_support::{Fixture, create_key_table};

    #[test]
    fn sliced_partition_finalizes_each_row_once() {
        let mut fixture = Fixture::new(&create_key_table([7; 3000].into_iter()), &create_key_table(0..100));
        fixture.settings.tuning.max_table_bytes = Some(4096);
        let (rows, stats) = fixture.run_join(Strategy::ReduceSide, Step::on("", "k").with_how(How::Full));
        assert_eq!(rows.len(), 3099);
        assert_eq!([stats.steps[0].left.matched, stats.steps[0].right.matched], [Some(3000), Some(1)]);
    }
}
