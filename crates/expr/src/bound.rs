//! The order-preserving encoding of the bounds of range and as-of joins.
//!
//! A bound is a big-endian 64-bit prefix, and a suffix if that prefix stands for more than one value. Most values need
//! none: numbers of up to 16 significant digits, floats, dates, times, timestamps, IPv4 addresses and 7 bytes of text.
//! Such an *exact* prefix is never that of another value, and adding one to it passes no other value.

use spilljoin_common::{Error, Result, combine_digits, format_for_message};
use spilljoin_types::Value;

use crate::cast::CastTarget;
use crate::decimal::Decimal;
use crate::expr::{Expr, Node, Op};
use crate::float::to_float;
use crate::key::escape_from;
use crate::numeral::{Numeral, push_sortable_decimal};
use crate::temporal::DateTime;
use crate::value::to_text;
use crate::{EvalError, Row};

/// The prefix of null. That of every other value is greater, and less than `u64::MAX`.
pub const NULL_BOUND: u64 = 0;

const ZERO_PREFIX: u64 = 1 << 63;
const MANTISSA_DIGITS: u32 = 16;
const MAX_EXPONENT: i64 = 126;
const POWERS_OF_TEN: [u64; MANTISSA_DIGITS as usize + 1] = {
    let (mut powers, mut index) = ([1; _], 1);
    while index < powers.len() {
        powers[index] = 10 * powers[index - 1];
        index += 1;
    }
    powers
};
/// Timestamps within this many nanoseconds of 1970, which is 146 years, are all exact. Others are if they are whole
/// microseconds.
const EXACT_NANOS: i128 = 1 << 62;
const TEXT_PREFIX_BYTES: usize = 7;

/// A value of one side of a join, by which its rows are ordered or tested.
#[derive(Clone, Debug, PartialEq)]
pub struct Bound {
    /// The value. Bounds that are compared have one type.
    pub value: Expr,
    /// Whether the encoding reverses the order.
    pub is_descending: bool,
    /// Whether the encoding is just above that of the value, which turns `<` into `<=`.
    pub is_successor: bool,
}

impl Bound {
    /// Creates the ascending bound of `value`.
    pub fn new(value: Expr) -> Self {
        Self { value, is_descending: false, is_successor: false }
    }

    /// Returns this bound with the result of `map` as its value.
    #[must_use]
    pub fn map_value(&self, map: impl FnOnce(&Expr) -> Expr) -> Self {
        Self { value: map(&self.value), ..*self }
    }

    /// Appends the encoding for `row`. Unless it is a successor, it is a prefix of no other.
    #[inline(always)]
    pub fn encode<'a>(&'a self, row: &impl Row<'a>, out: &mut Vec<u8>) -> Result<(), EvalError> {
        if let Some(column) = self.as_number_column()
            && let Value::Text(text) = row.get_value(column)
            && let Some(prefix) = self.try_encode_number(&text, text.len())
        {
            out.extend_from_slice(&prefix.to_be_bytes());
            return Ok(());
        }
        self.encode_any(row, out)
    }

    /// Returns the column, if the value is that column read as a number.
    #[inline(always)]
    pub fn as_number_column(&self) -> Option<usize> {
        match &self.value.node {
            Node::Call(Op::Cast(CastTarget::Number | CastTarget::Comparable), source) => source[0].as_column(),
            _ => None,
        }
    }

    /// Returns the whole encoding of a bound that is [`Self::as_number_column`], if the first `len` of `bytes` are a short
    /// number. It is faster if more bytes follow.
    #[inline(always)]
    pub fn try_encode_number(&self, bytes: &[u8], len: usize) -> Option<u64> {
        let Ordinal { prefix, is_exact } =
            match bytes.first_chunk().and_then(|window| Ordinal::from_digits(window, len)) {
                Some(ordinal) => ordinal,
                None => Ordinal::from_decimal(Decimal::parse_short(&bytes[..len])?),
            };
        is_exact.then(|| self.orient_prefix(prefix) + u64::from(self.is_successor))
    }

    #[inline(never)]
    fn encode_any<'a>(&'a self, row: &impl Row<'a>, out: &mut Vec<u8>) -> Result<(), EvalError> {
        let value = self.value.evaluate(row)?;
        if value.is_null() {
            out.extend_from_slice(&NULL_BOUND.to_be_bytes());
            return Ok(());
        }
        let start = out.len();
        let is_exact = push_sortable(&value, out).map_err(|error| self.value.create_eval_error(error, row))?;
        if self.is_descending {
            out[start..].iter_mut().for_each(|byte| *byte = !*byte);
        }
        match out.last_chunk_mut() {
            _ if !self.is_successor => {}
            Some(prefix) if is_exact => *prefix = (u64::from_be_bytes(*prefix) + 1).to_be_bytes(),
            _ => out.push(0),
        }
        Ok(())
    }

    #[inline(always)]
    fn orient_prefix(&self, prefix: u64) -> u64 {
        if self.is_descending { !prefix } else { prefix }
    }
}

