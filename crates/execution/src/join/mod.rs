//! The join operator. Each strategy finds the rows that share a key in its own way, and passes them to a
//! [`JoinOutputBuilder`](output::JoinOutputBuilder), which implements the join types.

mod build_columns;
mod build_filter;
mod context;
mod hash_join;
mod hybrid;
mod interval;
mod key_group;
mod key_range;
mod key_set_join;
mod match_bitmap;
mod merge_join;
mod multi_pass;
mod output;
mod presorted;
mod probe;
mod projection;
mod reduce_side;
pub(crate) mod task_phases;
mod validate;
mod vector_join;

use spilljoin_common::{MIB, Result};
use spilljoin_planner::{PhysicalJoin, Strategy};
use spilljoin_sort::{ExternalSorter, SortResult};

pub(crate) use self::context::JoinContext;
use crate::context::ExecutionContext;
use crate::pipeline::{Downstream, Operator};
use crate::runtime_filter::ScanPushdown;

/// A build side that is expected to exceed this size starts on huge pages.
const HUGE_PAGE_TABLE_BYTES: u64 = MIB as u64;

pub(crate) struct JoinOperator<'a> {
    pub plan: &'a PhysicalJoin<'a>,
    pub context: &'a ExecutionContext<'a>,
    pub inputs: [Box<dyn Operator + 'a>; 2],
}

impl Operator for JoinOperator<'_> {
    fn execute(&self, pushdown: &ScanPushdown<'_>, downstream: Downstream<'_>) -> Result<()> {
        let inputs = self.inputs.each_ref().map(|input| &**input);
        let join = &JoinContext { plan: self.plan, execution: self.context, inputs, pushdown, downstream };
        let strategy = &self.plan.strategy;
        if let Some(fields) = self.plan.expressions.bound_fields.filter(|_| strategy.uses_interval_index) {
            return interval::run_interval_join(join, fields);
        }
        if strategy.tries_merge && presorted::try_merge_join(join)? {
            return Ok(());
        }
        if strategy.tries_passes {
            return multi_pass::run_multi_pass_join(join);
        }
        let build = match strategy.algorithm {
            Strategy::KeySet if self.plan.logical.is_existence_join() => match key_set_join::try_key_set_join(join)? {
                Some(spilled_keys) => spilled_keys,
                None => return Ok(()),
            },
            Strategy::Replicated => build_hash_table(join)?,
            _ => {
                let (runs, partition) = hybrid::partition_build_side(join)?;
                return reduce_side::run_reduce_side_join(join, runs, partition);
            }
        };
        match build {
            SortResult::InMemory(table) => hash_join::run_hash_join(join, &table),
            SortResult::Spilled(runs) if strategy.algorithm == Strategy::Replicated && !strategy.is_adaptive => {
                let spilled_bytes = runs.get_stored_bytes(0..runs.partition_count);
                let table_bytes = ExternalSorter::estimate_table_bytes(runs.count_rows(), spilled_bytes);
                let estimated_bytes = join.get_estimate(join.build_side()).get_record_bytes().unwrap_or(0);
                Err(join.create_shortfall_error("table", table_bytes.max(estimated_bytes)))
            }
            SortResult::Spilled(runs) => reduce_side::run_reduce_side_join(join, runs, None),
        }
    }
}

/// Reads a build side that is expected to fit. If it does not, the result is sorted runs.
fn build_hash_table<'a>(join: &JoinContext<'a>) -> Result<SortResult<'a>> {
    let mut sorter = join.create_sorter(join.build_side(), join.memory_bytes());
    if join.get_estimate(join.build_side()).get_table_bytes() > HUGE_PAGE_TABLE_BYTES {
        sorter = sorter.with_huge_pages();
    }
    join.read_build_side(&join.create_build_sink(&sorter))?;
    hash_join::finish_table(join, sorter)
}

#[cfg(test)]
mod tests {
    use spilljoin_planner::{Step, Strategy};

    use crate::test_support::{Fixture, create_key_table};

    #[test]
    fn forced_hash_join_fails_where_an_adaptive_one_spills() {
        let mut fixture = Fixture::new(&create_key_table((0..900).rev()), &create_key_table((0..500).rev()));
        fixture.settings.tuning.max_table_bytes = Some(2048);
        let error = fixture.try_run_chain(Strategy::Replicated, &[Step::on("", "k")]).unwrap_err();
        assert!(error.to_string().contains("under --strategy replicated, the right table needs"), "{error}");
        let (rows, stats) = fixture.run_join(Strategy::Auto, Step::on("", "k"));
        assert!(rows.len() == 500 && stats.spilled_bytes > 0, "{stats}");
    }
}
