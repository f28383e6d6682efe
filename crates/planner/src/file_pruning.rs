//! File pruning: finds what a logical plan requires of the partition columns of one scan.

use spilljoin_expr::{Expr, Key};

use crate::join_side::JoinSide;
use crate::logical::{LogicalJoin, LogicalPlan, LogicalScan, list_key_columns};

/// A row of a scan can affect the result only if its `key` equals the `source_key` of a row of `source`.
pub struct KeyRequirement<'a> {
    /// The key over the partition columns of the pruned scan.
    pub key: Key,
    /// The scan on the other side of a join.
    pub source: &'a LogicalScan,
    /// The key over the columns of `source`, with the same encoding as `key`.
    pub source_key: Key,
}

/// Returns the requirements that the joins of `plan` place on the `partition_columns` of the scan of `input_index`.
pub fn list_key_requirements<'a>(
    plan: &'a LogicalPlan,
    input_index: usize,
    partition_columns: &[usize],
) -> Vec<KeyRequirement<'a>> {
    let inputs = plan.inputs().iter();
    let mut requirements =
        Vec::from_iter(inputs.flat_map(|input| list_key_requirements(input, input_index, partition_columns)));
    let LogicalPlan::Join(join) = plan else { return requirements };
    for side in
        JoinSide::BOTH.into_iter().filter(|side| !join.emits_unmatched(*side) && !join.inspects_every_row(*side))
    {
        let trace_parts =
            |side: JoinSide, parts: &[usize]| trace_key(&join.inputs[side], join.sides[side].key.select_parts(parts));
        let is_partition_part = |part: &usize| {
            trace_parts(side, &[*part]).is_some_and(|(scan, key)| {
                scan.input_index == input_index
                    && list_key_columns(&key).iter().all(|column| partition_columns.contains(column))
            })
        };
        let parts = Vec::from_iter((0..join.sides[side].key.parts().len()).filter(is_partition_part));
        if !parts.is_empty()
            && let Some((_, key)) = trace_parts(side, &parts)
            && let Some((source, source_key)) = trace_parts(side.opposite(), &parts)
        {
            requirements.push(KeyRequirement { key, source, source_key });
        }
    }
    requirements
}

/// Rewrites `key`, which is over the columns of `plan`, as a key over the one scan that determines it. Removing a row of
/// that scan removes only rows of `plan` with that row's key.
fn trace_key(plan: &LogicalPlan, key: Key) -> Option<(&LogicalScan, Key)> {
    match plan {
        LogicalPlan::Scan(scan) => Some((scan, key)),
        LogicalPlan::Filter { input, .. } => trace_key(input, key),
        LogicalPlan::Projection { input, outputs } => {
            trace_key(input, key.substitute(&|column| -> Expr { outputs[column].expr.clone() }))
        }
        LogicalPlan::Join(join) => {
            let side = join.find_single_side(&list_key_columns(&key)).filter(|side| is_row_independent(join, *side))?;
            trace_key(&join.inputs[side], key.remap_columns(&|column| join.get_input_column(column)))
        }
        _ => None,
    }
}

/// Returns whether each result row of `join` has a row of `side`, and depends on no other row of that side.
fn is_row_independent(join: &LogicalJoin, side: JoinSide) -> bool {
    !join.requires_every_row(side) && !join.emits_unmatched(side.opposite())
}
