//! Repairs the schema of files from early parquet-cpp, which marked a column of nulls with a converted type that the
//! format never defined and the parquet crate rejects.

use crate::error::FormatResult;
use crate::field_ids::{file_metadata, schema_element};
use crate::thrift::{Decoder, STRUCT};

const LEGACY_NULL_CONVERTED_TYPE: i64 = 24;
/// A field header has the type in its low four bits, and the distance from the previous field id in the others.
const FIELD_DELTA_MASK: u8 = 0xf0;
/// The logical type field, with an explicit id, holding the union's member 11: `UNKNOWN`, an empty struct.
const UNKNOWN_LOGICAL_TYPE: [u8; 5] = [STRUCT, 2 * schema_element::LOGICAL_TYPE as u8, 11 << 4 | STRUCT, 0, 0];

/// Returns `footer`, a struct that ends with the schema, with the logical type `UNKNOWN` replacing that converted type.
pub fn repair_null_types(footer: &[u8]) -> FormatResult<Vec<u8>> {
    let (mut repaired, mut copied_bytes) = (Vec::with_capacity(footer.len()), 0);
    let mut repair_element = |decoder: &mut Decoder<'_>, _| {
        let (mut mark, mut has_logical_type) = (None, false);
        decoder.visit_fields(|decoder, id| {
            let header_offset = decoder.position - 1;
            let has_short_header = footer[header_offset] & FIELD_DELTA_MASK != 0;
            if id == schema_element::CONVERTED_TYPE
                && has_short_header
                && decoder.read_i64()? == LEGACY_NULL_CONVERTED_TYPE
            {
                mark = Some(header_offset..decoder.position);
            }
            has_logical_type |= id == schema_element::LOGICAL_TYPE;
            Ok(())
        })?;
        let Some(mark) = mark else { return Ok(()) };
        repaired.extend_from_slice(&footer[copied_bytes..mark.start]);
        let (next_header, stop_offset) = (repaired.len(), decoder.position - 1);
        repaired.extend_from_slice(&footer[mark.end..stop_offset]);
        if let Some(header) = repaired.get_mut(next_header).filter(|header| **header & FIELD_DELTA_MASK != 0) {
            *header = header.wrapping_add(footer[mark.start] & FIELD_DELTA_MASK);
        }
        if !has_logical_type {
            repaired.extend_from_slice(&UNKNOWN_LOGICAL_TYPE);
        }
        copied_bytes = stop_offset;
        Ok(())
    };
    Decoder::new(footer, 0).visit_fields(|decoder, id| match id {
        file_metadata::SCHEMA => decoder.visit_list(&mut repair_element),
        _ => Ok(()),
    })?;
    repaired.extend_from_slice(&footer[copied_bytes..]);
    Ok(repaired)
}
