//! Directory outputs: part files, Hive partitions, and the protection of what a directory already has.
#![cfg(test)]

use std::collections::BTreeMap;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use parquet::basic::Compression;
use parquet::file::reader::{FileReader, SerializedFileReader};

use crate::support::{TestDirectory, parse_sorted_rows, permute_index};

const JOIN: &str = "spilljoin loans.csv readers.csv --on reader";
/// The output of a small join is unordered only if it spills.
const UNORDERED_JOIN: &str = "a.csv b.csv --on k --strategy reduce-side --threads 3";

/// Returns the path of every file below `name`, hidden ones included, with its content.
pub fn read_tree(dir: &TestDirectory, name: &str) -> BTreeMap<String, Vec<u8>> {
    let (mut files, mut pending) = (BTreeMap::new(), vec![name.to_owned()]);
    while let Some(directory) = pending.pop() {
        for entry in std::fs::read_dir(dir.path(&directory)).unwrap() {
            let path = format!("{directory}/{}", entry.unwrap().file_name().to_str().unwrap());
            if dir.path(&path).is_dir() {
                pending.push(path);
            } else {
                files.insert(path.clone(), dir.read_bytes(&path));
            }
        }
    }
    files
}

/// Returns the part files of the complete result `name`, in name order.
pub fn list_parts(dir: &TestDirectory, name: &str) -> Vec<String> {
    let mut files = read_tree(dir, name);
    assert_eq!(files.remove(&format!("{name}/_SUCCESS")), Some(Vec::new()));
    assert!(files.keys().all(|path| path.rsplit('/').next().unwrap().starts_with("part-")), "{:?}", files.keys());
    files.into_keys().collect()
}

/// Returns the table `name` as CSV, in the order of its files and rows.
fn read_in_order(dir: &TestDirectory, name: &str) -> String {
    dir.run_spilljoin(&format!("sort {name} --on 'k IS NULL'"))
}

fn create_tables(row_count: usize) -> TestDirectory {
    let dir = TestDirectory::new();
    dir.generate_csv("a.csv", "k,x", row_count, |index| {
        format!("{},\"{:x}, left\"", permute_index(index, row_count), xxhash_rust::xxh3::xxh3_128(&index.to_le_bytes()))
    });
    dir.generate_csv("b.csv", "k,zone", row_count, |index| format!("{index},z{}", index % 3));
    dir
}

fn list_codecs(dir: &TestDirectory, name: &str) -> Vec<Compression> {
    let reader = SerializedFileReader::new(std::fs::File::open(dir.path(name)).unwrap()).unwrap();
    assert!(reader.get_row_iter(None).unwrap().map(Result::unwrap).count() > 0);
    reader.metadata().row_group(0).columns().iter().map(|column| column.compression()).collect()
}

#[test]
fn every_format_has_the_rows_of_a_single_file() {
    let dir = create_tables(3000);
    let expected = parse_sorted_rows(&dir.run_spilljoin(UNORDERED_JOIN));
    for (name, flags, extension) in [
        ("out", "", ".csv"),
        ("out", "--output-format tsv", ".tsv"),
        ("out", "--output-format jsonl", ".jsonl"),
        ("new/out.parquet", "", ".parquet"),
        ("out.csv.zst", "", ".csv.zst"),
    ] {
        for partitioning in ["", "--partition-by zone"] {
            dir.run_spilljoin(&format!("{UNORDERED_JOIN} -o {name}/ --overwrite {flags} {partitioning}"));
            assert!(list_parts(&dir, name).iter().all(|part| part.ends_with(extension)));
            assert_eq!(parse_sorted_rows(&read_in_order(&dir, name)), expected, "{name} {flags} {partitioning}");
        }
    }
}

#[test]
fn ordered_rows_stay_in_order_across_parts_of_limited_size() {
    let dir = create_tables(20_000);
    dir.run_spilljoin("keys b.csv --on k -o b.keys");
    for (command, format) in [
        ("sort a.csv --on k", "csv"),
        ("sort a.csv --on k", "parquet"),
        ("filter a.csv --on k --keys b.keys", "jsonl"),
        ("a.csv b.csv --on k --order left", "csv.gz"),
        ("a.csv b.csv --on k --order left", "parquet"),
    ] {
        let name = format!("out.{format}");
        dir.run_spilljoin(&format!("{command} --threads 3 -o {name}/ --overwrite --max-file-size 100KiB"));
        let sizes = Vec::from_iter(list_parts(&dir, &name).iter().map(|part| dir.read_bytes(part).len()));
        let (last_size, full_sizes) = sizes.split_last().unwrap();
        assert!(full_sizes.len() > 2 && *last_size < 105 << 10, "{command} {format}: {sizes:?}");
        assert!(full_sizes.iter().all(|size| (50 << 10..105 << 10).contains(size)), "{command} {format}: {sizes:?}");
        assert!(read_in_order(&dir, &name) == dir.run_spilljoin(command), "{command} {format}");
    }
}

