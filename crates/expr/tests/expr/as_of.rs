use spilljoin_common::Result;
use spilljoin_expr::{AsOf, push_sortable};
use spilljoin_types::{DataType, Value};

use crate::sample::{DAY, create_scope, text};

const FIELDS: [DataType; 2] = [DataType::DelimitedText, DataType::DelimitedText];

fn parse(test: &str, tolerance: Option<&str>, data_types: [DataType; 2]) -> Result<AsOf> {
    AsOf::parse(test, tolerance, &create_scope(["at", "read_at"].into_iter().zip(data_types)), 1)
}

fn encode_sortable(value: &Value<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    push_sortable(value, &mut out).unwrap();
    out
}

#[test]
fn left_table_may_be_either_operand() {
    for (test, descending, strict) in [
        ("number(at) >= read_at", false, false),
        ("(number(at) > read_at)", false, true),
        ("read_at >= number(at)", true, false),
        ("at < number(read_at)", true, true),
    ] {
        let as_of = parse(test, None, FIELDS).unwrap();
        assert_eq!((as_of.is_descending, as_of.is_strict), (descending, strict), "{test}");
        assert_eq!([as_of.left.list_columns(), as_of.right.list_columns()], [[0], [1]]);
    }
}

#[test]
fn invalid_conditions_and_tolerances_are_rejected() {
    for (test, tolerance, words) in [
        ("at >= read_at", None, "timestamp("),
        ("at = read_at", None, ">="),
        ("at >= 5", None, "one side"),
        ("at + read_at >= read_at", None, "one side"),
        ("number(at) >= read_at", Some("1h"), "a number"),
        ("number(at) >= read_at", Some("-1"), "not negative"),
        ("timestamp(at) >= read_at", Some("60"), "duration"),
        ("date(at) >= read_at", Some("1 month"), "duration"),
        ("text(at) >= read_at", Some("1"), "numbers, dates or times"),
    ] {
        let message = parse(test, tolerance, FIELDS).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn tolerance_is_inclusive() {
    for (test, tolerance, at, near, far) in [
        ("timestamp(at) >= read_at", "1h", "2020-01-01 10:20", "2020-01-01 09:20:00", "2020-01-01 09:19:59.999"),
        ("timestamp(at) <= read_at", "500ms", "2020-01-01 10:00Z", "2020-01-01 11:00:00.5+01", "2020-01-01 10:00:01Z"),
        ("date(at) >= read_at", "2", "2020-03-01", "2020-02-28", "2020-02-27"),
        ("date(at) >= date(read_at)", "2d", "2020-03-01", "2020-02-28", "2020-02-27"),
        ("time(at) < read_at", "90s", "8:00", "8:01:30", "8:01:31"),
        ("number(at) >= read_at", "0.1", "0.4", "0.3", "0.29"),
    ] {
        let predicate = parse(test, Some(tolerance), FIELDS).unwrap().tolerance_predicates.unwrap()[0].clone();
        let passes = |read_at| predicate.evaluate_predicate(&|column: usize| text([at, read_at][column])).unwrap();
        assert!(passes(near) && !passes(far), "{test}");
    }
}

#[test]
fn equal_operands_of_different_types_have_equal_encodings() {
    for (data_types, values) in [
        ([DataType::Int, DataType::DelimitedText], [Value::Int(7), text("007.0")]),
        ([DataType::Int, DataType::Float], [Value::Int(7), Value::Numeral(b"7")]),
        ([DataType::Mixed, DataType::Int], [Value::Float(7.0), Value::Int(7)]),
        ([DataType::Date, DataType::DelimitedText], [Value::Date(DAY), text("2020-01-31 00:00")]),
        (
            [DataType::Date, DataType::Timestamp { zoned: false }],
            [Value::Date(0), Value::Timestamp { nanos: 0, zoned: false }],
        ),
    ] {
        let as_of = parse("at >= read_at", None, data_types).unwrap();
        let row = |column: usize| values[column].clone();
        assert_eq!(
            encode_sortable(&as_of.left.evaluate(&row).unwrap()),
            encode_sortable(&as_of.right.evaluate(&row).unwrap())
        );
    }
}

#[test]
fn zoned_and_unzoned_text_are_incomparable() {
    let as_of = parse("timestamp(at) >= read_at", None, FIELDS).unwrap();
    let row = |column: usize| text(["2020-01-01 10:00Z", "2020-01-01 10:00"][column]);
    as_of.left.evaluate(&row).unwrap();
    assert!(as_of.right.evaluate(&row).unwrap_err().error.to_string().contains("time zone"));
}

#[test]
fn sortable_encoding_is_order_preserving_and_prefix_free() {
    let decimal = |units, scale| Value::Decimal { units, scale };
    let ascending = [
        vec![Value::Int(i64::MIN), decimal(-101, 2), Value::Int(-1), Value::Int(0), decimal(1, 38), Value::Int(1)],
        vec![Value::Int(1), decimal(101, 2), Value::Numeral(b"9.5"), Value::Int(100), Value::Numeral(b"1e99")],
        ["-1e200", "-12345678901234567", "-12345678901234560", "-1e-200", "0", "1e-201", "1e-200", "1e-9", "1e200"]
            .map(|text| Value::Numeral(text.as_bytes()))
            .into(),
        [9_999_999_999_999_999, 10_000_000_000_000_000, 10_000_000_000_000_001, i64::MAX].map(Value::Int).into(),
        [-1001, -1000, -96, -1, 0, 1, 95, 96, 97, 1096, 1 << 80]
            .map(|offset: i128| Value::Timestamp { nanos: (1 << 62) + offset, zoned: false })
            .into(),
        ["abcdefg", "abcdefg\0", "abcdefg\0\0", "abcdefgh", "abcdefh"].map(text).into(),
        [f64::NEG_INFINITY, -2.0, -1.0, 0.0, 5e-324, 1.0, f64::INFINITY, f64::NAN].map(Value::Float).into(),
        [i32::MIN, -1, 0, 256, i32::MAX].map(Value::Date).into(),
        [0, 255, 1 << 40].map(Value::Time).into(),
        [-1 << 90, -1, 0, 1, 1 << 90].map(|nanos| Value::Timestamp { nanos, zoned: false }).into(),
        ["", "\0", "\x01", "a", "a\0", "ab", "é"].map(text).into(),
    ];
    for values in ascending {
        assert!(values.iter().map(encode_sortable).is_sorted_by(|a, b| a < b && !b.starts_with(a)), "{values:?}");
    }
    assert_eq!(encode_sortable(&Value::Float(-0.0)), encode_sortable(&Value::Float(0.0)));
}
