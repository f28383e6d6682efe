//! JSON Lines input and output.
//!
//! An input is read twice: schema inference finds every field and its type when the table is opened, and each scan then
//! parses lines into binary rows.
#![forbid(unsafe_code)]

mod context;
mod encoder;
mod error;
mod file_set;
mod inference;
mod line_parser;
mod lines;
mod numbers;
mod observed_type;
mod open;
mod row_parser;
mod scalar;
mod schema;
mod validator;

pub use encoder::{EncodePosition, JsonRowEncoder, json_len_bound, push_json};
pub use open::{looks_like_json, open_jsonl};

/// Maximum nesting depth of arrays and objects in one field's value.
pub const MAX_DEPTH: usize = 64;