#[test]
fn empty_result_is_a_table_with_its_columns() {
    let dir = TestDirectory::with_loans();
    for flags in ["", "--partition-by branch", "--output-format parquet", "--output-format parquet --partition-by days"]
    {
        dir.run_ok(&format!("{JOIN} --where 'days < 0' -o out/ --overwrite {flags}"));
        assert_eq!(list_parts(&dir, "out").len(), 1);
        assert_eq!(dir.run_spilljoin("sort out --on loan"), "loan,reader,days,branch\n");
    }
}

#[test]
fn partition_values_are_escaped_and_read_back_unchanged() {
    let values = ["../x", "/", "..", "a=b", "%41", "a\0b", "\"q\"\"\"", "\"a,\nb\"", "é ü", "NULL", "x._COPYING_", ""];
    let dir = TestDirectory::new();
    dir.generate_csv("a.csv", "k,.v", values.len(), |index| format!("{index:02},{}", values[index]));
    for format in ["csv", "parquet", "jsonl"] {
        dir.run_spilljoin(&format!("sort a.csv --on k -o out/ --overwrite --partition-by .v --output-format {format}"));
        assert_eq!(dir.run_spilljoin("sort out --on k"), dir.read("a.csv"));
        let parts = list_parts(&dir, "out");
        let names =
            Vec::from_iter(parts.iter().map(|part| part.split('/').nth(1).unwrap().strip_prefix("%2Ev=").unwrap()));
        let expected_names =
            "%2541|%2F|%4EULL|..%2Fx|..|__HIVE_DEFAULT_PARTITION__|a%00b|a%3Db|a,%0Ab|q%22|x%2E_COPYING_|é ü";
        assert_eq!(names.join("|"), expected_names);
        assert_eq!(dir.list_files().len(), 2);
    }
}

#[test]
fn spellings_of_one_value_share_a_part_and_a_row_of_nulls_is_kept() {
    let dir = TestDirectory::with_files(&[("a.csv", "x,v,y,w\n1,a,5\" pipe,p\n,\"a\",,p\n3,\\N,c,p\n4,\"\",d,p\n")]);
    dir.run_spilljoin("sort a.csv --on x -o out/ --partition-by w,v");
    let parts = list_parts(&dir, "out");
    assert!(parts[0].starts_with("out/w=p/v=__HIVE_DEFAULT_PARTITION__/") && parts[1].starts_with("out/w=p/v=a/"));
    assert_eq!(dir.read(&parts[0]), "x,y\n3,c\n4,d\n");
    let expected = "x,y,w,v\n1,5\" pipe,p,a\n3,c,p,\n4,d,p,\n,,p,a\n";
    assert_eq!(parse_sorted_rows(&dir.run_spilljoin("sort out --on x")), parse_sorted_rows(expected));
}

#[test]
fn value_that_would_not_be_read_back_is_an_error() {
    let dir = TestDirectory::with_files(&[("b.csv", "k\n1\n")]);
    let command = "spilljoin a.jsonl b.csv --on k -o out/ --output-format jsonl --partition-by v";
    for (value, status, message) in [
        ("\"\"".into(), 1, "read back as null"),
        ("\"__HIVE_DEFAULT_PARTITION__\"".into(), 1, "read back as null"),
        (format!("\"{}\"", "x".repeat(254)), 1, "255 bytes"),
        (format!("\"{}\"", "/".repeat(100)), 1, "255 bytes"),
        (format!("\"{}\"", "x".repeat(100_000)), 1, "255 bytes"),
        ("[1]".into(), 2, "nested"),
        ("[1]}\n{\"k\":1,\"v\":2".into(), 1, "nested"),
    ] {
        dir.write("a.jsonl", format!("{{\"k\":1,\"v\":{value}}}\n"));
        dir.assert_fails(command, status, &["out/", "\"v\"", message, "help:"]);
    }
    dir.write("a.jsonl", "{\"k\":1,\"v\":\"\"}\n");
    dir.run_ok(&format!("{command} --select \"k, nullif(v, '') AS v\""));
}

