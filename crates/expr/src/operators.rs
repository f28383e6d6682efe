//! Binding of comparisons, `IN` and arithmetic.

use std::sync::Arc;

use spilljoin_types::{DataType, Value};

use crate::cast::CastTarget;
use crate::coercion::get_implicit_cast;
use crate::compare::{Comparison, LiteralSet};
use crate::decimal::Arithmetic;
use crate::error::SqlResult;
use crate::expr::{Expr, Node, Op};
use crate::temporal::{NANOS_PER_DAY, NANOS_PER_SECOND};
use crate::type_check::{create_type_error, get_comparison_casts, infer_literal_type};
use crate::type_family::{TypeFamily, get_decimal_type, get_scale};
use crate::value::get_value_type;

impl Expr {
    /// Builds a comparison. A literal is moved to the right, where the fast path and pruning expect it.
    pub(crate) fn build_comparison(self, comparison: Comparison, other: Self) -> SqlResult<Self> {
        if self.as_literal().is_some() && other.as_literal().is_none() {
            return other.build_comparison(comparison.swap_operands(), self);
        }
        let sides = self.coerce_operands(other, comparison.is_ordering())?;
        let is_mixed = sides.iter().any(|side| side.data_type == DataType::Mixed);
        Self::fold_call(
            if is_mixed { Op::CompareMixed(comparison) } else { Op::Compare(comparison) },
            sides,
            DataType::Bool,
        )
    }

    /// Builds `self IN (items)` as a disjunction: a set lookup for the literals of each type, and an equality for each
    /// other item.
    pub(crate) fn build_in_list(&self, items: Vec<Self>, copy: &dyn Fn(&Self) -> SqlResult<Self>) -> SqlResult<Self> {
        let mut sets: Vec<(Option<CastTarget>, DataType, Vec<Value<'static>>)> = Vec::new();
        let mut others = Vec::new();
        for item in items {
            let [target, item_target] = get_comparison_casts(self, &item, false)?;
            let member = if item.as_literal().is_some() { Some(item.clone().cast_to(item_target)?) } else { None };
            match member.map(|member| member.node) {
                Some(Node::Literal(value)) if !value.is_null() && self.data_type != DataType::Null => {
                    let data_type =
                        get_implicit_cast(&get_value_type(&value)).map_or(DataType::Text, |target| target.data_type());
                    match sets.iter_mut().find(|set| set.0 == target && set.1 == data_type) {
                        Some(set) => set.2.push(value),
                        None => sets.push((target, data_type, vec![value])),
                    }
                }
                _ => others.push(copy(self)?.build_comparison(Comparison::Equal, item)?),
            }
        }
        let mut predicates = Vec::new();
        for (target, _, members) in sets {
            predicates.push(Self::call(
                Op::In(Arc::new(LiteralSet::new(members))),
                [copy(self)?.cast_to(target)?],
                DataType::Bool,
            ));
        }
        predicates.append(&mut others);
        Ok(if predicates.len() == 1 { predicates.remove(0) } else { Self::call(Op::Or, predicates, DataType::Bool) })
    }

    pub(crate) fn build_arithmetic(self, operation: Arithmetic, other: Self) -> SqlResult<Self> {
        use TypeFamily::{DateTime, Mixed, Null, Number, Text, Time};
        let is_number =
            |side: &Self| side.as_string_literal().and_then(infer_literal_type) == Some(CastTarget::Comparable);
        match (self.get_family(), operation, other.get_family()) {
            (Number | Text | Mixed | Null, _, Number | Text | Mixed | Null) => {
                self.build_numeric_arithmetic(operation, other)
            }
            (Number | Text | Mixed, Arithmetic::Add, DateTime) => other.build_arithmetic(operation, self),
            (DateTime, Arithmetic::Add, Number | Text | Mixed | Null) if self.data_type == DataType::Date => {
                Self::fold_call(Op::AddDays, [self, other.cast_to(CastTarget::Number)?], DataType::Date)
            }
            (DateTime, Arithmetic::Subtract, days)
                if self.data_type == DataType::Date && (days == Number || is_number(&other)) =>
            {
                self.build_arithmetic(Arithmetic::Add, Self::literal(Value::Int(0)).build_arithmetic(operation, other)?)
            }
            (DateTime | Time | Text | Mixed, Arithmetic::Subtract, DateTime | Time | Text | Mixed) => {
                let has_time_of_day =
                    |side: &Self| matches!(side.data_type, DataType::Timestamp { .. } | DataType::Time);
                let (unit, data_type) = if has_time_of_day(&self) || has_time_of_day(&other) {
                    (NANOS_PER_SECOND, DataType::Number)
                } else {
                    (NANOS_PER_DAY, if self.data_type == other.data_type { DataType::Int } else { DataType::Number })
                };
                Self::fold_call(Op::Elapsed(unit), self.coerce_operands(other, true)?, data_type)
            }
            (DateTime, ..) => {
                Err(create_type_error(&self, &other).remedy("add or subtract an interval, as in x + INTERVAL '2h'"))
            }
            _ => Err(create_type_error(&self, &other)),
        }
    }

    fn build_numeric_arithmetic(self, operation: Arithmetic, other: Self) -> SqlResult<Self> {
        let is_float = self.data_type == DataType::Float || other.data_type == DataType::Float;
        let cast_to_number = |side: Self| match side.get_family() {
            TypeFamily::Text | TypeFamily::Mixed => {
                side.cast_to(if is_float { CastTarget::Float } else { CastTarget::Number })
            }
            _ => Ok(side),
        };
        let (left, right) = (cast_to_number(self)?, cast_to_number(other)?);
        let scales = get_scale(&left.data_type).zip(get_scale(&right.data_type));
        let data_type = match operation {
            _ if is_float => DataType::Float,
            Arithmetic::Divide => DataType::Number,
            Arithmetic::Multiply => get_decimal_type(scales.and_then(|(left, right)| left.checked_add(right))),
            _ => get_decimal_type(scales.map(|(left, right)| left.max(right))),
        };
        Self::fold_call(Op::Arithmetic(operation), [left, right], data_type)
    }
}
