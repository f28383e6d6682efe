//! Runs the examples in the README and the docs verbatim.
#![cfg(test)]

use crate::support::TestDirectory;

/// Runs each `console` block of `page` in `dir`, and returns the number of blocks.
fn run_examples(page: &str, dir: &str) -> usize {
    let blocks: Vec<_> = page.split("```console\n$ ").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    for block in &blocks {
        let block = block.replace("\\\n", "");
        let (command, output) = block.split_once('\n').unwrap();
        let result = TestDirectory::new().run_ok(&format!("cd '{}/{dir}' && {command}", env!("CARGO_MANIFEST_DIR")));
        assert_eq!((result.stdout.as_str(), result.stderr.as_str()), (output, ""), "{command}");
    }
    blocks.len()
}

#[test]
fn readme_examples_match_program_output() {
    assert!(run_examples(include_str!("../../README.md"), ".") > 0);
}

#[test]
fn guide_examples_match_program_output() {
    assert!(run_examples(include_str!("../../docs/guide.md"), "examples") > 0);
}

#[test]
fn expression_examples_match_program_output() {
    assert!(run_examples(include_str!("../../docs/expressions.md"), ".") > 0);
}
