//! The row groups being built: how they divide the sink's memory, and when each is written.

use std::sync::atomic::Ordering::Relaxed;

use spilljoin_common::{MIB, Result};
use spilljoin_types::{BinaryRow, ColumnBatch, NO_WAIT, WaitFn};

use super::ParquetSink;
use super::column_chunk::{ColumnChunkBuilder, EncodeBuffers};
use super::encoded_chunk::EncodedChunk;
use super::file::FileWriter;
use super::page_compressor::PageCompressor;
use super::row_group::{RowGroupBuilder, SLICE_BYTES, SLICE_GROWTH, SliceLimits};
use super::staging::StagedRows;

/// Larger row groups gain nothing, and leave readers fewer to parallelize over or prune.
const MAX_GROUP_ROWS: usize = 1 << 20;
const MAX_GROUP_BYTES: usize = 128 * MIB;
/// A row group ends at the maximum size of a part file divided by this, so that whole row groups nearly fill the file.
const MIN_GROUPS_PER_PART: u64 = 4;
/// A large value is held both plain and compressed, and binary doubles in size when converted to text.
const LARGE_ROW_COPIES: usize = 3;
/// Ordered writers encode in parallel if the sink's memory is at least this multiple of one builder's fixed memory.
const MIN_PARALLEL_BUILDERS: usize = 4;

/// Whose rows a row group holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// One unordered writer's.
    Writer,
    /// Those of an ordered writer's current morsel, which follow the shared row group.
    Morsel,
    /// Those of consecutive morsels of any ordered writers.
    Shared,
}

pub struct ActiveRowGroup {
    pub group: RowGroupBuilder,
    owner: Owner,
    /// Its contribution to [`ParquetSink::used_bytes`].
    used_bytes: usize,
    /// Number of rows that it has received, including those that are flushed.
    pub total_row_count: usize,
    /// If it has copied chunks, their row count. It cannot end before that, so its pages spill instead.
    pub copied_row_count: Option<u64>,
}

impl ParquetSink {
    /// Returns the memory that each row group may use regardless of the others.
    fn get_min_quota(&self) -> usize {
        SLICE_GROWTH + self.leaf_bytes
    }

    /// Returns the memory of a builder beyond its share of `limit_bytes`.
    pub(super) fn get_builder_bytes(&self) -> usize {
        self.get_min_quota() + SLICE_GROWTH + EncodeBuffers::BYTES + self.get_compressor_bytes()
    }

    pub(super) fn get_compressor_bytes(&self) -> usize {
        PageCompressor::get_extra_bytes(self.compression.unwrap_or_default())
    }

    /// Returns whether each ordered writer has a builder, in addition to the shared one.
    pub(super) fn is_ordered_parallel(&self) -> bool {
        self.ordered_writer_count.load(Relaxed) > 1
            && self.limit_bytes.load(Relaxed) >= MIN_PARALLEL_BUILDERS * self.get_builder_bytes()
    }

    pub(super) fn create_builder(&self, owner: Owner) -> Result<ActiveRowGroup> {
        let mut group = RowGroupBuilder::new(&self.schema, &self.env.memory_pool)?;
        group.scratch.encoder.compressor.compression = self.compression.unwrap_or_default();
        self.builder_count.fetch_add(1, Relaxed);
        Ok(ActiveRowGroup { group, owner, used_bytes: 0, total_row_count: 0, copied_row_count: None })
    }

