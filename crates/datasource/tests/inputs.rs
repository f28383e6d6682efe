//! Tests of file listing and format detection.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::Path;

use spilljoin_common::{MIB, Result};
use spilljoin_datasource::{Format, WriteOptions, create_sink, open_table};
use spilljoin_storage::{OutputFile, RuntimeEnv};
use spilljoin_types::{Column, DataType, Input, NO_WAIT, ReadOptions, ScanRequest, Value};
use tempfile::TempDir;

const CSV: &[u8] = b"a,b\n1,x\n";
const JSON: &[u8] = b"{\"a\":1,\"b\":\"x\"}\n";

fn create_directory(files: &[(&str, &[u8])]) -> TempDir {
    let directory = TempDir::new().unwrap();
    for (name, bytes) in files {
        let path = directory.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }
    directory
}

/// Returns the header and the rows, as in `a,b;1,x`.
fn read(path: &Path, format: Option<Format>) -> Result<String> {
    let options = ReadOptions {
        input: Input { path: path.into(), format, no_hive_partitions: true, ..Input::default() },
        ..ReadOptions::default()
    };
    let table = open_table(&options, &RuntimeEnv::with_memory(32 * MIB))?;
    let names: Vec<_> = table.columns().iter().map(|column| &*column.name).collect();
    let columns = vec![true; names.len()];
    let request = ScanRequest::new(columns, 4096);
    let (mut reader, mut text) = (table.scan(&request)?.create_reader()?, names.join(",").into_bytes());
    while let Some(batch) = reader.next_batch()? {
        for (row, column) in (0..batch.row_count()).flat_map(|row| (0..names.len()).map(move |column| (row, column))) {
            text.push(if column == 0 { b';' } else { b',' });
            batch.get_value(row, column).push_text(&mut text);
        }
    }
    Ok(String::from_utf8(text).unwrap())
}

fn read_file(name: &str, bytes: &[u8], format: Option<Format>) -> Result<String> {
    read(&create_directory(&[(name, bytes)]).path().join(name), format)
}

fn read_pipe(bytes: &[u8]) -> Result<String> {
    let (reader, mut writer) = std::io::pipe().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(move || writer.write_all(bytes));
        let text = read(Path::new(&format!("/dev/fd/{}", reader.as_raw_fd())), None);
        drop(reader);
        text
    })
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[track_caller]
fn assert_rejected(result: Result<String>, parts: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}

#[test]
fn format_comes_from_flag_extension_or_content() {
    let tsv = b"a\tb\n1\tx\n";
    let cases: [(&str, &[u8], _); 8] = [
        ("t.CSV", CSV, None),
        ("t.txt", CSV, None),
        ("t.TSV.GZ", &gzip(tsv), None),
        ("t.csv", tsv, Some(Format::Tsv)),
        ("t.csv", JSON, Some(Format::Jsonl)),
        ("t.ndjson.zst", &zstd::encode_all(JSON, 1).unwrap(), None),
        ("t.log", JSON, None),
        ("t", &gzip(JSON), None),
    ];
    for (name, bytes, format) in cases {
        assert_eq!(read_file(name, bytes, format).unwrap(), "a,b;1,x", "{name}");
    }
}

#[test]
fn text_that_starts_like_another_format_is_still_text() {
    for header in ["PAR1,PAR2", "{a},b", "[a],b", "BZh9,PK"] {
        assert_eq!(read_file("t", format!("{header}\n1,2\n").as_bytes(), None).unwrap(), format!("{header};1,2"));
    }
}

#[test]
fn pipe_format_is_detected_from_content() {
    for bytes in [CSV, JSON, &gzip(JSON)] {
        assert_eq!(read_pipe(bytes).unwrap(), "a,b;1,x");
    }
}

