//! Samples a few thousand rows from evenly spaced parts of a table, and estimates its row count.

use std::ops::Range;

use spilljoin_common::{KIB, MIB, Result};
use spilljoin_storage::{ReadAhead, ReadPlan};
use spilljoin_types::{RowBatch, ScanRequest};

use super::chunk::avoid_splitting_crlf;
use super::state::{TableState, TextFile};
use super::syntax::{Parser, ParserLimits, Syntax};

const MAX_PROBE_COUNT: usize = 32;
const MAX_SAMPLE_BYTES: usize = 2 * MIB;
/// A whole zstd block, so that the stored bytes consumed correspond to the text decoded.
const STREAM_BYTES: usize = 128 * KIB;
const MAX_SAMPLED_STREAMS: usize = 8;
const MIN_PROBE_BYTES: usize = 16 * KIB;
const MAX_PROBE_BYTES: usize = 256 * KIB;

pub(super) fn sample_table<S: Syntax>(
    table: &TableState<S>,
    request: &ScanRequest,
    visit: &mut dyn FnMut(&RowBatch<'_>),
) -> Result<Option<u64>> {
    let range = request.single_file.map_or(0..table.files.len(), |(file_index, _)| file_index..file_index + 1);
    let has_text = |file_index: &usize| table.files[*file_index].source.get_stored_size() != Some(0);
    let nonempty_indexes: Vec<usize> = range.filter(has_text).collect();
    let files = || nonempty_indexes.iter().map(|file_index| &table.files[*file_index]);
    let probe_bytes =
        files().map(|file| 4 * file.long_row_bytes).fold(MIN_PROBE_BYTES, usize::max).min(MAX_PROBE_BYTES);
    let probe_count = MAX_PROBE_COUNT.min(MAX_SAMPLE_BYTES / probe_bytes);
    let has_streams = files().any(|file| file.source.get_text_size().is_none());
    let sampled_file_count = nonempty_indexes.len().min(if has_streams { MAX_SAMPLED_STREAMS } else { probe_count });
    let limits = ParserLimits { text_bytes: probe_bytes + 1, row_bytes: probe_bytes + 1 };
    let parser = table.syntax.create_parser(request, limits, true);
    let mut sampler = Sampler { syntax: &table.syntax, parser, visit, probe_bytes, text: Vec::new(), batch_count: 0 };
    let (mut row_count, mut sampled_bytes) = (0.0, 0);
    let stream_bytes = (if sampled_file_count <= 2 { 2 } else { 1 }) * STREAM_BYTES;
    let sampled_files = (0..sampled_file_count).map(|sample_index| {
        let file_index = nonempty_indexes[sample_index * nonempty_indexes.len() / sampled_file_count];
        let TextFile { source, start, .. } = &table.files[file_index];
        let probes = source
            .get_text_size()
            .map(|size| list_probes(start.offset..size, probe_count / sampled_file_count, probe_bytes));
        let mut plan = ReadPlan::for_range(source.file(), 0..stream_bytes as u64);
        if let (Some(plan), Some(probes)) = (&mut plan, &probes) {
            plan.ranges = probes.iter().map(|probe| source.get_stored_range(probe)).collect();
        }
        ((file_index, probes), plan)
    });
    for ((file_index, probes), _prefetch) in ReadAhead::new(sampled_files, 1, &table.env) {
        let file = &table.files[file_index];
        row_count += match probes {
            Some(probes) => sampler.sample_file(file_index, file, &probes)?,
            None => sampler.sample_stream(file_index, file, stream_bytes)?,
        };
        sampled_bytes += file.source.get_stored_size().unwrap_or(0);
    }
    let total_bytes: Option<u64> = files().map(|file| file.source.get_stored_size()).sum();
    Ok(total_bytes.map(|total| (row_count * total as f64 / sampled_bytes.max(1) as f64).round() as u64))
}

/// Returns `probe_count` evenly spaced ranges of `probe_bytes` within `body`, or all of a small one.
fn list_probes(body: Range<u64>, probe_count: usize, probe_bytes: usize) -> Vec<Range<u64>> {
    let (body_bytes, probe_count, probe_bytes) =
        (body.end.saturating_sub(body.start), probe_count as u64, probe_bytes as u64);
    if body_bytes <= probe_count * probe_bytes {
        return std::iter::once(body.start..body.start + body_bytes).collect();
    }
    let stride = (body_bytes - probe_bytes) / (probe_count - 1).max(1);
    (0..probe_count).map(|probe| body.start + probe * stride).map(|start| start..start + probe_bytes).collect()
}

struct Sampler<'a, S: Syntax> {
    syntax: &'a S,
    parser: S::Parser,
    visit: &'a mut dyn FnMut(&RowBatch<'_>),
    probe_bytes: usize,
    text: Vec<u8>,
    batch_count: u64,
}

