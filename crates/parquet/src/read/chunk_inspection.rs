//! Decides whether a column chunk can be copied to an output without being decoded.

use std::sync::Arc;

use spilljoin_common::CancellationToken;

use super::copied_pages::{CopiedPages, can_make_optional, encode_optional_prefix};
use super::file_schema::{LeafType, Levels};
use super::footer::ColumnChunk;
use super::page_loader::PageLoader;
use super::pages::PageCursor;
use crate::calendar::Calendar;
use crate::format::{DATA_PAGE_V2, DICTIONARY_PAGE, PLAIN, PLAIN_DICTIONARY, RLE, RLE_DICTIONARY, SNAPPY, ZSTD};
use crate::primitive_type::ValueType;
use crate::stored_chunk::{ChunkMetadata, StoredChunk};

/// Verifies the page headers and checksums of a leaf's `chunk` of `row_count` rows, whose reliable `bounds` are
/// given.
///
/// Returns `None` if the chunk has a codec or an encoding that some readers lack, or if it is damaged. It must then be
/// decoded, which reports the damage.
pub fn inspect_chunk(
    leaf_type: &LeafType,
    (chunk, row_count): (&ColumnChunk<'_>, u64),
    bounds: Option<[&[u8]; 2]>,
    loader: &mut PageLoader,
    cancellation: &CancellationToken,
) -> Option<StoredChunk> {
    let primitive = leaf_type.primitive;
    // The meaning of these values depends on the metadata of their file.
    let is_legacy =
        primitive.calendar != Calendar::Proleptic || matches!(primitive.value_type, ValueType::Int96 { .. });
    let Levels { repetition, definition } = leaf_type.levels;
    let has_valid_count = chunk.value_count == row_count || (repetition > 0 && chunk.value_count > row_count);
    if is_legacy || primitive.value_type == ValueType::Null || !matches!(chunk.codec, SNAPPY | ZSTD) || !has_valid_count
    {
        return None;
    }
    let mut metadata = ChunkMetadata {
        codec: chunk.codec,
        encodings: 1 << RLE,
        value_count: chunk.value_count,
        null_count: chunk.null_count.filter(|null_count| *null_count <= chunk.value_count),
        // Writers disagree on the bounds of floats that include NaN.
        bounds: bounds.filter(|_| primitive.value_type != ValueType::Float).map(|bounds| bounds.map(Vec::from)),
        are_bounds_exact: chunk.are_bounds_exact.map(|is_exact| is_exact.unwrap_or(primitive.width.is_some())),
        ..ChunkMetadata::default()
    };
    let (mut pages, mut end) = (PageCursor::new(chunk).ok()?, chunk.start);
    let required_pages = (definition == 0).then(|| pages.clone());
    while let Some(page) = loader.next_page(&mut pages).ok()? {
        cancellation.check().ok()?;
        let has_rle_levels = page.page_type == DATA_PAGE_V2
            || definition == 0
            || (page.level_encodings[1] == RLE && (repetition == 0 || page.level_encodings[0] == RLE));
        let is_supported = match (page.page_type, page.encoding) {
            (DICTIONARY_PAGE, encoding) => end == chunk.start && matches!(encoding, PLAIN | PLAIN_DICTIONARY),
            (_, PLAIN | RLE) => has_rle_levels,
            (_, PLAIN_DICTIONARY | RLE_DICTIONARY) => has_rle_levels && metadata.dictionary_bytes > 0,
            _ => false,
        };
        let is_convertible = definition > 0 || can_make_optional(&page);
        if !is_supported || !is_convertible || (page.checksum.is_some() && loader.read_stored_page(&page).is_err()) {
            return None;
        }
        metadata.encodings |= 1 << page.encoding;
        let is_converted = definition == 0 && page.page_type != DICTIONARY_PAGE;
        let header_bytes = if is_converted { encode_optional_prefix(&page).len() as u64 } else { page.offset - end };
        metadata.uncompressed_bytes += header_bytes + page.uncompressed_bytes as u64;
        metadata.compressed_bytes += header_bytes + page.compressed_bytes as u64;
        end = page.offset + page.compressed_bytes as u64;
        if page.page_type == DICTIONARY_PAGE {
            metadata.dictionary_bytes = end - chunk.start;
        }
    }
    let pages = Arc::new(CopiedPages { file: loader.file.clone(), byte_range: chunk.start..end, required_pages });
    Some(StoredChunk { primitive, max_levels: [repetition, definition.max(1)], pages, metadata })
}
