//! The Arrow sink gives the arrays that the parquet crate reads from the Parquet sink, from rows and from vectors.

use std::fs::File;
use std::sync::{Arc, mpsc};

use arrow_array::cast::AsArray;
use arrow_array::types::{Int8Type, Int64Type};
use arrow_array::*;
use arrow_schema::{DataType as ArrowType, Field, FieldRef, IntervalUnit, TimeUnit};
use fastrand::Rng;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use spilljoin_common::{Error, KIB, MIB, Result};
use spilljoin_parquet::{ArrowSink, create_arrow_sink};
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::{Column, ColumnBatch, ColumnVector, DataType, NO_WAIT, TableSink, Value};

use crate::random_arrays::generate_array;
use crate::support::*;
use crate::vectors::{transpose_rows, write_vectors_to_sink};

/// The batch size of [`create_sink`].
const BATCH_BYTES: usize = 256 * KIB;

fn create_sink(columns: &[Column]) -> (ArrowSink, mpsc::Receiver<RecordBatch>) {
    let (sender, receiver) = mpsc::channel();
    let deliver = move |batch| sender.send(batch).map_err(Error::internal);
    (create_arrow_sink(columns, 0, &RuntimeEnv::with_memory(16 * MIB), deliver).unwrap(), receiver)
}

/// Returns the record batches of `rows` when they are passed as rows, and when they are passed as vectors.
fn stream_rows_and_vectors(columns: &[Column], rows: &[Vec<u8>]) -> [Result<Vec<RecordBatch>>; 2] {
    let (sink, receiver) = create_sink(columns);
    let from_rows = write_to_sink(&sink, &[rows.concat()]).map(|()| receiver.try_iter().collect());
    let from_vectors = write_vectors_to_sink(&sink, &transpose_rows(rows)).map(|()| receiver.try_iter().collect());
    [from_rows, from_vectors]
}

/// Returns the columns and the rows of a Parquet file of `batch`.
fn convert_to_rows(batch: &RecordBatch) -> (Vec<Column>, Vec<Vec<u8>>) {
    let path = write_reference_file(batch, create_properties());
    (open(&path, &env()).unwrap().columns().to_vec(), read(&path, &env()).unwrap())
}

fn assert_matches_parquet_output(columns: &[Column], rows: &[Vec<u8>]) {
    let path = write(columns, rows).unwrap();
    let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(&path).unwrap()).unwrap();
    let expected = reader.with_batch_size(rows.len()).build().unwrap().next().unwrap().unwrap();
    for batches in stream_rows_and_vectors(columns, rows) {
        let mut row_count = 0;
        for batch in batches.unwrap() {
            for (actual, expected) in batch.columns().iter().zip(expected.slice(row_count, batch.num_rows()).columns())
            {
                actual.to_data().validate_full().unwrap();
                assert_eq!(actual.data_type(), expected.data_type());
                assert!(actual == expected, "{} differs after row {row_count}", actual.data_type());
            }
            row_count += batch.num_rows();
        }
        assert_eq!(row_count, rows.len());
    }
}

/// Compares one table with a column of each of `data_types`.
fn assert_types_match_parquet_output(data_types: &[ArrowType], row_count: usize) {
    let mut rng = Rng::with_seed(1);
    let arrays = data_types.iter().enumerate().map(|(index, data_type)| {
        let field = Field::new("", data_type.clone(), index % 4 != 3 || *data_type == ArrowType::Null);
        (format!("c{index}"), generate_array(&field, row_count, &mut rng), field.is_nullable())
    });
    let (columns, rows) = convert_to_rows(&RecordBatch::try_from_iter_with_nullable(arrays).unwrap());
    assert_matches_parquet_output(&columns, &rows);
}

