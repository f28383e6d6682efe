//! The request that a scan pass column chunks straight to the output. It is pushed down through the hash joins that
//! emit each probe row exactly once.

use spilljoin_expr::{Expr, Key};
use spilljoin_planner::{JoinSide, PhysicalJoin, list_key_columns};
use spilljoin_sort::JoinHashTable;
use spilljoin_types::{CopiedColumn, TableSink};

/// Its columns and keys refer to the output of the operator that receives it.
#[derive(Clone)]
pub(crate) struct ChunkCopyRequest<'a> {
    pub sink: &'a dyn TableSink,
    /// The columns that reach the result unchanged.
    pub columns: Vec<CopiedColumn>,
    /// The columns whose values some join reads from its input records.
    pub read_columns: Vec<usize>,
    /// A row is emitted only if each of these keys is in its table.
    pub required_matches: Vec<(Key, &'a JoinHashTable)>,
}

impl<'a> ChunkCopyRequest<'a> {
    /// Returns the request for all `column_count` columns of the result, if `sink` can copy any.
    pub fn for_result(sink: &'a dyn TableSink, column_count: usize) -> Option<Self> {
        let columns = (0..column_count).map(|index| CopiedColumn { input_index: index, output_index: index });
        sink.copies_chunks().then(|| Self {
            sink,
            columns: columns.collect(),
            read_columns: Vec::new(),
            required_matches: Vec::new(),
        })
    }

    /// Returns the request for the probe side of the hash join `plan`, whose build side is `table`. Returns `None` if the
    /// join may repeat rows, or drop them for another reason than a missing key.
    pub fn push_through_join(&self, plan: &PhysicalJoin<'_>, table: &'a JoinHashTable) -> Option<Self> {
        let (join, side) = (plan.logical, plan.strategy.build_side.opposite());
        let has_one_match = !table.may_have_duplicate_keys() || (join.keep.is_some() && side == JoinSide::Left);
        let is_decided_by_key = join.emits_unmatched(side)
            || (join.has_key() && join.sides[side].key.is_total() && join.condition.is_none());
        let is_plain_join = join.emits_pairs() && !join.has_bounds() && plan.filter.is_none();
        if !(is_plain_join && has_one_match && is_decided_by_key) || join.inspects_every_row(side) {
            return None;
        }

        let find_probe_column =
            |column| join.resolve_column(column).filter(|found| found.0 == side).map(|found| found.1);
        let mut read_outputs = self.read_columns.clone();
        let mut columns = Vec::new();
        for column in &self.columns {
            match plan.outputs[column.input_index].expr.as_column().and_then(find_probe_column) {
                Some(input_index) => columns.push(CopiedColumn { input_index, ..*column }),
                None => read_outputs.push(column.input_index),
            }
        }
        let read_expressions = read_outputs.iter().map(|output| &plan.outputs[*output].expr).chain(&join.condition);
        let mut read_columns =
            Vec::from_iter(read_expressions.flat_map(Expr::list_columns).filter_map(find_probe_column));
        if plan.inputs[side].as_scan().is_none() {
            read_columns.extend(list_key_columns(&join.sides[side].key));
        }

        let push_match = |(key, table): &(Key, _)| Some((plan.push_key_to_input(key, side)?, *table));
        let mut required_matches: Vec<_> = self.required_matches.iter().map(push_match).collect::<Option<_>>()?;
        required_matches.extend((!join.emits_unmatched(side)).then(|| (join.sides[side].key.clone(), table)));
        (!columns.is_empty()).then_some(Self { sink: self.sink, columns, read_columns, required_matches })
    }
}
