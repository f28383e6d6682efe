//! Encodes the bounds of a range or as-of join for a whole batch of text, where they are short numbers.

use spilljoin_planner::PayloadField;
use spilljoin_types::{Encoding, RowBatch};

const WORD_BYTES: usize = size_of::<u64>();

/// The trailing payload fields of each selected row, with their length prefixes. They have the same size in all rows.
#[derive(Default)]
pub(super) struct BoundVector {
    bytes: Vec<u8>,
    row_bytes: usize,
}

impl BoundVector {
    /// Encodes `fields`, which must be bounds. Returns false if one needs the general path for some row.
    #[inline(never)]
    pub fn try_encode(&mut self, fields: &[PayloadField], batch: &RowBatch<'_>, selection: &[u32]) -> bool {
        let get_len = |field: &PayloadField| {
            WORD_BYTES * if matches!(field, PayloadField::Bound { has_row_id: true, .. }) { 2 } else { 1 }
        };
        if fields.is_empty() || batch.encoding == Encoding::Binary || !batch.null_words.is_empty() {
            return false;
        }
        self.row_bytes = fields.iter().map(|field| 1 + get_len(field)).sum();
        self.bytes.resize(selection.len() * self.row_bytes, 0);
        let mut offset = 0;
        fields.iter().all(|field| {
            let PayloadField::Bound { bound, has_row_id } = field else { return false };
            let Some(index) = bound.as_number_column().and_then(|column| batch.field_indexes[column]) else {
                return false;
            };
            let (get_range, len) = (batch.create_span_lookup(index as usize, index as usize), get_len(field));
            let slots = self.bytes.chunks_exact_mut(self.row_bytes).map(|row| &mut row[offset..=offset + len]);
            let is_encoded = selection.iter().zip(slots).all(|(row, slot)| {
                let range = get_range(*row as usize);
                let Some(prefix) = bound.try_encode_number(&batch.bytes[range.start..], range.len()) else {
                    return false;
                };
                slot[0] = len as u8;
                slot[1..][..WORD_BYTES].copy_from_slice(&prefix.to_be_bytes());
                if *has_row_id {
                    slot[1 + WORD_BYTES..][..WORD_BYTES]
                        .copy_from_slice(&batch.get_row_id(*row as usize).0.to_be_bytes());
                }
                true
            });
            offset += 1 + len;
            is_encoded
        })
    }

    /// Returns the fields of the row at `position` in the selection.
    #[inline(always)]
    pub fn get_fields(&self, position: usize) -> &[u8] {
        &self.bytes[position * self.row_bytes..][..self.row_bytes]
    }
}
