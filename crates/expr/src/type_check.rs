//! Type checking: the implicit casts that make two operands comparable, and constant folding.

use std::sync::Arc;

use spilljoin_common::format_for_message;
use spilljoin_types::{Column, DataType, DeclaredType, NativeType, Value, unify_columns};

use crate::cast::{CastTarget, ZONE_REMEDY, ZonePolicy};
use crate::coercion::{ComparisonType, ORDER_REMEDY, get_implicit_cast};
use crate::type_family::{TypeFamily, describe_type, get_common_type};
use crate::value::to_text;

use crate::expr::{Expr, Node, Op};
use crate::numeral::Numeral;

use crate::error::{SqlError, SqlResult};
use crate::temporal::{DateTime, parse_time};

/// Returns the native type of a result of `data_type` that is any of `alternatives`. A literal widens it only as far as
/// its own value requires.
pub(crate) fn unify_native_types(alternatives: &[Expr], data_type: &DataType) -> Option<Arc<dyn NativeType>> {
    alternatives.iter().find(|alternative| alternative.native_type.is_some())?;
    let get_column = |alternative: &Expr| {
        let declared = match alternative.as_literal().filter(|_| alternative.native_type.is_none()) {
            Some(&Value::Int(number)) => {
                let bits = [8, 16, 32].into_iter().find(|bits| matches!(number >> (bits - 1), 0 | -1));
                DeclaredType::Integer { bits: bits.unwrap_or(64), signed: true }
            }
            Some(&Value::Decimal { units, scale }) => {
                let digit_count = units.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1;
                DeclaredType::Decimal { precision: digit_count.max(scale), scale }
            }
            _ => return alternative.to_column(""),
        };
        Column::declared("", alternative.data_type(), declared)
    };
    let mut columns = alternatives.iter().map(get_column);
    let unified = columns.try_fold(Column::new("", DataType::Null), |all, next| unify_columns(&all, &next).ok())?;
    unified.native_type.filter(|_| unified.data_type == *data_type)
}

/// Returns the cast, if any, that each of `left` and `right` needs for a comparison.
pub(crate) fn get_comparison_casts(left: &Expr, right: &Expr, is_ordering: bool) -> SqlResult<[Option<CastTarget>; 2]> {
    let is_untyped = |side: &Expr| matches!(side.get_family(), TypeFamily::Text | TypeFamily::Mixed);
    if left.data_type == DataType::Null || right.data_type == DataType::Null {
        return Ok([None, None]);
    }
    check_duration_units(left, right)?;
    if is_untyped(left) && is_untyped(right) {
        return get_text_comparison_casts(left, right, is_ordering);
    }
    let get_target = |side: &Expr, other: &Expr| match (is_untyped(side), is_untyped(other)) {
        (true, _) if other.has_unresolved_zone() => {
            Ok(Some(match side.as_string_literal().and_then(infer_literal_type) {
                Some(target @ CastTarget::Timestamp(..)) => target,
                _ => CastTarget::Timestamp(ZonePolicy::Any, None),
            }))
        }
        (true, _) => ComparisonType::from_expr(other)
            .get_text_conversion()
            .map(Some)
            .ok_or_else(|| create_type_error(left, right)),
        (false, true) if side.has_unresolved_zone() => Ok(other
            .as_string_literal()
            .and_then(infer_literal_type)
            .filter(|target| matches!(target, CastTarget::Timestamp(..)))),
        (false, true) => Ok(None),
        _ if side.get_family() != other.get_family() || side.get_family() == TypeFamily::Nested => {
            Err(create_type_error(left, right))
        }
        _ if other.has_unresolved_zone() => Ok(None),
        _ if side.has_unresolved_zone() => Ok(get_implicit_cast(&other.data_type)),
        _ if side.is_zoned() != other.is_zoned() => Err(create_type_error(left, right)),
        _ if other.data_type == DataType::Float && side.data_type == DataType::Int => Ok(None),
        // A decimal literal has no type of its own, so like text it is rounded to the float that it is compared with.
        _ if other.data_type == DataType::Float && side.as_literal().is_some() && side.native_type.is_none() => {
            Ok(ComparisonType::from_expr(other).get_text_conversion())
        }
        _ => Ok(None),
    };
    Ok([get_target(left, right)?, get_target(right, left)?])
}

