//! Column pruning: derives the record layouts of a join's inputs from what its parent requires, so that an unused
//! column is never copied or spilled.

use std::collections::{HashMap, HashSet};

use spilljoin_expr::{Bound, Expr};
use spilljoin_sort::BoundFields;
use spilljoin_types::{Encoding, RowId};

use super::layout::{
    FieldProjection, FieldSource, INDICATOR_COLUMN, JoinExpressions, KeyProjection, PayloadField, RecordLayout,
    RecordProjection, RowIdField,
};
use crate::join_side::JoinSide::{self, Left, Right};
use crate::logical::{LogicalJoin, OutputColumn, list_key_columns};
use crate::options::Order;

/// What the parent of a plan node consumes.
pub(crate) enum RequiredOutput {
    /// Rows of all columns in this encoding, for a table sink.
    Rows(Encoding),
    /// Records in this layout.
    Records(RecordLayout),
}

/// Collects the payload fields that a join's expressions require of its inputs.
pub(crate) struct LayoutBuilder<'a> {
    join: &'a LogicalJoin,
    outputs: &'a [OutputColumn],
    input_layouts: [RecordLayout; 2],
    error_locations: HashMap<usize, RowIdField>,
}

impl<'a> LayoutBuilder<'a> {
    pub fn new(join: &'a LogicalJoin, outputs: &'a [OutputColumn]) -> Self {
        let input_layouts = JoinSide::BOTH.map(|side| RecordLayout::new(&join.sides[side].key, side, Vec::new()));
        Self { join, outputs, input_layouts, error_locations: HashMap::new() }
    }

    /// Returns the join's expressions and the layouts of its inputs. `order` is that of the query's result, and
    /// `unmatched_encodings` are those of the files of unmatched rows.
    pub fn build(
        mut self,
        required: &RequiredOutput,
        filter: Option<&Expr>,
        (order, preserves_left_order): (Option<Order>, bool),
        unmatched_encodings: [Option<Encoding>; 2],
    ) -> (JoinExpressions, [RecordLayout; 2]) {
        let join = self.join;
        // The output is requested first, so that it gets payload field 0, which the fast paths rely on.
        let (row_projection, record_projection) = match required {
            RequiredOutput::Records(layout) => (None, Some(self.project_record(layout))),
            RequiredOutput::Rows(encoding) => {
                let row = self.project_columns(*encoding, &Vec::from_iter(0..self.outputs.len()));
                (Some(row.clone()), order.map(|order| self.project_sort_record(order, row)))
            }
        };
        let unmatched_row_fields = JoinSide::BOTH.map(|side| {
            let columns = (0..join.sides[side].columns.len()).collect();
            Some(self.input_layouts[side].require_field(PayloadField::Columns(unmatched_encodings[side]?, columns)))
        });
        let conjuncts = join.condition.clone().map(Expr::into_conjuncts).unwrap_or_default().into_iter();
        let (left_conjuncts, other_conjuncts) = conjuncts
            .partition(|conjunct| join.asof.is_some() && join.find_single_side(&conjunct.list_columns()) == Some(Left));
        let mut rewrite_both = |exprs: &[Expr; 2]| exprs.each_ref().map(|expr| self.rewrite_expr(expr));
        let as_of_tolerances =
            join.asof.as_ref().and_then(|asof| asof.tolerance_predicates.as_ref()).map(&mut rewrite_both);
        let as_of_distances = join.asof.as_ref().and_then(|asof| asof.distances.as_ref()).map(rewrite_both);
        // An interval index loses the order in which its rows were read.
        let needs_right_order = order.is_some() || (preserves_left_order && join.has_bounds());
        let expressions = JoinExpressions {
            row_projection,
            record_projection,
            unmatched_row_fields,
            condition: Expr::from_conjuncts(other_conjuncts).map(|expr| self.rewrite_expr(&expr)),
            left_condition: Expr::from_conjuncts(left_conjuncts).map(|expr| self.rewrite_expr(&expr)),
            as_of_tolerances,
            as_of_distances,
            filter: filter.map(|expr| self.rewrite_expr(expr)),
            secondary_sort_fields: JoinSide::BOTH
                .map(|side| self.require_secondary_sort_field(side, needs_right_order)),
            validation_fields: JoinSide::BOTH.map(|side| self.require_validation_field(side)),
            // The bounds are requested last, so that an index can omit them from its records.
            bound_fields: self.require_bound_fields(),
            error_locations: self.error_locations,
        };
        (expressions, self.input_layouts)
    }

