//! Converts the log's schema to the fields that the Parquet reader looks for.

use delta_kernel::schema::{DataType as DeltaType, PrimitiveType, StructField, StructType};
use delta_kernel::table_features::ColumnMappingMode;
use spilljoin_common::{Error, Result, format_for_message};
use spilljoin_types::{DataType, DeclaredType, FieldType, SchemaField, TimeUnit};

use crate::error::create_unsupported_error;

/// The maximum nesting of a type. It keeps Parquet's levels within a byte, and recursion within the stack.
const MAX_DEPTH: usize = 64;

/// Returns the fields of `schema`, which is nested in `depth` other types.
pub(crate) fn convert_fields(schema: &StructType, mode: ColumnMappingMode, depth: usize) -> Result<Vec<SchemaField>> {
    let convert_field = |field: &StructField| {
        let field_id = field.column_mapping_id().filter(|_| mode == ColumnMappingMode::Id);
        let is_void = field.data_type().as_primitive_opt() == Some(&PrimitiveType::Void);
        Ok(SchemaField {
            name: field.name().clone(),
            physical_name: (!is_void).then(|| field.physical_name(mode).to_owned()),
            field_id: field_id.and_then(|id| id.try_into().ok()),
            field_type: convert_type(field.data_type(), field.name(), mode, depth)?,
        })
    };
    schema.fields().map(convert_field).collect()
}

fn convert_type(delta_type: &DeltaType, name: &str, mode: ColumnMappingMode, depth: usize) -> Result<FieldType> {
    if depth > MAX_DEPTH {
        return Err(create_unsupported_error(format!("types nested over {MAX_DEPTH} deep")));
    }
    let convert_inner = |inner: &DeltaType| convert_type(inner, name, mode, depth + 1);
    Ok(match delta_type {
        DeltaType::Primitive(primitive) => {
            convert_primitive(primitive).ok_or_else(|| create_type_error(delta_type, name))?
        }
        DeltaType::Array(array) => FieldType::List(convert_inner(&array.element_type)?.into()),
        DeltaType::Map(map) => FieldType::Map([convert_inner(&map.key_type)?, convert_inner(&map.value_type)?].into()),
        DeltaType::Struct(members) if members.num_fields() > 0 => {
            FieldType::Struct(convert_fields(members, mode, depth + 1)?)
        }
        DeltaType::Variant(_) => FieldType::Variant,
        _ => return Err(create_type_error(delta_type, name)),
    })
}

fn convert_primitive(primitive: &PrimitiveType) -> Option<FieldType> {
    let integer = |bits| (DataType::Int, Some(DeclaredType::Integer { bits, signed: true }));
    let timestamp = |zoned| (DataType::Timestamp { zoned }, Some(DeclaredType::Timestamp(TimeUnit::Microsecond)));
    let (data_type, declared_type) = match primitive {
        PrimitiveType::String => (DataType::Text, None),
        PrimitiveType::Long => integer(64),
        PrimitiveType::Integer => integer(32),
        PrimitiveType::Short => integer(16),
        PrimitiveType::Byte => integer(8),
        PrimitiveType::Float => (DataType::Float, Some(DeclaredType::Float32)),
        PrimitiveType::Double => (DataType::Float, Some(DeclaredType::Float64)),
        PrimitiveType::Boolean => (DataType::Bool, None),
        PrimitiveType::Binary => (DataType::Binary, None),
        PrimitiveType::Date => (DataType::Date, None),
        PrimitiveType::Timestamp => timestamp(true),
        PrimitiveType::TimestampNtz => timestamp(false),
        PrimitiveType::Void => (DataType::Null, None),
        PrimitiveType::Decimal(decimal) => {
            let (precision, scale) = (decimal.precision(), decimal.scale());
            (DataType::Decimal { scale }, Some(DeclaredType::Decimal { precision, scale }))
        }
        _ => return None,
    };
    Some(FieldType::Primitive(data_type, declared_type))
}

fn create_type_error(delta_type: &DeltaType, name: &str) -> Error {
    create_unsupported_error(format!("the type {delta_type} in column \"{}\"", format_for_message(name)))
}