impl<S: Syntax> Sampler<'_, S> {
    /// Samples the ranges `probes` of `file`. Returns its estimated row count.
    fn sample_file(&mut self, file_index: usize, file: &TextFile, probes: &[Range<u64>]) -> Result<f64> {
        let body_bytes = file.source.get_text_size().unwrap_or(0).saturating_sub(file.start.offset);
        let (mut row_count, mut bytes) = (0.0, 0);
        for (index, probe) in probes.iter().enumerate() {
            file.source.read_at(&mut self.text, probe.start, (probe.end - probe.start) as usize)?;
            if self.text.len() as u64 == body_bytes {
                return Ok(self.visit_rows(file_index, file, 0, true).0);
            }
            let guess = if index == 0 { Some(0) } else { self.syntax.guess_row_start(file_index, &self.text) };
            let seen = guess.map_or((0.0, 0), |start| self.visit_rows(file_index, file, start, false));
            row_count += seen.0;
            bytes += if seen.1 == 0 { self.probe_bytes } else { seen.1 };
        }
        Ok(row_count.max(1.0) * body_bytes as f64 / bytes as f64)
    }

    /// Samples the first `len` bytes of a stream. Returns a row count extrapolated from the stored bytes consumed.
    fn sample_stream(&mut self, file_index: usize, file: &TextFile, len: usize) -> Result<f64> {
        // The sample uses the memory that is reserved for the following scan.
        let (mut stream, start) = (file.source.peek_reserved()?, file.start.offset as usize);
        let len = (start + len / 2).next_multiple_of(len) - start;
        stream.skip(file.start.offset)?;
        self.text.clear();
        stream.append(&mut self.text, len)?;
        let is_complete = self.text.len() < len;
        let (row_count, _) = self.visit_rows(file_index, file, 0, is_complete);
        let scale = file.source.get_stored_size().unwrap_or(0) as f64 / stream.get_stored_position().max(1) as f64;
        Ok(if is_complete { row_count } else { row_count.max(1.0) * scale })
    }

    /// Passes the rows of `self.text` from `start` to the visitor. Returns their count and their length in bytes.
    fn visit_rows(&mut self, file_index: usize, file: &TextFile, start: usize, is_end_of_file: bool) -> (f64, usize) {
        if is_end_of_file && self.text.len() > start && !self.text.ends_with(b"\n") {
            self.text.push(b'\n');
        }
        let (mut row_count, mut position, mut line) = (0, start, file.start.line);
        while position < self.text.len() {
            let rest = &self.text[position..];
            let text = &rest[..avoid_splitting_crlf(rest, rest.len().min(self.probe_bytes))];
            let parsed = self.parser.parse(file_index, text);
            if parsed.consumed_bytes == 0 {
                break;
            }
            let consumed = &text[..parsed.consumed_bytes];
            let batch =
                self.parser.get_rows(consumed).into_batch(file_index, line, self.batch_count, consumed.len() as u64);
            (self.visit)(&batch);
            self.batch_count += 1;
            (row_count, position, line) =
                (row_count + batch.row_count(), position + parsed.consumed_bytes, line + parsed.line_count);
        }
        (row_count as f64, position - start)
    }
}
