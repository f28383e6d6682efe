//! The rule-based optimizer. One top-down pass applies every rule to each node, so a predicate that leaves one join
//! takes part in the rewrites of the joins below it.

mod extract_join_predicates;
mod push_filter_into_scan;
mod push_filter_through_join;
mod push_filter_through_projection;
mod push_join_condition;
mod rule;
mod simplify_outer_join;

use self::rule::{Rule, RuleContext};
use crate::logical::{LogicalPlan, SortKey};
use crate::options::{Order, Strategy};

const RULES: [Rule; 6] = [
    push_filter_into_scan::apply_rule,
    push_filter_through_projection::apply_rule,
    simplify_outer_join::apply_rule,
    push_join_condition::apply_rule,
    push_filter_through_join::apply_rule,
    extract_join_predicates::apply_rule,
];

/// Returns `plan` optimized for `strategy`, and warnings about the request. Predicates cross joins only if `allows_pushdown`.
pub fn optimize(plan: LogicalPlan, strategy: Strategy, allows_pushdown: bool) -> (LogicalPlan, Vec<String>) {
    let is_key_ordered = matches!(plan, LogicalPlan::Sort { key: SortKey::Join(Order::Key), .. });
    let key_ordered_step = is_key_ordered.then(|| plan.list_scans().len() - 2);
    let mut context = RuleContext { allows_pushdown, strategy, key_ordered_step, warnings: Vec::new() };
    (optimize_node(plan, &mut context), context.warnings)
}

fn optimize_node(plan: LogicalPlan, context: &mut RuleContext) -> LogicalPlan {
    let plan = RULES.iter().fold(plan, |plan, rule| rule(plan, context));
    plan.map_inputs(|input| optimize_node(input, context))
}
