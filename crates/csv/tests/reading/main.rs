//! Reads delimited text through `TableProvider`, as the engine does.

mod bad_input;
mod chunks;
mod kernels;
mod layout;
mod skipping;
mod streams;
mod support;
