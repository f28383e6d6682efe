//! Reads the first lines of a file, and splits them under candidate delimiters.

use spilljoin_common::{KIB, MIB, Reservation, Result};
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::{Dialect, MAX_COLUMNS, ReadOptions, ScanPosition};

use crate::TextSource;
use crate::delimited::tokenizer::{Quoting, RowSummary, Tokenizer, find_line_starts, is_line_break};

/// The delimiters that are tried when none is given.
pub(super) const DELIMITERS: [u8; 4] = *b",;\t|";
/// Number of lines that are searched for the header.
pub(super) const MAX_HEADER_LINES: usize = 20;
/// Number of rows below a candidate header whose field counts are compared with it.
const CONSISTENCY_ROW_COUNT: usize = 10;
const MIN_READ_BYTES: usize = 16 * KIB;

/// The first lines of a file, after any `sep=` line and skipped lines.
pub(super) struct FileHead {
    /// Ends with a line ending if `is_complete`.
    pub text: Vec<u8>,
    /// Position of `text` in the file.
    start: ScanPosition,
    /// Length of `text` excluding an appended line ending.
    stored_len: usize,
    /// Whether `text` reaches the end of the file.
    pub is_complete: bool,
    /// The delimiter from the options or from a `sep=` line.
    pub delimiter: Option<u8>,
    quote: Option<u8>,
    reservation: Reservation,
}

/// One row of the head, split into potential column names.
pub(super) struct HeadRow {
    pub start: usize,
    pub tokenizer: Tokenizer,
    pub summary: RowSummary,
    /// At most `MAX_COLUMNS + 1` names. Invalid UTF-8 is replaced.
    pub names: Vec<String>,
}

/// How many of the rows below a line have its field count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Consistency {
    Few,
    Most,
    All,
}

impl FileHead {
    pub fn read(source: &TextSource, options: &ReadOptions, env: &RuntimeEnv) -> Result<Self> {
        const PURPOSE: &str = "its first rows";
        let mut stream = source.peek()?;
        let mut head = Self {
            text: Vec::new(),
            start: ScanPosition { offset: 0, line: 1 },
            stored_len: 0,
            is_complete: false,
            delimiter: options.input.delimiter,
            quote: options.input.quote.unwrap_or(Some(b'"')),
            reservation: env.memory_pool.reserve(0, PURPOSE)?,
        };
        let mut skip = options.input.skip.unwrap_or(0);
        while !head.is_complete && (skip > 0 || !head.has_enough_rows(env.max_row_bytes)) {
            env.cancellation.check()?;
            // A pipe buffers everything read here, so the doubling stops just past the row size limit.
            let previous_len = head.text.len();
            let len = previous_len.min(env.max_row_bytes.saturating_sub(previous_len)).max(MIN_READ_BYTES);
            head.reservation
                .grow_to(previous_len + len, PURPOSE)
                .map_err(|error| error.in_file(source.file().name()))?;
            stream.append(&mut head.text, len)?;
            head.is_complete = head.text.len() < previous_len + len;
            if let (0, 0, Some(delimiter)) = (head.start.offset, previous_len, parse_sep_line(&head.text)) {
                head.delimiter.get_or_insert(delimiter);
                skip = skip.max(1);
            }
            skip -= head.drop_lines(skip);
        }
        head.stored_len = head.text.len();
        match head.text.last() {
            Some(last) if head.is_complete && !is_line_break(*last) => head.text.push(b'\n'),
            // The CR may be the first half of a CRLF.
            Some(b'\r') if !head.is_complete => drop(head.text.pop()),
            _ => {}
        }
        Ok(head)
    }

    /// Drops up to `count` lines, including a partial one at the end of `text`. Returns the number of complete lines.
    fn drop_lines(&mut self, count: usize) -> usize {
        let safe_len = self.text.len() - usize::from(!self.is_complete && self.text.ends_with(b"\r"));
        let ends = find_line_starts(&self.text).take_while(|end| *end <= safe_len).take(count);
        let (lines, end) = ends.fold((0, 0), |(lines, _), end| (lines + 1, end));
        let end = if lines < count { safe_len } else { end };
        self.text.drain(..end);
        self.start = ScanPosition { offset: self.start.offset + end as u64, line: self.start.line + lines as u64 };
        lines
    }

    fn has_enough_rows(&self, max_row_bytes: usize) -> bool {
        let min_line_count = if self.text.len() < MIB / 4 { MAX_HEADER_LINES + CONSISTENCY_ROW_COUNT } else { 3 };
        let has_complete_row = |delimiter: &u8| {
            let tokenizer = self.create_tokenizer(*delimiter);
            self.find_first_nonempty_line(tokenizer)
                .and_then(|start| tokenizer.split_row(&self.text, start, |_, _| {}))
                .is_some()
        };
        self.text.len() > max_row_bytes + 2
            || find_line_starts(&self.text).nth(min_line_count).is_some()
                && DELIMITERS.iter().chain(&self.delimiter).all(has_complete_row)
    }

