//! [`ColumnVector`] and [`ColumnBatch`]: rows in column-major order, which borrow their values from decoded pages.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use spilljoin_common::KIB;

use crate::{BinaryRow, Value};

/// The entry of [`ColumnVector::indexes`] for a null. It is out of range for any values.
pub const NULL_INDEX: u32 = u32::MAX;
/// The maximum number of rows in a [`ColumnBatch`].
pub const MAX_VECTOR_ROWS: usize = 1024;
/// The maximum total size of the values of one row of a batch. Longer rows are passed as records.
pub const MAX_VECTOR_ROW_BYTES: usize = 16 * KIB;

/// A range of bytes in a batch.
#[derive(Clone, Copy, Debug, Default)]
pub struct ByteSpan {
    start: u32,
    end: u32,
}

impl ByteSpan {
    /// Creates the span of `range`, which must end within 4 GiB.
    #[inline(always)]
    pub fn new(range: Range<usize>) -> Self {
        Self { start: range.start as u32, end: range.end as u32 }
    }

    /// Returns its offsets.
    #[inline(always)]
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    /// Returns its part of `bytes`.
    #[inline(always)]
    pub fn slice(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.range()]
    }
}

/// The meaning of a little-endian signed integer, or of the bits of a float.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the variants are named after those of `Value`")]
pub enum FixedType {
    Int,
    Date,
    Decimal { scale: u8 },
    Timestamp { unit_nanos: i64, zoned: bool },
    Float32,
    Float,
}

impl FixedType {
    /// Returns the value that is stored as `bits`, which are sign-extended if they are narrower.
    #[inline(always)]
    pub fn to_value(self, bits: i64) -> Value<'static> {
        match self {
            Self::Int => Value::Int(bits),
            Self::Date => Value::Date(bits as i32),
            Self::Decimal { scale } => Value::Decimal { units: bits.into(), scale },
            Self::Timestamp { unit_nanos, zoned } => {
                Value::Timestamp { nanos: i128::from(bits) * i128::from(unit_nanos), zoned }
            }
            Self::Float32 => Value::Float32(f32::from_bits(bits as u32)),
            Self::Float => Value::Float(f64::from_bits(bits as u64)),
        }
    }

    /// The inverse of [`Self::to_value`]. Returns `None` for a value of another type, or one that needs over 64 bits.
    #[inline(always)]
    pub fn to_bits(self, value: &Value<'_>) -> Option<i64> {
        match (self, value) {
            (Self::Int, Value::Int(integer)) => Some(*integer),
            (Self::Date, Value::Date(days)) => Some((*days).into()),
            (Self::Decimal { scale }, &Value::Decimal { units, scale: value_scale }) if scale == value_scale => {
                units.try_into().ok()
            }
            (Self::Timestamp { unit_nanos, zoned }, &Value::Timestamp { nanos, zoned: is_zoned })
                if zoned == is_zoned =>
            {
                i64::try_from(nanos).ok().filter(|nanos| nanos % unit_nanos == 0).map(|nanos| nanos / unit_nanos)
            }
            (Self::Float32, Value::Float32(number)) => Some(number.to_bits().cast_signed().into()),
            (Self::Float, Value::Float(number)) => Some(number.to_bits().cast_signed()),
            _ => None,
        }
    }
}

