//! Copies the selected rows of a batch into records. Adjacent fields that already have the payload's encoding are
//! copied as one span.

use std::ops::Range;

use spilljoin_common::append_slices;
use spilljoin_expr::EvalError;
use spilljoin_planner::PayloadField;
use spilljoin_types::{
    ByteSpan, Dialect, Encoding, Record, RowBatch, begin_length_prefixed, end_length_prefixed, push_null_cells,
};

use super::bounds::BoundVector;
use super::keys::{BatchRow, KeyVector, RowError};
use crate::record::{RecordBuffer, RowSizeLimit};

/// One step in building a payload field from a row.
#[derive(Clone, Copy)]
enum CopyStep {
    /// Copies the bytes from the first to the last of these fields.
    Span(usize, usize),
    /// Converts the first to the last of these fields to this dialect, without replacing `--null` values.
    Transcode(usize, usize, Dialect),
    /// Encodes the value of this column.
    Value(usize),
    /// Appends this many binary nulls, in place of omitted columns.
    Nulls(usize),
}

pub(crate) struct Materializer<'a> {
    payload: &'a [PayloadField],
    size_limit: RowSizeLimit,
    /// The file index and the encoding that `steps` were compiled for.
    compiled_for: Option<(usize, Encoding)>,
    /// For each payload field.
    steps: Vec<Vec<CopyStep>>,
    payload_spans: Vec<ByteSpan>,
    /// For each column, whether a binary payload has a null in its place. Empty if none does.
    is_omitted: Vec<bool>,
    /// The payload of every row, if all its columns are omitted.
    null_payload: Vec<u8>,
    bounds: BoundVector,
}

impl<'a> Materializer<'a> {
    pub fn new(payload: &'a [PayloadField], size_limit: RowSizeLimit) -> Self {
        Self {
            payload,
            size_limit,
            compiled_for: None,
            steps: Vec::new(),
            payload_spans: Vec::new(),
            is_omitted: Vec::new(),
            null_payload: Vec::new(),
            bounds: BoundVector::default(),
        }
    }

    /// Replaces each column that `is_omitted` with null from now on. Later batches may have other fields.
    pub fn omit_columns(&mut self, is_omitted: Vec<bool>) {
        (self.is_omitted, self.compiled_for) = (is_omitted, None);
    }

    fn compile_steps(&mut self, batch: &RowBatch<'_>) {
        if self.compiled_for.replace((batch.file_index, batch.encoding)) == self.compiled_for {
            return;
        }
        let compile_field = |field: &PayloadField| match field {
            PayloadField::Columns(encoding, columns) => compile_copy_steps(*encoding, columns, &self.is_omitted, batch),
            _ => Vec::new(),
        };
        self.steps = self.payload.iter().map(compile_field).collect();
    }

