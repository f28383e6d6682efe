//! The schema that a table format declares for its data files, independent of the format of those files.

use crate::{DataType, DeclaredType};

/// A column of a table, or a member of a struct.
#[derive(Clone, Debug)]
pub struct SchemaField {
    /// The logical name.
    pub name: String,
    /// The name in data files. `None` if the files do not supply the field, as for a partition column.
    pub physical_name: Option<String>,
    /// If present, it identifies the field among those of a file that have ids, whatever their names.
    pub field_id: Option<i32>,
    /// The type. Only the keys of a map cannot be null.
    pub field_type: FieldType,
}

/// The type of a [`SchemaField`].
#[derive(Clone, Debug)]
pub enum FieldType {
    /// A type that is not nested, with its width, precision or unit.
    Primitive(DataType, Option<DeclaredType>),
    /// A list, with the type of its elements.
    List(Box<FieldType>),
    /// A map, with the types of its keys and of its values.
    Map(Box<[FieldType; 2]>),
    /// A struct of at least one member.
    Struct(Vec<SchemaField>),
    /// Semi-structured values in Parquet's variant encoding.
    Variant,
}
