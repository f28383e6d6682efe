//! The types of the keys in a key file, and their unification with the key of the table that the file filters.

use spilljoin_common::{Error, Result};
use spilljoin_types::{DataType, Value};

use super::canonical::{NULL, push_canonical_part, split_parts};
use super::typed::to_canonical_value;
use super::{Key, KeyStatus};
use crate::Expr;
use crate::cast::{CastTarget, ZONE_REMEDY, ZonePolicy};
use crate::coercion::ComparisonType;
use crate::float::Precision;
use crate::temporal::DateTime;
use crate::type_family::TypeFamily;

/// The types by their code in a key file, which must never change.
const TYPES_BY_CODE: [ComparisonType; 9] = [
    ComparisonType::Text,
    ComparisonType::Boolean,
    ComparisonType::Exact,
    ComparisonType::Float(Precision::Double),
    ComparisonType::Float(Precision::Single),
    ComparisonType::Date,
    ComparisonType::Timestamp(ZonePolicy::Only(false)),
    ComparisonType::Timestamp(ZonePolicy::Only(true)),
    ComparisonType::Time,
];

/// Marks numbers from a format without types, such as JSON, which are rounded to a float that they are compared with.
const NUMERALS_FLAG: u8 = 1;

/// What a key file records of one key part. The default is text with no known non-canonical value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KeyPartDescriptor {
    /// The code of the type in which the part was encoded.
    pub type_code: u8,
    /// For text in a Bloom filter, bit `code - 1` is set if some value parses as that type but is not its canonical
    /// text. A filter stores only hashes, so it cannot find such a value by its typed form. For numbers, it is
    /// `NUMERALS_FLAG` or 0.
    pub flags: u8,
}

/// Converts the keys of an exact key file to the types that they are compared in.
pub struct KeyRecoder {
    saved_types: Vec<ComparisonType>,
    saved_parts: Vec<KeyPartDescriptor>,
    key: Key,
}

impl KeyRecoder {
    /// Appends the new encoding of `saved_key`. It is usable only if the status is [`KeyStatus::Valid`].
    pub fn recode(&self, saved_key: &[u8], out: &mut Vec<u8>) -> Result<KeyStatus> {
        let result = std::cell::RefCell::new(Ok(KeyStatus::Valid));
        self.key.map_parts(saved_key, out, |index, part, out| {
            let saved_type = &self.saved_types[index];
            let Some(text) = self.key.decode_part(index, part).filter(|_| *saved_type != self.key.types[index]) else {
                out.extend_from_slice(part);
                return true;
            };
            // Only text and numbers change type.
            let value = match saved_type {
                ComparisonType::Text => Some(Value::text(&text)),
                _ if self.saved_parts[index].flags == NUMERALS_FLAG => None,
                ComparisonType::Exact => CastTarget::Number.convert(&Value::text(&text)),
                _ => CastTarget::Float.convert(&Value::text(&text)),
            };
            let value = value.unwrap_or(Value::Numeral(&text));
            let status = self.key.encode_value(index, &value, out);
            let is_valid = matches!(status, Ok(KeyStatus::Valid));
            *result.borrow_mut() = status;
            is_valid
        });
        result.into_inner()
    }
}

impl Key {
    /// Returns the description of each part for a key file. Call it once every key has been encoded.
    pub fn describe_saved_parts(&self) -> Vec<KeyPartDescriptor> {
        let describe = |(part, comparison_type): (&Expr, _)| {
            let has_numerals =
                part.get_family() == TypeFamily::Number && part.as_column().is_some() && part.native_type.is_none();
            KeyPartDescriptor {
                type_code: get_type_code(comparison_type),
                flags: if has_numerals { NUMERALS_FLAG } else { 0 },
            }
        };
        self.parts.iter().zip(&self.types).map(describe).collect()
    }

