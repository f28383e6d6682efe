//! Encodes one column chunk of the row group being built: its open page, its dictionary and its finished pages.
//!
//! The values of the open page are a prefix of dictionary codes followed by plain values. The plain ones are
//! dictionary-encoded when the page is closed, or before more codes are appended.

use std::sync::Arc;

use parquet::basic::Type as Physical;
use parquet::schema::types::ColumnDescriptor;
use spilljoin_common::Result;
use spilljoin_types::Value;

use super::code_map::CodeMap;
use super::dictionary::DictionaryEncoder;
use super::dictionary_bounds::DictionaryBounds;
use super::dictionary_budget::DictionaryBudget;
use super::encoded_chunk::EncodedChunk;
use super::finished_pages::{DataPage, FinishedPages};
use super::page::{CompressionBackoff, PAGE_BYTES, PageEncoder, PageType};
use super::page_spill::PageSpill;
use super::plain::push_plain;
use super::staging::StagedChunk;
use super::statistics::Statistics;
use crate::format::{PLAIN, RLE_DICTIONARY};
use crate::hybrid::{get_bit_width, push_packed, push_run};
use crate::primitive_type::PrimitiveType;

/// The buffers and limits that all the chunks of a row group share.
#[derive(Default)]
pub struct EncodeBuffers {
    pub encoder: PageEncoder,
    /// The size of plain values at which a page is full.
    pub page_bytes: usize,
    pub budget: DictionaryBudget,
}

impl EncodeBuffers {
    /// Upper bound on the size of the buffers, excluding the levels of an oversized row.
    pub const BYTES: usize = 5 * PAGE_BYTES + spilljoin_snappy::Compressor::BYTES;

    /// Returns the capacity for the plain values of an open page.
    pub fn get_page_capacity(&self) -> usize {
        self.page_bytes + self.page_bytes / 4
    }
}

pub struct ColumnChunkBuilder {
    /// The values of the open page that follow `codes`, in the plain encoding.
    pub plain: Vec<u8>,
    pub primitive: PrimitiveType,
    /// The values with which the dictionary starts, used or not, in the plain encoding.
    pub categories: Option<Arc<[u8]>>,
    /// The maximum repetition and definition levels, and the levels of the open page.
    max_levels: [u16; 2],
    pub levels: [Vec<u16>; 2],
    /// The dictionary codes that start the open page, and the number of entries that they cover, including nulls.
    pub codes: Vec<u16>,
    pub coded_entry_count: usize,
    /// The index in the row group of the open page's first row.
    pub first_row: usize,
    pub dictionary: DictionaryEncoder,
    dictionary_bounds: DictionaryBounds,
    pub code_map: CodeMap,
    backoff: CompressionBackoff,
    pub finished: FinishedPages,
    /// If present, it receives the closed pages instead of `finished`.
    pub staged: Option<StagedChunk>,
    /// The chunk of an input that replaces this one, which then receives no values.
    pub copied: Option<Box<EncodedChunk>>,
}

impl ColumnChunkBuilder {
    pub fn new(primitive: PrimitiveType, leaf: &ColumnDescriptor) -> Self {
        Self {
            plain: Vec::new(),
            primitive,
            categories: None,
            max_levels: [leaf.max_rep_level() as u16, leaf.max_def_level() as u16],
            levels: Default::default(),
            codes: Vec::new(),
            coded_entry_count: 0,
            first_row: 0,
            dictionary: DictionaryEncoder::default(),
            dictionary_bounds: DictionaryBounds::default(),
            code_map: CodeMap::default(),
            backoff: CompressionBackoff::default(),
            finished: FinishedPages::default(),
            staged: None,
            copied: None,
        }
    }

    /// A flat column records its levels only up to its last null, so appending a value writes only its bytes.
    fn is_flat(&self) -> bool {
        self.max_levels == [0, 1]
    }

    /// Appends definition `levels` to a flat column, starting at the index `row` of the row group.
    #[inline]
    pub fn push_levels(&mut self, row: usize, levels: impl IntoIterator<Item = u16>) {
        self.levels[1].resize(row - self.first_row, 1);
        self.levels[1].extend(levels);
    }

