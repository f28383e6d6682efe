//! Infers the narrowest type that represents every number of a field exactly.

use spilljoin_types::DataType;

const DECIMAL_DIGITS: i64 = 38;
/// A double preserves any number of this many significant digits.
const FLOAT_DIGITS: usize = 15;

/// The range and precision of the numbers seen so far, independent of their order.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct NumberRange {
    /// Maximum number of digits before the decimal point, and after it.
    integer_digits: i64,
    scale: i64,
    exceeds_int: bool,
    exceeds_float: bool,
}

impl NumberRange {
    /// Adds a valid number without a decimal point or exponent.
    #[inline(always)]
    pub fn add_integer(&mut self, numeral: &[u8]) {
        let digits = numeral.len() - usize::from(numeral.starts_with(b"-"));
        self.integer_digits = self.integer_digits.max(digits as i64);
        if digits > FLOAT_DIGITS {
            self.exceeds_int = self.exceeds_int || parse_ascii::<i64>(numeral).is_none();
            self.exceeds_float = self.exceeds_float || !round_trips_as_float(numeral);
        }
    }

    /// Adds a valid number with a decimal point or exponent.
    #[inline]
    pub fn add_real(&mut self, numeral: &[u8]) {
        let parts = NumeralParts::parse(numeral);
        let integer = if parts.integer == b"0" { 0 } else { parts.integer.len() as i64 };
        self.integer_digits = self.integer_digits.max(integer + parts.exponent);
        self.scale = self.scale.max(parts.fraction.len() as i64 - parts.exponent);
        self.exceeds_int = true;
        if parts.integer.len() + parts.fraction.len() > FLOAT_DIGITS || parts.exponent.abs() > 290 {
            self.exceeds_float = self.exceeds_float || !round_trips_as_float(numeral);
        }
    }

    pub fn merge(&mut self, other: Self) {
        (self.integer_digits, self.scale) =
            (self.integer_digits.max(other.integer_digits), self.scale.max(other.scale));
        self.exceeds_int |= other.exceeds_int;
        self.exceeds_float |= other.exceeds_float;
    }

    /// Returns whether a double holds every number.
    pub fn are_floats(self) -> bool {
        !self.exceeds_float
    }

    pub fn data_type(self) -> DataType {
        match self {
            Self { exceeds_int: false, .. } => DataType::Int,
            Self { integer_digits: integer, scale, .. } if integer + scale <= DECIMAL_DIGITS => {
                DataType::Decimal { scale: scale as u8 }
            }
            Self { exceeds_float: false, .. } => DataType::Float,
            _ => DataType::Mixed,
        }
    }
}

/// The components of a numeral, excluding its sign.
struct NumeralParts<'a> {
    integer: &'a [u8],
    fraction: &'a [u8],
    exponent: i64,
}

impl<'a> NumeralParts<'a> {
    #[inline(always)]
    fn parse(numeral: &'a [u8]) -> Self {
        let digits = |text: &'a [u8]| text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
        let (integer, rest) = digits(numeral.strip_prefix(b"-").unwrap_or(numeral));
        let (fraction, rest) = digits(rest.strip_prefix(b".").unwrap_or(rest));
        // An exponent too long to parse is out of range for every type, whatever its sign.
        let exponent = rest.get(1..).map_or(0, |exponent| parse_ascii(exponent).unwrap_or(i32::MAX));
        Self { integer, fraction, exponent: exponent.into() }
    }

    /// Returns whether both numerals have the same magnitude.
    fn has_same_magnitude(&self, other: &Self) -> bool {
        let ((mut left_digits, left_point), (mut right_digits, right_point)) =
            (self.get_significant_digits(), other.get_significant_digits());
        let mut is_zero = true;
        loop {
            match (left_digits.next(), right_digits.next()) {
                (None, None) => return is_zero || left_point == right_point,
                (a, b) if a.unwrap_or(b'0') != b.unwrap_or(b'0') => return false,
                _ => is_zero = false,
            }
        }
    }

    /// Returns the digits from the first nonzero one, and how many of them precede the decimal point.
    fn get_significant_digits(&self) -> (impl Iterator<Item = u8>, i64) {
        let digits = self.integer.iter().chain(self.fraction).copied();
        let zeros = digits.clone().take_while(|digit| *digit == b'0').count();
        (digits.skip(zeros), self.integer.len() as i64 - zeros as i64 + self.exponent)
    }
}

/// Returns whether the nearest double formats as the same number as `numeral`.
#[inline(never)]
fn round_trips_as_float(numeral: &[u8]) -> bool {
    parse_ascii::<f64>(numeral).filter(|float| float.is_finite()).is_some_and(|float| {
        NumeralParts::parse(zmij::Buffer::new().format(float).as_bytes())
            .has_same_magnitude(&NumeralParts::parse(numeral))
    })
}

fn parse_ascii<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inferred_type_preserves_every_digit() {
        let cases = [
            ("0 -9223372036854775808 9223372036854775807", DataType::Int),
            ("9223372036854775808", DataType::Decimal { scale: 0 }),
            ("1 2.50", DataType::Decimal { scale: 2 }),
            ("1e3 1.5E-7", DataType::Decimal { scale: 8 }),
            ("99999999999999999999999999999999999999", DataType::Decimal { scale: 0 }),
            ("99999999999999999999999999999999999999 0.5", DataType::Mixed),
            ("1e300 0.30000000000000004 5e-324 0e999 1.0000000000000000000", DataType::Float),
            ("1e300 9007199254740993", DataType::Mixed),
            ("1e400", DataType::Mixed),
            ("1e-400", DataType::Mixed),
            ("1e-99999999999999999999", DataType::Mixed),
        ];
        for (numerals, expected) in cases {
            let mut numbers = NumberRange::default();
            for numeral in numerals.split(' ') {
                let mut one = NumberRange::default();
                if numeral.contains(['.', 'e', 'E']) {
                    one.add_real(numeral.as_bytes())
                } else {
                    one.add_integer(numeral.as_bytes())
                }
                numbers.merge(one);
            }
            assert_eq!(numbers.data_type(), expected, "{numerals}");
        }
    }
}
