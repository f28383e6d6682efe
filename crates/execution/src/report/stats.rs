//! The statistics that a job returns.

use std::fmt;

use serde::Serialize;
use spilljoin_common::{Size, format_for_message};
use spilljoin_planner::{TextTree, format_count};

/// The statistics of a finished job. It displays as the command line's summary.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// The strategy that ran; for a chain, a comma-separated list with one for each step.
    pub strategy: String,
    /// The rows written.
    pub rows_out: u64,
    /// The bytes written to temporary files.
    pub spilled_bytes: u64,
    /// The requests to object stores and HTTP servers before the commit, including retries.
    pub remote_requests: u64,
    /// The bytes downloaded from them.
    pub downloaded_bytes: u64,
    /// The peak resident memory of the whole process.
    pub peak_memory_bytes: u64,
    /// The budget.
    pub memory_budget_bytes: u64,
    /// The time from start to finish.
    pub seconds: f64,
    /// The threads used.
    pub threads: usize,
    /// The tables, in the order in which they were named.
    pub inputs: Vec<InputStats>,
    /// The joins, in order.
    pub steps: Vec<StepStats>,
    /// The passes over the data, in order.
    pub stages: Vec<StageStats>,
    /// How the inputs were read, where that was not obvious.
    pub notes: Vec<String>,
    /// Indications that the result may not be the intended one.
    pub warnings: Vec<String>,
}

/// The row counts of one input table.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct InputStats {
    /// Its path.
    pub name: String,
    /// The files that were opened.
    pub files_read: u64,
    /// The files that partition values or the statistics of a Delta log excluded.
    pub files_pruned: u64,
    /// The rows read. Parts of a Parquet file that were skipped do not count.
    pub rows_read: u64,
    /// The rows that a predicate on this table rejected.
    pub rows_filtered_out: u64,
    /// The rows that the runtime filter of a later join in the chain rejected.
    pub rows_dropped_for_later_steps: u64,
    /// Blank lines, which are not rows.
    pub empty_rows: u64,
    /// Rows left out under `--bad-rows skip`.
    pub bad_rows: u64,
}

/// The statistics of one join.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StepStats {
    /// Its type.
    pub how: String,
    /// Its strategy.
    pub strategy: String,
    /// The left rows.
    pub left: SideStats,
    /// The right rows.
    pub right: SideStats,
    /// The rows of its result.
    pub rows_out: u64,
}

/// The row counts of one side of a join.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SideStats {
    /// The rows that reached the join.
    pub rows: u64,
    /// The rows with a null key.
    pub null_keys: u64,
    /// The rows that the other side's runtime filter rejected before they were copied or spilled.
    pub rejected_by_key_filter: u64,
    /// The rows with a match; `None` for the right side of a semi or anti join, which does not compute it.
    pub matched: Option<u64>,
    /// The rows without a match, where `matched` is known.
    pub unmatched: Option<u64>,
}

/// One pass over the data.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StageStats {
    /// Its description.
    pub name: String,
    /// The rows that it read.
    pub rows: u64,
    /// Its elapsed time.
    pub seconds: f64,
}

impl Stats {
    /// Returns the JSON that `--stats` writes.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).unwrap_or_default() + "\n"
    }

    /// Returns the tree of the first `step_count` joins.
    fn to_tree(&self, step_count: usize) -> TextTree {
        let Some(step) = step_count.checked_sub(1).map(|last| &self.steps[last]) else {
            return self.inputs[0].to_tree();
        };
        let mut children = vec![self.to_tree(step_count - 1), self.inputs[step_count].to_tree()];
        for (child, side) in children.iter_mut().zip([&step.left, &step.right]) {
            let matching = side.matched.zip(side.unmatched).map(|(matched, unmatched)| {
                format!("{} matched, {} unmatched", format_count(matched), format_count(unmatched))
            });
            let others = [(side.null_keys, "with a null key"), (side.rejected_by_key_filter, "ruled out early by key")];
            child.lines.extend(Some(format_counts(matching, &others)).filter(|line| !line.is_empty()));
        }
        TextTree {
            lines: vec![format!("{} join, {}: {} rows", step.how, step.strategy, format_count(step.rows_out))],
            children,
        }
    }
}

impl InputStats {
    fn to_tree(&self) -> TextTree {
        let others = [
            (self.rows_filtered_out, "filtered out"),
            (self.rows_dropped_for_later_steps, "dropped for a later step"),
            (self.empty_rows, "empty skipped"),
            (self.bad_rows, "bad skipped"),
        ];
        let read = format!("{}: {} read", format_for_message(&self.name), format_count(self.rows_read));
        TextTree { lines: vec![format_counts(Some(read), &others)], children: Vec::new() }
    }
}

/// Joins `first` and the non-zero `others` with commas.
fn format_counts(first: Option<String>, others: &[(u64, &str)]) -> String {
    let others =
        others.iter().filter(|(count, _)| *count > 0).map(|(count, label)| format!("{} {label}", format_count(*count)));
    first.into_iter().chain(others).collect::<Vec<_>>().join(", ")
}

impl fmt::Display for Stats {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.inputs.is_empty() {
            self.to_tree(self.steps.len()).fmt(out)?;
        }
        let (spilled, peak, budget) =
            (Size(self.spilled_bytes), Size(self.peak_memory_bytes), Size(self.memory_budget_bytes));
        write!(
            out,
            "{} rows in {:.2} s; spilled {spilled}; peak memory {peak} of {budget}",
            format_count(self.rows_out),
            self.seconds
        )
    }
}
