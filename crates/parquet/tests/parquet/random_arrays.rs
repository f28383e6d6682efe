//! Seeded Arrow arrays of any type, with nulls at every level that allows them.

use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::*;
use arrow_buffer::{Buffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_schema::{DataType as ArrowType, Field, IntervalUnit};
use fastrand::Rng;

/// Returns `len` values of `field`. A dictionary must have 32-bit keys and UTF-8 values.
pub fn generate_array(field: &Field, len: usize, rng: &mut Rng) -> ArrayRef {
    let data_type = field.data_type();
    let builder = ArrayData::builder(data_type.clone()).len(len).align_buffers(true);
    let data = match data_type {
        ArrowType::Null => return Arc::new(NullArray::new(len)),
        ArrowType::Boolean => BooleanArray::from_iter((0..len).map(|_| Some(rng.bool()))).into_data(),
        ArrowType::Utf8 => StringArray::from(generate_strings(len, rng)).into_data(),
        ArrowType::LargeUtf8 => LargeStringArray::from(generate_strings(len, rng)).into_data(),
        ArrowType::Utf8View => StringViewArray::from(generate_strings(len, rng)).into_data(),
        ArrowType::Binary => BinaryArray::from_iter_values(generate_strings(len, rng)).into_data(),
        ArrowType::LargeBinary => LargeBinaryArray::from_iter_values(generate_strings(len, rng)).into_data(),
        ArrowType::BinaryView => BinaryViewArray::from_iter_values(generate_strings(len, rng)).into_data(),
        ArrowType::Dictionary(..) => {
            DictionaryArray::<Int32Type>::from_iter(generate_strings(len, rng).iter().map(String::as_str)).into_data()
        }
        ArrowType::Struct(members) => {
            let children = members.iter().map(|member| generate_array(member, len, rng).to_data());
            builder.child_data(children.collect()).build().unwrap()
        }
        ArrowType::FixedSizeList(element, size) => {
            builder.add_child_data(generate_array(element, len * *size as usize, rng).to_data()).build().unwrap()
        }
        ArrowType::List(element)
        | ArrowType::LargeList(element)
        | ArrowType::ListView(element)
        | ArrowType::LargeListView(element)
        | ArrowType::Map(element, _) => {
            let mut offsets = vec![0];
            (0..len).for_each(|index| offsets.push(offsets[index] + rng.i32(0..4)));
            let elements = generate_array(element, offsets[len] as usize, rng).to_data();
            let sizes = offsets.array_windows().map(|[start, end]| end - start);
            let starts = offsets[..len].iter().copied();
            let buffers = match data_type {
                ArrowType::ListView(_) => vec![starts.collect(), sizes.collect()],
                ArrowType::LargeListView(_) => vec![starts.map(i64::from).collect(), sizes.map(i64::from).collect()],
                ArrowType::LargeList(_) => vec![offsets.into_iter().map(i64::from).collect()],
                _ => vec![offsets.into()],
            };
            builder.buffers(buffers).add_child_data(elements).build().unwrap()
        }
        _ => builder.add_buffer(generate_slots(data_type, len, rng)).build().unwrap(),
    };
    let nulls = field.is_nullable().then(|| NullBuffer::from_iter((0..len).map(|_| rng.u8(..5) > 0)));
    make_array(data.into_builder().nulls(nulls).build().unwrap())
}

fn generate_strings(len: usize, rng: &mut Rng) -> Vec<String> {
    (0..len).map(|_| ["é", "ab", "z"][rng.usize(..3)].repeat(rng.usize(..20))).collect()
}

/// Returns `len` fixed-width values that are valid for `data_type`.
fn generate_slots(data_type: &ArrowType, len: usize, rng: &mut Rng) -> Buffer {
    let width = match data_type {
        ArrowType::FixedSizeBinary(width) => *width as usize,
        _ => data_type.primitive_width().unwrap(),
    };
    let generate_slot = |_| {
        let number = match data_type {
            ArrowType::Time32(_) | ArrowType::Time64(_) | ArrowType::Interval(IntervalUnit::YearMonth) => {
                rng.i128(0..86_400)
            }
            ArrowType::Date64 => rng.i128(-999..999) * 86_400_000,
            ArrowType::Decimal128(38, _) => rng.i128(-1 << 100..1 << 100) >> rng.u8(..100),
            ArrowType::Interval(_) => rng.i128(0..999) << 32 | rng.i128(0..999),
            ArrowType::Float16 | ArrowType::Float32 | ArrowType::Float64 => rng.i128(0..1 << (8 * width - 2)),
            _ => rng.i128(-99_999..99_999),
        };
        number.to_le_bytes().into_iter().chain([(number >> 127) as u8; 16]).take(width)
    };
    Buffer::from_vec((0..len).flat_map(generate_slot).collect())
}
