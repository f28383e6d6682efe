//! The footer (`FileMetaData`). It is parsed once; a row group's metadata is read again when it is scanned.

use std::ops::Range;

use spilljoin_common::{Error, Reservation, Result};
use spilljoin_storage::RuntimeEnv;

use super::index_location::IndexLocations;
use super::null_type::repair_null_types;
use super::pages::INITIAL_HEADER_BYTES;
use crate::MAGIC;
use crate::annotations::{FileAnnotations, KeyValues};
use crate::error::{FormatError, FormatResult, ensure_valid};
use crate::field_ids::{
    column_chunk, column_metadata, column_order, file_metadata, key_value, row_group, schema_element, statistics,
};
use crate::file::ParquetFile;
use crate::primitive_type::read_array;
use crate::thrift::Decoder;

pub const FOOTER: &str = "the Parquet footer";
const ENCRYPTED: FormatError = FormatError::Unsupported("encryption");
/// Maximum schema depth. It keeps levels within a byte, and recursion within the stack.
const MAX_DEPTH: usize = 200;
/// The leading magic, the footer length and the trailing magic.
const FRAME_BYTES: u64 = 12;
/// The memory of one entry of the key-value metadata, excluding its key and value.
const KEY_VALUE_BYTES: usize = 96;
/// Exclusive limit on the row count of a file.
const MAX_FILE_ROWS: u64 = 1 << 44;

/// A non-empty row group.
#[derive(Clone, Debug)]
pub struct RowGroup {
    /// Byte range of its metadata in the file.
    pub metadata_range: Range<u64>,
    /// Number of rows before it in its file.
    pub first_row: u64,
    pub row_count: u64,
}

#[derive(Default)]
pub struct Footer {
    /// The footer up to the end of its schema.
    pub schema: Vec<u8>,
    /// The sum of the depths of the schema's fields, and the total length of their paths in bytes.
    pub schema_size: (usize, usize),
    pub row_groups: Vec<RowGroup>,
    /// For each leaf, whether its statistics have a known `ColumnOrder`.
    pub has_column_order: Vec<bool>,
    /// Whether the writer is an early parquet-cpp, which compared the bytes of decimals wrongly.
    pub misorders_decimals: bool,
    pub annotations: FileAnnotations,
}

impl Footer {
    /// Returns the footer of `file`, and the reservation for what it retains.
    pub fn read(file: &ParquetFile, env: &RuntimeEnv) -> Result<(Self, Reservation)> {
        let (file, size) = (file.reopen()?, file.size());
        let (mut start, mut end) = (*MAGIC, [0; 8]);
        if size >= FRAME_BYTES {
            file.read_exact_at(&mut end, size - 8)?;
            // For a remote file, the start is another request, and only chooses between two errors.
            if !file.is_remote() || !end.ends_with(MAGIC) {
                file.read_exact_at(&mut start, 0)?;
            }
        }
        let len = u32::from_le_bytes(read_array(&end)) as usize;
        let reject = |cause: &str, remedy: &str| Err(Error::data(cause).remedy(remedy));
        match (&start == MAGIC, end.ends_with(MAGIC)) {
            _ if end.ends_with(b"PARE") => return Err(ENCRYPTED.into_error("the file")),
            (false, _) if size >= FRAME_BYTES => {
                return reject("this is not a Parquet file", "check the file's name and --format");
            }
            (_, false) => {
                return reject("the Parquet file is truncated: it has no footer", "write or fetch the file again");
            }
            _ if len as u64 > size - FRAME_BYTES => {
                return Err(FormatError::Corrupt("it is longer than the file").into_error(FOOTER));
            }
            _ => {}
        }
        let mut reservation = env.memory_pool.reserve(len, FOOTER)?;
        let (mut bytes, offset) = (vec![0; len], size - 8 - len as u64);
        file.read_exact_at(&mut bytes, offset)?;
        let footer = Self::parse(&bytes, offset, &mut reservation).map_err(|error| error.into_error(FOOTER))?;
        match &file.footer_cache {
            Some(cache) => cache.insert(offset, bytes)?,
            None => drop(bytes),
        }
        reservation.shrink_to(footer.get_memory_bytes());
        Ok((footer, reservation))
    }

    fn get_memory_bytes(&self) -> usize {
        let group_bytes = self.row_groups.capacity() * size_of::<RowGroup>();
        self.schema.capacity() + group_bytes + self.has_column_order.capacity() + self.annotations.get_memory_bytes()
    }

