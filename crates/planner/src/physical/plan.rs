//! The nodes of a physical plan.

use std::path::PathBuf;

use spilljoin_expr::{Expr, Key};
use spilljoin_sort::KeyOrder;
use spilljoin_types::{ScanRequest, Split, TableSink};

use super::layout::{JoinExpressions, PayloadField, RecordLayout};
use crate::estimate::Estimate;
use crate::join_side::JoinSide;
use crate::logical::{KeyFileFilter, LogicalJoin, LogicalScan, OutputColumn, list_key_columns};
use crate::options::{Order, Strategy};

/// An executable operator. It borrows its tables and bound expressions from the logical plan.
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum PhysicalPlan<'a> {
    /// Produces the records of a table.
    Scan(Box<PhysicalScan<'a>>),
    /// Joins two inputs, and applies the filter and the projection above the join.
    Join(Box<PhysicalJoin<'a>>),
    /// Sorts `input` externally, unless it turns out to arrive in the required order.
    Sort { input: Box<Self> },
    /// Passes on the rows of `input` whose key is in the key file of `filter`.
    KeyFileFilter { input: Box<Self>, filter: &'a KeyFileFilter },
    /// Writes the rows of `input` to `output`.
    Write { input: Box<Self>, output: TableOutput },
    /// Writes the distinct values of `key` to a key file at `path`: a Bloom filter if there is a `false_positive_rate`.
    WriteKeyFile { input: Box<Self>, key: &'a Key, path: PathBuf, false_positive_rate: Option<f64> },
}

/// A table sink that has not been opened.
pub struct TableOutput {
    /// The sink.
    pub sink: Box<dyn TableSink>,
    /// The file to create for it; `None` if it writes no file, or a directory.
    pub path: Option<PathBuf>,
    /// The number of columns.
    pub column_count: usize,
}

/// A table scan with its predicate and projection.
pub struct PhysicalScan<'a> {
    /// The table and the predicate.
    pub logical: &'a LogicalScan,
    /// The records to produce.
    pub layout: RecordLayout,
    /// Restricts the scan to these splits, which one thread reads.
    pub splits: Option<Vec<Split>>,
    /// The estimated output. Only the inputs of joins are sampled.
    pub estimate: Estimate,
}

/// A join with its strategy and its memory.
pub struct PhysicalJoin<'a> {
    /// The join's semantics.
    pub logical: &'a LogicalJoin,
    /// The filter above the join, over the join's columns.
    pub filter: Option<&'a Expr>,
    /// The projection above the filter.
    pub outputs: &'a [OutputColumn],
    /// The key of the parent join, over `outputs`.
    pub parent_key: Option<Key>,
    /// The left and the right input. Each is a scan or a join.
    pub inputs: [PhysicalPlan<'a>; 2],
    /// The indexes of the `outputs` that the parent reads.
    pub required_outputs: Vec<usize>,
    /// The payload fields of the records of each input.
    pub input_payloads: [Vec<PayloadField>; 2],
    /// The predicates and projections in executable form.
    pub expressions: JoinExpressions,
    /// For each side, the output for its unmatched rows.
    pub unmatched_outputs: [Option<TableOutput>; 2],
    /// The order that the query's result must have.
    pub required_order: Option<Order>,
    /// Whether the join keeps the left input's order where its strategy allows.
    pub preserves_left_order: bool,
    /// The estimated output.
    pub estimate: Estimate,
    /// The initial strategy.
    pub strategy: JoinStrategy,
    /// The join's part of the memory plan.
    pub memory: JoinMemory,
}

/// The strategy with which a join starts.
#[derive(Clone, Debug, Default)]
pub struct JoinStrategy {
    /// The algorithm, unless a merge of presorted inputs is tried and succeeds.
    pub algorithm: Strategy,
    /// Whether to verify the inputs' order first, and merge them if they are sorted.
    pub tries_merge: bool,
    /// Whether to probe parts of the build side in turn, if few parts suffice.
    pub tries_passes: bool,
    /// Whether the build side becomes an interval index, which is swept in blocks if it does not fit.
    pub uses_interval_index: bool,
    /// Whether that index is expected to fit beside the sorted rows that it is built from.
    pub copies_sorted_rows: bool,
    /// Whether execution may switch to another algorithm.
    pub is_adaptive: bool,
    /// The input that is read first.
    pub build_side: JoinSide,
    /// The explanation of the choice.
    pub reason: String,
}

/// The memory of one join.
#[derive(Clone, Copy, Debug, Default)]
pub struct JoinMemory {
    /// For its hash table, runtime filter, sort buffers and merge.
    pub join_bytes: usize,
    /// For the uniqueness validation of both sides.
    pub validation_bytes: usize,
    /// Shared by the spilling joins of a long chain. Each uses it while it sorts a scanned build side or merges runs,
    /// which no two joins do at the same time.
    pub workspace_bytes: usize,
}

impl<'a> PhysicalPlan<'a> {
    /// Returns the children of this node.
    pub fn inputs(&self) -> &[Self] {
        match self {
            Self::Scan(_) => &[],
            Self::Join(join) => &join.inputs,
            Self::Sort { input }
            | Self::KeyFileFilter { input, .. }
            | Self::Write { input, .. }
            | Self::WriteKeyFile { input, .. } => std::slice::from_ref(input),
        }
    }

    /// Returns the nodes of this tree in post-order, which lists scans and joins in the order of the request.
    pub fn list_nodes(&self) -> Vec<&Self> {
        self.inputs().iter().flat_map(Self::list_nodes).chain([self]).collect()
    }

    /// Calls `visit` on the nodes of this tree in post-order.
    pub(crate) fn visit_mut(&mut self, visit: &mut dyn FnMut(&mut Self)) {
        match self {
            Self::Scan(_) => {}
            Self::Join(join) => join.inputs.iter_mut().for_each(|input| input.visit_mut(visit)),
            Self::Sort { input }
            | Self::KeyFileFilter { input, .. }
            | Self::Write { input, .. }
            | Self::WriteKeyFile { input, .. } => input.visit_mut(visit),
        }
        visit(self);
    }

    /// Calls `visit` on the joins of this tree, from the first to the last.
    pub(crate) fn visit_joins_mut(&mut self, mut visit: impl FnMut(&mut PhysicalJoin<'a>)) {
        self.visit_mut(&mut |node| {
            if let Self::Join(join) = node {
                visit(join);
            }
        });
    }

    /// Returns this node if it is a scan.
    pub fn as_scan(&self) -> Option<&PhysicalScan<'a>> {
        if let Self::Scan(scan) = self { Some(scan) } else { None }
    }

    /// Returns whether its rows stream from a columnar table: it is a scan of one, or a join that probes with such rows.
    pub fn is_columnar(&self) -> bool {
        match self {
            Self::Scan(scan) => scan.logical.table.is_columnar(),
            Self::Join(join) => join.inputs[join.strategy.build_side.opposite()].is_columnar(),
            _ => false,
        }
    }

    /// Returns the scans of this tree by input index.
    pub fn list_scans(&self) -> Vec<&PhysicalScan<'a>> {
        self.list_nodes().into_iter().filter_map(Self::as_scan).collect()
    }

    /// Returns the joins of this tree by step index.
    pub fn list_joins(&self) -> Vec<&PhysicalJoin<'a>> {
        let nodes = self.list_nodes().into_iter();
        nodes.filter_map(|node| if let Self::Join(join) = node { Some(&**join) } else { None }).collect()
    }

    /// Returns the table outputs of this tree: the result, and then the files of unmatched rows.
    pub fn list_table_outputs(&self) -> Vec<&TableOutput> {
        let result = if let Self::Write { output, .. } = self { Some(output) } else { None };
        result
            .into_iter()
            .chain(self.list_joins().into_iter().flat_map(|join| &join.unmatched_outputs).flatten())
            .collect()
    }

    /// Returns the estimated output of the topmost scan or join.
    pub fn estimate(&self) -> &Estimate {
        match self {
            Self::Scan(scan) => &scan.estimate,
            Self::Join(join) => &join.estimate,
            _ => self.inputs()[0].estimate(),
        }
    }
}

