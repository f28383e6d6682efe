//! Fault injection: fails the Nth operation of each kind, for every N. A job must return the expected rows, or a clear
//! error with no file left behind.
#![cfg(test)]

use std::ffi::OsString;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use spilljoin::{ErrorKind, Result, Size, Stats, Tuning};
use spilljoin_command::Invocation;
use spilljoin_common::{FaultInjector, Operation};

use crate::support::{OLD_OUTPUT, TestDirectory, gzip, parse_sorted_rows, permute_index, zstd};

pub const OPERATIONS: [Operation; 7] = {
    use Operation::*;
    [Open, Read, Write, Sync, Rename, Reserve, FlipBit]
};

fn create_tables() -> TestDirectory {
    let dir = TestDirectory::new();
    dir.generate_csv("a.csv", "k,x", 60, |index| format!("{:02},left {index}", permute_index(index, 40)));
    dir.generate_csv("b.csv", "k,y", 40, |index| format!("{:02},right {index}", permute_index(index, 30) + 20));
    dir
}

/// Runs `line` through the library with very small batches and blocks. A leading `@` expands to `dir`.
pub fn run(dir: &TestDirectory, line: &str, threads: usize, faults: FaultInjector) -> Result<Stats> {
    let word = |word: &str| word.strip_prefix('@').map_or(OsString::from(word), |name| dir.path(name).into());
    let invocation = Invocation::parse(["spilljoin"].into_iter().chain(line.split(' ')).map(word)).unwrap();
    let Invocation::Run { mut request, .. } = invocation else { panic!("not a job: {line}") };
    let settings = &mut request.settings;
    (settings.memory, settings.threads, settings.temp_dir) = (Some(Size(64 << 20)), Some(threads), Some(dir.path("")));
    settings.tuning = Tuning {
        batch_bytes: Some(300),
        block_bytes: Some(400),
        max_table_bytes: (!line.contains("replicated") && !line.contains("key-set")).then_some(1500),
        max_group_bytes: Some(40),
        fan_in: Some(2),
        min_copied_row_count: Some(1),
        max_ordered_input_bytes: line.contains("@facts.parquet").then_some(0),
        faults,
        ..Tuning::default()
    };
    request.run()
}

/// Returns the rows of the table `name`, or the escaped bytes of a key file.
fn read_content(dir: &TestDirectory, name: &str) -> Vec<Vec<String>> {
    match name.rsplit('.').next() {
        Some("csv") => parse_sorted_rows(&dir.read(name)),
        Some("keys") => vec![vec![dir.read_bytes(name).escape_ascii().to_string()]],
        _ => {
            run(dir, &format!("sort @{name} --on k -o @copy.csv"), 1, FaultInjector::default()).unwrap();
            let rows = read_content(dir, "copy.csv");
            std::fs::remove_file(dir.path("copy.csv")).unwrap();
            rows
        }
    }
}

/// Runs `line` under every fault. Only the first of `outputs` exists before each run.
#[track_caller]
pub fn assert_survives_every_fault(dir: &TestDirectory, line: &str, threads: usize, outputs: &[&str]) {
    let contents = || outputs.iter().map(|name| read_content(dir, name)).collect::<Vec<_>>();
    let reset = || {
        outputs.iter().for_each(|name| std::fs::remove_file(dir.path(name)).unwrap());
        dir.write(outputs[0], OLD_OUTPUT);
    };
    run(dir, line, threads, FaultInjector::default()).unwrap();
    let expected = contents();
    reset();
    let (names, mut failures) = (dir.list_files(), 0);
    for (operation, is_persistent) in
        OPERATIONS.into_iter().flat_map(|operation| [(operation, false), (operation, true)])
    {
        for fault_index in 0.. {
            let count = Arc::new(AtomicUsize::new(0));
            let counter = count.clone();
            let should_fail =
                move |call_index: usize| call_index == fault_index || (is_persistent && call_index > fault_index);
            let faults =
                FaultInjector::fail_when(move |kind| kind == operation && should_fail(counter.fetch_add(1, Relaxed)));
            let case = format!(
                "{line}, with {operation:?} number {fault_index} failing (and all later ones: {is_persistent})"
            );
            match run(dir, line, threads, faults) {
                Ok(_) => {
                    // A job may tolerate a failed reservation, or a failed read that only feeds an estimate.
                    let is_optional = matches!(operation, Operation::Reserve | Operation::Open | Operation::Read);
                    assert!(is_optional || count.load(Relaxed) <= fault_index, "{case}: the fault was not reported");
                    assert_eq!(contents(), expected, "{case}");
                    reset();
                }
                Err(error) => {
                    let kind = if operation == Operation::Reserve { ErrorKind::Budget } else { ErrorKind::Io };
                    assert_eq!(error.kind(), kind, "{case}: {error}");
                    assert!(error.file().is_some() || error.to_string().contains("help:"), "{case}: {error}");
                    assert_eq!(
                        (&dir.list_files(), &dir.read_bytes(outputs[0])[..]),
                        (&names, OLD_OUTPUT.as_bytes()),
                        "{case}"
                    );
                    failures += 1;
                }
            }
            if count.load(Relaxed) <= fault_index {
                break;
            }
        }
    }
    assert!(failures >= 20, "{line}: only {failures} runs failed");
}

#[test]
fn range_and_as_of_joins_survive_every_fault() {
    let dir = create_tables();
    for flags in [
        "--how full --condition abs(left.k-right.k)<2",
        "--how left --condition abs(left.k-right.k)<2 --strategy replicated",
        "--on k --how full --asof text(x)<y",
        "--how right --asof number(left.k)>right.k --asof-nearest",
    ] {
        assert_survives_every_fault(&dir, &format!("@a.csv @b.csv {flags} -o @out.csv"), 1, &["out.csv"]);
    }
}

