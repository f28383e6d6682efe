//! Peak resident memory stays within the budget, whatever the tables' shape.
//!
//! The tables grow with the budget, which `SPILLJOIN_TEST_MIB` can raise from 32 MiB.
#![cfg(test)]
#![cfg(target_os = "linux")]

use serde_json::Value;

use crate::support::{TestDirectory, permute_index};

/// The strategies that accept inputs of any size.
const SPILLING_STRATEGIES: [&str; 3] = ["auto", "bloom", "reduce-side"];

const CONSTANT_KEY: &str = "--left-on 'k IS NULL' --right-on 'k IS NULL'";

fn get_budget_bytes() -> usize {
    std::env::var("SPILLJOIN_TEST_MIB").map_or(32, |size| size.parse().unwrap()) << 20
}

/// Asserts that the job returns `rows` rows within the budget. `reader` is the shell redirection of its output.
#[track_caller]
fn assert_fits_with(dir: &TestDirectory, arguments: &str, reader: &str, rows: usize) -> Value {
    dir.run_ok(&format!("spilljoin {arguments} --memory {} --stats stats.json {reader}", get_budget_bytes()));
    let stats = dir.read_stats();
    let peak = stats["peak_memory_bytes"].as_u64().unwrap() as usize;
    println!("{:3}% of the budget: {arguments}", 100 * peak / get_budget_bytes());
    assert!(peak <= get_budget_bytes(), "{arguments}: a peak of {peak} bytes");
    assert_eq!(stats["rows_out"], rows, "{arguments}");
    stats
}

#[track_caller]
fn assert_fits(dir: &TestDirectory, arguments: &str, rows: usize) -> Value {
    assert_fits_with(dir, arguments, "> /dev/null", rows)
}

/// Creates two tables, each larger than the budget, with the same unique keys in different orders.
fn create_large_tables(row_bytes: usize, key: impl Fn(usize) -> String) -> (TestDirectory, usize) {
    let (dir, rows) = (TestDirectory::new(), get_budget_bytes() / 4 * 5 / row_bytes);
    let row = |number: usize| {
        let key = key(number);
        format!("{key},{}", "x".repeat(row_bytes - key.len() - 1))
    };
    dir.generate_csv("a.csv", "k,x", rows, |index| row(permute_index(index, rows)));
    dir.generate_csv("b.csv", "k,y", rows, |index| row(rows - 1 - index));
    (dir, rows)
}

fn create_default_tables() -> (TestDirectory, usize) {
    create_large_tables(200, |number| number.to_string())
}

/// Runs tables with `rows` distinct keys through every code path that buffers rows.
#[track_caller]
fn assert_all_operators_fit(dir: &TestDirectory, rows: usize) {
    for flags in [
        "",
        "--strategy bloom --how full --spill-compression zstd",
        "--order left --validate 1:1",
        "--order key --keep last",
        "--how semi",
        "then b.csv --on k --how left",
    ] {
        assert_fits(dir, &format!("a.csv b.csv --on k {flags}"), rows);
    }
    let unmatched = "--condition \"left.k <> right.k\" --unmatched-left /dev/null --unmatched-right /dev/null";
    assert_fits(dir, &format!("a.csv b.csv --on k {unmatched}"), 0);
    assert_fits(dir, "<(cat a.csv) <(cat b.csv) --on k", rows);
    assert_fits(dir, "keys a.csv --on k -o /dev/null", rows);
    assert_fits(dir, "sort a.csv --on k -o sorted.csv", rows);
    assert_fits(dir, "sorted.csv sorted.csv --on k", rows);
}

#[test]
fn every_strategy_stays_within_the_budget() {
    let (dir, rows) = create_default_tables();
    assert_all_operators_fit(&dir, rows);
    assert_eq!(assert_fits(&dir, "sorted.csv sorted.csv --on k --strategy merge", rows)["spilled_bytes"], 0);
    let part = rows / 8;
    for strategy in ["replicated", "key-set", "bloom", "reduce-side"] {
        let stats =
            assert_fits(&dir, &format!("a.csv b.csv --on k --right-where 'k < {part}' --strategy {strategy}"), part);
        assert_eq!(stats["strategy"], strategy);
    }
    let forced = format!("spilljoin a.csv b.csv --on k --strategy replicated -m {} -o out.csv", get_budget_bytes());
    dir.assert_fails(&forced, 1, &["replicated", "needs", "--memory"]);
}

