//! The table of SQL functions, and the binding of function calls, `CAST`, `CASE` and `LIKE`.

use std::sync::Arc;

use spilljoin_common::format_for_message;
use spilljoin_types::{Column, DataType, Value, find_similar_name};
use sqlparser::ast::{DataType as SqlType, ExactNumberInfo, TimezoneInfo};

use crate::cast::{CastTarget, ZonePolicy};
use crate::compare::Comparison;
use crate::decimal::MAX_DIGITS;
use crate::error::{SqlError, SqlResult, create_unsupported_error};
use crate::expr::{Expr, Op};
use crate::like::{Like, LikeOptions};
use crate::memory::ExpressionMemory;
use crate::regex::Regex;
use crate::strings::TextFunction;
use crate::temporal::is_date_format;
use crate::type_check::{check_duration_units, create_type_error, unify_native_types};
use crate::type_family::{TypeFamily, get_common_type, get_family};

/// Each function's name, minimum and maximum operand count, and parameter list for messages.
const FUNCTIONS: [(&str, usize, usize, &str); 19] = [
    ("number", 1, 1, "x"),
    ("text", 1, 1, "x"),
    ("date", 1, 2, "x[, format]"),
    ("timestamp", 1, 2, "x[, format]"),
    ("time", 1, 1, "x"),
    ("inet", 1, 1, "x"),
    ("lower", 1, 1, "x"),
    ("upper", 1, 1, "x"),
    ("trim", 1, 2, "x[, characters]"),
    ("ltrim", 1, 2, "x[, characters]"),
    ("rtrim", 1, 2, "x[, characters]"),
    ("substr", 2, 3, "x, start[, count]"),
    ("length", 1, 1, "x"),
    ("replace", 3, 3, "x, from, to"),
    ("coalesce", 1, usize::MAX, "x, y, …"),
    ("nullif", 2, 2, "x, y"),
    ("abs", 1, 1, "x"),
    ("year", 1, 1, "x"),
    ("regexp_like", 2, 3, "x, pattern[, flags]"),
];

/// Type-checks a call of the function `name`. `copy` clones an operand within the binder's limit on copied nodes.
pub(crate) fn bind_function(
    name: &str,
    mut operands: Vec<Expr>,
    memory: &ExpressionMemory,
    copy: &dyn Fn(&Expr) -> SqlResult<Expr>,
) -> SqlResult<Expr> {
    if let Some((_, min_count, max_count, usage)) = FUNCTIONS.iter().find(|function| function.0 == name)
        && !(*min_count..=*max_count).contains(&operands.len())
    {
        let cause = format!("{name} cannot take {} operands", operands.len());
        return Err(SqlError::new(cause, format!("write {name}({usage})")));
    }
    let bind_text_function = |function, operands: Vec<Expr>| {
        let data_type = if function == TextFunction::Length { DataType::Int } else { DataType::Text };
        Ok(Expr::call(Op::Text(function), operands.into_iter().map(Expr::into_text).collect::<Vec<_>>(), data_type))
    };
    match name {
        "number" if operands[0].get_family() == TypeFamily::Number => Ok(operands.remove(0)),
        "number" => operands.remove(0).cast_to(CastTarget::Number),
        "text" => operands.remove(0).cast_to(CastTarget::Text),
        "time" => operands.remove(0).cast_to(CastTarget::Time),
        "inet" => operands.remove(0).cast_to(CastTarget::Inet),
        "date" | "timestamp" => bind_date_or_timestamp(name == "date", operands.remove(0), operands.first()),
        "||" => bind_text_function(TextFunction::Concat, operands),
        "lower" => bind_text_function(TextFunction::Lower, operands),
        "upper" => bind_text_function(TextFunction::Upper, operands),
        "length" => bind_text_function(TextFunction::Length, operands),
        "replace" => bind_text_function(TextFunction::Replace, operands),
        "trim" | "ltrim" | "rtrim" => {
            bind_text_function(TextFunction::Trim { start: name != "rtrim", end: name != "ltrim" }, operands)
        }
        "substr" => {
            let mut arguments = vec![operands.remove(0).into_text()];
            for position in operands {
                arguments.push(if position.data_type == DataType::Int {
                    position
                } else {
                    position.cast_to(CastTarget::Int { bits: 64 })?
                });
            }
            Ok(Expr::call(Op::Text(TextFunction::Substr), arguments, DataType::Text))
        }
        "coalesce" => {
            let (operands, result) = unify_results(operands)?;
            Ok(Expr::call(Op::Coalesce, operands, result.data_type).with_native_type(result.native_type))
        }
        "nullif"
            if operands[0].data_type == DataType::DelimitedText && operands[1].as_string_literal() == Some(b"") =>
        {
            Ok(operands.remove(0))
        }
        "nullif" => {
            let is_equal = copy(&operands[0])?.build_comparison(Comparison::Equal, operands.remove(1))?;
            build_case(vec![is_equal], vec![Expr::literal(Value::Null), operands.remove(0)])
        }
        "abs" => {
            let number = coerce_operand(operands.remove(0), CastTarget::Number)?;
            let data_type =
                if number.data_type == DataType::Int { DataType::Decimal { scale: 0 } } else { number.data_type() };
            Expr::fold_call(Op::Abs, [number], data_type)
        }
        "year" => {
            Expr::fold_call(Op::Year, [coerce_operand(operands.remove(0), CastTarget::Date(None))?], DataType::Int)
        }
        "regexp_like" => bind_regexp_like(operands.remove(0), &operands[0], operands.get(1), memory),
        _ => {
            let names = FUNCTIONS.map(|function| function.0);
            let remedy = match find_similar_name(names.into_iter(), name) {
                Some(similar_name) => format!("did you mean {similar_name}?"),
                None => format!("the functions are {}", names.join(", ")),
            };
            Err(SqlError::new(format!("no function named {}", format_for_message(name)), remedy))
        }
    }
}

