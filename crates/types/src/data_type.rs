//! Column types: the logical [`DataType`], and the [`DeclaredType`] and [`NativeType`] that refine it.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

use spilljoin_common::Result;

/// The largest precision of a [`DeclaredType::Decimal`].
const MAX_PRECISION: u8 = 38;
/// The scale with which a [`DataType::Number`], which has none of its own, is written.
const NUMBER_SCALE: u8 = 18;

/// The logical type of a column.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "most variants are named after a `Value` variant")]
pub enum DataType {
    /// Fields of a delimited file: text that is never empty, since an empty field is null.
    DelimitedText,
    Text,
    /// A column of only nulls.
    Null,
    /// Values of several types, as in a JSON field.
    Mixed,
    Bool,
    /// Integers that fit in 64 bits, possibly stored as numerals.
    Int,
    /// Numbers of at most 38 digits, of which at most `scale` are fractional, possibly stored as numerals.
    Decimal {
        scale: u8,
    },
    /// Floats, or numerals that no decimal type can represent.
    Float,
    /// Exact numbers without a fixed scale, which arithmetic on text produces.
    Number,
    Date,
    Time,
    Timestamp {
        zoned: bool,
    },
    Binary,
    /// Lists with one element type.
    List(Box<DataType>),
    /// Nested values with named fields.
    Struct(Vec<(String, DataType)>),
    /// Any other nested values.
    Nested,
}

/// A column type as one format describes it.
pub trait NativeType: Any + Debug + Send + Sync {
    /// Returns the format-neutral form of a numeric or temporal type.
    fn get_declared_type(&self) -> Option<DeclaredType>;

    /// Returns the number of units per second, if the column's integers are durations.
    fn get_duration_units_per_second(&self) -> Option<u32> {
        None
    }

    /// Returns a type of this format that can represent the values of `self` and of `other`, whose columns have equal
    /// data types. `None` leaves the union to the declared types. `column_name` is for the error if the two are
    /// incompatible.
    fn unify(&self, other: &dyn NativeType, column_name: &str) -> Result<Option<Arc<dyn NativeType>>>;
}

/// The resolution of a time or a timestamp, ordered from coarse to fine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "the names are the units")]
pub enum TimeUnit {
    Millisecond,
    Microsecond,
    Nanosecond,
}

/// The width, precision or unit of a numeric or temporal column, independent of any format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum DeclaredType {
    /// An integer of 8, 16, 32 or 64 `bits`. Its data type is [`DataType::Int`], except that an unsigned 64-bit integer
    /// is a [`DataType::Decimal`] of scale 0.
    Integer { bits: u8, signed: bool },
    /// A decimal of `precision` digits, from 1 to 38, of which `scale` follow the point.
    Decimal { precision: u8, scale: u8 },
    /// A single-precision float.
    Float32,
    /// A double-precision float.
    Float64,
    /// A time of day.
    Time(TimeUnit),
    /// A timestamp. The column's data type says whether it is zoned.
    Timestamp(TimeUnit),
}

impl DeclaredType {
    /// Returns the type with which a column of `data_type` is written if it declares none.
    pub fn from_data_type(data_type: &DataType) -> Option<Self> {
        Some(match data_type {
            DataType::Int => Self::Integer { bits: 64, signed: true },
            DataType::Decimal { scale } => Self::Decimal { precision: MAX_PRECISION, scale: *scale },
            DataType::Number => Self::Decimal { precision: MAX_PRECISION, scale: NUMBER_SCALE },
            DataType::Float => Self::Float64,
            DataType::Time => Self::Time(TimeUnit::Nanosecond),
            DataType::Timestamp { .. } => Self::Timestamp(TimeUnit::Microsecond),
            _ => return None,
        })
    }

    /// Returns whether a column of `data_type` can have this type.
    pub fn is_type_of(self, data_type: &DataType) -> bool {
        match self {
            Self::Integer { .. } | Self::Decimal { .. } => {
                matches!(data_type, DataType::Int | DataType::Decimal { .. } | DataType::Number)
            }
            Self::Float32 | Self::Float64 => *data_type == DataType::Float,
            Self::Time(_) => *data_type == DataType::Time,
            Self::Timestamp(_) => matches!(data_type, DataType::Timestamp { .. }),
        }
    }

    /// Returns the numbers of digits before and after the point of an exact numeric type.
    fn count_digits(self) -> Option<(u8, u8)> {
        match self {
            Self::Integer { bits, signed } => Some(((1_u128 << (bits - u8::from(signed))).ilog10() as u8 + 1, 0)),
            Self::Decimal { precision, scale } => Some((precision.saturating_sub(scale), scale)),
            _ => None,
        }
    }

    /// Returns the narrowest type that can represent the values of both, or the closest one if none can.
    pub(crate) fn widen(self, other: Self) -> Self {
        match (self, other) {
            _ if self == other => return self,
            (Self::Time(left), Self::Time(right)) => return Self::Time(left.max(right)),
            (Self::Timestamp(left), Self::Timestamp(right)) => return Self::Timestamp(left.max(right)),
            (Self::Integer { bits: left_bits, signed: left }, Self::Integer { bits: right_bits, signed: right }) => {
                let signed = left || right;
                let widen_bits = |bits: u8, is_signed: bool| if is_signed == signed { bits } else { 2 * bits };
                let bits = widen_bits(left_bits, left).max(widen_bits(right_bits, right));
                if bits <= 64 {
                    return Self::Integer { bits, signed };
                }
            }
            _ => {}
        }
        let Some((left, right)) = self.count_digits().zip(other.count_digits()) else { return Self::Float64 };
        let scale = left.1.max(right.1);
        Self::Decimal { precision: (left.0.max(right.0) + scale).min(MAX_PRECISION), scale }
    }
}

impl NativeType for DeclaredType {
    fn get_declared_type(&self) -> Option<DeclaredType> {
        Some(*self)
    }

    fn unify(&self, _other: &dyn NativeType, _column_name: &str) -> Result<Option<Arc<dyn NativeType>>> {
        Ok(None)
    }
}
