//! A set of sorted runs, and the multi-pass merge that reduces their number to fit a memory limit.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use spilljoin_common::{Result, run_parallel};

use crate::order::get_prefix_partition;
use crate::{Cursor, END_PREFIX, Merger, Run, RunCursor, RunWriter, SortOrder, SpillManager};

/// Runs with the same sort order and partitioning.
#[derive(Debug)]
pub struct RunSet<'a> {
    /// The runs, in no particular order.
    pub runs: Vec<Run>,
    /// The sort order of each run.
    pub order: SortOrder,
    /// The number of partitions in each run.
    pub partition_count: usize,
    /// The owner of the spill files.
    pub spill_manager: &'a SpillManager,
}

impl RunSet<'_> {
    /// Returns the number of records.
    pub fn count_rows(&self) -> u64 {
        self.runs.iter().map(|run| run.row_count).sum()
    }

    /// Returns the partition that contains the records with `prefix`.
    pub fn get_partition(&self, prefix: u64) -> usize {
        get_prefix_partition(prefix, self.partition_count)
    }

    /// Returns the length of the longest record.
    pub fn get_max_record_bytes(&self) -> usize {
        self.runs.iter().map(|run| run.max_record_bytes).max().unwrap_or(0)
    }

    /// Returns the size of `partitions` on disk.
    pub fn get_stored_bytes(&self, partitions: Range<usize>) -> u64 {
        self.runs.iter().map(|run| run.get_stored_bytes(partitions.clone())).sum()
    }

    /// Returns the number and the total size of the records of `partitions`.
    pub fn get_record_totals(&self, partitions: Range<usize>) -> (u64, u64) {
        let totals = self.runs.iter().flat_map(|run| run.get_totals(partitions.clone()));
        totals.fold((0, 0), |(row_count, bytes), total| (row_count + total.0, bytes + total.1))
    }

    /// Frees the disk space of `partitions`.
    pub fn release(&self, partitions: Range<usize>) {
        self.runs.iter().for_each(|run| run.release(partitions.clone()));
    }

    /// Returns the memory of one merger of all the runs.
    pub fn get_merger_bytes(&self) -> usize {
        self.spill_manager.get_merger_bytes()
            + self.runs.iter().map(|run| run.get_cursor_bytes(self.spill_manager)).sum::<usize>()
    }

    /// Returns the lowest value to which [`Self::reduce_run_count`] can bring [`Self::get_merger_bytes`].
    pub fn get_min_merger_bytes(&self) -> usize {
        self.spill_manager.get_merger_bytes()
            + self.runs.iter().map(|run| run.get_cursor_bytes(self.spill_manager)).max().unwrap_or(0)
    }

    /// Creates a merger of `partitions` of the runs whose index satisfies `is_selected`. The caller reserves its
    /// memory.
    pub fn create_merger(
        &self,
        partitions: Range<usize>,
        is_selected: impl Fn(usize) -> bool,
    ) -> Result<Merger<RunCursor<'_>>> {
        let decoder = Arc::default();
        let runs = self.runs.iter().enumerate().filter(|(index, _)| is_selected(*index)).map(|(_, run)| run);
        let cursors = runs.filter(|run| run.get_stored_bytes(partitions.clone()) > 0).map(|run| {
            RunCursor::new(run, partitions.clone(), self.order.key_order, Arc::clone(&decoder), self.spill_manager)
        });
        Ok(Merger::new(cursors.collect::<Result<_>>()?, self.order))
    }

    /// Creates a cursor on one `partition` of `run`, which is one of these. The caller reserves its memory.
    pub fn create_cursor<'r>(&'r self, run: &'r Run, partition: usize) -> Result<RunCursor<'r>> {
        RunCursor::new(run, partition..partition + 1, self.order.key_order, Arc::default(), self.spill_manager)
    }

    /// Merges the smallest runs until one merger of all runs needs at most `target_bytes`, rewriting as few as
    /// possible. It uses `memory_bytes` across up to `thread_count` threads.
    pub fn reduce_run_count(&mut self, target_bytes: usize, memory_bytes: usize, thread_count: usize) -> Result<()> {
        let spill = self.spill_manager;
        let overhead_bytes = spill.get_writer_bytes() + spill.get_merger_bytes();
        let min_merge_bytes = overhead_bytes + 2 * (self.get_min_merger_bytes() - spill.get_merger_bytes());
        let thread_count = thread_count.min(memory_bytes / (4 * min_merge_bytes)).max(1);
        let bytes_per_thread = (memory_bytes / thread_count).max(min_merge_bytes);
        while self.runs.len() > 1 && (self.get_merger_bytes() > target_bytes || self.runs.len() > spill.fan_in) {
            self.runs.sort_by_key(|run| std::cmp::Reverse(run.get_stored_bytes(run.partitions())));
            let excess_by_memory =
                self.get_merger_bytes().saturating_sub(target_bytes).div_ceil(spill.get_frame_bytes());
            let excess_run_count = excess_by_memory.max(self.runs.len().saturating_sub(spill.fan_in));
            let merge_width = (excess_run_count.div_ceil(thread_count) + 1).min(spill.fan_in);
            let mut merges = Vec::new();
            while merges.len() < thread_count.min(excess_run_count) && self.runs.len() > 1 {
                let (mut inputs, mut bytes) = (Vec::new(), overhead_bytes);
                while let Some(run) = self
                    .runs
                    .pop_if(|run| inputs.len() < merge_width && bytes + run.get_cursor_bytes(spill) <= bytes_per_thread)
                {
                    bytes += run.get_cursor_bytes(spill);
                    inputs.push(run);
                }
                merges.push((Self { runs: inputs, ..*self }, spill.env.memory_pool.reserve(bytes, "merging runs")?));
            }
            let merged = Mutex::new(&mut self.runs);
            run_parallel(merges, &spill.env.cancellation, |(inputs, _reservation)| {
                inputs.merge().map(|run| merged.lock().push(run))
            })?;
        }
        Ok(())
    }

    /// Merges all runs into one, freeing each partition's disk space once it is read. The caller reserves the memory.
    pub(crate) fn merge(&self) -> Result<Run> {
        let mut writer = RunWriter::new(self.spill_manager, self.partition_count)?;
        for partition in 0..self.partition_count {
            let mut merger = self.create_merger(partition..partition + 1, |_| true)?;
            while merger.prefix() != END_PREFIX {
                writer.push(merger.prefix(), merger.record().0)?;
                merger.advance()?;
            }
            self.release(partition..partition + 1);
        }
        writer.finish()
    }
}
