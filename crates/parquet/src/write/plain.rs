//! The plain encoding of values. A conversion to the leaf's type is either exact or fails.

use arrow_buffer::i256;
use spilljoin_common::{Error, format_for_message};
use spilljoin_types::Value;

use crate::calendar::NANOS_PER_DAY;
use crate::primitive_type::{EPOCH_DAY, PrimitiveType, ValueType, WIDE_INTERVAL_BYTES, read_array};

/// Appends a non-null `value`, with a boolean as one byte. Returns `None` if the type cannot represent it.
#[inline]
pub fn push_plain(primitive: &PrimitiveType, value: &Value<'_>, out: &mut Vec<u8>) -> Option<()> {
    let in_units = |nanos: i128, unit: i64| match i64::try_from(nanos) {
        Ok(nanos) => (nanos % unit == 0).then(|| (nanos / unit).into()),
        Err(_) => (nanos % i128::from(unit) == 0).then(|| nanos / i128::from(unit)),
    };
    match (primitive.value_type, value) {
        (ValueType::Text, _) => push_string(primitive, out, |out| value.push_text(out)),
        (ValueType::Interval, Value::Nested { native, .. }) if primitive.width == Some(WIDE_INTERVAL_BYTES) => {
            push_wide_interval(native.as_array()?, out)
        }
        (ValueType::Binary, Value::Binary(bytes)) | (ValueType::Interval, Value::Nested { native: bytes, .. }) => {
            push_string(primitive, out, |out| out.extend_from_slice(bytes))
        }
        (ValueType::Bool, Value::Bool(is_true)) => push_bytes(&[u8::from(*is_true)], out),
        (ValueType::Int | ValueType::Unsigned, _) => push_number(primitive, to_unscaled(value, 0)?, out),
        (ValueType::Decimal { scale }, _) => push_number(primitive, to_unscaled(value, scale)?, out),
        (ValueType::WideDecimal { scale }, Value::Numeral(numeral)) => {
            let (integer, fraction) = split_around(numeral, b".");
            let digits = String::from_utf8([integer, fraction].concat())
                .ok()
                .filter(|_| fraction.len() == usize::from(scale))?;
            push_big_endian(primitive, &i256::from_string(&digits)?.to_be_bytes(), out)
        }
        (ValueType::Float, _) => push_float(primitive, value, out),
        (ValueType::Date, Value::Date(days)) => push_bytes(&days.to_le_bytes(), out),
        (ValueType::Time { unit }, Value::Time(nanos)) => push_number(primitive, in_units((*nanos).into(), unit)?, out),
        (ValueType::Timestamp { unit, zoned }, Value::Timestamp { nanos, zoned: is_value_zoned })
            if zoned == *is_value_zoned =>
        {
            push_number(primitive, in_units(*nanos, unit)?, out)
        }
        (ValueType::Timestamp { unit, .. }, Value::Date(days)) => {
            push_number(primitive, in_units(i128::from(*days) * NANOS_PER_DAY, unit)?, out)
        }
        (ValueType::Int96 { .. }, Value::Timestamp { nanos, zoned: false }) => {
            let day = i32::try_from(nanos.div_euclid(NANOS_PER_DAY) + EPOCH_DAY).ok()?;
            push_bytes(&(nanos.rem_euclid(NANOS_PER_DAY) as i64).to_le_bytes(), out)?;
            push_bytes(&day.to_le_bytes(), out)
        }
        (ValueType::Uuid, Value::Text(text)) => push_bytes(uuid::Uuid::try_parse_ascii(text).ok()?.as_bytes(), out),
        _ => None,
    }
}

/// Returns the error for a `value` that the type of `column` cannot represent.
#[cold]
pub fn create_conversion_error(column: &str, value: &Value<'_>) -> Error {
    let mut text = Vec::new();
    value.push_text(&mut text);
    let (value, column) = (format_for_message(text), format_for_message(column));
    Error::data(format!("the type of column \"{column}\" cannot hold {value} exactly"))
        .remedy("in --select, write the column as text with text(…), or give it another type with CAST")
}

/// Returns the minimum and the maximum 64-bit integer that `primitive` allows.
pub fn get_i64_range(primitive: &PrimitiveType) -> (i64, i64) {
    (primitive.range.0.max(i64::MIN.into()) as i64, primitive.range.1.min(i64::MAX.into()) as i64)
}

#[inline(always)]
fn push_bytes(bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
    out.extend_from_slice(bytes);
    Some(())
}

/// Appends Parquet's interval of months, days and milliseconds as Arrow's of months, days and nanoseconds.
fn push_wide_interval(stored: &[u8; 12], out: &mut Vec<u8>) -> Option<()> {
    const NANOS_PER_MILLISECOND: i64 = 1_000_000;
    let [months, days, milliseconds] = [0, 4, 8].map(|offset| u32::from_le_bytes(read_array(&stored[offset..])));
    push_bytes(&i32::try_from(months).ok()?.to_ne_bytes(), out)?;
    push_bytes(&i32::try_from(days).ok()?.to_ne_bytes(), out)?;
    push_bytes(&(i64::from(milliseconds) * NANOS_PER_MILLISECOND).to_ne_bytes(), out)
}

/// Appends the output of `push`, with a length prefix unless the type has a fixed width.
#[inline]
fn push_string(primitive: &PrimitiveType, out: &mut Vec<u8>, push: impl FnOnce(&mut Vec<u8>)) -> Option<()> {
    out.extend_from_slice(if primitive.width.is_none() { &[0; 4] } else { &[] });
    let start = out.len();
    push(out);
    let len = out.len() - start;
    if primitive.width.is_none() {
        out[start - 4..start].copy_from_slice(&i32::try_from(len).ok()?.to_le_bytes());
    }
    primitive.width.is_none_or(|width| width == len).then_some(())
}

