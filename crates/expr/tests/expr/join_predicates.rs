use spilljoin_expr::{Bound, Expr, JoinPredicate, NULL_BOUND};
use spilljoin_types::{DataType, Value};

use crate::sample::{create_scope, text};

/// Asserts that the range and the residual of `condition` accept the same pairs of `values` as it does. The left table has
/// the column `a`, and the right one `b` and `c`.
#[track_caller]
fn assert_equivalent(condition: &str, data_types: [DataType; 3], values: [&[Value<'_>]; 3]) {
    let original =
        Expr::parse_predicate(condition, &create_scope(["a", "b", "c"].into_iter().zip(data_types))).unwrap();
    let mut predicate = JoinPredicate::new([original.clone()], 1);
    let range = predicate.take_range(true).unwrap_or_else(|| panic!("{condition} has no range"));
    let residual = predicate.into_residual();
    for (a, b, c) in
        values[0].iter().flat_map(|a| values[1].iter().flat_map(move |b| values[2].iter().map(move |c| (a, b, c))))
    {
        let row = |column: usize| [a, b, c][column].clone();
        let encode = |bound| {
            let mut bytes = Vec::new();
            Bound::encode(bound, &row, &mut bytes).unwrap();
            Some(bytes).filter(|bytes| *bytes != NULL_BOUND.to_be_bytes())
        };
        let overlaps = [0, 1].into_iter().all(|side| {
            encode(&range.starts[side]).zip(encode(&range.ends[1 - side])).is_some_and(|(start, end)| start <= end)
        });
        let is_match = overlaps && residual.as_ref().is_none_or(|residual| residual.evaluate_predicate(&row).unwrap());
        assert_eq!(is_match, original.evaluate_predicate(&row).unwrap(), "{condition} for {a:?}, {b:?}, {c:?}");
    }
}

#[test]
fn rearranged_floats_keep_their_rounding_and_special_values() {
    let floats = [f64::NEG_INFINITY, -0.3, -0.0, 0.1, 0.2, 0.3, 0.1 + 0.2, 0.7, 1.0, 1e17, f64::INFINITY, f64::NAN];
    let values = Vec::from_iter(floats.map(Value::Float).into_iter().chain([Value::Null]));
    for condition in [
        "a BETWEEN b AND c",
        "a > b AND a < c",
        "abs(a - b) <= c",
        "abs(b - a) < 0.1",
        "a - b >= c",
        "b - a BETWEEN 0.1 AND 0.3",
        "a + b <= c",
        "a - b <= 0.2",
        "CAST(a AS DOUBLE) > CAST(b AS DOUBLE) AND CAST(a AS FLOAT) < CAST(c AS FLOAT)",
        "NOT a - b > 0.2",
    ] {
        assert_equivalent(condition, [(); 3].map(|()| DataType::Float), [&values; 3]);
    }
}

#[test]
fn integers_compare_exactly_with_floats() {
    let integers = [0, 1, 1 << 53, (1 << 53) + 1, i64::MAX].map(Value::Int);
    let floats = [0.5, 1.0, 2_f64.powi(53), 2_f64.powi(63)].map(Value::Float);
    for condition in ["a > b AND a <= c", "a >= b AND a < c", "abs(a - b) < c"] {
        assert_equivalent(condition, [DataType::Int, DataType::Float, DataType::Float], [&integers, &floats, &floats]);
    }
}

#[test]
fn differences_of_times_become_bands() {
    let fields = || [(); 3].map(|()| DataType::DelimitedText);
    let timestamps = ["2020-01-31", "2020-01-31 00:04:59.999999999", "2020-01-31 00:05", "2020-02-02"].map(text);
    let limits = ["0", "2", "300"].map(text);
    for condition in ["abs(timestamp(a) - b) < c", "timestamp(b) - a BETWEEN 0 AND 300", "date(a) - b <= c"] {
        assert_equivalent(condition, fields(), [&timestamps, &timestamps, &limits]);
    }
    let times = ["8:00", "8:05", "8:05:01"].map(text);
    assert_equivalent("abs(time(a) - b) <= c", fields(), [&times, &times, &limits]);
}

#[test]
fn conjunct_on_one_table_guards_its_bounds() {
    let (numbers, others) = (["1", "5"].map(text), ["3", "none"].map(text));
    let condition = "b <> 'none' AND number(a) BETWEEN b AND c";
    assert_equivalent(condition, [(); 3].map(|()| DataType::DelimitedText), [&numbers, &others, &numbers]);
}

#[test]
fn single_precision_floats_meet_rounded_operands() {
    let doubles = [0.1, f64::from(0.1_f32), 0.5].map(Value::Float);
    let decimals = [1, 5].map(|units| Value::Decimal { units, scale: 1 });
    let data_types = [DataType::Float, DataType::Float, DataType::Decimal { scale: 1 }];
    for condition in ["CAST(a AS FLOAT) BETWEEN b AND c", "CAST(a AS FLOAT) BETWEEN c AND b"] {
        assert_equivalent(condition, data_types.clone(), [&doubles, &doubles, &decimals]);
    }
}
