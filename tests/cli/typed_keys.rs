//! Keys of different types: coercion, its warnings and errors, and key files.
#![cfg(test)]

use crate::support::{STRATEGIES, TestDirectory, assert_contains};

/// Writes `name`.parquet, whose only column `k` is each of `values` cast to `sql_type`.
fn write_typed_keys(dir: &TestDirectory, name: &str, sql_type: &str, values: &[&str]) {
    dir.write("values.csv", format!("v\n{}\n", values.join("\n")));
    dir.run_spilljoin(&format!("values.csv values.csv --on v --select 'CAST(v AS {sql_type}) AS k' -o {name}.parquet"));
}

#[test]
fn integer_equals_a_float_only_by_exact_value() {
    let dir = TestDirectory::new();
    let integers = ["4611686018427387904", "4611686018427387905", "4611686018427388000", "123456792", "123456790"];
    write_typed_keys(&dir, "integers", "BIGINT", &integers);
    write_typed_keys(&dir, "double", "DOUBLE", &[integers[0]]);
    write_typed_keys(&dir, "single", "FLOAT", &[integers[3]]);
    for (name, expected) in [("double", integers[0]), ("single", integers[3])] {
        let expected = format!("k\n{expected}\n");
        dir.assert_joins(&format!("integers.parquet {name}.parquet --on k"), &expected);
        let comparison = "--how cross --where 'left.k = right.k' --select left.k";
        assert_eq!(dir.run_spilljoin(&format!("integers.parquet {name}.parquet {comparison}")), expected);
    }
}

#[test]
fn date_equals_its_midnight_and_keeps_a_temporal_type_when_merged() {
    let dir = TestDirectory::new();
    write_typed_keys(&dir, "dates", "DATE", &["2020-01-01", "2020-01-03"]);
    write_typed_keys(&dir, "times", "TIMESTAMP", &["2020-01-01 00:00", "2020-01-03 00:00:01"]);
    dir.assert_joins("dates.parquet times.parquet --on k", "k\n2020-01-01\n");
    dir.run_spilljoin("dates.parquet times.parquet --on k --how full -o merged.parquet");
    let expected = "k\n2020-01-01T00:00:00\n2020-01-03T00:00:00\n2020-01-03T00:00:01\n";
    assert_eq!(dir.run_spilljoin("sort merged.parquet --on k"), expected);
}

#[test]
fn text_that_does_not_parse_matches_nothing_and_is_counted() {
    let dir = TestDirectory::with_files(&[("text.csv", "k,x\n007,a\nn/a,b\n,c\n8x,d\n"), ("ids.csv", "x\na\nb\nd\n")]);
    write_typed_keys(&dir, "numbers", "INTEGER", &["7", "8"]);
    for strategy in STRATEGIES {
        for (tables, example) in [
            ("text.csv numbers.parquet --on k --match blanks", "text.csv, line 3: column k holds 'n/a'"),
            ("text.csv ids.csv --on x then numbers.parquet --on k", "column k holds '"),
        ] {
            let result = dir.run_ok(&format!("spilljoin {tables} --strategy {strategy}"));
            assert_eq!(result.stdout, "k,x\n007,a\n");
            assert_contains(&result.stderr, &["warning:", "2 keys do not parse", example, "not a number"]);
        }
    }
    assert_eq!(dir.run_spilljoin("text.csv numbers.parquet --on 'text(k)' --how semi"), "k,x\n");
}

#[test]
fn zoned_against_unzoned_is_an_error_whose_cast_works() {
    let dir = TestDirectory::with_files(&[
        ("unzoned.csv", "k\n2024-03-01 12:00\n"),
        ("zoned.csv", "k\n2024-03-01 13:00+01\n"),
    ]);
    write_typed_keys(&dir, "zoned", "TIMESTAMPTZ", &["2024-03-01 12:00Z"]);
    write_typed_keys(&dir, "unzoned", "TIMESTAMP", &["2024-03-01 12:00"]);
    dir.assert_usage_error("zoned.parquet unzoned.parquet --on k", &["zoned", "CAST(x AS TIMESTAMPTZ)"]);
    dir.assert_data_error("unzoned.csv zoned.parquet --on k", &["unzoned.csv, line 2", "CAST(x AS TIMESTAMPTZ)"]);
    dir.assert_data_error("zoned.csv unzoned.parquet --on k", &["zoned.csv, line 2", "CAST(x AS TIMESTAMPTZ)"]);
    dir.assert_data_error("zoned.csv unzoned.csv --on 'timestamp(k)'", &["line 2", "CAST(x AS TIMESTAMPTZ)"]);
    for zoned in ["zoned.csv", "zoned.parquet"] {
        for unzoned in ["unzoned.csv", "unzoned.parquet"] {
            assert_eq!(dir.run_with_stats(&format!("{zoned} {unzoned} --on 'CAST(k AS TIMESTAMPTZ)'"))["rows_out"], 1);
        }
    }
}

