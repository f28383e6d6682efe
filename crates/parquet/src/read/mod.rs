//! The Parquet reader.
//!
//! A reader takes a row group (`scan`), holds one page of each required leaf column (`leaf_reader`), and decodes batches
//! of it to vectors (`page_decoder`). It returns those, or converts them to cells (`cells`) and copies the cells into
//! rows (`transpose`). `reader_plan` sizes the buffers beforehand. Under a filter, it decodes that filter's columns
//! first (`filter_columns`), and the others only for the selected rows. It skips the rows that statistics,
//! Bloom filters and page indexes exclude (`pruning`).

pub mod assembly;
pub mod batch_memory;
mod bloom_filter;
mod buffer_sizes;
pub mod categories;
mod cells;
mod chunk_inspection;
mod column_readers;
mod copied_pages;
mod encodings;
pub mod file_schema;
mod filter_columns;
mod footer;
mod index_field_ids;
mod index_location;
mod leaf_reader;
mod morsel_decoder;
mod null_type;
mod open;
mod page_decoder;
mod page_index;
mod page_loader;
mod pages;
mod pruning;
mod read_plan;
mod reader_plan;
mod row_selection;
mod row_skipping;
mod scan;
mod spilled_column;
mod statistics;
mod table;
mod table_metadata;
mod table_schema;
mod time_zone;
mod transpose;
mod value_array;
mod variant;

pub use open::{open_parquet, open_parquet_with_schema};
pub use table_schema::TableSchema;
