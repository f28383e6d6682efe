//! Runs a case through the library, and compares the result with the reference model's.

use std::path::{Path, PathBuf};

use spilljoin::{How, Join, Match, Order, Output, Result, Settings, Size, SpillCompression, Stats, Step, Validate};

use crate::case::Case;
use crate::reference::{COLUMN_COUNT, JoinResult, Predicate, Row, Tuple, get_field};

fn get_column_name(table: usize, column: usize) -> String {
    format!("{}{table}", ["k", "j", "n", "note"][column])
}

fn format_conjunction(
    predicates: impl IntoIterator<Item = Predicate>,
    extra_predicates: impl IntoIterator<Item = String>,
) -> Option<String> {
    let format_predicate = |Predicate { table, lower_bound }| {
        lower_bound.map_or(format!("n{table} IS NULL"), |bound| format!("n{table} > {bound}"))
    };
    predicates
        .into_iter()
        .map(format_predicate)
        .chain(extra_predicates)
        .reduce(|all, predicate| format!("{all} AND {predicate}"))
}

/// Writes each shard as a CSV file, and returns the directory that contains them.
pub fn write_table(directory: &Path, table: usize, shards: &[Vec<Row>]) -> PathBuf {
    let directory = directory.join(format!("table{table}"));
    std::fs::create_dir_all(&directory).unwrap();
    for (index, shard) in shards.iter().enumerate() {
        let mut file = csv::Writer::from_path(directory.join(format!("part-{index}.csv"))).unwrap();
        file.write_record((0..COLUMN_COUNT).map(|column| get_column_name(table, column))).unwrap();
        shard.iter().for_each(|row| file.write_record(row.iter().map(|field| field.as_deref().unwrap_or(""))).unwrap());
    }
    directory
}

pub fn read_table(path: &Path) -> Vec<Row> {
    let field = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    csv::Reader::from_path(path).unwrap().records().map(|record| record.unwrap().iter().map(field).collect()).collect()
}

impl Case {
    pub fn build_settings(&self) -> Settings {
        Settings {
            memory: Some(Size(64 << 20)),
            threads: Some(self.threads),
            spill_compression: if self.compresses { SpillCompression::Zstd(1) } else { SpillCompression::None },
            tuning: self.tuning.clone(),
            ..Settings::default()
        }
    }

    fn build_request(&self, directory: &Path) -> Join {
        let paths: Vec<_> =
            self.tables.iter().enumerate().map(|(table, shards)| write_table(directory, table, shards)).collect();
        let mut steps = Vec::new();
        for (spec, right_table) in self.specs.iter().zip(1..) {
            let keys = |table: usize| {
                (0..spec.key_parts).map(|part| get_column_name(table, part)).reduce(|all, part| format!("{all},{part}"))
            };
            let numbers = |operator: &str| format!("number(n{}) {operator} n{right_table}", spec.left_table);
            let band = spec.band.map(|band| match band {
                (0, 0) => numbers("="),
                (low, high) => format!("{} BETWEEN {low} AND {high}", numbers("-")),
            });
            steps.push(Step {
                right: paths[right_table].clone().into(),
                left_on: keys(spec.left_table),
                right_on: keys(right_table),
                how: spec.how,
                left_where: format_conjunction(spec.left_where, None),
                right_where: format_conjunction(spec.right_where, None),
                filter: format_conjunction(spec.filter.clone(), None),
                condition: format_conjunction(
                    spec.condition,
                    spec.numbers_differ.then(|| numbers("<>")).into_iter().chain(band),
                ),
                matching: Match {
                    trim: spec.normalizes_keys,
                    case: spec.normalizes_keys,
                    blanks: spec.blanks,
                    ..Match::default()
                },
                validate: match spec.unique {
                    [false, false] => None,
                    [true, false] => Some(Validate::OneToMany),
                    [false, true] => Some(Validate::ManyToOne),
                    [true, true] => Some(Validate::OneToOne),
                },
                keep: spec.keep,
                asof: spec.asof.map(|(operator, _)| numbers(operator)),
                asof_nearest: spec.asof_nearest,
                tolerance: spec.asof.and_then(|(_, tolerance)| tolerance).map(|tolerance| tolerance.to_string()),
                ..Step::default()
            });
        }
        let last = steps.last_mut().unwrap();
        last.select = self.select.as_ref().map(|columns| {
            columns.iter().map(|(table, column)| get_column_name(*table, *column)).collect::<Vec<_>>().join(",")
        });
        last.indicator = self.has_indicator.then(|| "found".into());
        last.unmatched_left = self.reports_unmatched[0].then(|| directory.join("unmatched0.csv"));
        last.unmatched_right = self.reports_unmatched[1].then(|| directory.join("unmatched1.csv"));
        Join { left: paths[0].clone().into(), steps, strategy: self.strategy, order: self.order }
    }

