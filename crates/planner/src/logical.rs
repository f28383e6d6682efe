//! The logical plan: a tree of relational operators with bound expressions.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use spilljoin_expr::{AsOf, Expr, Key, KeyRecoder, RangePredicate};
use spilljoin_filter::KeyFileReader;
use spilljoin_storage::InputFile;
use spilljoin_types::{Column, TableProvider};

use crate::join_side::JoinSide::{self, Left, Right};
use crate::options::{How, Keep, Order};

/// A relational operator. Expressions refer to the columns of the operator's input by index.
///
/// The binder puts a projection above every join, with at most one filter between them.
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum LogicalPlan {
    /// The rows of a table.
    Scan(Box<LogicalScan>),
    /// The rows of `input` that satisfy `predicate`.
    Filter { input: Box<Self>, predicate: Expr },
    /// The `outputs` of each row of `input`.
    Projection { input: Box<Self>, outputs: Vec<OutputColumn> },
    /// A join of two inputs.
    Join(Box<LogicalJoin>),
    /// The rows of `input`, stably sorted by `key`.
    Sort { input: Box<Self>, key: SortKey },
    /// The distinct non-null values of `key` in `input`.
    DistinctKeys { input: Box<Self>, key: Key },
    /// A semi join of `input` with a key file.
    KeyFileFilter { input: Box<Self>, filter: Box<KeyFileFilter> },
}

/// What a [`LogicalPlan::Sort`] orders by.
pub enum SortKey {
    /// The left input order or the join key of the join below.
    Join(Order),
    /// A key over the columns of the scan below.
    Columns(Key),
}

/// An open input table.
#[derive(Clone)]
pub struct LogicalScan {
    /// The position of the table in the request: 0 for the first left table, `n + 1` for the right table of join `n`.
    pub input_index: usize,
    /// The name for messages.
    pub name: String,
    /// The source of the rows.
    pub table: Arc<dyn TableProvider>,
    /// The files that were not opened, because their partition values or statistics exclude all their rows.
    pub pruned_file_count: usize,
    /// The predicate that was pushed down to this scan.
    pub predicate: Option<Expr>,
    /// Fallible predicates that cannot be pushed down. The scan evaluates them on every row only to report errors, so
    /// that errors do not depend on which rows a join strategy drops first.
    pub checks: Vec<Expr>,
}

/// One column of a projection.
#[derive(Clone)]
pub struct OutputColumn {
    /// Its name and type.
    pub column: Column,
    /// Its value.
    pub expr: Expr,
    /// For a key that an outer join coalesces from both sides, its column index on each side.
    pub coalesced_key: Option<[usize; 2]>,
}

/// A join. Its columns are those of the left input, then those of the right input, then the indicator.
pub struct LogicalJoin {
    /// The position of the join in its chain.
    pub step_index: usize,
    /// The join type.
    pub how: How,
    /// The plans of the left and the right input.
    pub inputs: [LogicalPlan; 2],
    /// The schema, key and checks of each input.
    pub sides: [JoinInput; 2],
    /// Whether the optimizer has added parts to the keys.
    pub has_derived_key: bool,
    /// The intervals that a pair with equal keys must have in common to match.
    pub range: Option<RangePredicate>,
    /// The residual predicate, which such a pair must also satisfy to match.
    pub condition: Option<Expr>,
    /// Selects one right row for each key.
    pub keep: Option<Keep>,
    /// Selects the nearest right row for each left row.
    pub asof: Option<AsOf>,
    /// Appended to a right column name that collides with a left one.
    pub suffix: String,
}

/// The properties of one input of a join.
pub struct JoinInput {
    /// Its columns.
    pub columns: Vec<Column>,
    /// For each column, the [`LogicalScan::input_index`] of the table that its values come from.
    pub source_inputs: Vec<usize>,
    /// The equality key, over `columns`.
    pub key: Key,
    /// Whether a repeated key is an error.
    pub requires_unique_keys: bool,
    /// The file that receives this side's unmatched rows.
    pub unmatched_path: Option<PathBuf>,
}

/// A key file whose header has been read, and the key to look up in it.
pub struct KeyFileFilter {
    /// The key, over the columns of the filtered table.
    pub key: Key,
    /// The file's name for messages.
    pub file_name: String,
    /// Whether the file holds a Bloom filter and not an exact set.
    pub is_bloom: bool,
    /// Converts the stored keys, if their encoding differs from that of `key`.
    pub recoder: Option<KeyRecoder>,
    /// Execution takes the reader, since the file may be a pipe.
    pub reader: Mutex<Option<KeyFileReader<InputFile>>>,
}

