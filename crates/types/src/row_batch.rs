//! [`RowBatch`], the unit that a scan yields: validated rows, with the offsets of all their fields.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use crate::{BinaryRow, Dialect, Encoding, NULL_MARKER, Value};

/// A verified row boundary from which a scan can start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct ScanPosition {
    /// The offset in the file, in a unit that the format defines.
    pub offset: u64,
    /// The line number at `offset`.
    pub line: u64,
}

/// The file index and line number of a row. Ids sort in table order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowId(pub u64);

impl RowId {
    const LINE_BITS: u32 = 44;
    /// The maximum number of files in a table.
    pub const MAX_FILE_COUNT: usize = 1 << (64 - Self::LINE_BITS);

    /// Returns the id of the row that starts on `line` of the file at `file_index`.
    #[inline]
    pub fn new(file_index: usize, line: u64) -> Self {
        Self((file_index as u64) << Self::LINE_BITS | line)
    }

    /// Returns the index of the file.
    pub fn file_index(self) -> usize {
        (self.0 >> Self::LINE_BITS) as usize
    }

    /// Returns the 1-based line number, or the row number in a format without lines.
    pub fn line(self) -> u64 {
        self.0 & ((1 << Self::LINE_BITS) - 1)
    }
}

/// The text values that mean null in a batch, besides the empty field.
#[derive(Clone, Copy, Debug, Default)]
pub struct NullValues<'a> {
    /// Text values that are null, whether quoted or not.
    pub words: &'a [Vec<u8>],
    /// Whether an unquoted [`NULL_MARKER`] is null. It is set only for delimited batches that contain those bytes, so
    /// that all other batches keep the fast paths for [`Self::is_empty`].
    pub has_null_marker: bool,
}

impl<'a> NullValues<'a> {
    /// Returns `words`, without the null marker.
    pub const fn new(words: &'a [Vec<u8>]) -> Self {
        Self { words, has_null_marker: false }
    }

    /// Returns whether no text in the batch means null.
    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.words.is_empty() && !self.has_null_marker
    }

    #[inline(always)]
    fn contains(self, text: &[u8]) -> bool {
        self.words.iter().any(|word| word == text)
    }
}

/// The [cell](BinaryRow) of a value that a column has throughout a file, or `None` for null.
pub type PartitionCell = Option<Arc<[u8]>>;

/// Rows of one file, in order, each with exactly `field_count` well-formed fields.
#[derive(Clone, Copy, Debug)]
pub struct RowBatch<'a> {
    /// The buffer that `row_offsets` and `field_ends` index.
    pub bytes: &'a [u8],
    /// The encoding of the fields. A delimited field is valid UTF-8, and is either correctly quoted or free of
    /// delimiters, quotes and line breaks.
    pub encoding: Encoding,
    /// The offset of each row's first field.
    pub row_offsets: &'a [u32],
    /// The end offset of each field, in row-major order. The next field starts after one delimiter byte, or immediately
    /// in the binary encoding.
    pub field_ends: &'a [u32],
    /// The number of fields per row.
    pub field_count: usize,
    /// For each table column, its field index; `None` if the file lacks the column or the scan did not request it. It
    /// is the same for all batches of one file in one scan, except in a morsel with skipped columns.
    pub field_indexes: &'a [Option<u32>],
    /// The text values that mean null.
    pub null_words: NullValues<'a>,
    /// For each table column, the value that it has throughout the file if it has no field. Empty if all are null.
    pub partition_values: &'a [PartitionCell],
    /// The index of the file in the table.
    pub file_index: usize,
    /// The line number that `line_offsets` are relative to.
    pub first_line: u64,
    /// Each row's first line, relative to `first_line`. Empty if the rows are on consecutive lines.
    pub line_offsets: &'a [u32],
    /// The morsel that contains this batch. Morsels cover the scan in order and are numbered consecutively from 0. One
    /// reader yields all batches of a morsel.
    pub morsel_index: u64,
    /// Whether this is the last batch of its morsel. Every morsel has one, possibly with no rows.
    pub is_last_in_morsel: bool,
    /// The position from which another scan would start with this batch's first row, if there is one.
    pub position: Option<ScanPosition>,
    /// The approximate number of the table's stored bytes that this batch covers.
    pub stored_bytes: u64,
}

impl<'a> RowBatch<'a> {
    /// A binary batch with no rows, which ends morsel 0.
    pub const EMPTY: Self = Self {
        bytes: &[],
        encoding: Encoding::Binary,
        row_offsets: &[],
        field_ends: &[],
        field_count: 0,
        field_indexes: &[],
        null_words: NullValues::new(&[]),
        partition_values: &[],
        file_index: 0,
        first_line: 0,
        line_offsets: &[],
        morsel_index: 0,
        is_last_in_morsel: true,
        position: None,
        stored_bytes: 0,
    };