#[test]
fn parquet_is_read_from_file_directory_or_pipe() {
    let (directory, env) = (create_directory(&[("_SUCCESS", b"")]), RuntimeEnv::with_memory(32 * MIB));
    let path = directory.path().join("t.parquet");
    let (file, options) = (OutputFile::create(&path, &env).unwrap(), WriteOptions::new(MIB));
    let sink = create_sink(&path, &[Column::new("n", DataType::Int)], &options, &env).unwrap();
    sink.open(file.clone());
    // More data than format detection buffers from a pipe.
    let numbers = || (0..50_000_i64).map(|row| row.wrapping_mul(0x1e37_79b9_7f4a_7c15));
    let (mut writer, mut rows) = (sink.create_writer(false).unwrap(), Vec::new());
    numbers().for_each(|number| sink.encoding().push_value(&Value::Int(number), &mut rows));
    writer.push_rows(&rows, NO_WAIT).and_then(|()| writer.close()).unwrap();
    sink.finish().and_then(|()| OutputFile::commit(&[file])).unwrap();
    let expected = numbers().fold("n".to_owned(), |text, number| text + ";" + &number.to_string());
    assert!(read(&path, None).unwrap() == expected && read(directory.path(), None).unwrap() == expected);
    assert!(read_pipe(&std::fs::read(&path).unwrap()).unwrap() == expected);
}

#[test]
fn directory_is_read_in_path_order_without_hidden_or_empty_files() {
    let directory = create_directory(&[
        ("b.csv", b"a\n4\n"),
        ("a/z.tsv", b"a\n3\n"),
        ("a/b/c.csv.gz", &gzip(b"a\n2\n")),
        ("_day=1/p.csv", b"a\n1\n"),
        ("a/empty.csv", b""),
        ("_SUCCESS", b"{}"),
        ("_temporary/x.csv", CSV),
        (".b.csv.crc", b"\0"),
    ]);
    std::os::unix::fs::symlink("nowhere", directory.path().join(".#b.csv")).unwrap();
    for pattern in ["", "*", "**/*"] {
        assert_eq!(read(&directory.path().join(pattern), None).unwrap(), "a;1;2;3;4", "{pattern}");
    }
    assert_eq!(read(&directory.path().join("**/*.csv"), None).unwrap(), "a;1;4");
    assert_eq!(read(&directory.path().join("_temp*/*"), None).unwrap(), "a,b;1,x");
}

#[test]
fn existing_file_takes_precedence_over_glob() {
    let directory = create_directory(&[("t[1].csv", CSV), ("t1.csv", b"other\n")]);
    assert_eq!(read(&directory.path().join("t[1].csv"), None).unwrap(), "a,b;1,x");
}

#[test]
fn invalid_table_path_reports_its_cause() {
    let directory = create_directory(&[("e/_SUCCESS", b""), ("z/1.csv", b""), ("m/1.csv", CSV), ("m/2.jsonl", JSON)]);
    let read = |name| read(&directory.path().join(name), None);
    assert_rejected(read("*.csv"), &["*.csv: no file matches"]);
    assert_rejected(read("t[.csv"), &["t[.csv: there is no such file"]);
    assert_rejected(read("t.csv"), &["t.csv: cannot open"]);
    assert_rejected(read("e"), &["e: the directory has no data files"]);
    assert_rejected(read("z"), &["1.csv: the file is empty"]);
    assert_rejected(read("m"), &["2.jsonl: the files mix formats: this is jsonl", "1.csv is csv"]);
    std::os::unix::fs::symlink("nowhere", directory.path().join("z/2.csv")).unwrap();
    assert_rejected(read("z"), &["2.csv: cannot list it"]);
}

#[test]
fn unsupported_format_is_named_in_the_error() {
    let zip = |member: &str| [b"PK\x03\x04", &[0; 26][..], member.as_bytes()].concat();
    let cases: [(&str, &[u8], &str); 13] = [
        ("t.csv", b"\xff\xfe\0\0a\0\0\0", "UTF-32"),
        ("t.xlsx", &zip("x"), "spreadsheet workbook"),
        ("t.csv", &zip("[Content_Types].xml"), "spreadsheet workbook"),
        ("t.xls", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "spreadsheet workbook"),
        ("t.zip", &zip("t.csv"), "zip archive"),
        ("t.csv.xz", b"\xfd7zXZ\0\0", "compressed with xz"),
        ("t.csv.bz2", b"BZh91AY&SY", "compressed with bzip2"),
        ("t.tgz", &gzip(&[&[b'a'; 257][..], b"ustar\0"].concat()), "tar archive"),
        ("t.csv.gz", &gzip(&gzip(CSV)), "compressed twice"),
        ("t.parquet.gz", &gzip(b"PAR1\x15\0"), "compressed as a whole"),
        ("t.parquet", b"", "empty"),
        ("t", b"[{\"a\":1}]", "JSON array"),
        ("t", b"{\n  \"a\": 1\n}", "pretty-printed"),
    ];
    for (name, bytes, cause) in cases {
        assert_rejected(read_file(name, bytes, None), &[&format!("/{name}: "), cause]);
    }
    assert_rejected(read_file("t", b"PAR1\x15\0", Some(Format::Csv)), &["a Parquet file, not csv"]);
}

