//! Reads the values of flat arrays, with one specialized loop for each Arrow type.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{self, ArrowPrimitiveType};
use arrow_array::{Array, NullArray};
use arrow_buffer::{IntervalMonthDayNano, i256};
use arrow_schema::{DataType as ArrowType, IntervalUnit, TimeUnit};
use spilljoin_types::{Value, push_cell};

use crate::error::{Ambiguity, FormatError, FormatResult, ensure_valid};
use crate::primitive_type::{PrimitiveType, ValueType};
use crate::read::batch_memory::BatchMemory;

/// Upper bound on the size of a cell, excluding the bytes of a variable-length value.
pub const CELL_OVERHEAD_BYTES: usize = 20;
const NANOS_PER_MILLI: i64 = 1_000_000;
const MILLIS_PER_DAY: i64 = 86_400_000;
const INTERVAL_ERROR: FormatError = FormatError::Ambiguous(&Ambiguity {
    cause: "has an interval that is negative, too long, or not in whole milliseconds",
    remedy: "cast the column to a duration or to text",
});
const LIMIT_EXCEEDED: FormatError = FormatError::Corrupt("a batch exceeds its size limit");

/// Holds a value that is not stored in its array in the form that [`Value`] borrows.
#[derive(Default)]
pub struct Scratch {
    stored: Vec<u8>,
    text: Vec<u8>,
}

/// The cells of a range of rows, in column-major order.
pub struct CellBuffer {
    pub bytes: Vec<u8>,
    /// The end offset of each cell.
    pub ends: Vec<u32>,
    pub memory: BatchMemory,
    /// Only a batch of one row may be oversized.
    pub is_single_row: bool,
}

impl CellBuffer {
    /// Permits `additional_bytes` more. For a batch of several rows, it fails at the threshold of an oversized batch.
    #[inline(always)]
    pub fn check_growth(&mut self, additional_bytes: usize) -> FormatResult<()> {
        let bytes = self.bytes.len() + additional_bytes;
        if bytes <= self.memory.threshold_bytes {
            return Ok(());
        }
        if self.is_single_row { Ok(self.memory.grow_to(bytes)?) } else { Err(LIMIT_EXCEEDED) }
    }

    #[inline(always)]
    pub fn push_value(&mut self, value: &Value<'_>) -> FormatResult<()> {
        let content_bytes = match value {
            Value::Text(text) => text.len(),
            Value::Binary(bytes) | Value::Numeral(bytes) => bytes.len(),
            Value::Nested { json, native } => json.len() + native.len(),
            _ => 0,
        };
        self.check_growth(CELL_OVERHEAD_BYTES + content_bytes)?;
        push_cell(value, &mut self.bytes);
        self.ends.push(self.bytes.len() as u32);
        Ok(())
    }
}

/// A flat array.
pub trait LeafArray: Send + Sync {
    fn get_value<'a>(&'a self, index: usize, scratch: &'a mut Scratch) -> FormatResult<Value<'a>>;

    /// Appends a cell for each of `rows`.
    fn push_cells(&self, rows: Range<usize>, scratch: &mut Scratch, cells: &mut CellBuffer) -> FormatResult<()> {
        for row in rows {
            cells.push_value(&self.get_value(row, scratch)?)?;
        }
        Ok(())
    }
}

/// An array, and the function that reads a value of it that is not null.
struct TypedLeaf<A, F> {
    array: A,
    read: F,
}

impl<A: Array, F> LeafArray for TypedLeaf<A, F>
where
    F: for<'a> Fn(&'a A, usize, &'a mut Scratch) -> FormatResult<Value<'a>> + Send + Sync,
{
    #[inline(always)]
    fn get_value<'a>(&'a self, index: usize, scratch: &'a mut Scratch) -> FormatResult<Value<'a>> {
        if self.array.is_null(index) { Ok(Value::Null) } else { (self.read)(&self.array, index, scratch) }
    }
}

fn create_leaf<A: Array + Clone + 'static>(
    array: &A,
    read: impl for<'a> Fn(&'a A, usize, &'a mut Scratch) -> FormatResult<Value<'a>> + Send + Sync + 'static,
) -> Box<dyn LeafArray> {
    Box::new(TypedLeaf { array: array.clone(), read })
}

