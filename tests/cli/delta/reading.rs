//! The rows and the columns of valid tables.

use std::fs::{self, File};
use std::sync::Arc;

use parquet::data_type::{Int96, Int96Type};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use serde_json::{Value, json};

use super::writer::*;
use crate::support::{TestDirectory, assert_contains};

/// Asserts that the table `t`, sorted by `k`, is `expected` as JSON Lines, both directly and through a Parquet output.
#[track_caller]
fn assert_rows(dir: &TestDirectory, expected: &[&str]) {
    dir.write("all.csv", "k\n1\n2\n3\n4\n");
    dir.run_spilljoin("t all.csv --on k --how left -o out.parquet");
    for table in ["t", "out.parquet"] {
        let result = dir.run_ok(&format!("spilljoin sort {table} --on k --output-format jsonl"));
        assert_eq!((Vec::from_iter(result.stdout.lines()), &*result.stderr), (expected.to_vec(), ""), "{table}");
    }
}

fn read_output_schema(dir: &TestDirectory) -> String {
    let reader = SerializedFileReader::new(File::open(dir.path("out.parquet")).unwrap()).unwrap();
    let mut text = Vec::new();
    parquet::schema::printer::print_schema(&mut text, reader.metadata().file_metadata().schema());
    String::from_utf8(text).unwrap()
}

#[test]
fn each_version_has_its_own_rows() {
    let dir = create_versioned_table();
    dir.write("t/uncommitted.parquet", dir.read_bytes("t/a.parquet"));
    dir.assert_joins("t keys.csv --on k", "k,name\n1,one\n4,four\n");
    dir.assert_joins("keys.csv t/ --on k --right-table-version 0", "k,name\n1,one\n2,two\n");
    dir.assert_joins("t keys.csv --on k --table-version 1", "k,name\n1,one\n2,two\n4,four\n");
    dir.assert_joins("t t --on k --how anti --left-table-version 1", "k\n2\n");
}

#[test]
fn every_kind_of_checkpoint_replaces_earlier_commits() {
    let uuid = "checkpoint.00000000-0000-4000-8000-000000000000";
    for kind in ["classic", "multi-part", "v2"] {
        let dir = TestDirectory::new();
        let adds = [1, 2, 3].map(|key| write_keys(&dir, &format!("{key}.parquet"), [key]));
        let mut header = vec![create_protocol(&["v2Checkpoint"]), create_metadata(&[create_field("k", "long")], &[])];
        let write_part = |extension: &str, actions: &[Value]| {
            dir.write(&get_log_path(7, extension), encode_checkpoint(actions));
        };
        match kind {
            "classic" => write_part("checkpoint.parquet", &[&header[..], &adds].concat()),
            "multi-part" => {
                write_part("checkpoint.0000000001.0000000002.parquet", &adds[..2]);
                write_part("checkpoint.0000000002.0000000002.parquet", &[&header, &adds[2..]].concat());
            }
            _ => {
                dir.write("t/_delta_log/_sidecars/files.parquet", encode_checkpoint(&adds));
                header.push(json!({ "checkpointMetadata": { "version": 7 } }));
                header.push(json!({ "sidecar": { "path": "files.parquet", "sizeInBytes": 1, "modificationTime": 0 } }));
                dir.write(&get_log_path(7, &format!("{uuid}.json")), format_actions(&header));
            }
        }
        write_commit(&dir, 8, &[create_remove(&adds[1]), write_keys(&dir, "4.parquet", [4])]);
        // A writer that crashed can leave an empty checkpoint.
        dir.write(&get_log_path(8, "checkpoint.parquet"), "");
        assert_eq!(dir.run_spilljoin("sort t --on k"), "k\n1\n3\n4\n", "{kind}");
        assert_eq!(dir.run_spilljoin("sort t --on k --table-version 7"), "k\n1\n2\n3\n", "{kind}");
        dir.assert_fails("spilljoin sort t --on k --table-version 6", 1, &["no version 6", "from 7 to 8"]);
    }
}

