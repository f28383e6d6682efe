//! [`Key`], which evaluates the parts of a key on a row and concatenates their encodings.

use std::borrow::Cow;

use spilljoin_common::{Error, Result, format_for_message};
use spilljoin_types::{DataType, Value};

use super::KeyStatus;
use super::canonical::{
    NULL, SEPARATOR, decode_canonical_part, escape_from, push_canonical_part, push_text_part, split_parts,
};
use super::typed::{TypedPart, decode_sortable_part};
use crate::cast::{ZONE_REMEDY, ZonePolicy};
use crate::coercion::ComparisonType;
use crate::type_check::check_duration_units;
use crate::type_family::TypeFamily;
use crate::value::to_text;
use crate::{EvalError, Expr, Match, Row};

/// A key that is one column, some of whose values are their own encoding. Integers are encoded as their digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PlainColumn {
    /// The column's index.
    pub index: usize,
    /// Whether text is compared as a number, and is its own encoding only if [`is_canonical_integer`](crate::is_canonical_integer) accepts it.
    pub is_numeric: bool,
}

/// Returns the error for two key parts that have no common type.
fn create_type_mismatch_error(left: &Expr, right: &Expr) -> Error {
    let remedy = match [left, right].map(Expr::get_family) {
        [TypeFamily::DateTime, TypeFamily::DateTime] => ZONE_REMEDY,
        [TypeFamily::DateTime, TypeFamily::Number] | [TypeFamily::Number, TypeFamily::DateTime] => {
            "convert the number, as in date(x, '%Y%m%d') or timestamp(x, '%s')"
        }
        _ => "check --on; to compare canonical text, put both sides in text(…)",
    };
    let (left, right) = (left.format_with_type(), right.format_with_type());
    Error::usage(format!("the keys have no common type: on the left {left}, and on the right {right}")).remedy(remedy)
}

/// The parts of a key, and the types and rules by which they are compared.
#[derive(Clone, Debug, PartialEq)]
pub struct Key {
    pub(super) parts: Vec<Expr>,
    /// The comparison type of each part.
    pub(super) types: Vec<ComparisonType>,
    pub(super) rules: Match,
    /// Whether typed parts have the encoding that sorts by value.
    pub(super) is_sortable: bool,
}

impl Key {
    /// Creates a key whose parts are compared in their own types. With no parts, every row has the same empty key.
    pub fn new(parts: Vec<Expr>, rules: Match) -> Self {
        Self { types: parts.iter().map(ComparisonType::from_expr).collect(), parts, rules, is_sortable: false }
    }

    /// Gives each pair of parts of a join's two keys their common type, and selects the encoding. It is the sortable
    /// one, so that tables in value order can be merged, except for a single exact number: its digits need no encoding,
    /// and a merge has a separate order for them.
    pub fn unify(left: &mut Self, right: &mut Self) -> Result<()> {
        for (index, (left_part, right_part)) in left.parts.iter().zip(&right.parts).enumerate() {
            check_duration_units(left_part, right_part).map_err(|error| error.into_error(""))?;
            let common_type = left.types[index].clone().unify(right.types[index].clone());
            let has_binary = [left_part, right_part].iter().any(|part| part.data_type == DataType::Binary);
            let common_type = common_type.filter(|common_type| !has_binary || *common_type == ComparisonType::Text);
            left.types[index] = common_type.ok_or_else(|| create_type_mismatch_error(left_part, right_part))?;
        }
        left.is_sortable = left.types != [ComparisonType::Exact];
        (right.types, right.is_sortable) = (left.types.clone(), left.is_sortable);
        Ok(())
    }

    /// Returns this key with one more part. It must be [unified](Self::unify) again.
    #[must_use]
    pub fn append_part(&self, part: Expr) -> Self {
        Self::new([&self.parts[..], &[part]].concat(), self.rules)
    }

    /// Returns this key in the encoding whose byte order is value order.
    #[must_use]
    pub fn into_sortable(self) -> Self {
        Self { is_sortable: true, ..self }
    }

    /// Returns the parts, in order.
    pub fn parts(&self) -> &[Expr] {
        &self.parts
    }

    /// Returns the normalization rules.
    pub fn rules(&self) -> Match {
        self.rules
    }

    /// Whether a key with a null part sorts among the keys that share its earlier parts, and not after all keys.
    pub fn orders_nulls_by_part(&self) -> bool {
        self.is_sortable
            && self.parts.len() > 1
            && self.types.iter().any(|part_type| *part_type != ComparisonType::Text)
    }

