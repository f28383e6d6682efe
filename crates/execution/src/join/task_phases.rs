//! The phases of the join strategies, for cluster tasks to run separately.

use spilljoin_common::Result;
use spilljoin_filter::KeySet;
use spilljoin_planner::JoinSide::{Left, Right};
use spilljoin_sort::{JoinHashTable, LocalSorter, Run, RunSet, SortResult};
use spilljoin_types::Record;

use super::context::JoinContext;
use super::probe::stream_probe_side;
use super::reduce_side::{SpillProber, merge_partitions};
use super::{hash_join, key_set_join};
use crate::runtime_filter::RuntimeFilter;

/// Returns the hash table of the build side's `records`, if it fits.
pub(crate) fn load_hash_table<'r>(
    join: &JoinContext<'_>,
    records: impl Iterator<Item = &'r [u8]>,
) -> Result<Option<JoinHashTable>> {
    let sorter = join.create_sorter(join.build_side(), join.memory_bytes());
    let mut local_sorters = sorter.create_local_sorters()?;
    for record in records.map(Record) {
        local_sorters[0].push(join.execution.hash_order.get_prefix(record.key()), record)?;
    }
    local_sorters.into_iter().try_for_each(LocalSorter::finish)?;
    Ok(if let SortResult::InMemory(table) = sorter.finish()? { Some(table) } else { None })
}

/// Joins the probe side with `table`.
pub(crate) fn probe_hash_table(join: &JoinContext<'_>, table: &JoinHashTable) -> Result<()> {
    hash_join::run_hash_join(join, table)
}

/// Runs a semi or anti join with the right side's `keys`.
pub(crate) fn probe_key_set(join: &JoinContext<'_>, keys: &KeySet) -> Result<()> {
    key_set_join::probe_key_set(join, keys)
}

/// Sorts the probe side into runs of `partition_count` partitions. The rows that `filter` rejects, and those with a
/// null key, are finalized instead.
pub(crate) fn spill_probe_side(
    join: &JoinContext<'_>,
    filter: Option<&dyn RuntimeFilter>,
    filter_bytes: usize,
    partition_count: usize,
) -> Result<Vec<Run>> {
    let (side, memory_bytes) = (join.probe_side(), join.memory_bytes().saturating_sub(filter_bytes));
    let sorter = join.execution.create_sorter(join.get_sort_order(side), partition_count, memory_bytes);
    sorter.start_spilling();
    let mut pushdown = join.create_pushdown(side, filter);
    // Every attempt of the task must write the same rows. Otherwise a row could be in both one attempt's output file
    // and another's runs.
    pushdown.allows_filter_bypass = !join.plan.logical.writes_unmatched(side);
    join.close_outputs(stream_probe_side(join, pushdown, |_| SpillProber::create_all(&sorter, side))?)?;
    Ok(sorter.finish_as_runs()?.runs)
}

/// Merge-joins the single-partition runs of both sides.
pub(crate) fn merge_runs(join: &JoinContext<'_>, [left, right]: [Vec<Run>; 2]) -> Result<()> {
    let spill = &join.execution.spill_manager;
    let create_set =
        |runs, side| RunSet { runs, order: join.get_sort_order(side), partition_count: 1, spill_manager: spill };
    let mut outputs = join.create_outputs(None)?;
    merge_partitions(join, [create_set(left, Left), create_set(right, Right)], &mut outputs)?;
    join.close_outputs(outputs)
}
