//! The Thrift compact protocol, in which Parquet stores its footer and page headers.
//!
//! The parquet crate allocates a page before it reports its size, and holds a whole footer as objects of several times
//! its size. Decoding and encoding these structures here keeps both within the memory budget.

use crate::error::{FormatError, FormatResult};

/// Ends a struct.
pub const STOP: u8 = 0;
/// The element type of a list of booleans.
pub const BOOL: u8 = TRUE;
const TRUE: u8 = 1;
const FALSE: u8 = 2;
const BYTE: u8 = 3;
const I16: u8 = 4;
pub const I32: u8 = 5;
pub const I64: u8 = 6;
const DOUBLE: u8 = 7;
pub const BINARY: u8 = 8;
pub const LIST: u8 = 9;
const SET: u8 = 10;
const MAP: u8 = 11;
pub const STRUCT: u8 = 12;
const UUID: u8 = 13;
const MAX_DEPTH: usize = 32;

/// The cause of the error for a read past the end of the input.
pub const TRUNCATED: &str = "a header or run of values is truncated";
const MALFORMED: FormatError = FormatError::Corrupt("a header is malformed");

/// Decodes values from `bytes`, starting at `position`.
pub struct Decoder<'a> {
    bytes: &'a [u8],
    pub position: usize,
    /// The Thrift type of the field being visited, which for a boolean is also its value.
    field_type: u8,
}

impl<'a> Decoder<'a> {
    pub fn new(bytes: &'a [u8], position: usize) -> Self {
        Self { bytes, position, field_type: STRUCT }
    }

    pub fn read_bytes(&mut self, len: usize) -> FormatResult<&'a [u8]> {
        let taken =
            self.bytes.get(self.position..).and_then(|rest| rest.get(..len)).ok_or(FormatError::Corrupt(TRUNCATED))?;
        self.position += len;
        Ok(taken)
    }

    pub fn read_varint(&mut self) -> FormatResult<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.read_bytes(1)?[0];
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(MALFORMED)
    }

    pub fn read_i64(&mut self) -> FormatResult<i64> {
        self.read_varint().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// Reads a non-negative 32-bit size or count.
    pub fn read_size(&mut self) -> FormatResult<usize> {
        i32::try_from(self.read_i64()?).ok().and_then(|size| size.try_into().ok()).ok_or(MALFORMED)
    }

    /// Reads a non-negative 64-bit offset, size or count.
    pub fn read_offset(&mut self) -> FormatResult<u64> {
        self.read_i64()?.try_into().map_err(|_| MALFORMED)
    }

    pub fn is_true(&self) -> bool {
        self.field_type == TRUE
    }

    pub fn is_integer(&self) -> bool {
        matches!(self.field_type, I32 | I64)
    }

    pub fn read_binary(&mut self) -> FormatResult<&'a [u8]> {
        let len = self.read_varint()?;
        self.read_bytes(len as usize)
    }

    /// Calls `visit` with the id of each field of a struct. A field that `visit` does not read is skipped.
    pub fn visit_fields(&mut self, visit: impl FnMut(&mut Self, i64) -> FormatResult<()>) -> FormatResult<()> {
        self.visit_fields_at(0, visit)
    }

    fn visit_fields_at(
        &mut self,
        depth: usize,
        mut visit: impl FnMut(&mut Self, i64) -> FormatResult<()>,
    ) -> FormatResult<()> {
        let mut id = 0_i64;
        loop {
            let header = self.read_bytes(1)?[0];
            if header == 0 {
                return Ok(());
            }
            id = if header >> 4 == 0 { self.read_i64()? } else { id.wrapping_add((header >> 4).into()) };
            let (start, thrift_type) = (self.position, header & 15);
            self.field_type = thrift_type;
            visit(self, id)?;
            if self.position == start && !matches!(thrift_type, TRUE | FALSE) {
                self.skip_value(thrift_type, depth + 1)?;
            }
        }
    }

    /// Calls `visit` with the index of each element of a list. An element that `visit` does not read is skipped.
    pub fn visit_list(&mut self, visit: impl FnMut(&mut Self, usize) -> FormatResult<()>) -> FormatResult<()> {
        self.visit_list_at(0, visit)
    }

    fn visit_list_at(
        &mut self,
        depth: usize,
        mut visit: impl FnMut(&mut Self, usize) -> FormatResult<()>,
    ) -> FormatResult<()> {
        let header = self.read_bytes(1)?[0];
        let count = if header >> 4 == 15 { self.read_varint()? as usize } else { usize::from(header >> 4) };
        (0..count).try_for_each(|index| {
            let start = self.position;
            visit(self, index)?;
            if self.position == start { self.skip_value(header & 15, depth + 1) } else { Ok(()) }
        })
    }

    fn skip_value(&mut self, thrift_type: u8, depth: usize) -> FormatResult<()> {
        match thrift_type {
            _ if depth > MAX_DEPTH => Err(MALFORMED),
            TRUE | FALSE | BYTE => self.read_bytes(1).map(drop),
            I16 | I32 | I64 => self.read_varint().map(drop),
            DOUBLE => self.read_bytes(8).map(drop),
            UUID => self.read_bytes(16).map(drop),
            BINARY => self.read_binary().map(drop),
            LIST | SET => self.visit_list_at(depth, |_, _| Ok(())),
            STRUCT => self.visit_fields_at(depth, |_, _| Ok(())),
            MAP => {
                let count = self.read_varint()?;
                let thrift_types = if count > 0 { self.read_bytes(1)?[0] } else { 0 };
                (0..count)
                    .flat_map(|_| [thrift_types >> 4, thrift_types & 15])
                    .try_for_each(|thrift_type| self.skip_value(thrift_type, depth + 1))
            }
            _ => Err(MALFORMED),
        }
    }
}

