//! Turns the equalities between the two sides of a join into keys, and finds its range predicate.

use spilljoin_expr::{Expr, JoinPredicate, Key, Match};

use super::rule::{RuleContext, rewrite_join};
use crate::join_side::JoinSide::{Left, Right};
use crate::logical::{LogicalJoin, LogicalPlan};
use crate::options::Strategy;

pub(super) fn apply_rule(plan: LogicalPlan, context: &mut RuleContext) -> LogicalPlan {
    rewrite_join(plan, |mut join, mut filter| {
        // `--keep` chooses among the rows of the user's key, whatever the predicate says.
        if join.keep.is_some() {
            return (join, filter);
        }
        let is_inner = join.emits_pairs() && !join.writes_unmatched(Left) && !join.writes_unmatched(Right);
        let mergeable_filter = filter.clone().filter(|filter| {
            is_inner
                && join.asof.is_none()
                && filter.list_columns().iter().all(|column| join.resolve_column(*column).is_some())
        });
        let (has_merged_filter, key_count) = (mergeable_filter.is_some(), join.sides[Left].key.parts().len());
        let mut predicate = JoinPredicate::new(
            join.condition.clone().into_iter().chain(mergeable_filter),
            join.sides[Left].columns.len(),
        );
        // Validation, match rules and a required key order would extend to a new part too.
        let can_extend_key =
            join.sides.iter().all(|side| !side.requires_unique_keys && side.key.rules() == Match::default())
                && context.strategy != Strategy::Merge
                && context.key_ordered_step != Some(join.step_index);
        if can_extend_key {
            predicate.take_equalities(|operands| try_extend_keys(&mut join, operands));
        }
        join.has_derived_key = join.sides[Left].key.parts().len() > key_count;
        if join.asof.is_none() {
            // With a key, one inequality accepts half of the pairs that are tested, unless only the first match counts.
            join.range = predicate.take_range(!join.has_key() || !join.emits_pairs());
        }
        if join.has_derived_key || join.range.is_some() {
            join.condition = predicate.into_residual();
            filter.take_if(|_| has_merged_filter);
        }
        (join, filter)
    })
}

/// Appends the left and the right operand of an equality to the keys, if they have a common key type.
fn try_extend_keys(join: &mut LogicalJoin, [left, right]: [Expr; 2]) -> bool {
    let right = right.remap_columns(&|column| join.get_input_column(column));
    let (mut left_key, mut right_key) =
        (join.sides[Left].key.append_part(left), join.sides[Right].key.append_part(right));
    let is_unified = Key::unify(&mut left_key, &mut right_key).is_ok();
    if is_unified {
        (join.sides[Left].key, join.sides[Right].key) = (left_key, right_key);
    }
    is_unified
}

#[cfg(test)]
mod tests {
    use crate::test_support::{create_step, optimize_steps};
    use crate::{How, Keep, Step};

    fn describe_join(step: Step) -> String {
        optimize_steps(&[step]).0
    }

    #[test]
    fn range_is_found_however_it_is_written() {
        for (condition, shape) in [
            ("number(total) BETWEEN price AND right.id", "point in interval"),
            ("NOT (number(total) < price OR right.id < number(total))", "point in interval"),
            ("abs(total - price) <= 5", "band"),
            ("total - price BETWEEN -1 AND 5", "band"),
            ("abs(CAST(total AS DOUBLE) - price) < 5", "band"),
            ("timestamp(total) - timestamp(price) BETWEEN 0 AND 300", "band"),
            ("number(total) < right.id AND number(price) < status", "overlap"),
        ] {
            for step in
                [create_step("products").with_condition(condition), create_step("products").with_filter(condition)]
            {
                let plan = describe_join(step);
                assert!(plan.contains(&format!("range ({shape})")) && !plan.contains("Filter"), "{condition}: {plan}");
                assert_eq!(plan.contains("condition"), condition.contains("DOUBLE"), "{plan}");
            }
        }
    }

    #[test]
    fn equality_becomes_a_key_unless_that_changes_the_result() {
        let step = create_step("products").with_condition("status = price AND status <> right.id");
        let plan = describe_join(step.clone());
        assert!(plan.contains(", status = price\n") && plan.contains("condition status <> id\n"), "{plan}");
        assert!(describe_join(step.with_keep(Keep::First)).contains("condition status = price AND"));
        let outer =
            create_step("products").with_how(How::Full).with_filter("coalesce(status, '') = coalesce(price, '')");
        assert!(describe_join(outer).contains("Filter coalesce"));
    }
}
