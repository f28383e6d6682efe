//! Pruning: decides from column statistics whether a predicate can match any row of a section of a table.

use std::cmp::Ordering;

use spilljoin_types::{ColumnBounds, DataType, SectionStatistics, Value};

use crate::compare::{Comparison, compare};
use crate::expr::{Expr, Node, Op};
use crate::float::to_float;

impl Expr {
    /// Returns false only if [`Self::evaluate_predicate`] returns `Ok(false)` for every row of a section with these
    /// `statistics`.
    pub fn may_match_statistics(&self, statistics: &dyn SectionStatistics) -> bool {
        if self.list_columns().into_iter().all(|column| statistics.get_constant(column).is_some()) {
            let get_value = |column| statistics.get_constant(column).unwrap_or(Value::Null);
            return self.evaluate_predicate(&get_value).unwrap_or(true);
        }
        match &self.node {
            Node::Call(Op::And, predicates) => {
                // A false conjunct prunes only if no earlier conjunct can fail, because pruning must not hide an error.
                for predicate in predicates {
                    if !predicate.may_match_statistics(statistics) {
                        return false;
                    }
                    if predicate.can_fail() {
                        break;
                    }
                }
                true
            }
            Node::Call(Op::Or, predicates) => {
                predicates.iter().any(|predicate| predicate.may_match_statistics(statistics))
            }
            Node::Call(op, operands) => self.can_prune(op, operands, statistics) != Some(true),
            Node::Literal(value) => *value == Value::Bool(true),
            Node::Column { .. } => true,
        }
    }

    /// Returns `Some(true)` if this call of `op` on `operands` is true for no row.
    fn can_prune(&self, op: &Op, operands: &[Expr], statistics: &dyn SectionStatistics) -> Option<bool> {
        let column = operands.first()?.as_column()?;
        let required_values = match op {
            Op::Compare(Comparison::Equal) => Some(std::slice::from_ref(operands[1].as_literal()?)),
            Op::Compare(_) => operands[1].as_literal().map(|_| None)?,
            Op::In(set) => Some(&set.sorted[..]),
            Op::Like(like) => like.prefix().map(|_| None)?,
            _ => return None,
        };
        match required_values {
            _ if statistics.is_all_null(column) => Some(true),
            Some(values) if operands[0].data_type != DataType::Float && !self.can_fail() => {
                Some(!may_contain_values(statistics, column, values))
            }
            _ => can_prune_by_bounds(op, operands, statistics.get_bounds(column)?),
        }
    }
}

/// Returns false only if `column` equals none of the `sorted` values in a section with these `statistics`.
pub fn may_contain_values(statistics: &dyn SectionStatistics, column: usize, sorted: &[Value<'_>]) -> bool {
    let candidates = statistics.get_bounds(column).and_then(|bounds| select_within(sorted, bounds)).unwrap_or(sorted);
    !candidates.is_empty() && !statistics.is_all_null(column) && statistics.may_contain_any(column, candidates)
}

/// Returns false only if `column` has no value from `min` to `max` in a section with these `statistics`.
pub fn may_contain_range(statistics: &dyn SectionStatistics, column: usize, min: &Value<'_>, max: &Value<'_>) -> bool {
    let is_disjoint = |(low, high): &ColumnBounds<'_>| {
        compare(high, min) == Some(Ordering::Less) || compare(max, low) == Some(Ordering::Less)
    };
    !statistics.is_all_null(column) && !statistics.get_bounds(column).is_some_and(is_disjoint)
}

/// Returns those of the `sorted` values that lie within the bounds, or `None` if they are not comparable with them.
fn select_within<'a, 'v>(sorted: &'a [Value<'v>], (min, max): &ColumnBounds<'_>) -> Option<&'a [Value<'v>]> {
    compare(sorted.first()?, min)?;
    let rest = &sorted[sorted.partition_point(|value| compare(value, min) == Some(Ordering::Less))..];
    Some(&rest[..rest.partition_point(|value| compare(value, max) != Some(Ordering::Greater))])
}

fn can_prune_by_bounds(op: &Op, operands: &[Expr], bounds: &ColumnBounds<'_>) -> Option<bool> {
    let (min, max) = bounds;
    // Statistics exclude NaN, which is greater than every number, and a bound that is NaN carries no information.
    let may_contain_nan = operands[0].data_type == DataType::Float;
    let is_nan = |bound: &Value<'_>| to_float(bound).is_none_or(f64::is_nan);
    if may_contain_nan && (is_nan(min) || is_nan(max)) {
        return None;
    }
    match op {
        Op::Compare(comparison) => {
            let literal = operands[1].as_literal()?;
            if may_contain_nan && (is_nan(literal) || comparison.accepts(Ordering::Greater)) {
                return None;
            }
            let possible = compare(min, literal)?..=compare(max, literal)?;
            let orderings = [Ordering::Less, Ordering::Equal, Ordering::Greater].into_iter();
            Some(!orderings.filter(|ordering| possible.contains(ordering)).any(|ordering| comparison.accepts(ordering)))
        }
        Op::In(set) if !may_contain_nan => Some(select_within(&set.sorted, bounds)?.is_empty()),
        Op::Like(like) => {
            let (prefix, Value::Text(min), Value::Text(max)) = (like.prefix()?, min, max) else {
                return None;
            };
            Some(**max < *prefix || (**min > *prefix && !min.starts_with(prefix)))
        }
        _ => None,
    }
}
