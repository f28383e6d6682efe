//! Runs a join as independent tasks, which a scheduler such as Spark distributes.
//!
//! Every process opens the same [`ClusterJoin`]. The driver divides the inputs into splits and chooses an
//! [`ExchangePlan`]. Tasks [build](ClusterJoin::build_broadcast) the broadcast, [map](ClusterJoin::map) splits and
//! [reduce](ClusterJoin::reduce) partitions, with the operators that run on one machine. The scheduler transfers opaque
//! bytes between them. A task that runs twice produces the same rows.

mod broadcast;
mod shuffle;
mod split_points;
mod task_metrics;

use std::path::{Path, PathBuf};

use serde::Deserialize;
use spilljoin_common::{Error, KIB, MIB, Result, Size};
pub use spilljoin_planner::ExchangePlan;
use spilljoin_planner::{
    JoinSide, Output, PhysicalJoin, QueryPlan, SpillCompression, Step, Strategy, WriteTarget, check_chain,
};
use spilljoin_sort::KeyOrder;
use spilljoin_storage::OutputFile;
use spilljoin_types::{Input, Split};

use self::broadcast::{BroadcastBuilder, BroadcastRelation};
pub use self::shuffle::{ShuffleReader, ShuffleWriter};
pub use self::split_points::{FileInfo, SplitPoint, SplitSearch};
pub use self::task_metrics::TaskMetrics;
use crate::context::ExecutionContext;
use crate::driver::{Query, create_operator};
use crate::job::check_output_path;
use crate::join::{JoinContext, task_phases};
use crate::pipeline::Downstream;
use crate::report::Stats;
use crate::runtime_filter::ScanPushdown;
use crate::settings::Settings;
use crate::write::OutputSink;

/// A machine runs one task on each core, so the single-machine default of half its RAM would be too much.
const DEFAULT_TASK_MEMORY: Size = Size(512 * MIB as u64);
/// Blocks are written and read on different machines, so their size must not depend on the machine.
const SHUFFLE_BLOCK_BYTES: usize = 32 * KIB;

/// An open join that runs one task at a time. After a failure it must be opened again.
pub struct ClusterJoin {
    query: Query,
    requested_strategy: Strategy,
    output: Output,
}

/// The input and the output of one task.
#[derive(Deserialize)]
pub struct Task {
    /// The plan that the driver chose.
    pub exchange: ExchangePlan,
    /// The side that the task reads.
    pub side: JoinSide,
    /// The splits of that side.
    pub splits: Vec<Split>,
    /// The file for the task's rows, which is committed atomically.
    pub output_path: PathBuf,
    /// Whether the file is written even if it has no rows.
    pub writes_header: bool,
}

impl ClusterJoin {
    /// Opens the tables. Their paths, and that of the `output` directory, must be absolute.
    pub fn open(left: &Input, step: &Step, strategy: Strategy, output: Output, mut settings: Settings) -> Result<Self> {
        for input in [&step.right, left] {
            check_output_path(&input.path, &output.path.join("part-00000"))?;
        }
        settings.memory.get_or_insert(DEFAULT_TASK_MEMORY);
        settings.threads = Some(1);
        settings.stats = None;
        // Every task would scan the other table.
        settings.tuning.no_file_pruning_by_keys = true;
        settings.tuning.block_bytes = Some(SHUFFLE_BLOCK_BYTES);
        if settings.spill_compression == SpillCompression::Auto {
            settings.spill_compression = SpillCompression::Zstd(1);
        }
        let steps = std::slice::from_ref(step);
        check_chain(left, steps, strategy)?;
        let query = Query::prepare(settings, Strategy::ReduceSide, |binder| binder.bind_join(left, steps, None))?;
        if let Some(pipe) = query.bound.plan.list_scans().iter().find(|scan| scan.get_stored_bytes().is_none()) {
            let error = Error::usage("a pipe is not supported on a cluster");
            return Err(error.in_file(&pipe.name).remedy("save it to a file that all workers see"));
        }
        Ok(Self { query, requested_strategy: strategy, output })
    }

    /// Returns the files of each side.
    pub fn list_files(&self) -> Vec<Vec<FileInfo>> {
        self.query.bound.plan.list_scans().iter().map(|scan| FileInfo::list(&*scan.table)).collect()
    }

    /// Finds a row boundary in a text file.
    pub fn find_split_point(&self, search: &SplitSearch) -> Result<SplitPoint> {
        search.run(&*self.query.bound.plan.list_scans()[usize::from(search.side)].table)
    }

    /// Returns the plans to try in order, until the broadcast of one fits. `output_path` is named like the tasks'
    /// output files, and is not created.
    pub fn list_exchange_plans(&self, output_path: &Path) -> Result<Vec<ExchangePlan>> {
        ExchangePlan::list_candidates(get_join(&self.create_plan(output_path)?), self.requested_strategy)
    }

    /// Returns the serialized table, key set or Bloom filter of the task's rows; `None` if it does not fit and the next
    /// exchange plan applies.
    pub fn build_broadcast(&self, task: &Task) -> Result<(Option<Vec<u8>>, TaskMetrics)> {
        self.run_task(task, task.side, 0, |join| {
            let builder =
                BroadcastBuilder::new(&task.exchange, &[], task.exchange.broadcast_bytes, &self.query.job.env)?;
            join.read_build_side(&builder)?;
            builder.into_bytes()
        })
    }

