//! The sink for a directory with Hive partitions: hash partitioning with a spill.
//!
//! Each thread groups its rows in a `partition_buffer`. When that fills, the rows of `direct_partitions` go to their
//! open files, and the others to `partition_runs`. At the end, each thread writes whole partitions from the buffers or
//! the runs, one at a time. So the numbers of files and descriptors do not depend on the number of flushes.
//!
//! The writers of an ordered result fill, in morsel order, one buffer, and no partition is direct.

use std::cmp::Reverse;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use spilljoin_common::{Error, KIB, MIB, Result, run_parallel};
use spilljoin_sort::CompressionPolicy;
use spilljoin_storage::OutputDirectory;
use spilljoin_types::{ColumnBatch, Encoding, MemoryRequirement, SinkWriter, TableSink, WaitFn};

use super::direct_partitions::{DirectPartitions, DirectWriters};
use super::part_sinks::PartSinkFactory;
use super::partition_buffer::PartitionBuffer;
use super::partition_key::{FileRow, Partitioning};
use super::partition_runs::{PartitionRuns, peek_key, read_partition};
use super::row_batcher::{MAX_CHUNK_BYTES, RowBatcher};

/// Each thread's buffer has this much beyond its share of the sink's memory.
const MIN_BUFFER_BYTES: usize = 256 * KIB;
/// While all its partitions are direct, a buffer is written at this size, which the CPU caches hold.
const DIRECT_BUFFER_BYTES: usize = 2 * MIB;
/// The list of runs takes the buffers' memory divided by this.
const RUN_METADATA_DIVISOR: usize = 8;
/// The copies of a large row at the end: one in a batch, and three in a Parquet writer.
const LARGE_ROW_COPIES: usize = 4;

pub(super) struct PartitionedSink {
    partitioning: Partitioning,
    factory: PartSinkFactory,
    /// Writes the one file of a result with no rows, which has the partition columns too.
    empty_result_factory: PartSinkFactory,
    /// Half is for open files and their row groups, and half for buffers or, at the end, for merging.
    memory_bytes: AtomicUsize,
    max_buffer_bytes: usize,
    spill_compression: CompressionPolicy,
    state: OnceLock<WriteState>,
}

/// The state of an open sink.
struct WriteState {
    thread_count: usize,
    /// The memory of open files beyond the first.
    file_memory_bytes: usize,
    /// The memory of all buffers.
    buffer_memory_bytes: usize,
    /// One for each thread, which is created on first use.
    buffers: Vec<Mutex<Option<PartitionBuffer>>>,
    writer_count: AtomicUsize,
    direct_partitions: DirectPartitions,
    runs: PartitionRuns,
    /// The size of the longest row that is buffered or spilled.
    max_row_bytes: AtomicUsize,
}

impl PartitionedSink {
    /// `factories` are for the file columns, and for all columns.
    pub fn new(
        partitioning: Partitioning,
        [factory, empty_result_factory]: [PartSinkFactory; 2],
        memory_bytes: usize,
        max_buffer_bytes: usize,
        spill_compression: CompressionPolicy,
    ) -> Self {
        Self {
            partitioning,
            factory,
            empty_result_factory,
            memory_bytes: memory_bytes.into(),
            max_buffer_bytes,
            spill_compression,
            state: OnceLock::new(),
        }
    }

    fn get_state(&self) -> Result<&WriteState> {
        self.state.get().ok_or_else(|| Error::internal("a directory sink was not opened"))
    }