    /// Appends an entry to a nested column. Returns `None` if the type cannot represent `value`.
    pub fn push_entry(&mut self, repetition: u8, definition: u8, value: &Value<'_>) -> Option<()> {
        self.levels[0].extend((self.max_levels[0] > 0).then_some(u16::from(repetition)));
        self.levels[1].push(definition.into());
        if u16::from(definition) == self.max_levels[1] {
            push_plain(&self.primitive, value, &mut self.plain)
        } else {
            Some(())
        }
    }

    /// Replaces the plain values with codes, given the `entry_count` of the open page. Returns false if the chunk does
    /// not use its dictionary for them.
    pub fn try_encode_plain(&mut self, entry_count: usize, scratch: &mut EncodeBuffers) -> bool {
        let is_useful = self.categories.is_some() || !self.is_bool();
        if !is_useful || self.dictionary.has_fallen_back() {
            return false;
        }
        if let Some(categories) = self.categories.as_deref().filter(|_| self.dictionary.len() == 0) {
            self.dictionary.add_categories(categories);
        }
        if !self.plain.is_empty() {
            let (start, null_count) = (self.codes.len(), self.count_nulls(self.coded_entry_count, entry_count));
            self.codes.resize(start + entry_count - self.coded_entry_count - null_count, 0);
            if !self.dictionary.encode(&self.plain, self.primitive.width, &mut scratch.budget, &mut self.codes[start..])
            {
                self.codes.truncate(start);
                return false;
            }
            self.plain.clear();
        }
        self.coded_entry_count = entry_count;
        true
    }

    /// Returns whether its further pages have plain values, or `None` if it has not yet tried its dictionary.
    pub fn is_plain(&self) -> Option<bool> {
        let is_plain = self.is_bool() || self.dictionary.has_fallen_back();
        (is_plain || self.dictionary.len() > 0).then_some(is_plain)
    }

    fn is_bool(&self) -> bool {
        self.primitive.physical_type == Physical::BOOLEAN
    }

    /// Returns the number of entries without a value among those at `start..end` of the open page.
    fn count_nulls(&self, start: usize, end: usize) -> usize {
        let levels = self.levels[1].get(start..end.min(self.levels[1].len())).unwrap_or_default();
        levels.iter().map(|level| u32::from(*level != self.max_levels[1])).sum::<u32>() as usize
    }

    /// Returns the number of entries in the open page, given the `row_count` that the chunk has received.
    pub fn count_open_entries(&self, row_count: usize) -> usize {
        if self.copied.is_some() {
            0
        } else if self.is_flat() {
            row_count - self.first_row
        } else {
            self.levels[1].len()
        }
    }

    /// Closes the open page if it is full. `row_count` is the number of rows that the chunk has received.
    #[inline]
    pub fn close_full_page(&mut self, row_count: usize, scratch: &mut EncodeBuffers) -> Result<()> {
        let page_bytes = scratch.page_bytes;
        let is_full = self.plain.len() >= page_bytes || self.count_open_entries(row_count) >= page_bytes / 4;
        if is_full { self.close_page(row_count, scratch) } else { Ok(()) }
    }

    /// Returns the memory of the dictionary and of the map to its codes.
    pub fn get_dictionary_bytes(&self) -> usize {
        self.dictionary.get_memory_bytes() + self.code_map.get_memory_bytes()
    }

    /// Returns the memory of the pages, levels and dictionary.
    pub fn get_memory_bytes(&self) -> usize {
        let level_and_code_count = self.levels[0].capacity() + self.levels[1].capacity() + self.codes.capacity();
        let open_bytes = self.plain.capacity() + size_of::<u16>() * level_and_code_count;
        let staged_bytes = self.staged.as_ref().map_or(0, |staged| staged.memory_bytes);
        open_bytes + staged_bytes + self.finished.get_memory_bytes() + self.get_dictionary_bytes()
    }

    /// Returns the approximate size of the chunk in the file, counting the open page as uncompressed.
    pub fn estimate_stored_bytes(&self) -> usize {
        let staged_bytes = self.staged.as_ref().map_or(0, |staged| staged.memory_bytes);
        let open_bytes = self.plain.len() + self.codes.len() + self.levels[1].len() / 8;
        open_bytes + staged_bytes + self.finished.get_memory_bytes() + self.dictionary.get_plain_bytes()
    }

