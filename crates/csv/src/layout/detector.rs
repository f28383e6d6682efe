//! The inputs of header detection, and the queries that its steps share.

use spilljoin_common::Error;
use spilljoin_types::{KeyName, ReadOptions};

use super::head::{DELIMITERS, FileHead, HeadRow, MAX_HEADER_LINES};
use crate::TextSource;
use crate::delimited::tokenizer::Quoting;

pub(super) struct LayoutDetector<'a> {
    pub head: FileHead,
    pub source: &'a TextSource,
    pub options: &'a ReadOptions,
    /// The delimiter from a flag, a `sep=` line or the file extension.
    pub named_delimiter: Option<u8>,
    pub max_row_bytes: usize,
}

impl LayoutDetector<'_> {
    pub fn get_default_delimiter(&self) -> u8 {
        self.named_delimiter.unwrap_or(b',')
    }

    /// Returns the candidate delimiters, most likely first.
    pub fn list_delimiters(&self) -> impl Iterator<Item = u8> {
        let default_delimiter = self.get_default_delimiter();
        let is_candidate = move |other: &u8| {
            self.head.delimiter.is_none()
                && *other != default_delimiter
                && self.options.input.quote != Some(Some(*other))
        };
        [default_delimiter].into_iter().chain(DELIMITERS.into_iter().filter(is_candidate))
    }

    /// Returns the start offsets of the lines that may be the header, from the first non-empty line `first`.
    pub fn list_header_lines(&self, first: usize) -> impl Iterator<Item = usize> {
        let line_count = if self.options.input.skip.is_some() { 0 } else { MAX_HEADER_LINES };
        [first].into_iter().chain(self.head.list_line_starts().take(line_count).filter(move |start| *start > first))
    }

    pub fn get_column_names(&self, head_row: &HeadRow) -> Vec<String> {
        match &self.options.input.columns {
            Some(names) => names.clone(),
            None if self.options.input.no_header => {
                (1..=head_row.names.len()).map(|number| number.to_string()).collect()
            }
            None => head_row.names.clone(),
        }
    }

    pub fn find_missing_key(&self, names: &[String]) -> Option<&KeyName> {
        self.options.keys.iter().find(|key| !key.matches_header(names.iter().map(String::as_str)))
    }

    pub fn add_line_number(&self, start: usize, error: Error) -> Error {
        error.at_line(self.head.get_position(start).line)
    }

    /// Returns the offset of a line above `header` that has at least as many non-blank fields.
    pub fn find_data_above(&self, header: &HeadRow) -> Option<usize> {
        let is_data = |start: &usize| {
            // An unmatched quote in a title would otherwise include the fields of the lines below.
            let above = self.head.split_row(*start, header.tokenizer);
            let above =
                above.filter(|above| above.summary.end <= header.start || above.summary.quoting != Quoting::Broken);
            above.is_some_and(|above| above.count_nonblank_fields() >= header.count_nonblank_fields().max(1))
        };
        self.head.list_line_starts().take_while(|start| *start < header.start).find(is_data)
    }
}
