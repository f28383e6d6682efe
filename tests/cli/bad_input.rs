//! Bad input is reported with its file, line, cause and remedy; the previous output is kept and no file is added.
#![cfg(test)]

use crate::support::{TestDirectory, gzip, zstd};

const RIGHT: &str = "k,y\n1,p\n2,q\n";

fn generate_numbered_csv(rows: usize) -> String {
    (0..rows).fold("k,x\n".into(), |text, row| text + &format!("{row},{}\n", row * 7919 % 10_007))
}

#[track_caller]
fn assert_rejected(name: &str, bytes: impl AsRef<[u8]>, parts: &[&str]) {
    let dir = TestDirectory::with_files(&[("b.csv", RIGHT)]);
    dir.write(name, bytes);
    let parts = [parts, &[name, "help:"]].concat();
    dir.assert_data_error(&format!("{name} b.csv --on k"), &parts);
    dir.assert_fails(&format!("spilljoin b.csv {name} --on k -o out.csv"), 1, &parts);
}

#[test]
fn malformed_row_is_rejected_at_any_position() {
    for rows in [1, 60_000] {
        let line = format!("line {}:", rows + 2);
        for (row, cause) in [
            (&b"7,\"open\n8,x\n"[..], "never closed"),
            (b"7,\"shut\"x\n", "closing quote"),
            (b"7\n8,x\n", "1 field"),
            (b"7,x,y\n8,x\n", "3 fields"),
            (b"7,\xc3\x28\n", "UTF-8"),
        ] {
            assert_rejected("a.csv", [generate_numbered_csv(rows).as_bytes(), row].concat(), &[&line, cause]);
        }
    }
}

#[test]
fn unknown_key_error_lists_header_and_similar_name() {
    let dir = TestDirectory::with_pair("reader,x\n1,2\n", "raeder,branch\n1,2\n");
    dir.assert_data_error("a.csv b.csv --on reader", &["b.csv", "raeder", "branch", "did you mean"]);
    dir.assert_usage_error("a.csv a.csv --on reader --select nothing", &["nothing", "reader, x"]);
}

#[test]
fn unparsable_value_is_rejected_even_in_unmatched_row() {
    let (dir, join) =
        (TestDirectory::with_pair("k,depth\n1,5\n9,deep\n2,1\n", RIGHT), "a.csv b.csv --on k --where 'depth > 2'");
    dir.assert_data_error(join, &["a.csv, line 3", "depth", "'deep'", "--null"]);
    dir.assert_joins(&format!("{join} --null deep"), "k,depth,y\n1,5,p\n");
}

#[test]
fn corrupt_or_truncated_files_are_rejected_with_the_real_cause() {
    let dir = TestDirectory::with_files(&[("a.csv", &generate_numbered_csv(20_000))]);
    dir.run_spilljoin("sort a.csv --on k -o a.parquet");
    for (name, bytes, format) in [
        ("a.csv.gz", gzip(&generate_numbered_csv(20_000)), "gzip"),
        ("a.csv.zst", zstd(&generate_numbered_csv(20_000)), "zstd"),
        ("a.parquet", dir.read_bytes("a.parquet"), "Parquet"),
    ] {
        assert_rejected(name, &bytes[..bytes.len() / 2], &[format]);
        assert_rejected(name, &bytes[..bytes.len() - 1], &[format]);
        let mut corrupt = bytes.clone();
        corrupt[bytes.len() / 2..][..40].fill(0xAA);
        assert_rejected(name, corrupt, &["damaged"]);
    }
}

#[test]
fn non_tabular_files_are_rejected_with_detected_type() {
    assert_rejected("a.jsonl", "{\"k\":1}\n{\"k\":2,}\n", &["line 2", "JSON"]);
    assert_rejected("a.json", "[{\"k\":1},\n{\"k\":2}]\n", &["array"]);
    assert_rejected("a.csv", "", &["empty"]);
    assert_rejected("a.xlsx", b"PK\x03\x04\x14\0\0\0\x08\0[Content_Types].xml", &["workbook"]);
    assert_rejected("a.csv", "k,x\n1,2\n".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(), &["encoding"]);
    assert_rejected("a.csv", "k:x\n1:2\n", &["delimiter"]);
}

#[test]
fn missing_path_is_named_in_error() {
    let dir = TestDirectory::with_files(&[("b.csv", RIGHT)]);
    dir.assert_data_error("absent.csv b.csv --on k", &["absent.csv", "No such file"]);
    dir.assert_data_error("'part-*.csv' b.csv --on k", &["part-*.csv", "match"]);
    dir.assert_fails("spilljoin b.csv b.csv --on k -o nowhere/x.csv", 1, &["nowhere/x.csv"]);
    dir.assert_usage_error("b.csv b.csv --on k --temp-dir nowhere", &["nowhere", "--temp-dir"]);
}

#[test]
fn failed_validation_names_both_lines_and_commits_no_output() {
    let dir = TestDirectory::with_pair("k,x\n1,a\n5,b\n", "k,y\ntwin,p\n1,q\ntwin,r\n");
    let join = "a.csv b.csv --on k --unmatched-left l.csv --unmatched-right r.csv --stats s.json";
    dir.assert_data_error(&format!("{join} --validate m:1"), &["b.csv, line 2", "twin", "line 4"]);
    dir.assert_joins(&format!("{join} --validate 1:m"), "k,x,y\n1,a,q\n");
    dir.assert_joins(&format!("{join} --validate 1:1 --right-where \"y <> 'r'\""), "k,x,y\n1,a,q\n");
}

#[test]
fn expression_error_marks_its_position() {
    let dir = TestDirectory::with_pair(RIGHT, RIGHT);
    let message = dir.assert_fails("spilljoin a.csv b.csv --on k --where 'k > 1 AND z = 2'", 2, &[]);
    let column = |mark: char| message.lines().skip(1).find_map(|line| line.find(mark));
    assert!(column('^').is_some() && column('^') == column('z'), "{message}");
    dir.assert_usage_error("a.csv b.csv --on k --where 'k > > 1'", &["k > > 1", "^"]);
    dir.assert_usage_error("a.csv b.csv --on k --where \"k = ''\"", &["IS NULL"]);
}

#[test]
fn control_characters_from_data_never_reach_the_terminal() {
    let dir = TestDirectory::with_pair("k,x\n\x1b[2Jone,1\n\x1b[2Jone,\x1b]0;\n", "k,\x1b[1my\n\x07two,2\n");
    for rest in ["", "--validate 1:1", "--where 'x > 0'", "--select z", "--explain"] {
        let result = dir.run(&format!("spilljoin a.csv b.csv --on k {rest} -o out.csv"));
        let text = result.stderr + &result.stdout;
        assert!(!text.is_empty() && !text.contains(['\x1b', '\x07']), "{rest}: {text:?}");
    }
}
