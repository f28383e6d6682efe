//! Signals, pipes, concurrently modified inputs and resource limits.
#![cfg(test)]
#![cfg(target_os = "linux")]

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{OLD_OUTPUT, TestDirectory, assert_contains, permute_index};

const ROWS: usize = 100_000;
const SPILL: &str = "spilljoin a.csv b.csv --on k --strategy reduce-side";

/// Creates two tables of about 10 MB with the same keys, and a small table.
fn create_tables() -> TestDirectory {
    let dir = TestDirectory::with_files(&[("small.csv", "k,z\n1,one\n"), ("out.csv", OLD_OUTPUT)]);
    dir.generate_csv("a.csv", "k,x", ROWS, |index| format!("{},{index:090}", permute_index(index, ROWS)));
    dir.generate_csv("b.csv", "k,y", ROWS, |index| format!("{},{index:090}", ROWS - 1 - index));
    dir
}

fn spawn_shell(dir: &TestDirectory, line: &str) -> Child {
    dir.build_shell_command(line).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Starts a join and returns once it has spilled, has written part of its output, and is blocked on standard input.
fn start_blocked_join(dir: &TestDirectory, prelude: &str) -> Child {
    let join = "spilljoin - small.csv --on k --how left --strategy bloom -o out.csv --unmatched-left left.csv";
    let mut child = spawn_shell(dir, &format!("{prelude} {join}"));
    child.stdin.as_mut().unwrap().write_all(&dir.read_bytes("a.csv")).unwrap();
    child
}

#[test]
fn signal_terminates_run_and_leaves_no_files() {
    let dir = create_tables();
    let names = dir.list_files();
    for signal in [Signal::INT, Signal::TERM, Signal::HUP, Signal::KILL] {
        // The test process may have inherited some of these signals as ignored.
        let mut child = start_blocked_join(&dir, "exec env --default-signal");
        let _open_input = child.stdin.take();
        kill_process(Pid::from_child(&child), signal).unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.signal(), &output.stderr[..]), (Some(signal.as_raw()), &b""[..]));
        assert_eq!((&dir.list_files(), dir.read("out.csv")), (&names, OLD_OUTPUT.into()));
    }
}

#[test]
fn signal_terminates_run_blocked_on_output() {
    let dir = create_tables();
    let mut child = spawn_shell(&dir, &format!("exec {SPILL}"));
    child.stdout.as_mut().unwrap().read_exact(&mut [0; 1000]).unwrap();
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    assert_eq!(child.wait().unwrap().signal(), Some(Signal::TERM.as_raw()));
}

#[test]
fn ignored_sighup_stays_ignored() {
    let dir = create_tables();
    let mut child = start_blocked_join(&dir, "trap '' HUP; exec");
    kill_process(Pid::from_child(&child), Signal::HUP).unwrap();
    assert!(child.wait().unwrap().success());
    assert_eq!(dir.read("out.csv").lines().count(), ROWS + 1);
}

#[test]
fn broken_pipe_exits_without_message() {
    let dir = create_tables();
    for line in [SPILL, "spilljoin a.csv b.csv --on k", "spilljoin sort a.csv --on k"] {
        let result = dir.run(&format!("{line} | head -c 3"));
        assert_eq!((result.status, &*result.stdout, &*result.stderr), (Some(141), "k,x", ""), "{line}");
    }
}

#[test]
fn nonblocking_stdout_receives_every_row() {
    let (dir, (mut reader, writer)) = (create_tables(), std::os::unix::net::UnixStream::pair().unwrap());
    writer.set_nonblocking(true).unwrap();
    let mut child = dir.build_shell_command(SPILL).stdout(std::os::fd::OwnedFd::from(writer)).spawn().unwrap();
    let mut text = String::new();
    reader.read_to_string(&mut text).unwrap();
    assert_eq!((child.wait().unwrap().code(), text.lines().count()), (Some(0), ROWS + 1));
}

