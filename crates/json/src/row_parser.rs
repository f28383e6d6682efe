//! The second pass: parses lines into binary rows of the columns that a scan requires.

use std::sync::Arc;

use spilljoin_common::{Error, Reservation};
use spilljoin_csv::{ParseResult, ParsedRows, Parser, ParserLimits, RowState, Syntax};
use spilljoin_types::{
    BinaryRow, Encoding, NullValues, ScanRequest, Value, push_cell, push_null_cells, push_text_cell,
};

use crate::line_parser::{LineParser, Token};
use crate::lines::{LineEnding, trim_line};
use crate::scalar::{ValueClass, parse_non_finite, with_text};
use crate::schema::FieldMap;

/// The result of schema inference, as scans use it.
pub(crate) struct InferredSchema {
    pub column_count: usize,
    /// Indexes of the float columns, in which strings represent NaN or an infinity.
    pub float_columns: Vec<usize>,
    pub field_map: FieldMap,
    pub endings: Arc<[LineEnding]>,
    pub null_words: Vec<Vec<u8>>,
    pub min_row_bytes: usize,
    /// Whether schema inference skipped any line. If not, a malformed line means that the file has changed.
    pub has_bad_rows: bool,
    /// Reservation for the column names and types, for the lifetime of the table.
    pub _reservation: Reservation,
}

pub(crate) struct JsonSyntax(pub Arc<InferredSchema>);

/// Batch overhead of a row (its offset and line) and of a field (its end offset and a null cell).
const ROW_BYTES: usize = 8;
const FIELD_BYTES: usize = 5;
/// A line is sparse if a batch row has at least this many fields for each field of the line.
const SPARSE_RATIO: usize = 8;

impl JsonSyntax {
    /// Returns the row capacity of a batch: all rows of a chunk, unless their nulls would far exceed the text's size.
    fn get_max_rows(&self, field_count: usize, limits: ParserLimits) -> usize {
        let max_rows_by_memory = 6 * limits.text_bytes / (ROW_BYTES + FIELD_BYTES * field_count);
        (limits.text_bytes / self.0.min_row_bytes.saturating_add(1)).min(max_rows_by_memory) + 1
    }
}

fn count_required_columns(request: &ScanRequest) -> usize {
    request.required_columns.iter().filter(|is_required| **is_required).count()
}

/// Returns the maximum size of the cells of `text_bytes` of JSON. A cell exceeds its JSON only by a length prefix.
fn get_max_cell_bytes(text_bytes: usize) -> usize {
    text_bytes + text_bytes / 32
}

impl Syntax for JsonSyntax {
    type Parser = RowParser;

    fn create_parser(&self, request: &ScanRequest, limits: ParserLimits, is_sampling: bool) -> RowParser {
        let (field_count, mut slots) = (count_required_columns(request), 0..);
        let max_rows = self.get_max_rows(field_count, limits);
        let is_required = |column| request.required_columns.get(column) == Some(&true);
        let field_indexes: Vec<_> =
            (0..self.0.column_count).map(|column| is_required(column).then(|| slots.next())?).collect();
        RowParser {
            float_slots: self.0.float_columns.iter().filter_map(|column| field_indexes[*column]).collect(),
            schema: self.0.clone(),
            is_sampling,
            max_rows,
            line_parser: LineParser::default(),
            file_field_indexes: field_indexes.clone(),
            field_indexes,
            mapping_index: None,
            slots: vec![None; self.0.field_map.field_indexes.len()],
            row: vec![None; field_count],
            sparse_row: Vec::with_capacity(field_count / SPARSE_RATIO),
            cells: Vec::new(),
            row_offsets: Vec::with_capacity(max_rows),
            field_ends: Vec::with_capacity(max_rows * field_count),
            line_offsets: Vec::with_capacity(max_rows),
        }
    }