    /// Writes the partitions that are not direct, from the buffers if nothing has spilled.
    fn write_remaining_partitions(&self, state: &WriteState) -> Result<()> {
        let (factory, env) = (&self.factory, &self.factory.env);
        let large_row_bytes = Some(state.max_row_bytes.load(Relaxed)).filter(|bytes| *bytes > MAX_CHUNK_BYTES);
        let large_row_bytes = large_row_bytes.unwrap_or(0);
        let max_thread_count = env.memory_pool.available_bytes() / 2 / (LARGE_ROW_COPIES * large_row_bytes).max(1);
        let thread_count =
            factory.count_parallel_files(state.thread_count.min(max_thread_count).max(1), state.file_memory_bytes);
        let _reservation = env.memory_pool.reserve(thread_count * large_row_bytes, "writing a large row")?;
        let row_group_bytes = factory.get_row_group_bytes(thread_count, state.file_memory_bytes);
        let create_writer = |_| FinalWriter { sink: self, row_group_bytes, batcher: RowBatcher::new(large_row_bytes) };

        let buffers = Vec::from_iter(state.buffers.iter().filter_map(|buffer| buffer.lock().take()));
        if state.runs.is_empty() {
            return self.write_from_buffers(&buffers, (0..thread_count).map(create_writer).collect());
        }
        run_parallel(buffers, &env.cancellation, |mut buffer| state.runs.spill_buffer(&mut buffer))?;
        self.write_from_runs(state, (0..thread_count).map(create_writer).collect())
    }

    fn write_from_buffers(&self, buffers: &[PartitionBuffer], writers: Vec<FinalWriter<'_>>) -> Result<()> {
        // Each key is taken from the first buffer that has it.
        let keys = buffers.iter().enumerate().flat_map(|(index, buffer)| {
            let keys = buffer.partitions().iter().map(|partition| buffer.get_key(partition));
            keys.filter(move |key| buffers[..index].iter().all(|earlier| earlier.find_partition(key).is_none()))
        });
        let keys = Mutex::new(keys);
        let take_key = || keys.lock().next();
        run_parallel(writers, &self.factory.env.cancellation, |mut final_writer| {
            while let Some(key) = take_key() {
                final_writer.write_partition(key, |batcher, writer| {
                    for buffer in buffers {
                        let partition = buffer.find_partition(key).map(|index| buffer.partitions()[index]);
                        for rows in buffer.list_blocks(partition.unwrap_or_default()) {
                            self.factory.env.cancellation.check()?;
                            batcher.push_rows(rows, writer)?;
                        }
                    }
                    Ok(())
                })?;
            }
            Ok(())
        })
    }

    fn write_from_runs(&self, state: &WriteState, writers: Vec<FinalWriter<'_>>) -> Result<()> {
        let (env, thread_count, mut runs) = (&self.factory.env, writers.len(), state.runs.take_run_set());
        // The operators have finished, so their memory can save a merge pass.
        let missing_bytes = (thread_count * runs.get_merger_bytes()).saturating_sub(state.buffer_memory_bytes);
        let extra_memory = env.memory_pool.try_reserve(missing_bytes.min(env.memory_pool.available_bytes() / 2));
        let merge_bytes = state.buffer_memory_bytes + extra_memory.as_ref().map_or(0, |extra| extra.bytes());
        runs.reduce_run_count(merge_bytes / thread_count, merge_bytes, thread_count)?;

        let mut ranges = Vec::from_iter((0..runs.partition_count).map(|index| index..index + 1));
        ranges.sort_by_cached_key(|range| Reverse(runs.get_stored_bytes(range.clone())));
        let ranges = Mutex::new(ranges.into_iter());
        let take_range = || ranges.lock().next();
        run_parallel(writers, &env.cancellation, |mut final_writer| {
            while let Some(range) = take_range() {
                let mut merger = runs.create_merger(range, |_| true)?;
                while let Some(key) = peek_key(&merger) {
                    final_writer
                        .write_partition(&key, |batcher, writer| read_partition(&mut merger, &key, batcher, writer))?;
                }
            }
            Ok(())
        })
    }

    fn add_directory_name(&self, result: Result<()>) -> Result<()> {
        result.map_err(|error| error.in_file(&self.factory.name))
    }
}

impl TableSink for PartitionedSink {
    fn encoding(&self) -> Encoding {
        self.factory.prototype.encoding()
    }

    fn accepts_native_values(&self) -> bool {
        self.factory.prototype.accepts_native_values()
    }

