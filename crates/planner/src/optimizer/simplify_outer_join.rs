//! Turns an outer join into a narrower one when a null-rejecting predicate above it drops the null-padded rows.
//! That is rarely intended, so it also warns.

use spilljoin_expr::Expr;
use spilljoin_types::Value;

use super::rule::{RuleContext, rewrite_join};
use crate::join_side::JoinSide::{Left, Right};
use crate::logical::LogicalPlan;
use crate::options::How;

pub(super) fn apply_rule(plan: LogicalPlan, context: &mut RuleContext) -> LogicalPlan {
    rewrite_join(plan, |mut join, predicate| {
        let requested_type = join.how;
        for conjunct in predicate.clone().map(Expr::into_conjuncts).unwrap_or_default() {
            let Some(side) = join.find_single_side(&conjunct.list_columns()) else { continue };
            let accepts_nulls = conjunct.evaluate_predicate(&|_| Value::Null).unwrap_or(true);
            if accepts_nulls {
                continue;
            }
            join.how = match (join.how, side) {
                (How::Left, Right) | (How::Right, Left) => How::Inner,
                (How::Full, Right) => How::Right,
                (How::Full, Left) => How::Left,
                _ => continue,
            };
            context.warnings.push(format!(
                "--where undoes the {requested_type} join: {conjunct} drops every unmatched {} row\n  \
                 help: to keep those rows, move the predicate to --{side}-where",
                side.opposite(),
            ));
        }
        (join, predicate)
    })
}

#[cfg(test)]
mod tests {
    use crate::How;
    use crate::test_support::{create_step, optimize_steps};

    #[test]
    fn null_rejecting_predicates_narrow_the_join_type() {
        for (how, predicate, expected_type, warning_count) in [
            (How::Left, "city = 'Oslo'", "inner", 1),
            (How::Left, "city IS NULL", "left", 0),
            (How::Left, "status = 'open'", "left", 0),
            (How::Full, "city = 'Oslo'", "right", 1),
            (How::Full, "city = 'Oslo' AND status = 'open'", "inner", 2),
        ] {
            let (plan, warnings) = optimize_steps(&[create_step("customers").with_how(how).with_filter(predicate)]);
            assert!(plan.contains(&format!("Join {expected_type} on")), "{plan}");
            assert_eq!(warnings.len(), warning_count, "{predicate}");
        }
    }
}
