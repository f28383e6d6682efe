//! Any text is a usage error, or an expression whose evaluation agrees with the properties reported to the planner.
//! The input's first line is the text, and the next three are the fields `a`, `b` and `c`.
#![no_main]

use spilljoin_common::{ErrorKind, Result};
use spilljoin_expr::{AsOf, Expr, Key, KeyStatus, Match, Row, Scope, list_key_names};
use spilljoin_types::{Column, DataType, Value};

libfuzzer_sys::fuzz_target!(|input: &str| {
    let mut lines = input.split('\n');
    let text = lines.next().unwrap_or_default();
    let mut field =
        || lines.next().filter(|line| !line.is_empty()).map_or(Value::Null, |line| Value::text(line.as_bytes()));
    let columns = [
        ("a", DataType::DelimitedText, field()),
        ("b", DataType::DelimitedText, field()),
        ("c", DataType::DelimitedText, field()),
        ("i", DataType::Int, Value::Int(i64::MIN)),
        ("m", DataType::Decimal { scale: 2 }, Value::Decimal { units: -1250, scale: 2 }),
        ("f", DataType::Float, Value::Float(1e300)),
        ("j", DataType::Mixed, Value::Numeral(b"1.5e3")),
        ("y", DataType::Bool, Value::Bool(true)),
        ("d", DataType::Date, Value::Date(20_000)),
        ("t", DataType::Timestamp { zoned: true }, Value::Timestamp { nanos: -1, zoned: true }),
    ];
    let mut scope = Scope::default();
    for (index, (name, data_type, _)) in columns.iter().enumerate() {
        scope.add(None, name, Expr::column(index, &Column::new(*name, data_type.clone())));
    }
    let row = Values(columns.each_ref().map(|(.., value)| value.clone()));

    list_key_names(text);
    unwrap_unless_usage_error(AsOf::parse(text, input.split('\n').nth(4), &scope, 2));
    for selected in unwrap_unless_usage_error(Expr::parse_select(text, &scope)).unwrap_or_default() {
        let expr = selected.expr;
        assert!(!expr.to_string().is_empty());
        match expr.evaluate(&row) {
            Ok(value) => value.push_text(&mut Vec::new()),
            Err(fault) => assert!(expr.can_fail() && fault.error.kind() == ErrorKind::Data, "{}", fault.error),
        }
        let all_rules = Match { trim: true, case: true, unicode: true, number: true, blanks: true };
        for key in [Match::default(), all_rules].into_iter().flat_map(|rules| {
            let key = Key::new(vec![expr.clone()], rules);
            [key.clone(), key.into_sortable()]
        }) {
            let mut bytes = Vec::new();
            if key.encode(&row, b"", &mut bytes).is_ok_and(|status| status == KeyStatus::Valid) {
                key.format_key(&bytes);
            }
        }
    }
    if let Some(predicate) = unwrap_unless_usage_error(Expr::parse_predicate(text, &scope))
        && let Ok(passes) = predicate.evaluate_predicate(&row)
    {
        assert!(
            predicate.evaluate(&row).is_ok_and(|value| passes == (value == Value::Bool(true))) || predicate.can_fail()
        );
        let bounds = columns.each_ref().map(|(.., value)| (!value.is_null()).then(|| (value.clone(), value.clone())));
        assert!(predicate.may_match_statistics(&bounds.to_vec()) || !passes, "statistics would skip a row that passes");
    }
});

struct Values<'a>([Value<'a>; 10]);

impl<'a, 'b: 'a> Row<'a> for Values<'b> {
    fn get_value(&self, column: usize) -> Value<'a> {
        self.0[column].clone()
    }
}

fn unwrap_unless_usage_error<T>(parsed: Result<T>) -> Option<T> {
    parsed.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::Usage, "{error}")).ok()
}
