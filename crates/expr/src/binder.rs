//! The binder: resolves the names in a syntax tree, and builds a typed [`Expr`].

use std::cell::Cell;

use spilljoin_common::{Result, format_for_message};
use spilljoin_types::{DataType, Value};
use sqlparser::ast::{self, BinaryOperator, CastKind, Expr as Sql, Ident, Spanned, UnaryOperator};

use crate::Scope;
use crate::cast::{CastTarget, ZonePolicy};
use crate::compare::Comparison;
use crate::decimal::{Arithmetic, Decimal};
use crate::error::{SqlError, SqlResult, create_unsupported_error};
use crate::expr::{Expr, Op};
use crate::functions::{self, get_cast_target};
use crate::like::LikeOptions;
use crate::parser;
use crate::temporal::parse_duration;
use crate::type_family::TypeFamily;

/// The maximum number of copied nodes. `BETWEEN`, `IN` and `CASE x` copy an operand, so nesting them grows
/// exponentially.
const MAX_COPIED_NODE_COUNT: usize = 100_000;

impl Expr {
    /// Parses a predicate: an expression that is true, false or null.
    pub fn parse_predicate(text: &str, scope: &Scope) -> Result<Self> {
        let bind = || {
            let predicate = Binder::new(scope).bind_predicate(&parser::parse(text)?)?;
            if predicate.list_columns().is_empty() {
                check_constant_predicate(text, scope)?;
            }
            Ok(predicate)
        };
        bind().map_err(|error: SqlError| error.into_error(text))
    }

    /// Parses those conjuncts of the predicate `text` that are valid in `scope`, and ignores the others.
    pub fn parse_bindable_conjuncts(text: &str, scope: &Scope) -> Vec<Self> {
        let (mut pending, mut conjuncts) = (Vec::from_iter(parser::parse(text).ok()), Vec::new());
        while let Some(sql) = pending.pop() {
            match sql {
                Sql::BinaryOp { left, op: BinaryOperator::And, right } => pending.extend([*left, *right]),
                // The parser returns the later operands of a chain as a tuple.
                Sql::Tuple(others) => pending.extend(others),
                Sql::Nested(inner) => pending.push(*inner),
                sql => conjuncts.extend(Binder::new(scope).bind_predicate(&sql).ok()),
            }
        }
        conjuncts
    }
}

/// Rejects a `predicate` without columns if one of its numbers is also a column name. One that repeats a single number,
/// such as `1 = 1`, is accepted.
fn check_constant_predicate(predicate: &str, scope: &Scope) -> SqlResult<()> {
    let numbers: Vec<_> =
        predicate.split(|character: char| !character.is_ascii_digit()).filter(|word| !word.is_empty()).collect();
    let is_name = |number: &&&str| scope.find(None, number).map_or(true, |found| found.is_some());
    match numbers.iter().find(is_name).filter(|_| numbers.iter().any(|number| *number != numbers[0])) {
        Some(name) => Err(SqlError::new(
            format!("this predicate reads no column: {name} is a number here"),
            format!("write the column's name in double quotes, as \"{name}\""),
        )),
        None => Ok(()),
    }
}

pub(crate) struct Binder<'a> {
    scope: &'a Scope,
    copied_node_count: Cell<usize>,
}

impl<'a> Binder<'a> {
    pub fn new(scope: &'a Scope) -> Self {
        Self { scope, copied_node_count: Cell::new(0) }
    }

    // Grows the stack on demand: in a debug build, the deepest expression would overflow a thread's stack.
    #[recursive::recursive]
    pub fn bind(&self, sql: &Sql) -> SqlResult<Expr> {
        match sql {
            Sql::BinaryOp { left, op, right } => self.bind_binary(left, op, right),
            _ => self.bind_non_binary(sql),
        }
        .map_err(|error| error.with_location(|| sql.span()))
    }

    fn bind_predicate(&self, sql: &Sql) -> SqlResult<Expr> {
        self.bind(sql)?.into_predicate().map_err(|error| error.with_location(|| sql.span()))
    }

