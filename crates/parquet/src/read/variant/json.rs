//! Writes an encoded variant as JSON.

use spilljoin_common::Result;
use spilljoin_json::{json_len_bound, push_json};
use spilljoin_types::Value;

use super::primitive::*;
use super::{Encoded, FieldNames, MALFORMED, UNKNOWN_TYPE};
use crate::calendar::NANOS_PER_DAY;
use crate::error::{FormatError, FormatResult};
use crate::primitive_type::{MAX_DIGITS, read_array};

/// Keeps recursion within the stack.
const MAX_DEPTH: usize = 200;
const NANOS_PER_MICROSECOND: i128 = 1000;

/// Appends the variant of `metadata` and `value` to `out`. `reserve` is called with each length before `out` reaches
/// it.
pub fn push_variant_json(
    (metadata, value): (&[u8], &[u8]),
    out: &mut Vec<u8>,
    reserve: &mut dyn FnMut(usize) -> Result<()>,
) -> FormatResult<()> {
    JsonWriter { names: FieldNames::parse(metadata)?, out, reserve }.push_value(value, 0)
}

struct JsonWriter<'a> {
    names: FieldNames<'a>,
    out: &'a mut Vec<u8>,
    reserve: &'a mut dyn FnMut(usize) -> Result<()>,
}

impl JsonWriter<'_> {
    fn push_scalar(&mut self, value: &Value<'_>) -> FormatResult<()> {
        (self.reserve)(self.out.len() + json_len_bound(value))?;
        push_json(value, self.out);
        Ok(())
    }

    fn push_value(&mut self, mut encoded: &[u8], depth: usize) -> FormatResult<()> {
        let container = match Encoded::take(&mut encoded)? {
            Encoded::Primitive(id, bytes) => return self.push_scalar(&decode_primitive(id, bytes)?),
            Encoded::Container(container) => container,
        };
        if depth == MAX_DEPTH {
            return Err(FormatError::Unsupported("a variant nested over 200 deep"));
        }
        (self.reserve)(self.out.len())?;
        let [open, close] = if container.field_ids.is_some() { *b"{}" } else { *b"[]" };
        self.out.push(open);
        for index in 0..container.count {
            if index > 0 {
                self.out.push(b',');
            }
            if let Some(field_ids) = container.field_ids {
                self.push_scalar(&Value::text(self.names.get(field_ids.get(index)?)?.as_bytes()))?;
                self.out.push(b':');
            }
            self.push_value(container.get_value(index)?, depth + 1)?;
        }
        self.out.push(close);
        Ok(())
    }
}

/// Returns the value of the primitive type `id`, whose `bytes` have the type's width.
fn decode_primitive(id: u8, bytes: &[u8]) -> FormatResult<Value<'_>> {
    let decode_signed = |bytes: &[u8]| {
        let sign = if bytes.last().is_some_and(|byte| *byte >= 0x80) { -1 } else { 0 };
        bytes.iter().rev().fold(sign, |number: i128, byte| number << 8 | i128::from(*byte))
    };
    Ok(match id {
        NULL => Value::Null,
        TRUE | FALSE => Value::Bool(id == TRUE),
        INT8 | INT16 | INT32 | INT64 => Value::Int(decode_signed(bytes) as i64),
        FLOAT => Value::Float32(f32::from_le_bytes(read_array(bytes))),
        DOUBLE => Value::Float(f64::from_le_bytes(read_array(bytes))),
        DECIMAL4 | DECIMAL8 | DECIMAL16 if i32::from(bytes[0]) > MAX_DIGITS => return Err(MALFORMED),
        DECIMAL4 | DECIMAL8 | DECIMAL16 => Value::Decimal { units: decode_signed(&bytes[1..]), scale: bytes[0] },
        DATE => Value::Date(decode_signed(bytes) as i32),
        TIME_MICROS => match decode_signed(bytes) * NANOS_PER_MICROSECOND {
            nanos @ 0..=NANOS_PER_DAY => Value::Time(nanos as i64),
            _ => return Err(MALFORMED),
        },
        ZONED_MICROS | UNZONED_MICROS => {
            Value::Timestamp { nanos: decode_signed(bytes) * NANOS_PER_MICROSECOND, zoned: id == ZONED_MICROS }
        }
        ZONED_NANOS | UNZONED_NANOS => Value::Timestamp { nanos: decode_signed(bytes), zoned: id == ZONED_NANOS },
        BINARY => Value::Binary(bytes),
        STRING => Value::text(str::from_utf8(bytes).map_err(|_| MALFORMED)?.as_bytes()),
        UUID => Value::Text(uuid::Uuid::from_bytes(read_array(bytes)).to_string().into_bytes().into()),
        _ => return Err(UNKNOWN_TYPE),
    })
}
