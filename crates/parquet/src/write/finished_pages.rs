//! The finished data pages of a column chunk, and the metadata that accumulates with them.

use std::sync::Arc;

use spilljoin_common::Result;

use super::dictionary::DictionaryEncoder;
use super::encoded_chunk::{EncodedChunk, Pages};
use super::page::{Page, PageEncoder, PageType};
use super::page_compressor::get_codec_id;
use super::page_index::PageIndex;
use super::page_spill::PageSpill;
use super::statistics::Statistics;
use crate::format::{PLAIN, RLE, RLE_DICTIONARY};
use crate::primitive_type::PrimitiveType;
use crate::stored_chunk::ChunkMetadata;

/// Memory of a finished page excluding its bytes.
const PAGE_OVERHEAD: usize = 96;

pub struct DataPage {
    pub page: Page,
    pub row_count: usize,
    pub entry_count: usize,
    pub null_count: usize,
    /// Bounds on its values. Each is a value of the chunk, though perhaps of an earlier page.
    pub statistics: Statistics,
}

#[derive(Default)]
pub struct FinishedPages {
    /// The data pages that are not spilled. Each includes its header.
    pages: Vec<Vec<u8>>,
    compressed_bytes: usize,
    spilled_bytes: usize,
    uncompressed_bytes: usize,
    row_count: usize,
    entry_count: usize,
    null_count: usize,
    statistics: Statistics,
    page_index: PageIndex,
    is_index_dropped: bool,
}

impl FinishedPages {
    pub fn get_memory_bytes(&self) -> usize {
        self.compressed_bytes - self.spilled_bytes
            + self.pages.len() * PAGE_OVERHEAD
            + self.page_index.get_memory_bytes()
    }

    pub fn has_pages_in_memory(&self) -> bool {
        !self.pages.is_empty()
    }

    pub fn push_page(&mut self, page: DataPage, primitive: &PrimitiveType) {
        if !self.is_index_dropped {
            self.page_index.push_page(&page, self.row_count, primitive);
        }
        self.row_count += page.row_count;
        self.entry_count += page.entry_count;
        self.null_count += page.null_count;
        self.statistics.merge(&page.statistics);
        self.add_sizes(&page.page);
        self.pages.push(page.page.bytes);
    }

    fn add_sizes(&mut self, page: &Page) {
        self.compressed_bytes += page.bytes.len();
        self.uncompressed_bytes += page.uncompressed_bytes;
    }

    /// Removes the pages that are in memory, for the caller to spill. The page index cannot spill, so the chunk has
    /// none if that exceeds `max_index_bytes`.
    pub fn take_pages(&mut self, max_index_bytes: usize) -> Vec<Vec<u8>> {
        if self.page_index.get_memory_bytes() > max_index_bytes {
            (self.page_index, self.is_index_dropped) = (PageIndex::default(), true);
        }
        self.spilled_bytes = self.compressed_bytes;
        std::mem::take(&mut self.pages)
    }

    /// Returns the chunk, with a page for `dictionary`. The pages that were taken are in `spill`, under its leaf index.
    pub fn finish(
        mut self,
        primitive: &PrimitiveType,
        dictionary: DictionaryEncoder,
        spill: Option<(&Arc<PageSpill>, usize)>,
        encoder: &mut PageEncoder,
    ) -> Result<EncodedChunk> {
        let (mut pages, mut dictionary_bytes) = (Vec::with_capacity(self.pages.len() + 2), 0);
        if dictionary.len() > 0 {
            let page_type = PageType::Dictionary { entry_count: dictionary.len() };
            let page = encoder.build_page(page_type, (&dictionary.into_plain(), primitive.width), None)?;
            self.add_sizes(&page);
            dictionary_bytes = page.bytes.len();
            pages.push(Pages::InMemory(page.bytes));
        }
        if let Some((spill, leaf_index)) = spill {
            pages.push(Pages::Spilled { spill: spill.clone(), leaf_index, bytes: self.spilled_bytes });
        }
        pages.extend(self.pages.into_iter().map(Pages::InMemory));
        let metadata = ChunkMetadata {
            codec: get_codec_id(encoder.compressor.compression),
            encodings: 1 << PLAIN | 1 << RLE | u32::from(dictionary_bytes > 0) << RLE_DICTIONARY,
            value_count: self.entry_count as u64,
            compressed_bytes: self.compressed_bytes as u64,
            uncompressed_bytes: self.uncompressed_bytes as u64,
            dictionary_bytes: dictionary_bytes as u64,
            null_count: Some(self.null_count as u64),
            are_bounds_exact: self.statistics.get_exactness(),
            bounds: self.statistics.encode_bounds(primitive),
        };
        let has_index = !self.is_index_dropped;
        Ok(EncodedChunk { pages, metadata, page_index: has_index.then_some(self.page_index) })
    }
}
