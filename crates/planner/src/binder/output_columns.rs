//! The projection of a join: its default columns, `--select`, and the renaming of colliding names.

use std::collections::{HashMap, HashSet};

use spilljoin_common::Result;
use spilljoin_expr::{Expr, Scope};
use spilljoin_types::Column;

use crate::join_side::JoinSide::Right;
use crate::logical::{LogicalJoin, OutputColumn};

/// Returns an output that copies the input column at `index`.
pub(super) fn create_column_reference(index: usize, column: Column) -> OutputColumn {
    OutputColumn { expr: Expr::column(index, &column), column, coalesced_key: None }
}

/// Returns the left columns and then the right ones. If the join `merges_keys`, as SQL's `USING` does, each key column
/// appears once.
pub(super) fn list_default_outputs(join: &LogicalJoin, merges_keys: bool) -> Vec<OutputColumn> {
    let [left, right] = &join.sides;
    let key_pairs = left.key.parts().iter().zip(right.key.parts()).filter(|_| merges_keys);
    let merged_keys: Vec<[usize; 2]> =
        key_pairs.filter_map(|(left, right)| Some([left.as_column()?, right.as_column()?])).collect();
    let mut outputs: Vec<_> =
        left.columns.iter().enumerate().map(|(index, column)| create_column_reference(index, column.clone())).collect();
    if join.emits_unmatched(Right) {
        for &key @ [left_index, right_index] in &merged_keys {
            let left_column = &left.columns[left_index];
            let right_value = Expr::column(left.columns.len() + right_index, &right.columns[right_index]);
            let expr = Expr::coalesce(Expr::column(left_index, left_column), right_value);
            outputs[left_index] =
                OutputColumn { column: expr.to_column(&left_column.name), expr, coalesced_key: Some(key) };
        }
    }
    for (index, column) in right.columns.iter().enumerate() {
        if merged_keys.iter().all(|key| key[Right] != index) {
            outputs.push(create_column_reference(left.columns.len() + index, column.clone()));
        }
    }
    let is_from_right: Vec<_> = (0..outputs.len()).map(|index| index >= left.columns.len()).collect();
    rename_collisions(&mut outputs, &is_from_right, &join.suffix);
    outputs
}

/// Binds the `--select` list. The `indicator` is appended unless the list or the `predicate` refers to it.
pub(super) fn bind_select_list(
    join: &LogicalJoin,
    list: &str,
    scope: &Scope,
    default_outputs: &[OutputColumn],
    indicator: Option<&OutputColumn>,
    predicate: Option<&Expr>,
) -> Result<Vec<OutputColumn>> {
    let coalesced_keys: Vec<_> = default_outputs.iter().filter(|output| output.coalesced_key.is_some()).collect();
    let (mut outputs, mut is_renamable) = (Vec::new(), Vec::new());
    for item in Expr::parse_select(list, scope)? {
        let source = item.expr.as_column().and_then(|column| join.resolve_column(column));
        let coalesced_key = coalesced_keys.iter().find(|key| key.expr == item.expr).and_then(|key| key.coalesced_key);
        is_renamable.push(!item.is_aliased && matches!(source, Some((Right, _))));
        outputs.push(OutputColumn { column: item.expr.to_column(&item.name), expr: item.expr, coalesced_key });
    }
    let is_referenced = |column: usize| {
        outputs.iter().map(|output| &output.expr).chain(predicate).any(|expr| expr.list_columns().contains(&column))
    };
    if let Some(indicator) = indicator
        && !indicator.expr.as_column().is_some_and(is_referenced)
    {
        outputs.push(indicator.clone());
        is_renamable.push(false);
    }
    rename_collisions(&mut outputs, &is_renamable, &join.suffix);
    Ok(outputs)
}

/// Appends `suffix` to each renamable name that equals a name which is not renamable.
fn rename_collisions(outputs: &mut [OutputColumn], is_renamable: &[bool], suffix: &str) {
    let names = outputs.iter().map(|output| output.column.name.clone());
    let fixed_names: HashSet<_> =
        names.clone().zip(is_renamable).filter(|(_, is_renamable)| !**is_renamable).map(|(name, _)| name).collect();
    let mut used_names: HashSet<_> = names.collect();
    for (OutputColumn { column, .. }, is_renamable) in outputs.iter_mut().zip(is_renamable) {
        if *is_renamable && fixed_names.contains(&column.name) {
            column.name = create_unique_name(&column.name, suffix, |name| used_names.insert(name.into()));
        }
    }
}

/// Returns `name` with `suffix`, followed by the lowest number, if any is needed, that `try_insert` accepts.
fn create_unique_name(name: &str, suffix: &str, mut try_insert: impl FnMut(&str) -> bool) -> String {
    let numbered = (2..).map(|number| format!("{name}{suffix}{number}"));
    [format!("{name}{suffix}")].into_iter().chain(numbered).find(|name| try_insert(name)).unwrap_or_default()
}

/// Returns the columns of `outputs` for a format whose readers ignore the case of names. A column that keeps its
/// input's name gets the suffix if it differs only in case from an earlier column of another input.
pub(crate) fn list_case_insensitive_columns(join: &LogicalJoin, outputs: &[OutputColumn]) -> Vec<Column> {
    let mut columns: Vec<_> = outputs.iter().map(|output| output.column.clone()).collect();
    let mut used_names: HashSet<_> = columns.iter().map(|column| column.name.to_lowercase()).collect();
    let mut first_inputs = HashMap::new();
    for ((column, output), input) in columns.iter_mut().zip(outputs).zip(join.list_source_inputs(outputs)) {
        let source = output.expr.as_column().and_then(|index| join.resolve_column(index));
        let keeps_name = source.is_some_and(|(side, index)| join.sides[side].columns[index].name == column.name);
        if *first_inputs.entry(column.name.to_lowercase()).or_insert(input) != input && keeps_name {
            column.name = create_unique_name(&column.name, &join.suffix, |name| used_names.insert(name.to_lowercase()));
        }
    }
    columns
}
