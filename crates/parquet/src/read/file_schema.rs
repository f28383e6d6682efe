//! A file's schema in the form that the reader needs: its leaf columns, and the tree of each top-level column.

use std::collections::HashSet;
use std::ops::Range;

use parquet::basic::{ConvertedType, LogicalType, Repetition, Type as Physical};
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::schema::types::{Type, TypePtr};
use spilljoin_common::{Error, Result, format_for_message};
use spilljoin_types::{Column, DataType, DeclaredType, MAX_COLUMNS, TimeUnit, Value};

use super::footer::FOOTER;
use super::variant;
use crate::annotations::{FileAnnotations, SparkEncoding};
use crate::error::{FormatError, FormatResult, catch_panic, create_corruption_error, ensure_valid};
use crate::native::ParquetColumnType;
use crate::primitive_type::{PrimitiveType, ValueType};
use crate::type_tree::{Content, TypeNode, build_declared_leaf, build_leaf};

/// Memory for a schema field at each level of its depth, including its types, its column and a reader plan.
pub const FIELD_BYTES: usize = 640;

/// The schema of one or more files.
pub struct FileSchema {
    pub fields: Vec<Field>,
    pub leaves: Vec<LeafType>,
    spark_encoding: SparkEncoding,
}

/// A top-level column of a file.
pub struct Field {
    pub name: String,
    pub native: std::sync::Arc<ParquetColumnType>,
    pub node: Node,
}

#[derive(Clone, Copy)]
pub struct LeafType {
    pub primitive: PrimitiveType,
    pub levels: Levels,
    /// Index of the top-level column that contains it.
    pub field_index: usize,
}

#[derive(Clone, Copy, Default)]
pub struct Levels {
    pub definition: u8,
    pub repetition: u8,
}

/// A node of a column's schema tree.
pub struct Node {
    /// The Parquet field. A repeated field outside a list is both a list and its element.
    pub field: TypePtr,
    /// The name of `field`, unless a table's schema has renamed it.
    pub name: String,
    /// The minimum definition level at which the value is not null.
    pub definition: u8,
    /// Empty for a struct member that only a table's schema has, which is null.
    pub leaves: Range<usize>,
    pub structure: Structure,
    /// Whether it is a struct that stores a variant.
    pub is_variant: bool,
}

pub enum Structure {
    Leaf,
    /// Each field with its name as a JSON key. The fields that a table's schema has dropped are last, with an empty key.
    Struct(Vec<(Vec<u8>, Node)>),
    /// The levels at which the list has elements, and the element.
    List(Levels, Box<Node>),
    /// The levels at which the map has entries, and the key and the value.
    Map(Levels, Box<[Node; 2]>),
}

impl Field {
    pub fn to_column(&self) -> Column {
        Column {
            name: self.name.clone(),
            data_type: self.native.data_type.clone(),
            native_type: Some(self.native.clone()),
        }
    }

    pub fn is_flat(&self) -> bool {
        matches!(self.node.structure, Structure::Leaf)
    }

    pub fn convert_error(&self, error: FormatError) -> Error {
        error.into_error(&format!("column \"{}\"", format_for_message(&self.name)))
    }
}

impl FileSchema {
    /// Decodes `schema`, the prefix of a footer that ends with the schema.
    pub fn new(schema: &[u8], annotations: &FileAnnotations) -> Result<Self> {
        let root = catch_panic(|| ParquetMetaDataReader::decode_schema(schema))
            .map_err(create_schema_error)?
            .root_schema_ptr();
        Self::from_root(&root, annotations)
    }

