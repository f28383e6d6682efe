//! The slow path: copies arbitrary text into well-formed text, so that consumers see one batch layout.

use spilljoin_common::{Error, format_for_message};
use spilljoin_types::BadRows;

use super::file_syntax::FileSyntax;
use super::index::StructuralIndex;
use super::table_syntax::DelimitedSyntax;
use super::tokenizer::{Quoting, RowSummary, find_line_starts, trim_line_ending};
use super::vector::BLOCK_BYTES;
use crate::ParseResult;

pub(super) struct Normalizer<'a> {
    pub syntax: &'a DelimitedSyntax,
    pub file_syntax: &'a FileSyntax,
    pub is_sampling: bool,
    pub index: &'a mut StructuralIndex,
    pub scratch: &'a mut Vec<u8>,
}

impl Normalizer<'_> {
    /// Normalizes the complete rows at the start of `text`, up to the capacity of the index.
    pub fn normalize(mut self, text: &[u8]) -> ParseResult {
        let tokenizer = self.file_syntax.tokenizer;
        let expected_count = self.file_syntax.field_count;
        let bad_rows = self.syntax.bad_rows;
        self.index.row_count = 0;
        self.index.line_offsets.clear();
        self.scratch.clear();
        // Quoting at most doubles a field, and padding adds at most one byte for each element of `field_ends`.
        self.scratch
            .reserve_exact(2 * text.len() + if bad_rows == BadRows::Pad { self.index.field_ends.len() } else { 0 });
        let (mut parsed, mut valid_until) = (ParseResult::default(), get_valid_utf8_len(text));
        while parsed.consumed_bytes < text.len() {
            let (start, copy_start) = (parsed.consumed_bytes, self.scratch.len());
            if let Some(end) = tokenizer.find_empty_row_end(text, start) {
                (parsed.consumed_bytes, parsed.line_count, parsed.empty_count) =
                    (end, parsed.line_count + 1, parsed.empty_count + 1);
                parsed.has_separator_row |= text[start..end].contains(&tokenizer.dialect.delimiter);
                continue;
            }
            if self.index.row_count == self.index.row_offsets.len()
                || (self.index.row_count + 1) * expected_count + BLOCK_BYTES > self.index.field_ends.len()
            {
                parsed.is_full = true;
                break;
            }
            let Some(row) = self.copy_row(text, start) else {
                self.scratch.truncate(copy_start);
                break;
            };
            let row_text = &text[start..row.end];
            let line_count = if row.quoting == Quoting::None { 1 } else { find_line_starts(row_text).count() as u64 };
            let (mut end, mut consumed_lines) = (row.end, line_count);
            if self.file_syntax.is_header_row(trim_line_ending(row_text)) {
                self.scratch.truncate(copy_start);
                parsed.has_repeated_header = true;
            } else if row.end <= valid_until && self.file_syntax.is_valid_row(row, row_text, bad_rows == BadRows::Pad) {
                self.commit_row(copy_start, row.field_count, parsed.line_count);
            } else {
                self.scratch.truncate(copy_start);
                if bad_rows == BadRows::Skip && !self.file_syntax.is_valid_row(row, row_text, false) {
                    // A stray quote makes a row span lines that are valid rows, so only the first line is dropped.
                    (end, consumed_lines) = (start + find_line_starts(row_text).next().unwrap_or(row_text.len()), 1);
                }
                let is_utf8 = end <= valid_until;
                if self.is_sampling {
                    valid_until = if is_utf8 { valid_until } else { end + get_valid_utf8_len(&text[end..]) };
                } else if is_utf8 && bad_rows == BadRows::Skip {
                    parsed.rejects.reserve_exact(text.len() - start);
                    parsed.rejects.extend_from_slice(&text[start..end]);
                    parsed.bad_count += 1;
                } else {
                    parsed.error = Some(if is_utf8 {
                        self.create_row_error(row, row_text)
                    } else {
                        self.file_syntax.source.create_encoding_error()
                    });
                    break;
                }
            }
            parsed.consumed_bytes = end;
            parsed.line_count += consumed_lines;
        }
        parsed
    }

    /// Copies the row at `start`, up to the file's field count, with a delimiter after each field.
    fn copy_row(&mut self, text: &[u8], start: usize) -> Option<RowSummary> {
        let (tokenizer, expected_count) = (self.file_syntax.tokenizer, self.file_syntax.field_count);
        let mut ends = self.index.field_ends[self.index.row_count * expected_count..][..expected_count].iter_mut();
        tokenizer.split_row(text, start, |field, quoting| {
            let Some(end) = ends.next() else { return };
            match quoting {
                Quoting::Stray => tokenizer.dialect.push_field(&text[field], self.scratch),
                _ => self.scratch.extend_from_slice(&text[field]),
            }
            *end = self.scratch.len() as u32;
            self.scratch.push(tokenizer.dialect.delimiter);
        })
    }

    /// Pads and terminates the row of `field_count` fields that was copied to `start`, and adds it to the index.
    fn commit_row(&mut self, start: usize, field_count: usize, line: u64) {
        let (row, expected_count) = (self.index.row_count, self.file_syntax.field_count);
        for end in &mut self.index.field_ends[row * expected_count..][field_count..expected_count] {
            *end = self.scratch.len() as u32;
            self.scratch.push(self.file_syntax.tokenizer.dialect.delimiter);
        }
        self.scratch.pop();
        self.scratch.push(b'\n');
        self.index.row_offsets[row] = start as u32;
        self.index.line_offsets.push(line as u32);
        self.index.row_count += 1;
    }

    #[cold]
    fn create_row_error(&self, row: RowSummary, row_text: &[u8]) -> Error {
        let (prefix, expected_count) = (self.syntax.flag_prefix, self.file_syntax.field_count);
        let skip = format!("--{prefix}bad-rows skip leaves such rows out");
        let is_ambiguous = row.field_count == expected_count
            && row.quoting != Quoting::Broken
            && self.file_syntax.is_ambiguous_row(row_text);
        let row_text = format_for_message(row_text.trim_ascii_end());
        if is_ambiguous {
            let cause =
                format!("a quoted field spans lines that would each be a whole row without quoting: {row_text}");
            return Error::data(cause).remedy(format!(
                "if quotes are ordinary characters here, pass --{prefix}quote none; if they enclose fields, pass --{prefix}quote '\"'"
            ));
        }
        if row.quoting == Quoting::Broken {
            return Error::data(format!(
                "text follows a closing quote, or an earlier quote is never closed: {row_text}"
            ))
            .remedy(format!("if quotes are ordinary characters here, pass --{prefix}quote none; {skip}"));
        }
        let field_count = row.field_count;
        let plural = if row.field_count == 1 { "" } else { "s" };
        let source = self.syntax.field_count_source;
        let error = Error::data(format!(
            "the row has {field_count} field{plural}, and {source} has {expected_count}: {row_text}"
        ));
        error.remedy(if field_count < expected_count {
            format!("--{prefix}bad-rows pad fills short rows with nulls; {skip}")
        } else {
            format!("a field that holds the separator must be quoted; {skip}")
        })
    }
}

fn get_valid_utf8_len(text: &[u8]) -> usize {
    simdutf8::compat::from_utf8(text).map_or_else(|error| error.valid_up_to(), str::len)
}
