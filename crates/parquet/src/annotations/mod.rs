//! The parts of a column's type that Parquet's schema cannot express, which writers keep in key-value metadata.
//!
//! Each metadata entry describes a whole file. It is split into columns on reading and assembled again on writing, so
//! that a column's part follows it through renaming, projection and joins.

pub mod arrow;
mod column;
pub mod crs;
mod json;
mod spark;

use std::collections::BTreeMap;

use arrow_schema::{Field, Metadata, Schema};
use spilljoin_common::Result;

pub use column::{AnnotatedColumn, Annotations, KeyValues};
pub use spark::SparkEncoding;

/// The memory for parsing JSON that describes columns, as a multiple of its length.
const JSON_EXPANSION: usize = 6;

/// A file's column annotations, and its encoding of dates and timestamps.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct FileAnnotations {
    pub columns: BTreeMap<String, Annotations>,
    pub spark_encoding: SparkEncoding,
}

impl FileAnnotations {
    /// Parses `key_values`, calling `charge` with the bytes of each step before it allocates them. An entry that cannot be
    /// parsed is ignored, since the values can be read without it.
    pub fn parse(
        key_values: &KeyValues<'_>,
        created_by: &[u8],
        mut charge: impl FnMut(usize) -> Result<()>,
    ) -> Result<Self> {
        let get_value = |key: &str| key_values.get(key.as_bytes()).copied().unwrap_or_default();
        let pandas_bytes = json::measure_pandas_columns(get_value(json::PANDAS_KEY)).unwrap_or(0);
        charge(JSON_EXPANSION * (pandas_bytes + get_value(spark::SCHEMA_KEY).len() + get_value(json::GEO_KEY).len()))?;
        let mut columns = BTreeMap::<String, Annotations>::new();
        for field in arrow::decode_fields(get_value(arrow::KEY), charge)?.unwrap_or_default() {
            let annotations = columns.entry(field.name().clone()).or_default();
            annotations.arrow = Some(field.with_name("").with_nullable(true));
        }
        for (name, entry) in spark::split_schema(get_value(spark::SCHEMA_KEY)).unwrap_or_default() {
            columns.entry(name).or_default().spark = Some(entry);
        }
        for (name, entry) in json::split_pandas(get_value(json::PANDAS_KEY)).unwrap_or_default() {
            columns.entry(name).or_default().pandas = Some(entry);
        }
        for (name, entry) in json::split_geo(get_value(json::GEO_KEY)).unwrap_or_default() {
            columns.entry(name).or_default().geo = Some(entry);
        }
        Ok(Self { columns, spark_encoding: SparkEncoding::detect(key_values, created_by) })
    }

    /// Returns the memory of these annotations, excluding categories.
    pub fn get_memory_bytes(&self) -> usize {
        let get_column_bytes = |(name, Annotations { arrow, spark, pandas, geo, .. }): (&String, &Annotations)| {
            let json_bytes: usize = [spark, pandas, geo].into_iter().flatten().map(String::capacity).sum();
            2 * size_of::<Annotations>() + name.len() + json_bytes + arrow.as_ref().map_or(0, Field::size)
        };
        self.columns.iter().map(get_column_bytes).sum()
    }
}

impl Annotations {
    /// Returns the annotations valid for both columns. Different duration units or reference systems are an error.
    pub fn unify(&self, other: &Self, column_name: &str) -> Result<Self> {
        let keep_equal = |left: &Option<String>, right: &Option<String>| left.clone().filter(|_| left == right);
        let categories = self.categories.clone().filter(|_| self.categories == other.categories);
        let geo = match (&self.geo, &other.geo) {
            (Some(left), Some(right)) => json::unify_geo(left, right, column_name)?,
            _ => None,
        };
        let arrow = match (&self.arrow, &other.arrow) {
            (Some(left), Some(right)) => arrow::unify_fields(left, right, categories.is_some(), column_name)?,
            _ => None,
        };
        Ok(Self {
            categories: categories.filter(|_| arrow.is_some()),
            arrow,
            spark: keep_equal(&self.spark, &other.spark),
            pandas: keep_equal(&self.pandas, &other.pandas),
            geo,
        })
    }

    /// Returns the `ARROW:extension:metadata` of a column that GeoParquet describes as well-known binary.
    pub fn get_geoarrow_metadata(&self) -> Option<String> {
        json::convert_geo_to_geoarrow(self.geo.as_deref()?)
    }
}

/// Returns the entries that belong in an Arrow schema of `columns`.
pub fn build_schema_metadata(columns: &[AnnotatedColumn<'_>]) -> Metadata {
    let entries = [(json::PANDAS_KEY, json::join_pandas(columns)), (json::GEO_KEY, json::join_geo(columns))];
    entries.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

/// Returns the key-value metadata of a Parquet file of `columns`. Readers trust `ARROW:schema` and Spark's schema for
/// every column, so each is written only if it adds to the type of some column.
pub fn build_key_values(columns: &[AnnotatedColumn<'_>]) -> Vec<(String, String)> {
    let metadata = build_schema_metadata(columns);
    let mut key_values: Vec<_> = metadata.iter().map(|(key, value)| (key.clone(), value.clone())).collect();
    if let Some(fields) = arrow::list_file_fields(columns) {
        let leaves: Vec<_> = columns.iter().flat_map(|(tree, _)| tree.list_leaves()).collect();
        let encoded = arrow::encode_schema(&Schema::new_with_metadata(fields, metadata), &leaves);
        key_values.extend(encoded.map(|encoded| (arrow::KEY.to_owned(), encoded)));
    }
    key_values.extend(spark::join_schema(columns).map(|schema| (spark::SCHEMA_KEY.to_owned(), schema)));
    key_values
}
