//! The plain encoding of a vector's values, where they already have the leaf's type.

use std::ops::Range;

use spilljoin_common::dispatch_simd;
use spilljoin_types::{ByteSpan, FixedType, VectorValues};

use super::plain::get_i64_range;
use crate::primitive_type::{PrimitiveType, ValueType};

const COPY_BLOCK_BYTES: usize = 96;
const SHORT_BLOCK_BYTES: usize = 32;
const LENGTH_BYTES: usize = size_of::<u32>();
const MAX_DECIMAL_BYTES: usize = size_of::<i128>();
/// Upper bound on the text of a number or a timestamp.
const MAX_NUMBER_TEXT_BYTES: usize = 48;

/// Positions in a vector's values, all of which are in range.
#[derive(Clone)]
pub enum Selection<'a> {
    Range(Range<usize>),
    Indexes(&'a [u32]),
}

impl Selection<'_> {
    pub fn len(&self) -> usize {
        match self {
            Self::Range(range) => range.len(),
            Self::Indexes(indexes) => indexes.len(),
        }
    }

    /// Returns the index of the value at `position` of the selection.
    pub fn get_index(&self, position: usize) -> usize {
        match self {
            Self::Range(range) => range.start + position,
            Self::Indexes(indexes) => indexes[position] as usize,
        }
    }

    /// Calls `visit` with each selected item of `values` and the next of `outputs`.
    #[inline(always)]
    fn zip_values<T: Copy, O>(&self, values: &[T], outputs: impl Iterator<Item = O>, mut visit: impl FnMut(T, O)) {
        match self {
            Self::Range(range) => values[range.clone()].iter().zip(outputs).for_each(|(value, out)| visit(*value, out)),
            Self::Indexes(indexes) => {
                indexes.iter().zip(outputs).for_each(|(index, out)| visit(values[*index as usize], out));
            }
        }
    }
}

/// Returns an upper bound on the size in the plain encoding of one of `values`, which have at most `max_value_bytes`.
pub fn get_max_plain_bytes(primitive: &PrimitiveType, values: &VectorValues<'_>, max_value_bytes: usize) -> usize {
    match (primitive.width, primitive.value_type, values) {
        (Some(width), ..) => width,
        (_, _, VectorValues::Text(..)) | (_, ValueType::Binary, _) => LENGTH_BYTES + max_value_bytes,
        // Binary doubles in size when it is converted to text.
        _ => LENGTH_BYTES + MAX_NUMBER_TEXT_BYTES.max(2 * max_value_bytes),
    }
}

/// Appends the `selection` of `values` to `out`. Returns false, and appends nothing, if their type needs conversion or
/// one of them is outside the range of `primitive`. `spans` is a scratch buffer.
pub fn try_push_typed(
    primitive: &PrimitiveType,
    values: &VectorValues<'_>,
    selection: &Selection<'_>,
    spans: &mut Vec<ByteSpan>,
    out: &mut Vec<u8>,
) -> bool {
    match (*values, primitive.value_type, primitive.width) {
        (VectorValues::Fixed32(fixed_type, values), ..) if is_stored_as(fixed_type, primitive) => {
            try_push_numbers(primitive, values, |bytes| i32::from_le_bytes(bytes).into(), selection, out)
        }
        (VectorValues::Fixed64(fixed_type, values), ..) if is_stored_as(fixed_type, primitive) => {
            try_push_numbers(primitive, values, i64::from_le_bytes, selection, out)
        }
        (VectorValues::Text(bytes, all_spans), ValueType::Text, None)
        | (VectorValues::Binary(bytes, all_spans), ValueType::Binary, None) => {
            spans.resize(selection.len(), ByteSpan::default());
            selection.zip_values(all_spans, spans.iter_mut(), |span, selected| *selected = span);
            push_strings(bytes, spans, out);
            true
        }
        _ => false,
    }
}

/// Returns whether `primitive` stores the same integer, or the same bits, as `fixed_type`.
fn is_stored_as(fixed_type: FixedType, primitive: &PrimitiveType) -> bool {
    let leaf_type = match (primitive.value_type, primitive.width) {
        (ValueType::Int | ValueType::Unsigned, _) => FixedType::Decimal { scale: 0 },
        (ValueType::Decimal { scale }, Some(..=MAX_DECIMAL_BYTES)) => FixedType::Decimal { scale },
        (ValueType::Date, _) => FixedType::Date,
        (ValueType::Timestamp { unit, zoned }, _) => FixedType::Timestamp { unit_nanos: unit, zoned },
        (ValueType::Float, Some(4)) => FixedType::Float32,
        (ValueType::Float, Some(8)) => FixedType::Float,
        _ => return false,
    };
    leaf_type == if fixed_type == FixedType::Int { FixedType::Decimal { scale: 0 } } else { fixed_type }
}

