//! Key parts that are compared in a type other than text: their coercion, and the encoding that sorts by value.

use std::borrow::Cow;

use spilljoin_common::Error;
use spilljoin_types::Value;

use super::KeyStatus;
use super::canonical::{is_canonical_integer, push_canonical_part, push_null_part};
use crate::coercion::ComparisonType;
use crate::float::{coerce_to_float, with_float_numeral};
use crate::numeral::{Numeral, decode_sortable, push_sortable_decimal, push_sortable_text};
use crate::strings::get_trimmed_range;
use crate::temporal::DateTime;
use crate::value::to_text;
use crate::{Expr, Match};

/// The sortable encodings of non-finite floats. The first byte of every finite number's encoding lies between those of
/// the infinities.
const NON_FINITE: [(&[u8], u8); 3] = [(b"-inf", 0x02), (b"inf", 0xF8), (b"NaN", 0xF9)];

/// Encodes the values of one key part.
pub(super) struct TypedPart<'a> {
    pub expr: &'a Expr,
    pub comparison_type: &'a ComparisonType,
    pub rules: Match,
    /// Whether the bytes sort by value, and are not the canonical text.
    pub is_sortable: bool,
}

impl TypedPart<'_> {
    /// Appends the encoding of `value`, unless the status says that it has none.
    #[inline(never)]
    pub fn encode(&self, value: &Value<'_>, out: &mut Vec<u8>) -> Result<KeyStatus, Error> {
        let is_exact = matches!(self.comparison_type, ComparisonType::Exact);
        match value {
            Value::Null => Ok(KeyStatus::from_validity(push_null_part(self.rules, out))),
            Value::Text(text) if is_exact && self.push_exact_text(text, out) => Ok(KeyStatus::Valid),
            Value::Text(text) => self.encode_text(text, out),
            _ => self.encode_value(value, out),
        }
    }

    /// Appends the encoding of `text` if it is a number that needs no parsing, and returns whether it was.
    #[inline(always)]
    fn push_exact_text(&self, text: &[u8], out: &mut Vec<u8>) -> bool {
        if self.is_sortable || self.rules.number {
            return push_sortable_text(text, out);
        }
        let is_canonical = is_canonical_integer(text);
        if is_canonical {
            spilljoin_common::append_slices(out, [text]);
        }
        is_canonical
    }

    fn encode_text(&self, mut text: &[u8], out: &mut Vec<u8>) -> Result<KeyStatus, Error> {
        if self.rules.trim {
            text = &text[get_trimmed_range(text, None, true, true)];
            if text.is_empty() {
                return self.encode(&Value::Null, out);
            }
        }
        let Some(target) = self.comparison_type.get_text_conversion() else { return Ok(KeyStatus::Unparsed) };
        let is_temporal = matches!(self.comparison_type, ComparisonType::Date | ComparisonType::Timestamp(_));
        match target.convert(&Value::text(text)) {
            // A numeral with an exponent in the thousands has no canonical text, and no typed column can contain it.
            Some(value) if !is_temporal => self.encode_value(&value, out).or(Ok(KeyStatus::Unparsed)),
            Some(value) => self.encode_value(&value, out),
            None if is_temporal && DateTime::parse(text.trim_ascii()).is_some() => {
                Err(target.create_error(&self.expr.describe_source(), &Value::text(text)))
            }
            None => Ok(KeyStatus::Unparsed),
        }
    }

    fn encode_value(&self, value: &Value<'_>, out: &mut Vec<u8>) -> Result<KeyStatus, Error> {
        use ComparisonType::{Boolean, Date, Exact, Float, Time, Timestamp};
        match (self.comparison_type, value) {
            (Exact, Value::Int(number)) if self.is_sortable => push_sortable_decimal((*number).into(), 0, out),
            (Exact, Value::Decimal { units, scale }) if self.is_sortable => push_sortable_decimal(*units, *scale, out),
            (Exact, Value::Int(_) | Value::Decimal { .. }) => self.push_canonical(value, out)?,
            (Exact, Value::Numeral(_) | Value::Float(_) | Value::Float32(_)) => {
                self.push_numeral(&to_text(value.clone()), out)?;
            }
            (
                Float(precision),
                Value::Int(_) | Value::Decimal { .. } | Value::Numeral(_) | Value::Float(_) | Value::Float32(_),
            ) => match coerce_to_float(value, *precision) {
                Some(number) => with_float_numeral(number, |numeral| self.push_numeral(numeral, out))?,
                None => self.push_numeral(&to_text(value.clone()), out)?,
            },
            (Date | Timestamp(_), _) if let Some(date_time) = DateTime::from_value(value) => {
                self.push_date_time(date_time, out)?
            }
            (Time, Value::Time(nanos)) if self.is_sortable => push_sortable_decimal((*nanos).into(), 0, out),
            (Boolean, Value::Bool(boolean)) if self.is_sortable => push_sortable_decimal((*boolean).into(), 0, out),
            (Time, Value::Time(_)) | (Boolean, Value::Bool(_)) | (_, Value::Nested { .. }) => {
                self.push_canonical(value, out)?;
            }
            _ => return Ok(KeyStatus::Unparsed),
        }
        Ok(KeyStatus::Valid)
    }

    fn push_canonical(&self, value: &Value<'_>, out: &mut Vec<u8>) -> Result<(), Error> {
        push_canonical_part(self.expr, value, self.rules, out).map(drop)
    }

    fn push_numeral(&self, numeral: &[u8], out: &mut Vec<u8>) -> Result<(), Error> {
        if !self.is_sortable {
            return self.push_canonical(&Value::Numeral(numeral), out);
        }
        if !push_sortable_text(numeral, out) {
            out.extend(NON_FINITE.iter().find(|(name, _)| *name == numeral).map(|(_, byte)| byte));
        }
        Ok(())
    }

    fn push_date_time(&self, date_time: DateTime, out: &mut Vec<u8>) -> Result<(), Error> {
        let is_accepted = match self.comparison_type {
            ComparisonType::Timestamp(zone) => zone.accepts(date_time.zoned),
            _ => !date_time.zoned,
        };
        if let Some(target) = (!is_accepted).then(|| self.comparison_type.get_text_conversion()).flatten() {
            return Err(target.create_error(&self.expr.describe_source(), &date_time.to_value()));
        }
        if self.is_sortable {
            push_sortable_decimal(date_time.nanos, 0, out);
            return Ok(());
        }
        self.push_canonical(&to_canonical_value(date_time, self.comparison_type), out)
    }
}

