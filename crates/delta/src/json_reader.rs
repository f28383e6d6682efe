//! Streams a commit, or a checkpoint in JSON, as Arrow batches of a bounded size.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use delta_kernel::arrow::json::ReaderBuilder;
use delta_kernel::arrow::json::reader::Decoder;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::engine::arrow_utils::{ReorderIndex, build_json_reorder_indices, fixup_json_read, json_arrow_schema};
use delta_kernel::schema::SchemaRef;
use spilljoin_common::{KIB, MIB, Reservation, Result};

use crate::LOG_PURPOSE;
use crate::error::create_log_error;
use crate::log_store::LogFile;

/// A batch ends after this many actions, or after the line with which it reaches this many bytes of text.
const MAX_BATCH_ROWS: usize = 1024;
const MAX_BATCH_BYTES: usize = 128 * KIB;
/// The memory of the decoder's tape and of the arrays, as a multiple of the text of a batch.
const TEXT_EXPANSION: usize = 12;
/// The initial capacity of the tape.
const DECODER_BYTES: usize = MIB;

pub(crate) struct JsonReader {
    file: LogFile,
    url: String,
    decoder: Decoder,
    reorder_indices: Vec<ReorderIndex>,
    /// The unread part of the current block, and its offset in the file.
    block: Bytes,
    offset: u64,
    /// The 1-based number of the line at `offset`.
    line: u64,
    reservation: Reservation,
}

impl JsonReader {
    /// Returns a reader of the fields of `schema`. The kernel knows `file` as `url`.
    pub fn new(file: LogFile, url: String, schema: &SchemaRef) -> Result<Self> {
        if file.size() == 0 {
            return Err(create_log_error("the file is empty"));
        }
        let reservation = file.reserve_memory(DECODER_BYTES)?;
        let builder = ReaderBuilder::new(Arc::new(json_arrow_schema(schema).map_err(create_log_error)?));
        let decoder = builder.with_batch_size(MAX_BATCH_ROWS).with_coerce_primitive(true).build_decoder();
        Ok(Self {
            file,
            url,
            decoder: decoder.map_err(create_log_error)?,
            reorder_indices: build_json_reorder_indices(schema).map_err(create_log_error)?,
            block: Bytes::new(),
            offset: 0,
            line: 1,
            reservation,
        })
    }

    pub fn read_batch(&mut self) -> Result<Option<ArrowEngineData>> {
        let mut batch_bytes = 0;
        while batch_bytes < MAX_BATCH_BYTES || self.decoder.is_empty() || self.decoder.has_partial_record() {
            if self.block.is_empty() {
                self.block = self.file.read_block(self.offset)?;
            }
            let line_len = memchr::memchr(b'\n', &self.block).map_or(self.block.len(), |index| index + 1);
            batch_bytes += line_len;
            self.reservation.grow_to(DECODER_BYTES + TEXT_EXPANSION * batch_bytes, LOG_PURPOSE)?;
            let decoded = self.decoder.decode(&self.block[..line_len]);
            let decoded_len = decoded.map_err(|error| create_log_error(error).at_line(self.line))?;
            // The file has ended, or the batch is full.
            if decoded_len == 0 {
                break;
            }
            self.line += u64::from(self.block[decoded_len - 1] == b'\n');
            self.block.advance(decoded_len);
            self.offset += decoded_len as u64;
        }
        match self.decoder.flush().map_err(create_log_error)? {
            Some(batch) => fixup_json_read(batch, &self.reorder_indices, &self.url).map(Some).map_err(create_log_error),
            None => Ok(None),
        }
    }
}