#[test]
fn corrupt_gzip_is_reported_instead_of_a_json_error() {
    let intact = gzip(&JSON.repeat(50_000));
    assert_rejected(read_file("t.jsonl.gz", &intact[..intact.len() / 2], None), &["gzip data is truncated"]);
    let mut corrupt = intact;
    corrupt[30_000] = 0;
    assert_rejected(read_file("t.jsonl.gz", &corrupt, None), &["gzip data is damaged"]);
}

#[test]
fn thousands_of_files_need_few_descriptors() {
    // The descriptor limit would affect other tests, so this test reruns itself in a child process.
    if std::env::var_os("FEW_DESCRIPTORS").is_none() {
        let mut child = std::process::Command::new("sh");
        child.args(["-c", "ulimit -n 24 && exec \"$0\" thousands_of_files"]).arg(std::env::current_exe().unwrap());
        let report = child.env("FEW_DESCRIPTORS", "1").output().unwrap().stdout;
        let report = String::from_utf8_lossy(&report);
        return assert!(report.contains("ok. 1 passed"), "{report}");
    }
    for (extension, bytes, empty) in [("csv", CSV, &b""[..]), ("jsonl.gz", &gzip(JSON), &gzip(b""))] {
        let names: Vec<_> = (0..3000).map(|index| format!("{}/{index}.{extension}", index % 50)).collect();
        let files: Vec<_> =
            names.iter().zip([bytes, bytes, empty].into_iter().cycle()).map(|(n, b)| (&**n, b)).collect();
        assert_eq!(read(create_directory(&files).path(), None).unwrap(), format!("a,b{}", ";1,x".repeat(2000)));
    }
}

#[test]
fn file_list_memory_is_reserved_until_the_table_is_dropped() {
    let names: Vec<_> = (0..1100).map(|index| format!("{index}.csv")).collect();
    let directory = create_directory(&names.iter().map(|name| (&**name, CSV)).collect::<Vec<_>>());
    let open = |env| open_table(&ReadOptions { input: directory.path().into(), ..ReadOptions::default() }, env);
    let (small, large) = (RuntimeEnv::with_memory(MIB), RuntimeEnv::with_memory(8 * MIB));
    assert!(open(&small).err().unwrap().to_string().contains("the list of files needs"));
    let table = open(&large).unwrap();
    assert!(large.memory_pool.available_bytes() < 7 * MIB);
    drop(table);
    assert_eq!(large.memory_pool.available_bytes(), 8 * MIB);
}

#[test]
fn link_to_another_file_of_the_table_adds_no_rows() {
    let directory = create_directory(&[("t/day=1/a.csv", CSV), ("blob", b"a,b\n2,y\n")]);
    for (target, link) in [("day=1/a.csv", "t/latest.csv"), ("day=1", "t/today"), ("t", "alias")] {
        std::os::unix::fs::symlink(target, directory.path().join(link)).unwrap();
    }
    for table in ["t", "t/", "alias", "t/**/*.csv", "t/l*.csv"] {
        assert_eq!(read(&directory.path().join(table), None).unwrap(), "a,b;1,x", "{table}");
    }
    // Deduplicating stores link several files to one file outside the table.
    for link in ["t/x.csv", "t/y.csv"] {
        std::os::unix::fs::symlink("../blob", directory.path().join(link)).unwrap();
    }
    std::os::unix::fs::symlink("y.csv", directory.path().join("t/z.csv")).unwrap();
    assert_eq!(read(&directory.path().join("t"), None).unwrap(), "a,b;1,x;2,y;2,y");
}
