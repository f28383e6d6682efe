use spilljoin_expr::{Expr, Scope, list_key_names};
use spilljoin_types::{Column, DataType};

use crate::sample::{check_cases, create_scope};

fn create_text_scope(names: &[&str]) -> Scope {
    create_scope(names.iter().map(|name| (*name, DataType::DelimitedText))).with_source_name("right.csv")
}

fn list_key_columns(list: &str, scope: &Scope) -> Vec<Vec<usize>> {
    Expr::parse_keys(list, scope).unwrap().iter().map(Expr::list_columns).collect()
}

fn create_join_scope() -> Scope {
    let mut scope = Scope::default();
    let columns = [("left", "id"), ("left", "name"), ("right", "name"), ("right", "Bin No")];
    for (index, (side, name)) in columns.into_iter().enumerate() {
        for qualifier in [None, Some(side)] {
            scope.add(qualifier, name, Expr::column(index, &Column::new(name, DataType::DelimitedText)));
        }
    }
    scope
}

#[test]
fn bare_column_name_resolves_without_quotes() {
    let names = ["park.key", "Park Name", "order", "1", "Owner's", "a-b", "Price (USD)", "null"];
    assert_eq!(
        list_key_columns(&names.join(", "), &create_text_scope(&names)),
        [[0], [1], [2], [3], [4], [5], [6], [7]]
    );
    let list = "\"x,y\", replace(a, ',', \"x,y\"), a || ','";
    assert_eq!(list_key_columns(list, &create_text_scope(&["x,y", "a"])), [vec![0], vec![0, 1], vec![1]]);
}

#[test]
fn inside_expressions_names_are_quoted_as_in_sql() {
    check_cases(
        "\"Park Name\" || order => Elm1
        \"park name\" || ZIP => Elm007
        Park Name = 'Elm' => usage; double quotes",
    );
}

#[test]
fn exact_name_takes_precedence_and_several_normalized_matches_are_ambiguous() {
    let scope = create_text_scope(&["ID ", "id", "Code "]);
    assert_eq!(list_key_columns("id,code", &scope), [[1], [2]]);
    assert!(Expr::parse_keys("Id", &scope).unwrap_err().to_string().contains("ambiguous"));
    let message = Expr::parse_predicate("name = 'x'", &create_join_scope()).unwrap_err().to_string();
    assert!(message.contains("left.name or right.name"), "{message}");
}

#[test]
fn unknown_key_error_has_file_header_and_hint() {
    let hints = [("cde", "did you mean \"code\""), ("id", "--no-header"), ("1", "--no-header"), ("My Key", "My Key")];
    for (key, hint) in hints {
        let message = Expr::parse_keys(key, &create_text_scope(&["code", "bin"])).unwrap_err().to_string();
        assert!(["right.csv", "code, bin", hint].iter().all(|word| message.contains(word)), "{message}");
    }
    assert!(Expr::parse_keys("code,", &create_text_scope(&["code"])).unwrap_err().to_string().contains("empty item"));
}

#[test]
fn equality_is_rejected_as_key_unless_named_or_parenthesized() {
    let scope = create_text_scope(&["boss", "id", "a=b"]);
    for key in ["boss=id", "id = id", "id=elsewhere"] {
        assert!(Expr::parse_keys(key, &scope).unwrap_err().to_string().contains("--left-on a --right-on b"), "{key}");
    }
    assert_eq!(list_key_columns("(boss = id), a=b", &scope), [vec![0, 1], vec![2]]);
}

#[test]
fn numeric_column_name_is_not_parsed_as_a_constant() {
    let scope = create_text_scope(&["1", "2023", "2024", "2024-01"]);
    assert!(Expr::parse_select("2024-01,2024-03", &scope).unwrap_err().to_string().contains("no column named 2024-03"));
    assert_eq!(Expr::parse_select("2*3", &scope).unwrap()[0].name, "2*3");
    assert!(Expr::parse_predicate("2024 > 2023", &scope).unwrap_err().to_string().contains("as \"2024\""));
    for test in ["1 = 1", "7 > 5", "\"2024\" > 2023"] {
        assert!(Expr::parse_predicate(test, &scope).is_ok(), "{test}");
    }
}

#[test]
fn select_list_supports_wildcards_qualifiers_and_aliases() {
    let list = "left.*, right.name AS manager, right.Bin No, CAST(id AS INT), id + 1 as \"next as id\", ID, 1 AS one";
    let selected = Expr::parse_select(list, &create_join_scope()).unwrap();
    let actual: Vec<_> = selected.iter().map(|item| (&*item.name, item.is_aliased, item.expr.as_column())).collect();
    let expected = [
        ("id", false, Some(0)),
        ("name", false, Some(1)),
        ("manager", true, Some(2)),
        ("Bin No", false, Some(3)),
        ("CAST(id AS INT)", false, None),
        ("next as id", true, None),
        ("id", false, Some(0)),
        ("one", true, None),
    ];
    assert_eq!(actual, expected);
    assert_eq!(Expr::parse_select("*", &create_join_scope()).unwrap().len(), 4);
}

#[test]
fn key_list_reports_referenced_names() {
    let actual = list_key_names("Park Name, date(shipped, '%m,%d') || left.\"a b\"");
    assert_eq!(actual.len(), 2);
    assert_eq!(actual[0].text, "Park Name");
    assert_eq!(actual[1].referenced_columns, ["shipped", "a b"]);
}
