//! Copying column chunks: when every row of a row group is written once and in order, a sink of the same format takes
//! its encoded columns as they are.

use std::any::Any;

/// The encoded columns of one row group of an input. A sink downcasts it to its own format's type.
pub trait StoredRowGroup: Any + Send + Sync {}

/// A column of an input that is also a column of the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CopiedColumn {
    /// Its index in the input.
    pub input_index: usize,
    /// Its index in the output.
    pub output_index: usize,
}

/// The columns that a sink takes from a stored row group, and not from the rows that it receives.
#[derive(Clone, Copy)]
pub struct ChunkCopy<'a> {
    /// The row group.
    pub source: &'a dyn StoredRowGroup,
    /// Columns that [`TableSink::can_copy`](crate::TableSink::can_copy) has accepted.
    pub columns: &'a [CopiedColumn],
}