fn bind_primitive<T: ArrowPrimitiveType>(
    array: &dyn Array,
    convert: impl Fn(T::Native) -> Value<'static> + Send + Sync + 'static,
) -> Box<dyn LeafArray> {
    create_leaf(array.as_primitive::<T>(), move |array, index, _| Ok(convert(array.value(index))))
}

fn bind_integer<T: ArrowPrimitiveType<Native: Into<i64>>>(array: &dyn Array) -> Box<dyn LeafArray> {
    bind_primitive::<T>(array, |number| Value::Int(number.into()))
}

fn bind_decimal<T: ArrowPrimitiveType<Native: Into<i128>>>(array: &dyn Array, scale: i8) -> Box<dyn LeafArray> {
    bind_primitive::<T>(array, move |units| Value::Decimal { units: units.into(), scale: scale as u8 })
}

fn bind_timestamp<T: ArrowPrimitiveType<Native = i64>>(
    array: &dyn Array,
    unit_nanos: i64,
    primitive: PrimitiveType,
) -> Box<dyn LeafArray> {
    let zoned = matches!(primitive.value_type, ValueType::Timestamp { zoned: true, .. });
    bind_primitive::<T>(array, move |count| Value::Timestamp {
        nanos: i128::from(count) * i128::from(unit_nanos),
        zoned,
    })
}

/// Binds an array whose values `store` converts to the bytes that Parquet stores for `primitive`.
fn bind_stored<T: ArrowPrimitiveType, const N: usize>(
    array: &dyn Array,
    primitive: PrimitiveType,
    store: impl Fn(T::Native) -> FormatResult<[u8; N]> + Send + Sync + 'static,
) -> Box<dyn LeafArray> {
    create_leaf(array.as_primitive::<T>(), move |array, index, Scratch { stored, text }| {
        stored.clear();
        stored.extend_from_slice(&store(array.value(index))?);
        primitive.decode_value(stored, text)
    })
}

fn store_interval(interval: IntervalMonthDayNano) -> FormatResult<[u8; 12]> {
    if interval.nanoseconds % NANOS_PER_MILLI != 0 {
        return Err(INTERVAL_ERROR);
    }
    let parts = [interval.months.into(), interval.days.into(), interval.nanoseconds / NANOS_PER_MILLI];
    let mut stored = [0; 12];
    for (bytes, part) in stored.as_chunks_mut().0.iter_mut().zip(parts) {
        *bytes = u32::try_from(part).map_err(|_| INTERVAL_ERROR)?.to_le_bytes();
    }
    Ok(stored)
}

fn store_date(millis: i64) -> FormatResult<[u8; 4]> {
    let days = millis.div_euclid(MILLIS_PER_DAY);
    ensure_valid(i32::try_from(days).is_ok(), "a date is out of range")?;
    Ok((days as i32).to_le_bytes())
}

