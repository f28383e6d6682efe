//! Each documented limit is accepted, and larger values are rejected, under caps on memory and CPU time.
#![cfg(test)]

use crate::support::TestDirectory;

const RESOURCE_LIMITS: &str = "ulimit -t 20 -d 400000;";

/// Asserts that `limit` succeeds, and that `limit + 1` and `far_above_limit` fail.
/// `prepare` writes the input files for a size and returns the arguments to run.
#[track_caller]
fn assert_limit(
    limit: usize,
    far_above_limit: usize,
    status: i32,
    parts: &[&str],
    prepare: impl Fn(&TestDirectory, usize) -> String,
) {
    let dir = TestDirectory::with_pair("k,x\n1,2\n", "k,y\n1,3\n");
    let line = |size| format!("{RESOURCE_LIMITS} spilljoin {} -o out.csv", prepare(&dir, size));
    dir.run_ok(&line(limit));
    assert_eq!(dir.read("out.csv").lines().count(), 2);
    for size in [limit + 1, far_above_limit] {
        dir.assert_fails(&line(size), status, parts);
    }
}

#[test]
fn row_may_take_a_sixteenth_of_the_budget() {
    assert_limit(2 << 20, 50 << 20, 1, &["a.csv, line 3", "--memory"], |dir, size| {
        dir.write("a.csv", format!("k,x\n0,short\n1,{}\n", "x".repeat(size - 2)));
        "a.csv b.csv --on k -m 32MiB".into()
    });
}

#[test]
fn unterminated_row_is_rejected() {
    let dir = TestDirectory::with_files(&[("b.csv", "k,y\n1,3\n")]);
    for (start, filler, part) in [("k,x\\n1,2\\n3,", "tr -d '\\n'", "--memory"), ("k,x\\n1,2\\n3,\"", "cat", "quote")] {
        let line =
            format!("{RESOURCE_LIMITS} spilljoin <(printf '{start}'; yes | {filler}) b.csv --on k -m 32MiB -o out.csv");
        dir.assert_fails(&line, 1, &["line 3", part]);
    }
}

#[test]
fn table_may_have_65536_columns() {
    assert_limit(65_536, 1_000_000, 1, &["a.csv", "65536"], |dir, size| {
        let names: String = (1..size).map(|column| format!(",c{column}")).collect();
        dir.write("a.csv", format!("k{names}\n1{}\n", ",".repeat(size - 1)));
        "a.csv b.csv --on k -m 256MiB".into()
    });
}

#[test]
fn json_may_nest_64_deep() {
    assert_limit(64, 500_000, 1, &["a.jsonl, line 1", "64"], |dir, depth| {
        dir.write("a.jsonl", format!("{{\"k\":1,\"x\":{}{}}}\n", "[".repeat(depth), "]".repeat(depth)));
        "a.jsonl b.csv --on k".into()
    });
}

#[test]
fn expression_may_nest_32_deep() {
    assert_limit(32, 50_000, 2, &["32"], |_, depth| {
        format!("a.csv b.csv --on k --where '{}x > 1{}'", "(".repeat(depth), ")".repeat(depth))
    });
}

#[test]
fn chain_may_have_64_tables() {
    assert_limit(64, 1000, 2, &["64 tables"], |_, tables| {
        format!("a.csv b.csv --on k{}", " then b.csv --on k".repeat(tables - 2))
    });
}
