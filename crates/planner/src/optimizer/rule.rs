//! The interface of an optimizer rule, and the rewrites that the join rules share.

use spilljoin_expr::Expr;

use crate::join_side::JoinSide::{self, Left, Right};
use crate::logical::{LogicalJoin, LogicalPlan};
use crate::options::Strategy;

/// Rewrites the root of a plan, or returns the plan unchanged if the rule does not match.
pub(super) type Rule = fn(LogicalPlan, &mut RuleContext) -> LogicalPlan;

pub(super) struct RuleContext {
    /// Whether predicates may move below a join.
    pub allows_pushdown: bool,
    pub strategy: Strategy,
    /// The join by whose key the result is ordered.
    pub key_ordered_step: Option<usize>,
    pub warnings: Vec<String>,
}

/// Matches `Projection(Filter(Join))`, whose filter is optional, and applies `rewrite` to the join and the predicate.
pub(super) fn rewrite_join(
    plan: LogicalPlan,
    rewrite: impl FnOnce(LogicalJoin, Option<Expr>) -> (LogicalJoin, Option<Expr>),
) -> LogicalPlan {
    let LogicalPlan::Projection { input, outputs } = plan else { return plan };
    let input = match input.split_filter() {
        (LogicalPlan::Join(join), predicate) => {
            let (join, predicate) = rewrite(*join, predicate);
            LogicalPlan::Join(join.into()).add_filter(predicate)
        }
        (other, predicate) => other.add_filter(predicate),
    };
    LogicalPlan::Projection { input: input.into(), outputs }
}

/// Moves each conjunct of `predicate` that reads only one side to a filter on that input, if `can_push` allows that
/// side. A fallible conjunct that cannot move becomes a check of the side's scan. Returns the remaining predicate.
pub(super) fn push_conjuncts(
    mut join: LogicalJoin,
    predicate: Option<Expr>,
    can_push: [bool; 2],
) -> (LogicalJoin, Option<Expr>) {
    let (mut remaining, mut side_conjuncts) = (Vec::new(), [Vec::new(), Vec::new()]);
    for conjunct in predicate.map(Expr::into_conjuncts).unwrap_or_default() {
        let side = join.find_single_side(&conjunct.list_columns());
        if let Some(side) = side {
            side_conjuncts[side].push(conjunct.remap_columns(&|column| join.get_input_column(column)));
        }
        if !side.is_some_and(|side| can_push[side]) {
            remaining.push(conjunct);
        }
    }
    let mut push_to_input = |side: JoinSide, mut input: LogicalPlan| {
        let predicate = Expr::from_conjuncts(std::mem::take(&mut side_conjuncts[side]));
        if can_push[side] {
            return input.add_filter(predicate);
        }
        if let Some(scan) = input.find_scan_mut() {
            scan.checks.extend(predicate.filter(Expr::can_fail));
        }
        input
    };
    let [left, right] = join.inputs;
    join.inputs = [push_to_input(Left, left), push_to_input(Right, right)];
    (join, Expr::from_conjuncts(remaining))
}
