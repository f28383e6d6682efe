//! Advances the leaf readers of one row group together, to produce vectors or rows.

use std::ops::Range;

use spilljoin_common::Result;
use spilljoin_types::{ColumnVector, MAX_VECTOR_ROW_BYTES, MAX_VECTOR_ROWS, Value, push_cell};

use super::assembly::{NestedValue, RecordAssembler};
use super::batch_memory::BatchMemory;
use super::buffer_sizes::BufferSizes;
use super::file_schema::FileSchema;
use super::leaf_reader::{LeafReader, TOO_FEW_VALUES};
use super::page_loader::PageLoader;
use super::reader_plan::ReaderPlan;
use super::row_selection::RowSelection;
use super::transpose::{BatchLimits, RowBuffer};
use crate::error::{FormatResult, ensure_valid};
use crate::hybrid::PADDING;

/// Upper bound on the size of a cell excluding the stored bytes of its value.
const CELL_OVERHEAD: usize = 96;

/// The readers of the required columns of one row group.
pub struct ColumnReaders {
    /// For each column, its field index in the file schema and its range in `leaves`.
    pub fields: Vec<(usize, Range<usize>)>,
    /// For each table column, its index in `fields`.
    pub field_indexes: Vec<Option<u32>>,
    pub leaves: Vec<LeafReader>,
    /// The rows to read next, under a filter.
    pub selection: RowSelection,
    /// Under a filter, whether each leaf is one that the filter does not read. Empty otherwise.
    is_deferred: Vec<bool>,
    /// The row at which the nested columns are positioned, under a filter.
    next_nested_row: u64,
    /// Whether all of `fields` are flat.
    is_flat: bool,
    batch_size: usize,
    pub window_size: usize,
    pub keeps_native_values: bool,
    pub nested_value: NestedValue,
}

impl ColumnReaders {
    pub fn new(file_schema: &FileSchema, plan: &ReaderPlan, keeps_native_values: bool) -> Self {
        let mut leaves = Vec::with_capacity(plan.buffer_sizes.len());
        for leaf_index in plan.fields.iter().flat_map(|field| file_schema.fields[*field].node.leaves.clone()) {
            let sizes = plan.buffer_sizes[leaves.len()];
            // The reader of a spilled leaf holds no page.
            let sizes = if plan.is_spilled(&sizes) { BufferSizes::default() } else { sizes };
            leaves.push(plan.create_leaf_reader(file_schema.leaves[leaf_index], &sizes));
        }
        Self {
            fields: Vec::new(),
            field_indexes: Vec::new(),
            leaves,
            selection: RowSelection::default(),
            is_deferred: Vec::new(),
            next_nested_row: 0,
            is_flat: false,
            batch_size: plan.batch_size,
            window_size: plan.window_size,
            keeps_native_values,
            nested_value: NestedValue::default(),
        }
    }

    /// Makes rows have the columns of `plan`, except each table column that `is_skipped`.
    pub fn choose_fields(&mut self, file_schema: &FileSchema, plan: &ReaderPlan, is_skipped: &[bool]) {
        self.fields.clear();
        self.field_indexes.clear();
        self.field_indexes.resize(plan.field_indexes.len(), None);
        let required_columns = (0..plan.field_indexes.len()).filter(|column| plan.field_indexes[*column].is_some());
        let mut leaves = 0..0;
        for (column, &field_index) in required_columns.zip(&plan.fields) {
            leaves = leaves.end..leaves.end + file_schema.fields[field_index].node.leaves.len();
            if is_skipped.get(column) != Some(&true) {
                self.field_indexes[column] = Some(self.fields.len() as u32);
                self.fields.push((field_index, leaves.clone()));
            }
        }
        self.is_flat = self.fields.iter().all(|(field_index, _)| file_schema.fields[*field_index].is_flat());
    }

    /// Starts a morsel at `first_row`. If a filter reads `filter_leaves`, the others are decoded only for its selection.
    pub fn begin_morsel(&mut self, first_row: u64, filter_leaves: Option<&[usize]>) {
        self.selection.select_all(first_row, 0);
        self.next_nested_row = first_row;
        self.is_deferred.clear();
        if let Some(filter_leaves) = filter_leaves {
            self.is_deferred.resize(self.leaves.len(), true);
            filter_leaves.iter().for_each(|index| self.is_deferred[*index] = false);
        }
    }