    fn get_memory_requirement(&self, _batch_bytes: usize) -> MemoryRequirement {
        let spill_bytes = PartitionRuns::new(1, 0, self.spill_compression, &self.factory.env).get_writer_bytes();
        MemoryRequirement {
            shared_bytes: self.memory_bytes.load(Relaxed) + self.empty_result_factory.file_bytes,
            // A thread either spills or, at the end, writes a file.
            per_thread_bytes: spill_bytes.max(self.factory.writer_bytes) + RowBatcher::BYTES + MIN_BUFFER_BYTES,
        }
    }

    fn shrink_buffers(&self) -> bool {
        self.memory_bytes.update(Relaxed, Relaxed, |bytes| bytes / 2) > 0
    }

    fn open_directory(&self, directory: OutputDirectory, thread_count: usize) {
        self.factory.open(directory.clone());
        self.empty_result_factory.open(directory);
        let half_bytes = self.memory_bytes.load(Relaxed) / 2;
        let buffer_bytes = (half_bytes + thread_count * MIN_BUFFER_BYTES).min(self.max_buffer_bytes);
        let metadata_bytes = buffer_bytes / RUN_METADATA_DIVISOR;
        self.state.get_or_init(|| WriteState {
            thread_count,
            file_memory_bytes: half_bytes,
            buffer_memory_bytes: buffer_bytes - metadata_bytes,
            buffers: (0..thread_count).map(|_| Mutex::default()).collect(),
            writer_count: 0.into(),
            direct_partitions: DirectPartitions::new(&self.factory, thread_count, half_bytes),
            runs: PartitionRuns::new(thread_count, metadata_bytes, self.spill_compression, &self.factory.env),
            max_row_bytes: 0.into(),
        });
    }

    fn create_writer(&self, is_ordered: bool) -> Result<Box<dyn SinkWriter + '_>> {
        let state = self.get_state()?;
        let buffer_count = if is_ordered { 1 } else { state.thread_count };
        Ok(Box::new(PartitionWriter {
            sink: self,
            state,
            buffer: &state.buffers[state.writer_count.fetch_add(1, Relaxed) % buffer_count],
            buffer_bytes: state.buffer_memory_bytes / buffer_count,
            direct_writers: (!is_ordered).then(|| DirectWriters::new(&state.direct_partitions)),
        }))
    }

    fn finish(&self) -> Result<()> {
        let state = self.get_state()?;
        let sinks = Mutex::new(state.direct_partitions.list_sinks());
        let take_sink = || sinks.lock().next();
        run_parallel(0..state.thread_count, &self.factory.env.cancellation, |_| {
            std::iter::from_fn(take_sink).try_for_each(TableSink::finish)
        })?;
        self.add_directory_name(self.write_remaining_partitions(state))?;
        self.empty_result_factory.ensure_part_exists()
    }
}

/// One thread's writer during the join.
struct PartitionWriter<'a> {
    sink: &'a PartitionedSink,
    state: &'a WriteState,
    buffer: &'a Mutex<Option<PartitionBuffer>>,
    buffer_bytes: usize,
    /// `None` if the result is ordered.
    direct_writers: Option<DirectWriters<'a>>,
}

impl<'a> PartitionWriter<'a> {
    /// Calls `push` with the buffer, after the earlier morsels.
    fn fill_buffer(
        &mut self,
        wait: WaitFn<'_>,
        push: impl FnOnce(&mut Self, &mut PartitionBuffer) -> Result<()>,
    ) -> Result<()> {
        wait()?;
        let mut guard = self.buffer.lock();
        let buffer = match &mut *guard {
            Some(buffer) => buffer,
            empty => {
                let buffer = empty.insert(PartitionBuffer::new(self.buffer_bytes)?);
                buffer.set_limit(if self.direct_writers.is_some() { DIRECT_BUFFER_BYTES } else { usize::MAX });
                buffer
            }
        };
        let result = push(self, buffer);
        self.state.max_row_bytes.fetch_max(buffer.max_row_bytes, Relaxed);
        self.sink.add_directory_name(result)
    }