    fn get_parser_bytes(&self, request: &ScanRequest, limits: ParserLimits) -> usize {
        let field_count = count_required_columns(request);
        let offset_bytes = self.get_max_rows(field_count, limits) * (ROW_BYTES + FIELD_BYTES * field_count);
        let column_bytes = LineParser::FIELD_BYTES
            + 4 * size_of::<Option<u32>>()
            + size_of::<Option<Token>>()
            + size_of::<(u32, Token)>().div_ceil(SPARSE_RATIO);
        // A decoded string and the rejected lines are each at most the text, in a buffer that grows by doubling.
        let copy_bytes = if self.0.has_bad_rows { 4 } else { 2 } * limits.row_bytes;
        let parser = LineParser::get_fixed_bytes(limits.row_bytes)
            + self.0.field_map.field_indexes.len().max(self.0.column_count) * column_bytes;
        offset_bytes + get_max_cell_bytes(limits.row_bytes) + copy_bytes + parser
    }

    fn find_row_end(&self, file_index: usize, text: &[u8], _: &mut RowState) -> Option<usize> {
        self.0.endings[file_index].find_line_end(text)
    }
}

pub(crate) struct RowParser {
    schema: Arc<InferredSchema>,
    is_sampling: bool,
    max_rows: usize,
    line_parser: LineParser,
    /// For each column, its index in a batch row, if it is required.
    field_indexes: Vec<Option<u32>>,
    /// `field_indexes` without the columns that the current file lacks.
    file_field_indexes: Vec<Option<u32>>,
    /// The indexes in a batch row of the required float columns.
    float_slots: Vec<u32>,
    /// The index in [`FieldMap::mappings`] that `slots` was computed for.
    mapping_index: Option<usize>,
    /// For each field of the field map, its index in a batch row, if it is required.
    slots: Vec<Option<u32>>,
    /// The required fields of one line in table order; all `None` between lines.
    row: Vec<Option<Token>>,
    /// The required fields of a sparse line, each with its index in a batch row.
    sparse_row: Vec<(u32, Token)>,
    cells: Vec<u8>,
    row_offsets: Vec<u32>,
    field_ends: Vec<u32>,
    line_offsets: Vec<u32>,
}

impl RowParser {
    /// Converts each string in a float column of the last row to NaN or an infinity, unless it is a null word.
    #[inline(never)]
    fn convert_non_finite_strings(&mut self) {
        let first_field = self.field_ends.len() - self.row.len();
        for field in self.float_slots.iter().map(|slot| first_field + *slot as usize) {
            let start = field.checked_sub(1).map_or(0, |previous| self.field_ends[previous] as usize);
            let old_cell = start..self.field_ends[field] as usize;
            let Value::Text(text) = BinaryRow::read_first(&self.cells[old_cell.clone()]) else { continue };
            let is_null_word = self.schema.null_words.iter().any(|word| **word == *text);
            let Some(number) = parse_non_finite(&text).filter(|_| !is_null_word) else { continue };
            let mut new_cell = Vec::new();
            push_cell(&Value::Float(number), &mut new_cell);
            for end in &mut self.field_ends[field..] {
                *end = *end + new_cell.len() as u32 - old_cell.len() as u32;
            }
            self.cells.splice(old_cell, new_cell);
        }
    }

    fn select_file(&mut self, file_index: usize) {
        let FieldMap { file_mappings, mappings, .. } = &self.schema.field_map;
        if self.mapping_index.replace(file_mappings[file_index]) != self.mapping_index {
            self.slots.fill(None);
            self.file_field_indexes.fill(None);
            for (field, column) in &mappings[file_mappings[file_index]] {
                self.slots[*field as usize] = self.field_indexes[*column as usize];
                self.file_field_indexes[*column as usize] = self.field_indexes[*column as usize];
            }
        }
    }