fn get_text_comparison_casts(left: &Expr, right: &Expr, is_ordering: bool) -> SqlResult<[Option<CastTarget>; 2]> {
    for (side, other) in [(left, right), (right, left)] {
        if side.data_type == DataType::DelimitedText && other.as_string_literal() == Some(b"") {
            let cause = format!("{} is never '', because an empty field is null", side.format_briefly());
            return Err(SqlError::new(cause, format!("write {0} IS NULL or {0} IS NOT NULL", side.format_briefly())));
        }
    }
    let sides = [left, right];
    if sides.iter().any(|side| side.is_address()) {
        return Ok([(); 2].map(|()| Some(CastTarget::SortableInet)));
    }
    let string_literal = sides.iter().find_map(|side| side.as_string_literal());
    let is_declared = sides.iter().any(|side| side.is_declared_text() && side.as_string_literal().is_none());
    if is_declared || (string_literal.is_some() && !is_ordering) {
        return Ok(sides.map(|side| (side.data_type == DataType::Mixed).then_some(CastTarget::Text)));
    }
    if is_ordering && string_literal.is_none() && sides.iter().all(|side| side.get_family() == TypeFamily::Text) {
        let cause = format!(
            "{} and {} are both text, so their order is unclear",
            left.format_briefly(),
            right.format_briefly()
        );
        return Err(SqlError::new(cause, ORDER_REMEDY));
    }
    let target = string_literal.and_then(infer_literal_type);
    Ok([target.clone(), target])
}

/// Returns the type that the string literal `text` parses as, or `None` if it is only text.
pub(crate) fn infer_literal_type(text: &[u8]) -> Option<CastTarget> {
    let number = Numeral::parse(text).map(|_| CastTarget::Comparable);
    let date_time = || DateTime::parse(text).map(|date_time| CastTarget::timestamp(date_time.zoned));
    number.or_else(date_time).or_else(|| parse_time(text).map(|_| CastTarget::Time))
}

/// Rejects durations of different units, whose counts are not comparable.
pub(crate) fn check_duration_units(left: &Expr, right: &Expr) -> SqlResult<()> {
    let rates = left.get_duration_units_per_second().zip(right.get_duration_units_per_second());
    let Some(rates) = rates.filter(|rates| rates.0 != rates.1) else { return Ok(()) };
    let (coarser, position) = if rates.0 < rates.1 { (left, "first") } else { (right, "second") };
    let factor = rates.0.max(rates.1) / rates.0.min(rates.1);
    let cause = format!("{} and {} are durations in different units", left.format_briefly(), right.format_briefly());
    Err(SqlError::new(cause, format!("write {} * {factor} for the {position}", coarser.format_briefly())))
}

pub(crate) fn create_type_error(left: &Expr, right: &Expr) -> SqlError {
    let are_times = left.get_family() == TypeFamily::DateTime && right.get_family() == TypeFamily::DateTime;
    let remedy = if are_times && left.is_zoned() != right.is_zoned() {
        ZONE_REMEDY
    } else {
        "convert one with number(…), date(…), timestamp(…) or text(…)"
    };
    SqlError::new(
        format!("{} and {}, which are incompatible here", left.format_with_type(), right.format_with_type()),
        remedy,
    )
}

impl Expr {
    /// Returns `first`, or `second` where that is null, in a common type: [`DataType::Mixed`] if there is no other.
    pub fn coalesce(first: Self, second: Self) -> Self {
        let unify_types =
            || unify_columns(&first.to_column(""), &second.to_column("")).ok().map(|column| column.data_type);
        let data_type =
            get_common_type(&first.data_type, &second.data_type).or_else(unify_types).unwrap_or(DataType::Mixed);
        let operands = [first, second];
        let native_type = unify_native_types(&operands, &data_type);
        let operands = operands.map(|operand| match (&operand.data_type, &data_type) {
            (_, DataType::Text) => operand.into_text(),
            (DataType::Date, DataType::Timestamp { .. }) => {
                Self::call(Op::Cast(CastTarget::timestamp(false)), [operand], data_type.clone())
            }
            _ => operand,
        });
        Self::call(Op::Coalesce, operands, data_type).with_native_type(native_type)
    }

    fn is_zoned(&self) -> bool {
        self.data_type == DataType::Timestamp { zoned: true }
    }

