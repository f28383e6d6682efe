//! A temporary directory in which tests run shell command lines.
#![cfg(test)]

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Once;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

/// The strategies that accept unsorted inputs.
pub const STRATEGIES: [&str; 5] = ["auto", "replicated", "key-set", "bloom", "reduce-side"];
/// Only a run that hangs takes this long.
pub const TIMEOUT: Duration = Duration::from_secs(300);
pub const OLD_OUTPUT: &str = "an older output\n";

pub const LOANS: &str = "loan,reader,days\nL1,ada,14\nL2,cyd,7\nL3,ada,120\nL4,eve,9\nL5,,30\n";
pub const READERS: &str = "reader,branch\nada,north\nben,south\ncyd,south\n";

static EVICT_PROGRAM: Once = Once::new();

/// Drops the program from the page cache. The linker leaves it there in huge pages, so that 10 MiB more of its
/// unoptimised code would be resident, and count against the budgets of the tests.
fn evict_program() {
    let program = fs::File::open(env!("CARGO_BIN_EXE_spilljoin")).unwrap();
    program.sync_all().unwrap();
    #[cfg(target_os = "linux")]
    rustix::fs::fadvise(program, 0, None, rustix::fs::Advice::DontNeed).unwrap();
}

pub struct TestDirectory(TempDir);

#[derive(Debug)]
pub struct CommandResult {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl TestDirectory {
    /// Creates an empty directory. It is on disk, because the engine treats RAM-backed spill files differently.
    pub fn new() -> Self {
        Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    /// Creates an empty directory in RAM, for a test that syncs and removes thousands of files.
    #[cfg(target_os = "linux")]
    pub fn in_memory() -> Self {
        Self(tempfile::tempdir_in("/dev/shm").unwrap())
    }

    pub fn with_files(files: &[(&str, &str)]) -> Self {
        let dir = Self::new();
        files.iter().for_each(|(name, text)| dir.write(name, text));
        dir
    }

    /// Creates a directory with `left` as `a.csv` and `right` as `b.csv`.
    pub fn with_pair(left: &str, right: &str) -> Self {
        Self::with_files(&[("a.csv", left), ("b.csv", right)])
    }

    /// Creates a directory with `loans.csv` and `readers.csv`.
    pub fn with_loans() -> Self {
        Self::with_files(&[("loans.csv", LOANS), ("readers.csv", READERS)])
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    /// Writes a header and `rows` lines.
    pub fn generate_csv(&self, name: &str, header: &str, rows: usize, row: impl Fn(usize) -> String) {
        let mut file = BufWriter::new(fs::File::create(self.path(name)).unwrap());
        writeln!(file, "{header}").unwrap();
        (0..rows).for_each(|index| writeln!(file, "{}", row(index)).unwrap());
        file.flush().unwrap();
    }

    pub fn read_bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8(self.read_bytes(name)).unwrap()
    }

    pub fn list_files(&self) -> BTreeSet<String> {
        fs::read_dir(&self.0).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }

    /// Builds a shell command that runs `line` in this directory. It is also `TMPDIR`, so that [`Self::list_files`]
    /// shows leaked temporary files.
    pub fn build_shell_command(&self, line: &str) -> Command {
        EVICT_PROGRAM.call_once(evict_program);
        let program = std::env::var("SPILLJOIN_TEST_PROGRAM").unwrap_or(env!("CARGO_BIN_EXE_spilljoin").into());
        let path = format!("{}:{}", Path::new(&program).parent().unwrap().display(), std::env::var("PATH").unwrap());
        let mut shell = Command::new("bash");
        shell.args(["-o", "pipefail", "-c", line]).current_dir(&self.0);
        shell.env("PATH", path).env("TMPDIR", self.0.path());
        shell
    }

    pub fn run(&self, line: &str) -> CommandResult {
        let output = assert_cmd::Command::from_std(self.build_shell_command(line)).timeout(TIMEOUT).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        CommandResult { status: output.status.code(), stdout, stderr }
    }

    #[track_caller]
    pub fn run_ok(&self, line: &str) -> CommandResult {
        let result = self.run(line);
        assert_eq!(result.status, Some(0), "{line}\n{}", result.stderr);
        result
    }

    /// Runs `spilljoin` with `arguments`, asserts success, and returns its standard output.
    #[track_caller]
    pub fn run_spilljoin(&self, arguments: &str) -> String {
        self.run_ok(&format!("spilljoin {arguments}")).stdout
    }

    #[track_caller]
    pub fn run_with_stats(&self, arguments: &str) -> Value {
        self.run_spilljoin(&format!("{arguments} --stats stats.json"));
        self.read_stats()
    }

    pub fn read_stats(&self) -> Value {
        serde_json::from_str(&self.read("stats.json")).unwrap()
    }

    /// Asserts that every strategy gives the header and, in any order, the rows of `expected`.
    #[track_caller]
    pub fn assert_joins(&self, arguments: &str, expected: &str) {
        for strategy in STRATEGIES {
            let output = self.run_spilljoin(&format!("{arguments} --strategy {strategy}"));
            assert_eq!(parse_sorted_rows(&output), parse_sorted_rows(expected), "{arguments} under {strategy}");
        }
    }

    /// Asserts that `line` exits with `status`, reports all of `parts`, and changes neither the listing nor `out.csv`.
    #[track_caller]
    pub fn assert_fails(&self, line: &str, status: i32, parts: &[&str]) -> String {
        self.write("out.csv", OLD_OUTPUT);
        let names = self.list_files();
        let result = self.run(line);
        assert_eq!(result.status, Some(status), "{line}\n{}", result.stderr);
        assert_contains(&result.stderr, parts);
        assert_eq!((self.list_files(), self.read("out.csv")), (names, OLD_OUTPUT.into()), "{line}");
        result.stderr
    }

    /// Asserts that every strategy exits with status 1 and the same message, which contains all of `parts`.
    #[track_caller]
    pub fn assert_data_error(&self, arguments: &str, parts: &[&str]) {
        let mut messages = BTreeSet::new();
        for strategy in STRATEGIES {
            let line = format!("spilljoin {arguments} --strategy {strategy} -o out.csv");
            messages.insert(self.assert_fails(&line, 1, parts));
        }
        assert_eq!(messages.len(), 1, "{messages:#?}");
    }

    #[track_caller]
    pub fn assert_usage_error(&self, arguments: &str, parts: &[&str]) {
        self.assert_fails(&format!("spilljoin {arguments} -o out.csv"), 2, parts);
    }
}

#[track_caller]
pub fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no '{part}' in:\n{text}");
    }
}

/// Parses CSV `text`, and returns its header followed by its rows in sorted order.
pub fn parse_sorted_rows(text: &str) -> Vec<Vec<String>> {
    let records = csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes()).into_records();
    let mut rows: Vec<Vec<_>> = records.map(|record| record.unwrap().iter().map(String::from).collect()).collect();
    rows[1..].sort();
    rows
}

/// Maps `index` through a pseudorandom permutation of `0..count`.
pub fn permute_index(index: usize, count: usize) -> usize {
    (index * 2_654_435_761 + 1) % count
}

pub fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

pub fn zstd(text: &str) -> Vec<u8> {
    let mut compressor = zstd::bulk::Compressor::new(1).unwrap();
    compressor.include_checksum(true).unwrap();
    compressor.compress(text.as_bytes()).unwrap()
}
