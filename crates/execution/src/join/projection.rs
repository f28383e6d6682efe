//! Evaluates the projections that build an output row, or a record for the parent operator, from a pair of rows.

use std::slice::Iter;

use spilljoin_common::append_slices;
use spilljoin_expr::{EvalError, Expr, KeyStatus, Row};
use spilljoin_planner::JoinSide::{self, Left, Right};
use spilljoin_planner::{
    FieldProjection, FieldSource, INDICATOR_COLUMN, KeyProjection, RecordProjection, get_ordering_key,
};
use spilljoin_types::{BinaryRow, Encoding, Record, Value, begin_length_prefixed, end_length_prefixed};

use crate::record::{RowRef, RowSizeLimit};

const INDICATOR_BOTH: &[u8] = b"both";

/// A left and a right row, one of which may be absent.
#[derive(Clone, Copy)]
pub(super) struct RowPair<'a>(pub [Option<RowRef<'a>>; 2]);

impl<'a> RowPair<'a> {
    /// Pairs `row`, which is from `side`, with the `other` side's record.
    #[inline(always)]
    pub fn new(side: JoinSide, row: RowRef<'a>, other: Option<Record<'a>>) -> Self {
        let other = other.map(RowRef::Record);
        Self(if side == Left { [Some(row), other] } else { [other, Some(row)] })
    }

    /// A branch keeps the pair in registers, as a variable index would not.
    #[inline(always)]
    pub fn get_row(self, side: JoinSide) -> Option<RowRef<'a>> {
        if side == Left { self.0[Left] } else { self.0[Right] }
    }

    /// Returns the first row that is present, and its side.
    #[inline(always)]
    fn get_first_row(self) -> (JoinSide, RowRef<'a>) {
        match self.0 {
            [Some(left), _] => (Left, left),
            [None, right] => (Right, right.unwrap_or(Record(&[]).into())),
        }
    }

    #[inline(always)]
    fn get_indicator(self) -> &'static [u8] {
        match self.0 {
            [Some(_), Some(_)] => INDICATOR_BOTH,
            [Some(_), None] => b"left",
            _ => b"right",
        }
    }

    #[inline(always)]
    pub fn size_bytes(self) -> usize {
        self.0[Left].map_or(0, RowRef::size_bytes) + self.0[Right].map_or(0, RowRef::size_bytes)
    }
}

impl<'a> Row<'a> for RowPair<'a> {
    #[inline(always)]
    fn get_value(&self, column: usize) -> Value<'a> {
        if column == INDICATOR_COLUMN {
            return Value::text(self.get_indicator());
        }
        match self.get_row((column % 2).into()) {
            Some(row) => BinaryRow::read_first(row.payload_field(column / 2)),
            None => Value::Null,
        }
    }
}

/// The fast path for the most common output row: the first left payload field, then optionally the first right one,
/// then optionally the indicator.
#[derive(Clone, Copy)]
pub(super) struct ConcatProjection<'a> {
    /// `None` for the binary encoding.
    delimiter: Option<u8>,
    left_null_padding: &'a [u8],
    /// `None` if the row has no right columns.
    right_null_padding: Option<&'a [u8]>,
    has_indicator: bool,
}

impl<'a> ConcatProjection<'a> {
    /// Returns the equivalent of `projection`, if there is one.
    pub fn new(FieldProjection { encoding, sources }: &'a FieldProjection) -> Option<Self> {
        let delimiter = if let Encoding::Delimited(dialect) = encoding { Some(dialect.delimiter) } else { None };
        let (sources, has_indicator) = match &sources[..] {
            [copies @ .., FieldSource::Computed(last)]
                if copies.len() == 2 && last.as_column() == Some(INDICATOR_COLUMN) =>
            {
                // With a letter as the delimiter, the indicator could need quotes.
                delimiter.filter(|delimiter| !delimiter.is_ascii_alphabetic()).map(|_| (copies, true))?
            }
            all => (all, false),
        };
        let (left_null_padding, right_null_padding) = match sources {
            // A single text column is excluded, since its null would be a blank line.
            [FieldSource::Copy { side: Left, field: 0, null_padding }] if !null_padding.is_empty() => {
                (null_padding, None)
            }
            [
                FieldSource::Copy { side: Left, field: 0, null_padding: left },
                FieldSource::Copy { side: Right, field: 0, null_padding: right },
            ] => (left, Some(&right[..])),
            _ => return None,
        };
        Some(Self { delimiter, left_null_padding, right_null_padding, has_indicator })
    }

    #[inline(always)]
    pub fn push_row(self, pair: RowPair<'_>, out: &mut Vec<u8>) {
        let [left, right] = pair.0;
        let left = if let Some(row) = left { row.payload_field(0) } else { self.left_null_padding };
        let right =
            if let Some(row) = right { row.payload_field(0) } else { self.right_null_padding.unwrap_or_default() };
        self.push_payloads([left, right], pair.get_indicator(), out);
    }