#[test]
fn input_that_changes_during_the_run_is_an_error() {
    let dir = create_tables();
    let changes = [
        "truncate -s 3000000 c.csv",
        "truncate -s 0 c.csv",
        "echo 1,more >> c.csv",
        "cp a.csv new.csv; mv new.csv c.csv",
        "printf 7 | dd of=c.csv bs=1 seek=9000000 conv=notrunc",
        "rm c.csv",
    ];
    // The larger budget maps its input, and the smaller copies it.
    for (change, memory) in changes.into_iter().flat_map(|change| [(change, "32MiB"), (change, "1GiB")]) {
        dir.write("c.csv", dir.read_bytes("a.csv"));
        File::open(dir.path("c.csv")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        let mut child =
            spawn_shell(&dir, &format!("exec spilljoin c.csv small.csv --on k --how left -m {memory} --threads 2"));
        // Backpressure from the unread output keeps the scan near the start of the file.
        child.stdout.as_mut().unwrap().read_exact(&mut [0; 1000]).unwrap();
        dir.run_ok(change);
        let output = child.wait_with_output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{change} at {memory}");
        assert_contains(&String::from_utf8_lossy(&output.stderr), &["c.csv", "changed while it was being read"]);
    }
}

#[test]
fn limit_of_24_descriptors_suffices_for_many_runs_threads_and_shards() {
    let dir = create_tables();
    for shard in 0..200 {
        dir.write(&format!("parts/{shard:03}.csv"), format!("k,z\n{shard:03},one\n{},two\n", shard + 200));
    }
    for (arguments, rows) in [
        ("a.csv b.csv --on k --strategy reduce-side -m 24MiB", ROWS),
        ("a.csv b.csv --on k --strategy reduce-side --threads 64 -m 1GiB", ROWS),
        ("parts parts --on k --strategy merge --threads 64 -m 1GiB", 400),
        ("parts a.csv --on k --threads 64 -m 1GiB --unmatched-left left.csv", 300),
    ] {
        dir.run_ok(&format!("ulimit -n 24; spilljoin {arguments} -o out.csv --stats stats.json"));
        assert_eq!(dir.read_stats()["rows_out"], rows, "{arguments}");
    }
}

#[test]
fn limit_on_address_space_or_data_lowers_the_budget() {
    let dir = create_tables();
    for limit in ["-v 120000", "-d 50000"] {
        for flags in ["", "-m 8GiB --threads 64", "--strategy reduce-side --order left"] {
            let line = format!("ulimit {limit}; spilljoin a.csv b.csv --on k {flags} | wc -l");
            assert_eq!(dir.run_ok(&line).stdout.trim(), (ROWS + 1).to_string());
        }
    }
}

#[test]
fn concurrent_runs_share_temporary_directory() {
    let dir = create_tables();
    let run = |name: &str| format!("{SPILL} -m 24MiB --temp-dir shared --order key -o {name}");
    dir.run_ok(&format!("mkdir shared; {} & {} && wait $! && rmdir shared", run("one.csv"), run("two.csv")));
    assert!(dir.read("one.csv").lines().count() == ROWS + 1 && dir.read_bytes("one.csv") == dir.read_bytes("two.csv"));
}

#[test]
fn disk_full_error_names_path_and_remedy() {
    let dir = create_tables();
    let spill = format!("{SPILL} --spill-compression none --temp-dir scratch -o out.csv");
    dir.run_ok("mkdir scratch");
    dir.assert_fails(&format!("{spill} --max-temp 5MiB"), 1, &["scratch", "--max-temp 5 MiB"]);
    dir.assert_fails(&format!("ulimit -f 100; {spill}"), 1, &["scratch", "--temp-dir"]);
    dir.assert_fails("ulimit -f 100; spilljoin a.csv b.csv --on k -o out.csv", 1, &["out.csv", "space"]);
    dir.assert_fails("spilljoin a.csv b.csv --on k > /dev/full", 1, &["standard output", "No space left"]);
    dir.run_ok(&format!("{spill} --max-temp 30MiB && rmdir scratch"));
}

#[test]
fn closed_standard_stream_is_an_error() {
    let dir = TestDirectory::with_loans();
    let join = "spilljoin loans.csv readers.csv --on reader";
    dir.assert_fails(&format!("{join} >&-"), 1, &["standard output", "closed"]);
    for path in ["/dev/stdout", "/dev/fd/1"] {
        dir.assert_fails(&format!("{join} -o {path} >&-"), 1, &[path, "closed"]);
        dir.run_ok(&format!("{join} -o {path} >/dev/null && {join} -o /dev/null >&-"));
    }
    dir.assert_fails(&format!("{join} --explain >&-"), 1, &["standard output"]);
    dir.assert_fails("spilljoin loans.csv - --on 1 --no-header <&-", 1, &["standard input"]);
    dir.run_ok(&format!("{join} 1<>/dev/null && {join} -o new.csv >&-"));
}

#[test]
fn the_reader_of_a_fifo_output_sees_its_end_if_planning_fails() {
    let dir = TestDirectory::with_pair("k,a\n1,2\n", "k,b\n1,2\n");
    let join = "spilljoin a.csv b.csv --on k --asof 'number(a) >= number(b)' --strategy merge -o rows";
    dir.run_ok("mkfifo rows");
    let line = format!("timeout 60 cat rows & {join}; status=$?; wait $! && exit $status");
    dir.assert_fails(&line, 2, &["as-of"]);
}
