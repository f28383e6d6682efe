//! The Parquet output, as the reference reads it.

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_schema::DataType as ArrowType;
use parquet::basic::Encoding;
use spilljoin_common::{FaultInjector, MIB, Operation, Sequencer, run_parallel};
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::{Column, DataType, DeclaredType, NO_WAIT, TableSink, TimeUnit, Value};

use crate::reading::create_all_types_batch;
use crate::support::*;

fn write_one_column(data_type: DataType, values: &[Value<'_>]) -> spilljoin_common::Result<tempfile::TempPath> {
    write(&[Column::new("v", data_type)], &values.iter().map(|value| cells([value.clone()])).collect::<Vec<_>>())
}

/// Returns the type and the values of a column of `data_type` after it is written.
fn write_and_read(data_type: DataType, values: &[Value<'_>]) -> (ArrowType, Vec<String>) {
    let path = write_one_column(data_type, values).unwrap();
    (reference_read(&path).column(0).data_type().clone(), read(&path, &env()).unwrap().iter().map(format_row).collect())
}

#[test]
fn many_pages_of_every_physical_type_read_back() {
    let original = create_all_types_batch(40_000);
    let path = write_reference_file(&original, create_properties());
    let columns = open(&path, &env()).unwrap().columns().to_vec();
    assert!(reference_read(&write(&columns, &read(&path, &env()).unwrap()).unwrap()) == original);
}

#[test]
fn columns_with_no_parquet_type_stay_exact() {
    let (price, decimal) = (Value::Decimal { units: 25, scale: 1 }, DataType::Decimal { scale: 2 });
    assert_eq!(
        write_and_read(DataType::DelimitedText, &[Value::text(b"007"), Value::Null]),
        (ArrowType::Utf8, vec!["007".into(), "".into()])
    );
    assert_eq!(
        write_and_read(DataType::Number, &[price.clone(), Value::Int(1)]),
        (ArrowType::Decimal128(38, 18), vec!["2.500000000000000000".into(), "1.000000000000000000".into()])
    );
    assert_eq!(write_and_read(DataType::Mixed, &[Value::Bool(true), Value::Numeral(b"1e400")]).1, ["true", "1e400"]);
    assert_eq!(write_and_read(DataType::Int, &[Value::Numeral(b"-12")]), (ArrowType::Int64, vec!["-12".into()]));
    assert_eq!(write_and_read(DataType::Float, &[Value::Numeral(b"1e300"), Value::Float32(1.1)]).1, ["1e+300", "1.1"]);
    let (data_type, values) =
        write_and_read(decimal.clone(), &[price, Value::Numeral(b"-1.5E-1"), Value::Numeral(b"1e2"), Value::Int(3)]);
    assert_eq!(
        (data_type, values),
        (ArrowType::Decimal128(38, 2), ["2.50", "-0.15", "100.00", "3.00"].map(String::from).into())
    );
    assert_rejected(
        write_one_column(decimal, &[Value::Numeral(b"0.125")]),
        &["column \"v\" cannot hold 0.125 exactly"],
    );
    assert_rejected(
        write_one_column(DataType::Timestamp { zoned: false }, &[Value::Timestamp { nanos: 1, zoned: false }]),
        &["text("],
    );
}

#[test]
fn json_values_become_lists_and_structs() {
    let list = |item| DataType::List(Box::new(item));
    let point = DataType::Struct(vec![
        ("n".into(), list(list(DataType::Int))),
        ("any".into(), DataType::Mixed),
        ("rest".into(), DataType::Nested),
    ]);
    let json = [r#"[ {"any": 1, "n": [[1, null], [], null, [2]]}, null, {"rest": {}, "any": "\u00e9"} ]"#, "[]"];
    let [first, second] = json.map(|json| Value::Nested { json: json.as_bytes(), native: &[] });
    let (data_type, values) = write_and_read(list(point), &[first, Value::Null, second]);
    assert!(matches!(data_type, ArrowType::List(item) if matches!(item.data_type(), ArrowType::Struct(_))));
    let first = r#"[{"n":[[1,null],[],null,[2]],"any":"1","rest":null},null,{"n":null,"any":"é","rest":"{}"}]"#;
    assert_eq!(values, [first, "", "[]"]);
}

#[test]
fn file_with_no_rows_has_its_schema() {
    let path = write(&[Column::new("a", DataType::Int), Column::new("b", DataType::DelimitedText)], &[]).unwrap();
    let reader = open_reference_reader(&path);
    assert_eq!(reader.schema().fields().iter().map(|field| &**field.name()).collect::<Vec<_>>(), ["a", "b"]);
    assert_eq!((reader.metadata().file_metadata().num_rows(), read(&path, &env()).unwrap().len()), (0, 0));
    assert_rejected(
        write(&[Column::new("a", DataType::Int), Column::new("a", DataType::Int)], &[]),
        &["both named \"a\""],
    );
}

#[test]
fn bounds_cover_a_chunk_that_outgrows_its_dictionary() {
    let number = |row: u64| if row < 30_000 { row as i64 % 7 - 3 } else { row as i64 };
    let row = |row| {
        cells([
            Value::Int(number(row)),
            Value::Text(format!("{:06}{}", number(row) + 3, "é".repeat(40)).into_bytes().into()),
        ])
    };
    let columns = [Column::new("n", DataType::Int), Column::new("t", DataType::Text)];
    let path = write(&columns, &(0..90_000).map(row).collect::<Vec<_>>()).unwrap();
    let reader = open_reference_reader(&path);
    let [numbers, texts] = reader.metadata().row_group(0).columns() else { unreachable!() };
    assert!(numbers.encodings().any(|encoding| encoding == Encoding::RLE_DICTIONARY));
    let bounds = |chunk: &parquet::file::metadata::ColumnChunkMetaData| {
        let statistics = chunk.statistics().unwrap();
        [statistics.min_bytes_opt(), statistics.max_bytes_opt()].map(|bound| bound.unwrap().to_vec())
    };
    assert_eq!(bounds(numbers), [-3_i64, 89_999].map(i64::to_le_bytes));
    assert_eq!(
        bounds(texts),
        [format!("000000{}", "é".repeat(29)), format!("090002{}ê", "é".repeat(28))].map(String::into_bytes)
    );
    assert!(
        reference_read(&path)
            .column(0)
            .as_primitive::<Int64Type>()
            .values()
            .iter()
            .copied()
            .eq((0..90_000).map(number))
    );
}

#[test]
fn parallel_writers_keep_every_row_and_the_requested_order() {
    let number = |row: u64| hash_seed(row) as i64;
    for ordered in [true, false] {
        let (env, sequencer) = (env(), Sequencer::default());
        let fill = |sink: &dyn TableSink| {
            run_parallel(0..3, &env.cancellation, |thread| {
                let mut writer = sink.create_writer(ordered)?;
                for morsel_index in (thread..300).step_by(3) {
                    let batch =
                        cells((morsel_index * 1000..morsel_index * 1000 + 1000).map(|row| Value::Int(number(row))));
                    let wait = || sequencer.wait_for_predecessors(morsel_index, &env.cancellation);
                    writer.push_rows(&batch, &wait)?;
                    writer.end_morsel(&wait)?;
                    sequencer.mark_finished(morsel_index);
                }
                writer.close()
            })?;
            sink.finish()
        };
        let path = write_with(&[Column::new("n", DataType::Int)], MIB, &env, fill).unwrap();
        let mut found = reference_read(&path).column(0).as_primitive::<Int64Type>().values().to_vec();
        let mut expected: Vec<_> = (0..300_000).map(number).collect();
        if !ordered {
            found.sort_unstable();
            expected.sort_unstable();
        }
        assert!(found == expected && open_reference_reader(&path).metadata().num_row_groups() > 2);
    }
}

#[test]
fn large_footer_is_spilled_to_a_temporary_file() {
    let (env, columns) =
        (env(), (0..100).map(|index| Column::new(index.to_string(), DataType::Int)).collect::<Vec<_>>());
    let rows: Vec<_> = (0..60).map(|row| cells(vec![Value::Int(row); 100])).collect();
    let fill = |sink: &dyn TableSink| {
        for row in &rows {
            let mut writer = sink.create_writer(false)?;
            writer.push_rows(row, NO_WAIT).and_then(|()| writer.close())?;
        }
        sink.finish()
    };
    let path = write_with(&columns, MIB, &env, fill).unwrap();
    assert!(env.temp_space.written_bytes() > 0 && reference_read(&path).num_rows() == 60);
    assert_eq!(read(&path, &env).unwrap(), rows);
}

#[test]
fn full_disk_is_reported() {
    let env = RuntimeEnv { faults: FaultInjector::fail_when(|operation| operation == Operation::Write), ..env() };
    let result = write_with(&[Column::new("n", DataType::Int)], MIB, &env, |sink| {
        write_to_sink(sink, &[cells([Value::Int(1)])])
    });
    assert_rejected(result, &[".parquet", "No space left"]);
}

#[test]
fn declared_types_are_written_exactly() {
    let timestamp = Value::Timestamp { nanos: 1, zoned: false };
    let nanoseconds = ArrowType::Timestamp(arrow_schema::TimeUnit::Nanosecond, None);
    let decimal = DeclaredType::Decimal { precision: 9, scale: 2 };
    for (data_type, declared_type, value, expected) in [
        (DataType::Int, DeclaredType::Integer { bits: 16, signed: true }, Value::Int(-7), ArrowType::Int16),
        (DataType::Int, DeclaredType::Integer { bits: 32, signed: false }, Value::Int(7), ArrowType::UInt32),
        (DataType::Decimal { scale: 2 }, decimal, Value::Decimal { units: 5, scale: 2 }, ArrowType::Decimal128(9, 2)),
        (DataType::Float, DeclaredType::Float32, Value::Float32(1.1), ArrowType::Float32),
        (DataType::Timestamp { zoned: false }, DeclaredType::Timestamp(TimeUnit::Nanosecond), timestamp, nanoseconds),
    ] {
        let (columns, rows) = ([Column::declared("v", data_type, declared_type)], [cells([value])]);
        let path = write(&columns, &rows).unwrap();
        assert_eq!(read(&path, &env()).unwrap(), rows);
        assert_eq!(reference_read(&path).column(0).data_type(), &expected);
        assert_eq!(stream_rows(&columns, &rows).unwrap()[0].column(0).data_type(), &expected);
    }
}

#[test]
fn number_beyond_eighteen_decimal_places_is_rejected() {
    assert_rejected(
        write_one_column(DataType::Number, &[Value::Decimal { units: 1, scale: 19 }]),
        &["cannot hold", "text("],
    );
}

#[test]
fn names_that_differ_only_in_case_are_rejected() {
    let columns = ["name", "Name"].map(|name| Column::new(name, DataType::Text));
    assert_rejected(write(&columns, &[]), &["\"name\" and \"Name\"", "AS in --select"]);
    assert!(stream_rows(&columns, &[]).is_ok());
}

#[test]
fn truncated_bounds_are_marked_as_inexact() {
    let path = write_one_column(DataType::Text, &[Value::text(b"a"), Value::text(&[b'b'; 80])]).unwrap();
    let reader = open_reference_reader(&path);
    let statistics = reader.metadata().row_group(0).column(0).statistics().unwrap();
    assert_eq!((statistics.min_is_exact(), statistics.max_is_exact()), (true, false));
}