    /// Returns the projection of a record in the parent join's input `layout`.
    fn project_record(&mut self, layout: &RecordLayout) -> RecordProjection {
        let outputs = self.outputs;
        let get_output_expr = |column: usize| outputs[column].expr.clone();
        let project_field = |field: &PayloadField| match field {
            PayloadField::Columns(encoding, columns) => self.project_columns(*encoding, columns),
            PayloadField::RowIds(inputs) => self.project_row_ids(inputs),
            PayloadField::Bound { bound, .. } => {
                let bound = bound.map_value(|value| self.rewrite_expr(&value.substitute(&get_output_expr)));
                FieldProjection { encoding: Encoding::Binary, sources: vec![FieldSource::Bound(bound)] }
            }
        };
        let payload = layout.payload.iter().map(project_field).collect();
        let key = layout.key.substitute(&get_output_expr);
        let pair_columns = self.require_values(list_key_columns(&key), key.can_fail());
        let key = key.remap_columns(&|column| pair_columns[&column]);
        RecordProjection { key: KeyProjection::Computed { key, null_key_prefix: layout.null_key_prefix }, payload }
    }

    /// Returns the projection of a record that holds `row` and sorts in `order`, with ties in input order.
    fn project_sort_record(&mut self, order: Order, row: FieldProjection) -> RecordProjection {
        let last_input = self.join.step_index + usize::from(self.join.emits_pairs());
        let (key, first_secondary_input) = match order {
            Order::Left => (KeyProjection::Field(self.project_row_ids(&[0])), 1),
            Order::Key => (KeyProjection::JoinKey, 0),
        };
        let secondary_sort_key = self.project_row_ids(&Vec::from_iter(first_secondary_input..=last_input));
        RecordProjection { key, payload: vec![secondary_sort_key, row] }
    }

    /// Returns the projection of the output `columns`. Consecutive columns of one side share a payload field.
    fn project_columns(&mut self, encoding: Encoding, columns: &[usize]) -> FieldProjection {
        let (join, outputs) = (self.join, self.outputs);
        let find_source = |column: &usize| join.resolve_column(outputs[*column].expr.as_column()?);
        // A payload field never holds a column twice, so that selecting it repeatedly does not enlarge the records.
        let mut seen_sources = HashSet::new();
        let has_duplicates = !columns.iter().filter_map(find_source).all(|source| seen_sources.insert(source));
        let can_share_field = |first: &usize, second: &usize| {
            let sources = find_source(first).zip(find_source(second));
            sources.is_some_and(|(first, second)| first.0 == second.0 && (first.1 < second.1 || !has_duplicates))
        };
        let require_columns = |builder: &mut Self, side: JoinSide, columns| {
            builder.input_layouts[side].require_field(PayloadField::Columns(encoding, columns))
        };
        let project_group = |group: &[usize]| {
            let output = &outputs[group[0]];
            let has_output_type = |key: [usize; 2]| {
                JoinSide::BOTH
                    .iter()
                    .all(|side| join.sides[*side].columns[key[*side]].data_type == output.column.data_type)
            };
            if let Some((side, _)) = find_source(&group[0]) {
                let input_columns = group.iter().filter_map(find_source).map(|(_, column)| column).collect();
                let field = require_columns(self, side, input_columns);
                FieldSource::Copy { side, field, null_padding: encoding.encode_nulls(group.len()) }
            } else if let Some(key) = output.coalesced_key
                && (encoding != Encoding::Binary || has_output_type(key))
            {
                FieldSource::Coalesce(JoinSide::BOTH.map(|side| require_columns(self, side, vec![key[side]])))
            } else {
                FieldSource::Computed(self.rewrite_expr(&output.expr))
            }
        };
        FieldProjection { encoding, sources: columns.chunk_by(can_share_field).map(project_group).collect() }
    }

    fn project_row_ids(&mut self, inputs: &[usize]) -> FieldProjection {
        let (left, right) = inputs.split_at(inputs.partition_point(|input| *input <= self.join.step_index));
        let project_side = |(side, inputs): (JoinSide, &[usize])| FieldSource::Copy {
            side,
            field: self.input_layouts[side].require_field(PayloadField::RowIds(inputs.to_vec())),
            null_padding: vec![u8::MAX; size_of::<u64>() * inputs.len()],
        };
        let sides = [(Left, left), (Right, right)].into_iter().filter(|(_, inputs)| !inputs.is_empty());
        FieldProjection { encoding: Encoding::Binary, sources: sides.map(project_side).collect() }
    }

