//! Name scopes for expressions over one table or over a join.

use spilljoin_expr::{Expr, ExpressionMemory, Scope};
use spilljoin_types::Column;

use crate::join_side::JoinSide;
use crate::logical::{LogicalJoin, OutputColumn};

/// Returns a scope with the `columns` of the table `name`, unqualified and after the name of `side`.
pub(super) fn create_table_scope(
    name: &str,
    columns: &[Column],
    side: Option<JoinSide>,
    memory: &ExpressionMemory,
) -> Scope {
    let mut scope = Scope::new(memory).with_source_name(name);
    for qualifier in side.map(|side| Some(side.name())).into_iter().chain([None]) {
        for (index, column) in columns.iter().enumerate() {
            scope.add(qualifier, &column.name, Expr::column(index, column));
        }
    }
    scope
}

/// Returns a scope with the qualified columns of `visible_sides`, and the unqualified names of `outputs`.
pub(super) fn create_join_scope(
    join: &LogicalJoin,
    visible_sides: &[JoinSide],
    outputs: &[OutputColumn],
    memory: &ExpressionMemory,
) -> Scope {
    let mut scope = Scope::new(memory);
    let columns =
        visible_sides.iter().flat_map(|side| join.sides[*side].columns.iter().map(move |column| (side, column)));
    for (index, (side, column)) in columns.enumerate() {
        scope.add(Some(side.name()), &column.name, Expr::column(index, column));
    }
    for output in outputs {
        scope.add(None, &output.column.name, output.expr.clone());
    }
    scope
}
