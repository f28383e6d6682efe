//! Expressions and keys, through the public interface.
#![cfg(test)]

mod as_of;
mod errors;
mod functions;
mod join_predicates;
mod keys;
mod limits;
mod lists;
mod numbers;
mod operators;
mod planning;
mod sample;
mod typing;
