//! The page indexes and the footer's list of row groups. They grow with the file, so they are spooled until it ends.
//!
//! The positions of a chunk's indexes are known only then. So the list is split into records where they are inserted:
//! ```text
//! record = length:u32 column_index_length:u32 offset_index_length:u32 bytes      a missing index has length 0
//! ```

use spilljoin_common::Result;
use spilljoin_storage::{TempSpace, create_corrupt_block_error};

use super::encoded_chunk::{EncodedChunk, write_chunk_metadata};
use super::schema::OutputSchema;
use super::spool::Spool;
use crate::field_ids::{column_chunk, row_group};
use crate::primitive_type::read_array;
use crate::stored_chunk::WriteFn;
use crate::thrift::{STOP, STRUCT, StructEncoder};

const RECORD_HEADER_BYTES: usize = 3 * size_of::<u32>();

pub struct FooterSpool {
    row_groups: Spool,
    column_indexes: Spool,
    offset_indexes: Spool,
    /// Whether every chunk has a page index. Otherwise none is written, since some readers reject a file with only some.
    is_fully_indexed: bool,
}

impl FooterSpool {
    pub fn new(temp_space: TempSpace) -> Self {
        let [row_groups, column_indexes, offset_indexes] = [(); 3].map(|()| Spool::new(temp_space.clone()));
        Self { row_groups, column_indexes, offset_indexes, is_fully_indexed: true }
    }

    /// Returns the size of the spooled records.
    pub fn get_total_bytes(&self) -> u64 {
        [&self.row_groups, &self.column_indexes, &self.offset_indexes].into_iter().map(Spool::get_total_bytes).sum()
    }

    /// Adds a row group whose `chunks` are consecutive from the file offset `start`.
    pub fn push_row_group(
        &mut self,
        schema: &OutputSchema,
        row_count: usize,
        chunks: Vec<EncodedChunk>,
        start: u64,
    ) -> Result<()> {
        let (mut offset, mut uncompressed_bytes) = (start, 0);
        let (mut record, mut index_bytes) = (vec![0; RECORD_HEADER_BYTES], Vec::new());
        StructEncoder::resume(0, &mut record).begin_list(row_group::COLUMNS, STRUCT, chunks.len());
        for (EncodedChunk { metadata, page_index, .. }, leaf) in chunks.into_iter().zip(schema.descriptor.columns()) {
            let mut index_lengths = [0; 2];
            self.is_fully_indexed &= page_index.is_some();
            if let Some(page_index) = page_index.filter(|_| self.is_fully_indexed) {
                index_bytes.clear();
                page_index.write_column_index(&mut index_bytes);
                let column_index_bytes = index_bytes.len();
                page_index.write_offset_index(offset + metadata.dictionary_bytes, &mut index_bytes);
                let (column_index, offset_index) = index_bytes.split_at(column_index_bytes);
                self.column_indexes.append_record(column_index)?;
                self.offset_indexes.append_record(offset_index)?;
                index_lengths = [column_index.len(), offset_index.len()];
            }
            write_chunk_metadata(&metadata, leaf, offset, &mut record);
            self.append_record(&mut record, index_lengths)?;
            record.push(STOP);
            offset += metadata.compressed_bytes;
            uncompressed_bytes += metadata.uncompressed_bytes;
        }
        let mut group = StructEncoder::resume(row_group::COLUMNS, &mut record);
        group.write_i64(row_group::TOTAL_BYTE_SIZE, uncompressed_bytes);
        group.write_i64(row_group::NUM_ROWS, row_count as u64);
        group.write_i64(row_group::FILE_OFFSET, start);
        group.write_i64(row_group::TOTAL_COMPRESSED_SIZE, offset - start);
        record.push(STOP);
        self.append_record(&mut record, [0; 2])
    }

    /// Fills the header of `record`, appends it, and truncates it to a header.
    fn append_record(&mut self, record: &mut Vec<u8>, index_lengths: [usize; 2]) -> Result<()> {
        let lengths = [record.len() - RECORD_HEADER_BYTES, index_lengths[0], index_lengths[1]];
        record[..RECORD_HEADER_BYTES].copy_from_slice(lengths.map(|len| (len as u32).to_le_bytes()).as_flattened());
        self.row_groups.append_record(record)?;
        record.truncate(RECORD_HEADER_BYTES);
        Ok(())
    }

    /// Writes all column indexes and then all offset indexes.
    pub fn write_page_indexes(&mut self, write: WriteFn<'_>) -> Result<()> {
        if !self.is_fully_indexed {
            return Ok(());
        }
        self.column_indexes.drain_segments(write)?;
        self.offset_indexes.drain_segments(write)
    }

    /// Writes the `RowGroup` structs. The page indexes were written at the file offset `index_start`.
    pub fn write_row_groups(&mut self, index_start: u64, write: WriteFn<'_>) -> Result<()> {
        let mut column_index_offset = index_start;
        let mut offset_index_offset = index_start + self.column_indexes.get_total_bytes();
        let mut index_fields = Vec::new();
        self.row_groups.drain_segments(&mut |mut records| {
            while let Some((header, rest)) = records.split_first_chunk::<RECORD_HEADER_BYTES>() {
                let [len, column_index_bytes, offset_index_bytes] =
                    [0, 4, 8].map(|offset| u32::from_le_bytes(read_array(&header[offset..])) as usize);
                let bytes;
                (bytes, records) = rest.split_at_checked(len).ok_or_else(create_corrupt_block_error)?;
                index_fields.clear();
                let mut chunk = StructEncoder::resume(column_chunk::META_DATA, &mut index_fields);
                if offset_index_bytes > 0 && self.is_fully_indexed {
                    chunk.write_i64(column_chunk::OFFSET_INDEX_OFFSET, offset_index_offset);
                    chunk.write_i32(column_chunk::OFFSET_INDEX_LENGTH, offset_index_bytes);
                }
                if column_index_bytes > 0 && self.is_fully_indexed {
                    chunk.write_i64(column_chunk::COLUMN_INDEX_OFFSET, column_index_offset);
                    chunk.write_i32(column_chunk::COLUMN_INDEX_LENGTH, column_index_bytes);
                }
                offset_index_offset += offset_index_bytes as u64;
                column_index_offset += column_index_bytes as u64;
                write(bytes)?;
                write(&index_fields)?;
            }
            Ok(())
        })
    }
}
