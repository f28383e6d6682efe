//! The sink for CSV, TSV and JSON Lines, with optional compression.
//!
//! A batch is formatted and compressed in slices. `encode` continues until the writer's buffer is full, which for a
//! typical batch means to its end; `write` encodes the rest while it holds the lock. Memory use is therefore
//! independent of the row size.

use std::sync::Arc;

use parking_lot::Mutex;
use spilljoin_common::{KIB, MIB, Result};
use spilljoin_json::{EncodePosition, JsonRowEncoder};
use spilljoin_storage::OutputFile;
use spilljoin_types::{Codec, Column, Dialect, Encoding, MemoryRequirement, SinkFile, SinkWriter, TableSink, WaitFn};

use crate::compress::Compressor;
use crate::field_scanner::FieldScanner;

/// The text format of the rows.
pub(crate) enum Syntax {
    Delimited(Dialect),
    Json(JsonRowEncoder),
}

/// The limits on the encoded text that a writer buffers.
const MIN_OUTPUT_BYTES: usize = 128 * KIB;
const MAX_OUTPUT_BYTES: usize = 4 * MIB;
/// A part file can end after each piece of a batch, which is its maximum size divided by this.
const MIN_PIECES_PER_PART: u64 = 16;

/// What all the text files of one output have in common.
pub(crate) struct TextFormat {
    syntax: Syntax,
    codec: Option<Codec>,
    column_count: usize,
    /// The amount of text that is compressed at a time.
    slice_bytes: usize,
    /// `encode` stops once it has produced this many bytes.
    output_bytes: usize,
    /// The encoded start of each file.
    header: Vec<u8>,
    shared_bytes: usize,
}

impl TextFormat {
    /// Creates a format whose writers each buffer about `buffer_bytes`.
    pub fn new(syntax: Syntax, codec: Option<Codec>, columns: &[Column], buffer_bytes: usize) -> Result<Self> {
        let (mut header, names_bytes) = match &syntax {
            Syntax::Delimited(dialect) => (encode_header(*dialect, columns), 0),
            Syntax::Json(encoder) => (Vec::new(), encoder.get_memory_bytes()),
        };
        if let Some(codec) = codec {
            // An empty header still produces a member, because a compressed file of zero bytes is invalid.
            Compressor::new(codec)?.compress(&std::mem::take(&mut header), &mut header)?;
        }
        let output_bytes = buffer_bytes.clamp(MIN_OUTPUT_BYTES, MAX_OUTPUT_BYTES);
        let (slice_bytes, shared_bytes) = ((output_bytes / 2).min(MIB), header.capacity() + names_bytes);
        Ok(Self { syntax, codec, column_count: columns.len(), slice_bytes, output_bytes, header, shared_bytes })
    }

    /// Returns the capacities of a writer's buffers: uncompressed text, and encoded output.
    fn get_buffer_capacities(&self) -> (usize, usize) {
        match (&self.syntax, self.codec) {
            (Syntax::Delimited(_), None) => (0, 0),
            (Syntax::Delimited(_), Some(_)) => {
                (0, self.output_bytes + Compressor::get_max_compressed_bytes(self.slice_bytes))
            }
            (Syntax::Json(encoder), None) => (0, self.output_bytes + encoder.get_max_overshoot_bytes()),
            (Syntax::Json(encoder), Some(_)) => {
                let text = self.slice_bytes + encoder.get_max_overshoot_bytes();
                (text, self.output_bytes + Compressor::get_max_compressed_bytes(text))
            }
        }
    }
}

pub(crate) struct TextSink {
    format: Arc<TextFormat>,
    file: SinkFile,
    /// Serializes the writes of whole batches.
    write_lock: Mutex<()>,
}

impl TextSink {
    pub fn new(file: SinkFile, format: Arc<TextFormat>) -> Self {
        Self { format, file, write_lock: Mutex::new(()) }
    }

    /// Writes the header if the file is new. A part file that `next_bytes` more would make too large is ended first.
    fn prepare_file(&self, next_bytes: usize) -> Result<()> {
        match self.file.get_written_bytes() {
            Some(bytes) if !self.file.exceeds_max_bytes(bytes + next_bytes as u64) => Ok(()),
            _ => self.file.end_part().and_then(|()| self.file.append(&self.format.header)),
        }
    }
}

fn encode_header(dialect: Dialect, columns: &[Column]) -> Vec<u8> {
    let mut line = Vec::new();
    for (index, column) in columns.iter().enumerate() {
        line.extend((index > 0).then_some(dialect.delimiter));
        // Readers treat an unquoted space after every separator of a header as part of the separator.
        if index > 0 && column.name.starts_with(' ') {
            dialect.push_quoted(column.name.as_bytes(), &mut line);
        } else {
            dialect.push_field(column.name.as_bytes(), &mut line);
        }
    }
    Encoding::Delimited(dialect).end_row(0, &mut line);
    line
}