    fn parse(bytes: &[u8], offset: u64, reservation: &mut Reservation) -> FormatResult<Self> {
        let (mut footer, mut first_row, mut has_groups) = (Self::default(), 0_u64, false);
        let (mut key_values, mut created_by) = (KeyValues::new(), &[][..]);
        let mut charge = |additional_bytes: usize| reservation.grow_to(reservation.bytes() + additional_bytes, FOOTER);
        Decoder::new(bytes, 0).visit_fields(|decoder, id| match id {
            file_metadata::SCHEMA => {
                footer.schema_size = measure_schema(decoder)?;
                charge(2 * decoder.position)?;
                footer.schema = repair_null_types(&[&bytes[..decoder.position], &[0]].concat())?;
                Ok(())
            }
            file_metadata::ROW_GROUPS => {
                has_groups = true;
                decoder.visit_list(|decoder, _| {
                    let (start, mut row_count) = (offset + decoder.position as u64, None);
                    decoder.visit_fields(|decoder, id| match id {
                        row_group::NUM_ROWS => decoder.read_offset().map(|count| row_count = Some(count)),
                        _ => Ok(()),
                    })?;
                    let row_count = row_count.filter(|row_count| first_row + row_count < MAX_FILE_ROWS);
                    let row_count = row_count.ok_or(FormatError::Corrupt("a row group has no valid row count"))?;
                    if row_count > 0 {
                        charge(2 * size_of::<RowGroup>())?;
                        footer.row_groups.push(RowGroup {
                            metadata_range: start..offset + decoder.position as u64,
                            first_row,
                            row_count,
                        });
                    }
                    first_row += row_count;
                    Ok(())
                })
            }
            file_metadata::KEY_VALUE_METADATA => decoder.visit_list(|decoder, _| {
                let (mut key, mut value) = (&[][..], &[][..]);
                decoder.visit_fields(|decoder, id| match id {
                    key_value::KEY => decoder.read_binary().map(|bytes| key = bytes),
                    key_value::VALUE => decoder.read_binary().map(|bytes| value = bytes),
                    _ => Ok(()),
                })?;
                charge(KEY_VALUE_BYTES)?;
                key_values.insert(key, value);
                Ok(())
            }),
            file_metadata::CREATED_BY => decoder.read_binary().map(|writer| created_by = writer),
            file_metadata::COLUMN_ORDERS => decoder.visit_list(|decoder, _| {
                let mut is_known = false;
                decoder.visit_fields(|_, order| {
                    is_known = matches!(order, column_order::TYPE_ORDER | column_order::IEEE_754_TOTAL_ORDER);
                    Ok(())
                })?;
                footer.has_column_order.push(is_known);
                Ok(())
            }),
            _ => Ok(()),
        })?;
        ensure_valid(has_groups && !footer.schema.is_empty(), "it lacks the schema or the row groups")?;
        footer.row_groups.shrink_to_fit();
        footer.misorders_decimals = created_by.starts_with(b"parquet-cpp version");
        footer.annotations = FileAnnotations::parse(&key_values, created_by, charge)?;
        Ok(footer)
    }
}

/// Validates the schema tree before the parquet crate reads it, and returns [`Footer::schema_size`].
fn measure_schema(decoder: &mut Decoder<'_>) -> FormatResult<(usize, usize)> {
    // For each open group, the number of children remaining and the length of its path.
    let (mut open_groups, mut schema_size) = (vec![(1, 0)], (0, 0));
    decoder.visit_list(|decoder, _| {
        let (mut child_count, mut name_bytes) = (0, 0);
        decoder.visit_fields(|decoder, id| match id {
            schema_element::NAME => decoder.read_binary().map(|bytes| name_bytes = bytes.len()),
            schema_element::NUM_CHILDREN => decoder.read_size().map(|count| child_count = count),
            _ => Ok(()),
        })?;
        let (remaining, path_bytes) =
            open_groups.last_mut().ok_or(FormatError::Corrupt("the schema has fields outside its root"))?;
        *remaining -= 1;
        let path_bytes = *path_bytes + name_bytes;
        schema_size = (schema_size.0 + open_groups.len(), schema_size.1 + path_bytes);
        open_groups.push((child_count, path_bytes));
        while open_groups.pop_if(|(remaining, _)| *remaining == 0).is_some() {}
        if open_groups.len() > MAX_DEPTH { Err(FormatError::Unsupported("types nested over 200 deep")) } else { Ok(()) }
    })?;
    ensure_valid(open_groups.is_empty(), "the schema lacks fields")?;
    Ok(schema_size)
}

/// The metadata of one leaf column in one row group.
#[derive(Clone, Debug, Default)]
pub struct ColumnChunk<'a> {
    pub start: u64,
    /// The offset of the first data page, which is `start` if there is no dictionary.
    pub data_start: u64,
    pub codec: i64,
    /// Number of values, including nulls.
    pub value_count: u64,
    pub compressed_bytes: u64,
    pub uncompressed_bytes: u64,
    /// The minimum and maximum in the type's own order, and the deprecated ones in signed order.
    pub bounds: [Option<&'a [u8]>; 2],
    pub signed_bounds: [Option<&'a [u8]>; 2],
    /// Whether each of `bounds` is a value of the chunk, if the footer says.
    pub are_bounds_exact: [Option<bool>; 2],
    pub null_count: Option<u64>,
    pub indexes: IndexLocations,
    /// The feature that prevents reading the chunk.
    pub unsupported_feature: Option<&'static str>,
}

impl RowGroup {
    pub fn get_metadata_bytes(&self) -> usize {
        (self.metadata_range.end - self.metadata_range.start) as usize
    }

    /// Reads the row group's metadata into `buffer`, and returns its `leaf_count` column chunks.
    pub fn read_column_chunks<'a>(
        &self,
        file: &ParquetFile,
        leaf_count: usize,
        buffer: &'a mut Vec<u8>,
    ) -> Result<Vec<ColumnChunk<'a>>> {
        buffer.resize(self.get_metadata_bytes(), 0);
        let offset = self.metadata_range.start;
        if !file.footer_cache.as_ref().map_or(Ok(false), |cache| cache.try_read(buffer, offset))? {
            file.read_exact_at(buffer, offset)?;
        }
        parse_column_chunks(buffer, leaf_count)
    }
}

