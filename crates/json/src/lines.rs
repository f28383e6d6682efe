//! Splits text into lines, and provides the [`Syntax`] that passes them unparsed to schema inference.

use std::sync::Arc;

use spilljoin_csv::{ParseResult, ParsedRows, Parser, ParserLimits, RowState, Syntax};
use spilljoin_types::{Encoding, NullValues, ScanRequest};

/// The line terminator of a file. The CR of a CRLF is whitespace in JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LineEnding {
    Lf,
    /// CR, or the LF that the scan appends to the last line.
    Cr,
}

impl LineEnding {
    /// Detects the line ending of a text that starts with `head`.
    pub fn detect(head: &[u8]) -> Self {
        let is_cr = !head.contains(&b'\n') && head.windows(3).any(|bytes| bytes == b"}\r{");
        if is_cr { Self::Cr } else { Self::Lf }
    }

    /// Returns the offset after the first line ending in `text`.
    #[inline]
    pub fn find_line_end(self, text: &[u8]) -> Option<usize> {
        let position = match self {
            Self::Lf => memchr::memchr(b'\n', text),
            Self::Cr => memchr::memchr2(b'\n', b'\r', text),
        };
        position.map(|position| position + 1)
    }

    /// Returns the complete lines of `text`, with their endings.
    #[inline]
    pub fn split_lines(self, mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
        std::iter::from_fn(move || text.split_off(..self.find_line_end(text)?))
    }
}

/// Returns `line` without its ending and trailing whitespace; `None` if it is blank.
#[inline(always)]
pub(crate) fn trim_line(line: &[u8]) -> Option<&[u8]> {
    Some(line.trim_ascii_end()).filter(|content| !content.is_empty())
}

/// Produces batches that have no rows, and whose bytes are complete lines. A parser may be run speculatively from the
/// middle of a line, and inference cannot be undone, so inference reads these verified batches instead.
#[derive(Clone)]
pub(crate) struct UnparsedLines(pub Arc<[LineEnding]>);

impl Syntax for UnparsedLines {
    type Parser = Self;

    fn create_parser(&self, _: &ScanRequest, _: ParserLimits, _: bool) -> Self {
        self.clone()
    }

    fn get_parser_bytes(&self, _: &ScanRequest, _: ParserLimits) -> usize {
        0
    }

    fn find_row_end(&self, file_index: usize, text: &[u8], _: &mut RowState) -> Option<usize> {
        self.0[file_index].find_line_end(text)
    }
}

impl Parser for UnparsedLines {
    fn parse(&mut self, file_index: usize, text: &[u8]) -> ParseResult {
        let (last_ending, line_count) = match self.0[file_index] {
            LineEnding::Lf => (memchr::memrchr(b'\n', text), memchr::memchr_iter(b'\n', text).count()),
            LineEnding::Cr => (memchr::memrchr2(b'\n', b'\r', text), LineEnding::Cr.split_lines(text).count()),
        };
        ParseResult {
            consumed_bytes: last_ending.map_or(0, |position| position + 1),
            line_count: line_count as u64,
            ..ParseResult::default()
        }
    }

    fn get_rows<'a>(&'a self, bytes: &'a [u8]) -> ParsedRows<'a> {
        let encoding = Encoding::Binary;
        ParsedRows {
            bytes,
            encoding,
            row_offsets: &[],
            field_ends: &[],
            field_count: 0,
            field_indexes: &[],
            null_words: NullValues::default(),
            line_offsets: &[],
        }
    }
}
