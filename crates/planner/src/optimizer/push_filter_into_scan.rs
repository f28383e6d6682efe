//! Merges a filter into the scan below it, which evaluates it before copying a row and uses it for pruning.

use super::rule::RuleContext;
use crate::logical::{LogicalPlan, combine_predicates};

pub(super) fn apply_rule(plan: LogicalPlan, _: &mut RuleContext) -> LogicalPlan {
    match plan.split_filter() {
        (LogicalPlan::Scan(mut scan), predicate) => {
            scan.predicate = combine_predicates(scan.predicate.take(), predicate);
            LogicalPlan::Scan(scan)
        }
        (other, predicate) => other.add_filter(predicate),
    }
}

#[cfg(test)]
mod tests {
    use crate::test_support::{create_step, optimize_steps};

    #[test]
    fn input_filter_becomes_the_scan_predicate() {
        let (plan, _) = optimize_steps(&[create_step("customers").with_right_where("city = 'Oslo'")]);
        assert!(plan.contains("Scan customers where city = 'Oslo'") && !plan.contains("Filter"), "{plan}");
    }
}
