//! Appends a vector to the chunk of a flat column: as dictionary codes, with a typed loop, or a value at a time.

use std::ops::Range;

use spilljoin_common::{Result, dispatch_simd};
use spilljoin_types::{ByteSpan, ColumnVector};

use super::code_map::MAX_MAPPED_VALUES;
use super::column_chunk::{ColumnChunkBuilder, EncodeBuffers};
use super::dictionary::NO_CODE;
use super::plain::{create_conversion_error, push_plain};
use super::plain_vector::{Selection, get_max_plain_bytes, try_push_typed};

/// Scratch buffers, with at most one item for each row of a batch.
#[derive(Default)]
pub struct VectorBuffers {
    non_null_indexes: Vec<u32>,
    unmapped_indexes: Vec<u32>,
    spans: Vec<ByteSpan>,
}

/// A vector and the chunk to which it is appended.
pub struct VectorWriter<'a> {
    pub vector: &'a ColumnVector<'a>,
    pub column_name: &'a str,
    pub chunk: &'a mut ColumnChunkBuilder,
    pub scratch: &'a mut EncodeBuffers,
}

impl VectorWriter<'_> {
    /// Appends the vector's `rows` after the `chunk_rows` rows of the chunk, and closes the pages that they fill.
    pub fn push_rows(
        &mut self,
        mut rows: Range<usize>,
        mut chunk_rows: usize,
        buffers: &mut VectorBuffers,
    ) -> Result<()> {
        let ColumnVector { values, indexes, max_value_bytes, .. } = *self.vector;
        let value_bytes = get_max_plain_bytes(&self.chunk.primitive, &values, max_value_bytes);
        let VectorBuffers { non_null_indexes, unmapped_indexes, spans } = buffers;
        while !rows.is_empty() {
            // A part fits the capacity of the open page.
            let free_bytes = self.scratch.get_page_capacity().saturating_sub(self.chunk.plain.len());
            let part_len = (free_bytes / value_bytes).min(self.scratch.page_bytes / 4).clamp(1, rows.len());
            let part = rows.start..rows.start + part_len;
            if let Some(indexes) = indexes {
                let (indexes, value_count) = (&indexes[part], values.count() as u32);
                let non_null = filter_indexes(indexes, indexes, |index| index < value_count, non_null_indexes);
                if non_null.len() < part_len {
                    self.chunk.push_levels(chunk_rows, indexes.iter().map(|index| u16::from(*index < value_count)));
                }
                if self.try_select_code_map(chunk_rows) && self.try_push_codes(non_null, unmapped_indexes, spans)? {
                    self.chunk.coded_entry_count += part_len;
                } else {
                    self.push_plain_values(&Selection::Indexes(non_null), spans)?;
                }
            } else {
                self.push_plain_values(&Selection::Range(part), spans)?;
            }
            (rows.start, chunk_rows) = (rows.start + part_len, chunk_rows + part_len);
            self.chunk.close_full_page(chunk_rows, self.scratch)?;
        }
        Ok(())
    }

    fn push_plain_values(&mut self, selection: &Selection<'_>, spans: &mut Vec<ByteSpan>) -> Result<()> {
        let (ColumnChunkBuilder { primitive, plain, .. }, values) = (&mut *self.chunk, &self.vector.values);
        if !try_push_typed(primitive, values, selection, spans, plain) {
            for position in 0..selection.len() {
                let value = values.get_value(selection.get_index(position));
                push_plain(primitive, &value, plain)
                    .ok_or_else(|| create_conversion_error(self.column_name, &value))?;
            }
        }
        Ok(())
    }

    /// Prepares the chunk, which has `chunk_rows` rows, for codes of the vector's dictionary. Returns false if it cannot
    /// take them.
    fn try_select_code_map(&mut self, chunk_rows: usize) -> bool {
        let (chunk, value_count) = (&mut *self.chunk, self.vector.values.count());
        let Some(id) = self.vector.dictionary_id.filter(|_| value_count <= MAX_MAPPED_VALUES) else { return false };
        if let Some(staged) = &mut chunk.staged {
            staged.dictionary_entry_count = staged.dictionary_entry_count.max(value_count);
            return false;
        }
        chunk.dictionary.expect_entries(value_count);
        chunk.try_encode_plain(chunk_rows - chunk.first_row, self.scratch)
            && chunk.code_map.try_select(id, value_count, &mut self.scratch.budget)
    }

    /// Appends the codes of the values at `indexes`. Returns false if the chunk's dictionary falls back instead.
    fn try_push_codes(&mut self, indexes: &[u32], unmapped: &mut Vec<u32>, spans: &mut Vec<ByteSpan>) -> Result<bool> {
        let ColumnChunkBuilder { codes, code_map, dictionary, .. } = &mut *self.chunk;
        let start = codes.len();
        codes.resize(start + indexes.len(), 0);
        if code_map.map_indexes(indexes, &mut codes[start..]) {
            dictionary.count_values(indexes.len());
            return Ok(true);
        }
        let unmapped = filter_indexes(indexes, &codes[start..], |code| code == NO_CODE, unmapped);
        dictionary.count_values(indexes.len() - unmapped.len());
        self.push_plain_values(&Selection::Indexes(unmapped), spans)?;
        let ColumnChunkBuilder { codes, code_map, dictionary, plain, primitive, .. } = &mut *self.chunk;
        let new_codes = &mut codes[start..start + unmapped.len()];
        let is_encoded = dictionary.encode(plain, primitive.width, &mut self.scratch.budget, new_codes);
        plain.clear();
        if is_encoded {
            code_map.insert_codes(unmapped, new_codes);
            code_map.map_indexes(indexes, &mut codes[start..]);
        } else {
            codes.truncate(start);
        }
        Ok(is_encoded)
    }
}

/// Returns the `indexes` whose item of `keys` passes `predicate`, in `buffer` unless that is all of them.
fn filter_indexes<'a, K: Copy>(
    indexes: &'a [u32],
    keys: &[K],
    predicate: impl Fn(K) -> bool,
    buffer: &'a mut Vec<u32>,
) -> &'a [u32] {
    const BLOCK_LEN: usize = u64::BITS as usize;
    dispatch_simd(
        #[inline(always)]
        move || {
            if keys.iter().map(|key| u32::from(predicate(*key))).sum::<u32>() as usize == indexes.len() {
                return indexes;
            }
            buffer.resize(buffer.len().max(indexes.len()), 0);
            let mut len = 0;
            // With a bit mask, neither a branch nor the address of a store depends on a single row.
            for (block, keys) in indexes.chunks(BLOCK_LEN).zip(keys.chunks(BLOCK_LEN)) {
                let bits = keys.iter().enumerate().map(|(bit, key)| u64::from(predicate(*key)) << bit);
                let mut mask = bits.fold(0, |mask, bit| mask | bit);
                let count = mask.count_ones() as usize;
                for index in &mut buffer[len..len + count] {
                    *index = block[mask.trailing_zeros() as usize];
                    mask &= mask - 1;
                }
                len += count;
            }
            &buffer[..len]
        },
    )
}