#[test]
fn many_threads_and_a_slow_reader_stay_within_the_budget() {
    let (dir, rows) = create_default_tables();
    for flags in ["", "--order left", "--right-where 'k >= 0' --how semi", "--spill-compression zstd:9"] {
        assert_fits(&dir, &format!("a.csv b.csv --on k --threads 64 {flags}"), rows);
    }
    let slow_reader = "| { for pause in 1 2 3 4 5; do sleep 0.2; head -c 3000000; done; cat; } > /dev/null";
    assert_fits_with(&dir, "a.csv b.csv --on k --threads 64", slow_reader, rows);
    assert_fits_with(&dir, "a.csv b.csv --on k --right-where 'k < 99' --how left --order left", slow_reader, rows);
}

#[test]
fn every_format_stays_within_the_budget() {
    let (dir, rows) = create_default_tables();
    for format in ["csv.gz", "csv.zst", "jsonl", "parquet"] {
        assert_fits(&dir, &format!("a.csv b.csv --on k --select left.* -o c.{format}"), rows);
        assert_fits(&dir, &format!("c.{format} c.{format} --on k --threads 64 -o d.{format}"), rows);
    }
}

#[test]
fn zstd_windows_of_eight_mebibytes_stay_within_the_budget() {
    let (dir, rows) = create_default_tables();
    for name in ["a.csv", "b.csv"] {
        let file = std::fs::File::create(dir.path(&format!("{name}.zst"))).unwrap();
        let mut encoder = zstd::Encoder::new(file, 1).unwrap();
        encoder.window_log(23).unwrap();
        std::io::copy(&mut std::fs::File::open(dir.path(name)).unwrap(), &mut encoder).unwrap();
        encoder.finish().unwrap();
    }
    assert_fits(&dir, "a.csv.zst <(cat b.csv.zst) --on k --order key -o out.csv.zst", rows);
}

#[test]
fn lines_that_are_skipped_in_compressed_text_stay_within_the_budget() {
    let (dir, lines) = (TestDirectory::with_files(&[("b.csv", "k\n1\n")]), get_budget_bytes() / 50);
    dir.write("a.csv.zst", crate::support::zstd(&(format!("{}\n", "x".repeat(99)).repeat(lines) + "k\n1\n")));
    assert_fits(&dir, &format!("a.csv.zst b.csv --on k --left-skip {lines}"), 1);
}

#[test]
fn rows_at_the_size_limit_stay_within_the_budget() {
    let (dir, rows) = create_large_tables(get_budget_bytes() / 16, |number| number.to_string());
    assert_all_operators_fit(&dir, rows);
    assert_fits(&dir, &format!("a.csv b.csv {CONSTANT_KEY} --condition '(left.k = right.k) IS TRUE'"), rows);

    assert_fits(&dir, "a.csv b.csv --on k --select x,x,x", rows);
    let line =
        format!("spilljoin a.csv b.csv --on k --select {}k -m {} -o out.csv", "x,".repeat(20), get_budget_bytes());
    dir.assert_fails(&line, 1, &["needs", "--memory"]);
}

#[test]
fn rows_at_the_size_limit_may_be_nearly_all_key() {
    let (dir, rows) = create_large_tables(get_budget_bytes() / 16, |number| {
        format!("{}{number:04}", "k".repeat(get_budget_bytes() / 16 - 6))
    });
    for job in ["a.csv b.csv --on k", "a.csv b.csv --on k --how semi", "sort a.csv --on k"] {
        assert_fits(&dir, job, rows);
    }
}

#[test]
fn oversized_computed_keys_are_rejected_with_required_size() {
    let dir = TestDirectory::new();
    dir.generate_csv("a.csv", "k,x", 2000, |index| format!("{index},{}", "x".repeat(900)));
    let line = "spilljoin a.csv a.csv --left-on \"replace(x, 'x', x)\" --right-on k -m 32MiB -o out.csv";
    dir.assert_fails(line, 1, &["a.csv", "needs", "--memory"]);
}

