//! Splits a file's text into chunks at speculative row boundaries.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use spilljoin_common::{Error, KIB, MIB, Reservation, Result};
use spilljoin_storage::FileMapping;

use super::handoff::create_abandoned_error;
use super::sizing::ScanSizing;
use super::syntax::Syntax;
use crate::TextSource;
use crate::source::TextStream;

/// A mapped range that consecutive chunks share. The first reader to need it maps it, outside any other lock.
pub(super) struct SharedWindow {
    pub offset: u64,
    len: usize,
    map: OnceLock<Result<Option<FileMapping>>>,
}

impl SharedWindow {
    pub fn new(offset: u64, len: usize) -> Arc<Self> {
        Arc::new(Self { offset, len, map: OnceLock::new() })
    }

    pub fn map(&self, source: &TextSource) -> &Result<Option<FileMapping>> {
        self.map.get_or_init(|| source.map(self.offset, self.len))
    }

    fn bytes(&self) -> Option<&[u8]> {
        self.map.get()?.as_ref().ok()?.as_deref()
    }
}

/// The text that one reader is parsing.
#[derive(Default)]
pub(super) struct Chunk {
    buffer: Vec<u8>,
    window: Option<Arc<SharedWindow>>,
    /// Range of the chunk in `window` if there is one, and otherwise in `buffer`.
    range: Range<usize>,
    /// Offset of the chunk in the file's text.
    pub offset: u64,
    pub is_first: bool,
    pub is_last: bool,
    pub stored_bytes: u64,
    /// The read error that follows this chunk's text.
    pub failure: Option<Error>,
    /// Whether `buffer` came from [`Self::prepend`], and so may be too large to reuse.
    is_extended: bool,
    /// Reservation for an extended buffer that holds an oversized row.
    extension_memory: Option<Reservation>,
}

impl Chunk {
    pub fn text(&self) -> &[u8] {
        &self.window.as_ref().and_then(|window| window.bytes()).unwrap_or(&self.buffer)[self.range.clone()]
    }

    pub fn clear(&mut self) {
        let buffer = if self.is_extended { Vec::new() } else { std::mem::take(&mut self.buffer) };
        *self = Self { buffer, ..Self::default() };
    }

    /// Replaces the text before `offset` with `prefix`. `memory` is the reservation for an oversized prefix.
    pub fn prepend(&mut self, mut prefix: Vec<u8>, offset: usize, memory: Option<Reservation>) {
        let suffix = &self.text()[offset..];
        prefix.reserve_exact(suffix.len());
        prefix.extend_from_slice(suffix);
        prefix.shrink_to_fit();
        (self.range, self.window, self.buffer) = (0..prefix.len(), None, prefix);
        (self.is_extended, self.extension_memory) = (true, memory);
        if let Some(memory) = &mut self.extension_memory {
            memory.shrink_to(self.buffer.len().min(memory.bytes()));
        }
    }

    /// Returns the end offset of at most `max_bytes` from `start`. Only an extended chunk is longer than `max_bytes`.
    pub fn get_window_end(&self, start: usize, max_bytes: usize) -> usize {
        let text = self.text();
        if text.len() - start <= max_bytes { text.len() } else { avoid_splitting_crlf(text, start + max_bytes - 1) }
    }

    /// Loads the chunk with the nominal start `offset`. Adjacent chunks agree on their boundary, since each computes it
    /// from the same bytes.
    pub fn load(
        &mut self,
        splitter: &ChunkSplitter<'_, impl Syntax>,
        source: &TextSource,
        offset: u64,
        window: Option<Arc<SharedWindow>>,
    ) -> Result<()> {
        let (sizing, remaining_bytes) = (splitter.sizing, source.get_text_size().unwrap_or(0).saturating_sub(offset));
        let len = remaining_bytes.min(sizing.get_span_bytes(1) as u64) as usize;
        let mut base = 0;
        match window {
            Some(window) if window.map(source).as_ref().map_err(Error::clone)?.is_some() => {
                base = (offset - window.offset) as usize;
                self.window = Some(window);
            }
            _ => source.read_at(&mut self.buffer, offset, len)?,
        }
        self.range = base..base + len;
        let start = if self.is_first { 0 } else { splitter.find_boundary(self.text()) };
        let end = if self.is_last {
            len
        } else {
            sizing.chunk_bytes + splitter.find_boundary(&self.text()[sizing.chunk_bytes..])
        };
        self.range = base + start..base + end;
        self.offset = offset + start as u64;
        self.stored_bytes = (end - start) as u64 + if self.is_first && splitter.counts_header { offset } else { 0 };
        Ok(())
    }
}

