//! Range joins of every shape and type against a nested loop. The tables hold integers, spelled as values of each type.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, Ipv6Addr};

use spilljoin::{How, Join, Order, Output, Settings, Size, Step, Strategy, Tuning};

use crate::case::{JOIN_TYPES, Random};
use crate::for_each_seed;
use crate::runner::read_table;

/// A function that converts text, and an increasing spelling of the integers from 0.
type Domain = (&'static str, fn(i64) -> String);

const DOMAINS: [Domain; 9] = [
    ("number({})", |value| (value - 20).to_string()),
    ("number({})", |value| format!("{}e-2", value - 20)),
    ("number({})", |value| format!("1234567890123456{:04}", value * 10)),
    ("CAST({} AS DOUBLE)", |value| format!("{}e-1", value - 20)),
    ("text({})", |value| format!("same prefix {value:03}")),
    ("text({})", |value| format!("{value:03}{}", "x".repeat(value as usize % 7))),
    ("date({})", |value| format!("{}-01-31", 1900 + 9 * value)),
    ("timestamp({})", |value| format!("{}-01-31 00:00:00.00000000{}Z", 2080 + value / 2, value % 2)),
    ("inet({})", |value| match value {
        ..5 => Ipv6Addr::from(value as u128).to_string(),
        5..40 => Ipv4Addr::from(value as u32 * 77).to_string(),
        _ => format!("2001:db8::{value:x}"),
    }),
];

/// A predicate, in which `{a}` and `{b}` are the left bounds and `{c}` and `{d}` the right ones, and its result. It is
/// null if a bound that it reads is.
type Shape = (&'static str, fn([i64; 4]) -> bool);

const SHAPES: [Shape; 9] = [
    ("{a} BETWEEN c AND d", |[a, _, c, d]| c <= a && a <= d),
    ("{a} >= c AND d > {a}", |[a, _, c, d]| c <= a && a < d),
    ("a < {c} AND {c} < b", |[a, b, c, _]| a < c && c < b),
    ("{a} < d AND {c} < b", |[a, b, c, d]| a < d && c < b),
    ("NOT ({b} < c OR {d} < a)", |[a, b, c, d]| b >= c && d >= a),
    ("{a} <= c AND {d} <= b", |[a, b, c, d]| a <= c && d <= b),
    ("{a} <= d AND {b} >= c AND {a} <> c", |[a, b, c, d]| a <= d && b >= c && a != c),
    ("{a} > c", |[a, _, c, _]| a > c),
    ("{a} > c AND {b} > d", |[a, b, c, d]| a > c && b > d),
];

/// Shapes that need the first domain.
const BANDS: [Shape; 4] = [
    ("abs(a - c) <= 3", |[a, _, c, _]| (a - c).abs() <= 3),
    ("{a} BETWEEN c - 1 AND c + 4", |[a, _, c, _]| (-1..=4).contains(&(a - c))),
    ("c - a > 2 AND 9 + a - c >= 0", |[a, _, c, _]| (3..=9).contains(&(c - a))),
    ("abs(CAST(c AS DOUBLE) - a) < 2", |[a, _, c, _]| (a - c).abs() < 2),
];

/// A key, and two bounds.
type Row = [Option<i64>; 3];

fn generate_table(rng: &mut Random<'_>, key_count: usize) -> Vec<Row> {
    let (row_count, max_len) = (rng.choose(&[0, 3, 20, 60, 150]), rng.choose(&[1, 6, 60]));
    let generate_row = |_| {
        let start = rng.next_below(60);
        let end = if rng.one_in(10) { rng.next_below(120) } else { start + rng.next_below(max_len) };
        [rng.next_below(key_count), start, end].map(|value| (!rng.one_in(15)).then_some(value as i64))
    };
    (0..row_count).map(generate_row).collect()
}

fn format_table(header: &str, rows: &[Row], spell: fn(i64) -> String) -> String {
    let format_row = |(index, [key, start, end]): (usize, &Row)| {
        let [start, end] = [start, end].map(|bound| bound.map_or_default(spell));
        format!("{index},{},{start},{end}\n", key.map_or_default(|key| key.to_string()))
    };
    format!("{header}\n") + &rows.iter().enumerate().map(format_row).collect::<String>()
}

/// Returns the indexes of the left and the right row of each result row, in left order.
fn compute_expected(
    tables: &[Vec<Row>; 2],
    how: How,
    is_match: impl Fn(&Row, &Row) -> bool,
) -> Vec<[Option<usize>; 2]> {
    let (mut rows, mut unmatched_right) = (Vec::new(), BTreeSet::from_iter(0..tables[1].len()));
    for (left_index, left) in tables[0].iter().enumerate() {
        let matches = Vec::from_iter((0..tables[1].len()).filter(|index| is_match(left, &tables[1][*index])));
        matches.iter().for_each(|index| _ = unmatched_right.remove(index));
        match (how, matches.is_empty()) {
            (How::Semi, false) | (How::Anti | How::Left | How::Full, true) => rows.push([Some(left_index), None]),
            (How::Semi | How::Anti, _) => {}
            _ => rows.extend(matches.iter().map(|index| [Some(left_index), Some(*index)])),
        }
    }
    rows.extend(
        unmatched_right.into_iter().filter(|_| matches!(how, How::Right | How::Full)).map(|index| [None, Some(index)]),
    );
    rows
}

#[test]
fn range_joins_match_a_nested_loop() {
    let mut observed = BTreeSet::new();
    for_each_seed(900, |rng| {
        let ((conversion, spell), (template, accepts)) =
            if rng.one_in(4) { (DOMAINS[0], rng.choose(&BANDS)) } else { (rng.choose(&DOMAINS), rng.choose(&SHAPES)) };
        let predicate = ["a", "b", "c", "d"].iter().fold(template.to_owned(), |predicate, name| {
            predicate.replace(&format!("{{{name}}}"), &conversion.replace("{}", name))
        });
        let (how, key_count) = (rng.choose(&JOIN_TYPES), rng.choose(&[1, 3, 12, 200]));
        let has_key = how != How::Cross && rng.one_in(2);
        let (tables, directory) = ([(); 2].map(|()| generate_table(rng, key_count)), tempfile::tempdir().unwrap());
        let [left_path, right_path, output_path] =
            ["a.csv", "b.csv", "out.csv"].map(|name| directory.path().join(name));
        std::fs::write(&left_path, format_table("x,k,a,b", &tables[0], spell)).unwrap();
        std::fs::write(&right_path, format_table("y,k,c,d", &tables[1], spell)).unwrap();

        let is_filter = matches!(how, How::Inner | How::Cross) && rng.one_in(2);
        let step = Step {
            on: has_key.then(|| "k".into()),
            how,
            filter: is_filter.then(|| predicate.clone()),
            condition: (!is_filter).then(|| predicate.clone()),
            select: Some(if matches!(how, How::Semi | How::Anti) { "x, NULL AS y" } else { "x, y" }.into()),
            ..Step::new(right_path)
        };
        let tuning = Tuning {
            max_table_bytes: rng.choose(&[None, None, Some(1), Some(700), Some(3000)]),
            max_group_bytes: rng.choose(&[None, Some(1), Some(300)]),
            max_ordered_input_bytes: rng.choose(&[None, Some(0)]),
            block_bytes: rng.choose(&[None, Some(16), Some(200)]),
            constant_hash: rng.one_in(4),
            ..Tuning::default()
        };
        let (strategy, order) = (
            rng.choose(&[Strategy::Auto, Strategy::Auto, Strategy::ReduceSide]),
            rng.choose_optional(3, &[Order::Left]),
        );
        let description = format!("{how} {predicate} {has_key} {strategy} {order:?} {tuning:?} {tables:?}");
        let settings = Settings {
            memory: Some(Size(64 << 20)),
            threads: Some(rng.choose(&[1, 3])),
            tuning,
            ..Settings::default()
        };
        let join = Join { left: left_path.into(), steps: vec![step], strategy, order };
        let stats =
            join.run(&Output::file(&output_path), &settings).unwrap_or_else(|error| panic!("{error} in {description}"));

        let is_read = ["a", "b", "c", "d"]
            .map(|name| template.split(|letter: char| !letter.is_alphabetic()).any(|word| word == name));
        let mut expected = compute_expected(&tables, how, |left, right| {
            let bounds = [left[1], left[2], right[1], right[2]];
            (!has_key || (left[0].is_some() && left[0] == right[0]))
                && bounds.iter().zip(is_read).all(|(bound, is_read)| bound.is_some() || !is_read)
                && accepts(bounds.map(|bound| bound.unwrap_or(0)))
        });
        let parse_row =
            |row: &Vec<Option<String>>| [0, 1].map(|side| row[side].as_ref().map(|index| index.parse().unwrap()));
        let mut actual = Vec::from_iter(read_table(&output_path).iter().map(parse_row));
        if order.is_none() {
            actual.sort_unstable();
            expected.sort_unstable();
        }
        assert_eq!(actual, expected, "{description}");
        let first_stage = stats.stages[0].name.ends_with("a.csv");
        observed.insert((stats.stages.iter().any(|stage| stage.name == "sweep intervals"), first_stage));
    });
    assert_eq!(observed.len(), 4, "each side must be indexed, in memory and in blocks: {observed:?}");
}
