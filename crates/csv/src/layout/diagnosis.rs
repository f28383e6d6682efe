//! Errors of header detection. A missing column is reported only after ruling out a wrong format, encoding or
//! delimiter.

use spilljoin_common::{Error, Result, format_for_message};
use spilljoin_types::{KeyName, MAX_COLUMNS, RowSize, find_column, find_similar_name};

use super::detector::LayoutDetector;
use super::head::{Consistency, HeadRow};
use crate::delimited::create_unclosed_quote_error;
use crate::delimited::tokenizer::{Quoting, trim_line_ending};

/// Delimiters that are never detected automatically, but are suggested if they would match the keys.
const SUGGESTED_DELIMITERS: &[u8] = b",;\t|:^~#\x01\x1f ";
/// Length of the prefix that is examined for a binary format.
const SNIFF_BYTES: usize = 512;
const MAX_LISTED_COLUMNS: usize = 40;

/// Formats `delimiter` as a command-line argument.
pub(super) fn format_delimiter(delimiter: u8) -> String {
    format!("'{}'", format_for_message([delimiter]))
}

impl LayoutDetector<'_> {
    /// Validates the encoding, size, field count and quoting of a header or first row.
    pub(super) fn validate_row(&self, head_row: &HeadRow) -> Result<()> {
        let text = &self.head.text[head_row.start..head_row.summary.end];
        let len = trim_line_ending(text).len();
        let prefix = self.options.flag_prefix;
        if let Some(error) = self.detect_binary(text) {
            return Err(error);
        }
        let error = if simdutf8::basic::from_utf8(text).is_err() {
            self.source.create_encoding_error()
        } else if len > self.max_row_bytes {
            RowSize::Exact(len).create_limit_error(self.max_row_bytes)
        } else if head_row.field_count() > MAX_COLUMNS {
            Error::data(format!(
                "the row has {} fields, and a table may have {MAX_COLUMNS} columns",
                head_row.field_count()
            ))
            .remedy(format!("check the line endings and --{prefix}delimiter"))
        } else if head_row.summary.quoting == Quoting::Broken && !self.options.input.no_header {
            Error::data(format!("text follows a closing quote in the header: {}", format_for_message(&text[..len])))
                .remedy(format!("check --{prefix}delimiter, or if quotes are ordinary here, pass --{prefix}quote none"))
        } else {
            return Ok(());
        };
        Err(self.add_line_number(head_row.start, error))
    }

    /// Returns the error for a row at `start` that does not end within the head.
    pub(super) fn create_unterminated_row_error(&self, start: usize) -> Error {
        let text = &self.head.text[start..];
        self.detect_binary(text).unwrap_or_else(|| {
            if self.head.get_line(start).len() < text.len() {
                self.add_line_number(start, create_unclosed_quote_error(self.options.flag_prefix))
            } else {
                self.add_line_number(start, RowSize::Partial(text.len()).create_limit_error(self.max_row_bytes))
            }
        })
    }

    /// Returns an error if `row` contains a NUL, which indicates a binary format or UTF-16 without a byte order mark.
    pub(super) fn detect_binary(&self, row: &[u8]) -> Option<Error> {
        let (prefix, text) = (self.options.flag_prefix, &self.head.text[..self.head.text.len().min(SNIFF_BYTES)]);
        if !row.contains(&0) {
            return None;
        }
        let count_zeros = |parity: usize| text.iter().skip(parity).step_by(2).filter(|byte| **byte == 0).count();
        let order = match (count_zeros(0), count_zeros(1)) {
            (even, odd) if odd > text.len() / 8 && even <= odd / 8 => "le",
            (even, odd) if even > text.len() / 8 && odd <= even / 8 => "be",
            // An occasional NUL is valid data.
            _ if self.options.input.no_header && count_zeros(0) + count_zeros(1) <= text.len() / 8 => return None,
            _ => {
                return Some(
                    Error::data("the file is binary, and not delimited text")
                        .remedy("give CSV, TSV, JSON Lines or Parquet; text may be compressed with gzip or zstd"),
                );
            }
        };
        Some(
            Error::data("the text looks like UTF-16 with no byte order mark")
                .remedy(format!("pass --{prefix}encoding utf-16{order}")),
        )
    }

    /// Returns the error for a file in which no line has all the keys. `first` is the offset of the first non-empty
    /// line.
    pub(super) fn diagnose_missing_header(&self, first: usize) -> Error {
        let prefix = self.options.flag_prefix;
        if let Some(error) = self.detect_binary(&self.head.text[..self.head.text.len().min(SNIFF_BYTES)]) {
            return error;
        }
        let visible: Vec<u8> =
            self.head.text.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).take(2).collect();
        if matches!(visible[..], [b'{', b'"'] | [b'[', b'{']) {
            return Error::data("the file looks like JSON, and was read as delimited text")
                .remedy(format!("if it has one object to a line, pass --{prefix}format jsonl"));
        }
        if let Some(error) = self.list_header_lines(first).find_map(|start| self.suggest_delimiter(start)) {
            return error;
        }
        let find_widest_row = |start| {
            let head_rows = self.list_delimiters().filter_map(|delimiter| self.head.split_header(start, delimiter));
            head_rows.min_by_key(|head_row| {
                std::cmp::Reverse((
                    head_row.field_count() > 1,
                    self.head.measure_consistency(head_row),
                    head_row.field_count(),
                ))
            })
        };
        let Some(top) = find_widest_row(first).filter(|top| {
            top.field_count() > 1 || self.head.split_header(first, self.get_default_delimiter()).is_some()
        }) else {
            return self.create_unterminated_row_error(first);
        };
        let is_likely = |head_row: &HeadRow| {
            head_row.count_nonblank_fields() > 1
                && self.head.measure_consistency(head_row) > Consistency::Few
                && self.find_data_above(head_row).is_none()
        };
        let header = self.list_header_lines(first).filter_map(find_widest_row).find(is_likely).unwrap_or(top);
        match (self.validate_row(&header), self.find_missing_key(&header.names)) {
            (Err(error), _) => error,
            (_, Some(key)) => self.create_missing_column_error(key, &header.names),
            (_, None) => Error::internal("a header with all the keys was not selected"),
        }
    }

    /// Returns the error for a `key` that is not among the numbered or user-supplied `names`.
    pub(super) fn diagnose_missing_key(&self, key: &KeyName, first: usize, names: &[String]) -> Error {
        self.suggest_delimiter(first).unwrap_or_else(|| self.create_missing_column_error(key, names))
    }

    /// Returns an error if the line at `start` has all the keys under a delimiter that was not tried.
    fn suggest_delimiter(&self, start: usize) -> Option<Error> {
        let matches_keys = |delimiter: &&u8| {
            self.head.split_header(start, **delimiter).is_some_and(|head_row| {
                // Titles and long names contain spaces, so a space delimiter must be confirmed by the rows below.
                let is_plausible = **delimiter != b' '
                    || self.head.measure_consistency(&head_row) == Consistency::All
                        && self
                            .list_delimiters()
                            .filter_map(|default_delimiter| self.head.split_header(start, default_delimiter))
                            .all(|row| row.field_count() == 1);
                is_plausible
                    && head_row.field_count() > 1
                    && self.find_missing_key(&self.get_column_names(&head_row)).is_none()
            })
        };
        let delimiter = format_delimiter(*SUGGESTED_DELIMITERS.iter().find(matches_keys)?);
        let line = format_for_message(self.head.get_line(start));
        let error = Error::data(format!("the separator seems to be {delimiter}: {line}"));
        Some(
            self.add_line_number(start, error)
                .remedy(format!("pass --{}delimiter {delimiter}", self.options.flag_prefix)),
        )
    }

    fn create_missing_column_error(&self, key: &KeyName, names: &[String]) -> Error {
        let (prefix, header) = (self.options.flag_prefix, names.iter().map(String::as_str));
        let missing_name = key
            .referenced_columns
            .iter()
            .find(|name| find_column(header.clone(), name).is_empty())
            .unwrap_or(&key.text);
        let mut listed: Vec<String> = names.iter().take(MAX_LISTED_COLUMNS).map(format_for_message).collect();
        listed.extend((names.len() > listed.len()).then(|| format!("and {} more", names.len() - listed.len())));
        let is_user_named = self.options.input.no_header || self.options.input.columns.is_some();
        let source = if is_user_named { "the columns are" } else { "the header has" };
        let error = Error::data(format!(
            "there is no column '{}'; {source}: {}",
            format_for_message(missing_name),
            listed.join(", ")
        ));
        error.remedy(match find_similar_name(header, missing_name) {
            Some(nearest) => format!("did you mean '{}'?", format_for_message(nearest)),
            None if is_user_named => format!("use one of those, or name the columns with --{prefix}columns"),
            None => format!("if the file has no header, pass --{prefix}no-header and name columns by number from 1"),
        })
    }

    pub(super) fn create_data_above_header_error(&self, data: usize, header: usize) -> Error {
        let (prefix, line) = (self.options.flag_prefix, self.head.get_position(header).line);
        let text = format_for_message(self.head.get_line(data));
        let error = Error::data(format!("this line looks like data, but the header seems to be line {line}: {text}"));
        self.add_line_number(data, error).remedy(format!(
            "pass --{prefix}skip {} to drop the lines above it, or --{prefix}no-header if there is no header",
            line - 1
        ))
    }

    pub(super) fn create_ambiguous_header_error(&self, one: &HeadRow, other: &HeadRow) -> Error {
        let prefix = self.options.flag_prefix;
        let [one, other] = [one, other].map(|head_row| {
            let delimiter = format_delimiter(head_row.tokenizer.dialect.delimiter);
            format!("line {} with the separator {delimiter}", self.head.get_position(head_row.start).line)
        });
        Error::data(format!("the header could be {one}, or {other}"))
            .remedy(format!("choose one with --{prefix}skip and --{prefix}delimiter"))
    }
}
