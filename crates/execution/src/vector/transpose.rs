//! Transposes the binary payload of records into vectors.

use spilljoin_planner::PayloadColumn;
use spilljoin_types::{
    BinaryRow, ByteSpan, Column, ColumnVector, DataType, DeclaredType, FixedType, NULL_INDEX, Record, TimeUnit, Value,
    VectorValues,
};

/// The variant of [`VectorValues`] that a column uses.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Representation {
    Fixed32(FixedType),
    Fixed64(FixedType),
    Text,
    Cells,
}

/// A vector with its buffers, in which every row has a slot.
#[derive(Clone)]
pub(crate) struct OwnedVector {
    location: PayloadColumn,
    /// It changes to cells when a value does not have the column's type.
    representation: Representation,
    bytes: Vec<u8>,
    spans: Vec<ByteSpan>,
    /// Empty if no row is null.
    indexes: Vec<u32>,
    max_value_bytes: usize,
}

impl OwnedVector {
    /// The memory of a row, apart from the bytes of a value of variable length.
    pub const ROW_BYTES: usize = size_of::<ByteSpan>() + size_of::<u32>();

    /// Creates an empty vector for `column`, which records have at `location`.
    pub fn new(column: &Column, location: PayloadColumn) -> Self {
        let representation = match (&column.data_type, column.get_declared_type()) {
            (DataType::Int, Some(DeclaredType::Integer { bits: ..=32, signed: true })) => {
                Representation::Fixed32(FixedType::Int)
            }
            (DataType::Int, _) => Representation::Fixed64(FixedType::Int),
            (DataType::Date, _) => Representation::Fixed32(FixedType::Date),
            (&DataType::Decimal { scale }, _) => Representation::Fixed64(FixedType::Decimal { scale }),
            (DataType::Float, Some(DeclaredType::Float32)) => Representation::Fixed32(FixedType::Float32),
            (DataType::Float, _) => Representation::Fixed64(FixedType::Float),
            (&DataType::Timestamp { zoned }, Some(DeclaredType::Timestamp(unit))) => {
                let unit_nanos = match unit {
                    TimeUnit::Millisecond => 1_000_000,
                    TimeUnit::Microsecond => 1000,
                    TimeUnit::Nanosecond => 1,
                };
                Representation::Fixed64(FixedType::Timestamp { unit_nanos, zoned })
            }
            (DataType::Text | DataType::DelimitedText, _) => Representation::Text,
            _ => Representation::Cells,
        };
        let (bytes, spans, indexes) = Default::default();
        Self { location, representation, bytes, spans, indexes, max_value_bytes: 0 }
    }

    /// Returns the type and the width of its values, if they are numbers.
    pub fn get_fixed_type(&self) -> Option<(FixedType, usize)> {
        match self.representation {
            Representation::Fixed32(fixed_type) => Some((fixed_type, size_of::<i32>())),
            Representation::Fixed64(fixed_type) => Some((fixed_type, size_of::<i64>())),
            Representation::Text | Representation::Cells => None,
        }
    }

    /// Returns the bytes of its values, if they are numbers and none is null.
    pub fn get_fixed_bytes(&self) -> Option<&[u8]> {
        (self.get_fixed_type().is_some() && self.indexes.is_empty()).then_some(&self.bytes)
    }