impl PhysicalScan<'_> {
    /// Returns `template` with the columns that the scan's predicates and `layout` read.
    pub fn create_request(&self, layout: &RecordLayout, template: &ScanRequest) -> ScanRequest {
        let mut required_columns = vec![false; self.logical.table.columns().len()];
        for column in self.logical.list_predicate_columns().chain(layout.list_columns()) {
            required_columns[column] = true;
        }
        ScanRequest { required_columns, ..template.clone() }
    }
}

impl<'a> PhysicalJoin<'a> {
    /// Returns the estimates of the left and the right input.
    pub fn input_estimates(&self) -> [&Estimate; 2] {
        self.inputs.each_ref().map(PhysicalPlan::estimate)
    }

    /// Returns both inputs, if both are scans.
    pub fn input_scans(&self) -> Option<[&PhysicalScan<'a>; 2]> {
        let [left, right] = &self.inputs;
        Some([left.as_scan()?, right.as_scan()?])
    }

    /// Returns a key order in which the samples of both inputs are sorted.
    pub fn find_common_sort_order(&self) -> Option<KeyOrder> {
        let [left, right] = self.input_estimates();
        left.sort_orders.iter().copied().find(|order| right.sort_orders.contains(order))
    }

    /// Returns whether dropping rows of `side` by a later join's runtime filter leaves the result and its errors
    /// unchanged.
    pub fn accepts_runtime_filters(&self, side: JoinSide) -> bool {
        let join = self.logical;
        let mut expressions =
            join.condition.iter().chain(self.filter).chain(self.outputs.iter().map(|output| &output.expr));
        self.parent_key.as_ref().is_some_and(|key| !key.can_fail())
            && !expressions.any(Expr::can_fail)
            && !join.checks_bounds()
            && !join.requires_every_row(side)
            && !join.emits_unmatched(side.opposite())
    }

    /// Rewrites `key`, which is over the outputs, as a key over the columns of `side`. Returns `None` if it reads the
    /// other side or can fail.
    pub fn push_key_to_input(&self, key: &Key, side: JoinSide) -> Option<Key> {
        let key = key.substitute(&|column| self.outputs[column].expr.clone());
        let is_pushable = self.logical.find_single_side(&list_key_columns(&key)) == Some(side) && !key.can_fail();
        is_pushable.then(|| key.remap_columns(&|column| self.logical.get_input_column(column)))
    }
}

impl JoinStrategy {
    /// Returns the algorithm that is expected to run.
    pub fn get_expected_algorithm(&self) -> Strategy {
        if self.tries_merge {
            Strategy::Merge
        } else if self.tries_passes {
            Strategy::Replicated
        } else {
            self.algorithm
        }
    }
}
