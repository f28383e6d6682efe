//! Files whose writers describe one column differently.

use std::path::Path;
use std::sync::Arc;

use arrow_array::types::{Int8Type, Int32Type, Int64Type};
use arrow_array::*;
use arrow_schema::{DataType as ArrowType, Field, Schema, TimeUnit};
use parquet::basic::{LogicalType, Repetition, Type as Physical};
use parquet::data_type::ByteArrayType;
use parquet::schema::types::Type;
use serde_json::json;
use spilljoin_common::{MIB, Result};
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::{ReadOptions, TableProvider};
use tempfile::TempPath;

use crate::support::*;

fn write_file(name: &str, array: impl Array + 'static) -> TempPath {
    write_reference_file(&batch([(name, Arc::new(array))]), create_properties())
}

fn open_files(paths: &[&Path]) -> Result<Box<dyn TableProvider>> {
    open_with(paths, &ReadOptions::default(), &env())
}

/// Copies two files to one Parquet file, and returns the type and the values of its one column.
fn copy_files(first: &Path, second: &Path) -> (ArrowType, Vec<String>) {
    let table = open_files(&[first, second]).unwrap();
    assert_eq!((table.columns().len(), table.list_warnings().len()), (1, 0));
    let copy = write(table.columns(), &rows(&*table, &create_request(&*table)).unwrap()).unwrap();
    let data_type = read_with_metadata(&copy).column(0).data_type().clone();
    (data_type, read(&copy, &env()).unwrap().iter().map(format_row).collect())
}

fn create_decimals(units: i128, precision: u8, scale: i8) -> Decimal128Array {
    Decimal128Array::from(vec![units]).with_precision_and_scale(precision, scale).unwrap()
}

#[test]
fn names_match_without_case_and_numbers_take_the_narrowest_common_type() {
    let price = write_file("price", create_decimals(150, 9, 2));
    for (other, expected_type, expected_values) in [
        (write_file("PRICE", create_decimals(5, 9, 2)), ArrowType::Decimal128(9, 2), ["1.50", "0.05"]),
        (write_file("price", create_decimals(5, 4, 3)), ArrowType::Decimal128(10, 3), ["1.500", "0.005"]),
        (write_file("price", Int32Array::from(vec![7])), ArrowType::Decimal128(12, 2), ["1.50", "7.00"]),
        (write_file("price", Float64Array::from(vec![0.25])), ArrowType::Float64, ["1.5", "0.25"]),
        (write_file("price", NullArray::new(1)), ArrowType::Decimal128(9, 2), ["1.50", ""]),
    ] {
        assert_eq!(copy_files(&price, &other), (expected_type, expected_values.map(String::from).into()));
    }
}

#[test]
fn integer_that_a_double_would_round_is_rejected() {
    let integers = write_file("v", Int64Array::from(vec![1 << 62, (1 << 62) + 1]));
    let doubles = write_file("v", Float64Array::from(vec![0.5]));
    let table = open_files(&[&integers, &doubles]).unwrap();
    let rows = rows(&*table, &create_request(&*table)).unwrap();
    assert_rejected(write(table.columns(), &rows), &["cannot hold 4611686018427387905 exactly", "text("]);
}

#[test]
fn lists_from_different_writers_stay_lists() {
    let narrow = write_file("v", ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1), None])]));
    let (_, offsets, values, _) =
        ListArray::from_iter_primitive::<Int64Type, _, _>([Some([Some(1 << 40)])]).into_parts();
    let required_element = Arc::new(Field::new("element", ArrowType::Int64, false));
    let wide = write_file("v", ListArray::new(required_element, offsets, values, None));
    let list_of = |data_type| ArrowType::new_list(data_type, true);
    assert_eq!(
        copy_files(&narrow, &wide),
        (list_of(ArrowType::Int64), vec!["[1,null]".into(), "[1099511627776]".into()])
    );
    let untyped = write_file("v", ListArray::new_null(Field::new_list_field(ArrowType::Null, true).into(), 1));
    assert_eq!(copy_files(&untyped, &narrow), (list_of(ArrowType::Int32), vec!["".into(), "[1,null]".into()]));
}