/// The prefix of a value. In a type that has inexact prefixes, those are odd and the exact ones are even.
#[derive(Clone, Copy)]
struct Ordinal {
    prefix: u64,
    is_exact: bool,
}

impl Ordinal {
    fn from_integer(integer: i64) -> Self {
        Self { prefix: integer.cast_unsigned() ^ ZERO_PREFIX, is_exact: true }
    }

    /// The ordinal of ±0.`mantissa` × 10^`exponent`, whose mantissa has [`MANTISSA_DIGITS`] digits.
    #[inline(always)]
    fn from_scientific(is_negative: bool, mantissa: u64, exponent: i64, is_exact: bool) -> Self {
        let magnitude = ((exponent + MAX_EXPONENT + 2) as u64) << 55 | mantissa << 1 | u64::from(!is_exact);
        Self { prefix: if is_negative { ZERO_PREFIX - magnitude } else { ZERO_PREFIX + magnitude }, is_exact }
    }

    #[inline(always)]
    fn from_decimal(Decimal { units, scale }: Decimal) -> Self {
        let magnitude = units.unsigned_abs();
        let (mantissa, digit_count, is_exact) = match u64::try_from(magnitude) {
            Ok(0) => return Self::from_integer(0),
            Ok(short) if short < POWERS_OF_TEN[MANTISSA_DIGITS as usize] => {
                let digit_count = short.ilog10() + 1;
                (short * POWERS_OF_TEN[(MANTISSA_DIGITS - digit_count) as usize], digit_count, true)
            }
            _ => {
                let digit_count = magnitude.ilog10() + 1;
                let divisor = 10_u128.pow(digit_count - MANTISSA_DIGITS);
                ((magnitude / divisor) as u64, digit_count, magnitude % divisor == 0)
            }
        };
        Self::from_scientific(units < 0, mantissa, i64::from(digit_count) - i64::from(scale), is_exact)
    }

    /// The ordinal of the first `len` bytes of `window`, if they are digits without a leading zero. Padding them with zeros
    /// gives the mantissa, which is parsed eight digits at a time.
    #[inline(always)]
    fn from_digits(window: &[u8; MANTISSA_DIGITS as usize], len: usize) -> Option<Self> {
        const ONES: u128 = u128::MAX / 0xff;
        let padding_bits = 8 * window.len().checked_sub(len).filter(|_| len > 0 && window[0] != b'0')?;
        let digits = (u128::from_be_bytes(*window) ^ (ONES * u128::from(b'0'))) >> padding_bits << padding_bits;
        if (digits.wrapping_add(ONES * (0x80 - 10)) | digits) & (ONES * 0x80) != 0 {
            return None;
        }
        let mantissa = combine_digits((digits >> 64) as u64) * POWERS_OF_TEN[8] + combine_digits(digits as u64);
        Some(Self::from_scientific(false, mantissa, len as i64, true))
    }

