//! The [`TableProvider`] of an Arrow stream, which is sampled by reading ahead.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use parking_lot::Mutex;
use spilljoin_common::{Error, ErrorKind, MIB, Reservation, Result};
use spilljoin_storage::{InputFile, RuntimeEnv};
use spilljoin_types::{Column, DataFile, Input, MemoryRequirement, RowBatch, ScanRequest, TableProvider, TableScan};

use super::categories::load_categories;
use super::queue::{BatchQueue, SharedReader};
use super::rows::RowConverter;
use super::scan::{ArrowScan, TableMetadata};
use super::schema::convert_schema;
use crate::read::file_schema::Field;

/// The size of a variable-length value in the estimate of a table's size.
const TYPICAL_STRING_BYTES: usize = 16;
const SAMPLE_ROWS: usize = 4096;
const SAMPLE_BYTES: usize = 4 * MIB;
/// The batches that are read ahead may take the free memory divided by this, up to [`MAX_READ_AHEAD_BYTES`].
const READ_AHEAD_DIVISOR: usize = 32;
const MAX_READ_AHEAD_BYTES: usize = 64 * MIB;
const READ_AHEAD_PURPOSE: &str = "reading an Arrow stream ahead";

pub struct ArrowTable {
    metadata: Arc<TableMetadata>,
    columns: Vec<Column>,
    files: [DataFile; 1],
    row_count: Option<u64>,
    /// `None` once the scan has started.
    queue: Mutex<Option<BatchQueue>>,
    _reservation: Reservation,
}

impl ArrowTable {
    /// Opens the stream of `reader`. Of `input`, it uses the name and `null`.
    pub fn open(
        arrow_schema: &SchemaRef,
        reader: SharedReader,
        row_count: Option<u64>,
        input: &Input,
        env: &RuntimeEnv,
    ) -> Result<Self> {
        let mut reservation = env.memory_pool.reserve(0, READ_AHEAD_PURPOSE)?;
        let mut queue = BatchQueue::new(reader, arrow_schema.clone(), env.cancellation.clone());
        let schema = convert_schema(arrow_schema, &mut reservation, |annotations| {
            load_categories(arrow_schema, row_count, &mut queue, annotations)
        })?;
        let max_bytes = (env.memory_pool.available_bytes() / READ_AHEAD_DIVISOR).min(MAX_READ_AHEAD_BYTES);
        let (buffered_rows, buffered_bytes) = read_ahead(&mut queue, row_count.is_some(), max_bytes)?;
        // The producer chooses the size of a batch, so the part of the last one beyond the limit is its memory.
        reservation.grow_to(reservation.bytes() + buffered_bytes.min(max_bytes), READ_AHEAD_PURPOSE)?;
        let row_count = if queue.has_ended() { Some(buffered_rows) } else { row_count };

        let leaf_widths = schema.leaves.iter().map(|leaf| leaf.primitive.width.unwrap_or(TYPICAL_STRING_BYTES) as u64);
        let estimated_size = row_count.unwrap_or(buffered_rows).saturating_mul(leaf_widths.sum());
        let name = input.get_display_name();
        let file = InputFile::for_source(&name, estimated_size, env);
        let null_words = input.null.iter().map(|word| word.clone().into_bytes()).collect();
        Ok(Self {
            columns: schema.fields.iter().map(Field::to_column).collect(),
            metadata: Arc::new(TableMetadata { name, schema, null_words, env: env.clone() }),
            files: [DataFile { file, is_seekable: false, has_lines: false }],
            row_count,
            queue: Mutex::new(Some(queue)),
            _reservation: reservation,
        })
    }
}

/// Buffers the batches of the sample, up to about `max_bytes`. Unless the stream `has_row_count`, it buffers more, to
/// find the end of a short one. Returns the buffered rows and bytes.
fn read_ahead(queue: &mut BatchQueue, has_row_count: bool, max_bytes: usize) -> Result<(u64, usize)> {
    let mut row_count: usize = queue.buffered.iter().map(RecordBatch::num_rows).sum();
    let mut bytes: usize = queue.buffered.iter().map(RecordBatch::get_array_memory_size).sum();
    loop {
        let needs_batch = if has_row_count {
            bytes < max_bytes && row_count < SAMPLE_ROWS
        } else {
            // A stream of one batch, however large, is known to end only after a second read.
            bytes < max_bytes || queue.buffered.len() < 2
        };
        if needs_batch && let Some(batch) = queue.buffer_batch()? {
            row_count += batch.num_rows();
            bytes += batch.get_array_memory_size();
        } else {
            return Ok((row_count as u64, bytes));
        }
    }
}

fn create_rescan_error() -> Error {
    Error::internal("an Arrow stream was read after the start of its scan")
}

impl TableProvider for ArrowTable {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn files(&self) -> &[DataFile] {
        &self.files
    }

    fn sample(&self, request: &ScanRequest, visit: &mut dyn FnMut(&RowBatch<'_>)) -> Result<Option<u64>> {
        let queue = self.queue.lock().as_ref().map(BatchQueue::clone_buffered).ok_or_else(create_rescan_error)?;
        let mut reader = ArrowScan::new(self.metadata.clone(), queue, request).create_reader()?;
        let (mut row_count, mut bytes) = (0, 0);
        while row_count < SAMPLE_ROWS && bytes < SAMPLE_BYTES {
            match reader.next_batch() {
                Ok(Some(batch)) => {
                    visit(&batch);
                    row_count += batch.row_count();
                    bytes += batch.bytes.len();
                }
                Err(error) if !matches!(error.kind(), ErrorKind::Data | ErrorKind::Budget) => return Err(error),
                // A data error only ends the sample. The scan reports it.
                _ => break,
            }
        }
        Ok(self.row_count)
    }

    fn is_columnar(&self) -> bool {
        true
    }

    fn get_memory_requirement(&self, request: &ScanRequest) -> MemoryRequirement {
        MemoryRequirement {
            shared_bytes: 0,
            per_thread_bytes: RowConverter::get_memory_bytes(request, &self.metadata.schema),
        }
    }

    fn scan(&self, request: &ScanRequest) -> Result<Box<dyn TableScan>> {
        let queue = self.queue.lock().take().ok_or_else(create_rescan_error)?;
        Ok(Box::new(ArrowScan::new(self.metadata.clone(), queue, request)))
    }
}
