//! The [`Syntax`] of delimited text: a SIMD index for well-formed chunks, and a state machine for the rest.

mod file_syntax;
mod index;
mod kernel;
mod normalizer;
mod table_syntax;
pub(crate) mod tokenizer;
mod vector;

use std::sync::Arc;

use spilljoin_common::Error;
use spilljoin_types::{BadRows, Encoding, NULL_MARKER, NullValues, ScanRequest};

use crate::{ParseResult, ParsedRows, Parser, ParserLimits, RowState, Syntax};
pub(crate) use file_syntax::FileSyntax;
use index::{IndexSummary, StructuralIndex};
pub use kernel::Kernel;
use normalizer::Normalizer;
pub(crate) use table_syntax::DelimitedSyntax;
use tokenizer::find_line_starts;
use vector::BLOCK_BYTES;

impl DelimitedSyntax {
    /// Returns the capacities of a [`StructuralIndex`] in rows, fields and blocks. Only padded rows can exceed them.
    fn get_capacities(&self, limits: ParserLimits) -> (usize, usize, usize) {
        let (min_field_count, max_field_count) = self.field_count_range;
        let field_capacity = limits.text_bytes + max_field_count;
        (field_capacity / min_field_count.max(2) + 1, field_capacity + BLOCK_BYTES, limits.row_bytes / BLOCK_BYTES + 1)
    }
}

impl Syntax for Arc<DelimitedSyntax> {
    type Parser = DelimitedParser;

    fn create_parser(&self, _request: &ScanRequest, limits: ParserLimits, is_sampling: bool) -> DelimitedParser {
        let (row_capacity, field_capacity, block_capacity) = self.get_capacities(limits);
        let index = StructuralIndex {
            row_count: 0,
            row_offsets: vec![0; row_capacity],
            field_ends: vec![0; field_capacity],
            line_offsets: Vec::with_capacity(row_capacity),
            quoted_breaks: vec![0; block_capacity],
            has_seen_cr: false,
        };
        DelimitedParser {
            syntax: self.clone(),
            is_sampling,
            file_index: 0,
            index,
            scratch: Vec::new(),
            is_normalized: false,
            has_null_marker: false,
        }
    }

    fn get_parser_bytes(&self, _request: &ScanRequest, limits: ParserLimits) -> usize {
        let (row_capacity, field_capacity, block_capacity) = self.get_capacities(limits);
        let bad_row_bytes = match self.bad_rows {
            BadRows::Error => 0,
            BadRows::Pad => field_capacity,
            BadRows::Skip => 2 * limits.row_bytes,
        };
        8 * row_capacity + 4 * field_capacity + 8 * block_capacity + 2 * limits.row_bytes + bad_row_bytes
    }

    fn guess_row_start(&self, file_index: usize, text: &[u8]) -> Option<usize> {
        self.file_syntaxes[file_index].tokenizer.guess_row_start(text, self.file_syntaxes[file_index].field_count)
    }

    fn find_row_end(&self, file_index: usize, text: &[u8], state: &mut RowState) -> Option<usize> {
        self.file_syntaxes[file_index].tokenizer.resume_row(text, 0, state, |_, _| {}).map(|row| row.end)
    }

    fn create_unterminated_error(&self, state: RowState) -> Option<Error> {
        tokenizer::is_in_quotes(state).then(|| create_unclosed_quote_error(self.flag_prefix))
    }

    fn find_skipped_line(&self, file_index: usize, row_text: &[u8], is_oversized: bool) -> Option<usize> {
        if self.bad_rows != BadRows::Skip {
            return None;
        }
        let (file_syntax, line_len) = (&self.file_syntaxes[file_index], find_line_starts(row_text).next()?);
        let is_bad = if is_oversized {
            file_syntax.starts_with_whole_rows(&row_text[line_len..])
        } else {
            // The parser itself skips a complete row of one line.
            let row = file_syntax.tokenizer.split_row(row_text, 0, |_, _| {});
            row.is_none_or(|row| line_len < row.end && !file_syntax.is_valid_row(row, row_text, false))
        };
        // Invalid UTF-8 is never skipped: it means that the encoding is wrong.
        (is_bad && simdutf8::basic::from_utf8(&row_text[..line_len]).is_ok()).then_some(line_len)
    }
}

pub(crate) fn create_unclosed_quote_error(flag_prefix: &str) -> Error {
    Error::data("a quote in this row is never closed")
        .remedy(format!("if quotes are ordinary characters here, pass --{flag_prefix}quote none"))
}

pub(crate) struct DelimitedParser {
    syntax: Arc<DelimitedSyntax>,
    is_sampling: bool,
    file_index: usize,
    index: StructuralIndex,
    scratch: Vec<u8>,
    is_normalized: bool,
    has_null_marker: bool,
}

impl DelimitedParser {
    /// Runs the SIMD kernel. Returns `None` if `text` needs the state machine.
    fn build_index(&mut self, file_index: usize, text: &[u8]) -> Option<IndexSummary> {
        let (file_syntax, index) = (&self.syntax.file_syntaxes[file_index], &mut self.index);
        if file_syntax.tokenizer.is_spaced {
            return None;
        }
        let indexed = self.syntax.kernel.build(index, file_syntax, text)?;
        // The kernel does not apply `quoted_field_limit`, which can end the last row.
        if self.syntax.bad_rows == BadRows::Skip
            && file_syntax.tokenizer.split_row(text, indexed.consumed_bytes, |_, _| {}).is_some()
        {
            return None;
        }
        if file_syntax.is_quoting_assumed && indexed.line_count > index.row_count as u64 {
            let starts = index.row_offsets[..index.row_count].iter().map(|start| *start as usize);
            let ends = starts.clone().skip(1).chain([indexed.consumed_bytes]);
            if starts.zip(ends).any(|(start, end)| file_syntax.is_ambiguous_row(&text[start..end])) {
                return None;
            }
        }
        Some(indexed)
    }
}

impl Parser for DelimitedParser {
    fn parse(&mut self, file_index: usize, text: &[u8]) -> ParseResult {
        let indexed = self.build_index(file_index, text);
        let (syntax, index) = (&*self.syntax, &mut self.index);
        let file_syntax = &syntax.file_syntaxes[file_index];
        (self.file_index, self.is_normalized) = (file_index, indexed.is_none());
        self.has_null_marker = syntax.uses_null_marker
            && indexed.as_ref().is_none_or(|indexed| indexed.has_backslash)
            && memchr::memmem::find(text, NULL_MARKER).is_some();
        match indexed {
            Some(indexed) => ParseResult {
                consumed_bytes: indexed.consumed_bytes,
                line_count: indexed.line_count,
                ..ParseResult::default()
            },
            None => {
                Normalizer { syntax, file_syntax, is_sampling: self.is_sampling, index, scratch: &mut self.scratch }
                    .normalize(text)
            }
        }
    }

    fn get_rows<'a>(&'a self, text: &'a [u8]) -> ParsedRows<'a> {
        let (file_syntax, index) = (&self.syntax.file_syntaxes[self.file_index], &self.index);
        ParsedRows {
            bytes: if self.is_normalized { &self.scratch } else { text },
            encoding: Encoding::Delimited(file_syntax.tokenizer.dialect),
            row_offsets: &index.row_offsets[..index.row_count],
            field_ends: &index.field_ends[..index.row_count * file_syntax.field_count],
            field_count: file_syntax.field_count,
            field_indexes: &self.syntax.field_mappings[file_syntax.mapping_index],
            null_words: NullValues { words: &self.syntax.null_words, has_null_marker: self.has_null_marker },
            line_offsets: &index.line_offsets,
        }
    }
}
