//! The state of one running join, which all strategies use to read its inputs.

use spilljoin_common::{Error, MIB, MemoryPool, Result, run_parallel};
use spilljoin_planner::{Estimate, JoinSide, Order, PhysicalJoin, Strategy};
use spilljoin_sort::{ExternalSorter, SortOrder};

use super::output::JoinOutputBuilder;
use super::validate::UniquenessValidator;
use crate::chunk_copy::ChunkCopyRequest;
use crate::context::ExecutionContext;
use crate::metrics::JoinMetrics;
use crate::pipeline::{Downstream, Operator, PhysicalSink};
use crate::runtime_filter::{PushedRuntimeFilter, RuntimeFilter, ScanPushdown};
use crate::sort::SortSink;

/// Several partitions for each thread balance the merge phase.
const PARTITIONS_PER_THREAD: usize = 8;
const MAX_PARTITION_COUNT: usize = 256;
const MAX_GROUP_BYTES: usize = 64 * MIB;

pub(crate) struct JoinContext<'a> {
    pub plan: &'a PhysicalJoin<'a>,
    pub execution: &'a ExecutionContext<'a>,
    pub inputs: [&'a dyn Operator; 2],
    /// What the parent operator requests of the join's output.
    pub pushdown: &'a ScanPushdown<'a>,
    pub downstream: Downstream<'a>,
}

impl<'a> JoinContext<'a> {
    pub fn build_side(&self) -> JoinSide {
        self.plan.strategy.build_side
    }

    pub fn probe_side(&self) -> JoinSide {
        self.build_side().opposite()
    }

    pub fn memory_bytes(&self) -> usize {
        self.plan.memory.join_bytes
    }

    /// Returns the memory for a phase in which no other join sorts an input or merges runs.
    pub fn exclusive_memory_bytes(&self) -> usize {
        self.plan.memory.join_bytes + self.plan.memory.workspace_bytes
    }