    fn from_numeral(numeral: Numeral<'_>) -> Self {
        if numeral.len() == 0 {
            return Self::from_integer(0);
        }
        if numeral.point.abs() > MAX_EXPONENT {
            return Self::from_scientific(numeral.is_negative, 0, numeral.point.signum() * (MAX_EXPONENT + 1), false);
        }
        let digits = numeral.digits().chain(std::iter::repeat(0)).take(MANTISSA_DIGITS as usize);
        let mantissa = digits.fold(0, |sum, digit| 10 * sum + u64::from(digit));
        Self::from_scientific(numeral.is_negative, mantissa, numeral.point, numeral.len() <= MANTISSA_DIGITS as usize)
    }

    fn from_float(number: f64) -> Self {
        // Adding zero turns -0 into 0. Every NaN is the one above infinity.
        let bits = if number.is_nan() { f64::INFINITY.to_bits() + 1 } else { (number + 0.0).to_bits() }.cast_signed();
        Self::from_integer(if bits < 0 { bits ^ i64::MAX } else { bits })
    }

    fn from_nanos(nanos: i128) -> Self {
        let excess = nanos.abs() - EXACT_NANOS;
        if excess <= 0 {
            return Self::from_integer(nanos as i64);
        }
        let micros = (nanos.abs() / 1000 - EXACT_NANOS / 1000).min(EXACT_NANOS / 2 - 2);
        let is_exact = (micros + EXACT_NANOS / 1000) * 1000 == nanos.abs();
        let magnitude = (EXACT_NANOS + 2 * micros) as i64 + i64::from(!is_exact);
        Self { is_exact, ..Self::from_integer(if nanos < 0 { -magnitude } else { magnitude }) }
    }

    fn from_bytes(bytes: &[u8]) -> Self {
        let (mut prefix, len) = ([0; 8], bytes.len().min(TEXT_PREFIX_BYTES));
        let is_exact = len == bytes.len();
        prefix[..len].copy_from_slice(&bytes[..len]);
        prefix[TEXT_PREFIX_BYTES] = 2 * len as u8 + 2 + u8::from(!is_exact);
        Self { prefix: u64::from_be_bytes(prefix), is_exact }
    }
}

/// Appends the ascending encoding of a non-null `value`, and returns whether its prefix is exact.
#[inline]
pub fn push_sortable(value: &Value<'_>, out: &mut Vec<u8>) -> Result<bool> {
    let mut push = |ordinal: Ordinal, push_suffix: &dyn Fn(&mut Vec<u8>)| {
        out.extend_from_slice(&ordinal.prefix.to_be_bytes());
        if !ordinal.is_exact {
            push_suffix(out);
        }
        Ok(ordinal.is_exact)
    };
    let mut push_bytes = |bytes: &[u8]| push(Ordinal::from_bytes(bytes), &|out| push_terminated(bytes, out));
    match *value {
        Value::Text(ref text) => push_bytes(text),
        Value::Binary(bytes) => push_bytes(bytes),
        Value::Bool(boolean) => push(Ordinal::from_integer(boolean.into()), &|_| ()),
        Value::Time(nanos) => push(Ordinal::from_integer(nanos), &|_| ()),
        Value::Float(_) | Value::Float32(_) => push(Ordinal::from_float(to_float(value).unwrap_or(f64::NAN)), &|_| ()),
        Value::Numeral(text) if let Some(numeral) = Numeral::parse(text) => {
            push(Ordinal::from_numeral(numeral), &|out| numeral.push_sortable(out))
        }
        Value::Int(_) | Value::Decimal { .. } if let Some(number) = Decimal::from_value(value) => {
            push(Ordinal::from_decimal(number), &|out| push_sortable_decimal(number.units, number.scale, out))
        }
        _ if let Some(DateTime { nanos, .. }) = DateTime::from_value(value) => {
            push(Ordinal::from_nanos(nanos), &|out| push_sortable_decimal(nanos, 0, out))
        }
        _ => {
            let cause = format!("'{}' cannot be ordered", format_for_message(to_text(value.clone())));
            Err(Error::data(cause).remedy("compare numbers, dates or times"))
        }
    }
}

fn push_terminated(bytes: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(&bytes[TEXT_PREFIX_BYTES..]);
    escape_from(start, out);
    out.push(0);
}
