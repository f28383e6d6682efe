//! Pruning by key lists, page indexes and Bloom filters reads fewer rows, and changes no row of the result.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::{
    ArrayRef, Date32Array, Decimal128Array, Float64Array, Int32Array, Int64Array, ListArray, RecordBatch, StringArray,
    TimestampMillisecondArray, UInt64Array,
};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder, WriterVersion};
use spilljoin::{How, Join, Order, Output, Settings, Size, Step, Tuning};

use crate::case::Random;
use crate::for_each_seed;

pub const ROW_COUNT: i64 = 12_000;
pub const PAGE_ROW_COUNT: usize = 100;
/// Each of these columns is an increasing function of a row's rank.
const KEY_COLUMNS: [&str; 7] = ["k", "small", "unsigned", "name", "day", "instant", "price"];

/// Writes a row for each of `ranks`. The key columns of a row without a rank are null.
pub fn write_table(path: &Path, ranks: &[Option<i64>], properties: WriterPropertiesBuilder) {
    let list_numbers = || ranks.iter().map(|rank| rank.map(|rank| 2 * rank - 1000));
    let list_small_numbers = || list_numbers().map(|number| number.map(|number| number as i32));
    let rows = 0..ranks.len() as i64;
    let prices = Decimal128Array::from_iter(list_numbers().map(|number| number.map(|number| i128::from(number) * 5)));
    let ratios = ranks.iter().map(|rank| rank.map(|rank| if rank % 1999 == 7 { f64::NAN } else { rank as f64 }));
    let lists = rows.clone().map(|row| (row % 7 > 0).then(|| (0..row % 3).map(move |item| Some((row + item) as i32))));
    let columns: [(&str, ArrayRef); _] = [
        ("row", Arc::new(Int64Array::from_iter_values(rows.clone()))),
        ("k", Arc::new(Int64Array::from_iter(list_numbers()))),
        ("small", Arc::new(Int32Array::from_iter(list_small_numbers()))),
        ("unsigned", Arc::new(UInt64Array::from_iter(ranks.iter().map(|rank| rank.map(|rank| (rank as u64) << 50))))),
        ("name", Arc::new(StringArray::from_iter(ranks.iter().map(|rank| rank.map(|rank| format!("n{rank:06}é")))))),
        ("day", Arc::new(Date32Array::from_iter(list_small_numbers()))),
        ("instant", Arc::new(TimestampMillisecondArray::from_iter(list_numbers()))),
        ("price", Arc::new(prices.with_precision_and_scale(20, 2).unwrap())),
        ("ratio", Arc::new(Float64Array::from_iter(ratios))),
        ("note", Arc::new(StringArray::from_iter(rows.map(|row| (row % 5 > 0).then(|| format!("row {row}")))))),
        ("items", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists))),
    ];
    let batch = RecordBatch::try_from_iter_with_nullable(columns.map(|(name, array)| (name, array, true))).unwrap();
    let file = File::create(path).unwrap();
    let mut writer = ArrowWriter::try_new(file, batch.schema(), Some(properties.build())).unwrap();
    writer.write(&batch).unwrap();
    writer.close().unwrap();
}

pub fn create_properties() -> WriterPropertiesBuilder {
    WriterProperties::builder().set_write_batch_size(PAGE_ROW_COUNT / 2).set_data_page_row_count_limit(PAGE_ROW_COUNT)
}

/// Returns properties under which the columns have random encodings, and pages that end at different rows.
fn choose_properties(rng: &mut Random<'_>) -> WriterPropertiesBuilder {
    create_properties()
        .set_compression(rng.choose(&[Compression::UNCOMPRESSED, Compression::SNAPPY]))
        .set_writer_version(rng.choose(&[WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0]))
        .set_max_row_group_row_count(Some(rng.choose(&[2500, 20_000])))
        .set_write_batch_size(rng.choose(&[7, 50]))
        .set_data_page_size_limit(rng.choose(&[300, 1 << 20]))
        .set_column_index_truncate_length(rng.choose(&[None, Some(6)]))
        .set_dictionary_page_size_limit(rng.choose(&[2000, 1 << 20]))
        .set_dictionary_enabled(rng.one_in(2))
}