fn list_flat_types() -> Vec<ArrowType> {
    use ArrowType::*;
    let mut data_types = vec![Null, Boolean, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64];
    data_types.extend([Float16, Float32, Float64, Date32, Date64, FixedSizeBinary(3)]);
    data_types.extend([
        Utf8,
        LargeUtf8,
        Utf8View,
        Binary,
        LargeBinary,
        BinaryView,
        Dictionary(Int32.into(), Utf8.into()),
    ]);
    data_types.extend([Decimal32(7, 2), Decimal64(8, 2), Decimal64(15, 0), Decimal256(9, 2), Decimal256(60, 2)]);
    data_types.extend([7, 15, 20, 38].map(|precision| Decimal128(precision, 2)));
    data_types.extend([Time32(TimeUnit::Second), Time32(TimeUnit::Millisecond), Time64(TimeUnit::Nanosecond)]);
    data_types.extend([IntervalUnit::YearMonth, IntervalUnit::DayTime].map(Interval));
    for unit in [TimeUnit::Second, TimeUnit::Millisecond, TimeUnit::Microsecond, TimeUnit::Nanosecond] {
        data_types.extend([Duration(unit), Timestamp(unit, None), Timestamp(unit, Some("+09:00".into()))]);
    }
    data_types
}

/// Returns each kind of list, struct and map of `inner`.
fn list_container_types(inner: &ArrowType, is_nullable: bool) -> [ArrowType; 7] {
    let create_field = |name: &str| FieldRef::new(Field::new(name, inner.clone(), is_nullable));
    let key = FieldRef::new(Field::new("key", ArrowType::Int32, false));
    let entries = Field::new_struct("entries", [key.clone(), create_field("value")], false);
    [
        ArrowType::List(create_field("item")),
        ArrowType::LargeList(create_field("item")),
        ArrowType::FixedSizeList(create_field("item"), 2),
        ArrowType::Struct([create_field("first"), key].into()),
        ArrowType::Map(entries.into(), false),
        ArrowType::ListView(create_field("item")),
        ArrowType::LargeListView(create_field("item")),
    ]
}

#[test]
fn flat_types_match_parquet_output() {
    assert_types_match_parquet_output(&list_flat_types(), 2500);
    assert_types_match_parquet_output(&Vec::from_iter(list_flat_types().into_iter().rev()), 2500);
}

#[test]
fn containers_of_each_flat_type_match_parquet_output() {
    for data_type in list_flat_types() {
        assert_types_match_parquet_output(&list_container_types(&data_type, true), 100);
    }
}

#[test]
fn containers_of_containers_match_parquet_output() {
    for nullable_bits in 0..8 {
        let is_nullable = |depth: u8| nullable_bits >> depth & 1 == 1;
        for inner in &list_container_types(&ArrowType::Utf8, is_nullable(0))[1..5] {
            for middle in &list_container_types(inner, is_nullable(1))[1..5] {
                assert_types_match_parquet_output(&list_container_types(middle, is_nullable(2))[..5], 60);
            }
        }
    }
}

