//! Builds one row group from binary rows. `column_slice` and `staging` add its other inputs.

use std::sync::Arc;

use spilljoin_common::{Error, KIB, MemoryPool, Reservation, Result};
use spilljoin_storage::TempSpace;
use spilljoin_types::{BinaryRow, Value, WaitFn};

use super::column_chunk::{ColumnChunkBuilder, EncodeBuffers};
use super::dictionary_budget::DictionaryBudget;
use super::encoded_chunk::EncodedChunk;
use super::fast_path::{ColumnStep, FastPath};
use super::page::PAGE_BYTES;
use super::page_spill::PageSpill;
use super::plain::{create_conversion_error, push_plain};
use super::schema::{OutputColumn, OutputSchema};
use super::shred::Shredder;
use super::vector_writer::VectorBuffers;

/// Page sizes and memory are checked after each slice of this many bytes of rows.
pub const SLICE_BYTES: usize = 16 * KIB;
/// Maximum growth of the open pages from one slice of rows that are not oversized.
pub const SLICE_GROWTH: usize = 16 * SLICE_BYTES;
pub const LARGE_ROW_PURPOSE: &str = "writing a large row";
/// The dictionaries of a row group may grow to its quota divided by this.
const DICTIONARY_QUOTA_DIVISOR: usize = 2;

/// The memory that a slice may use.
#[derive(Clone, Copy)]
pub struct SliceLimits<'a> {
    /// The target size of the row group, and how much of that is unused.
    pub quota_bytes: usize,
    pub free_bytes: usize,
    /// Called before memory is reserved beyond the quota, which earlier morsels may need first.
    pub wait: WaitFn<'a>,
}

pub struct RowGroupBuilder {
    steps: Vec<ColumnStep>,
    pub chunks: Vec<ColumnChunkBuilder>,
    spill: Option<PageSpill>,
    pub row_count: usize,
    pub scratch: EncodeBuffers,
    pub vector_buffers: VectorBuffers,
    seen_members: Vec<bool>,
    /// Memory charged for the nested entries of the current slice, and how much they may use without a reservation.
    pub nested_bytes: usize,
    free_bytes: usize,
    extra_reservation: Reservation,
}

impl RowGroupBuilder {
    pub fn new(schema: &OutputSchema, memory_pool: &MemoryPool) -> Result<Self> {
        let leaves = schema.leaves.iter().zip(schema.descriptor.columns());
        let mut chunks: Vec<_> = leaves.map(|(primitive, leaf)| ColumnChunkBuilder::new(*primitive, leaf)).collect();
        for column in &schema.columns {
            chunks[column.first_leaf].categories.clone_from(&column.categories);
        }
        Ok(Self {
            steps: list_steps(schema, &chunks),
            chunks,
            spill: None,
            row_count: 0,
            vector_buffers: VectorBuffers::default(),
            scratch: EncodeBuffers::default(),
            seen_members: Vec::new(),
            nested_bytes: 0,
            free_bytes: 0,
            extra_reservation: memory_pool.reserve(0, LARGE_ROW_PURPOSE)?,
        })
    }

    /// Makes an empty row group take the chunks in `copied`, by leaf index, instead of the cells of their columns.
    pub fn set_copied_chunks(&mut self, schema: &OutputSchema, copied: impl Iterator<Item = (usize, EncodedChunk)>) {
        for (leaf_index, chunk) in copied {
            let builder = &mut self.chunks[leaf_index];
            (builder.copied, builder.plain) = (Some(chunk.into()), Vec::new());
        }
        self.steps = list_steps(schema, &self.chunks);
    }

    /// Moves the finished pages to a temporary file.
    pub fn spill_pages(&mut self, temp_space: &TempSpace) -> Result<()> {
        if !self.chunks.iter().any(|chunk| chunk.finished.has_pages_in_memory()) {
            return Ok(());
        }
        let spill = self.spill.take().map_or_else(|| temp_space.create_file().map(PageSpill::new), Ok)?;
        self.spill
            .insert(spill)
            .append_segment(self.chunks.iter_mut().map(|chunk| chunk.finished.take_pages(self.scratch.page_bytes)))
    }

    /// Returns the memory of the column chunks.
    pub fn get_memory_bytes(&self) -> usize {
        self.chunks.iter().map(ColumnChunkBuilder::get_memory_bytes).sum()
    }

    /// Returns whether an oversized row has needed memory beyond the row group's quota.
    pub fn exceeds_quota(&self) -> bool {
        self.extra_reservation.bytes() > 0
    }

    /// Reserves `bytes` beyond the quota for an oversized row, until [`Self::release_extra`].
    pub fn reserve_extra(&mut self, bytes: usize) -> Result<()> {
        self.extra_reservation.grow_to(bytes, LARGE_ROW_PURPOSE)
    }

    pub fn release_extra(&mut self) {
        self.extra_reservation.shrink_to(0);
    }

    /// Appends one slice of complete rows, and advances `rows` past it.
    pub fn push_row_slice(&mut self, schema: &OutputSchema, rows: &mut &[u8], limits: SliceLimits<'_>) -> Result<()> {
        self.begin_slice(limits);
        *rows = self.push_rows(schema, rows, limits.wait)?;
        self.close_full_pages()
    }

