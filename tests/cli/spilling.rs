//! Spill volume under `auto` when the build side does not fit in memory.
#![cfg(test)]

use crate::support::{TestDirectory, permute_index};

const KEYS: usize = 150_000;

/// Asserts that `auto` gives the rows of a plain reduce-side join, and returns the bytes that each spills.
#[track_caller]
fn measure_spilled_bytes(dir: &TestDirectory, flags: &str) -> [u64; 2] {
    let [(auto, auto_stats), (plain, plain_stats)] = ["auto", "reduce-side"].map(|strategy| {
        let join = format!("a.csv b.csv --on k {flags} --strategy {strategy} -m 32MiB --spill-compression none");
        let line = format!("spilljoin {join} --stats stats.json | LC_ALL=C sort | cksum");
        (dir.run_ok(&line).stdout, dir.read_stats())
    });
    assert_eq!(auto, plain, "{flags}");
    for side in ["left", "right"] {
        assert_eq!(auto_stats["steps"][0][side]["matched"], plain_stats["steps"][0][side]["matched"], "{flags}");
    }
    [auto_stats, plain_stats].map(|stats| stats["spilled_bytes"].as_u64().unwrap())
}

/// Creates `a.csv`, in which two thirds of the rows share ten keys. The rest include unmatched and null keys.
fn create_skewed_left_table() -> TestDirectory {
    let dir = TestDirectory::new();
    dir.generate_csv("a.csv", "k,x", 3 * KEYS, |row| match row % 3 {
        0 if row % 100 == 0 => format!(",{row:0100}"),
        0 => format!("{},{row:0100}", KEYS / 10 + permute_index(row / 3, KEYS)),
        _ => format!("{},{row:0100}", row % 10),
    });
    dir
}

#[test]
fn rows_of_frequent_keys_are_joined_without_being_spilled() {
    let dir = create_skewed_left_table();
    dir.generate_csv("b.csv", "k,y", KEYS, |row| format!("{},{row:0150}", permute_index(row, KEYS)));
    for flags in ["", "--how full", "--keep last --how right"] {
        let [auto, plain] = measure_spilled_bytes(&dir, flags);
        assert!((1..plain * 6 / 10).contains(&auto), "{flags}: {auto} of {plain}");
    }
}

#[test]
fn frequent_key_is_spilled_when_its_build_rows_do_not_fit() {
    let dir = create_skewed_left_table();
    dir.generate_csv("b.csv", "k,y", KEYS, |row| format!("{},{row:0150}", if row % 5 == 0 { row } else { 1 }));
    let [auto, _] = measure_spilled_bytes(&dir, "--keep first --how left");
    assert!(auto > dir.read_bytes("b.csv").len() as u64, "{auto}");
}

#[test]
fn long_chain_spills_each_row_about_once_for_each_step() {
    const ROW_COUNT: usize = 100_000;
    let dir = TestDirectory::new();
    dir.generate_csv("a.csv", "k,x", ROW_COUNT, |row| format!("{},{row:040}", row * 7919 % ROW_COUNT));
    let measure_spill = |step_count: usize, options: &str| {
        let steps = " then a.csv --on k --how left --select k,right.x".repeat(step_count - 1);
        let stats =
            dir.run_with_stats(&format!("a.csv a.csv --on k {steps} -m {options} --strategy reduce-side -o /dev/null"));
        assert_eq!(stats["rows_out"], ROW_COUNT);
        stats["spilled_bytes"].as_f64().unwrap()
    };
    let single_pass_bytes = measure_spill(16, "1GiB");
    for options in ["32MiB", "64MiB --threads 16"] {
        assert!(measure_spill(16, options) < 1.2 * single_pass_bytes, "{options}");
    }
}

#[test]
fn filter_that_drops_the_sampled_start_of_a_compressed_file_does_not_make_it_the_build_side() {
    let dir = TestDirectory::new();
    dir.generate_csv("large.csv", "id,k,x", 400_000, |row| {
        format!("{row},{},{:040x}", row * 7919 % 5000, row * row * 7919)
    });
    dir.generate_csv("small.csv", "k,y", 5000, |row| format!("{},y", row * 7919 % 5000));
    dir.run_spilljoin("sort large.csv --on 'number(id)' -o large.csv.zst");
    let stats = dir.run_with_stats("large.csv.zst small.csv --on k --where 'id >= 20000' -m 32MiB -o /dev/null");
    assert!(
        stats["strategy"] == "replicated" && stats["spilled_bytes"] == 0 && stats["rows_out"] == 380_000,
        "{stats}"
    );
}
