//! The Arrow reader: a stream of record batches as a table that can be scanned once.
//!
//! Columns get the types that they would have in a Parquet file (`schema`). One thread pulls the batches (`queue`).
//! Readers take row ranges of them (`scan`), and convert those a column at a time (`arrays`, `leaves`, `nested`) into
//! binary rows (`rows`).

mod arrays;
mod categories;
mod input;
mod leaves;
mod nested;
mod queue;
mod rows;
mod scan;
mod schema;
mod table;
mod vectors;

pub use input::ArrowInput;
pub use schema::create_arrow_type_error;
