//! Estimates how many pairs of rows share a key, which is what a join without an index tests.

use std::collections::HashMap;

use crate::physical::{PhysicalJoin, PhysicalPlan};
use crate::text_tree::format_count;

/// Testing this many pairs takes about a minute.
const LARGE_PAIR_COUNT: f64 = 1e9;

/// Returns a warning for each join of `plan` that will evaluate a predicate on very many pairs.
pub fn list_pair_count_warnings(plan: &PhysicalPlan<'_>) -> Vec<String> {
    let describe_join = |join: &PhysicalJoin<'_>| {
        let logical = join.logical;
        let predicate =
            logical.condition.iter().chain(join.filter).find(|predicate| logical.reads_both_sides(predicate))?;
        // A semi or anti join stops at a row's first match.
        let tests_every_pair = logical.emits_pairs() && !logical.picks_one_right_row() && logical.range.is_none();
        let pair_count = estimate_pair_count(join).filter(|count| tests_every_pair && *count >= LARGE_PAIR_COUNT)?;
        let rounding = 10_f64.powf(pair_count.log10().floor() - 1.0);
        Some(format!(
            "{predicate} can only be tested pair by pair, on about {} pairs\n  help: add an equality, or a range such as \
             x BETWEEN low AND high, joined to the rest by AND",
            format_count(((pair_count / rounding).round() * rounding) as u64)
        ))
    };
    plan.list_joins().into_iter().filter_map(describe_join).collect()
}

/// Returns the product of the row counts, times the probability that two sampled rows have the same key.
fn estimate_pair_count(join: &PhysicalJoin<'_>) -> Option<f64> {
    let [left, right] = join.input_estimates();
    let product = left.get_row_count()? as f64 * right.get_row_count()? as f64;
    if !join.logical.has_key() {
        return Some(product);
    }
    let mut left_counts = HashMap::new();
    left.hashes.iter().for_each(|hash| *left_counts.entry(hash).or_insert(0.0) += 1.0);
    let equal_count: f64 = right.hashes.iter().filter_map(|hash| left_counts.get(hash)).sum();
    // Two tables in the same order have samples with the same keys, but no more pairs than their repetitions allow.
    let limit = left.get_row_count()? as f64 * right.get_rows_per_key();
    Some((product * equal_count / (left.hashes.len() * right.hashes.len()).max(1) as f64).min(limit))
}