#[test]
fn keys_of_unrelated_types_are_rejected() {
    let dir = TestDirectory::new();
    write_typed_keys(&dir, "dates", "DATE", &["2020-01-01"]);
    write_typed_keys(&dir, "numbers", "BIGINT", &["20200101"]);
    dir.assert_usage_error("dates.parquet numbers.parquet --on k", &["k is a date", "k is a number"]);
    let converted = r#"dates.parquet numbers.parquet --left-on k --right-on "date(k, '%Y%m%d')""#;
    assert_eq!(dir.run_with_stats(converted)["rows_out"], 1);
    dir.run_spilljoin("keys dates.parquet --on k -o dates.keys");
    dir.assert_usage_error("filter numbers.parquet --on k --keys dates.keys", &["dates.keys", "a date", "a number"]);
}

#[test]
fn text_bloom_filter_accepts_typed_keys_or_names_required_cast() {
    let dir = TestDirectory::with_files(&[("canonical.csv", "k\n2.5\n"), ("padded.csv", "k\n2.50\n")]);
    write_typed_keys(&dir, "prices", "DOUBLE", &["2.5", "3"]);
    let filter = "filter prices.parquet --on k --keys saved.keys";
    dir.run_spilljoin("keys padded.csv --on k --bloom 0.0001 -o saved.keys");
    dir.assert_usage_error(filter, &["saved.keys", "--on 'CAST(KEY AS DOUBLE)'"]);
    for keys in [
        "canonical.csv --on k --bloom 0.0001",
        "padded.csv --on 'CAST(k AS DOUBLE)' --bloom 0.0001",
        "padded.csv --on k",
    ] {
        dir.run_spilljoin(&format!("keys {keys} -o saved.keys"));
        assert_eq!(dir.run_spilljoin(filter), "k\n2.5\n", "{keys}");
    }
}

#[test]
fn json_numbers_stay_floats_beside_the_strings_for_nan_and_infinity() {
    let json = "{\"k\":\"NaN\",\"x\":\"NaN\"}\n{\"k\":3.0,\"x\":\"b\"}\n{\"k\":\"-Infinity\",\"x\":\"c\"}\n";
    let dir = TestDirectory::with_files(&[("a.jsonl", json), ("b.csv", "k\nnan\n3.00\n-inf\n")]);
    assert_eq!(dir.run_spilljoin("a.jsonl b.csv --on k --output-format jsonl"), json);
    assert_eq!(dir.run_spilljoin("sort a.jsonl --on k"), "k,x\n-inf,c\n3.0,b\nNaN,NaN\n");
    assert_eq!(dir.run_with_stats("a.jsonl b.csv --on k --left-null NaN")["rows_out"], 2);
}

#[test]
fn saved_numbers_compare_with_floats_as_in_semi_join() {
    let dir = TestDirectory::with_files(&[("numerals.jsonl", "{\"k\":16777217}\n{\"k\":0.1}\n")]);
    write_typed_keys(&dir, "single", "FLOAT", &["16777216", "0.1", "0.5"]);
    write_typed_keys(&dir, "integers", "BIGINT", &["16777217"]);
    write_typed_keys(&dir, "double", "DOUBLE", &["16777217", "0.10000000001", "0.5"]);
    for (name, row_count) in [("integers.parquet", 0), ("double.parquet", 1), ("numerals.jsonl", 2)] {
        dir.run_spilljoin(&format!("keys {name} --on k -o saved.keys"));
        let filtered = dir.run_spilljoin("filter single.parquet --on k --keys saved.keys");
        assert_eq!(filtered, dir.run_spilljoin(&format!("single.parquet {name} --on k --how semi --order left")));
        assert_eq!(filtered.lines().count() - 1, row_count, "{name}");
    }
    assert_eq!(dir.run_spilljoin("sort single.parquet --on k --where 'k = 16777217'"), "k\n");
}

#[test]
fn forced_merge_error_names_sort_expression_for_typed_key() {
    let dir = TestDirectory::with_files(&[("text.csv", "k\n10.5\n9.5\n")]);
    write_typed_keys(&dir, "double", "DOUBLE", &["9.5", "10.5"]);
    let merge = "double.parquet --on k --strategy merge";
    dir.assert_fails(&format!("spilljoin text.csv {merge} -o out.csv"), 1, &["on CAST(k AS DOUBLE)"]);
    dir.run_spilljoin("sort text.csv --on 'CAST(k AS DOUBLE)' -o sorted.csv");
    assert_eq!(dir.run_with_stats(&format!("sorted.csv {merge}"))["rows_out"], 2);
}
