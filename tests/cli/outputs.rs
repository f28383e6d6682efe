//! Output destinations, and the protection of existing files.
#![cfg(test)]

use std::os::unix::fs::{FileTypeExt, PermissionsExt};

use crate::support::{LOANS, OLD_OUTPUT, TestDirectory};

const JOIN: &str = "spilljoin loans.csv readers.csv --on reader --how semi --select loan,days";
const ROWS: &str = "loan,days\nL1,14\nL2,7\nL3,120\n";

#[test]
fn output_that_is_also_an_input_is_rejected_under_any_name() {
    let dir = TestDirectory::with_loans();
    dir.run_ok("ln loans.csv hard.csv && ln -s loans.csv soft.csv");
    for output in [
        "-o loans.csv",
        "-o hard.csv",
        "-o soft.csv",
        ">> loans.csv",
        "--stats loans.csv",
        "--unmatched-left ./loans.csv",
    ] {
        dir.assert_fails(&format!("{JOIN} {output}"), 2, &["loans.csv", "also an output"]);
        assert_eq!(dir.read("loans.csv"), LOANS);
    }
    dir.assert_fails(&format!("{JOIN} -o new.csv --unmatched-left ./new.csv"), 2, &["two outputs"]);
}

#[test]
fn replaced_file_keeps_its_mode_and_a_link_its_target() {
    let dir = TestDirectory::with_loans();
    dir.write("real.csv", OLD_OUTPUT);
    dir.run_ok(&format!("chmod 640 real.csv && ln -s real.csv link.csv && {JOIN} -o link.csv"));
    assert_eq!(dir.read("real.csv"), ROWS);
    assert_eq!(dir.path("real.csv").metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert!(dir.path("link.csv").is_symlink());
    assert_eq!(dir.list_files().len(), 4);
}

#[test]
fn inherited_descriptor_is_appended_to_under_any_path() {
    let dir = TestDirectory::with_loans();
    dir.run_ok("ln -s /dev/stderr errors");
    for output in ["/dev/stdout >>", "/dev/stderr 2>>", "/dev/fd/3 3>>", "/proc/self/fd/1 >>", "errors 2>>"] {
        dir.write("log", OLD_OUTPUT);
        dir.run_ok(&format!("{JOIN} -o {output} log"));
        assert_eq!(dir.read("log"), [OLD_OUTPUT, ROWS].concat(), "{output}");
    }
}

#[test]
fn path_that_cannot_be_a_file_is_rejected() {
    let dir = TestDirectory::with_loans();
    dir.run_ok("ln -s round about && ln -s about round");
    dir.assert_fails(&format!("{JOIN} -o round"), 1, &["round", "symbolic links"]);
    dir.assert_fails(&format!("{JOIN} --unmatched-left new/"), 1, &["new/", "directory"]);
}

#[test]
fn fifo_is_written_in_place() {
    let dir = TestDirectory::with_loans();
    assert_eq!(dir.run_ok(&format!("mkfifo tube; cat tube & {JOIN} -o tube; wait")).stdout, ROWS);
    assert!(dir.path("tube").metadata().unwrap().file_type().is_fifo());
}

#[test]
fn extension_selects_format_and_flags_override_it() {
    let dir = TestDirectory::with_loans();
    let written = |flags: &str, reader: &str| dir.run_ok(&format!("{JOIN} {flags} && {reader}")).stdout;
    assert_eq!(written("-o out.tsv", "cat out.tsv"), ROWS.replace(',', "\t"));
    assert_eq!(written("-o out.csv.gz", "gzip -dc out.csv.gz"), ROWS);
    assert_eq!(written("-o out.jsonl --output-format csv", "cat out.jsonl"), ROWS);
    assert_eq!(written("--output-delimiter ';'", "true"), ROWS.replace(',', ";"));
    assert_eq!(written("--where 'days < 10' --output-format jsonl", "true"), "{\"loan\":\"L2\",\"days\":\"7\"}\n");
    assert_eq!(written("--where 'days < 0'", "true"), "loan,days\n");
}
