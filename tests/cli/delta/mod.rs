//! Delta Lake tables, which the tests write themselves.
#![cfg(test)]

mod bad_input;
mod model;
mod pruning;
mod reading;
mod resources;
mod writer;