    /// Sets the page size of an empty row group, and the memory that the next slice may use.
    pub fn begin_slice(&mut self, SliceLimits { quota_bytes, free_bytes, .. }: SliceLimits<'_>) {
        let scratch = &mut self.scratch;
        if self.row_count == 0 {
            // Open pages and dictionaries should leave most of the quota to finished pages.
            let mut encoded = Vec::from_iter(self.chunks.iter_mut().filter(|chunk| chunk.copied.is_none()));
            scratch.page_bytes =
                (quota_bytes / (10 * encoded.len().max(1))).clamp(KIB / 2, PAGE_BYTES - SLICE_BYTES / 4);
            encoded.iter_mut().for_each(|chunk| chunk.plain.reserve_exact(scratch.get_page_capacity()));
        }
        let dictionary_bytes = self.chunks.iter().map(ColumnChunkBuilder::get_dictionary_bytes).sum();
        let spare_bytes = (quota_bytes / DICTIONARY_QUOTA_DIVISOR).saturating_sub(dictionary_bytes).min(free_bytes / 2);
        scratch.budget = DictionaryBudget { guaranteed_bytes: 2 * scratch.page_bytes, spare_bytes };
        (self.nested_bytes, self.free_bytes) = (0, free_bytes + SLICE_GROWTH / 2);
    }

    pub fn close_full_pages(&mut self) -> Result<()> {
        self.chunks.iter_mut().try_for_each(|chunk| chunk.close_full_page(self.row_count, &mut self.scratch))
    }

    #[inline(never)]
    fn push_rows<'a>(&mut self, schema: &OutputSchema, mut rows: &'a [u8], wait: WaitFn<'_>) -> Result<&'a [u8]> {
        let end = rows.len().saturating_sub(SLICE_BYTES);
        while rows.len() > end && self.nested_bytes < SLICE_BYTES {
            let mut index = 0;
            while index < self.steps.len() {
                let chunks = &mut self.chunks[..];
                for ColumnStep { fast_path, first_leaf, .. } in &self.steps[index..] {
                    let Some(rest) = fast_path.push(rows, &mut chunks[*first_leaf as usize].plain) else { break };
                    (rows, index) = (rest, index + 1);
                }
                if let Some(step) = self.steps.get(index) {
                    (rows, index) = (self.push_slow_path(schema, step.column_index as usize, rows, wait)?, index + 1);
                }
            }
            self.row_count += 1;
        }
        Ok(rows)
    }

    /// Appends the first cell of `rows`, which is null, nested or needs conversion. Returns the remainder.
    #[inline(never)]
    fn push_slow_path<'a>(
        &mut self,
        schema: &OutputSchema,
        column: usize,
        rows: &'a [u8],
        wait: WaitFn<'_>,
    ) -> Result<&'a [u8]> {
        let mut cells = BinaryRow(rows);
        let value = cells.next().ok_or_else(|| Error::internal("a row lacks a cell"))?;
        self.push_value(schema, &schema.columns[column], &value, wait).map(|()| cells.0)
    }

    /// Appends `value` to `column`, converting or shredding it.
    #[inline(always)]
    pub fn push_value(
        &mut self,
        schema: &OutputSchema,
        column: &OutputColumn,
        value: &Value<'_>,
        wait: WaitFn<'_>,
    ) -> Result<()> {
        let (first, mut memory_error) = (column.first_leaf, None);
        let reserve_entry = || {
            self.nested_bytes += column.entry_bytes;
            if self.nested_bytes > self.free_bytes {
                let extra_bytes = self.nested_bytes - self.free_bytes;
                memory_error =
                    wait().and_then(|()| self.extra_reservation.grow_to(extra_bytes, LARGE_ROW_PURPOSE)).err();
            }
            memory_error.is_none()
        };
        let chunks = &mut self.chunks[..];
        let pushed = match (&column.shred_node, value) {
            (None, Value::Null) => {
                chunks[first].push_levels(self.row_count, [0]);
                Some(())
            }
            (None, _) => push_plain(&schema.leaves[first], value, &mut chunks[first].plain),
            (Some(shred_node), _) => {
                Shredder { chunks, reserve_entry, seen_members: &mut self.seen_members }.push_value(shred_node, value)
            }
        };
        pushed.ok_or_else(|| memory_error.unwrap_or_else(|| create_conversion_error(&column.name, value)))
    }

    /// Finishes the row group, and returns its row count and column chunks.
    pub fn finish(&mut self) -> Result<(usize, Vec<EncodedChunk>)> {
        let row_count = std::mem::take(&mut self.row_count);
        let spill = self.spill.take().map(Arc::new);
        let chunks = self.chunks.iter_mut().enumerate().map(|(leaf_index, chunk)| {
            chunk.finish(row_count, spill.as_ref().map(|spill| (spill, leaf_index)), &mut self.scratch)
        });
        Ok((row_count, chunks.collect::<Result<_>>()?))
    }
}

fn list_steps(schema: &OutputSchema, chunks: &[ColumnChunkBuilder]) -> Vec<ColumnStep> {
    let mut steps: Vec<ColumnStep> = Vec::new();
    for (column, column_index) in schema.columns.iter().zip(0..) {
        let is_copied = chunks[column.first_leaf].copied.is_some();
        let fast_path = match steps.last_mut() {
            Some(ColumnStep { fast_path: FastPath::Copied(column_count), .. }) if is_copied => {
                *column_count += 1;
                continue;
            }
            _ if is_copied => FastPath::Copied(1),
            _ if column.shred_node.is_some() => FastPath::Nested,
            _ => FastPath::for_type(&schema.leaves[column.first_leaf]),
        };
        steps.push(ColumnStep { fast_path, column_index, first_leaf: column.first_leaf as u32 });
    }
    steps
}
