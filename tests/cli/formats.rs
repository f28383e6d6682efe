//! Joins across formats, and round trips of values between them.
#![cfg(test)]

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::{TestDirectory, parse_sorted_rows};

const FORMATS: [&str; 6] = ["csv", "tsv", "csv.gz", "jsonl", "jsonl.zst", "parquet"];

fn generate_field() -> impl Strategy<Value = String> {
    let parts =
        ["a", "007", "2.50", "NA", "null", " ", ",", "\t", "\"", "\\", "\n", "\r\n", "\r", "é", "🌲", "{}", "\x01"];
    prop::collection::vec(prop::sample::select(parts.to_vec()), 0..4).prop_map(|parts| parts.concat())
}

fn format_csv(rows: &[[String; 3]]) -> String {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(["k", "plain", "two words", "a \"quote\""]).unwrap();
    for (key, [a, b, c]) in rows.iter().enumerate() {
        writer.write_record([&format!("{key:03}"), a, b, c]).unwrap();
    }
    String::from_utf8(writer.into_inner().unwrap()).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4,
        max_shrink_iters: 50,
        rng_seed: RngSeed::Fixed(11),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn random_tables_round_trip_through_every_format_pair(
        rows in prop::collection::vec([generate_field(), generate_field(), generate_field()], 1..80),
    ) {
        let text = format_csv(&rows);
        let dir = TestDirectory::with_files(&[("start.csv", &text)]);
        for first in FORMATS {
            dir.run_spilljoin(&format!("sort start.csv --on k -o first.{first}"));
            for second in FORMATS {
                let round_trip = dir.run_spilljoin(&format!(
                    "first.{first} start.csv --on k --how semi -o second.{second} && \
                     spilljoin first.{first} second.{second} --on k --select 'right.*' --strategy reduce-side"
                ));
                prop_assert_eq!(parse_sorted_rows(&round_trip), parse_sorted_rows(&text), "{} and {}", first, second);
            }
        }
    }
}

#[test]
fn empty_json_string_is_a_valid_key() {
    let dir = TestDirectory::with_files(&[("a.jsonl", "{\"k\":\"\",\"x\":1}\n")]);
    dir.write("b.jsonl", "{\"k\":\"other\",\"y\":2}\n{\"k\":\"\",\"y\":3}\n");
    dir.assert_joins("a.jsonl b.jsonl --on k --select x,y", "x,y\n1,3\n");
}

#[test]
fn typed_keys_match_by_value_in_a_chain() {
    let dir = TestDirectory::with_files(&[
        ("whole.jsonl", "{\"k\":70,\"x\":true}\n{\"k\":8,\"x\":false}\n"),
        ("scaled.jsonl", "{\"k\":70.00,\"y\":[1,2]}\n{\"k\":8.25,\"y\":[]}\n"),
        ("text.csv", "k,z\n70,yes\n71,no\n"),
    ]);
    dir.run_spilljoin(
        "sort whole.jsonl --on k -o whole.parquet && spilljoin sort scaled.jsonl --on k -o scaled.parquet",
    );
    for format in ["jsonl", "parquet"] {
        let chain = format!("whole.{format} scaled.{format} --on k then text.csv --on k");
        dir.assert_joins(&chain, "k,x,y,z\n70,true,\"[1,2]\",yes\n");
        let typed = dir.run_spilljoin(&format!("{chain} --output-format jsonl"));
        assert_eq!(typed, "{\"k\":70,\"x\":true,\"y\":[1,2],\"z\":\"yes\"}\n");
    }
}

#[test]
fn shard_with_different_key_name_case_keeps_its_rows() {
    let dir = TestDirectory::with_files(&[
        ("csv/a.csv", "id,x\n1,p\n"),
        ("csv/b.csv", "ID,x\n2,q\n"),
        ("r.csv", "id\n1\n2\n"),
    ]);
    dir.assert_joins("csv r.csv --on id", "id,x\n1,p\n2,q\n");
    for format in ["jsonl", "parquet"] {
        let convert = format!("spilljoin sort csv/$name.csv --on id -o {format}/$name.{format}");
        dir.run_ok(&format!("mkdir {format} && for name in a b; do {convert}; done"));
        dir.assert_joins(&format!("{format} r.csv --on id"), "id,x\n1,p\n2,q\n");
    }
}

#[test]
fn glob_finds_files_whose_names_are_not_utf8() {
    let dir = TestDirectory::with_files(&[("in/old/a.csv", "id\n1\n")]);
    dir.run_ok(r"mkdir in/$'\xe9t\xe9' && printf 'id\n2\n' > in/$'\xe9t\xe9/caf\xe9.csv'");
    for pattern in ["in/*/*.csv", "./*/**/*.csv", "i?/*/", "in/**"] {
        assert_eq!(dir.run_spilljoin(&format!("sort '{pattern}' --on id")), "id\n1\n2\n", "{pattern}");
    }
}

#[test]
fn names_and_values_that_start_with_a_space_survive_as_csv() {
    let dir = TestDirectory::with_files(&[("a.jsonl", "{\"id\":\"1\",\" a\":\" x\"}\n")]);
    dir.run_spilljoin("sort a.jsonl --on id -o a.csv");
    assert_eq!(dir.run_spilljoin("sort a.csv --on id --output-format jsonl"), dir.read("a.jsonl"));
}

#[test]
fn right_name_that_differs_only_in_case_gets_the_suffix_in_parquet() {
    let dir = TestDirectory::with_pair("id,name\n1,a\n", "id,Name\n1,b\n");
    assert_eq!(dir.run_spilljoin("a.csv b.csv --on id"), "id,name,Name\n1,a,b\n");
    dir.run_spilljoin("a.csv b.csv --on id -o out.parquet");
    assert_eq!(dir.run_spilljoin("sort out.parquet --on id"), "id,name,Name_right\n1,a,b\n");
}
