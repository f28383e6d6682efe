//! The memory plan: reserves the per-thread pipeline buffers, chooses the thread count, and leaves the rest of the
//! budget to the operators that hold rows.

use spilljoin_common::{Error, ErrorKind, KIB, MIB, Reservation, Result, Size};
use spilljoin_sort::{CompressionPolicy, SpillManager};
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::ScanRequest;

use crate::options::{PlannerOptions, SpillCompression};
use crate::physical::PhysicalPlan;

/// The rows in a batch of records: enough to overlap their cache misses, and few enough to stay in the L1 or L2 cache.
pub const BATCH_ROWS: usize = 256;
/// The size at which a batch of records is passed on.
pub const BATCH_BYTES: usize = 64 * KIB;

/// Below this input size, starting a thread costs more than it saves.
const MIN_PARALLEL_INPUT_BYTES: u64 = 512 * KIB as u64;
/// The resident part of a thread's stack, and its small untracked allocations.
const THREAD_OVERHEAD_BYTES: usize = 384 * KIB;
/// The minimum memory of a hash table or a sort.
const MIN_OPERATOR_BYTES: usize = MIB;
/// The headroom for an oversized row is four times the maximum row size, and this much more.
const OVERSIZED_ROW_SLACK_BYTES: usize = 64 * KIB;
/// How often sink buffers are halved for that headroom, and again for a hash table. More halvings would free little
/// and fragment row groups.
const MAX_SINK_HALVINGS: usize = 2;
/// Scans use larger batches when the budget has this much for each thread.
const LARGE_BATCH_MIN_THREAD_BYTES: usize = 128 * MIB;

/// Each thread may cache results for dictionary entries in the memory budget divided by this, up to the maximum.
const CACHE_BUDGET_DIVISOR: usize = 256;
const MAX_CACHE_BYTES: usize = MIB;

/// The thread count and the buffer sizes of a query. Each join holds its own share, as a [`crate::JoinMemory`].
pub struct MemoryPlan {
    /// The threads of every pipeline.
    pub thread_count: usize,
    /// The target size of a scan's batches.
    pub scan_batch_bytes: usize,
    /// The size at which a thread passes its output rows to the sink.
    pub output_batch_bytes: usize,
    /// The memory that remains for hash tables, runtime filters and sorting.
    pub operator_bytes: usize,
    /// The part of `operator_bytes` for the sort of the result.
    pub sort_bytes: usize,
    /// The memory, over all threads, for results that are cached for each entry of a dictionary.
    pub cache_bytes: usize,
    keeps_native_values: bool,
    block_bytes: usize,
    max_fan_in: usize,
    compression: CompressionPolicy,
    pipeline_memory: Reservation,
}