    /// Returns the reference model's result for the last step, or `None` if a validation fails.
    fn compute_expected(&self) -> Option<JoinResult> {
        let rows = self.tables[0].concat().into_iter().enumerate().map(|row| vec![Some(row)]).collect();
        let first = JoinResult { rows, unmatched: Default::default() };
        self.specs.iter().zip(1..).try_fold(first, |left, (spec, right_table)| {
            spec.join(&left.rows, right_table, &self.tables[right_table].concat())
        })
    }

    /// Returns the output columns after the first `steps` steps, as (table, column) pairs.
    fn list_columns(&self, steps: usize) -> Vec<(usize, usize)> {
        let is_visible = |table: &usize| *table == 0 || !matches!(self.specs[table - 1].how, How::Semi | How::Anti);
        (0..=steps).filter(is_visible).flat_map(|table| (0..COLUMN_COUNT).map(move |column| (table, column))).collect()
    }

    /// Runs the join, and asserts that its rows or its validation failure match the reference model.
    pub fn check(&self) -> Result<Option<Stats>> {
        let directory = tempfile::tempdir().unwrap();
        let (out, last) = (directory.path().join("out.csv"), self.specs.len());
        let (stats, mut expected) = match (
            self.build_request(directory.path()).run(&Output::file(&out), &self.build_settings()),
            self.compute_expected(),
        ) {
            (Ok(stats), Some(expected)) => (stats, expected),
            (Ok(_), None) => panic!("a repeated key passed validation in {self:?}"),
            (Err(error), expected) => {
                assert!(!out.exists(), "a failed run left its output");
                return if expected.is_none() && error.to_string().contains("--validate") {
                    Ok(None)
                } else {
                    Err(error)
                };
            }
        };

        let spec = &self.specs[last - 1];
        let row_indexes =
            |tuple: &Tuple| tuple.iter().map(|row| row.as_ref().map_or(usize::MAX, |row| row.0)).collect::<Vec<_>>();
        let has_left = |tuple: &Tuple| tuple[..last].iter().any(Option::is_some);
        expected.rows.sort_by_key(|tuple| {
            let key = spec.get_key(tuple, if has_left(tuple) { spec.left_table } else { last });
            (
                (self.order == Some(Order::Key)).then(|| (key.is_none(), key.is_none() && !has_left(tuple), key)),
                row_indexes(tuple),
            )
        });
        let mut rows = project(&expected.rows, &self.select.clone().unwrap_or(self.list_columns(last)));
        for (row, tuple) in rows.iter_mut().zip(&expected.rows).filter(|_| self.has_indicator) {
            row.push(Some(
                if tuple[last].is_none() {
                    "left"
                } else if has_left(tuple) {
                    "both"
                } else {
                    "right"
                }
                .into(),
            ));
        }
        assert_eq!(stats.rows_out, rows.len() as u64, "{self:?}");
        self.assert_rows_equal(read_table(&out), rows, self.order.is_some());
        let columns = [self.list_columns(last - 1), (0..COLUMN_COUNT).map(|column| (last, column)).collect()];
        for side in (0..2).filter(|side| self.reports_unmatched[*side]) {
            let actual = read_table(&directory.path().join(format!("unmatched{side}.csv")));
            assert_eq!(
                [&stats.steps[last - 1].left, &stats.steps[last - 1].right][side].unmatched,
                Some(actual.len() as u64),
                "{self:?}"
            );
            self.assert_rows_equal(actual, project(&expected.unmatched[side], &columns[side]), false);
        }
        Ok(Some(stats))
    }

    fn assert_rows_equal(&self, mut actual: Vec<Row>, mut expected: Vec<Row>, is_ordered: bool) {
        if !is_ordered {
            actual.sort();
            expected.sort();
        }
        assert_eq!(actual, expected, "{self:?}");
    }
}

fn project(tuples: &[Tuple], columns: &[(usize, usize)]) -> Vec<Row> {
    tuples
        .iter()
        .map(|tuple| {
            columns.iter().map(|(table, column)| get_field(tuple, *table, *column).map(String::from)).collect()
        })
        .collect()
}
