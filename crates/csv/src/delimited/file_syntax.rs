//! The row syntax of one file, and the recognition of rows that are not data.

use std::sync::Arc;

use super::tokenizer::{Quoting, RowSummary, Tokenizer, find_line_starts};
use crate::TextSource;

/// Precedes a repeated header when files with a byte order mark are concatenated.
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
/// Number of lines after an opening quote that decide whether an oversized row is caused by a stray quote.
const STRAY_QUOTE_SAMPLE_LINES: usize = 16;
/// A [`Prefilter`] distinguishes row lengths modulo this.
const LENGTH_CLASS_COUNT: usize = u64::BITS as usize;

/// A test in one lookup that almost every data row fails, and that every empty row and repeated header passes.
pub(super) struct Prefilter {
    /// For each first byte of a row, a bit for each length class that passes.
    length_masks: [u64; 256],
}

impl Prefilter {
    /// `length` excludes the line ending.
    #[inline(always)]
    pub fn passes(&self, first_byte: u8, length: usize) -> bool {
        self.length_masks[usize::from(first_byte)] >> (length % LENGTH_CLASS_COUNT) & 1 == 1
    }
}

/// The dialect, field count and header of one file.
pub(crate) struct FileSyntax {
    pub source: TextSource,
    pub tokenizer: Tokenizer,
    pub field_count: usize,
    /// Its index in [`super::DelimitedSyntax::field_mappings`].
    pub mapping_index: usize,
    /// The header and any row of dashes below it, without line endings. Repeats of them are skipped.
    pub header_rows: Arc<[Box<[u8]>]>,
    /// Whether quoting is only assumed, as in TSV, whose writers often leave quotes unescaped.
    pub is_quoting_assumed: bool,
}

impl FileSyntax {
    /// Returns the prefilter for this file's empty rows and repeated headers.
    pub(super) fn create_prefilter(&self) -> Prefilter {
        let mut prefilter = Prefilter { length_masks: [0; 256] };
        for byte in b" \t\r\n".iter().chain([&self.tokenizer.dialect.delimiter]) {
            prefilter.length_masks[usize::from(*byte)] = u64::MAX;
        }
        for row in self.header_rows.iter() {
            let variants = [(row[0], row.len()), (BYTE_ORDER_MARK[0], BYTE_ORDER_MARK.len() + row.len())];
            for (first_byte, length) in variants {
                prefilter.length_masks[usize::from(first_byte)] |= 1 << (length % LENGTH_CLASS_COUNT);
            }
        }
        prefilter
    }

    /// Whether `row`, without its line ending, repeats one of the header rows.
    pub fn is_header_row(&self, row: &[u8]) -> bool {
        let row = row.strip_prefix(BYTE_ORDER_MARK).unwrap_or(row);
        self.header_rows.iter().any(|header_row| **header_row == *row)
    }

    /// Whether `row_text` spans lines that would each be a whole row if the assumed quotes were ordinary characters.
    pub fn is_ambiguous_row(&self, row_text: &[u8]) -> bool {
        self.is_quoting_assumed
            && find_line_starts(row_text).nth(1).is_some()
            && self.tokenizer.count_unquoted_fields(row_text).all(|field_count| field_count == self.field_count)
    }

    /// Whether `row`, whose text is `row_text`, is well formed. Short rows are if `allows_short_rows`.
    pub fn is_valid_row(&self, row: RowSummary, row_text: &[u8], allows_short_rows: bool) -> bool {
        (row.field_count == self.field_count || (row.field_count < self.field_count && allows_short_rows))
            && row.quoting != Quoting::Broken
            && (row.quoting == Quoting::None || !self.is_ambiguous_row(row_text))
    }

    /// Whether most of the first lines of `text` are whole rows, as after a stray quote and unlike in a long field.
    pub fn starts_with_whole_rows(&self, text: &[u8]) -> bool {
        let field_counts = self.tokenizer.count_unquoted_fields(text).take(STRAY_QUOTE_SAMPLE_LINES);
        2 * field_counts.filter(|field_count| *field_count == self.field_count).count() > STRAY_QUOTE_SAMPLE_LINES
    }
}
