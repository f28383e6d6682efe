//! A sample row with a column of every type, and a table-driven checker of expressions on it.

use proptest::test_runner::{Config, RngSeed};
use spilljoin_common::ErrorKind;
use spilljoin_expr::{Expr, Scope};
use spilljoin_types::{Column, DataType, Value};

/// 2020-01-31.
pub const DAY: i32 = 18_292;
pub const HOUR: i64 = 3_600_000_000_000;

pub fn text(text: &str) -> Value<'_> {
    Value::text(text.as_bytes())
}

pub fn format_value(value: &Value<'_>) -> String {
    let mut out = Vec::new();
    value.push_text(&mut out);
    if value.is_null() { "NULL".into() } else { String::from_utf8(out).unwrap() }
}

pub fn create_seeded_config() -> Config {
    Config { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn create_scope<'a>(sample_columns: impl IntoIterator<Item = (&'a str, DataType)>) -> Scope {
    let mut scope = Scope::default();
    for (index, (name, data_type)) in sample_columns.into_iter().enumerate() {
        scope.add(None, name, Expr::column(index, &Column::new(name, data_type)));
    }
    scope
}

fn sample_columns() -> Vec<(&'static str, DataType, Value<'static>)> {
    let nanos = (i128::from(DAY) * 24 + 10) * i128::from(HOUR);
    let field = |name, value| (name, DataType::DelimitedText, text(value));
    vec![
        field("pay", "9000"),
        field("cap", "10000"),
        field("zip", "007"),
        field("price", "2.50"),
        field("name", "Émile"),
        field("phone", "415-555-0101"),
        field("bad", "n/a"),
        field("day", "1997-12-31"),
        field("midnight", "1997-12-31 00:00:00"),
        field("offset", "2020-01-31T12:00:00+02:00"),
        field("american", "5/19/2006"),
        field("clock", "8:00:00"),
        field("Park Name", "Elm"),
        field("order", "1"),
        field("long", "123456789012345678901234567890123456789012345"),
        ("none", DataType::DelimitedText, Value::Null),
        ("empty", DataType::Text, text("")),
        ("yes", DataType::Bool, Value::Bool(true)),
        ("int", DataType::Int, Value::Int(7)),
        ("numeral", DataType::Decimal { scale: 1 }, Value::Numeral(b"1.5e1")),
        ("decimal", DataType::Decimal { scale: 2 }, Value::Decimal { units: -250, scale: 2 }),
        ("float", DataType::Float, Value::Float(0.1)),
        ("single", DataType::Float, Value::Float32(1.1)),
        ("nan", DataType::Float, Value::Float(f64::NAN)),
        ("date", DataType::Date, Value::Date(DAY)),
        ("time", DataType::Time, Value::Time(10 * HOUR)),
        ("wall", DataType::Timestamp { zoned: false }, Value::Timestamp { nanos, zoned: false }),
        ("utc", DataType::Timestamp { zoned: true }, Value::Timestamp { nanos, zoned: true }),
        ("mixed_number", DataType::Mixed, Value::Numeral(b"10")),
        ("mixed_text", DataType::Mixed, text("nine")),
        ("nested", DataType::Nested, Value::Nested { json: b"[1]", native: b"" }),
    ]
}

pub fn scope() -> Scope {
    create_scope(sample_columns().into_iter().map(|(name, data_type, _)| (name, data_type)))
        .with_source_name("left.csv")
}

pub fn row<'a>() -> impl Fn(usize) -> Value<'a> {
    let sample_columns = sample_columns();
    move |column| sample_columns[column].2.clone()
}

pub fn parse_expression(source: &str) -> spilljoin_common::Result<Expr> {
    Ok(Expr::parse_select(&format!("({source})"), &scope())?.remove(0).expr)
}

/// Evaluates `source` on the sample row. Returns the value as text, or the error after the word `usage` or `data`.
pub fn evaluate_to_text(source: &str) -> String {
    let expr = match parse_expression(source) {
        Ok(expr) => expr,
        Err(error) if error.kind() == ErrorKind::Usage => return format!("usage {error}"),
        Err(error) => panic!("{source}: {error}"),
    };
    match expr.evaluate(&row()) {
        Ok(value) if expr.data_type() == DataType::Bool => {
            assert_eq!(expr.evaluate_predicate(&row()).unwrap(), value == Value::Bool(true), "{source}");
            format_value(&value)
        }
        Ok(value) => format_value(&value),
        Err(eval_error) => {
            assert!(expr.can_fail() && eval_error.error.kind() == ErrorKind::Data, "{source}: {}", eval_error.error);
            format!("data {}", eval_error.error)
        }
    }
}

/// Checks each line of `table`: `expression => value`, or `expression => usage` or `data` followed by `; words` that
/// the error must contain.
#[track_caller]
pub fn check_cases(table: &str) {
    let mut failures = String::new();
    for line in table.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (source, expected) = line.split_once(" => ").unwrap();
        let actual = evaluate_to_text(source);
        let is_match = match expected.split_once("; ") {
            Some((error_kind, words)) => {
                actual.starts_with(error_kind) && words.split("; ").all(|word| actual.contains(word))
            }
            None => actual == expected.trim_matches('`'),
        };
        if !is_match {
            failures += &format!("{line}\n  but found {actual}\n");
        }
    }
    assert!(failures.is_empty(), "{failures}");
}
