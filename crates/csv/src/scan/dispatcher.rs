//! Assigns the morsels of one scan to readers in table order, and propagates the earliest error.

use std::sync::Arc;

use parking_lot::Mutex;
use spilljoin_common::{Error, ErrorKind, Result, Sequencer};
use spilljoin_storage::{Prefetch, ReadAhead, ReadPlan};
use spilljoin_types::{OversizedRowGate, ScanPosition, ScanRequest};

use super::chunk::{Chunk, ChunkSplitter, SharedWindow, StreamChunker};
use super::handoff::Handoff;
use super::sizing::ScanSizing;
use super::state::TableState;
use super::syntax::Syntax;

/// The state that the readers of one scan share.
pub(super) struct MorselDispatcher<S> {
    pub table: Arc<TableState<S>>,
    pub sizing: ScanSizing,
    pub request: ScanRequest,
    cursor: Mutex<DispatchCursor>,
    /// The prefetch of each file that no morsel has been taken from.
    prefetches: Mutex<Box<dyn Iterator<Item = ((), Prefetch)> + Send>>,
    /// A morsel finishes here once all its rows are parsed and its handoff is published.
    pub verified_morsels: Sequencer,
    pub gate: OversizedRowGate,
    /// The index and error of the earliest morsel that has failed.
    failure: Mutex<Option<(u64, Error)>>,
}

/// The state that the morsels of one file share.
#[derive(Default)]
pub(super) struct FileScanState {
    pub handoff: Mutex<Option<Handoff>>,
    /// The error that ended the file's stream.
    pub stream_error: Mutex<Option<Error>>,
    prefetch: Mutex<Option<((), Prefetch)>>,
}

/// The position of the next morsel to dispatch.
#[derive(Default)]
struct DispatchCursor {
    morsel_index: u64,
    file_index: usize,
    /// Number of chunks of the current file that have been dispatched.
    chunk_count: u64,
    file_state: Arc<FileScanState>,
    stream: Option<StreamChunker>,
    window: Option<Arc<SharedWindow>>,
    next_window: Option<Arc<SharedWindow>>,
}

/// The unit of work of a reader: one chunk, or all the chunks of a small stream.
pub(super) struct Morsel {
    pub index: u64,
    pub file_index: usize,
    pub file_state: Arc<FileScanState>,
    pub local_stream: Option<StreamChunker>,
    /// A window to map after this morsel's handoff is published, so that no reader blocks on the mapping.
    pub next_window: Option<Arc<SharedWindow>>,
}

impl<S: Syntax> MorselDispatcher<S> {
    pub fn new(table: Arc<TableState<S>>, request: &ScanRequest) -> Self {
        let sizing = ScanSizing::new(&table.files, request, &table.env);
        Self {
            prefetches: Mutex::new(prefetch_files(table.clone(), &sizing, request)),
            cursor: Mutex::new(DispatchCursor { file_index: sizing.file_indexes.start, ..DispatchCursor::default() }),
            gate: OversizedRowGate::new(&table.env),
            table,
            sizing,
            request: request.clone(),
            verified_morsels: Sequencer::default(),
            failure: Mutex::new(None),
        }
    }

    /// Returns the position at which this scan starts in the file `file_index`.
    pub fn get_start_position(&self, file_index: usize) -> ScanPosition {
        self.request.single_file.and_then(|(_, position)| position).unwrap_or(self.table.files[file_index].start)
    }

