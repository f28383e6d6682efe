//! Maps an Arrow schema to the schema of a Parquet file of the same table, so that both have the same column types.

use std::sync::Arc;

use arrow_schema::{DataType as ArrowType, Field, IntervalUnit, Schema, TimeUnit};
use parquet::arrow::{ArrowSchemaConverter, encode_arrow_schema};
use parquet::basic::{LogicalType, Type as Physical};
use parquet::schema::types::TypePtr;
use spilljoin_common::{Error, Reservation, Result, format_for_message};

use crate::annotations::arrow::{self, list_leaf_types, map_children, map_leaves};
use crate::annotations::{FileAnnotations, KeyValues, SparkEncoding};
use crate::error::catch_panic;
use crate::native::ParquetColumnType;
use crate::primitive_type::PrimitiveType;
use crate::read::file_schema::{FIELD_BYTES, FileSchema};
use crate::type_tree::build_leaf;

const UUID_BYTES: i32 = 16;
const PURPOSE: &str = "the schema of an Arrow stream";

/// Returns the Parquet form of `schema`, whose memory is added to `reservation`. `annotate` may change the annotations
/// of the columns first.
pub fn convert_schema(
    schema: &Schema,
    reservation: &mut Reservation,
    annotate: impl FnOnce(&mut FileAnnotations) -> Result<()>,
) -> Result<FileSchema> {
    if schema.fields().is_empty() {
        return Err(Error::data("the table has no columns"));
    }
    let fields: Vec<_> = schema.fields().iter().map(|field| normalize_field(field)).collect();
    for (field, original) in fields.iter().zip(schema.fields()) {
        if !is_supported(field) || convert_fields(vec![field.clone()]).is_err() {
            return Err(create_arrow_type_error(original.name(), original.data_type()));
        }
    }
    let root = convert_fields(fields.clone()).map_err(Error::internal)?;
    let mut charge = |bytes| reservation.grow_to(reservation.bytes() + bytes, PURPOSE);
    charge(FIELD_BYTES * fields.iter().map(|field| list_leaf_types(field).len()).sum::<usize>())?;

    let encoded_fields = catch_panic(|| Ok(encode_arrow_schema(&Schema::new(fields.clone())))).unwrap_or_default();
    let mut key_values: KeyValues<'_> =
        schema.metadata().iter().map(|(key, value)| (key.as_bytes(), value.as_bytes())).collect();
    key_values.insert(arrow::KEY.as_bytes(), encoded_fields.as_bytes());
    let mut annotations = FileAnnotations::parse(&key_values, b"", charge)?;
    // Arrow's dates are proleptic, even where the metadata is that of a file in Spark's legacy calendar.
    annotations.spark_encoding = SparkEncoding::default();
    // A hint describes only Arrow's narrow intervals. The wide one is the default.
    let is_interval = |data_type: &ArrowType| matches!(data_type, ArrowType::Interval(_));
    for column in annotations.columns.values_mut() {
        column.arrow.take_if(|hint| list_leaf_types(hint).iter().any(is_interval));
    }
    annotate(&mut annotations)?;

    let mut file_schema = FileSchema::from_root(&root, &annotations)?;
    for (index, field) in fields.iter().enumerate() {
        apply_extension_types(field, index, &mut file_schema)?;
    }
    Ok(file_schema)
}

/// Returns the error for the column `name`, whose `data_type` cannot be read.
pub fn create_arrow_type_error(name: &str, data_type: impl ToString) -> Error {
    let (name, data_type) = (format_for_message(name), format_for_message(data_type.to_string()));
    Error::data(format!("column \"{name}\" has the Arrow type {data_type}, which spilljoin does not read"))
        .remedy("cast the column to another type, or drop it")
}

fn convert_fields(fields: Vec<Field>) -> Result<TypePtr, String> {
    catch_panic(|| {
        Ok(ArrowSchemaConverter::new().with_coerce_types(true).convert(&Schema::new(fields))?.root_schema_ptr())
    })
}

/// Replaces the units and the encodings that Parquet cannot describe, as pyarrow does when it writes a file.
fn normalize_field(field: &Field) -> Field {
    let with_type = |data_type: &ArrowType| field.clone().with_data_type(data_type.clone());
    match field.data_type() {
        ArrowType::Timestamp(TimeUnit::Second, zone) => {
            with_type(&ArrowType::Timestamp(TimeUnit::Millisecond, zone.clone()))
        }
        ArrowType::Time32(_) => with_type(&ArrowType::Time32(TimeUnit::Millisecond)),
        ArrowType::RunEndEncoded(_, values) => normalize_field(&with_type(values.data_type()).with_nullable(true)),
        ArrowType::Dictionary(_, values) => {
            let plain = with_type(values);
            let normalized = normalize_field(&plain);
            if normalized == plain && !values.is_nested() { field.clone() } else { normalized }
        }
        _ => map_children(field, normalize_field),
    }
}

fn is_supported(field: &Field) -> bool {
    let mut are_children_supported = true;
    map_children(field, |child| {
        are_children_supported &= is_supported(child);
        child.clone()
    });
    are_children_supported
        && field.extension_type_name() != Some("arrow.parquet.variant")
        && !matches!(field.data_type(), ArrowType::Interval(IntervalUnit::YearMonth | IntervalUnit::DayTime))
}

/// Gives the UUID and JSON leaves of `field`, the column at `index`, their Parquet annotations.
fn apply_extension_types(field: &Field, index: usize, file_schema: &mut FileSchema) -> Result<()> {
    let mut replacements = Vec::new();
    map_leaves(field, |_, leaf| {
        replacements.push(match (leaf.extension_type_name(), leaf.data_type()) {
            (Some("arrow.uuid"), ArrowType::FixedSizeBinary(UUID_BYTES)) => {
                Some(build_leaf(Physical::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::Uuid), Some(UUID_BYTES)))
            }
            (Some("arrow.json"), data_type) if data_type.is_string() => {
                Some(build_leaf(Physical::BYTE_ARRAY, Some(LogicalType::Json), None))
            }
            _ => None,
        });
        leaf
    });
    let column = &mut file_schema.fields[index];
    let mut tree = column.native.tree.clone();
    let mut leaves = replacements.into_iter().zip(&mut file_schema.leaves[column.node.leaves.clone()]);
    tree.replace_leaves(&mut |leaf| {
        let Some((Some(replacement), leaf_type)) = leaves.next() else { return Ok(leaf.clone()) };
        let replacement = replacement?;
        leaf_type.primitive = PrimitiveType::from_field(&replacement).map_err(|error| error.into_error(PURPOSE))?;
        Ok(replacement)
    })?;
    let data_type = tree.get_primitive_type().map_or(column.native.data_type.clone(), |leaf| leaf.data_type());
    column.native = Arc::new(ParquetColumnType { tree, data_type, annotations: column.native.annotations.clone() });
    Ok(())
}
