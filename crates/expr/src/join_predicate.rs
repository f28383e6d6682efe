//! Finds the equalities and the range in the predicate of a join.

use spilljoin_types::{DataType, Value};

use crate::Bound;
use crate::compare::Comparison;
use crate::expr::{Expr, Node, Op};
use crate::inequality::{Inequality, JoinColumns};

/// A predicate in the form `left.start <= right.end AND right.start <= left.end`. A point, a band and an overlap all
/// have it. The bounds are indexed by side, and refer to the columns of the join.
#[derive(Clone, Debug)]
pub struct RangePredicate {
    /// The start of each side's interval.
    pub starts: [Bound; 2],
    /// The end of each side's interval.
    pub ends: [Bound; 2],
    /// The conjuncts that it came from.
    pub source: Expr,
    /// The shape, for a plan's description.
    pub shape: &'static str,
}

impl RangePredicate {
    /// Returns all four bounds.
    pub fn bounds(&self) -> impl Iterator<Item = &Bound> {
        self.starts.iter().chain(&self.ends)
    }

    /// Returns whether some data could make a bound fail.
    pub fn can_fail(&self) -> bool {
        self.bounds().any(|bound| bound.value.can_fail())
    }
}

/// The conjuncts of the predicate of a join, from which keys and a range can be taken.
pub struct JoinPredicate {
    conjuncts: Vec<Expr>,
    columns: JoinColumns,
}

impl JoinPredicate {
    /// Splits `predicates`, whose columns below `left_column_count` are the left table's.
    pub fn new(predicates: impl IntoIterator<Item = Expr>, left_column_count: usize) -> Self {
        let mut conjuncts = Vec::new();
        predicates.into_iter().for_each(|predicate| collect_conjuncts(predicate, false, &mut conjuncts));
        Self { conjuncts, columns: JoinColumns::new(left_column_count) }
    }

    /// Returns the conjuncts that have not been taken.
    pub fn into_residual(self) -> Option<Expr> {
        Expr::from_conjuncts(self.conjuncts)
    }

    /// Removes each equality between the tables whose left and right operands `accept` returns true for.
    pub fn take_equalities(&mut self, mut accept: impl FnMut([Expr; 2]) -> bool) {
        let is_taken = Vec::from_iter(self.conjuncts.iter().map(|conjunct| {
            let Node::Call(Op::Compare(Comparison::Equal), operands) = &conjunct.node else { return false };
            self.columns.find_first_side(&operands[0], &operands[1]).is_some_and(|is_left| {
                accept([!is_left, is_left].map(|index| self.add_guards(operands[usize::from(index)].clone())))
            })
        }));
        let mut is_taken = is_taken.into_iter();
        self.conjuncts.retain(|_| is_taken.next() == Some(false));
    }

    /// Removes a range: one inequality in each direction or, if it `accepts_half_range`, in only one.
    pub fn take_range(&mut self, accepts_half_range: bool) -> Option<RangePredicate> {
        let list_inequalities = |(index, conjunct)| {
            self.columns.list_inequalities(conjunct).into_iter().flatten().map(move |inequality| (index, inequality))
        };
        let candidates = Vec::from_iter(self.conjuncts.iter().enumerate().flat_map(list_inequalities));
        let chosen = choose_inequalities(&candidates);
        let chosen_count = chosen.iter().flatten().count();
        if chosen_count < if accepts_half_range { 1 } else { 2 } {
            return None;
        }
        let create_bounds = |choice: Option<usize>| match choice.map(|position| candidates[position].1.clone()) {
            Some(Inequality { lesser, greater, is_strict, .. }) => (
                Bound { is_successor: is_strict, ..Bound::new(self.add_guards(lesser)) },
                Bound::new(self.add_guards(greater)),
            ),
            None => [(); 2].map(|()| Bound::new(Expr::literal(Value::Bool(true)))).into(),
        };
        let [(left_start, right_end), (right_start, left_end)] = chosen.map(create_bounds);
        let (starts, ends) = ([left_start, right_start], [left_end, right_end]);

        let is_used = |index: usize| chosen.iter().flatten().any(|position| candidates[*position].0 == index);
        let used = self.conjuncts.iter().enumerate().filter(|(index, _)| is_used(*index));
        let source = Expr::from_conjuncts(used.map(|(_, conjunct)| conjunct.clone()).collect())?;
        let is_needed = |index: usize| {
            let mut own = candidates.iter().enumerate().filter(|(_, candidate)| candidate.0 == index);
            !is_used(index) || own.any(|(position, (_, found))| !found.is_exact || !chosen.contains(&Some(position)))
        };
        let mut indexes = 0..;
        self.conjuncts.retain(|_| indexes.next().is_some_and(is_needed));
        let shape = if chosen_count == 1 { "inequality" } else { describe_shape(&starts, &ends) };
        Some(RangePredicate { starts, ends, source, shape })
    }

