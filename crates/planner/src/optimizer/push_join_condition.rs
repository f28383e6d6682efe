//! Moves the single-side conjuncts of a join condition to that input, unless the join emits its unmatched rows.

use super::rule::{RuleContext, push_conjuncts, rewrite_join};
use crate::join_side::JoinSide;
use crate::logical::{LogicalJoin, LogicalPlan};

pub(super) fn apply_rule(plan: LogicalPlan, context: &mut RuleContext) -> LogicalPlan {
    rewrite_join(plan, |mut join, predicate| {
        let can_push = JoinSide::BOTH.map(|side| {
            // An as-of join picks among the rows that satisfy the condition, so it never needs the others.
            let needs_failing_rows =
                if join.asof.is_some() { join.inspects_every_row(side) } else { join.requires_every_row(side) };
            context.allows_pushdown && !needs_failing_rows && !join.emits_unmatched(side)
        });
        let condition = join.condition.take();
        let (join, condition) = push_conjuncts(join, condition, can_push);
        (LogicalJoin { condition, ..join }, predicate)
    })
}

#[cfg(test)]
mod tests {
    use crate::How;
    use crate::test_support::{create_step, optimize_steps};

    #[test]
    fn condition_moves_only_to_a_side_whose_unmatched_rows_are_dropped() {
        let step = create_step("customers").with_how(How::Left).with_condition("status = 'open' AND city = 'Oslo'");
        let (plan, _) = optimize_steps(&[step]);
        for expected in ["condition status = 'open'\n", "Scan orders\n", "Scan customers where city = 'Oslo'\n"] {
            assert!(plan.contains(expected), "{plan}");
        }
    }
}