#[test]
fn every_strategy_survives_every_fault() {
    let dir = create_tables();
    for flags in [
        "replicated --how full",
        "key-set --how anti",
        "key-set --how left",
        "bloom --spill-compression zstd",
        "reduce-side --how full",
        "auto --how semi",
    ] {
        assert_survives_every_fault(
            &dir,
            &format!("@a.csv @b.csv --on k --strategy {flags} -o @out.csv"),
            1,
            &["out.csv"],
        );
    }
}

#[test]
fn fault_on_one_thread_cancels_all_threads() {
    let dir = create_tables();
    for flags in ["--strategy replicated", "--how full"] {
        assert_survives_every_fault(&dir, &format!("@a.csv @b.csv --on k {flags} -o @out.csv"), 3, &["out.csv"]);
    }
}

#[test]
fn chain_commits_all_outputs_or_none() {
    let line = "@a.csv @b.csv --on k --unmatched-left @left.csv then @b.csv --on k --how semi --order left -o @out.csv";
    assert_survives_every_fault(&create_tables(), line, 1, &["out.csv", "left.csv"]);
}

#[test]
fn sorts_merges_and_key_files_survive_every_fault() {
    let dir = create_tables();
    assert_survives_every_fault(&dir, "sort @a.csv --on k -o @out.csv", 1, &["out.csv"]);
    assert_survives_every_fault(&dir, "keys @b.csv --on k -o @out.keys", 1, &["out.keys"]);
    dir.run_spilljoin("sort a.csv --on k -o sorted.csv && spilljoin keys b.csv --on k -o b.keys");
    assert_survives_every_fault(&dir, "filter @a.csv --on k --keys @b.keys -o @out.csv", 1, &["out.csv"]);
    assert_survives_every_fault(&dir, "@sorted.csv @sorted.csv --on k --strategy merge -o @out.csv", 2, &["out.csv"]);
}

#[test]
fn every_format_survives_every_fault() {
    let dir = create_tables();
    dir.write("a.csv.gz", gzip(&dir.read("a.csv")));
    dir.write("a.csv.zst", zstd(&dir.read("a.csv")));
    dir.run_spilljoin("sort a.csv --on k -o a.jsonl && spilljoin sort a.csv --on k -o a.parquet");
    for format in ["csv.gz", "csv.zst", "jsonl", "parquet"] {
        let line = format!("@a.{format} @b.csv --on k --strategy replicated -o @out.{format}");
        assert_survives_every_fault(&dir, &line, 2, &[&format!("out.{format}")]);
    }
}

#[test]
fn late_materialization_and_copied_chunks_survive_every_fault() {
    let dir = create_tables();
    dir.run_spilljoin("sort a.csv --on k -o a.parquet");
    dir.generate_csv("b.csv", "k,y", 40, |index| format!("{index:02},right {index}"));
    for flags in ["--how left", "--how inner", "--left-where k>'30'"] {
        let line = format!("@a.parquet @b.csv --on k {flags} --strategy replicated -o @out.parquet");
        assert_survives_every_fault(&dir, &line, 2, &["out.parquet"]);
    }
}

#[test]
fn multi_pass_join_survives_every_fault() {
    let dir = create_tables();
    dir.generate_csv("a.csv", "k,x", 200, |index| format!("{},left {index}", permute_index(index, 100)));
    dir.generate_csv("b.csv", "k,y", 60, |index| format!("{},right {index}", index + 50));
    dir.run_spilljoin("a.csv b.csv --on k --how left --select 'left.*' -o facts.parquet");
    for how in ["inner", "full"] {
        let line = format!("@facts.parquet @b.csv --on k --how {how} -o @out.parquet");
        let stats = run(&dir, &line, 2, FaultInjector::default()).unwrap();
        assert!(stats.strategy == "replicated" && stats.stages.len() > 2, "{stats}");
        assert_survives_every_fault(&dir, &line, 2, &["out.parquet"]);
    }
}

#[test]
fn disk_full_error_names_directory_and_flag() {
    let (dir, full) = (create_tables(), FaultInjector::fail_when(|operation| operation == Operation::Write));
    let error = run(&dir, "@a.csv @b.csv --on k -o @out.parquet", 1, full).unwrap_err();
    let parts = [&dir.path("").display().to_string(), "No space left", "--temp-dir"];
    crate::support::assert_contains(&error.to_string(), &parts);
}

#[test]
fn panic_in_one_worker_ends_the_job() {
    let (dir, caller) = (create_tables(), std::thread::current().id());
    dir.generate_csv("a.csv", "k,x", 20_000, |index| format!("{index},left"));
    let panics =
        FaultInjector::fail_when(move |_| std::thread::current().id() != caller && panic!("a fault in a worker"));
    let error = run(&dir, "@a.csv @b.csv --on k --how left --order left -o @out.csv", 3, panics).unwrap_err();
    assert_eq!((error.kind(), dir.list_files().len()), (ErrorKind::Internal, 2));
}

#[test]
fn new_output_is_not_committed_when_sync_fails() {
    let (dir, faults) = (create_tables(), FaultInjector::fail_when(|operation| operation == Operation::Sync));
    let error = run(&dir, "@a.csv @b.csv --on k -o @new.csv", 1, faults).unwrap_err();
    assert_eq!((error.kind(), dir.list_files().len()), (ErrorKind::Io, 2));
}
