//! Finds the input column that each output of a join copies, so that the join can pass on vectors and not rows.

use std::collections::HashSet;

use spilljoin_types::Encoding;

use super::layout::PayloadField;
use super::plan::PhysicalJoin;
use crate::join_side::JoinSide::{self, Left};

/// The location of a column in a record: a payload field of binary cells, and the index of the cell in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "described above")]
pub struct PayloadColumn {
    pub field: usize,
    pub position: usize,
}

/// An output column of a join that is a column of one input.
#[derive(Clone, Copy, Debug)]
pub struct ColumnSource {
    /// Its index among the outputs.
    pub output_index: usize,
    /// The input.
    pub side: JoinSide,
    /// Its index in that input.
    pub column: usize,
    /// Its location in that input's records.
    pub location: PayloadColumn,
}

impl PhysicalJoin<'_> {
    /// Returns the source of each output that the parent reads, for the output rows that have a row of the probe side.
    /// Returns `None` if some output is computed, repeats another, or is carried as text.
    pub fn list_column_sources(&self) -> Option<Vec<ColumnSource>> {
        let (join, mut seen_sources) = (self.logical, HashSet::new());
        let find_source = |&output_index: &usize| {
            let output = &self.outputs[output_index];
            let (side, column) = match (output.expr.as_column(), output.coalesced_key) {
                (Some(column), _) => join.resolve_column(column)?,
                (None, Some([column, _])) if self.strategy.build_side != Left => {
                    (join.sides[Left].columns[column].data_type == output.column.data_type).then_some((Left, column))?
                }
                _ => return None,
            };
            let location = self.input_payloads[side].iter().enumerate().find_map(|(field, payload)| {
                let PayloadField::Columns(Encoding::Binary, columns) = payload else { return None };
                Some(PayloadColumn { field, position: columns.iter().position(|other| *other == column)? })
            })?;
            seen_sources.insert((side, column)).then_some(ColumnSource { output_index, side, column, location })
        };
        self.required_outputs.iter().map(find_source).collect()
    }
}
