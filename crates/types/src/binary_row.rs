//! The binary row format. Each value is a self-delimiting *cell*: a one-byte type tag, then its content. A row is the
//! concatenation of its cells.

use spilljoin_common::copy_slices;

use crate::{FixedType, Value, push_length_prefixed, split_length_prefixed};

pub(crate) const NULL: u8 = 0;
const FALSE: u8 = 1;
const TRUE: u8 = 2;
const TEXT: u8 = 3;
const INT32: u8 = 4;
const INT64: u8 = 5;
const DECIMAL32: u8 = 6;
const DECIMAL64: u8 = 7;
const DECIMAL128: u8 = 8;
const FLOAT: u8 = 9;
const FLOAT32: u8 = 10;
const NUMERAL: u8 = 11;
const DATE: u8 = 12;
const TIME: u8 = 13;
const TIMESTAMP: u8 = 14;
const BINARY: u8 = 15;
const NESTED: u8 = 16;
/// A tag in `SHORT_NUMERAL..SHORT_TEXT` is a numeral of `tag - SHORT_NUMERAL + 1` bytes.
const SHORT_NUMERAL: u8 = 17;
/// A tag in `SHORT_TEXT..` is text of `tag - SHORT_TEXT` bytes.
const SHORT_TEXT: u8 = 32;

/// Appends `value` as a cell.
#[inline(always)]
pub fn push_cell(value: &Value<'_>, out: &mut Vec<u8>) {
    match *value {
        Value::Null => out.push(NULL),
        Value::Bool(boolean) => out.push(if boolean { TRUE } else { FALSE }),
        Value::Text(ref text) => push_text_cell(text, out),
        Value::Int(number) => match i32::try_from(number) {
            Ok(small) => push_fixed(&[INT32], &small.to_le_bytes(), out),
            Err(_) => push_fixed(&[INT64], &number.to_le_bytes(), out),
        },
        Value::Decimal { units, scale } => match (i32::try_from(units), i64::try_from(units)) {
            (Ok(small), _) => push_fixed(&[DECIMAL32, scale], &small.to_le_bytes(), out),
            (_, Ok(medium)) => push_fixed(&[DECIMAL64, scale], &medium.to_le_bytes(), out),
            _ => push_fixed(&[DECIMAL128, scale], &units.to_le_bytes(), out),
        },
        Value::Float(number) => push_fixed(&[FLOAT], &number.to_le_bytes(), out),
        Value::Float32(number) => push_fixed(&[FLOAT32], &number.to_le_bytes(), out),
        Value::Numeral(text) => match text.len() {
            len @ 1..=15 => push_fixed(&[SHORT_NUMERAL - 1 + len as u8], text, out),
            _ => push_variable_length(NUMERAL, text, out),
        },
        Value::Date(days) => push_fixed(&[DATE], &days.to_le_bytes(), out),
        Value::Time(nanos) => push_fixed(&[TIME], &nanos.to_le_bytes(), out),
        Value::Timestamp { nanos, zoned } => push_fixed(&[TIMESTAMP, zoned.into()], &nanos.to_le_bytes(), out),
        Value::Binary(bytes) => push_variable_length(BINARY, bytes, out),
        Value::Nested { json, native } => {
            push_variable_length(NESTED, json, out);
            push_length_prefixed(native, out);
        }
    }
}

/// The maximum size of the cell of a [`FixedType`].
pub const FIXED_CELL_BYTES: usize = 18;

/// Writes the cell of the value that `fixed_type` stores as `bits` to the start of `out`, and returns its length. No
/// address depends on `bits`, so consecutive calls overlap.
#[inline(always)]
pub fn write_fixed_cell(fixed_type: FixedType, bits: i64, out: &mut [u8; FIXED_CELL_BYTES]) -> usize {
    let is_wide = i32::try_from(bits).is_err();
    let mut write = |header: &[u8], is_wide: bool| {
        copy_slices(out, [header, &bits.to_le_bytes()]);
        header.len() + (size_of::<i32>() << u8::from(is_wide))
    };
    match fixed_type {
        FixedType::Int => write(&[INT32 + u8::from(is_wide)], is_wide),
        FixedType::Decimal { scale } => write(&[DECIMAL32 + u8::from(is_wide), scale], is_wide),
        FixedType::Date => write(&[DATE], false),
        FixedType::Float32 => write(&[FLOAT32], false),
        FixedType::Float => write(&[FLOAT], true),
        FixedType::Timestamp { unit_nanos, zoned } => {
            copy_slices(out, [&[TIMESTAMP, zoned.into()], &(i128::from(bits) * i128::from(unit_nanos)).to_le_bytes()]);
            FIXED_CELL_BYTES
        }
    }
}

/// Appends `count` null cells of one byte each.
#[inline]
pub fn push_null_cells(count: usize, out: &mut Vec<u8>) {
    out.resize(out.len() + count, NULL);
}

/// Appends UTF-8 `text` as a cell.
#[inline(always)]
pub fn push_text_cell(text: &[u8], out: &mut Vec<u8>) {
    match u8::try_from(text.len() + usize::from(SHORT_TEXT)) {
        Ok(tag) => push_fixed(&[tag], text, out),
        Err(_) => push_variable_length(TEXT, text, out),
    }
}

/// Returns whether the content of a cell with `tag` is exactly the value's text form.
#[inline(always)]
pub(crate) fn is_plain_text_tag(tag: u8) -> bool {
    (tag == NULL) | (tag >= SHORT_NUMERAL)
}

#[inline(always)]
fn push_fixed(header: &[u8], content: &[u8], out: &mut Vec<u8>) {
    spilljoin_common::append_slices(out, [header, content]);
}