    /// Makes `value`, which is evaluated for every row of its table, null where a conjunct on that table alone is not
    /// true. Those rows are then in no pair, and may be the ones for which it would fail.
    fn add_guards(&self, value: Expr) -> Expr {
        let sides = self.columns.list_read_sides(&value);
        let guards = self.conjuncts.iter().filter(|conjunct| self.columns.list_read_sides(conjunct) == sides);
        let Some(guard) = Expr::from_conjuncts(guards.cloned().collect()) else {
            return value;
        };
        let (data_type, native_type) = (value.data_type(), value.native_type.clone());
        Expr::call(Op::Case, [guard, value, Expr::literal(Value::Null)], data_type).with_native_type(native_type)
    }
}

/// Appends the conjuncts of `predicate`, or of its negation, with `NOT` moved into comparisons.
fn collect_conjuncts(predicate: Expr, is_negated: bool, conjuncts: &mut Vec<Expr>) {
    match (predicate.node, is_negated) {
        (Node::Call(Op::Not, mut operands), _) => collect_conjuncts(operands.remove(0), !is_negated, conjuncts),
        (Node::Call(Op::And, operands), false) | (Node::Call(Op::Or, operands), true) => {
            operands.into_iter().for_each(|operand| collect_conjuncts(operand, is_negated, conjuncts));
        }
        (Node::Call(Op::Compare(comparison), operands), true) => {
            conjuncts.push(Expr::call(Op::Compare(comparison.negate()), operands, DataType::Bool));
        }
        (node, _) => conjuncts.push(Expr { node, ..predicate }.negate_if(is_negated)),
    }
}

/// Returns the positions of an inequality whose lesser operand is on the left, and of one whose lesser is on the right.
/// It prefers two that share columns, since those bound one dimension from both ends.
fn choose_inequalities(candidates: &[(usize, Inequality)]) -> [Option<usize>; 2] {
    let list_positions = |is_left_lesser: bool| {
        (0..candidates.len()).filter(move |position| candidates[*position].1.is_left_lesser == is_left_lesser)
    };
    let columns =
        Vec::from_iter(candidates.iter().map(|(_, found)| [&found.lesser, &found.greater].map(Expr::list_columns)));
    let pairs = list_positions(true).flat_map(|first| list_positions(false).map(move |second| [first, second]));
    let best_pair = pairs.min_by_key(|&[first, second]| {
        let is_related = columns[first][0] == columns[second][1] || columns[first][1] == columns[second][0];
        (!is_related, first.abs_diff(second))
    });
    best_pair.map_or_else(|| [true, false].map(|side| list_positions(side).next()), |pair| pair.map(Some))
}

fn describe_shape(starts: &[Bound; 2], ends: &[Bound; 2]) -> &'static str {
    let has_one_source = |side: usize| starts[side].value.list_columns() == ends[side].value.list_columns();
    match [0, 1].map(has_one_source) {
        [true, true] => "band",
        [false, false] => "overlap",
        _ => "point in interval",
    }
}
