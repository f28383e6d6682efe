//! Schemas, values, row encodings, and the traits between the engine and the file formats.
//!
//! A format decodes its bytes into [`RowBatch`]es ([`TableProvider`]), and writes rows in an [`Encoding`] as its bytes
//! ([`TableSink`]). Formats do not depend on joins.
#![forbid(unsafe_code)]

mod binary_row;
mod chunk_copy;
mod column;
mod column_vector;
mod data_type;
mod encoding;
mod format;
mod input_builder;
mod options;
mod oversized_row;
mod pruning;
mod record;
mod row_batch;
mod row_filter;
mod schema;
mod schema_field;
mod sink;
mod sink_file;
mod split;
mod table;
mod type_union;
mod value;
mod value_text;

pub use binary_row::{BinaryRow, FIXED_CELL_BYTES, push_cell, push_null_cells, push_text_cell, write_fixed_cell};
pub use chunk_copy::{ChunkCopy, CopiedColumn, StoredRowGroup};
pub use column::{Column, check_distinct_names, find_column, find_similar_name, normalize_column_name};
pub use column_vector::{
    ByteSpan, ColumnBatch, ColumnVector, DictionaryId, FixedType, MAX_VECTOR_ROW_BYTES, MAX_VECTOR_ROWS, NULL_INDEX,
    VectorValues,
};
pub use data_type::{DataType, DeclaredType, NativeType, TimeUnit};
pub use encoding::{Dialect, Encoding, NULL_MARKER};
pub use format::{Codec, Extensions, Format, ParquetCompression};
pub use options::{BadRows, Input, KeyName, ReadOptions, RejectedRowHandler, TableSource};
pub use oversized_row::{OversizedRowGate, RowSize};
pub use pruning::{ColumnBounds, PruningPredicate, SectionStatistics};
pub use record::{
    LengthPrefixedIter, Record, begin_length_prefixed, end_length_prefixed, push_length_prefixed, split_length_prefixed,
};
pub use row_batch::{NullValues, PartitionCell, RowBatch, RowId, ScanPosition};
pub use row_filter::RowFilter;
pub use schema::{ColumnMapping, MAX_COLUMNS, SchemaUnifier, UnifiedSchema};
pub use schema_field::{FieldType, SchemaField};
pub use sink::{NO_WAIT, SinkWriter, TableSink, WaitFn};
pub use sink_file::SinkFile;
pub use split::{Split, SplitReader};
pub use table::{
    BatchReader, DataFile, MemoryRequirement, ScanBatch, ScanRequest, SkippedRows, TableProvider, TableScan,
};
pub use type_union::unify_columns;
pub use value::Value;
pub use value_text::{MAX_INTEGER_BYTES, push_integer, write_integer};