#[test]
fn invalid_options_are_usage_errors() {
    let dir = TestDirectory::with_loans();
    for (flags, message) in [
        ("--partition-by branch", "ends with /"),
        ("-o out.csv --max-file-size 1MiB", "--max-file-size applies only to a directory"),
        ("-o out.csv --overwrite", "--overwrite applies only to a directory"),
        ("-o out.csv --parquet-compression zstd", "--output-format parquet"),
        ("-o out/ --max-file-size 0", "--max-file-size is 0"),
        ("-o out/ --partition-by brnch", "did you mean \"branch\""),
        ("-o out/ --partition-by branch,BRANCH", "twice"),
        ("-o out/ --select branch --partition-by branch", "every column"),
        ("-o out/ --select 'branch, loan AS \"Branch\"' --partition-by branch", "not unique"),
    ] {
        dir.assert_fails(&format!("{JOIN} {flags}"), 2, &[message]);
        dir.assert_fails(&format!("{JOIN} {flags} --explain"), 2, &[message]);
    }
    dir.assert_fails(&format!("{JOIN} -o out/ --explain --partition-by branch"), 0, &[]);
    dir.assert_fails(&format!("{JOIN} -o out.csv/x/"), 1, &["out.csv/x/", "Not a directory"]);
    dir.run_ok("mkdir out");
    dir.assert_fails(&format!("{JOIN} -o out"), 1, &["end the path with /"]);
}

#[test]
fn only_an_earlier_result_is_overwritten() {
    let dir = TestDirectory::with_loans();
    dir.run_ok(&format!("mkdir -m 750 out && {JOIN} -o out/ --partition-by branch"));
    dir.write("out/branch=north/.part-00000-9c-c000.csv.crc", "");
    dir.write("out/_temporary/0/attempt", "");
    dir.assert_fails(&format!("{JOIN} -o out/"), 2, &["not empty", "--overwrite"]);
    dir.write("out/branch=north/notes.txt", "");
    dir.assert_fails(&format!("{JOIN} -o out/ --overwrite"), 2, &["branch=north/notes.txt"]);
    dir.run_ok("rm out/branch=north/notes.txt");

    let earlier_files = read_tree(&dir, "out");
    dir.write("bad.csv", "reader,x\nada,1\nada,1,2\n");
    dir.assert_fails("spilljoin bad.csv readers.csv --on reader -o out/ --overwrite", 1, &["bad.csv"]);
    let warning_flags = "--left-on loan --right-on reader --how left --strict";
    dir.assert_fails(&format!("spilljoin loans.csv readers.csv {warning_flags} -o out/ --overwrite"), 1, &["--strict"]);
    assert_eq!(read_tree(&dir, "out"), earlier_files);

    // A linked partition is unlinked, and its target is not touched.
    dir.run_ok(&format!("mv out/branch=south kept && ln -s ../kept out/branch=south && {JOIN} -o out/ --overwrite"));
    assert_eq!((list_parts(&dir, "out").len(), read_tree(&dir, "kept").len()), (1, 1));
    assert_eq!(dir.path("out").metadata().unwrap().permissions().mode() & 0o777, 0o750);
    assert!(dir.list_files().iter().all(|name| !name.starts_with('.')));
}

#[test]
fn current_directory_and_link_keep_their_identity() {
    let dir = TestDirectory::with_loans();
    dir.run_ok(&format!("{JOIN} -o out/ --partition-by branch && ln -s out link && {JOIN} -o link/ --overwrite"));
    assert!(dir.path("link").is_symlink() && list_parts(&dir, "out").len() == 1);
    let inode = dir.path("out").metadata().unwrap().ino();
    dir.run_ok(
        "cd out && spilljoin - ../readers.csv --on reader -o ./ --overwrite --partition-by branch < ../loans.csv",
    );
    assert_eq!((dir.path("out").metadata().unwrap().ino(), list_parts(&dir, "out").len()), (inode, 2));
    assert_eq!(std::fs::read_dir(dir.path("out")).unwrap().count(), 3);
}

