//! Per-thread text reader: parses each chunk speculatively, and verifies it against the previous chunk's handoff.

use std::mem::take;
use std::ops::Range;
use std::sync::Arc;

use spilljoin_common::{Error, ErrorKind, Reservation, Result};
use spilljoin_types::{BatchReader, RowBatch, RowSize, ScanPosition, TableScan};

use super::chunk::Chunk;
use super::dispatcher::{Morsel, MorselDispatcher};
use super::handoff::{Handoff, SpanningRow, create_abandoned_error};
use super::syntax::{ParseResult, Parser, Syntax};

pub(super) struct TextScan<S>(pub Arc<MorselDispatcher<S>>);

impl<S: Syntax> TableScan for TextScan<S> {
    fn create_reader(&self) -> Result<Box<dyn BatchReader>> {
        Ok(Box::new(ChunkReader::new(self.0.clone())))
    }
}

struct ChunkReader<S: Syntax> {
    dispatcher: Arc<MorselDispatcher<S>>,
    parser: S::Parser,
    chunk: Chunk,
    /// Number of bytes of `chunk` that have been consumed.
    consumed_bytes: usize,
    morsel: Option<Morsel>,
    /// Present from when the morsel's predecessors are verified until its last batch.
    handoff: Option<Handoff>,
    /// The row of the current batch, if it spanned chunks.
    spanning_row: SpanningRow,
}

/// The source of the rows that the parser holds.
struct BatchSource {
    /// Their range in the chunk; `None` for a row that spanned chunks.
    text: Option<Range<usize>>,
    start: ScanPosition,
}

impl<S: Syntax> BatchReader for ChunkReader<S> {
    fn next_batch(&mut self) -> Result<Option<RowBatch<'_>>> {
        if take(&mut self.spanning_row).reservation.is_some() {
            self.parser = create_parser(&self.dispatcher);
        }
        if self.handoff.is_none() {
            self.release_morsel();
            self.dispatcher.table.env.cancellation.check()?;
            self.dispatcher.check_failure()?;
            self.morsel = self.dispatcher.next_morsel(&mut self.chunk);
        }
        let Some(mut morsel) = self.morsel.take() else { return Ok(None) };
        let (morsel_index, file_index) = (morsel.index, morsel.file_index);
        let result = self.parse_next_batch(&mut morsel).map_err(|error| self.record_failure(&mut morsel, error));
        self.morsel = Some(morsel);
        let BatchSource { text, start } = result.inspect_err(|_| self.release_morsel())?;
        let text = text.map_or(&self.spanning_row.bytes[..], |range| &self.chunk.text()[range]);
        let stored_bytes = if self.consumed_bytes == self.chunk.text().len() { self.chunk.stored_bytes } else { 0 };
        let batch = self.parser.get_rows(text).into_batch(file_index, start.line, morsel_index, stored_bytes);
        let position = self.dispatcher.table.files[file_index].source.get_text_size().map(|_| start);
        Ok(Some(RowBatch { is_last_in_morsel: self.handoff.is_none(), position, ..batch }))
    }
}

fn create_parser<S: Syntax>(dispatcher: &MorselDispatcher<S>) -> S::Parser {
    dispatcher.table.syntax.create_parser(&dispatcher.request, dispatcher.sizing.limits, false)
}

impl<S: Syntax> ChunkReader<S> {
    pub fn new(dispatcher: Arc<MorselDispatcher<S>>) -> Self {
        let (parser, chunk, row) = (create_parser(&dispatcher), Chunk::default(), SpanningRow::default());
        Self { dispatcher, parser, chunk, consumed_bytes: 0, morsel: None, handoff: None, spanning_row: row }
    }

    /// Parses and verifies the next batch of `morsel`.
    fn parse_next_batch(&mut self, morsel: &mut Morsel) -> Result<BatchSource> {
        let mut speculative_parse = None;
        let mut handoff = match self.handoff.take() {
            Some(handoff) => {
                self.continue_morsel(morsel)?;
                handoff
            }
            None => {
                self.consumed_bytes = 0;
                speculative_parse = Some(self.parser.parse(morsel.file_index, self.chunk.text()));
                self.receive_handoff(morsel)?
            }
        };
        let start = handoff.next_row;
        let text = if handoff.partial_row.len == 0 {
            self.parse_rows(morsel, &mut handoff, speculative_parse).map(Some)
        } else {
            self.continue_spanning_row(morsel, &mut handoff).map(|()| None)
        };
        let text = text.map_err(|error| error.at_line(handoff.next_row.line))?;
        let is_chunk_consumed = self.consumed_bytes == self.chunk.text().len();
        if let Some(failure) = self.chunk.failure.take_if(|_| is_chunk_consumed) {
            return Err(failure);
        }
        let has_more_text =
            if self.chunk.is_last { handoff.partial_row.len > 0 } else { morsel.local_stream.is_some() };
        if !is_chunk_consumed || has_more_text {
            self.handoff = Some(handoff);
        } else {
            self.publish_handoff(morsel, handoff)?;
        }
        Ok(BatchSource { text, start })
    }

