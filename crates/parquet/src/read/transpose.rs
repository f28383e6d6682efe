//! Transposes the cells of decoded columns into binary rows.

use spilljoin_types::RowBatch;

use super::cells::Span;
use crate::hybrid::PADDING;

/// The buffers of a row batch.
#[derive(Default)]
pub struct RowBuffer {
    /// Longer than `len` while fixed-size blocks are copied into it.
    pub bytes: Vec<u8>,
    pub len: usize,
    pub row_offsets: Vec<u32>,
    pub field_ends: Vec<u32>,
    /// Each row's distance from the start of the batch, if a filter has selected the rows.
    pub line_offsets: Vec<u32>,
}

/// The capacity of one batch. A batch has at least one row.
#[derive(Clone, Copy)]
pub struct BatchLimits {
    pub max_rows: usize,
    pub max_bytes: usize,
}

impl RowBuffer {
    pub fn clear(&mut self) {
        self.len = 0;
        self.row_offsets.clear();
        self.line_offsets.clear();
    }

    /// Returns `template` with these rows, which have `field_count` fields.
    pub fn as_batch<'a>(&'a self, field_count: usize, template: &RowBatch<'a>) -> RowBatch<'a> {
        RowBatch {
            bytes: &self.bytes[..self.len],
            row_offsets: &self.row_offsets,
            field_ends: &self.field_ends[..self.row_offsets.len() * field_count],
            field_count,
            line_offsets: &self.line_offsets,
            ..*template
        }
    }

    pub fn has_capacity(&self, limits: BatchLimits) -> bool {
        self.row_offsets.len() < limits.max_rows && self.len < limits.max_bytes
    }

    /// Copies up to `count` rows of cells, and returns how many. Stops at a value in stored form or that does not fit,
    /// and once the batch has `limit` bytes.
    #[inline(never)]
    pub fn gather(&mut self, sources: &[(&[u8], &[Span])], count: usize, limit: usize) -> usize {
        let (first, width, out) = (self.row_offsets.len(), sources.len(), &mut self.bytes[..]);
        self.field_ends.resize(self.field_ends.len().max((first + count) * width), 0);
        let mut offset = self.len;
        for (row, ends) in self.field_ends[first * width..].chunks_exact_mut(width).take(count).enumerate() {
            for ((bytes, spans), end) in sources.iter().zip(ends) {
                let (from, len) = (spans[row].start as usize, spans[row].len as usize);
                if offset + len + PADDING > out.len() {
                    return row;
                }
                // A fixed-size copy is faster than an exact one, and the next cell overwrites the excess.
                match len {
                    0..=16 => out[offset..offset + 16].copy_from_slice(&bytes[from..from + 16]),
                    _ => copy_blocks(&bytes[from..from + len + PADDING], &mut out[offset..offset + len + PADDING]),
                }
                offset += len;
                *end = offset as u32;
            }
            self.row_offsets.push(self.len as u32);
            self.len = offset;
            if offset >= limit {
                return row + 1;
            }
        }
        count
    }
}

#[inline(always)]
fn copy_blocks(from: &[u8], to: &mut [u8]) {
    match (from.first_chunk::<48>(), to.first_chunk_mut::<48>()) {
        (Some(block), Some(target)) if from.len() <= 48 + PADDING => *target = *block,
        _ => to.copy_from_slice(from),
    }
}
