//! Streams a Parquet checkpoint or sidecar as Arrow batches, with the parquet crate's reader.
//!
//! That reader allocates whatever a page header says. So [`PageSource`] inspects each header first, and reserves the page.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use delta_kernel::engine::arrow_conversion::TryFromArrow;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::engine::arrow_utils::{ReorderIndex, fixup_parquet_read, parquet_read_plan};
use delta_kernel::engine::reader_options;
use delta_kernel::parquet::arrow::ProjectionMask;
use delta_kernel::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use delta_kernel::parquet::errors::ParquetError;
use delta_kernel::parquet::file::metadata::{FooterTail, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};
use delta_kernel::parquet::file::reader::{ChunkReader, Length};
use delta_kernel::schema::{SchemaRef, StructType};
use parking_lot::Mutex;
use spilljoin_common::{Error, KIB, Reservation, Result};

use crate::LOG_PURPOSE;
use crate::error::create_log_error;
use crate::log_store::LogFile;

/// The length of the footer, and the magic number.
const TAIL_BYTES: usize = 8;
/// The memory of a decoded footer and of its schemas, as a multiple of its length.
const FOOTER_EXPANSION: usize = 16;
/// A batch has at most this many rows, and about this many bytes.
const MAX_BATCH_ROWS: usize = 1024;
const BATCH_BYTES: usize = 256 * KIB;
/// A batch is built in buffers that double, while the previous one is still in use.
const BATCH_COPY_COUNT: usize = 4;
/// A data page is decompressed while the previous one is in use, and a dictionary is decoded into a copy.
const PAGE_COPY_COUNT: usize = 2;
/// Thrift's compact header of a 32-bit integer field whose id follows the previous one.
const NEXT_I32_FIELD: u8 = 0x15;
/// The maximum size of the first two fields of a page header.
const HEADER_PREFIX_BYTES: u64 = 12;
const DICTIONARY_PAGE: usize = 2;

/// Returns the schema of the Parquet `file`.
pub(crate) fn read_schema(file: &LogFile) -> Result<SchemaRef> {
    let (metadata, _reservation) = read_footer(file)?;
    StructType::try_from_arrow(metadata.schema().as_ref()).map(Arc::new).map_err(create_log_error)
}

fn read_footer(file: &LogFile) -> Result<(ArrowReaderMetadata, Reservation)> {
    let tail_offset = file.size().saturating_sub(TAIL_BYTES as u64);
    let tail = FooterTail::try_from(&file.read_range(tail_offset, TAIL_BYTES)?[..]).map_err(create_log_error)?;
    let footer = file.read_range(tail_offset.saturating_sub(tail.metadata_length() as u64), tail.metadata_length())?;
    let reservation = file.reserve_memory(FOOTER_EXPANSION * footer.len())?;
    let metadata = ParquetMetaDataReader::decode_metadata(&footer)
        .and_then(|metadata| ArrowReaderMetadata::try_new(Arc::new(metadata), reader_options()));
    Ok((metadata.map_err(create_log_error)?, reservation))
}

pub(crate) struct CheckpointReader {
    url: String,
    schema: SchemaRef,
    reader: ParquetRecordBatchReader,
    reorder_indices: Vec<ReorderIndex>,
    source: PageSource,
    batch_reservation: Reservation,
    _footer_reservation: Reservation,
}

impl CheckpointReader {
    /// Returns a reader of the fields of `schema`. The kernel knows `file` as `url`.
    pub fn new(file: LogFile, url: String, schema: &SchemaRef) -> Result<Self> {
        let (metadata, footer_reservation) = read_footer(&file)?;
        let (reorder_indices, mask) = parquet_read_plan(schema, &metadata).map_err(create_log_error)?;
        let mask = mask.unwrap_or_else(ProjectionMask::all);
        let row_groups = metadata.metadata().row_groups().iter();
        let row_bytes = row_groups.map(|row_group| estimate_row_bytes(row_group, &mask)).fold(1, usize::max);
        let batch_reservation = file.reserve_memory(BATCH_COPY_COUNT.saturating_mul(BATCH_BYTES.max(row_bytes)))?;
        let source = PageSource::new(file, metadata.metadata())?;
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(source.clone(), metadata)
            .with_projection(mask)
            .with_batch_size((BATCH_BYTES / row_bytes).clamp(1, MAX_BATCH_ROWS))
            .build();
        Ok(Self {
            url,
            schema: schema.clone(),
            reader: reader.map_err(|error| source.convert_error(error))?,
            reorder_indices,
            source,
            batch_reservation,
            _footer_reservation: footer_reservation,
        })
    }

    pub fn read_batch(&mut self) -> Result<Option<ArrowEngineData>> {
        let Some(batch) = self.reader.next().transpose().map_err(|error| self.source.convert_error(error))? else {
            return Ok(None);
        };
        // The footer underestimates the values that a dictionary repeats.
        self.batch_reservation.grow_to(2 * batch.get_array_memory_size(), LOG_PURPOSE)?;
        let data = fixup_parquet_read(batch, &self.reorder_indices, None, Some(&self.url), Some(&self.schema));
        data.map(Some).map_err(create_log_error)
    }
}

