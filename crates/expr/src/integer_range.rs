//! Reduces a comparison of a typed column with a literal to a range of its stored integers, for testing in batches.

use std::cmp::Ordering;

use spilljoin_types::FixedType;

use crate::compare::compare;
use crate::expr::{Expr, Node, Op};

/// The integers in a range, or those outside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IntegerRange {
    min: i64,
    max: i64,
    is_complement: bool,
}

impl IntegerRange {
    /// Returns whether `integer` is one of them.
    #[inline(always)]
    pub fn contains(self, integer: i64) -> bool {
        ((self.min <= integer) & (integer <= self.max)) ^ self.is_complement
    }
}

impl Expr {
    /// If this predicate compares a column with a literal, returns the stored values of `fixed_type` that satisfy it.
    /// The bounds come from a binary search with the evaluator's own comparison.
    pub fn to_integer_range(&self, fixed_type: FixedType) -> Option<IntegerRange> {
        let Node::Call(Op::Compare(comparison), operands) = &self.node else { return None };
        let (_, literal) = (operands[0].as_column()?, operands[1].as_literal()?);
        let (domain_min, domain_max) = match fixed_type {
            FixedType::Float32 | FixedType::Float => return None,
            FixedType::Date => (i128::from(i32::MIN), i128::from(i32::MAX)),
            _ => (i64::MIN.into(), i64::MAX.into()),
        };
        // Returns the first integer whose ordering is not `is_before` the literal.
        let find_boundary = |is_before: fn(Ordering) -> bool| {
            let (mut low, mut high) = (domain_min, domain_max + 1);
            while low < high {
                let middle = (low + high) >> 1;
                if is_before(compare(&fixed_type.to_value(middle as i64), literal)?) {
                    low = middle + 1;
                } else {
                    high = middle;
                }
            }
            Some(low)
        };
        let (first_equal, first_greater) = (find_boundary(Ordering::is_lt)?, find_boundary(Ordering::is_le)?);
        let orderings = [Ordering::Less, Ordering::Equal, Ordering::Greater];
        let (start, end, is_complement) = match orderings.map(|ordering| comparison.accepts(ordering)) {
            [is_less, _, is_greater] if is_less == is_greater => (first_equal, first_greater, is_less),
            [is_less, is_equal, _] => {
                (domain_min, if is_less == is_equal { first_greater } else { first_equal }, !is_less)
            }
        };
        let (min, max) = if start < end { (start as i64, (end - 1) as i64) } else { (0, -1) };
        Some(IntegerRange { min, max, is_complement })
    }
}
