//! The temporary file for the pages of a row group that cannot end early, because it has copied chunks.
//!
//! ```text
//! file    = segment...
//! segment = block... offset:u64...      the blocks of each leaf in turn, then the boundaries between the leaves
//! ```
//! The boundaries are on disk so that memory does not grow with the number of leaves times the number of segments.

use spilljoin_common::{KIB, Result};
use spilljoin_storage::{
    BLOCK_ARCHIVE_BYTES, BLOCK_HEADER_BYTES, BlockDecoder, BlockEncoder, TempFile, create_corrupt_block_error,
};

use crate::primitive_type::read_array;

const BLOCK_CONTENT_BYTES: usize = 32 * KIB;
const OFFSET_BYTES: usize = size_of::<u64>();

pub struct PageSpill {
    file: TempFile,
    /// For each segment, the offset of its boundaries.
    index_offsets: Vec<u64>,
}

impl PageSpill {
    pub fn new(file: TempFile) -> Self {
        Self { file, index_offsets: Vec::new() }
    }

    /// Appends a segment with the pages of every leaf.
    pub fn append_segment(&mut self, leaves: impl Iterator<Item = Vec<Vec<u8>>>) -> Result<()> {
        let (mut encoder, mut frame) = (BlockEncoder::default(), Vec::new());
        let mut boundaries = self.file.size().to_le_bytes().to_vec();
        for pages in leaves {
            for content in pages.iter().flat_map(|page| page.chunks(BLOCK_CONTENT_BYTES)) {
                frame.clear();
                encoder.encode(content, None, &mut frame)?;
                self.file.append(&frame)?;
            }
            boundaries.extend_from_slice(&self.file.size().to_le_bytes());
        }
        self.index_offsets.push(self.file.size());
        self.file.append(&boundaries).map(drop)
    }

    /// Passes the pages of the leaf at `leaf_index`, which have `expected_bytes` in total, to `write`.
    pub fn read_leaf(
        &self,
        leaf_index: usize,
        expected_bytes: usize,
        buffer: &mut Vec<u8>,
        mut write: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut read_bytes = 0;
        buffer.resize(buffer.len().max(BLOCK_HEADER_BYTES + BLOCK_CONTENT_BYTES + BLOCK_ARCHIVE_BYTES), 0);
        for &index_offset in &self.index_offsets {
            let mut boundaries = [0; 2 * OFFSET_BYTES];
            self.file.read_exact_at(&mut boundaries, index_offset + (leaf_index * OFFSET_BYTES) as u64)?;
            let [start, end] = [0, OFFSET_BYTES].map(|offset| u64::from_le_bytes(read_array(&boundaries[offset..])));
            let mut unread = start..end.min(index_offset);
            while !unread.is_empty() {
                let content_bytes = BlockDecoder::default().read_block(&self.file, &mut unread, buffer)?;
                write(&buffer[..content_bytes])?;
                read_bytes += content_bytes;
            }
        }
        // The boundaries have no checksum of their own.
        if read_bytes == expected_bytes { Ok(()) } else { Err(create_corrupt_block_error()) }
    }
}