    fn bind_all<'s>(&self, list: impl IntoIterator<Item = &'s Sql>) -> SqlResult<Vec<Expr>> {
        list.into_iter().map(|sql| self.bind(sql)).collect()
    }

    /// Clones `expr`, counting its nodes against [`MAX_COPIED_NODE_COUNT`].
    fn copy_operand(&self, expr: &Expr) -> SqlResult<Expr> {
        expr.visit(&mut |_| self.copied_node_count.update(|count| count + 1));
        if self.copied_node_count.get() > MAX_COPIED_NODE_COUNT {
            return Err(SqlError::new("the expression is too complex", "nest BETWEEN, IN and CASE less deeply"));
        }
        Ok(expr.clone())
    }

    #[inline(never)]
    fn bind_non_binary(&self, sql: &Sql) -> SqlResult<Expr> {
        let negated = matches!(
            sql,
            Sql::IsNotNull(_) | Sql::IsNotUnknown(_) | Sql::IsNotTrue(_) | Sql::IsNotFalse(_) | Sql::IsDistinctFrom(..)
        );
        let build_is = |op, operands: Vec<Expr>| Ok(Expr::call(op, operands, DataType::Bool).negate_if(negated));
        let bool_literal = |boolean| Expr::literal(Value::Bool(boolean));
        match sql {
            Sql::Nested(inner) => self.bind(inner),
            Sql::Identifier(name) => self.bind_column(std::slice::from_ref(name)),
            Sql::CompoundIdentifier(parts) => self.bind_column(parts),
            Sql::Value(value) => bind_literal(&value.value),
            Sql::TypedString(typed) => {
                bind_literal(&typed.value.value)?.cast_to(match get_cast_target(&typed.data_type)? {
                    CastTarget::Timestamp(ZonePolicy::Cast(false), _) => CastTarget::Timestamp(ZonePolicy::Any, None),
                    target => target,
                })
            }
            Sql::UnaryOp { op: UnaryOperator::Not, expr } => Ok(self.bind_predicate(expr)?.negate_if(true)),
            Sql::UnaryOp { op: sign @ (UnaryOperator::Minus | UnaryOperator::Plus), expr } => {
                let operation = if *sign == UnaryOperator::Minus { Arithmetic::Subtract } else { Arithmetic::Add };
                Expr::literal(Value::Int(0)).build_arithmetic(operation, self.bind(expr)?)
            }
            Sql::IsNull(operand) | Sql::IsNotNull(operand) => build_is(Op::IsNull, vec![self.bind(operand)?]),
            Sql::IsUnknown(predicate) | Sql::IsNotUnknown(predicate) => {
                build_is(Op::IsNull, vec![self.bind_predicate(predicate)?])
            }
            Sql::IsTrue(predicate) | Sql::IsNotTrue(predicate) => {
                build_is(Op::NotDistinct, vec![self.bind_predicate(predicate)?, bool_literal(true)])
            }
            Sql::IsFalse(predicate) | Sql::IsNotFalse(predicate) => {
                build_is(Op::NotDistinct, vec![self.bind_predicate(predicate)?, bool_literal(false)])
            }
            Sql::IsDistinctFrom(left, right) | Sql::IsNotDistinctFrom(left, right) => {
                build_is(Op::NotDistinct, self.bind(left)?.coerce_operands(self.bind(right)?, false)?.into())
            }
            Sql::In { expr, target: ast::InTarget::List(items), negated, .. } => Ok(self
                .bind(expr)?
                .build_in_list(self.bind_all(items)?, &|expr| self.copy_operand(expr))?
                .negate_if(*negated)),
            Sql::Between { expr, negated, low, high } => Ok(self.bind_between(expr, low, high)?.negate_if(*negated)),
            Sql::Like { negated, any: false, expr, pattern, escape_char }
            | Sql::ILike { negated, any: false, expr, pattern, escape_char } => {
                let escape = escape_char.as_deref().map(|escape| functions::get_escape_character(&self.bind(escape)?));
                let options =
                    LikeOptions { ignore_case: matches!(sql, Sql::ILike { .. }), escape: escape.transpose()? };
                Ok(functions::bind_like(self.bind(expr)?, self.bind(pattern)?, options).negate_if(*negated))
            }
            Sql::Cast { kind: CastKind::Cast | CastKind::DoubleColon, expr, data_type, format: None } => {
                self.bind(expr)?.cast_to(get_cast_target(data_type)?)
            }
            Sql::Case { operand, conditions, else_result, .. } => {
                self.bind_case(operand.as_deref(), conditions, else_result.as_deref())
            }
            _ => {
                let (name, operands) = get_call_parts(sql).ok_or_else(|| create_unsupported_error(sql))?;
                self.bind_function(&name, self.bind_all(operands)?)
            }
        }
    }

    fn bind_function(&self, name: &str, operands: Vec<Expr>) -> SqlResult<Expr> {
        functions::bind_function(name, operands, &self.scope.memory, &|expr| self.copy_operand(expr))
    }

    fn bind_column(&self, parts: &[Ident]) -> SqlResult<Expr> {
        let qualifier = if parts.len() == 2 { self.scope.find_qualifier(&parts[0].value) } else { None };
        let name = join_name_parts(&parts[usize::from(qualifier.is_some())..]);
        let entry = self.scope.find(qualifier, &name)?.filter(|_| parts.len() == 1 || qualifier.is_some());
        entry.map(|entry| entry.expr.clone()).ok_or_else(|| self.scope.create_unknown_name_error(qualifier, &name))
    }

    fn bind_binary(&self, left: &Sql, op: &BinaryOperator, right: &Sql) -> SqlResult<Expr> {
        match (op, left, right) {
            (BinaryOperator::And | BinaryOperator::Or, _, Sql::Tuple(others)) => {
                self.bind_logical_list(left, op, others)
            }
            (BinaryOperator::Plus | BinaryOperator::Minus, date_time, Sql::Interval(interval))
            | (BinaryOperator::Plus, Sql::Interval(interval), date_time) => {
                bind_interval_addition(self.bind(date_time)?, interval, *op == BinaryOperator::Minus)
            }
            _ => self.bind_all([left, right]).and_then(|operands| bind_operator(op, operands, self)),
        }
    }

    /// Binds a list of predicates joined by `op`, which is `AND` or `OR`.
    fn bind_logical_list(&self, first: &Sql, op: &BinaryOperator, others: &[Sql]) -> SqlResult<Expr> {
        let predicates = std::iter::once(first)
            .chain(others)
            .map(|predicate| self.bind_predicate(predicate))
            .collect::<SqlResult<Vec<_>>>()?;
        Ok(Expr::call(if *op == BinaryOperator::And { Op::And } else { Op::Or }, predicates, DataType::Bool))
    }

    fn bind_between(&self, operand: &Sql, low: &Sql, high: &Sql) -> SqlResult<Expr> {
        let operand = self.bind(operand)?;
        let lower_check = self.copy_operand(&operand)?.build_comparison(Comparison::GreaterOrEqual, self.bind(low)?)?;
        Ok(Expr::call(
            Op::And,
            [lower_check, operand.build_comparison(Comparison::LessOrEqual, self.bind(high)?)?],
            DataType::Bool,
        ))
    }

    fn bind_case(&self, operand: Option<&Sql>, branches: &[ast::CaseWhen], otherwise: Option<&Sql>) -> SqlResult<Expr> {
        let operand = operand.map(|operand| self.bind(operand)).transpose()?;
        let conditions = branches.iter().map(|branch| match &operand {
            Some(operand) => {
                self.copy_operand(operand)?.build_comparison(Comparison::Equal, self.bind(&branch.condition)?)
            }
            None => self.bind_predicate(&branch.condition),
        });
        let conditions = conditions.collect::<SqlResult<_>>()?;
        let mut results = self.bind_all(branches.iter().map(|branch| &branch.result))?;
        results.push(otherwise.map_or(Ok(Expr::literal(Value::Null)), |otherwise| self.bind(otherwise))?);
        functions::build_case(conditions, results)
    }
}

