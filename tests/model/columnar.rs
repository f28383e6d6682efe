//! Late materialization, vectors, integer tables and copied chunks give the rows and counts of plain decoding.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::{
    ArrayRef, BooleanArray, Date32Array, FixedSizeBinaryArray, Float64Array, Int64Array, ListArray, RecordBatch,
    StringArray,
};
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::properties::{WriterProperties, WriterVersion};
use parquet::file::reader::{FileReader, SerializedFileReader};
use spilljoin::{How, Join, Keep, Order, Output, Settings, Size, Stats, Step, Strategy, Tuning};

use crate::case::Random;
use crate::for_each_seed;

/// Enough rows for each thread to finish a trial of its filter.
const ROW_COUNT: i64 = 24_000;
/// The keys are in `-KEY_LIMIT..KEY_LIMIT`.
const KEY_LIMIT: i64 = 300;

/// Writes `ROW_COUNT` rows to two Hive partitions under `directory`, with random encodings, page sizes and nulls.
fn write_facts(directory: &Path, rng: &mut Random<'_>, has_null_keys: bool) {
    for (partition, rows) in [("part=a", 0..ROW_COUNT / 2), ("part=b", ROW_COUNT / 2..ROW_COUNT)] {
        let null_interval = rng.choose(&[2, 37, i64::MAX]);
        let list_values = |salt: i64| rows.clone().map(move |row| ((row + salt) % null_interval != 0).then_some(row));
        let list_keys = || {
            let keys = rows.clone().map(|row| row * 7919 % (2 * KEY_LIMIT) - KEY_LIMIT);
            keys.map(|key| (!has_null_keys || key % 50 != 0).then_some(key))
        };
        let format_note = |row: i64| format!("é{row}").repeat(if row % 97 == 0 { 90 } else { 1 });
        let digests = list_values(4).map(|row| row.map(|row| [row as u8; 20]));
        let lists = list_values(5).map(|row| row.map(|row| (0..row % 3).map(move |item| Some((row + item) as i32))));
        let columns: [(&str, ArrayRef); _] = [
            ("row", Arc::new(Int64Array::from_iter_values(rows.clone()))),
            ("k", Arc::new(Int64Array::from_iter(list_keys()))),
            ("name", Arc::new(StringArray::from_iter(list_keys().map(|key| key.map(|key| format!("n{key}")))))),
            ("note", Arc::new(StringArray::from_iter(list_values(1).map(|row| row.map(format_note))))),
            ("day", Arc::new(Date32Array::from_iter(list_values(2).map(|row| row.map(|row| row as i32 % 40))))),
            ("ratio", Arc::new(Float64Array::from_iter(list_values(3).map(|row| row.map(|row| row as f64 / 8.0))))),
            ("flag", Arc::new(BooleanArray::from_iter(list_values(6).map(|row| row.map(|row| row % 5 == 0))))),
            ("digest", Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(digests, 20).unwrap())),
            ("items", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists))),
        ];
        let is_always_nullable = rng.one_in(2);
        let columns = columns.map(|(name, array)| {
            let is_nullable = is_always_nullable || array.null_count() > 0;
            (name, array, is_nullable)
        });
        let batch = RecordBatch::try_from_iter_with_nullable(columns).unwrap();
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_writer_version(rng.choose(&[WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0]))
            .set_max_row_group_row_count(Some(rng.choose(&[700, 5000, 20_000])))
            .set_write_batch_size(50)
            .set_data_page_row_count_limit(rng.choose(&[50, 1500, 20_000]))
            .set_dictionary_page_size_limit(rng.choose(&[2000, 1 << 20]))
            .set_dictionary_enabled(!rng.one_in(3))
            .set_column_encoding("row".into(), Encoding::PLAIN);
        if rng.one_in(2) {
            properties = properties.set_column_encoding("ratio".into(), Encoding::BYTE_STREAM_SPLIT);
        }
        std::fs::create_dir_all(directory.join(partition)).unwrap();
        let file = File::create(directory.join(partition).join("0.parquet")).unwrap();
        let mut writer = ArrowWriter::try_new(file, batch.schema(), Some(properties.build())).unwrap();
        writer.write(&batch).unwrap();
        writer.close().unwrap();
    }
}

/// Writes a table with a row for each of `keys`, and returns its path.
fn write_dimension(directory: &Path, name: &str, keys: impl Iterator<Item = i64>) -> PathBuf {
    let rows: String = keys.enumerate().map(|(index, key)| format!("{key},n{key},{}\n", index % 10)).collect();
    let path = directory.join(format!("{name}.csv"));
    std::fs::write(&path, format!("{name}_k,{name}_name,{name}_class\n{rows}")).unwrap();
    path
}

