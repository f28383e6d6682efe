//! Column spilling, for a table so wide that one page of every column does not fit in memory.
//!
//! The largest leaf columns of a row group are decoded one at a time into a temporary file, and read back in small
//! uncompressed spill blocks ([`BlockEncoder`]) with this content:
//! ```text
//! content = (length:u32 repetition:u8 definition:u8 cell)...
//! ```
//! An entry that exceeds one block has its header alone in a block, and its cell is the content of the next blocks.

use std::ops::Range;
use std::sync::Arc;

use spilljoin_common::{KIB, Reservation, Result};
use spilljoin_storage::{BLOCK_ARCHIVE_BYTES, BLOCK_HEADER_BYTES, BlockDecoder, BlockEncoder, TempFile};

use super::cells::Span;
use super::page_loader::PAGE_PURPOSE;
use crate::hybrid::PADDING;
use crate::primitive_type::read_array;

const MAX_CONTENT_BYTES: usize = 18 * KIB;
const ENTRY_HEADER_BYTES: usize = 6;
/// Size of a block buffer. A [`SpilledColumn`] fills one, and a [`SpilledColumnWriter`] holds two.
pub const BLOCK_BYTES: usize = BLOCK_HEADER_BYTES + MAX_CONTENT_BYTES + BLOCK_ARCHIVE_BYTES;
const _: () = assert!(MAX_CONTENT_BYTES + PADDING <= BLOCK_BYTES);

/// Appends the entries of one leaf column to a temporary file. A file has one writer at a time.
pub struct SpilledColumnWriter {
    file: Arc<TempFile>,
    start_offset: u64,
    encoder: BlockEncoder,
    content: Vec<u8>,
    frame: Vec<u8>,
    entry_count: usize,
    max_block_entries: usize,
}

impl SpilledColumnWriter {
    pub fn new(file: Arc<TempFile>, max_block_entries: usize) -> Self {
        Self {
            start_offset: file.size(),
            file,
            encoder: BlockEncoder::default(),
            content: Vec::with_capacity(MAX_CONTENT_BYTES),
            frame: Vec::with_capacity(BLOCK_BYTES),
            entry_count: 0,
            max_block_entries,
        }
    }

    /// Appends the entry at `span` of `source`, with its repetition and definition levels.
    #[inline]
    pub fn push_entry(&mut self, source: &[u8], span: Span, (repetition, definition): (u8, u8)) -> Result<()> {
        let cell = &source[span.range()];
        let entry_bytes = ENTRY_HEADER_BYTES + cell.len();
        if self.entry_count == self.max_block_entries || self.content.len() + entry_bytes > MAX_CONTENT_BYTES {
            self.flush_block()?;
        }
        self.content.extend_from_slice(&span.len.to_le_bytes());
        self.content.extend_from_slice(&[repetition, definition]);
        self.entry_count += 1;
        if entry_bytes <= MAX_CONTENT_BYTES {
            self.content.extend_from_slice(cell);
            return Ok(());
        }
        for part in cell.chunks(MAX_CONTENT_BYTES) {
            self.flush_block()?;
            self.content.extend_from_slice(part);
        }
        self.flush_block()
    }

    fn flush_block(&mut self) -> Result<()> {
        if self.content.is_empty() {
            return Ok(());
        }
        self.frame.clear();
        self.encoder.encode(&self.content, None, &mut self.frame)?;
        self.content.clear();
        self.entry_count = 0;
        self.file.append(&self.frame).map(drop)
    }

    /// Returns a reader of the entries, which grows `reservation` for any cell that exceeds a block.
    pub fn finish(mut self, reservation: Reservation) -> Result<SpilledColumn> {
        self.flush_block()?;
        Ok(SpilledColumn { unread: self.start_offset..self.file.size(), file: self.file, reservation })
    }
}

/// Reads back the entries of one spilled leaf column.
pub struct SpilledColumn {
    file: Arc<TempFile>,
    unread: Range<u64>,
    /// Covers the bytes by which the caller's buffer exceeds [`BLOCK_BYTES`].
    reservation: Reservation,
}