    #[inline]
    fn push_row(&mut self, line: &[u8]) -> Result<(), Error> {
        let field_indexes = &self.schema.field_map.field_indexes;
        let find_field = |name: &str| {
            field_indexes.get(name).copied().ok_or_else(|| Error::data("a field is not in the inferred schema"))
        };
        let tokens = self.line_parser.parse(line, find_field)?;
        let (cells, field_ends) = (&mut self.cells, &mut self.field_ends);
        self.row_offsets.push(cells.len() as u32);
        let requested = tokens.iter().filter_map(|token| Some((self.slots[token.field_index as usize]?, *token)));
        if SPARSE_RATIO * tokens.len() > self.row.len() {
            requested.for_each(|(slot, token)| self.row[slot as usize] = Some(token));
            for token in &mut self.row {
                let (class, json) =
                    token.take().map_or((ValueClass::Null, line), |token| (token.class, token.get_json(line)));
                push_field(class, json, cells, field_ends);
            }
            return Ok(());
        }
        self.sparse_row.clear();
        self.sparse_row.extend(requested);
        self.sparse_row.sort_unstable_by_key(|(slot, _)| *slot);
        let mut next_slot = 0;
        for (slot, token) in &self.sparse_row {
            push_nulls(*slot as usize - next_slot, cells, field_ends);
            push_field(token.class, token.get_json(line), cells, field_ends);
            next_slot = *slot as usize + 1;
        }
        push_nulls(self.row.len() - next_slot, cells, field_ends);
        Ok(())
    }
}

/// Appends the cell of the value `json`.
#[inline(always)]
fn push_field(class: ValueClass, json: &[u8], cells: &mut Vec<u8>, field_ends: &mut Vec<u32>) {
    match class {
        ValueClass::Null => push_cell(&Value::Null, cells),
        ValueClass::Bool => push_cell(&Value::Bool(json == b"true"), cells),
        ValueClass::Integer | ValueClass::Real => push_cell(&Value::Numeral(json), cells),
        ValueClass::Plain | ValueClass::Escaped => {
            with_text(
                class,
                json,
                #[inline(always)]
                |text| push_text_cell(text, cells),
            );
        }
        ValueClass::Nested => push_cell(&Value::Nested { json, native: &[] }, cells),
    }
    field_ends.push(cells.len() as u32);
}

/// Appends `count` null cells in bulk, which is most of the work for sparse objects.
fn push_nulls(count: usize, cells: &mut Vec<u8>, field_ends: &mut Vec<u32>) {
    let first_end = cells.len() as u32 + 1;
    push_null_cells(count, cells);
    field_ends.extend(first_end..first_end + count as u32);
}

impl Parser for RowParser {
    fn parse(&mut self, file_index: usize, text: &[u8]) -> ParseResult {
        self.select_file(file_index);
        self.cells.clear();
        self.cells.reserve_exact(get_max_cell_bytes(text.len()) + self.max_rows * self.row.len());
        self.row_offsets.clear();
        self.field_ends.clear();
        self.line_offsets.clear();
        let mut parsed = ParseResult::default();
        for line in self.schema.endings[file_index].split_lines(text) {
            if self.row_offsets.len() == self.max_rows {
                parsed.is_full = true;
                break;
            }
            match trim_line(line).map(|content| self.push_row(content)) {
                Some(Ok(())) => {
                    if !self.float_slots.is_empty() {
                        self.convert_non_finite_strings();
                    }
                    self.line_offsets.push(parsed.line_count as u32);
                }
                None => parsed.empty_count += 1,
                Some(Err(_)) if self.is_sampling => {}
                Some(Err(_)) if self.schema.has_bad_rows => {
                    parsed.bad_count += 1;
                    parsed.rejects.extend_from_slice(line);
                }
                Some(Err(error)) => {
                    parsed.error = Some(error);
                    break;
                }
            }
            parsed.consumed_bytes += line.len();
            parsed.line_count += 1;
        }
        parsed
    }

    fn get_rows<'a>(&'a self, _text: &'a [u8]) -> ParsedRows<'a> {
        ParsedRows {
            bytes: &self.cells,
            encoding: Encoding::Binary,
            row_offsets: &self.row_offsets,
            field_ends: &self.field_ends,
            field_count: self.row.len(),
            field_indexes: &self.file_field_indexes,
            null_words: NullValues::new(&self.schema.null_words),
            line_offsets: &self.line_offsets,
        }
    }
}