#[inline]
fn push_variable_length(tag: u8, content: &[u8], out: &mut Vec<u8>) {
    out.push(tag);
    push_length_prefixed(content, out);
}

/// An iterator over the values of concatenated cells.
#[derive(Clone, Debug)]
pub struct BinaryRow<'a>(pub &'a [u8]);

impl<'a> BinaryRow<'a> {
    /// Returns the value of the first cell in `bytes`, or null if `bytes` is empty.
    #[inline(always)]
    pub fn read_first(bytes: &'a [u8]) -> Value<'a> {
        Self(bytes).next().unwrap_or(Value::Null)
    }

    /// Returns the value of the first cell in `bytes`, if it is an integer.
    #[inline(always)]
    pub fn read_integer(bytes: &[u8]) -> Option<i64> {
        match bytes.split_first()? {
            (&INT32, content) => Some(i32::from_le_bytes(*content.first_chunk()?).into()),
            (&INT64, content) => Some(i64::from_le_bytes(*content.first_chunk()?)),
            _ => None,
        }
    }

    /// Advances past `count` cells, fastest if they are null.
    #[inline(always)]
    pub fn skip_cells(&mut self, mut count: usize) {
        while count > 0 {
            let null_count = self.0.first_chunk().map_or(0, |word| u128::from_le_bytes(*word).trailing_zeros() / 8);
            let null_count = count.min(null_count as usize);
            self.0 = &self.0[null_count..];
            count -= if null_count > 0 { null_count } else { self.next().map_or(count, |_| 1) };
        }
    }

    #[inline(always)]
    fn read_fixed<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (content, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*content)
    }

    #[inline(always)]
    fn read_length_prefixed(&mut self) -> &'a [u8] {
        let (content, rest) = split_length_prefixed(self.0);
        self.0 = rest;
        content
    }
}

impl<'a> Iterator for BinaryRow<'a> {
    type Item = Value<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Value<'a>> {
        let [tag] = self.read_fixed()?;
        Some(match tag {
            SHORT_TEXT.. => Value::text(self.0.split_off(..usize::from(tag - SHORT_TEXT))?),
            SHORT_NUMERAL.. => Value::Numeral(self.0.split_off(..usize::from(tag - SHORT_NUMERAL + 1))?),
            NULL => Value::Null,
            FALSE | TRUE => Value::Bool(tag == TRUE),
            TEXT => Value::text(self.read_length_prefixed()),
            INT32 => Value::Int(i32::from_le_bytes(self.read_fixed()?).into()),
            INT64 => Value::Int(i64::from_le_bytes(self.read_fixed()?)),
            DECIMAL32 => Value::Decimal {
                scale: self.read_fixed::<1>()?[0],
                units: i32::from_le_bytes(self.read_fixed()?).into(),
            },
            DECIMAL64 => Value::Decimal {
                scale: self.read_fixed::<1>()?[0],
                units: i64::from_le_bytes(self.read_fixed()?).into(),
            },
            DECIMAL128 => {
                Value::Decimal { scale: self.read_fixed::<1>()?[0], units: i128::from_le_bytes(self.read_fixed()?) }
            }
            FLOAT => Value::Float(f64::from_le_bytes(self.read_fixed()?)),
            FLOAT32 => Value::Float32(f32::from_le_bytes(self.read_fixed()?)),
            NUMERAL => Value::Numeral(self.read_length_prefixed()),
            DATE => Value::Date(i32::from_le_bytes(self.read_fixed()?)),
            TIME => Value::Time(i64::from_le_bytes(self.read_fixed()?)),
            TIMESTAMP => {
                Value::Timestamp { zoned: self.read_fixed()? == [1], nanos: i128::from_le_bytes(self.read_fixed()?) }
            }
            BINARY => Value::Binary(self.read_length_prefixed()),
            NESTED => Value::Nested { json: self.read_length_prefixed(), native: self.read_length_prefixed() },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fixed_cells_equal_the_cells_of_their_values() {
        use FixedType::{Date, Decimal, Float, Float32, Int, Timestamp};
        for fixed_type in [Int, Date, Float, Float32, Decimal { scale: 2 }, Timestamp { unit_nanos: 1000, zoned: true }]
        {
            for bits in [0, -1, i32::MIN.into(), i64::from(i32::MAX) + 1, i64::MIN] {
                let (mut cell, mut expected) = ([0; FIXED_CELL_BYTES], Vec::new());
                let len = write_fixed_cell(fixed_type, bits, &mut cell);
                push_cell(&fixed_type.to_value(bits), &mut expected);
                assert_eq!(cell[..len], expected, "{fixed_type:?} {bits}");
            }
        }
    }

    #[test]
    fn every_value_round_trips_through_a_cell() {
        let long_text = [b'x'; 300];
        let mut values = vec![Value::Null, Value::Bool(true), Value::Float(0.1), Value::Float32(0.1), Value::Date(-3)];
        values.extend([0, 223, 224, 254, 255, 300].map(|len| Value::text(&long_text[..len])));
        values.extend([-1, i64::MAX].map(Value::Int));
        values.extend([-1, 1 << 40, i128::MIN].map(|units| Value::Decimal { units, scale: 7 }));
        values.extend([1, 15, 16].map(|len| Value::Numeral(&b"1234567890123456"[..len])));
        values.extend([Value::Time(5), Value::Timestamp { nanos: -9, zoned: true }]);
        values.extend([Value::Binary(b"\xff"), Value::Nested { json: b"[1]", native: b"\x01" }]);
        let mut bytes = Vec::new();
        values.iter().for_each(|value| push_cell(value, &mut bytes));
        assert_eq!(BinaryRow(&bytes).collect::<Vec<_>>(), values);
    }
}
