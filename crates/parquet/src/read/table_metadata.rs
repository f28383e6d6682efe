//! The footer metadata of a table's files, which all its scans share.

use parking_lot::Mutex;
use spilljoin_common::Reservation;
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::Column;

use super::buffer_sizes::BufferSizes;
use super::file_schema::FileSchema;
use super::footer::RowGroup;
use crate::file::ParquetFile;

pub struct TableMetadata {
    pub columns: Vec<Column>,
    pub schemas: Vec<SchemaState>,
    pub files: Vec<FileMetadata>,
    pub null_words: Vec<Vec<u8>>,
    pub reservation: Reservation,
    pub env: RuntimeEnv,
}

/// The state that files with the same schema share.
pub struct SchemaState {
    pub file_schema: FileSchema,
    /// The index of its mapping in the table's unified schema.
    pub mapping_index: usize,
    /// For each table column, the index of its field.
    pub field_indexes: Vec<Option<usize>>,
    pub has_column_order: Vec<bool>,
    /// For each leaf, its buffer sizes, measured when a scan first requires it.
    pub buffer_sizes: Mutex<Vec<Option<BufferSizes>>>,
    /// Size of the largest row group metadata.
    pub max_metadata_bytes: usize,
}

pub struct FileMetadata {
    pub file: ParquetFile,
    pub schema_index: usize,
    pub row_groups: Vec<RowGroup>,
    pub misorders_decimals: bool,
}

impl FileMetadata {
    pub fn count_rows(&self) -> u64 {
        self.row_groups.last().map_or(0, |row_group| row_group.first_row + row_group.row_count)
    }

    /// Returns the fraction of the file's size that corresponds to the rows before `row`, in bytes.
    pub fn estimate_bytes_before(&self, row: u64) -> u64 {
        (u128::from(self.file.size()) * u128::from(row) / u128::from(self.count_rows().max(1))) as u64
    }
}
