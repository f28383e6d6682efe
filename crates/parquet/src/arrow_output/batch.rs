//! Builds one record batch from binary rows or column vectors, and limits its size.

use std::ops::Range;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::SchemaRef;
use spilljoin_common::{Error, KIB, MemoryPool, Reservation, Result};
use spilljoin_types::{BinaryRow, ColumnVector, Value};

use super::leaf::LeafBuilder;
use super::nested::NestedBuilder;
use super::types::{ArrowColumn, get_slot_bytes};
use super::vectors::push_vector;
use crate::type_tree::Content;
use crate::write::{LARGE_ROW_PURPOSE, create_conversion_error};

/// The nested entries of one row may exceed the batch size by this much without a reservation.
pub const ROW_HEADROOM_BYTES: usize = 128 * KIB;

/// What all the record batches of a sink have in common.
pub struct BatchLayout {
    pub schema: SchemaRef,
    pub columns: Vec<ArrowColumn>,
    /// The size at which a record batch ends.
    pub batch_bytes: usize,
    /// The bytes in Arrow of a row of nulls.
    pub row_slot_bytes: usize,
}

impl BatchLayout {
    /// Fails if one of `columns`, whose fields are those of `schema`, can have no builder.
    pub fn new(schema: SchemaRef, columns: Vec<ArrowColumn>, batch_bytes: usize) -> Result<Self> {
        columns.iter().try_for_each(|column| ColumnBuilder::new(column).map(drop))?;
        let row_slot_bytes =
            schema.fields().iter().map(|field| get_slot_bytes(field.data_type())).sum::<usize>().max(1);
        Ok(Self { schema, columns, batch_bytes, row_slot_bytes })
    }
}

enum ColumnBuilder {
    Flat(LeafBuilder),
    Nested(NestedBuilder),
}

impl ColumnBuilder {
    fn new(ArrowColumn { tree, field, .. }: &ArrowColumn) -> Result<Self> {
        match &tree.content {
            Content::Leaf(leaf) => LeafBuilder::new(leaf, field.data_type()).map(Self::Flat),
            _ => NestedBuilder::new(tree, field.data_type()).map(Self::Nested),
        }
    }
}

pub struct BatchBuilder<'a> {
    layout: &'a BatchLayout,
    columns: Vec<ColumnBuilder>,
    /// The indexes of the nested columns.
    nested_indexes: Vec<usize>,
    row_count: usize,
    /// The size of the finished rows: their slots, their cells or strings, and their nested entries.
    used_bytes: usize,
    /// The memory charged for the nested entries of the current row.
    row_entry_bytes: usize,
    /// Covers the nested entries of an oversized row, which ends its batch.
    extra_reservation: Reservation,
}

impl<'a> BatchBuilder<'a> {
    pub fn new(layout: &'a BatchLayout, memory_pool: &MemoryPool) -> Result<Self> {
        let columns = layout.columns.iter().map(ColumnBuilder::new).collect::<Result<Vec<_>>>()?;
        let is_nested = |index: &usize| matches!(columns[*index], ColumnBuilder::Nested(_));
        let nested_indexes = (0..columns.len()).filter(is_nested).collect();
        let extra_reservation = memory_pool.reserve(0, LARGE_ROW_PURPOSE)?;
        Ok(Self { layout, columns, nested_indexes, row_count: 0, used_bytes: 0, row_entry_bytes: 0, extra_reservation })
    }

    pub fn is_full(&self) -> bool {
        self.used_bytes >= self.layout.batch_bytes
    }

    /// Releases the reservation for an oversized row, once its batch is delivered.
    pub fn release_extra(&mut self) {
        self.extra_reservation.shrink_to(0);
    }

    /// Appends `rows` until the batch is full, and advances `rows` past those that it took.
    pub fn push_rows(&mut self, rows: &mut &[u8]) -> Result<()> {
        while !rows.is_empty() && !self.is_full() {
            let (mut remaining_cells, mut column_index) = (*rows, 0);
            while column_index < self.columns.len() {
                for column in &mut self.columns[column_index..] {
                    let (ColumnBuilder::Flat(leaf), mut cells) = (column, BinaryRow(remaining_cells)) else { break };
                    if !cells.next().is_some_and(|value| leaf.try_push_unconverted(&value)) {
                        break;
                    }
                    (remaining_cells, column_index) = (cells.0, column_index + 1);
                }
                if column_index < self.columns.len() {
                    remaining_cells = self.push_cell(column_index, remaining_cells)?;
                    column_index += 1;
                }
            }
            let cell_bytes = rows.len() - remaining_cells.len();
            self.used_bytes += cell_bytes + self.layout.row_slot_bytes + std::mem::take(&mut self.row_entry_bytes);
            self.row_count += 1;
            *rows = remaining_cells;
        }
        Ok(())
    }

