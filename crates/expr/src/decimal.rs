//! Exact arithmetic on numbers of up to 38 digits.

use std::cmp::Ordering;

use spilljoin_types::Value;

use crate::numeral::{Numeral, split_sign};

pub(crate) const MAX_DIGITS: u8 = 38;
/// A quotient is rounded to this many fractional digits.
const QUOTIENT_SCALE: u8 = 18;
const POWERS_OF_TEN: [i128; MAX_DIGITS as usize + 1] = {
    let mut powers = [1; MAX_DIGITS as usize + 1];
    let mut index = 1;
    while index < powers.len() {
        powers[index] = 10 * powers[index - 1];
        index += 1;
    }
    powers
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

/// `units` / 10^`scale`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Decimal {
    pub units: i128,
    pub scale: u8,
}

impl Decimal {
    /// Parses `text`, keeping its written scale if that fits in 38 digits.
    #[inline(always)]
    pub fn parse(text: &[u8]) -> Option<Self> {
        Self::parse_short(text).or_else(|| Self::parse_general(text))
    }

    /// The fast path of [`Self::parse`], for up to 18 bytes without an exponent.
    #[inline(always)]
    pub fn parse_short(text: &[u8]) -> Option<Self> {
        let (is_negative, text) = split_sign(text);
        if text.len() > 18 || matches!(text, b"" | b".") {
            return None;
        }
        let (mut units, mut point) = (0i64, None);
        for (index, byte) in text.iter().enumerate() {
            match byte.wrapping_sub(b'0') {
                digit @ 0..=9 => units = 10 * units + i64::from(digit),
                _ if *byte == b'.' && point.is_none() => point = Some(index + 1),
                _ => return None,
            }
        }
        let scale = point.map_or(0, |point| text.len() - point) as u8;
        Some(Self { units: i128::from(if is_negative { -units } else { units }), scale })
    }

    fn parse_general(text: &[u8]) -> Option<Self> {
        let numeral = Numeral::parse(text)?;
        if numeral.len() == 0 {
            return Some(Self { units: 0, scale: numeral.written_scale.clamp(0, MAX_DIGITS.into()) as u8 });
        }
        let min_scale = numeral.len() as i64 - numeral.point;
        let max_scale = i64::from(MAX_DIGITS) - numeral.point.max(0);
        if min_scale.max(0) > max_scale {
            return None;
        }
        let scale = numeral.written_scale.clamp(0, max_scale);
        let digits = numeral.digits().fold(0, |sum, digit| 10 * sum + i128::from(digit));
        let units = digits * POWERS_OF_TEN[(scale - min_scale) as usize];
        Some(Self { units: if numeral.is_negative { -units } else { units }, scale: scale as u8 })
    }