/// Returns the ranks in `0..ROW_COUNT`, as sorted clusters of `cluster_size` in random order, with some nulls.
fn choose_ranks(cluster_size: usize, rng: &mut Random<'_>) -> Vec<Option<i64>> {
    let sorted = Vec::from_iter(0..ROW_COUNT);
    let mut clusters = Vec::from_iter(sorted.chunks(cluster_size));
    (1..clusters.len()).for_each(|index| clusters.swap(index, rng.next_below(index + 1)));
    let (null_interval, null_start) = (rng.choose(&[3, 41, usize::MAX]), rng.next_below(ROW_COUNT as usize));
    let is_null = |row: usize| row % null_interval == 1 || (null_start..null_start + 350).contains(&row);
    let mut ranks = Vec::from_iter((0..).zip(clusters.concat()).map(|(row, rank)| (!is_null(row)).then_some(rank)));
    if rng.one_in(3) {
        ranks.reverse();
    }
    ranks
}

/// Returns the rows of `join` as JSON, and the number of rows that it read of its first input.
pub fn run_join(join: &Join, thread_count: usize, tuning: Tuning) -> spilljoin::Result<(Vec<String>, u64)> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("out.jsonl");
    let settings = Settings { tuning, ..Settings::default().with_memory(Size(64 << 20)).with_threads(thread_count) };
    let stats = join.run(&Output::file(&path), &settings)?;
    let mut rows = Vec::from_iter(std::fs::read_to_string(path).unwrap().lines().map(String::from));
    if join.order.is_none() {
        rows.sort_unstable();
    }
    Ok((rows, stats.inputs[0].rows_read))
}

/// Asserts that `join` gives the same rows with and without index pruning, and returns the rows read with it.
fn check_join(join: &Join, rng: &mut Random<'_>) -> u64 {
    let thread_count = rng.choose(&[1, 2, 3]);
    let tuning = Tuning {
        batch_bytes: rng.choose(&[None, Some(300), Some(5000)]),
        no_late_materialization: rng.one_in(3),
        no_vectors: rng.one_in(3),
        ..Tuning::default()
    };
    let [(expected, unpruned_count), (actual, read_count)] = [true, false].map(|no_index_pruning| {
        run_join(join, thread_count, Tuning { no_index_pruning, ..tuning.clone() })
            .unwrap_or_else(|error| panic!("{error} in {join:?}"))
    });
    assert_eq!(actual, expected, "{join:?}");
    assert!(read_count <= unpruned_count, "{read_count} rows read by {join:?}");
    read_count
}

/// Returns a join of `facts` by `step`, with a random projection and order.
fn choose_join(facts: &Path, step: Step, rng: &mut Random<'_>) -> Join {
    let select = rng.choose(&["row,note,name", "row,items,note,price"]);
    let mut join = Join::new(facts, step.with_select(select));
    join.order = rng.one_in(2).then_some(Order::Left);
    join
}

/// Writes a table with a null key and a repeated key among `key_count` random ones.
fn write_keys(path: &Path, key_count: usize, rng: &mut Random<'_>) {
    let mut ranks = Vec::from_iter((0..key_count).map(|_| Some(rng.next_below(ROW_COUNT as usize + 100) as i64)));
    ranks.extend([None, ranks[0]]);
    write_table(path, &ranks, create_properties());
}

#[test]
fn page_pruning_by_keys_changes_no_row() {
    for_each_seed(12, |rng| {
        let directory = tempfile::tempdir().unwrap();
        let [facts, keys] = ["facts.parquet", "keys.parquet"].map(|name| directory.path().join(name));
        let cluster_size = rng.choose(&[1, 1500, ROW_COUNT as usize]);
        write_table(&facts, &choose_ranks(cluster_size, rng), choose_properties(rng));
        write_keys(&keys, 10, rng);
        for key in KEY_COLUMNS {
            let step = Step::on(&*keys, key).with_how(rng.choose(&[How::Inner, How::Semi, How::Right]));
            let join = choose_join(&facts, step, rng);
            let read_count = check_join(&join, rng);
            assert!(cluster_size == 1 || read_count < ROW_COUNT as u64 / 3, "{read_count} rows read by {join:?}");
        }
    });
}

