//! The parsing options of one delimited table.

use spilljoin_types::BadRows;

use super::file_syntax::FileSyntax;
use super::kernel::Kernel;

/// The syntax of each file of a table, and the options that apply to all of them.
pub(crate) struct DelimitedSyntax {
    pub file_syntaxes: Vec<FileSyntax>,
    /// For each distinct header, the field index of each table column.
    pub field_mappings: Vec<Vec<Option<u32>>>,
    /// The minimum and maximum field count among the files.
    pub field_count_range: (usize, usize),
    pub null_words: Vec<Vec<u8>>,
    /// Whether an unquoted [`spilljoin_types::NULL_MARKER`] is null.
    pub uses_null_marker: bool,
    pub bad_rows: BadRows,
    pub flag_prefix: &'static str,
    /// The origin of the expected field count, as worded in error messages.
    pub field_count_source: &'static str,
    pub kernel: Kernel,
}
