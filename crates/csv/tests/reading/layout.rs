//! Detection of the delimiter and the header from the key's name.
#![cfg(test)]

use spilljoin_types::{Input, ReadOptions};

use crate::support::{Files, create_keyed_options, create_request, gzip, read};

fn to_names(list: &[&str]) -> Option<Vec<String>> {
    Some(list.iter().map(|name| (*name).to_owned()).collect())
}

#[test]
fn common_layouts_are_detected_without_flags() {
    for text in [
        "id;part\n1;a,b\n",
        "id\tpart\r1\ta,b\r",
        "id|part\n1|a,b",
        "\n\n\"id\",\"part\"\n1,\"a,b\"\n",
        "id, part\n1, \"a,b\"\n",
        "sep=:\r\nid:part\r\n1:a,b\r\n",
        "id\nMarch;\n\nid;part\n1;a,b\n",
        "\"Parts\nid,part\n1,\"a,b\"\n",
    ] {
        assert_eq!(Files::csv(text).read_as_text(&create_keyed_options("ID")), ["id/part", "1/a,b"], "{text}");
    }
}

#[test]
fn titles_are_skipped_with_a_note_and_still_count_as_lines() {
    let files = Files::csv("Parts in stock\nMarch,\n\nid,part\n1,a\n");
    let table = files.open(&create_keyed_options("id")).unwrap();
    assert!(table.list_notes()[0].contains("a.csv: the header is on line 4"));
    assert_eq!(read(&*table, &create_request(100, 1)).unwrap()[0].0, 5);
}

#[test]
fn data_value_equal_to_the_key_name_is_not_a_header() {
    assert_eq!(Files::csv(",id\n0,x\n").read_as_text(&create_keyed_options("id")), ["/id", "0/x"]);
    assert_eq!(Files::csv("id,b\n1,id\nid,c\n").read_as_text(&create_keyed_options("id")), ["id/b", "1/id", "id/c"]);
    Files::csv("id,a,b\n1,id\n").assert_rejected(&create_keyed_options("id"), &["line 2", "2 fields"]);
}

#[test]
fn one_column_and_header_only_files_read() {
    assert_eq!(Files::csv("id\n1\n\n\"\"\na;b\n").read_as_text(&create_keyed_options("id")), ["id", "1", "", "a;b"]);
    assert_eq!(Files::new([("a.txt", "id\nLee, Ann\n")]).read_as_text(&create_keyed_options("id")), ["id", "Lee, Ann"]);
    assert_eq!(Files::csv("id,tag,tag").read_as_text(&create_keyed_options("id")), ["id/tag/tag"]);
}

#[test]
fn flags_set_the_layout() {
    let skipping = ReadOptions { input: Input { skip: Some(9000), ..Input::default() }, ..create_keyed_options("id") };
    let files = Files::csv("a,b\r\n".repeat(9000) + "id,part\n1,a\n");
    assert_eq!(
        read(&*files.open(&skipping).unwrap(), &create_request(9, 1)).unwrap(),
        [(9002, vec!["1".into(), "a".into()])]
    );
    let numbered = ReadOptions {
        input: Input { no_header: true, null: vec!["\\N".into()], ..Input::default() },
        ..create_keyed_options("1")
    };
    assert_eq!(Files::new([("a.TSV.gz", gzip("x,y\t\\N\n"))]).read_as_text(&numbered), ["1/2", "x,y/"]);
    assert_eq!(Files::new([("a.dat", "x\ty\n")]).read_as_text(&numbered), ["1/2", "x/y"]);
    let renamed = ReadOptions {
        input: Input { columns: to_names(&["id", "part"]), header: true, ..Input::default() },
        ..create_keyed_options("id")
    };
    assert_eq!(Files::csv("a;b\n1;2\n").read_as_text(&renamed), ["id/part", "1/2"]);
    assert_eq!(
        Files::csv("a,b\n").read_as_text(&ReadOptions {
            input: Input { no_header: true, header: false, ..renamed.input.clone() },
            ..renamed
        }),
        ["id/part", "a/b"]
    );
    let odd = ReadOptions {
        input: Input { delimiter: Some(b' '), quote: Some(Some(b'\'')), ..Input::default() },
        ..ReadOptions::default()
    };
    assert_eq!(Files::csv("a 'b''s'\n\"1 '2 3'\n").read_as_text(&odd), ["a/b's", "\"1/2 3"]);
}