    pub(crate) fn format_briefly(&self) -> String {
        format_for_message(self.to_string())
    }

    pub(crate) fn format_with_type(&self) -> String {
        format!("{} is {}", self.format_briefly(), describe_type(&self.data_type))
    }

    /// Builds a call, and folds it to a literal if all operands are literals. A text result is not folded, because
    /// string literals have their own coercion rules.
    pub(crate) fn fold_call(op: Op, operands: impl Into<Vec<Self>>, data_type: DataType) -> SqlResult<Self> {
        let operands = operands.into();
        let is_constant = operands.iter().all(|operand| operand.as_literal().is_some());
        let call = Self::call(op, operands, data_type);
        if !is_constant {
            return Ok(call);
        }
        let value = match call.evaluate(&|_| Value::Null).map_err(|eval_error| SqlError::from(eval_error.error))? {
            Value::Bool(boolean) => Value::Bool(boolean),
            Value::Int(number) => Value::Int(number),
            Value::Decimal { units, scale } => Value::Decimal { units, scale },
            Value::Float(number) => Value::Float(number),
            Value::Float32(number) => Value::Float32(number),
            Value::Date(days) => Value::Date(days),
            Value::Time(nanos) => Value::Time(nanos),
            Value::Timestamp { nanos, zoned } => Value::Timestamp { nanos, zoned },
            _ => Value::Null,
        };
        Ok(if value.is_null() { call } else { Self::literal(value) })
    }

    /// Wraps the expression in a cast to `target`, if there is one.
    pub(crate) fn cast_to(self, target: impl Into<Option<CastTarget>>) -> SqlResult<Self> {
        let Some(target) = target.into() else { return Ok(self) };
        if target == CastTarget::SortableInet
            && let Node::Call(Op::Cast(CastTarget::Inet), source) = &self.node
        {
            return source[0].clone().cast_to(target);
        }
        if !target.accepts_type(&self.data_type) {
            let cause =
                format!("{}, which cannot become {}", self.format_with_type(), describe_type(&target.data_type()));
            return Err(SqlError::new(cause, "convert text(…) of it, or give date(…) or timestamp(…) a format"));
        }
        if let Some(value) = self.as_literal().filter(|value| !value.is_null() && target.convert(value).is_none()) {
            let (cause, remedy) = target.describe_failure("the expression has", value);
            return Err(SqlError::new(cause, remedy.unwrap_or("write values as 12.5, '2020-01-31' or '8:30'")));
        }
        let data_type = target.data_type();
        let native_type = match target.get_declared_type() {
            Some(declared) => Some(Arc::new(declared) as _),
            None => self.get_nanosecond_type().filter(|_| matches!(data_type, DataType::Timestamp { .. })),
        };
        let converted = Self::fold_call(Op::Cast(target), [self], data_type.clone())?;
        // A folded literal has the type of its value, which for a decimal of scale 0 is an integer.
        Ok(if native_type.is_some() { Self { data_type, native_type, ..converted } } else { converted })
    }

    pub(crate) fn into_text(self) -> Self {
        match (self.get_family(), self.as_literal()) {
            (TypeFamily::Text | TypeFamily::Null, _) => self,
            (_, Some(value)) => Self::literal(Value::Text(to_text(value.clone()).into_owned().into())),
            _ => Self::call(Op::Cast(CastTarget::Text), [self], DataType::Text),
        }
    }

    pub(crate) fn into_predicate(self) -> SqlResult<Self> {
        match self.get_family() {
            TypeFamily::Bool | TypeFamily::Null => Ok(self),
            TypeFamily::Mixed => self.cast_to(CastTarget::Bool),
            _ => Err(SqlError::new(
                format!("{}, where a test is needed", self.format_with_type()),
                "compare it with something, as in x = true, x > 0 or x IS NOT NULL",
            )),
        }
    }

    pub(crate) fn negate_if(self, negated: bool) -> Self {
        if negated { Self::call(Op::Not, [self], DataType::Bool) } else { self }
    }

    /// Returns both operands, cast so that they are comparable.
    pub(crate) fn coerce_operands(self, other: Self, is_ordering: bool) -> SqlResult<[Self; 2]> {
        let [left, right] = get_comparison_casts(&self, &other, is_ordering)?;
        Ok([self.cast_to(left)?, other.cast_to(right)?])
    }
}
