//! Encodes a shredded variant as one binary value again.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use spilljoin_types::{BinaryRow, DeclaredType, TimeUnit, Value, split_length_prefixed};

use super::{ARRAY, Encoded, FieldNames, MALFORMED, METADATA, OBJECT, TYPED_VALUE, UNKNOWN_TYPE, VALUE, primitive};
use crate::error::FormatResult;
use crate::native::{END, NULL, PRESENT};
use crate::primitive_type::{PrimitiveType, ValueType};
use crate::read::file_schema::{LeafType, Node, Structure};

const ENCODED_NULL: &[u8] = &[primitive::NULL << 2];

/// An encoded value; `None` for a field that its object lacks.
type Encoding<'a> = Option<Cow<'a, [u8]>>;

/// Returns the metadata and the encoded value of the variant `node`, from the `native` form of its struct as stored.
pub fn unshred_variant<'a>(
    node: &Node,
    leaves: &[LeafType],
    native: &'a [u8],
) -> FormatResult<(&'a [u8], Cow<'a, [u8]>)> {
    let members = split_members(node, native)?;
    let metadata = get_binary(&members, METADATA).ok_or(MALFORMED)?;
    let mut unshredder = Unshredder { leaves, names: FieldNames::parse(metadata)?, ids_by_name: HashMap::new() };
    Ok((metadata, unshredder.encode_members(&members)?.unwrap_or(ENCODED_NULL.into())))
}

/// The members of a struct that are not null, each with its native form.
type Members<'n, 'a> = Vec<(&'n Node, &'a [u8])>;

/// Returns the native form of one value of `node`, and advances `native` past it.
fn take_value<'a>(node: &Node, native: &mut &'a [u8]) -> FormatResult<&'a [u8]> {
    let start = *native;
    if *native.split_off_first().ok_or(MALFORMED)? == PRESENT {
        match &node.structure {
            Structure::Leaf => {
                let mut cells = BinaryRow(native);
                cells.next();
                *native = cells.0;
            }
            Structure::List(_, element) => take_elements(element, native).map(drop)?,
            _ => take_members(node, native).map(drop)?,
        }
    }
    Ok(&start[..start.len() - native.len()])
}

fn take_elements<'a>(element: &Node, native: &mut &'a [u8]) -> FormatResult<Vec<&'a [u8]>> {
    let mut elements = Vec::new();
    while native.first() != Some(&END) {
        elements.push(take_value(element, native)?);
    }
    native.split_off_first();
    Ok(elements)
}

fn take_members<'n, 'a>(node: &'n Node, native: &mut &'a [u8]) -> FormatResult<Members<'n, 'a>> {
    let Structure::Struct(fields) = &node.structure else { return Err(UNKNOWN_TYPE) };
    let mut members = Vec::new();
    for (_, member) in fields {
        // A variant inside a variant has no valid shredding, and its native form is not that of its fields.
        if member.is_variant || native.split_off_first() != Some(&PRESENT) {
            return Err(MALFORMED);
        }
        (_, *native) = split_length_prefixed(native);
        members.extend(Some((member, take_value(member, native)?)).filter(|(_, value)| *value != [NULL]));
    }
    native.split_off_first();
    Ok(members)
}

/// Returns the members of the struct `node` whose native form is `native`; none if it is null.
fn split_members<'n, 'a>(node: &'n Node, native: &'a [u8]) -> FormatResult<Members<'n, 'a>> {
    if native == [NULL] { Ok(Vec::new()) } else { take_members(node, &mut &native[1..]) }
}

fn get_binary<'a>(members: &Members<'_, 'a>, name: &str) -> Option<&'a [u8]> {
    let (_, native) = members.iter().find(|(node, _)| node.field.is_primitive() && node.field.name() == name)?;
    match BinaryRow(&native[1..]).next()? {
        Value::Binary(bytes) => Some(bytes),
        _ => None,
    }
}

struct Unshredder<'a, 'l> {
    leaves: &'l [LeafType],
    names: FieldNames<'a>,
    /// Filled at the first shredded field.
    ids_by_name: HashMap<&'a str, usize>,
}

impl<'a> Unshredder<'a, '_> {
    /// Encodes the value that the `value` and `typed_value` among `members` hold together.
    fn encode_members(&mut self, members: &Members<'_, 'a>) -> FormatResult<Encoding<'a>> {
        let residual = get_binary(members, VALUE);
        let Some(&(node, native)) = members.iter().find(|(node, _)| node.field.name() == TYPED_VALUE) else {
            return Ok(residual.map(Cow::Borrowed));
        };
        let encoded = match (&node.structure, residual) {
            (Structure::Struct(_), _) => self.encode_object(&split_members(node, native)?, residual)?,
            (Structure::Leaf, None) => {
                encode_primitive(&self.leaves[node.leaves.start].primitive, &BinaryRow::read_first(&native[1..]))?
            }
            (Structure::List(_, element), None) => {
                let mut values = Vec::new();
                for native in take_elements(element, &mut &native[1..])? {
                    values.push(self.encode_members(&split_members(element, native)?)?.unwrap_or(ENCODED_NULL.into()));
                }
                encode_container(None, &values)
            }
            _ => return Err(MALFORMED),
        };
        Ok(Some(encoded.into()))
    }

    /// Encodes an object of the `shredded` fields and of those in the encoded object `residual`.
    fn encode_object(&mut self, shredded: &Members<'_, 'a>, residual: Option<&'a [u8]>) -> FormatResult<Vec<u8>> {
        // The encoding lists fields in the order of their names.
        let mut fields = BTreeMap::new();
        if let Some(mut residual) = residual {
            let Encoded::Container(object) = Encoded::take(&mut residual)? else { return Err(MALFORMED) };
            let (field_ids, mut value_bytes) = (object.field_ids.ok_or(MALFORMED)?, 0);
            for index in 0..object.count {
                let (id, value) = (field_ids.get(index)?, object.get_value(index)?);
                value_bytes += value.len();
                fields.insert(self.names.get(id)?, (id, Cow::Borrowed(value)));
            }
            // Values that overlap would multiply the size of the result.
            if value_bytes > object.values.len() {
                return Err(MALFORMED);
            }
        }
        for (node, native) in shredded {
            let Some(value) = self.encode_members(&split_members(node, native)?)? else { continue };
            if self.ids_by_name.is_empty() {
                self.ids_by_name =
                    (0..self.names.count).map(|id| Ok((self.names.get(id)?, id))).collect::<FormatResult<_>>()?;
            }
            let (name, id) = self.ids_by_name.get_key_value(node.field.name()).ok_or(MALFORMED)?;
            fields.insert(name, (*id, value));
        }
        let (field_ids, values): (Vec<_>, Vec<_>) = fields.into_values().unzip();
        Ok(encode_container(Some(&field_ids), &values))
    }
}

