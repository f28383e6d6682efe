//! Iterates over the page headers of a column chunk.

use spilljoin_common::MIB;

use super::footer::ColumnChunk;
use crate::error::{FormatError, FormatResult, ensure_valid};
use crate::field_ids::page_header::{DATA_PAGE_HEADER, DATA_PAGE_HEADER_V2, DICTIONARY_PAGE_HEADER};
use crate::field_ids::{data_page, data_page_v2, dictionary_page, page_header};
use crate::file::ParquetFile;
use crate::format::{self, DATA_PAGE, DATA_PAGE_V2, DICTIONARY_PAGE};
use crate::thrift::{Decoder, TRUNCATED};

pub const INITIAL_HEADER_BYTES: usize = 256;
/// A header is large only if its statistics contain long, untruncated values.
const MAX_HEADER_BYTES: usize = 16 * MIB;

/// A decoded page header.
#[derive(Clone, Debug, Default)]
pub struct PageHeader {
    pub page_type: usize,
    /// Offset of the page's body in the file.
    pub offset: u64,
    pub header_bytes: usize,
    pub compressed_bytes: usize,
    pub uncompressed_bytes: usize,
    pub checksum: Option<u32>,
    pub value_count: usize,
    pub encoding: usize,
    /// The encodings of repetition and definition levels in version 1, and their lengths in version 2.
    pub level_encodings: [usize; 2],
    pub level_bytes: [usize; 2],
    pub codec: i64,
}

#[derive(Clone, Debug, Default)]
pub struct PageCursor {
    offset: u64,
    codec: i64,
    /// Number of values, including nulls, in the remaining pages.
    pub remaining_values: u64,
    max_page_bytes: u64,
}

impl PageCursor {
    pub fn new(chunk: &ColumnChunk<'_>) -> FormatResult<Self> {
        // Some writers report a slightly wrong chunk size.
        let max_page_bytes = chunk.uncompressed_bytes.saturating_mul(2).max(MIB as u64);
        let pages =
            Self { offset: chunk.start, codec: chunk.codec, remaining_values: chunk.value_count, max_page_bytes };
        chunk.unsupported_feature.map_or(Ok(pages), |feature| Err(FormatError::Unsupported(feature)))
    }

    /// Returns the header of the next data or dictionary page. `grow` enlarges `buffer` to hold the header.
    pub fn read_next(
        &mut self,
        file: &ParquetFile,
        buffer: &mut Vec<u8>,
        mut grow: impl FnMut(&mut Vec<u8>, usize) -> FormatResult<()>,
    ) -> FormatResult<Option<PageHeader>> {
        let mut window = INITIAL_HEADER_BYTES;
        while self.remaining_values > 0 {
            let remaining_bytes = file.size().saturating_sub(self.offset);
            ensure_valid(remaining_bytes > 0, "a page lies beyond the end of the file")?;
            let len = remaining_bytes.min(window as u64) as usize;
            grow(buffer, len)?;
            file.read_exact_at(&mut buffer[..len], self.offset)?;
            let page = match self.parse_header(&buffer[..len]) {
                Err(FormatError::Corrupt(TRUNCATED)) if len == window && window < MAX_HEADER_BYTES => {
                    window *= 4;
                    continue;
                }
                parsed => PageHeader { header_bytes: window, ..parsed? },
            };
            self.offset = page.offset + page.compressed_bytes as u64;
            ensure_valid(self.offset <= file.size(), "a page lies beyond the end of the file")?;
            ensure_valid(page.uncompressed_bytes as u64 <= self.max_page_bytes, "a page is larger than its column")?;
            if matches!(page.page_type, DATA_PAGE | DATA_PAGE_V2) {
                ensure_valid(
                    page.value_count as u64 <= self.remaining_values,
                    "its pages hold more values than the footer says",
                )?;
                self.remaining_values -= page.value_count as u64;
            }
            if matches!(page.page_type, DATA_PAGE | DATA_PAGE_V2 | DICTIONARY_PAGE) {
                return Ok(Some(page));
            }
        }
        Ok(None)
    }

    fn parse_header(&self, bytes: &[u8]) -> FormatResult<PageHeader> {
        let mut page = PageHeader { codec: self.codec, ..PageHeader::default() };
        let mut decoder = Decoder::new(bytes, 0);
        let mut type_header_id = 0;
        decoder.visit_fields(|decoder, id| {
            match id {
                page_header::TYPE => page.page_type = decoder.read_size()?,
                page_header::UNCOMPRESSED_PAGE_SIZE => page.uncompressed_bytes = decoder.read_size()?,
                page_header::COMPRESSED_PAGE_SIZE => page.compressed_bytes = decoder.read_size()?,
                page_header::CRC => page.checksum = Some(decoder.read_i64()? as u32),
                DATA_PAGE_HEADER..=DATA_PAGE_HEADER_V2 => {
                    type_header_id = id;
                    decoder.visit_fields(|decoder, inner| page.parse_type_header_field(decoder, (id, inner)))?;
                }
                _ => {}
            }
            Ok(())
        })?;
        // Each of the four page types has its own header struct, and their field ids are in the order of the types.
        ensure_valid(type_header_id == page.page_type as i64 + DATA_PAGE_HEADER, "a page header is malformed")?;
        let levels = page.level_bytes[0] + page.level_bytes[1];
        ensure_valid(
            levels <= page.compressed_bytes.min(page.uncompressed_bytes),
            "a page's levels are longer than the page",
        )?;
        Ok(PageHeader { offset: self.offset + decoder.position as u64, ..page })
    }
}

impl PageHeader {
    fn parse_type_header_field(&mut self, decoder: &mut Decoder<'_>, field: (i64, i64)) -> FormatResult<()> {
        match field {
            (DATA_PAGE_HEADER, data_page::NUM_VALUES)
            | (DICTIONARY_PAGE_HEADER, dictionary_page::NUM_VALUES)
            | (DATA_PAGE_HEADER_V2, data_page_v2::NUM_VALUES) => self.value_count = decoder.read_size()?,
            (DATA_PAGE_HEADER, data_page::ENCODING)
            | (DICTIONARY_PAGE_HEADER, dictionary_page::ENCODING)
            | (DATA_PAGE_HEADER_V2, data_page_v2::ENCODING) => self.encoding = decoder.read_size()?,
            (DATA_PAGE_HEADER, data_page::DEFINITION_LEVEL_ENCODING) => {
                self.level_encodings[1] = decoder.read_size()?
            }
            (DATA_PAGE_HEADER, data_page::REPETITION_LEVEL_ENCODING) => {
                self.level_encodings[0] = decoder.read_size()?
            }
            (DATA_PAGE_HEADER_V2, data_page_v2::DEFINITION_LEVELS_BYTE_LENGTH) => {
                self.level_bytes[1] = decoder.read_size()?
            }
            (DATA_PAGE_HEADER_V2, data_page_v2::REPETITION_LEVELS_BYTE_LENGTH) => {
                self.level_bytes[0] = decoder.read_size()?
            }
            (DATA_PAGE_HEADER_V2, data_page_v2::IS_COMPRESSED) if !decoder.is_true() => {
                self.codec = format::UNCOMPRESSED
            }
            _ => {}
        }
        Ok(())
    }
}