#[test]
fn keys_of_ten_kilobytes_stay_within_the_budget() {
    let (dir, rows) = create_large_tables(10_050, |number| format!("{number:010000}"));
    assert_all_operators_fit(&dir, rows);
}

#[test]
fn ten_thousand_columns_stay_within_the_budget() {
    let (dir, rows) = (TestDirectory::new(), get_budget_bytes() / 16_000);
    let (names, fields): (String, _) =
        ((1..10_000).map(|column| format!(",column{column}")).collect(), ",v".repeat(9999));
    dir.generate_csv("a.csv", &format!("k{names}"), rows, |index| format!("{}{fields}", permute_index(index, rows)));
    dir.generate_csv("b.csv", "k,y", rows, |index| format!("{},narrow", rows - 1 - index));
    assert_fits(&dir, "b.csv a.csv --on k --how full --where 'column9999 IS NOT NULL' --order key", rows);
    assert_fits(&dir, "a.csv b.csv --on k --strategy reduce-side --output-format jsonl", rows);
    assert_fits(&dir, "sort a.csv --on k", rows);

    // The plan itself grows with the columns of every step.
    let chain = format!("a.csv a.csv --on k {}", "then a.csv --on k ".repeat(30));
    dir.assert_fails(&format!("spilljoin {chain} -m {}", get_budget_bytes()), 1, &["columns needs", "--memory"]);
}

#[test]
fn rows_of_one_byte_stay_within_the_budget() {
    let (dir, rows) = (TestDirectory::new(), get_budget_bytes() / 320 * 10);
    dir.generate_csv("a.csv", "k", rows, |index| (index % 10).to_string());
    dir.generate_csv("b.csv", "k", rows, |index| (9 - index % 10).to_string());
    for strategy in SPILLING_STRATEGIES {
        assert_fits(&dir, &format!("a.csv b.csv --on k --keep first --strategy {strategy}"), rows);
    }
    assert_fits(&dir, "a.csv b.csv --on k --how semi --order left", rows);
    assert_fits(&dir, "sort a.csv --on k -o sorted.csv", rows);
    assert_fits(&dir, "sorted.csv sorted.csv --on k --how semi --strategy merge", rows);
}

#[test]
fn one_key_larger_than_the_budget_on_both_sides_stays_within_it() {
    let (dir, rows) = create_default_tables();
    for strategy in SPILLING_STRATEGIES {
        let join = format!("a.csv b.csv {CONSTANT_KEY} --strategy {strategy}");
        assert_fits(&dir, &format!("{join} --left-where 'k < 2' --how full"), 2 * rows);
        assert_fits(&dir, &format!("{join} --how semi"), rows);
        assert_fits(&dir, &format!("{join} --keep last"), rows);
    }
    assert_fits(&dir, &format!("a.csv b.csv {CONSTANT_KEY} --left-where 'k < 2' --strategy merge"), 2 * rows);

    // Use few rows, so that the condition can be evaluated on every pair.
    let (dir, rows) = create_large_tables(get_budget_bytes() / 200, |number| number.to_string());
    for strategy in ["auto", "merge"] {
        let join = format!(
            "a.csv b.csv {CONSTANT_KEY} --condition '(left.k = right.k) IS TRUE' --how full --strategy {strategy}"
        );
        assert_fits(&dir, &join, rows);
    }
}

#[test]
fn null_keys_stay_within_the_budget() {
    let (dir, rows) = create_large_tables(200, |_| String::new());
    for strategy in SPILLING_STRATEGIES.into_iter().chain(["key-set", "merge"]) {
        assert_fits(&dir, &format!("a.csv b.csv --on k --how full --strategy {strategy}"), 2 * rows);
    }
    assert_fits(&dir, "a.csv b.csv --on k --how full --order key", 2 * rows);
    assert_fits(&dir, "a.csv b.csv --on k --match blanks --keep first", rows);
}

