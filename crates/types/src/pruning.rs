//! The interface by which a scan skips sections of a table: a format supplies statistics, and a predicate tests them.

use crate::Value;

/// The minimum and maximum of a column in a section of a table. Nulls may occur as well.
pub type ColumnBounds<'a> = (Value<'a>, Value<'a>);

/// What is known about a section of a table, such as a file, a row group or a page. Any `column` index is valid.
pub trait SectionStatistics {
    /// Returns the bounds of `column`, if they are known.
    fn get_bounds(&self, column: usize) -> Option<&ColumnBounds<'_>>;

    /// Returns the value, which may be null, of a `column` that is known to have it in every row: a partition column.
    fn get_constant(&self, _column: usize) -> Option<Value<'_>> {
        None
    }

    /// Returns true only if `column` is null in every row.
    fn is_all_null(&self, _column: usize) -> bool {
        false
    }

    /// Returns false only if `column` equals none of `values` in any row. It may read a stored Bloom filter.
    fn may_contain_any(&self, _column: usize, _values: &[Value<'_>]) -> bool {
        true
    }
}

/// The bounds of each column.
impl SectionStatistics for Vec<Option<ColumnBounds<'_>>> {
    fn get_bounds(&self, column: usize) -> Option<&ColumnBounds<'_>> {
        self.get(column)?.as_ref()
    }
}

/// Decides which sections of a table a scan may skip.
pub trait PruningPredicate: Send + Sync {
    /// Returns false only if the scan needs no row of a section with these `statistics`.
    fn may_match(&self, statistics: &dyn SectionStatistics) -> bool;

    /// Returns the columns whose page indexes and Bloom filters a scan may read, sorted and distinct.
    fn index_columns(&self) -> &[usize] {
        &[]
    }
}

impl<F: Fn(&dyn SectionStatistics) -> bool + Send + Sync> PruningPredicate for F {
    fn may_match(&self, statistics: &dyn SectionStatistics) -> bool {
        self(statistics)
    }
}
