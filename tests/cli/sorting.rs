//! `sort`, `--order` and the merge of sorted tables.
#![cfg(test)]

use crate::support::{STRATEGIES, TestDirectory, permute_index};

#[test]
fn sort_is_stable_and_puts_null_keys_last() {
    let dir = TestDirectory::with_files(&[("a.csv", "k,x\n9,a\n,b\n10,c\n9,d\n-1.5,e\n")]);
    assert_eq!(dir.run_spilljoin("sort a.csv --on k"), "k,x\n-1.5,e\n10,c\n9,a\n9,d\n,b\n");
    assert_eq!(dir.run_spilljoin("sort a.csv --on k --match number"), "k,x\n-1.5,e\n9,a\n9,d\n10,c\n,b\n");
    assert_eq!(dir.run_spilljoin("sort a.csv --on k --where 'k > 0'"), "k,x\n10,c\n9,a\n9,d\n");
}

#[test]
fn requested_order_holds_under_every_strategy() {
    let dir = TestDirectory::with_pair("k,x\nyew,1\nash,2\nfir,3\nash,4\n", "k,y\nash,p\nyew,q\n");
    for strategy in STRATEGIES {
        let join = format!("a.csv b.csv --on k --how left --strategy {strategy}");
        assert_eq!(dir.run_spilljoin(&format!("{join} --order left")), "k,x,y\nyew,1,q\nash,2,p\nfir,3,\nash,4,p\n");
        assert_eq!(dir.run_spilljoin(&format!("{join} --order key")), "k,x,y\nash,2,p\nash,4,p\nfir,3,\nyew,1,q\n");
    }
}

#[test]
fn tables_in_byte_or_numeric_order_can_be_merged() {
    for keys in [["10", "2", "9"], ["2", "9", "10"]] {
        let rows = |column: &str| keys.iter().fold(format!("k,{column}\n"), |text, key| text + key + ",v\n");
        let output =
            TestDirectory::with_pair(&rows("x"), &rows("y")).run_spilljoin("a.csv b.csv --on k --strategy merge");
        assert_eq!(output, rows("x,y").replace('v', "v,v"));
    }
}

#[test]
fn sorted_tables_merge_without_spill_and_unsorted_row_changes_no_result() {
    const ROWS: usize = 120_000;
    let (dir, row) = (TestDirectory::new(), |key: usize| format!("{key:07},{key:080}"));
    dir.generate_csv("shuffled.csv", "k,x", ROWS, |index| row(permute_index(index, ROWS)));
    assert_ne!(dir.run_with_stats("sort shuffled.csv --on k -m 24MiB -o a.csv")["spilled_bytes"], 0);
    let stats = dir.run_with_stats("a.csv a.csv --on k -m 24MiB --order key -o merged.csv");
    assert!(stats["strategy"] == "merge" && stats["spilled_bytes"] == 0 && stats["rows_out"] == ROWS, "{stats}");

    // The largest key is at index `unsorted_index`; all other keys are in order.
    for unsorted_index in [1, ROWS / 3, ROWS - 2] {
        let key =
            |index: usize| if index == unsorted_index { ROWS - 1 } else { index - usize::from(index > unsorted_index) };
        dir.generate_csv("b.csv", "k,x", ROWS, |index| row(key(index)));
        dir.run_ok("spilljoin a.csv b.csv --on k -m 24MiB | LC_ALL=C sort | cmp - <(LC_ALL=C sort merged.csv)");
        let location = format!("b.csv, line {}:", unsorted_index + 3);
        dir.assert_fails("spilljoin a.csv b.csv --on k --strategy merge -o out.csv", 1, &[&location, "order"]);
    }
}

#[test]
fn sorted_tables_merge_without_spill_in_any_format() {
    const ROWS: usize = 200_000;
    let dir = TestDirectory::new();
    dir.generate_csv("a.csv", "k,text", ROWS, |row| format!("{},{row:0>150}", row * 7919 % ROWS));
    let expected = dir.run_ok("spilljoin a.csv a.csv --on k | LC_ALL=C sort | cksum").stdout;
    for name in ["s.csv.zst", "s.jsonl", "s.parquet"] {
        dir.run_spilljoin(&format!("sort a.csv --on k -m 48MiB -o {name}"));
        let line = format!("spilljoin {name} {name} --on k -m 48MiB --stats stats.json | LC_ALL=C sort | cksum");
        assert_eq!(dir.run_ok(&line).stdout, expected, "{name}");
        let stats = dir.read_stats();
        assert!(stats["strategy"] == "merge" && stats["spilled_bytes"] == 0, "{name}: {stats}");
    }
}

#[test]
fn large_compressed_text_is_merged_only_without_a_second_thread() {
    let dir = TestDirectory::new();
    // Random digits compress to half their size, so the file, read as both sides, is over 32 MiB.
    dir.generate_csv("a.csv", "k,x", 270_000, |row| {
        let mut random = fastrand::Rng::with_seed(row as u64);
        format!("{row:07},{}", (0..256).map(|_| random.digit(16)).collect::<String>())
    });
    dir.run_spilljoin("sort a.csv --on k -o a.csv.zst");
    for (threads, is_merged) in [(1, true), (2, false)] {
        let plan = dir.run_spilljoin(&format!("a.csv.zst a.csv.zst --on k -m 64MiB --threads {threads} --explain"));
        assert_eq!(plan.contains("strategy merge"), is_merged, "{plan}");
    }
}