    /// Appends the first of `cells`, which is null, nested or needs conversion. Returns the remainder.
    #[inline(never)]
    fn push_cell<'r>(&mut self, column_index: usize, cells: &'r [u8]) -> Result<&'r [u8]> {
        let mut cells = BinaryRow(cells);
        let value = cells.next().ok_or_else(|| Error::internal("a row lacks a cell"))?;
        self.push_value(column_index, &value).map(|()| cells.0)
    }

    fn push_value(&mut self, column_index: usize, value: &Value<'_>) -> Result<()> {
        let mut memory_error = None;
        let pushed = match &mut self.columns[column_index] {
            ColumnBuilder::Flat(leaf) => leaf.push_value(value),
            ColumnBuilder::Nested(nested) => {
                let (entry_bytes, free_bytes) = (nested.entry_bytes, self.layout.batch_bytes + ROW_HEADROOM_BYTES);
                nested.push_value(value, || {
                    self.row_entry_bytes += entry_bytes;
                    if self.row_entry_bytes > free_bytes {
                        let extra_bytes = self.row_entry_bytes - free_bytes;
                        memory_error = self.extra_reservation.grow_to(extra_bytes, LARGE_ROW_PURPOSE).err();
                    }
                    memory_error.is_none()
                })
            }
        };
        let column_name = &self.layout.columns[column_index].tree.name;
        pushed.ok_or_else(|| memory_error.unwrap_or_else(|| create_conversion_error(column_name, value)))
    }

    /// Appends the first of `rows` from `vectors`, and as many more as certainly fit. Returns the next row.
    pub fn push_vectors(&mut self, vectors: &[ColumnVector<'_>], rows: Range<usize>) -> Result<usize> {
        let get_max_string_bytes = |(column, vector): (&ColumnBuilder, &ColumnVector<'_>)| match column {
            ColumnBuilder::Flat(leaf) if leaf.layout.width.is_none() => vector.max_value_bytes,
            _ => 0,
        };
        let max_string_bytes: usize = self.columns.iter().zip(vectors).map(get_max_string_bytes).sum();
        let rows =
            rows.start..self.push_nested_vectors(vectors, rows, self.layout.row_slot_bytes + max_string_bytes)?;
        for ((column, vector), ArrowColumn { tree, .. }) in
            self.columns.iter_mut().zip(vectors).zip(&self.layout.columns)
        {
            let ColumnBuilder::Flat(leaf) = column else { continue };
            let initial_bytes = leaf.values.len();
            push_vector(leaf, vector, rows.clone()).map_err(|value| create_conversion_error(&tree.name, &value))?;
            if leaf.layout.width.is_none() {
                self.used_bytes += leaf.values.len() - initial_bytes;
            }
        }
        self.used_bytes += rows.len() * self.layout.row_slot_bytes;
        self.row_count += rows.len();
        Ok(rows.end)
    }

    /// Appends the nested columns of those `rows` that fit, with `max_flat_bytes` left for each. Returns the next row.
    ///
    /// These columns go first and a row at a time, because their size in Arrow is known only once they are shredded.
    fn push_nested_vectors(
        &mut self,
        vectors: &[ColumnVector<'_>],
        rows: Range<usize>,
        max_flat_bytes: usize,
    ) -> Result<usize> {
        let batch_bytes = self.layout.batch_bytes;
        if self.nested_indexes.is_empty() {
            return Ok(rows.end.min(rows.start + (batch_bytes - self.used_bytes).div_ceil(max_flat_bytes)));
        }
        for row in rows.clone() {
            if self.used_bytes + (row - rows.start) * max_flat_bytes >= batch_bytes {
                return Ok(row);
            }
            for index in 0..self.nested_indexes.len() {
                let column_index = self.nested_indexes[index];
                let value = vectors[column_index].get_value(row);
                self.push_value(column_index, &value)?;
                if let Value::Nested { json, native } = value {
                    self.used_bytes += json.len() + native.len();
                }
            }
            self.used_bytes += std::mem::take(&mut self.row_entry_bytes);
        }
        Ok(rows.end)
    }

    /// Returns the record batch, unless it has no rows, and empties the builder.
    pub fn finish(&mut self) -> Result<Option<RecordBatch>> {
        let row_count = std::mem::take(&mut self.row_count);
        if row_count == 0 {
            return Ok(None);
        }
        // The buffers of an oversized row must not be allocated again.
        let preallocates = std::mem::take(&mut self.used_bytes) <= self.layout.batch_bytes + ROW_HEADROOM_BYTES;
        let arrays = self.columns.iter_mut().zip(&self.layout.columns).map(|(builder, column)| match builder {
            ColumnBuilder::Flat(leaf) => leaf.finish(column.categories.as_deref().unwrap_or_default(), preallocates),
            ColumnBuilder::Nested(nested) => nested.finish(),
        });
        let options = RecordBatchOptions::new().with_row_count(Some(row_count));
        let batch = arrays
            .collect::<Result<_, _>>()
            .and_then(|arrays| RecordBatch::try_new_with_options(self.layout.schema.clone(), arrays, &options));
        batch.map(Some).map_err(|cause| Error::data(format!("Arrow cannot hold these rows: {cause}")))
    }
}
