//! Compares joins of seeded random tables with deletion vectors against a list of their live rows.

use fastrand::Rng;
use serde_json::{Value, json};
use spilljoin::{How, Input, Join, Order, Output, Settings, Size, Step, Strategy, Tuning};

use super::writer::*;
use crate::support::{TestDirectory, parse_sorted_rows};

const KEY_LIMIT: i64 = 50;

struct Row {
    id: i64,
    key: i64,
    note: Option<String>,
    partition: usize,
}

fn choose_deleted_rows(rng: &mut Rng, row_count: u64) -> Vec<u64> {
    let (start, end) = (rng.u64(0..row_count), rng.u64(0..=row_count));
    match rng.u8(0..5) {
        0 => Vec::from_iter(0..row_count),
        1 => Vec::from_iter(start.min(end)..start.max(end)),
        2 => vec![0, row_count - 1],
        _ => Vec::from_iter((0..row_count).filter(|_| rng.u8(0..3) == 0)),
    }
}

/// Writes the table `t`, some of whose files have deletion vectors, and returns its live rows in table order.
fn write_table(dir: &TestDirectory, rng: &mut Rng) -> Vec<Row> {
    let (mut live_rows, mut adds, mut vectors) = (Vec::new(), Vec::new(), Vec::new());
    for partition in 0..4 {
        let row_count = rng.choice([2, 700, 2500]).unwrap();
        let create_row = |index: i64| Row {
            id: 10_000 * partition as i64 + index,
            key: rng.i64(0..KEY_LIMIT),
            note: (rng.u8(0..5) > 0).then(|| format!("n{}", rng.u8(0..9))),
            partition,
        };
        let rows = Vec::from_iter((0..row_count).map(create_row));
        let values = Vec::from_iter(rows.iter().map(|row| json!({ "id": row.id, "k": row.key, "note": row.note })));
        let fields = "optional int64 id; optional int64 k; optional binary note (STRING);";
        dir.write(&format!("t/{partition}"), encode_parquet(fields, &values, rng.choice([400, 5000]).unwrap()));
        adds.push(set_field(
            create_add(&partition.to_string()),
            "partitionValues",
            json!({ "p": partition.to_string() }),
        ));
        let deleted_rows = if rng.u8(0..3) > 0 { choose_deleted_rows(rng, row_count as u64) } else { Vec::new() };
        live_rows.extend(rows.into_iter().filter(|row| deleted_rows.binary_search(&(row.id as u64 % 10_000)).is_err()));
        vectors.push(deleted_rows);
    }
    let header = create_table(&[("id", "long"), ("p", "integer"), ("k", "long"), ("note", "string")], &["p"]);
    write_commit(dir, 0, &[header, adds.clone()].concat());
    let mut actions: Vec<Value> = Vec::new();
    for ((add, rows), stored) in adds.into_iter().zip(&vectors).zip(write_deletion_vectors(dir, &vectors)) {
        let descriptor = if rng.bool() { stored } else { create_inline_vector(rows) };
        actions.extend([create_remove(&add), set_field(add, "deletionVector", descriptor)]);
    }
    write_commit(dir, 1, &actions);
    live_rows
}

#[test]
fn joins_match_the_live_rows_on_every_path() {
    let rounds = std::env::var("SPILLJOIN_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap());
    type Predicate = (&'static str, fn(&Row) -> bool);
    let predicates: [Predicate; _] = [
        ("", |_| true),
        ("", |_| true),
        ("k < 5", |row| row.key < 5),
        ("id >= 10350 AND id < 20650", |row| (10_350..20_650).contains(&row.id)),
        ("p <> 1 AND note = 'n3'", |row| row.partition != 1 && row.note.as_deref() == Some("n3")),
    ];
    for seed in 0..6 * rounds {
        let (dir, mut rng) = (TestDirectory::new(), Rng::with_seed(seed));
        let rows = write_table(&dir, &mut rng);
        for _ in 0..12 {
            let (key_count, (predicate, is_selected)) =
                (rng.choice([3, KEY_LIMIT]).unwrap(), rng.choice(predicates).unwrap());
            let (how, has_filenames, is_ordered) =
                (rng.choice([How::Inner, How::Left]).unwrap(), rng.bool(), rng.bool());
            dir.generate_csv("keys.csv", "k,name", key_count as usize, |key| format!("{key},k{key}"));
            let mut expected = format!("id,p,k,note,{}name\n", if has_filenames { "file," } else { "" });
            for row in rows.iter().filter(|row| is_selected(row) && (how == How::Left || row.key < key_count)) {
                let Row { id, key, note, partition } = row;
                let file =
                    if has_filenames { format!("{}/{partition},", dir.path("t").display()) } else { String::new() };
                let name = if *key < key_count { format!("k{key}") } else { String::new() };
                expected += &format!("{id},{partition},{key},{},{file}{name}\n", note.as_deref().unwrap_or_default());
            }

            let left = Input { filename_column: has_filenames.then(|| "file".into()), ..Input::new(dir.path("t")) };
            let mut step = Step { how, ..Step::on(dir.path("keys.csv"), "k") };
            if !predicate.is_empty() {
                step = step.with_left_where(predicate);
            }
            let strategy = rng.choice([Strategy::Auto, Strategy::Replicated, Strategy::ReduceSide]).unwrap();
            let join = Join { left, steps: vec![step], strategy, order: is_ordered.then_some(Order::Left) };
            let tuning = Tuning {
                batch_bytes: rng.choice([None, Some(500)]).unwrap(),
                min_copied_row_count: Some(1),
                max_ordered_input_bytes: Some(0),
                ..Tuning::default()
            };
            let settings = Settings {
                memory: Some(Size(64 << 20)),
                threads: Some(rng.usize(1..4)),
                tuning,
                ..Settings::default()
            };
            let output_name = rng.choice(["out.csv", "out.parquet", "out.parquet"]).unwrap();
            let case = format!("seed {seed}: {join:?} to {output_name}");
            let stats = join.run(&Output::file(dir.path(output_name)), &settings).unwrap();
            assert!(stats.inputs[0].rows_read <= rows.len() as u64, "{case}");
            if output_name == "out.csv" {
                let actual = dir.read(output_name);
                assert!(
                    if is_ordered {
                        actual == expected
                    } else {
                        parse_sorted_rows(&actual) == parse_sorted_rows(&expected)
                    },
                    "{case}"
                );
            } else {
                assert!(dir.run_spilljoin("sort out.parquet --on id") == expected, "{case}");
            }
        }
    }
}