/// An array of values, none of which is null.
#[derive(Clone, Copy, Debug)]
pub enum VectorValues<'a> {
    /// Numbers of 32 bits.
    Fixed32(FixedType, &'a [[u8; 4]]),
    /// Numbers of 64 bits.
    Fixed64(FixedType, &'a [[u8; 8]]),
    /// A buffer, and the span of each UTF-8 string in it.
    Text(&'a [u8], &'a [ByteSpan]),
    /// A buffer, and the span of each byte string in it.
    Binary(&'a [u8], &'a [ByteSpan]),
    /// A buffer, and the span of each [cell](BinaryRow) in it. This holds every other type, nested ones included.
    Cells(&'a [u8], &'a [ByteSpan]),
}

impl<'a> VectorValues<'a> {
    /// Returns the number of values.
    #[inline]
    pub fn count(&self) -> usize {
        match self {
            Self::Fixed32(_, values) => values.len(),
            Self::Fixed64(_, values) => values.len(),
            Self::Text(_, spans) | Self::Binary(_, spans) | Self::Cells(_, spans) => spans.len(),
        }
    }

    /// Returns the value at `index`, or null if `index` is out of range.
    #[inline(always)]
    pub fn get_value(&self, index: usize) -> Value<'a> {
        let value = match *self {
            Self::Fixed32(fixed_type, values) => {
                values.get(index).map(|bytes| fixed_type.to_value(i32::from_le_bytes(*bytes).into()))
            }
            Self::Fixed64(fixed_type, values) => {
                values.get(index).map(|bytes| fixed_type.to_value(i64::from_le_bytes(*bytes)))
            }
            Self::Text(bytes, spans) => spans.get(index).map(|span| Value::text(span.slice(bytes))),
            Self::Binary(bytes, spans) => spans.get(index).map(|span| Value::Binary(span.slice(bytes))),
            Self::Cells(bytes, spans) => spans.get(index).map(|span| BinaryRow::read_first(span.slice(bytes))),
        };
        value.unwrap_or(Value::Null)
    }
}

/// Identifies values that many vectors share, so that their consumer can do its work once for each entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DictionaryId(u64);

impl DictionaryId {
    /// Returns an id that no other dictionary of this process has.
    pub fn generate() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self(NEXT_ID.fetch_add(1, Relaxed))
    }
}

/// One column of a batch. Selections, dictionary codes and nulls are all expressed by `indexes`.
#[derive(Clone, Copy, Debug)]
pub struct ColumnVector<'a> {
    /// The values that rows refer to. Some may be unused.
    pub values: VectorValues<'a>,
    /// For each row, the index of its value or [`NULL_INDEX`]. With `None`, row `n` has value `n`.
    pub indexes: Option<&'a [u32]>,
    /// If present, every vector with this id has the same `values`, and has `indexes`.
    pub dictionary_id: Option<DictionaryId>,
    /// An upper bound on the size of a value: its width, or the length of its span.
    pub max_value_bytes: usize,
}

impl<'a> ColumnVector<'a> {
    /// A vector that is null in every row.
    pub const NULL: Self = Self {
        values: VectorValues::Cells(&[], &[]),
        indexes: Some(&[NULL_INDEX; MAX_VECTOR_ROWS]),
        dictionary_id: None,
        max_value_bytes: 0,
    };

    /// Returns the vector of the rows from `first_row` on.
    #[must_use]
    pub fn skip_rows(self, first_row: usize) -> Self {
        if let Some(indexes) = self.indexes {
            return Self { indexes: Some(&indexes[first_row..]), ..self };
        }
        let values = match self.values {
            VectorValues::Fixed32(fixed_type, values) => VectorValues::Fixed32(fixed_type, &values[first_row..]),
            VectorValues::Fixed64(fixed_type, values) => VectorValues::Fixed64(fixed_type, &values[first_row..]),
            VectorValues::Text(bytes, spans) => VectorValues::Text(bytes, &spans[first_row..]),
            VectorValues::Binary(bytes, spans) => VectorValues::Binary(bytes, &spans[first_row..]),
            VectorValues::Cells(bytes, spans) => VectorValues::Cells(bytes, &spans[first_row..]),
        };
        Self { values, ..self }
    }

    /// Returns the index in `values` of `row`, or [`NULL_INDEX`].
    #[inline(always)]
    pub fn get_index(&self, row: usize) -> u32 {
        self.indexes.map_or(row as u32, |indexes| indexes[row])
    }

    /// Returns the value of `row`.
    #[inline(always)]
    pub fn get_value(&self, row: usize) -> Value<'a> {
        self.values.get_value(self.get_index(row) as usize)
    }
}

/// At most [`MAX_VECTOR_ROWS`] rows, with a vector for each column of a table or of an operator's output.
#[derive(Clone, Copy, Debug)]
pub struct ColumnBatch<'a> {
    /// A column that no consumer reads is [`ColumnVector::NULL`]. A vector may have more than `row_count` rows.
    pub vectors: &'a [ColumnVector<'a>],
    /// The number of rows.
    pub row_count: usize,
}
