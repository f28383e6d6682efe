//! Filters and join keys exclude the files of a partitioned table before they are opened.
#![cfg(test)]

use crate::support::{TestDirectory, assert_contains};

/// Creates `t/`, with months 1 to 3 and a damaged file in each of the months 0 and 4, and `months.csv`.
fn create_lake() -> TestDirectory {
    let dir = TestDirectory::with_files(&[
        ("months.csv", "month,quarter\n00,0\n01,1\n02,1\n03,2\n04,3\n"),
        ("ids.csv", "id,name\n1,a\n2,b\n3,c\n"),
    ]);
    (1..=3).for_each(|month| dir.write(&format!("t/month=0{month}/a.csv"), format!("id,total\n{month},{month}0\n")));
    ["t/month=00/a.csv", "t/month=04/a.csv"].into_iter().for_each(|name| dir.write(name, b"PK\x03\x04 damaged"));
    dir
}

#[test]
fn filter_excludes_files_before_any_is_opened() {
    let dir = create_lake();
    for filter in [
        "--where \"month IN ('01', '02')\"",
        "--where 'total > 0 AND left.month BETWEEN 1 AND 2'",
        "--how left --left-where \"(month LIKE '%1' OR month = '02') AND id <> 'x'\"",
    ] {
        dir.assert_joins(&format!("t ids.csv --on id --select id,month {filter}"), "id,month\n1,01\n2,02\n");
    }
    let join = "ids.csv t --on id --where \"month = '03'\"";
    let input = &dir.run_with_stats(join)["inputs"][1];
    assert_eq!([&input["files_read"], &input["files_pruned"]], [1, 4]);
    assert_contains(&dir.run_spilljoin(&format!("{join} --explain")), &["reads 1 of 5 files"]);
    assert_eq!(dir.run_spilljoin("sort t --on id --where \"month = '03'\""), "id,total,month\n3,30,03\n");
    // The padded rows of an outer join depend on every file.
    dir.assert_data_error("ids.csv t --on id --how left --where 'month IS NULL'", &["zip archive"]);
}

#[test]
fn keys_of_the_other_side_exclude_files() {
    let dir = create_lake();
    std::fs::remove_file(dir.path("t/month=00/a.csv")).unwrap();
    let expected = "id\n1\n2\n";
    for join in [
        "t months.csv --on month --where 'quarter = 1' --select id",
        "months.csv t --on month --how left --left-where 'quarter = 1' --select id",
        "t months.csv --left-on 'number(month)' --right-on 'number(month)' --how semi --right-where 'quarter = 1' --select id",
        "t ids.csv --on id then months.csv --on month --where 'quarter = 1' --select id",
    ] {
        dir.assert_joins(join, expected);
    }
    for flags in ["--how left", "--how anti", "--validate 1:1", "--unmatched-left /dev/null"] {
        dir.assert_data_error(
            &format!("t months.csv --on month --right-where 'quarter = 1' {flags}"),
            &["zip archive"],
        );
    }
    assert_contains(&dir.run_ok("spilljoin t ids.csv --left-on month --right-on name").stderr, &["no key matched"]);
}

#[test]
fn stored_column_takes_precedence_over_its_directory() {
    let dir = TestDirectory::with_files(&[
        ("t/day=1/a.csv", "id,day\n1,1\n"),
        ("t/day=2/a.csv", "id,day\n2,1\n"),
        ("ids.csv", "id\n1\n2\n"),
    ]);
    dir.assert_joins("t ids.csv --on id --where \"day = '1'\"", "id,day\n1,1\n2,1\n");
}

#[test]
fn column_that_only_other_files_have_can_be_named() {
    let dir = TestDirectory::with_files(&[
        ("t/day=1/a.csv", "id\n1\n"),
        ("t/day=1/b.csv", "id,late\n2,x\n"),
        ("t/day=2/a.csv", "id,later\n3,y\n"),
        ("ids.csv", "id\n1\n2\n3\n"),
    ]);
    dir.assert_joins("t ids.csv --on id --where \"day = '1'\"", "id,late,day\n1,,1\n2,x,1\n");
    dir.assert_joins("t ids.csv --on id --where \"day = '1'\" --select id,late", "id,late\n1,\n2,x\n");
    dir.assert_joins("t ids.csv --on id --where \"day = '1'\" --select id,later", "id,later\n1,\n2,\n");
    dir.assert_usage_error("t ids.csv --on id --where \"day = '1'\" --select latest", &["latest"]);
}

#[test]
#[cfg(target_os = "linux")]
fn hundred_of_100_000_files_are_joined_in_64_mib() {
    let dir = TestDirectory::with_files(&[("ids.csv", "id\n1\n"), ("valid", "id\n1\n"), ("damaged", "PK\x03\x04")]);
    for day in 0..1000 {
        let directory = dir.path(&format!("t/day={day}"));
        std::fs::create_dir_all(&directory).unwrap();
        // Links are faster to create than files, and a file system limits the links to one file.
        std::fs::copy(dir.path(if day == 500 { "valid" } else { "damaged" }), directory.join("part-first.csv"))
            .unwrap();
        for part in 1..100 {
            let name = format!("part-{part:05}-3f0c2a4e-9b1d-4c57-8e6a-2d7b5f1c9a30-c000.csv");
            std::fs::hard_link(directory.join("part-first.csv"), directory.join(name)).unwrap();
        }
    }
    let stats = dir.run_with_stats("t ids.csv --on id --where 'day = 500' --memory 64MiB");
    assert_eq!(
        [&stats["rows_out"], &stats["inputs"][0]["files_read"], &stats["inputs"][0]["files_pruned"]],
        [100, 100, 99_900]
    );
    assert!(stats["peak_memory_bytes"].as_u64().unwrap() <= 64 << 20, "{stats}");
}

#[test]
fn keys_from_a_pipe_skip_the_parquet_files_of_other_partitions() {
    let dir = TestDirectory::with_files(&[("rows.csv", "id,month\n1,01\n2,02\n3,02\n4,03\n")]);
    dir.run_spilljoin("sort rows.csv --on id -o t/ --output-format parquet --partition-by month");
    dir.write("months.csv", "month\n02\n");
    let stats = dir.run_with_stats("t <(cat months.csv) --on month --how semi --strategy replicated");
    assert_eq!([&stats["rows_out"], &stats["inputs"][0]["rows_read"]], [2, 2]);
}