impl SpilledColumn {
    /// Reads the next block, if any, into `buffer`. Appends each entry's span in `buffer`, and replaces the levels.
    pub fn read_entries(
        &mut self,
        buffer: &mut Vec<u8>,
        spans: &mut Vec<Span>,
        [repetitions, definitions]: [&mut Vec<u32>; 2],
    ) -> Result<()> {
        if self.unread.is_empty() {
            return Ok(());
        }
        if buffer.len() != BLOCK_BYTES {
            *buffer = Vec::new();
            self.reservation.shrink_to(0);
            *buffer = vec![0; BLOCK_BYTES];
        }
        let content_bytes = self.read_block(buffer)?;
        repetitions.clear();
        definitions.clear();
        let mut offset = 0;
        while offset < content_bytes {
            let [len @ .., repetition, definition] = read_array::<ENTRY_HEADER_BYTES>(&buffer[offset..]);
            let mut span = Span { start: (offset + ENTRY_HEADER_BYTES) as u32, len: u32::from_le_bytes(len) };
            offset = span.range().end;
            if offset > content_bytes {
                self.read_large_cell(span.range().len(), buffer)?;
                span.start = 0;
            }
            spans.push(span);
            repetitions.push(repetition.into());
            definitions.push(definition.into());
        }
        Ok(())
    }

    /// Verifies the next block, leaves its content at the start of `buffer`, and returns the content's length.
    fn read_block(&mut self, buffer: &mut Vec<u8>) -> Result<usize> {
        BlockDecoder::default().read_block(&self.file, &mut self.unread, buffer)
    }

    /// Replaces `buffer` with the padded cell of `cell_bytes` that the next blocks hold. Until then the old buffer is
    /// covered by the memory planned for the writer, which no longer exists.
    #[cold]
    fn read_large_cell(&mut self, cell_bytes: usize, buffer: &mut Vec<u8>) -> Result<()> {
        let padded_bytes = cell_bytes + PADDING;
        self.reservation.grow_to(padded_bytes.saturating_sub(BLOCK_BYTES), PAGE_PURPOSE)?;
        let mut cell = Vec::with_capacity(padded_bytes);
        while cell.len() < cell_bytes {
            let content_bytes = self.read_block(buffer)?;
            cell.extend_from_slice(&buffer[..content_bytes]);
        }
        cell.resize(padded_bytes, 0);
        *buffer = cell;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use spilljoin_common::MIB;
    use spilljoin_storage::RuntimeEnv;

    use super::*;

    #[test]
    fn cells_of_any_size_round_trip_and_release_their_memory() {
        let env = RuntimeEnv::with_memory(16 * MIB);
        let max_inline_bytes = MAX_CONTENT_BYTES - ENTRY_HEADER_BYTES;
        let sizes = [1, 0, 7, max_inline_bytes, max_inline_bytes + 1, 2 * MAX_CONTENT_BYTES, 100_000, 3];
        let source: Vec<u8> = (0..100_000).map(|index| (index % 251) as u8).collect();
        let mut writer = SpilledColumnWriter::new(Arc::new(env.temp_space.create_file().unwrap()), 2);
        for size in sizes {
            writer.push_entry(&source, Span::stored(0, size), (1, 2)).unwrap();
        }
        let mut column = writer.finish(env.memory_pool.reserve(0, PAGE_PURPOSE).unwrap()).unwrap();
        let (mut buffer, mut cells) = (Vec::new(), Vec::new());
        while !column.unread.is_empty() {
            let (mut spans, mut repetitions, mut definitions) = (Vec::new(), Vec::new(), Vec::new());
            column.read_entries(&mut buffer, &mut spans, [&mut repetitions, &mut definitions]).unwrap();
            assert!(spans.len() <= 2 && buffer.len() <= BLOCK_BYTES + column.reservation.bytes());
            assert_eq!((repetitions, definitions), (vec![1; spans.len()], vec![2; spans.len()]));
            assert!(spans.iter().all(|span| span.is_stored() && span.range().end + PADDING <= buffer.len()));
            cells.extend(spans.iter().map(|span| buffer[span.range()].to_vec()));
        }
        assert!(cells == sizes.map(|size| &source[..size]));
        assert_eq!(column.reservation.bytes(), 0);
    }
}