#[test]
fn regular_expressions_stay_within_the_budget() {
    let (dir, row_count) = create_default_tables();
    let predicates =
        ["k", "x", "k || x"].map(|text| format!(r"regexp_like({text}, '^[\w.+-]{{1,40}}@[\w-]{{1,30}}\.\w+$')"));
    let join = format!("a.csv b.csv --on k --threads 8 --left-where \"NOT ({})\"", predicates.join(" OR "));
    assert_fits(&dir, &join, row_count);
    let longest_address = r"regexp_like(k, '^[\w.+-]{1,64}@[\w-]{1,63}\.\w{2,}$')";
    assert_fits(&dir, &format!("sort a.csv --on k --where \"{longest_address}\""), 0);
}

#[test]
fn long_expressions_stay_within_the_budget_or_are_rejected() {
    let (dir, _) = create_default_tables();
    let list = |count: usize| Vec::from_iter((0..count).map(|number| number.to_string())).join(",");
    assert_fits(&dir, &format!("a.csv b.csv --on k --where 'k IN ({})'", list(15_000)), 15_000);
    let alternatives = Vec::from_iter((0..2000).map(|number| format!("k={number}"))).join(" OR ");
    assert_fits(&dir, &format!("a.csv b.csv --on k --where 'length(k) < 5 AND ({alternatives})'"), 2000);
    let line = format!("spilljoin a.csv b.csv --on k --where 'k IN ({})' -m 16MiB -o out.csv", list(20_000));
    dir.assert_fails(&line, 1, &["expressions needs", "--how semi"]);
}

#[test]
fn as_of_condition_may_search_more_rows_than_fit_the_budget() {
    let (dir, row_count) = create_default_tables();
    dir.generate_csv("few.csv", "at", 5, |index| (row_count + index).to_string());
    let join = "few.csv b.csv --asof 'number(at) >= k' --condition 'at - k >= at - 1' --select k";
    assert_fits(&dir, join, 5);
}

#[test]
fn range_and_as_of_joins_stay_within_the_budget() {
    let (dir, row_count) = create_default_tables();
    let band = "--condition 'left.k - right.k BETWEEN 0 AND 1'";
    for flags in ["--threads 64", "--how full --order left", "--spill-compression zstd"] {
        assert_fits(&dir, &format!("a.csv b.csv {band} {flags}"), 2 * row_count - 1);
    }
    assert_fits(&dir, &format!("<(cat a.csv) <(cat b.csv) {band} --how semi"), row_count);
    assert_fits(&dir, "a.csv b.csv --asof 'number(left.k) > right.k' --asof-nearest", row_count);
    assert_fits(&dir, "a.csv b.csv --on k --how full --asof 'text(x) <= y'", row_count);
    // Long bounds, and intervals that are all open at once.
    assert_fits(&dir, "a.csv b.csv --how semi --condition \"text(x || left.k) BETWEEN y AND y || 'y'\"", row_count);
    dir.generate_csv("few.csv", "at", 3, |index| index.to_string());
    assert_fits(&dir, "few.csv b.csv --how semi --condition 'number(at) BETWEEN -k AND k'", 3);
    assert_fits(
        &dir,
        &format!("a.csv b.csv --condition 'number(left.k) BETWEEN {row_count} - 1 AND right.k + {row_count}'"),
        row_count,
    );
}

#[test]
fn range_joins_of_rows_at_the_size_limit_stay_within_the_budget() {
    let (dir, row_count) = create_large_tables(get_budget_bytes() / 16 - 1, |number| number.to_string());
    assert_fits(&dir, "a.csv b.csv --condition 'left.k - right.k BETWEEN 0 AND 1'", 2 * row_count - 1);
    assert_fits(&dir, "a.csv b.csv --asof 'number(left.k) >= right.k'", row_count);
}