/// Returns the mean size of the columns of `mask` in a row of `row_group`.
fn estimate_row_bytes(row_group: &RowGroupMetaData, mask: &ProjectionMask) -> usize {
    let chunks = row_group.columns().iter().enumerate().filter(|(leaf, _)| mask.leaf_included(*leaf));
    let total_bytes = chunks.map(|(_, chunk)| chunk.uncompressed_size()).fold(0, i64::saturating_add);
    (total_bytes / row_group.num_rows().max(1)).try_into().unwrap_or(0)
}

/// The bytes of a checkpoint, for the parquet crate.
#[derive(Clone)]
struct PageSource {
    file: LogFile,
    state: Arc<Mutex<PageState>>,
}

struct PageState {
    /// The offset of each column chunk with the index of its leaf, sorted.
    chunk_offsets: Vec<(u64, usize)>,
    /// For each leaf, the uncompressed sizes of its largest data page and of its largest dictionary so far.
    max_page_bytes: Vec<[usize; 2]>,
    reservation: Reservation,
    /// The parquet crate would keep only the text of this error.
    failure: Option<Error>,
}

impl PageSource {
    fn new(file: LogFile, metadata: &ParquetMetaData) -> Result<Self> {
        let chunks = metadata.row_groups().iter().flat_map(|row_group| row_group.columns().iter().enumerate());
        let mut chunk_offsets = Vec::new();
        for (leaf, chunk) in chunks {
            let offset = u64::try_from(chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()));
            let offset = offset.ok().filter(|_| chunk.compressed_size() >= 0);
            chunk_offsets.push((offset.ok_or_else(|| create_log_error("a column chunk has a negative range"))?, leaf));
        }
        chunk_offsets.sort_unstable();
        let max_page_bytes = vec![[0; 2]; metadata.file_metadata().schema_descr().num_columns()];
        let state = PageState { chunk_offsets, max_page_bytes, reservation: file.reserve_memory(0)?, failure: None };
        Ok(Self { file, state: Arc::new(Mutex::new(state)) })
    }

    /// Reserves the memory of the page whose header is at `offset`.
    fn reserve_page(&self, offset: u64) -> Result<()> {
        let prefix_len = self.file.size().saturating_sub(offset).min(HEADER_PREFIX_BYTES);
        let mut header = &self.file.read_range(offset, prefix_len as usize)?[..];
        let page = read_size_field(&mut header).zip(read_size_field(&mut header));
        let (page_type, page_bytes) = page.ok_or_else(|| create_log_error("a page header is damaged"))?;
        let PageState { chunk_offsets, max_page_bytes, reservation, .. } = &mut *self.state.lock();
        let chunk_index = chunk_offsets.partition_point(|(start, _)| *start <= offset).saturating_sub(1);
        let max_bytes = &mut max_page_bytes[chunk_offsets[chunk_index].1][usize::from(page_type == DICTIONARY_PAGE)];
        let additional_bytes = page_bytes.saturating_sub(*max_bytes);
        *max_bytes += additional_bytes;
        reservation.grow_to(reservation.bytes() + PAGE_COPY_COUNT * additional_bytes, LOG_PURPOSE)
    }

    fn record_failure(&self, error: Error) -> io::Error {
        self.state.lock().failure.get_or_insert(error).clone().into()
    }

    /// Returns the failure of this source that caused `error`, or else `error` as damage.
    fn convert_error(&self, error: impl std::fmt::Display) -> Error {
        self.state.lock().failure.take().unwrap_or_else(|| create_log_error(error))
    }
}

/// Consumes a Thrift field that is a non-negative 32-bit integer, in zigzag and variable-length encoding.
fn read_size_field(bytes: &mut &[u8]) -> Option<usize> {
    let encoded = bytes.strip_prefix(&[NEXT_I32_FIELD])?;
    let (digits, rest) = encoded.split_at(encoded.iter().take(5).position(|byte| *byte < 0x80)? + 1);
    *bytes = rest;
    let zigzag = digits.iter().rev().fold(0, |number, byte| number << 7 | usize::from(byte & 0x7f));
    zigzag.is_multiple_of(2).then_some(zigzag / 2)
}

impl Length for PageSource {
    fn len(&self) -> u64 {
        self.file.size()
    }
}

impl ChunkReader for PageSource {
    type T = HeaderReader;

    fn get_read(&self, offset: u64) -> Result<HeaderReader, ParquetError> {
        Ok(HeaderReader { source: self.clone(), offset, block: None })
    }

    fn get_bytes(&self, offset: u64, len: usize) -> Result<Bytes, ParquetError> {
        Ok(self.file.read_range(offset, len).map_err(|error| self.record_failure(error))?)
    }
}

/// Reads a page header. The parquet crate also creates readers at other offsets, but never reads from those.
struct HeaderReader {
    source: PageSource,
    offset: u64,
    /// The bytes from `offset` on; `None` before the first read.
    block: Option<Bytes>,
}

impl HeaderReader {
    fn read_bytes(&mut self, buffer: &mut [u8]) -> Result<usize> {
        if self.block.is_none() {
            self.source.reserve_page(self.offset)?;
        }
        let block = self.block.get_or_insert_default();
        if block.is_empty() {
            *block = self.source.file.read_block(self.offset)?;
        }
        let len = block.len().min(buffer.len());
        block.copy_to_slice(&mut buffer[..len]);
        self.offset += len as u64;
        Ok(len)
    }
}

impl Read for HeaderReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_bytes(buffer).map_err(|error| self.source.record_failure(error))
    }
}
