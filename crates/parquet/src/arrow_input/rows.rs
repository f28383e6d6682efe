//! Converts a range of a record batch to binary rows: each column to cells, and then the cells to row-major order.

use std::ops::Range;
use std::sync::Arc;

use spilljoin_common::{Result, append_slices};
use spilljoin_types::{ColumnVector, MAX_VECTOR_ROWS, OversizedRowGate, ScanRequest, Value};

use super::arrays::{BoundArray, Layout};
use super::leaves::{CellBuffer, Scratch};
use super::nested::NestedEncoder;
use super::vectors::{FixedArray, VectorBuffer};
use crate::error::FormatResult;
use crate::read::assembly::NestedValue;
use crate::read::batch_memory::BatchMemory;
use crate::read::file_schema::{Field, FileSchema};

/// The cells of this many rows stay in the cache until they are transposed.
const MAX_BATCH_ROWS: usize = MAX_VECTOR_ROWS;
/// A batch has at most one cell for this many of its requested bytes.
const BYTES_PER_CELL: usize = 8;

/// A required column of a record batch.
pub struct BoundColumn {
    /// Its index in the schema.
    pub index: usize,
    pub array: BoundArray,
    /// The same array, if a vector can borrow it.
    pub fixed: Option<FixedArray>,
}

/// The buffers of one reader.
pub struct RowConverter {
    pub bytes: Vec<u8>,
    pub row_offsets: Vec<u32>,
    pub field_ends: Vec<u32>,
    /// The number of rows that are expected to fill a batch.
    pub target_rows: usize,
    cells: CellBuffer,
    /// One for each required column.
    vectors: Vec<VectorBuffer>,
    nested_value: NestedValue,
    scratch: Scratch,
    max_rows: usize,
    batch_bytes: usize,
    keeps_native_values: bool,
}

fn count_fields(request: &ScanRequest) -> usize {
    request.required_columns.iter().filter(|is_required| **is_required).count()
}

fn get_max_rows(request: &ScanRequest) -> usize {
    (request.batch_bytes / (BYTES_PER_CELL * count_fields(request).max(1))).clamp(1, MAX_BATCH_ROWS)
}

impl RowConverter {
    pub fn new(request: &ScanRequest, gate: Arc<OversizedRowGate>) -> Self {
        let (max_rows, memory) = (get_max_rows(request), BatchMemory::new(request.batch_bytes, gate));
        let cell_count = max_rows * count_fields(request);
        Self {
            bytes: Vec::new(),
            row_offsets: Vec::with_capacity(max_rows),
            field_ends: Vec::with_capacity(cell_count),
            target_rows: max_rows,
            cells: CellBuffer {
                bytes: Vec::new(),
                ends: Vec::with_capacity(cell_count + 1),
                memory,
                is_single_row: false,
            },
            vectors: Vec::new(),
            nested_value: NestedValue::default(),
            scratch: Scratch::default(),
            max_rows,
            batch_bytes: request.batch_bytes,
            keeps_native_values: request.keeps_native_values,
        }
    }

    /// Returns the memory of a converter, excluding that for an oversized row.
    pub fn get_memory_bytes(request: &ScanRequest, schema: &FileSchema) -> usize {
        let mut fields = schema.fields.iter().zip(&request.required_columns);
        let is_nested = fields.any(|(field, is_required)| *is_required && !field.is_flat());
        // The cells and the rows; and the two forms of a nested value.
        let buffer_count = if is_nested { 4 } else { 2 };
        let offset_count = get_max_rows(request) * (2 * count_fields(request) + 1);
        let vector_bytes = (get_max_rows(request) + 1) * count_fields(request) * VectorBuffer::ROW_BYTES
            + 4 * schema.fields.len() * size_of::<ColumnVector<'_>>();
        buffer_count * OversizedRowGate::get_threshold_bytes(request.batch_bytes)
            + offset_count * size_of::<u32>()
            + vector_bytes
    }

    /// Frees the buffers and the reservation of an oversized row, if the last batch was one.
    pub fn release_oversized_row(&mut self) {
        if self.cells.memory.has_reservation() {
            (self.bytes, self.cells.bytes, self.nested_value) = Default::default();
            self.cells.memory.release();
        }
    }

    /// Converts at least one of `rows`, starting with the first. An error is about that first row.
    pub fn convert_rows(
        &mut self,
        columns: &[BoundColumn],
        rows: Range<usize>,
        morsel_index: u64,
        schema: &FileSchema,
    ) -> Result<()> {
        self.cells.memory.morsel_index = morsel_index;
        let mut row_count = rows.len().min(self.target_rows);
        // Halving isolates a row that is oversized or invalid.
        while let Err(error) = self.encode_columns(columns, rows.start..rows.start + row_count, schema) {
            if row_count == 1 {
                return Err(error);
            }
            row_count /= 2;
        }
        self.update_target_rows(row_count);
        self.transpose_cells(row_count, columns.len());
        Ok(())
    }