/// Returns a step that joins the dimension `name` on its integer key or on its text key.
fn create_step(path: &Path, name: &str, rng: &mut Random<'_>) -> Step {
    let key = rng.choose(&["k", "k", "name"]);
    Step::new(path).with_left_on(key).with_right_on(&format!("{name}_{key}"))
}

/// The result of a join, as the parquet crate reads it.
struct JoinResult {
    rows: Vec<String>,
    stats: Stats,
    /// The number of rows whose first column has the input's codec.
    copied_row_count: i64,
}

fn run_join(join: &Join, directory: &Path, thread_count: usize, tuning: Tuning) -> JoinResult {
    let path = directory.join("out.parquet");
    let settings = Settings { tuning, ..Settings::default().with_memory(Size(64 << 20)).with_threads(thread_count) };
    let stats = join.run(&Output::file(&path), &settings).unwrap_or_else(|error| panic!("{error} in {join:?}"));
    let reader = SerializedFileReader::new(File::open(path).unwrap()).unwrap();
    let mut rows = Vec::from_iter(reader.get_row_iter(None).unwrap().map(|row| row.unwrap().to_string()));
    if join.order.is_none() {
        rows.sort_unstable();
    }
    let row_groups = reader.metadata().row_groups().iter();
    let copied = row_groups.filter(|row_group| row_group.column(0).compression() != Compression::SNAPPY);
    JoinResult { rows, stats, copied_row_count: copied.map(|row_group| row_group.num_rows()).sum() }
}

/// Asserts that `join` gives the same result with the columnar techniques on and off, and returns the former.
fn check_join(join: &Join, directory: &Path, max_table_bytes: Option<usize>, rng: &mut Random<'_>) -> JoinResult {
    let (thread_count, batch_bytes) = (rng.choose(&[1, 2]), rng.choose(&[None, Some(3000), Some(30_000)]));
    // Each technique is on, or off, by itself or with others.
    let run = |[no_late_materialization, no_vectors, no_integer_tables]: [bool; 3], min_row_count, max_table_bytes| {
        let tuning = Tuning {
            batch_bytes,
            no_late_materialization,
            no_vectors,
            no_integer_tables,
            max_table_bytes,
            max_ordered_input_bytes: max_table_bytes.map(|_| 0),
            min_copied_row_count: Some(min_row_count),
            ..Tuning::default()
        };
        run_join(join, directory, thread_count, tuning)
    };
    let (expected, actual) = (run([true; 3], u64::MAX, None), run([(); 3].map(|()| rng.one_in(5)), 1, max_table_bytes));
    assert_eq!(expected.copied_row_count, 0);
    let difference = expected.rows.iter().zip(&actual.rows).find(|(expected, actual)| expected != actual);
    assert_eq!((difference, actual.rows.len()), (None, expected.rows.len()), "{join:?}");
    let list_counts = |stats: &Stats| {
        let input_counts = stats.inputs.iter().flat_map(|input| [input.rows_read, input.rows_filtered_out]);
        let last_step = stats.steps.last().unwrap();
        // How many rows reach the later steps of a chain depends on when their filters are bypassed.
        let side_counts = [&last_step.left, &last_step.right].map(|side| [side.rows, side.null_keys]);
        Vec::from_iter(input_counts.chain(side_counts.into_iter().flatten().filter(|_| stats.steps.len() == 1)))
    };
    assert_eq!(list_counts(&actual.stats), list_counts(&expected.stats), "{join:?}");
    assert_eq!(actual.stats.warnings.len(), expected.stats.warnings.len(), "{join:?}");
    actual
}

#[test]
fn late_materialization_changes_no_row_and_no_count() {
    for_each_seed(12, |rng| {
        let directory = tempfile::tempdir().unwrap();
        let (directory, facts) = (directory.path(), directory.path().join("facts"));
        write_facts(&facts, rng, true);
        let first = write_dimension(directory, "a", (-KEY_LIMIT..KEY_LIMIT).step_by(rng.choose(&[3, 40, 599])));
        let second = write_dimension(directory, "b", (-KEY_LIMIT..KEY_LIMIT).step_by(2).chain([-4, 8]));
        for _ in 0..3 {
            let predicates = ["day < DATE '1970-01-05'", "note LIKE '%7'", "row % 5000 < 60 OR part = 'b' AND flag"];
            let step = Step {
                how: rng.choose(&[How::Inner, How::Inner, How::Inner, How::Semi, How::Left]),
                left_where: rng.one_in(2).then(|| rng.choose(&predicates).into()),
                select: rng.one_in(2).then(|| "row,k,name,note,day,ratio,flag,digest,part".into()),
                ..create_step(&first, "a", rng)
            };
            let mut join = Join::new(&*facts, step);
            join.strategy = rng.choose(&[Strategy::Auto, Strategy::Auto, Strategy::Bloom]);
            join.order = rng.one_in(3).then_some(Order::Left);
            if rng.one_in(3) {
                join = join.then(create_step(&second, "b", rng));
            }
            check_join(&join, directory, None, rng);
        }
    });
}

