//! Record layouts, and the projections that build output rows and records from a pair of input records.
//!
//! A record is a key and a list of opaque payload fields. An expression over a pair of records refers to payload field
//! `n` of the left record as column `2n`, and of the right record as column `2n + 1`.

use std::collections::HashMap;

use spilljoin_expr::{Bound, Expr, Key};
use spilljoin_sort::BoundFields;
use spilljoin_types::Encoding;

use crate::join_side::JoinSide;
use crate::logical::list_key_columns;

/// The column index of the indicator in an expression over a pair of records.
pub const INDICATOR_COLUMN: usize = usize::MAX;
/// In a record that is sorted for output, the payload field that orders equal keys.
pub const SECONDARY_SORT_FIELD: usize = 0;
/// In a record that is sorted for output, the payload field with the encoded row.
pub const SORTED_ROW_FIELD: usize = 1;

/// The start of every null key, and of no other key. It sorts last.
const NULL_KEY_MARKER: &[u8] = b"\xff\xff";
/// The prefix of a null key on each side. They differ, so that null keys never match.
const NULL_KEY_PREFIXES: [&[u8; 3]; 2] = [b"\xff\xff\x02", b"\xff\xff\x03"];

/// Returns whether the encoded `key` is null.
#[inline]
pub fn is_null_key(key: &[u8]) -> bool {
    key.starts_with(NULL_KEY_MARKER)
}

/// Returns the bytes by which a record with `key` is sorted: for a null key, any parts that follow its prefix.
#[inline]
pub fn get_ordering_key(key: &[u8]) -> &[u8] {
    let prefix_len = NULL_KEY_PREFIXES[0].len();
    if key.len() > prefix_len && is_null_key(key) { &key[prefix_len..] } else { key }
}

/// The content of one payload field.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum PayloadField {
    /// These columns, concatenated in this encoding.
    Columns(Encoding, Vec<usize>),
    /// The big-endian row ID in each of these inputs; all ones for an input that contributes no row.
    RowIds(Vec<usize>),
    /// The encoded `bound` of a range or as-of join, and then the row ID if it `has_row_id`.
    Bound { bound: Bound, has_row_id: bool },
}

/// The key and the payload fields of the records that a plan node produces.
#[derive(Clone, Debug)]
pub struct RecordLayout {
    /// The key, over the node's columns.
    pub key: Key,
    /// The encoding of a null key starts with these bytes.
    pub null_key_prefix: &'static [u8],
    /// The payload fields, in record order.
    pub payload: Vec<PayloadField>,
}

impl RecordLayout {
    /// Creates the layout of a join input on `side`. An operator with one input uses the left side.
    pub fn new(key: &Key, side: JoinSide, payload: Vec<PayloadField>) -> Self {
        Self { key: key.clone(), null_key_prefix: NULL_KEY_PREFIXES[side], payload }
    }

    /// Returns the index of `field`, which is appended if the layout lacks it.
    pub(super) fn require_field(&mut self, field: PayloadField) -> usize {
        self.payload.iter().position(|existing| *existing == field).unwrap_or_else(|| {
            self.payload.push(field);
            self.payload.len() - 1
        })
    }

    /// Returns the columns that the key and the payload read, possibly with duplicates.
    pub(crate) fn list_columns(&self) -> Vec<usize> {
        let list_field_columns = |field: &PayloadField| match field {
            PayloadField::Columns(_, columns) => columns.clone(),
            PayloadField::RowIds(_) => Vec::new(),
            PayloadField::Bound { bound, .. } => bound.value.list_columns(),
        };
        self.payload.iter().flat_map(list_field_columns).chain(list_key_columns(&self.key)).collect()
    }
}

/// Builds one payload field, or one output row, from a pair of records.
#[derive(Clone)]
pub struct FieldProjection {
    /// Encodes computed values, and supplies the separator between sources.
    pub encoding: Encoding,
    /// The values to concatenate.
    pub sources: Vec<FieldSource>,
}

/// One element of a [`FieldProjection`].
#[derive(Clone)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum FieldSource {
    /// A copy of the payload `field` of the record on `side`, or `null_padding` if the pair has no such record.
    Copy { side: JoinSide, field: usize, null_padding: Vec<u8> },
    /// The first of these payload fields, by side, whose record is present.
    Coalesce([usize; 2]),
    /// The value of an expression.
    Computed(Expr),
    /// An encoded bound.
    Bound(Bound),
}

/// Builds a record for the parent operator from a pair of records.
pub struct RecordProjection {
    /// Builds its key.
    pub key: KeyProjection,
    /// Build its payload fields.
    pub payload: Vec<FieldProjection>,
}

/// Builds the key of a [`RecordProjection`].
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum KeyProjection {
    /// The parent join's `key`, and its [`RecordLayout::null_key_prefix`].
    Computed { key: Key, null_key_prefix: &'static [u8] },
    /// The key on which the pair was joined.
    JoinKey,
    /// The bytes of a projection.
    Field(FieldProjection),
}

/// The payload field that holds a record's row ID in one input table.
#[derive(Clone, Copy)]
pub struct RowIdField {
    /// The input index of the table.
    pub input_index: usize,
    /// The index of the payload field.
    pub field: usize,
}

/// The predicates and projections of a join, rewritten over the payload fields of its input records.
pub struct JoinExpressions {
    /// For each side, the payload field that puts the records of one key in input order.
    pub secondary_sort_fields: [Option<usize>; 2],
    /// For a range or as-of join, the payload fields with each side's bounds.
    pub bound_fields: Option<[BoundFields; 2]>,
    /// The residual predicate, without `left_condition`.
    pub condition: Option<Expr>,
    /// For an as-of join, the conjuncts of the residual predicate that read only the left row.
    pub left_condition: Option<Expr>,
    /// See [`AsOf::tolerance_predicates`](spilljoin_expr::AsOf::tolerance_predicates).
    pub as_of_tolerances: Option<[Expr; 2]>,
    /// See [`AsOf::distances`](spilljoin_expr::AsOf::distances).
    pub as_of_distances: Option<[Expr; 2]>,
    /// The filter above the join.
    pub filter: Option<Expr>,
    /// Builds output rows. Only the last join of a chain has one.
    pub row_projection: Option<FieldProjection>,
    /// Builds records for the parent join or sort, if there is one.
    pub record_projection: Option<RecordProjection>,
    /// For each side whose unmatched rows go to a file, the payload field with the whole row.
    pub unmatched_row_fields: [Option<usize>; 2],
    /// For each side whose keys must be unique, where to find the location of a duplicate.
    pub validation_fields: [Option<RowIdField>; 2],
    /// For each column that a fallible expression reads, where to find the location of its value.
    pub error_locations: HashMap<usize, RowIdField>,
}