    /// Returns this key with null parts encoded, so that they match each other and sort last within their part.
    #[must_use]
    pub fn with_matching_nulls(self) -> Self {
        Self { rules: Match { blanks: true, ..self.rules }, ..self }
    }

    /// Returns the key of the parts at `indexes`, with the same types and rules.
    #[must_use]
    pub fn select_parts(&self, indexes: &[usize]) -> Self {
        let (parts, types) =
            indexes.iter().map(|index| (self.parts[*index].clone(), self.types[*index].clone())).unzip();
        Self { parts, types, ..*self }
    }

    /// See [`Expr::substitute`].
    #[must_use]
    pub fn substitute(&self, get_replacement: &dyn Fn(usize) -> Expr) -> Self {
        Self { parts: self.parts.iter().map(|part| part.substitute(get_replacement)).collect(), ..self.clone() }
    }

    /// See [`Expr::remap_columns`].
    #[must_use]
    pub fn remap_columns(&self, map_index: &dyn Fn(usize) -> usize) -> Self {
        Self { parts: self.parts.iter().map(|part| part.remap_columns(map_index)).collect(), ..self.clone() }
    }

    /// Whether some data could make [`Self::encode`] fail.
    pub fn can_fail(&self) -> bool {
        self.parts.iter().zip(&self.types).any(|(part, comparison_type)| {
            let may_differ_in_zone = match comparison_type {
                ComparisonType::Timestamp(ZonePolicy::Inferred(_)) => true,
                ComparisonType::Date | ComparisonType::Timestamp(_) => {
                    part.get_family() == TypeFamily::Text || part.has_unresolved_zone()
                }
                _ => false,
            };
            may_differ_in_zone || part.can_fail() || part.data_type == DataType::Mixed
        })
    }

    /// Whether every row has a valid key or a null one: encoding neither fails nor meets text that does not parse.
    pub fn is_total(&self) -> bool {
        let is_parsed = |(part, comparison_type): (&Expr, &ComparisonType)| {
            *comparison_type != ComparisonType::Text && part.get_family() == TypeFamily::Text
        };
        !self.can_fail() && !self.parts.iter().zip(&self.types).any(is_parsed)
    }

    /// Returns the column, if the key is one column under no rule and in the canonical encoding.
    pub fn as_plain_column(&self) -> Option<PlainColumn> {
        let ([part], [comparison_type]) = (&self.parts[..], &self.types[..]) else { return None };
        let is_numeric = *comparison_type == ComparisonType::Exact && !self.is_sortable;
        let is_plain = self.rules == Match::default() && (is_numeric || *comparison_type == ComparisonType::Text);
        Some(PlainColumn { index: part.as_column().filter(|_| is_plain)?, is_numeric })
    }

    /// Appends the key's bytes. Unless the status is [`KeyStatus::Valid`] they are `null_prefix` instead, followed by
    /// the bytes of [`Self::with_matching_nulls`] if the key [orders nulls by part](Self::orders_nulls_by_part).
    #[inline]
    pub fn encode<'a>(
        &'a self,
        row: &impl Row<'a>,
        null_prefix: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<KeyStatus, EvalError> {
        let start = out.len();
        let status = self.encode_parts(row, out).inspect_err(|_| out.truncate(start))?;
        if status != KeyStatus::Valid {
            let dropped_end = if self.orders_nulls_by_part() { start } else { out.len() };
            out.splice(start..dropped_end, null_prefix.iter().copied());
        }
        Ok(status)
    }

