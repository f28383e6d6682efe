//! Formatting of expressions as SQL, with implicit casts made explicit.

use std::fmt::{self, Display, Formatter};

use jiff::SignedDuration;
use spilljoin_types::Value;

use crate::cast::{CastTarget, ZonePolicy};
use crate::compare::Comparison;
use crate::decimal::Arithmetic;
use crate::expr::{Expr, Node, Op};
use crate::like::LikeOptions;
use crate::strings::TextFunction;
use crate::temporal::{NANOS_PER_DAY, NANOS_PER_SECOND};
use crate::value::to_text;

const RESERVED_WORDS: [&str; 11] =
    ["and", "case", "else", "false", "not", "null", "or", "select", "then", "true", "when"];

impl Display for Expr {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match &self.node {
            Node::Column { name, .. } => {
                let is_bare = name.starts_with(|first: char| first.is_alphabetic() || first == '_')
                    && name.chars().all(|character| character.is_alphanumeric() || character == '_')
                    && !RESERVED_WORDS.iter().any(|word| word.eq_ignore_ascii_case(name));
                if is_bare { out.write_str(name) } else { write!(out, "\"{}\"", name.replace('"', "\"\"")) }
            }
            Node::Literal(value) => out.write_str(&format_literal(value)),
            Node::Call(Op::Not, operands) => match &operands[0].node {
                Node::Call(op @ (Op::IsNull | Op::NotDistinct | Op::In(_) | Op::Like(_)), operands) => {
                    out.write_str(&format_call(op, operands, true))
                }
                _ => out.write_str(&format_call(&Op::Not, operands, false)),
            },
            Node::Call(op, operands) => out.write_str(&format_call(op, operands, false)),
        }
    }
}

/// Returns the precedence of an operator, or `None` for one with function-call syntax.
fn get_precedence(op: &Op) -> Option<u8> {
    Some(match op {
        Op::Or => 0,
        Op::And => 1,
        Op::Not => 2,
        Op::IsNull | Op::Compare(_) | Op::CompareMixed(_) | Op::NotDistinct => 3,
        Op::In(_) | Op::Like(_) | Op::LikeComputed(_) => 3,
        Op::Text(TextFunction::Concat) => 4,
        Op::Arithmetic(Arithmetic::Add | Arithmetic::Subtract) | Op::AddDays | Op::AddNanos(_) | Op::Elapsed(_) => 5,
        Op::Arithmetic(_) => 6,
        _ => return None,
    })
}

fn format_call(op: &Op, operands: &[Expr], negated: bool) -> String {
    let format_operand = |operand: &Expr| match &operand.node {
        Node::Call(inner, _) if get_precedence(inner).is_some_and(|inner| Some(inner) <= get_precedence(op)) => {
            format!("({operand})")
        }
        _ => operand.to_string(),
    };
    let parts: Vec<String> = operands.iter().map(format_operand).collect();
    let (first, not) = (&parts[0], if negated { "NOT " } else { "" });
    let infix = |word: &str| parts.join(&format!(" {word} "));
    let function = |name: &str| format!("{name}({})", parts.join(", "));
    match op {
        Op::And => infix("AND"),
        Op::Or => infix("OR"),
        Op::Not => format!("NOT {first}"),
        Op::IsNull => format!("{first} IS {not}NULL"),
        Op::NotDistinct => infix(if negated { "IS DISTINCT FROM" } else { "IS NOT DISTINCT FROM" }),
        Op::Compare(comparison) | Op::CompareMixed(comparison) => infix(match comparison {
            Comparison::Less => "<",
            Comparison::Equal => "=",
            Comparison::LessOrEqual => "<=",
            Comparison::Greater => ">",
            Comparison::NotEqual => "<>",
            Comparison::GreaterOrEqual => ">=",
        }),
        Op::In(set) => {
            format!("{first} {not}IN ({})", set.sorted.iter().map(format_literal).collect::<Vec<_>>().join(", "))
        }
        Op::Like(like) => format!("{first} {not}{}", format_like(like.options, &quote_string(&like.pattern))),
        Op::LikeComputed(options) => format!("{first} {}", format_like(*options, &parts[1])),
        Op::Regex(regex) => format!("regexp_like({first}, {})", quote_string(&regex.pattern)),
        Op::Case => {
            let (branches, otherwise) = parts.as_chunks();
            let branches: String = branches.iter().map(|[when, then]| format!("WHEN {when} THEN {then} ")).collect();
            format!("CASE {branches}ELSE {} END", otherwise.concat())
        }
        Op::Cast(target) => format_cast(target, first),
        Op::Arithmetic(Arithmetic::Add) | Op::AddDays => infix("+"),
        Op::Arithmetic(Arithmetic::Subtract) | Op::Elapsed(_) => infix("-"),
        Op::Arithmetic(Arithmetic::Multiply) => infix("*"),
        Op::Arithmetic(Arithmetic::Divide) => infix("/"),
        Op::Arithmetic(Arithmetic::Remainder) => infix("%"),
        Op::AddNanos(nanos) => {
            let (size, second) = (nanos.abs(), i128::from(NANOS_PER_SECOND));
            let duration = SignedDuration::new((size / second) as i64, (size % second) as i32);
            format!("{first} {} INTERVAL '{duration:#}'", if *nanos < 0 { '-' } else { '+' })
        }
        Op::Coalesce => function("coalesce"),
        Op::Abs => function("abs"),
        Op::Year => function("year"),
        Op::SinceEpoch(_) => function("epoch"),
        Op::Text(TextFunction::Concat) => infix("||"),
        Op::Text(TextFunction::Lower) => function("lower"),
        Op::Text(TextFunction::Upper) => function("upper"),
        Op::Text(TextFunction::Trim { start: false, .. }) => function("rtrim"),
        Op::Text(TextFunction::Trim { end: false, .. }) => function("ltrim"),
        Op::Text(TextFunction::Trim { .. }) => function("trim"),
        Op::Text(TextFunction::Substr) => function("substr"),
        Op::Text(TextFunction::Length) => function("length"),
        Op::Text(TextFunction::Replace) => function("replace"),
    }
}

