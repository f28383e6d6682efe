//! Parquet's `VARIANT`: a semi-structured value in a binary encoding, parts of which a writer may shred into typed columns.
//!
//! Each file has its own shredding, so the reader reverses it (`unshred`). Every variant column then has one type, a
//! struct of `metadata` and `value`, and is shown as the JSON that it encodes (`json`).

mod json;
mod unshred;

pub use json::push_variant_json;
pub use unshred::unshred_variant;

use crate::error::{FormatError, FormatResult};

/// The names of the members of a variant's struct.
pub const METADATA: &str = "metadata";
pub const VALUE: &str = "value";
const TYPED_VALUE: &str = "typed_value";

const MALFORMED: FormatError = FormatError::Corrupt("a variant is malformed");
const UNKNOWN_TYPE: FormatError = FormatError::Unsupported("a variant of an unknown type");
const METADATA_VERSION: u8 = 1;

/// The basic type, in the low two bits of a value's first byte. The other bits depend on it.
const PRIMITIVE: u8 = 0;
const SHORT_STRING: u8 = 1;
const OBJECT: u8 = 2;
const ARRAY: u8 = 3;

/// The ids of the primitive types.
mod primitive {
    pub const NULL: u8 = 0;
    pub const TRUE: u8 = 1;
    pub const FALSE: u8 = 2;
    pub const INT8: u8 = 3;
    pub const INT16: u8 = 4;
    pub const INT32: u8 = 5;
    pub const INT64: u8 = 6;
    pub const DOUBLE: u8 = 7;
    pub const DECIMAL4: u8 = 8;
    pub const DECIMAL8: u8 = 9;
    pub const DECIMAL16: u8 = 10;
    pub const DATE: u8 = 11;
    pub const ZONED_MICROS: u8 = 12;
    pub const UNZONED_MICROS: u8 = 13;
    pub const FLOAT: u8 = 14;
    pub const BINARY: u8 = 15;
    pub const STRING: u8 = 16;
    pub const TIME_MICROS: u8 = 17;
    pub const ZONED_NANOS: u8 = 18;
    pub const UNZONED_NANOS: u8 = 19;
    pub const UUID: u8 = 20;

    /// Returns the bytes that follow the first byte of a value of type `id`; `None` if they are not fixed.
    pub fn get_width(id: u8) -> Option<usize> {
        Some(match id {
            NULL | TRUE | FALSE => 0,
            INT8 => 1,
            INT16 => 2,
            INT32 | DATE | FLOAT => 4,
            INT64 | DOUBLE | TIME_MICROS | ZONED_MICROS | UNZONED_MICROS | ZONED_NANOS | UNZONED_NANOS => 8,
            DECIMAL4 => 1 + 4,
            DECIMAL8 => 1 + 8,
            DECIMAL16 => 1 + 16,
            UUID => 16,
            _ => return None,
        })
    }
}

fn take_bytes<'a>(bytes: &mut &'a [u8], count: usize) -> FormatResult<&'a [u8]> {
    bytes.split_off(..count).ok_or(MALFORMED)
}

/// Little-endian unsigned integers of `width` bytes each.
#[derive(Clone, Copy)]
struct Integers<'a> {
    bytes: &'a [u8],
    width: usize,
}

impl<'a> Integers<'a> {
    fn take(bytes: &mut &'a [u8], count: usize, width: usize) -> FormatResult<Self> {
        Ok(Self { bytes: take_bytes(bytes, count * width)?, width })
    }

    fn get(self, index: usize) -> FormatResult<usize> {
        let bytes = self.bytes.get(index * self.width..(index + 1) * self.width).ok_or(MALFORMED)?;
        Ok(bytes.iter().rev().fold(0, |number, byte| number << 8 | usize::from(*byte)))
    }
}

/// A variant's dictionary of field names.
struct FieldNames<'a> {
    count: usize,
    offsets: Integers<'a>,
    text: &'a [u8],
}

impl<'a> FieldNames<'a> {
    fn parse(mut metadata: &'a [u8]) -> FormatResult<Self> {
        let header = take_bytes(&mut metadata, 1)?[0];
        if header & 0x0f != METADATA_VERSION {
            return Err(FormatError::Unsupported("an unknown version of the variant encoding"));
        }
        let width = usize::from(header >> 6) + 1;
        let count = Integers::take(&mut metadata, 1, width)?.get(0)?;
        // Some writers give an empty dictionary no offset.
        let offsets = Integers::take(&mut metadata, count + usize::from(count > 0), width)?;
        Ok(Self { count, offsets, text: metadata })
    }

    fn get(&self, id: usize) -> FormatResult<&'a str> {
        let name = self.text.get(self.offsets.get(id)?..self.offsets.get(id + 1)?).ok_or(MALFORMED)?;
        str::from_utf8(name).map_err(|_| MALFORMED)
    }
}

/// One level of an encoded value.
enum Encoded<'a> {
    /// The type's id, and the bytes of the value.
    Primitive(u8, &'a [u8]),
    Container(Container<'a>),
}

/// An object or an array.
struct Container<'a> {
    count: usize,
    /// For an object, the id of each field's name.
    field_ids: Option<Integers<'a>>,
    offsets: Integers<'a>,
    values: &'a [u8],
}

impl<'a> Encoded<'a> {
    /// Parses one value, and advances `bytes` past it.
    fn take(bytes: &mut &'a [u8]) -> FormatResult<Self> {
        let first_byte = take_bytes(bytes, 1)?[0];
        let (basic_type, header) = (first_byte & 3, first_byte >> 2);
        let (id, length) = match (basic_type, header) {
            (SHORT_STRING, length) => (primitive::STRING, length.into()),
            (PRIMITIVE, id @ (primitive::BINARY | primitive::STRING)) => (id, Integers::take(bytes, 1, 4)?.get(0)?),
            (PRIMITIVE, id) => (id, primitive::get_width(id).ok_or(UNKNOWN_TYPE)?),
            _ => {
                let is_object = basic_type == OBJECT;
                let is_large = header >> if is_object { 4 } else { 2 } & 1 == 1;
                let count = Integers::take(bytes, 1, if is_large { 4 } else { 1 })?.get(0)?;
                let id_width = usize::from(header >> 2 & 3) + 1;
                let field_ids = if is_object { Some(Integers::take(bytes, count, id_width)?) } else { None };
                let offsets = Integers::take(bytes, count + 1, usize::from(header & 3) + 1)?;
                let values = take_bytes(bytes, offsets.get(count)?)?;
                return Ok(Self::Container(Container { count, field_ids, offsets, values }));
            }
        };
        Ok(Self::Primitive(id, take_bytes(bytes, length)?))
    }
}

impl<'a> Container<'a> {
    /// Returns the encoding of the value at `index`. An object's values may be stored in any order.
    fn get_value(&self, index: usize) -> FormatResult<&'a [u8]> {
        let start = self.values.get(self.offsets.get(index)?..).ok_or(MALFORMED)?;
        let mut rest = start;
        Encoded::take(&mut rest)?;
        Ok(&start[..start.len() - rest.len()])
    }
}
