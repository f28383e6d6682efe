//! Explicit and implicit casts.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use spilljoin_common::{Error, format_for_message};
use spilljoin_types::{DataType, DeclaredType, Value};

use crate::decimal::{Decimal, MAX_DIGITS};
use crate::float::{to_float, with_float_numeral};
use crate::inet::{encode_sortable_address, parse_address};
use crate::numeral::Numeral;
use crate::temporal::{DateTime, parse_time};
use crate::type_family::{TypeFamily, get_family};
use crate::value::to_text;

pub(crate) const ZONE_REMEDY: &str =
    "write CAST(x AS TIMESTAMPTZ) for each time that is text or has no zone; it takes a time with no zone to be in UTC";

/// The target type of a cast.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum CastTarget {
    Text,
    Bool,
    Number,
    /// A number that is only compared, and so may have any number of digits.
    Comparable,
    /// A signed integer of 8, 16, 32 or 64 bits.
    Int {
        bits: u8,
    },
    Decimal {
        precision: u8,
        scale: u8,
    },
    Float,
    /// A single-precision float. A number beyond its range is rejected, or becomes a double if it is only compared.
    Float32 {
        widens_on_overflow: bool,
    },
    Date(Option<Arc<str>>),
    Time,
    Timestamp(ZonePolicy, Option<Arc<str>>),
    /// The canonical text of an IP address.
    Inet,
    /// Bytes that sort as IP addresses do. Only a comparison reads them.
    SortableInet,
}

/// Which timestamps a cast accepts.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ZonePolicy {
    Any,
    /// Zoned ones if true, else unzoned ones.
    Only(bool),
    /// Any timestamp, which `CAST` makes zoned if true and otherwise unzoned, treating local time as UTC. Text with an
    /// explicit zone is not made unzoned, because either its local time or its UTC time could be meant.
    Cast(bool),
    /// Those that are zoned or unzoned like the first value, which is recorded in a cell shared between casts.
    Inferred(Arc<OnceLock<bool>>),
}

impl ZonePolicy {
    /// Returns whether the accepted timestamps are zoned, if that is known yet.
    pub fn is_zoned(&self) -> Option<bool> {
        match self {
            Self::Any => None,
            Self::Only(zoned) | Self::Cast(zoned) => Some(*zoned),
            Self::Inferred(first) => first.get().copied(),
        }
    }

    /// Returns whether a timestamp that is `zoned` or not is accepted unchanged.
    #[inline(always)]
    pub fn accepts(&self, zoned: bool) -> bool {
        match self {
            Self::Any => true,
            Self::Only(expected) | Self::Cast(expected) => *expected == zoned,
            Self::Inferred(first) => *first.get_or_init(|| zoned) == zoned,
        }
    }
}

impl CastTarget {
    pub fn timestamp(zoned: bool) -> Self {
        Self::Timestamp(ZonePolicy::Only(zoned), None)
    }

    pub fn data_type(&self) -> DataType {
        match self {
            Self::Text | Self::Inet | Self::SortableInet => DataType::Text,
            Self::Bool => DataType::Bool,
            Self::Number | Self::Comparable => DataType::Number,
            Self::Int { .. } => DataType::Int,
            Self::Decimal { scale, .. } => DataType::Decimal { scale: *scale },
            Self::Float | Self::Float32 { .. } => DataType::Float,
            Self::Date(_) => DataType::Date,
            Self::Time => DataType::Time,
            Self::Timestamp(zone, _) => {
                DataType::Timestamp { zoned: matches!(zone, ZonePolicy::Only(true) | ZonePolicy::Cast(true)) }
            }
        }
    }

    /// Returns the width or precision of the target, if [`Self::data_type`] does not determine it.
    pub fn get_declared_type(&self) -> Option<DeclaredType> {
        match *self {
            Self::Int { bits } => Some(DeclaredType::Integer { bits, signed: true }),
            Self::Decimal { precision, scale } => Some(DeclaredType::Decimal { precision, scale }),
            Self::Float32 { .. } => Some(DeclaredType::Float32),
            _ => None,
        }
    }

    pub fn has_unresolved_zone(&self) -> bool {
        matches!(self, Self::Timestamp(ZonePolicy::Any | ZonePolicy::Inferred(_), _))
    }

    /// Returns whether at least one value of `data_type` can be converted.
    pub fn accepts_type(&self, data_type: &DataType) -> bool {
        match (get_family(data_type), self) {
            (TypeFamily::Text | TypeFamily::Mixed | TypeFamily::Null, _) | (_, Self::Text) => true,
            (TypeFamily::Number, Self::Date(Some(_)) | Self::Timestamp(_, Some(_))) => true,
            (TypeFamily::DateTime, Self::Time) => true,
            (from, _) => from == get_family(&self.data_type()),
        }
    }