/// Returns the reader of `array`, whose type in Parquet is `primitive`.
pub fn bind_leaf(array: &dyn Array, primitive: PrimitiveType) -> FormatResult<Box<dyn LeafArray>> {
    use TimeUnit::{Microsecond, Millisecond, Nanosecond, Second};
    let store_i64 = |count: i64| Ok(count.to_le_bytes());
    Ok(match *array.data_type() {
        ArrowType::Null => create_leaf(&NullArray::new(array.len()), |_, _, _| Ok(Value::Null)),
        ArrowType::Boolean => create_leaf(array.as_boolean(), |array, index, _| Ok(Value::Bool(array.value(index)))),
        ArrowType::Int8 => bind_integer::<types::Int8Type>(array),
        ArrowType::Int16 => bind_integer::<types::Int16Type>(array),
        ArrowType::Int32 => bind_integer::<types::Int32Type>(array),
        ArrowType::Int64 => bind_integer::<types::Int64Type>(array),
        ArrowType::UInt8 => bind_integer::<types::UInt8Type>(array),
        ArrowType::UInt16 => bind_integer::<types::UInt16Type>(array),
        ArrowType::UInt32 => bind_integer::<types::UInt32Type>(array),
        ArrowType::UInt64 => bind_decimal::<types::UInt64Type>(array, 0),
        ArrowType::Float16 => bind_primitive::<types::Float16Type>(array, |number| Value::Float32(number.into())),
        ArrowType::Float32 => bind_primitive::<types::Float32Type>(array, Value::Float32),
        ArrowType::Float64 => bind_primitive::<types::Float64Type>(array, Value::Float),
        ArrowType::Decimal32(_, scale) => bind_decimal::<types::Decimal32Type>(array, scale),
        ArrowType::Decimal64(_, scale) => bind_decimal::<types::Decimal64Type>(array, scale),
        ArrowType::Decimal128(_, scale) => bind_decimal::<types::Decimal128Type>(array, scale),
        ArrowType::Decimal256(..) => {
            let primitive = PrimitiveType { physical_type: parquet::basic::Type::FIXED_LEN_BYTE_ARRAY, ..primitive };
            bind_stored::<types::Decimal256Type, _>(array, primitive, |units: i256| Ok(units.to_be_bytes()))
        }
        ArrowType::Date32 => bind_primitive::<types::Date32Type>(array, Value::Date),
        ArrowType::Date64 => bind_stored::<types::Date64Type, _>(array, primitive, store_date),
        ArrowType::Time32(Second) => {
            bind_stored::<types::Time32SecondType, _>(array, primitive, move |count| store_i64(i64::from(count) * 1000))
        }
        ArrowType::Time32(Millisecond) => {
            bind_stored::<types::Time32MillisecondType, _>(array, primitive, move |count| store_i64(count.into()))
        }
        ArrowType::Time64(Microsecond) => bind_stored::<types::Time64MicrosecondType, _>(array, primitive, store_i64),
        ArrowType::Time64(Nanosecond) => bind_stored::<types::Time64NanosecondType, _>(array, primitive, store_i64),
        ArrowType::Timestamp(unit, _) => match unit {
            Second => bind_timestamp::<types::TimestampSecondType>(array, 1000 * NANOS_PER_MILLI, primitive),
            Millisecond => bind_timestamp::<types::TimestampMillisecondType>(array, NANOS_PER_MILLI, primitive),
            Microsecond => bind_timestamp::<types::TimestampMicrosecondType>(array, 1000, primitive),
            Nanosecond => bind_timestamp::<types::TimestampNanosecondType>(array, 1, primitive),
        },
        ArrowType::Duration(Second) => bind_integer::<types::DurationSecondType>(array),
        ArrowType::Duration(Millisecond) => bind_integer::<types::DurationMillisecondType>(array),
        ArrowType::Duration(Microsecond) => bind_integer::<types::DurationMicrosecondType>(array),
        ArrowType::Duration(Nanosecond) => bind_integer::<types::DurationNanosecondType>(array),
        ArrowType::Interval(IntervalUnit::MonthDayNano) => {
            bind_stored::<types::IntervalMonthDayNanoType, _>(array, primitive, store_interval)
        }
        ArrowType::Utf8 => {
            create_leaf(array.as_string::<i32>(), |array, index, _| Ok(Value::text(array.value(index).as_bytes())))
        }
        ArrowType::LargeUtf8 => {
            create_leaf(array.as_string::<i64>(), |array, index, _| Ok(Value::text(array.value(index).as_bytes())))
        }
        ArrowType::Utf8View => {
            create_leaf(array.as_string_view(), |array, index, _| Ok(Value::text(array.value(index).as_bytes())))
        }
        ArrowType::Binary => {
            create_leaf(array.as_binary::<i32>(), |array, index, _| Ok(Value::Binary(array.value(index))))
        }
        ArrowType::LargeBinary => {
            create_leaf(array.as_binary::<i64>(), |array, index, _| Ok(Value::Binary(array.value(index))))
        }
        ArrowType::BinaryView => {
            create_leaf(array.as_binary_view(), |array, index, _| Ok(Value::Binary(array.value(index))))
        }
        ArrowType::FixedSizeBinary(_) => create_leaf(array.as_fixed_size_binary(), move |array, index, scratch| {
            primitive.decode_value(array.value(index), &mut scratch.text)
        }),
        _ => return Err(FormatError::Unsupported("an Arrow type")),
    })
}