    /// Returns the schema whose columns are the fields of `root`.
    pub fn from_root(root: &Type, annotations: &FileAnnotations) -> Result<Self> {
        let mut file_schema =
            Self { fields: Vec::new(), leaves: Vec::new(), spark_encoding: annotations.spark_encoding };
        let mut seen_names = HashSet::new();
        let repeated_names: HashSet<_> =
            get_children(root).iter().map(|field| field.name()).filter(|name| !seen_names.insert(*name)).collect();
        for field in get_children(root) {
            let in_column =
                |error: FormatError| error.into_error(&format!("column \"{}\"", format_for_message(field.name())));
            let node = file_schema.build_node(field, Levels::default()).map_err(in_column)?;
            let is_flat = matches!(node.structure, Structure::Leaf);
            let data_type =
                if is_flat { file_schema.leaves[node.leaves.start].primitive.data_type() } else { DataType::Nested };
            let tree = TypeNode { is_nullable: true, ..file_schema.build_type(&node, "", 0)? };
            catch_panic(|| tree.to_parquet()).map_err(create_schema_error)?;
            // Metadata refers to columns by name, so it cannot distinguish two columns with one name.
            let annotations = annotations.columns.get(field.name()).filter(|_| !repeated_names.contains(field.name()));
            let mut annotations = annotations.cloned().unwrap_or_default();
            // An Arrow field describes a variant as it is stored, not as it is read.
            annotations.arrow.take_if(|_| node.has_variant());
            let native = ParquetColumnType { tree, data_type, annotations }.into();
            file_schema.fields.push(Field { name: field.name().to_owned(), native, node });
        }
        match file_schema.leaves.len() {
            0 => Err(Error::data("the file has no columns")),
            1..=MAX_COLUMNS => Ok(file_schema),
            _ => Err(Error::data(format!("the file has more than {MAX_COLUMNS} columns"))),
        }
    }

    fn build_node(&mut self, field: &TypePtr, parent_levels: Levels) -> FormatResult<Node> {
        let first = self.leaves.len();
        match get_repetition(field)? {
            Repetition::REQUIRED => self.build_value_node(field, parent_levels),
            Repetition::OPTIONAL => {
                self.build_value_node(field, Levels { definition: parent_levels.definition + 1, ..parent_levels })
            }
            Repetition::REPEATED => {
                let structure = Structure::List(
                    parent_levels.enter_repeated(),
                    self.build_value_node(field, parent_levels.enter_repeated())?.into(),
                );
                Ok(Node::new(field, parent_levels.definition, first..self.leaves.len(), structure))
            }
        }
    }

    /// Builds the node for one value of `field`, which is present at `levels`.
    fn build_value_node(&mut self, field: &TypePtr, levels: Levels) -> FormatResult<Node> {
        use ConvertedType::{LIST, MAP, MAP_KEY_VALUE};
        let (first, inner) = (self.leaves.len(), levels.enter_repeated());
        let structure = match (field.get_basic_info().converted_type(), get_children(field)) {
            _ if field.is_primitive() => {
                let primitive = self.spark_encoding.apply(PrimitiveType::from_field(field)?);
                self.leaves.push(LeafType { primitive, levels, field_index: self.fields.len() });
                Structure::Leaf
            }
            (_, []) => return Err(FormatError::Unsupported("a struct with no fields")),
            (converted_type @ (LIST | MAP | MAP_KEY_VALUE), [item])
                if get_repetition(item)? == Repetition::REPEATED =>
            {
                // The specification's backward-compatibility rules for two-level lists.
                let is_legacy = item.name() == "array" || item.name() == format!("{}_tuple", field.name());
                match get_children(item) {
                    [key, value]
                        if converted_type != LIST
                            && key.is_primitive()
                            && get_repetition(key)? != Repetition::REPEATED =>
                    {
                        Structure::Map(inner, [self.build_node(key, inner)?, self.build_node(value, inner)?].into())
                    }
                    [element] if !is_legacy && get_repetition(element)? != Repetition::REPEATED => {
                        Structure::List(inner, self.build_node(element, inner)?.into())
                    }
                    _ => Structure::List(inner, self.build_value_node(item, inner)?.into()),
                }
            }
            (_, fields) => {
                let build_member =
                    |field: &TypePtr| Ok((encode_json_key(field.name()), self.build_node(field, levels)?));
                Structure::Struct(fields.iter().map(build_member).collect::<FormatResult<_>>()?)
            }
        };
        let is_variant = matches!(field.get_basic_info().logical_type_ref(), Some(LogicalType::Variant(_)))
            && get_children(field).iter().any(|member| member.name() == variant::METADATA);
        Ok(Node { is_variant, ..Node::new(field, levels.definition, first..self.leaves.len(), structure) })
    }