    fn continue_morsel(&mut self, morsel: &mut Morsel) -> Result<()> {
        self.dispatcher.table.env.cancellation.check()?;
        if self.consumed_bytes == self.chunk.text().len() {
            self.chunk.stored_bytes = 0;
            if let Some(stream) = morsel.local_stream.as_mut().filter(|_| !self.chunk.is_last) {
                stream.read_chunk(&self.dispatcher.create_splitter(morsel.file_index), &mut self.chunk);
                self.consumed_bytes = 0;
            }
        }
        Ok(())
    }

    fn receive_handoff(&self, morsel: &Morsel) -> Result<Handoff> {
        if self.chunk.is_first {
            return Ok(Handoff {
                next_row: self.dispatcher.get_start_position(morsel.file_index),
                partial_row: SpanningRow::default(),
            });
        }
        self.dispatcher.wait_for_predecessors(morsel.index)?;
        let is_adjacent =
            |handoff: &Handoff| handoff.next_row.offset + handoff.partial_row.len as u64 == self.chunk.offset;
        let create_changed_error = || Error::data("the file changed while it was being read");
        let handoff = morsel.file_state.handoff.lock().take();
        handoff.filter(is_adjacent).ok_or_else(|| self.chunk.failure.clone().unwrap_or_else(create_changed_error))
    }

    fn publish_handoff(&self, morsel: &mut Morsel, handoff: Handoff) -> Result<()> {
        let source = &self.dispatcher.table.files[morsel.file_index].source;
        if self.chunk.is_last {
            source.file().check_unchanged()?;
        } else {
            *morsel.file_state.handoff.lock() = Some(handoff);
        }
        self.dispatcher.verified_morsels.mark_finished(morsel.index);
        if let Some(window) = morsel.next_window.take() {
            window.map(source);
        }
        Ok(())
    }

    /// Parses the rest of the chunk, which starts at a row. `speculative_parse` is the result, if it is already known.
    fn parse_rows(
        &mut self,
        morsel: &Morsel,
        handoff: &mut Handoff,
        speculative_parse: Option<ParseResult>,
    ) -> Result<Range<usize>> {
        let window_end = self.chunk.get_window_end(self.consumed_bytes, self.dispatcher.sizing.limits.text_bytes);
        let text = &self.chunk.text()[self.consumed_bytes..window_end];
        let parsed = speculative_parse.unwrap_or_else(|| self.parser.parse(morsel.file_index, text));
        let (range, is_full) = (self.consumed_bytes..self.consumed_bytes + parsed.consumed_bytes, parsed.is_full);
        commit_parse(&self.dispatcher, &mut self.parser, morsel, text, parsed, &mut handoff.next_row)?;
        let batch_bytes = self.parser.get_rows(&text[..range.len()]).bytes.len();
        if batch_bytes > self.dispatcher.sizing.oversized_threshold_bytes {
            reserve_oversized(&self.dispatcher, morsel, &mut self.spanning_row.reservation, batch_bytes)?;
        }
        self.consumed_bytes = range.end;
        if !is_full && self.extend_row(morsel, &mut handoff.partial_row, window_end)? {
            // A row end that the parser missed is possible only if a mapped file has changed.
            return Err(Error::internal("a whole row was left unparsed"));
        }
        Ok(range)
    }