    /// Encodes and compresses the open page. `row_count` is the number of rows that the chunk has received.
    pub fn close_page(&mut self, row_count: usize, scratch: &mut EncodeBuffers) -> Result<()> {
        let entry_count = self.count_open_entries(row_count);
        if entry_count == 0 {
            return Ok(());
        }
        if self.staged.is_some() {
            return self.stage_page(row_count, entry_count, scratch);
        }
        if !self.try_encode_plain(entry_count, scratch) && !self.codes.is_empty() {
            // Only a flat column, whose entries are rows, has codes before its page is closed.
            self.finish_page(self.first_row + self.coded_entry_count, self.coded_entry_count, &mut scratch.encoder)?;
        }
        self.finish_page(row_count, self.count_open_entries(row_count), &mut scratch.encoder)?;
        self.plain.clear();
        self.plain.shrink_to(scratch.get_page_capacity());
        self.codes.shrink_to(scratch.page_bytes / 2);
        if self.dictionary.has_fallen_back() {
            (self.codes, self.code_map) = Default::default();
        }
        self.levels.iter_mut().for_each(|levels| levels.shrink_to(scratch.page_bytes / 2));
        Ok(())
    }

    /// Moves the first `entry_count` entries of the open page, which end at the row `end_row`, to a finished page.
    fn finish_page(&mut self, end_row: usize, entry_count: usize, encoder: &mut PageEncoder) -> Result<()> {
        if entry_count > 0 {
            let page = self.build_data_page(end_row - self.first_row, entry_count, encoder)?;
            self.finished.push_page(page, &self.primitive);
            self.levels.iter_mut().for_each(|levels| drop(levels.drain(..entry_count.min(levels.len()))));
            self.codes.clear();
            (self.first_row, self.coded_entry_count) = (end_row, 0);
        }
        Ok(())
    }

    /// Encodes the first `entry_count` entries of the open page, whose values are the codes or else the plain values.
    pub fn build_data_page(
        &mut self,
        row_count: usize,
        entry_count: usize,
        encoder: &mut PageEncoder,
    ) -> Result<DataPage> {
        for (levels, max_level) in self.levels.iter_mut().zip(self.max_levels).filter(|(_, max_level)| *max_level > 0) {
            let level_count = if levels.is_empty() { 0 } else { entry_count };
            levels.resize(levels.len().max(level_count), max_level);
            encoder.push_levels(&levels[..level_count], max_level, entry_count);
        }
        let (mut statistics, null_count) = (Statistics::default(), self.count_nulls(0, entry_count));
        let uses_categories = self.categories.is_some() && self.dictionary.len() > 0;
        let is_coded = !self.codes.is_empty() || (uses_categories && !self.dictionary.has_fallen_back());
        let page_type = PageType::Data { entry_count, encoding: if is_coded { RLE_DICTIONARY } else { PLAIN } };
        let page = if is_coded {
            let width = get_bit_width(self.dictionary.len() - 1).max(1);
            encoder.encoded.push(width as u8);
            push_run(&self.codes, width, &mut encoder.encoded);
            statistics = if self.categories.is_some() {
                DictionaryBounds::find_exact_bounds(&self.dictionary, &self.codes)
            } else {
                self.dictionary_bounds.find_page_bounds(&self.primitive, &self.dictionary, &self.codes)
            };
            encoder.build_page(page_type, (&[], None), Some(&mut self.backoff))?
        } else {
            statistics.update(&self.primitive, &self.plain);
            if self.is_bool() {
                push_packed(&self.plain, 1, &mut encoder.encoded);
            }
            encoder.build_page(
                page_type,
                (if self.is_bool() { &[] } else { &self.plain }, self.primitive.width),
                None,
            )?
        };
        Ok(DataPage { page, row_count, entry_count, null_count, statistics })
    }

    /// Finishes a chunk of `row_count` rows. The pages that were taken are in `spill`, under its leaf index.
    pub fn finish(
        &mut self,
        row_count: usize,
        spill: Option<(&Arc<PageSpill>, usize)>,
        scratch: &mut EncodeBuffers,
    ) -> Result<EncodedChunk> {
        if let Some(copied) = self.copied.take() {
            return Ok(*copied);
        }
        self.close_page(row_count, scratch)?;
        (self.first_row, self.code_map, self.dictionary_bounds) = Default::default();
        let (finished, dictionary) = (std::mem::take(&mut self.finished), std::mem::take(&mut self.dictionary));
        finished.finish(&self.primitive, dictionary, spill, &mut scratch.encoder)
    }
}