/// Returns `date_time` as a date if it is a midnight that is compared with dates, and else as a timestamp.
pub(super) fn to_canonical_value(date_time: DateTime, comparison_type: &ComparisonType) -> Value<'static> {
    match i32::try_from(date_time.days()) {
        Ok(days) if *comparison_type == ComparisonType::Date && date_time.time_of_day() == 0 => Value::Date(days),
        _ => date_time.to_value(),
    }
}

/// Returns the text of a non-null `part` in the sortable encoding of `comparison_type`.
pub(super) fn decode_sortable_part(part: &[u8], comparison_type: &ComparisonType) -> Option<Cow<'static, [u8]>> {
    if let Some((name, _)) = NON_FINITE.iter().find(|(_, byte)| part == [*byte]) {
        return Some(Cow::Borrowed(name));
    }
    let numeral = decode_sortable(part).filter(|numeral| Numeral::parse(numeral).is_some())?;
    let parse_integer = || str::from_utf8(&numeral).ok()?.parse::<i128>().ok();
    let value = match comparison_type {
        ComparisonType::Text | ComparisonType::Exact | ComparisonType::Float(_) => return Some(numeral.into()),
        ComparisonType::Boolean => Value::Bool(parse_integer()? == 1),
        ComparisonType::Time => Value::Time(parse_integer()?.try_into().ok()?),
        ComparisonType::Date => to_canonical_value(DateTime { nanos: parse_integer()?, zoned: false }, comparison_type),
        ComparisonType::Timestamp(zone) => Value::Timestamp { nanos: parse_integer()?, zoned: zone.is_zoned()? },
    };
    Some(to_text(value))
}