    #[inline(always)]
    fn push_row(&mut self, buffer: &mut PartitionBuffer, key: &[u8], row: FileRow<'_>) -> Result<()> {
        if buffer.try_push(key, row) { Ok(()) } else { self.push_after_overflow(buffer, key, row) }
    }

    #[cold]
    fn push_after_overflow(&mut self, buffer: &mut PartitionBuffer, key: &[u8], row: FileRow<'_>) -> Result<()> {
        let (PartitionedSink { partitioning, factory, .. }, state) = (self.sink, self.state);
        state.max_row_bytes.fetch_max(buffer.max_row_bytes.max(row.len), Relaxed);
        if let Some(writers) = self.get_direct_writers(buffer) {
            state.direct_partitions.assign_slots(buffer, partitioning, factory)?;
            writers.write_rows(buffer)?;
        }
        if buffer.partitions().iter().all(|partition| partition.row_bytes == 0) {
            buffer.clear();
        }
        if buffer.try_push(key, row) || (buffer.set_limit(usize::MAX) && buffer.try_push(key, row)) {
            return Ok(());
        }
        state.runs.spill_buffer(buffer)?;
        if state.runs.has_too_many_runs() {
            // The merge uses the buffer's memory.
            *buffer = PartitionBuffer::new(0)?;
            state.runs.merge_small_runs(self.buffer_bytes)?;
            *buffer = PartitionBuffer::new(self.buffer_bytes)?;
        }
        if buffer.try_push(key, row) { Ok(()) } else { state.runs.spill_row(key, row) }
    }

    /// Returns the writers, unless `buffer` has a large row. The memory to encode one is certain only after the join.
    fn get_direct_writers(&mut self, buffer: &PartitionBuffer) -> Option<&mut DirectWriters<'a>> {
        self.direct_writers.as_mut().filter(|_| buffer.max_row_bytes <= MAX_CHUNK_BYTES)
    }
}

impl SinkWriter for PartitionWriter<'_> {
    fn push_rows(&mut self, rows: &[u8], wait: WaitFn<'_>) -> Result<()> {
        let (partitioning, encoding) = (&self.sink.partitioning, self.sink.encoding());
        self.fill_buffer(wait, |writer, buffer| {
            partitioning.split_rows(rows, encoding, |key, row| writer.push_row(buffer, key, row))
        })
    }

    fn try_push_columns(&mut self, batch: &ColumnBatch<'_>, wait: WaitFn<'_>) -> Result<bool> {
        let partitioning = &self.sink.partitioning;
        self.fill_buffer(wait, |writer, buffer| {
            partitioning.split_columns(batch, |key, row| writer.push_row(buffer, key, row))
        })?;
        Ok(true)
    }

    fn close(&mut self) -> Result<()> {
        if let Some(buffer) = &mut *self.buffer.lock()
            && let Some(writers) = self.get_direct_writers(buffer)
        {
            writers.write_rows(buffer)?;
        }
        self.direct_writers.take().map_or(Ok(()), |mut writers| writers.close())
    }
}

/// One thread's writer of whole partitions, after the join.
struct FinalWriter<'a> {
    sink: &'a PartitionedSink,
    row_group_bytes: usize,
    batcher: RowBatcher,
}

impl FinalWriter<'_> {
    /// Writes the part files of `key`, with the rows that `push` passes through the batcher to the writer.
    fn write_partition(
        &mut self,
        key: &[u8],
        push: impl FnOnce(&mut RowBatcher, &mut dyn SinkWriter) -> Result<()>,
    ) -> Result<()> {
        let PartitionedSink { partitioning, factory, .. } = self.sink;
        factory.env.cancellation.check()?;
        let sink = factory.create_sink(factory.create_parts(partitioning.create_path(key)?)?, self.row_group_bytes);
        let mut writer = sink.create_writer(false)?;
        push(&mut self.batcher, &mut *writer)?;
        self.batcher.flush(&mut *writer)?;
        writer.close()?;
        sink.finish()
    }
}
