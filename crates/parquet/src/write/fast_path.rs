//! Appends the cells of binary rows that already have their column's type.

use spilljoin_types::{BinaryRow, Value};

use super::plain::get_i64_range;
use crate::primitive_type::{PrimitiveType, ValueType};

const COPY_BLOCK_BYTES: usize = 32;

/// The type of value that a flat column stores without conversion.
#[derive(Clone, Copy)]
pub enum FastPath {
    Text,
    Int(IntegerStorage),
    Decimal(u8, IntegerStorage),
    Date,
    Double,
    OtherFlat,
    Nested,
    /// This many consecutive columns, whose chunks are copied.
    Copied(u32),
}

/// How the next cells of a row are stored.
pub struct ColumnStep {
    pub fast_path: FastPath,
    pub column_index: u32,
    pub first_leaf: u32,
}

/// The range and width of a stored integer.
#[derive(Clone, Copy)]
pub struct IntegerStorage {
    min: i64,
    max: i64,
    width: u8,
}

impl FastPath {
    pub fn for_type(primitive: &PrimitiveType) -> Self {
        let (min, max) = get_i64_range(primitive);
        let storage = IntegerStorage { min, max, width: primitive.width.unwrap_or(0) as u8 };
        match primitive.value_type {
            ValueType::Text if primitive.width.is_none() => Self::Text,
            ValueType::Int | ValueType::Unsigned => Self::Int(storage),
            ValueType::Decimal { scale } if primitive.is_integer() => Self::Decimal(scale, storage),
            ValueType::Date => Self::Date,
            ValueType::Float if primitive.width == Some(8) => Self::Double,
            _ => Self::OtherFlat,
        }
    }

    /// Appends the first cell of `rows` to `plain` and returns the remainder; `None` if the cell needs conversion.
    #[inline(always)]
    pub fn push<'a>(&self, rows: &'a [u8], plain: &mut Vec<u8>) -> Option<&'a [u8]> {
        let mut cells = BinaryRow(rows);
        match (cells.next()?, self) {
            (Value::Text(text), Self::Text) => {
                let (end, from) = (plain.len() + 4 + text.len(), &rows[rows.len() - cells.0.len() - text.len()..]);
                plain.extend_from_slice(&(text.len() as u32).to_le_bytes());
                // A fixed-size copy is faster than an exact one.
                match from.first_chunk::<COPY_BLOCK_BYTES>() {
                    Some(block) if text.len() <= COPY_BLOCK_BYTES => plain.extend_from_slice(block),
                    _ => plain.extend_from_slice(&text),
                }
                plain.truncate(end);
            }
            (Value::Int(number), Self::Int(storage)) => storage.push(number, plain)?,
            (Value::Decimal { units, scale }, Self::Decimal(column_scale, storage)) if scale == *column_scale => {
                storage.push(units.try_into().ok()?, plain)?;
            }
            (Value::Date(days), Self::Date) => plain.extend_from_slice(&days.to_le_bytes()),
            (Value::Float(number), Self::Double) => plain.extend_from_slice(&number.to_le_bytes()),
            (_, Self::Copied(column_count)) => cells.skip_cells(*column_count as usize - 1),
            _ => return None,
        }
        Some(cells.0)
    }
}

impl IntegerStorage {
    #[inline(always)]
    fn push(&self, number: i64, plain: &mut Vec<u8>) -> Option<()> {
        (self.min..=self.max).contains(&number).then(|| match self.width {
            4 => plain.extend_from_slice(&(number as i32).to_le_bytes()),
            _ => plain.extend_from_slice(&number.to_le_bytes()),
        })
    }
}
