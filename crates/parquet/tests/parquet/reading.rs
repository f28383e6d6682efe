//! Encodings, codecs, multi-file tables, morsels and pruning.

use std::sync::Arc;

use arrow_array::*;
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{EnabledStatistics, WriterVersion};
use spilljoin_types::{DataType, KeyName, ReadOptions, ScanRequest, SectionStatistics, Value};

use crate::support::*;

const ROWS: u64 = 3000;

fn value(row: u64) -> Option<u64> {
    (row < 1000 || !hash_seed(row).is_multiple_of(5)).then(|| hash_seed(row) >> (row / 50 % 64))
}

fn text(number: u64) -> String {
    format!("{}{number}", "p".repeat(number as usize % 3 * 120))
}

/// Columns of every physical type, with runs of values and pseudorandom nulls.
pub fn create_all_types_batch(rows: u64) -> RecordBatch {
    let values = || (0..rows).map(value);
    let fixed = values().map(|value| value.map(|value| [value.to_be_bytes(); 3].concat()));
    batch([
        ("long", Arc::new(Int64Array::from_iter(values().map(|value| value.map(|value| value as i64))))),
        ("int", Arc::new(Int32Array::from_iter(values().map(|value| value.map(|value| value as i32))))),
        ("double", Arc::new(Float64Array::from_iter(values().map(|value| value.map(|value| value as f64))))),
        ("bool", Arc::new(BooleanArray::from_iter(values().map(|value| value.map(|value| value % 2 == 1))))),
        ("text", Arc::new(StringArray::from_iter(values().map(|value| value.map(text))))),
        ("fixed", Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(fixed, 24).unwrap())),
    ])
}

fn create_all_types_rows() -> Vec<Vec<u8>> {
    let row = |value: u64| {
        let numbers = [Value::Int(value as i64), Value::Int((value as i32).into()), Value::Float(value as f64)];
        let (text, fixed) = (text(value), [value.to_be_bytes(); 3].concat());
        cells(numbers.into_iter().chain([
            Value::Bool(value % 2 == 1),
            Value::text(text.as_bytes()),
            Value::Binary(&fixed),
        ]))
    };
    (0..ROWS).map(|index| value(index).map_or(cells(vec![Value::Null; 6]), row)).collect()
}

/// Returns writer properties that together use every encoding and both data page versions.
pub fn list_encoding_properties() -> Vec<parquet::file::properties::WriterPropertiesBuilder> {
    let plain = || create_properties().set_dictionary_enabled(false);
    let split = ["long", "int", "double", "fixed"]
        .into_iter()
        .fold(plain(), |properties, name| properties.set_column_encoding(name.into(), Encoding::BYTE_STREAM_SPLIT));
    vec![
        create_properties(),
        create_properties().set_dictionary_page_size_limit(2000),
        plain(),
        plain().set_writer_version(WriterVersion::PARQUET_2_0),
        split.set_column_encoding("text".into(), Encoding::DELTA_LENGTH_BYTE_ARRAY),
    ]
}

#[test]
fn every_encoding_and_codec_gives_the_same_rows() {
    let (batch, expected) = (create_all_types_batch(ROWS), create_all_types_rows());
    let codecs = ["uncompressed", "snappy", "gzip(1)", "brotli(1)", "lz4", "lz4_raw", "zstd(1)"];
    for codec in codecs.map(|codec| codec.parse::<Compression>().unwrap()) {
        for (index, properties) in list_encoding_properties().into_iter().enumerate() {
            let properties =
                properties.set_compression(codec).set_write_batch_size(100).set_data_page_row_count_limit(1100);
            let path = write_reference_file(&batch, properties.set_max_row_group_row_count(Some(2500)));
            assert!(read(&path, &env()).unwrap() == expected, "{codec}, settings {index}");
        }
    }
}

#[test]
fn rows_do_not_depend_on_batch_size_or_projection() {
    let path = write_reference_file(&create_numbered_batch(2000), create_properties());
    let table = open(&path, &env()).unwrap();
    for batch_bytes in [1, 40, 1 << 20] {
        for (columns, last) in [([true, true], "1999|n001999"), ([false, true], "|n001999"), ([false, false], "|")] {
            let rows = rows(
                &*table,
                &ScanRequest { required_columns: columns.into(), batch_bytes, ..create_request(&*table) },
            )
            .unwrap();
            assert_eq!((rows.len(), &*format_row(&rows[1999])), (2000, last));
        }
    }
}

