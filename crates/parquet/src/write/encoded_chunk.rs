//! A complete column chunk of the output: where its bytes are, and its entry in the footer.

use std::sync::Arc;

use parquet::schema::types::ColumnDescriptor;
use spilljoin_common::Result;

use super::page_index::PageIndex;
use super::page_spill::PageSpill;
use crate::field_ids::{column_chunk, column_metadata, statistics};
use crate::stored_chunk::{ChunkMetadata, StoredPages, WriteFn};
use crate::thrift::{self, StructEncoder, push_binary, push_int};

/// One or more consecutive pages, with their headers.
pub enum Pages {
    InMemory(Vec<u8>),
    Spilled { spill: Arc<PageSpill>, leaf_index: usize, bytes: usize },
    Stored(Arc<dyn StoredPages>),
}

impl Pages {
    /// Passes the bytes to `write`, a part at a time.
    pub fn write_to(&self, buffer: &mut Vec<u8>, write: WriteFn<'_>) -> Result<()> {
        match self {
            Self::InMemory(bytes) => write(bytes),
            Self::Spilled { spill, leaf_index, bytes } => spill.read_leaf(*leaf_index, *bytes, buffer, write),
            Self::Stored(pages) => pages.write_to(buffer, write),
        }
    }
}

pub struct EncodedChunk {
    pub pages: Vec<Pages>,
    pub metadata: ChunkMetadata,
    pub page_index: Option<PageIndex>,
}

/// Appends the `ColumnChunk` fields up to `META_DATA`, for a chunk of `leaf` that starts at the file `offset`.
pub fn write_chunk_metadata(metadata: &ChunkMetadata, leaf: &ColumnDescriptor, offset: u64, out: &mut Vec<u8>) {
    let encodings = (0..u32::BITS).filter(|encoding| metadata.encodings >> encoding & 1 == 1);
    let mut chunk = StructEncoder::resume(0, out);
    chunk.write_i64(column_chunk::FILE_OFFSET, 0);
    chunk.write_nested(column_chunk::META_DATA, |inner| {
        inner.write_i32(column_metadata::TYPE, leaf.physical_type() as usize);
        let out = inner.begin_list(column_metadata::ENCODINGS, thrift::I32, encodings.clone().count());
        encodings.for_each(|encoding| push_int(encoding.into(), out));
        let out = inner.begin_list(column_metadata::PATH_IN_SCHEMA, thrift::BINARY, leaf.path().parts().len());
        leaf.path().parts().iter().for_each(|name| push_binary(name.as_bytes(), out));
        inner.write_i32(column_metadata::CODEC, metadata.codec as usize);
        inner.write_i64(column_metadata::NUM_VALUES, metadata.value_count);
        inner.write_i64(column_metadata::TOTAL_UNCOMPRESSED_SIZE, metadata.uncompressed_bytes);
        inner.write_i64(column_metadata::TOTAL_COMPRESSED_SIZE, metadata.compressed_bytes);
        inner.write_i64(column_metadata::DATA_PAGE_OFFSET, offset + metadata.dictionary_bytes);
        if metadata.dictionary_bytes > 0 {
            inner.write_i64(column_metadata::DICTIONARY_PAGE_OFFSET, offset);
        }
        inner.write_nested(column_metadata::STATISTICS, |fields| {
            if let Some(null_count) = metadata.null_count {
                fields.write_i64(statistics::NULL_COUNT, null_count);
            }
            if let Some([min, max]) = &metadata.bounds {
                fields.write_binary(statistics::MAX_VALUE, max);
                fields.write_binary(statistics::MIN_VALUE, min);
                fields.write_bool(statistics::IS_MAX_VALUE_EXACT, metadata.are_bounds_exact[1]);
                fields.write_bool(statistics::IS_MIN_VALUE_EXACT, metadata.are_bounds_exact[0]);
            }
        });
    });
}