    /// Returns a row group's share of the memory, and how many more bytes it may use now.
    fn get_quota(&self, builder: &ActiveRowGroup) -> (usize, usize) {
        let (mut memory_bytes, mut share_count) = (self.limit_bytes.load(Relaxed), self.builder_count.load(Relaxed));
        if self.is_ordered_parallel() {
            // No thread's requirement covers the shared builder. It has one half, and the staged rows have the other.
            memory_bytes -= self.get_builder_bytes();
            share_count = if builder.owner == Owner::Shared { 1 } else { self.ordered_writer_count.load(Relaxed) };
            share_count *= if builder.owner == Owner::Shared || builder.group.is_staging() { 2 } else { 1 };
        }
        let quota_bytes = (memory_bytes / share_count.max(1)).min(MAX_GROUP_BYTES).max(self.get_min_quota());
        let unused_bytes = memory_bytes.saturating_sub(self.used_bytes.load(Relaxed));
        let free_bytes = quota_bytes.saturating_sub(builder.used_bytes).min(unused_bytes);
        (quota_bytes, free_bytes.max(self.get_min_quota().saturating_sub(builder.used_bytes)))
    }

    fn set_used_bytes(&self, builder: &mut ActiveRowGroup, bytes: usize) {
        self.used_bytes.fetch_add(bytes.wrapping_sub(std::mem::replace(&mut builder.used_bytes, bytes)), Relaxed);
    }

    pub(super) fn push_rows(&self, builder: &mut ActiveRowGroup, mut rows: &[u8], wait: WaitFn<'_>) -> Result<()> {
        // Finding the longest row takes an extra pass, needed only for a batch that is large relative to the quota.
        let is_large = LARGE_ROW_COPIES * rows.len() > self.get_quota(builder).0 / 4;
        let max_row_bytes = if is_large { measure_longest_row(rows, self.schema.columns.len()) } else { rows.len() };
        let headroom = if max_row_bytes > SLICE_BYTES { LARGE_ROW_COPIES * max_row_bytes } else { 0 };
        while !rows.is_empty() {
            self.push_slice(builder, headroom, wait, |group, limits| {
                group.push_row_slice(&self.schema, &mut rows, limits)
            })?;
        }
        Ok(())
    }

    pub(super) fn push_columns(
        &self,
        builder: &mut ActiveRowGroup,
        batch: &ColumnBatch<'_>,
        wait: WaitFn<'_>,
    ) -> Result<()> {
        let mut rows = 0..batch.row_count;
        while !rows.is_empty() {
            self.push_slice(builder, 0, wait, |group, limits| {
                group.push_column_slice(&self.schema, batch.vectors, &mut rows, limits)
            })?;
        }
        Ok(())
    }

    /// Appends `staged` to the row group of `builder`, which must not be staging.
    pub(super) fn push_staged(&self, builder: &mut ActiveRowGroup, staged: StagedRows, wait: WaitFn<'_>) -> Result<()> {
        self.push_slice(builder, 0, wait, |group, limits| group.push_staged(staged, limits))
    }

