use proptest::prelude::*;
use spilljoin_expr::Expr;
use spilljoin_types::{DataType, Value};

use crate::sample::{
    create_scope, create_seeded_config, evaluate_to_text, format_value, parse_expression, row, scope, text,
};

const WORDS: [&str; 6] = ["1", "a", "ab", "abc", "b", "c"];

fn parse_predicate(source: &str) -> Expr {
    let columns =
        [("int", DataType::Int), ("float", DataType::Float), ("word", DataType::Text), ("day", DataType::Date)];
    Expr::parse_predicate(source, &create_scope(columns)).unwrap()
}

/// Returns a value of `column` that increases with `rank`.
fn get_ranked_value(column: usize, rank: u8) -> Value<'static> {
    match column {
        0 => Value::Int(rank.into()),
        1 => Value::Float(rank.into()),
        2 => text(WORDS[usize::from(rank)]),
        _ => Value::Date(rank.into()),
    }
}

fn may_match(predicate: &Expr, min: u8, max: u8) -> bool {
    predicate.may_match_statistics(
        &[0, 1, 2, 3].map(|column| Some((get_ranked_value(column, min), get_ranked_value(column, max)))).to_vec(),
    )
}

#[test]
fn predicates_outside_the_bounds_are_pruned() {
    for source in [
        "int > 3",
        "2 > int",
        "int IN (1, 2.5e1, 4)",
        "int BETWEEN 4 AND 9",
        "float < 2",
        "word = 'b'",
        "word LIKE 'b%'",
        "day < '1970-01-03'",
        "int = 0 OR int = 9",
        "int = 9 AND word > 1",
    ] {
        assert!(!may_match(&parse_predicate(source), 2, 3), "{source}");
        assert!(parse_predicate(source).may_match_statistics(&vec![None]), "{source}");
    }
}

#[test]
fn conjuncts_split_rejoin_and_remap() {
    let conjunction = parse_predicate("day IS NULL AND (int > 1 AND word = 'a') AND (int = 1 OR word > 1)");
    let conjuncts = conjunction.into_conjuncts();
    assert_eq!(conjuncts.iter().map(Expr::can_fail).collect::<Vec<_>>(), [false, false, false, true]);
    let conjunction = Expr::from_conjuncts(conjuncts).unwrap();
    assert_eq!(conjunction.list_columns(), [0, 2, 3]);
    assert_eq!(conjunction.remap_columns(&|column| 9 - column).list_columns(), [6, 7, 9]);
    assert_eq!(Expr::from_conjuncts(Vec::new()), None);
    let filled = Expr::coalesce(parse_expression("none").unwrap(), parse_expression("int").unwrap());
    let moved = Expr::parse_predicate("pay = '7'", &scope()).unwrap().substitute(&|_| filled.clone());
    assert!(moved.evaluate_predicate(&row()).unwrap());
}

#[test]
fn expression_displays_as_equivalent_sql() {
    assert_eq!(parse_expression("10000 < pay").unwrap().to_string(), "number(pay) > 10000");
    for source in [
        "(int + 1) * -2 - (3 - int)",
        "int + (1 || zip)",
        "int + 1 || \"Park Name\" || 'it''s'",
        "NOT (yes AND none IS NOT NULL) AND (zip NOT IN (7, 8) OR name NOT ILIKE 'a!%' ESCAPE '!')",
        "CASE WHEN day < '1998-01-01' THEN date(american, '%m/%d/%Y') END",
        "utc - INTERVAL '90m'",
    ] {
        let expr = parse_expression(source).unwrap();
        assert_eq!(evaluate_to_text(&expr.to_string()), format_value(&expr.evaluate(&row()).unwrap()), "{expr}");
    }
}

fn any_predicate() -> impl Strategy<Value = String> {
    let simple = prop_oneof![
        "(int|float) (<|<=|=|<>|>=|>) ([0-5](\\.5)?|NULL)",
        "[0-5] (<|<=|=|<>|>=|>) (int|float)",
        "(int|float) (NOT )?IN \\([0-5], ([0-5](\\.5)?|NULL)\\)",
        "word (<|=|<>|>=|LIKE|NOT LIKE|ILIKE) '[abA][b_]?%?'",
        "word (> 1|IN \\('[ab]', '[ac]b?'\\)|IS NULL)",
        "day (<|=|>) '1970-01-0[1-6]( 12:00)?'",
    ];
    simple.prop_recursive(2, 4, 2, |part| {
        let shape = ("(NOT )?", part.clone(), "AND|OR", part);
        shape.prop_map(|(not, left, word, right)| format!("{not}({left} {word} {right})"))
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, ..create_seeded_config() })]

    #[test]
    fn fast_path_agrees_with_general_evaluation(
        field in "-?[0-9.]{1,3}|[ab]{1,2}|2020-02-(28|29|30)( 0[01]:00Z?)?",
        rest in "(<|=|<>|>=) (5|0\\.5|'a'|'5'|'2020-02-29'|'2020-02-29 00:00Z')|IN \\((5|'a'), 0\\.5\\)|LIKE 'a%'",
    ) {
        let result = |subject| {
            let predicate = Expr::parse_predicate(&format!("{subject} {rest}"), &create_scope([("x", DataType::DelimitedText)])).unwrap();
            predicate.evaluate_predicate(&|_| text(&field)).ok()
        };
        assert_eq!(result("x"), result("coalesce(x)"));
    }

    #[test]
    fn pruning_hides_no_row_and_no_error(source in any_predicate(), min in 0..5u8, width in 0..2u8) {
        let (predicate, max) = (parse_predicate(&source), min + width);
        let choices = |column| {
            let beyond = if column == 1 { Value::Float(f64::NAN) } else { Value::Null };
            [get_ranked_value(column, min), get_ranked_value(column, max), Value::Null, beyond]
        };
        let could_pass = may_match(&predicate, min, max);
        for choice in 0..256 {
            let row = |column: usize| choices(column)[choice >> (2 * column) & 3].clone();
            assert!(could_pass || matches!(predicate.evaluate_predicate(&row), Ok(false)), "{source}");
        }
    }
}
