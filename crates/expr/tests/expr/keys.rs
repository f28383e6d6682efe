use proptest::prelude::*;
use spilljoin_expr::{Expr, Key, KeyStatus, Match};
use spilljoin_types::{Column, DataType, Value};

use crate::sample::{DAY, HOUR, create_seeded_config, format_value, row, scope, text};

const NUMBER: &str = "-?[0-9]{1,16}(\\.[0019]{0,4})?";

fn create_key(rules: &str, parts: usize) -> Key {
    let parts = (0..parts).map(|index| Expr::column(index, &Column::new("part", DataType::Mixed)));
    Key::new(parts.collect(), rules.parse().unwrap())
}

fn encode_key(rules: &str, values: &[Value<'_>]) -> Option<Vec<u8>> {
    let mut out = b"before".to_vec();
    let status =
        create_key(rules, values.len()).encode(&|column: usize| values[column].clone(), b"", &mut out).unwrap();
    let matches = status == KeyStatus::Valid;
    let pushed = out.strip_prefix(b"before").unwrap();
    assert!(matches || pushed.is_empty());
    matches.then(|| pushed.to_vec())
}

fn parse_ten_thousandths(number: &str) -> i128 {
    let (integer_part, fraction) = number.split_once('.').unwrap_or((number, ""));
    format!("{integer_part}{fraction:0<4}").parse().unwrap()
}

#[test]
fn keys_match_exactly_under_their_required_rules() {
    let pairs = [
        ("k1", "k1", ""),
        ("\u{a0}k1\t ", "k1", "trim"),
        ("Ab", "aB", "case"),
        ("STRASSE", "straße", "case"),
        ("ΟΔΟΣ", "οδος", "case"),
        ("e\u{301}", "é", "unicode"),
        ("E\u{301}", "é", "case,unicode"),
        ("007", "7.0", "number"),
        ("-0.0", "+000", "number"),
        ("1e3", "1000", "number"),
        (" 07", "7", "trim,number"),
    ];
    for choice in 0..32 {
        let names = ["trim", "case", "unicode", "number", "blanks"].into_iter().enumerate();
        let rules: Vec<_> = names.filter(|(bit, _)| choice >> bit & 1 == 1).map(|(_, name)| name).collect();
        let encode = |part| encode_key(&rules.join(","), &[text(part)]).unwrap();
        assert_eq!(rules.join(",").parse::<Match>().unwrap().to_string(), rules.join(","));
        for (left, right, required_rules) in pairs {
            let has_rules = required_rules.split_terminator(',').all(|rule| rules.contains(&rule));
            assert_eq!(encode(left) == encode(right), has_rules, "{left} and {right} under {rules:?}");
        }
        for (left, right) in [("a b", "ab"), ("e", "é"), ("9007199254740993", "9007199254740992"), ("07a", "7a")] {
            assert_ne!(encode(left), encode(right));
        }
    }
    assert!("trim,fuzzy".parse::<Match>().unwrap_err().to_string().contains("fuzzy"));
}

#[test]
fn null_parts_match_only_under_blanks() {
    assert_eq!(encode_key("", &[text("a"), Value::Null]), None);
    assert_eq!(encode_key("trim", &[text("  ")]), None);
    let blank = encode_key("blanks", &[Value::Null]);
    assert!(blank.is_some() && blank != encode_key("blanks", &[text("")]));
    assert_eq!(encode_key("trim,blanks", &[text("  ")]), blank);
    assert_ne!(encode_key("blanks", &[text("a"), Value::Null]), encode_key("blanks", &[Value::Null, text("a")]));
    assert_eq!(encode_key("", &[]), Some(Vec::new()));
}

#[test]
fn typed_key_is_encoded_as_canonical_text() {
    let nanos = i128::from(HOUR) + 500_000_000;
    for (value, canonical) in [
        (Value::Int(-70), "-70"),
        (Value::Decimal { units: 2500, scale: 3 }, "2.5"),
        (Value::Decimal { units: 1000, scale: 2 }, "10"),
        (Value::Decimal { units: 0, scale: 2 }, "0"),
        (Value::Float(1e21), "1000000000000000000000"),
        (Value::Float(1.5e-7), "0.00000015"),
        (Value::Float(-0.0), "0"),
        (Value::Float(f64::NAN), "NaN"),
        (Value::Float32(1.1), "1.1"),
        (Value::Numeral(b"1.250E+2"), "125"),
        (Value::Bool(true), "true"),
        (Value::Date(DAY), "2020-01-31"),
        (Value::Time(8 * HOUR), "08:00:00"),
        (Value::Timestamp { nanos, zoned: true }, "1970-01-01T01:00:00.5Z"),
    ] {
        let value = [value];
        assert_eq!(encode_key("", &value).unwrap(), canonical.as_bytes());
        for rules in ["trim", "case", "unicode", "number", "number,case,blanks"] {
            assert_eq!(encode_key(rules, &value), encode_key(rules, &[text(canonical)]), "{canonical} under {rules}");
        }
    }
}

#[test]
fn a_key_may_be_an_expression_but_not_nested() {
    let key = Key::new(Expr::parse_keys("date(american, '%m/%d/%Y'), price * 2", &scope()).unwrap(), Match::default());
    let mut out = Vec::new();
    assert_eq!(key.encode(&row(), b"", &mut out).unwrap(), KeyStatus::Valid);
    assert_eq!(key.format_key(&out), "2006-05-19, 5");
    assert!(Expr::parse_keys("nested", &scope()).unwrap_err().to_string().contains("nested value"));
    let nested = Value::Nested { json: b"[1]", native: b"" };
    let eval_error = create_key("", 1).encode(&|_| nested.clone(), b"", &mut out).unwrap_err();
    assert!(eval_error.error.to_string().contains("nested value"));
}

/// Users' key files contain hashes of these bytes.
#[test]
fn key_bytes_are_stable() {
    assert_eq!(encode_key("blanks", &[text("a\0"), Value::Null]).unwrap(), b"a\x01\x01\x00\xFF");
    assert_eq!(
        encode_key("number", &[text("123.5"), text("-1"), text("x")]).unwrap(),
        b"\xC2\x05\x31\x66\0\x3F\xFC\0\xFEx"
    );
}

#[test]
fn numbers_of_any_size_sort_by_value_and_before_text() {
    let ascending = "-1e999 -1e70 -1e63 -10 -9.5 -1e-70 -1e-999 0 1e-999 1e-70 0.01 1 1.0001 9 10 1e63 1e64 1e999 - a";
    let keys = ascending.split(' ').map(|number| encode_key("number", &[text(number)]).unwrap());
    assert!(keys.is_sorted_by(|a, b| a < b));
}

#[test]
fn only_one_column_under_no_rule_is_plain() {
    assert_eq!(
        [create_key("", 1), create_key("", 2), create_key("trim", 1)].map(|key| Some(key.as_plain_column()?.index)),
        [Some(0), None, None]
    );
}

proptest! {
    #![proptest_config(create_seeded_config())]

    #[test]
    fn ascii_is_trimmed_and_lowered(part in "[ \x0B]{0,2}[!-~][\0-\x7F]{0,20}") {
        assert_eq!(encode_key("trim,case", &[text(&part)]).unwrap(), part.trim().to_lowercase().as_bytes());
    }

    #[test]
    fn composite_keys_sort_part_by_part(parts in prop::array::uniform4("[\0\x01\x02a]{0,2}")) {
        let (left, right) = parts.split_at(2);
        let encode = |parts: &[String]| encode_key("", &[text(&parts[0]), text(&parts[1])]);
        assert_eq!(encode(left).cmp(&encode(right)), left.cmp(right));
    }

    #[test]
    fn numeric_keys_sort_by_value(parts in prop::array::uniform4(prop_oneof![NUMBER, "-?[01]{1,3}"])) {
        let (left, right) = parts.split_at(2);
        let encode = |parts: &[String]| encode_key("number", &[text(&parts[0]), text(&parts[1])]);
        let values = |parts: &[String]| [parse_ten_thousandths(&parts[0]), parse_ten_thousandths(&parts[1])];
        assert_eq!(encode(left).cmp(&encode(right)), values(left).cmp(&values(right)));
    }

    #[test]
    fn all_notations_of_a_number_have_one_key(number in NUMBER) {
        let decimal = [Value::Decimal { units: parse_ten_thousandths(&number), scale: 4 }];
        let actual = encode_key("number", &[text(&number)]).unwrap();
        assert_eq!(actual, encode_key("number", &decimal).unwrap());
        assert_eq!(actual, encode_key("number", &[text(&(format_value(&decimal[0]) + "e0"))]).unwrap());
        assert_eq!(create_key("number", 1).format_key(&actual).as_bytes(), encode_key("", &decimal).unwrap());
    }

    #[test]
    fn a_normalized_key_is_the_key_under_more_rules(first in "[ 0A1\x01]{1,3}", second in "[ É.7]{1,3}") {
        let (values, rules) = ([text(&first), text(&second)], "trim,case,number");
        let mut normalized = Vec::new();
        let is_valid = create_key("", 2).normalize(&encode_key("", &values).unwrap(), rules.parse().unwrap(), &mut normalized);
        assert_eq!(is_valid.then_some(normalized), encode_key(rules, &values));
    }
}
