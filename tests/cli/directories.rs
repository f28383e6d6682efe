//! Directories and globs as inputs: partition columns, table formats, stray files and shards that differ.
#![cfg(test)]

use crate::support::{TestDirectory, assert_contains, gzip};

const STOCK: &str = "id,bin\n1,north\n2,south\n3,east\n";

/// Returns a directory with `stock.csv` and the partitioned table `sales`, whose files have `extension`.
fn create_partitioned_table(extension: &str) -> TestDirectory {
    let dir =
        TestDirectory::with_files(&[("stock.csv", STOCK), ("cities.csv", "city,tax\nS\u{e3}o/Paulo,20\nOslo,7\n")]);
    for (partition, rows) in [
        ("city=Oslo/day=01", "id,qty\n1,5\n2,6\n"),
        ("city=S%C3%A3o%2FPaulo/day=02", "id,qty\n1,7\n"),
        ("city=__HIVE_DEFAULT_PARTITION__/day=02", "id,qty\n3,8\n"),
    ] {
        dir.write("rows.csv", rows);
        std::fs::create_dir_all(dir.path(&format!("sales/{partition}"))).unwrap();
        dir.run_spilljoin(&format!("sort rows.csv --on id -o 'sales/{partition}/part-0.{extension}'"));
    }
    dir
}

#[test]
fn partition_directories_are_columns_in_every_format() {
    for extension in ["csv", "tsv.gz", "jsonl", "parquet"] {
        let dir = create_partitioned_table(extension);
        let all_rows =
            "id,qty,city,day,bin\n1,5,Oslo,01,north\n2,6,Oslo,01,south\n1,7,S\u{e3}o/Paulo,02,north\n3,8,,02,east\n";
        dir.assert_joins("sales stock.csv --on id", all_rows);
        dir.assert_joins("'sales/*/*/part*' stock.csv --on id", all_rows);
        dir.assert_joins("sales cities.csv --on city --select qty,tax", "qty,tax\n5,7\n6,7\n7,20\n");
        dir.assert_joins("cities.csv sales --on city --select day,tax", "day,tax\n01,7\n01,7\n02,20\n");
        dir.assert_joins("sales stock.csv --on id --where 'day = 2 AND city IS NULL' --select qty", "qty\n8\n");
        dir.assert_joins("sales sales --on id,day --how semi --select qty", "qty\n5\n6\n7\n8\n");
        let merged = dir.run_spilljoin("sales sales --on day --how semi --strategy merge --select qty,day");
        assert_eq!(
            crate::support::parse_sorted_rows(&merged),
            crate::support::parse_sorted_rows("qty,day\n5,01\n6,01\n7,02\n8,02\n")
        );
        let without_partitions = dir.run_spilljoin("sales stock.csv --on id --left-no-hive-partitions");
        assert!(without_partitions.starts_with("id,qty,bin\n"), "{without_partitions}");
    }
}

#[test]
fn file_column_overrides_partition_column() {
    let dir = TestDirectory::with_files(&[("stock.csv", STOCK), ("t/DAY=1/hour=2/a.csv", "id,day\n1,monday\n")]);
    dir.assert_joins("t stock.csv --on id", "id,day,hour,bin\n1,monday,2,north\n");
}

