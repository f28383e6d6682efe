//! Reads, verifies and decompresses pages, with buffers that all the columns of one reader share.

use std::io::Read;

use spilljoin_common::{KIB, MIB, Reservation};
use spilljoin_types::MAX_VECTOR_ROWS;

use super::pages::{PageCursor, PageHeader};
use crate::error::{FormatError, FormatResult, ensure_valid};
use crate::file::ParquetFile;
use crate::format::{BROTLI, DATA_PAGE, GZIP, LZ4, LZ4_RAW, LZO, PLAIN, SNAPPY, UNCOMPRESSED, ZSTD};

pub const PAGE_PURPOSE: &str = "a Parquet page";

pub struct PageLoader {
    pub file: ParquetFile,
    /// The index of `file` in its table.
    pub file_index: usize,
    read_buffer: Vec<u8>,
    zstd: Option<zstd::bulk::Decompressor<'static>>,
    /// Covers buffers that exceed their measured sizes, as they may if the footer is wrong.
    pub extra_reservation: Reservation,
    /// If the reader takes a sample, the number of rows that it needs from the start of each chunk.
    pub sample_row_count: Option<usize>,
    /// The indexes of the selected entries in the batch that is being decoded.
    pub selected_indexes: Vec<u32>,
    /// Buffer for values that must be formatted as text.
    pub scratch: Vec<u8>,
}

/// Grows `buffer` to at least `len` bytes, and adds the increase to `extra_reservation`.
pub fn grow(buffer: &mut Vec<u8>, len: usize, extra_reservation: &mut Reservation) -> FormatResult<()> {
    if len > buffer.len() {
        extra_reservation.grow_to(extra_reservation.bytes() + len - buffer.len(), PAGE_PURPOSE)?;
        buffer.reserve_exact(len - buffer.len());
        buffer.resize(len, 0);
    }
    Ok(())
}

/// Returns the working memory of `codec` for a page of `uncompressed_bytes`.
pub fn get_codec_bytes(codec: i64, uncompressed_bytes: usize) -> usize {
    match codec {
        GZIP | ZSTD => 256 * KIB,
        BROTLI => MIB + (2 * uncompressed_bytes).min(16 * MIB),
        _ => 0,
    }
}

impl PageLoader {
    pub fn new(file: ParquetFile, read_buffer_bytes: usize, extra_reservation: Reservation) -> Self {
        Self {
            file,
            file_index: 0,
            read_buffer: vec![0; read_buffer_bytes],
            zstd: None,
            extra_reservation,
            sample_row_count: None,
            selected_indexes: Vec::new(),
            scratch: Vec::new(),
        }
    }

    pub fn next_page(&mut self, pages: &mut PageCursor) -> FormatResult<Option<PageHeader>> {
        pages.read_next(&self.file, &mut self.read_buffer, |buffer, len| grow(buffer, len, &mut self.extra_reservation))
    }

    /// Reads the stored body of `page` into the read buffer, and verifies its checksum.
    pub fn read_stored_page(&mut self, page: &PageHeader) -> FormatResult<()> {
        grow(&mut self.read_buffer, page.compressed_bytes, &mut self.extra_reservation)?;
        let stored = &mut self.read_buffer[..page.compressed_bytes];
        self.file.read_exact_at(stored, page.offset)?;
        verify_checksum(page, stored)
    }

    /// Fills the start of `body`, if that probably has all the values of `page` that a sample needs. Returns its length.
    /// `values_per_row` is the expected maximum.
    pub fn try_load_prefix(&mut self, page: &PageHeader, values_per_row: usize, body: &mut [u8]) -> Option<usize> {
        let is_divisible = (page.page_type, page.encoding, page.codec) == (DATA_PAGE, PLAIN, SNAPPY);
        let value_count = (self.sample_row_count.filter(|_| is_divisible)? + MAX_VECTOR_ROWS) * values_per_row;
        // Values of twice the mean size, after two kinds of levels of up to two bits.
        let len = 2 * value_count * body.len().div_ceil(page.value_count.max(1)) + page.value_count / 2 + 16 * KIB;
        let compressed = self.read_buffer.get_mut(..page.compressed_bytes.min(len)).filter(|_| len < body.len() / 2)?;
        self.file.read_exact_at(compressed, page.offset).ok()?;
        Some(spilljoin_snappy::decompress_prefix(compressed, &mut body[..len])).filter(|filled| *filled > len / 2)
    }

    /// Fills `body` with the uncompressed body of `page`.
    pub fn load_page(&mut self, page: &PageHeader, body: &mut [u8]) -> FormatResult<()> {
        if page.codec == UNCOMPRESSED {
            ensure_valid(
                page.compressed_bytes == body.len(),
                "an uncompressed page's stored size differs from its uncompressed size",
            )?;
            self.file.read_exact_at(body, page.offset)?;
            return verify_checksum(page, body);
        }
        self.read_stored_page(page)?;
        let compressed = &self.read_buffer[..page.compressed_bytes];
        let (levels, compressed) = compressed.split_at(page.level_bytes.iter().sum());
        let (body_levels, body) = body.split_at_mut(levels.len());
        body_levels.copy_from_slice(levels);
        let len = match page.codec {
            _ if body.is_empty() => Some(0),
            SNAPPY => spilljoin_snappy::decompress(compressed, body).ok().map(|()| body.len()),
            GZIP => read_to_end(flate2::bufread::MultiGzDecoder::new(compressed), body),
            BROTLI => read_to_end(brotli_decompressor::Decompressor::new(compressed, 4 * KIB), body),
            ZSTD => self.zstd.get_or_insert_default().decompress_to_buffer(compressed, body).ok(),
            LZ4 => decompress_hadoop_lz4(compressed, body)
                .or_else(|| lz4_flex::block::decompress_into(compressed, body).ok()),
            LZ4_RAW => lz4_flex::block::decompress_into(compressed, body).ok(),
            LZO => return Err(FormatError::Unsupported("LZO compression")),
            _ => return Err(FormatError::Unsupported("an unknown compression")),
        };
        ensure_valid(len == Some(body.len()), "a page cannot be decompressed")
    }
}

fn verify_checksum(page: &PageHeader, stored: &[u8]) -> FormatResult<()> {
    ensure_valid(page.checksum.is_none_or(|expected| crc32fast::hash(stored) == expected), "a page fails its checksum")
}

fn read_to_end(mut decoder: impl Read, body: &mut [u8]) -> Option<usize> {
    decoder.read_exact(body).ok()?;
    // The decoder verifies the stream's checksum only when it reads to the end.
    Some(body.len() + decoder.read(&mut [0]).ok()?)
}

/// Decompresses Hadoop's framing: each block is its uncompressed length, then length-prefixed compressed chunks.
fn decompress_hadoop_lz4(mut compressed: &[u8], body: &mut [u8]) -> Option<usize> {
    let take_length =
        |compressed: &mut &[u8]| Some(u32::from_be_bytes(compressed.split_off(..4)?.try_into().ok()?) as usize);
    let mut filled = 0;
    while !compressed.is_empty() {
        let block_end = filled + take_length(&mut compressed)?;
        while filled < block_end {
            let chunk_length = take_length(&mut compressed)?;
            let chunk = compressed.split_off(..chunk_length)?;
            filled += lz4_flex::block::decompress_into(chunk, body.get_mut(filled..block_end)?).ok()?;
        }
    }
    Some(filled)
}
