//! Moves the single-side conjuncts of a filter below the join, unless the join pads that side with nulls.

use super::rule::{RuleContext, push_conjuncts, rewrite_join};
use crate::join_side::JoinSide;
use crate::logical::LogicalPlan;

pub(super) fn apply_rule(plan: LogicalPlan, context: &mut RuleContext) -> LogicalPlan {
    rewrite_join(plan, |join, predicate| {
        let can_push = JoinSide::BOTH.map(|side| {
            context.allows_pushdown && !join.requires_every_row(side) && !join.emits_unmatched(side.opposite())
        });
        push_conjuncts(join, predicate, can_push)
    })
}

#[cfg(test)]
mod tests {
    use crate::test_support::{create_step, optimize_steps};
    use crate::{How, Keep};

    #[test]
    fn single_side_conjuncts_move_and_the_rest_stays() {
        let step = create_step("customers").with_filter("status = 'open' AND city = 'Oslo' AND status <> city");
        let (plan, _) = optimize_steps(&[step]);
        for expected in ["Filter status <> city\n", "orders where status = 'open'\n", "customers where city = 'Oslo'\n"]
        {
            assert!(plan.contains(expected), "{plan}");
        }
    }

    #[test]
    fn predicate_on_a_null_padded_side_stays() {
        let (plan, _) = optimize_steps(&[create_step("customers").with_how(How::Left).with_filter("city IS NULL")]);
        assert!(plan.contains("Filter city IS NULL") && plan.contains("Scan customers\n"), "{plan}");
    }

    #[test]
    fn fallible_predicate_that_cannot_move_is_checked_by_the_scan() {
        let (plan, _) = optimize_steps(&[create_step("customers").with_keep(Keep::First).with_filter("city > 3")]);
        assert!(
            plan.contains("Filter number(city) > 3") && plan.contains("customers check number(city) > 3"),
            "{plan}"
        );
    }
}