impl LogicalPlan {
    /// Adds a filter above this node, or merges `predicate` into it if it is a filter.
    pub(crate) fn add_filter(self, predicate: Option<Expr>) -> Self {
        let (input, existing) = self.split_filter();
        match combine_predicates(existing, predicate) {
            Some(predicate) => Self::Filter { input: Box::new(input), predicate },
            None => input,
        }
    }

    /// Returns the input and the predicate of a filter, or any other node with no predicate.
    pub(crate) fn split_filter(self) -> (Self, Option<Expr>) {
        match self {
            Self::Filter { input, predicate } => (*input, Some(predicate)),
            other => (other, None),
        }
    }

    /// Returns the scan that this node is, or filters directly.
    pub(crate) fn find_scan_mut(&mut self) -> Option<&mut LogicalScan> {
        match self {
            Self::Scan(scan) => Some(scan),
            Self::Filter { input, .. } => input.find_scan_mut(),
            _ => None,
        }
    }

    /// Returns the children of this node.
    pub(crate) fn inputs(&self) -> &[Self] {
        match self {
            Self::Scan(_) => &[],
            Self::Join(join) => &join.inputs,
            Self::Filter { input, .. }
            | Self::Projection { input, .. }
            | Self::Sort { input, .. }
            | Self::DistinctKeys { input, .. }
            | Self::KeyFileFilter { input, .. } => std::slice::from_ref(input),
        }
    }

    /// Replaces each child of this node with the result of `rewrite`.
    pub(crate) fn map_inputs(self, mut rewrite: impl FnMut(Self) -> Self) -> Self {
        match self {
            Self::Scan(_) => self,
            Self::Join(join) => Self::Join(Box::new(LogicalJoin { inputs: join.inputs.map(rewrite), ..*join })),
            Self::Filter { input, predicate } => Self::Filter { input: rewrite(*input).into(), predicate },
            Self::Projection { input, outputs } => Self::Projection { input: rewrite(*input).into(), outputs },
            Self::Sort { input, key } => Self::Sort { input: rewrite(*input).into(), key },
            Self::DistinctKeys { input, key } => Self::DistinctKeys { input: rewrite(*input).into(), key },
            Self::KeyFileFilter { input, filter } => Self::KeyFileFilter { input: rewrite(*input).into(), filter },
        }
    }

    /// Returns the scans of this tree in [`LogicalScan::input_index`] order.
    pub fn list_scans(&self) -> Vec<&LogicalScan> {
        match self {
            Self::Scan(scan) => vec![scan],
            _ => self.inputs().iter().flat_map(Self::list_scans).collect(),
        }
    }

    /// Returns the paths of the files of unmatched rows, in the order of the joins and then of their sides.
    pub fn list_unmatched_paths(&self) -> Vec<&Path> {
        let sides = if let Self::Join(join) = self { &join.sides[..] } else { &[] };
        let paths = sides.iter().filter_map(|side| side.unmatched_path.as_deref());
        self.inputs().iter().flat_map(Self::list_unmatched_paths).chain(paths).collect()
    }
}

impl LogicalScan {
    /// Returns the columns that its predicate and its checks read, possibly with duplicates.
    pub fn list_predicate_columns(&self) -> impl Iterator<Item = usize> {
        self.predicate.iter().chain(&self.checks).flat_map(Expr::list_columns)
    }

    /// Returns whether some row could make its predicate or a check fail.
    pub fn can_fail(&self) -> bool {
        self.predicate.iter().chain(&self.checks).any(Expr::can_fail)
    }

    /// Returns the total size of the table's files; `None` for a pipe.
    pub fn get_stored_bytes(&self) -> Option<u64> {
        self.table.files().iter().map(|file| file.file.size()).sum()
    }
}

impl LogicalJoin {
    /// Returns the side that has the join's `column`, and its index on that side; `None` for the indicator.
    pub fn resolve_column(&self, column: usize) -> Option<(JoinSide, usize)> {
        match column.checked_sub(self.sides[Left].columns.len()) {
            None => Some((Left, column)),
            Some(index) => (index < self.sides[Right].columns.len()).then_some((Right, index)),
        }
    }

    /// Returns the index of the join's `column` on its own side.
    pub(crate) fn get_input_column(&self, column: usize) -> usize {
        self.resolve_column(column).map_or(column, |(_, index)| index)
    }

    /// Returns the side that has all of `columns`, if there is one.
    pub(crate) fn find_single_side(&self, columns: &[usize]) -> Option<JoinSide> {
        let mut sides = columns.iter().map(|column| Some(self.resolve_column(*column)?.0));
        let first = sides.next()?;
        first.filter(|_| sides.all(|side| side == first))
    }