    pub fn is_filtered(&self) -> bool {
        !self.is_deferred.is_empty()
    }

    #[inline]
    pub fn is_deferred(&self, leaf_index: usize) -> bool {
        self.is_deferred.get(leaf_index) == Some(&true)
    }

    /// Returns the number of decoded entries of the flat leaf at `index`, which must have another row.
    #[inline]
    pub fn fill_leaf(&mut self, index: usize, file_schema: &FileSchema, loader: &mut PageLoader) -> Result<usize> {
        let max_count = if self.is_filtered() { self.window_size } else { self.batch_size };
        let (is_deferred, leaf) = (self.is_deferred(index), &mut self.leaves[index]);
        let count = if is_deferred {
            leaf.fill_selected(&self.selection, max_count, loader)
        } else {
            leaf.fill_batch(max_count, loader)
        };
        count
            .and_then(|count| if count > 0 { Ok(count) } else { Err(TOO_FEW_VALUES) })
            .map_err(|error| file_schema.fields[leaf.leaf_type().field_index].convert_error(error))
    }

    /// Like [`Self::fill_leaf`], but returns the number of cells.
    #[inline]
    fn fill_cells(&mut self, index: usize, file_schema: &FileSchema, loader: &mut PageLoader) -> Result<usize> {
        self.fill_leaf(index, file_schema, loader)?;
        let leaf = &mut self.leaves[index];
        leaf.fill_cells(loader).map_err(|error| file_schema.fields[leaf.leaf_type().field_index].convert_error(error))
    }

    /// Consumes up to `max_rows` rows for [`Self::list_vectors`], and returns their number. It is 0 if some column has
    /// no vectors, or if the rows may be too long for them. Under a filter, they are the next rows of the selection.
    pub fn take_vector_rows(
        &mut self,
        max_rows: usize,
        file_schema: &FileSchema,
        loader: &mut PageLoader,
    ) -> Result<usize> {
        if !self.is_flat || !self.fields.iter().all(|(_, leaves)| self.leaves[leaves.start].has_vectors()) {
            return Ok(0);
        }
        let (mut row_count, mut row_bytes) = (max_rows.min(MAX_VECTOR_ROWS), 0);
        for field in 0..self.fields.len() {
            let index = self.fields[field].1.start;
            row_count = row_count.min(self.fill_leaf(index, file_schema, loader)?);
            row_bytes += self.leaves[index].get_vector(0).max_value_bytes;
        }
        if row_bytes > MAX_VECTOR_ROW_BYTES / 2 {
            return Ok(0);
        }
        self.consume_flat_rows(row_count);
        Ok(row_count)
    }