#[test]
fn struct_members_match_by_name() {
    let write_struct = |members: &[(&str, i32)]| {
        let members = members.iter().map(|(name, value)| (*name, Arc::new(Int32Array::from(vec![*value])) as ArrayRef));
        write_file("v", StructArray::try_from(members.collect::<Vec<_>>()).unwrap())
    };
    let first = write_struct(&[("x", 1), ("y", 2)]);
    let (data_type, values) = copy_files(&first, &write_struct(&[("z", 3), ("y", 4)]));
    assert!(matches!(data_type, ArrowType::Struct(members) if members.len() == 3));
    assert_eq!(values, [r#"{"x":1,"y":2,"z":null}"#, r#"{"x":null,"y":4,"z":3}"#]);
    let list = write_file("v", ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1)])]));
    assert_eq!(copy_files(&first, &list), (ArrowType::Utf8, vec![r#"{"x":1,"y":2}"#.into(), "[1]".into()]));
}

#[test]
fn timestamps_take_the_finer_unit_and_must_agree_on_being_zoned() {
    let coarse = write_file("at", TimestampMillisecondArray::from(vec![1]));
    let (data_type, _) = copy_files(&coarse, &write_file("at", TimestampNanosecondArray::from(vec![1])));
    assert_eq!(data_type, ArrowType::Timestamp(TimeUnit::Nanosecond, None));
    let zoned = write_file("at", TimestampMillisecondArray::from(vec![1]).with_timezone("UTC"));
    assert_rejected(open_files(&[&coarse, &zoned]), &[coarse.to_str().unwrap(), zoned.to_str().unwrap(), "unzoned"]);
}

#[test]
fn durations_of_different_units_are_rejected() {
    let seconds = write_file("v", DurationSecondArray::from(vec![1]));
    let nanoseconds = write_file("v", DurationNanosecondArray::from(vec![1]));
    let expected = [seconds.to_str().unwrap(), nanoseconds.to_str().unwrap(), "mixes durations"];
    assert_rejected(open_files(&[&seconds, &nanoseconds]), &expected);
}

#[test]
fn missing_column_gets_a_warning() {
    let (complete, partial) = (
        write_reference_file(&create_numbered_batch(1), create_properties()),
        write_file("id", Int64Array::from(vec![1])),
    );
    let warnings = open_files(&[&complete, &partial]).unwrap().list_warnings();
    assert_eq!(warnings.len(), 1);
    assert!(warnings[0].contains("\"name\"") && warnings[0].contains(partial.to_str().unwrap()), "{warnings:?}");
}

#[test]
fn timestamps_of_two_units_keep_a_common_time_zone() {
    let coarse = write_file("at", TimestampMicrosecondArray::from(vec![1]).with_timezone("Asia/Tokyo"));
    for (zone, expected_zone) in [("Asia/Tokyo", "Asia/Tokyo"), ("Europe/Paris", "UTC")] {
        let fine = write_file("at", TimestampNanosecondArray::from(vec![1]).with_timezone(zone));
        let expected = ArrowType::Timestamp(TimeUnit::Nanosecond, Some(expected_zone.into()));
        assert_eq!(copy_files(&coarse, &fine).0, expected);
        assert_eq!(copy_files(&fine, &coarse).0, expected);
    }
}

#[test]
fn files_with_different_ordered_categories_share_one_schema() {
    let write_category = |category: &str| {
        let array = DictionaryArray::<Int8Type>::from_iter([category]);
        let field = Field::new("v", array.data_type().clone(), true).with_dict_is_ordered(true);
        let original = RecordBatch::try_new(Arc::new(Schema::new(vec![field])), vec![Arc::new(array)]).unwrap();
        write_reference_file(&original, create_properties())
    };
    let files: Vec<_> = (0..100).map(|index| write_category(&format!("c{index}"))).collect();
    let get_reserved_bytes = |paths: &[&Path], expected_index_type: ArrowType| {
        let env = RuntimeEnv::with_memory(16 * MIB);
        let table = open_with(paths, &ReadOptions::default(), &env).unwrap();
        let reserved_bytes = env.memory_pool.limit_bytes() - env.memory_pool.available_bytes();
        let copy = write(table.columns(), &rows(&*table, &create_request(&*table)).unwrap()).unwrap();
        let expected_type = ArrowType::Dictionary(expected_index_type.into(), ArrowType::Utf8.into());
        assert_eq!(read_with_metadata(&copy).column(0).data_type(), &expected_type);
        reserved_bytes
    };
    let equal_bytes = get_reserved_bytes(&[&*files[0]; 100], ArrowType::Int8);
    let different_bytes = get_reserved_bytes(&files.iter().map(|path| &**path).collect::<Vec<_>>(), ArrowType::Int32);
    assert!(different_bytes < 2 * equal_bytes, "{different_bytes} and {equal_bytes}");
}

#[test]
fn geoparquet_files_must_have_one_reference_system() {
    let write_geometry = |crs: Option<serde_json::Value>| {
        let mut geo = json!({ "version": "1.1.0", "columns": { "shape": { "encoding": "WKB" } } });
        if let Some(crs) = crs {
            geo["columns"]["shape"]["crs"] = crs;
        }
        write_leaves("message m { required binary shape; }", &[("geo", &geo.to_string())], |group| {
            push_leaf::<ByteArrayType>(group, &["wkb".into()], None);
        })
    };
    let write_epsg = |code: u32| write_geometry(Some(json!({ "id": { "authority": "EPSG", "code": code } })));
    let default = write_geometry(None);
    assert_rejected(open_files(&[&default, &write_epsg(3857)]), &["reference systems, OGC:CRS84 and EPSG:3857", "run"]);
    let equivalent = write_epsg(4326);
    let table = open_files(&[&default, &equivalent]).unwrap();
    let batches = stream_rows(table.columns(), &rows(&*table, &create_request(&*table)).unwrap()).unwrap();
    assert_eq!(batches[0].schema().field(0).extension_type_name(), Some("geoarrow.wkb"));
}

#[test]
fn geometry_types_must_have_one_reference_system() {
    let write_geometry = |crs: &str| {
        let leaf = Type::primitive_type_builder("shape", Physical::BYTE_ARRAY).with_repetition(Repetition::REQUIRED);
        let leaf = leaf.with_logical_type(Some(LogicalType::geometry(Some(crs.to_owned())))).build().unwrap();
        let schema = Type::group_type_builder("m").with_fields(vec![leaf.into()]).build().unwrap();
        write_row_group(schema, &[], |group| push_leaf::<ByteArrayType>(group, &["wkb".into()], None))
    };
    let files = ["EPSG:3857", "EPSG:27700"].map(write_geometry);
    assert_rejected(open_files(&[&files[0], &files[1]]), &["reference systems, EPSG:3857 and EPSG:27700"]);
}
