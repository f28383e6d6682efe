//! Directory outputs within a memory budget and a descriptor limit, and under injected faults.
#![cfg(test)]
#![cfg(target_os = "linux")]

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use spilljoin::ErrorKind;
use spilljoin_common::{FaultInjector, Operation};

use crate::directory_outputs::{list_parts, read_tree};
use crate::faults::{OPERATIONS, run};
use crate::support::{TestDirectory, parse_sorted_rows, permute_index};

/// Runs a join into `out` with 24 descriptors, asserts that it stays within `budget_mib`, and returns its spilled bytes.
#[track_caller]
fn run_within_limits(dir: &TestDirectory, flags: &str, budget_mib: u64) -> u64 {
    let job = format!("a.csv b.csv --on k -o out/ --overwrite --memory {budget_mib}MiB --threads 4 {flags}");
    dir.run_ok(&format!("prlimit --nofile=24 spilljoin {job} --stats stats.json"));
    let stats = dir.read_stats();
    assert!(stats["peak_memory_bytes"].as_u64().unwrap() <= budget_mib << 20, "{flags}: {stats}");
    stats["spilled_bytes"].as_u64().unwrap()
}

/// Asserts that `out` has each of the `row_count` rows of `a.csv` once.
#[track_caller]
fn assert_has_all_rows(dir: &TestDirectory, row_count: usize) {
    let stats = dir.run_with_stats("out a.csv --on id,k,x --validate 1:1 --select id -o /dev/null");
    assert_eq!([&stats["rows_out"], &stats["inputs"][0]["rows_read"]], [row_count; 2]);
}

#[test]
fn ten_thousand_partitions_have_one_part_each_within_the_limits() {
    let (dir, row_count) = (TestDirectory::in_memory(), 100_000);
    dir.generate_csv("a.csv", "id,k,x", row_count, |id| format!("{id},{},{id:0180}", permute_index(id, 10_000)));
    dir.generate_csv("b.csv", "k,y", 10_000, |index| format!("{index},right"));
    assert!(run_within_limits(&dir, "--partition-by k --output-format parquet", 32) > 0);
    assert_eq!(list_parts(&dir, "out").len(), 10_000);
    assert_has_all_rows(&dir, row_count);
}

#[test]
fn few_partitions_are_written_without_a_spill_within_the_limits() {
    let (dir, row_count) = (TestDirectory::new(), 200_000);
    dir.generate_csv("a.csv", "id,k,x", row_count, |id| format!("{id},{},{id:0180}", id % 2));
    dir.generate_csv("b.csv", "k,y", 2, |index| format!("{index},right"));
    for (flags, budget_mib) in [("--partition-by k", 32), ("--partition-by k --output-format parquet", 400)] {
        assert_eq!(run_within_limits(&dir, flags, budget_mib), 0);
        assert_eq!(list_parts(&dir, "out").len(), 2);
        assert_has_all_rows(&dir, row_count);
    }
    run_within_limits(&dir, "--output-format parquet --parquet-compression zstd", 48);
    assert_has_all_rows(&dir, row_count);
}

#[test]
fn rows_larger_than_a_buffer_are_partitioned_within_the_limits() {
    let (dir, row_count) = (TestDirectory::new(), 200);
    dir.generate_csv("a.csv", "id,k,x", row_count, |id| {
        let len = if id.is_multiple_of(20) { 1_500_000 } else { [10, 200_000, 20_000][id % 3] };
        format!("{id},{},{}", id % 7, "x".repeat(len))
    });
    dir.generate_csv("b.csv", "k,y", 7, |index| format!("{index},right"));
    for format in ["csv", "parquet"] {
        run_within_limits(&dir, &format!("--partition-by k --output-format {format}"), 32);
        assert_has_all_rows(&dir, row_count);
    }
}

/// Runs `line`, which writes `out` and `stats.json`, with the Nth operation of each kind failing, for every N.
fn assert_survives_every_fault(dir: &TestDirectory, line: &str) {
    let read_rows = || {
        run(dir, "sort @out --on k -o @copy.csv", 1, FaultInjector::default()).unwrap();
        std::fs::remove_file(dir.path("stats.json")).unwrap();
        parse_sorted_rows(&dir.read("copy.csv"))
    };
    run(dir, line, 2, FaultInjector::default()).unwrap();
    let (expected, mut failure_count) = (read_rows(), 0);
    for operation in OPERATIONS {
        for fault_index in 0.. {
            let (names, earlier_files, count) =
                (dir.list_files(), read_tree(dir, "out"), Arc::new(AtomicUsize::new(0)));
            let counter = count.clone();
            let should_fail = move |kind| kind == operation && counter.fetch_add(1, Relaxed) == fault_index;
            let case = format!("{line}, with {operation:?} number {fault_index} failing");
            if let Err(error) = run(dir, line, 2, FaultInjector::fail_when(should_fail)) {
                let kind = if operation == Operation::Reserve { ErrorKind::Budget } else { ErrorKind::Io };
                assert_eq!(error.kind(), kind, "{case}: {error}");
                assert!(dir.list_files() == names && read_tree(dir, "out") == earlier_files, "{case}");
                failure_count += 1;
            } else {
                let is_optional = matches!(operation, Operation::Reserve | Operation::Open | Operation::Read);
                assert!(is_optional || count.load(Relaxed) <= fault_index, "{case}: the fault was not reported");
                assert_eq!(read_rows(), expected, "{case}");
            }
            if count.load(Relaxed) <= fault_index {
                break;
            }
        }
    }
    assert!(failure_count >= 20, "{line}: only {failure_count} runs failed");
}

#[test]
fn every_fault_keeps_the_earlier_result() {
    let dir = TestDirectory::in_memory();
    dir.generate_csv("a.csv", "k,x", 60, |index| format!("{},left {index}", index % 5));
    dir.generate_csv("b.csv", "k,y", 5, |index| format!("{index},right {index}"));
    dir.run_spilljoin("sort a.csv --on k -o facts.parquet");
    for job in [
        "@a.csv @b.csv --on k --max-file-size 400B",
        "@a.csv @b.csv --on k --partition-by k --output-format parquet --parquet-compression zstd",
        "@facts.parquet @b.csv --on k --partition-by k",
        "@facts.parquet @b.csv --on k --output-format parquet",
    ] {
        assert_survives_every_fault(&dir, &format!("{job} -o @out/ --overwrite --stats @stats.json"));
    }
}
