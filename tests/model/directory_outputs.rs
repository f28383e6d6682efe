//! Compares random directory outputs with their input rows, grouped by partition.

use std::collections::BTreeMap;

use spilljoin::{Format, How, Join, Order, Output, Settings, Size, Step, Tuning};

use crate::for_each_seed;
use crate::reference::Row;
use crate::runner::read_table;

/// Returns the rows, in order, of each combination of values of `partition_indexes`.
fn group_rows(rows: Vec<Row>, partition_indexes: &[usize], is_ordered: bool) -> BTreeMap<Row, Vec<Row>> {
    let mut groups: BTreeMap<Row, Vec<Row>> = BTreeMap::new();
    for row in rows {
        groups.entry(partition_indexes.iter().map(|index| row[*index].clone()).collect()).or_default().push(row);
    }
    groups.values_mut().filter(|_| !is_ordered).for_each(|rows| rows.sort());
    groups
}

#[test]
fn directory_has_each_row_in_its_partition_and_in_order() {
    const COLUMNS: [&str; 4] = ["p", "id", "q", "note"];
    let mut spilled_count = 0;
    for_each_seed(80, |rng| {
        // Syncing and removing the many small files would dominate on a disk.
        let directory = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let get_path = |name: &str| directory.path().join(name);
        let settings = Settings {
            memory: Some(Size(rng.choose(&[64 << 20, 1 << 30]))),
            threads: Some(1 + rng.next_below(3)),
            tuning: Tuning {
                batch_bytes: Some(rng.choose(&[200, 5000])),
                max_table_bytes: rng.choose(&[None, Some(1000), Some(4000), Some(100_000)]),
                max_ordered_input_bytes: Some(0),
                ..Tuning::default()
            },
            ..Settings::default()
        };
        // Copies the table at `source`: no row has a match in `none.csv`.
        std::fs::write(get_path("none.csv"), "id\nnone\n").unwrap();
        let copy_table = |source: &str, order, output: &Output, settings: &Settings| {
            let step = Step { how: How::Left, select: Some(COLUMNS.join(",")), ..Step::on(get_path("none.csv"), "id") };
            Join { order, ..Join::new(get_path(source), step) }.run(output, settings).unwrap()
        };

        let mut file = csv::Writer::from_path(get_path("input.csv")).unwrap();
        file.write_record(COLUMNS).unwrap();
        let (value_count, long_note) = (rng.choose(&[1, 3, 8]), "long, \"quoted\" ".repeat(3000));
        for id in 0..1 + rng.next_below(400) {
            let outer_value = ["a", "", "../b", "c=\"d\"", "e\nf", "null", "%2F", " "][rng.next_below(value_count)];
            let note = if rng.one_in(100) { &*long_note } else { rng.choose(&["", "x", "y,z", "line\nbreak"]) };
            file.write_record([outer_value, &id.to_string(), rng.choose(&["1", "01", ""]), note]).unwrap();
        }
        file.flush().unwrap();
        let source = rng.choose(&["input.csv", "input.parquet"]);
        copy_table("input.csv", Some(Order::Left), &Output::file(get_path("input.parquet")), &Settings::default());

        let partition_indexes = rng.choose(&[&[][..], &[0], &[2], &[2, 0]]);
        let partition_list = Vec::from_iter(partition_indexes.iter().map(|index| COLUMNS[*index])).join(",");
        let order = rng.choose(&[None, Some(Order::Left)]);
        let output = Output {
            format: Some(rng.choose(&[Format::Csv, Format::Jsonl, Format::Parquet])),
            partition_by: (!partition_list.is_empty()).then_some(partition_list),
            max_file_size: rng.choose(&[None, None, Some(Size(1000))]),
            ..Output::file(get_path("out/"))
        };
        spilled_count += usize::from(copy_table(source, order, &output, &settings).spilled_bytes > 0);
        copy_table("out", Some(Order::Left), &Output::file(get_path("actual.csv")), &Settings::default());
        let [actual, expected] = ["actual.csv", "input.csv"]
            .map(|name| group_rows(read_table(&get_path(name)), partition_indexes, order.is_some()));
        assert!(actual == expected, "{source} {order:?} {output:?} {settings:?}");
    });
    assert!(spilled_count >= 15, "only {spilled_count} cases spilled");
}
