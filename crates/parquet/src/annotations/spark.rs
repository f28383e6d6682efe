//! Spark's metadata: its schema, and the keys that identify the encoding of its dates and timestamps.

use serde_json::{Value, json};

use super::column::{AnnotatedColumn, KeyValues};
use super::json::{Entries, name_entry, split_array};
use crate::calendar::Calendar;
use crate::primitive_type::{PrimitiveType, ValueType};
use crate::type_tree::{Content, TypeNode};

pub const SCHEMA_KEY: &str = "org.apache.spark.sql.parquet.row.metadata";
const VERSION_KEY: &str = "org.apache.spark.version";
const TIME_ZONE_KEY: &str = "org.apache.spark.timeZone";
const LEGACY_DATETIME_KEY: &str = "org.apache.spark.legacyDateTime";
const LEGACY_INT96_KEY: &str = "org.apache.spark.legacyINT96";
/// The first versions, as major and minor, that use the proleptic calendar by default.
const PROLEPTIC_DATETIME_VERSION: (u32, u32) = (3, 0);
const PROLEPTIC_INT96_VERSION: (u32, u32) = (3, 1);
const UTC_NAMES: [&[u8]; 6] = [b"UTC", b"Etc/UTC", b"GMT", b"Etc/GMT", b"Z", b"+00:00"];
const NANOS_PER_MICROSECOND: i64 = 1000;

/// How the dates and timestamps of a file are stored. The default describes a file that Spark did not write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SparkEncoding {
    is_int96_zoned: bool,
    datetime_calendar: Calendar,
    int96_calendar: Calendar,
}

impl SparkEncoding {
    pub fn detect(key_values: &KeyValues<'_>, created_by: &[u8]) -> Self {
        let get_value = |key: &str| key_values.get(key.as_bytes()).copied();
        let version = get_value(VERSION_KEY).and_then(|version| {
            let mut numbers = str::from_utf8(version).ok()?.split('.').map(|number| number.parse::<u32>().ok());
            Some((numbers.next()??, numbers.next()??))
        });
        let is_utc = get_value(TIME_ZONE_KEY).is_some_and(|zone| UTC_NAMES.contains(&zone));
        let hybrid = if is_utc { Calendar::HybridUtc } else { Calendar::HybridLocal };
        let get_calendar = |legacy_key: &str, first_proleptic_version| {
            let is_old = version.is_some_and(|version| version < first_proleptic_version);
            if is_old || get_value(legacy_key).is_some() { hybrid } else { Calendar::Proleptic }
        };
        // An output of spilljoin may have Spark's schema, but its INT96 columns come from other writers.
        let has_own_schema = get_value(SCHEMA_KEY).is_some() && !created_by.starts_with(crate::WRITER_NAME.as_bytes());
        Self {
            is_int96_zoned: version.is_some() || has_own_schema,
            datetime_calendar: get_calendar(LEGACY_DATETIME_KEY, PROLEPTIC_DATETIME_VERSION),
            int96_calendar: get_calendar(LEGACY_INT96_KEY, PROLEPTIC_INT96_VERSION),
        }
    }

    /// Returns `primitive` as it is read from a file with this encoding.
    pub fn apply(self, primitive: PrimitiveType) -> PrimitiveType {
        match primitive.value_type {
            ValueType::Int96 { .. } => PrimitiveType {
                value_type: ValueType::Int96 { zoned: self.is_int96_zoned },
                calendar: self.int96_calendar,
                ..primitive
            },
            ValueType::Date | ValueType::Timestamp { zoned: true, .. } => {
                PrimitiveType { calendar: self.datetime_calendar, ..primitive }
            }
            _ => primitive,
        }
    }
}

pub fn split_schema(document: &[u8]) -> Option<Entries> {
    split_array(document, ("fields", "name"), |field| {
        field.insert("nullable".to_owned(), true.into());
    })
}

/// Returns Spark's schema of `columns`; `None` if Spark would infer the same one, or has no type for some column.
pub fn join_schema(columns: &[AnnotatedColumn<'_>]) -> Option<String> {
    let (mut fields, mut is_informative) = (Vec::new(), false);
    for (tree, annotations) in columns {
        let inferred = infer_field(tree).map(|field| field.to_string());
        let annotated = annotations.spark.as_deref().and_then(|entry| name_entry(entry, &["name"], &tree.name));
        let parse_field = |field: &Option<String>| serde_json::from_str::<Value>(field.as_deref()?).ok();
        is_informative |= annotated.is_some() && parse_field(&annotated) != parse_field(&inferred);
        fields.push(annotated.or(inferred)?);
    }
    is_informative.then(|| format!(r#"{{"type":"struct","fields":[{}]}}"#, fields.join(",")))
}

fn infer_field(node: &TypeNode) -> Option<Value> {
    Some(json!({ "name": node.name, "type": infer_type(node)?, "nullable": node.is_nullable, "metadata": {} }))
}

/// Returns the type that Spark gives a Parquet column in a file without its schema.
fn infer_type(node: &TypeNode) -> Option<Value> {
    Some(match &node.content {
        Content::Leaf(_) => infer_leaf_type(&node.get_primitive_type()?)?.into(),
        Content::List(element) => {
            json!({ "type": "array", "elementType": infer_type(element)?, "containsNull": element.is_nullable })
        }
        Content::Map(entry) => {
            let Content::Struct(members, _) = &entry.content else { return None };
            let [key, value] = members.as_array()?;
            let (key_type, value_type) = (infer_type(key)?, infer_type(value)?);
            json!({ "type": "map", "keyType": key_type, "valueType": value_type, "valueContainsNull": value.is_nullable })
        }
        Content::Struct(_, Some(parquet::basic::LogicalType::Variant(_))) => "variant".into(),
        Content::Struct(members, _) => {
            json!({ "type": "struct", "fields": members.iter().map(infer_field).collect::<Option<Vec<_>>>()? })
        }
    })
}

fn infer_leaf_type(primitive: &PrimitiveType) -> Option<String> {
    let max_value = primitive.range.1;
    let name = match primitive.value_type {
        ValueType::Bool => "boolean",
        ValueType::Null => "integer",
        ValueType::Int | ValueType::Unsigned if max_value <= i8::MAX.into() => "byte",
        ValueType::Int | ValueType::Unsigned if max_value <= i16::MAX.into() => "short",
        ValueType::Int | ValueType::Unsigned if max_value <= i32::MAX.into() => "integer",
        ValueType::Int | ValueType::Unsigned if max_value <= i64::MAX.into() => "long",
        ValueType::Unsigned => "decimal(20,0)",
        ValueType::Decimal { scale } => return Some(format!("decimal({},{scale})", max_value.ilog10() + 1)),
        ValueType::Float if primitive.width == Some(size_of::<f32>()) => "float",
        ValueType::Float if primitive.width == Some(size_of::<f64>()) => "double",
        ValueType::Date => "date",
        ValueType::Timestamp { unit: NANOS_PER_MICROSECOND.., zoned: false } => "timestamp_ntz",
        ValueType::Timestamp { unit: NANOS_PER_MICROSECOND.., zoned: true } | ValueType::Int96 { .. } => "timestamp",
        ValueType::Text => "string",
        ValueType::Binary => "binary",
        _ => return None,
    };
    Some(name.to_owned())
}