    /// Frees memory for a slice and `headroom` more bytes if necessary, and calls `push` to append the slice.
    fn push_slice(
        &self,
        builder: &mut ActiveRowGroup,
        headroom: usize,
        wait: WaitFn<'_>,
        push: impl FnOnce(&mut RowGroupBuilder, SliceLimits<'_>) -> Result<()>,
    ) -> Result<()> {
        let is_full = builder.copied_row_count.is_none() && self.is_full(&builder.group);
        if is_full || self.get_quota(builder).1 <= headroom {
            self.flush(builder, wait)?;
        }
        let (quota_bytes, free_bytes) = self.get_quota(builder);
        let quota_bytes = quota_bytes.min(builder.used_bytes + free_bytes);
        if headroom > free_bytes {
            // Earlier morsels may need the same memory for their own oversized rows.
            wait()?;
            builder.group.reserve_extra(headroom - free_bytes)?;
        }
        self.set_used_bytes(builder, builder.used_bytes + headroom.min(free_bytes));
        let initial_row_count = builder.group.row_count;
        push(&mut builder.group, SliceLimits { quota_bytes, free_bytes: free_bytes.saturating_sub(headroom), wait })?;
        builder.total_row_count += builder.group.row_count - initial_row_count;
        self.set_used_bytes(builder, builder.group.get_memory_bytes());
        if builder.group.exceeds_quota() { self.flush(builder, wait) } else { Ok(()) }
    }

    /// Returns whether `group` should end regardless of its memory.
    fn is_full(&self, group: &RowGroupBuilder) -> bool {
        let estimate_bytes = || group.chunks.iter().map(ColumnChunkBuilder::estimate_stored_bytes).sum::<usize>();
        group.row_count >= MAX_GROUP_ROWS
            || self
                .output
                .max_bytes()
                .is_some_and(|max_bytes| estimate_bytes() as u64 >= max_bytes / MIN_GROUPS_PER_PART)
    }

    /// Writes a row group, in a new part file if the current one would be too large with it.
    fn write_row_group(&self, row_group: (usize, Vec<EncodedChunk>)) -> Result<()> {
        let mut file = self.file.lock();
        let group_bytes: u64 = row_group.1.iter().map(|chunk| chunk.metadata.compressed_bytes).sum();
        if file.has_row_groups() && self.output.exceeds_max_bytes(file.estimate_size_with(group_bytes)) {
            self.finish_file(&mut file)?;
            *file = FileWriter::new(self.env.temp_space.clone());
        }
        file.write_row_group(&self.schema, row_group, &mut |bytes| self.output.append(bytes))
    }

    pub(super) fn finish_file(&self, file: &mut FileWriter) -> Result<()> {
        file.finish(&self.schema, &mut |bytes| self.output.append(bytes))?;
        self.output.end_part()
    }

    /// Calls `push` with the shared row group. All earlier morsels must be written.
    pub(super) fn push_shared(&self, push: impl FnOnce(&mut ActiveRowGroup) -> Result<()>) -> Result<()> {
        let mut shared = self.shared_builder.lock();
        let builder = shared.take().map_or_else(|| self.create_builder(Owner::Shared), Ok)?;
        let builder = shared.insert(builder);
        push(builder)?;
        for (hint, is_plain) in self.plain_leaves.iter().zip(builder.group.list_plain_leaves()) {
            is_plain.inspect(|is_plain| hint.store(*is_plain, Relaxed));
        }
        Ok(())
    }

    /// Frees the memory of the row group's pages: spills them, moves them to the shared row group, or writes them.
    pub(super) fn flush(&self, builder: &mut ActiveRowGroup, wait: WaitFn<'_>) -> Result<()> {
        if builder.copied_row_count.is_some() {
            builder.group.spill_pages(&self.env.temp_space)?;
        } else if builder.group.row_count > 0 && builder.group.is_staging() {
            let staged = builder.group.take_staged()?;
            wait()?;
            self.push_shared(|shared| self.push_staged(shared, staged, NO_WAIT))?;
        } else if builder.group.row_count > 0 {
            let row_group = builder.group.finish()?;
            if builder.owner == Owner::Morsel {
                wait()?;
                self.close_shared_builder()?;
            }
            self.write_row_group(row_group)?;
        }
        builder.group.release_extra();
        self.set_used_bytes(builder, builder.group.get_memory_bytes());
        Ok(())
    }

    /// Flushes `builder`, whose predecessors must be written, and frees it.
    pub(super) fn close_builder(&self, builder: Option<ActiveRowGroup>) -> Result<()> {
        let Some(mut builder) = builder else { return Ok(()) };
        let flushed = self.flush(&mut builder, NO_WAIT);
        self.set_used_bytes(&mut builder, 0);
        self.builder_count.fetch_sub(1, Relaxed);
        flushed
    }

    pub(super) fn close_shared_builder(&self) -> Result<()> {
        self.close_builder(self.shared_builder.lock().take())
    }
}

fn measure_longest_row(rows: &[u8], column_count: usize) -> usize {
    let mut cells = BinaryRow(rows);
    let lengths = std::iter::from_fn(|| {
        let before = cells.0.len();
        cells.nth(column_count.checked_sub(1)?).map(|_| before - cells.0.len())
    });
    lengths.max().unwrap_or(0)
}
