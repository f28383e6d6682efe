//! Parquet and Arrow, as input and as output.
//!
//! The parquet crate supplies the schema types and their Arrow equivalents. Pages are read and written here, so that
//! each buffer's size is known before it is allocated, and values move between pages and rows without an Arrow array.
#![forbid(unsafe_code)]

mod annotations;
mod arrow_input;
mod arrow_output;
mod calendar;
mod error;
mod field_ids;
mod file;
mod footer_cache;
mod format;
mod hybrid;
mod native;
mod primitive_type;
mod read;
mod stored_chunk;
mod thrift;
mod type_tree;
mod write;

pub use arrow_input::{ArrowInput, create_arrow_type_error};
pub use arrow_output::{ArrowSink, create_arrow_sink};
pub use file::ParquetFile;
pub use read::{TableSchema, open_parquet, open_parquet_with_schema};
pub use write::ParquetFormat;

/// The first and last bytes of a Parquet file.
const MAGIC: &[u8; 4] = b"PAR1";
/// The prefix of `created_by` in the files that this crate writes.
const WRITER_NAME: &str = "spilljoin";
