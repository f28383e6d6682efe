//! Spills buffered partitions as sorted runs, and merges them so that each partition is read once and in order.
//!
//! A record is a chunk of many rows of one partition, so sorting and merging cost little for each row:
//! ```text
//! record = key field(run_number:u32 chunk_number:u32) is_continued:u8 rows      a large row spans several records
//! ```

use std::cmp::Reverse;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use spilljoin_common::{FaultInjector, KIB, MemoryPool, Result};
use spilljoin_sort::{
    CompressionPolicy, Cursor, END_PREFIX, KeyOrder, Merger, Run, RunCursor, RunSet, RunWriter, SortOrder,
    SpillManager, hash_key,
};
use spilljoin_storage::{RuntimeEnv, create_corrupt_block_error};
use spilljoin_types::{Record, SinkWriter, push_length_prefixed};

use super::partition_buffer::PartitionBuffer;
use super::partition_key::FileRow;
use super::row_batcher::{MAX_CHUNK_BYTES, RowBatcher};

const SORT_ORDER: SortOrder = SortOrder { key_order: KeyOrder::Hash, secondary_sort_key: Some(0) };
/// A spill block is the memory budget divided by this, within the limits.
const BLOCK_BUDGET_DIVISOR: usize = 2048;
const MIN_BLOCK_BYTES: usize = 16 * KIB;
/// Runs are divided into this many hash ranges for each thread, which balances the final merge.
const RANGES_PER_THREAD: usize = 16;
const MAX_RANGE_COUNT: usize = 256;
/// The memory of a run for each of its ranges, including a share of its fixed part.
const RANGE_BYTES: usize = 32;
const MIN_RUN_LIMIT: usize = 32;
/// Small buffers make short runs, which get fewer ranges so that this many need no early merge.
const TARGET_RUN_LIMIT: usize = 1024;
const MAX_RUN_LIMIT: usize = 4096;
/// The space in a block for the length prefix of a record.
const RECORD_PREFIX_BYTES: usize = 8;

pub(super) struct PartitionRuns {
    manager: SpillManager,
    block_bytes: usize,
    range_count: usize,
    /// With more runs, the smaller ones are merged.
    max_run_count: usize,
    next_run_number: AtomicU64,
    runs: Mutex<Vec<Run>>,
}

impl PartitionRuns {
    /// Creates an empty set for `thread_count` threads, whose list of runs may use `metadata_bytes`.
    pub fn new(thread_count: usize, metadata_bytes: usize, compression: CompressionPolicy, env: &RuntimeEnv) -> Self {
        let block_bytes =
            (env.memory_pool.limit_bytes() / BLOCK_BUDGET_DIVISOR).clamp(MIN_BLOCK_BYTES, MAX_CHUNK_BYTES);
        let range_count = (RANGES_PER_THREAD * thread_count)
            .min(metadata_bytes / (TARGET_RUN_LIMIT * RANGE_BYTES))
            .max(thread_count)
            .min(MAX_RANGE_COUNT);
        // Each merge is limited to memory that the sink has reserved, so it must not reserve that again.
        let env = RuntimeEnv { memory_pool: MemoryPool::new(usize::MAX, FaultInjector::default()), ..env.clone() };
        Self {
            manager: SpillManager::new(&env, thread_count, block_bytes, usize::MAX, compression),
            block_bytes,
            range_count,
            max_run_count: (metadata_bytes / (range_count * RANGE_BYTES)).clamp(MIN_RUN_LIMIT, MAX_RUN_LIMIT),
            next_run_number: 0.into(),
            runs: Mutex::default(),
        }
    }

    /// Returns the memory of a thread that spills.
    pub fn get_writer_bytes(&self) -> usize {
        self.manager.get_writer_bytes() + 2 * self.block_bytes + MIN_RUN_LIMIT * RANGES_PER_THREAD * RANGE_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.runs.lock().is_empty()
    }

    pub fn has_too_many_runs(&self) -> bool {
        self.runs.lock().len() > self.max_run_count
    }

    /// Writes the rows of `buffer` as a run, and clears it.
    pub fn spill_buffer(&self, buffer: &mut PartitionBuffer) -> Result<()> {
        if buffer.partitions().iter().any(|partition| partition.row_bytes > 0) {
            buffer.sort_partitions();
            self.write_run(|writer| {
                buffer.partitions().iter().try_for_each(|partition| {
                    let blocks = buffer.list_blocks(*partition).map(FileRow::from_bytes);
                    writer.write_partition(buffer.get_key(partition), blocks)
                })
            })?;
        }
        buffer.clear();
        Ok(())
    }

