//! The interface between the text scan and a text format.

use spilljoin_common::Error;
use spilljoin_types::{Encoding, NullValues, RowBatch, ScanRequest};

/// The row syntax of a text format. The default methods implement one row per line.
///
/// The scan never splits a CRLF, and appends an LF to a file's last row if it has no line ending.
pub trait Syntax: Send + Sync + 'static {
    /// The per-thread parser.
    type Parser: Parser;

    /// Creates a parser for `request`. If `is_sampling`, it skips malformed rows and never returns an error.
    fn create_parser(&self, request: &ScanRequest, limits: ParserLimits, is_sampling: bool) -> Self::Parser;

    /// Returns the maximum memory of a parser, including [`ParseResult::rejects`], for text within `limits`. A longer
    /// row is parsed alone, with four times its size reserved, and the parser is dropped afterwards.
    fn get_parser_bytes(&self, request: &ScanRequest, limits: ParserLimits) -> usize;

    /// Returns a probable row start after the first byte of `text`, an arbitrary range of the file `file_index`. The
    /// result must be deterministic. A wrong guess affects only speed.
    fn guess_row_start(&self, file_index: usize, text: &[u8]) -> Option<usize> {
        self.find_row_end(file_index, text, &mut RowState::default())
    }

    /// Returns the offset after the line ending of the row that continues into `text`, if it ends there. `state` has
    /// its default value at the start of a row.
    fn find_row_end(&self, _file_index: usize, text: &[u8], _state: &mut RowState) -> Option<usize> {
        memchr::memchr(b'\n', text).map(|position| position + 1)
    }

    /// Returns the error for a `state` in which a line ending does not end the row, such as inside a quoted field.
    fn create_unterminated_error(&self, _state: RowState) -> Option<Error> {
        None
    }

    /// If a row that spanned chunks is to be skipped, returns the length of its first line; parsing resumes after that
    /// line. `row` ends with a line ending unless it `is_oversized`, when it is the prefix that fitted in memory.
    fn find_skipped_line(&self, _file_index: usize, _row: &[u8], _is_oversized: bool) -> Option<usize> {
        None
    }
}

/// The parser state between the parts of a row that spans chunks.
#[derive(Clone, Copy, Debug, Default)]
pub struct RowState {
    /// The state of the syntax's own state machine.
    pub syntax_state: u8,
    /// The number of fields that have ended.
    pub field_count: usize,
}

/// Upper bounds on the text that a parser receives.
#[derive(Clone, Copy, Debug)]
pub struct ParserLimits {
    /// Maximum length of a text with several rows.
    pub text_bytes: usize,
    /// Maximum length of a single row that is not oversized; at least `text_bytes`.
    pub row_bytes: usize,
}

/// Parses text into the arrays of a [`RowBatch`].
pub trait Parser: Send {
    /// Parses the complete rows at the start of `text`, replacing the previous rows.
    ///
    /// The call may be speculative, and its result discarded, so it must have no side effect beyond that result.
    fn parse(&mut self, file_index: usize, text: &[u8]) -> ParseResult;

    /// Returns the rows of the last call to [`Self::parse`]. `text` is the prefix that it consumed.
    fn get_rows<'a>(&'a self, text: &'a [u8]) -> ParsedRows<'a>;
}

/// The result of one call to [`Parser::parse`].
#[derive(Debug, Default)]
pub struct ParseResult {
    /// Length of the rows that were parsed or skipped, including their line endings.
    pub consumed_bytes: usize,
    /// Number of lines in the consumed bytes.
    pub line_count: u64,
    /// Whether the parser's arrays filled, after at least one row. The reader calls it again with the remaining text,
    /// and later readers wait meanwhile.
    pub is_full: bool,
    /// Number of empty rows skipped.
    pub empty_count: u64,
    /// Number of malformed rows skipped.
    pub bad_count: u64,
    /// Whether a repeat of the header was skipped.
    pub has_repeated_header: bool,
    /// Whether an empty row had separators, and so may have been a row of nulls.
    pub has_separator_row: bool,
    /// The original text of the malformed rows, concatenated.
    pub rejects: Vec<u8>,
    /// The error in the row after the consumed bytes. The scan adds its file and line.
    pub error: Option<Error>,
}

/// The parts of a [`RowBatch`] that a parser supplies. Line offsets count from the start of the parsed text.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "`RowBatch` documents these fields")]
pub struct ParsedRows<'a> {
    pub bytes: &'a [u8],
    pub encoding: Encoding,
    pub row_offsets: &'a [u32],
    pub field_ends: &'a [u32],
    pub field_count: usize,
    pub field_indexes: &'a [Option<u32>],
    pub null_words: NullValues<'a>,
    pub line_offsets: &'a [u32],
}

impl<'a> ParsedRows<'a> {
    /// Returns a batch that is the last of its morsel and has no scan position.
    pub(crate) fn into_batch(
        self,
        file_index: usize,
        first_line: u64,
        morsel_index: u64,
        stored_bytes: u64,
    ) -> RowBatch<'a> {
        let Self { bytes, encoding, row_offsets, field_ends, field_count, field_indexes, null_words, line_offsets } =
            self;

        RowBatch {
            bytes,
            encoding,
            row_offsets,
            field_ends,
            field_count,
            field_indexes,
            null_words,
            partition_values: &[],
            file_index,
            first_line,
            line_offsets,
            morsel_index,
            is_last_in_morsel: true,
            position: None,
            stored_bytes,
        }
    }
}
