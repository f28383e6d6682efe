//! Rows that are transposed to pages before it is known which row group they belong to.
//!
//! Dictionary codes depend on the chunk, so a staged page keeps its plain values. If its column is not expected to use
//! a dictionary, the page is also compressed in advance, and the chunk takes whichever form it needs.

use spilljoin_common::{KIB, Result};

use super::column_chunk::{ColumnChunkBuilder, EncodeBuffers};
use super::finished_pages::DataPage;
use super::row_group::{RowGroupBuilder, SliceLimits};

/// A page with fewer bytes of values is not compressed in advance, so that it can be merged with its neighbors.
const MIN_COMPRESSED_PAGE_BYTES: usize = 4 * KIB;
/// Memory of a staged page excluding its buffers, in a vector that doubles.
const PAGE_OVERHEAD: usize = 3 * size_of::<StagedPage>();

/// The staged pages of every leaf.
pub struct StagedRows {
    row_count: usize,
    chunks: Vec<StagedChunk>,
}

/// The staged pages of one leaf.
#[derive(Default)]
pub struct StagedChunk {
    pages: Vec<StagedPage>,
    /// Whether pages are compressed in advance.
    expects_plain: bool,
    /// The size of the largest vector dictionary from which the values came.
    pub dictionary_entry_count: usize,
    pub memory_bytes: usize,
}

struct StagedPage {
    plain: Vec<u8>,
    levels: [Vec<u16>; 2],
    row_count: usize,
    compressed: Option<DataPage>,
}

impl RowGroupBuilder {
    /// Makes an empty row group stage its rows. `expects_plain` says whether to compress each leaf's pages in advance.
    pub fn begin_staging(&mut self, expects_plain: impl Iterator<Item = bool>) {
        for (chunk, expects_plain) in self.chunks.iter_mut().zip(expects_plain) {
            chunk.staged.insert(StagedChunk::default()).expects_plain = expects_plain;
        }
    }

    /// Makes an empty row group encode its rows.
    pub fn end_staging(&mut self) {
        self.chunks.iter_mut().for_each(|chunk| chunk.staged = None);
    }

    pub fn is_staging(&self) -> bool {
        self.chunks.first().is_some_and(|chunk| chunk.staged.is_some())
    }

    /// Removes all the rows of a row group that is staging.
    pub fn take_staged(&mut self) -> Result<StagedRows> {
        let row_count = std::mem::take(&mut self.row_count);
        let chunks = self.chunks.iter_mut().map(|chunk| chunk.take_staged(row_count, &mut self.scratch));
        Ok(StagedRows { row_count, chunks: chunks.collect::<Result<_>>()? })
    }

    /// Appends `staged` as one slice. The row group grows by about as much memory as that frees, or less.
    pub fn push_staged(&mut self, staged: StagedRows, limits: SliceLimits<'_>) -> Result<()> {
        self.begin_slice(limits);
        for (chunk, staged_chunk) in self.chunks.iter_mut().zip(staged.chunks) {
            chunk.push_staged(staged_chunk, self.row_count, &mut self.scratch)?;
        }
        self.row_count += staged.row_count;
        Ok(())
    }

    /// Returns [`ColumnChunkBuilder::is_plain`] for each leaf.
    pub fn list_plain_leaves(&self) -> impl Iterator<Item = Option<bool>> {
        self.chunks.iter().map(ColumnChunkBuilder::is_plain)
    }
}

impl ColumnChunkBuilder {
    /// Moves the open page, which has `entry_count` entries and ends at the row `end_row`, to the staged pages.
    pub fn stage_page(&mut self, end_row: usize, entry_count: usize, scratch: &mut EncodeBuffers) -> Result<()> {
        let row_count = end_row - std::mem::replace(&mut self.first_row, end_row);
        let should_compress = self.staged.as_ref().is_some_and(|staged| staged.expects_plain)
            && (MIN_COMPRESSED_PAGE_BYTES..=2 * scratch.get_page_capacity()).contains(&self.plain.len());
        let compressed = should_compress.then(|| self.build_data_page(row_count, entry_count, &mut scratch.encoder));
        let mut page = StagedPage {
            plain: std::mem::replace(&mut self.plain, Vec::with_capacity(scratch.get_page_capacity())),
            levels: std::mem::take(&mut self.levels),
            row_count,
            compressed: compressed.transpose()?,
        };
        page.plain.shrink_to_fit();
        let level_bytes = size_of::<u16>() * (page.levels[0].capacity() + page.levels[1].capacity());
        let compressed_bytes = page.compressed.as_ref().map_or(0, |compressed| compressed.page.bytes.capacity());
        let staged = self.staged.get_or_insert_default();
        staged.memory_bytes += page.plain.capacity() + level_bytes + compressed_bytes + PAGE_OVERHEAD;
        staged.pages.push(page);
        Ok(())
    }

    /// Removes the staged pages of all its `row_count` rows. The chunk remains in staging mode.
    fn take_staged(&mut self, row_count: usize, scratch: &mut EncodeBuffers) -> Result<StagedChunk> {
        self.close_page(row_count, scratch)?;
        self.first_row = 0;
        let staged = self.staged.get_or_insert_default();
        let empty = StagedChunk { expects_plain: staged.expects_plain, ..StagedChunk::default() };
        Ok(std::mem::replace(staged, empty))
    }

    /// Appends the pages of `staged` to a chunk that has `row_count` rows.
    fn push_staged(&mut self, staged: StagedChunk, mut row_count: usize, scratch: &mut EncodeBuffers) -> Result<()> {
        self.dictionary.expect_entries(staged.dictionary_entry_count);
        for page in staged.pages {
            let compressed = page.compressed.filter(|_| self.is_plain() == Some(true));
            if compressed.is_some() || self.plain.len() + page.plain.len() > scratch.get_page_capacity() {
                self.close_page(row_count, scratch)?;
            }
            let entry_count = self.count_open_entries(row_count);
            row_count += page.row_count;
            if let Some(compressed) = compressed {
                self.finished.push_page(compressed, &self.primitive);
                self.first_row = row_count;
                continue;
            }
            for (levels, page_levels) in self.levels.iter_mut().zip(page.levels).filter(|(_, new)| !new.is_empty()) {
                // Only a flat column omits levels, and only those of its last values.
                levels.resize(entry_count, 1);
                levels.extend_from_slice(&page_levels);
            }
            if self.plain.is_empty() && page.plain.len() > self.plain.capacity() {
                self.plain = page.plain;
            } else {
                self.plain.extend_from_slice(&page.plain);
            }
            self.close_full_page(row_count, scratch)?;
        }
        Ok(())
    }
}