#[test]
fn morsels_cover_the_table_in_order_even_with_one_row_group() {
    let path =
        write_reference_file(&create_numbered_batch(140_000), create_properties().set_data_page_row_count_limit(9000));
    let table = open(&path, &env()).unwrap();
    let (mut id, mut morsel_index, mut stored_bytes) = (0, 0, 0);
    let check = |row_batch: &spilljoin_types::RowBatch<'_>| {
        assert_eq!(row_batch.morsel_index, morsel_index);
        for row in 0..row_batch.row_count() {
            assert_eq!(
                (row_batch.get_value(row, 0), row_batch.get_row_id(row).line()),
                (Value::Int(id), id as u64 + 1)
            );
            assert_eq!(row_batch.get_value(row, 1), Value::text(format!("n{id:06}").as_bytes()));
            id += 1;
        }
        morsel_index += u64::from(row_batch.is_last_in_morsel);
        stored_bytes += row_batch.stored_bytes;
    };
    visit(&*table, &ScanRequest { reader_count: 2, ..create_request(&*table) }, check).unwrap();
    assert_eq!((id, morsel_index, stored_bytes), (140_000, 4, path.metadata().unwrap().len()));
}

#[test]
fn sample_spans_the_table_and_counts_every_row() {
    let path = write_reference_file(
        &create_numbered_batch(60_000),
        create_properties().set_max_row_group_row_count(Some(2000)),
    );
    let (table, mut lines) = (open(&path, &env()).unwrap(), Vec::new());
    let rows = table.sample(&create_request(&*table), &mut |row_batch| {
        lines.extend((0..row_batch.row_count()).map(|row| row_batch.get_row_id(row).line()))
    });
    assert_eq!(rows.unwrap(), Some(60_000));
    assert!((2000..5000).contains(&lines.len()) && lines[0] < 10_000 && lines[lines.len() - 1] > 50_000);
}

#[test]
fn files_are_matched_by_name_and_need_the_key() {
    let first = write_reference_file(&create_numbered_batch(1), create_properties());
    let other =
        batch([("extra", Arc::new(BooleanArray::from(vec![true]))), ("id", Arc::new(Int8Array::from(vec![9])))]);
    let second = write_reference_file(&other, create_properties());
    let open = |key: &str| {
        let options =
            ReadOptions { keys: vec![KeyName { text: key.into(), referenced_columns: vec![] }], ..Default::default() };
        open_with(&[&first, &second], &options, &env())
    };
    let table = open("id").unwrap();
    assert_eq!(
        table.columns().iter().map(|column| column.data_type.clone()).collect::<Vec<_>>(),
        [DataType::Int, DataType::Text, DataType::Bool]
    );
    let all = rows(&*table, &create_request(&*table)).unwrap();
    assert_eq!(all.iter().map(format_row).collect::<Vec<_>>(), ["0|n000000|", "9||true"]);
    assert_eq!(read(&write(table.columns(), &all).unwrap(), &env()).unwrap(), all);
    assert_eq!(
        rows(&*table, &ScanRequest { single_file: Some((1, None)), ..create_request(&*table) }).unwrap(),
        all[1..]
    );
    assert_rejected(open("name"), &[second.to_str().unwrap(), "no key column \"name\""]);
}

#[test]
fn row_groups_are_pruned_only_by_stored_statistics() {
    let ids = UInt32Array::from_iter_values((0..400).map(|id| id * 10_000_000));
    let predicate = |statistics: &dyn SectionStatistics| match statistics.get_bounds(0).cloned() {
        Some((Value::Int(least), Value::Int(greatest))) => (least..=greatest).contains(&2_500_000_000),
        _ => true,
    };
    for (statistics, expected) in [(EnabledStatistics::Chunk, 200..300), (EnabledStatistics::None, 0..400)] {
        let properties = create_properties().set_max_row_group_row_count(Some(100)).set_statistics_enabled(statistics);
        let path = write_reference_file(&batch([("id", Arc::new(ids.clone()))]), properties);
        let table = open(&path, &env()).unwrap();
        let rows =
            rows(&*table, &ScanRequest { pruning_predicate: Some(Arc::new(predicate)), ..create_request(&*table) })
                .unwrap();
        assert_eq!(rows, expected.map(|id| cells([Value::Int(id * 10_000_000)])).collect::<Vec<_>>());
    }
}
