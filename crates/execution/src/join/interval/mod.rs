//! Range and as-of joins: the build side is sorted by key and start, and all threads probe an index of it.
//!
//! If that index does not fit, threads take hash partitions that do. With too few keys for that, the join sweeps the
//! sorted rows a block at a time, from the last to the first. The probe side is read once, with the last block in memory.
//! A row that may have a match in an earlier block waits on disk for the pass over that block. A row visits the block in
//! which it ends, and otherwise only blocks in which it has a match, so no set of open intervals is held in memory.

mod as_of;
mod match_buffer;
mod partitioned;
mod prober;
mod schedule;

use spilljoin_common::{MIB, Result, run_parallel};
use spilljoin_planner::{BATCH_BYTES, Strategy};
use spilljoin_sort::{
    BoundFields, IntervalBlocks, IntervalTable, PassQueue, SortOrder, SortResult, TableLimit, TableSize,
};

use self::prober::{IntervalProber, MultiPassProber, Pass};
use self::schedule::Schedule;
use super::context::JoinContext;
use super::match_bitmap::{MAX_BITMAP_ROW_BYTES, MatchBitmaps};
use super::output::JoinOutputBuilder;
use super::probe::stream_probe_side;

/// The rows that wait for later passes are buffered in the join's memory divided by this, up to a maximum for each thread.
const QUEUE_MEMORY_DIVISOR: usize = 16;
const MAX_QUEUE_BUFFER_BYTES: usize = 2 * MIB;

/// Runs `join`, whose records have the bounds in `fields`.
pub(super) fn run_interval_join(join: &JoinContext<'_>, fields: [BoundFields; 2]) -> Result<()> {
    let (execution, strategy, build_fields) = (join.execution, &join.plan.strategy, fields[join.build_side()]);
    let (thread_count, spill, key_order) = (execution.thread_count(), &execution.spill_manager, execution.hash_order);
    let order = SortOrder { key_order, secondary_sort_key: Some(build_fields.start) };
    let partition_count = partitioned::choose_partition_count(join);
    let sorter = execution.create_sorter(order, partition_count, join.memory_bytes());
    if !strategy.copies_sorted_rows {
        sorter.start_spilling();
    }
    join.read_build_side(&join.create_build_sink(&sorter))?;
    let sorted = sorter.finish()?;

    let caller_row_bytes =
        MAX_BITMAP_ROW_BYTES + if join.plan.preserves_left_order { prober::ORDERING_ROW_BYTES } else { 0 };
    let create_limit = |bytes| TableLimit { max_bytes: execution.tuning.limit_table_bytes(bytes), caller_row_bytes };
    if let SortResult::InMemory(rows) = &sorted {
        let limit = create_limit(join.memory_bytes().saturating_sub(rows.get_memory_bytes()));
        if let Some(table) = IntervalTable::from_sorted(rows, build_fields, limit, spill)? {
            drop(sorted);
            return probe_single_table(join, fields, &table);
        }
    }

    let buffer_bytes = (join.memory_bytes() / QUEUE_MEMORY_DIVISOR / thread_count).min(MAX_QUEUE_BUFFER_BYTES);
    let thread_bytes = buffer_bytes + spill.get_merger_bytes() + spill.get_frame_bytes() + 2 * BATCH_BYTES;
    // Besides its table, a row is held by the cursor that loads it, and by the output.
    let other_bytes = thread_count * thread_bytes + 2 * sorted.get_max_record_bytes();
    let table_bytes = join.memory_bytes().saturating_sub(other_bytes).max(join.memory_bytes() / 4);
    let (limit, prefers_table) =
        (create_limit(table_bytes), strategy.is_adaptive || strategy.algorithm == Strategy::Replicated);
    let must_fit = prefers_table && !strategy.is_adaptive;
    let sorted = match sorted {
        SortResult::Spilled(runs) if !must_fit => {
            let required_bytes = limit.get_required_bytes(TableSize::estimate(&runs, build_fields), build_fields);
            match partitioned::find_table_size(join, &runs, build_fields) {
                Some(size) if !prefers_table || required_bytes > limit.max_bytes => {
                    return partitioned::run_partitioned_join(join, fields, runs, size);
                }
                _ => SortResult::Spilled(runs),
            }
        }
        other => other,
    };
    let blocks = execution.run_stage_with_result("merge runs", None, || {
        let blocks = IntervalBlocks::new(
            sorted,
            (key_order, build_fields),
            limit,
            (join.exclusive_memory_bytes(), thread_count),
            spill,
        )?;
        Ok((blocks.count_rows(), blocks))
    })?;
    match blocks.len() {
        1 if prefers_table => probe_single_table(join, fields, &blocks.load(0)?),
        _ if must_fit => Err(join.create_shortfall_error("table", blocks.get_table_bytes())),
        _ => {
            let schedule = Schedule::new(&blocks, join.plan.expressions.as_of_distances.is_some());
            let buffer_bytes = execution.tuning.max_group_bytes.unwrap_or(buffer_bytes);
            Sweep { join, fields, schedule, queue: PassQueue::new(spill), buffer_bytes }.run()
        }
    }
}

