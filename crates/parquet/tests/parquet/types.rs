//! Every type is read as the right value, and round-trips through both sinks.

use std::path::Path;
use std::sync::Arc;

use arrow_array::builder::{Int32Builder, ListBuilder, MapBuilder, StringBuilder};
use arrow_array::types::{Int32Type, IntervalDayTime};
use arrow_array::*;
use arrow_buffer::{NullBuffer, i256};
use arrow_schema::{DataType as ArrowType, Field};
use parquet::data_type::{self as stored, Int96};
use spilljoin_types::DataType;

use crate::support::*;

/// Checks the text of the rows, and that the Parquet output reads back the same, here and in the reference.
#[track_caller]
fn assert_round_trip(path: &Path, expected: &[&str]) -> RecordBatch {
    let table = open(path, &env()).unwrap();
    let rows = rows(&*table, &create_request(&*table)).unwrap();
    assert_eq!(rows.iter().map(format_row).collect::<Vec<_>>(), expected);
    let copy = write(table.columns(), &rows).unwrap();
    assert_eq!(read(&copy, &env()).unwrap(), rows);
    reference_read(&copy)
}

#[track_caller]
fn assert_preserved(array: impl Array + 'static, data_type: DataType, expected: &[&str]) {
    let path = write_reference_file(&batch([("v", Arc::new(array))]), create_properties());
    let (table, original) = (open(&path, &env()).unwrap(), reference_read(&path));
    assert_eq!(table.columns()[0].data_type, data_type);
    assert_eq!(assert_round_trip(&path, expected), original);
    assert_eq!(stream_file(&path).unwrap(), [original]);
}

#[test]
fn numbers_keep_their_width_sign_and_scale() {
    assert_preserved(BooleanArray::from(vec![Some(true), None, Some(false)]), DataType::Bool, &["true", "", "false"]);
    assert_preserved(Int8Array::from(vec![Some(-128), None]), DataType::Int, &["-128", ""]);
    assert_preserved(UInt16Array::from(vec![u16::MAX]), DataType::Int, &["65535"]);
    assert_preserved(UInt32Array::from(vec![u32::MAX]), DataType::Int, &["4294967295"]);
    assert_preserved(Int64Array::from(vec![i64::MIN, 7]), DataType::Int, &["-9223372036854775808", "7"]);
    assert_preserved(
        UInt64Array::from(vec![u64::MAX, 1]),
        DataType::Decimal { scale: 0 },
        &["18446744073709551615", "1"],
    );
    assert_preserved(Float16Array::from(vec![half::f16::from_f32(1.5)]), DataType::Float, &["1.5"]);
    assert_preserved(Float32Array::from(vec![1.1, f32::NAN]), DataType::Float, &["1.1", "NaN"]);
    assert_preserved(Float64Array::from(vec![-0.0, 0.1]), DataType::Float, &["-0.0", "0.1"]);
    assert_preserved(NullArray::new(2), DataType::Null, &["", ""]);
    for precision in [5, 15, 20, 38] {
        let decimals = Decimal128Array::from(vec![250, -5]).with_precision_and_scale(precision, 2).unwrap();
        assert_preserved(decimals, DataType::Decimal { scale: 2 }, &["2.50", "-0.05"]);
    }
    let wide = Decimal256Array::from(vec![i256::from_parts(0, 1), i256::from(-5)]).with_precision_and_scale(50, 2);
    assert_preserved(wide.unwrap(), DataType::Mixed, &["3402823669209384634633746074317682114.56", "-0.05"]);
}