#[test]
fn page_pruning_by_predicates_changes_no_row() {
    for_each_seed(10, |rng| {
        let directory = tempfile::tempdir().unwrap();
        let [facts, keys] = ["facts", "keys.parquet"].map(|name| directory.path().join(name));
        std::fs::create_dir_all(facts.join("part=a")).unwrap();
        let cluster_size = rng.choose(&[1, 1500, ROW_COUNT as usize]);
        write_table(&facts.join("part=a/0.parquet"), &choose_ranks(cluster_size, rng), choose_properties(rng));
        write_keys(&keys, 10, rng);
        for (predicate, is_selective) in [
            ("k IN (-998, 5001, 5002, 22000) AND part = 'a'", true),
            ("name LIKE 'n0042%' OR name = 'n011000é'", true),
            ("day < DATE '1970-01-01' OR day > DATE '2029-01-01'", true),
            ("row >= 2450 AND row < 5100 AND price > 100.5", true),
            ("k > 100 AND small < 900", true),
            ("ratio < 500", false),
            ("ratio > 11900", false),
            ("k IS NULL OR k = 4", false),
            ("NOT (k > 0) OR small = 7000", false),
            ("k = 4 OR row = 9000", false),
        ] {
            let step = Step::on(&*keys, "k").with_how(How::Left).with_left_where(predicate);
            let join = choose_join(&facts, step, rng);
            let read_count = check_join(&join, rng);
            let is_pruned = read_count < ROW_COUNT as u64 / 3;
            assert!(is_pruned || cluster_size == 1 || !is_selective, "{read_count} rows read by {join:?}");
        }
    });
}

#[test]
fn keys_of_a_later_join_prune_the_first_scan() {
    for_each_seed(8, |rng| {
        let directory = tempfile::tempdir().unwrap();
        let [facts, first, second] = ["facts", "a", "b"].map(|name| directory.path().join(format!("{name}.parquet")));
        write_table(&facts, &choose_ranks(1500, rng), choose_properties(rng));
        write_keys(&first, 3000, rng);
        write_keys(&second, 10, rng);
        // A full join emits the rows of `first` that lose their match, so its inputs cannot be pruned.
        for (how, is_pruned) in [(How::Inner, true), (How::Left, true), (How::Anti, true), (How::Full, false)] {
            let first_step = Step::on(&*first, "k").with_how(how).with_select("row,name,day,price");
            let key = rng.choose(&["name", "day", "price"]);
            let join = Join::new(&*facts, first_step).then(Step::on(&*second, key).with_select("row,name"));
            let read_count = check_join(&join, rng);
            assert_eq!(read_count < ROW_COUNT as u64 / 3, is_pruned, "{read_count} rows read by {join:?}");
        }
    });
}

#[test]
fn keys_of_another_type_prune_only_by_equal_values() {
    let directory = tempfile::tempdir().unwrap();
    let [facts, keys] = ["facts.parquet", "keys.csv"].map(|name| directory.path().join(name));
    write_table(&facts, &Vec::from_iter((0..ROW_COUNT).map(Some)), create_properties().set_bloom_filter_fpp(0.0001));
    for (key, values) in [
        ("small", "-998\n07000.0\n8.5\n99999999999\nx"),
        ("price", "-0.50\n1e3\n100.105\n100.15"),
        ("day", "1969-12-30\n2020-01-01 00:00:00\n1980-01-01 12:00:00"),
    ] {
        std::fs::write(&keys, format!("{key}\n{values}\n")).unwrap();
        let join = Join::new(&*facts, Step::on(&*keys, key));
        assert_eq!(run_join(&join, 1, Tuning::default()).unwrap().0.len(), 2, "{key}");
        for_each_seed(1, |rng| assert!(check_join(&join, rng) <= 3 * PAGE_ROW_COUNT as u64, "{key}"));
    }
}

#[test]
fn parts_of_one_row_group_are_pruned_by_several_threads() {
    let directory = tempfile::tempdir().unwrap();
    let [facts, keys] = ["facts.parquet", "keys.parquet"].map(|name| directory.path().join(name));
    let ranks = Vec::from_iter((0..100_050).map(|row| Some(row % ROW_COUNT)));
    write_table(&facts, &ranks, create_properties().set_data_page_row_count_limit(1000));
    for_each_seed(4, |rng| {
        write_keys(&keys, 3, rng);
        let join = Join::new(&*facts, Step::on(&*keys, "k").with_select("row,note"));
        assert!(check_join(&join, rng) <= 27_000);
    });
}

