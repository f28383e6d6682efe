//! The sink for a directory without partitions: each thread writes through a file sink of its own.
//!
//! Threads share sinks if descriptors or memory are short. All writers of an ordered result share one sink, whose part
//! files are therefore in order.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use spilljoin_common::{Result, run_parallel};
use spilljoin_storage::OutputDirectory;
use spilljoin_types::{CopiedColumn, Encoding, MemoryRequirement, SinkWriter, StoredRowGroup, TableSink};

use super::part_sinks::PartSinkFactory;

pub(super) struct UnpartitionedSink {
    factory: PartSinkFactory,
    memory_bytes: AtomicUsize,
    thread_count: AtomicUsize,
    writer_count: AtomicUsize,
    /// They are created with the first writer, when it is known whether the result is ordered.
    sinks: OnceLock<Vec<Box<dyn TableSink>>>,
}

impl UnpartitionedSink {
    pub fn new(factory: PartSinkFactory, memory_bytes: usize) -> Self {
        Self {
            thread_count: factory.env.thread_count.into(),
            factory,
            memory_bytes: memory_bytes.into(),
            writer_count: 0.into(),
            sinks: OnceLock::new(),
        }
    }

    fn count_files(&self) -> usize {
        self.factory.count_parallel_files(self.thread_count.load(Relaxed), self.memory_bytes.load(Relaxed))
    }
}

impl TableSink for UnpartitionedSink {
    fn encoding(&self) -> Encoding {
        self.factory.prototype.encoding()
    }

    fn accepts_native_values(&self) -> bool {
        self.factory.prototype.accepts_native_values()
    }

    fn copies_chunks(&self) -> bool {
        self.factory.prototype.copies_chunks()
    }

    fn can_copy(&self, source: &dyn StoredRowGroup, column: CopiedColumn) -> bool {
        self.factory.prototype.can_copy(source, column)
    }

    fn get_memory_requirement(&self, _batch_bytes: usize) -> MemoryRequirement {
        let PartSinkFactory { file_bytes, writer_bytes, format, .. } = &self.factory;
        let shared_bytes = if format.has_row_groups() {
            file_bytes + self.memory_bytes.load(Relaxed)
        } else {
            file_bytes * self.count_files()
        };
        MemoryRequirement { shared_bytes, per_thread_bytes: *writer_bytes }
    }

    fn shrink_buffers(&self) -> bool {
        self.memory_bytes.update(Relaxed, Relaxed, |bytes| bytes / 2) > 0
    }

    fn open_directory(&self, directory: OutputDirectory, thread_count: usize) {
        self.factory.open(directory);
        self.thread_count.store(thread_count, Relaxed);
    }

    fn create_writer(&self, is_ordered: bool) -> Result<Box<dyn SinkWriter + '_>> {
        let parts = self.factory.create_parts(PathBuf::new())?;
        let sinks = self.sinks.get_or_init(|| {
            let file_count = if is_ordered { 1 } else { self.count_files() };
            let row_group_bytes = self.factory.get_row_group_bytes(file_count, self.memory_bytes.load(Relaxed));
            (0..file_count).map(|_| self.factory.create_sink(parts.clone(), row_group_bytes)).collect()
        });
        sinks[self.writer_count.fetch_add(1, Relaxed) % sinks.len()].create_writer(is_ordered)
    }

    fn finish(&self) -> Result<()> {
        run_parallel(self.sinks.get().into_iter().flatten(), &self.factory.env.cancellation, |sink| sink.finish())?;
        self.factory.ensure_part_exists()
    }
}
