//! The partitions whose files stay open during the join, so that their rows are never spilled.
//!
//! The first buffer that fills decides how many there may be. A partition gets a slot if all the partitions of a buffer
//! fit, or if it has a large share of one.

use std::sync::OnceLock;

use parking_lot::Mutex;
use spilljoin_common::{MIB, Result};
use spilljoin_types::{SinkWriter, TableSink};

use super::part_sinks::PartSinkFactory;
use super::partition_buffer::PartitionBuffer;
use super::partition_key::Partitioning;
use super::row_batcher::RowBatcher;

/// A spill is preferred to row groups that are smaller than this.
const MIN_ROW_GROUP_BYTES: usize = 2 * MIB;
/// The fewest slots among which row group memory is divided, since more partitions may appear later.
const MIN_SLOT_COUNT: usize = 16;

struct DirectPartition {
    key: Vec<u8>,
    sink: Box<dyn TableSink>,
}

pub(super) struct DirectPartitions {
    memory_bytes: usize,
    /// The memory of a partition's file and of its writers, excluding row groups.
    partition_bytes: usize,
    max_slot_count: usize,
    /// The used slots come first.
    slots: OnceLock<Vec<OnceLock<DirectPartition>>>,
    /// Held while a slot is assigned.
    assignment_lock: Mutex<()>,
}

impl DirectPartitions {
    /// Creates an empty set that may use `memory_bytes`, in which each of `thread_count` threads writes each partition.
    pub fn new(factory: &PartSinkFactory, thread_count: usize, memory_bytes: usize) -> Self {
        let partition_bytes = factory.file_bytes + thread_count * factory.writer_bytes;
        let row_group_bytes = if factory.format.has_row_groups() { thread_count * MIN_ROW_GROUP_BYTES } else { 0 };
        Self {
            memory_bytes,
            partition_bytes,
            max_slot_count: factory.max_open_file_count.min(memory_bytes / (partition_bytes + row_group_bytes)),
            slots: OnceLock::new(),
            assignment_lock: Mutex::new(()),
        }
    }

    /// Gives free slots to the partitions of `buffer` that are large enough.
    pub fn assign_slots(
        &self,
        buffer: &PartitionBuffer,
        partitioning: &Partitioning,
        factory: &PartSinkFactory,
    ) -> Result<()> {
        let partitions = buffer.partitions();
        let slots = self.slots.get_or_init(|| {
            let slot_limit =
                if factory.format.has_row_groups() { MIN_SLOT_COUNT.max(2 * partitions.len()) } else { usize::MAX };
            (0..self.max_slot_count.min(slot_limit)).map(|_| OnceLock::new()).collect()
        });
        let min_row_bytes =
            if partitions.len() <= slots.len() { 1 } else { buffer.used_bytes().div_ceil(1 + 2 * slots.len()) };
        let _guard = self.assignment_lock.lock();
        for partition in partitions.iter().filter(|partition| partition.row_bytes as usize >= min_row_bytes) {
            let key = buffer.get_key(partition);
            let slot = slots.iter().find(|slot| slot.get().is_none_or(|direct| direct.key == key));
            if let Some(slot) = slot.filter(|slot| slot.get().is_none()) {
                let parts = factory.create_parts(partitioning.create_path(key)?)?;
                let sink = factory.create_sink(parts, self.memory_bytes / slots.len() - self.partition_bytes);
                slot.get_or_init(|| DirectPartition { key: key.to_vec(), sink });
            }
        }
        Ok(())
    }

    fn list_partitions(&self) -> impl Iterator<Item = &DirectPartition> {
        self.slots.get().into_iter().flatten().map_while(OnceLock::get)
    }

    pub fn list_sinks(&self) -> impl Iterator<Item = &dyn TableSink> {
        self.list_partitions().map(|partition| &*partition.sink)
    }
}

/// One thread's writers of the direct partitions.
pub(super) struct DirectWriters<'a> {
    partitions: &'a DirectPartitions,
    /// One for each slot that was used when it last wrote.
    writers: Vec<Box<dyn SinkWriter + 'a>>,
    batcher: RowBatcher,
}

impl<'a> DirectWriters<'a> {
    pub fn new(partitions: &'a DirectPartitions) -> Self {
        Self { partitions, writers: Vec::new(), batcher: RowBatcher::new(0) }
    }

    /// Moves the rows of the direct partitions from `buffer` to their files.
    pub fn write_rows(&mut self, buffer: &mut PartitionBuffer) -> Result<()> {
        for (slot_index, DirectPartition { key, sink }) in self.partitions.list_partitions().enumerate() {
            if slot_index == self.writers.len() {
                self.writers.push(sink.create_writer(false)?);
            }
            let (Some(index), writer) = (buffer.find_partition(key), &mut *self.writers[slot_index]) else { continue };
            buffer.list_blocks(buffer.partitions()[index]).try_for_each(|rows| self.batcher.push_rows(rows, writer))?;
            self.batcher.flush(writer)?;
            buffer.remove_rows(index);
        }
        Ok(())
    }

    pub fn close(&mut self) -> Result<()> {
        self.writers.drain(..).try_for_each(|mut writer| writer.close())
    }
}