    /// Returns the logical type of `node`, whose parent is present at the definition level `parent_definition`.
    fn build_type(&self, node: &Node, name: &str, parent_definition: u8) -> Result<TypeNode> {
        let info = node.field.get_basic_info();
        let mut is_nullable = node.definition > parent_definition;
        let build_member = |member: &Node, definition| self.build_type(member, member.field.name(), definition);
        let content = match &node.structure {
            Structure::Leaf => {
                let value_type = self.leaves[node.leaves.start].primitive.value_type;
                is_nullable |= value_type == ValueType::Null;
                // Only metadata makes INT96 zoned. Spark's timestamps are microseconds, for which Parquet has a type.
                let is_spark_timestamp = value_type == ValueType::Int96 { zoned: true };
                let microseconds = DeclaredType::Timestamp(TimeUnit::Microsecond);
                Content::Leaf(if is_spark_timestamp {
                    build_declared_leaf(microseconds, true)?
                } else {
                    node.field.clone()
                })
            }
            Structure::Struct(_) if node.is_variant => build_variant_type(info.logical_type_ref().cloned())?,
            Structure::Struct(members) => {
                let members = members.iter().map(|(_, member)| build_member(member, node.definition));
                let annotation = info.logical_type_ref().filter(|logical| **logical == LogicalType::File);
                Content::Struct(members.collect::<Result<_>>()?, annotation.cloned())
            }
            Structure::Map(inner, pair) => {
                let members = pair.iter().map(|member| build_member(member, inner.definition));
                let content = Content::Struct(members.collect::<Result<_>>()?, None);
                let name = get_children(&node.field)[0].name().to_owned();
                Content::Map(TypeNode { name, is_nullable: false, content }.into())
            }
            Structure::List(inner, element) => {
                let is_legacy = element.field.get_basic_info().repetition() == Repetition::REPEATED;
                let is_pair = matches!(&element.structure, Structure::Struct(members) if members.len() == 2);
                match info.converted_type() {
                    // JSON shows a map with nested keys as a list of its entries.
                    ConvertedType::MAP if is_legacy && is_pair => {
                        Content::Map(build_member(element, inner.definition)?.into())
                    }
                    ConvertedType::LIST if !is_legacy => Content::List(build_member(element, inner.definition)?.into()),
                    _ => Content::List(self.build_type(element, "element", inner.definition)?.into()),
                }
            }
        };
        Ok(TypeNode { name: name.to_owned(), is_nullable, content })
    }
}

impl Node {
    pub fn new(field: &TypePtr, definition: u8, leaves: Range<usize>, structure: Structure) -> Self {
        Self { field: field.clone(), name: field.name().to_owned(), definition, leaves, structure, is_variant: false }
    }

    pub fn has_variant(&self) -> bool {
        match &self.structure {
            Structure::Leaf => false,
            Structure::Struct(members) => self.is_variant || members.iter().any(|(_, member)| member.has_variant()),
            Structure::List(_, element) => element.has_variant(),
            Structure::Map(_, pair) => pair.iter().any(Self::has_variant),
        }
    }
}

impl Levels {
    fn enter_repeated(self) -> Self {
        Self { definition: self.definition + 1, repetition: self.repetition + 1 }
    }
}

/// Returns `name` as a JSON string, followed by a colon.
pub fn encode_json_key(name: &str) -> Vec<u8> {
    let mut key = Vec::new();
    spilljoin_json::push_json(&Value::text(name.as_bytes()), &mut key);
    key.push(b':');
    key
}

/// Returns the type of an unshredded variant with `annotation`.
pub fn build_variant_type(annotation: Option<LogicalType>) -> Result<Content> {
    let bytes = Content::Leaf(build_leaf(Physical::BYTE_ARRAY, None, None)?);
    let build_part = |name: &str| TypeNode { name: name.to_owned(), is_nullable: false, content: bytes.clone() };
    Ok(Content::Struct([variant::METADATA, variant::VALUE].map(build_part).into(), annotation))
}

fn create_schema_error(cause: String) -> Error {
    create_corruption_error(FOOTER, &format_for_message(cause))
}

fn get_children(field: &Type) -> &[TypePtr] {
    if field.is_group() { field.get_fields() } else { &[] }
}

fn get_repetition(field: &Type) -> FormatResult<Repetition> {
    ensure_valid(field.get_basic_info().has_repetition(), "a field does not say whether it repeats")?;
    Ok(field.get_basic_info().repetition())
}
