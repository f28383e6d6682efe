//! Equality and order between floats and numbers of other types.
//!
//! A float with a fraction represents the shortest decimal that round-trips to it, so FLOAT 1.1, DOUBLE 1.1 and DECIMAL
//! 1.1 are equal. A float without a fraction represents exactly its integer, so it equals no neighbouring integer.

use std::borrow::Cow;
use std::cmp::Ordering;

use spilljoin_types::Value;

use crate::decimal::Decimal;
use crate::numeral::{push_sortable_text, split_sign};
use crate::value::to_text;

/// The smallest magnitude at which doubles cannot represent every integer.
const MIN_SPARSE_MAGNITUDE: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

/// The width of a float.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Precision {
    Single,
    Double,
}

/// Converts any number to the nearest double.
#[inline]
pub(crate) fn to_float(value: &Value<'_>) -> Option<f64> {
    match *value {
        Value::Float(number) => Some(number),
        Value::Float32(number) => Some(widen_float(number)),
        Value::Numeral(text) => str::from_utf8(text).ok()?.parse().ok(),
        _ => Decimal::from_value(value).map(Decimal::to_float),
    }
}

/// Returns the double that represents the same decimal as `number`.
fn widen_float(number: f32) -> f64 {
    if number.fract() == 0.0 {
        return number.into();
    }
    zmij::Buffer::new().format(number).parse().unwrap_or(f64::NAN)
}

/// Returns the double as which `value` is compared with floats of `precision`. Returns `None` for a value that is not a
/// number, and for an integer that no double represents, which equals no float.
#[inline]
pub(crate) fn coerce_to_float(value: &Value<'_>, precision: Precision) -> Option<f64> {
    let number = to_float(value)?;
    let is_representable = match *value {
        Value::Float(_) | Value::Float32(_) => true,
        _ if number.abs() < MIN_SPARSE_MAGNITUDE => true,
        // JSON has no numeric types: its writers format a float with a point or an exponent, or else in its shortest
        // digits.
        Value::Numeral(text) => {
            !split_sign(text).1.iter().all(u8::is_ascii_digit)
                || compare_numerals(text, zmij::Buffer::new().format(number).as_bytes()).is_eq()
                || compare_numerals(text, &format_float(number)).is_eq()
        }
        _ => compare_numerals(&to_text(value.clone()), &format_float(number)).is_eq(),
    };
    let single = number as f32;
    let is_single = match *value {
        _ if precision == Precision::Double => false,
        Value::Numeral(_) => single.is_finite(),
        _ => f64::from(single) == number,
    };
    is_representable.then(|| if is_single { widen_float(single) } else { number })
}

/// Returns the numeral that `number` represents, or `NaN`, `inf` or `-inf`.
pub(crate) fn format_float(number: f64) -> Vec<u8> {
    with_float_numeral(number, <[u8]>::to_vec)
}

/// Calls `visit` with what [`format_float`] returns, allocating only for large magnitudes.
#[inline]
pub(crate) fn with_float_numeral<T>(number: f64, visit: impl FnOnce(&[u8]) -> T) -> T {
    let mut buffer = zmij::Buffer::new();
    let numeral = if number.is_finite() && number.abs() >= MIN_SPARSE_MAGNITUDE {
        Cow::Owned(format!("{number:.0}"))
    } else {
        Cow::Borrowed(buffer.format(number))
    };
    visit(numeral.as_bytes())
}

/// Compares two numbers of which at least one is a float. NaN equals itself and is above every other number.
pub(crate) fn compare_floats(left: &Value<'_>, right: &Value<'_>) -> Option<Ordering> {
    let order = |left: f64, right: f64| left.partial_cmp(&right).unwrap_or(left.is_nan().cmp(&right.is_nan()));
    let precision = match (left, right) {
        (Value::Float(left), Value::Float(right)) => return Some(order(*left, *right)),
        (Value::Float32(left), Value::Float32(right)) => return Some(order((*left).into(), (*right).into())),
        (Value::Float32(_), _) | (_, Value::Float32(_)) => Precision::Single,
        _ => Precision::Double,
    };
    if let (Some(left), Some(right)) = (coerce_to_float(left, precision), coerce_to_float(right, precision)) {
        return Some(order(left, right));
    }
    let (left_float, right_float) = (to_float(left)?, to_float(right)?);
    let format_exactly = |value: &Value<'_>| match value {
        Value::Float(_) | Value::Float32(_) => format_float(left_float),
        _ => to_text(value.clone()).into_owned(),
    };
    Some(order(left_float, right_float).then_with(|| compare_numerals(&format_exactly(left), &format_exactly(right))))
}

/// Compares numerals by exact value. Text that is not a numeral is below every numeral.
#[cold]
pub(crate) fn compare_numerals(left: &[u8], right: &[u8]) -> Ordering {
    let [left, right] = [left, right].map(|numeral| {
        let mut bytes = Vec::new();
        push_sortable_text(numeral, &mut bytes);
        bytes
    });
    left.cmp(&right)
}