    /// Appends the key's bytes, with the null marker for each part that has no encoding.
    #[inline(always)]
    fn encode_parts<'a>(&'a self, row: &impl Row<'a>, out: &mut Vec<u8>) -> Result<KeyStatus, EvalError> {
        // Parts after a null one are still evaluated, so that an invalid value is reported regardless of its position.
        let mut status = KeyStatus::Valid;
        for (index, (part, comparison_type)) in self.parts.iter().zip(&self.types).enumerate() {
            if index > 0 {
                out.push(SEPARATOR);
            }
            let part_start = out.len();
            let value = part.as_column().map(|column| row.get_value(column));
            let part_status = match (&value, comparison_type) {
                (Some(Value::Text(text)), ComparisonType::Text) => {
                    KeyStatus::from_validity(push_text_part(text, self.rules, out))
                }
                _ => self.encode_any_part(index, value, row, out)?,
            };
            if part_status != KeyStatus::Valid {
                out.push(NULL);
                status = status.max(part_status);
            }
            if self.parts.len() > 1 {
                escape_from(part_start, out);
            }
        }
        Ok(status)
    }

    /// `known_value` is the value of the part at `index`, if it has been read already.
    #[inline(never)]
    fn encode_any_part<'a>(
        &'a self,
        index: usize,
        known_value: Option<Value<'a>>,
        row: &impl Row<'a>,
        out: &mut Vec<u8>,
    ) -> Result<KeyStatus, EvalError> {
        let part = &self.parts[index];
        let value = known_value.map_or_else(|| part.evaluate(row), Ok)?;
        self.encode_value(index, &value, out).map_err(|error| part.create_eval_error(error, row))
    }

    /// Appends the unescaped encoding of `value` as the part at `index`.
    #[inline]
    pub(super) fn encode_value(&self, index: usize, value: &Value<'_>, out: &mut Vec<u8>) -> Result<KeyStatus> {
        let (expr, rules) = (&self.parts[index], self.rules);
        match (&self.types[index], value) {
            (ComparisonType::Text, Value::Text(text)) => Ok(KeyStatus::from_validity(push_text_part(text, rules, out))),
            (ComparisonType::Text, _) => push_canonical_part(expr, value, rules, out).map(KeyStatus::from_validity),
            (comparison_type, _) => {
                TypedPart { expr, comparison_type, rules, is_sortable: self.is_sortable }.encode(value, out)
            }
        }
    }

    /// Describes the first part of `row` that is [`KeyStatus::Unparsed`]: its value, and the type that it is not of.
    #[cold]
    pub fn describe_unparsed_part<'a>(&'a self, row: &impl Row<'a>) -> Option<String> {
        self.parts.iter().enumerate().find_map(|(index, part)| {
            let value = part.evaluate(row).ok()?;
            let status = self.encode_value(index, &value, &mut Vec::new()).ok()?;
            let (text, expected) = (format_for_message(to_text(value)), self.types[index].get_description());
            (status == KeyStatus::Unparsed)
                .then(|| format!("{} '{text}', which is not {expected}", part.describe_source()))
        })
    }

    /// Formats the encoded `key` for a message.
    pub fn format_key(&self, key: &[u8]) -> String {
        let parts = split_parts(key, self.parts.len()).enumerate();
        let texts = parts.map(|(index, part)| self.decode_part(index, &part).map_or("NULL".into(), format_for_message));
        texts.collect::<Vec<_>>().join(", ")
    }

    /// Returns the text of the encoded `part` at `index`, or `None` if it is null.
    pub(super) fn decode_part<'a>(&self, index: usize, part: &'a [u8]) -> Option<Cow<'a, [u8]>> {
        match &self.types[index] {
            _ if part == [NULL] => None,
            ComparisonType::Text => decode_canonical_part(part, self.rules),
            comparison_type if self.is_sortable => decode_sortable_part(part, comparison_type),
            _ => decode_canonical_part(part, self.rules),
        }
    }

    /// Whether some part is compared as text, so that `--match` rules can change which keys are equal.
    pub fn has_text_part(&self) -> bool {
        self.types.contains(&ComparisonType::Text)
    }

    /// Returns the `--on` of `sort` that orders a table as a join by this key merges it.
    pub fn format_sort_key(&self) -> String {
        let format_part = |(part, comparison_type): (&Expr, &ComparisonType)| match part.to_string() {
            text if ComparisonType::from_expr(part) == *comparison_type => text,
            text => comparison_type.format_cast(&text),
        };
        self.parts.iter().zip(&self.types).map(format_part).collect::<Vec<_>>().join(", ")
    }

    /// Appends the bytes of `key` with its text parts under `rules` as well as its own. Returns false if it would then
    /// match nothing.
    pub fn normalize(&self, key: &[u8], rules: Match, out: &mut Vec<u8>) -> bool {
        let rules = self.rules.with(rules);
        self.map_parts(key, out, |index, part, out| match self.decode_part(index, part) {
            Some(text) if self.types[index] == ComparisonType::Text => push_text_part(&text, rules, out),
            _ => {
                out.extend_from_slice(part);
                true
            }
        })
    }

    /// Appends a key made by `map_part` from the index and bytes of each part of `key`, until that returns false.
    pub(super) fn map_parts(
        &self,
        key: &[u8],
        out: &mut Vec<u8>,
        map_part: impl Fn(usize, &[u8], &mut Vec<u8>) -> bool,
    ) -> bool {
        split_parts(key, self.parts.len()).enumerate().all(|(index, part)| {
            out.extend((index > 0).then_some(SEPARATOR));
            let part_start = out.len();
            let is_valid = map_part(index, &part, out);
            if self.parts.len() > 1 {
                escape_from(part_start, out);
            }
            is_valid
        })
    }
}