#[test]
fn bloom_filters_prune_the_row_groups_of_a_shuffled_table() {
    for_each_seed(4, |rng| {
        let directory = tempfile::tempdir().unwrap();
        let [facts, keys] = ["facts.parquet", "keys.parquet"].map(|name| directory.path().join(name));
        let properties = choose_properties(rng)
            .set_max_row_group_row_count(Some(1000))
            .set_statistics_enabled(rng.choose(&[EnabledStatistics::None, EnabledStatistics::Chunk]))
            .set_bloom_filter_fpp(0.0001);
        write_table(&facts, &choose_ranks(1, rng), properties);
        write_keys(&keys, 3, rng);
        let predicates = ["k IN (5001, 5002, 7000) AND row >= 0", "name = 'n004200é'", "price = 100.1 OR small = 8"];
        let left_step = Step::on(&*keys, "k").with_how(How::Left);
        let filtered_steps = predicates.map(|predicate| left_step.clone().with_left_where(predicate));
        for step in KEY_COLUMNS.map(|key| Step::on(&*keys, key)).into_iter().chain(filtered_steps) {
            let join = choose_join(&facts, step, rng);
            let read_count = check_join(&join, rng);
            assert!(read_count <= 4000, "{read_count} rows read by {join:?}");
        }
    });
}

#[test]
fn pruning_hides_no_error_of_an_earlier_conjunct() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("facts.parquet");
    write_table(&path, &Vec::from_iter((0..ROW_COUNT).map(Some)), create_properties().set_bloom_filter_fpp(0.0001));
    let run = |predicate| {
        let step = Step::on(&*path, "k").with_how(How::Left).with_left_where(predicate);
        run_join(&Join::new(&*path, step), 1, Tuning::default())
    };
    assert_eq!(run("k = 5001 AND number(note) > 0").unwrap(), (Vec::new(), 0));
    assert!(run("number(note) > 0 AND k = 5001").is_err());
}

#[test]
fn row_group_with_pruned_pages_is_not_copied() {
    let directory = tempfile::tempdir().unwrap();
    let [facts, keys, output] = ["facts", "keys", "out"].map(|name| directory.path().join(format!("{name}.parquet")));
    let ranks = Vec::from_iter((0..ROW_COUNT).map(|row| Some(row / 1000)));
    write_table(&facts, &ranks, create_properties().set_compression(Compression::SNAPPY));
    write_table(&keys, &[Some(0), Some(11)], create_properties());
    let tuning = Tuning { min_copied_row_count: Some(1), ..Tuning::default() };
    let settings = Settings { tuning, ..Settings::default().with_threads(1) };
    let join = Join::new(&*facts, Step::on(&*keys, "k").with_select("row,note"));
    assert_eq!(join.run(&Output::file(&output), &settings).unwrap().inputs[0].rows_read, 2000);
    let written = run_join(&Join::new(&*output, Step::on(&*facts, "row").with_how(How::Semi)), 1, Tuning::default());
    assert_eq!(written.unwrap().0, run_join(&join, 1, Tuning::default()).unwrap().0);
}

#[test]
fn pruning_for_a_later_join_causes_no_warning_in_an_earlier_one() {
    let directory = tempfile::tempdir().unwrap();
    let [facts, first, second] =
        ["facts", "first", "second"].map(|name| directory.path().join(format!("{name}.parquet")));
    write_table(&facts, &[0, 1, 2, 3].map(Some), create_properties().set_max_row_group_row_count(Some(2)));
    write_table(&first, &[0, 1].map(Some), create_properties());
    write_table(&second, &[2, 3].map(Some), create_properties());
    let mut join = Join::new(&*facts, Step::on(&*first, "name").with_how(How::Left).with_select("left.k"));
    join.steps.push(Step::on(&*second, "k"));
    let stats = join.run(&Output::file(directory.path().join("out.jsonl")), &Settings::default()).unwrap();
    assert_eq!((stats.inputs[0].rows_read, stats.rows_out, stats.warnings), (2, 2, vec![]));
}