#[test]
fn late_materialization_and_copied_chunks_stay_within_the_budget() {
    let (dir, rows) = (TestDirectory::new(), get_budget_bytes() / 64);
    let create_noise = |index: usize| format!("{:032x}", xxhash_rust::xxh3::xxh3_128(&index.to_le_bytes()));
    dir.generate_csv("a.csv", "k,x", rows, |index| format!("{},{}", index % 9000, create_noise(index)));
    dir.generate_csv("b.csv", "k,y", 9000, |index| format!("{index},{}", create_noise(index).repeat(3)));
    dir.run_spilljoin("a.csv b.csv --on k --select 'CAST(k AS BIGINT) AS k,x' --memory 1GiB --threads 1 -o a.parquet");
    for flags in ["--how left", "--how left --order left", "--how inner"] {
        let stats = assert_fits(&dir, &format!("a.parquet b.csv --on k {flags} --threads 1 -o out.parquet"), rows);
        // The new column of the one row group exceeds the writer's memory.
        assert!(stats["spilled_bytes"].as_u64() > Some(0) && stats["strategy"] == "replicated", "{stats}");
    }
    assert_fits(&dir, "a.parquet b.csv --on k --right-where \"k = '7'\"", (rows - 7).div_ceil(9000));
}

#[test]
fn many_new_columns_beside_copied_chunks_stay_within_the_budget() {
    let (dir, rows, column_count) = (TestDirectory::new(), get_budget_bytes() / 256, 200);
    let header = (0..column_count).fold("k".to_owned(), |header, column| format!("{header},c{column}"));
    let create_row = |index: usize| {
        let hashes = (0..column_count).map(|column| xxhash_rust::xxh3::xxh3_64_with_seed(&index.to_le_bytes(), column));
        hashes.fold(index.to_string(), |row, hash| format!("{row},{:x}", hash as u32))
    };
    dir.generate_csv("a.csv", "k", rows, |index| (index % 1000).to_string());
    dir.generate_csv("b.csv", &header, 1000, create_row);
    dir.run_spilljoin("a.csv b.csv --on k --select left.k --memory 1GiB --threads 1 -o a.parquet");
    let stats = assert_fits(&dir, "a.parquet b.csv --on k --how left --threads 1 -o out.parquet", rows);
    assert!(stats["spilled_bytes"].as_u64() > Some(0) && stats["strategy"] == "replicated", "{stats}");
    let [expected, actual] = ["a.csv b.csv --on k --order left", "out.parquet a.csv --on k --how semi --order left"]
        .map(|arguments| dir.run_spilljoin(&format!("{arguments} --select k,c0,c199 | cksum")));
    assert_eq!(actual, expected);
}

#[test]
fn vectors_integer_tables_and_passes_stay_within_the_budget() {
    let (dir, rows) = (TestDirectory::new(), get_budget_bytes() / 32);
    let create_noise = |index: usize| format!("{:032x}", xxhash_rust::xxh3::xxh3_128(&index.to_le_bytes()));
    dir.generate_csv("a.csv", "k,x,class", rows, |index| {
        format!("{},{},class {}", 5 * permute_index(index, rows), create_noise(index), index % 20_000)
    });
    dir.generate_csv("classes.csv", "class,name", 19_000, |index| format!("class {index},{}", create_noise(index)));
    dir.run_spilljoin("a.csv classes.csv --on class --how left --select 'CAST(k AS BIGINT) AS k,x,class' -o a.parquet");
    let class_row_count = (0..rows).filter(|index| index % 20_000 < 19_000).count();
    for flags in ["--threads 1", "--threads 8", "--order left", "--left-where \"class <> 'class 19500'\""] {
        assert_fits(&dir, &format!("a.parquet classes.csv --on class {flags} -o out.parquet"), class_row_count);
    }
    // These range from a dictionary, through arrays and a table that just fits, to several passes.
    let mut pass_counts = Vec::new();
    for build_row_count in [rows / 32, rows / 8, rows / 5, rows / 3] {
        dir.generate_csv("b.csv", "k,y", build_row_count, |index| format!("{},{}", 5 * index, index % 7));
        for (how, expected_count) in [("inner", build_row_count), ("full", rows)] {
            let line = format!("a.parquet b.csv --left-on k --right-on 'CAST(k AS BIGINT)' --how {how} -o out.parquet");
            let stats = assert_fits(&dir, &line, expected_count);
            let stages = stats["stages"].as_array().unwrap();
            pass_counts.push(stages.iter().filter(|stage| stage["name"] == "read a.parquet").count());
        }
    }
    assert!(pass_counts[0] == 1 && pass_counts.iter().any(|count| *count > 1), "{pass_counts:?}");
}