fn format_like(options: LikeOptions, pattern: &str) -> String {
    let escape =
        options.escape.map(|escape| format!(" ESCAPE {}", quote_string(&escape.to_string()))).unwrap_or_default();
    format!("{} {pattern}{escape}", if options.ignore_case { "ILIKE" } else { "LIKE" })
}

pub(crate) fn format_cast(target: &CastTarget, operand: &str) -> String {
    match target {
        CastTarget::Text => format!("text({operand})"),
        CastTarget::Number | CastTarget::Comparable => format!("number({operand})"),
        CastTarget::Inet | CastTarget::SortableInet => format!("inet({operand})"),
        CastTarget::Time => format!("time({operand})"),
        CastTarget::Date(None) => format!("date({operand})"),
        CastTarget::Date(Some(format)) => format!("date({operand}, {})", quote_string(format)),
        CastTarget::Timestamp(_, Some(format)) => format!("timestamp({operand}, {})", quote_string(format)),
        CastTarget::Timestamp(ZonePolicy::Only(true) | ZonePolicy::Cast(true), None) => {
            format!("CAST({operand} AS TIMESTAMPTZ)")
        }
        CastTarget::Timestamp(ZonePolicy::Cast(false), None) => format!("CAST({operand} AS TIMESTAMP)"),
        CastTarget::Timestamp(_, None) => format!("timestamp({operand})"),
        CastTarget::Bool => format!("CAST({operand} AS BOOLEAN)"),
        CastTarget::Int { bits: 8 } => format!("CAST({operand} AS TINYINT)"),
        CastTarget::Int { bits: 16 } => format!("CAST({operand} AS SMALLINT)"),
        CastTarget::Int { bits: 32 } => format!("CAST({operand} AS INTEGER)"),
        CastTarget::Int { .. } => format!("CAST({operand} AS BIGINT)"),
        CastTarget::Float32 { .. } => format!("CAST({operand} AS FLOAT)"),
        CastTarget::Float => format!("CAST({operand} AS DOUBLE)"),
        CastTarget::Decimal { precision, scale } => format!("CAST({operand} AS DECIMAL({precision}, {scale}))"),
    }
}

fn format_literal(value: &Value<'_>) -> String {
    let text = String::from_utf8_lossy(&to_text(value.clone())).into_owned();
    match value {
        Value::Null => "NULL".into(),
        Value::Text(_) => quote_string(&text),
        Value::Date(_) => format!("DATE '{text}'"),
        Value::Time(_) => format!("TIME '{text}'"),
        Value::Timestamp { nanos, zoned: false } if nanos % i128::from(NANOS_PER_DAY) == 0 => {
            format!("TIMESTAMP '{}'", text.trim_end_matches("T00:00:00"))
        }
        Value::Timestamp { .. } => format!("TIMESTAMP '{text}'"),
        _ => text,
    }
}

fn quote_string(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
