//! The statistics that decide which data files are opened.

use std::sync::Mutex;

use serde_json::json;
use spilljoin_datasource::DeltaTable;
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::{PruningPredicate, ReadOptions, SectionStatistics, Value};

use super::writer::*;
use crate::support::TestDirectory;

/// Rejects every file, and records its bounds of `columns` as text.
struct BoundsRecorder {
    columns: Vec<usize>,
    bounds: Mutex<Vec<String>>,
}

impl PruningPredicate for BoundsRecorder {
    fn may_match(&self, statistics: &dyn SectionStatistics) -> bool {
        for column in &self.columns {
            let mut text = Vec::new();
            if let Some((min, max)) = statistics.get_bounds(*column) {
                min.push_text(&mut text);
                text.push(b' ');
                max.push_text(&mut text);
            }
            self.bounds.lock().unwrap().push(text.escape_ascii().to_string());
        }
        false
    }

    fn index_columns(&self) -> &[usize] {
        &self.columns
    }
}

#[test]
fn bounds_cover_what_writers_truncate_or_round() {
    let cases = [
        ("long", json!(-3), json!(i64::MAX), "-3 9223372036854775807"),
        ("long", json!(1), json!(2.5), ""),
        ("long", json!(1), json!(null), ""),
        ("string", json!("ab"), json!("cd"), "ab cd\\xff"),
        ("string", json!("ab"), json!("cd?\u{fffd}"), "ab cd\\xff"),
        ("date", json!("1969-12-31"), json!("2024-02-29"), "1969-12-31 2024-02-29"),
        ("decimal(9,2)", json!(-0.07), json!(1.149999999999999), "-0.08 1.16"),
        ("decimal(30,0)", json!(1), json!(i64::MAX), ""),
        ("double", json!(1.0), json!(2.0), ""),
        (
            "timestamp",
            json!("2024-01-01T10:00:00.000+01:00"),
            json!("2024-01-01T10:00:00.123Z"),
            "2024-01-01T08:59:00Z 2024-01-01T10:01:00.123Z",
        ),
        ("timestamp", json!("2024-01-01 10:00:00"), json!("2024-01-01T10:00:00"), ""),
        (
            "timestamp_ntz",
            json!("2024-01-01 10:00:00"),
            json!("2024-01-01T10:00:00.123"),
            "2024-01-01T09:59:00 2024-01-01T10:01:00.123",
        ),
    ];
    let dir = TestDirectory::new();
    let names = Vec::from_iter((0..cases.len()).map(|index| format!("c{index}")));
    let columns = Vec::from_iter(names.iter().zip(&cases).map(|(name, case)| (&**name, case.0)));
    let mut statistics = json!({ "numRecords": 1, "nullCount": { "c0": 0 } });
    for (name, (_, min, max, _)) in names.iter().zip(&cases) {
        (statistics["minValues"][name], statistics["maxValues"][name]) = (min.clone(), max.clone());
    }
    let adds = [statistics.to_string(), "{\"minValues\":".into()]
        .map(|text| set_field(create_add(&text.len().to_string()), "stats", text));
    let actions = [create_table(&columns, &[]), adds.into()].concat();
    write_commit(&dir, 0, &actions);
    let expected = [cases.iter().map(|case| case.3).collect(), vec![""; cases.len()]].concat();
    for _source in ["commit", "checkpoint"] {
        let table =
            DeltaTable::open(&dir.path("t"), &ReadOptions::default(), &RuntimeEnv::with_memory(64 << 20)).unwrap();
        let recorder = BoundsRecorder { columns: (0..cases.len()).collect(), bounds: Mutex::default() };
        let provider = table.open_files(&recorder).unwrap();
        assert_eq!((provider.files().len(), provider.columns().len()), (0, cases.len()));
        assert_eq!(recorder.bounds.into_inner().unwrap(), expected);
        dir.write(&get_log_path(0, "checkpoint.parquet"), encode_checkpoint(&actions));
    }
}

#[test]
fn only_files_whose_partition_matches_are_opened() {
    let dir = TestDirectory::new();
    let mut actions = create_table(&[("k", "long"), ("p", "integer")], &["p"]);
    for (name, value) in [("c", "1"), ("missing", "2"), ("a", "1"), ("b", "")] {
        let add = if name == "missing" { create_add(name) } else { write_keys(&dir, name, [1]) };
        actions.push(set_field(add, "partitionValues", json!({ "p": value })));
    }
    write_commit(&dir, 0, &actions);
    let env = RuntimeEnv::with_memory(64 << 20);
    let table = DeltaTable::open(&dir.path("t"), &ReadOptions::default(), &env).unwrap();
    let list_names = |predicate: fn(&dyn SectionStatistics) -> bool| -> String {
        let provider = table.open_files(&predicate).unwrap();
        provider.files().iter().map(|file| file.file.name().rsplit('/').next().unwrap()).collect()
    };
    assert_eq!(list_names(|file| file.get_constant(1) == Some(Value::Int(1))), "ac");
    assert_eq!(list_names(|file| file.get_bounds(1) == Some(&(Value::Int(1), Value::Int(1)))), "ac");
    assert_eq!(list_names(|file| file.is_all_null(1) && file.get_constant(1) == Some(Value::Null)), "b");
    assert_eq!(list_names(|file| file.get_constant(0).is_some() || file.get_bounds(9).is_some()), "");
    drop(table);
    assert_eq!(env.memory_pool.available_bytes(), env.memory_pool.limit_bytes());
}
