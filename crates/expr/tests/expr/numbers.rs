use proptest::prelude::*;

use crate::sample::{check_cases, create_seeded_config, evaluate_to_text};

#[test]
fn decimals_are_exact() {
    check_cases(
        "0.1 + 0.2 = 0.3 => true
        price * 3 => 7.50
        price - 0.125 => 2.375
        int / 2 => 3.5
        2 / 3 => 0.666666666666666667
        -1 / 8 => -0.125
        -int % 4 => -3
        price % 1 => 0.50
        abs(decimal) => 2.50
        abs('-007') => 7
        float * 3 => 0.30000000000000004
        9007199254740993 > 9007199254740992 => true
        9223372036854775807 + int => 9223372036854775814
        long > 99999999999999999999999999999999999999 => true
        0.00000000000000000000000000000000000001 < 99999999999999999999999999999999999999 => true",
    );
}

#[test]
fn overflow_and_division_by_zero_are_errors() {
    check_cases(
        "99999999999999999999999999999999999992 + int => 99999999999999999999999999999999999999
        99999999999999999999999999999999999993 + int => data; overflows 38 digits
        -99999999999999999999999999999999999993 - int => data; overflows
        pay * 1e35 => data; overflows
        long + 0 => data; overflows
        CAST(pay * 1e16 AS BIGINT) => data; 64-bit
        (float + 9) * 1e308 => data; overflows a float
        float < 1e400 => usage; overflows a float
        pay / 0 => data; divides by zero
        pay % 0 => data; divides by zero
        float / 0 => data; divides by zero
        1 / 0 => usage; divides by zero",
    );
}

proptest! {
    #![proptest_config(create_seeded_config())]

    #[test]
    fn arithmetic_agrees_with_integers(left: i64, right: i32, left_scale in 0..6u32, right_scale in 0..6u32) {
        let (a, b) = (format!("number('{left}e-{left_scale}')"), format!("'{right}e-{right_scale}'"));
        let millionths = |units: i64, scale| i128::from(units) * 10i128.pow(6 - scale);
        let (left, right) = (millionths(left, left_scale), millionths(right.into(), right_scale));
        for test in [
            format!("{a} + {b} = {}e-6", left + right),
            format!("{a} - {b} = {}e-6", left - right),
            format!("{a} % {b} = {}e-6", left % right),
            format!("{a} * {b} = {}e-10", (left / 10) * (right / 10)),
            format!("{a} * {b} / {b} = {a}"),
            format!("({a} < {b}) = {}", left < right),
        ] {
            assert_eq!(evaluate_to_text(&test), "true", "{test}");
        }
    }
}
