//! Copies the pages of a column chunk from an input file, without decompressing them.
//!
//! Output columns are optional. A required column's data pages therefore get version 2 headers, after which definition
//! levels can precede the unchanged, compressed values.

use std::ops::Range;

use spilljoin_common::{KIB, Result};

use super::pages::{PageCursor, PageHeader};
use crate::field_ids::{data_page_v2, page_header};
use crate::file::ParquetFile;
use crate::format::{DATA_PAGE_V2, DICTIONARY_PAGE, UNCOMPRESSED};
use crate::hybrid::push_repeated;
use crate::stored_chunk::{StoredPages, WriteFn};
use crate::thrift::StructEncoder;

const COPY_BUFFER_BYTES: usize = 256 * KIB;

pub struct CopiedPages {
    pub file: ParquetFile,
    pub byte_range: Range<u64>,
    /// The start of the pages, if the column is required.
    pub required_pages: Option<PageCursor>,
}

impl CopiedPages {
    fn copy_range(&self, range: Range<u64>, buffer: &mut Vec<u8>, write: WriteFn<'_>) -> Result<()> {
        range.clone().step_by(COPY_BUFFER_BYTES).try_for_each(|offset| {
            let len = (range.end - offset).min(COPY_BUFFER_BYTES as u64) as usize;
            buffer.resize(buffer.len().max(len), 0);
            self.file.read_exact_at(&mut buffer[..len], offset)?;
            write(&buffer[..len])
        })
    }
}

impl StoredPages for CopiedPages {
    fn write_to(&self, buffer: &mut Vec<u8>, write: WriteFn<'_>) -> Result<()> {
        let Some(mut pages) = self.required_pages.clone() else {
            return self.copy_range(self.byte_range.clone(), buffer, write);
        };
        let grow = |buffer: &mut Vec<u8>, len: usize| {
            buffer.resize(buffer.len().max(len), 0);
            Ok(())
        };
        while let Some(page) =
            pages.read_next(&self.file, buffer, grow).map_err(|error| error.into_error("a copied column"))?
        {
            let end = page.offset + page.compressed_bytes as u64;
            if page.page_type == DICTIONARY_PAGE {
                self.copy_range(self.byte_range.start..end, buffer, write)?;
            } else {
                write(&encode_optional_prefix(&page))?;
                self.copy_range(page.offset..end, buffer, write)?;
            }
        }
        Ok(())
    }
}

/// Returns whether [`encode_optional_prefix`] can convert the `page` of a required column.
pub fn can_make_optional(page: &PageHeader) -> bool {
    page.level_bytes == [0; 2]
        && page.header_bytes <= COPY_BUFFER_BYTES
        && page.uncompressed_bytes.max(page.compressed_bytes) < 1 << 30
        && (page.value_count > 0 || page.page_type == DICTIONARY_PAGE)
}

/// Returns the header and the levels that turn the body of a required column's data `page` into an optional one's.
pub fn encode_optional_prefix(page: &PageHeader) -> Vec<u8> {
    let (mut levels, mut prefix) = (Vec::new(), Vec::new());
    push_repeated(1, page.value_count, 1, &mut levels);
    StructEncoder::write_struct(&mut prefix, |header| {
        header.write_i32(page_header::TYPE, DATA_PAGE_V2);
        header.write_i32(page_header::UNCOMPRESSED_PAGE_SIZE, levels.len() + page.uncompressed_bytes);
        header.write_i32(page_header::COMPRESSED_PAGE_SIZE, levels.len() + page.compressed_bytes);
        header.write_nested(page_header::DATA_PAGE_HEADER_V2, |inner| {
            inner.write_i32(data_page_v2::NUM_VALUES, page.value_count);
            inner.write_i32(data_page_v2::NUM_NULLS, 0);
            inner.write_i32(data_page_v2::NUM_ROWS, page.value_count);
            inner.write_i32(data_page_v2::ENCODING, page.encoding);
            inner.write_i32(data_page_v2::DEFINITION_LEVELS_BYTE_LENGTH, levels.len());
            inner.write_i32(data_page_v2::REPETITION_LEVELS_BYTE_LENGTH, 0);
            inner.write_bool(data_page_v2::IS_COMPRESSED, page.codec != UNCOMPRESSED);
        });
    });
    prefix.extend_from_slice(&levels);
    prefix
}
