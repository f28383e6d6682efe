//! The type and the text form of a value.

use std::borrow::Cow;

use spilljoin_types::{DataType, Value};

pub(crate) fn get_value_type(value: &Value<'_>) -> DataType {
    match *value {
        Value::Null => DataType::Null,
        Value::Bool(_) => DataType::Bool,
        Value::Text(_) => DataType::Text,
        Value::Int(_) => DataType::Int,
        Value::Decimal { scale, .. } => DataType::Decimal { scale },
        Value::Float(_) | Value::Float32(_) => DataType::Float,
        Value::Numeral(_) => DataType::Number,
        Value::Date(_) => DataType::Date,
        Value::Time(_) => DataType::Time,
        Value::Timestamp { zoned, .. } => DataType::Timestamp { zoned },
        Value::Binary(_) => DataType::Binary,
        Value::Nested { .. } => DataType::Nested,
    }
}

/// Returns the output form of `value`.
#[inline]
pub(crate) fn to_text(value: Value<'_>) -> Cow<'_, [u8]> {
    match value {
        Value::Text(text) => text,
        Value::Numeral(text) | Value::Nested { json: text, .. } => Cow::Borrowed(text),
        _ => {
            let mut text = Vec::new();
            value.push_text(&mut text);
            Cow::Owned(text)
        }
    }
}