    /// Appends a row for each of the matched `payloads` until `out` has `max_bytes`. Returns whether it has.
    #[inline(always)]
    pub fn push_rows_until(self, payloads: &mut Iter<'_, [&[u8]; 2]>, max_bytes: usize, out: &mut Vec<u8>) -> bool {
        // Local copies stay in registers, since the compiler can tell that no write aliases them.
        let (mut remaining, mut bytes) = (payloads.clone(), std::mem::take(out));
        while bytes.len() < max_bytes
            && let Some(pair) = remaining.next()
        {
            self.push_payloads(*pair, INDICATOR_BOTH, &mut bytes);
        }
        (*payloads, *out) = (remaining, bytes);
        out.len() >= max_bytes
    }

    #[inline(always)]
    fn push_payloads(self, [left, right]: [&[u8]; 2], indicator: &[u8], out: &mut Vec<u8>) {
        match (self.right_null_padding.map(|_| right), self.delimiter) {
            (Some(right), Some(delimiter)) if self.has_indicator => {
                append_slices(out, [left, &[delimiter], right]);
                append_slices(out, [&[delimiter], indicator, b"\n"]);
            }
            (Some(right), Some(delimiter)) => append_slices(out, [left, &[delimiter], right, b"\n"]),
            (right, None) => append_slices(out, [left, right.unwrap_or_default()]),
            (None, Some(_)) => append_slices(out, [left, b"\n"]),
        }
    }
}

/// Appends the output row of `pair`.
#[inline(always)]
pub(super) fn push_row(
    projection: &FieldProjection,
    pair: RowPair<'_>,
    limit: RowSizeLimit,
    out: &mut Vec<u8>,
) -> Result<(), EvalError> {
    let start = out.len();
    push_field(projection, pair, limit, out)?;
    projection.encoding.end_row(start, out);
    Ok(())
}

/// Appends the record of `pair`, and returns the status of its key.
#[inline(always)]
pub(super) fn push_record(
    projection: &RecordProjection,
    pair: RowPair<'_>,
    limit: RowSizeLimit,
    out: &mut Vec<u8>,
) -> Result<KeyStatus, EvalError> {
    let start = Record::begin_key(out);
    let mut status = KeyStatus::Valid;
    match &projection.key {
        KeyProjection::Computed { key, null_key_prefix } => status = key.encode(&pair, null_key_prefix, out)?,
        KeyProjection::JoinKey => append_slices(out, [get_ordering_key(pair.get_first_row().1.key())]),
        KeyProjection::Field(field) => push_field(field, pair, limit, out)?,
    }
    end_length_prefixed(start, out);
    for field in &projection.payload {
        let start = begin_length_prefixed(out);
        push_field(field, pair, limit, out)?;
        end_length_prefixed(start, out);
    }
    Ok(status)
}

/// Describes the part of the parent join's key that does not parse in `pair`.
pub(super) fn describe_unparsed_key(projection: &RecordProjection, pair: RowPair<'_>) -> String {
    let KeyProjection::Computed { key, .. } = &projection.key else { return String::new() };
    key.describe_unparsed_part(&pair).unwrap_or_default()
}

#[inline(always)]
fn push_field<'a>(
    projection: &'a FieldProjection,
    pair: RowPair<'a>,
    limit: RowSizeLimit,
    out: &mut Vec<u8>,
) -> Result<(), EvalError> {
    for (index, source) in projection.sources.iter().enumerate() {
        if index > 0 {
            projection.encoding.push_separator(out);
        }
        let bytes = match source {
            FieldSource::Copy { side, field, null_padding } => match pair.get_row(*side) {
                Some(row) => row.payload_field(*field),
                None => null_padding,
            },
            FieldSource::Coalesce(fields) => {
                let (side, row) = pair.get_first_row();
                row.payload_field(fields[side])
            }
            FieldSource::Computed(expr) => {
                push_computed(expr, projection.encoding, pair, out)?;
                limit.check_size(out.len())?;
                continue;
            }
            FieldSource::Bound(bound) => {
                bound.encode(&pair, out)?;
                continue;
            }
        };
        limit.check_size(out.len() + bytes.len())?;
        append_slices(out, [bytes]);
    }
    Ok(())
}

#[inline(never)]
fn push_computed<'a>(
    expr: &'a Expr,
    encoding: Encoding,
    pair: RowPair<'a>,
    out: &mut Vec<u8>,
) -> Result<(), EvalError> {
    encoding.push_value(&expr.evaluate(&pair)?, out);
    Ok(())
}
