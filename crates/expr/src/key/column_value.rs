//! Decodes the keys of one numeric or temporal column, so that they can be compared with that column's statistics.

use spilljoin_types::{DataType, Value};

use super::Key;
use crate::Match;
use crate::coercion::ComparisonType;
use crate::numeral::decode_sortable;
use crate::temporal::DateTime;

/// A key that is one column whose values are counts of a unit: integers, unscaled decimals or nanoseconds.
#[derive(Clone, Copy, Debug)]
pub struct OrdinalColumn {
    unit: Unit,
}

#[derive(Clone, Copy, Debug)]
enum Unit {
    Integer,
    Decimal { scale: u8 },
    DateNanos,
    TimestampNanos { zoned: bool },
}

impl Key {
    /// Returns the column, if the key is one integer, decimal, date or timestamp column under no rule.
    pub fn as_ordinal_column(&self) -> Option<OrdinalColumn> {
        let ([part], [comparison_type]) = (&self.parts[..], &self.types[..]) else { return None };
        let is_temporal = matches!(comparison_type, ComparisonType::Date | ComparisonType::Timestamp(_));
        let has_nanos = is_temporal && self.is_sortable && self.rules == Match::default() && self.is_total();
        let unit = match (&part.data_type, self.as_plain_column()) {
            (DataType::Int, Some(_)) => Unit::Integer,
            (&DataType::Decimal { scale }, Some(plain)) if plain.is_numeric => Unit::Decimal { scale },
            (DataType::Date, _) if has_nanos => Unit::DateNanos,
            (&DataType::Timestamp { zoned }, _) if has_nanos => Unit::TimestampNanos { zoned },
            _ => return None,
        };
        part.as_column().map(|_| OrdinalColumn { unit })
    }
}

impl OrdinalColumn {
    /// Returns the unit count of the encoded, non-null `key`, or `None` if no value of the column can have that key.
    #[inline]
    pub fn decode_key(&self, key: &[u8]) -> Option<i128> {
        let parse_nanos = || str::from_utf8(&decode_sortable(key)?).ok()?.parse().ok();
        match self.unit {
            Unit::Integer => str::from_utf8(key).ok()?.parse::<i64>().ok().map(i128::from),
            Unit::Decimal { scale } => parse_unscaled(str::from_utf8(key).ok()?, scale),
            Unit::DateNanos => parse_nanos().filter(|nanos| {
                let date_time = DateTime { nanos: *nanos, zoned: false };
                date_time.time_of_day() == 0 && i32::try_from(date_time.days()).is_ok()
            }),
            Unit::TimestampNanos { .. } => parse_nanos(),
        }
    }

    /// Returns the column's value for `units`, a result of [`Self::decode_key`].
    pub fn create_value(&self, units: i128) -> Value<'static> {
        match self.unit {
            Unit::Integer => Value::Int(units as i64),
            Unit::Decimal { scale } => Value::Decimal { units, scale },
            Unit::DateNanos => Value::Date(DateTime { nanos: units, zoned: false }.days() as i32),
            Unit::TimestampNanos { zoned } => Value::Timestamp { nanos: units, zoned },
        }
    }
}

/// Returns the canonical `numeral` times 10^`scale`, if that is an integer of 128 bits.
fn parse_unscaled(numeral: &str, scale: u8) -> Option<i128> {
    let (integer, fraction) = numeral.split_once('.').unwrap_or((numeral, ""));
    let scale = usize::from(scale);
    (fraction.len() <= scale).then(|| format!("{integer}{fraction:0<scale$}").parse().ok())?
}