/// Returns the `leaf_count` column chunks of the row group whose metadata is in `buffer`.
pub fn parse_column_chunks(buffer: &[u8], leaf_count: usize) -> Result<Vec<ColumnChunk<'_>>> {
    let mut chunks = Vec::with_capacity(leaf_count);
    let parsed = Decoder::new(buffer, 0).visit_fields(|decoder, id| match id {
        row_group::COLUMNS => decoder.visit_list(|decoder, index| {
            ensure_valid(index < leaf_count, "a row group has too many columns")?;
            ColumnChunk::parse(decoder).map(|chunk| chunks.push(chunk))
        }),
        _ => Ok(()),
    });
    let checked = parsed.and_then(|()| ensure_valid(chunks.len() == leaf_count, "a row group lacks columns"));
    checked.map(|()| chunks).map_err(|error| error.into_error(FOOTER))
}

impl<'a> ColumnChunk<'a> {
    /// Returns the range of its first `max_bytes`, as far as it lies within `file`. It includes the bytes that reading
    /// the header of a short last page takes from beyond the chunk.
    pub fn get_byte_range(&self, max_bytes: u64, file: &ParquetFile) -> Range<u64> {
        self.start.min(file.size())
            ..self
                .start
                .saturating_add(self.compressed_bytes.min(max_bytes))
                .saturating_add(INITIAL_HEADER_BYTES as u64)
                .min(file.size())
    }

    fn parse(decoder: &mut Decoder<'a>) -> FormatResult<Self> {
        let mut chunk = Self { start: u64::MAX, ..Self::default() };
        decoder.visit_fields(|decoder, id| {
            match id {
                column_chunk::FILE_PATH if !decoder.read_binary()?.is_empty() => {
                    chunk.unsupported_feature = Some("pages in another file")
                }
                column_chunk::META_DATA => {
                    decoder.visit_fields(|decoder, id| chunk.parse_metadata_field(decoder, id))?
                }
                column_chunk::CRYPTO_METADATA | column_chunk::ENCRYPTED_COLUMN_METADATA => {
                    chunk.unsupported_feature = Some("encryption")
                }
                _ => chunk.indexes.parse_chunk_field(decoder, id)?,
            }
            Ok(())
        })?;
        Ok(chunk)
    }

    fn parse_metadata_field(&mut self, decoder: &mut Decoder<'a>, id: i64) -> FormatResult<()> {
        match id {
            column_metadata::CODEC => self.codec = decoder.read_i64()?,
            column_metadata::NUM_VALUES => self.value_count = decoder.read_offset()?,
            column_metadata::TOTAL_UNCOMPRESSED_SIZE => self.uncompressed_bytes = decoder.read_offset()?,
            column_metadata::TOTAL_COMPRESSED_SIZE => self.compressed_bytes = decoder.read_offset()?,
            // Some writers give a dictionary page offset of 0 when there is no dictionary.
            column_metadata::DATA_PAGE_OFFSET | column_metadata::DICTIONARY_PAGE_OFFSET => {
                let page_offset = decoder.read_offset()?;
                if page_offset > 0 {
                    self.start = self.start.min(page_offset);
                    self.data_start = self.data_start.max(page_offset);
                }
            }
            column_metadata::STATISTICS => decoder.visit_fields(|decoder, id| {
                match id {
                    statistics::MAX => self.signed_bounds[1] = Some(decoder.read_binary()?),
                    statistics::MIN => self.signed_bounds[0] = Some(decoder.read_binary()?),
                    statistics::NULL_COUNT => self.null_count = decoder.read_i64()?.try_into().ok(),
                    statistics::MAX_VALUE => self.bounds[1] = Some(decoder.read_binary()?),
                    statistics::MIN_VALUE => self.bounds[0] = Some(decoder.read_binary()?),
                    statistics::IS_MAX_VALUE_EXACT => self.are_bounds_exact[1] = Some(decoder.is_true()),
                    statistics::IS_MIN_VALUE_EXACT => self.are_bounds_exact[0] = Some(decoder.is_true()),
                    _ => {}
                }
                Ok(())
            })?,
            _ => self.indexes.parse_metadata_field(decoder, id)?,
        }
        Ok(())
    }
}
