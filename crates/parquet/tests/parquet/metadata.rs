//! Types that live in key-value metadata survive both sinks.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Int8Type, IntervalMonthDayNanoType};
use arrow_array::*;
use arrow_buffer::IntervalMonthDayNano;
use arrow_schema::{DataType as ArrowType, Field, Schema};
use parquet::arrow::ArrowWriter;
use parquet::data_type::{ByteArrayType, FixedLenByteArrayType, Int96, Int96Type};
use serde_json::{Value as Json, json};
use spilljoin_common::MIB;
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::{Column, DataType};
use tempfile::TempPath;

use crate::support::*;

const SPARK_SCHEMA_KEY: &str = "org.apache.spark.sql.parquet.row.metadata";

/// Copies the file at `path` with its first column renamed to `renamed`, and one more column of text.
fn copy_renamed(path: &Path) -> TempPath {
    let mut columns = open(path, &env()).unwrap().columns().to_vec();
    columns[0].name = "renamed".into();
    columns.push(Column::new("added", DataType::Text));
    let mut rows = read(path, &env()).unwrap();
    rows.iter_mut().for_each(|row| row.extend(cells([spilljoin_types::Value::Null])));
    write(&columns, &rows).unwrap()
}

fn get_json_metadata(path: &Path, key: &str) -> Option<Json> {
    let reader = open_reference_reader(path);
    let entry = reader.metadata().file_metadata().key_value_metadata()?.iter().find(|entry| entry.key == key)?;
    Some(serde_json::from_str(entry.value.as_ref()?).unwrap())
}

#[test]
fn arrow_types_round_trip_through_both_sinks() {
    let vectors = FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>([Some([Some(1.0), Some(2.0)]), None], 2);
    let original = batch([
        ("elapsed", Arc::new(DurationMillisecondArray::from(vec![Some(90), None]))),
        ("local", Arc::new(TimestampMicrosecondArray::from(vec![1, 2]).with_timezone("Europe/Paris"))),
        ("category", Arc::new(DictionaryArray::<Int8Type>::from_iter(["a", "b"]))),
        ("large", Arc::new(LargeStringArray::from(vec!["x", "y"]))),
        ("vector", Arc::new(vectors)),
    ]);
    let path = write_reference_file(&original, create_properties());
    let copy = read_with_metadata(&copy_renamed(&path));
    assert_eq!(copy.columns()[..original.num_columns()], *original.columns());
    assert_eq!(copy.schema().field(0).name(), "renamed");
    assert_eq!(stream_file(&path).unwrap(), [original]);
}

#[test]
fn dictionary_of_decimals_is_streamed_as_decimals() {
    let decimals = Arc::new(Decimal128Array::from(vec![15]).with_precision_and_scale(20, 1).unwrap());
    let dictionary = DictionaryArray::new(Int8Array::from(vec![0]), decimals.clone());
    let path = write_reference_file(&batch([("v", Arc::new(dictionary))]), create_properties());
    assert_eq!(stream_file(&path).unwrap(), [batch([("v", decimals)])]);
}

#[test]
fn file_with_only_plain_types_gets_no_metadata() {
    let copy = copy_renamed(&write_reference_file(&create_numbered_batch(1), create_properties()));
    assert!(open_reference_reader(&copy).metadata().file_metadata().key_value_metadata().is_none());
}

#[test]
fn ordered_categories_keep_their_order_and_stay_out_of_the_statistics() {
    let sizes = DictionaryArray::<Int8Type>::from_iter(["small", "medium", "large"]);
    let field = Field::new("size", sizes.data_type().clone(), true).with_dict_is_ordered(true);
    let original = RecordBatch::try_new(Arc::new(Schema::new(vec![field])), vec![Arc::new(sizes.clone())]).unwrap();
    let path = write_reference_file(&original, create_properties());
    let (table, mut rows) = (open(&path, &env()).unwrap(), read(&path, &env()).unwrap());
    rows.remove(0);
    rows.reverse();
    let copy = write(table.columns(), &rows).unwrap();
    for batch in [read_with_metadata(&copy), stream_rows(table.columns(), &rows).unwrap().remove(0)] {
        let dictionary = batch.column(0).as_dictionary::<Int8Type>();
        assert_eq!((dictionary.values(), &dictionary.keys().values()[..]), (sizes.values(), &[2, 1][..]));
        assert_eq!(batch.schema().field(0).dict_is_ordered(), Some(true));
    }
    let reader = open_reference_reader(&copy);
    assert_eq!(reader.metadata().row_group(0).column(0).statistics().unwrap().max_bytes_opt(), Some(&b"medium"[..]));
}

