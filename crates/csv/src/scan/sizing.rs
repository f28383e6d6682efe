//! Chunk sizes, parser limits and memory requirement of one text scan.

use std::ops::Range;

use spilljoin_common::{KIB, MIB};
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::{MemoryRequirement, OversizedRowGate, ScanRequest};

use super::state::TextFile;
use super::syntax::ParserLimits;

const CHUNKS_PER_WINDOW: usize = 16;
const MAX_CHUNK_BYTES: usize = 64 * MIB;
const MIN_MAPPED_CHUNK_BYTES: usize = 128 * KIB;
const MIN_LOOKAHEAD_BYTES: usize = 4 * KIB;

#[derive(Clone, Debug)]
pub(super) struct ScanSizing {
    pub file_indexes: Range<usize>,
    /// Distance between nominal chunk starts, before they are moved to row boundaries.
    pub chunk_bytes: usize,
    /// Length of the search for a row start after a nominal chunk start; at most `chunk_bytes`.
    pub lookahead_bytes: usize,
    pub limits: ParserLimits,
    /// Number of chunks that share a mapped window; 0 if the text is read into buffers.
    pub window_chunks: usize,
    /// Maximum length of a row, excluding its line ending.
    pub max_row_bytes: usize,
    /// Size of the largest batch that needs no oversized-row reservation.
    pub oversized_threshold_bytes: usize,
    /// A stream of at most this stored size is a single morsel, so that several streams are decoded in parallel.
    max_single_morsel_bytes: u64,
    pub local_stream_bytes: usize,
    pub shared_stream_bytes: usize,
}

impl ScanSizing {
    pub fn new(all_files: &[TextFile], request: &ScanRequest, env: &RuntimeEnv) -> Self {
        let file_indexes = request.single_file.map_or(0..all_files.len(), |(index, _)| index..index + 1);
        let files = &all_files[file_indexes.clone()];
        let sizes = || files.iter().map(|file| file.source.get_text_size());
        let max_text_bytes = sizes().map(|size| size.map_or(usize::MAX, |size| size as usize)).max().unwrap_or(0);
        let max_row_bytes = OversizedRowGate::get_max_row_bytes(env);
        // No chunk exceeds `max_row_bytes`, so only a row that spans chunks can.
        let chunk_bytes = request.batch_bytes.min(max_row_bytes / 2).min(MAX_CHUNK_BYTES).min(max_text_bytes).max(1);
        let lookahead_bytes =
            files.iter().map(|file| 4 * file.long_row_bytes).fold(MIN_LOOKAHEAD_BYTES, usize::max).min(chunk_bytes);
        let text_bytes = chunk_bytes + lookahead_bytes + 1;
        // Mapping is only slightly faster than copying, and slower with small windows, so it requires spare memory.
        let has_spare_memory =
            (request.reader_count + 2) * CHUNKS_PER_WINDOW * chunk_bytes <= env.memory_pool.limit_bytes() / 8;
        let is_worth_mapping = has_spare_memory
            && !files.iter().any(|file| file.source.file().is_remote())
            && chunk_bytes >= MIN_MAPPED_CHUNK_BYTES
            && sizes().flatten().any(|size| size > 4 * chunk_bytes as u64);
        let has_many_files = request.reader_count > 2 && files.len() >= 4 * request.reader_count;
        let mut sizing = Self {
            file_indexes,
            chunk_bytes,
            lookahead_bytes,
            limits: ParserLimits {
                text_bytes,
                row_bytes: text_bytes.max(max_text_bytes.saturating_add(1).min(64 * KIB)),
            },
            window_chunks: if is_worth_mapping && request.single_file.is_none() { CHUNKS_PER_WINDOW } else { 0 },
            max_row_bytes,
            oversized_threshold_bytes: OversizedRowGate::get_threshold_bytes(request.batch_bytes),
            max_single_morsel_bytes: match files.len() {
                1 => 0,
                _ if has_many_files => u64::MAX,
                _ => 4 * chunk_bytes as u64,
            },
            local_stream_bytes: 0,
            shared_stream_bytes: 0,
        };
        for file in files.iter().filter(|file| file.source.get_text_size().is_none()) {
            let bytes = if sizing.is_single_morsel(file) {
                &mut sizing.local_stream_bytes
            } else {
                &mut sizing.shared_stream_bytes
            };
            *bytes = file.source.get_stream_bytes().max(*bytes);
        }
        sizing
    }

    /// Returns whether the file's whole stream is one morsel, decoded by a single reader.
    pub fn is_single_morsel(&self, TextFile { source, .. }: &TextFile) -> bool {
        source.get_stored_size().is_some_and(|size| size <= self.max_single_morsel_bytes)
            && source.get_stream_bytes() <= 256 * KIB + 12 * self.chunk_bytes
    }

    /// Returns the bytes needed to delimit `chunk_count` chunks, including the lookahead after the last.
    pub fn get_span_bytes(&self, chunk_count: usize) -> usize {
        chunk_count * self.chunk_bytes + self.lookahead_bytes + 1
    }

    pub fn get_memory_requirement(&self, parser_bytes: usize) -> MemoryRequirement {
        // Each reader may retain an old window while the current and next windows are also mapped.
        let window_bytes = if self.window_chunks > 0 { self.get_span_bytes(self.window_chunks) + 8 * KIB } else { 0 };
        let ParserLimits { text_bytes, row_bytes } = self.limits;
        let buffer_bytes = self.lookahead_bytes + text_bytes + row_bytes;
        MemoryRequirement {
            shared_bytes: 2 * window_bytes + self.shared_stream_bytes + self.lookahead_bytes + row_bytes,
            per_thread_bytes: window_bytes + self.local_stream_bytes + buffer_bytes + parser_bytes,
        }
    }
}
