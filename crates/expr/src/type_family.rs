//! Classification of data types, and their common supertypes.

use spilljoin_types::DataType;

use crate::decimal::MAX_DIGITS;

/// A group of data types whose values are mutually comparable.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TypeFamily {
    Null,
    Mixed,
    Text,
    Bool,
    Number,
    DateTime,
    Time,
    Binary,
    Nested,
}

pub(crate) fn get_family(data_type: &DataType) -> TypeFamily {
    match data_type {
        DataType::Null => TypeFamily::Null,
        DataType::Mixed => TypeFamily::Mixed,
        DataType::DelimitedText | DataType::Text => TypeFamily::Text,
        DataType::Bool => TypeFamily::Bool,
        DataType::Int | DataType::Decimal { .. } | DataType::Float | DataType::Number => TypeFamily::Number,
        DataType::Date | DataType::Timestamp { .. } => TypeFamily::DateTime,
        DataType::Time => TypeFamily::Time,
        DataType::Binary => TypeFamily::Binary,
        DataType::List(_) | DataType::Struct(_) | DataType::Nested => TypeFamily::Nested,
    }
}

pub(crate) fn describe_type(data_type: &DataType) -> &'static str {
    match (data_type, get_family(data_type)) {
        (DataType::Timestamp { zoned: true }, _) => "a zoned timestamp",
        (DataType::Timestamp { zoned: false }, _) => "an unzoned timestamp",
        (_, TypeFamily::DateTime) => "a date",
        (_, TypeFamily::Null) => "null",
        (_, TypeFamily::Mixed) => "of mixed types",
        (_, TypeFamily::Text) => "text",
        (_, TypeFamily::Bool) => "a boolean",
        (_, TypeFamily::Number) => "a number",
        (_, TypeFamily::Time) => "a time of day",
        (_, TypeFamily::Binary) => "binary",
        (_, TypeFamily::Nested) => "a nested value",
    }
}

/// Returns the type that can represent the values of both without loss. If either is text, that is text.
pub(crate) fn get_common_type(left: &DataType, right: &DataType) -> Option<DataType> {
    Some(match (get_family(left), get_family(right)) {
        _ if left == right => left.clone(),
        (TypeFamily::Null, _) => right.clone(),
        (_, TypeFamily::Null) => left.clone(),
        (TypeFamily::Mixed, _) | (_, TypeFamily::Mixed) => DataType::Mixed,
        (TypeFamily::Text, _) | (_, TypeFamily::Text) => DataType::Text,
        (TypeFamily::Number, TypeFamily::Number) if *left != DataType::Float && *right != DataType::Float => {
            get_decimal_type(get_scale(left).zip(get_scale(right)).map(|(left, right)| left.max(right)))
        }
        _ => return None,
    })
}

pub(crate) fn get_scale(data_type: &DataType) -> Option<u8> {
    match data_type {
        DataType::Int => Some(0),
        DataType::Decimal { scale } => Some(*scale),
        _ => None,
    }
}

pub(crate) fn get_decimal_type(scale: Option<u8>) -> DataType {
    scale.filter(|scale| *scale <= MAX_DIGITS).map_or(DataType::Number, |scale| DataType::Decimal { scale })
}