    /// Returns the union of `broadcasts`, like [`Self::build_broadcast`].
    pub fn merge_broadcasts(&self, exchange: &ExchangePlan, broadcasts: &[&[u8]]) -> Result<Option<Vec<u8>>> {
        BroadcastBuilder::new(exchange, broadcasts, exchange.broadcast_bytes, &self.query.job.env)?.into_bytes()
    }

    /// Joins the task's rows with `broadcast` or, if the plan has a shuffle, sorts them into `partition_count`
    /// partitions. Rows that are known to have no match are written by this task.
    pub fn map(&self, task: &Task, broadcast: &[u8], partition_count: usize) -> Result<(ShuffleWriter, TaskMetrics)> {
        let exchange = &task.exchange;
        let uses_broadcast = exchange.broadcast_bytes > 0 && task.side != exchange.build_side;
        self.run_task(task, task.side.opposite(), broadcast.len(), |join| {
            let relation = uses_broadcast.then(|| BroadcastRelation::load(exchange, broadcast, join)).transpose()?;
            match &relation {
                _ if exchange.has_shuffle => {
                    let filter = relation.as_ref().map(BroadcastRelation::as_filter);
                    let filter_bytes = relation.as_ref().map_or(0, |relation| relation.get_memory_bytes(exchange));
                    let runs = task_phases::spill_probe_side(join, filter, filter_bytes, partition_count)?;
                    return Ok(ShuffleWriter::new(task.side, task.splits.first(), runs, partition_count));
                }
                Some(BroadcastRelation::Table(table)) => task_phases::probe_hash_table(join, table)?,
                Some(BroadcastRelation::Keys(keys)) => task_phases::probe_key_set(join, keys)?,
                _ => return Err(Error::internal("a map task has no broadcast")),
            }
            Ok(ShuffleWriter::default())
        })
    }

    /// Returns a receiver for the messages of one partition.
    pub fn create_shuffle_reader(&self) -> Result<ShuffleReader> {
        ShuffleReader::new(&self.query.job.env.temp_space)
    }

    /// Merge-joins the partition in `reader`.
    pub fn reduce(&self, task: &Task, reader: ShuffleReader) -> Result<TaskMetrics> {
        let shuffled_bytes = reader.received_bytes();
        let merge_runs = |join: &JoinContext<'_>| task_phases::merge_runs(join, reader.into_runs()?);
        let ((), mut metrics) = self.run_task(task, task.exchange.build_side, 0, merge_runs)?;
        metrics.shuffled_bytes = shuffled_bytes;
        Ok(metrics)
    }

    /// Checks that no input has changed, and returns the statistics for the merged `metrics` of all tasks.
    pub fn finish(&self, exchange: &ExchangePlan, output_path: &Path, metrics: TaskMetrics) -> Result<Stats> {
        let stats = metrics.into_stats(&self.create_plan(output_path)?, exchange, &self.query);
        self.query.job.check_result(&stats.warnings)?;
        Ok(stats)
    }

    /// Every task plans for the same output format, which determines the record layouts.
    fn create_plan(&self, output_path: &Path) -> Result<QueryPlan<'_>> {
        self.query.create_plan(WriteTarget::Table(&Output { path: output_path.into(), ..self.output.clone() }))
    }

    /// Runs `work` on the join of a plan that builds on `build_side`, with `reserved_bytes` of its memory in use.
    fn run_task<T>(
        &self,
        task: &Task,
        build_side: JoinSide,
        reserved_bytes: usize,
        work: impl FnOnce(&JoinContext<'_>) -> Result<T>,
    ) -> Result<(T, TaskMetrics)> {
        let job = &self.query.job;
        let initial_spilled_bytes = job.env.temp_space.written_bytes();
        let mut plan = self.create_plan(&task.output_path)?;
        task.exchange.restrict_to_task(&mut plan, build_side, &task.splits, reserved_bytes);
        let _broadcast_memory = job.env.memory_pool.reserve(reserved_bytes, "the broadcast")?;
        let (sink, file) = (&*plan.root.list_table_outputs()[0].sink, OutputFile::create(&task.output_path, &job.env)?);
        sink.open(file.clone());

        let (execution, join) = (&ExecutionContext::new(job, &plan), get_join(&plan));
        let inputs = join.inputs.each_ref().map(|input| create_operator(input, execution));
        let result = work(&JoinContext {
            plan: join,
            execution,
            inputs: inputs.each_ref().map(|input| &**input),
            pushdown: &ScanPushdown::new(KeyOrder::Bytes, &execution.metrics.root_keys),
            downstream: Downstream::Rows(&OutputSink::new(sink, execution)),
        })?;
        sink.finish()?;
        if task.writes_header || execution.metrics.get_result_row_count() > 0 {
            OutputFile::commit(&[file])?;
        }
        let spilled_bytes = job.env.temp_space.written_bytes() - initial_spilled_bytes;
        Ok((result, TaskMetrics::new(&execution.metrics, spilled_bytes, &self.query)))
    }
}

fn get_join<'p, 'a>(plan: &'p QueryPlan<'a>) -> &'p PhysicalJoin<'a> {
    plan.root.list_joins()[0]
}