    /// Returns the payload of each row in `selection` as a span of the returned bytes, if it needs no copy.
    pub fn find_payload_spans<'s>(
        &'s mut self,
        batch: &RowBatch<'s>,
        selection: &[u32],
    ) -> Option<(&'s [u8], &'s [ByteSpan])> {
        self.compile_steps(batch);
        match &self.steps[..] {
            [] => self.payload_spans.resize(selection.len(), ByteSpan::default()),
            [steps] if let [CopyStep::Span(first, last)] = steps[..] => {
                let get_range = batch.create_span_lookup(first, last);
                self.payload_spans.resize(selection.len(), ByteSpan::default());
                for (span, row) in self.payload_spans.iter_mut().zip(selection) {
                    *span = ByteSpan::new(get_range(*row as usize));
                }
            }
            [steps] if let [CopyStep::Nulls(count)] = steps[..] => {
                self.null_payload.clear();
                push_null_cells(count, &mut self.null_payload);
                self.payload_spans.clear();
                self.payload_spans.resize(selection.len(), ByteSpan::new(0..count));
                return Some((&self.null_payload, &self.payload_spans));
            }
            _ => return None,
        }
        Some((batch.bytes, &self.payload_spans))
    }

    /// Appends a record for each row in `selection`, whose keys are `keys`, to `records`.
    pub fn append_records(
        &mut self,
        batch: &RowBatch<'_>,
        selection: &[u32],
        keys: &KeyVector,
        records: &mut RecordBuffer,
    ) -> Result<(), RowError> {
        self.compile_steps(batch);
        let (bytes, key_bytes) = (batch.bytes, keys.get_bytes(batch));
        let first_bound = self.payload.partition_point(|field| !matches!(field, PayloadField::Bound { .. }));
        let has_bound_vector = self.bounds.try_encode(&self.payload[first_bound..], batch, selection);
        let end_field = if has_bound_vector { first_bound } else { self.payload.len() };
        // Expands to a loop in which `$begin` writes the key and the first `$field_count` payload fields.
        macro_rules! append_each {
            ($field_count:literal, |$row:pat_param, $key:ident, $out:ident| $begin:expr) => {
                for (position, (&row, span)) in selection.iter().zip(&keys.spans).enumerate() {
                    let ($row, $key, $out) = (row as usize, span.slice(key_bytes), &mut records.bytes);
                    $begin;
                    if $field_count < end_field {
                        self.append_fields($field_count..end_field, batch, row as usize, $out)
                            .map_err(|error| (error, row))?;
                    }
                    if has_bound_vector {
                        append_slices($out, [self.bounds.get_fields(position)]);
                    }
                    records.end_record_without_prefix();
                }
            };
        }
        match (self.steps.first().map(Vec::as_slice), batch.encoding) {
            (Some(&[CopyStep::Span(first, last)]), _) => {
                let get_range = batch.create_span_lookup(first, last);
                append_each!(1, |row, key, out| Record::begin_with_payload(key, &bytes[get_range(row)], out));
            }
            // This is the common case of a right table whose key column is in the middle and is not selected.
            (Some(&[CopyStep::Span(a, b), CopyStep::Span(c, d)]), Encoding::Delimited(Dialect { delimiter, .. })) => {
                let (get_first, get_second) = (batch.create_span_lookup(a, b), batch.create_span_lookup(c, d));
                append_each!(1, |row, key, out| {
                    begin_with_two_spans(key, &bytes[get_first(row)], delimiter, &bytes[get_second(row)], out)
                });
            }
            _ => append_each!(0, |_, key, out| Record::begin(key, out)),
        }
        records.prefixes.extend_from_slice(&keys.prefixes);
        Ok(())
    }

    /// Appends the payload `fields`.
    #[inline(never)]
    fn append_fields(
        &self,
        fields: Range<usize>,
        batch: &RowBatch<'_>,
        row: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), EvalError> {
        for (field, steps) in self.payload[fields.clone()].iter().zip(&self.steps[fields]) {
            let start = begin_length_prefixed(out);
            match field {
                PayloadField::Columns(encoding, _) => {
                    append_columns(*encoding, steps, batch, row, self.size_limit, out)?
                }
                PayloadField::RowIds(_) => out.extend_from_slice(&batch.get_row_id(row).0.to_be_bytes()),
                PayloadField::Bound { bound, has_row_id } => {
                    bound.encode(&BatchRow(batch, row), out)?;
                    if *has_row_id {
                        out.extend_from_slice(&batch.get_row_id(row).0.to_be_bytes());
                    }
                }
            }
            end_length_prefixed(start, out);
        }
        Ok(())
    }
}

/// Starts a record whose first payload field is two spans of delimited text.
#[inline(always)]
fn begin_with_two_spans(key: &[u8], first: &[u8], delimiter: u8, second: &[u8], out: &mut Vec<u8>) {
    if let Some(header) = Record::get_embedded_key_header(key, first, first.len() + 1 + second.len()) {
        return append_slices(out, [&header, first, &[delimiter], second]);
    }
    Record::begin(key, out);
    let start = begin_length_prefixed(out);
    append_slices(out, [first, &[delimiter], second]);
    end_length_prefixed(start, out);
}

fn compile_copy_steps(
    encoding: Encoding,
    columns: &[usize],
    is_omitted: &[bool],
    batch: &RowBatch<'_>,
) -> Vec<CopyStep> {
    let can_copy = batch.encoding == encoding && (encoding != Encoding::Binary || batch.null_words.is_empty());
    let mut steps = Vec::new();
    for &column in columns {
        let is_null = encoding == Encoding::Binary && is_omitted.get(column) == Some(&true);
        match (batch.field_indexes[column].map(|field| field as usize), steps.last_mut()) {
            (_, Some(CopyStep::Nulls(count))) if is_null => *count += 1,
            _ if is_null => steps.push(CopyStep::Nulls(1)),
            (Some(field), Some(CopyStep::Span(_, last) | CopyStep::Transcode(_, last, _))) if *last + 1 == field => {
                *last = field;
            }
            (Some(field), _) if can_copy => steps.push(CopyStep::Span(field, field)),
            (Some(field), _) if let Encoding::Delimited(dialect) = encoding => {
                steps.push(CopyStep::Transcode(field, field, dialect));
            }
            _ => steps.push(CopyStep::Value(column)),
        }
    }
    steps
}

#[inline(always)]
fn append_columns(
    encoding: Encoding,
    steps: &[CopyStep],
    batch: &RowBatch<'_>,
    row: usize,
    size_limit: RowSizeLimit,
    out: &mut Vec<u8>,
) -> Result<(), EvalError> {
    for (index, step) in steps.iter().enumerate() {
        if index > 0 {
            encoding.push_separator(out);
        }
        match *step {
            CopyStep::Span(first, last) => append_slices(out, [&batch.bytes[batch.get_span(row, first, last)]]),
            CopyStep::Transcode(first, last, dialect) => batch.push_as_delimited(row, first, last, dialect, out),
            CopyStep::Value(column) => encoding.push_value(&batch.get_value(row, column), out),
            CopyStep::Nulls(count) => push_null_cells(count, out),
        }
        size_limit.check_size(out.len())?;
    }
    Ok(())
}
