//! Prints the time per row of common predicates and keys on text: `cargo run --release --example row_rates`.

use std::hint::black_box;
use std::time::Instant;

use spilljoin_common::Result;
use spilljoin_expr::{Expr, Key, Scope};
use spilljoin_types::{Column, DataType, Value};

const NAMES: [&str; 6] = ["day", "phone", "mode", "price", "id", "name"];
const ROW_COUNT: u64 = 1 << 12;

fn main() -> Result<()> {
    let mut scope = Scope::default();
    for (index, name) in NAMES.into_iter().enumerate() {
        scope.add(None, name, Expr::column(index, &Column::new(name, DataType::DelimitedText)));
    }
    let rows: Vec<_> = (0..ROW_COUNT).map(generate_row).collect();
    for text in [
        "day < '1994-01-01'",
        "day BETWEEN '1994-01-01' AND '1994-12-31'",
        "phone LIKE '25-%'",
        "mode = 'AIR'",
        "mode IN ('AIR', 'MAIL', 'SHIP')",
        "price > 100",
        "id > 100",
        "id IN (1, 2, 3)",
        "price * 2 > 100",
    ] {
        let predicate = Expr::parse_predicate(text, &scope)?;
        print_row_time(text, &rows, |row| {
            predicate.evaluate_predicate(&|column: usize| Value::text(row[column].as_bytes())).ok()
        });
    }
    let keys = [("id", ""), ("id,mode", ""), ("name", "trim"), ("name", "case"), ("id", "number"), ("price", "number")];
    for (list, rules) in keys {
        let (key, mut out) = (Key::new(Expr::parse_keys(list, &scope)?, rules.parse()?), Vec::new());
        print_row_time(&format!("key {list} {rules}"), &rows, |row| {
            black_box(&mut out).clear();
            key.encode(&|column: usize| Value::text(row[column].as_bytes()), b"", &mut out).ok().map(|_| true)
        });
    }
    Ok(())
}

fn generate_row(number: u64) -> [String; 6] {
    let random = number.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 24;
    [
        format!("{}-{:02}-{:02}", 1992 + random % 7, 1 + random % 12, 1 + random / 7 % 28),
        format!("{}-555-{:04}", 10 + random % 25, random % 10_000),
        ["AIR", "MAIL", "RAIL", "SHIP", "TRUCK"][(random % 5) as usize].into(),
        format!("{}.{:02}", random % 100_000, random / 11 % 100),
        (random % 60_000_000).to_string(),
        format!(" Customer#{:07} ", random % 1_000_000),
    ]
}

fn print_row_time(label: &str, rows: &[[String; 6]], mut work: impl FnMut(&[String; 6]) -> Option<bool>) {
    let passes = (0..200).map(|_| {
        let start = Instant::now();
        for row in rows {
            black_box(work(row));
        }
        start.elapsed()
    });
    println!("{:5.1} ns  {label}", passes.min().unwrap_or_default().as_secs_f64() * 1e9 / ROW_COUNT as f64);
}
