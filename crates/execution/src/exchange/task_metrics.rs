//! The metrics that cluster tasks send to the driver.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use spilljoin_planner::{ExchangePlan, QueryPlan, Strategy};

use crate::driver::Query;
use crate::metrics::PlanMetrics;
use crate::report::{MANY_TO_MANY_WARNING, Stats, collect_stats};

/// The operator metrics and the resource usage of one or more tasks.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct TaskMetrics {
    operators: PlanMetrics,
    /// The bytes that reduce tasks received.
    pub shuffled_bytes: u64,
    spilled_bytes: u64,
    peak_memory_bytes: u64,
    /// The inputs' warnings, some of which arise only in the task that scans the rows.
    input_warnings: BTreeSet<String>,
}

impl TaskMetrics {
    pub(super) fn new(task_operators: &PlanMetrics, spilled_bytes: u64, query: &Query) -> Self {
        let mut operators = PlanMetrics::default();
        operators.merge(task_operators);
        Self {
            operators,
            shuffled_bytes: 0,
            spilled_bytes,
            peak_memory_bytes: query.job.get_peak_memory_bytes(),
            input_warnings: query.bound.plan.list_scans().iter().flat_map(|scan| scan.table.list_warnings()).collect(),
        }
    }

    /// Adds the metrics of other tasks.
    pub fn merge(&mut self, other: Self) {
        self.operators.merge(&other.operators);
        self.shuffled_bytes += other.shuffled_bytes;
        self.spilled_bytes += other.spilled_bytes;
        self.peak_memory_bytes = self.peak_memory_bytes.max(other.peak_memory_bytes);
        self.input_warnings.extend(other.input_warnings);
    }

    pub(super) fn into_stats(self, plan: &QueryPlan<'_>, exchange: &ExchangePlan, query: &Query) -> Stats {
        let mut operators = PlanMetrics::new(&plan.root);
        operators.merge(&self.operators);
        *operators.joins[0].algorithm.get_mut() = exchange.algorithm;
        let mut stats = collect_stats(plan, &operators, &query.warnings, &query.job.env);
        let task_warnings =
            Vec::from_iter(self.input_warnings.into_iter().filter(|text| !stats.warnings.contains(text)));
        stats.warnings.splice(..0, task_warnings);
        if exchange.algorithm == Strategy::Replicated {
            // Several tasks may match one broadcast row, and each sees only its own probe rows of a key.
            let step = &mut stats.steps[0];
            let build_stats = &mut [&mut step.left, &mut step.right][exchange.build_side];
            (build_stats.matched, build_stats.unmatched) = (None, None);
            if let Some(warning) = stats.warnings.iter_mut().find(|warning| warning.starts_with(MANY_TO_MANY_WARNING)) {
                warning.push_str("\n  note: one task alone saw that many");
            }
        }
        Stats { spilled_bytes: self.spilled_bytes, peak_memory_bytes: self.peak_memory_bytes, ..stats }
    }
}