    /// Rewrites `expr`, which is over the join's columns, as an expression over a pair of records.
    fn rewrite_expr(&mut self, expr: &Expr) -> Expr {
        let pair_columns = self.require_values(expr.list_columns(), expr.can_fail());
        expr.remap_columns(&|column| pair_columns[&column])
    }

    /// Gives each of the join's `columns` its own payload field, and maps it to its column index in a pair. If the
    /// expression `can_fail`, the row IDs are required too.
    fn require_values(&mut self, columns: Vec<usize>, can_fail: bool) -> HashMap<usize, usize> {
        let mut require_value = |column: usize| {
            let Some((side, input_column)) = self.join.resolve_column(column) else { return INDICATOR_COLUMN };
            let value = PayloadField::Columns(Encoding::Binary, vec![input_column]);
            let pair_column = 2 * self.input_layouts[side].require_field(value) + usize::from(side);
            if can_fail {
                let location = self.require_row_id(side, input_column);
                self.error_locations.insert(pair_column, location);
            }
            pair_column
        };
        columns.into_iter().map(|column| (column, require_value(column))).collect()
    }

    /// Requires the row ID in the table that `column` of `side` comes from.
    fn require_row_id(&mut self, side: JoinSide, column: usize) -> RowIdField {
        let input_index = self.join.sides[side].source_inputs[column];
        let field = self.input_layouts[side].require_field(PayloadField::RowIds(vec![input_index]));
        RowIdField { input_index, field }
    }

    fn require_secondary_sort_field(&mut self, side: JoinSide, is_result_ordered: bool) -> Option<usize> {
        let join = self.join;
        let is_needed = side == Right && (join.keep.is_some() || (is_result_ordered && join.emits_pairs()));
        is_needed.then(|| self.input_layouts[side].require_field(PayloadField::RowIds(vec![join.step_index + 1])))
    }

    fn require_bound_fields(&mut self) -> Option<[BoundFields; 2]> {
        let join = self.join;
        let mut require_bound = |side: JoinSide, bound: &Bound, has_row_id: bool| {
            let bound = bound.map_value(|value| value.remap_columns(&|column| join.get_input_column(column)));
            self.input_layouts[side].require_field(PayloadField::Bound { bound, has_row_id })
        };
        if let Some(asof) = &join.asof {
            // Among right rows with one value the last in the input is the nearest, so the row ID breaks ties.
            return Some([(Left, &asof.left), (Right, &asof.right)].map(|(side, value)| {
                let bound = Bound { is_descending: asof.is_descending, ..Bound::new(value.clone()) };
                let trailer_bytes = if side == Right { size_of::<RowId>() } else { 0 };
                BoundFields { start: require_bound(side, &bound, side == Right), end: None, trailer_bytes }
            }));
        }
        let range = join.range.as_ref()?;
        Some(JoinSide::BOTH.map(|side| {
            let [start, end] = [&range.starts, &range.ends].map(|bounds| require_bound(side, &bounds[side], false));
            BoundFields { start, end: Some(end), trailer_bytes: 0 }
        }))
    }

    fn require_validation_field(&mut self, side: JoinSide) -> Option<RowIdField> {
        let input = &self.join.sides[side];
        let first_key_column = list_key_columns(&input.key).first().copied().unwrap_or(0);
        input.requires_unique_keys.then(|| self.require_row_id(side, first_key_column))
    }
}

#[cfg(test)]
mod tests {
    use spilljoin_types::Dialect;

    use super::*;
    use crate::test_support::{create_step, with_query_plan};

    #[test]
    fn scans_produce_only_the_required_columns() {
        let steps = [create_step("customers"), create_step("products").with_select("city, price")];
        let payloads = with_query_plan(&steps, |plan| {
            Vec::from_iter(plan.root.list_scans().iter().map(|scan| scan.layout.payload.clone()))
        });
        let text_column = |column| PayloadField::Columns(Encoding::Delimited(Dialect::CSV), vec![column]);
        let next_join_key = PayloadField::Columns(Encoding::Binary, vec![0]);
        assert_eq!(payloads, [vec![next_join_key], vec![text_column(1)], vec![text_column(1)]]);
    }
}
