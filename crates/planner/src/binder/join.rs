//! Binds one step of a chain as `Projection(Filter(Join(Filter(left), Filter(right))))`.

use spilljoin_common::{Error, Result, format_for_message};
use spilljoin_expr::{AsOf, Expr, ExpressionMemory, Key, Scope};
use spilljoin_types::{Column, DataType};

use super::output_columns::{bind_select_list, create_column_reference, list_default_outputs};
use super::scopes::{create_join_scope, create_table_scope};
use crate::join_side::JoinSide::{self, Left, Right};
use crate::logical::{JoinInput, LogicalJoin, LogicalPlan, LogicalScan};
use crate::options::{How, Step, Validate, create_missing_key_error};

const DEFAULT_SUFFIX: &str = "_right";

/// A plan with the schema that the next step binds against.
pub(super) struct BoundRelation {
    pub plan: LogicalPlan,
    name: String,
    columns: Vec<Column>,
    /// See [`JoinInput::source_inputs`].
    source_inputs: Vec<usize>,
}

impl BoundRelation {
    pub fn from_scan(scan: LogicalScan) -> Self {
        let columns = scan.table.columns().to_vec();
        Self {
            name: scan.name.clone(),
            source_inputs: vec![scan.input_index; columns.len()],
            columns,
            plan: LogicalPlan::Scan(scan.into()),
        }
    }
}

/// Binds `step` over `inputs`. If it `sorts_by_key`, its keys get an order-preserving encoding.
pub(super) fn bind_step(
    step: &Step,
    step_index: usize,
    [left, right]: [BoundRelation; 2],
    sorts_by_key: bool,
    memory: &ExpressionMemory,
) -> Result<BoundRelation> {
    let input_names = format!("{} or {}", left.name, right.name);
    let (left_plan, mut left) = bind_input(step, Left, left, memory)?;
    let (right_plan, mut right) = bind_input(step, Right, right, memory)?;
    let [left_count, right_count] = [&left, &right].map(|input| input.key.parts().len());
    if left_count != right_count {
        let cause = format!("--left-on has {left_count} keys and --right-on has {right_count}");
        return Err(Error::usage(cause).remedy("list the same number on each side, in matching order"));
    }
    Key::unify(&mut left.key, &mut right.key)?;
    if sorts_by_key {
        (left.key, right.key) = (left.key.into_sortable(), right.key.into_sortable());
    }
    let (left_column_count, right_column_count) = (left.columns.len(), right.columns.len());
    let mut join = LogicalJoin {
        step_index,
        how: step.how,
        inputs: [left_plan, right_plan],
        sides: [left, right],
        has_derived_key: false,
        range: None,
        condition: None,
        keep: step.keep,
        asof: None,
        suffix: step.suffix.as_deref().unwrap_or(DEFAULT_SUFFIX).into(),
    };

    let mut outputs = list_default_outputs(&join, step.on.is_some());
    let create_pair_scope =
        || create_join_scope(&join, &JoinSide::BOTH, &outputs, memory).with_source_name(&input_names);
    let parse_asof = |text| AsOf::parse(text, step.tolerance.as_deref(), &create_pair_scope(), left_column_count);
    let asof = step.asof.as_deref().map(parse_asof).transpose()?;
    let asof = asof.map(|asof| if step.asof_nearest { asof.into_nearest() } else { Ok(asof) }).transpose()?;
    let condition = bind_predicate(&step.condition, create_pair_scope)?;
    (join.asof, join.condition) = (asof, condition);

    let (visible_sides, result_name) = if join.emits_pairs() {
        (&JoinSide::BOTH[..], &*input_names)
    } else {
        outputs.truncate(left_column_count);
        (&[Left][..], "a semi or anti join's result")
    };
    if let Some(name) = &step.indicator {
        if outputs.iter().any(|output| output.column.name == *name) {
            let cause = format!("--indicator {} is the name of a column already", format_for_message(name));
            return Err(Error::usage(cause).remedy("give it another name"));
        }
        outputs
            .push(create_column_reference(left_column_count + right_column_count, Column::new(name, DataType::Text)));
    }
    let create_result_scope =
        || create_join_scope(&join, visible_sides, &outputs, memory).with_source_name(result_name);
    let predicate = bind_predicate(&step.filter, create_result_scope)?;
    let relates_sides = join.condition.iter().chain(&predicate).any(|predicate| join.reads_both_sides(predicate));
    if !join.has_key() && join.how != How::Cross && join.asof.is_none() && !relates_sides {
        return Err(create_missing_key_error());
    }
    if let Some(list) = &step.select {
        let indicator = step.indicator.as_ref().and(outputs.last());
        outputs = bind_select_list(&join, list, &create_result_scope(), &outputs, indicator, predicate.as_ref())?;
    }
    Ok(BoundRelation {
        name: "the result so far".into(),
        columns: outputs.iter().map(|output| output.column.clone()).collect(),
        source_inputs: join.list_source_inputs(&outputs),
        plan: LogicalPlan::Projection { input: LogicalPlan::Join(join.into()).add_filter(predicate).into(), outputs },
    })
}

/// Binds the key and the filter of one `side`. The scopes of wide tables are large, so only one exists at a time.
fn bind_input(
    step: &Step,
    side: JoinSide,
    relation: BoundRelation,
    memory: &ExpressionMemory,
) -> Result<(LogicalPlan, JoinInput)> {
    let BoundRelation { plan, name, columns, source_inputs } = relation;
    let scope = create_table_scope(&name, &columns, Some(side), memory);
    let key_parts = step.get_key_lists()[side].map(|list| Expr::parse_keys(list, &scope)).transpose()?;
    let predicate = bind_predicate([&step.left_where, &step.right_where][side], || scope)?;
    let one_sided_validation = [Validate::OneToMany, Validate::ManyToOne][side];
    let input = JoinInput {
        columns,
        source_inputs,
        key: Key::new(key_parts.unwrap_or_default(), step.matching),
        requires_unique_keys: [Some(Validate::OneToOne), Some(one_sided_validation)].contains(&step.validate),
        unmatched_path: [&step.unmatched_left, &step.unmatched_right][side].clone(),
    };
    Ok((plan.add_filter(predicate), input))
}

fn bind_predicate(text: &Option<String>, create_scope: impl FnOnce() -> Scope) -> Result<Option<Expr>> {
    text.as_deref().map(|text| Expr::parse_predicate(text, &create_scope())).transpose()
}
