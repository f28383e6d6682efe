//! The evaluator: a tree-walking interpreter over one row.

use spilljoin_common::{Error, format_for_message};
use spilljoin_types::{DataType, Value};

use crate::cast::{CastTarget, ZONE_REMEDY};
use crate::coercion::{ORDER_REMEDY, get_implicit_cast};
use crate::compare::{Comparison, compare};
use crate::decimal::{Arithmetic, Decimal, MAX_DIGITS};
use crate::expr::{Expr, Node, Op};
use crate::float::to_float;
use crate::temporal::{DateTime, NANOS_PER_DAY};
use crate::type_family::describe_type;
use crate::value::{get_value_type, to_text};

/// Access to the values of one row.
pub trait Row<'a> {
    /// Returns the value of `column`.
    fn get_value(&self, column: usize) -> Value<'a>;
}

impl<'a, F: Fn(usize) -> Value<'a>> Row<'a> for F {
    #[inline(always)]
    fn get_value(&self, column: usize) -> Value<'a> {
        self(column)
    }
}

/// An error in evaluating an expression on a row.
#[derive(Clone, Debug)]
pub struct EvalError {
    /// The column that supplied the invalid value, from which the caller can find the file and line.
    pub column: Option<usize>,
    /// The error, with the column's name, the value and the remedy.
    pub error: Error,
}

impl Expr {
    /// Returns the value of the expression for `row`.
    #[inline(always)]
    pub fn evaluate<'a>(&'a self, row: &impl Row<'a>) -> Result<Value<'a>, EvalError> {
        match &self.node {
            Node::Column { index, .. } => Ok(row.get_value(*index)),
            Node::Literal(Value::Text(text)) => Ok(Value::text(text)),
            Node::Literal(value) => Ok(value.clone()),
            Node::Call(Op::Cast(target), operands) => operands[0].evaluate_cast(target, row),
            Node::Call(op, operands) => self.evaluate_call(op, operands, row),
        }
    }

