//! Damaged, incomplete and unsupported tables.

use std::fs;

use serde_json::json;

use super::writer::*;

const JOIN: &str = "spilljoin t keys.csv --on k -o out.csv";

#[test]
fn version_must_exist_and_belong_to_a_delta_table() {
    let dir = create_versioned_table();
    for version in [3, u64::MAX] {
        let parts = ["t: ", &format!("no version {version}"), "from 0 to 2"];
        dir.assert_fails(&format!("{JOIN} --table-version {version}"), 1, &parts);
    }
    dir.assert_usage_error("t keys.csv --on k --right-table-version 0", &["keys.csv: --right-table-version", "Delta"]);
    dir.assert_usage_error("t keys.csv --on k --table-version first", &["table-version"]);
    assert_eq!(dir.run_spilljoin("keys.csv keys.csv --on k --how anti --table-version 5"), "k,name\n");
}

#[test]
fn unsupported_protocols_and_types_are_refused_by_name() {
    let change_type = |data_type: &str| create_metadata(&[create_field("k", data_type)], &[]);
    for (action, parts) in [
        (create_protocol(&["deletionVectors", "teleportation"]), &["teleportation", "does not read"][..]),
        (create_protocol(&["deletionVectors", "fileType"]), &["fileType", "does not read"]),
        (json!({ "protocol": { "minReaderVersion": 4, "minWriterVersion": 2 } }), &["reader version 4"]),
        (
            json!({ "protocol": { "minReaderVersion": 9, "minWriterVersion": 7, "readerFeatures": [] } }),
            &["reader version 9"],
        ),
        (change_type("double"), &["t/a.parquet", "\"k\" is a double in the table and an integer", "type widening"]),
        (change_type("decimal(30,2)"), &["decimal(30,2)", "type widening"]),
        (change_type("quaternion"), &["quaternion"]),
        (create_add("https://elsewhere.invalid/a.parquet"), &["https://elsewhere.invalid", "outside"]),
    ] {
        let dir = create_versioned_table();
        write_commit(&dir, 3, &[action]);
        dir.assert_fails(JOIN, 1, parts);
        dir.run_ok(&format!("{JOIN} --table-version 2"));
    }
}

#[test]
fn missing_files_are_named() {
    for (name, parts) in
        [("t/b.parquet", &["t/b.parquet: ", "version 2", "VACUUM"][..]), (VECTOR_FILE, &[VECTOR_FILE, "cannot open"])]
    {
        let dir = create_versioned_table();
        fs::remove_file(dir.path(name)).unwrap();
        dir.assert_fails(JOIN, 1, parts);
    }
    let dir = create_versioned_table();
    write_commit(&dir, 4, &[create_remove(&create_add("b.parquet"))]);
    dir.assert_fails(JOIN, 1, &["t: the Delta Lake log", "(2,4) are not contiguous"]);
    fs::remove_dir_all(dir.path("t/_delta_log")).unwrap();
    dir.write("t/_delta_log/notes.txt", "");
    dir.assert_fails(JOIN, 1, &["t: the Delta Lake log", "no commit"]);
}

#[test]
fn damaged_commits_are_reported() {
    let (dir, commit_path) = (create_versioned_table(), get_log_path(3, "json"));
    let valid = format_actions(&[create_remove(&create_add("b.parquet"))]);
    let add_vector = |descriptor| set_field(create_add("b.parquet"), "deletionVector", descriptor).to_string();
    let mut miscounted = create_inline_vector(&[0]);
    miscounted["cardinality"] = 2.into();
    let partitioned = create_metadata(&[create_field("k", "long"), create_field("p", "date")], &["p"]);
    let misdated = set_field(create_add("b.parquet"), "partitionValues", json!({ "p": "soon" }));
    for (text, parts) in [
        (String::new(), &[&*commit_path, "empty"][..]),
        (valid[..valid.len() - 5].to_owned(), &[&commit_path]),
        (format!("{valid}not JSON\n"), &[&format!("{commit_path}, line 2")]),
        (r#"{"add":{"size":1}}"#.to_owned(), &[&commit_path, "path"]),
        (add_vector(create_inline_vector(&[0])), &["t/b.parquet", "twice"]),
        (valid.clone() + &add_vector(miscounted), &["t/b.parquet", "deletion vector", "the log says 2"]),
        (format_actions(&[partitioned, misdated]), &["partition column \"p\"", "'soon'"]),
    ] {
        dir.write(&commit_path, text);
        dir.assert_fails(JOIN, 1, parts);
    }
}

#[test]
fn damaged_checkpoints_and_deletion_vectors_are_reported() {
    let checkpoint_path = get_log_path(1, "checkpoint.parquet");
    let dir = create_versioned_table();
    let checkpoint = dir.read_bytes(&checkpoint_path);
    // The first page claims 1 GiB.
    let oversized_page = [&checkpoint[..7], &[0xfe, 0xff, 0xff, 0xff, 0x07], &checkpoint[12..]].concat();
    let long_footer = [&checkpoint[..checkpoint.len() - 8], b"\xff\xff\xff\x7fPAR1"].concat();
    for (bytes, cause) in [
        (checkpoint[..checkpoint.len() / 2].to_vec(), "cannot be read"),
        (long_footer, "truncated"),
        (oversized_page, "of memory"),
    ] {
        dir.write(&checkpoint_path, bytes);
        dir.assert_fails(&format!("{JOIN} --memory 64MiB"), 1, &[&checkpoint_path, cause]);
    }
    dir.write(&checkpoint_path, checkpoint);
    dir.write("t/_delta_log/_last_checkpoint", "{");
    assert_eq!(dir.run_spilljoin("sort t --on k"), "k\n1\n3\n4\n5\n");
    let vector = dir.read_bytes(VECTOR_FILE);
    let mut flipped = vector.clone();
    flipped[vector.len() - 6] ^= 1;
    for bytes in [&flipped, &vector[..10], &[]] {
        dir.write(VECTOR_FILE, bytes);
        dir.assert_fails(JOIN, 1, &["t/a.parquet: the deletion vector of this file is damaged"]);
    }
}

#[test]
fn output_may_not_replace_a_data_file() {
    let dir = create_versioned_table();
    let bytes = dir.read_bytes("t/b.parquet");
    assert_eq!(dir.run("spilljoin t keys.csv --on k -o t/b.parquet").status, Some(2));
    assert_eq!(dir.read_bytes("t/b.parquet"), bytes);
}
