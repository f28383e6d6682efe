//! The annotations of one column, which the modules for each metadata format read and write.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_schema::Field;

use crate::type_tree::TypeNode;

/// The key-value metadata of a footer.
pub type KeyValues<'a> = BTreeMap<&'a [u8], &'a [u8]>;

/// The key-value metadata that applies to one column.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Annotations {
    /// Its field in `ARROW:schema`, with no name.
    pub arrow: Option<Field>,
    /// The values of a dictionary, in their order and in the plain encoding.
    pub categories: Option<Arc<[u8]>>,
    /// Its entries in the JSON documents of Spark, pandas and GeoParquet, as JSON with no column name.
    pub(super) spark: Option<String>,
    pub(super) pandas: Option<String>,
    pub(super) geo: Option<String>,
}

/// An output column's type and annotations.
pub type AnnotatedColumn<'a> = (&'a TypeNode, &'a Annotations);