fn try_push_numbers<const WIDTH: usize>(
    primitive: &PrimitiveType,
    values: &[[u8; WIDTH]],
    decode: impl Fn([u8; WIDTH]) -> i64,
    selection: &Selection<'_>,
    out: &mut Vec<u8>,
) -> bool {
    let (start, width) = (out.len(), primitive.width.unwrap_or(WIDTH));
    let is_big_endian = matches!(primitive.value_type, ValueType::Decimal { .. }) && !primitive.is_integer();
    let (min, max) = get_i64_range(primitive);
    let value_max = i64::MAX >> (64 - 8 * WIDTH);
    let is_identity = width == WIDTH && !is_big_endian && min <= !value_max && max >= value_max;
    if is_identity && let Selection::Range(range) = selection {
        out.extend_from_slice(values[range.clone()].as_flattened());
        return true;
    }
    let end = start + width * selection.len();
    out.resize(end + if is_big_endian { MAX_DECIMAL_BYTES } else { 0 }, 0);
    let output = &mut out[start..];
    if is_identity {
        selection.zip_values(values, output.as_chunks_mut().0.iter_mut(), |bytes, stored| *stored = bytes);
        return true;
    }
    let is_in_range = dispatch_simd(
        #[inline(always)]
        || {
            let mut is_in_range = true;
            let mut decode_checked = |bytes| {
                let number = decode(bytes);
                is_in_range &= (min <= number) & (number <= max);
                number
            };
            if is_big_endian {
                // Each store has the maximum width, and the next one overwrites its excess.
                selection.zip_values(values, 0..selection.len(), |bytes, position| {
                    let shifted = i128::from(decode_checked(bytes)) << (8 * (MAX_DECIMAL_BYTES - width));
                    output[position * width..][..MAX_DECIMAL_BYTES].copy_from_slice(&shifted.to_be_bytes());
                });
            } else if width == size_of::<i32>() {
                selection.zip_values(values, output.as_chunks_mut().0.iter_mut(), |bytes, stored| {
                    *stored = (decode_checked(bytes) as i32).to_le_bytes();
                });
            } else {
                selection.zip_values(values, output.as_chunks_mut().0.iter_mut(), |bytes, stored| {
                    *stored = decode_checked(bytes).to_le_bytes();
                });
            }
            is_in_range
        },
    );
    out.truncate(if is_in_range { end } else { start });
    is_in_range
}

/// Appends the `spans` of `bytes`, each with a length prefix.
fn push_strings(bytes: &[u8], spans: &[ByteSpan], out: &mut Vec<u8>) {
    let mut offset = out.len();
    let end = offset + spans.iter().map(|span| LENGTH_BYTES + span.range().len()).sum::<usize>();
    out.reserve_exact(end + COPY_BLOCK_BYTES - offset);
    out.resize(end + COPY_BLOCK_BYTES, 0);
    // One block size for all spans keeps the branch predictable.
    let is_short = spans.iter().fold(0, |max_len, span| max_len.max(span.range().len())) <= SHORT_BLOCK_BYTES;
    let output = &mut out[..];
    for span in spans {
        let (len, source) = (span.range().len(), &bytes[span.range().start..]);
        let (prefix, content) = output[offset..].split_at_mut(LENGTH_BYTES);
        prefix.copy_from_slice(&(len as u32).to_le_bytes());
        // A fixed-size copy is faster than an exact one.
        match source.first_chunk::<COPY_BLOCK_BYTES>() {
            Some(block) if is_short => content[..SHORT_BLOCK_BYTES].copy_from_slice(&block[..SHORT_BLOCK_BYTES]),
            Some(block) if len <= COPY_BLOCK_BYTES => content[..COPY_BLOCK_BYTES].copy_from_slice(block),
            _ => content[..len].copy_from_slice(&source[..len]),
        }
        offset += LENGTH_BYTES + len;
    }
    out.truncate(end);
}
