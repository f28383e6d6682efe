//! Decides which min/max statistics of a column chunk are reliable, and decodes them.

use std::cmp::Ordering;

use spilljoin_types::{ColumnBounds, Value};

use super::footer::ColumnChunk;
use super::table_metadata::{FileMetadata, TableMetadata};
use crate::calendar::{Calendar, FIRST_UNAMBIGUOUS_DAY, NANOS_PER_DAY};
use crate::primitive_type::{PrimitiveType, ValueType};

/// The chunk of a flat column, with what is needed to interpret its statistics.
pub struct FlatChunk<'a> {
    pub primitive: &'a PrimitiveType,
    pub chunk: &'a ColumnChunk<'a>,
    /// Whether the file's bounds of chunks and pages are in the order of the type.
    pub is_ordered: bool,
}

impl<'a> FlatChunk<'a> {
    pub fn new(metadata: &'a TableMetadata, file: &FileMetadata, leaf: usize, chunk: &'a ColumnChunk<'a>) -> Self {
        let schema = &metadata.schemas[file.schema_index];
        let primitive = &schema.file_schema.leaves[leaf].primitive;
        let is_comparable = match primitive.value_type {
            ValueType::Null | ValueType::Int96 { .. } | ValueType::Interval | ValueType::WideDecimal { .. } => false,
            ValueType::Decimal { .. } => primitive.is_integer() || !file.misorders_decimals,
            _ => true,
        };
        Self { primitive, chunk, is_ordered: is_comparable && schema.has_column_order.get(leaf) == Some(&true) }
    }

    /// Returns whether the type is a string, whose bounds remain valid when truncated.
    pub fn is_string(&self) -> bool {
        matches!(self.primitive.value_type, ValueType::Text | ValueType::Binary)
    }

    /// Returns the chunk's pair of stored bounds whose order is that of the type.
    pub fn select_bounds(&self) -> Option<[&'a [u8]; 2]> {
        let is_signed =
            self.primitive.is_integer() && !matches!(self.primitive.value_type, ValueType::Null | ValueType::Unsigned);
        match (self.chunk.bounds, self.chunk.signed_bounds) {
            ([Some(min), Some(max)], _) if self.is_ordered => Some([min, max]),
            (_, [Some(min), Some(max)]) if is_signed => Some([min, max]),
            _ => None,
        }
    }

    /// Returns the chunk's stored minimum and maximum, if they are reliable.
    pub fn get_reliable_bounds(&self) -> Option<[&'a [u8]; 2]> {
        self.select_bounds().filter(|stored| self.decode_bounds(*stored, &mut Default::default()).is_some())
    }

    /// Returns each of the reliable bounds that is known to be a value of the chunk.
    pub fn list_exact_bounds(&self) -> [Option<&'a [u8]>; 2] {
        let bounds = self.get_reliable_bounds();
        [0, 1].map(|side| self.chunk.are_bounds_exact[side].unwrap_or(!self.is_string()).then_some(bounds?[side]))
    }

    /// Decodes the `stored` bounds of the chunk or of one of its pages, if they are consistent.
    pub fn decode_bounds<'b>(
        &self,
        stored: [&'b [u8]; 2],
        [first, second]: &'b mut [Vec<u8>; 2],
    ) -> Option<ColumnBounds<'b>> {
        let (min, max) = (self.decode_bound(stored[0], first)?, self.decode_bound(stored[1], second)?);
        (!stored[1].is_empty() && self.is_consistent(&min, &max)).then_some((min, max))
    }

    /// Compares two stored bounds by value. Returns `None` if either is invalid or NaN.
    pub fn compare_stored(&self, left: &[u8], right: &[u8]) -> Option<Ordering> {
        compare_bounds(&self.decode_bound(left, &mut Vec::new())?, &self.decode_bound(right, &mut Vec::new())?)
    }

    fn decode_bound<'b>(&self, stored: &'b [u8], scratch: &'b mut Vec<u8>) -> Option<Value<'b>> {
        let is_valid = self.primitive.width.map_or(self.is_string(), |width| stored.len() == width);
        self.primitive.decode_value(is_valid.then_some(stored)?, scratch).ok()
    }

    /// Whether `min` and `max` can be bounds in the chunk. Some writers compared unsigned numbers as signed ones, or
    /// let NaN become a bound.
    fn is_consistent(&self, min: &Value<'_>, max: &Value<'_>) -> bool {
        let Self { primitive, chunk, .. } = self;
        let is_valid = |bound: &Value<'_>| match *bound {
            Value::Int(number) => (primitive.range.0..=primitive.range.1).contains(&number.into()),
            Value::Decimal { units, .. } => (primitive.range.0..=primitive.range.1).contains(&units),
            // Rebasing merges Julian leap days with the next day, which does not keep the order of timestamps.
            Value::Timestamp { nanos, .. } => {
                primitive.calendar == Calendar::Proleptic || nanos >= i128::from(FIRST_UNAMBIGUOUS_DAY) * NANOS_PER_DAY
            }
            _ => true,
        };
        compare_bounds(min, max).is_some_and(Ordering::is_le)
            && is_valid(min)
            && is_valid(max)
            && chunk.null_count.is_none_or(|null_count| null_count <= chunk.value_count)
    }
}

/// Compares two values of one leaf.
fn compare_bounds(left: &Value<'_>, right: &Value<'_>) -> Option<Ordering> {
    match (left, right) {
        (Value::Int(left), Value::Int(right)) | (Value::Time(left), Value::Time(right)) => left.partial_cmp(right),
        (Value::Decimal { units: left, .. }, Value::Decimal { units: right, .. })
        | (Value::Timestamp { nanos: left, .. }, Value::Timestamp { nanos: right, .. }) => left.partial_cmp(right),
        (Value::Float(left), Value::Float(right)) => left.partial_cmp(right),
        (Value::Float32(left), Value::Float32(right)) => left.partial_cmp(right),
        (Value::Bool(left), Value::Bool(right)) => left.partial_cmp(right),
        (Value::Date(left), Value::Date(right)) => left.partial_cmp(right),
        (Value::Text(left), Value::Text(right)) => left.partial_cmp(right),
        (Value::Binary(left), Value::Binary(right)) => left.partial_cmp(right),
        _ => None,
    }
}
