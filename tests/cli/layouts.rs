//! Input layouts: delimiters, headers, encodings, compression, shards and pipes.
#![cfg(test)]

use crate::support::{TestDirectory, assert_contains, gzip, zstd};

const PRICES: &str = "tree,price\nash,4\nelm,6\n";
const JOINED: &str = "height,tree,price\n12,ash,4\n30,elm,6\n";

fn create_directory(name: &str, bytes: impl AsRef<[u8]>) -> TestDirectory {
    let dir = TestDirectory::with_files(&[("prices.csv", PRICES)]);
    dir.write(name, bytes);
    dir
}

#[test]
fn layout_is_detected_from_key_name() {
    for text in [
        "\u{feff}\"height\",\"tree\"\n12,\"ash\"\n30,elm\n",
        "height,tree\r\n12,ash\r\n30,elm\r\n",
        "height,tree\r12,ash\r30,elm",
        "height;tree\n12;ash\n30;elm\n",
        "height\ttree\n12\tash\n30\telm\n",
        "sep=|\nheight|tree\n12|ash\n30|elm\n",
        "height, tree\n12, ash\n30, elm\n",
        "height,tree\n\n12,ash\n,\n  \n30,elm\n\n",
        "Survey of the east wood\n\nheight,tree\n12,ash\n30,elm\n",
    ] {
        create_directory("trees.csv", text).assert_joins("trees.csv prices.csv --on tree", JOINED);
    }
}

#[test]
fn column_names_match_case_insensitively() {
    let dir = create_directory("trees.tsv", "height\tTree\n12\tash\n");
    dir.assert_joins("trees.tsv prices.csv --on TREE", "height,Tree,price\n12,ash,4\n");
}

#[test]
fn skipped_title_gets_a_note_unless_the_run_is_quiet() {
    let dir = create_directory("trees.csv", "Survey\nheight,tree\n12,ash\n");
    assert_contains(&dir.run_ok("spilljoin trees.csv prices.csv --on tree").stderr, &["note:", "trees.csv"]);
    assert_eq!(dir.run_ok("spilljoin trees.csv prices.csv --on tree -q").stderr, "");
}

#[test]
fn quoted_fields_may_contain_newlines_and_inner_quotes_are_literal() {
    let dir = create_directory("trees.csv", "tree,note\nash,\"split\nelm,no\r\n\"\nelm,5\" girth\n");
    let expected = "tree,note,price\nash,\"split\nelm,no\r\n\",4\nelm,\"5\"\" girth\",6\n";
    dir.assert_joins("trees.csv prices.csv --on tree", expected);
}

#[test]
fn tab_separated_text_may_have_no_quoting() {
    let dir = create_directory("trees.tsv", "tree\tnote\nash\t\"old\" one\n");
    dir.assert_data_error("trees.tsv prices.csv --on tree", &["trees.tsv, line 2", "--left-quote none"]);
    dir.assert_joins("trees.tsv prices.csv --on tree --quote none", "tree,note,price\nash,\"\"\"old\"\" one\",4\n");
}

#[test]
fn encoding_is_taken_from_byte_order_mark_or_flag() {
    let utf16: Vec<_> = "\u{feff}height,tree\n12,ash\n30,elm\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    create_directory("trees.csv", utf16).assert_joins("trees.csv prices.csv --on tree", JOINED);
    let dir = create_directory("trees.csv", b"tree,name\nelm,orme\nash,fr\xeane\n");
    dir.assert_data_error("trees.csv prices.csv --on tree", &["trees.csv, line 3", "--left-encoding"]);
    let expected = "tree,name,price\nelm,orme,6\nash,frêne,4\n";
    dir.assert_joins("trees.csv prices.csv --on tree --left-encoding latin1", expected);
}

#[test]
fn bare_list_of_keys_needs_no_header() {
    let dir = create_directory("wanted.txt", "elm\nyew\n");
    dir.assert_data_error("prices.csv wanted.txt --on tree", &["wanted.txt", "no-header"]);
    let join = "prices.csv wanted.txt --left-on tree --right-on 1 --right-no-header --how semi";
    dir.assert_joins(join, "tree,price\nelm,6\n");
}

#[test]
fn short_rows_are_padded_or_rejected_on_request() {
    let (dir, join) = (create_directory("t.csv", "tree,height\nash,12\nelm\nash,3\n"), "t.csv prices.csv --on tree");
    dir.assert_joins(&format!("{join} --bad-rows pad"), "tree,height,price\nash,12,4\nelm,,6\nash,3,4\n");
    let result = dir.run_ok(&format!("spilljoin {join} --left-bad-rows skip --rejects rejects.txt --quiet"));
    assert_eq!(result.stdout, "tree,height,price\nash,12,4\nash,3,4\n");
    assert_contains(&result.stderr, &["t.csv", "skipped 1"]);
    assert_eq!(dir.read("rejects.txt"), "elm\n");
}

#[test]
fn every_member_and_frame_of_a_compressed_file_is_read() {
    for (name, compress) in [("trees.csv.gz", gzip as fn(&str) -> Vec<u8>), ("trees.csv.zst", zstd)] {
        let dir = create_directory(name, [compress("height,tree\n12,a"), compress("sh\n30,elm\n")].concat());
        dir.assert_joins(&format!("{name} prices.csv --on tree"), JOINED);
    }
}

#[test]
fn shards_are_matched_by_column_name() {
    let dir = create_directory("wood/part-0.csv", "height,tree\n12,ash\n");
    dir.write("wood/part-1.csv.gz", gzip("tree,age,height\nelm,80,30\n"));
    dir.write("wood/_SUCCESS", "");
    dir.write("wood/.part-0.crc", [0xff]);
    for table in ["wood", "'wood/part-*'"] {
        dir.assert_joins(&format!("{table} prices.csv --on tree"), "height,tree,age,price\n12,ash,,4\n30,elm,80,6\n");
    }
    dir.write("wood/part-2.csv", "height,age\n1,2\n");
    dir.assert_data_error("wood prices.csv --on tree", &["part-2.csv", "tree"]);
}

#[test]
fn either_side_or_both_may_be_a_pipe() {
    let dir = create_directory("trees.csv", "height,tree\n12,ash\n30,elm\n");
    dir.assert_joins("<(cat trees.csv) <(cat prices.csv) --on tree", JOINED);
    dir.assert_joins("- prices.csv --on tree < <(cat trees.csv)", JOINED);
    dir.assert_joins("trees.csv - --on tree < prices.csv", JOINED);
    dir.assert_usage_error("- - --on tree < prices.csv", &["standard input"]);
}

#[test]
fn json_field_first_seen_on_the_last_line_is_a_column() {
    let dir =
        create_directory("trees.jsonl", "{\"tree\":\"fir\"}\n".repeat(50_000) + "{\"tree\":\"elm\",\"age\":80}\n");
    for table in ["trees.jsonl", "<(cat trees.jsonl) "] {
        dir.assert_joins(&format!("{table} prices.csv --on tree"), "tree,age,price\nelm,80,6\n");
    }
}
