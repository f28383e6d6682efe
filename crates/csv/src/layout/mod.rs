//! Detects a file's delimiter and header row, by searching its first lines for the key columns.

mod detector;
mod diagnosis;
mod head;
mod header;

use std::path::Path;

use spilljoin_common::{Error, Result, format_for_message};
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::{Extensions, KeyName, ReadOptions, ScanPosition};

use crate::TextSource;
use crate::delimited::tokenizer::{Tokenizer, trim_line_ending};
use detector::LayoutDetector;

use diagnosis::format_delimiter;
use head::{Consistency, FileHead, HeadRow};

/// The detected syntax, columns and first row of one file.
pub(crate) struct FileLayout {
    pub tokenizer: Tokenizer,
    /// The column names; empty if the file is empty.
    pub names: Vec<String>,
    /// Position of the first data row.
    pub start: ScanPosition,
    pub long_row_bytes: usize,
    /// The header and any row of dashes below it, if their repeats are distinguishable from data.
    pub header_rows: Vec<Box<[u8]>>,
    pub note: Option<String>,
    pub warning: Option<String>,
}

impl FileLayout {
    pub fn detect(source: &TextSource, options: &ReadOptions, env: &RuntimeEnv) -> Result<Self> {
        let head = FileHead::read(source, options, env)?;
        let named_delimiter = head.delimiter.or(Extensions::from_path(Path::new(source.file().name())).delimiter());
        let detector = LayoutDetector { head, source, options, named_delimiter, max_row_bytes: env.max_row_bytes };
        detector.detect_with_predicate_columns().map_err(|error| error.in_file(source.file().name()))
    }
}

/// A candidate header that has all the keys.
struct Candidate {
    head_row: HeadRow,
    consistency: Consistency,
}

impl Candidate {
    /// A single column ranks low, since any text is consistent with it under a delimiter that the text lacks.
    fn get_rank(&self) -> (bool, bool, Consistency) {
        (self.consistency > Consistency::Few, self.head_row.field_count() > 1, self.consistency)
    }
}

