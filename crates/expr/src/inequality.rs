//! Rewrites a comparison that reads both tables of a join so that each operand reads one.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use spilljoin_types::{DataType, DeclaredType, Value};

use crate::cast::{CastTarget, ZonePolicy};
use crate::compare::Comparison;
use crate::decimal::Arithmetic;
use crate::error::SqlResult;
use crate::expr::{Expr, Node, Op};
use crate::float::to_float;
use crate::type_family::TypeFamily;

/// The relative error that rearranging a sum of doubles, or of single-precision floats, stays well below.
const DOUBLE_MARGIN: f64 = 16.0 * f64::EPSILON;
const SINGLE_MARGIN: f64 = 2.0 * f32::EPSILON as f64;

/// `lesser <= greater`, or `<` if it is strict, where the operands have one type and read different tables.
#[derive(Clone)]
pub(crate) struct Inequality {
    pub lesser: Expr,
    pub greater: Expr,
    pub is_strict: bool,
    /// Whether `lesser` reads the left table.
    pub is_left_lesser: bool,
    /// Whether it accepts no more pairs than the predicate that it came from. Those on floats may.
    pub is_exact: bool,
}

/// The tables of a join's expressions.
pub(crate) struct JoinColumns {
    pub left_count: usize,
    /// For each column of text, whether its timestamps have a zone. Columns that are compared share one entry.
    zones: RefCell<HashMap<usize, Arc<OnceLock<bool>>>>,
}

/// An operand of a sum, and whether it is subtracted.
type Term = (Expr, bool);

impl JoinColumns {
    pub fn new(left_count: usize) -> Self {
        Self { left_count, zones: RefCell::default() }
    }

    /// Returns whether `expr` reads the left table, and whether it reads the right one.
    pub fn list_read_sides(&self, expr: &Expr) -> [bool; 2] {
        let columns = expr.list_columns();
        [
            columns.iter().any(|column| *column < self.left_count),
            columns.iter().any(|column| *column >= self.left_count),
        ]
    }

    /// Returns whether `first` reads the left table, if it reads one table and `second` the other.
    pub fn find_first_side(&self, first: &Expr, second: &Expr) -> Option<bool> {
        let [first, second] = [first, second].map(|operand| self.list_read_sides(operand));
        (first[0] != first[1] && second == [first[1], first[0]]).then_some(first[0])
    }

    /// Returns inequalities whose conjunction is implied by `predicate`, or none if it has another shape.
    pub fn list_inequalities(&self, predicate: &Expr) -> Option<Vec<Inequality>> {
        let Node::Call(Op::Compare(comparison), operands) = &predicate.node else { return None };
        let [lesser, greater] = match comparison {
            Comparison::Less | Comparison::LessOrEqual => [&operands[0], &operands[1]],
            Comparison::Greater | Comparison::GreaterOrEqual => [&operands[1], &operands[0]],
            Comparison::Equal | Comparison::NotEqual => return None,
        };
        let is_strict = !comparison.accepts(Ordering::Equal);
        // A fraction or a double may be rounded before it is compared with a single-precision float.
        let is_rounded = |operand: &Expr| !is_single_precision(operand) && operand.data_type != DataType::Int;
        let needs_margin = operands.iter().any(is_single_precision) && operands.iter().any(is_rounded);
        if self.find_first_side(lesser, greater).is_some() && !needs_margin {
            let is_exact = operands.iter().all(has_only_floats)
                || operands.iter().all(|operand| operand.data_type != DataType::Float);
            return Some(vec![self.create_inequality([lesser.clone(), greater.clone()], is_strict, is_exact)?]);
        }
        let has_finite_limit = greater.as_literal().and_then(to_float).is_some_and(f64::is_finite);
        let (lesser, signs) = match &lesser.node {
            Node::Call(Op::Abs, operand) => (&operand[0], &[false, true][..]),
            _ => (lesser, &[false][..]),
        };
        let rearrange = |is_negated: &bool| {
            let mut terms = Vec::new();
            self.collect_terms(lesser, *is_negated, &mut terms)?;
            self.collect_terms(greater, true, &mut terms)?;
            self.separate_terms(terms, is_strict, has_finite_limit)
        };
        signs.iter().map(rearrange).collect()
    }

    fn create_inequality(&self, operands: [Expr; 2], is_strict: bool, is_exact: bool) -> Option<Inequality> {
        let is_left_lesser = self.find_first_side(&operands[0], &operands[1])?;
        let has_mixed = operands.iter().any(|operand| {
            matches!(&operand.node, Node::Call(Op::Cast(_), source) if source[0].data_type == DataType::Mixed)
        });
        let [lesser, greater] = self.convert_to_common_type(operands, has_mixed).ok()?;
        Some(Inequality { lesser, greater, is_strict: is_strict && is_exact, is_left_lesser, is_exact })
    }

