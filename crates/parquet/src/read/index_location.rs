//! The positions of a column chunk's page index and Bloom filter, as the footer gives them.

use std::ops::Range;

use super::index_field_ids::{column_chunk, column_metadata};
use crate::error::FormatResult;
use crate::file::ParquetFile;
use crate::thrift::Decoder;

/// An unvalidated byte range. A field that the footer lacks is 0.
#[derive(Clone, Copy, Debug, Default)]
pub struct IndexLocation {
    pub offset: i64,
    pub length: i64,
}

impl IndexLocation {
    /// Returns the range, if it is not empty and lies within `file`.
    pub fn get_range(self, file: &ParquetFile) -> Option<Range<u64>> {
        let (offset, length) = (u64::try_from(self.offset).ok()?, u64::try_from(self.length).ok()?);
        (offset > 0 && length > 0 && offset + length <= file.size()).then_some(offset..offset + length)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct IndexLocations {
    pub column_index: IndexLocation,
    pub offset_index: IndexLocation,
    pub bloom_filter: IndexLocation,
}

impl IndexLocations {
    /// Reads the field `id` of a `ColumnChunk`, if it locates an index.
    pub fn parse_chunk_field(&mut self, decoder: &mut Decoder<'_>, id: i64) -> FormatResult<()> {
        match id {
            column_chunk::OFFSET_INDEX_OFFSET => self.offset_index.offset = decoder.read_i64()?,
            column_chunk::OFFSET_INDEX_LENGTH => self.offset_index.length = decoder.read_i64()?,
            column_chunk::COLUMN_INDEX_OFFSET => self.column_index.offset = decoder.read_i64()?,
            column_chunk::COLUMN_INDEX_LENGTH => self.column_index.length = decoder.read_i64()?,
            _ => {}
        }
        Ok(())
    }

    /// Reads the field `id` of a `ColumnMetaData`, if it locates a Bloom filter.
    pub fn parse_metadata_field(&mut self, decoder: &mut Decoder<'_>, id: i64) -> FormatResult<()> {
        match id {
            // Some writers use these ids for fields of their own.
            _ if !decoder.is_integer() => {}
            column_metadata::BLOOM_FILTER_OFFSET => self.bloom_filter.offset = decoder.read_i64()?,
            column_metadata::BLOOM_FILTER_LENGTH => self.bloom_filter.length = decoder.read_i64()?,
            _ => {}
        }
        Ok(())
    }
}