    pub fn can_fail(&self, source_type: &DataType) -> bool {
        match (self, source_type) {
            (Self::Text, _) | (_, DataType::Null) => false,
            (Self::Float, data_type) => get_family(data_type) != TypeFamily::Number,
            (Self::Time, data_type) => !matches!(get_family(data_type), TypeFamily::Time | TypeFamily::DateTime),
            (Self::Timestamp(ZonePolicy::Only(false), _), DataType::Date) => false,
            (Self::Timestamp(ZonePolicy::Cast(_), _), DataType::Date | DataType::Timestamp { .. }) => false,
            _ => true,
        }
    }

    /// Converts a non-null `value`. Returns `None` if it cannot be converted.
    #[inline(always)]
    pub fn convert<'a>(&self, value: &Value<'a>) -> Option<Value<'a>> {
        self.convert_plain_text(value).or_else(|| self.convert_general(value))
    }

    /// The fast path for the conversions that predicates on text files use most.
    #[inline(always)]
    fn convert_plain_text(&self, value: &Value<'_>) -> Option<Value<'static>> {
        match (self, value) {
            (Self::Number | Self::Comparable, Value::Text(text)) => Decimal::parse_short(text).map(Decimal::to_value),
            (Self::Timestamp(zone, None), Value::Text(text)) => {
                DateTime::parse(text).filter(|date_time| zone.accepts(date_time.zoned)).map(DateTime::to_value)
            }
            _ => None,
        }
    }

    fn convert_general<'a>(&self, value: &Value<'a>) -> Option<Value<'a>> {
        Some(match (self, value) {
            (Self::Text, _) => Value::Text(to_text(value.clone())),
            (Self::Bool, Value::Bool(_)) | (Self::Time, Value::Time(_)) => value.clone(),
            (Self::Comparable, Value::Float(_) | Value::Float32(_) | Value::Numeral(_)) => value.clone(),
            (Self::Bool, Value::Text(text)) => Value::Bool(parse_bool(text.trim_ascii())?),
            (Self::Inet, Value::Text(text)) => Value::Text(parse_address(text)?.to_string().into_bytes().into()),
            (Self::SortableInet, Value::Text(text)) => {
                Value::Text(encode_sortable_address(parse_address(text)?).into())
            }
            (Self::Bool | Self::Inet | Self::SortableInet, _) => return None,
            (Self::Comparable, Value::Text(Cow::Borrowed(text))) => {
                let text = text.trim_ascii();
                Decimal::parse(text)
                    .map(Decimal::to_value)
                    .or_else(|| Numeral::parse(text).map(|_| Value::Numeral(text)))?
            }
            (Self::Number | Self::Comparable, _) => to_decimal(value)?.to_value(),
            (Self::Int { bits }, _) => {
                let number = i64::try_from(to_decimal(value)?.round_to_scale(0)?.units).ok()?;
                Value::Int(matches!(number >> (bits - 1), 0 | -1).then_some(number)?)
            }
            (Self::Decimal { precision, scale }, _) => {
                to_decimal(value)?.round_to_scale(*scale).filter(|number| number.fits_precision(*precision))?.to_value()
            }
            (Self::Float, Value::Text(text)) => {
                let is_not_overflow = |number: &f64| number.is_finite() || !text.iter().any(u8::is_ascii_digit);
                Value::Float(to_float(&Value::Numeral(text.trim_ascii())).filter(is_not_overflow)?)
            }
            (Self::Float, _) => Value::Float(to_float(value)?),
            (Self::Float32 { widens_on_overflow }, _) => {
                let double = to_float(&Self::Float.convert_general(value)?)?;
                // Rounding text through a double would round twice.
                let single = match value {
                    Value::Text(text) => str::from_utf8(text.trim_ascii()).ok()?.parse().ok()?,
                    Value::Float32(single) => *single,
                    _ => double as f32,
                };
                if single.is_finite() || !double.is_finite() {
                    Value::Float32(single)
                } else {
                    widens_on_overflow.then_some(Value::Float(double))?
                }
            }
            (Self::Date(format), _) => Value::Date(to_timestamp(value, format.as_deref())?.days().try_into().ok()?),
            (Self::Time, Value::Text(text)) => Value::Time(
                parse_time(text.trim_ascii()).or_else(|| to_timestamp(value, None).map(DateTime::time_of_day))?,
            ),
            (Self::Time, _) => Value::Time(DateTime::from_value(value)?.time_of_day()),
            (Self::Timestamp(ZonePolicy::Cast(zoned), _), _) => {
                let date_time = to_timestamp(value, None)?;
                let drops_explicit_zone = date_time.zoned && !zoned && matches!(value, Value::Text(_));
                (!drops_explicit_zone).then_some(DateTime { zoned: *zoned, ..date_time })?.to_value()
            }
            (Self::Timestamp(zone, format), _) => {
                to_timestamp(value, format.as_deref()).filter(|date_time| zone.accepts(date_time.zoned))?.to_value()
            }
        })
    }

    /// Returns why `value` cannot be converted, and a remedy unless it is simply malformed. `subject` starts the
    /// message.
    #[cold]
    pub fn describe_failure(&self, subject: &str, value: &Value<'_>) -> (String, Option<&'static str>) {
        let text = to_text(value.clone());
        let is_number = Numeral::parse(text.trim_ascii()).is_some();
        let (problem, remedy) = match self {
            Self::Date(format) | Self::Timestamp(_, format) => match (to_timestamp(value, format.as_deref()), format) {
                (Some(DateTime { zoned: true, .. }), _) => {
                    ("has a time zone where an unzoned time is needed".into(), Some(ZONE_REMEDY))
                }
                (Some(_), _) => ("has no time zone where a zoned time is needed".into(), Some(ZONE_REMEDY)),
                (None, Some(format)) => (format!("does not fit the format '{}'", format_for_message(&**format)), None),
                (None, None) => ("is not a date or timestamp with its year first".into(), None),
            },
            Self::Time => ("is not a time of day".into(), None),
            Self::Inet | Self::SortableInet => ("is not an IPv4 or IPv6 address".into(), None),
            Self::Bool => ("is not true or false".into(), None),
            Self::Float if is_number => ("overflows a float".into(), Some("compare it with an exact number")),
            Self::Float32 { .. } if is_number => ("overflows a single-precision float".into(), Some("cast to DOUBLE")),
            Self::Int { bits } if is_number => {
                let remedy = if *bits < 64 { "cast to BIGINT, or use number(…)" } else { "use number(…)" };
                (format!("overflows the {bits}-bit integers"), Some(remedy))
            }
            Self::Decimal { precision, scale } if is_number => {
                (format!("overflows DECIMAL({precision}, {scale})"), Some("allow more digits"))
            }
            _ if is_number => (format!("overflows {MAX_DIGITS} digits"), Some("use CAST(… AS DOUBLE)")),
            _ => ("is not a number".into(), None),
        };
        (format!("{subject} '{}', which {problem}", format_for_message(&text)), remedy)
    }

    /// Returns [`Self::describe_failure`] as a data error.
    pub fn create_error(&self, subject: &str, value: &Value<'_>) -> Error {
        let (cause, remedy) = self.describe_failure(subject, value);
        let format_hint = match self {
            Self::Date(None) | Self::Timestamp(_, None) => {
                "give a format, as in date(x, '%m/%d/%Y') or timestamp(x, '%d.%m.%Y %H:%M'); or, "
            }
            Self::Date(_) | Self::Timestamp(..) => {
                "check the format, where %Y is a year in full and %y is its last two digits; or, "
            }
            Self::Number | Self::Comparable if to_text(value.clone()).contains(&b',') => {
                "replace(x, ',', '') removes thousands separators, and replace(x, ',', '.') reads a decimal comma; or, "
            }
            _ => "",
        };
        let default_remedy = format!(
            "{format_hint}if it stands for no value, add --null '{}'",
            format_for_message(to_text(value.clone()))
        );
        Error::data(cause).remedy(remedy.unwrap_or(&default_remedy))
    }
}

fn to_decimal(value: &Value<'_>) -> Option<Decimal> {
    match value {
        Value::Text(text) => Decimal::parse(text.trim_ascii()),
        Value::Float(_) | Value::Float32(_) => with_float_numeral(to_float(value)?, Decimal::parse),
        _ => Decimal::from_value(value),
    }
}

fn to_timestamp(value: &Value<'_>, format: Option<&str>) -> Option<DateTime> {
    DateTime::from_value(value).or_else(|| match (value, format) {
        (Value::Text(text), None) => DateTime::parse(text.trim_ascii()),
        (Value::Text(text), Some(format)) => DateTime::parse_as(format, text.trim_ascii()),
        (_, format) => DateTime::parse_as(format?, &to_text(value.clone())),
    })
}

fn parse_bool(text: &[u8]) -> Option<bool> {
    let is_one_of = |words: [&str; 4]| words.iter().any(|word| text.eq_ignore_ascii_case(word.as_bytes()));
    let boolean = is_one_of(["true", "t", "yes", "1"]);
    (boolean || is_one_of(["false", "f", "no", "0"])).then_some(boolean)
}
