//! Splits a row into its partition key and the fields that its file stores, and names a key's Hive directories.
//!
//! A key is one cell for each partition column. Values that have the same directory have the same cell.

use std::ops::Range;
use std::path::PathBuf;

use spilljoin_common::{Error, Result, format_for_message};
use spilljoin_types::{
    BinaryRow, Column, ColumnBatch, DataType, Encoding, NULL_MARKER, Value, find_column, find_similar_name,
    normalize_column_name, push_cell, push_text_cell,
};

use crate::field_scanner::FieldScanner;
use crate::partitions::NULL_VALUE;

/// The longest directory name that common file systems allow.
const MAX_NAME_BYTES: usize = 255;
/// The characters that Hive and Spark escape in a directory name, besides the control characters.
const ESCAPED_CHARACTERS: &str = "\"#%'*/:=?\\{[]^";
/// Spark skips a path that ends with this, as an unfinished copy.
const UNFINISHED_COPY_SUFFIX: &str = "._COPYING_";

/// The partition columns of a result.
pub(super) struct Partitioning {
    /// Outermost first.
    columns: Vec<PartitionColumn>,
    /// The runs of file columns and the partition columns, in the order of the result.
    segments: Vec<Segment>,
    file_column_indexes: Vec<usize>,
}

struct PartitionColumn {
    name: String,
    /// Its index in the result.
    index: usize,
    /// Whether each value has only one cell, so that it need not be formatted for each row.
    has_canonical_cells: bool,
}

enum Segment {
    FileColumns { count: usize },
    PartitionColumn { key_index: usize },
}

/// The encoded file columns of one row, as the `ranges` of `bytes` followed by `suffix`.
#[derive(Clone, Copy)]
pub(super) struct FileRow<'a> {
    bytes: &'a [u8],
    ranges: &'a [Range<usize>],
    suffix: &'a [u8],
    pub len: usize,
}

impl<'a> FileRow<'a> {
    pub fn from_bytes(bytes: &'a [u8]) -> Self {
        Self { bytes: &[], ranges: &[], suffix: bytes, len: bytes.len() }
    }

    #[inline(always)]
    pub fn list_slices(self) -> impl Iterator<Item = &'a [u8]> {
        self.ranges.iter().map(move |range| &self.bytes[range.clone()]).chain([self.suffix])
    }
}

impl Partitioning {
    /// Resolves the partition column `names` among the result's `columns`.
    pub fn new(columns: &[Column], names: &[String]) -> Result<Self> {
        let mut partition_columns: Vec<PartitionColumn> = Vec::new();
        for name in names {
            let column = resolve_column(columns, name)?;
            if partition_columns.iter().any(|earlier| earlier.index == column.index) {
                let cause = format!("--partition-by names \"{}\" twice", format_for_message(name));
                return Err(Error::usage(cause).remedy("name each column once"));
            }
            partition_columns.push(column);
        }
        let (mut segments, mut file_column_indexes) = (Vec::new(), Vec::new());
        for index in 0..columns.len() {
            let key_index = partition_columns.iter().position(|column| column.index == index);
            file_column_indexes.extend(key_index.is_none().then_some(index));
            match (key_index, segments.last_mut()) {
                (Some(key_index), _) => segments.push(Segment::PartitionColumn { key_index }),
                (None, Some(Segment::FileColumns { count })) => *count += 1,
                (None, _) => segments.push(Segment::FileColumns { count: 1 }),
            }
        }
        if file_column_indexes.is_empty() {
            return Err(Error::usage(
                "--partition-by names every column of the result, which leaves none for the files",
            )
            .remedy("partition by fewer columns, or add a column to the result"));
        }
        Ok(Self { columns: partition_columns, segments, file_column_indexes })
    }

    /// Returns those of the result's `columns` that the files store.
    pub fn list_file_columns(&self, columns: &[Column]) -> Vec<Column> {
        self.file_column_indexes.iter().map(|index| columns[*index].clone()).collect()
    }

