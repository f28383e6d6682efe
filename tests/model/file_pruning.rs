//! Pruning the files of partitioned tables changes no row of the result.

use std::path::{Path, PathBuf};

use spilljoin::{How, Join, Keep, Output, Settings, Size, Stats, Step, Tuning};

use crate::case::Random;
use crate::for_each_seed;

/// Equal numbers with different spellings, text that is no number, and null.
const VALUES: [&str; 7] = ["1", "01", "2", "3", "a", "A", "__HIVE_DEFAULT_PARTITION__"];
const JOIN_TYPES: [How; 6] = [How::Inner, How::Left, How::Right, How::Full, How::Semi, How::Anti];

/// Writes a table that is partitioned by `NAME_p` and `NAME_q`, with the stored column `NAME_k`.
fn write_table(directory: &Path, name: &str, rng: &mut Random<'_>) -> PathBuf {
    for file_index in 0..1 + rng.next_below(8) {
        let partition =
            directory.join(format!("{name}/{name}_p={}/{name}_q={}", rng.choose(&VALUES), rng.choose(&VALUES)));
        let rows: String =
            (0..rng.next_below(4)).map(|row| format!("{},{file_index}.{row}\n", rng.next_below(4))).collect();
        std::fs::create_dir_all(&partition).unwrap();
        std::fs::write(partition.join(format!("{file_index}.csv")), format!("{name}_k,{name}_id\n{rows}")).unwrap();
    }
    directory.join(name)
}

fn choose_predicate(name: &str, rng: &mut Random<'_>) -> Option<String> {
    let predicates = [
        "#_p = '2'",
        "#_p IS NULL",
        "#_p IS NOT NULL AND #_k <> '1'",
        "#_p IN ('1', 'a') OR #_k = '2'",
        "NOT (#_q LIKE '%1')",
        "#_p = #_q",
        "coalesce(#_q, 'a') = 'a'",
    ];
    rng.choose_optional(2, &predicates).map(|predicate| predicate.replace('#', name))
}

/// Returns a step that joins the table `right` to columns of the table `left`.
fn choose_step(directory: &Path, [left, right]: [&str; 2], how: How, rng: &mut Random<'_>) -> Step {
    let (left_key, right_key) = rng.choose(&[
        ("#_p", "#_p"),
        ("#_p", "#_k"),
        ("#_k", "#_q"),
        ("#_p,#_k", "#_q,#_k"),
        ("lower(#_q),#_p", "#_p,#_q"),
        ("coalesce(#_p, '1')", "#_k"),
    ]);
    let step = Step::new(write_table(directory, right, rng)).with_how(how);
    let has_pairs = !matches!(how, How::Semi | How::Anti);
    let filtered_table = if has_pairs && rng.one_in(2) { right } else { left };
    Step {
        left_where: choose_predicate(left, rng).filter(|_| rng.one_in(2)),
        right_where: choose_predicate(right, rng).filter(|_| rng.one_in(2)),
        filter: choose_predicate(filtered_table, rng),
        keep: rng.choose_optional(4, &[Keep::First, Keep::Last]).filter(|_| matches!(how, How::Inner | How::Left)),
        matching: rng.choose(&["trim", "case", "number"]).parse().ok().filter(|_| rng.one_in(3)).unwrap_or_default(),
        ..step.with_left_on(&left_key.replace('#', left)).with_right_on(&right_key.replace('#', right))
    }
}

fn run_join(join: &Join, directory: &Path, no_file_pruning: bool) -> (Vec<String>, Stats) {
    let (path, tuning) = (directory.join("out.csv"), Tuning { no_file_pruning, ..Tuning::default() });
    let settings = Settings { tuning, ..Settings::default().with_memory(Size(64 << 20)) };
    let stats = join.run(&Output::file(&path), &settings).unwrap_or_else(|error| panic!("{error} in {join:?}"));
    let mut rows = Vec::from_iter(std::fs::read_to_string(path).unwrap().lines().map(String::from));
    rows.sort_unstable();
    (rows, stats)
}

#[test]
fn file_pruning_changes_no_row() {
    let (mut pruned_count, mut row_count) = (0, 0);
    for_each_seed(300, |rng| {
        let directory = tempfile::tempdir().unwrap();
        let (directory, how) = (directory.path(), rng.choose(&JOIN_TYPES));
        let mut join = Join::new(write_table(directory, "a", rng), choose_step(directory, ["a", "b"], how, rng));
        if rng.one_in(2) {
            let left = if matches!(how, How::Semi | How::Anti) { "a" } else { rng.choose(&["a", "b"]) };
            join.steps.push(choose_step(directory, [left, "c"], rng.choose(&JOIN_TYPES), rng));
        }
        let [(expected, _), (actual, stats)] = [true, false].map(|is_off| run_join(&join, directory, is_off));
        assert_eq!(actual, expected, "{join:?}");
        pruned_count += stats.inputs.iter().map(|input| input.files_pruned).sum::<u64>();
        row_count += stats.rows_out;
    });
    assert!(pruned_count > 300 && row_count > 300, "{pruned_count} files and {row_count} rows");
}
