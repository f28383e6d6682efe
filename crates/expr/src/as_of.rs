//! The condition of an as-of join.

use std::cmp::Ordering;

use spilljoin_common::{Result, format_for_message};
use spilljoin_types::{DataType, Value};
use sqlparser::ast::{Expr as Sql, Spanned};

use crate::Scope;
use crate::binder::{Binder, to_comparison};
use crate::coercion::ORDER_REMEDY;
use crate::compare::Comparison;
use crate::decimal::{Arithmetic, Decimal};
use crate::error::{SqlError, SqlResult};
use crate::expr::{Expr, Op};
use crate::inequality::JoinColumns;
use crate::parser;
use crate::temporal::{NANOS_PER_DAY, NANOS_PER_SECOND, parse_duration};
use crate::type_family::TypeFamily;

/// An inequality between a value of the left row and a value of the right row.
///
/// Its arrays have an element for the right rows that satisfy the inequality, and one for those on the other side of the
/// left value.
#[derive(Clone, Debug)]
pub struct AsOf {
    /// The left table's value.
    pub left: Expr,
    /// The right table's value, of the same type.
    pub right: Expr,
    /// Whether the condition is `left <= right` or `left < right`.
    pub is_descending: bool,
    /// Whether equal values fail the condition.
    pub is_strict: bool,
    /// Predicates that are true if a pair is within the tolerance.
    pub tolerance_predicates: Option<[Expr; 2]>,
    /// The distances between the values of a pair, if the match may be in either direction.
    pub distances: Option<[Expr; 2]>,
}

impl AsOf {
    /// Parses a `condition` such as `at >= read_at`. Column indexes below `left_column_count` belong to the left table.
    pub fn parse(condition: &str, tolerance: Option<&str>, scope: &Scope, left_column_count: usize) -> Result<Self> {
        let result = parser::parse(condition).and_then(|sql| {
            Self::bind(&sql, tolerance, scope, left_column_count).map_err(|error| error.with_location(|| sql.span()))
        });
        result.map_err(|error| error.into_error(condition))
    }

    /// Returns this condition with the nearest row in either direction as its match.
    pub fn into_nearest(self) -> Result<Self> {
        let create_error = || SqlError::new("--asof-nearest needs a distance", "compare numbers, dates or times");
        let distances = self.map_directions(|operands| {
            let distance = build_distance(operands.clone())?.ok_or_else(create_error)?;
            if distance.data_type != DataType::Float {
                return Ok(distance);
            }
            // The difference of two equal infinities is NaN.
            let is_equal = Expr::call(Op::Compare(Comparison::Equal), operands, DataType::Bool);
            Ok(Expr::call(Op::Case, [is_equal, Expr::literal(Value::Float(0.0)), distance], DataType::Float))
        });
        Ok(Self { distances: Some(distances.map_err(|error| error.into_error(""))?), ..self })
    }

    /// Returns the result of `build`, given the greater and the lesser value, for each direction.
    fn map_directions(&self, build: impl Fn([Expr; 2]) -> SqlResult<Expr>) -> SqlResult<[Expr; 2]> {
        let [first, second] = if self.is_descending { [&self.right, &self.left] } else { [&self.left, &self.right] };
        Ok([build([first.clone(), second.clone()])?, build([second.clone(), first.clone()])?])
    }