    /// Converts `value`, if it is an exact number that fits.
    #[inline(always)]
    pub fn from_value(value: &Value<'_>) -> Option<Self> {
        match *value {
            Value::Int(number) => Some(Self { units: number.into(), scale: 0 }),
            Value::Decimal { units, scale } => Some(Self { units, scale }),
            Value::Numeral(text) => Self::parse(text),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn to_value(self) -> Value<'static> {
        match i64::try_from(self.units) {
            Ok(number) if self.scale == 0 => Value::Int(number),
            _ => Value::Decimal { units: self.units, scale: self.scale },
        }
    }

    pub fn to_float(self) -> f64 {
        if self.units.unsigned_abs() < 1 << 53 && self.scale <= 22 {
            // Both are exact as floats, so the quotient is correctly rounded.
            return self.units as i64 as f64 / POWERS_OF_TEN[usize::from(self.scale)] as f64;
        }
        format!("{}e-{}", self.units, self.scale).parse().unwrap_or(f64::NAN)
    }

    #[inline(always)]
    pub fn compare(self, other: Self) -> Ordering {
        let scale = self.scale.max(other.scale);
        match (self.get_units_at_scale(scale), other.get_units_at_scale(scale)) {
            (Some(left), Some(right)) => left.cmp(&right),
            // The operand that overflows has the larger magnitude.
            (None, _) => self.units.cmp(&0),
            (_, None) => 0.cmp(&other.units),
        }
    }

    /// Returns the units at `scale`, which must be at least `self.scale`, or `None` on overflow.
    #[inline(always)]
    fn get_units_at_scale(self, scale: u8) -> Option<i128> {
        match (usize::from(scale - self.scale), i64::try_from(self.units)) {
            (0, _) | (_, Ok(0)) => Some(self.units),
            (added_scale @ ..=18, Ok(small)) => Some(i128::from(small) * i128::from(POWERS_OF_TEN[added_scale] as i64)),
            (added_scale, _) => self.units.checked_mul(*POWERS_OF_TEN.get(added_scale)?),
        }
    }

    /// Rounds to exactly `scale` fractional digits, with ties away from zero.
    pub fn round_to_scale(self, scale: u8) -> Option<Self> {
        let units = match self.scale.checked_sub(scale) {
            None | Some(0) => self.get_units_at_scale(scale)?,
            Some(removed_scale) => POWERS_OF_TEN.get(usize::from(removed_scale)).map_or(0, |power| {
                self.units / power + self.units.signum() * i128::from((self.units % power).abs() >= power / 2)
            }),
        };
        Some(Self { units, scale })
    }

    pub fn fits_precision(self, digits: u8) -> bool {
        self.scale <= MAX_DIGITS && self.units.unsigned_abs() < POWERS_OF_TEN[usize::from(digits)].unsigned_abs()
    }

    /// Removes trailing fractional zeros.
    pub fn trim_zeros(mut self) -> Self {
        while self.scale > 0 && self.units % 10 == 0 {
            self = Self { units: self.units / 10, scale: self.scale - 1 };
        }
        self
    }

    /// Returns the result of `operation`, or `None` on overflow or division by zero.
    pub fn apply(self, operation: Arithmetic, other: Self) -> Option<Self> {
        self.apply_untrimmed(operation, other)
            .or_else(|| self.trim_zeros().apply_untrimmed(operation, other.trim_zeros()))
    }

    fn apply_untrimmed(self, operation: Arithmetic, other: Self) -> Option<Self> {
        let scale = self.scale.max(other.scale);
        let combine_aligned = |combine: fn(i128, i128) -> Option<i128>| {
            Some(Self { units: combine(self.get_units_at_scale(scale)?, other.get_units_at_scale(scale)?)?, scale })
        };
        let result = match operation {
            Arithmetic::Add => combine_aligned(i128::checked_add)?,
            Arithmetic::Subtract => combine_aligned(i128::checked_sub)?,
            Arithmetic::Remainder => combine_aligned(i128::checked_rem)?,
            Arithmetic::Multiply => {
                let units = match (i64::try_from(self.units), i64::try_from(other.units)) {
                    (Ok(left), Ok(right)) => i128::from(left) * i128::from(right),
                    _ => self.units.checked_mul(other.units)?,
                };
                Self { units, scale: self.scale.checked_add(other.scale)? }
            }
            Arithmetic::Divide => divide(self.get_units_at_scale(scale)?, other.get_units_at_scale(scale)?)?,
        };
        result.fits_precision(MAX_DIGITS).then_some(result)
    }
}

/// Long division, which stops when the result is exact, has [`QUOTIENT_SCALE`] fractional digits or has 38 digits.
fn divide(dividend: i128, divisor: i128) -> Option<Decimal> {
    let sign = dividend.signum() * divisor.signum();
    let (dividend, divisor) = (dividend.checked_abs()?, divisor.checked_abs()?);
    let (mut units, mut rest, mut scale) = (dividend.checked_div(divisor)?, dividend % divisor, 0);
    while rest != 0 && scale < QUOTIENT_SCALE && units < POWERS_OF_TEN[usize::from(MAX_DIGITS) - 1] {
        let step = if units.max(rest) < POWERS_OF_TEN[28] && scale + 9 <= QUOTIENT_SCALE { 9 } else { 1 };
        rest = rest.checked_mul(POWERS_OF_TEN[usize::from(step)])?;
        (units, rest, scale) =
            (units * POWERS_OF_TEN[usize::from(step)] + rest / divisor, rest % divisor, scale + step);
    }
    Some(Decimal { units: sign * (units + i128::from(rest >= divisor - rest)), scale }.trim_zeros())
}