#[inline]
fn push_number(primitive: &PrimitiveType, number: i128, out: &mut Vec<u8>) -> Option<()> {
    match primitive.width {
        _ if !(primitive.range.0..=primitive.range.1).contains(&number) => None,
        _ if !primitive.is_integer() => push_big_endian(primitive, &number.to_be_bytes(), out),
        Some(4) => push_bytes(&(number as u32).to_le_bytes(), out),
        _ => push_bytes(&(number as u64).to_le_bytes(), out),
    }
}

/// Appends a two's complement number that is within its type's precision, and so fits its width.
#[inline]
fn push_big_endian(primitive: &PrimitiveType, bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let width = primitive.width.unwrap_or(bytes.len());
    push_string(primitive, out, |out| {
        out.resize(out.len() + width.saturating_sub(bytes.len()), if bytes[0] >= 0x80 { 0xff } else { 0 });
        out.extend_from_slice(&bytes[bytes.len().saturating_sub(width)..]);
    })
}

fn push_float(primitive: &PrimitiveType, value: &Value<'_>, out: &mut Vec<u8>) -> Option<()> {
    match (primitive.width, value) {
        (Some(8), Value::Float(number)) => push_bytes(&number.to_le_bytes(), out),
        (Some(4), Value::Float32(number)) => push_bytes(&number.to_le_bytes(), out),
        (Some(4), Value::Float(number)) if number.is_nan() || f64::from(*number as f32) == *number => {
            push_bytes(&(*number as f32).to_le_bytes(), out)
        }
        (Some(2), Value::Float32(number)) => {
            let half = Some(half::f16::from_f32(*number)).filter(|half| half.is_nan() || half.to_f32() == *number);
            push_bytes(&half?.to_le_bytes(), out)
        }
        // Other numbers are converted through their decimal text, so that the float 1.1 becomes the double 1.1.
        (Some(8), Value::Float32(_) | Value::Int(_) | Value::Decimal { .. } | Value::Numeral(_)) => {
            let start = out.len();
            value.push_text(out);
            let text = str::from_utf8(&out[start..]).ok()?;
            let number: f64 = text.parse().ok()?;
            if matches!(value, Value::Int(_) | Value::Decimal { .. }) && !is_decimal_form_of(text, number) {
                return None;
            }
            out.truncate(start);
            push_bytes(&number.to_le_bytes(), out)
        }
        _ => None,
    }
}

/// Whether the decimal `text` is the exact value of `number`, or the shortest decimal that rounds to it.
fn is_decimal_form_of(text: &str, number: f64) -> bool {
    let trimmed = if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text };
    trimmed.len() <= f64::DIGITS as usize || trimmed == number.to_string() || trimmed == format!("{number:.0}")
}

/// Returns `value` times 10^`scale`, if that is an integer.
#[inline]
fn to_unscaled(value: &Value<'_>, scale: u8) -> Option<i128> {
    let (units, value_scale) = match *value {
        Value::Int(number) => (number.into(), 0),
        Value::Decimal { units, scale } => (units, scale.into()),
        Value::Numeral(numeral) => parse_numeral(numeral)?,
        _ => return None,
    };
    let power = |exponent: i64| 10_i128.checked_pow(exponent.try_into().ok()?);
    match i64::from(scale) - value_scale {
        shift if shift == 0 || units == 0 => Some(units),
        shift @ 0.. => units.checked_mul(power(shift)?),
        shift => power(-shift).filter(|power| units % power == 0).map(|power| units / power),
    }
}

/// Returns the unscaled value and the scale of a JSON number.
fn parse_numeral(numeral: &[u8]) -> Option<(i128, i64)> {
    let (mantissa, exponent) = split_around(numeral, b"eE");
    let (integer, fraction) = split_around(mantissa.strip_prefix(b"-").unwrap_or(mantissa), b".");
    let exponent = if exponent.is_empty() { 0 } else { str::from_utf8(exponent).ok()?.parse::<i32>().ok()? };
    let digit = |byte: &u8| char::from(*byte).to_digit(10).map(i128::from);
    let units = integer
        .iter()
        .chain(fraction)
        .try_fold(0_i128, |units, byte| units.checked_mul(10)?.checked_add(digit(byte)?))?;
    Some((if numeral.starts_with(b"-") { -units } else { units }, fraction.len() as i64 - i64::from(exponent)))
}

/// Splits `text` around the first occurrence of any of `separators`.
fn split_around<'a>(text: &'a [u8], separators: &[u8]) -> (&'a [u8], &'a [u8]) {
    text.iter()
        .position(|byte| separators.contains(byte))
        .map_or((text, &[]), |index| (&text[..index], &text[index + 1..]))
}

/// Iterates over length-prefixed strings in the plain encoding.
pub struct PlainStrings<'a>(pub &'a [u8]);

impl<'a> Iterator for PlainStrings<'a> {
    /// A string, and its first eight bytes as a zero-padded little-endian integer.
    type Item = (&'a [u8], u64);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let (len, rest) = self.0.split_first_chunk()?;
        let string;
        (string, self.0) = rest.split_at_checked(u32::from_le_bytes(*len) as usize)?;
        let word = match rest.first_chunk() {
            Some(word) => u64::from_le_bytes(*word),
            None => rest.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte)),
        };
        Some((string, word & u64::MAX.unbounded_shr(64 - 8 * string.len().min(8) as u32)))
    }
}