/// Returns a directory with the table `t`, of whose files only the one in `day=02` has a `day` column: `day_json`.
fn create_table_with_one_day_column(extension: &str, day_json: &str) -> TestDirectory {
    let dir = TestDirectory::with_files(&[("stock.csv", STOCK)]);
    for (day, row) in [
        ("01", r#"{"id":1,"qty":5}"#),
        ("02", &format!(r#"{{"id":2,"day":{day_json},"qty":6}}"#)),
        ("03", r#"{"id":3,"qty":7}"#),
    ] {
        dir.write("row.jsonl", row);
        std::fs::create_dir_all(dir.path(&format!("t/day={day}/hour=9"))).unwrap();
        dir.run_spilljoin(&format!("sort row.jsonl --on id -o t/day={day}/hour=9/a.{extension}"));
    }
    dir
}

#[test]
fn partition_directory_supplies_a_column_that_only_other_files_have() {
    for extension in ["csv", "jsonl", "parquet"] {
        let dir = create_table_with_one_day_column(extension, "\"own\"");
        let all_rows = "id,qty,day,hour,bin\n1,5,01,9,north\n2,6,own,9,south\n3,7,03,9,east\n";
        dir.assert_joins("t stock.csv --on id", all_rows);
        dir.assert_joins("t stock.csv --on id --where \"day = '01'\" --select id", "id\n1\n");
        dir.assert_joins("t t --on day --how left --select id", "id\n1\n2\n3\n");
        let stderr = dir.run_ok("spilljoin t stock.csv --on id").stderr;
        assert_contains(&stderr, &["\"day\" is missing", "the value of the partition directory"]);

        let dir = create_table_with_one_day_column(extension, "null");
        dir.assert_joins("t stock.csv --on id --select id,day", "id,day\n1,01\n2,\n3,03\n");
    }
}

#[test]
fn partition_directory_does_not_supply_a_typed_column() {
    for extension in ["jsonl", "parquet"] {
        let dir = create_table_with_one_day_column(extension, "2");
        dir.assert_fails("spilljoin t stock.csv --on id --where 'day = id'", 1, &["t/day=01", "\"day\"", "glob"]);
        dir.assert_joins("t stock.csv --on id --select qty", "qty\n5\n6\n7\n");
        dir.assert_joins("'t/day=0[13]' stock.csv --on id --select id,day", "id,day\n1,01\n3,03\n");
        dir.assert_joins("'t/day=02/*' stock.csv --on id --select id,day", "id,day\n2,2\n");
    }
}

#[test]
fn trailing_literal_directories_of_a_glob_are_partitions() {
    let dir = TestDirectory::with_files(&[("stock.csv", STOCK), ("run=7/t/year=1/day=02/hour=3/a.csv", "id\n1\n")]);
    let expected = "id,year,day,hour,bin\n1,1,02,3,north\n";
    for pattern in ["year=1/day=0*/*/*.csv", "year=1/day=02/*/*.csv", "year=1/day=02/hour=3/*"] {
        dir.assert_joins(&format!("'run=7/t/{pattern}' stock.csv --on id"), expected);
    }
    let result = dir.run_ok("cd run=7/t && spilljoin 'year=1/day=02/*' ../../stock.csv --on id");
    assert_eq!(result.stdout, expected);
}

#[test]
fn link_in_another_partition_is_a_shard() {
    let dir = TestDirectory::with_files(&[("stock.csv", STOCK), ("t/d=1/a.csv", "id\n1\n")]);
    std::fs::create_dir(dir.path("t/d=2")).unwrap();
    for (target, link) in [("../d=1/a.csv", "t/d=2/a.csv"), ("d=1", "t/d=3"), ("a.csv", "t/d=1/a.csv.latest")] {
        std::os::unix::fs::symlink(target, dir.path(link)).unwrap();
    }
    dir.assert_joins("t stock.csv --on id --select id,d", "id,d\n1,1\n1,2\n1,3\n");
}

#[test]
fn numbered_and_dated_names_are_not_stray_files() {
    let dir = TestDirectory::with_files(&[("stock.csv", STOCK)]);
    let names = ["a.csv", "a.csv.1", "a.csv.2024-03-01", "a.eu.csv", "part-1", "part-10"];
    names.iter().for_each(|name| dir.write(&format!("t/{name}"), "id\n1\n"));
    dir.write("t/a.csv.2.gz", gzip("id\n1\n"));
    assert_eq!(dir.run_spilljoin("t stock.csv --on id --select id"), format!("id\n{}", "1\n".repeat(7)));
}

#[test]
fn json_column_type_is_independent_of_name_case_across_shards() {
    for (first, second) in [("1e300", "9007199254740993"), ("\"NaN\"", "1.5"), ("[1e300]", "[9007199254740993]")] {
        let [same_case, other_case] = ["v", "V"].map(|name| {
            let dir = TestDirectory::with_files(&[("stock.csv", STOCK)]);
            dir.write("t/a.jsonl", format!("{{\"id\":1,\"v\":{first}}}\n"));
            dir.write("t/b.jsonl", format!("{{\"id\":2,\"{name}\":{second}}}\n"));
            dir.run_spilljoin("t stock.csv --on id --how semi --order left -o out.parquet");
            dir.run_spilljoin("sort out.parquet --on id --output-format jsonl")
        });
        assert_eq!(other_case, same_case);
        assert_contains(&other_case, &[if second == "1.5" { "\"v\":1.5" } else { "9007199254740993" }]);
    }
}

#[test]
fn inconsistent_partition_paths_are_reported() {
    let dir = TestDirectory::with_files(&[("stock.csv", STOCK), ("t/day=1/a.csv", "id\n1\n"), ("t/z.csv", "id\n2\n")]);
    let result = dir.run_ok("spilljoin t stock.csv --on id --order left");
    assert_eq!(result.stdout, "id,day,bin\n1,1,north\n2,,south\n");
    assert_contains(&result.stderr, &["warning", "\"day\"", "t/z.csv"]);
    dir.assert_data_error("t stock.csv --left-on day --right-on id", &["t/z.csv", "\"day\""]);
    for (path, cause) in [("u/day=1/day=2/a.csv", "two values"), ("v/day=%FF/a.csv", "UTF-8")] {
        dir.write(path, "id\n1\n");
        let arguments = format!("{} stock.csv --on id", &path[..1]);
        dir.assert_data_error(&arguments, &[path, cause, "--no-hive-partitions"]);
        dir.assert_joins(&format!("{arguments} --no-hive-partitions"), "id,bin\n1,north\n");
    }
}

#[test]
fn table_formats_are_rejected_by_name() {
    for (name, metadata_files, data_directory) in [
        ("Delta", &["_delta_log/0.json"][..], "day=1"),
        ("Iceberg", &["metadata/v1.metadata.json"], "data/day=1"),
        ("Hudi", &[".hoodie/hoodie.properties"], "2024/01"),
        ("Paimon", &["snapshot/snapshot-1", "schema/schema-0"], "bucket-0"),
        ("_spark_metadata", &["_spark_metadata/0"], "day=1"),
    ] {
        let dir = TestDirectory::with_files(&[("stock.csv", STOCK)]);
        dir.write(&format!("lake/t/{data_directory}/a.csv"), "id\n1\n");
        metadata_files.iter().for_each(|path| dir.write(&format!("lake/t/{path}"), "{}"));
        for input in ["lake", "lake/t", "'lake/*'", &format!("lake/t/{data_directory}")] {
            dir.assert_fails(&format!("spilljoin {input} stock.csv --on id"), 1, &[name]);
        }
        let result = dir.run_ok(&format!("spilljoin 'lake/t/{data_directory}/*.csv' stock.csv --on id"));
        let is_partitioned = data_directory.ends_with("day=1");
        assert_eq!(result.stdout, if is_partitioned { "id,day,bin\n1,1,north\n" } else { "id,bin\n1,north\n" });
        assert_contains(&result.stderr, &["warning", name]);
    }
}

#[test]
fn stray_files_are_rejected_in_a_directory_and_read_through_a_glob() {
    let suffixed_names = ["a.csv.part", "a.csv.tmp.123", "a.csv.backup", "a.csv.inprogress", "a.csv.part.gz"];
    let marked_names = ["a.csv.bak", "a.csv~", "b.TMP", "b.csv._COPYING_", "a.csv.gz", "b.csv.bak.gz"];
    for name in marked_names.into_iter().chain(suffixed_names) {
        let dir = TestDirectory::with_files(&[("stock.csv", STOCK), ("t/a.csv", "id\n1\n")]);
        dir.write(&format!("t/{name}"), if name.ends_with(".gz") { gzip("id\n2\n") } else { "id\n2\n".into() });
        dir.assert_fails("spilljoin t stock.csv --on id", 1, &[&format!("t/{name}: "), "glob"]);
        assert_eq!(dir.run_spilljoin("'t/*.csv' stock.csv --on id"), "id,bin\n1,north\n");
        assert_eq!(dir.run_spilljoin("'t/*' stock.csv --on id").lines().count(), 3);
    }
}

#[test]
fn output_may_not_become_a_shard_of_its_input() {
    let dir = TestDirectory::with_files(&[("stock.csv", STOCK), ("t/day=1/a.csv", "id\n1\n")]);
    std::os::unix::fs::symlink("t", dir.path("alias")).unwrap();
    for flag in ["-o", "--stats", "--rejects", "--unmatched-left", "--unmatched-right"] {
        for (input, output) in [
            ("t", "t/new.csv"),
            ("t", "alias/day=1/new"),
            ("'t/*/*.csv'", "t/day=1/new.csv"),
            ("'t/d*'", "t/day=1/new"),
        ] {
            let line = format!("spilljoin {input} stock.csv --on id --bad-rows skip {flag} {output}");
            dir.assert_fails(&line, 2, &["would become a file of this input"]);
            assert!(!dir.path(output).exists());
        }
    }
    dir.assert_fails("spilljoin keys t --on id -o t/new.keys", 2, &["would become a file"]);
    dir.run_spilljoin("t stock.csv --on id -o t/_hidden.csv");
    dir.run_spilljoin("'t/*/*.csv' stock.csv --on id -o t/other.csv --stats t/day=1/stats.json");
}

#[test]
fn shard_columns_match_without_regard_to_case() {
    for (extension, shards) in [
        ("csv", ["id,Qty\n1,5\n", "QTY,ID\n6,2\n", "id\n3\n"]),
        ("jsonl", ["{\"id\":1,\"Qty\":5}\n", "{\"QTY\":6,\"ID\":2}\n", "{\"id\":3}\n"]),
    ] {
        let dir = TestDirectory::with_files(&[("stock.csv", STOCK)]);
        shards.iter().zip(0..).for_each(|(text, index)| dir.write(&format!("t/{index}.{extension}"), text));
        dir.assert_joins("t stock.csv --on id", "id,Qty,bin\n1,5,north\n2,6,south\n3,,east\n");
        let stderr = dir.run_ok("spilljoin t stock.csv --on id").stderr;
        assert_contains(&stderr, &["warning", "\"Qty\"", &format!("t/2.{extension}")]);
        assert_eq!(dir.run_ok("spilljoin 't/[01]*' stock.csv --on id").stderr, "");
    }
}

#[test]
fn json_fields_of_one_file_stay_distinct_when_they_differ_in_case() {
    let dir = TestDirectory::with_files(&[
        ("stock.csv", STOCK),
        ("t/0.jsonl", "{\"id\":1,\"name\":\"a\",\"Name\":\"b\"}\n"),
        ("t/1.jsonl", "{\"id\":2,\"NAME\":\"c\"}\n"),
        ("t/2.jsonl", "{\"id\":3,\"NAME\":\"d\",\"name\":\"e\"}\n"),
    ]);
    dir.assert_joins("t stock.csv --on id --how semi", "id,name,Name\n1,a,b\n2,c,\n3,e,d\n");
}