/// Probes `table`, the complete build side, with the probe side.
fn probe_single_table(join: &JoinContext<'_>, fields: [BoundFields; 2], table: &IntervalTable) -> Result<()> {
    join.record_algorithm(Strategy::Replicated);
    let (bitmaps, pass) = (
        MatchBitmaps::new(join, table.row_count(), join.execution.thread_count())?,
        Pass::for_single_table(join, fields, table),
    );
    let mut outputs = stream_probe_side(join, join.create_pushdown(join.probe_side(), None), |_| {
        Ok(bitmaps.list_thread_bitmaps().map(|bitmap| IntervalProber::new(&pass, bitmap, None)).collect())
    })?;
    finalize_build_rows(join, table, &bitmaps, &mut outputs)?;
    join.close_outputs(outputs)
}

fn finalize_build_rows(
    join: &JoinContext<'_>,
    table: &IntervalTable,
    bitmaps: &MatchBitmaps<'_>,
    outputs: &mut [JoinOutputBuilder<'_>],
) -> Result<()> {
    let (side, row_id_field) = (join.build_side(), join.plan.expressions.secondary_sort_fields[join.build_side()]);
    bitmaps.finalize_rows(
        outputs,
        |row| row_id_field.map(|field| table.get_record(row).payload_field(field)),
        |row, is_matched, output| output.finalize_row(side, table.get_record(row).into(), is_matched.into()),
    )
}

/// The passes over a build side of several blocks.
struct Sweep<'s, 'a> {
    join: &'s JoinContext<'a>,
    fields: [BoundFields; 2],
    schedule: Schedule<'s>,
    queue: PassQueue<'s>,
    /// The size of each thread's buffer for `queue`.
    buffer_bytes: usize,
}

impl<'a> Sweep<'_, 'a> {
    fn run(&self) -> Result<()> {
        let (join, execution) = (self.join, self.join.execution);
        join.record_algorithm(Strategy::ReduceSide);
        let _memory =
            execution.env.memory_pool.reserve(execution.thread_count() * self.buffer_bytes, "buffering rows")?;
        let mut outputs = Vec::new();
        self.run_pass(0, &mut outputs)?;
        let pass_count = self.schedule.get_pass_count();
        execution.run_stage("sweep intervals", Some(pass_count.into()), || {
            for index in 1..pass_count {
                let must_finalize = self.schedule.get_phase(index).emits_matches()
                    && join.plan.logical.writes_single_rows(join.build_side());
                if must_finalize || self.queue.get_max_record_bytes(index).is_some() {
                    self.run_pass(index, &mut outputs)?;
                }
                execution.monitor.add_progress(1);
            }
            Ok(self.schedule.blocks.count_rows())
        })?;
        join.close_outputs(outputs)
    }

    /// Probes the block of the pass at `index`. The first pass reads the probe side, and creates `outputs`.
    fn run_pass(&self, index: u32, outputs: &mut Vec<JoinOutputBuilder<'a>>) -> Result<()> {
        let (join, phase) = (self.join, self.schedule.get_phase(index));
        let table = self.schedule.blocks.load(self.schedule.get_block(index))?;
        let bitmaps = MatchBitmaps::new(join, table.row_count(), join.execution.thread_count())?;
        let pass =
            Pass { schedule: Some(self.schedule), index, phase, ..Pass::for_single_table(join, self.fields, &table) };
        let create_probers = || {
            bitmaps.list_thread_bitmaps().enumerate().map(|(thread_index, bitmap)| {
                let queue = self.queue.create_local_queue(index, thread_index, self.buffer_bytes);
                MultiPassProber(IntervalProber::new(&pass, bitmap, Some(queue)))
            })
        };
        if index == 0 {
            let pushdown = join.create_pushdown(join.probe_side(), None);
            *outputs = stream_probe_side(join, pushdown, |_| Ok(create_probers().collect()))?;
        } else if let Some(max_record_bytes) = self.queue.get_max_record_bytes(index) {
            let (env, spill) = (join.execution.env, &join.execution.spill_manager);
            // A record is held by a cursor and by a batch. Very large ones leave room for fewer threads.
            let thread_bytes =
                spill.get_merger_bytes() + spill.get_frame_bytes() + 2 * (BATCH_BYTES + max_record_bytes);
            let free_bytes = env.memory_pool.available_bytes().saturating_sub(3 * max_record_bytes);
            let thread_count = (free_bytes / thread_bytes).clamp(1, outputs.len());
            let _memory = env.memory_pool.reserve(thread_count * thread_bytes, "reading runs")?;
            let tasks = create_probers().zip(&mut outputs[..thread_count]);
            run_parallel(tasks, &env.cancellation, |(prober, output)| prober.drain_queue(&self.queue, output))?;
        }
        if phase.emits_matches() { finalize_build_rows(join, &table, &bitmaps, outputs) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use spilljoin_planner::{How, Step, Strategy};

    use crate::test_support::Fixture;

    #[test]
    fn row_is_finalized_once_after_all_its_blocks() {
        let mut fixture = Fixture::new("x\n1\n5\n50\n", "lo,hi\n0,9\n2,3\n4,6\n7,8\n60,55\n");
        fixture.settings.tuning.max_table_bytes = Some(1);
        let step = Step::new("").with_how(How::Full).with_condition("number(x) BETWEEN lo AND hi");
        let (rows, stats) = fixture.run_unordered_join(Strategy::Auto, step);
        assert_eq!(rows, [",2,3", ",60,55", ",7,8", "1,0,9", "5,0,9", "5,4,6", "50,,"]);
        assert_eq!(stats.strategy, "reduce-side");
    }

    #[test]
    fn as_of_join_takes_the_nearest_row_that_satisfies_the_condition() {
        let mut fixture = Fixture::new("k,t\na,0\na,5\na,9\n", "k,u\na,1\na,8\na,5\na,3\n");
        let step = Step::on("", "k").with_asof("number(t) >= u").with_condition("number(t) - u NOT IN (1, -1)");
        for max_table_bytes in [None, Some(1)] {
            fixture.settings.tuning.max_table_bytes = max_table_bytes;
            assert_eq!(fixture.run_unordered_join(Strategy::Auto, step.clone()).0, ["a,5,5", "a,9,5"]);
            let nearest = step.clone().with_asof_nearest(true);
            assert_eq!(fixture.run_unordered_join(Strategy::Auto, nearest).0, ["a,0,3", "a,5,5", "a,9,5"]);
        }
    }
}