impl LayoutDetector<'_> {
    /// Detects the layout. If its header has none of the predicates' columns, each of those is tried as the key.
    fn detect_with_predicate_columns(self) -> Result<FileLayout> {
        let (layout, ReadOptions { predicate_columns: names, input, .. }) = (self.detect_layout(), self.options);
        let create_key = |name: &String| KeyName { text: name.clone(), referenced_columns: Vec::new() };
        let has_name = |layout: &FileLayout| {
            names.iter().any(|name| create_key(name).matches_header(layout.names.iter().map(String::as_str)))
        };
        if input.no_header || input.columns.is_some() || layout.as_ref().is_ok_and(has_name) {
            return layout;
        }
        let mut head = self.head;
        for name in names {
            let options = ReadOptions { keys: vec![create_key(name)], ..self.options.clone() };
            let detector = LayoutDetector { head, options: &options, ..self };
            if let Ok(layout) = detector.detect_layout() {
                return Ok(layout);
            }
            head = detector.head;
        }
        layout
    }

    fn detect_layout(&self) -> Result<FileLayout> {
        let (head, options) = (&self.head, self.options);
        let tokenizer = head.create_tokenizer(self.get_default_delimiter());
        let Some(first) = head.find_first_nonempty_line(tokenizer) else {
            if !head.is_complete {
                return Err(Error::data("the file starts with too many empty lines")
                    .remedy(format!("skip them with --{}skip", options.flag_prefix)));
            }
            return Ok(FileLayout {
                tokenizer,
                names: Vec::new(),
                start: head.get_position(0),
                long_row_bytes: 0,
                header_rows: Vec::new(),
                note: None,
                warning: None,
            });
        };
        let is_by_key = !options.input.no_header && options.input.columns.is_none() && !options.keys.is_empty();
        let (head_row, note) = if is_by_key { self.find_header_by_keys(first)? } else { self.read_first_row(first)? };
        self.validate_row(&head_row)?;
        let names = self.get_column_names(&head_row);
        if let Some(key) = self.find_missing_key(&names) {
            return Err(self.diagnose_missing_key(key, first, &names));
        }
        self.check_header_is_certain(&head_row)?;
        if !options.input.no_header && names.len() != head_row.field_count() {
            let (field_count, prefix, name_count) = (head_row.field_count(), options.flag_prefix, names.len());
            let error =
                Error::data(format!("the header has {field_count} fields, and --{prefix}columns names {name_count}"));
            return Err(self
                .add_line_number(head_row.start, error)
                .remedy(format!("name each column, or check --{prefix}delimiter")));
        }
        let (mut start, mut header_rows, mut warning) = (0, Vec::new(), None);
        if !options.input.no_header {
            let dashes = self.find_row_of_dashes(&head_row);
            warning = dashes.as_ref().map(|dashes| {
                format!("skipped the row of dashes below the header, on line {}", head.get_position(dashes.start).line)
            });
            start = dashes.as_ref().unwrap_or(&head_row).summary.end;
            // With a single column, a value may equal the column's name.
            if head_row.field_count() > 1 {
                let get_text = |row: &HeadRow| trim_line_ending(&head.text[row.start..row.summary.end]).into();
                header_rows = [&head_row].into_iter().chain(&dashes).map(get_text).collect();
            }
        }
        let long_row_bytes = head.get_max_row_bytes(start, head_row.tokenizer);
        Ok(FileLayout {
            tokenizer: head_row.tokenizer,
            names,
            start: head.get_position(start),
            long_row_bytes,
            header_rows,
            note,
            warning,
        })
    }

    /// Returns the row at `first` and an optional note, for a file whose header cannot be located by key names.
    fn read_first_row(&self, first: usize) -> Result<(HeadRow, Option<String>)> {
        let read = |delimiter| {
            if self.options.input.no_header {
                self.head.split_row(first, self.head.create_tokenizer(delimiter))
            } else {
                self.head.split_header(first, delimiter)
            }
        };
        let default_row =
            read(self.get_default_delimiter()).ok_or_else(|| self.create_unterminated_row_error(first))?;
        let is_better = |other: &HeadRow| {
            let is_preferred = match &self.options.input.columns {
                Some(names) => default_row.field_count() != names.len() && other.field_count() == names.len(),
                // Unlike the other delimiters, a tab seldom occurs in data.
                None => {
                    self.named_delimiter.is_none()
                        && (default_row.field_count() == 1 && other.tokenizer.dialect.delimiter == b'\t'
                            || self.find_missing_key(&self.get_column_names(&default_row)).is_some())
                        && self.find_missing_key(&self.get_column_names(other)).is_none()
                }
            };
            is_preferred && other.field_count() > 1 && self.head.measure_consistency(other) == Consistency::All
        };
        let Some(other) = self.list_delimiters().skip(1).filter_map(read).find(is_better) else {
            return Ok((default_row, None));
        };
        let note = format!("took {} as the separator", format_delimiter(other.tokenizer.dialect.delimiter));
        Ok((other, Some(note)))
    }

    fn find_header_by_keys(&self, first: usize) -> Result<(HeadRow, Option<String>)> {
        let (mut candidates, mut data_above_header) = (Vec::<Candidate>::new(), None);
        for start in self.list_header_lines(first) {
            for head_row in self.list_delimiters().filter_map(|delimiter| self.head.split_header(start, delimiter)) {
                // A single column is the same under every delimiter, so only the first such candidate is kept.
                let is_repeat = head_row.field_count() == 1
                    && candidates.iter().any(|earlier| {
                        earlier.head_row.start == start
                            && (self.named_delimiter.is_some() || earlier.consistency == Consistency::All)
                    });
                if is_repeat || self.find_missing_key(&head_row.names).is_some() {
                    continue;
                }
                match self.find_data_above(&head_row) {
                    Some(data) => drop(data_above_header.get_or_insert((data, start))),
                    None => {
                        candidates.push(Candidate { consistency: self.head.measure_consistency(&head_row), head_row })
                    }
                }
            }
            // A header with no blank field would count as data above any later candidate.
            let is_full = |found: &Candidate| found.head_row.count_nonblank_fields() == found.head_row.field_count();
            if candidates.iter().any(|found| found.get_rank() == (true, true, Consistency::All) && is_full(found)) {
                break;
            }
        }
        candidates.sort_by_key(|candidate| std::cmp::Reverse(candidate.get_rank()));
        let mut candidates = candidates.into_iter();
        let Some(best) = candidates.next() else {
            return Err(data_above_header.map_or_else(
                || self.diagnose_missing_header(first),
                |(data, header_start)| self.create_data_above_header_error(data, header_start),
            ));
        };
        // If no header is consistent with the rows below it, the scan reports the first row that differs.
        let is_tied =
            |other: &Candidate| other.get_rank() == best.get_rank() && matches!(best.get_rank(), (true, true, _));
        if let Some(other) = candidates.next().filter(is_tied) {
            return Err(self.create_ambiguous_header_error(&best.head_row, &other.head_row));
        }
        let note = (best.head_row.start > first).then(|| {
            let line = self.head.get_position(best.head_row.start).line;
            let title = format_for_message(self.head.get_line(first));
            format!("the header is on line {line}; skipped the lines above it, which start with: {title}")
        });
        Ok((best.head_row, note))
    }
}
