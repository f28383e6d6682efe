//! The state that the operators of one running plan share.

use std::time::Instant;

use parking_lot::{Mutex, ReentrantMutex};
use spilljoin_common::{Error, FaultInjector, MemoryPool, Result};
use spilljoin_planner::{MemoryPlan, QueryPlan, Tuning};
use spilljoin_sort::{ExternalSorter, KeyOrder, SortOrder, SpillManager};
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::{DataFile, RowId};

use crate::job::JobContext;
use crate::metrics::PlanMetrics;
use crate::monitor::Monitor;
use crate::report::StageStats;

pub(crate) struct ExecutionContext<'a> {
    pub env: &'a RuntimeEnv,
    pub tuning: &'a Tuning,
    pub monitor: &'a Monitor,
    pub memory: &'a MemoryPlan,
    pub spill_manager: SpillManager,
    /// The key order of hash tables and of the runs of joins.
    pub hash_order: KeyOrder,
    /// Held while a join copies an oversized row, since the budget has headroom for only one.
    pub oversized_row_lock: ReentrantMutex<()>,
    /// Divides [`MemoryPlan::cache_bytes`], which are already reserved.
    pub cache_pool: MemoryPool,
    pub metrics: PlanMetrics,
    /// The finished stages.
    pub stages: Mutex<Vec<StageStats>>,
    /// The files of each input table.
    input_files: Vec<&'a [DataFile]>,
}

impl<'a> ExecutionContext<'a> {
    pub fn new(job: &'a JobContext, plan: &'a QueryPlan<'a>) -> Self {
        Self {
            env: &job.env,
            tuning: &job.settings.tuning,
            monitor: &job.monitor,
            memory: &plan.memory,
            spill_manager: plan.memory.create_spill_manager(&job.env),
            hash_order: job.settings.tuning.get_hash_order(),
            oversized_row_lock: ReentrantMutex::new(()),
            cache_pool: MemoryPool::new(plan.memory.cache_bytes, FaultInjector::default()),
            metrics: PlanMetrics::new(&plan.root),
            stages: Mutex::default(),
            input_files: plan.root.list_scans().iter().map(|scan| scan.logical.table.files()).collect(),
        }
    }

    /// Returns the number of threads in every pipeline.
    pub fn thread_count(&self) -> usize {
        self.memory.thread_count
    }

    /// Creates a sorter that all threads fill.
    pub fn create_sorter(&self, order: SortOrder, partition_count: usize, memory_bytes: usize) -> ExternalSorter<'_> {
        let memory_bytes = self.tuning.limit_table_bytes(memory_bytes);
        ExternalSorter::new(&self.spill_manager, order, partition_count, self.thread_count(), memory_bytes)
    }

    /// Runs `work`, which returns its row count, as a stage that appears in the progress and the statistics.
    pub fn run_stage(&self, name: &str, total_bytes: Option<u64>, work: impl FnOnce() -> Result<u64>) -> Result<()> {
        self.run_stage_with_result(name, total_bytes, || Ok((work()?, ())))
    }

    /// Like [`Self::run_stage`], for `work` that also returns a result.
    pub fn run_stage_with_result<T>(
        &self,
        name: &str,
        total_bytes: Option<u64>,
        work: impl FnOnce() -> Result<(u64, T)>,
    ) -> Result<T> {
        self.monitor.begin_stage(name, total_bytes);
        let start_time = Instant::now();
        let (rows, result) = work()?;
        self.stages.lock().push(StageStats { name: name.into(), rows, seconds: start_time.elapsed().as_secs_f64() });
        Ok(result)
    }

    /// Adds the file and line of `row_id`, a payload field of a record from input `input_index`, to `error`.
    pub fn add_error_location(&self, error: Error, input_index: usize, row_id: &[u8]) -> Error {
        match self.resolve_row_id(input_index, row_id) {
            Some((file, row_id)) => file.add_error_location(error, row_id),
            None => error,
        }
    }

    /// Returns the same location as text.
    pub fn describe_row(&self, input_index: usize, row_id: &[u8]) -> String {
        self.resolve_row_id(input_index, row_id).map_or("another row".into(), |(file, row_id)| {
            format!("{} {} of {}", if file.has_lines { "line" } else { "row" }, row_id.line(), file.file.name())
        })
    }

    fn resolve_row_id(&self, input_index: usize, bytes: &[u8]) -> Option<(&DataFile, RowId)> {
        let row_id = RowId(u64::from_be_bytes(*bytes.first_chunk()?));
        Some((self.input_files[input_index].get(row_id.file_index())?, row_id))
    }
}