#[test]
fn partition_values_have_their_types_and_positions() {
    let dir = TestDirectory::new();
    let partitions = [
        ("n", "short", "-7"),
        ("s", "string", "a/b %"),
        ("day", "date", "2024-02-29"),
        ("price", "decimal(5,2)", "1.50"),
        ("flag", "boolean", "true"),
        ("ratio", "float", "1.1"),
        ("at", "timestamp", "2024-01-02T03:04:05.000006+01:00"),
        ("local", "timestamp_ntz", "2024-01-02 03:04:05"),
    ];
    let mut columns = Vec::from(partitions.map(|(name, data_type, _)| (name, data_type)));
    columns.insert(1, ("k", "long"));
    let mut actions = create_table(&columns, &partitions.map(|(name, ..)| name));
    // The log's value takes precedence over a stored one.
    write_data_file(&dir, "s=a%2Fb c/1.parquet", "optional int64 k; optional int32 n;", &[json!({ "k": 1, "n": 9 })]);
    let values = Value::from_iter(partitions.map(|(name, _, value)| (name, value)));
    actions.push(set_field(create_add("s=a%252Fb%20c/1.parquet"), "partitionValues", values));
    actions.push(set_field(write_keys(&dir, "2.parquet", [2]), "partitionValues", json!({ "n": null, "s": "" })));
    write_commit(&dir, 0, &actions);
    let first_row = r#"{"n":-7,"k":1,"s":"a/b %","day":"2024-02-29","price":1.50,"flag":true,"ratio":1.1,"at":"2024-01-02T02:04:05.000006Z","local":"2024-01-02T03:04:05"}"#;
    let second_row =
        r#"{"n":null,"k":2,"s":null,"day":null,"price":null,"flag":null,"ratio":null,"at":null,"local":null}"#;
    assert_rows(&dir, &[first_row, second_row]);
    assert_contains(&read_output_schema(&dir), &["INT32 n (INTEGER(16,true))", "price (DECIMAL(5,2))", "FLOAT ratio"]);
    dir.write("days.csv", "day,n\n2024-02-29,-07\n");
    dir.assert_joins("t days.csv --on day,n --where 'price > 1.2 AND flag' --select k", "k\n1\n");
    assert_eq!(
        dir.run_spilljoin("t all.csv --on k --null 'a/b %' --where 's IS NULL' --select k --order key"),
        "k\n1\n2\n"
    );
}

#[test]
fn column_mapping_renames_reorders_adds_and_drops_nested_fields() {
    let map_field = |name: &str, id: i32, data_type: Value| {
        let mut field = create_field(name, data_type);
        field["metadata"] =
            json!({ "delta.columnMapping.id": id, "delta.columnMapping.physicalName": format!("c{id}") });
        field
    };
    let point = create_struct(&[map_field("y", 8, "long".into()), map_field("x", 7, "long".into())]);
    let points = json!({ "type": "array", "elementType": point, "containsNull": true });
    let members = [
        map_field("added", 10, "date".into()),
        map_field("points", 6, points),
        map_field("label", 5, "string".into()),
        map_field("last", 11, create_struct(&[map_field("inner", 12, "long".into())])),
    ];
    let fields = [
        map_field("s", 2, create_struct(&members)),
        map_field("k", 1, "long".into()),
        map_field("p", 9, "long".into()),
    ];
    // In id mode the stored names are irrelevant.
    for (mode, prefix) in [("name", "c"), ("id", "other")] {
        let dir = TestDirectory::new();
        let mut metadata = create_metadata(&fields, &["p"]);
        metadata["metaData"]["configuration"] =
            json!({ "delta.columnMapping.mode": mode, "delta.columnMapping.maxColumnId": "12" });
        let stored_fields = "optional int64 c1 = 1; optional int64 c3 = 3; optional group c2 = 2 {
            optional group c4 (LIST) = 4 { repeated group list { optional int64 element; } }
            optional binary c5 (STRING) = 5;
            optional group c6 (LIST) = 6 { repeated group list {
                optional group element { optional int64 c7 = 7; optional int64 c8 = 8; }
            } }
        }";
        let rows = r#"[
            {"c1":1,"c3":0,"c2":{"c4":[5,6],"c5":"a","c6":[{"c7":1,"c8":2},null,{"c8":4}]}}, {"c1":2}, {"c1":3,"c2":{}}
        ]"#;
        let rename = |text: &str| {
            (1..=8).fold(text.to_owned(), |text, id| text.replace(&format!("c{id}"), &format!("{prefix}{id}")))
        };
        let rows: Vec<Value> = serde_json::from_str(&rename(rows)).unwrap();
        let add = write_data_file(&dir, "a.parquet", &rename(stored_fields), &rows);
        let add = set_field(add, "partitionValues", json!({ "c9": "5" }));
        write_commit(&dir, 0, &[create_protocol(&["columnMapping"]), metadata, add]);
        assert_rows(
            &dir,
            &[
                r#"{"s":{"added":null,"points":[{"y":2,"x":1},null,{"y":4,"x":null}],"label":"a","last":null},"k":1,"p":5}"#,
                r#"{"s":null,"k":2,"p":5}"#,
                r#"{"s":{"added":null,"points":null,"label":null,"last":null},"k":3,"p":5}"#,
            ],
        );
    }
}