    /// Extends a row that began in an earlier chunk. The parser then holds that row if it is complete, or no rows.
    fn continue_spanning_row(&mut self, morsel: &Morsel, handoff: &mut Handoff) -> Result<()> {
        let window_end = self.chunk.get_window_end(self.consumed_bytes, self.dispatcher.sizing.limits.text_bytes);
        let has_line_ending = self.extend_row(morsel, &mut handoff.partial_row, window_end)?;
        let (syntax, sizing, row) = (&self.dispatcher.table.syntax, &self.dispatcher.sizing, &mut handoff.partial_row);
        let stored_len = row.len;
        let is_oversized = row.len > sizing.max_row_bytes + 2 || row.reservation_error.is_some();
        let is_chunk_consumed = self.consumed_bytes == self.chunk.text().len();
        let is_end_of_file =
            !has_line_ending && is_chunk_consumed && self.chunk.is_last && self.chunk.failure.is_none();
        if is_end_of_file {
            row.bytes.reserve_exact(1);
            row.bytes.push(b'\n');
            row.len += 1;
        }
        let is_complete = has_line_ending || is_end_of_file;
        if (is_complete || is_oversized) && row.bytes.len() == row.len {
            let row_bytes = if is_oversized { &row.bytes[..row.len.min(sizing.max_row_bytes)] } else { &row.bytes };
            if let Some(line_len) = syntax.find_skipped_line(morsel.file_index, row_bytes, is_oversized) {
                return self.skip_first_line(morsel, handoff, line_len, stored_len);
            }
        }
        if is_oversized {
            (row.bytes, row.reservation) = (Vec::new(), None);
        }
        if is_end_of_file && let Some(error) = syntax.create_unterminated_error(row.state) {
            return Err(error);
        }
        if is_complete {
            let len = row.len - if row.bytes.ends_with(b"\r\n") { 2 } else { 1 };
            if let Some(error) = row.reservation_error.take().filter(|_| len <= sizing.max_row_bytes) {
                return Err(error);
            }
            if len > sizing.max_row_bytes || row.bytes.len() < row.len {
                return Err(RowSize::Exact(len).create_limit_error(sizing.max_row_bytes));
            }
            self.spanning_row = take(row);
        } else if row.exceeds_measuring_limit(sizing.max_row_bytes) {
            return Err(syntax
                .create_unterminated_error(row.state)
                .unwrap_or_else(|| RowSize::Partial(row.len).create_limit_error(sizing.max_row_bytes)));
        }
        let parsed = self.parser.parse(morsel.file_index, &self.spanning_row.bytes);
        if parsed.error.is_none() && parsed.consumed_bytes != self.spanning_row.len {
            return Err(Error::internal("a whole row was left unparsed"));
        }
        commit_parse(
            &self.dispatcher,
            &mut self.parser,
            morsel,
            &self.spanning_row.bytes,
            parsed,
            &mut handoff.next_row,
        )?;
        let batch_bytes = self.parser.get_rows(&self.spanning_row.bytes).bytes.len();
        if batch_bytes > sizing.oversized_threshold_bytes {
            reserve_oversized(&self.dispatcher, morsel, &mut self.spanning_row.reservation, batch_bytes)?;
        }
        Ok(())
    }

    /// Rejects the first `line_len` bytes of the row in `handoff`, and rewinds the chunk to the rest of the row.
    /// `stored_len` is the row's length excluding any line ending that the reader appended.
    fn skip_first_line(
        &mut self,
        morsel: &Morsel,
        handoff: &mut Handoff,
        line_len: usize,
        stored_len: usize,
    ) -> Result<()> {
        let SpanningRow { mut bytes, reservation, .. } = take(&mut handoff.partial_row);
        let rejects = bytes[..line_len].to_vec();
        let parsed = ParseResult {
            consumed_bytes: line_len,
            line_count: 1,
            bad_count: 1,
            rejects,
            ..self.parser.parse(morsel.file_index, &[])
        };
        commit_parse(&self.dispatcher, &mut self.parser, morsel, &bytes, parsed, &mut handoff.next_row)?;
        let rewind_len = stored_len.saturating_sub(line_len);
        if rewind_len <= self.consumed_bytes {
            self.consumed_bytes -= rewind_len;
        } else {
            bytes.truncate(stored_len);
            bytes.drain(..line_len);
            self.chunk.prepend(bytes, take(&mut self.consumed_bytes), reservation);
        }
        Ok(())
    }

