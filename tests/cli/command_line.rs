//! Flag validation, help text and the generated documentation.
#![cfg(test)]

use crate::support::{TestDirectory, assert_contains};

#[test]
fn invalid_flags_are_rejected_before_any_file_is_opened() {
    for (flags, part) in [
        ("", "no key"),
        ("--stats absent/stats.json", "no key"),
        ("--on k --left-on k --right-on k", "--on"),
        ("--left-on k", "--right-on"),
        ("--on k --how cross", "cross"),
        ("--on k --tolerance 1h", "--asof"),
        ("--on k --asof 'a >= b' --keep last", "--keep"),
        ("--on k --how anti --indicator side", "--indicator"),
        ("--how cross --validate 1:1", "--validate"),
        ("--on k --strategy merge then third.csv --on k", "chain"),
        ("--on k --how sideways", "inner"),
        ("--on k --match vaguely", "trim"),
        ("--on k --memory plenty", "256MiB"),
        ("--on k --memory 256", "unit"),
        ("--on k --threads 0", "--threads"),
        ("--on k --spill-compression zip", "zstd"),
        ("--on k --wher 'a > 1'", "--where"),
        ("--on k then", "required"),
        ("third.csv --on k", "then C --on KEYS"),
    ] {
        TestDirectory::new().assert_usage_error(&format!("absent.csv missing.csv {flags}"), &[part]);
    }
}

#[test]
fn help_opens_with_examples() {
    let dir = TestDirectory::new();
    let help = dir.run_spilljoin("--help");
    assert!(help.find("Examples:").unwrap() < help.find("Usage:").unwrap());
    assert_eq!(dir.run_spilljoin("--version"), format!("spilljoin {}\n", env!("CARGO_PKG_VERSION")));
    dir.assert_fails("spilljoin", 2, &["Usage:"]);
}

#[test]
fn completions_and_man_page_list_flags() {
    let dir = TestDirectory::new();
    dir.run_ok("source <(spilljoin completions bash) && complete -p spilljoin");
    assert_contains(&dir.run_spilljoin("completions zsh"), &["--right-delimiter", "reduce-side"]);
    assert_contains(&dir.run_spilljoin("man"), &[".TH spilljoin", "tolerance"]);
}

#[test]
fn flag_reference_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/flags.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, spilljoin_command::flag_reference()).unwrap();
    }
    let is_current = std::fs::read_to_string(path).unwrap() == spilljoin_command::flag_reference();
    assert!(is_current, "run this test with UPDATE_DOCS=1");
}
