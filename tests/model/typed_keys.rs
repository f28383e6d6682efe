//! Typed keys match and sort by value, whichever formats hold them.

use std::cmp::Ordering;
use std::path::{Path, PathBuf};

use spilljoin::{How, Join, Keyed, Order, Output, Settings, Size, Step, Strategy, Tuning};
use tempfile::TempDir;

use crate::case::{Random, STRATEGIES};
use crate::for_each_seed;
use crate::runner::read_table;
use crate::typed_table::{COLUMN_TYPES, ColumnType, TypedTable, compare_scalars};

/// The indexes of Parquet, JSON Lines and CSV in [`Fixture::paths`], in pairs.
const FORMAT_PAIRS: [[usize; 2]; 6] = [[0, 1], [1, 0], [0, 2], [2, 0], [1, 2], [2, 1]];

/// A table in each format, and a key of some of its columns.
struct Fixture {
    table: TypedTable,
    directory: TempDir,
    paths: [PathBuf; 3],
    key_columns: Vec<usize>,
    settings: Settings,
}

impl Fixture {
    fn new(rng: &mut Random<'_>, key_columns: Vec<usize>) -> Self {
        let (table, directory) = (TypedTable::generate(rng), tempfile::tempdir().unwrap());
        let paths = table.write_files(directory.path(), rng);
        let tuning = Tuning { batch_bytes: rng.choose(&[None, Some(400)]), ..Tuning::default() };
        let settings = Settings { memory: Some(Size(64 << 20)), threads: Some(2), tuning, ..Settings::default() };
        Self { table, directory, paths, key_columns, settings }
    }

    fn get_key_list(&self) -> String {
        Vec::from_iter(self.key_columns.iter().map(|column| COLUMN_TYPES[*column].get_name())).join(",")
    }

    fn compare_rows(&self, left: usize, right: usize) -> Ordering {
        let columns = self.key_columns.iter().map(|column| &self.table.columns[*column]);
        columns.fold(Ordering::Equal, |order, values| order.then(compare_scalars(&values[left], &values[right])))
    }

    fn has_key(&self, row: usize) -> bool {
        self.key_columns.iter().all(|column| self.table.columns[*column][row].is_some())
    }

    fn list_matching_pairs(&self) -> Vec<Vec<usize>> {
        let rows = || (0..self.table.row_count).filter(|row| self.has_key(*row));
        let pairs = rows().flat_map(|left| rows().map(move |right| vec![left, right]));
        pairs.filter(|pair| self.compare_rows(pair[0], pair[1]).is_eq()).collect()
    }

    fn list_sorted_rows(&self) -> Vec<usize> {
        let mut rows = Vec::from_iter(0..self.table.row_count);
        rows.sort_by(|left, right| self.compare_rows(*left, *right));
        rows
    }

    /// Returns the first `column_count` columns of the CSV file that `write` makes, as row indexes.
    fn collect_indexes(&self, column_count: usize, write: impl FnOnce(&Output)) -> Vec<Vec<usize>> {
        let path = self.directory.path().join("out.csv");
        write(&Output::file(&path));
        let parse = |field: &Option<String>| field.as_ref().unwrap().parse().unwrap();
        read_table(&path).iter().map(|row| row[..column_count].iter().map(parse).collect()).collect()
    }

    /// Returns the sorted pairs of row indexes that joining the two files gives.
    fn join_files(&self, left: &Path, right: &Path, strategy: Strategy) -> Vec<Vec<usize>> {
        let step = Step { select: Some("left.row,right.row".into()), ..Step::on(right, &self.get_key_list()) };
        let mut pairs = self.collect_indexes(2, |output| {
            let join = Join { strategy, ..Join::new(left, step) };
            join.run(output, &self.settings).unwrap_or_else(|error| panic!("{error} in {join:?}"));
        });
        pairs.sort();
        pairs
    }

    /// Writes the CSV and JSON Lines files again with their rows in key order.
    fn sort_text_files(&self) {
        for (path, header_line_count) in [(&self.paths[1], 0), (&self.paths[2], 1)] {
            let text = std::fs::read_to_string(path).unwrap();
            let lines: Vec<_> = text.split_inclusive('\n').collect();
            let sorted = self.list_sorted_rows().into_iter().map(|row| lines[header_line_count + row]);
            std::fs::write(path, String::from_iter(lines[..header_line_count].iter().copied().chain(sorted))).unwrap();
        }
    }
}

