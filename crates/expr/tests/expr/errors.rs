use proptest::prelude::*;
use spilljoin_expr::Expr;

use crate::sample::{check_cases, create_seeded_config, evaluate_to_text, row, scope};

#[test]
fn error_location_is_underlined() {
    for (source, carets) in [
        ("pay > 1 AND nmae = 'x'", "            ^^^^"),
        ("name = 'É' AND pay > cap", "               ^^^^^^^^^"),
        ("yes AND pay", "        ^^^"),
        ("pay > > 1", "      ^"),
        ("pay > 1 cap", "        ^"),
        ("pay >", "     ^"),
        ("name = 'open", "       ^"),
        ("(pay > 1", "        ^"),
    ] {
        let message = Expr::parse_predicate(source, &scope()).unwrap_err().to_string();
        assert!(message.contains(&format!("\n    {source}\n    {carets}\n")), "{message}");
    }
}

#[test]
fn excerpt_is_limited_to_the_text_near_the_error() {
    let source = format!("yes AND\n{}nmae = 1", "yes AND ".repeat(500));
    let message = Expr::parse_predicate(&source, &scope()).unwrap_err().to_string();
    let [excerpt, carets] = [1, 2].map(|line| message.lines().nth(line).unwrap());
    assert!(excerpt.len() < 110 && excerpt.find("nmae") == carets.find("^^^^"), "{message}");
}

#[test]
fn invalid_regex_is_the_source_of_the_error() {
    let error = Expr::parse_predicate("regexp_like(name, '(')", &scope()).unwrap_err();
    assert!(std::error::Error::source(&error).unwrap().is::<regex_syntax::Error>());
}

#[test]
fn errors_have_a_remedy() {
    check_cases(
        "nmae = 'x' => usage; nmae; left.csv; pay, cap; did you mean \"name\"
        name = \"Quux\" => usage; 'single quotes'
        lowr(name) => usage; did you mean lower
        lower(name, 1) => usage; lower(x)
        lower() => usage; lower(x)
        regexp_like(name, '(') => usage; regular expression
        regexp_like(name, zip) => usage; cannot be a pattern
        name LIKE 'a' ESCAPE 'ab' => usage; one character
        pay & 1 => usage; do not support
        pay IN (SELECT 1) => usage; help:
        NOT pay => usage; test is needed",
    );
}

#[test]
fn invalid_value_is_reported_with_its_column() {
    let predicate = Expr::parse_predicate("pay > 1 AND bad > 10000", &scope()).unwrap();
    let eval_error = predicate.evaluate_predicate(&row()).unwrap_err();
    assert_eq!(eval_error.column, predicate.list_columns().pop());
    let expected = "column bad holds 'n/a', which is not a number\n  help: if it stands for no value, add --null 'n/a'";
    assert_eq!(eval_error.error.to_string(), expected);
}

const TOKENS: &str = "pay none bad int float date time wall utc yes mixed_number nested NULL 0 1.5 1e38 '' 'é' \
    '2020-01-31' ( ) , + - * / % || = < AND OR NOT IS IN BETWEEN LIKE CASE WHEN THEN END INTERVAL :: . \"";
const TEMPLATES: &str = "@ + @;@ - @;@ * @;@ / @;@ % @;@ || @;@ = @;@ < @;@ AND @;NOT @;-@;@ IN (@, @);@ ILIKE @;\
    @ BETWEEN @ AND @;@ IS DISTINCT FROM @;CASE WHEN yes THEN @ ELSE @ END;coalesce(@, @);nullif(@, @);abs(@);\
    year(@);substr(@, @, @);trim(@, @);replace(@, @, @);number(@);text(@);date(@);timestamp(@);time(@);\
    @ + INTERVAL '1h';CAST(@ AS DOUBLE);CAST(@ AS INT)";

fn any_token(count: usize) -> impl Strategy<Value = String> {
    prop::sample::select(TOKENS.split(' ').take(count).map(String::from).collect::<Vec<_>>())
}

fn any_expression() -> impl Strategy<Value = String> {
    any_token(19).prop_recursive(3, 8, 2, |operand| {
        let template = prop::sample::select(TEMPLATES.split(';').collect::<Vec<_>>());
        (template, prop::collection::vec(operand, 3)).prop_map(|(template, operands)| {
            operands.iter().fold(format!("({template})"), |text, operand| text.replacen('@', operand, 1))
        })
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 5000, ..create_seeded_config() })]

    #[test]
    fn any_tokens_give_a_predicate_or_a_remedy(words in prop::collection::vec(any_token(usize::MAX), 0..7)) {
        if let Err(error) = Expr::parse_predicate(&words.join(" "), &scope()) {
            assert!(error.to_string().contains("help: "), "{error}");
        }
    }

    /// `evaluate_to_text` also checks every evaluation error against `can_fail`.
    #[test]
    fn any_expression_gives_a_value_or_a_remedy(source in any_expression()) {
        let actual = evaluate_to_text(&source);
        assert_eq!(actual.starts_with("usage ") || actual.starts_with("data "), actual.contains("help: "), "{actual}");
    }
}