/// Casts `operand` to `target`, the only type that the function accepts, unless it is already in that type family.
fn coerce_operand(operand: Expr, target: CastTarget) -> SqlResult<Expr> {
    let has_type = operand.data_type == DataType::Null || operand.get_family() == get_family(&target.data_type());
    operand.cast_to((!has_type).then_some(target))
}

fn get_string_literal(operand: &Expr, role: &str) -> SqlResult<String> {
    let text = operand.as_string_literal().map(|text| String::from_utf8_lossy(text).into_owned());
    text.ok_or_else(|| {
        SqlError::new(format!("{} cannot be {role}", operand.format_briefly()), "write it in 'single quotes'")
    })
}

pub(crate) fn get_escape_character(operand: &Expr) -> SqlResult<char> {
    let escape = get_string_literal(operand, "an escape")?.parse();
    escape.map_err(|_| SqlError::new("an escape is one character", "write, for example, ESCAPE '!'"))
}

fn bind_date_or_timestamp(is_date: bool, operand: Expr, format: Option<&Expr>) -> SqlResult<Expr> {
    let format = format.map(|format| get_string_literal(format, "a format")).transpose()?;
    if let Some(format) = format.as_ref().filter(|format| !is_date_format(format)) {
        let cause = format!("'{}' is not the format of a whole date", format_for_message(format));
        return Err(SqlError::new(cause, "use %Y, %m, %d, %H, %M and %S, as in '%m/%d/%Y %H:%M'"));
    }
    let zone = match (&operand.data_type, &format) {
        (DataType::Timestamp { .. }, _) if !is_date => return Ok(operand),
        (DataType::Date, _) => ZonePolicy::Only(false),
        (_, None) => ZonePolicy::Any,
        (_, Some(format)) => ZonePolicy::Only(["%z", "%:z", "%::z", "%s"].iter().any(|field| format.contains(field))),
    };
    let format = format.map(Arc::from);
    operand.cast_to(if is_date { CastTarget::Date(format) } else { CastTarget::Timestamp(zone, format) })
}

fn bind_regexp_like(text: Expr, pattern: &Expr, flags: Option<&Expr>, memory: &ExpressionMemory) -> SqlResult<Expr> {
    let flags = flags.map(|flags| get_string_literal(flags, "flags")).transpose()?.filter(|flags| !flags.is_empty());
    let pattern =
        flags.map(|flags| format!("(?{flags})")).unwrap_or_default() + &get_string_literal(pattern, "a pattern")?;
    Ok(Expr::call(Op::Regex(Arc::new(Regex::compile(pattern, memory)?)), [text.into_text()], DataType::Bool))
}

pub(crate) fn bind_like(text: Expr, pattern: Expr, options: LikeOptions) -> Expr {
    match pattern.as_string_literal() {
        Some(constant_pattern) => {
            let like = Like::new(String::from_utf8_lossy(constant_pattern).into_owned(), options);
            Expr::call(Op::Like(Arc::new(like)), [text.into_text()], DataType::Bool)
        }
        None => Expr::call(Op::LikeComputed(options), [text, pattern].map(Expr::into_text), DataType::Bool),
    }
}