    pub fn metrics(&self) -> &'a JoinMetrics {
        &self.execution.metrics.joins[self.plan.logical.step_index]
    }

    pub fn get_estimate(&self, side: JoinSide) -> &'a Estimate {
        self.plan.inputs[side].estimate()
    }

    /// Returns the maximum size of one key's rows that each of `thread_count` merging threads buffers.
    pub fn get_max_group_bytes(&self, thread_count: usize) -> usize {
        self.execution.tuning.max_group_bytes.unwrap_or((self.memory_bytes() / thread_count / 16).min(MAX_GROUP_BYTES))
    }

    pub fn get_sort_order(&self, side: JoinSide) -> SortOrder {
        SortOrder {
            key_order: self.execution.hash_order,
            secondary_sort_key: self.plan.expressions.secondary_sort_fields[side],
        }
    }

    /// Creates a hash-partitioned sorter for the records of `side`.
    pub fn create_sorter(&self, side: JoinSide, memory_bytes: usize) -> ExternalSorter<'a> {
        let partition_count = match self.execution.thread_count() {
            1 => 1,
            thread_count => (PARTITIONS_PER_THREAD * thread_count).min(MAX_PARTITION_COUNT),
        };
        self.execution.create_sorter(self.get_sort_order(side), partition_count, memory_bytes)
    }

    pub fn create_build_sink<'s, 'm>(&self, sorter: &'s ExternalSorter<'m>) -> SortSink<'s, 'm> {
        SortSink { sorter, keeps_unmatched: self.plan.logical.writes_unmatched(self.build_side()) }
    }

    /// Returns what to request of the input on `side`, given a filter of the other side's keys.
    pub fn create_pushdown<'f>(&self, side: JoinSide, runtime_filter: Option<&'f dyn RuntimeFilter>) -> ScanPushdown<'f>
    where
        'a: 'f,
    {
        let join = self.plan.logical;
        ScanPushdown {
            runtime_filter,
            keeps_unmatched: join.writes_unmatched(side)
                || join.sides[side].requires_unique_keys
                || join.checks_bounds(),
            pushed_filters: self.list_pushed_filters(side),
            ..ScanPushdown::new(self.execution.hash_order, &self.metrics().inputs[side])
        }
    }

    /// Returns the runtime filters of later joins that apply to the input on `side`.
    fn list_pushed_filters(&self, side: JoinSide) -> Vec<PushedRuntimeFilter<'a>> {
        if !self.plan.accepts_runtime_filters(side) {
            return Vec::new();
        }
        let parent_filter = self.pushdown.runtime_filter.filter(|_| !self.pushdown.keeps_unmatched);
        let filters =
            self.pushdown.pushed_filters.iter().map(|pushed| ((&pushed.key, pushed.filter), &pushed.build_keys));
        filters
            .chain(self.plan.parent_key.as_ref().zip(parent_filter).zip(Some(&self.pushdown.build_keys)))
            .filter_map(|((key, filter), build_keys)| {
                let key_order = filter.get_key_order().unwrap_or(self.execution.hash_order);
                let key = self.plan.push_key_to_input(key, side)?;
                Some(PushedRuntimeFilter { key, filter, key_order, build_keys: build_keys.clone() })
            })
            .collect()
    }

    /// Returns the parent join's request to copy column chunks, or the output's if this join writes to it directly.
    pub fn get_chunk_copy_request(&self) -> Option<ChunkCopyRequest<'a>> {
        let is_scanned_in_order = self.plan.required_order == Some(Order::Left)
            && self.probe_side() == JoinSide::Left
            && self.plan.inputs[JoinSide::Left].as_scan().is_some()
            && !self.plan.logical.emits_unmatched(JoinSide::Right);
        let output = match self.downstream {
            Downstream::Records(_) => return self.pushdown.chunk_copy.clone(),
            Downstream::Rows(output) => output,
            Downstream::RowsIfOrdered { output, .. } => is_scanned_in_order.then_some(output)?,
        };
        ChunkCopyRequest::for_result(output.sink, self.plan.outputs.len())
    }

    /// Pushes the records of the build side to `sink`.
    pub fn read_build_side(&self, sink: &dyn PhysicalSink) -> Result<()> {
        self.read_input(self.build_side(), &self.create_pushdown(self.build_side(), None), sink)
    }

    /// Pushes the records of `side` to `sink`, validating their keys if the plan requires it.
    pub fn read_input(&self, side: JoinSide, pushdown: &ScanPushdown<'_>, sink: &dyn PhysicalSink) -> Result<()> {
        let Some(validator) = self.create_validator(side, self.execution.thread_count()) else {
            return self.inputs[side].execute(pushdown, Downstream::Records(sink));
        };
        self.inputs[side].execute(pushdown, Downstream::Records(&validator.wrap_sink(sink)))?;
        validator.finish()
    }

    /// Returns a validator for `side` that `sink_count` local sinks feed, if its keys must be unique.
    pub fn create_validator(&self, side: JoinSide, sink_count: usize) -> Option<UniquenessValidator<'a>> {
        let row_id_field = self.plan.expressions.validation_fields[side]?;
        let (key, memory_bytes) = (&self.plan.logical.sides[side].key, self.plan.memory.validation_bytes / 2);
        Some(UniquenessValidator::new(self.execution, key, row_id_field, sink_count, memory_bytes))
    }

    /// Returns one output builder for each thread, for rows that are produced in `order`.
    pub fn create_outputs(&self, order: Option<Order>) -> Result<Vec<JoinOutputBuilder<'a>>> {
        JoinOutputBuilder::create_all(self.plan, self.execution, self.pushdown, self.downstream, order)
    }

    pub fn close_outputs(&self, outputs: Vec<JoinOutputBuilder<'_>>) -> Result<()> {
        run_parallel(outputs, &self.execution.env.cancellation, JoinOutputBuilder::close)
    }

    pub fn record_algorithm(&self, algorithm: Strategy) {
        *self.metrics().algorithm.lock() = algorithm;
    }

    /// Returns the error for a forced strategy whose data `structure` needs `bytes`.
    pub fn create_shortfall_error(&self, structure: &str, bytes: u64) -> Error {
        let purpose =
            format!("under --strategy {}, the {} {structure}", self.plan.strategy.algorithm, self.build_side());
        let available_bytes = self.memory_bytes();
        let bytes = usize::try_from(bytes).unwrap_or(usize::MAX).max(available_bytes + available_bytes / 8);
        MemoryPool::create_shortfall_error(bytes, available_bytes, &purpose)
            .remedy("raise --memory, or leave out --strategy")
    }
}