    /// Calls `visit` with the key and the file row of each of `rows`.
    #[inline(always)]
    pub fn split_rows(
        &self,
        rows: &[u8],
        encoding: Encoding,
        mut visit: impl FnMut(&[u8], FileRow<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut scanner = FieldScanner::new(rows, encoding);
        let (mut key_fields, mut ranges) = (vec![0..0; self.columns.len()], Vec::with_capacity(self.segments.len()));
        let (mut key, mut text) = (Vec::new(), Vec::new());
        while scanner.has_next_row() {
            ranges.clear();
            for segment in &self.segments {
                let start = scanner.offset();
                match *segment {
                    Segment::FileColumns { count } => {
                        scanner.skip_fields(count);
                        ranges.push(start..scanner.offset());
                    }
                    Segment::PartitionColumn { key_index } => {
                        scanner.skip_fields(1);
                        key_fields[key_index] = start..scanner.offset();
                    }
                }
            }
            key.clear();
            for (column, field) in self.columns.iter().zip(&key_fields) {
                match encoding {
                    Encoding::Binary => {
                        column.push_value(&BinaryRow::read_first(&rows[field.clone()]), &mut text, &mut key)?;
                    }
                    Encoding::Delimited(_) => {
                        column.push_field(&rows[field.start..field.end - 1], &mut text, &mut key)?
                    }
                }
            }
            let row_len = ranges.iter().map(Range::len).sum();
            let mut suffix: &[u8] = &[];
            if let (Encoding::Delimited(_), Some(last)) = (encoding, ranges.last_mut()) {
                last.end -= 1;
                suffix = b"\n";
            }
            let list_bytes = || ranges.iter().flat_map(|range| &rows[range.clone()]);
            if let Encoding::Delimited(dialect) = encoding
                && list_bytes().all(|byte| [b' ', b'\t', dialect.delimiter].contains(byte))
            {
                // Readers skip a line of only separators and blanks, so its last field is quoted.
                let mut line = Vec::from_iter(list_bytes().copied());
                line.insert(
                    line.iter().rposition(|byte| *byte == dialect.delimiter).map_or(0, |index| index + 1),
                    b'"',
                );
                let whole_line = 0..line.len();
                let ranges = std::slice::from_ref(&whole_line);
                visit(&key, FileRow { bytes: &line, ranges, suffix: b"\"\n", len: line.len() + 2 })?;
                continue;
            }
            visit(&key, FileRow { bytes: rows, ranges: &ranges, suffix, len: row_len })?;
        }
        Ok(())
    }

    /// Like [`Self::split_rows`] for vectors, whose file rows have the binary encoding.
    #[inline(always)]
    pub fn split_columns(
        &self,
        batch: &ColumnBatch<'_>,
        mut visit: impl FnMut(&[u8], FileRow<'_>) -> Result<()>,
    ) -> Result<()> {
        let (mut key, mut text, mut cells) = (Vec::new(), Vec::new(), Vec::new());
        for row in 0..batch.row_count {
            key.clear();
            for column in &self.columns {
                column.push_value(&batch.vectors[column.index].get_value(row), &mut text, &mut key)?;
            }
            cells.clear();
            for index in &self.file_column_indexes {
                push_cell(&batch.vectors[*index].get_value(row), &mut cells);
            }
            visit(&key, FileRow::from_bytes(&cells))?;
        }
        Ok(())
    }

    /// Returns the `name=value` directories of `key`.
    pub fn create_path(&self, key: &[u8]) -> Result<PathBuf> {
        self.columns.iter().zip(BinaryRow(key)).map(|(column, value)| column.create_directory_name(&value)).collect()
    }
}

fn resolve_column(columns: &[Column], name: &str) -> Result<PartitionColumn> {
    let (names, shown_name) = (columns.iter().map(|column| &*column.name), format_for_message(name));
    let Some(&index) = find_column(names.clone(), name).first() else {
        let remedy = match find_similar_name(names, name) {
            Some(similar_name) => format!("did you mean \"{}\"?", format_for_message(similar_name)),
            None => "name a column of the result; a join can compute one with AS in --select".into(),
        };
        return Err(Error::usage(format!("--partition-by: the result has no column \"{shown_name}\"")).remedy(remedy));
    };
    let Column { name, data_type, .. } = &columns[index];
    // A reader would take the other column for this one.
    if name.is_empty() || names.filter(|other| normalize_column_name(other) == normalize_column_name(name)).count() > 1
    {
        let cause = format!("the name of partition column \"{shown_name}\" is empty, or not unique in the result");
        return Err(Error::usage(cause).remedy("rename it with AS in --select, or with --columns"));
    }
    let has_canonical_cells = matches!(data_type, DataType::Date | DataType::Time | DataType::Timestamp { .. });
    let column = PartitionColumn { name: name.clone(), index, has_canonical_cells };
    if matches!(data_type, DataType::List(_) | DataType::Struct(_) | DataType::Nested) {
        let cause = format!("partition column \"{shown_name}\" has nested values");
        return Err(Error::usage(cause).remedy("partition by another column, or by its JSON: text(COLUMN) in --select"));
    }
    Ok(column)
}

impl PartitionColumn {
    /// Appends the cell of `value` to `key`. `text` is a scratch buffer.
    #[inline(always)]
    fn push_value(&self, value: &Value<'_>, text: &mut Vec<u8>, key: &mut Vec<u8>) -> Result<()> {
        match value {
            Value::Text(bytes) => self.push_text(bytes, key),
            Value::Numeral(bytes) => self.push_text(bytes, key),
            Value::Binary(bytes) if bytes.len() > MAX_NAME_BYTES => Err(self.create_length_error(bytes)),
            Value::Nested { json, .. } => Err(self.create_error(json, "is nested", "partition by another column")),
            _ if value.is_null() || self.has_canonical_cells => {
                push_cell(value, key);
                Ok(())
            }
            _ => {
                text.clear();
                value.push_text(text);
                self.push_text(text, key)
            }
        }
    }

    /// Like [`Self::push_value`] for a delimited `field`, which is null if it is empty.
    #[inline(always)]
    fn push_field(&self, field: &[u8], text: &mut Vec<u8>, key: &mut Vec<u8>) -> Result<()> {
        match field {
            [] | b"\"\"" | NULL_MARKER => self.push_value(&Value::Null, text, key),
            [b'"', quoted @ .., b'"'] if quoted.len() <= 2 * MAX_NAME_BYTES => {
                text.clear();
                let mut bytes = quoted.iter();
                while let Some(byte) = bytes.next() {
                    text.push(*byte);
                    if *byte == b'"' {
                        bytes.next();
                    }
                }
                self.push_text(text, key)
            }
            _ => self.push_text(field, key),
        }
    }

    #[inline(always)]
    fn push_text(&self, text: &[u8], key: &mut Vec<u8>) -> Result<()> {
        if text.len() > MAX_NAME_BYTES {
            return Err(self.create_length_error(text));
        }
        if text.is_empty() || text == NULL_VALUE.as_bytes() {
            let remedy = "write it as null with nullif(COLUMN, 'VALUE') in --select, or partition by another column";
            return Err(self.create_error(text, "would be read back as null", remedy));
        }
        push_text_cell(text, key);
        Ok(())
    }

    fn create_directory_name(&self, value: &Value<'_>) -> Result<String> {
        let mut bytes = Vec::from(if value.is_null() { NULL_VALUE } else { "" });
        value.push_text(&mut bytes);
        let text = str::from_utf8(&bytes);
        let text = text.map_err(|_| self.create_error(&bytes, "is not valid UTF-8", "partition by another column"))?;
        // A name that starts with a dot is hidden, and DuckDB reads the word null as null.
        let mut name = escape_text(&self.name, self.name.starts_with('.').then_some(0)) + "=";
        let copy_suffix_offset = text.strip_suffix(UNFINISHED_COPY_SUFFIX).map(str::len);
        name += &escape_text(text, text.eq_ignore_ascii_case("null").then_some(0).or(copy_suffix_offset));
        if name.len() > MAX_NAME_BYTES { Err(self.create_length_error(&bytes)) } else { Ok(name) }
    }

    #[cold]
    fn create_length_error(&self, value: &[u8]) -> Error {
        let problem = format!("needs a directory name of more than {MAX_NAME_BYTES} bytes");
        self.create_error(value, &problem, "partition by a shorter column, such as substr(COLUMN, 1, 20) in --select")
    }

    #[cold]
    fn create_error(&self, value: &[u8], problem: &str, remedy: &str) -> Error {
        let (value, name) = (format_for_message(value), format_for_message(&self.name));
        Error::data(format!("the value '{value}' of partition column \"{name}\" {problem}")).remedy(remedy)
    }
}

/// Percent-encodes the characters of `text` that Hive escapes, and the ASCII character at `extra_offset`.
fn escape_text(text: &str, extra_offset: Option<usize>) -> String {
    let mut escaped = String::with_capacity(text.len());
    for (offset, character) in text.char_indices() {
        if character.is_ascii_control() || ESCAPED_CHARACTERS.contains(character) || extra_offset == Some(offset) {
            escaped += &format!("%{:02X}", character as u8);
        } else {
            escaped.push(character);
        }
    }
    escaped
}