/// Builds a `CASE`. The last of `results` has no condition and is the `ELSE` result.
pub(crate) fn build_case(conditions: Vec<Expr>, results: Vec<Expr>) -> SqlResult<Expr> {
    let (results, result_type) = unify_results(results)?;
    let mut conditions = conditions.into_iter();
    let operands: Vec<Expr> =
        results.into_iter().flat_map(|result| conditions.next().into_iter().chain([result])).collect();
    Ok(Expr::call(Op::Case, operands, result_type.data_type).with_native_type(result_type.native_type))
}

/// Returns the alternative `results` converted to their common type, and an unnamed column of that type.
fn unify_results(results: Vec<Expr>) -> SqlResult<(Vec<Expr>, Column)> {
    let mut data_type = DataType::Null;
    let first_duration = results.iter().find(|result| result.get_duration_units_per_second().is_some());
    for result in &results {
        first_duration.map_or(Ok(()), |first| check_duration_units(first, result))?;
        let is_zoned = [&data_type, &result.data_type].contains(&&DataType::Timestamp { zoned: true });
        data_type = match (get_common_type(&data_type, &result.data_type), get_family(&data_type), result.get_family())
        {
            (Some(common), ..) => common,
            (_, TypeFamily::Number, TypeFamily::Number) => DataType::Float,
            (_, TypeFamily::DateTime, TypeFamily::DateTime) => DataType::Timestamp { zoned: is_zoned },
            _ => {
                return Err(create_type_error(
                    results.iter().find(|first| first.data_type != DataType::Null).unwrap_or(result),
                    result,
                ));
            }
        };
    }
    let native_type = unify_native_types(&results, &data_type);
    let converted = results.into_iter().map(|result| match data_type {
        _ if result.data_type == data_type || result.data_type == DataType::Null => Ok(result),
        DataType::Text => Ok(result.into_text()),
        DataType::Float => result.cast_to(CastTarget::Float),
        DataType::Timestamp { zoned } => result.cast_to(CastTarget::timestamp(zoned)),
        _ => Ok(result),
    });
    Ok((converted.collect::<SqlResult<_>>()?, Column { name: String::new(), data_type, native_type }))
}

pub(crate) fn get_cast_target(data_type: &SqlType) -> SqlResult<CastTarget> {
    use SqlType as Type;
    Ok(match data_type {
        Type::Text | Type::String(None) | Type::Varchar(_) | Type::CharacterVarying(_) | Type::Char(None) => {
            CastTarget::Text
        }
        Type::Bool | Type::Boolean => CastTarget::Bool,
        Type::TinyInt(_) => CastTarget::Int { bits: 8 },
        Type::SmallInt(_) => CastTarget::Int { bits: 16 },
        Type::Int(_) | Type::Integer(_) => CastTarget::Int { bits: 32 },
        Type::BigInt(_) | Type::Int64 => CastTarget::Int { bits: 64 },
        Type::Real | Type::Float(ExactNumberInfo::None | ExactNumberInfo::Precision(..=24)) => {
            CastTarget::Float32 { widens_on_overflow: false }
        }
        Type::Float(_) | Type::Double(_) | Type::DoublePrecision | Type::Float64 => CastTarget::Float,
        Type::Decimal(size) | Type::Numeric(size) | Type::Dec(size) => {
            let (precision, scale) = match *size {
                ExactNumberInfo::None => return Ok(CastTarget::Number),
                ExactNumberInfo::Precision(precision) => (precision, 0),
                ExactNumberInfo::PrecisionAndScale(precision, scale) => (precision, scale.cast_unsigned()),
            };
            if precision == 0 || precision > MAX_DIGITS.into() || scale > precision {
                return Err(create_unsupported_error(data_type)
                    .remedy("a decimal has from 1 to 38 digits, including those after the point"));
            }
            CastTarget::Decimal { precision: precision as u8, scale: scale as u8 }
        }
        Type::Date => CastTarget::Date(None),
        Type::Time(None, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => CastTarget::Time,
        Type::Timestamp(None, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => {
            CastTarget::Timestamp(ZonePolicy::Cast(true), None)
        }
        Type::Timestamp(None, _) | Type::Datetime(None) => CastTarget::Timestamp(ZonePolicy::Cast(false), None),
        _ => return Err(create_unsupported_error(data_type)),
    })
}