#[test]
fn geoparquet_and_pandas_entries_follow_their_column() {
    let geometry = json!({ "encoding": "WKB", "geometry_types": ["Point"], "bbox": [0, 0, 1, 1] });
    let geo = json!({ "version": "1.1.0", "primary_column": "shape", "columns": { "shape": geometry } });
    let pandas =
        json!({ "index_columns": [], "columns": [{ "name": "shape", "field_name": "shape", "numpy_type": "object" }] });
    let metadata = [("geo", &*geo.to_string()), ("pandas", &*pandas.to_string())];
    let path = write_leaves("message m { required binary shape; }", &metadata, |group| {
        push_leaf::<ByteArrayType>(group, &["wkb".into()], None);
    });
    let copy = copy_renamed(&path);
    let columns = json!({ "renamed": { "encoding": "WKB", "geometry_types": ["Point"] } });
    let expected = json!({ "version": "1.1.0", "primary_column": "renamed", "columns": columns });
    assert_eq!(get_json_metadata(&copy, "geo"), Some(expected));
    let expected = json!([{ "name": "renamed", "field_name": "renamed", "numpy_type": "object" }]);
    assert_eq!(get_json_metadata(&copy, "pandas").unwrap()["columns"], expected);
    assert_eq!(stream_file(&path).unwrap()[0].schema().field(0).extension_type_name(), Some("geoarrow.wkb"));
}

#[test]
fn spark_schema_covers_every_output_column() {
    let create_schema = |fields: &[(&str, &str)]| {
        let fields = fields
            .iter()
            .map(|(name, data_type)| json!({ "name": name, "type": data_type, "nullable": true, "metadata": {} }));
        json!({ "type": "struct", "fields": fields.collect::<Vec<_>>() })
    };
    let schema = create_schema(&[("id", "interval day to second"), ("name", "string")]).to_string();
    let path = write_reference_file(
        &create_numbered_batch(1),
        create_properties().set_key_value_metadata(to_key_values(&[(SPARK_SCHEMA_KEY, &schema)])),
    );
    let expected = create_schema(&[("renamed", "interval day to second"), ("name", "string"), ("added", "string")]);
    assert_eq!(get_json_metadata(&copy_renamed(&path), SPARK_SCHEMA_KEY), Some(expected));
}

