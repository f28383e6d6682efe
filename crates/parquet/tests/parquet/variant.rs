//! Variants, shredded or not.

use arrow_array::cast::AsArray;
use parquet::basic::{LogicalType, Repetition};
use parquet::data_type::{ByteArray, ByteArrayType, Int32Type};
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::Type;
use spilljoin_types::ReadOptions;
use tempfile::TempPath;

use crate::support::*;

/// A dictionary of the field names "b" and "a".
const METADATA: &[u8] = b"\x01\x02\x00\x01\x02ba";

/// Writes one row of a variant column `v` that has `metadata` and then `members`, whose leaves `fill` adds.
fn write_variant(members: &str, fill: impl FnOnce(&mut RowGroupWriter<'_>)) -> TempPath {
    let members = parse_message_type(&format!("message m {{ required binary metadata; {members} }}")).unwrap();
    let variant = Type::group_type_builder("v").with_logical_type(Some(LogicalType::variant(None)));
    let variant = variant.with_repetition(Repetition::REQUIRED).with_fields(members.get_fields().to_vec());
    let schema = Type::group_type_builder("m").with_fields(vec![variant.build().unwrap().into()]).build().unwrap();
    write_row_group(schema, &[], |group| {
        push_leaf::<ByteArrayType>(group, &[METADATA.into()], None);
        fill(group);
    })
}

fn write_unshredded(value: &[u8]) -> TempPath {
    write_variant("required binary value;", |group| push_leaf::<ByteArrayType>(group, &[ByteArray::from(value)], None))
}

/// Writes {"a":[1,"x"],"b":true}, with "a" shredded as a list of integers and "b" left in the residual value.
fn write_shredded() -> TempPath {
    let members = "optional binary value; optional group typed_value { required group a { optional binary value;
        optional group typed_value (LIST) { repeated group list { required group element {
        optional binary value; optional int32 typed_value; } } } } }";
    write_variant(members, |group| {
        push_leaf::<ByteArrayType>(group, &[b"\x02\x01\x00\x00\x01\x04"[..].into()], Some([&[0], &[1]]));
        push_leaf::<ByteArrayType>(group, &[], Some([&[0], &[1]]));
        push_leaf::<ByteArrayType>(group, &[b"\x05x"[..].into()], Some([&[0, 1], &[3, 4]]));
        push_leaf::<Int32Type>(group, &[1], Some([&[0, 1], &[4, 3]]));
    })
}

#[test]
fn files_with_different_shreddings_form_one_variant_column() {
    let (shredded, decimal) = (write_shredded(), write_unshredded(b"\x20\x02\x6a\xff\xff\xff"));
    let table = open_with(&[&shredded, &decimal], &ReadOptions::default(), &env()).unwrap();
    let rows = rows(&*table, &create_request(&*table)).unwrap();
    assert_eq!(rows.iter().map(format_row).collect::<Vec<_>>(), [r#"{"a":[1,"x"],"b":true}"#, "-1.50"]);
    assert_eq!(read(&write(table.columns(), &rows).unwrap(), &env()).unwrap(), rows);
    let batch = stream_rows(table.columns(), &rows).unwrap().remove(0);
    assert_eq!(batch.schema().field(0).extension_type_name(), Some("arrow.parquet.variant"));
    let expected = b"\x02\x02\x01\x00\x00\x0c\x0d\x03\x02\x00\x05\x07\x14\x01\x00\x00\x00\x05x\x04";
    assert_eq!(batch.column(0).as_struct().column(1).as_binary::<i32>().value(0), expected);
}

#[test]
fn malformed_variant_is_rejected() {
    let (truncated_integer, unknown_field_id) = (b"\x14\x01", b"\x02\x01\x09\x00\x01\x00");
    for value in [&truncated_integer[..], unknown_field_id, b""] {
        assert_rejected(read(&write_unshredded(value), &env()), &["row 1", "column \"v\"", "variant is malformed"]);
    }
}
