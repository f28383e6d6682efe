//! Appends a range of a column vector to a flat column, with one loop for each pair of layouts.

use std::ops::Range;

use spilljoin_common::append_slices;
use spilljoin_types::{ByteSpan, ColumnVector, Value, VectorValues};

use super::layout::FastPath;
use super::leaf::LeafBuilder;

/// Appends the `rows` of `vector` to `leaf`. The error is the first value that the leaf's type cannot represent.
pub fn push_vector<'a>(leaf: &mut LeafBuilder, vector: &ColumnVector<'a>, rows: Range<usize>) -> Result<(), Value<'a>> {
    let is_appended = match vector.indexes {
        Some(indexes) => try_gather(leaf, vector.values, indexes[rows.clone()].iter().map(|index| *index as usize)),
        None => try_gather(leaf, vector.values, rows.clone()),
    };
    if is_appended {
        return Ok(());
    }
    rows.map(|row| vector.get_value(row)).try_for_each(|value| leaf.push_value(&value).ok_or(value))
}

/// Appends the `values` at `indexes`, or a null where an index is out of range. Returns false, and leaves `leaf`
/// unchanged, if a value needs conversion.
fn try_gather(
    leaf: &mut LeafBuilder,
    values: VectorValues<'_>,
    indexes: impl ExactSizeIterator<Item = usize> + Clone,
) -> bool {
    let null_count = match (values, leaf.layout.fast_path) {
        (VectorValues::Text(bytes, spans), FastPath::Text) | (VectorValues::Binary(bytes, spans), FastPath::Binary) => {
            Some(gather_strings(leaf, bytes, spans, indexes.clone()))
        }
        (VectorValues::Fixed32(fixed_type, values), FastPath::Fixed(leaf_type)) if fixed_type == leaf_type => {
            let get_number = |index: usize| values.get(index).map(|bytes| i32::from_le_bytes(*bytes).into());
            gather_numbers(leaf, indexes.clone().map(get_number))
        }
        (VectorValues::Fixed64(fixed_type, values), FastPath::Fixed(leaf_type)) if fixed_type == leaf_type => {
            gather_numbers(leaf, indexes.clone().map(|index| values.get(index).copied().map(i64::from_le_bytes)))
        }
        _ => None,
    };
    let Some(null_count) = null_count else { return false };
    let first_slot = leaf.slot_count;
    leaf.slot_count += indexes.len();
    let value_count = values.count();
    let null_slots = (first_slot..).zip(indexes).filter(|(_, index)| *index >= value_count);
    null_slots.take(null_count).for_each(|(slot_index, _)| leaf.mark_null(slot_index));
    true
}

/// Appends the bytes and the offsets of the strings at `indexes`, and returns the number of nulls.
#[inline(never)]
fn gather_strings(
    leaf: &mut LeafBuilder,
    bytes: &[u8],
    spans: &[ByteSpan],
    indexes: impl Iterator<Item = usize>,
) -> usize {
    // The length of a local vector stays in a register.
    let (mut values, mut null_count) = (std::mem::take(&mut leaf.values), 0);
    leaf.offsets.extend(indexes.map(|index| {
        match spans.get(index) {
            Some(span) => append_slices(&mut values, [span.slice(bytes)]),
            None => null_count += 1,
        }
        values.len() as i32
    }));
    leaf.values = values;
    null_count
}

/// Appends the slots of `numbers`, and returns the number of nulls; or `None` if one is out of the leaf's range.
fn gather_numbers(leaf: &mut LeafBuilder, numbers: impl ExactSizeIterator<Item = Option<i64>>) -> Option<usize> {
    let (start, width) = (leaf.values.len(), leaf.layout.width?);
    leaf.values.resize(start + numbers.len() * width, 0);
    let (slots, range) = (&mut leaf.values[start..], leaf.layout.range);
    let null_count = match width {
        4 => fill_slots(slots, numbers, range, |number| (number as i32).to_le_bytes()),
        8 => fill_slots(slots, numbers, range, i64::to_le_bytes),
        _ => fill_slots(slots, numbers, range, |number| i128::from(number).to_le_bytes()),
    };
    if null_count.is_none() {
        leaf.values.truncate(start);
    }
    null_count
}

#[inline(never)]
fn fill_slots<const WIDTH: usize>(
    slots: &mut [u8],
    numbers: impl Iterator<Item = Option<i64>>,
    (min, max): (i64, i64),
    encode_number: impl Fn(i64) -> [u8; WIDTH],
) -> Option<usize> {
    let mut null_count = 0;
    for (slot, number) in slots.as_chunks_mut().0.iter_mut().zip(numbers) {
        match number {
            Some(number) if number.wrapping_sub(min) as u64 > max.abs_diff(min) => return None,
            Some(number) => *slot = encode_number(number),
            None => null_count += 1,
        }
    }
    Some(null_count)
}