pub(crate) fn to_comparison(op: &BinaryOperator) -> Option<Comparison> {
    Some(match op {
        BinaryOperator::Eq => Comparison::Equal,
        BinaryOperator::NotEq => Comparison::NotEqual,
        BinaryOperator::Lt => Comparison::Less,
        BinaryOperator::LtEq => Comparison::LessOrEqual,
        BinaryOperator::Gt => Comparison::Greater,
        BinaryOperator::GtEq => Comparison::GreaterOrEqual,
        _ => return None,
    })
}

#[inline(never)]
fn bind_operator(op: &BinaryOperator, operands: Vec<Expr>, binder: &Binder<'_>) -> SqlResult<Expr> {
    if *op == BinaryOperator::StringConcat {
        return binder.bind_function("||", operands);
    }
    let [left, right] = operands.try_into().map_err(|_| create_unsupported_error(op))?;
    let operation = match op {
        BinaryOperator::Plus => Arithmetic::Add,
        BinaryOperator::Minus => Arithmetic::Subtract,
        BinaryOperator::Multiply => Arithmetic::Multiply,
        BinaryOperator::Divide => Arithmetic::Divide,
        BinaryOperator::Modulo => Arithmetic::Remainder,
        _ => return left.build_comparison(to_comparison(op).ok_or_else(|| create_unsupported_error(op))?, right),
    };
    left.build_arithmetic(operation, right)
}

fn bind_interval_addition(date_time: Expr, interval: &ast::Interval, is_subtraction: bool) -> SqlResult<Expr> {
    let unit = interval.leading_field.as_ref().map(ToString::to_string).unwrap_or_default();
    let text = format!("{} {unit}", interval.value.to_string().trim_matches('\'')).to_lowercase();
    let nanos = parse_duration(&text).filter(|_| interval.last_field.is_none()).ok_or_else(|| {
        SqlError::new(
            format!("{} is no fixed length of time", format_for_message(interval.to_string())),
            "write it as '90s' or '2d'",
        )
    })?;
    let target =
        (date_time.get_family() != TypeFamily::DateTime).then_some(CastTarget::Timestamp(ZonePolicy::Any, None));
    let date_time = date_time.cast_to(target)?;
    let data_type = if date_time.data_type == DataType::Date {
        DataType::Timestamp { zoned: false }
    } else {
        date_time.data_type()
    };
    let native_type = date_time.get_nanosecond_type();
    Ok(Expr::fold_call(Op::AddNanos(if is_subtraction { -nanos } else { nanos }), [date_time], data_type)?
        .with_native_type(native_type))
}

