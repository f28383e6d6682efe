//! Text inputs whose default reading could lose or misread rows.
#![cfg(test)]

use crate::support::{TestDirectory, assert_contains, gzip};

const STOCK: &str = "id,bin\n1,north\n2,south\n3,east\n";

#[test]
fn unquoted_backslash_n_is_null_and_is_copied_unchanged() {
    for (name, separator) in [("t.csv", ","), ("t.tsv", "\t")] {
        let dir = TestDirectory::new();
        dir.write(name, "id,note\n\\N,a\n\"\\N\",\\N\nx\\N,\"\\N\"\n".replace(',', separator));
        let join = format!("{name} {name} --on id --how semi --order left");
        assert_eq!(dir.run_spilljoin(&join), "id,note\n\"\\N\",\\N\nx\\N,\"\\N\"\n");
        let expected = "{\"id\":\"\\\\N\",\"note\":null}\n{\"id\":\"x\\\\N\",\"note\":\"\\\\N\"}\n";
        assert_eq!(dir.run_spilljoin(&format!("{join} --output-format jsonl")), expected);
        let as_text = dir.run_spilljoin(&format!("{join} --output-format jsonl --no-backslash-null"));
        assert_eq!((as_text.lines().count(), as_text.contains("null")), (3, false));
    }
}

#[test]
fn backslash_n_from_a_typed_source_survives_a_round_trip() {
    let rows = "{\"id\":\"a long enough key\",\"note\":\"\\\\N\"}\n{\"id\":\"b\",\"note\":\"\\\\N\"}\n";
    let dir = TestDirectory::with_files(&[("t.jsonl", rows)]);
    dir.run_spilljoin("sort t.jsonl --on id -o t.csv");
    assert_eq!(dir.run_spilljoin("sort t.csv --on id --output-format jsonl"), rows);
}

#[test]
fn columns_flag_requires_header_flag() {
    let dir = TestDirectory::with_files(&[
        ("stock.csv", STOCK),
        ("t.csv", "1,bolt\n2,nut\n"),
        ("named.csv", "ID,part\n2,nut\n"),
    ]);
    let join = "t.csv stock.csv --on id --left-columns id,part";
    dir.assert_data_error(join, &["t.csv, line 1", "--left-no-header", "--left-header"]);
    dir.assert_joins(&format!("{join} --left-no-header"), "id,part,bin\n1,bolt,north\n2,nut,south\n");
    dir.assert_joins(&format!("{join} --left-header"), "id,part,bin\n2,nut,south\n");
    dir.assert_joins(&format!("{join} --header --left-no-header --select part"), "part\nbolt\nnut\n");
    dir.assert_joins("named.csv stock.csv --on id --left-columns id,part", "id,part,bin\n2,nut,south\n");
    dir.assert_usage_error(&format!("{join} --header --no-header"), &["--no-header"]);
}

#[test]
fn key_that_could_be_a_column_number_needs_a_header_flag() {
    let dir =
        TestDirectory::with_files(&[("stock.csv", STOCK), ("ids.txt", "1\n2\n"), ("years.csv", "2024,2025\n1,2\n")]);
    let join = "stock.csv ids.txt --left-on id --right-on 1 --how semi";
    dir.assert_data_error(join, &["ids.txt, line 1", "--right-no-header", "--right-header"]);
    dir.assert_joins(&format!("{join} --right-no-header"), "id,bin\n1,north\n2,south\n");
    dir.assert_joins(&format!("{join} --right-header"), "id,bin\n2,south\n");
    dir.assert_joins("stock.csv years.csv --left-on id --right-on 2025 --how semi", "id,bin\n2,south\n");
}

#[test]
fn repeated_headers_and_rows_of_dashes_are_skipped_with_a_warning() {
    let dir = TestDirectory::with_files(&[("stock.csv", STOCK)]);
    for (text, expected_warning) in [
        ("id,part\n1,bolt\nid,part\n9,cog\n", "repeat the header"),
        ("\u{feff}id,part\r\n1,bolt\r\n\u{feff}id,part\r\n9,cog\r\n", "repeat the header"),
        ("\"id\",\"part\"\n1,bolt\n9,cog\n\"id\",\"part\"", "repeat the header"),
        ("id,part\n--,----\n1,bolt\nid,part\n--,----\n9,cog\n", "dashes below the header, on line 2"),
    ] {
        dir.write("t.csv", text);
        dir.assert_joins("t.csv stock.csv --on id --how anti", "id,part\n9,cog\n");
        assert_contains(&dir.run_ok("spilljoin t.csv stock.csv --on id").stderr, &["warning: t.csv", expected_warning]);
    }
    for text in ["id\nid\n", "id,part\n-,-\n", "id,part\nid,parts\n"] {
        dir.write("t.csv", text);
        dir.assert_joins("t.csv stock.csv --on id --how anti", text);
    }
}