    /// Converts two comparable operands to one type, so that their encodings are comparable too.
    pub fn convert_to_common_type(&self, [left, right]: [Expr; 2], has_mixed: bool) -> SqlResult<[Expr; 2]> {
        let (data_types, has_unresolved_zone) =
            ([left.data_type(), right.data_type()], left.has_unresolved_zone() || right.has_unresolved_zone());
        let (columns, mut zones) = ([left.list_columns(), right.list_columns()].concat(), self.zones.borrow_mut());
        let shared_zone = columns.iter().find_map(|column| zones.get(column)).cloned().unwrap_or_default();
        for column in columns.into_iter().filter(|_| has_unresolved_zone) {
            zones.entry(column).or_insert_with(|| shared_zone.clone());
        }
        let convert = |side: Expr| match side.data_type {
            DataType::Timestamp { .. } if has_unresolved_zone => {
                let zone = ZonePolicy::Inferred(Arc::clone(&shared_zone));
                match side.node {
                    Node::Call(Op::Cast(CastTarget::Timestamp(ZonePolicy::Any, None)), mut source) => source.remove(0),
                    node => Expr { node, ..side },
                }
                .cast_to(CastTarget::Timestamp(zone, None))
            }
            DataType::Date if data_types[0] != data_types[1] => side.cast_to(CastTarget::timestamp(false)),
            // Floats and exact numbers have different encodings, and a float column may contain numerals.
            _ if data_types.contains(&DataType::Float) && side.get_family() == TypeFamily::Number => {
                side.cast_to(CastTarget::Float)
            }
            // A mixed column may contain floats among its exact numbers.
            DataType::Number if has_mixed => side.cast_to(CastTarget::Number),
            _ => Ok(side),
        };
        Ok([convert(left)?, convert(right)?])
    }

    /// Appends the operands of `sum`, none of which reads both tables. Returns `None` if there are no such operands.
    fn collect_terms(&self, sum: &Expr, is_negated: bool, terms: &mut Vec<Term>) -> Option<()> {
        match &sum.node {
            _ if sum.get_family() != TypeFamily::Number => return None,
            _ if self.list_read_sides(sum) != [true; 2] => terms.push((sum.clone(), is_negated)),
            Node::Call(Op::Arithmetic(operation @ (Arithmetic::Add | Arithmetic::Subtract)), operands) => {
                self.collect_terms(&operands[0], is_negated, terms)?;
                self.collect_terms(&operands[1], is_negated ^ (*operation == Arithmetic::Subtract), terms)?;
            }
            Node::Call(Op::Elapsed(unit), operands) => {
                self.find_first_side(&operands[0], &operands[1])?;
                let times = self.convert_to_common_type([0, 1].map(|index| operands[index].clone()), false).ok()?;
                let counts = times.map(|time| Expr::call(Op::SinceEpoch(*unit), [time], DataType::Number));
                terms.extend(counts.into_iter().zip([is_negated, !is_negated]));
            }
            _ => return None,
        }
        Some(())
    }

    /// Rearranges `sum(terms) <= 0` so that each operand reads one table. It `has_finite_limit` if all but a constant
    /// term were on the lesser side, so that no NaN satisfies it.
    fn separate_terms(&self, terms: Vec<Term>, is_strict: bool, has_finite_limit: bool) -> Option<Inequality> {
        let is_float = terms.iter().any(|(term, _)| term.data_type == DataType::Float);
        let margin =
            if terms.iter().any(|(term, _)| is_single_precision(term)) { SINGLE_MARGIN } else { DOUBLE_MARGIN };
        let (left, others): (Vec<_>, Vec<_>) = terms.into_iter().partition(|(term, _)| self.list_read_sides(term)[0]);
        let [lesser, mut greater] = if left.first()?.1 { [others, left] } else { [left, others] };
        greater.iter_mut().for_each(|(_, is_negated)| *is_negated ^= true);
        let operands = if is_float {
            let [lesser, greater] = [build_float_sum(lesser, -margin)?, build_float_sum(greater, margin)?];
            if has_finite_limit {
                [lesser, greater].map(|sum| replace_nan(sum, Value::Null))
            } else {
                // NaN is the greatest float, but a sum that is NaN says nothing about the difference that was compared.
                [replace_nan(lesser, Value::Float(f64::NEG_INFINITY)), greater]
            }
        } else {
            [build_sum(lesser)?, build_sum(greater)?]
        };
        self.create_inequality(operands, is_strict, !is_float)
    }
}

fn is_single_precision(expr: &Expr) -> bool {
    expr.get_declared_type() == Some(DeclaredType::Float32)
}

/// Returns whether all its values are floats. A float column of JSON holds numerals, which compare exactly.
fn has_only_floats(expr: &Expr) -> bool {
    let is_computed = matches!(expr.node, Node::Call(Op::Cast(_) | Op::Arithmetic(_) | Op::Abs, _));
    expr.data_type == DataType::Float && (is_computed || expr.native_type.is_some())
}

fn replace_nan(number: Expr, replacement: Value<'static>) -> Expr {
    let is_nan =
        Expr::call(Op::Compare(Comparison::Greater), [number.clone(), build_float(f64::INFINITY)], DataType::Bool);
    Expr::call(Op::Case, [is_nan, Expr::literal(replacement), number], DataType::Float)
}

fn build_float(number: f64) -> Expr {
    Expr::literal(Value::Float(number))
}

fn build_sum(mut terms: Vec<Term>) -> Option<Expr> {
    let first = match terms.iter().position(|(_, is_negated)| !is_negated) {
        Some(index) => terms.remove(index).0,
        None => Expr::literal(Value::Int(0)),
    };
    terms.into_iter().try_fold(first, |sum, (term, is_negated)| {
        sum.build_arithmetic(if is_negated { Arithmetic::Subtract } else { Arithmetic::Add }, term).ok()
    })
}

/// Returns the sum of `terms`, and of their magnitudes times `margin`.
fn build_float_sum(terms: Vec<Term>, margin: f64) -> Option<Expr> {
    let mut all_terms = Vec::new();
    for (term, is_negated) in terms {
        let term = term.cast_to(CastTarget::Float).ok()?;
        let magnitude = Expr::fold_call(Op::Abs, [term.clone()], DataType::Float).ok()?;
        let error = magnitude.build_arithmetic(Arithmetic::Multiply, build_float(margin)).ok()?;
        all_terms.extend([(term, is_negated), (error, false)]);
    }
    build_sum(all_terms)
}