    /// Returns a vector for each table column, with the `row_count` rows that were just taken.
    pub fn list_vectors(&self, row_count: usize) -> Vec<ColumnVector<'_>> {
        let get_vector = |field: u32| {
            let leaf = &self.leaves[self.fields[field as usize].1.start];
            leaf.get_vector(leaf.consumed_count - row_count)
        };
        self.field_indexes.iter().map(|field| field.map_or(ColumnVector::NULL, get_vector)).collect()
    }

    fn consume_flat_rows(&mut self, row_count: usize) {
        self.fields.iter().for_each(|(_, leaves)| self.leaves[leaves.start].consumed_count += row_count);
        self.selection.consumed_count += if self.is_filtered() { row_count } else { 0 };
    }

    /// Appends rows to `rows` until it reaches `limits`. Under a filter, they are the next rows of the selection.
    pub fn fill_batch(
        &mut self,
        file_schema: &FileSchema,
        limits: BatchLimits,
        loader: &mut PageLoader,
        batch_memory: &mut BatchMemory,
        rows: &mut RowBuffer,
    ) -> Result<()> {
        if self.fields.is_empty() {
            rows.row_offsets.resize(limits.max_rows, 0);
        } else if self.is_flat {
            if rows.len == 0 {
                rows.bytes.resize(limits.max_bytes + (limits.max_bytes / 8).max(2 * PADDING), 0);
            }
            while rows.has_capacity(limits) && self.gather_rows(file_schema, limits, loader, rows)? {}
        }
        rows.field_ends.truncate(rows.row_offsets.len() * self.fields.len());
        while rows.has_capacity(limits) {
            rows.bytes.truncate(rows.len);
            batch_memory.row_start = rows.len;
            for column_index in 0..self.fields.len() {
                let (field, first_leaf) =
                    (&file_schema.fields[self.fields[column_index].0], self.fields[column_index].1.start);
                if field.is_flat() {
                    self.fill_cells(first_leaf, file_schema, loader)?;
                }
                let pushed = self.push_value(file_schema, column_index, loader, batch_memory, &mut rows.bytes);
                pushed.map_err(|error| field.convert_error(error))?;
                rows.field_ends.push(rows.bytes.len() as u32);
            }
            rows.row_offsets.push(rows.len as u32);
            rows.len = rows.bytes.len();
            if self.is_filtered() {
                self.next_nested_row = self.selection.get_next_row() + 1;
                self.selection.consumed_count += 1;
            }
        }
        Ok(())
    }

    /// The fast path: copies the rows that every column has decoded. Returns whether it copied all of them.
    fn gather_rows(
        &mut self,
        file_schema: &FileSchema,
        limits: BatchLimits,
        loader: &mut PageLoader,
        rows: &mut RowBuffer,
    ) -> Result<bool> {
        let mut count = limits.max_rows - rows.row_offsets.len();
        for index in 0..self.fields.len() {
            count = count.min(self.fill_cells(self.fields[index].1.start, file_schema, loader)?);
        }
        let sources = Vec::from_iter(self.fields.iter().map(|(_, leaves)| self.leaves[leaves.start].get_cells()));
        let copied = rows.gather(&sources, count, limits.max_bytes);
        self.consume_flat_rows(copied);
        Ok(copied == count)
    }

    /// The general path: appends the next value of the column `column_index` to `out`. A flat one must be decoded.
    #[inline]
    fn push_value(
        &mut self,
        file_schema: &FileSchema,
        column_index: usize,
        loader: &mut PageLoader,
        batch_memory: &mut BatchMemory,
        out: &mut Vec<u8>,
    ) -> FormatResult<()> {
        let ((field, leaves), is_filtered) = (self.fields[column_index].clone(), self.is_filtered());
        let (field, leaves) = (&file_schema.fields[field], &mut self.leaves[leaves]);
        if field.is_flat() {
            let leaf = &mut leaves[0];
            let (bytes, spans) = leaf.get_cells();
            let span = *spans.first().ok_or(TOO_FEW_VALUES)?;
            batch_memory.grow_to(out.len() + span.range().len() + if span.is_stored() { CELL_OVERHEAD } else { 0 })?;
            if span.is_stored() {
                push_cell(&leaf.take_value(&mut loader.scratch)?, out);
            } else {
                out.extend_from_slice(&bytes[span.range()]);
                leaf.consumed_count += 1;
            }
            return Ok(());
        }
        if is_filtered && let rejected_count @ 1.. = self.selection.get_next_row() - self.next_nested_row {
            leaves.iter_mut().try_for_each(|leaf| leaf.skip_rows(rejected_count, loader))?;
        }
        let mut assembler = RecordAssembler {
            field,
            leaf_types: &file_schema.leaves,
            leaves,
            loader,
            output: &mut self.nested_value,
            keeps_native_values: self.keeps_native_values,
            batch_memory,
            batch_bytes: out.len(),
        };
        if assembler.assemble_row()? {
            let NestedValue { json, native } = &self.nested_value;
            push_cell(&Value::Nested { json, native }, out);
        } else {
            push_cell(&Value::Null, out);
        }
        Ok(batch_memory.grow_to(out.len())?)
    }

    /// Checks that no nested column has values beyond the last of the row group's `row_count` rows, if that was read.
    /// The page headers show this for flat columns.
    pub fn check_end(&mut self, row_count: u64, file_schema: &FileSchema, loader: &mut PageLoader) -> Result<()> {
        if self.is_filtered() && self.next_nested_row < row_count {
            return Ok(());
        }
        for (field_index, leaves) in &self.fields {
            for leaf in self.leaves[leaves.clone()].iter_mut().filter(|leaf| leaf.leaf_type().levels.repetition > 0) {
                let count = leaf.fill_batch(1, loader);
                let ended = count.and_then(|count| ensure_valid(count == 0, "it has values beyond the last row"));
                ended.map_err(|error| file_schema.fields[*field_index].convert_error(error))?;
            }
        }
        Ok(())
    }
}