#[test]
fn files_are_matched_by_column_name() {
    let file_contents =
        [("1.csv", "id,tag,tag\n1,a,b\n"), ("2.csv", ""), ("3.csv", "tag;new;ID \nc;d;2\n"), ("4.csv", "\n")];
    assert_eq!(
        Files::new(file_contents).read_as_text(&create_keyed_options("id")),
        ["id/tag/tag/new", "1/a/b/", "2/c//d"]
    );
    Files::new([("1.csv", "id\n1\n"), ("2.csv", "part\na\n")])
        .assert_rejected(&create_keyed_options("id"), &["2.csv", "no column 'id'"]);
}

#[test]
fn header_may_be_wide_up_to_the_limit() {
    let wide = |width: usize| Files {
        env: spilljoin_storage::RuntimeEnv::with_memory(64 << 20),
        ..Files::csv(format!("id{0}\n1{0}\n", ",c".repeat(width - 1)))
    };
    let files = wide(65_536);
    assert_eq!(
        read(&*files.open(&create_keyed_options("id")).unwrap(), &create_request(1000, 2)).unwrap()[0].1.len(),
        65_536
    );
    wide(65_537).assert_rejected(&create_keyed_options("id"), &["line 1", "65537 fields", "65536 columns"]);
}

#[test]
fn ambiguous_header_is_rejected() {
    Files::csv("1,a\nid,part\n2,b\n")
        .assert_rejected(&create_keyed_options("id"), &["line 1", "looks like data", "--left-skip 1"]);
    Files::csv("id,\nid,part\n1,a\n")
        .assert_rejected(&create_keyed_options("id"), &["line 1", "line 2", "--left-skip"]);
    Files::csv("id,x;id\n1,2;3\n").assert_rejected(&create_keyed_options("id"), &["','", "';'", "--left-delimiter"]);
}

#[test]
fn missing_key_shows_the_header_as_read() {
    Files::csv("Title\ncode;bin\n1;a\n")
        .assert_rejected(&create_keyed_options("id"), &["a.csv", "code, bin", "--left-no-header"]);
    Files::csv("customer,bin\n1,a\n").assert_rejected(&create_keyed_options("custmer"), &["did you mean 'customer'"]);
    Files::csv("part id,bin\n1 2,a\n").assert_rejected(&create_keyed_options("id"), &["no column 'id'"]);
    let numbered = ReadOptions { input: Input { no_header: true, ..Input::default() }, ..create_keyed_options("3") };
    Files::csv("a,b\n").assert_rejected(&numbered, &["the columns are: 1, 2"]);
}

#[test]
fn wrong_separator_encoding_or_format_is_not_a_missing_key() {
    let utf16: Vec<u8> = "id,part\n1,a\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (text, cause) in [
        (&b"id:part\n1:a\n"[..], "--left-delimiter ':'"),
        (&utf16, "--left-encoding utf-16le"),
        (b"\xe9d,part\n1,a\n", "--left-encoding"),
        (b"\x7fELF\x02\x01\x01\x00\x00\x00\x00\n", "binary"),
        (b"{\"id\": 1}\n", "--left-format jsonl"),
        (b"\"id,part\n1,a\n", "never closed"),
        (b"", "a.csv: the file is empty"),
        (b"\xef\xbb\xbf \n\n", "a.csv: the file is empty"),
    ] {
        Files::csv(text).assert_rejected(&create_keyed_options("id"), &[cause]);
    }
    let commas =
        ReadOptions { input: Input { delimiter: Some(b','), ..Input::default() }, ..create_keyed_options("id") };
    Files::csv("id\tpart\n1\ta\n").assert_rejected(&commas, &["--left-delimiter '\\t'"]);
}