/// Chooses the chunk boundaries of one file.
pub(super) struct ChunkSplitter<'a, S> {
    pub syntax: &'a S,
    pub file_index: usize,
    pub sizing: &'a ScanSizing,
    /// Whether the first chunk's `stored_bytes` includes the bytes before it.
    pub counts_header: bool,
}

impl<S: Syntax> ChunkSplitter<'_, S> {
    /// Returns the offset of a speculative row start in the non-empty `text`, in `1..=lookahead_bytes + 1`.
    fn find_boundary(&self, text: &[u8]) -> usize {
        let guess = self.syntax.guess_row_start(self.file_index, &text[..text.len().min(self.sizing.lookahead_bytes)]);
        avoid_splitting_crlf(text, guess.unwrap_or(1))
    }
}

/// Returns `position`, advanced by one if it is between the CR and LF of a line ending.
pub(super) fn avoid_splitting_crlf(text: &[u8], position: usize) -> usize {
    position + usize::from(text[..position].ends_with(b"\r") && text[position..].starts_with(b"\n"))
}

/// Splits text without random access into chunks.
pub(super) struct StreamChunker {
    stream: TextStream,
    /// Decoded text after the last chunk boundary.
    pending: Vec<u8>,
    offset: u64,
    stored_position: u64,
    is_started: bool,
    /// Whether [`Self::find_corruption`] has consumed the stream.
    is_exhausted: bool,
}

impl StreamChunker {
    /// Opens `source` at the text `offset`. The caller has reserved `reserved_bytes` for the decoder.
    pub fn open(source: &TextSource, offset: u64, reserved_bytes: usize) -> Result<Self> {
        let mut stream = source.open_stream(reserved_bytes)?;
        stream.skip(offset)?;
        Ok(Self { stream, pending: Vec::new(), offset, stored_position: 0, is_started: false, is_exhausted: false })
    }

    /// Decodes the next chunk into `chunk`. Must not be called after the last chunk.
    pub fn read_chunk(&mut self, splitter: &ChunkSplitter<'_, impl Syntax>, chunk: &mut Chunk) {
        let (chunk_bytes, span_bytes) = (splitter.sizing.chunk_bytes, splitter.sizing.get_span_bytes(1));
        chunk.clear();
        chunk.buffer.clear();
        chunk.buffer.append(&mut self.pending);
        let missing_bytes = span_bytes - chunk.buffer.len();
        chunk.failure = if self.is_exhausted {
            Some(create_abandoned_error())
        } else {
            self.stream.append(&mut chunk.buffer, missing_bytes).err()
        };
        chunk.is_first = !std::mem::replace(&mut self.is_started, true);
        chunk.is_last = chunk.buffer.len() < span_bytes;
        let end = if chunk.is_last {
            chunk.buffer.len()
        } else {
            chunk_bytes + splitter.find_boundary(&chunk.buffer[chunk_bytes..])
        };
        self.pending.extend_from_slice(&chunk.buffer[end..]);
        (chunk.range, chunk.offset) = (0..end, self.offset);
        self.offset += end as u64;
        let position = self.stream.get_stored_position();
        chunk.stored_bytes = position - std::mem::replace(&mut self.stored_position, position);
    }

    /// Decodes up to 64 MiB more and returns any error. Corrupt input decodes to garbage before its checksum fails.
    pub fn find_corruption(&mut self) -> Option<Error> {
        const READ_BYTES: usize = 16 * KIB;
        let mut discarded = Vec::new();
        self.is_exhausted = true;
        for _ in 0..64 * MIB / READ_BYTES {
            discarded.clear();
            match self.stream.append(&mut discarded, READ_BYTES) {
                Ok(()) if discarded.len() == READ_BYTES => {}
                result => return result.err(),
            }
        }
        None
    }
}
