//! Projects the schema of a file onto the schema that a table format declares: matches fields by id or by physical name
//! at every depth, and gives them the table's names, order and types.

use std::collections::HashMap;
use std::sync::Arc;

use parquet::basic::LogicalType;
use spilljoin_common::{Error, MemoryPool, Reservation, Result, format_for_message};
use spilljoin_types::{Column, DataType, DeclaredType, FieldType, MAX_COLUMNS, SchemaField};

use super::file_schema::{FIELD_BYTES, FileSchema, LeafType, Node, Structure, build_variant_type, encode_json_key};
use super::variant;
use crate::annotations::Annotations;
use crate::native::ParquetColumnType;
use crate::primitive_type::{PrimitiveType, ValueType};
use crate::type_tree::{Content, TypeNode};

/// Copies of a field's name that a schema keeps.
const NAME_COPY_COUNT: usize = 4;

/// The columns of a table whose schema does not come from its files.
pub struct TableSchema {
    fields: Vec<SchemaField>,
    column_types: Vec<Arc<ParquetColumnType>>,
    columns: Vec<Column>,
    reservation: Reservation,
}

impl TableSchema {
    /// Returns the schema with a column for each of `fields`.
    pub fn new(fields: Vec<SchemaField>, memory_pool: &MemoryPool) -> Result<Self> {
        if fields.len() > MAX_COLUMNS {
            return Err(Error::data(format!("the table has more than {MAX_COLUMNS} columns")));
        }
        let reservation = memory_pool.reserve(measure_fields(&fields), "the schema of the table")?;
        let (mut column_types, mut columns) = (Vec::new(), Vec::new());
        for SchemaField { name, field_type, .. } in &fields {
            let data_type = match field_type {
                FieldType::Primitive(data_type, _) => data_type.clone(),
                _ => DataType::Nested,
            };
            let tree = build_type(name, field_type)?;
            let column_type =
                Arc::new(ParquetColumnType { tree, data_type: data_type.clone(), annotations: Annotations::default() });
            columns.push(Column { name: name.clone(), data_type, native_type: Some(column_type.clone()) });
            column_types.push(column_type);
        }
        Ok(Self { fields, column_types, columns, reservation })
    }

    /// Returns the columns.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// Returns an upper bound on the memory that [`Self::project_file`] adds to the schema of a file.
    pub(super) fn get_memory_bytes(&self) -> usize {
        self.reservation.bytes()
    }

    /// Makes `file_schema` yield the table's types, and returns the index of its field for each column.
    pub(super) fn project_file(&self, file_schema: &mut FileSchema) -> Result<Vec<Option<usize>>> {
        let field_indexes = match_fields(&self.fields, file_schema.fields.iter().map(|field| &field.node));
        for ((table_field, column_type), index) in self.fields.iter().zip(&self.column_types).zip(&field_indexes) {
            let Some(field) = index.map(|index| &mut file_schema.fields[index]) else { continue };
            let mut projection = Projection { leaves: &mut file_schema.leaves, has_same_leaves: true };
            projection.project_node(&mut field.node, &table_field.field_type, &table_field.name)?;
            field.name.clone_from(&table_field.name);
            field.native = column_type.clone();
            if !projection.has_same_leaves {
                // Chunks are copied to an output of an equal type, and no output has a struct without members.
                let tree = TypeNode { content: Content::Struct(Vec::new(), None), ..column_type.tree.clone() };
                field.native =
                    ParquetColumnType { tree, data_type: DataType::Nested, annotations: Annotations::default() }.into();
            }
        }
        Ok(field_indexes)
    }
}

fn measure_fields(fields: &[SchemaField]) -> usize {
    fields.iter().map(|field| NAME_COPY_COUNT * field.name.len() + measure_type(&field.field_type)).sum()
}

fn measure_type(field_type: &FieldType) -> usize {
    FIELD_BYTES
        + match field_type {
            FieldType::Primitive(..) => 0,
            FieldType::List(element) => measure_type(element),
            FieldType::Map(pair) => pair.iter().map(measure_type).sum(),
            FieldType::Struct(members) => measure_fields(members),
            FieldType::Variant => 2 * FIELD_BYTES,
        }
}

