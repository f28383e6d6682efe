//! Fast paths for the most common expressions: one column compared with literals, and exact arithmetic.
//!
//! They build no intermediate value and report no error. Whatever they cannot evaluate falls back to `eval`.

use spilljoin_types::{DataType, Value};

use crate::Row;
use crate::cast::CastTarget;
use crate::compare::{Comparison, compare};
use crate::decimal::Decimal;
use crate::expr::{Expr, Node, Op};
use crate::temporal::DateTime;

impl Expr {
    /// Returns the result of a simple predicate, or `None` if it is null, fails or has another shape.
    #[inline]
    pub(crate) fn try_fast_predicate<'a>(&self, row: &impl Row<'a>) -> Option<bool> {
        let Node::Call(op @ (Op::Compare(_) | Op::In(_) | Op::Like(_)), operands) = &self.node else { return None };
        let (operand, others) = operands.split_first()?;
        let (column, target) = match &operand.node {
            Node::Call(Op::Cast(target), source) => (source.first()?.as_column()?, Some(target)),
            _ => (operand.as_column()?, None),
        };
        let literal = match others.first() {
            Some(other) => other.as_literal()?,
            None => &Value::Null,
        };
        match (&row.get_value(column), target, op) {
            (Value::Text(text), ..) => match_text(text, target, op, literal),
            (value, None, Op::Compare(comparison)) => Some(comparison.accepts(compare(value, literal)?)),
            _ => None,
        }
    }

    /// Returns the result of exact arithmetic on columns and literals, or `None` if it is null, fails or has another
    /// shape.
    pub(crate) fn try_fast_arithmetic<'a>(&self, row: &impl Row<'a>) -> Option<Decimal> {
        match &self.node {
            Node::Literal(value) => Decimal::from_value(value),
            Node::Column { index, .. } => Decimal::from_value(&row.get_value(*index)),
            Node::Call(Op::Cast(CastTarget::Number), source) => match &row.get_value(source.first()?.as_column()?) {
                Value::Text(text) => Decimal::parse_short(text),
                _ => None,
            },
            Node::Call(Op::Arithmetic(operation), operands) if self.data_type != DataType::Float => {
                operands[0].try_fast_arithmetic(row)?.apply(*operation, operands[1].try_fast_arithmetic(row)?)
            }
            Node::Call(..) => None,
        }
    }
}

fn match_text(text: &[u8], target: Option<&CastTarget>, op: &Op, literal: &Value<'_>) -> Option<bool> {
    Some(match (target, op, literal) {
        (None, Op::Like(like), _) => like.matches(text),
        (None, Op::In(set), _) => set.contains_text(text),
        (None, Op::Compare(Comparison::Equal), Value::Text(other)) => *text == **other,
        (None, Op::Compare(comparison), Value::Text(other)) => comparison.accepts(text.cmp(other)),
        (Some(CastTarget::Number | CastTarget::Comparable), Op::In(set), _) => {
            set.contains(&Decimal::parse_short(text)?.to_value())
        }
        (Some(CastTarget::Number | CastTarget::Comparable), Op::Compare(comparison), _) => {
            comparison.accepts(Decimal::parse_short(text)?.compare(Decimal::from_value(literal)?))
        }
        (Some(CastTarget::Timestamp(zone, None)), Op::Compare(comparison), &Value::Timestamp { nanos, zoned }) => {
            let date_time =
                DateTime::parse(text).filter(|date_time| date_time.zoned == zoned && zone.accepts(zoned))?;
            comparison.accepts(date_time.nanos.cmp(&nanos))
        }
        _ => return None,
    })
}
