//! The types of leaf columns, and the conversion of their stored bytes to values.

use std::io::Write;

use arrow_buffer::i256;
use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type as Physical};
use parquet::schema::types::Type;
use spilljoin_types::{DataType, DeclaredType, TimeUnit as Unit, Value};

use crate::calendar::{Calendar, NANOS_PER_DAY};
use crate::error::{FormatError, FormatResult, ensure_valid};

/// The Julian day of 1970-01-01.
pub const EPOCH_DAY: i128 = 2_440_588;
pub const MAX_DIGITS: i32 = 38;
const MAX_WIDE_DIGITS: i32 = 76;
/// The width of Arrow's interval of months, days and nanoseconds.
pub const WIDE_INTERVAL_BYTES: usize = 16;

/// The logical interpretation of a leaf's stored bytes. `unit` is the length of a time unit in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    Null,
    Bool,
    Int,
    Unsigned,
    Decimal {
        scale: u8,
    },
    /// A decimal of over 38 digits, which is represented as a numeral.
    WideDecimal {
        scale: u8,
    },
    Float,
    Date,
    Time {
        unit: i64,
    },
    Timestamp {
        unit: i64,
        zoned: bool,
    },
    /// The legacy timestamp: nanoseconds and a Julian day.
    Int96 {
        zoned: bool,
    },
    Text,
    Uuid,
    Binary,
    Interval,
}

/// The type of a leaf column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PrimitiveType {
    pub physical_type: Physical,
    pub value_type: ValueType,
    /// Bytes per value, with a boolean as one byte; `None` for length-prefixed values.
    pub width: Option<usize>,
    /// The minimum and maximum stored integer that the type allows.
    pub range: (i128, i128),
    /// The calendar in which a date or a timestamp is stored.
    pub calendar: Calendar,
}

impl PrimitiveType {
    /// Returns the type of a primitive `field`, whose annotations the parquet crate has validated.
    pub fn from_field(field: &Type) -> FormatResult<Self> {
        let physical = field.get_physical_type();
        let width = match (physical, field) {
            (Physical::BOOLEAN, _) => Some(1),
            (Physical::INT32 | Physical::FLOAT, _) => Some(4),
            (Physical::INT64 | Physical::DOUBLE, _) => Some(8),
            (Physical::INT96, _) => Some(12),
            (Physical::FIXED_LEN_BYTE_ARRAY, Type::PrimitiveType { type_length, .. }) => {
                ensure_valid(*type_length > 0, "a type of fixed length has no length")?;
                Some(*type_length as usize)
            }
            _ => None,
        };
        let value_type = get_value_type(field)?;
        let bits = match (field.get_basic_info().converted_type(), width) {
            (ConvertedType::INT_8 | ConvertedType::UINT_8, _) => 8,
            (ConvertedType::INT_16 | ConvertedType::UINT_16, _) => 16,
            (_, Some(4)) => 32,
            _ => 64,
        };
        let range = match value_type {
            ValueType::Unsigned => (0, (1 << bits) - 1),
            ValueType::Decimal { .. } => {
                let max_value = 10_i128.pow(field.get_precision() as u32) - 1;
                (-max_value, max_value)
            }
            _ => (-1 << (bits - 1), (1 << (bits - 1)) - 1),
        };
        Ok(Self { physical_type: physical, value_type, width, range, calendar: Calendar::Proleptic })
    }

    pub fn is_integer(&self) -> bool {
        matches!(self.physical_type, Physical::INT32 | Physical::INT64)
    }

    pub fn data_type(&self) -> DataType {
        match self.value_type {
            ValueType::Null => DataType::Null,
            ValueType::Bool => DataType::Bool,
            ValueType::Unsigned if self.width == Some(8) => DataType::Decimal { scale: 0 },
            ValueType::Int | ValueType::Unsigned => DataType::Int,
            ValueType::Decimal { scale } => DataType::Decimal { scale },
            ValueType::WideDecimal { .. } => DataType::Mixed,
            ValueType::Float => DataType::Float,
            ValueType::Date => DataType::Date,
            ValueType::Time { .. } => DataType::Time,
            ValueType::Timestamp { zoned, .. } | ValueType::Int96 { zoned } => DataType::Timestamp { zoned },
            ValueType::Text | ValueType::Uuid => DataType::Text,
            ValueType::Binary => DataType::Binary,
            ValueType::Interval => DataType::Nested,
        }
    }