/// Calls `check` with a fixture for each column as the key, and as the first part of a key of two.
fn for_each_key(seed_count: u64, mut check: impl FnMut(&Fixture)) {
    for_each_seed(seed_count, |rng| {
        for column in 0..COLUMN_TYPES.len() {
            let second_column = (column + 1 + rng.next_below(COLUMN_TYPES.len() - 1)) % COLUMN_TYPES.len();
            for key_columns in [vec![column], vec![column, second_column]] {
                check(&Fixture::new(rng, key_columns));
            }
        }
    });
}

#[test]
fn every_pair_of_formats_matches_on_every_column_under_every_strategy() {
    for_each_key(1, |fixture| {
        let expected = fixture.list_matching_pairs();
        for [left, right] in FORMAT_PAIRS.map(|pair| pair.map(|format| &fixture.paths[format])) {
            for strategy in STRATEGIES.into_iter().filter(|strategy| *strategy != Strategy::Merge) {
                let context = format!("{left:?}, {right:?} on {} under {strategy}", fixture.get_key_list());
                assert_eq!(fixture.join_files(left, right, strategy), expected, "{context}");
            }
        }
    });
}

#[test]
fn merge_joins_files_that_are_in_value_order() {
    for_each_key(2, |fixture| {
        let sorted = fixture.directory.path().join("sorted.parquet");
        let table = Keyed::new(&fixture.paths[0], &fixture.get_key_list());
        table.sort(&Output::file(&sorted), &fixture.settings).unwrap();
        fixture.sort_text_files();
        for other in [&sorted, &fixture.paths[1], &fixture.paths[2]] {
            for (left, right) in [(&sorted, other), (other, &sorted)] {
                let pairs = fixture.join_files(left, right, Strategy::Merge);
                assert_eq!(pairs, fixture.list_matching_pairs(), "{left:?}, {right:?} on {}", fixture.get_key_list());
            }
        }
    });
}

#[test]
fn key_file_of_any_format_finds_every_row_of_the_others() {
    for_each_key(1, |fixture| {
        let (key_file, keys) = (fixture.directory.path().join("saved.keys"), fixture.get_key_list());
        let rows_with_key = (0..fixture.table.row_count).filter(|row| fixture.has_key(*row));
        let expected = Vec::from_iter(rows_with_key.map(|row| vec![row]));
        for [saved, filtered] in FORMAT_PAIRS.map(|pair| pair.map(|format| Keyed::new(&fixture.paths[format], &keys))) {
            for rate in [None, Some(1e-6)] {
                saved.save_keys(&key_file, rate, &fixture.settings).unwrap();
                let probe = filtered.filter_by(&key_file, &Output::file("/dev/null"), &fixture.settings);
                if let Err(error) = probe {
                    // Only a Bloom filter of untyped text keys may be rejected, since its hashes cannot be converted.
                    assert!(rate.is_some() && saved.input.path != fixture.paths[0], "{error}");
                    assert!(error.to_string().contains("or without --bloom"), "{error}");
                    continue;
                }
                let rows = fixture.collect_indexes(1, |output| {
                    filtered.filter_by(&key_file, output, &fixture.settings).unwrap();
                });
                assert_eq!(rows, expected, "{saved:?}, {filtered:?} at {rate:?}");
            }
        }
    });
}

#[test]
fn sort_and_order_key_follow_value_order_part_by_part() {
    for_each_key(3, |fixture| {
        let is_text = |column: &usize| matches!(COLUMN_TYPES[*column], ColumnType::Text | ColumnType::Binary);
        let mut expected = fixture.list_sorted_rows();
        if fixture.key_columns.iter().all(is_text) {
            expected.sort_by_key(|row| (!fixture.has_key(*row)).then_some(*row));
        }
        let (expected, keys) = (Vec::from_iter(expected.into_iter().map(|row| vec![row])), fixture.get_key_list());
        let sorted = fixture.collect_indexes(1, |output| {
            Keyed::new(&fixture.paths[0], &keys).sort(output, &fixture.settings).unwrap();
        });
        assert_eq!(sorted, expected, "sort on {keys}");

        let ordered = fixture.collect_indexes(1, |output| {
            let step =
                Step { how: How::Left, keep: Some(spilljoin::Keep::First), ..Step::on(&fixture.paths[0], &keys) };
            let join = Join { order: Some(Order::Key), ..Join::new(&fixture.paths[2], step) };
            join.run(output, &fixture.settings).unwrap();
        });
        assert_eq!(ordered, expected, "--order key on {keys}");
    });
}
