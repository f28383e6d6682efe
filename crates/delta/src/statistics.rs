//! Derives sound column bounds from the JSON statistics of a data file.
//!
//! Writers truncate strings and timestamps, and pass decimals through floats, so those bounds are widened. Floats have
//! none, since writers differ on NaN and on the digits of a single-precision bound.

use std::borrow::Cow;
use std::collections::HashMap;

use delta_kernel::expressions::Scalar;
use delta_kernel::schema::PrimitiveType;
use jiter::{Jiter, Peek};
use spilljoin_types::{ColumnBounds, Value};

/// Timestamps are truncated to milliseconds or seconds, and their zone offsets to minutes.
const TIMESTAMP_MARGIN_MICROS: i128 = 60_000_000;
/// Some writers clamp a decimal bound to 64 bits.
const MAX_DECIMAL_PRECISION: u8 = 18;
/// Far more than the relative error of a few operations on doubles.
const DECIMAL_RELATIVE_MARGIN: f64 = 1e-12;
/// The characters that writers append to a truncated maximum.
const TIE_BREAKERS: [char; 3] = ['\u{7f}', char::REPLACEMENT_CHARACTER, char::MAX];
/// A byte that is greater than every byte of UTF-8.
const MAX_BYTE: u8 = 0xff;

/// The columns whose bounds are needed: the index and the type of each, by physical name.
pub(crate) type BoundedColumns<'a> = HashMap<&'a str, (usize, &'a PrimitiveType)>;

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Min,
    Max,
}

/// Returns the index and the bounds of each of `columns` that `statistics` bounds, sorted by index.
pub(crate) fn parse_bounds(
    statistics: &str,
    columns: &BoundedColumns<'_>,
) -> Option<Vec<(usize, ColumnBounds<'static>)>> {
    let (mut json, mut minimums, mut maximums) = (Jiter::new(statistics.as_bytes()), Vec::new(), Vec::new());
    let mut key = json.next_object().ok()?;
    while let Some(name) = key {
        match name {
            "minValues" => minimums = parse_side(&mut json, Side::Min, columns)?,
            "maxValues" => maximums = parse_side(&mut json, Side::Max, columns)?,
            _ => json.next_skip().ok()?,
        }
        key = json.next_key().ok()?;
    }
    let add_maximum = |(column, min): (usize, Value<'static>)| {
        let index = maximums.binary_search_by_key(&column, |(column, _)| *column).ok()?;
        Some((column, (min, maximums[index].1.clone())))
    };
    Some(minimums.into_iter().filter_map(add_maximum).collect())
}

/// Consumes an object of bounds, and returns those of `columns`, sorted by index.
fn parse_side(json: &mut Jiter<'_>, side: Side, columns: &BoundedColumns<'_>) -> Option<Vec<(usize, Value<'static>)>> {
    let mut bounds = Vec::new();
    let mut key = json.next_object().ok()?;
    while let Some(name) = key {
        match (columns.get(name).copied(), json.peek().ok()?) {
            (Some((index, primitive)), Peek::String) => {
                bounds.extend(parse_string(json.known_str().ok()?, primitive, side).map(|bound| (index, bound)));
            }
            (Some((index, primitive)), peek) if peek.is_num() => {
                let numeral = str::from_utf8(json.next_number_bytes().ok()?).ok()?;
                bounds.extend(parse_number(numeral, primitive, side).map(|bound| (index, bound)));
            }
            (_, peek) => json.known_skip(peek).ok()?,
        }
        key = json.next_key().ok()?;
    }
    bounds.sort_by_key(|(index, _)| *index);
    Some(bounds)
}

fn parse_number(numeral: &str, primitive: &PrimitiveType, side: Side) -> Option<Value<'static>> {
    match primitive {
        PrimitiveType::Long | PrimitiveType::Integer | PrimitiveType::Short | PrimitiveType::Byte => {
            numeral.parse().ok().map(Value::Int)
        }
        PrimitiveType::Decimal(decimal) if decimal.precision() <= MAX_DECIMAL_PRECISION => {
            let units = numeral.parse::<f64>().ok()? * 10_f64.powi(decimal.scale().into());
            let margin = units.abs() * DECIMAL_RELATIVE_MARGIN;
            let units = if side == Side::Min { (units - margin).floor() } else { (units + margin).ceil() };
            (units.abs() < i64::MAX as f64).then(|| Value::Decimal { units: units as i128, scale: decimal.scale() })
        }
        _ => None,
    }
}

fn parse_string(text: &str, primitive: &PrimitiveType, side: Side) -> Option<Value<'static>> {
    let scalar = match primitive {
        PrimitiveType::String if side == Side::Min => return Some(Value::Text(Cow::Owned(text.into()))),
        PrimitiveType::String => return Some(Value::Text(Cow::Owned(widen_max_text(text)))),
        PrimitiveType::Date => primitive.parse_scalar(text),
        // The kernel requires an offset in this form, and would assume UTC in the form with a space.
        PrimitiveType::Timestamp if text.contains('T') => primitive.parse_scalar(text),
        PrimitiveType::TimestampNtz => primitive.parse_scalar(&text.trim_end_matches('Z').replacen('T', " ", 1)),
        _ => return None,
    };
    let margin = if side == Side::Min { -TIMESTAMP_MARGIN_MICROS } else { TIMESTAMP_MARGIN_MICROS };
    let widen_timestamp = |micros: i64, zoned| Value::Timestamp { nanos: (i128::from(micros) + margin) * 1000, zoned };
    match scalar.ok()? {
        Scalar::Date(days) => Some(Value::Date(days)),
        Scalar::Timestamp(micros) => Some(widen_timestamp(micros, true)),
        Scalar::TimestampNtz(micros) => Some(widen_timestamp(micros, false)),
        _ => None,
    }
}

/// Returns bytes that are greater than every string of which `text` can be the truncated form.
fn widen_max_text(text: &str) -> Vec<u8> {
    let mut prefix = text.chars();
    if text.ends_with(TIE_BREAKERS) {
        // The character before a tie-breaker may be the replacement of half a surrogate pair.
        prefix.nth_back(1);
    }
    [prefix.as_str().as_bytes(), &[MAX_BYTE]].concat()
}
