//! Writes the file layout: the row groups in sequence, the page indexes, then the footer.

use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataWriter};
use spilljoin_common::{Error, KIB, Result};
use spilljoin_storage::TempSpace;

use super::encoded_chunk::EncodedChunk;
use super::footer_spool::FooterSpool;
use super::schema::OutputSchema;
use crate::error::catch_panic;
use crate::field_ids::{column_order, file_metadata, key_value};
use crate::stored_chunk::WriteFn;
use crate::thrift::{Decoder, STOP, STRUCT, StructEncoder};
use crate::{MAGIC, WRITER_NAME};

const BUFFER_BYTES: usize = 128 * KIB;

/// Coalesces small writes, and counts the bytes of the file.
struct WriteBuffer {
    buffer: Vec<u8>,
    len: u64,
}

impl WriteBuffer {
    fn write_bytes(&mut self, bytes: &[u8], out: WriteFn<'_>) -> Result<()> {
        self.len += bytes.len() as u64;
        if self.buffer.len() + bytes.len() > BUFFER_BYTES {
            out(&self.buffer)?;
            self.buffer.clear();
        }
        if bytes.len() > BUFFER_BYTES {
            return out(bytes);
        }
        self.buffer.extend_from_slice(bytes);
        Ok(())
    }
}

/// The state of a partly written file.
pub struct FileWriter {
    output: WriteBuffer,
    /// Holds the pages that are read from a file.
    read_buffer: Vec<u8>,
    row_count: u64,
    row_group_count: usize,
    footer: FooterSpool,
}

impl FileWriter {
    /// Maximum memory, excluding the metadata of one chunk.
    pub const BYTES: usize = 8 * BUFFER_BYTES;

    pub fn new(temp_space: TempSpace) -> Self {
        Self {
            output: WriteBuffer { buffer: MAGIC.to_vec(), len: MAGIC.len() as u64 },
            read_buffer: Vec::new(),
            row_count: 0,
            row_group_count: 0,
            footer: FooterSpool::new(temp_space),
        }
    }

    pub fn has_row_groups(&self) -> bool {
        self.row_group_count > 0
    }

    /// Returns the approximate size of the finished file, if one more row group of `group_bytes` were written.
    pub fn estimate_size_with(&self, group_bytes: u64) -> u64 {
        let footer_bytes = self.footer.get_total_bytes();
        self.output.len + group_bytes + footer_bytes + footer_bytes / self.row_group_count.max(1) as u64
    }

    pub fn write_row_group(
        &mut self,
        schema: &OutputSchema,
        (row_count, chunks): (usize, Vec<EncodedChunk>),
        out: WriteFn<'_>,
    ) -> Result<()> {
        let start = self.output.len;
        for pages in chunks.iter().flat_map(|chunk| &chunk.pages) {
            pages.write_to(&mut self.read_buffer, &mut |bytes| self.output.write_bytes(bytes, out))?;
        }
        self.footer.push_row_group(schema, row_count, chunks, start)?;
        self.row_count += row_count as u64;
        self.row_group_count += 1;
        Ok(())
    }

    pub fn finish(&mut self, schema: &OutputSchema, out: WriteFn<'_>) -> Result<()> {
        let index_start = self.output.len;
        self.read_buffer = Vec::new();
        self.footer.write_page_indexes(&mut |bytes| self.output.write_bytes(bytes, out))?;
        let (start, mut part) = (self.output.len, encode_version_and_schema(schema)?);
        let mut fields = StructEncoder::resume(file_metadata::SCHEMA, &mut part);
        fields.write_i64(file_metadata::NUM_ROWS, self.row_count);
        fields.begin_list(file_metadata::ROW_GROUPS, STRUCT, self.row_group_count);
        self.output.write_bytes(&part, out)?;
        self.footer.write_row_groups(index_start, &mut |bytes| self.output.write_bytes(bytes, out))?;
        part.clear();
        let mut fields = StructEncoder::resume(file_metadata::ROW_GROUPS, &mut part);
        if !schema.key_values.is_empty() {
            let list = fields.begin_list(file_metadata::KEY_VALUE_METADATA, STRUCT, schema.key_values.len());
            for (key, value) in &schema.key_values {
                StructEncoder::write_struct(list, |entry| {
                    entry.write_binary(key_value::KEY, key.as_bytes());
                    entry.write_binary(key_value::VALUE, value.as_bytes());
                });
            }
        }
        fields.write_binary(
            file_metadata::CREATED_BY,
            format!("{WRITER_NAME} version {}", env!("CARGO_PKG_VERSION")).as_bytes(),
        );
        // Every column's statistics use `TypeDefinedOrder`.
        let orders = fields.begin_list(file_metadata::COLUMN_ORDERS, STRUCT, schema.leaves.len());
        schema.leaves.iter().for_each(|_| {
            StructEncoder::write_struct(orders, |order| order.write_nested(column_order::TYPE_ORDER, |_| {}))
        });
        part.push(STOP);
        self.output.write_bytes(&part, out)?;
        let too_large =
            |_| Error::data("the Parquet footer would exceed 2 GiB").remedy("raise --memory, for fewer row groups");
        self.output.write_bytes(&i32::try_from(self.output.len - start).map_err(too_large)?.to_le_bytes(), out)?;
        self.output.write_bytes(MAGIC, out)?;
        out(&std::mem::take(&mut self.output.buffer))
    }
}

/// Returns the footer's first two fields, as the parquet crate encodes them for a file with no rows.
fn encode_version_and_schema(schema: &OutputSchema) -> Result<Vec<u8>> {
    let empty = ParquetMetaData::new(FileMetaData::new(1, 0, None, None, schema.descriptor.clone(), None), Vec::new());
    let (mut bytes, mut end) = (Vec::new(), 0);
    catch_panic(|| ParquetMetaDataWriter::new(&mut bytes, &empty).finish()).map_err(Error::internal)?;
    let found = Decoder::new(&bytes, 0).visit_fields(|decoder, id| {
        if id == file_metadata::SCHEMA {
            decoder.visit_list(|_, _| Ok(()))?;
            end = decoder.position;
        }
        Ok(())
    });
    found.map_err(|error| Error::internal(error.into_error("the schema")))?;
    bytes.truncate(end);
    Ok(bytes)
}