/// Encodes an object if there are `field_ids`, and else an array.
fn encode_container(field_ids: Option<&[usize]>, values: &[Cow<'_, [u8]>]) -> Vec<u8> {
    let get_width = |max: usize| max.max(1).ilog2() as u8 / 8 + 1;
    let offset_width = get_width(values.iter().map(|value| value.len()).sum());
    let id_width = get_width(field_ids.into_iter().flatten().copied().max().unwrap_or(0));
    let is_large = values.len() > u8::MAX.into();
    let mut out = vec![match field_ids {
        Some(_) => OBJECT | (offset_width - 1) << 2 | (id_width - 1) << 4 | u8::from(is_large) << 6,
        None => ARRAY | (offset_width - 1) << 2 | u8::from(is_large) << 4,
    }];
    let mut push_integer = |number: usize, width: u8| out.extend_from_slice(&number.to_le_bytes()[..width.into()]);
    push_integer(values.len(), if is_large { 4 } else { 1 });
    field_ids.into_iter().flatten().for_each(|id| push_integer(*id, id_width));
    let mut offset = 0;
    for value in values {
        push_integer(offset, offset_width);
        offset += value.len();
    }
    push_integer(offset, offset_width);
    values.iter().for_each(|value| out.extend_from_slice(value));
    out
}

/// Encodes `value`, which was shredded into a leaf of type `primitive`.
fn encode_primitive(primitive: &PrimitiveType, value: &Value<'_>) -> FormatResult<Vec<u8>> {
    use primitive::*;
    // `little_endian` is cut to the width of the type.
    let encode_fixed =
        |id: u8, little_endian: &[u8]| [&[id << 2], &little_endian[..get_width(id).unwrap_or(0)]].concat();
    let encode_string = |id: u8, bytes: &[u8]| [&[id << 2], &(bytes.len() as u32).to_le_bytes()[..], bytes].concat();
    let encode_decimal =
        |id: u8, units: i128, scale: u8| encode_fixed(id, &[&[scale], &units.to_le_bytes()[..]].concat());
    Ok(match (value, primitive.get_declared_type()) {
        (Value::Bool(is_true), _) => encode_fixed(if *is_true { TRUE } else { FALSE }, &[]),
        (Value::Int(number), Some(DeclaredType::Integer { bits, signed: true })) => {
            let id = match bits {
                8 => INT8,
                16 => INT16,
                32 => INT32,
                _ => INT64,
            };
            encode_fixed(id, &number.to_le_bytes())
        }
        (Value::Int(number), _) => encode_fixed(INT64, &number.to_le_bytes()),
        (&Value::Decimal { units, scale }, declared_type) => match declared_type {
            Some(DeclaredType::Decimal { precision: ..=9, .. }) => encode_decimal(DECIMAL4, units, scale),
            Some(DeclaredType::Decimal { precision: ..=18, .. }) => encode_decimal(DECIMAL8, units, scale),
            _ => encode_decimal(DECIMAL16, units, scale),
        },
        (Value::Float32(number), _) => encode_fixed(FLOAT, &number.to_le_bytes()),
        (Value::Float(number), _) => encode_fixed(DOUBLE, &number.to_le_bytes()),
        (Value::Date(days), _) => encode_fixed(DATE, &days.to_le_bytes()),
        (Value::Time(nanos), _) if nanos % 1000 == 0 => encode_fixed(TIME_MICROS, &(nanos / 1000).to_le_bytes()),
        (Value::Timestamp { nanos, zoned }, Some(DeclaredType::Timestamp(unit))) => {
            let (id, ticks) = match unit {
                TimeUnit::Nanosecond => (if *zoned { ZONED_NANOS } else { UNZONED_NANOS }, *nanos),
                _ => (if *zoned { ZONED_MICROS } else { UNZONED_MICROS }, nanos / 1000),
            };
            encode_fixed(id, &i64::try_from(ticks).map_err(|_| MALFORMED)?.to_le_bytes())
        }
        (Value::Text(text), _) if primitive.value_type == ValueType::Uuid => {
            encode_fixed(UUID, uuid::Uuid::try_parse_ascii(text).map_err(|_| MALFORMED)?.as_bytes())
        }
        (Value::Text(text), _) => encode_string(STRING, text),
        (Value::Binary(bytes), _) => encode_string(BINARY, bytes),
        _ => return Err(UNKNOWN_TYPE),
    })
}