    fn bind(mut sql: &Sql, tolerance: Option<&str>, scope: &Scope, left_column_count: usize) -> SqlResult<Self> {
        let create_shape_error = || {
            let cause =
                "--asof needs one of >=, >, <= and <, with the left table on one side and the right on the other";
            SqlError::new(cause, "write, for example, 'timestamp(left.at) >= right.at'")
        };
        while let Sql::Nested(inner) = sql {
            sql = inner;
        }
        let Sql::BinaryOp { left, op, right } = sql else { return Err(create_shape_error()) };
        let comparison =
            to_comparison(op).filter(|comparison| comparison.is_ordering()).ok_or_else(create_shape_error)?;
        let (binder, columns) = (Binder::new(scope), JoinColumns::new(left_column_count));
        let (first, second) = (binder.bind(left)?, binder.bind(right)?);
        let (left, comparison, right) = match columns.find_first_side(&first, &second) {
            Some(true) => (first, comparison, second),
            Some(false) => (second, comparison.swap_operands(), first),
            None => return Err(create_shape_error()),
        };
        let counts_days = [&left, &right].iter().any(|side| side.data_type == DataType::Date);
        let has_mixed = [&left, &right].iter().any(|side| side.data_type == DataType::Mixed);
        let operands = left.coerce_operands(right, true)?;
        let has_type = |data_type| operands.iter().any(|operand| operand.data_type == data_type);
        if has_type(DataType::Mixed) && !has_type(DataType::Null) {
            return Err(SqlError::new("--asof cannot order values of mixed types", ORDER_REMEDY));
        }
        let [left, right] = columns.convert_to_common_type(operands, has_mixed)?;
        let (is_descending, is_strict) = (comparison.accepts(Ordering::Less), !comparison.accepts(Ordering::Equal));
        let as_of = Self { left, right, is_descending, is_strict, tolerance_predicates: None, distances: None };
        let bind_predicates =
            |tolerance: &str| as_of.map_directions(|operands| bind_tolerance(operands, tolerance.trim(), counts_days));
        Ok(Self { tolerance_predicates: tolerance.map(bind_predicates).transpose()?, ..as_of })
    }
}

/// Returns `greater - lesser`, in seconds for times; `None` for a type without distances.
fn build_distance([greater, lesser]: [Expr; 2]) -> SqlResult<Option<Expr>> {
    Ok(Some(match (greater.get_family(), lesser.get_family()) {
        (TypeFamily::Null, _) | (_, TypeFamily::Null) => Expr::literal(Value::Null),
        (TypeFamily::Number, _) => greater.build_arithmetic(Arithmetic::Subtract, lesser)?,
        (TypeFamily::DateTime | TypeFamily::Time, _) => {
            Expr::call(Op::Elapsed(NANOS_PER_SECOND), [greater, lesser], DataType::Decimal { scale: 9 })
        }
        _ => return Ok(None),
    }))
}

/// Returns the predicate `greater - lesser <= tolerance`. If `counts_days`, a bare number is a number of days.
fn bind_tolerance(operands: [Expr; 2], tolerance: &str, counts_days: bool) -> SqlResult<Expr> {
    let create_error = |remedy| {
        SqlError::new(
            format!("--tolerance {} is not valid for this --asof condition", format_for_message(tolerance)),
            remedy,
        )
    };
    let (number, family) =
        (Decimal::parse(tolerance.as_bytes()).filter(|number| number.units >= 0), operands[0].get_family());
    let distance =
        build_distance(operands)?.ok_or_else(|| create_error("a tolerance needs numbers, dates or times"))?;
    let max_distance = match family {
        _ if distance.data_type == DataType::Null => return Ok(distance),
        TypeFamily::Number => number.ok_or_else(|| create_error("for numbers, give a number that is not negative"))?,
        _ => {
            let day = Decimal { units: (NANOS_PER_DAY / NANOS_PER_SECOND).into(), scale: 0 };
            let days = number.filter(|days| counts_days || days.units == 0);
            let duration =
                parse_duration(tolerance).filter(|nanos| *nanos >= 0).map(|units| Decimal { units, scale: 9 });
            let max_distance = duration.or_else(|| days?.apply(Arithmetic::Multiply, day));
            max_distance.ok_or_else(|| create_error("for times, give a duration such as 90s, 1h or 2d"))?.trim_zeros()
        }
    };
    distance.build_comparison(Comparison::LessOrEqual, Expr::literal(max_distance.to_value()))
}