    /// Adds to `saved_parts` the types for which a text part of the encoded `key` is not canonical.
    pub fn find_non_canonical_types(&self, key: &[u8], saved_parts: &mut [KeyPartDescriptor]) {
        let mut canonical_part = Vec::new();
        for (index, part) in split_parts(key, self.parts.len()).enumerate() {
            let is_text = self.types[index] == ComparisonType::Text && *part != [NULL];
            let Some(text) = is_text.then(|| self.decode_part(index, &part)).flatten() else { continue };
            for (bit, comparison_type) in TYPES_BY_CODE[1..].iter().enumerate() {
                let is_known = saved_parts[index].flags >> bit & 1 == 1;
                let Some(target) = comparison_type.get_text_conversion().filter(|_| !is_known) else { continue };
                let is_temporal = matches!(comparison_type, ComparisonType::Date | ComparisonType::Timestamp(_));
                let is_canonical = match target.convert(&Value::text(&text)) {
                    None => !is_temporal || DateTime::parse(text.trim_ascii()).is_none(),
                    Some(value) => {
                        let date_time = DateTime::from_value(&value)
                            .map(|date_time| to_canonical_value(date_time, comparison_type));
                        canonical_part.clear();
                        let (expr, value) = (&self.parts[index], date_time.unwrap_or(value));
                        push_canonical_part(expr, &value, self.rules, &mut canonical_part).is_ok()
                            && canonical_part == *part
                    }
                };
                saved_parts[index].flags |= u8::from(!is_canonical) << bit;
            }
        }
    }

    /// Gives each part its common type with the corresponding one of `saved_parts`. Returns the recoder that the saved
    /// keys need, if any. A Bloom filter cannot be recoded, so it is rejected unless it is usable unchanged.
    pub fn unify_with_saved(
        &mut self,
        saved_parts: &[KeyPartDescriptor],
        is_bloom: bool,
    ) -> Result<Option<KeyRecoder>> {
        let mut saved_types = Vec::new();
        for ((part, own_type), saved_part) in self.parts.iter().zip(&mut self.types).zip(saved_parts) {
            let saved_type = TYPES_BY_CODE.get(usize::from(saved_part.type_code)).ok_or_else(|| {
                let cause = format!("the key file has the unknown key type {}", saved_part.type_code);
                Error::data(cause).remedy("upgrade spilljoin, or make the file again with this version")
            })?;
            let common_type = saved_type.clone().unify(own_type.clone());
            let common_type = common_type
                .filter(|candidate| part.data_type != DataType::Binary || *candidate == ComparisonType::Text);
            let Some(mut common_type) = common_type else {
                let is_temporal =
                    |candidate: &_| matches!(candidate, ComparisonType::Date | ComparisonType::Timestamp(_));
                let remedy = if is_temporal(saved_type) && is_temporal(own_type) {
                    ZONE_REMEDY.into()
                } else {
                    format!("check --on; to compare canonical text, save and filter by text({})", part.format_briefly())
                };
                let cause =
                    format!("each saved key is {}, and {}", saved_type.get_description(), part.format_with_type());
                return Err(Error::usage(cause).remedy(remedy));
            };
            if is_bloom && common_type != *saved_type {
                let type_bits = match &common_type {
                    ComparisonType::Timestamp(ZonePolicy::Inferred(_)) => [false, true]
                        .map(|zoned| get_type_bit(&ComparisonType::Timestamp(ZonePolicy::Only(zoned))))
                        .into_iter()
                        .fold(0, std::ops::BitOr::bitor),
                    _ => get_type_bit(&common_type),
                };
                if *saved_type != ComparisonType::Text || saved_part.flags & type_bits != 0 {
                    let cause =
                        format!("{}, and this Bloom filter holds such values in another form", part.format_with_type());
                    let cast = common_type.format_cast("KEY");
                    return Err(Error::usage(cause).remedy(format!("save it with --on '{cast}', or without --bloom")));
                }
                common_type = ComparisonType::Text;
            }
            *own_type = common_type;
            saved_types.push(saved_type.clone());
        }
        Ok((saved_types != self.types).then(|| KeyRecoder {
            saved_types,
            saved_parts: saved_parts.to_vec(),
            key: self.clone(),
        }))
    }
}

fn get_type_code(comparison_type: &ComparisonType) -> u8 {
    let resolved_type = match comparison_type {
        // An unresolved zone means that the file has no keys, so it is compatible with any type.
        ComparisonType::Timestamp(zone) => {
            zone.is_zoned().map_or(ComparisonType::Text, |zoned| ComparisonType::Timestamp(ZonePolicy::Only(zoned)))
        }
        other => other.clone(),
    };
    TYPES_BY_CODE.iter().position(|candidate| *candidate == resolved_type).unwrap_or(0) as u8
}

/// Returns the bit of `comparison_type`, which is not text, in [`KeyPartDescriptor::flags`].
fn get_type_bit(comparison_type: &ComparisonType) -> u8 {
    1 << get_type_code(comparison_type).saturating_sub(1)
}