    /// Prepares some of `rows`, from the first on, for [`Self::list_vectors`], and returns their number. It is 0 if they
    /// are nested, long or invalid, and so need [`Self::convert_rows`].
    pub fn convert_vectors(&mut self, columns: &[BoundColumn], rows: Range<usize>, schema: &FileSchema) -> usize {
        let rows = rows.start..rows.end.min(rows.start + self.target_rows);
        // A single row could reserve memory as an oversized one.
        if rows.len() == 1 || !columns.iter().all(|column| schema.fields[column.index].is_flat()) {
            return 0;
        }
        if self.encode_columns(columns.iter().filter(|column| column.fixed.is_none()), rows.clone(), schema).is_err() {
            return 0;
        }
        self.vectors.resize_with(columns.len(), VectorBuffer::default);
        let mut offsets = &self.cells.ends[..];
        for (column, buffer) in columns.iter().zip(&mut self.vectors) {
            if let Some(array) = &column.fixed {
                buffer.fill_fixed(array, rows.clone());
            } else {
                buffer.fill_cells(
                    &self.cells.bytes,
                    &offsets[..=rows.len()],
                    &schema.fields[column.index].native.data_type,
                );
                offsets = &offsets[rows.len()..];
            }
        }
        if !VectorBuffer::are_rows_short(&self.vectors) {
            return 0;
        }
        self.update_target_rows(rows.len());
        rows.len()
    }

    /// Returns a vector for each of the schema's `column_count` columns, with the `rows` that were just converted.
    pub fn list_vectors<'a>(
        &'a self,
        columns: &'a [BoundColumn],
        rows: Range<usize>,
        column_count: usize,
    ) -> Vec<ColumnVector<'a>> {
        let mut vectors = vec![ColumnVector::NULL; column_count];
        for (column, buffer) in columns.iter().zip(&self.vectors) {
            vectors[column.index] = buffer.get_vector(column.fixed.as_ref(), rows.clone(), &self.cells);
        }
        vectors
    }

    /// Sizes the next batch by the cells of the last `row_count` rows.
    fn update_target_rows(&mut self, row_count: usize) {
        let fitting_rows = self.batch_bytes.saturating_mul(row_count) / self.cells.bytes.len().max(1);
        self.target_rows = fitting_rows.clamp(1, self.max_rows);
    }

    fn encode_columns<'a>(
        &mut self,
        columns: impl IntoIterator<Item = &'a BoundColumn>,
        rows: Range<usize>,
        schema: &FileSchema,
    ) -> Result<()> {
        self.cells.is_single_row = rows.len() == 1;
        self.cells.bytes.clear();
        self.cells.bytes.reserve_exact(self.cells.memory.threshold_bytes);
        // With a leading zero, each cell lies between two consecutive offsets.
        self.cells.ends.clear();
        self.cells.ends.push(0);
        for BoundColumn { index, array, .. } in columns {
            let field = &schema.fields[*index];
            self.encode_column(array, rows.clone(), field).map_err(|error| field.convert_error(error))?;
        }
        Ok(())
    }

    fn encode_column(&mut self, array: &BoundArray, rows: Range<usize>, field: &Field) -> FormatResult<()> {
        let Self { cells, scratch, nested_value, keeps_native_values, .. } = self;
        if let Layout::Leaf(leaf) = &array.layout {
            return leaf.push_cells(rows, scratch, cells);
        }
        for row in rows {
            match array.resolve_index(row) {
                None => cells.push_value(&Value::Null)?,
                Some((Layout::Leaf(leaf), index)) => leaf.push_cells(index..index + 1, scratch, cells)?,
                Some(_) => {
                    nested_value.json.clear();
                    nested_value.native.clear();
                    let keeps_native_values = *keeps_native_values;
                    let mut encoder = NestedEncoder { output: nested_value, scratch, cells, keeps_native_values };
                    encoder.push_node(array, row, &field.node)?;
                    cells.push_value(&Value::Nested { json: &nested_value.json, native: &nested_value.native })?;
                }
            }
        }
        Ok(())
    }

    fn transpose_cells(&mut self, row_count: usize, field_count: usize) {
        let Self { bytes, row_offsets, field_ends, cells, .. } = self;
        row_offsets.clear();
        field_ends.clear();
        if row_count == 1 || field_count <= 1 {
            // Both orders are the same.
            std::mem::swap(bytes, &mut cells.bytes);
            row_offsets.extend((0..row_count).map(|row| cells.ends[row * field_count]));
            field_ends.extend_from_slice(&cells.ends[1..]);
            return;
        }
        bytes.clear();
        bytes.reserve_exact(cells.memory.threshold_bytes);
        field_ends.resize(row_count * field_count, 0);
        for (row, row_ends) in field_ends.chunks_exact_mut(field_count).enumerate() {
            row_offsets.push(bytes.len() as u32);
            for (field, end) in row_ends.iter_mut().enumerate() {
                let offsets = &cells.ends[field * row_count + row..][..2];
                append_slices(bytes, [&cells.bytes[offsets[0] as usize..offsets[1] as usize]]);
                *end = bytes.len() as u32;
            }
        }
    }
}
