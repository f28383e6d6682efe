//! Each kind of malformed row is reported with its file, line, cause and remedy.
#![cfg(test)]

use spilljoin_common::MIB;
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::{BadRows, Input, ReadOptions};

use crate::support::{Files, create_keyed_options, create_numbered_csv, create_request, read};

#[test]
fn wrong_field_count_is_reported_at_the_first_line_of_the_row() {
    Files::csv("id,b,c\n1,2\n3,4\n")
        .assert_rejected(&create_keyed_options("id"), &["a.csv, line 2", "2 fields", "--left-bad-rows pad"]);
    let long = Files::csv(create_numbered_csv(0..500) + "1,\"a\nb\",c\n" + &"short\n".repeat(500));
    let padding =
        ReadOptions { input: Input { bad_rows: BadRows::Pad, ..Input::default() }, ..create_keyed_options("id") };
    long.assert_rejected(&padding, &["line 1002", "3 fields", "the header has 2", "--left-bad-rows skip"]);
}

#[test]
fn bad_quotes_name_the_flag_that_accepts_them() {
    let skipping =
        ReadOptions { input: Input { bad_rows: BadRows::Skip, ..Input::default() }, ..create_keyed_options("id") };
    let unclosed = Files::csv("id,b\n1,\"a\n2,b\n");
    unclosed.assert_rejected(&create_keyed_options("id"), &["line 2", "never closed", "--left-quote none"]);
    assert_eq!(unclosed.read_as_text(&skipping), ["id/b", "2/b"]);
    Files::csv("id,b\n1,a\n2,\"b\"c\n")
        .assert_rejected(&create_keyed_options("id"), &["line 3", "closing quote", "--left-quote none"]);
}

#[test]
fn invalid_bytes_report_their_line_in_any_encoding() {
    let latin = Files::csv(b"id,b\n1,a\n2,\xe9\n");
    latin.assert_rejected(&create_keyed_options("id"), &["line 3", "UTF-8", "--left-encoding"]);
    let labelled = |label: &str| ReadOptions {
        input: Input { encoding: Some(label.into()), ..Input::default() },
        ..create_keyed_options("id")
    };
    assert_eq!(latin.read_as_text(&labelled("windows-1252")), ["id/b", "1/a", "2/é"]);
    latin.assert_rejected(&labelled("shift_jis"), &["line 3", "Shift_JIS"]);
    latin.assert_rejected(&labelled("klingon"), &["not a known encoding"]);
    let lone_surrogate = "\u{feff}id\n1\n".encode_utf16().chain([0xd800]).flat_map(u16::to_le_bytes);
    Files::csv(lone_surrogate.collect::<Vec<_>>())
        .assert_rejected(&create_keyed_options("id"), &["line 3", "UTF-16LE"]);
}

#[test]
fn row_limit_is_exact_and_the_error_gives_the_size_needed() {
    let with_row = |len: usize, ending: &str| Files {
        env: RuntimeEnv::with_memory(MIB),
        ..Files::csv(format!("{}1,{}{ending}", create_numbered_csv(0..40), "x".repeat(len - 2)))
    };
    for ending in ["", "\n", "\r\n2,b\n"] {
        assert_eq!(with_row(65_536, ending).read_as_text(&create_keyed_options("id"))[41].len(), 65_536);
        with_row(65_537, ending)
            .assert_rejected(&create_keyed_options("id"), &["line 82", "may take 64 KiB", "--memory to 2MiB"]);
    }
    with_row(200_000, "\n")
        .assert_rejected(&create_keyed_options("id"), &["line 82", "takes 195 KiB", "--memory to 4MiB"]);
}

#[test]
fn file_that_changes_fails_the_scan() {
    let files = Files::csv("id\n1\n");
    let table = files.open(&create_keyed_options("id")).unwrap();
    let mut reader = table.scan(&create_request(1, 1)).unwrap().create_reader().unwrap();
    reader.next_batch().unwrap();
    std::fs::write(files.directory.path().join("a.csv"), "id\n1\n2\n").unwrap();
    assert!(reader.next_batch().unwrap_err().to_string().contains("a.csv: the file changed"));
    assert!(read(&*table, &create_request(100, 2)).unwrap_err().to_string().contains("a.csv: the file changed"));
}
