//! The Parquet schema of an output, and the mapping of its columns to leaf columns.

use std::collections::HashMap;
use std::sync::Arc;

use parquet::schema::types::{SchemaDescPtr, SchemaDescriptor, Type};
use spilljoin_common::{Error, KIB, Result, format_for_message};
use spilljoin_types::{Column, check_distinct_names};

use super::shred::ShredNode;
use crate::annotations::{AnnotatedColumn, Annotations, build_key_values};
use crate::native::ParquetColumnType;
use crate::primitive_type::PrimitiveType;
use crate::type_tree::{Content, TypeNode};

/// The memory that one entry of a nested column may take in a page: levels and a number, in buffers that double.
const ENTRY_BYTES: usize = 40;
/// The memory of a dictionary with its hash table and its page, as a multiple of its values in the plain encoding.
const DICTIONARY_COPIES: usize = 12;
/// Memory for one leaf column at the minimum page size, including that for finishing its chunk.
const LEAF_BYTES: usize = 6 * KIB;

pub struct OutputSchema {
    pub descriptor: SchemaDescPtr,
    pub columns: Vec<OutputColumn>,
    pub leaves: Vec<PrimitiveType>,
    /// The key-value metadata of the footer.
    pub key_values: Vec<(String, String)>,
}

pub struct OutputColumn {
    pub name: String,
    pub first_leaf: usize,
    /// The structure of a nested column; `None` for a flat one.
    pub shred_node: Option<ShredNode>,
    /// The type of a nested column.
    pub nested_content: Option<Content>,
    /// The memory that each entry of a nested column is charged.
    pub entry_bytes: usize,
    /// The values with which the dictionary of a flat column starts.
    pub categories: Option<Arc<[u8]>>,
}

/// Returns the type of each of `columns`, nullable and with the column's name, and its annotations.
pub fn resolve_types(columns: &[Column]) -> Result<Vec<(TypeNode, Annotations)>> {
    let resolve_type = |column: &Column| match ParquetColumnType::of_column(column) {
        Some(ParquetColumnType { tree, annotations, .. }) => {
            let tree = TypeNode { name: column.name.clone(), is_nullable: true, content: tree.content.clone() };
            Ok((tree, annotations.clone()))
        }
        None => Ok((
            TypeNode::from_data_type(&column.name, &column.data_type, column.get_declared_type())?,
            Annotations::default(),
        )),
    };
    columns.iter().map(resolve_type).collect()
}

impl OutputSchema {
    pub fn for_file(columns: &[Column]) -> Result<Self> {
        check_distinct_names(columns, "Parquet")?;
        check_case_insensitive_names(columns)?;
        let types = resolve_types(columns)?;
        let annotated: Vec<_> = types.iter().map(|(tree, annotations)| (tree, annotations)).collect();
        Ok(Self { key_values: build_key_values(&annotated), ..Self::new(&annotated)? })
    }

    fn new(columns: &[AnnotatedColumn<'_>]) -> Result<Self> {
        let fields = columns.iter().map(|(tree, _)| tree.to_parquet()).collect::<Result<_, _>>();
        let root = fields.and_then(|fields| Type::group_type_builder("schema").with_fields(fields).build());
        let descriptor = Arc::new(SchemaDescriptor::new(root.map_err(Error::internal)?.into()));
        let scalars = descriptor.columns().iter().map(|leaf| PrimitiveType::from_field(leaf.self_type()));
        let leaves = scalars.collect::<Result<_, _>>().map_err(|error| error.into_error("the output"))?;
        let (mut output_columns, mut first_leaf) = (Vec::new(), 0);
        for (tree, annotations) in columns {
            let shred_node = ShredNode::new(tree, first_leaf);
            let (next_leaf, is_flat) = (shred_node.leaves.end, matches!(tree.content, Content::Leaf(_)));
            output_columns.push(OutputColumn {
                name: tree.name.clone(),
                first_leaf,
                shred_node: (!is_flat).then_some(shred_node),
                nested_content: (!is_flat).then(|| tree.content.clone()),
                entry_bytes: ENTRY_BYTES,
                categories: annotations.categories.clone(),
            });
            first_leaf = next_leaf;
        }
        Ok(Self { descriptor, columns: output_columns, leaves, key_values: Vec::new() })
    }

    /// Returns the memory of the schema and of its copies in the footer.
    pub fn get_memory_bytes(&self) -> usize {
        let paths = self.descriptor.columns().iter().flat_map(|leaf| leaf.path().parts());
        let metadata_bytes: usize = self.key_values.iter().map(|(_, value)| 3 * value.len()).sum();
        metadata_bytes + paths.map(|name| 768 + 8 * name.len()).sum::<usize>()
    }

    /// Returns the memory of a row group's leaves at the minimum page size.
    pub fn get_leaf_bytes(&self) -> usize {
        let categories = self.columns.iter().filter_map(|column| column.categories.as_deref());
        self.leaves.len() * LEAF_BYTES + DICTIONARY_COPIES * categories.map(<[u8]>::len).sum::<usize>()
    }
}

/// Rejects names that differ only in case: Spark cannot read such a file, and DuckDB renames one of the columns.
fn check_case_insensitive_names(columns: &[Column]) -> Result<()> {
    let mut names_by_lowercase = HashMap::new();
    for column in columns {
        if let Some(earlier_name) = names_by_lowercase.insert(column.name.to_lowercase(), &column.name) {
            let (first, second) = (format_for_message(earlier_name), format_for_message(&column.name));
            let cause = format!(
                "the column names \"{first}\" and \"{second}\" differ only in case, and Spark cannot read such a Parquet file"
            );
            return Err(Error::usage(cause)
                .remedy("rename one with AS in --select or, in delimited text, with --columns; or write CSV"));
        }
    }
    Ok(())
}