#[test]
fn times_keep_their_unit_and_zone() {
    let (zoned, local) = (DataType::Timestamp { zoned: true }, DataType::Timestamp { zoned: false });
    assert_preserved(Date32Array::from(vec![-1]), DataType::Date, &["1969-12-31"]);
    assert_preserved(Time32MillisecondArray::from(vec![1500]), DataType::Time, &["00:00:01.5"]);
    assert_preserved(Time64NanosecondArray::from(vec![1]), DataType::Time, &["00:00:00.000000001"]);
    assert_preserved(
        TimestampMillisecondArray::from(vec![253_402_214_400_000]),
        local.clone(),
        &["9999-12-31T00:00:00"],
    );
    assert_preserved(TimestampNanosecondArray::from(vec![-1]), local, &["1969-12-31T23:59:59.999999999"]);
    assert_preserved(
        TimestampMicrosecondArray::from(vec![1]).with_timezone("UTC"),
        zoned,
        &["1970-01-01T00:00:00.000001Z"],
    );
    let interval = IntervalDayTimeArray::from(vec![IntervalDayTime::new(2, 3)]);
    assert_preserved(interval, DataType::Nested, &[r#"{"months":0,"days":2,"milliseconds":3}"#]);
}

#[test]
fn strings_of_every_length_round_trip() {
    let texts: Vec<_> = (0..300).map(|len| "é".repeat(len / 2) + &"x".repeat(len % 2)).collect();
    assert_preserved(
        StringArray::from(texts.clone()),
        DataType::Text,
        &texts.iter().map(|text| &**text).collect::<Vec<_>>(),
    );
    assert_preserved(
        BinaryArray::from(vec![Some(&b"\xff"[..]), None, Some(b"")]),
        DataType::Binary,
        &["\\xff", "", "\\x"],
    );
    for width in [2, 20] {
        let fixed = FixedSizeBinaryArray::try_from_iter([vec![0xab; width]].into_iter()).unwrap();
        assert_preserved(fixed, DataType::Binary, &[&format!("\\x{}", "ab".repeat(width))]);
    }
}

#[test]
fn nested_values_are_json_and_keep_their_types() {
    let lists =
        ListArray::from_iter_primitive::<Int32Type, _, _>([Some(vec![Some(1), None]), None, Some(vec![]), None]);
    assert_preserved(lists.clone(), DataType::Nested, &["[1,null]", "", "[]", ""]);
    let days = Date32Array::from(vec![Some(1), None, Some(2), None]);
    let fields = vec![Field::new("a\"", lists.data_type().clone(), true), Field::new("day", ArrowType::Date32, true)];
    let present = Some(NullBuffer::from(vec![true, true, true, false]));
    let expected = [
        r#"{"a\"":[1,null],"day":"1970-01-02"}"#,
        r#"{"a\"":null,"day":null}"#,
        r#"{"a\"":[],"day":"1970-01-03"}"#,
        "",
    ];
    assert_preserved(
        StructArray::new(fields.into(), vec![Arc::new(lists), Arc::new(days)], present),
        DataType::Nested,
        &expected,
    );
    let mut maps = MapBuilder::new(None, Int32Builder::new(), ListBuilder::new(StringBuilder::new()));
    maps.keys().append_slice(&[1, 2]);
    maps.values().extend([Some(vec![Some("a"), Some("b")]), None]);
    [true, true, false].into_iter().for_each(|is_present| maps.append(is_present).unwrap());
    assert_preserved(maps.finish(), DataType::Nested, &[r#"{"1":["a","b"],"2":null}"#, "{}", ""]);
}

#[test]
fn legacy_and_required_columns_round_trip() {
    let schema = "message m { required int96 at; required fixed_len_byte_array(16) id (UUID); repeated int32 bare;
        required group pairs (LIST) { repeated group pairs_tuple { required int32 n; } }
        required group keys (MAP) { repeated group key_value { required int32 key; } } }";
    let path = write_leaves(schema, &[], |group| {
        push_leaf::<stored::Int96Type>(group, &[vec![5, 0, 2_440_589], vec![0, 0, 2_440_587]].map(Int96::from), None);
        push_leaf::<stored::FixedLenByteArrayType>(group, &[vec![0x1f; 16].into(), vec![0; 16].into()], None);
        (0..3).for_each(|_| push_leaf::<stored::Int32Type>(group, &[1, 2], Some([&[0, 1, 0], &[1, 1, 0]])));
    });
    let first = r#"1970-01-02T00:00:00.000000005|1f1f1f1f-1f1f-1f1f-1f1f-1f1f1f1f1f1f|[1,2]|[{"n":1},{"n":2}]|[1,2]"#;
    let copy = assert_round_trip(&path, &[first, "1969-12-31T00:00:00|00000000-0000-0000-0000-000000000000|[]|[]|[]"]);
    assert_eq!(copy.columns()[..2], reference_read(&path).columns()[..2]);
}