    pub fn create_splitter(&self, file_index: usize) -> ChunkSplitter<'_, S> {
        let counts_header = self.get_start_position(file_index) == self.table.files[file_index].start;
        ChunkSplitter { syntax: &self.table.syntax, file_index, sizing: &self.sizing, counts_header }
    }

    /// Returns the next morsel, and loads its first text into `chunk`. A read error is deferred in `chunk.failure`, so
    /// that errors are reported in morsel order.
    pub fn next_morsel(&self, chunk: &mut Chunk) -> Option<Morsel> {
        let mut cursor = self.cursor.lock();
        if !self.sizing.file_indexes.contains(&cursor.file_index) {
            return None;
        }
        let (index, file_index, file_state) = (cursor.morsel_index, cursor.file_index, cursor.file_state.clone());
        let mut morsel = Morsel { index, file_index, file_state, local_stream: None, next_window: None };
        let (source, splitter) = (&self.table.files[file_index].source, self.create_splitter(file_index));
        let start = self.get_start_position(file_index).offset;
        chunk.is_first = cursor.chunk_count == 0;
        if chunk.is_first {
            *morsel.file_state.prefetch.lock() = self.prefetches.lock().next();
        }
        let result = if let Some(size) = source.get_text_size() {
            let offset = start + cursor.chunk_count * self.sizing.chunk_bytes as u64;
            chunk.is_last = offset + self.sizing.chunk_bytes as u64 >= size;
            morsel.next_window = cursor.advance_windows(&self.sizing, offset, size);
            let window = cursor.window.clone();
            cursor.advance(chunk.is_last);
            drop(cursor);
            chunk.load(&splitter, source, offset, window)
        } else if self.sizing.is_single_morsel(&self.table.files[file_index]) {
            cursor.advance(true);
            drop(cursor);
            StreamChunker::open(source, start, self.sizing.local_stream_bytes)
                .map(|stream| morsel.local_stream.insert(stream).read_chunk(&splitter, chunk))
        } else {
            let open = || StreamChunker::open(source, start, self.sizing.shared_stream_bytes);
            let result = cursor.stream.take().map_or_else(open, Ok);
            let result = result.map(|stream| cursor.stream.insert(stream).read_chunk(&splitter, chunk));
            morsel.file_state.stream_error.lock().clone_from(&chunk.failure);
            cursor.advance(result.is_err() || chunk.is_last);
            result
        };
        if let Err(error) = result {
            let is_first = chunk.is_first;
            chunk.clear();
            (chunk.is_first, chunk.is_last, chunk.failure) = (is_first, true, Some(error));
        }
        Some(morsel)
    }

    /// Waits until all morsels before `morsel_index` are verified. Fails if one of them failed.
    pub fn wait_for_predecessors(&self, morsel_index: u64) -> Result<()> {
        self.verified_morsels.wait_for_predecessors(morsel_index, &self.table.env.cancellation)?;
        self.check_failure_before(morsel_index)
    }

    /// Fails if any morsel has failed.
    pub fn check_failure(&self) -> Result<()> {
        self.check_failure_before(u64::MAX)
    }

    /// Fails if a morsel before `morsel_index` has failed.
    fn check_failure_before(&self, morsel_index: u64) -> Result<()> {
        match &*self.failure.lock() {
            Some((failed_index, error)) if *failed_index < morsel_index => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// Finishes the morsel `morsel_index` with `error`, which all later morsels then return.
    pub fn record_failure(&self, morsel_index: u64, error: &Error) {
        let mut failure = self.failure.lock();
        if failure.as_ref().is_none_or(|(failed_index, _)| morsel_index < *failed_index) {
            *failure = Some((morsel_index, error.clone()));
        }
        self.verified_morsels.mark_finished(morsel_index);
    }

    /// Returns the root cause of `error` in `morsel`, if the file has changed or its compressed data is corrupt.
    /// `failure` is the read error of the morsel's current chunk.
    pub fn find_root_cause(&self, morsel: &mut Morsel, error: &Error, failure: Option<Error>) -> Option<Error> {
        let source = &self.table.files[morsel.file_index].source;
        if let Err(changed) = source.file().check_unchanged() {
            return Some(changed);
        }
        let is_parse_error = matches!(error.kind(), ErrorKind::Data | ErrorKind::Budget) && error.line().is_some();
        if !is_parse_error || !source.is_compressed() || source.get_stored_size().is_none() {
            return None;
        }
        if let Some(stream) = &mut morsel.local_stream {
            return failure.or_else(|| stream.find_corruption());
        }
        let mut cursor = self.cursor.lock();
        let is_current = cursor.file_index == morsel.file_index;
        let found = cursor.stream.as_mut().filter(|_| is_current).and_then(StreamChunker::find_corruption);
        found.or_else(|| morsel.file_state.stream_error.lock().clone())
    }
}

/// Returns the prefetch of each file of a scan.
fn prefetch_files<S: Syntax>(
    table: Arc<TableState<S>>,
    sizing: &ScanSizing,
    request: &ScanRequest,
) -> Box<dyn Iterator<Item = ((), Prefetch)> + Send> {
    let (env, position) = (table.env.clone(), request.single_file.and_then(|(_, position)| position));
    // All readers share a file, unless each decodes a stream of its own.
    let open_file_count =
        sizing.file_indexes.len().min(if sizing.local_stream_bytes > 0 { request.reader_count } else { 2 });
    let plans = sizing.file_indexes.clone().map(move |file_index| {
        let source = &table.files[file_index].source;
        let start = position.filter(|_| source.get_text_size().is_some()).map_or(0, |position| position.offset);
        ((), ReadPlan::for_range(source.file(), start..u64::MAX))
    });
    let prefetches = ReadAhead::new(plans, open_file_count, &env);
    Box::new(if request.single_file.is_some() { prefetches.without_lookahead() } else { prefetches })
}

impl DispatchCursor {
    fn advance(&mut self, is_end_of_file: bool) {
        self.morsel_index += 1;
        self.chunk_count += 1;
        if is_end_of_file {
            *self = Self { morsel_index: self.morsel_index, file_index: self.file_index + 1, ..Self::default() };
        }
    }

    /// Updates `window` to contain the chunk at `offset`. Halfway through a window, returns the next one to map.
    fn advance_windows(&mut self, sizing: &ScanSizing, offset: u64, size: u64) -> Option<Arc<SharedWindow>> {
        let index_in_window = self.chunk_count.checked_rem(sizing.window_chunks as u64)?;
        // Copying a short text is faster than mapping it.
        let window_at = |offset: u64| {
            let remaining_bytes =
                size.checked_sub(offset).filter(|remaining_bytes| *remaining_bytes > 2 * sizing.chunk_bytes as u64)?;
            Some(SharedWindow::new(
                offset,
                remaining_bytes.min(sizing.get_span_bytes(sizing.window_chunks) as u64) as usize,
            ))
        };
        if index_in_window == 0 {
            self.window = self.next_window.take().or_else(|| window_at(offset));
        } else if index_in_window == sizing.window_chunks as u64 / 2 {
            self.next_window =
                window_at(offset + (sizing.window_chunks as u64 - index_in_window) * sizing.chunk_bytes as u64);
            return self.next_window.clone();
        }
        None
    }
}
