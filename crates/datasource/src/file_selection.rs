//! The choice of the files of a table that are opened.

use spilljoin_types::{Column, PruningPredicate, SectionStatistics};

/// Selects files by their partition values and statistics.
#[derive(Clone, Copy)]
pub struct FileSelection<'a> {
    /// The columns that `predicate` refers to by index. Unless this is a sample, they are those of an
    /// earlier selection from the same table.
    pub columns: &'a [Column],
    /// Rejects the files that are not needed.
    pub predicate: &'a dyn PruningPredicate,
    /// Whether the files are needed only for their schema.
    pub is_sample: bool,
    /// The number of files after which the rest are left out.
    pub max_file_count: usize,
}

impl FileSelection<'_> {
    /// Selects every file.
    pub const ALL: Self = Self {
        columns: &[],
        predicate: &|_: &dyn SectionStatistics| true,
        is_sample: false,
        max_file_count: usize::MAX,
    };
}
