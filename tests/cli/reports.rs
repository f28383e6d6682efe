//! Warnings, plans and statistics.
#![cfg(test)]

use serde_json::json;

use crate::support::{STRATEGIES, TestDirectory, assert_contains};

#[track_caller]
fn assert_warns(dir: &TestDirectory, arguments: &str, parts: &[&str]) {
    for strategy in STRATEGIES {
        let result = dir.run_ok(&format!("spilljoin {arguments} --strategy {strategy} --quiet"));
        assert_contains(&result.stderr, &[parts, &["warning:"]].concat());
    }
}

#[test]
fn valid_join_prints_no_warning() {
    assert_eq!(TestDirectory::with_loans().run_ok("spilljoin loans.csv readers.csv --on reader").stderr, "");
}

#[test]
fn no_match_warning_shows_sample_keys_and_match_rule() {
    let dir = TestDirectory::with_pair("k,x\n0071,a\n0072,b\n", "k,y\n71,p\n");
    assert_warns(&dir, "a.csv b.csv --on k", &["no key matched", "'0071'", "'71'", "--match number"]);
    let dir = TestDirectory::with_pair("k,x\n03/02/2031,a\n", "k,y\n2031-02-03,p\n");
    assert_warns(&dir, "a.csv b.csv --on k --how left", &["03/02/2031", "2031-02-03"]);
    let dir = TestDirectory::with_pair("k,x\n,a\n", "k,y\n1,p\n");
    assert_warns(&dir, "a.csv b.csv --on k", &["every key in a.csv is null"]);
}

#[test]
fn many_to_many_warning_names_key_with_most_pairs() {
    let dir =
        TestDirectory::with_pair("k,x\nmild,1\nmild,2\nhot,3\nhot,4\nhot,5\n", "k,y\nmild,p\nhot,q\nmild,r\nhot,s\n");
    assert_warns(&dir, "a.csv b.csv --on k", &["many-to-many", "hot", "3 rows in a.csv and 2 in b.csv"]);
    assert_eq!(dir.run_ok("spilljoin a.csv b.csv --on k --keep first").stderr, "");
}

#[test]
fn null_rejecting_filter_on_outer_join_warns() {
    let (dir, join) = (TestDirectory::with_loans(), "loans.csv readers.csv --on reader --how left");
    assert_warns(&dir, &format!("{join} --where \"branch = 'north'\""), &["--where", "--right-where"]);
    assert_eq!(dir.run_ok(&format!("spilljoin {join} --where 'branch IS NULL'")).stderr, "");
}

#[test]
fn explain_prints_plan_and_writes_no_file() {
    let dir = TestDirectory::with_loans();
    let plan =
        dir.run_spilljoin("loans.csv readers.csv --on reader --where 'days > 10' --explain -o out.csv --stats s");
    assert_contains(&plan, &["inner join", "strategy replicated", "loans.csv", "readers.csv"]);
    assert!(plan.find("loans.csv") < plan.find("number(days) > 10"), "the filter was not pushed down:\n{plan}");
    assert_eq!(dir.list_files().len(), 2);
}

#[test]
fn statistics_account_for_the_rows_under_every_strategy() {
    let dir = TestDirectory::with_loans();
    for strategy in &STRATEGIES[1..] {
        let stats = dir.run_with_stats(&format!(
            "loans.csv readers.csv --on reader --left-where 'days < 99' --strategy {strategy}"
        ));
        assert_eq!((&stats["strategy"], &stats["rows_out"]), (&json!(strategy), &json!(2)));
        assert_eq!(stats["spilled_bytes"] == 0, *strategy == "replicated");
        let (input, step) = (&stats["inputs"][0], &stats["steps"][0]);
        assert_eq!([&input["rows_read"], &input["rows_filtered_out"]], [5, 1]);
        assert_eq!(["matched", "unmatched", "null_keys"].map(|count| &step["left"][count]), [2, 2, 1]);
        assert_eq!(["matched", "unmatched"].map(|count| &step["right"][count]), [2, 1]);
        assert!(stats["stages"].as_array().unwrap().len() >= 2 && stats["stages"][0]["seconds"].is_number());
    }
}

#[test]
fn rule_is_suggested_only_if_sampled_keys_match_under_it() {
    let result = TestDirectory::with_pair("k\nAA\nBB\n", "k\nxx\nyy\n").run_ok("spilljoin a.csv b.csv --on k");
    assert!(result.stderr.contains("no key matched") && !result.stderr.contains("--match"), "{}", result.stderr);

    let dir = TestDirectory::with_pair("k\n004\n818\n", "k\n4\n818\n");
    assert_warns(&dir, "a.csv b.csv --on k", &["'004' in a.csv and '4' in b.csv", "--match number"]);
    assert_eq!(dir.run_ok("spilljoin a.csv b.csv --on k --match number").stderr, "");
    let result = TestDirectory::with_pair("k\nab\nAB\nc\n", "k\nab\nAB\n").run_ok("spilljoin a.csv b.csv --on k");
    assert_eq!(result.stderr, "");
}

#[test]
fn no_match_is_reported_when_an_input_is_empty_pruned_or_dropped_early() {
    let dir = TestDirectory::with_pair("k\n1\n", "k\n");
    assert_warns(&dir, "a.csv b.csv --on k", &["no key matched", "b.csv has no rows"]);

    let dir = TestDirectory::with_pair("k\nA1\nA2\nA3\n", "k\na1\n");
    dir.run_spilljoin("sort a.csv --on k -o a.parquet");
    assert_warns(&dir, "a.parquet b.csv --on k", &["no key matched", "'A1'", "--match case"]);
    assert_warns(&dir, "a.csv a.csv --on k then b.csv --on k", &["no key matched", "b.csv"]);
}

#[test]
fn strict_fails_on_any_warning_and_keeps_the_previous_output() {
    let dir =
        TestDirectory::with_files(&[("a.csv", "k,x\n1,a\n1,b\n"), ("b.csv", "k\n2\n"), ("ragged.csv", "k\n1\n1,2\n")]);
    for (arguments, warning) in [
        ("a.csv b.csv --on k", "no key matched"),
        ("a.csv a.csv --on k", "many-to-many"),
        ("sort ragged.csv --on k --bad-rows skip", "skipped 1"),
    ] {
        dir.assert_fails(&format!("spilljoin {arguments} --strict -o out.csv"), 1, &["--strict", warning]);
    }
    assert_eq!(dir.run_spilljoin("b.csv b.csv --on k --strict"), "k\n2\n");
}

#[test]
fn explain_accounts_for_output_memory_in_strategy() {
    let dir = TestDirectory::new();
    // The table takes 49 MiB, of a share of 59 MiB beside CSV output and 45 MiB beside Parquet. Those margins exceed
    // the 2 MiB by which startup memory varies between processes.
    const ROW_COUNT: usize = 520_000;
    dir.generate_csv("a.csv", "k,x", ROW_COUNT, |row| format!("{},{row:060}", row * 7919 % ROW_COUNT));
    for (output, expected) in [("out.csv", "replicated"), ("out.parquet", "reduce-side")] {
        let job = format!("a.csv a.csv --on k -m 96MiB --threads 1 -o {output}");
        assert_eq!(dir.run_with_stats(&job)["strategy"], expected, "{job}");
        let plan = dir.run_spilljoin(&format!("{job} --explain"));
        assert!(plan.contains(&format!("strategy {expected}")), "{job}\n{plan}");
    }
}
