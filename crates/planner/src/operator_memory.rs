//! Divides the operator memory of a [`MemoryPlan`] among the joins, their validation and the sort of the result.

use spilljoin_common::MIB;

use crate::memory_plan::MemoryPlan;
use crate::options::{Order, Strategy};
use crate::physical::{JoinMemory, PhysicalJoin, PhysicalPlan};
use crate::strategy::estimate_build_bytes;

/// The fewest spilling joins for which a shared workspace gives each more memory to merge in than to sort in.
const MIN_JOINS_FOR_WORKSPACE: usize = 3;
/// The memory that each thread needs in each spilling join of such a chain.
const MIN_SPILLING_BYTES_PER_THREAD: usize = MIB / 2;

/// Sets the memory of each join in `root`, and [`MemoryPlan::sort_bytes`].
pub(crate) fn assign_operator_memory(root: &mut PhysicalPlan<'_>, memory: &mut MemoryPlan, requested: Strategy) {
    if matches!(requested, Strategy::Auto | Strategy::Replicated) {
        let table_bytes = root.list_joins().into_iter().map(estimate_build_bytes).fold(0, u64::saturating_add);
        memory.reclaim_sink_memory(root, table_bytes.saturating_add(table_bytes / 8));
    }
    let total_bytes = memory.operator_bytes;
    let joins = root.list_joins();
    let mut demands = Vec::new();
    for join in &joins {
        let table_bytes = estimate_build_bytes(join);
        let with_margin = table_bytes.saturating_add(table_bytes / 4).saturating_add(MIB as u64);
        demands.push(if requested == Strategy::Merge { u64::MAX } else { with_margin });
        // Validation sorts only keys, which needs little memory.
        demands.extend(has_validation(join).then_some(total_bytes as u64 / 8));
    }
    let has_sort = root.list_nodes().iter().any(|node| matches!(node, PhysicalPlan::Sort { .. }));
    if has_sort {
        // A merge of presorted inputs probably yields key order, so its readers take priority over the sort.
        let is_presorted = matches!(joins[..], [join]
            if join.required_order == Some(Order::Key) && join.find_common_sort_order().is_some());
        demands.push(if is_presorted { total_bytes as u64 / 3 } else { u64::MAX });
    }

    // Returns the memory of each join, the indexes of those that spill with it, and the memory of the sort.
    let divide = |min_share_bytes: usize| {
        let mut shares = divide_memory(total_bytes, &demands, min_share_bytes).into_iter();
        let mut take_share = |is_needed: bool| is_needed.then(|| shares.next()).flatten().unwrap_or(0);
        let join_memories = Vec::from_iter(joins.iter().map(|join| JoinMemory {
            join_bytes: take_share(true),
            validation_bytes: take_share(has_validation(join)),
            workspace_bytes: 0,
        }));
        let is_spilling = |index: &usize| match requested {
            Strategy::Auto => estimate_build_bytes(joins[*index]) > join_memories[*index].join_bytes as u64,
            forced => matches!(forced, Strategy::Bloom | Strategy::ReduceSide),
        };
        let spilling_indexes: Vec<_> = (0..joins.len()).filter(is_spilling).collect();
        (join_memories, spilling_indexes, take_share(true))
    };
    let (mut join_memories, mut spilling_indexes, mut sort_bytes) = divide(0);
    if spilling_indexes.len() + usize::from(has_sort) >= MIN_JOINS_FOR_WORKSPACE {
        // A table that barely fits must not leave the spilling joins so little that each merges in several passes.
        (join_memories, spilling_indexes, sort_bytes) = divide(memory.thread_count * MIN_SPILLING_BYTES_PER_THREAD);
    }
    if spilling_indexes.len() >= MIN_JOINS_FOR_WORKSPACE {
        share_workspace(&mut join_memories, &spilling_indexes);
    }
    memory.sort_bytes = sort_bytes;
    root.visit_joins_mut(|join| join.memory = join_memories[join.logical.step_index]);
}

fn has_validation(join: &PhysicalJoin<'_>) -> bool {
    join.logical.sides.iter().any(|side| side.requires_unique_keys)
}

/// Moves half the memory of each spilling join into one workspace.
fn share_workspace(join_memories: &mut [JoinMemory], spilling_indexes: &[usize]) {
    let workspace_bytes = spilling_indexes.iter().map(|index| join_memories[*index].join_bytes / 2).sum();
    for index in spilling_indexes {
        let memory = &mut join_memories[*index];
        memory.join_bytes -= memory.join_bytes / 2;
        memory.workspace_bytes = workspace_bytes;
    }
}

/// Divides `total_bytes` among operators with these `demands`. Small demands are met first, since an operator that
/// spills anyway loses little with a smaller share. Each gets at least `min_share_bytes`, up to an equal share.
fn divide_memory(total_bytes: usize, demands: &[u64], min_share_bytes: usize) -> Vec<usize> {
    let equal_share = total_bytes / demands.len().max(1);
    let base_share = min_share_bytes.clamp(equal_share / 4, equal_share);
    let mut shares = vec![base_share; demands.len()];
    let mut free_bytes = total_bytes - base_share * demands.len();
    let mut indexes_by_demand: Vec<usize> = (0..demands.len()).collect();
    indexes_by_demand.sort_by_key(|index| demands[*index]);
    let mut unmet_indexes = Vec::new();
    for index in indexes_by_demand {
        match usize::try_from(demands[index]).map(|demand| demand.saturating_sub(base_share)) {
            Ok(extra_bytes) if extra_bytes <= free_bytes => {
                shares[index] += extra_bytes;
                free_bytes -= extra_bytes;
            }
            _ => unmet_indexes.push(index),
        }
    }
    let recipients = if unmet_indexes.is_empty() { (0..demands.len()).collect() } else { unmet_indexes };
    for index in &recipients {
        shares[*index] += free_bytes / recipients.len();
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_demands_are_met_and_the_rest_goes_to_spilling_operators() {
        assert_eq!(divide_memory(1200, &[u64::MAX, 700, 10], 0), [400, 700, 100]);
        assert_eq!(divide_memory(800, &[100, 300], 0), [300, 500]);
        assert_eq!(divide_memory(800, &[900, 900], 0), [400, 400]);
        assert_eq!(divide_memory(1200, &[u64::MAX, 700, 10], 300), [450, 450, 300]);
    }
}
