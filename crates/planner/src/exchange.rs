//! Plans the data movement of a join on a cluster: a broadcast of the build side, a shuffle of both sides, or both.
//! The driver chooses once, and each task restricts the ordinary plan to its splits.

use serde::{Deserialize, Serialize};
use spilljoin_common::{Error, KIB, Result};
use spilljoin_types::Split;

use crate::estimate::Estimate;
use crate::join_side::JoinSide::{self, Left, Right};
use crate::options::Strategy;
use crate::physical::{JoinStrategy, PhysicalJoin, PhysicalPlan};
use crate::physical_planner::QueryPlan;
use crate::strategy::{estimate_bloom_filter_bytes, is_selective, may_key_set_fit};

const MIN_BLOOM_FILTER_BYTES: u64 = 64 * KIB as u64;
const BLOOM_BLOCK_BYTES: usize = 32;
/// Spark cannot transfer a value of 2 GiB.
const MAX_BROADCAST_BYTES: usize = 2_000_000_000;

/// How the tasks of one join exchange rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExchangePlan {
    /// The join algorithm, which determines the content of the broadcast.
    pub algorithm: Strategy,
    /// The side that is broadcast.
    pub build_side: JoinSide,
    /// The maximum memory of the broadcast; 0 if there is none.
    pub broadcast_bytes: usize,
    /// Whether there are reduce tasks.
    pub has_shuffle: bool,
    /// Whether the user requested the algorithm, so that there is no fallback.
    pub is_forced: bool,
    /// The estimated size of the records of both sides.
    record_bytes: u64,
}

impl ExchangePlan {
    /// Returns the plans to try in order, until the broadcast of one fits.
    pub fn list_candidates(join: &PhysicalJoin<'_>, requested: Strategy) -> Result<Vec<Self>> {
        let (logical, estimates) = (join.logical, join.input_estimates());
        // A task holds the broadcast twice, serialized and loaded, and needs some memory to sort in.
        let max_bytes = (join.memory.join_bytes / 5 * 2).min(MAX_BROADCAST_BYTES);
        let sizes = estimates.map(Estimate::get_table_bytes);
        let smaller = if sizes[Right] <= sizes[Left] { Right } else { Left };
        // No task sees all the matches of a broadcast row, so none could tell whether to emit it by itself.
        let can_broadcast = |side: &JoinSide| !logical.writes_unmatched(*side) && !logical.emits_matched_once(*side);
        let table_side = [smaller, smaller.opposite()].into_iter().find(can_broadcast);
        let bloom_bytes = estimate_bloom_filter_bytes(estimates[smaller].get_row_count().unwrap_or(0));

        let create_plan = |algorithm: Strategy, build_side: JoinSide| Self {
            algorithm,
            build_side,
            broadcast_bytes: match algorithm {
                Strategy::ReduceSide => 0,
                Strategy::Bloom => {
                    let bytes = bloom_bytes.max(MIN_BLOOM_FILTER_BYTES).min(max_bytes as u64) as usize;
                    bytes / BLOOM_BLOCK_BYTES * BLOOM_BLOCK_BYTES
                }
                _ => max_bytes,
            },
            has_shuffle: algorithm != Strategy::Replicated
                && !(algorithm == Strategy::KeySet && logical.is_existence_join()),
            is_forced: requested != Strategy::Auto,
            record_bytes: estimates.into_iter().filter_map(Estimate::get_record_bytes).fold(0, u64::saturating_add),
        };
        Ok(match (requested, table_side) {
            (Strategy::Auto, _) => {
                let broadcast_only = if logical.is_existence_join() {
                    may_key_set_fit(estimates[Right], max_bytes).then(|| create_plan(Strategy::KeySet, Right))
                } else {
                    let side = table_side.filter(|side| sizes[*side] <= max_bytes as u64);
                    side.map(|side| create_plan(Strategy::Replicated, side))
                };
                // A Bloom filter costs one more pass over the build side.
                let is_useful = is_selective(estimates[smaller]) || sizes[smaller] <= sizes[smaller.opposite()] / 16;
                let uses_bloom = is_useful && bloom_bytes / 3 <= max_bytes as u64;
                let shuffle = create_plan(if uses_bloom { Strategy::Bloom } else { Strategy::ReduceSide }, smaller);
                broadcast_only.into_iter().chain([shuffle]).collect()
            }
            (Strategy::Replicated, Some(side)) => vec![create_plan(requested, side)],
            (Strategy::Replicated, None) => {
                let cause = format!("--strategy replicated cannot serve a {} join on a cluster", logical.how);
                return Err(Error::usage(cause).remedy("leave out --strategy"));
            }
            (Strategy::KeySet, _) if logical.is_existence_join() => vec![create_plan(requested, Right)],
            _ => vec![create_plan(requested, smaller)],
        })
    }

    /// Restricts `plan` to a task that reads `splits` and holds `reserved_bytes` of broadcast data. The task's
    /// `build_side` is the opposite of the side that it probes with or shuffles.
    pub fn restrict_to_task(
        &self,
        plan: &mut QueryPlan<'_>,
        build_side: JoinSide,
        splits: &[Split],
        reserved_bytes: usize,
    ) {
        plan.root.visit_mut(&mut |node| match node {
            PhysicalPlan::Scan(scan) => scan.splits = Some(splits.to_vec()),
            PhysicalPlan::Join(join) => {
                join.strategy = JoinStrategy { algorithm: self.algorithm, build_side, ..JoinStrategy::default() };
                join.memory.join_bytes = join.memory.join_bytes.saturating_sub(reserved_bytes);
                join.preserves_left_order = false;
            }
            _ => {}
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::How;
    use crate::test_support::{create_step, with_query_plan};

    #[test]
    fn side_with_unmatched_output_is_never_broadcast_as_a_table() {
        for (how, expected) in [
            (How::Left, &[Strategy::Replicated, Strategy::Bloom][..]),
            (How::Anti, &[Strategy::KeySet, Strategy::Bloom]),
            (How::Full, &[Strategy::Bloom]),
        ] {
            let candidates = with_query_plan(&[create_step("products").with_how(how)], |plan| {
                ExchangePlan::list_candidates(plan.root.list_joins()[0], Strategy::Auto).unwrap()
            });
            assert_eq!(Vec::from_iter(candidates.iter().map(|plan| plan.algorithm)), expected, "{how}");
        }
    }
}