    /// Returns whether the expression is true for `row`; null counts as false. `AND` stops at the first operand that is
    /// not true.
    #[inline(always)]
    pub fn evaluate_predicate<'a>(&'a self, row: &impl Row<'a>) -> Result<bool, EvalError> {
        self.try_fast_predicate(row).map_or_else(|| self.evaluate_predicate_general(row), Ok)
    }

    fn evaluate_predicate_general<'a>(&'a self, row: &impl Row<'a>) -> Result<bool, EvalError> {
        let (predicates, short_circuit_value) = match &self.node {
            Node::Call(Op::And, predicates) => (predicates, false),
            Node::Call(Op::Or, predicates) => (predicates, true),
            _ => return Ok(self.evaluate_boolean(row)? == Some(true)),
        };
        for predicate in predicates {
            if predicate.evaluate_predicate(row)? == short_circuit_value {
                return Ok(short_circuit_value);
            }
        }
        Ok(!short_circuit_value)
    }

    fn evaluate_cast<'a>(&'a self, target: &CastTarget, row: &impl Row<'a>) -> Result<Value<'a>, EvalError> {
        match self.evaluate(row)? {
            Value::Null => Ok(Value::Null),
            value => target.convert(&value).ok_or_else(|| self.create_cast_error(target, &value, row)),
        }
    }

    /// Evaluates a predicate in three-valued logic.
    fn evaluate_boolean<'a>(&'a self, row: &impl Row<'a>) -> Result<Option<bool>, EvalError> {
        if let Some(boolean) = self.try_fast_predicate(row) {
            return Ok(Some(boolean));
        }
        Ok(match &self.node {
            Node::Call(Op::Compare(comparison), operands) => {
                self.compare_values(*comparison, &operands[0].evaluate(row)?, &operands[1].evaluate(row)?, row)?
            }
            Node::Call(Op::Like(like), operands) => {
                operands[0].evaluate_text_predicate(row, |text| like.matches(text))?
            }
            Node::Call(Op::In(set), operands) => {
                let value = operands[0].evaluate(row)?;
                (!value.is_null()).then(|| set.contains(&value))
            }
            Node::Call(Op::Not, operands) => operands[0].evaluate_boolean(row)?.map(|boolean| !boolean),
            Node::Call(Op::IsNull, operands) => Some(operands[0].evaluate(row)?.is_null()),
            _ => match self.evaluate(row)? {
                Value::Bool(boolean) => Some(boolean),
                _ => None,
            },
        })
    }

    #[inline]
    fn evaluate_text_predicate<'a>(
        &'a self,
        row: &impl Row<'a>,
        predicate: impl Fn(&[u8]) -> bool,
    ) -> Result<Option<bool>, EvalError> {
        Ok(match self.evaluate(row)? {
            Value::Text(text) => Some(predicate(&text)),
            _ => None,
        })
    }

    #[inline]
    fn compare_values<'a>(
        &self,
        comparison: Comparison,
        left: &Value<'_>,
        right: &Value<'_>,
        row: &impl Row<'a>,
    ) -> Result<Option<bool>, EvalError> {
        match compare(left, right) {
            Some(ordering) => Ok(Some(comparison.accepts(ordering))),
            None if left.is_null() || right.is_null() => Ok(None),
            None => Err(self.create_type_mismatch_error(left, right, row)),
        }
    }

    fn evaluate_call<'a>(&'a self, op: &Op, operands: &'a [Self], row: &impl Row<'a>) -> Result<Value<'a>, EvalError> {
        let boolean = match op {
            Op::Compare(_) | Op::Like(_) | Op::In(_) | Op::Not | Op::IsNull => self.evaluate_boolean(row)?,
            Op::And | Op::Or => {
                let (short_circuit_value, mut is_known) = (matches!(op, Op::Or), true);
                for operand in operands {
                    match operand.evaluate_boolean(row)? {
                        Some(boolean) if boolean == short_circuit_value => return Ok(Value::Bool(short_circuit_value)),
                        boolean => is_known &= boolean.is_some(),
                    }
                }
                is_known.then_some(!short_circuit_value)
            }
            Op::Regex(regex) => operands[0].evaluate_text_predicate(row, |text| regex.is_match(text))?,
            Op::NotDistinct => {
                let (left, right) = (operands[0].evaluate(row)?, operands[1].evaluate(row)?);
                Some(if left.is_null() || right.is_null() {
                    left.is_null() == right.is_null()
                } else {
                    self.compare_mixed(Comparison::Equal, operands, [left, right], row)?
                })
            }
            Op::Arithmetic(_) if let Some(number) = self.try_fast_arithmetic(row) => return Ok(number.to_value()),
            Op::Case => {
                let (branches, otherwise) = operands.as_chunks();
                for [condition, result] in branches {
                    if condition.evaluate_predicate(row)? {
                        return result.evaluate(row);
                    }
                }
                return otherwise[0].evaluate(row);
            }
            Op::Coalesce => {
                let mut values = operands.iter().map(|operand| operand.evaluate(row));
                return values.find(|value| !matches!(value, Ok(Value::Null))).unwrap_or(Ok(Value::Null));
            }
            _ => {
                let mut values = [Value::Null, Value::Null, Value::Null];
                for (value, operand) in values.iter_mut().zip(operands) {
                    *value = operand.evaluate(row)?;
                }
                let has_null = values.iter().take(operands.len()).any(Value::is_null);
                return if has_null { Ok(Value::Null) } else { self.apply(op, operands, values, row) };
            }
        };
        Ok(boolean.map_or(Value::Null, Value::Bool))
    }

    /// Applies a null-propagating operation to non-null `values`.
    fn apply<'a>(
        &self,
        op: &Op,
        operands: &[Self],
        values: [Value<'a>; 3],
        row: &impl Row<'a>,
    ) -> Result<Value<'a>, EvalError> {
        if let Op::Text(function) = op {
            return function.apply(values).map_err(|error| self.create_eval_error(error, row));
        }
        let [left, right, _] = values;
        let result = match *op {
            Op::CompareMixed(comparison) => {
                return self.compare_mixed(comparison, operands, [left, right], row).map(Value::Bool);
            }
            Op::LikeComputed(options) => return Ok(Value::Bool(options.matches(&to_text(right), &to_text(left)))),
            Op::Arithmetic(operation) if self.data_type == DataType::Float => {
                apply_float_arithmetic(operation, &left, &right)
            }
            Op::Arithmetic(operation) => Decimal::from_value(&left)
                .zip(Decimal::from_value(&right))
                .and_then(|(a, b)| a.apply(operation, b))
                .map(Decimal::to_value),
            Op::Abs if self.data_type == DataType::Float => to_float(&left).map(|number| Value::Float(number.abs())),
            Op::Abs => {
                Decimal::from_value(&left).map(|number| Decimal { units: number.units.abs(), ..number }.to_value())
            }
            Op::Year => DateTime::from_value(&left).map(|date_time| Value::Int(date_time.year())),
            Op::AddDays => add_days(&left, &right),
            Op::AddNanos(nanos) => {
                DateTime::from_value(&left).map(|from| DateTime { nanos: from.nanos + nanos, ..from }.to_value())
            }
            Op::Elapsed(unit) => {
                let nanos = get_elapsed_nanos(&left, &right)
                    .ok_or_else(|| self.create_type_mismatch_error(&left, &right, row))?;
                match self.data_type {
                    // Seconds at scale 9 are nanoseconds, so no division is needed.
                    DataType::Decimal { scale } => Some(Value::Decimal { units: nanos, scale }),
                    _ => convert_nanos(nanos, unit),
                }
            }
            Op::SinceEpoch(unit) => {
                let nanos = if let Value::Time(nanos) = left {
                    Some(nanos.into())
                } else {
                    DateTime::from_value(&left).map(|time| time.nanos)
                };
                nanos.and_then(|nanos| convert_nanos(nanos, unit))
            }
            _ => return Err(self.create_eval_error(Error::internal(format_args!("cannot evaluate {self}")), row)),
        };
        result.ok_or_else(|| self.create_eval_error(self.create_arithmetic_error(op, &left, &right), row))
    }

    /// Compares `values` with the implicit casts that the binder would have added for their types.
    fn compare_mixed<'a>(
        &self,
        comparison: Comparison,
        operands: &[Self],
        mut values: [Value<'a>; 2],
        row: &impl Row<'a>,
    ) -> Result<bool, EvalError> {
        if let [Value::Text(_), Value::Text(_)] = values
            && comparison.is_ordering()
            && !operands.iter().any(Self::is_declared_text)
        {
            let cause = format!(
                "{} orders two texts, {}",
                format_for_message(self.to_string()),
                format_pair(&values[0], &values[1])
            );
            return Err(self.create_eval_error(Error::data(cause).remedy(ORDER_REMEDY), row));
        }
        for (side, other) in [(0, 1), (1, 0)] {
            if let (Value::Text(_), Some(target)) = (&values[side], get_implicit_cast(&get_value_type(&values[other])))
            {
                let converted = target.convert(&values[side]);
                values[side] =
                    converted.ok_or_else(|| operands[side].create_cast_error(&target, &values[side], row))?;
            }
        }
        Ok(self.compare_values(comparison, &values[0], &values[1], row)? == Some(true))
    }

    #[cold]
    fn create_arithmetic_error(&self, op: &Op, left: &Value<'_>, right: &Value<'_>) -> Error {
        let (problem, remedy) = match op {
            Op::Arithmetic(Arithmetic::Divide | Arithmetic::Remainder) if to_float(right) == Some(0.0) => {
                ("divides by zero".into(), "guard it with CASE WHEN … <> 0 THEN … END, or divide by nullif(…, 0)")
            }
            Op::AddDays => ("gives no date".into(), "add a whole number of days"),
            _ if self.data_type == DataType::Float => ("overflows a float".into(), "filter such rows out first"),
            _ => (format!("overflows {MAX_DIGITS} digits"), "round with CAST(… AS DECIMAL(38, 6)), or cast to DOUBLE"),
        };
        Error::data(format!("{} {problem}, given {}", format_for_message(self.to_string()), format_pair(left, right)))
            .remedy(remedy)
    }

    #[cold]
    fn create_type_mismatch_error<'a>(&self, left: &Value<'_>, right: &Value<'_>, row: &impl Row<'a>) -> EvalError {
        let [first, second] = [left, right].map(|value| describe_type(&get_value_type(value)));
        let cause = format!(
            "{} compares {first} with {second}, {}",
            format_for_message(self.to_string()),
            format_pair(left, right)
        );
        let are_times = DateTime::from_value(left).and(DateTime::from_value(right)).is_some();
        self.create_eval_error(
            Error::data(cause).remedy(if are_times { ZONE_REMEDY } else { "compare text(…) of each" }),
            row,
        )
    }

    #[cold]
    fn create_cast_error<'a>(&self, target: &CastTarget, value: &Value<'_>, row: &impl Row<'a>) -> EvalError {
        self.create_eval_error(target.create_error(&self.describe_source(), value), row)
    }

    /// Returns the start of a message that continues with this expression's value.
    pub(crate) fn describe_source(&self) -> String {
        match &self.node {
            Node::Column { name, .. } => format!("column {} holds", format_for_message(&**name)),
            _ => format!("{} gives", format_for_message(self.to_string())),
        }
    }

    /// Attributes `error` to the first column that is not null, because a null may come from an unmatched side of an
    /// outer join.
    #[cold]
    pub(crate) fn create_eval_error<'a>(&self, error: Error, row: &impl Row<'a>) -> EvalError {
        let mut column = None;
        self.visit(&mut |node| {
            column = column.or_else(|| node.as_column().filter(|index| !row.get_value(*index).is_null()))
        });
        EvalError { column, error }
    }
}