    /// Writes a `row` that no buffer can hold as a run of its own.
    pub fn spill_row(&self, key: &[u8], row: FileRow<'_>) -> Result<()> {
        self.write_run(|writer| writer.write_partition(key, [row].into_iter()))
    }

    fn write_run(&self, write: impl FnOnce(&mut ChunkWriter<'_>) -> Result<()>) -> Result<()> {
        let mut writer = ChunkWriter {
            run: RunWriter::new(&self.manager, self.range_count)?,
            record: Vec::with_capacity(self.block_bytes),
            max_record_bytes: self.block_bytes - RECORD_PREFIX_BYTES,
            sequence_number: self.next_run_number.fetch_add(1, Relaxed) << u32::BITS,
        };
        write(&mut writer)?;
        let run = writer.run.finish()?;
        self.runs.lock().push(run);
        Ok(())
    }

    /// Merges the smaller half of the runs into a few, within `memory_bytes`.
    pub fn merge_small_runs(&self, memory_bytes: usize) -> Result<()> {
        let mut run_set = {
            let mut runs = self.runs.lock();
            runs.sort_by_key(|run| Reverse(run.get_stored_bytes(run.partitions())));
            let retained_count = runs.len().min(self.max_run_count / 2);
            self.create_run_set(runs.split_off(retained_count))
        };
        run_set.reduce_run_count(run_set.get_merger_bytes() / 8, memory_bytes, 1)?;
        self.runs.lock().append(&mut run_set.runs);
        Ok(())
    }

    /// Removes all runs.
    pub fn take_run_set(&self) -> RunSet<'_> {
        self.create_run_set(std::mem::take(&mut self.runs.lock()))
    }

    fn create_run_set(&self, runs: Vec<Run>) -> RunSet<'_> {
        RunSet { runs, order: SORT_ORDER, partition_count: self.range_count, spill_manager: &self.manager }
    }
}

/// Packs rows into the records of one run.
struct ChunkWriter<'a> {
    run: RunWriter<'a>,
    record: Vec<u8>,
    max_record_bytes: usize,
    sequence_number: u64,
}

impl ChunkWriter<'_> {
    /// Writes `blocks`, each of which is one or more whole rows with `key`.
    fn write_partition<'r>(&mut self, key: &[u8], blocks: impl Iterator<Item = FileRow<'r>>) -> Result<()> {
        let (prefix, mut header_len) = (hash_key(key), self.begin_record(key));
        let max_len = self.max_record_bytes.max(2 * header_len);
        for block in blocks {
            if self.record.len() > header_len && self.record.len() + block.len > max_len {
                self.run.push(prefix, &self.record)?;
                header_len = self.begin_record(key);
            }
            for mut slice in block.list_slices() {
                while let Some((fragment, rest @ [_, ..])) = slice.split_at_checked(max_len - self.record.len()) {
                    self.record.extend_from_slice(fragment);
                    self.record[header_len - 1] = true.into();
                    self.run.push(prefix, &self.record)?;
                    (header_len, slice) = (self.begin_record(key), rest);
                }
                self.record.extend_from_slice(slice);
            }
        }
        if self.record.len() > header_len { self.run.push(prefix, &self.record) } else { Ok(()) }
    }

    /// Replaces the record with the header of the next one, and returns its length.
    fn begin_record(&mut self, key: &[u8]) -> usize {
        self.sequence_number += 1;
        self.record.clear();
        Record::begin(key, &mut self.record);
        push_length_prefixed(&self.sequence_number.to_be_bytes(), &mut self.record);
        self.record.push(false.into());
        self.record.len()
    }
}

/// Returns the key of the partition at which `merger` is, unless it has ended.
pub(super) fn peek_key(merger: &Merger<RunCursor<'_>>) -> Option<Vec<u8>> {
    (merger.prefix() != END_PREFIX).then(|| merger.record().key().to_vec())
}

/// Passes the rows of `key`, at which `merger` is, through `batcher` to `writer`.
pub(super) fn read_partition(
    merger: &mut Merger<RunCursor<'_>>,
    key: &[u8],
    batcher: &mut RowBatcher,
    writer: &mut dyn SinkWriter,
) -> Result<()> {
    let prefix = merger.prefix();
    loop {
        let mut fields = merger.record().payload_fields();
        fields.next();
        match fields.0.split_first().ok_or_else(create_corrupt_block_error)? {
            (0, rows) => batcher.push_rows(rows, writer)?,
            (_, fragment) => batcher.push_fragment(fragment),
        }
        if !merger.advance_in_key_group(prefix, key)? {
            return Ok(());
        }
    }
}
