//! Formatting of typed values as text.

use std::io::Write;

use spilljoin_common::append_slices;

use crate::Value;

const NANOS_PER_SECOND: i64 = 1_000_000_000;
const NANOS_PER_DAY: i128 = 86_400 * NANOS_PER_SECOND as i128;
/// The Gregorian calendar repeats every 400 years.
const DAYS_PER_ERA: i64 = 146_097;

impl Value<'_> {
    /// Appends the value's output form: nothing for null, ISO 8601 for dates and times, `\x` and hexadecimal for
    /// binary.
    pub fn push_text(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Null => {}
            Self::Bool(boolean) => out.extend_from_slice(if boolean { b"true" } else { b"false" }),
            Self::Text(ref text) => out.extend_from_slice(text),
            Self::Int(number) => push_integer(number, out),
            Self::Decimal { units, scale } => push_decimal(units, scale.into(), out),
            Self::Float(number) => out.extend_from_slice(zmij::Buffer::new().format(number).as_bytes()),
            Self::Float32(number) => out.extend_from_slice(zmij::Buffer::new().format(number).as_bytes()),
            Self::Numeral(text) | Self::Nested { json: text, .. } => out.extend_from_slice(text),
            Self::Date(days) => push_date(days.into(), out),
            Self::Time(nanos) => push_time(nanos, out),
            Self::Timestamp { nanos, zoned } => {
                push_date(nanos.div_euclid(NANOS_PER_DAY) as i64, out);
                out.push(b'T');
                push_time(nanos.rem_euclid(NANOS_PER_DAY) as i64, out);
                out.extend(zoned.then_some(b'Z'));
            }
            Self::Binary(bytes) => {
                out.extend_from_slice(b"\\x");
                let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
                out.extend(bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]));
            }
        }
    }
}

/// Appends `number` in decimal. Up to eight digits are computed in one register (SWAR), because keys are formatted for
/// every row.
#[inline(always)]
pub fn push_integer(number: i64, out: &mut Vec<u8>) {
    let Some((digits, len)) = format_small_integer(number) else {
        return append_slices(out, [itoa::Buffer::new().format(number).as_bytes()]);
    };
    let end = out.len() + len;
    out.extend_from_slice(&digits);
    out.truncate(end);
}

/// The length of the longest `i64` in decimal.
pub const MAX_INTEGER_BYTES: usize = 20;

/// Like [`push_integer`], but writes to the start of `out` and returns the length.
#[inline(always)]
pub fn write_integer(number: i64, out: &mut [u8; MAX_INTEGER_BYTES]) -> usize {
    if let Some((digits, len)) = format_small_integer(number) {
        out[..digits.len()].copy_from_slice(&digits);
        return len;
    }
    let mut buffer = itoa::Buffer::new();
    let text = buffer.format(number);
    out[..text.len()].copy_from_slice(text.as_bytes());
    text.len()
}

/// Returns the padded digits of `number` and their count, if it has at most eight and no sign.
#[inline(always)]
fn format_small_integer(number: i64) -> Option<([u8; 8], usize)> {
    let small = u64::try_from(number).ok().filter(|small| *small < 100_000_000)?;
    // Each step splits every lane in two, dividing all lanes at once by a reciprocal multiplication.
    let four_digit_lanes = (small / 10_000) | ((small % 10_000) << 32);
    let hundreds = ((four_digit_lanes * 10_486) >> 20) & 0x0000_007f_0000_007f;
    let two_digit_lanes = hundreds | ((four_digit_lanes - 100 * hundreds) << 16);
    let tens = ((two_digit_lanes * 103) >> 10) & 0x000f_000f_000f_000f;
    let digits = tens | ((two_digit_lanes - 10 * tens) << 8);
    let leading_zero_count = (digits | 1 << 56).trailing_zeros() as usize / 8;
    let text = (digits | u64::from_le_bytes([b'0'; 8])) >> (8 * leading_zero_count);
    Some((text.to_le_bytes(), 8 - leading_zero_count))
}

fn push_decimal(units: i128, scale: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = match u64::try_from(units.unsigned_abs()) {
        Ok(small) => buffer.format(small).as_bytes(),
        Err(_) => buffer.format(units.unsigned_abs()).as_bytes(),
    };
    out.extend((units < 0).then_some(b'-'));
    let (integer_part, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    append_slices(out, [if integer_part.is_empty() { b"0" } else { integer_part }]);
    if scale > 0 {
        out.push(b'.');
        out.resize(out.len() + scale - fraction.len(), b'0');
        append_slices(out, [fraction]);
    }
}

fn push_date(days: i64, out: &mut Vec<u8>) {
    // Shifting by whole eras keeps every date that Parquet can store within the range that jiff supports.
    let within_era = jiff::SignedDuration::from_hours(24 * days.rem_euclid(DAYS_PER_ERA));
    let date = jiff::civil::date(1970, 1, 1).saturating_add(within_era);
    match i64::from(date.year()) + 400 * days.div_euclid(DAYS_PER_ERA) {
        year @ 0..=9999 => {
            out.extend_from_slice([format_two_digits(year / 100), format_two_digits(year % 100)].as_flattened())
        }
        year => drop(write!(out, "{year:+07}")),
    }
    let (month, day) = (format_two_digits(date.month().into()), format_two_digits(date.day().into()));
    out.extend_from_slice(&[b'-', month[0], month[1], b'-', day[0], day[1]]);
}

fn push_time(nanos: i64, out: &mut Vec<u8>) {
    let (seconds, fraction) = (nanos.div_euclid(NANOS_PER_SECOND), nanos.rem_euclid(NANOS_PER_SECOND));
    let [hour, minute, second] = [seconds / 3600, seconds / 60 % 60, seconds % 60].map(format_two_digits);
    out.extend_from_slice(&[hour[0], hour[1], b':', minute[0], minute[1], b':', second[0], second[1]]);
    if fraction != 0 {
        out.push(b'.');
        let mut buffer = itoa::Buffer::new();
        out.extend_from_slice(&buffer.format(NANOS_PER_SECOND + fraction).trim_end_matches('0').as_bytes()[1..]);
    }
}

fn format_two_digits(number: i64) -> [u8; 2] {
    let number = number.rem_euclid(100) as u8;
    [b'0' + number / 10, b'0' + number % 10]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integer_formatting_matches_the_standard_library() {
        let lanes = (0..10_000).flat_map(|lane| [lane, lane * 10_000, lane * 10_001]);
        for number in lanes.chain([-1, 99_999_999, 100_000_000, i64::MIN, i64::MAX]) {
            let mut text = b"=".to_vec();
            push_integer(number, &mut text);
            assert_eq!(text, format!("={number}").as_bytes());
        }
    }

    #[test]
    fn typed_values_are_formatted_exactly() {
        let cases = [
            (Value::Decimal { units: 250, scale: 2 }, "2.50"),
            (Value::Decimal { units: -5, scale: 3 }, "-0.005"),
            (Value::Float32(1.1), "1.1"),
            (Value::Date(-1), "1969-12-31"),
            (Value::Date(11_016), "2000-02-29"),
            (Value::Date(2_932_897), "+010000-01-01"),
            (Value::Time(3_600_050_000_000), "01:00:00.05"),
            (Value::Timestamp { nanos: -1, zoned: true }, "1969-12-31T23:59:59.999999999Z"),
            (Value::Binary(b"\x00\xfe"), "\\x00fe"),
        ];
        for (value, expected) in cases {
            let mut text = Vec::new();
            value.push_text(&mut text);
            assert_eq!(String::from_utf8(text).unwrap(), expected);
        }
    }
}