pub fn push_varint(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Appends a non-negative integer in the zigzag encoding.
pub fn push_int(number: u64, out: &mut Vec<u8>) {
    push_varint(number << 1, out);
}

/// Appends an element of a list of booleans.
pub fn push_bool(is_true: bool, out: &mut Vec<u8>) {
    out.push(if is_true { TRUE } else { FALSE });
}

pub fn push_binary(bytes: &[u8], out: &mut Vec<u8>) {
    push_varint(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

/// Appends the fields of one struct. Their ids must ascend, in steps of at most 15.
pub struct StructEncoder<'a> {
    out: &'a mut Vec<u8>,
    last_id: i64,
}

impl<'a> StructEncoder<'a> {
    /// Continues a struct whose field `last_id` has been written.
    pub fn resume(last_id: i64, out: &'a mut Vec<u8>) -> Self {
        Self { out, last_id }
    }

    /// Appends a complete struct, whose fields `fill` writes.
    pub fn write_struct(out: &mut Vec<u8>, fill: impl FnOnce(&mut StructEncoder<'_>)) {
        fill(&mut StructEncoder::resume(0, out));
        out.push(STOP);
    }

    /// Appends a field header. The caller appends the value.
    pub fn begin_field(&mut self, id: i64, thrift_type: u8) -> &mut Vec<u8> {
        self.out.push(((id - std::mem::replace(&mut self.last_id, id)) as u8) << 4 | thrift_type);
        self.out
    }

    pub fn write_i32(&mut self, id: i64, number: usize) {
        push_int(number as u64, self.begin_field(id, I32));
    }

    pub fn write_bool(&mut self, id: i64, is_true: bool) {
        self.begin_field(id, if is_true { TRUE } else { FALSE });
    }

    pub fn write_i64(&mut self, id: i64, number: u64) {
        push_int(number, self.begin_field(id, I64));
    }

    pub fn write_binary(&mut self, id: i64, bytes: &[u8]) {
        push_binary(bytes, self.begin_field(id, BINARY));
    }

    pub fn write_nested(&mut self, id: i64, fill: impl FnOnce(&mut StructEncoder<'_>)) {
        Self::write_struct(self.begin_field(id, STRUCT), fill);
    }

    /// Appends a list header. The caller appends `count` elements of `thrift_type`.
    pub fn begin_list(&mut self, id: i64, thrift_type: u8, count: usize) -> &mut Vec<u8> {
        let out = self.begin_field(id, LIST);
        out.push((count.min(15) as u8) << 4 | thrift_type);
        if count >= 15 {
            push_varint(count as u64, out);
        }
        out
    }
}