    pub fn as_vector(&self) -> ColumnVector<'_> {
        ColumnVector {
            values: match self.representation {
                Representation::Fixed32(fixed_type) => VectorValues::Fixed32(fixed_type, self.bytes.as_chunks().0),
                Representation::Fixed64(fixed_type) => VectorValues::Fixed64(fixed_type, self.bytes.as_chunks().0),
                Representation::Text => VectorValues::Text(&self.bytes, &self.spans),
                Representation::Cells => VectorValues::Cells(&self.bytes, &self.spans),
            },
            indexes: (!self.indexes.is_empty()).then_some(&self.indexes),
            dictionary_id: None,
            max_value_bytes: self.max_value_bytes,
        }
    }

    /// Takes the first cell of each of `rows`, and sets `remaining_cells` to what follows it.
    fn fill_from_rows<'r>(&mut self, rows: &[&'r [u8]], remaining_cells: &mut [&'r [u8]]) {
        self.indexes.clear();
        let is_filled = match self.representation {
            Representation::Fixed32(fixed_type) => self.try_fill_fixed(rows, remaining_cells, |value| {
                Some(i32::try_from(fixed_type.to_bits(value)?).ok()?.to_le_bytes())
            }),
            Representation::Fixed64(fixed_type) => {
                self.try_fill_fixed(rows, remaining_cells, |value| Some(fixed_type.to_bits(value)?.to_le_bytes()))
            }
            Representation::Text => self.try_fill_variable(rows, remaining_cells, |value, cell| match value {
                Value::Text(text) => Some(&cell[cell.len() - text.len()..]),
                _ => None,
            }),
            Representation::Cells => self.try_fill_variable(rows, remaining_cells, |_, cell| Some(cell)),
        };
        if !is_filled {
            self.representation = Representation::Cells;
            self.fill_from_rows(rows, remaining_cells);
        }
    }

    #[inline(never)]
    fn try_fill_fixed<'r, const N: usize>(
        &mut self,
        rows: &[&'r [u8]],
        remaining_cells: &mut [&'r [u8]],
        convert: impl Fn(&Value<'_>) -> Option<[u8; N]>,
    ) -> bool {
        self.bytes.resize(rows.len() * N, 0);
        self.max_value_bytes = N;
        for (row, (slot, rest)) in self.bytes.as_chunks_mut().0.iter_mut().zip(remaining_cells).enumerate() {
            let mut cells = BinaryRow(rows[row]);
            match cells.next() {
                None | Some(Value::Null) => set_null(&mut self.indexes, row, rows.len()),
                Some(value) if let Some(bytes) = convert(&value) => *slot = bytes,
                Some(_) => return false,
            }
            *rest = cells.0;
        }
        true
    }

    /// `get_content` returns the bytes to keep of a value's cell.
    #[inline(never)]
    fn try_fill_variable<'r>(
        &mut self,
        rows: &[&'r [u8]],
        remaining_cells: &mut [&'r [u8]],
        get_content: impl Fn(&Value<'_>, &'r [u8]) -> Option<&'r [u8]>,
    ) -> bool {
        self.spans.resize(rows.len(), ByteSpan::default());
        self.bytes.clear();
        self.max_value_bytes = 0;
        for (row, (span, rest)) in self.spans.iter_mut().zip(remaining_cells).enumerate() {
            let (mut cells, start) = (BinaryRow(rows[row]), self.bytes.len());
            match cells.next() {
                None | Some(Value::Null) => set_null(&mut self.indexes, row, rows.len()),
                Some(value) => {
                    let cell = &rows[row][..rows[row].len() - cells.0.len()];
                    let Some(content) = get_content(&value, cell) else { return false };
                    spilljoin_common::append_slices(&mut self.bytes, [content]);
                    self.max_value_bytes = self.max_value_bytes.max(content.len());
                }
            }
            (*span, *rest) = (ByteSpan::new(start..self.bytes.len()), cells.0);
        }
        true
    }
}

#[inline]
fn set_null(indexes: &mut Vec<u32>, row: usize, row_count: usize) {
    if indexes.is_empty() {
        indexes.extend(0..row_count as u32);
    }
    indexes[row] = NULL_INDEX;
}

/// The cursors of a transposition: the unread cells of one payload field of each record.
#[derive(Default)]
pub(crate) struct Transposer<'r> {
    rows: Vec<&'r [u8]>,
    remaining_cells: Vec<&'r [u8]>,
}

impl<'r> Transposer<'r> {
    /// The memory of a record and its cursors.
    pub const ROW_BYTES: usize = 3 * size_of::<&[u8]>();

    /// Fills `vectors`, which are sorted by location, with a row for each of `records`. An empty record is all nulls.
    pub fn transpose(&mut self, records: &[Record<'r>], vectors: &mut [OwnedVector]) {
        self.remaining_cells.resize(records.len(), &[]);
        for field_vectors in vectors.chunk_by_mut(|first, second| first.location.field == second.location.field) {
            let (field, mut position) = (field_vectors[0].location.field, 0);
            self.rows.clear();
            self.rows.extend(
                records.iter().map(|record| if record.0.is_empty() { &[] } else { record.payload_field(field) }),
            );
            for vector in field_vectors {
                if let skipped_count @ 1.. = vector.location.position - position {
                    for row in &mut self.rows {
                        let mut cells = BinaryRow(row);
                        cells.skip_cells(skipped_count);
                        *row = cells.0;
                    }
                }
                vector.fill_from_rows(&self.rows, &mut self.remaining_cells);
                std::mem::swap(&mut self.rows, &mut self.remaining_cells);
                position = vector.location.position + 1;
            }
        }
    }
}