impl MemoryPlan {
    /// Reserves the pipeline memory of `plan`. `expression_bytes` is the per-thread state of its expressions.
    pub(crate) fn new(
        plan: &PhysicalPlan<'_>,
        has_ordered_output: bool,
        expression_bytes: usize,
        options: PlannerOptions<'_>,
    ) -> Result<Self> {
        let PlannerOptions { env, tuning, .. } = options;
        let pool = &env.memory_pool;
        let (scans, outputs) = (plan.list_scans(), plan.list_table_outputs());
        let keeps_native_values = outputs.iter().any(|output| output.sink.accepts_native_values());
        // A thread holds one batch of records for each operator that they pass through.
        let record_batch_count = scans.len().max(2);

        // Larger batches are slightly faster, but must not cost a thread.
        let has_large_batches = pool.limit_bytes() / env.thread_count >= LARGE_BATCH_MIN_THREAD_BYTES;
        let max_batch_bytes = if has_large_batches { 256 * KIB } else { 128 * KIB };
        let scan_batch_bytes =
            tuning.batch_bytes.unwrap_or((pool.limit_bytes() / 1024).clamp(64 * KIB, max_batch_bytes));
        // A thread with ordered output waits for earlier morsels less often if it buffers more.
        let output_batch_bytes = scan_batch_bytes.min(128 * KIB) * if has_ordered_output { 4 } else { 1 };
        // Each join of a chain has less memory to merge in, so smaller blocks keep its fan-in.
        let default_block_bytes = (pool.limit_bytes() / (1024 * record_batch_count)).clamp(16 * KIB, 64 * KIB);
        let block_bytes = tuning.block_bytes.unwrap_or(default_block_bytes);
        let compression = choose_compression(0, options);

        // Scans run one at a time, so the largest requirement covers them all.
        let get_scan_bytes = |thread_count: usize| {
            let template = create_request_template(scan_batch_bytes, thread_count, keeps_native_values);
            let requirements = scans
                .iter()
                .map(|scan| scan.logical.table.get_memory_requirement(&scan.create_request(&scan.layout, &template)));
            let max_bytes = requirements.map(|requirement| requirement.get_total_bytes(thread_count)).max();
            max_bytes.unwrap_or(0) + thread_count * expression_bytes
        };
        let is_columnar = scans.iter().any(|scan| scan.logical.table.is_columnar());
        let cache_bytes =
            if is_columnar { (pool.limit_bytes() / CACHE_BUDGET_DIVISOR).min(MAX_CACHE_BYTES) } else { 0 };
        let thread_bytes = THREAD_OVERHEAD_BYTES
            + cache_bytes
            + record_batch_count * 3 * BATCH_BYTES
            + scan_batch_bytes
            + outputs.len() * (output_batch_bytes + BATCH_BYTES)
            + SpillManager::new(env, 1, block_bytes, 2, compression).get_writer_bytes();
        let get_pipeline_bytes = |thread_count: usize| {
            let requirements = outputs.iter().map(|output| output.sink.get_memory_requirement(output_batch_bytes));
            let sink_bytes: usize = requirements.map(|requirement| requirement.get_total_bytes(thread_count)).sum();
            get_scan_bytes(thread_count) + sink_bytes + thread_count * thread_bytes
        };

        // Sink buffers are divisible and a reader's pages are not, so the buffers shrink before the job is rejected.
        let available_bytes = pool.available_bytes();
        let shrink_sinks = || outputs.iter().filter(|output| output.sink.shrink_buffers()).count() > 0;
        let get_min_job_bytes = || get_pipeline_bytes(1) + 2 * MIN_OPERATOR_BYTES;
        while get_min_job_bytes() > available_bytes && shrink_sinks() {}
        // They also shrink where large pages would leave no headroom for an oversized row, which such pages often hold.
        let oversized_row_bytes = 4 * env.max_row_bytes + OVERSIZED_ROW_SLACK_BYTES;
        if get_scan_bytes(1) > oversized_row_bytes {
            for _ in 0..MAX_SINK_HALVINGS {
                if get_min_job_bytes() + oversized_row_bytes > available_bytes {
                    shrink_sinks();
                }
            }
        }
        let single_thread_bytes = get_pipeline_bytes(1);
        if single_thread_bytes + MIN_OPERATOR_BYTES > available_bytes {
            let reserved_bytes = pool.limit_bytes() - available_bytes;
            return Err(create_shortfall_error(reserved_bytes + single_thread_bytes, pool.limit_bytes()));
        }

        // An oversized row is reserved when it is read. Its headroom stays free, unless the job could not start.
        let headroom_bytes = available_bytes.saturating_sub(get_min_job_bytes()).min(oversized_row_bytes);
        let usable_bytes = available_bytes - headroom_bytes;
        let input_bytes: Option<u64> = scans.iter().map(|scan| scan.logical.get_stored_bytes()).sum();
        let is_tiny = input_bytes.is_some_and(|bytes| bytes < MIN_PARALLEL_INPUT_BYTES);
        let max_thread_count = if is_tiny && !options.has_explicit_thread_count { 1 } else { env.thread_count };
        // Further threads may take two fifths of what the first one leaves.
        let max_pipeline_bytes =
            (single_thread_bytes + (usable_bytes - single_thread_bytes) * 2 / 5).min(usable_bytes - MIN_OPERATOR_BYTES);
        let thread_count =
            (2..=max_thread_count).rev().find(|count| get_pipeline_bytes(*count) <= max_pipeline_bytes).unwrap_or(1);
        let pipeline_bytes = get_pipeline_bytes(thread_count);
        Ok(Self {
            thread_count,
            scan_batch_bytes,
            output_batch_bytes,
            operator_bytes: usable_bytes - pipeline_bytes,
            sort_bytes: 0,
            cache_bytes: thread_count * cache_bytes,
            keeps_native_values,
            block_bytes,
            max_fan_in: tuning.fan_in.unwrap_or(usize::MAX),
            compression,
            pipeline_memory: pool.reserve(pipeline_bytes, "reading and writing these files")?,
        })
    }