    /// Returns whether `predicate` reads a column of each side.
    pub(crate) fn reads_both_sides(&self, predicate: &Expr) -> bool {
        let sides = Vec::from_iter(
            predicate.list_columns().into_iter().filter_map(|column| Some(self.resolve_column(column)?.0)),
        );
        sides.contains(&Left) && sides.contains(&Right)
    }

    /// Returns, for each of `outputs`, the input table of the first column that it reads.
    pub(crate) fn list_source_inputs(&self, outputs: &[OutputColumn]) -> Vec<usize> {
        let find_source_input = |output: &OutputColumn| {
            let (side, column) = self.resolve_column(*output.expr.list_columns().first()?)?;
            Some(self.sides[side].source_inputs[column])
        };
        outputs.iter().map(|output| find_source_input(output).unwrap_or(0)).collect()
    }

    /// Returns whether the join has an equality key.
    pub fn has_key(&self) -> bool {
        !self.sides[Left].key.parts().is_empty()
    }

    /// Returns whether matching pairs are in the result, as they are in all but semi and anti joins.
    #[inline(always)]
    pub fn emits_pairs(&self) -> bool {
        !matches!(self.how, How::Semi | How::Anti)
    }

    /// Returns whether a row of `side` that has no match is in the result.
    #[inline(always)]
    pub fn emits_unmatched(&self, side: JoinSide) -> bool {
        matches!((self.how, side), (How::Anti | How::Left, Left) | (How::Right, Right) | (How::Full, _))
    }

    /// Returns whether a row of `side` that has a match is in the result once, without the other side's columns.
    #[inline(always)]
    pub fn emits_matched_once(&self, side: JoinSide) -> bool {
        self.how == How::Semi && side == Left
    }

    /// Returns whether the unmatched rows of `side` are written, to the result or to their own file.
    pub fn writes_unmatched(&self, side: JoinSide) -> bool {
        self.emits_unmatched(side) || self.sides[side].unmatched_path.is_some()
    }

    /// Returns whether some rows of `side` are written without a row of the other side.
    pub fn writes_single_rows(&self, side: JoinSide) -> bool {
        self.writes_unmatched(side) || self.emits_matched_once(side)
    }

    /// Returns whether every pair with equal keys matches, apart from the rows that `--keep` supersedes.
    #[inline(always)]
    pub fn is_decided_by_key(&self) -> bool {
        self.condition.is_none() && !self.has_bounds()
    }

    /// Returns whether it is a range or an as-of join.
    #[inline(always)]
    pub fn has_bounds(&self) -> bool {
        self.range.is_some() || self.asof.is_some()
    }

    /// Returns whether a bound may be invalid. Every row's bounds are then computed, so that errors do not depend on
    /// which rows a strategy drops first.
    pub fn checks_bounds(&self) -> bool {
        self.asof.is_some() || self.range.as_ref().is_some_and(RangePredicate::can_fail)
    }

    /// Returns whether a left row matches at most one right row.
    pub fn picks_one_right_row(&self) -> bool {
        self.keep.is_some() || self.asof.is_some()
    }

    /// Returns whether validation or a file of unmatched rows depends on every row of `side`.
    pub fn inspects_every_row(&self, side: JoinSide) -> bool {
        self.sides[side].requires_unique_keys || self.sides.iter().any(|input| input.unmatched_path.is_some())
    }

    /// Returns whether removing a row of `side` could change more than the result rows that contain it.
    pub(crate) fn requires_every_row(&self, side: JoinSide) -> bool {
        self.inspects_every_row(side) || (side == Right && self.picks_one_right_row())
    }

    /// Returns whether a key that repeats on both sides yields the cross product of its rows.
    pub fn can_multiply_rows(&self) -> bool {
        self.emits_pairs() && self.keep.is_none() && self.is_decided_by_key() && self.has_key() && !self.has_derived_key
    }

    /// Returns whether only the set of right keys affects the result.
    pub fn is_existence_join(&self) -> bool {
        !self.emits_pairs() && self.is_decided_by_key() && self.sides[Right].unmatched_path.is_none()
    }
}

/// Returns the columns that `key` reads.
pub fn list_key_columns(key: &Key) -> Vec<usize> {
    key.parts().iter().flat_map(Expr::list_columns).collect()
}

/// Returns `first AND second`, where either may be absent.
pub(crate) fn combine_predicates(first: Option<Expr>, second: Option<Expr>) -> Option<Expr> {
    Expr::from_conjuncts(first.into_iter().chain(second).collect())
}