fn build_type(name: &str, field_type: &FieldType) -> Result<TypeNode> {
    let content = match field_type {
        FieldType::Primitive(data_type, declared_type) => {
            return TypeNode::from_data_type(name, data_type, *declared_type);
        }
        FieldType::List(element) => Content::List(build_type("element", element)?.into()),
        FieldType::Map(pair) => {
            let key = TypeNode { is_nullable: false, ..build_type("key", &pair[0])? };
            let content = Content::Struct(vec![key, build_type("value", &pair[1])?], None);
            Content::Map(TypeNode { name: "key_value".to_owned(), is_nullable: false, content }.into())
        }
        FieldType::Struct(members) => {
            let members = members.iter().map(|member| build_type(&member.name, &member.field_type));
            Content::Struct(members.collect::<Result<_>>()?, None)
        }
        FieldType::Variant => build_variant_type(Some(LogicalType::variant(Some(1))))?,
    };
    Ok(TypeNode { name: name.to_owned(), is_nullable: true, content })
}

/// Returns the index among `nodes` of each of `fields`. Ids decide where both have one. Otherwise an equal name takes
/// precedence over one that differs in case. No node matches two fields.
fn match_fields<'a>(fields: &[SchemaField], nodes: impl Iterator<Item = &'a Node>) -> Vec<Option<usize>> {
    let (mut by_id, mut by_name, mut by_lowercase_name) = (HashMap::new(), HashMap::new(), HashMap::new());
    let mut has_id = Vec::new();
    for (index, node) in nodes.enumerate() {
        let info = node.field.get_basic_info();
        has_id.push(info.has_id());
        by_id.extend(info.has_id().then(|| (info.id(), index)));
        by_name.insert(info.name(), index);
        by_lowercase_name.insert(info.name().to_lowercase(), index);
    }
    let mut is_matched = vec![false; has_id.len()];
    let match_field = |field: &SchemaField| {
        let name = field.physical_name.as_deref()?;
        let named_index = by_name.get(name).or_else(|| by_lowercase_name.get(&name.to_lowercase()));
        let index = match field.field_id {
            Some(id) => by_id.get(&id).or(named_index.filter(|index| !has_id[**index])),
            None => named_index,
        };
        index.copied().filter(|index| !std::mem::replace(&mut is_matched[*index], true))
    };
    fields.iter().map(match_field).collect()
}

/// The state of projecting one column.
struct Projection<'a> {
    leaves: &'a mut [LeafType],
    /// Whether the file has exactly the leaves of the table's type, in the same order.
    has_same_leaves: bool,
}

impl Projection<'_> {
    /// Makes `node` yield values of `field_type`. `path` names it in errors.
    fn project_node(&mut self, node: &mut Node, field_type: &FieldType, path: &str) -> Result<()> {
        match (&mut node.structure, field_type) {
            (Structure::Leaf, _) => {
                let primitive = &mut self.leaves[node.leaves.start].primitive;
                let value_type = project_value_type(primitive, field_type);
                primitive.value_type =
                    value_type.ok_or_else(|| create_type_error(path, Some(primitive), field_type))?;
            }
            (Structure::List(_, element), FieldType::List(element_type)) => {
                self.project_node(element, element_type, path)?;
            }
            (Structure::Map(_, pair), FieldType::Map(types)) => {
                pair.iter_mut().zip(&**types).try_for_each(|(node, part)| self.project_node(node, part, path))?;
            }
            // A map with nested keys is read as a list of its entries.
            (Structure::List(_, entry), FieldType::Map(types)) => match &mut entry.structure {
                Structure::Struct(pair) if pair.len() == types.len() => {
                    let mut parts = pair.iter_mut().zip(&**types);
                    parts.try_for_each(|((_, node), part)| self.project_node(node, part, path))?;
                }
                _ => return Err(create_type_error(path, None, field_type)),
            },
            (Structure::Struct(members), FieldType::Struct(fields)) if !node.is_variant => {
                *members = self.project_members(std::mem::take(members), fields, path)?;
            }
            // Spark 4.0 does not annotate a variant.
            (Structure::Struct(members), FieldType::Variant)
                if members.iter().any(|(_, member)| member.name == variant::METADATA) =>
            {
                node.is_variant = true;
            }
            _ => return Err(create_type_error(path, None, field_type)),
        }
        Ok(())
    }

    /// Returns a member for each of `fields`, followed by those of the `stored` members that the table has dropped.
    fn project_members(
        &mut self,
        stored: Vec<(Vec<u8>, Node)>,
        fields: &[SchemaField],
        path: &str,
    ) -> Result<Vec<(Vec<u8>, Node)>> {
        let indexes = match_fields(fields, stored.iter().map(|(_, node)| node));
        self.has_same_leaves &= indexes.iter().copied().eq((0..stored.len()).map(Some));
        let absent_field = stored[0].1.field.clone();
        let mut unmatched: Vec<_> = stored.into_iter().map(|(_, node)| Some(node)).collect();
        let mut members = Vec::with_capacity(fields.len());
        for (field, index) in fields.iter().zip(indexes) {
            let mut node = index.and_then(|index| unmatched[index].take());
            if let Some(node) = &mut node {
                self.project_node(node, &field.field_type, &format!("{path}.{}", field.name))?;
            }
            let node = node.unwrap_or_else(|| Node::new(&absent_field, 0, 0..0, Structure::Leaf));
            members.push((encode_json_key(&field.name), Node { name: field.name.clone(), ..node }));
        }
        members.extend(unmatched.into_iter().flatten().map(|node| (Vec::new(), node)));
        Ok(members)
    }
}

