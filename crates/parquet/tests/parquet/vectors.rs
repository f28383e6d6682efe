//! Passes rows to a sink as column vectors.

use spilljoin_common::Result;
use spilljoin_types::{
    BinaryRow, ByteSpan, ColumnBatch, ColumnVector, FixedType, MAX_VECTOR_ROWS, NO_WAIT, NULL_INDEX, TableSink, Value,
    VectorValues, push_cell,
};

/// The layout of a vector's values.
#[derive(Clone, Copy, PartialEq)]
enum Layout {
    Fixed32(FixedType),
    Fixed64(FixedType),
    Text,
    Binary,
    Cells,
}

/// The buffers of one vector.
pub struct OwnedVector {
    layout: Layout,
    bytes: Vec<u8>,
    spans: Vec<ByteSpan>,
    indexes: Option<Vec<u32>>,
}

/// Returns the most specific layout of the non-null `value`, and its bytes in that layout.
fn encode_value(value: &Value<'_>, prefers_32_bits: bool) -> Option<(Layout, Vec<u8>)> {
    let (fixed_type, bits) = match *value {
        Value::Text(ref text) => return Some((Layout::Text, text.to_vec())),
        Value::Binary(bytes) => return Some((Layout::Binary, bytes.to_vec())),
        Value::Int(number) => (FixedType::Int, number),
        Value::Date(days) => (FixedType::Date, days.into()),
        Value::Decimal { units, scale } => (FixedType::Decimal { scale }, units.try_into().ok()?),
        Value::Timestamp { nanos, zoned } if nanos % 1000 == 0 => {
            (FixedType::Timestamp { unit_nanos: 1000, zoned }, (nanos / 1000).try_into().ok()?)
        }
        Value::Float32(number) => (FixedType::Float32, number.to_bits().cast_signed().into()),
        Value::Float(number) => (FixedType::Float, number.to_bits().cast_signed()),
        _ => return None,
    };
    Some(match i32::try_from(bits) {
        Ok(bits) if prefers_32_bits => (Layout::Fixed32(fixed_type), bits.to_le_bytes().into()),
        _ => (Layout::Fixed64(fixed_type), bits.to_le_bytes().into()),
    })
}

impl OwnedVector {
    /// Stores `values` in the most specific layout that they share. It has indexes only if one of them is null.
    fn new(values: &[Value<'_>], prefers_32_bits: bool) -> Self {
        let non_null = || values.iter().filter(|value| **value != Value::Null);
        let encoded: Option<Vec<_>> = non_null().map(|value| encode_value(value, prefers_32_bits)).collect();
        let encoded = encoded.filter(|encoded| encoded.iter().all(|(layout, _)| *layout == encoded[0].0));
        let layout = encoded.iter().flatten().next().map_or(Layout::Cells, |(layout, _)| *layout);
        let (mut bytes, mut spans) = (Vec::new(), Vec::new());
        for (index, value) in non_null().enumerate() {
            let start = bytes.len();
            match &encoded {
                Some(encoded) => bytes.extend(&encoded[index].1),
                None => push_cell(value, &mut bytes),
            }
            spans.push(ByteSpan::new(start..bytes.len()));
        }
        let mut next_indexes = 0..;
        let get_index =
            |value: &Value<'_>| if *value == Value::Null { NULL_INDEX } else { next_indexes.next().unwrap() };
        let indexes = (spans.len() < values.len()).then(|| values.iter().map(get_index).collect());
        Self { layout, bytes, spans, indexes }
    }

    fn as_vector(&self) -> ColumnVector<'_> {
        let values = match self.layout {
            Layout::Fixed32(fixed_type) => VectorValues::Fixed32(fixed_type, self.bytes.as_chunks().0),
            Layout::Fixed64(fixed_type) => VectorValues::Fixed64(fixed_type, self.bytes.as_chunks().0),
            Layout::Text => VectorValues::Text(&self.bytes, &self.spans),
            Layout::Binary => VectorValues::Binary(&self.bytes, &self.spans),
            Layout::Cells => VectorValues::Cells(&self.bytes, &self.spans),
        };
        let max_value_bytes = self.spans.iter().map(|span| span.range().len()).max().unwrap_or(0);
        ColumnVector { values, indexes: self.indexes.as_deref(), dictionary_id: None, max_value_bytes }
    }
}

/// Returns the row count and the vectors of each batch of `rows`. Every other batch prefers 32-bit numbers.
pub fn transpose_rows(rows: &[Vec<u8>]) -> Vec<(usize, Vec<OwnedVector>)> {
    let transpose_batch = |(batch_index, rows): (usize, &[Vec<u8>])| {
        let mut cursors: Vec<_> = rows.iter().map(|row| BinaryRow(row)).collect();
        let columns = std::iter::from_fn(|| cursors.iter_mut().map(Iterator::next).collect::<Option<Vec<_>>>());
        (rows.len(), columns.map(|values| OwnedVector::new(&values, batch_index % 2 == 1)).collect())
    };
    rows.chunks(MAX_VECTOR_ROWS).enumerate().map(transpose_batch).collect()
}

pub fn write_vectors_to_sink(sink: &dyn TableSink, batches: &[(usize, Vec<OwnedVector>)]) -> Result<()> {
    let mut writer = sink.create_writer(false)?;
    for (row_count, vectors) in batches {
        let vectors: Vec<_> = vectors.iter().map(OwnedVector::as_vector).collect();
        assert!(writer.try_push_columns(&ColumnBatch { vectors: &vectors, row_count: *row_count }, NO_WAIT)?);
    }
    writer.close()?;
    sink.finish()
}