fn bind_literal(value: &ast::Value) -> SqlResult<Expr> {
    let text = |text: &str| Expr::literal(Value::Text(text.as_bytes().to_vec().into()));
    match value {
        ast::Value::Null => Ok(Expr::literal(Value::Null)),
        ast::Value::Boolean(boolean) => Ok(Expr::literal(Value::Bool(*boolean))),
        ast::Value::SingleQuotedString(quoted) => Ok(text(quoted)),
        ast::Value::Number(digits, false) => match Decimal::parse(digits.as_bytes()) {
            Some(number) => Ok(Expr::literal(number.to_value())),
            None => {
                text(digits).cast_to(if digits.contains(['e', 'E']) { CastTarget::Float } else { CastTarget::Number })
            }
        },
        _ => Err(create_unsupported_error(value)),
    }
}

/// Returns the function name and operands of `sql`, for every SQL call syntax.
fn get_call_parts(sql: &Sql) -> Option<(String, Vec<&Sql>)> {
    Some(match sql {
        Sql::Substring { expr, substring_from: Some(from), substring_for, .. } => {
            ("substr".into(), [&**expr, from].into_iter().chain(substring_for.as_deref()).collect())
        }
        Sql::Trim { trim_where, trim_what, expr, trim_characters } => {
            let name = match trim_where {
                Some(ast::TrimWhereField::Leading) => "ltrim",
                Some(ast::TrimWhereField::Trailing) => "rtrim",
                _ => "trim",
            };
            let characters = trim_what.as_deref().into_iter().chain(trim_characters.iter().flatten());
            (name.into(), std::iter::once(&**expr).chain(characters).collect())
        }
        Sql::Extract { field: ast::DateTimeField::Year, expr, .. } => ("year".into(), vec![expr]),
        Sql::Function(ast::Function {
            name,
            args: ast::FunctionArguments::List(list),
            over: None,
            filter: None,
            ..
        }) if list.duplicate_treatment.is_none() && list.clauses.is_empty() => {
            let operands = list.args.iter().map(|argument| match argument {
                ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(operand)) => Some(operand),
                _ => None,
            });
            (name.to_string().to_lowercase(), operands.collect::<Option<_>>()?)
        }
        _ => return None,
    })
}

/// Appends the names of the columns that `sql` references.
pub(crate) fn collect_names(sql: &Sql, names: &mut Vec<String>) {
    let operands: Vec<&Sql> = match sql {
        Sql::Identifier(name) => return names.push(name.value.clone()),
        Sql::CompoundIdentifier(parts) => {
            let is_side = ["left", "right"].iter().any(|side| side.eq_ignore_ascii_case(&parts[0].value));
            return names.push(join_name_parts(&parts[usize::from(is_side)..]));
        }
        Sql::Nested(expr) | Sql::UnaryOp { expr, .. } | Sql::Cast { expr, .. } => vec![expr],
        Sql::IsNull(expr) | Sql::IsNotNull(expr) | Sql::IsUnknown(expr) | Sql::IsNotUnknown(expr) => vec![expr],
        Sql::IsTrue(expr) | Sql::IsNotTrue(expr) | Sql::IsFalse(expr) | Sql::IsNotFalse(expr) => vec![expr],
        Sql::BinaryOp { left, right, .. } | Sql::IsDistinctFrom(left, right) | Sql::IsNotDistinctFrom(left, right) => {
            vec![left, right]
        }
        Sql::Like { expr, pattern, .. } | Sql::ILike { expr, pattern, .. } => vec![expr, pattern],
        Sql::Between { expr, low, high, .. } => vec![expr, low, high],
        Sql::In { expr, target: ast::InTarget::List(items), .. } => std::iter::once(&**expr).chain(items).collect(),
        Sql::Tuple(items) => items.iter().collect(),
        Sql::Case { operand, conditions, else_result, .. } => {
            let branches = conditions.iter().flat_map(|branch| [&branch.condition, &branch.result]);
            operand.as_deref().into_iter().chain(branches).chain(else_result.as_deref()).collect()
        }
        _ => get_call_parts(sql).map(|(_, operands)| operands).unwrap_or_default(),
    };
    operands.into_iter().for_each(|operand| collect_names(operand, names));
}

fn join_name_parts(parts: &[Ident]) -> String {
    parts.iter().map(|part| part.value.as_str()).collect::<Vec<_>>().join(".")
}
