//! One thread's writer, which chooses the row group for its rows.
//!
//! An unordered writer builds its own row groups. So does an ordered writer for a large morsel, and writes them after
//! its predecessors. A small morsel is staged in parallel, and then appended to the shared row group. With one ordered
//! writer, or little memory, rows go straight to the shared row group.

use std::sync::atomic::Ordering::Relaxed;

use spilljoin_common::{Error, KIB, MIB, Result};
use spilljoin_types::{ChunkCopy, ColumnBatch, NO_WAIT, SinkWriter, WaitFn};

use super::ParquetSink;
use super::active_group::{ActiveRowGroup, Owner};
use super::encoded_chunk::{EncodedChunk, Pages};
use crate::stored_chunk::StoredChunks;

/// A morsel has its own row groups if it has `LARGE_MORSEL_BYTES`, or else `LARGE_MORSEL_ROWS` and more than
/// `SMALL_MORSEL_BYTES`.
const LARGE_MORSEL_BYTES: usize = 8 * MIB;
const LARGE_MORSEL_ROWS: usize = 64 * KIB;
const SMALL_MORSEL_BYTES: usize = MIB;
/// The size of a vector's values is estimated by their maximum, up to this.
const MAX_ESTIMATED_VALUE_BYTES: usize = 64;

/// The input of an ordered writer since its morsel began.
#[derive(Default)]
struct MorselSize {
    bytes: usize,
    row_count: usize,
}

impl MorselSize {
    fn is_large(&self) -> bool {
        self.bytes >= LARGE_MORSEL_BYTES || (self.row_count >= LARGE_MORSEL_ROWS && self.bytes > SMALL_MORSEL_BYTES)
    }
}

pub struct ParquetWriter<'a> {
    sink: &'a ParquetSink,
    /// An ordered writer has one only during a copy, or if it encodes in parallel.
    local_builder: Option<ActiveRowGroup>,
    is_ordered: bool,
    morsel: MorselSize,
    /// Whether the previous morsel was large. The next one is then not staged, which keeps its vectors' dictionaries.
    expects_large_morsel: bool,
}

impl<'a> ParquetWriter<'a> {
    pub(super) fn new(sink: &'a ParquetSink, is_ordered: bool) -> Result<Self> {
        sink.ordered_writer_count.fetch_add(is_ordered.into(), Relaxed);
        let local_builder = (!is_ordered).then(|| sink.create_builder(Owner::Writer)).transpose()?;
        Ok(Self { sink, local_builder, is_ordered, morsel: MorselSize::default(), expects_large_morsel: false })
    }

    fn get_or_create_builder(&mut self) -> Result<&mut ActiveRowGroup> {
        let owner = if self.is_ordered { Owner::Morsel } else { Owner::Writer };
        let builder = self.local_builder.take().map_or_else(|| self.sink.create_builder(owner), Ok)?;
        Ok(self.local_builder.insert(builder))
    }

    /// Returns the builder, if it takes rows without regard to earlier morsels.
    fn get_independent_builder(&mut self) -> Option<&mut ActiveRowGroup> {
        self.local_builder.as_mut().filter(|builder| !self.is_ordered || builder.copied_row_count.is_some())
    }

    /// Calls `push` with the row group for a batch of about `batch_bytes`.
    fn push_batch(
        &mut self,
        batch_bytes: usize,
        wait: WaitFn<'_>,
        push: impl FnOnce(&mut ActiveRowGroup) -> Result<()>,
    ) -> Result<()> {
        let sink = self.sink;
        if let Some(builder) = self.get_independent_builder() {
            return push(builder);
        }
        if !sink.is_ordered_parallel() {
            wait()?;
            return sink.push_shared(push);
        }
        let (mut morsel, expects_large_morsel) = (std::mem::take(&mut self.morsel), self.expects_large_morsel);
        let builder = self.get_or_create_builder()?;
        if morsel.row_count == 0 && !expects_large_morsel {
            builder.group.begin_staging(sink.plain_leaves.iter().map(|is_plain| is_plain.load(Relaxed)));
        }
        let initial_row_count = builder.total_row_count;
        push(builder)?;
        morsel.row_count += builder.total_row_count - initial_row_count;
        morsel.bytes += batch_bytes;
        if morsel.is_large() && builder.group.is_staging() {
            let staged = builder.group.take_staged()?;
            builder.group.end_staging();
            sink.push_staged(builder, staged, wait)?;
        }
        self.morsel = morsel;
        Ok(())
    }
}

impl SinkWriter for ParquetWriter<'_> {
    fn push_rows(&mut self, rows: &[u8], wait: WaitFn<'_>) -> Result<()> {
        let sink = self.sink;
        sink.add_file_name(self.push_batch(rows.len(), wait, |builder| sink.push_rows(builder, rows, wait)))
    }

    fn try_push_columns(&mut self, batch: &ColumnBatch<'_>, wait: WaitFn<'_>) -> Result<bool> {
        let value_sizes = batch.vectors.iter().map(|vector| 1 + vector.max_value_bytes.min(MAX_ESTIMATED_VALUE_BYTES));
        let (sink, batch_bytes) = (self.sink, batch.row_count * value_sizes.sum::<usize>());
        sink.add_file_name(self.push_batch(batch_bytes, wait, |builder| sink.push_columns(builder, batch, wait)))?;
        Ok(true)
    }

    fn end_morsel(&mut self, wait: WaitFn<'_>) -> Result<()> {
        let morsel = std::mem::take(&mut self.morsel);
        let Some(builder) = self.local_builder.as_mut().filter(|_| morsel.row_count > 0) else { return Ok(()) };
        self.expects_large_morsel = morsel.is_large();
        self.sink.add_file_name(self.sink.flush(builder, wait))
    }

    fn begin_copy(&mut self, ChunkCopy { source, columns }: ChunkCopy<'_>) -> Result<()> {
        let sink = self.sink;
        let builder = self.get_or_create_builder()?;
        sink.add_file_name(sink.flush(builder, NO_WAIT))?;
        builder.group.end_staging();
        let chunks = columns.iter().filter_map(|column| {
            let (StoredChunks { row_count, .. }, stored) = sink.find_column(source, *column)?;
            builder.copied_row_count = Some(*row_count);
            let first_leaf = sink.schema.columns[column.output_index].first_leaf;
            Some((first_leaf..).zip(stored.chunks.iter().map(|chunk| {
                let pages = vec![Pages::Stored(chunk.pages.clone())];
                EncodedChunk { pages, metadata: chunk.metadata.clone(), page_index: None }
            })))
        });
        builder.group.set_copied_chunks(&sink.schema, chunks.flatten());
        Ok(())
    }

    fn end_copy(&mut self) -> Result<()> {
        let sink = self.sink;
        let builder = self.local_builder.as_mut().ok_or_else(|| Error::internal("a copy ended before it began"))?;
        if builder.copied_row_count.take() != Some(builder.group.row_count as u64) {
            return Err(Error::internal("a row group does not have the row count of its copied chunks"));
        }
        if self.is_ordered {
            return self.close();
        }
        sink.add_file_name(sink.flush(builder, NO_WAIT))?;
        builder.group.set_copied_chunks(&sink.schema, std::iter::empty());
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        self.sink.add_file_name(self.sink.close_builder(self.local_builder.take()))
    }
}