#[test]
fn converted_values_match_parquet_output() {
    let struct_type = DataType::Struct([("a".into(), DataType::List(DataType::Int.into()))].into());
    let data_types = [DataType::Text, DataType::Float, DataType::Decimal { scale: 3 }, struct_type];
    let columns: Vec<_> = data_types
        .into_iter()
        .zip(["a", "b", "c", "d"])
        .map(|(data_type, name)| Column::new(name, data_type))
        .collect();
    let create_row = |(number, json): (i64, &str)| {
        let nested = Value::Nested { json: json.as_bytes(), native: &[] };
        cells([Value::Int(number), Value::Int(number), Value::Decimal { units: number.into(), scale: 1 }, nested])
    };
    let rows = [(-1, r#"{"a":[1,null]}"#), (0, "{}"), (1 << 40, r#"{"a":[]}"#)].map(create_row);
    assert_matches_parquet_output(&columns, &rows);
}

#[test]
fn value_outside_its_type_is_rejected_by_column_name() {
    let (columns, _) = convert_to_rows(&batch([("small", Arc::new(UInt32Array::from(vec![1])))]));
    for number in [-1, 1 << 32] {
        for result in stream_rows_and_vectors(&columns, &[cells([Value::Int(1)]), cells([Value::Int(number)])]) {
            assert_rejected(result, &[&format!("column \"small\" cannot hold {number} exactly")]);
        }
    }
}

#[test]
fn fixed_size_list_of_another_size_is_rejected() {
    let lists = FixedSizeListArray::from_iter_primitive::<Int64Type, _, _>([Some([Some(1), Some(2)])], 2);
    let (columns, _) = convert_to_rows(&batch([("v", Arc::new(lists))]));
    for jsons in [["[1,2]", "[]"], ["[1]", "[2,3,4]"]] {
        let rows = jsons.map(|json| cells([Value::Nested { json: json.as_bytes(), native: &[] }]));
        for result in stream_rows_and_vectors(&columns, &rows) {
            assert_rejected(result, &["Arrow cannot hold these rows", "fixed size 2"]);
        }
    }
}

#[test]
fn dictionary_keeps_unused_categories_and_rejects_too_many_values() {
    let sizes = DictionaryArray::<Int8Type>::from_iter(["S", "M", "L"]);
    let (columns, _) = convert_to_rows(&batch([("size", Arc::new(sizes.clone()))]));
    for batches in stream_rows_and_vectors(&columns, &[cells([Value::text(b"L")]), cells([Value::Null])]) {
        let batches = batches.unwrap();
        let actual = batches[0].column(0).as_dictionary::<Int8Type>();
        assert_eq!((actual.values(), actual.keys()), (sizes.values(), &Int8Array::from(vec![Some(2), None])));
    }
    let rows: Vec<_> = (0..126).map(|number| cells([Value::Int(number)])).collect();
    assert!(stream_rows_and_vectors(&columns, &rows[1..]).iter().all(Result::is_ok));
    for result in stream_rows_and_vectors(&columns, &rows) {
        assert_rejected(result, &["Arrow cannot hold these rows"]);
    }
}

#[test]
fn batches_end_at_the_batch_size() {
    let columns = [Column::new("id", DataType::Int), Column::new("text", DataType::Text)];
    let create_row = |id| cells([Value::Int(id), Value::text(&vec![b'x'; if id % 50 == 0 { 9000 } else { 20 }])]);
    for batches in stream_rows_and_vectors(&columns, &Vec::from_iter((0..10_000).map(create_row))) {
        let batches = batches.unwrap();
        for batch in &batches[..batches.len() - 1] {
            let get_bytes = |array: &ArrayRef| array.to_data().get_slice_memory_size().unwrap();
            let used_bytes: usize = batch.columns().iter().map(get_bytes).sum();
            assert!(used_bytes.abs_diff(BATCH_BYTES) < 10 * KIB, "{used_bytes} bytes");
            assert!(batch.get_array_memory_size() <= 2 * used_bytes + KIB);
        }
    }
}

#[test]
fn vectors_are_buffered_until_rows_follow_or_the_writer_closes() {
    let (sink, receiver) = create_sink(&[Column::new("id", DataType::Int)]);
    let (nulls, row) = (ColumnBatch { vectors: &[ColumnVector::NULL], row_count: 2 }, cells([Value::Int(7)]));
    let receive_ids = || {
        Vec::from_iter(receiver.try_iter().flat_map(|batch| Vec::from_iter(batch["id"].as_primitive::<Int64Type>())))
    };
    assert!(!sink.create_writer(true).unwrap().try_push_columns(&nulls, NO_WAIT).unwrap());
    let mut writer = sink.create_writer(false).unwrap();
    assert!(writer.try_push_columns(&nulls, NO_WAIT).unwrap());
    assert_eq!(receive_ids(), []);
    writer.push_rows(&row, NO_WAIT).unwrap();
    assert_eq!(receive_ids(), [None, None, Some(7)]);
    assert!(writer.try_push_columns(&nulls, NO_WAIT).unwrap());
    writer.close().unwrap();
    assert_eq!(receive_ids(), [None, None]);
}
