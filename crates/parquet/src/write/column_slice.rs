//! Appends the rows of a column batch to a row group.

use std::ops::Range;

use spilljoin_common::Result;
use spilljoin_types::{ColumnVector, Value};

use super::column_chunk::ColumnChunkBuilder;
use super::plain_vector::get_max_plain_bytes;
use super::row_group::{RowGroupBuilder, SLICE_BYTES, SLICE_GROWTH, SliceLimits};
use super::schema::{OutputColumn, OutputSchema};
use super::vector_writer::VectorWriter;

impl RowGroupBuilder {
    /// Like [`Self::push_row_slice`] for the `rows` of `vectors`, which has one for each column.
    pub fn push_column_slice(
        &mut self,
        schema: &OutputSchema,
        vectors: &[ColumnVector<'_>],
        rows: &mut Range<usize>,
        limits: SliceLimits<'_>,
    ) -> Result<()> {
        self.begin_slice(limits);
        let columns = schema.columns.iter().zip(vectors);
        let flat_columns = columns.clone().filter(|(column, _)| column.shred_node.is_none());
        let row_bytes = flat_columns.clone().map(|(column, vector)| match &self.chunks[column.first_leaf] {
            ColumnChunkBuilder { copied: Some(_), .. } => 0,
            chunk => size_of::<u16>() + get_max_plain_bytes(&chunk.primitive, &vector.values, vector.max_value_bytes),
        });
        let fitting_rows = (limits.free_bytes / 4 + SLICE_GROWTH / 4) / row_bytes.sum::<usize>().max(1);
        let mut row_count = fitting_rows.clamp(1, rows.len());
        // The size of a nested value is known only once it is shredded, so these columns may end the slice early.
        let is_shredded =
            |column: &OutputColumn| column.shred_node.is_some() && self.chunks[column.first_leaf].copied.is_none();
        let nested_columns = Vec::from_iter(columns.filter(|(column, _)| is_shredded(column)));
        if !nested_columns.is_empty() {
            let max_rows = std::mem::take(&mut row_count);
            let mut value_bytes = 0;
            while row_count < max_rows && self.nested_bytes.max(value_bytes) < SLICE_BYTES {
                for (column, vector) in &nested_columns {
                    let value = vector.get_value(rows.start + row_count);
                    value_bytes += if let Value::Nested { json, .. } = value { json.len() } else { 0 };
                    self.push_value(schema, column, &value, limits.wait)?;
                }
                row_count += 1;
            }
        }
        let slice = rows.start..rows.start + row_count;
        for (column, vector) in flat_columns {
            let Self { vector_buffers, chunks, scratch, .. } = self;
            let chunk = &mut chunks[column.first_leaf];
            if chunk.copied.is_none() {
                let mut writer = VectorWriter { vector, column_name: &column.name, chunk, scratch };
                writer.push_rows(slice.clone(), self.row_count, vector_buffers)?;
            }
        }
        (rows.start, self.row_count) = (slice.end, self.row_count + row_count);
        self.close_full_pages()
    }
}
