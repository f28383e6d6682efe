//! The typed expression tree, and the analyses and rewrites that a planner needs.

use std::sync::Arc;

use spilljoin_types::{Column, DataType, DeclaredType, NativeType, TimeUnit, Value};

use crate::cast::CastTarget;
use crate::compare::{Comparison, LiteralSet};
use crate::decimal::Arithmetic;
use crate::like::{Like, LikeOptions};
use crate::regex::Regex;
use crate::strings::TextFunction;
use crate::type_family::{TypeFamily, get_family};
use crate::value::get_value_type;

/// A bound, type-checked expression over column indexes. It displays as SQL.
#[derive(Clone, Debug)]
pub struct Expr {
    pub(crate) node: Node,
    pub(crate) data_type: DataType,
    /// A refinement of `data_type`, as in [`Column::native_type`].
    pub(crate) native_type: Option<Arc<dyn NativeType>>,
}

impl PartialEq for Expr {
    fn eq(&self, other: &Self) -> bool {
        self.node == other.node && self.data_type == other.data_type
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Node {
    Column { index: usize, name: Arc<str> },
    Literal(Value<'static>),
    Call(Op, Vec<Expr>),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Op {
    And,
    Or,
    Not,
    IsNull,
    Compare(Comparison),
    /// A comparison whose operands' types are known only from their values.
    CompareMixed(Comparison),
    NotDistinct,
    In(Arc<LiteralSet>),
    Like(Arc<Like>),
    /// `LIKE` with a pattern that is not constant.
    LikeComputed(LikeOptions),
    Regex(Arc<Regex>),
    /// Alternating conditions and results, then the `ELSE` result.
    Case,
    Coalesce,
    Cast(CastTarget),
    Arithmetic(Arithmetic),
    Abs,
    Year,
    AddDays,
    AddNanos(i128),
    /// The time from the second operand to the first, in units of this many nanoseconds.
    Elapsed(i64),
    /// The same from 1970, or from midnight for a time of day.
    SinceEpoch(i64),
    Text(TextFunction),
}

impl Expr {
    /// Creates a reference to `column`, which rows have at `index`.
    pub fn column(index: usize, column: &Column) -> Self {
        let node = Node::Column { index, name: column.name.as_str().into() };
        Self { node, data_type: column.data_type.clone(), native_type: column.native_type.clone() }
    }

    /// Returns an output column `name` with this expression's type.
    pub fn to_column(&self, name: &str) -> Column {
        Column { name: name.into(), data_type: self.data_type(), native_type: self.native_type.clone() }
    }

    /// Joins `predicates` with `AND`, left to right. Returns `None` if there are none.
    pub fn from_conjuncts(predicates: Vec<Self>) -> Option<Self> {
        let mut predicates: Vec<Self> = predicates.into_iter().flat_map(Self::into_conjuncts).collect();
        if predicates.len() > 1 { Some(Self::call(Op::And, predicates, DataType::Bool)) } else { predicates.pop() }
    }

    /// Splits a predicate at `AND`, in order.
    pub fn into_conjuncts(self) -> Vec<Self> {
        match self.node {
            Node::Call(Op::And, predicates) => predicates.into_iter().flat_map(Self::into_conjuncts).collect(),
            _ => vec![self],
        }
    }

    /// Returns the result type.
    pub fn data_type(&self) -> DataType {
        self.data_type.clone()
    }

    /// Returns the column index, if the expression is a bare column reference.
    #[inline]
    pub fn as_column(&self) -> Option<usize> {
        match self.node {
            Node::Column { index, .. } => Some(index),
            _ => None,
        }
    }

    /// Returns the referenced columns, sorted and distinct.
    pub fn list_columns(&self) -> Vec<usize> {
        let mut columns = Vec::new();
        self.visit(&mut |node| columns.extend(node.as_column()));
        columns.sort_unstable();
        columns.dedup();
        columns
    }

    /// Returns whether some data could make evaluation fail with an [`EvalError`](crate::EvalError).
    pub fn can_fail(&self) -> bool {
        let Node::Call(op, operands) = &self.node else { return false };
        let can_op_fail = match op {
            Op::And | Op::Or | Op::Not | Op::IsNull | Op::Case | Op::Coalesce => false,
            Op::Abs => !matches!(operands[0].data_type, DataType::Int | DataType::Float),
            Op::In(_) | Op::Like(_) | Op::LikeComputed(_) | Op::Regex(_) | Op::Year | Op::SinceEpoch(_) => false,
            Op::Compare(_) | Op::NotDistinct | Op::Elapsed(_) => {
                operands.iter().any(|operand| operand.data_type == DataType::Mixed || operand.has_unresolved_zone())
            }
            Op::Cast(target) => target.can_fail(&operands[0].data_type),
            Op::Text(TextFunction::Replace) => match (operands[1].as_string_literal(), operands[2].as_string_literal())
            {
                (Some(from), Some(to)) => to.len() > from.len(),
                _ => true,
            },
            Op::Text(_) => false,
            Op::CompareMixed(_) | Op::Arithmetic(_) | Op::AddDays | Op::AddNanos(_) => true,
        };
        can_op_fail || operands.iter().any(Self::can_fail)
    }

    /// Returns a copy in which each column is replaced by `get_replacement(index)`, which must have the same type.
    #[must_use]
    pub fn substitute(&self, get_replacement: &dyn Fn(usize) -> Self) -> Self {
        self.map_columns(&|index, _, _| get_replacement(index))
    }

    /// Returns a copy in which each column index is replaced by `map_index(index)`.
    #[must_use]
    pub fn remap_columns(&self, map_index: &dyn Fn(usize) -> usize) -> Self {
        self.map_columns(&|index, name, column| Self {
            node: Node::Column { index: map_index(index), name: name.clone() },
            ..column.clone()
        })
    }

    /// Replaces each column by `map(index, name, expression)`.
    fn map_columns(&self, map: &dyn Fn(usize, &Arc<str>, &Self) -> Self) -> Self {
        match &self.node {
            Node::Column { index, name } => map(*index, name, self),
            Node::Literal(_) => self.clone(),
            Node::Call(op, operands) => {
                let operands: Vec<Self> = operands.iter().map(|operand| operand.map_columns(map)).collect();
                Self::call(op.clone(), operands, self.data_type()).with_native_type(self.native_type.clone())
            }
        }
    }

    pub(crate) fn call(op: Op, operands: impl Into<Vec<Self>>, data_type: DataType) -> Self {
        Self { node: Node::Call(op, operands.into()), data_type, native_type: None }
    }

    pub(crate) fn literal(value: Value<'static>) -> Self {
        Self { data_type: get_value_type(&value), node: Node::Literal(value), native_type: None }
    }

    pub(crate) fn with_native_type(self, native_type: Option<Arc<dyn NativeType>>) -> Self {
        Self { native_type, ..self }
    }

    /// Returns the width, precision or unit of its values, if it has a native type that gives one.
    pub(crate) fn get_declared_type(&self) -> Option<DeclaredType> {
        self.native_type.as_ref()?.get_declared_type().filter(|declared| declared.is_type_of(&self.data_type))
    }

    pub(crate) fn get_duration_units_per_second(&self) -> Option<u32> {
        self.native_type.as_ref()?.get_duration_units_per_second()
    }

    /// Returns the type of timestamps derived from these, if they need a finer unit than the default.
    pub(crate) fn get_nanosecond_type(&self) -> Option<Arc<dyn NativeType>> {
        let declared =
            self.get_declared_type().filter(|declared| *declared == DeclaredType::Timestamp(TimeUnit::Nanosecond))?;
        Some(Arc::new(declared))
    }

    pub(crate) fn get_family(&self) -> TypeFamily {
        get_family(&self.data_type)
    }

    /// Returns whether the user marked this as text, with quotes, `text(…)`, `lower(…)` or `upper(…)`.
    pub(crate) fn is_declared_text(&self) -> bool {
        use TextFunction::{Lower, Upper};
        self.as_string_literal().is_some()
            || matches!(self.node, Node::Call(Op::Cast(CastTarget::Text) | Op::Text(Lower | Upper), _))
    }

    /// Returns whether it is `inet(…)` or may choose one. That is text that compares as an address.
    pub(crate) fn is_address(&self) -> bool {
        match &self.node {
            Node::Call(Op::Case | Op::Coalesce, operands) => operands.iter().any(Self::is_address),
            node => matches!(node, Node::Call(Op::Cast(CastTarget::Inet), _)),
        }
    }

    pub(crate) fn as_literal(&self) -> Option<&Value<'static>> {
        match &self.node {
            Node::Literal(value) => Some(value),
            _ => None,
        }
    }

    /// Returns the text of a string literal.
    pub(crate) fn as_string_literal(&self) -> Option<&[u8]> {
        match self.as_literal()? {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    /// Calls `visit` on every node in pre-order.
    pub(crate) fn visit<'a>(&'a self, visit: &mut dyn FnMut(&'a Self)) {
        visit(self);
        if let Node::Call(_, operands) = &self.node {
            operands.iter().for_each(|operand| operand.visit(visit));
        }
    }

    /// Returns whether the result is a timestamp for which only the data determines whether it is zoned.
    pub(crate) fn has_unresolved_zone(&self) -> bool {
        match (&self.data_type, &self.node) {
            (DataType::Timestamp { .. }, Node::Call(Op::Cast(target), _)) => target.has_unresolved_zone(),
            (DataType::Timestamp { .. }, Node::Call(_, operands)) => operands.iter().any(Self::has_unresolved_zone),
            _ => false,
        }
    }
}
