//! Finds or builds the cells of a vector's entries, from which rows are copied.

use std::ops::Range;
use std::sync::LazyLock;

use spilljoin_types::{
    ByteSpan, ColumnVector, FIXED_CELL_BYTES, FixedType, Value, VectorValues, push_cell, write_fixed_cell,
};

use crate::hybrid::PADDING;
use crate::primitive_type::read_array;

/// The maximum size of the cell of a value of at most 16 stored bytes.
pub const NARROW_CELL_BYTES: usize = 40;

/// The location of an entry's cell. A long value or one of a rare type stays in stored form until a row consumes it.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub start: u32,
    pub len: u32,
}

impl Span {
    /// Every cell buffer starts with a null cell.
    pub const NULL: Self = Self { start: 0, len: 1 };
    /// Flag in `len` for a value that is still in stored form.
    pub const STORED: u32 = 1 << 31;

    #[inline(always)]
    fn new(start: usize, len: usize) -> Self {
        Self { start: start as u32, len: len as u32 }
    }

    pub fn stored(start: usize, len: usize) -> Self {
        Self::new(start, len | Self::STORED as usize)
    }

    pub fn is_stored(self) -> bool {
        self.len >= Self::STORED
    }

    pub fn range(self) -> Range<usize> {
        self.start as usize..self.start as usize + (self.len & !Self::STORED) as usize
    }
}

/// For each short string length, the cell header that precedes the string: its length, and its last four bytes.
pub type CellHeaders = [(u8, [u8; 4]); 255];

fn build_cell_headers(value: impl Fn(&[u8]) -> Value<'_>) -> CellHeaders {
    std::array::from_fn(|len| {
        let mut cell = vec![0; 4];
        push_cell(&value(&[0; 255][..len]), &mut cell);
        let header = cell.len() - len - 4;
        (header as u8, read_array(&cell[header..]))
    })
}

pub static TEXT_HEADERS: LazyLock<CellHeaders> = LazyLock::new(|| build_cell_headers(|bytes| Value::text(bytes)));
pub static BINARY_HEADERS: LazyLock<CellHeaders> = LazyLock::new(|| build_cell_headers(|bytes| Value::Binary(bytes)));

/// Sets `spans` to the cells of the first entries of `vector`. Numbers are converted into `cells`. A short string must
/// already be preceded by its entry of `headers`; any other string stays in stored form.
pub fn locate_cells(vector: &ColumnVector<'_>, headers: &[(u8, [u8; 4])], cells: &mut Vec<u8>, spans: &mut [Span]) {
    match vector.values {
        VectorValues::Fixed32(fixed_type, values) => {
            convert_numbers(fixed_type, values, vector.indexes, |bytes| i32::from_le_bytes(bytes).into(), cells, spans)
        }
        VectorValues::Fixed64(fixed_type, values) => {
            convert_numbers(fixed_type, values, vector.indexes, i64::from_le_bytes, cells, spans)
        }
        VectorValues::Cells(_, values) => map_entries(values, vector.indexes, spans, |_, value: ByteSpan| {
            Span::new(value.range().start, value.range().len())
        }),
        VectorValues::Text(_, values) | VectorValues::Binary(_, values) => {
            map_entries(values, vector.indexes, spans, |_, value: ByteSpan| {
                let Range { start, end } = value.range();
                match headers.get(end - start) {
                    Some(&(len, _)) => Span::new(start - usize::from(len), end - start + usize::from(len)),
                    None => Span::stored(start, end - start),
                }
            });
        }
    }
}

/// Writes each number's cell to a slot of a fixed size, after the null cell.
fn convert_numbers<const N: usize>(
    fixed_type: FixedType,
    values: &[[u8; N]],
    indexes: Option<&[u32]>,
    read: impl Fn([u8; N]) -> i64,
    cells: &mut Vec<u8>,
    spans: &mut [Span],
) {
    let len = 1 + spans.len() * FIXED_CELL_BYTES + PADDING;
    cells.reserve_exact(len.saturating_sub(cells.len()));
    cells.resize(len.max(cells.len()), 0);
    let slots = cells[1..].as_chunks_mut().0;
    // Each arm has a loop of its own, in which the type is constant.
    macro_rules! convert_as {
        ($fixed_type:expr) => {
            map_entries(values, indexes, spans, |entry, bytes| {
                Span::new(1 + entry * FIXED_CELL_BYTES, write_fixed_cell($fixed_type, read(bytes), &mut slots[entry]))
            })
        };
    }
    match fixed_type {
        FixedType::Int => convert_as!(FixedType::Int),
        FixedType::Date => convert_as!(FixedType::Date),
        FixedType::Decimal { scale } => convert_as!(FixedType::Decimal { scale }),
        _ => convert_as!(fixed_type),
    }
}

/// Sets each of `spans` to the null cell, or to `locate(entry, value)`.
#[inline(always)]
fn map_entries<T: Copy>(
    values: &[T],
    indexes: Option<&[u32]>,
    spans: &mut [Span],
    mut locate: impl FnMut(usize, T) -> Span,
) {
    let Some(indexes) = indexes else {
        return spans
            .iter_mut()
            .zip(values)
            .enumerate()
            .for_each(|(entry, (span, value))| *span = locate(entry, *value));
    };
    for (entry, (span, index)) in spans.iter_mut().zip(indexes).enumerate() {
        *span = values.get(*index as usize).map_or(Span::NULL, |value| locate(entry, *value));
    }
}
