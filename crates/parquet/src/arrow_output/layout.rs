//! How the plain encoding of a leaf's values relates to their little-endian layout in Arrow.

use arrow_schema::{DataType as ArrowType, IntervalUnit};
use parquet::schema::types::Type;
use spilljoin_common::Result;
use spilljoin_types::{FixedType, Value};

use crate::primitive_type::{PrimitiveType, ValueType, WIDE_INTERVAL_BYTES, read_array};
use crate::write::push_plain;

const MILLISECONDS_PER_DAY: i64 = 86_400_000;
/// The size of a plain string's length, and of an interval's months.
const PREFIX_BYTES: usize = 4;

/// The change that turns a plain value into an Arrow value.
#[derive(Clone, Copy)]
enum Adjustment {
    None,
    /// Truncates or sign-extends a little-endian integer. An interval of months is its first four bytes too.
    Resize,
    ReverseBytes,
    DaysToMilliseconds,
    /// Removes a string's length, or an interval's months.
    RemovePrefix,
}

/// The values that a leaf stores without conversion.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FastPath {
    Text,
    Binary,
    /// Numbers within [`LeafLayout::range`], in slots of 4, 8 or 16 bytes.
    Fixed(FixedType),
    None,
}

#[derive(Clone, Copy)]
pub struct LeafLayout {
    primitive: PrimitiveType,
    adjustment: Adjustment,
    /// The bytes of a slot, with a boolean as one byte; `None` for strings.
    pub width: Option<usize>,
    pub fast_path: FastPath,
    /// The minimum and maximum of the fast path's numbers. Floats count as their bits.
    pub range: (i64, i64),
}

impl LeafLayout {
    /// Returns the layout of `data_type`, which is the Arrow type of the Parquet `leaf`.
    pub fn new(leaf: &Type, data_type: &ArrowType) -> Result<Self> {
        let mut primitive = PrimitiveType::from_field(leaf).map_err(|error| error.into_error("the output"))?;
        let width = match data_type {
            ArrowType::Null => Some(0),
            ArrowType::Boolean | ArrowType::FixedSizeBinary(_) => primitive.width,
            _ => data_type.primitive_width(),
        };
        let is_decimal = matches!(primitive.value_type, ValueType::Decimal { .. } | ValueType::WideDecimal { .. });
        if is_decimal && let Some(width @ ..16) = width {
            // `ARROW:schema` may name a decimal type that is too narrow for the precision.
            let max_value = primitive.range.1.min((1 << (8 * width - 1)) - 1);
            primitive.range = (-max_value, max_value);
        }
        let adjustment = match data_type {
            _ if is_decimal && !primitive.is_integer() => {
                primitive.width = width;
                Adjustment::ReverseBytes
            }
            ArrowType::Interval(IntervalUnit::MonthDayNano) => {
                primitive.width = Some(WIDE_INTERVAL_BYTES);
                Adjustment::None
            }
            ArrowType::Interval(IntervalUnit::DayTime) => Adjustment::RemovePrefix,
            ArrowType::Date64 if primitive.value_type == ValueType::Date => Adjustment::DaysToMilliseconds,
            _ if primitive.width.is_none() => Adjustment::RemovePrefix,
            _ if primitive.width == width => Adjustment::None,
            _ => Adjustment::Resize,
        };
        let fast_path = match (primitive.value_type, width) {
            (ValueType::Text, None) => FastPath::Text,
            (ValueType::Binary, None) => FastPath::Binary,
            (ValueType::Int | ValueType::Unsigned, Some(4 | 8)) => FastPath::Fixed(FixedType::Int),
            (ValueType::Decimal { scale }, Some(4 | 8 | 16)) => FastPath::Fixed(FixedType::Decimal { scale }),
            (ValueType::Date, Some(4)) => FastPath::Fixed(FixedType::Date),
            (ValueType::Float, Some(4)) => FastPath::Fixed(FixedType::Float32),
            (ValueType::Float, Some(8)) => FastPath::Fixed(FixedType::Float),
            (ValueType::Timestamp { unit, zoned }, Some(8)) => {
                FastPath::Fixed(FixedType::Timestamp { unit_nanos: unit, zoned })
            }
            _ => FastPath::None,
        };
        let clamp = |bound: i128| bound.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        Ok(Self {
            primitive,
            adjustment,
            width,
            fast_path,
            range: (clamp(primitive.range.0), clamp(primitive.range.1)),
        })
    }

    /// Appends the non-null `value` to `values`. Returns `None` if the type cannot represent it.
    pub fn push_converted(&self, value: &Value<'_>, values: &mut Vec<u8>) -> Option<()> {
        let start = values.len();
        push_plain(&self.primitive, value, values)?;
        match self.adjustment {
            Adjustment::None => {}
            Adjustment::Resize => {
                let sign = if *values.last()? >= 0x80 { 0xff } else { 0 };
                values.resize(start + self.width?, sign);
            }
            Adjustment::ReverseBytes => values[start..].reverse(),
            Adjustment::DaysToMilliseconds => {
                let days = i32::from_le_bytes(read_array(&values[start..]));
                values.truncate(start);
                values.extend_from_slice(&(i64::from(days) * MILLISECONDS_PER_DAY).to_le_bytes());
            }
            Adjustment::RemovePrefix => drop(values.drain(start..start + PREFIX_BYTES)),
        }
        Some(())
    }
}
