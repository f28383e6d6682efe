//! Parquet and Arrow, with the parquet crate's own reader and writer as the reference.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod arrow_input;
mod arrow_output;
mod column_batches;
mod copied_chunks;
mod corruption;
mod legacy;
mod memory;
mod metadata;
mod multiple_files;
mod ordered_writing;
mod page_indexes;
mod random_arrays;
mod reading;
mod support;
mod types;
mod variant;
mod vectors;
mod writing;