    /// Returns the number of rows.
    #[inline]
    pub fn row_count(&self) -> usize {
        self.row_offsets.len()
    }

    /// Returns the byte range of the fields `first..=last` of `row`.
    #[inline(always)]
    pub fn get_span(&self, row: usize, first: usize, last: usize) -> Range<usize> {
        self.create_span_lookup(first, last)(row)
    }

    /// Returns [`Self::get_span`] as a function of the row index, for use in loops.
    #[inline(always)]
    pub fn create_span_lookup(&self, first: usize, last: usize) -> impl Fn(usize) -> Range<usize> + Copy + use<'a> {
        let RowBatch { row_offsets, field_ends, field_count, .. } = *self;
        let delimiter_len = u32::from(self.encoding != Encoding::Binary);
        #[inline(always)]
        move |row| {
            let ends = &field_ends[row * field_count..][..field_count];
            (if first == 0 { row_offsets[row] } else { ends[first - 1] + delimiter_len }) as usize..ends[last] as usize
        }
    }

    /// Appends the fields `first..=last` of `row` as delimited text. Null words remain text.
    #[inline(always)]
    pub fn push_as_delimited(&self, row: usize, first: usize, last: usize, dialect: Dialect, out: &mut Vec<u8>) {
        let (span, ends) = (self.get_span(row, first, last), &self.field_ends[row * self.field_count..][first..last]);
        let tag_offsets = ends.iter().map(|end| *end as usize - span.start);
        if self.encoding == Encoding::Binary && dialect.push_cells(&self.bytes[span.clone()], tag_offsets, out) {
            return;
        }
        for field in first..=last {
            out.extend((field > first).then_some(dialect.delimiter));
            match self.get_raw_value(row, field) {
                // `push_value` would quote it, which would turn a null into text.
                Value::Text(text)
                    if *text == *NULL_MARKER
                        && (self.is_unquoted_marker(row, field) || self.null_words.contains(&text)) =>
                {
                    out.extend_from_slice(NULL_MARKER);
                }
                value => Encoding::Delimited(dialect).push_value(&value, out),
            }
        }
    }

    /// Returns the value of the table's `column` in `row`.
    #[inline(always)]
    pub fn get_value(&self, row: usize, column: usize) -> Value<'a> {
        let Some(field) = self.field_indexes[column] else { return self.get_partition_value(column) };
        match self.get_raw_value(row, field as usize) {
            Value::Text(text) if !self.null_words.is_empty() && self.is_null_word(&text, row, field as usize) => {
                Value::Null
            }
            value => value,
        }
    }

    /// Returns the value of a `column` that has no field: null unless it is a partition column.
    #[inline]
    fn get_partition_value(&self, column: usize) -> Value<'a> {
        self.partition_values.get(column).and_then(Option::as_deref).map_or(Value::Null, BinaryRow::read_first)
    }

    /// Returns whether `text`, the content of `field` in `row`, means null.
    #[inline(never)]
    fn is_null_word(&self, text: &[u8], row: usize, field: usize) -> bool {
        self.null_words.contains(text) || (self.null_words.has_null_marker && self.is_unquoted_marker(row, field))
    }

    /// A binary cell never equals the marker, because a backslash as a tag implies a different length.
    fn is_unquoted_marker(&self, row: usize, field: usize) -> bool {
        self.bytes[self.get_span(row, field, field)] == *NULL_MARKER
    }

    /// Returns the value of `field` in `row`. Null words remain text.
    #[inline(always)]
    pub fn get_raw_value(&self, row: usize, field: usize) -> Value<'a> {
        let bytes = &self.bytes[self.get_span(row, field, field)];
        match (self.encoding, bytes) {
            (Encoding::Binary, _) => BinaryRow::read_first(bytes),
            (_, []) => Value::Null,
            (Encoding::Delimited(Dialect { quote: Some(quote), .. }), [first, inner @ .., _]) if *first == quote => {
                if inner.is_empty() {
                    Value::Null
                } else {
                    Value::Text(unescape_quotes(inner, quote))
                }
            }
            _ => Value::text(bytes),
        }
    }

    /// Returns the id of `row`.
    #[inline]
    pub fn get_row_id(&self, row: usize) -> RowId {
        let offset = self.line_offsets.get(row).map_or(row as u64, |offset| u64::from(*offset));
        RowId::new(self.file_index, self.first_line + offset)
    }
}

/// Collapses the doubled quotes in `inner`, the content of a quoted field.
#[inline]
fn unescape_quotes(inner: &[u8], quote: u8) -> Cow<'_, [u8]> {
    if memchr::memchr(quote, inner).is_none() {
        return Cow::Borrowed(inner);
    }
    let mut after_quote = false;
    let is_kept = |byte: &u8| {
        after_quote = *byte == quote && !after_quote;
        !after_quote
    };
    inner.iter().copied().filter(is_kept).collect()
}