    /// Moves the chunk's next bytes, up to `window_end`, to `row`. Returns whether they complete it.
    fn extend_row(&mut self, morsel: &Morsel, row: &mut SpanningRow, window_end: usize) -> Result<bool> {
        let (sizing, text) = (&self.dispatcher.sizing, &self.chunk.text()[self.consumed_bytes..window_end]);
        let is_only_measured = row.bytes.len() < row.len;
        let end = self.dispatcher.table.syntax.find_row_end(morsel.file_index, text, &mut row.state);
        let part = &text[..end.unwrap_or(text.len())];
        self.consumed_bytes += part.len();
        row.len += part.len();
        if is_only_measured {
            return Ok(end.is_some());
        }
        if row.len > sizing.max_row_bytes + 2 {
            // The row is about to be dropped or split into lines, so it needs no reservation for copies.
            row.bytes.reserve_exact(part.len());
        } else if row.len > sizing.limits.row_bytes {
            match reserve_oversized(&self.dispatcher, morsel, &mut row.reservation, row.len) {
                // Measure the whole row first: if it exceeds the limit, that error names a sufficient budget.
                Err(error) if error.kind() == ErrorKind::Budget => row.reservation_error = Some(error),
                result => result?,
            }
        } else if row.len > row.bytes.capacity() {
            row.bytes.reserve_exact((2 * row.len).min(sizing.limits.row_bytes) - row.bytes.len());
        }
        row.bytes.extend_from_slice(part);
        Ok(end.is_some())
    }

    /// Records the failure of `morsel`, and returns the error of the earliest failed morsel.
    fn record_failure(&mut self, morsel: &mut Morsel, error: Error) -> Error {
        self.handoff = None;
        let error = self.dispatcher.wait_for_predecessors(morsel.index).err().unwrap_or_else(|| {
            let error = self.dispatcher.find_root_cause(morsel, &error, self.chunk.failure.take()).unwrap_or(error);
            match error.kind() {
                ErrorKind::Stopped => error,
                _ => error.in_file(self.dispatcher.table.files[morsel.file_index].source.file().name()),
            }
        });
        self.dispatcher.record_failure(morsel.index, &error);
        error
    }

    fn release_morsel(&mut self) {
        self.chunk.clear();
        if let Some(morsel) = self.morsel.take() {
            self.dispatcher.gate.release_morsel(morsel.index);
        }
    }
}

impl<S: Syntax> Drop for ChunkReader<S> {
    fn drop(&mut self) {
        self.spanning_row = SpanningRow::default();
        if let (Some(morsel), Some(_)) = (&self.morsel, self.handoff.take()) {
            self.dispatcher.record_failure(morsel.index, &create_abandoned_error());
        }
        self.release_morsel();
    }
}

/// Grows `reservation` for an oversized batch of `len` bytes, after all earlier morsels are released.
fn reserve_oversized<S>(
    dispatcher: &MorselDispatcher<S>,
    morsel: &Morsel,
    reservation: &mut Option<Reservation>,
    len: usize,
) -> Result<()> {
    dispatcher.gate.reserve(morsel.index, len.min(dispatcher.sizing.max_row_bytes), reservation)
}

/// Commits `parsed`, the result for `text` whose start `next` is verified: logs its skipped rows and advances `next`.
fn commit_parse<S: Syntax>(
    dispatcher: &MorselDispatcher<S>,
    parser: &mut S::Parser,
    morsel: &Morsel,
    text: &[u8],
    mut parsed: ParseResult,
    next: &mut ScanPosition,
) -> Result<()> {
    let (start, consumed_bytes) = (next.offset, parsed.consumed_bytes);
    *next = ScanPosition { offset: start + consumed_bytes as u64, line: next.line + parsed.line_count };
    if let Some(error) = parsed.error {
        return Err(error);
    }
    if parsed.has_repeated_header {
        dispatcher.table.skip_log.lock().repeated_header_files.insert(morsel.file_index);
    }
    if parsed.has_separator_row {
        dispatcher.table.skip_log.lock().separator_row_files.insert(morsel.file_index);
    }
    if parsed.empty_count + parsed.bad_count == 0 {
        return Ok(());
    }
    if parsed.bad_count > 0 {
        // Rejected rows are reported in table order.
        dispatcher.wait_for_predecessors(morsel.index)?;
    }
    let mut skip_log = dispatcher.table.skip_log.lock();
    let counted_bytes = skip_log.counted_until[morsel.file_index].saturating_sub(start);
    if counted_bytes >= consumed_bytes as u64 {
        return Ok(());
    }
    if counted_bytes > 0 {
        // An earlier scan with different chunk boundaries stopped within `text`, so count only the remainder.
        parsed = parser.parse(morsel.file_index, &text[counted_bytes as usize..]);
        parser.parse(morsel.file_index, text);
    }
    skip_log.counted_until[morsel.file_index] = start + counted_bytes + parsed.consumed_bytes as u64;
    skip_log.skipped_rows.empty_count += parsed.empty_count;
    skip_log.skipped_rows.bad_count += parsed.bad_count;
    match &dispatcher.table.rejects {
        Some(handle_rejects) if parsed.bad_count > 0 => handle_rejects(&parsed.rejects),
        _ => Ok(()),
    }
}
