//! Serializes and compresses one page.

use spilljoin_common::{Error, KIB, Result};

use super::page_compressor::PageCompressor;
use crate::field_ids::{data_page, dictionary_page, page_header};
use crate::format::{DATA_PAGE, DICTIONARY_PAGE, PLAIN, RLE};
use crate::hybrid::{get_bit_width, push_repeated, push_run};
use crate::thrift::StructEncoder;

/// Snappy compresses blocks of this size independently, so larger pages would compress no better.
pub const PAGE_BYTES: usize = 64 * KIB;

/// The type of a page, with the fields of its header.
#[derive(Clone, Copy)]
pub enum PageType {
    Data { entry_count: usize, encoding: usize },
    Dictionary { entry_count: usize },
}

/// A serialized page.
pub struct Page {
    /// The header and the compressed body.
    pub bytes: Vec<u8>,
    /// The size of the header and the uncompressed body.
    pub uncompressed_bytes: usize,
}

/// Decides by trial whether a column's bit-packed dictionary codes are worth Snappy's match search.
#[derive(Default)]
pub struct CompressionBackoff {
    /// Number of pages that are stored as literals before the next trial.
    remaining_pages: usize,
}

impl CompressionBackoff {
    /// A trial fails if it saves less than the page's size divided by this.
    const MIN_SAVING_DIVISOR: usize = 32;
    const SKIPPED_PAGES: usize = 7;
    /// A smaller page is a poor predictor of the next ones.
    const MIN_TRIAL_BYTES: usize = KIB;

    fn should_search_matches(&self, body_bytes: usize) -> bool {
        self.remaining_pages == 0 || body_bytes < Self::MIN_TRIAL_BYTES
    }

    fn record_page(&mut self, body_bytes: usize, compressed_bytes: usize) {
        if self.remaining_pages > 0 {
            self.remaining_pages -= 1;
        } else if body_bytes >= Self::MIN_TRIAL_BYTES
            && compressed_bytes > body_bytes - body_bytes / Self::MIN_SAVING_DIVISOR
        {
            self.remaining_pages = Self::SKIPPED_PAGES;
        }
    }
}

/// Builds pages, with buffers that all the chunks of a row group share.
#[derive(Default)]
pub struct PageEncoder {
    /// The levels and the bit-packed values that start the body of the next page.
    pub encoded: Vec<u8>,
    pub compressor: PageCompressor,
}

impl PageEncoder {
    /// Appends one kind of `levels` of a page. It has one for each of the `entry_count` entries, or none if all equal
    /// `max_level`.
    pub fn push_levels(&mut self, levels: &[u16], max_level: u16, entry_count: usize) {
        let (start, out) = (self.encoded.len(), &mut self.encoded);
        out.extend_from_slice(&[0; 4]);
        if levels.is_empty() {
            push_repeated(max_level, entry_count, 1, out);
        } else {
            push_run(levels, get_bit_width(max_level.into()), out);
        }
        let len = (out.len() - start - 4) as u32;
        out[start..start + 4].copy_from_slice(&len.to_le_bytes());
    }

    /// Builds a page whose body is [`Self::encoded`], which it clears, followed by the plain values in `rest`, which
    /// have `width` bytes each if that is fixed.
    pub fn build_page(
        &mut self,
        page_type: PageType,
        (rest, width): (&[u8], Option<usize>),
        backoff: Option<&mut CompressionBackoff>,
    ) -> Result<Page> {
        let body_bytes = self.encoded.len() + rest.len();
        let should_search_matches = backoff.as_ref().is_none_or(|backoff| backoff.should_search_matches(body_bytes));
        let mut bytes = self.compressor.compress([(&self.encoded, None), (rest, width)], should_search_matches)?;
        if let Some(backoff) = backoff {
            backoff.record_page(body_bytes, bytes.len());
        }
        if body_bytes.max(bytes.len()) > i32::MAX as usize {
            return Err(Error::data("a value is too large for Parquet, whose pages hold at most 2 GiB"));
        }
        let header = &mut self.encoded;
        header.clear();
        header.shrink_to(PAGE_BYTES);
        write_header(page_type, body_bytes, bytes.len(), header);
        let uncompressed_bytes = header.len() + body_bytes;
        bytes.reserve_exact(header.len());
        bytes.splice(..0, header.drain(..));
        Ok(Page { bytes, uncompressed_bytes })
    }
}

fn write_header(page_type: PageType, body_bytes: usize, compressed_bytes: usize, out: &mut Vec<u8>) {
    StructEncoder::write_struct(out, |header| {
        let is_data = matches!(page_type, PageType::Data { .. });
        header.write_i32(page_header::TYPE, if is_data { DATA_PAGE } else { DICTIONARY_PAGE });
        header.write_i32(page_header::UNCOMPRESSED_PAGE_SIZE, body_bytes);
        header.write_i32(page_header::COMPRESSED_PAGE_SIZE, compressed_bytes);
        match page_type {
            PageType::Data { entry_count, encoding } => header.write_nested(page_header::DATA_PAGE_HEADER, |inner| {
                inner.write_i32(data_page::NUM_VALUES, entry_count);
                inner.write_i32(data_page::ENCODING, encoding);
                inner.write_i32(data_page::DEFINITION_LEVEL_ENCODING, RLE);
                inner.write_i32(data_page::REPETITION_LEVEL_ENCODING, RLE);
            }),
            PageType::Dictionary { entry_count } => header.write_nested(page_header::DICTIONARY_PAGE_HEADER, |inner| {
                inner.write_i32(dictionary_page::NUM_VALUES, entry_count);
                inner.write_i32(dictionary_page::ENCODING, PLAIN);
            }),
        }
    });
}
