//! Presents a range of a record batch as vectors. Numbers are borrowed from their arrays; other values become cells.

use std::ops::Range;

use arrow_array::Array;
use arrow_buffer::{Buffer, NullBuffer};
use arrow_schema::{DataType as ArrowType, TimeUnit};
use spilljoin_types::{
    BinaryRow, ByteSpan, ColumnVector, DataType, FixedType, MAX_VECTOR_ROW_BYTES, NULL_INDEX, Value, VectorValues,
};

use super::leaves::CellBuffer;

/// An array whose values already have the layout of a vector.
pub struct FixedArray {
    fixed_type: FixedType,
    width: usize,
    values: Buffer,
    nulls: Option<NullBuffer>,
}

impl FixedArray {
    /// Returns `None` if `array`, whose column has `data_type`, needs a conversion.
    pub fn new(array: &dyn Array, data_type: &DataType) -> Option<Self> {
        let fixed_type = match (array.data_type(), data_type) {
            _ if cfg!(target_endian = "big") => return None,
            (ArrowType::Int32 | ArrowType::Int64, DataType::Int) => FixedType::Int,
            (ArrowType::Date32, _) => FixedType::Date,
            (ArrowType::Float32, _) => FixedType::Float32,
            (ArrowType::Float64, _) => FixedType::Float,
            (ArrowType::Timestamp(unit, _), &DataType::Timestamp { zoned }) => {
                let unit_nanos = match unit {
                    TimeUnit::Second => 1_000_000_000,
                    TimeUnit::Millisecond => 1_000_000,
                    TimeUnit::Microsecond => 1000,
                    TimeUnit::Nanosecond => 1,
                };
                FixedType::Timestamp { unit_nanos, zoned }
            }
            _ => return None,
        };
        let (data, width) = (array.to_data(), array.data_type().primitive_width()?);
        let values = data.buffers().first()?.slice_with_length(data.offset() * width, data.len() * width);
        Some(Self { fixed_type, width, values, nulls: array.nulls().filter(|nulls| nulls.null_count() > 0).cloned() })
    }
}

/// The spans and the indexes of one column of the current batch.
#[derive(Default)]
pub struct VectorBuffer {
    spans: Vec<ByteSpan>,
    /// Empty if no row is null.
    indexes: Vec<u32>,
    is_text: bool,
    max_value_bytes: usize,
}

impl VectorBuffer {
    /// The memory of each row.
    pub const ROW_BYTES: usize = size_of::<ByteSpan>() + size_of::<u32>();

    /// Prepares for the `rows` of `array`.
    pub fn fill_fixed(&mut self, array: &FixedArray, rows: Range<usize>) {
        self.indexes.clear();
        self.max_value_bytes = array.width;
        if let Some(nulls) = &array.nulls {
            self.indexes.extend(rows.zip(0..).map(|(row, index)| if nulls.is_null(row) { NULL_INDEX } else { index }));
        }
    }

    /// Prepares for the cells of `bytes` that lie between consecutive `offsets`, in a column of `data_type`.
    pub fn fill_cells(&mut self, bytes: &[u8], offsets: &[u32], data_type: &DataType) {
        (self.is_text, self.max_value_bytes) = (*data_type == DataType::Text, 0);
        self.indexes.clear();
        self.spans.clear();
        self.spans.reserve_exact(offsets.len());
        for (row, &[start, end]) in offsets.array_windows().enumerate() {
            let (mut start, end) = (start as usize, end as usize);
            match BinaryRow::read_first(&bytes[start..end]) {
                Value::Text(text) if self.is_text => start = end - text.len(),
                Value::Null => {
                    self.indexes.extend(self.indexes.len() as u32..offsets.len() as u32 - 1);
                    self.indexes[row] = NULL_INDEX;
                }
                _ => {}
            }
            self.spans.push(ByteSpan::new(start..end));
            self.max_value_bytes = self.max_value_bytes.max(end - start);
        }
    }

    /// Returns whether vectors may hold rows of all of `buffers`.
    pub fn are_rows_short(buffers: &[Self]) -> bool {
        buffers.iter().map(|buffer| buffer.max_value_bytes).sum::<usize>() <= MAX_VECTOR_ROW_BYTES / 2
    }

    /// Returns the vector of the `rows` of `array`, or else of the cells that it was filled with.
    pub fn get_vector<'a>(
        &'a self,
        array: Option<&'a FixedArray>,
        rows: Range<usize>,
        cells: &'a CellBuffer,
    ) -> ColumnVector<'a> {
        let values = match array {
            Some(array) if array.width == size_of::<i32>() => {
                VectorValues::Fixed32(array.fixed_type, &array.values.as_chunks().0[rows])
            }
            Some(array) => VectorValues::Fixed64(array.fixed_type, &array.values.as_chunks().0[rows]),
            None if self.is_text => VectorValues::Text(&cells.bytes, &self.spans),
            None => VectorValues::Cells(&cells.bytes, &self.spans),
        };
        let indexes = (!self.indexes.is_empty()).then_some(&self.indexes[..]);
        ColumnVector { values, indexes, dictionary_id: None, max_value_bytes: self.max_value_bytes }
    }
}