#[test]
fn quote_pair_across_tsv_rows_is_rejected_until_quote_is_given() {
    let dir =
        TestDirectory::with_files(&[("stock.csv", STOCK), ("t.tsv", "id\tlabel\n1\t\"open\n2\tplain\n3\tpipe 5\"\n")]);
    let join = "t.tsv stock.csv --on id --select bin";
    dir.assert_data_error(join, &["t.tsv, line 2", "--left-quote none", "--left-quote '\"'"]);
    dir.assert_joins(&format!("{join} --left-quote none"), "bin\nnorth\nsouth\neast\n");
    dir.assert_joins(&format!("{join} --left-quote '\"'"), "bin\nnorth\n");
    dir.write("t.tsv", "id\tlabel\n1\t\"two\nlines\"\n");
    dir.assert_joins(join, "bin\nnorth\n");
}

#[test]
fn zero_byte_inputs_without_a_header_have_no_rows() {
    let dir = TestDirectory::with_files(&[("stock.csv", STOCK), ("t.csv", ""), ("t.jsonl", "")]);
    for right in [
        "t.csv --on id --right-no-header --right-columns id",
        "t.csv --left-on id --right-on 2 --right-no-header",
        "t.jsonl --on id",
    ] {
        dir.assert_joins(&format!("stock.csv {right} --how anti"), STOCK);
    }
    dir.assert_joins("t.jsonl stock.csv --on id --left-columns id,qty", "id,qty,bin\n");
    dir.assert_data_error("stock.csv t.csv --on id", &["t.csv: the file is empty"]);
}

#[test]
fn zero_byte_compressed_file_is_corrupt() {
    let dir = TestDirectory::with_files(&[
        ("stock.csv", STOCK),
        ("t/a.csv", "id\n1\n"),
        ("t/b.csv.gz", ""),
        ("u.jsonl.zst", ""),
    ]);
    dir.assert_data_error("t stock.csv --on id", &["t/b.csv.gz", "gzip data is truncated"]);
    dir.assert_data_error("u.jsonl.zst stock.csv --on id", &["u.jsonl.zst", "zstd data is truncated"]);
}

#[test]
fn gzip_may_end_with_zero_padding() {
    let dir = TestDirectory::with_files(&[("stock.csv", STOCK)]);
    let (first, second, zeros) = (gzip("id\n1\n"), gzip("2\n"), vec![0; 100_000]);
    dir.write("t.csv.gz", [&first[..], &second, &zeros].concat());
    dir.assert_joins("t.csv.gz stock.csv --on id", "id,bin\n1,north\n2,south\n");
    dir.write("t.csv.gz", [&first[..], &zeros, &second].concat());
    dir.assert_data_error("t.csv.gz stock.csv --on id", &["gzip data is damaged"]);
}

#[test]
fn sparse_json_is_read_with_any_thread_count() {
    const FIELD_COUNT: usize = 5000;
    let dir = TestDirectory::with_files(&[("ids.csv", "id\n4321\n")]);
    let format_row = |row: usize| {
        format!("{{\"k{}\":\"b\",\"id\":{row},\"k{}\":\"a\"}}\n", (row + 9) % FIELD_COUNT, row % FIELD_COUNT)
    };
    dir.write("t.jsonl", (0..40_000).map(format_row).collect::<String>());
    for thread_count in [1, 16] {
        let output = dir.run_spilljoin(&format!("t.jsonl ids.csv --on id -m 32MiB --threads {thread_count}"));
        let [header, row] = &crate::support::parse_sorted_rows(&output)[..] else { panic!("{output}") };
        let values: Vec<_> = header
            .iter()
            .zip(row)
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        assert_eq!(values, ["id=4321", "k4321=a", "k4330=b"]);
    }
}

#[test]
fn rows_of_only_separators_are_skipped_with_a_note() {
    let dir = TestDirectory::with_files(&[
        ("stock.csv", STOCK),
        ("t.csv", "id,part\n1,bolt\n,\n"),
        ("u.csv", "id,part\n1,bolt\n\n"),
    ]);
    let result = dir.run_ok("spilljoin t.csv stock.csv --on id --how left");
    assert_eq!(result.stdout, "id,part,bin\n1,bolt,north\n");
    assert_contains(&result.stderr, &["note: t.csv", "only separators"]);
    assert_eq!(dir.run_ok("spilljoin u.csv stock.csv --on id").stderr, "");
}
