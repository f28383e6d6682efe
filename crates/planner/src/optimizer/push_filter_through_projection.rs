//! Moves a filter below a projection by substituting the projected expressions for its columns.

use super::rule::RuleContext;
use crate::logical::LogicalPlan;

pub(super) fn apply_rule(plan: LogicalPlan, _: &mut RuleContext) -> LogicalPlan {
    match plan.split_filter() {
        (LogicalPlan::Projection { input, outputs }, Some(predicate)) => {
            let predicate = predicate.substitute(&|column| outputs[column].expr.clone());
            LogicalPlan::Projection { input: input.add_filter(Some(predicate)).into(), outputs }
        }
        (other, predicate) => other.add_filter(predicate),
    }
}

#[cfg(test)]
mod tests {
    use crate::test_support::{create_step, optimize_steps};

    #[test]
    fn predicate_on_an_alias_reaches_the_scan_of_its_column() {
        let first = create_step("customers").with_select("id, upper(city) AS town");
        let (plan, _) = optimize_steps(&[first, create_step("products").with_left_where("town = 'OSLO'")]);
        assert!(plan.contains("Scan customers where upper(city) = 'OSLO'"), "{plan}");
    }
}