#[test]
fn directory_that_overlaps_another_file_of_the_job_is_rejected() {
    let dir = TestDirectory::with_loans();
    dir.run_ok(&format!("{JOIN} -o out/ --partition-by branch && mkdir links && ln -s $PWD/out/*north/part* links/"));
    let earlier_files = read_tree(&dir, "out");
    for (input, output, message) in [
        ("out", "out/", "contains this input"),
        ("out/branch=north", "out/", "contains this input"),
        ("'out/*/*.csv'", "out/", "contains this input"),
        ("links", "out/", "contains this input"),
        ("out", "out/_new/", "part of this input"),
        ("'out/*/*.csv'", "out/new/", "part of this input"),
        ("loans.csv", "out/ --stats out/stats.json", "contains this other output"),
    ] {
        dir.assert_fails(&format!("spilljoin sort {input} --on loan --overwrite -o {output}"), 2, &[message]);
    }
    assert_eq!(read_tree(&dir, "out"), earlier_files);
    dir.run_spilljoin("sort 'l*.csv' --on loan -o sorted/");
}

#[test]
fn job_that_is_interrupted_or_finds_a_new_foreign_file_keeps_the_earlier_result() {
    let dir = TestDirectory::with_loans();
    dir.generate_csv("many.csv", "reader,x", 300_000, |index| format!("ada,{index:030}"));
    dir.run_ok(&format!("{JOIN} -o out/ && mkfifo pipe"));
    let earlier_files = read_tree(&dir, "out");
    let run_until_staged = |action: &str| {
        format!(
            "spilljoin pipe readers.csv --on reader -m 32MiB -o out/ --overwrite & exec 3> pipe; cat many.csv >&3
            until ls -d .spilljoin-* > /dev/null 2>&1; do sleep 0.01; done; {action}; wait $!"
        )
    };
    dir.assert_fails(&run_until_staged("kill $!"), 143, &[]);
    dir.assert_fails(&run_until_staged("touch out/notes.txt; exec 3>&-"), 2, &["notes.txt"]);
    dir.run_ok("rm out/notes.txt");
    assert_eq!(read_tree(&dir, "out"), earlier_files);
}

#[test]
fn parquet_compression_applies_to_copied_chunks_too() {
    let dir = create_tables(20_000);
    dir.run_spilljoin("sort a.csv --on k -o a.parquet --parquet-compression zstd");
    let join = "a.parquet b.csv --on k --how left";
    let (zstd, snappy, none) = (list_codecs(&dir, "a.parquet")[0], Compression::SNAPPY, Compression::UNCOMPRESSED);
    assert!(matches!(zstd, Compression::ZSTD(_)));
    let expected = dir.run_spilljoin(join);
    for (flags, codecs) in [
        ("", [zstd, zstd, snappy]),
        ("--parquet-compression snappy", [snappy; 3]),
        ("--parquet-compression zstd", [zstd; 3]),
        ("--parquet-compression none", [none; 3]),
        ("--max-file-size 200KiB", [snappy; 3]),
    ] {
        dir.run_spilljoin(&format!("{join} -o out.parquet/ --overwrite {flags}"));
        assert_eq!(list_codecs(&dir, &list_parts(&dir, "out.parquet")[0]), codecs, "{flags}");
        assert!(read_in_order(&dir, "out.parquet") == expected, "{flags}");
    }
}

#[test]
fn overwrite_keeps_the_files_of_a_delta_table() {
    let dir = TestDirectory::with_loans();
    ["t/_delta_log/0.json", "t/day=1/part-00000-0.parquet"].into_iter().for_each(|name| dir.write(name, "data"));
    dir.assert_fails("spilljoin loans.csv readers.csv --on reader -o t/day=1/ --overwrite", 2, &["Delta Lake"]);
    assert_eq!(dir.read("t/day=1/part-00000-0.parquet"), "data");
}

#[test]
fn partitioned_rows_of_only_blanks_are_read_back() {
    let dir = TestDirectory::with_files(&[("a.csv", "p,v,w\n1, ,\n2,,\t\n3,,\n4, , x\n")]);
    dir.run_spilljoin("sort a.csv --on p -o out/ --partition-by p");
    assert_eq!(dir.run_spilljoin("sort out --on p").replace('"', ""), "v,w,p\n ,,1\n,\t,2\n,,3\n , x,4\n");
}

#[test]
fn json_parts_count_their_column_names_against_the_size_limit() {
    let (dir, name) = (TestDirectory::new(), "n".repeat(300));
    dir.generate_csv("a.csv", &format!("k,{name}"), 3000, |index| format!("{index},"));
    dir.run_spilljoin("sort a.csv --on k -o out/ --output-format jsonl --max-file-size 100KiB");
    let sizes =
        Vec::from_iter(dir.path("out").read_dir().unwrap().map(|entry| entry.unwrap().metadata().unwrap().len()));
    assert!(sizes.len() > 9 && sizes.iter().all(|size| *size <= 100 << 10), "{sizes:?}");
}