    pub fn create_tokenizer(&self, delimiter: u8) -> Tokenizer {
        Tokenizer {
            dialect: Dialect { delimiter, quote: self.quote },
            is_spaced: false,
            quoted_field_limit: usize::MAX,
        }
    }

    /// Returns the start offset of each line.
    pub fn list_line_starts(&self) -> impl Iterator<Item = usize> {
        [0].into_iter().chain(find_line_starts(&self.text)).filter(|start| *start < self.text.len())
    }

    /// Returns the start offset of the first non-empty line.
    pub fn find_first_nonempty_line(&self, tokenizer: Tokenizer) -> Option<usize> {
        self.list_line_starts().find(|start| tokenizer.find_empty_row_end(&self.text, *start).is_none())
    }

    /// Returns the line at `start`, without its line ending.
    pub fn get_line(&self, start: usize) -> &[u8] {
        self.text[start..].split(|byte| is_line_break(*byte)).next().unwrap_or_default()
    }

    /// Returns the position in the file of the line at `start`.
    pub fn get_position(&self, start: usize) -> ScanPosition {
        let lines = find_line_starts(&self.text[..start]).count() as u64;
        ScanPosition { offset: self.start.offset + start.min(self.stored_len) as u64, line: self.start.line + lines }
    }

    /// Splits the row at `start` as a header. If a space follows every `delimiter`, it is part of the delimiter.
    pub fn split_header(&self, start: usize, delimiter: u8) -> Option<HeadRow> {
        let spaced = Tokenizer { is_spaced: true, ..self.create_tokenizer(delimiter) };
        let mut has_spaces = true;
        let row = spaced.split_row(&self.text, start, |field, _| {
            has_spaces &= self.text[field.end] != delimiter || self.text.get(field.end + 1) == Some(&b' ');
        });
        let is_spaced = has_spaces && row.is_some_and(|row| row.field_count > 1) && delimiter != b' ';
        self.split_row(start, Tokenizer { is_spaced, ..spaced })
    }

    /// Splits the row at `start` with `tokenizer`.
    pub fn split_row(&self, start: usize, tokenizer: Tokenizer) -> Option<HeadRow> {
        let mut names = Vec::new();
        let row = tokenizer.split_row(&self.text, start, |field, quoting| {
            if names.len() <= MAX_COLUMNS {
                names.push(self.unquote_field(&self.text[field], quoting));
            }
        })?;
        Some(HeadRow { start, tokenizer, summary: row, names })
    }

    fn unquote_field(&self, field: &[u8], quoting: Quoting) -> String {
        match (quoting, field) {
            (Quoting::Proper, [quote, inner @ .., _]) => {
                let quote = char::from(*quote).to_string();
                String::from_utf8_lossy(inner).replace(&quote.repeat(2), &quote)
            }
            _ => String::from_utf8_lossy(field).into_owned(),
        }
    }

    /// Returns the non-empty rows from `start`, each with its length in bytes.
    fn list_rows(&self, mut start: usize, tokenizer: Tokenizer) -> impl Iterator<Item = (RowSummary, usize)> {
        std::iter::from_fn(move || {
            while let Some(end) = tokenizer.find_empty_row_end(&self.text, start) {
                start = end;
            }
            let row = tokenizer.split_row(&self.text, start, |_, _| {})?;
            Some((row, row.end - std::mem::replace(&mut start, row.end)))
        })
    }

    pub fn measure_consistency(&self, head_row: &HeadRow) -> Consistency {
        let rows = self.list_rows(head_row.summary.end, head_row.tokenizer).take(CONSISTENCY_ROW_COUNT);
        let (mut consistent_count, mut total_count) = (0, 0);
        for (row, _) in rows {
            consistent_count += usize::from(row.field_count == head_row.field_count());
            total_count += 1;
        }
        if consistent_count == total_count {
            Consistency::All
        } else if 2 * consistent_count >= total_count {
            Consistency::Most
        } else {
            Consistency::Few
        }
    }

    /// Returns the maximum length in bytes among the first rows from `start`.
    pub fn get_max_row_bytes(&self, start: usize, tokenizer: Tokenizer) -> usize {
        self.list_rows(start, tokenizer)
            .take(CONSISTENCY_ROW_COUNT)
            .map(|(_, len)| len)
            .max()
            .unwrap_or(self.text.len() - start)
    }
}

impl HeadRow {
    pub fn field_count(&self) -> usize {
        self.summary.field_count
    }

    /// Returns the number of fields that are not blank.
    pub fn count_nonblank_fields(&self) -> usize {
        self.names.iter().filter(|name| !name.trim().is_empty()).count()
    }
}

/// Returns the delimiter of Excel's `sep=` line, if `text` starts with one.
fn parse_sep_line(text: &[u8]) -> Option<u8> {
    match *text.split(|byte| is_line_break(*byte)).next()? {
        [s, e, p, b'=', delimiter] | [b'"', s, e, p, b'=', delimiter, b'"'] => {
            ([s, e, p].eq_ignore_ascii_case(b"sep") && delimiter.is_ascii() && delimiter != b'"').then_some(delimiter)
        }
        _ => None,
    }
}
