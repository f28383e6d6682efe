use spilljoin_expr::{Expr, MAX_DEPTH, MAX_LENGTH, MAX_NESTING, list_key_names};

use crate::sample::{row, scope};

/// Parses, plans and evaluates the predicate `source` on a thread with the default stack size.
fn run_predicate(source: String) -> Result<bool, String> {
    let work = move || {
        assert!(!list_key_names(&source).is_empty());
        let predicate = Expr::parse_predicate(&source, &scope()).map_err(|error| error.to_string())?;
        let remapped = Expr::from_conjuncts(predicate.remap_columns(&|column| column).into_conjuncts()).unwrap();
        assert_eq!((remapped.list_columns(), remapped.can_fail()), (predicate.list_columns(), predicate.can_fail()));
        assert!(
            predicate.may_match_statistics(&Vec::new())
                && !predicate.to_string().is_empty()
                && predicate == predicate.clone()
        );
        remapped.evaluate_predicate(&row()).map_err(|eval_error| eval_error.error.to_string())
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(work).unwrap().join().unwrap()
}

fn create_nested(levels: usize, open: &str, inner: &str, close: &str) -> String {
    format!("{}{inner}{} IS NOT NULL", open.repeat(levels), close.repeat(levels))
}

const NESTINGS: [(&str, &str, &str); 7] = [
    ("(", "pay", ")"),
    ("lower(", "pay", ")"),
    ("trim(", "pay", ")"),
    ("CAST(", "pay", " AS INT)"),
    ("CASE WHEN yes THEN ", "pay", " END"),
    ("(1 + 2 * ", "pay", ")"),
    ("(false OR yes AND ", "yes", ")"),
];

#[test]
fn nesting_works_up_to_its_limit() {
    for (open, inner, close) in NESTINGS {
        assert_eq!(run_predicate(create_nested(MAX_NESTING, open, inner, close)), Ok(true), "{open}");
        for levels in [MAX_NESTING + 1, 10_000] {
            assert!(
                run_predicate(create_nested(levels, open, inner, close)).unwrap_err().contains("too deep"),
                "{open}"
            );
        }
    }
}

#[test]
fn error_at_maximum_nesting_is_reported() {
    for (open, _, close) in NESTINGS {
        assert!(
            run_predicate(create_nested(MAX_NESTING, open, "1 +", close)).unwrap_err().contains("bad expression"),
            "{open}"
        );
        assert!(run_predicate(create_nested(MAX_NESTING, open, "nmae", close)).unwrap_err().contains("nmae"), "{open}");
    }
}

#[test]
fn chains_of_operators_work_up_to_their_limit() {
    for operator in [" + 1", " || 'a'", "::text"] {
        assert_eq!(run_predicate(format!("pay{} <> '0'", operator.repeat(MAX_DEPTH - 1))), Ok(true), "{operator}");
        assert!(run_predicate(format!("nmae{} <> '0'", operator.repeat(MAX_DEPTH - 1))).unwrap_err().contains("nmae"));
        assert!(run_predicate(format!("pay{} = true", operator.repeat(MAX_DEPTH - 2))).is_err(), "{operator}");
        assert!(run_predicate(format!("pay{} <> '0'", operator.repeat(MAX_DEPTH))).unwrap_err().contains("too deep"));
    }
    assert_eq!(run_predicate(format!("yes{}", " = yes".repeat(MAX_DEPTH - 1))), Ok(true));
    for prefix in ["NOT ", "- "] {
        assert!(run_predicate(prefix.repeat(10_000) + "yes").unwrap_err().contains("too deep"));
    }
}

#[test]
fn lists_may_be_long() {
    let list = |item: &dyn Fn(usize) -> String, separator| (0..10_000).map(item).collect::<Vec<_>>().join(separator);
    assert_eq!(run_predicate(list(&|number| format!("pay = {number}"), " OR ")), Ok(true));
    assert_eq!(run_predicate(list(&|number| format!("cap > {number}"), " AND ")), Ok(true));
    assert_eq!(run_predicate(list(&|number| format!("yes AND pay BETWEEN {number} AND 9000"), " OR ")), Ok(true));
    assert_eq!(run_predicate(format!("pay IN ({})", list(&|number| number.to_string(), ","))), Ok(true));
    assert_eq!(run_predicate(format!("cap IN ({})", list(&|number| format!("'{number}'"), ","))), Ok(false));
    assert_eq!(
        run_predicate(format!("CASE pay {} END = 9000", list(&|number| format!("WHEN {number} THEN {number}"), " "))),
        Ok(true)
    );
}

#[test]
fn size_is_bounded() {
    let of_length = |length: usize| format!("name <> '{}'", "a".repeat(length - "name <> ''".len()));
    assert_eq!(run_predicate(of_length(MAX_LENGTH)), Ok(true));
    assert!(run_predicate(of_length(MAX_LENGTH + 1)).unwrap_err().contains("1 MiB"));
    assert!(
        run_predicate(create_nested(30, "(", "yes", " BETWEEN false AND true)")).unwrap_err().contains("too complex")
    );
    assert!(run_predicate(create_nested(30, "replace(", "zip", ", '0', '0000')")).unwrap_err().contains("1 MiB"));
}