#[test]
fn chunks_of_a_reordered_struct_are_not_copied_in_file_order() {
    let dir = TestDirectory::with_files(&[("one.csv", "k,name\n1,one\n")]);
    let rows = vec![json!({ "k": 1, "s": { "a": 1, "b": 2 } }); 20_000];
    let members = ["optional int64 a;", "optional int64 b;"];
    let write_file = |name: &str, first: usize| {
        let fields = format!("optional int64 k; optional group s {{ {} {} }}", members[first], members[1 - first]);
        write_data_file(&dir, name, &fields, &rows)
    };
    let pair = create_struct(&[create_field("a", "long"), create_field("b", "long")]);
    let metadata = create_metadata(&[create_field("k", "long"), create_field("s", pair)], &[]);
    write_commit(&dir, 0, &[create_protocol(&[]), metadata, write_file("1.parquet", 0), write_file("2.parquet", 1)]);
    dir.run_spilljoin("t one.csv --on k --how left -o out.parquet");
    let output = dir.run_ok("spilljoin sort out.parquet --on k --output-format jsonl | uniq -c").stdout;
    assert_eq!(output.trim(), r#"40000 {"k":1,"s":{"a":1,"b":2},"name":"one"}"#);
}

#[test]
fn added_and_widened_columns_have_the_types_of_the_log() {
    let dir = TestDirectory::new();
    let fields = "optional int32 K; optional int32 price (DECIMAL(4,1)); optional binary name;";
    let add = write_data_file(&dir, "a.parquet", fields, &[json!({ "K": 1, "price": 2.5, "name": "6162" })]);
    let columns = [("added", "decimal(7,3)"), ("k", "long"), ("price", "decimal(20,1)"), ("name", "string")];
    write_commit(&dir, 0, &[create_table(&columns, &[]), vec![add]].concat());
    assert_rows(&dir, &[r#"{"added":null,"k":1,"price":2.5,"name":"ab"}"#]);
    assert_contains(&read_output_schema(&dir), &["added (DECIMAL(7,3))", "INT64 k", "price (DECIMAL(20,1))"]);
}

#[test]
fn the_log_decides_whether_an_int96_timestamp_is_zoned() {
    let dir = TestDirectory::new();
    fs::create_dir(dir.path("t")).unwrap();
    let schema = Arc::new(parse_message_type("message schema { required int96 at; required int96 local; }").unwrap());
    let file = File::create(dir.path("t/a.parquet")).unwrap();
    let mut writer = SerializedFileWriter::new(file, schema, Arc::default()).unwrap();
    let mut row_group = writer.next_row_group().unwrap();
    while let Some(mut column) = row_group.next_column().unwrap() {
        column.typed::<Int96Type>().write_batch(&[Int96::from(vec![1000, 0, 2_440_589])], None, None).unwrap();
        column.close().unwrap();
    }
    row_group.close().unwrap();
    writer.close().unwrap();
    let header = create_table(&[("k", "long"), ("at", "timestamp"), ("local", "timestamp_ntz")], &[]);
    write_commit(&dir, 0, &[header, vec![create_add("a.parquet")]].concat());
    assert_rows(&dir, &[r#"{"k":null,"at":"1970-01-02T00:00:00.000001Z","local":"1970-01-02T00:00:00.000001"}"#]);
}

#[test]
fn variant_without_an_annotation_is_decoded() {
    let dir = TestDirectory::new();
    let fields = "optional int64 k; optional group v { required binary value; required binary metadata; }";
    let add = write_data_file(
        &dir,
        "a.parquet",
        fields,
        &[json!({ "k": 1, "v": { "value": "0c2a", "metadata": "010000" } })],
    );
    let metadata = create_metadata(&[create_field("k", "long"), create_field("v", "variant")], &[]);
    write_commit(&dir, 0, &[create_protocol(&["variantType"]), metadata, add]);
    assert_rows(&dir, &[r#"{"k":1,"v":42}"#]);
}

#[test]
fn empty_table_has_its_columns() {
    let dir = TestDirectory::with_files(&[("keys.csv", "k\n1\n")]);
    write_commit(&dir, 0, &create_table(&[("day", "date"), ("k", "integer")], &["day"]));
    assert_rows(&dir, &[]);
    assert_contains(&read_output_schema(&dir), &["INT32 day (DATE)"]);
    dir.assert_joins("keys.csv t --on k --how left --right-filename-column file", "k,day,file\n1,,\n");
    dir.assert_joins("t t --on k --how full --select k", "k\n");
    assert_eq!(dir.run_spilljoin("t keys.csv --on k --how right --strategy merge"), "day,k\n,1\n");
    assert_contains(&dir.run_spilljoin("t keys.csv --on k --explain"), &["keys.csv"]);
}

#[test]
fn deleted_rows_reach_no_expression_and_no_count() {
    let dir = TestDirectory::with_files(&[("keys.csv", "k\n0\n1\n2\n3\n")]);
    let rows = Vec::from_iter(
        ["5", "invalid", "7", "also invalid"].iter().zip(0..).map(|(text, key)| json!({ "k": key, "v": text })),
    );
    let add = write_data_file(&dir, "a.parquet", "optional int64 k; optional binary v (STRING);", &rows);
    let header = create_table(&[("k", "long"), ("v", "string")], &[]);
    let deleted_add = set_field(add.clone(), "deletionVector", create_inline_vector(&[1, 3]));
    write_commit(&dir, 0, &[header, vec![deleted_add.clone()]].concat());
    let arguments = "t keys.csv --on k --left-where 'CAST(v AS BIGINT) > 5'";
    dir.assert_joins(arguments, "k,v\n2,7\n");
    let input = &dir.run_with_stats(arguments)["inputs"][0];
    assert_eq!((&input["rows_read"], &input["rows_filtered_out"]), (&2.into(), &1.into()));
    // An error gives the number of the row in its file.
    write_commit(&dir, 1, &[create_remove(&deleted_add), set_field(add, "deletionVector", create_inline_vector(&[1]))]);
    dir.assert_data_error(arguments, &["t/a.parquet, row 4", "also invalid"]);
}