#[test]
fn chunks_are_copied_only_if_each_row_is_written_once() {
    for_each_seed(4, |rng| {
        let directory = tempfile::tempdir().unwrap();
        let (directory, facts) = (directory.path(), directory.path().join("facts"));
        write_facts(&facts, rng, false);
        let all_keys = write_dimension(directory, "all", -KEY_LIMIT..KEY_LIMIT + 5);
        let some_keys = write_dimension(directory, "some", -KEY_LIMIT..KEY_LIMIT - 1);
        let repeated_keys = write_dimension(directory, "repeated", (-KEY_LIMIT..KEY_LIMIT).chain([7]));
        let all_step = create_step(&all_keys, "all", rng);
        let [some_step, repeated_step] =
            [(some_keys, "some"), (repeated_keys, "repeated")].map(|(path, name)| create_step(&path, name, rng));
        let as_left = |step: &Step| step.clone().with_how(How::Left);
        let computed = "row,note,note AS copy,upper(name) AS upper,name,ratio + 1 AS next,ratio,part";
        for (steps, is_copied) in [
            (vec![as_left(&some_step)], true),
            (vec![as_left(&some_step).with_condition("day > DATE '1970-01-09' OR some_class = '1'")], true),
            (vec![as_left(&repeated_step).with_keep(Keep::Last).with_select(computed)], true),
            (vec![all_step.clone().with_how(How::Full)], true),
            (vec![all_step.clone()], true),
            (vec![as_left(&some_step), all_step.clone()], true),
            (vec![all_step.clone(), some_step.clone()], false),
            (vec![some_step.clone()], false),
            (vec![as_left(&repeated_step)], false),
            (vec![as_left(&some_step).with_filter("some_class IS NULL OR flag")], false),
        ] {
            let order = (steps.len() == 1 && steps[0].how != How::Full && rng.one_in(2)).then_some(Order::Left);
            let join = Join { left: facts.clone().into(), steps, strategy: Strategy::Auto, order };
            let copied_row_count = check_join(&join, directory, None, rng).copied_row_count;
            // A row group of 100 rows may lack the one key that `some_keys` lacks.
            assert_eq!(copied_row_count > ROW_COUNT / 100, is_copied, "{copied_row_count} rows of {join:?}");
        }
    });
}

/// Returns a step of any join type with the dimension `name`, whose outputs are plain columns.
fn create_plain_step(path: &Path, name: &str, rng: &mut Random<'_>) -> Step {
    let how = rng.choose(&[How::Inner, How::Inner, How::Left, How::Right, How::Full, How::Semi, How::Anti]);
    let keep = rng.choose_optional(4, &[Keep::First, Keep::Last]).filter(|_| !matches!(how, How::Semi | How::Anti));
    let step = match rng.choose(&["plain", "plain", "composite", "computed"]) {
        "plain" => create_step(path, name, rng),
        "composite" => Step::new(path).with_left_on("name,k").with_right_on(&format!("{name}_name,{name}_k")),
        _ => Step::new(path).with_left_on("upper(name)").with_right_on(&format!("upper({name}_name)")),
    };
    Step { how, keep, ..step }
}