    /// Shrinks the sinks' buffers if that raises [`Self::operator_bytes`] to `required_bytes`. Smaller row groups cost far
    /// less than a spill.
    pub(crate) fn reclaim_sink_memory(&mut self, plan: &PhysicalPlan<'_>, required_bytes: u64) {
        let sinks = Vec::from_iter(plan.list_table_outputs().into_iter().map(|output| &output.sink));
        let batch_bytes = self.output_batch_bytes;
        let get_sink_bytes =
            || sinks.iter().map(|sink| sink.get_memory_requirement(batch_bytes).shared_bytes).sum::<usize>();
        let max_operator_bytes = self.operator_bytes + get_sink_bytes() - (get_sink_bytes() >> MAX_SINK_HALVINGS);
        for _ in 0..MAX_SINK_HALVINGS {
            if (self.operator_bytes as u64 + 1..=max_operator_bytes as u64).contains(&required_bytes) {
                let initial_bytes = get_sink_bytes();
                sinks.iter().for_each(|sink| _ = sink.shrink_buffers());
                let freed_bytes = initial_bytes - get_sink_bytes();
                self.pipeline_memory.shrink_to(self.pipeline_memory.bytes() - freed_bytes);
                self.operator_bytes += freed_bytes;
            }
        }
    }

    pub(crate) fn set_expected_spill_bytes(&mut self, spill_bytes: u64, options: PlannerOptions<'_>) {
        self.compression = choose_compression(spill_bytes, options);
    }

    /// Returns a request with this plan's sizes and no columns.
    pub fn create_request_template(&self) -> ScanRequest {
        create_request_template(self.scan_batch_bytes, self.thread_count, self.keeps_native_values)
    }

    /// Returns the owner of the query's spill files.
    pub fn create_spill_manager(&self, env: &RuntimeEnv) -> SpillManager {
        SpillManager::new(env, self.thread_count, self.block_bytes, self.max_fan_in, self.compression)
    }
}

/// Returns the error for a job that needs `fixed_bytes` for the program and one thread's pipeline. It names a budget
/// that suffices: a quarter more covers the buffers that grow with the budget, and a quarter of the result is headroom
/// for an oversized row.
fn create_shortfall_error(fixed_bytes: usize, budget_bytes: usize) -> Error {
    let reserved_bytes = fixed_bytes + fixed_bytes / 4 + 2 * MIN_OPERATOR_BYTES + OVERSIZED_ROW_SLACK_BYTES;
    let sufficient_mib = (reserved_bytes + reserved_bytes.div_ceil(3)).div_ceil(MIB);
    let budget = Size::of(budget_bytes);
    let cause =
        format!("reading and writing these files needs {sufficient_mib} MiB of memory, and the budget is {budget}");
    Error::new(ErrorKind::Budget, cause).remedy(format!("raise --memory to {sufficient_mib}MiB"))
}

fn create_request_template(batch_bytes: usize, reader_count: usize, keeps_native_values: bool) -> ScanRequest {
    ScanRequest { reader_count, keeps_native_values, ..ScanRequest::new(Vec::new(), batch_bytes) }
}

/// Uncompressed runs are faster only while the page cache holds them.
pub(crate) fn choose_compression(expected_spill_bytes: u64, options: PlannerOptions<'_>) -> CompressionPolicy {
    let (level, after_bytes) = match options.spill_compression {
        SpillCompression::None => (1, u64::MAX),
        SpillCompression::Zstd(level) => (level, 0),
        SpillCompression::Auto if expected_spill_bytes > options.max_raw_spill_bytes => (1, 0),
        SpillCompression::Auto => (1, options.max_raw_spill_bytes),
    };
    CompressionPolicy { level, after_bytes }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggested_budget_has_headroom_for_an_oversized_row() {
        for fixed_bytes in [16 * MIB, 42 * MIB, 1000 * MIB] {
            let message = create_shortfall_error(fixed_bytes, 16 * MIB).to_string();
            let (_, suggestion) = message.split_once("raise --memory to ").unwrap();
            let budget_bytes = suggestion.trim().parse::<Size>().unwrap().0 as usize;
            let oversized_row_bytes = budget_bytes / 4 + OVERSIZED_ROW_SLACK_BYTES;
            assert!(fixed_bytes + 2 * MIN_OPERATOR_BYTES + oversized_row_bytes <= budget_bytes, "{message}");
        }
    }
}