fn format_pair(left: &Value<'_>, right: &Value<'_>) -> String {
    format!("'{}' and '{}'", format_for_message(to_text(left.clone())), format_for_message(to_text(right.clone())))
}

fn apply_float_arithmetic(operation: Arithmetic, left: &Value<'_>, right: &Value<'_>) -> Option<Value<'static>> {
    let (left, right) = (to_float(left)?, to_float(right)?);
    let result = match operation {
        Arithmetic::Add => left + right,
        Arithmetic::Subtract => left - right,
        Arithmetic::Multiply => left * right,
        Arithmetic::Divide => left / right,
        Arithmetic::Remainder => left % right,
    };
    (result.is_finite() || !left.is_finite() || !right.is_finite()).then_some(Value::Float(result))
}

fn add_days(date: &Value<'_>, days: &Value<'_>) -> Option<Value<'static>> {
    let Value::Int(days) = Decimal::from_value(days)?.trim_zeros().to_value() else { return None };
    let sum = DateTime::from_value(date)?.nanos / i128::from(NANOS_PER_DAY) + i128::from(days);
    sum.try_into().ok().map(Value::Date)
}

fn get_elapsed_nanos(end: &Value<'_>, start: &Value<'_>) -> Option<i128> {
    if let (Value::Time(end), Value::Time(start)) = (end, start) {
        return Some(i128::from(*end) - i128::from(*start));
    }
    let (end, start) = (DateTime::from_value(end)?, DateTime::from_value(start)?);
    (end.zoned == start.zoned).then_some(end.nanos - start.nanos)
}

/// Returns `nanos` as a number of units of `unit_nanos`.
fn convert_nanos(nanos: i128, unit_nanos: i64) -> Option<Value<'static>> {
    let to_decimal = |units| Decimal { units, scale: 0 };
    to_decimal(nanos).apply(Arithmetic::Divide, to_decimal(unit_nanos.into())).map(Decimal::to_value)
}
