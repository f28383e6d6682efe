//! The statistics of a data file, from its entry in the log.

use spilljoin_delta::FileEntry;
use spilljoin_types::{ColumnBounds, SectionStatistics, Value};

pub(super) struct FileStatistics<'a> {
    partition_columns: &'a [usize],
    partition_values: &'a [Value<'a>],
    /// For each partition column, its value twice.
    partition_bounds: Vec<Option<ColumnBounds<'a>>>,
    /// Sorted by column index.
    stored_bounds: &'a [(usize, ColumnBounds<'a>)],
}

impl<'a> FileStatistics<'a> {
    /// `partition_columns` has the column index of each of the partition values of `entry`.
    pub fn new(entry: &'a FileEntry<'a>, partition_columns: &'a [usize]) -> Self {
        let to_bounds = |value: &Value<'a>| match value {
            Value::Null => None,
            Value::Float(number) if number.is_nan() => None,
            Value::Float32(number) if number.is_nan() => None,
            _ => Some((value.clone(), value.clone())),
        };
        Self {
            partition_columns,
            partition_values: &entry.partition_values,
            partition_bounds: entry.partition_values.iter().map(to_bounds).collect(),
            stored_bounds: &entry.bounds,
        }
    }

    fn find_partition(&self, column: usize) -> Option<usize> {
        self.partition_columns.iter().position(|index| *index == column)
    }
}

impl SectionStatistics for FileStatistics<'_> {
    fn get_bounds(&self, column: usize) -> Option<&ColumnBounds<'_>> {
        if let Some(partition_index) = self.find_partition(column) {
            return self.partition_bounds[partition_index].as_ref();
        }
        let index = self.stored_bounds.binary_search_by_key(&column, |(index, _)| *index).ok()?;
        Some(&self.stored_bounds[index].1)
    }

    fn get_constant(&self, column: usize) -> Option<Value<'_>> {
        Some(self.partition_values[self.find_partition(column)?].clone())
    }

    fn is_all_null(&self, column: usize) -> bool {
        self.find_partition(column).is_some_and(|index| self.partition_values[index].is_null())
    }
}