    /// Returns the format-neutral form of a numeric or temporal type.
    pub fn get_declared_type(&self) -> Option<DeclaredType> {
        let convert_unit = |nanoseconds: i64| match nanoseconds {
            1 => Unit::Nanosecond,
            1000 => Unit::Microsecond,
            _ => Unit::Millisecond,
        };
        Some(match self.value_type {
            ValueType::Int | ValueType::Unsigned => {
                let bits = (self.range.1 - self.range.0).count_ones() as u8;
                DeclaredType::Integer { bits, signed: self.value_type == ValueType::Int }
            }
            ValueType::Decimal { scale } => DeclaredType::Decimal { precision: self.range.1.ilog10() as u8 + 1, scale },
            ValueType::Float if self.width == Some(8) => DeclaredType::Float64,
            ValueType::Float => DeclaredType::Float32,
            ValueType::Time { unit } => DeclaredType::Time(convert_unit(unit)),
            ValueType::Timestamp { unit, .. } => DeclaredType::Timestamp(convert_unit(unit)),
            ValueType::Int96 { .. } => DeclaredType::Timestamp(Unit::Nanosecond),
            _ => return None,
        })
    }

    /// Decodes `stored`, which has the type's width. A value that must be formatted is written to `scratch`.
    #[inline]
    pub fn decode_value<'a>(&self, stored: &'a [u8], scratch: &'a mut Vec<u8>) -> FormatResult<Value<'a>> {
        let signed =
            || if stored.len() == 4 { i32::from_le_bytes(read_array(stored)).into() } else { read_i64(stored) };
        scratch.clear();
        Ok(match (self.value_type, stored.len()) {
            (ValueType::Null, _) => Value::Null,
            (ValueType::Bool, _) => Value::Bool(stored != [0]),
            (ValueType::Int, _) => Value::Int(signed()),
            (ValueType::Unsigned, 4) => Value::Int((signed() as u32).into()),
            (ValueType::Unsigned, _) => Value::Decimal { units: (signed() as u64).into(), scale: 0 },
            (ValueType::Decimal { scale }, _) if self.is_integer() => Value::Decimal { units: signed().into(), scale },
            (ValueType::Decimal { scale }, _) => Value::Decimal { units: decode_big_endian(stored)?, scale },
            (ValueType::WideDecimal { scale }, _) => {
                let units = i256::from_be_bytes(sign_extend(stored)?).to_string();
                let (sign, digits) = units.split_at(usize::from(units.starts_with('-')));
                let _ = write!(scratch, "{sign}{digits:0>0$}", usize::from(scale) + 1);
                if scale > 0 {
                    scratch.insert(scratch.len() - usize::from(scale), b'.');
                }
                Value::Numeral(scratch)
            }
            (ValueType::Float, 2) => Value::Float32(half::f16::from_le_bytes(read_array(stored)).into()),
            (ValueType::Float, 4) => Value::Float32(f32::from_le_bytes(read_array(stored))),
            (ValueType::Float, _) => Value::Float(f64::from_le_bytes(read_array(stored))),
            (ValueType::Date, _) => Value::Date(self.calendar.rebase_day(signed()) as i32),
            (ValueType::Time { unit }, _) => {
                let nanos = i128::from(signed()) * i128::from(unit);
                ensure_valid((0..=NANOS_PER_DAY).contains(&nanos), "a time lies outside the day")?;
                Value::Time(nanos as i64)
            }
            (ValueType::Timestamp { unit, zoned }, _) => Value::Timestamp {
                nanos: self.calendar.rebase_timestamp(i128::from(signed()) * i128::from(unit))?,
                zoned,
            },
            (ValueType::Int96 { zoned }, _) => {
                let days = i128::from(i32::from_le_bytes(read_array(&stored[8..]))) - EPOCH_DAY;
                // Spark computes in wrapping microseconds, so distant dates round-trip only with the same arithmetic.
                let micros = (days * (NANOS_PER_DAY / 1000) + i128::from(read_i64(stored) / 1000)) as i64;
                let nanos = i128::from(micros) * 1000 + i128::from(read_i64(stored) % 1000);
                Value::Timestamp { nanos: self.calendar.rebase_timestamp(nanos)?, zoned }
            }
            (ValueType::Text, _) => Value::text(stored),
            (ValueType::Uuid, _) => {
                scratch.resize(uuid::fmt::Hyphenated::LENGTH, 0);
                Value::text(uuid::Uuid::from_bytes(read_array(stored)).hyphenated().encode_lower(scratch).as_bytes())
            }
            (ValueType::Binary, _) => Value::Binary(stored),
            (ValueType::Interval, _) => {
                let [months, days, millis] = [0, 4, 8].map(|offset| u32::from_le_bytes(read_array(&stored[offset..])));
                let _ = write!(scratch, r#"{{"months":{months},"days":{days},"milliseconds":{millis}}}"#);
                Value::Nested { json: scratch, native: stored }
            }
        })
    }
}

fn get_value_type(field: &Type) -> FormatResult<ValueType> {
    use ConvertedType as Converted;
    let nanos = |unit: &TimeUnit| match unit {
        TimeUnit::MILLIS => 1_000_000,
        TimeUnit::MICROS => 1000,
        TimeUnit::NANOS => 1,
    };
    let info = field.get_basic_info();
    Ok(match (info.logical_type_ref(), info.converted_type()) {
        (Some(LogicalType::Unknown), _) => ValueType::Null,
        (Some(LogicalType::Uuid), _) => ValueType::Uuid,
        (Some(LogicalType::Float16), _) => ValueType::Float,
        (Some(LogicalType::Time(time)), _) => ValueType::Time { unit: nanos(&time.unit) },
        (Some(LogicalType::Timestamp(time)), _) => {
            ValueType::Timestamp { unit: nanos(&time.unit), zoned: time.is_adjusted_to_u_t_c }
        }
        (_, Converted::UTF8 | Converted::ENUM | Converted::JSON) => ValueType::Text,
        (_, Converted::DECIMAL) => match field.get_precision() {
            ..=MAX_DIGITS => ValueType::Decimal { scale: field.get_scale() as u8 },
            digits if digits <= MAX_WIDE_DIGITS => ValueType::WideDecimal { scale: field.get_scale() as u8 },
            _ => return Err(FormatError::Unsupported("decimals of over 76 digits")),
        },
        (_, Converted::DATE) => ValueType::Date,
        (_, Converted::TIME_MILLIS) => ValueType::Time { unit: 1_000_000 },
        (_, Converted::TIME_MICROS) => ValueType::Time { unit: 1000 },
        (_, Converted::TIMESTAMP_MILLIS) => ValueType::Timestamp { unit: 1_000_000, zoned: true },
        (_, Converted::TIMESTAMP_MICROS) => ValueType::Timestamp { unit: 1000, zoned: true },
        (_, Converted::UINT_8 | Converted::UINT_16 | Converted::UINT_32 | Converted::UINT_64) => ValueType::Unsigned,
        (_, Converted::INTERVAL) => ValueType::Interval,
        _ => match field.get_physical_type() {
            Physical::BOOLEAN => ValueType::Bool,
            Physical::INT32 | Physical::INT64 => ValueType::Int,
            Physical::INT96 => ValueType::Int96 { zoned: false },
            Physical::FLOAT | Physical::DOUBLE => ValueType::Float,
            Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY => ValueType::Binary,
        },
    })
}

/// Returns the first `N` of `bytes`, which the caller has checked to exist.
#[inline(always)]
pub fn read_array<const N: usize>(bytes: &[u8]) -> [u8; N] {
    bytes.first_chunk().copied().unwrap_or([0; N])
}

#[inline(always)]
fn read_i64(bytes: &[u8]) -> i64 {
    i64::from_le_bytes(read_array(bytes))
}

/// Decodes the unscaled value of a decimal, stored as big-endian two's complement.
#[inline]
pub fn decode_big_endian(stored: &[u8]) -> FormatResult<i128> {
    match stored {
        [first, rest @ ..] if rest.len() < 8 => {
            Ok(rest.iter().fold(i64::from(*first as i8), |units, byte| units << 8 | i64::from(*byte)).into())
        }
        _ => sign_extend(stored).map(i128::from_be_bytes),
    }
}

#[inline]
fn sign_extend<const N: usize>(stored: &[u8]) -> FormatResult<[u8; N]> {
    let (excess, kept) = stored.split_at(stored.len().saturating_sub(N));
    let sign = if kept.first().is_some_and(|byte| *byte >= 0x80) { 0xff } else { 0 };
    ensure_valid(excess.iter().all(|byte| *byte == sign), "a decimal has more digits than its type allows")?;
    let mut bytes = [sign; N];
    bytes[N - kept.len()..].copy_from_slice(kept);
    Ok(bytes)
}