impl TableSink for TextSink {
    fn encoding(&self) -> Encoding {
        match self.format.syntax {
            Syntax::Delimited(dialect) => Encoding::Delimited(dialect),
            Syntax::Json(_) => Encoding::Binary,
        }
    }

    fn get_memory_requirement(&self, _batch_bytes: usize) -> MemoryRequirement {
        let (text, output) = self.format.get_buffer_capacities();
        MemoryRequirement {
            shared_bytes: self.format.shared_bytes,
            per_thread_bytes: text + output + self.format.codec.map_or(0, Compressor::get_memory_bytes),
        }
    }

    fn open(&self, file: OutputFile) {
        self.file.open(file);
    }

    fn create_writer(&self, _is_ordered: bool) -> Result<Box<dyn SinkWriter + '_>> {
        let (text, output) = self.format.get_buffer_capacities();
        Ok(Box::new(TextWriter {
            sink: self,
            compressor: self.format.codec.map(Compressor::new).transpose()?,
            text: Vec::with_capacity(text),
            output: Vec::with_capacity(output),
            copied_len: 0,
            json_position: EncodePosition::default(),
            is_batch_done: true,
        }))
    }

    fn finish(&self) -> Result<()> {
        if self.file.is_required() { self.prepare_file(0) } else { self.file.end_part() }
    }
}

struct TextWriter<'a> {
    sink: &'a TextSink,
    compressor: Option<Compressor>,
    text: Vec<u8>,
    output: Vec<u8>,
    /// The position in the current batch: `copied_len` for delimited rows, and `json_position` for binary rows.
    copied_len: usize,
    json_position: EncodePosition,
    is_batch_done: bool,
}

impl TextWriter<'_> {
    /// Replaces `output` with the next encoded part of the batch `rows`.
    fn fill_output(&mut self, rows: &[u8]) -> Result<()> {
        let TextFormat { syntax, slice_bytes, output_bytes, .. } = &*self.sink.format;
        self.output.clear();
        while !self.is_batch_done && self.output.len() < *output_bytes {
            match (syntax, &mut self.compressor) {
                (Syntax::Delimited(_), None) => self.is_batch_done = true,
                (Syntax::Delimited(_), Some(compressor)) => {
                    let end = rows.len().min(self.copied_len + slice_bytes);
                    compressor.compress(&rows[self.copied_len..end], &mut self.output)?;
                    (self.copied_len, self.is_batch_done) = (end, end == rows.len());
                }
                (Syntax::Json(encoder), None) => {
                    self.is_batch_done =
                        encoder.encode_rows(rows, &mut self.json_position, *output_bytes, &mut self.output);
                }
                (Syntax::Json(encoder), Some(compressor)) => {
                    self.text.clear();
                    self.is_batch_done =
                        encoder.encode_rows(rows, &mut self.json_position, *slice_bytes, &mut self.text);
                    compressor.compress(&self.text, &mut self.output)?;
                }
            }
        }
        Ok(())
    }

    /// Writes `rows` to one file.
    fn write_piece(&mut self, rows: &[u8], wait: WaitFn<'_>) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        (self.copied_len, self.json_position, self.is_batch_done) = (0, EncodePosition::default(), false);
        self.fill_output(rows)?;
        wait()?;
        let sink = self.sink;
        let _guard = sink.write_lock.lock();
        if let (Syntax::Delimited(_), None) = (&sink.format.syntax, sink.format.codec) {
            sink.prepare_file(rows.len())?;
            return sink.file.append(rows);
        }
        sink.prepare_file(self.output.len())?;
        while !self.output.is_empty() {
            sink.file.append(&self.output)?;
            self.fill_output(rows)?;
        }
        Ok(())
    }
}

impl SinkWriter for TextWriter<'_> {
    fn push_rows(&mut self, rows: &[u8], wait: WaitFn<'_>) -> Result<()> {
        let piece_bytes = self.sink.file.max_bytes().map_or(u64::MAX, |max_bytes| max_bytes / MIN_PIECES_PER_PART);
        let (mut scanner, mut start) = (FieldScanner::new(rows, self.sink.encoding()), 0);
        // JSON repeats the names of the columns in each row.
        let name_bytes =
            if let Syntax::Json(encoder) = &self.sink.format.syntax { encoder.get_name_bytes() } else { 0 };
        let needs_pieces = piece_bytes < u64::MAX && (name_bytes > 0 || rows.len() as u64 > piece_bytes);
        let mut added_bytes = 0;
        while needs_pieces && scanner.has_next_row() {
            scanner.skip_fields(self.sink.format.column_count);
            added_bytes += name_bytes;
            if (scanner.offset() - start + added_bytes) as u64 > piece_bytes {
                self.write_piece(&rows[start..scanner.offset()], wait)?;
                (start, added_bytes) = (scanner.offset(), 0);
            }
        }
        self.write_piece(&rows[start..], wait)
    }
}
