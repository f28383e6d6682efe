use proptest::prelude::*;

use crate::sample::{check_cases, create_seeded_config, evaluate_to_text};

#[test]
fn comparison_operators_follow_their_truth_tables() {
    let outcomes =
        [("<", "001"), ("<=", "011"), ("=", "010"), ("<>", "101"), ("!=", "101"), (">=", "110"), (">", "100")];
    for (operator, truths) in outcomes {
        for (index, truth) in truths.chars().enumerate() {
            let expected = (truth == '1').to_string();
            assert_eq!(evaluate_to_text(&format!("int {operator} {}", 6 + index)), expected);
            assert_eq!(evaluate_to_text(&format!("{} {operator} int", 8 - index)), expected);
        }
        assert_eq!(evaluate_to_text(&format!("none {operator} 1")), "NULL");
        assert_eq!(evaluate_to_text(&format!("int {operator} NULL")), "NULL");
    }
}

#[test]
fn logic_has_three_values() {
    // In this order of truth values, AND is the minimum and OR the maximum.
    let truths = [("int = 0", "false"), ("none = 0", "NULL"), ("int = 7", "true")];
    for (first, (left, _)) in truths.iter().enumerate() {
        assert_eq!(evaluate_to_text(&format!("NOT {left}")), truths[2 - first].1);
        for (word, index) in [("FALSE", 0), ("UNKNOWN", 1), ("TRUE", 2)] {
            assert_eq!(evaluate_to_text(&format!("({left}) IS {word}")), (first == index).to_string());
            assert_eq!(evaluate_to_text(&format!("({left}) IS NOT {word}")), (first != index).to_string());
        }
        for (second, (right, _)) in truths.iter().enumerate() {
            assert_eq!(evaluate_to_text(&format!("{left} AND {right}")), truths[first.min(second)].1);
            assert_eq!(evaluate_to_text(&format!("{left} OR {right}")), truths[first.max(second)].1);
            assert_eq!(evaluate_to_text(&format!("NOT ({left} AND {right})")), truths[2 - first.min(second)].1);
        }
    }
}

#[test]
fn null_predicates_never_return_null() {
    check_cases(
        "none IS NULL => true
        none IS NOT NULL => false
        empty IS NULL => false
        none IS DISTINCT FROM 1 => true
        none IS NOT DISTINCT FROM NULL => true
        zip IS DISTINCT FROM 7 => false
        zip IS DISTINCT FROM '7' => true
        zip IS NOT DISTINCT FROM none => false",
    );
}

#[test]
fn in_and_between_are_consistent_with_comparisons() {
    check_cases(
        "zip IN (1, 7.0) => true
        zip IN ('7', 'x') => false
        zip IN ('x', 7) => true
        zip NOT IN (1, 2) => true
        zip IN (1, NULL) => NULL
        zip NOT IN (1, NULL) => NULL
        zip IN (7, NULL) => true
        none IN (1, 2) => NULL
        zip IN (pay, int) => true
        price IN (1, 2.5) => true
        decimal IN (-2.5, 3) => true
        numeral IN (15) => true
        float IN (0.1, 2) => true
        date IN ('2020-01-30', '2020-01-31 00:00') => true
        pay BETWEEN 9000 AND 10000 => true
        pay NOT BETWEEN 1 AND 9000 => false
        pay BETWEEN 10000 AND 1 => false
        pay BETWEEN NULL AND 1 => false
        pay BETWEEN 1 AND NULL => NULL
        day BETWEEN '1997-01-01' AND '1997-12-31' AND yes => true",
    );
}

#[test]
fn like_matches_whole_texts_by_character() {
    check_cases(
        r"phone LIKE '415-%' => true
        phone NOT LIKE '%0101' => false
        phone LIKE '%555%' => true
        phone LIKE '415' => false
        name LIKE '_mile' => true
        name LIKE 'é%' => false
        name ILIKE 'é%E' => true
        name NOT ILIKE '%MIL%' => false
        none LIKE '%' => NULL
        phone LIKE none => NULL
        phone LIKE substr(phone, 1, 2) || '%' => true
        int LIKE '7' => true
        '5%' LIKE '5!%' ESCAPE '!' => true
        '55' LIKE '5!%' ESCAPE '!' => false
        'a\b' LIKE 'a\_' => true",
    );
}

#[test]
fn case_takes_the_first_true_branch() {
    check_cases(
        "CASE WHEN none = 1 THEN 'a' WHEN int = 7 THEN 'b' WHEN yes THEN 'c' END => b
        CASE WHEN int = 0 THEN 1 END => NULL
        CASE zip WHEN 1 THEN 'one' WHEN 7 THEN 'seven' ELSE 'other' END => seven
        CASE none WHEN NULL THEN 1 ELSE 2 END => 2
        CASE WHEN yes THEN zip ELSE 0 END => 007
        CASE WHEN yes THEN date ELSE wall END => 2020-01-31T00:00:00
        CASE WHEN yes THEN date ELSE 1 END => usage; a date; a number",
    );
}

#[test]
fn evaluation_short_circuits_from_left_to_right() {
    check_cases(
        "bad <> 'n/a' AND bad > 1 => false
        bad = 'n/a' OR bad > 1 => true
        CASE WHEN bad = 'n/a' THEN 0 ELSE bad + 1 END => 0
        coalesce(int, bad + 1) => 7
        bad > 1 AND bad <> 'n/a' => data; n/a
        bad > 1 OR yes => data; n/a",
    );
}

#[test]
fn operator_precedence_follows_sql() {
    check_cases(
        "1 + int * 2 => 15
        10 - int - 2 => 1
        -int + 10 => 3
        int + 1 || 'th' => 8th
        'n' || int * 2 = 'n14' => true
        yes OR yes AND false => true
        false AND false OR yes => true
        NOT int = 0 AND false => false
        int IS DISTINCT FROM 1 AND false => false
        int + none IS NULL => true
        zip::int + 1 => 8",
    );
}

fn is_like(text: &[char], pattern: &[char]) -> bool {
    match (pattern, text) {
        ([], _) => text.is_empty(),
        (['%', rest @ ..], _) => (0..=text.len()).any(|from| is_like(&text[from..], rest)),
        ([expected, rest @ ..], [actual, others @ ..]) => {
            (*expected == '_' || expected == actual) && is_like(others, rest)
        }
        _ => false,
    }
}

proptest! {
    #![proptest_config(create_seeded_config())]

    #[test]
    fn like_agrees_with_its_definition(text in "[aAbéÉ]{0,4}", pattern in "%?[aAbé%_]{0,3}%?") {
        let expected = |text: &str, pattern: &str| {
            is_like(&Vec::from_iter(text.chars()), &Vec::from_iter(pattern.chars())).to_string()
        };
        assert_eq!(evaluate_to_text(&format!("'{text}' LIKE '{pattern}'")), expected(&text, &pattern));
        let case_insensitive = expected(&text.to_lowercase(), &pattern.to_lowercase());
        assert_eq!(evaluate_to_text(&format!("'{text}' ILIKE '{pattern}'")), case_insensitive);
    }
}