/// Writes a Parquet table with a row for each of `keys`, and returns its path.
fn write_typed_dimension(directory: &Path, name: &str, keys: &[Option<i64>], has_nulls: bool) -> PathBuf {
    let list_values = || (0..keys.len() as i32).map(|row| (!has_nulls || row % 9 != 0).then_some(row));
    let columns: [(&str, ArrayRef); _] = [
        ("k", Arc::new(Int64Array::from(keys.to_vec()))),
        ("name", Arc::new(StringArray::from_iter(keys.iter().map(|key| key.map(|key| format!("n{key}")))))),
        ("day", Arc::new(Date32Array::from_iter(list_values()))),
        ("flag", Arc::new(BooleanArray::from_iter(list_values().map(|row| row.map(|row| row % 3 == 0))))),
    ];
    let batch = RecordBatch::try_from_iter(columns.map(|(column, array)| (format!("{name}_{column}"), array))).unwrap();
    let path = directory.join(format!("{name}.parquet"));
    let mut writer = ArrowWriter::try_new(File::create(&path).unwrap(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.close().unwrap();
    path
}

/// The columns of the facts that can travel as vectors.
const FLAT_COLUMNS: &str = "row,k,name,note,day,ratio,flag,part";

#[test]
fn vectors_serve_every_join_type_and_chains() {
    for_each_seed(10, |rng| {
        let directory = tempfile::tempdir().unwrap();
        let (directory, facts) = (directory.path(), directory.path().join("facts"));
        write_facts(&facts, rng, true);
        let dimensions = ["a", "b"].map(|name| {
            let mut keys = Vec::from_iter((-KEY_LIMIT..KEY_LIMIT + 9).step_by(rng.choose(&[1, 2, 30])).map(Some));
            keys.extend(rng.choose(&[&[][..], &[], &[Some(0), Some(0), Some(30)], &[Some(1 << 60)], &[None]]));
            (write_typed_dimension(directory, name, &keys, rng.one_in(2)), name)
        });
        for _ in 0..3 {
            let mut selected = String::from(FLAT_COLUMNS);
            let mut steps = Vec::from_iter(dimensions[..rng.choose(&[1, 2])].iter().map(|(path, name)| {
                let step = create_plain_step(path, name, rng);
                if !matches!(step.how, How::Semi | How::Anti) {
                    selected += &format!(",{name}_flag,{name}_name,{name}_day");
                }
                step.with_select(&selected)
            }));
            let predicates =
                ["day <> DATE '1970-01-05'", "row >= 99.5 AND name LIKE 'n1%'", "k IS NULL OR ratio < 900"];
            steps[0].left_where = rng.one_in(2).then(|| rng.choose(&predicates).into());
            let strategy = rng.choose(&[Strategy::Auto, Strategy::Auto, Strategy::KeySet]);
            let order = rng.one_in(3).then_some(Order::Left);
            check_join(&Join { left: facts.clone().into(), steps, strategy, order }, directory, None, rng);
        }
    });
}

#[test]
fn large_build_sides_are_gathered_or_joined_in_passes() {
    for_each_seed(5, |rng| {
        let directory = tempfile::tempdir().unwrap();
        let (directory, facts) = (directory.path(), directory.path().join("facts"));
        write_facts(&facts, rng, true);
        // The first table has too many rows for a dictionary.
        for (max_key, max_table_bytes) in [(66_000, None), (6000, Some(150_000))] {
            let keys = Vec::from_iter((-KEY_LIMIT / 2..max_key).chain(rng.one_in(3).then_some(5)).map(Some));
            let dimension = write_typed_dimension(directory, "a", &keys, rng.one_in(2));
            let how = rng.choose(&[How::Inner, How::Left, How::Right, How::Full]);
            let selected = format!("{FLAT_COLUMNS},{}", rng.choose(&["a_day", "a_day,a_flag", "a_day,items"]));
            let step =
                Step::new(&dimension).with_left_on("k").with_right_on("a_k").with_how(how).with_select(&selected);
            let join = Join::new(&*facts, step);
            let stats = check_join(&join, directory, max_table_bytes, rng).stats;
            let pass_count = stats.stages.iter().filter(|stage| stage.name.ends_with("facts")).count();
            assert_eq!((pass_count > 1, &*stats.strategy), (max_table_bytes.is_some(), "replicated"), "{stats}");
        }
    });
}

#[test]
fn shards_with_identical_page_offsets_keep_their_own_keys() {
    const SHARD_ROW_COUNT: i64 = 1000;
    let directory = tempfile::tempdir().unwrap();
    let (directory, facts) = (directory.path(), directory.path().join("facts"));
    std::fs::create_dir(&facts).unwrap();
    for shard in 0..4 {
        let keys = Int64Array::from_iter_values(shard * SHARD_ROW_COUNT..(shard + 1) * SHARD_ROW_COUNT);
        let batch = RecordBatch::try_from_iter([("k", Arc::new(keys) as ArrayRef)]).unwrap();
        let compression = Compression::ZSTD(ZstdLevel::default());
        let properties = WriterProperties::builder().set_dictionary_enabled(false).set_compression(compression).build();
        let file = File::create(facts.join(format!("{shard}.parquet"))).unwrap();
        let mut writer = ArrowWriter::try_new(file, batch.schema(), Some(properties)).unwrap();
        writer.write(&batch).unwrap();
        writer.close().unwrap();
    }
    let dimension = write_dimension(directory, "a", 0..4 * SHARD_ROW_COUNT);
    let step = Step::new(&dimension).with_left_on("k").with_right_on("a_k").with_how(How::Left).with_select("k,a_name");
    let tuning = Tuning { min_copied_row_count: Some(1), ..Tuning::default() };
    let result = run_join(&Join::new(&*facts, step), directory, 1, tuning);
    let mut expected = Vec::from_iter((0..4 * SHARD_ROW_COUNT).map(|key| format!("{{k: {key}, a_name: \"n{key}\"}}")));
    expected.sort_unstable();
    assert_eq!(result.copied_row_count, 4 * SHARD_ROW_COUNT);
    assert!(result.rows == expected);
}
