//! Measures the buffers that a leaf column needs, from its column chunk metadata and page headers.

use spilljoin_common::KIB;

use super::file_schema::LeafType;
use super::footer::ColumnChunk;
use super::page_decoder::get_extra_decode_bytes;
use super::page_loader::get_codec_bytes;
use super::pages::PageCursor;
use super::value_array::ValueLayout;
use crate::error::FormatResult;
use crate::file::ParquetFile;
use crate::format::{DICTIONARY_PAGE, UNCOMPRESSED};

/// The page headers of a chunk up to this size are not read; its size bounds its pages.
const SMALL_CHUNK_BYTES: u64 = 2 * KIB as u64;
/// Only the first pages of a remote chunk are measured. Writers end the others at about 1 MiB, and a larger one
/// reserves the difference when it is read.
const ASSUMED_PAGE_BYTES: usize = 1152 * KIB;

/// The buffer sizes that suffice for every chunk of one leaf column.
#[derive(Clone, Copy, Debug, Default)]
pub struct BufferSizes {
    /// A dictionary page, a data page and its decode area.
    pub page_bytes: usize,
    pub dictionary_entry_count: usize,
    /// Memory for each decoded dictionary entry.
    entry_bytes: usize,
    pub read_buffer_bytes: usize,
    pub codec_bytes: usize,
}

impl BufferSizes {
    pub fn get_leaf_bytes(&self) -> usize {
        self.page_bytes + self.dictionary_entry_count * self.entry_bytes
    }

    /// Raises the sizes to those of the pages of `chunk`.
    pub fn measure_chunk(
        &mut self,
        leaf: &LeafType,
        chunk: &ColumnChunk<'_>,
        file: &ParquetFile,
        header: &mut Vec<u8>,
        mut grow: impl FnMut(&mut Vec<u8>, usize) -> FormatResult<()>,
    ) -> FormatResult<()> {
        let layout = ValueLayout::for_type(&leaf.primitive);
        let (limit_count, entry_bytes) = (|count| layout.limit_decoded_count(count), layout.get_decoded_bytes());
        if chunk.uncompressed_bytes.max(chunk.compressed_bytes) <= SMALL_CHUNK_BYTES {
            let uncompressed_bytes = chunk.uncompressed_bytes as usize;
            let read_buffer_bytes = chunk.compressed_bytes as usize;
            let codec_bytes = get_codec_bytes(chunk.codec, uncompressed_bytes);
            let dictionary_entry_count =
                limit_count((uncompressed_bytes / leaf.primitive.width.unwrap_or(4)).min(chunk.value_count as usize));
            self.merge_max(Self {
                page_bytes: 3 * uncompressed_bytes,
                dictionary_entry_count,
                entry_bytes,
                read_buffer_bytes,
                codec_bytes,
            });
            return Ok(());
        }
        let (mut pages, mut dictionary_bytes) = (PageCursor::new(chunk)?, 0);
        while let Some(page) = pages.read_next(file, header, &mut grow)? {
            let is_dictionary = page.page_type == DICTIONARY_PAGE;
            let entry_count = limit_count(page.value_count.min(page.uncompressed_bytes));
            let body_bytes = if page.codec == UNCOMPRESSED { 0 } else { page.compressed_bytes };
            self.merge_max(Self {
                page_bytes: dictionary_bytes + page.uncompressed_bytes + get_extra_decode_bytes(leaf, &page),
                dictionary_entry_count: if is_dictionary { entry_count } else { 0 },
                entry_bytes,
                read_buffer_bytes: page.header_bytes.max(body_bytes),
                codec_bytes: get_codec_bytes(page.codec, page.uncompressed_bytes),
            });
            dictionary_bytes = if is_dictionary { page.uncompressed_bytes } else { dictionary_bytes };
            if file.is_remote() && !is_dictionary {
                let page_bytes =
                    ASSUMED_PAGE_BYTES.min((chunk.uncompressed_bytes as usize).saturating_sub(dictionary_bytes));
                self.page_bytes = self.page_bytes.max(dictionary_bytes + page_bytes);
                self.read_buffer_bytes = self.read_buffer_bytes.max(page_bytes.min(chunk.compressed_bytes as usize));
                break;
            }
        }
        Ok(())
    }

    fn merge_max(&mut self, other: Self) {
        self.page_bytes = self.page_bytes.max(other.page_bytes);
        self.dictionary_entry_count = self.dictionary_entry_count.max(other.dictionary_entry_count);
        self.entry_bytes = other.entry_bytes;
        self.read_buffer_bytes = self.read_buffer_bytes.max(other.read_buffer_bytes);
        self.codec_bytes = self.codec_bytes.max(other.codec_bytes);
    }
}
