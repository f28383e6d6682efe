//! Builds the statistics and the warnings of a finished query from its plan and its metrics.

mod match_rules;
mod stats;
mod warnings;

use spilljoin_planner::{JoinSide, LogicalJoin, LogicalScan, PhysicalPlan, QueryPlan, Strategy, format_count};
use spilljoin_storage::RuntimeEnv;

pub use self::stats::{InputStats, SideStats, StageStats, Stats, StepStats};
pub(crate) use self::warnings::MANY_TO_MANY_WARNING;
use self::warnings::{describe_unparsed_keys, list_join_warnings};
use crate::metrics::{JoinMetrics, PlanMetrics, ScanMetrics};

/// Returns the statistics of `plan`, without the stages and the job's resource usage.
pub(crate) fn collect_stats(
    plan: &QueryPlan<'_>,
    metrics: &PlanMetrics,
    optimizer_warnings: &[String],
    env: &RuntimeEnv,
) -> Stats {
    let mut stats = Stats {
        rows_out: metrics.get_result_row_count(),
        memory_budget_bytes: env.memory_pool.limit_bytes() as u64,
        threads: plan.memory.thread_count,
        ..Stats::default()
    };
    let (mut algorithms, mut operator_warnings) = (Vec::new(), Vec::new());
    let get_key_file_algorithm = |is_bloom| if is_bloom { Strategy::Bloom } else { Strategy::KeySet }.to_string();
    for node in plan.root.list_nodes() {
        match node {
            PhysicalPlan::Scan(scan) => {
                add_input_stats(scan.logical, *metrics.scans[scan.logical.input_index].lock(), &mut stats)
            }
            PhysicalPlan::Join(join) => {
                let step = create_step_stats(join.logical, &metrics.joins[join.logical.step_index]);
                algorithms.push(step.strategy.clone());
                stats.steps.push(step);
                operator_warnings.extend(list_join_warnings(join, metrics));
            }
            PhysicalPlan::Sort { input } if input.as_scan().is_some() => algorithms.push("sort".into()),
            PhysicalPlan::KeyFileFilter { filter, .. } => {
                algorithms.push(get_key_file_algorithm(filter.is_bloom));
                operator_warnings
                    .extend(describe_unparsed_keys(&metrics.unparsed_saved_keys.lock(), &filter.file_name));
                operator_warnings
                    .extend(describe_unparsed_keys(&metrics.root_keys.lock().unparsed, &stats.inputs[0].name));
            }
            PhysicalPlan::WriteKeyFile { false_positive_rate, .. } => {
                algorithms.push(get_key_file_algorithm(false_positive_rate.is_some()))
            }
            PhysicalPlan::Sort { .. } | PhysicalPlan::Write { .. } => {}
        }
    }
    stats.warnings.extend(optimizer_warnings.iter().cloned().chain(operator_warnings));
    Stats { strategy: algorithms.join(","), ..stats }
}

fn add_input_stats(scan: &LogicalScan, metrics: ScanMetrics, stats: &mut Stats) {
    let skipped = scan.table.get_skipped_rows();
    stats.notes.extend(scan.table.list_notes());
    stats.warnings.extend(scan.table.list_warnings());
    if skipped.bad_count > 0 {
        stats.warnings.push(format!("{}: skipped {} bad rows", scan.name, format_count(skipped.bad_count)));
    }
    stats.inputs.push(InputStats {
        name: scan.name.clone(),
        files_read: scan.table.files().len() as u64,
        files_pruned: scan.pruned_file_count as u64,
        rows_read: metrics.read_count,
        rows_filtered_out: metrics.read_count - metrics.selected_count,
        rows_dropped_for_later_steps: metrics.pushed_filter_rejected_count,
        empty_rows: skipped.empty_count,
        bad_rows: skipped.bad_count,
    });
}

fn create_step_stats(join: &LogicalJoin, metrics: &JoinMetrics) -> StepStats {
    let output = metrics.output.lock();
    let [left, right] = JoinSide::BOTH.map(|side| {
        let input = metrics.inputs[side].lock();
        // A semi or anti join stops at the first match, so it does not learn which right rows have one.
        let is_counted = side == JoinSide::Left || join.emits_pairs() || join.writes_unmatched(side);
        let matched = is_counted.then_some(output.matched_counts[side]);
        SideStats {
            rows: input.row_count,
            null_keys: input.null_key_count,
            rejected_by_key_filter: input.rejected_count,
            matched,
            // On a cluster, several tasks can match one broadcast row.
            unmatched: matched.map(|matched| input.row_count.saturating_sub(matched)),
        }
    });
    StepStats {
        how: join.how.to_string(),
        strategy: metrics.algorithm.lock().to_string(),
        left,
        right,
        rows_out: output.row_count,
    }
}