/// Returns how to read the values of `primitive` as `field_type`, if that needs no conversion.
fn project_value_type(primitive: &PrimitiveType, field_type: &FieldType) -> Option<ValueType> {
    let FieldType::Primitive(data_type, declared_type) = field_type else {
        return Some(ValueType::Null).filter(|value_type| *value_type == primitive.value_type);
    };
    match (primitive.value_type, data_type) {
        (ValueType::Null, _) => Some(ValueType::Null),
        (ValueType::Int96 { .. }, &DataType::Timestamp { zoned }) => Some(ValueType::Int96 { zoned }),
        (ValueType::Timestamp { unit, .. }, &DataType::Timestamp { zoned }) => {
            Some(ValueType::Timestamp { unit, zoned })
        }
        (ValueType::Binary, DataType::Text) if primitive.width.is_none() => Some(ValueType::Text),
        (ValueType::Text, DataType::Binary) => Some(ValueType::Binary),
        (ValueType::Float, _) if primitive.get_declared_type() != *declared_type => None,
        (value_type, _) => (primitive.data_type() == *data_type).then_some(value_type),
    }
}

/// Returns the error for the field at `path`, which is stored as `primitive` or else is nested.
fn create_type_error(path: &str, primitive: Option<&PrimitiveType>, field_type: &FieldType) -> Error {
    let stored_name = primitive.map_or("another nested type".to_owned(), |primitive| {
        format_type(&FieldType::Primitive(primitive.data_type(), primitive.get_declared_type()))
    });
    let (path, table_name) = (format_for_message(path), format_type(field_type));
    Error::data(format!(
        "column \"{path}\" is {table_name} in the table and {stored_name} in this file, and spilljoin reads type \
         widening only between integers, and between decimals of one scale"
    ))
    .remedy("rewrite the file with the table's type, as ALTER TABLE … DROP FEATURE typeWidening does")
}

fn format_type(field_type: &FieldType) -> String {
    let name = match field_type {
        FieldType::Primitive(_, Some(DeclaredType::Decimal { precision, scale })) => {
            return format!("decimal({precision},{scale})");
        }
        FieldType::Primitive(_, Some(DeclaredType::Integer { .. })) => "an integer",
        FieldType::Primitive(_, Some(DeclaredType::Float32)) => "a float",
        FieldType::Primitive(DataType::Float, _) => "a double",
        FieldType::Primitive(DataType::Bool, _) => "a boolean",
        FieldType::Primitive(DataType::Date, _) => "a date",
        FieldType::Primitive(DataType::Timestamp { .. }, _) => "a timestamp",
        FieldType::Primitive(DataType::Text, _) => "text",
        FieldType::Primitive(DataType::Binary, _) => "binary",
        FieldType::Primitive(..) => "another type",
        FieldType::List(_) => "a list",
        FieldType::Map(_) => "a map",
        FieldType::Struct(_) => "a struct",
        FieldType::Variant => "a variant",
    };
    name.to_owned()
}