#[test]
fn metadata_that_cannot_be_parsed_is_ignored() {
    let metadata = [("ARROW:schema", "/////wgAAAABAgMEBQYHCA=="), ("geo", "[1"), ("pandas", r#"{"columns":[1,{}"#)];
    let path = write_leaves("message m { required binary v (STRING); }", &metadata, |group| {
        push_leaf::<ByteArrayType>(group, &["a".into()], None);
    });
    assert_eq!(read(&copy_renamed(&path), &env()).unwrap().iter().map(format_row).collect::<Vec<_>>(), ["a|"]);
}

#[test]
fn parquet_annotations_become_arrow_types() {
    let schema = "message m { required fixed_len_byte_array(16) id (UUID); required binary document (JSON);
        required binary color (ENUM); required group terms { required fixed_len_byte_array(12) term (INTERVAL); } }";
    let path = write_leaves(schema, &[], |group| {
        push_leaf::<FixedLenByteArrayType>(group, &[vec![7; 16].into()], None);
        push_leaf::<ByteArrayType>(group, &["{}".into()], None);
        push_leaf::<ByteArrayType>(group, &["red".into()], None);
        push_leaf::<FixedLenByteArrayType>(group, &[[14_u32, 3, 5].map(u32::to_le_bytes).concat().into()], None);
    });
    let batch = stream_file(&path).unwrap().remove(0);
    let extensions: Vec<_> = batch.schema_ref().fields().iter().map(|field| field.extension_type_name()).collect();
    assert_eq!(extensions, [Some("arrow.uuid"), Some("arrow.json"), None, None]);
    assert_eq!(batch.column(2).data_type(), &ArrowType::Utf8);
    let term = batch.column(3).as_struct().column(0).as_primitive::<IntervalMonthDayNanoType>().value(0);
    assert_eq!(term, IntervalMonthDayNano::new(14, 3, 5_000_000));
}

#[test]
fn nested_int96_timestamp_never_overflows_in_arrow() {
    let last_day_of_9999 = Int96::from(vec![0, 0, 5_373_484]);
    let path = write_leaves("message m { required group v { required int96 at; } }", &[], |group| {
        push_leaf::<Int96Type>(group, &[last_day_of_9999], None);
    });
    assert_rejected(stream_file(&path), &["column \"v\" cannot hold", "9999-12-31"]);
}

/// Writes each of `arrays` as a batch of the column `v`, and starts a row group every `group_row_count` rows.
fn write_batches(arrays: &[ArrayRef], group_row_count: usize) -> TempPath {
    let field = Field::new("v", arrays[0].data_type().clone(), true).with_dict_is_ordered(true);
    let (path, schema) = (new_path(), Arc::new(Schema::new(vec![field])));
    let properties = create_properties().set_max_row_group_row_count(Some(group_row_count)).build();
    let mut writer = ArrowWriter::try_new(File::create(&path).unwrap(), schema.clone(), Some(properties)).unwrap();
    for array in arrays {
        writer.write(&RecordBatch::try_new(schema.clone(), vec![array.clone()]).unwrap()).unwrap();
    }
    writer.close().unwrap();
    path
}

fn create_dictionary(prefix: &str) -> ArrayRef {
    let values: Vec<_> = (0..100).map(|index| format!("{prefix}{index}")).collect();
    Arc::new(values.iter().map(String::as_str).collect::<DictionaryArray<Int8Type>>())
}

#[test]
fn dictionary_index_is_widened_unless_all_row_groups_have_one_dictionary() {
    let create_struct = |array| Arc::new(StructArray::try_from(vec![("member", array)]).unwrap()) as ArrayRef;
    let (first, second) = (create_dictionary("a"), create_dictionary("b"));
    for (arrays, expected_index_type) in [
        ([first.clone(), first.clone()], ArrowType::Int8),
        ([first.clone(), second.clone()], ArrowType::Int32),
        ([create_struct(first), create_struct(second)], ArrowType::Int32),
    ] {
        let path = write_batches(&arrays, 100);
        for batch in [read_with_metadata(&copy_renamed(&path)), stream_file(&path).unwrap().remove(0)] {
            let field = match batch.column(0).data_type() {
                ArrowType::Struct(members) => &members[0],
                _ => batch.schema_ref().field(0),
            };
            assert_eq!(field.dict_is_ordered(), Some(expected_index_type == ArrowType::Int8));
            let expected_type = ArrowType::Dictionary(expected_index_type.clone().into(), ArrowType::Utf8.into());
            assert_eq!((field.data_type(), batch.num_rows()), (&expected_type, 200));
        }
    }
}

#[test]
fn large_metadata_fits_a_small_budget_and_keeps_types() {
    let elapsed = Arc::new(DurationSecondArray::from(vec![1]));
    let field = Field::new("elapsed", elapsed.data_type().clone(), true);
    let value = "x".repeat(3_000_000);
    let pandas = json!({ "attributes": { "note": value }, "columns": [] }).to_string();
    for (key, value) in [("note", &value), ("pandas", &pandas)] {
        let metadata = HashMap::from([(key.to_owned(), value.clone())]);
        let schema = Arc::new(Schema::new_with_metadata(vec![field.clone()], metadata));
        let original = RecordBatch::try_new(schema, vec![elapsed.clone()]).unwrap();
        let path =
            write_reference_file(&original, create_properties().set_key_value_metadata(to_key_values(&[(key, value)])));
        let table = open(&path, &RuntimeEnv::with_memory(12 * MIB)).unwrap();
        let batches = stream_rows(table.columns(), &rows(&*table, &create_request(&*table)).unwrap()).unwrap();
        assert_eq!(batches[0].columns(), original.columns());
    }
}

#[test]
fn footer_of_a_wide_file_is_released_before_its_layout_is_reserved() {
    let names: Vec<_> = (0..5000).map(|index| format!("column_{index}")).collect();
    let describe = |name| json!({ "name": name, "field_name": name, "pandas_type": "int64", "numpy_type": "int64" });
    let pandas = json!({ "columns": names.iter().map(describe).collect::<Vec<_>>() }).to_string();
    let values: ArrayRef = Arc::new(Int64Array::from(vec![1]));
    let original = RecordBatch::try_from_iter(names.iter().map(|name| (name, values.clone()))).unwrap();
    let path = write_reference_file(
        &original,
        create_properties().set_key_value_metadata(to_key_values(&[("pandas", &pandas)])),
    );
    assert_eq!(open(&path, &RuntimeEnv::with_memory(16 * MIB)).unwrap().columns().len(), names.len());
}
