//! SQL expressions over rows, and the byte encoding of keys. This crate does not depend on file formats or joins.
//!
//! `parser` builds a syntax tree. `binder` resolves its names in a [`Scope`], and `operators`, `functions` and
//! `type_check` type it as an [`Expr`], in which every cast is an explicit node. `eval` evaluates it on a row.
#![forbid(unsafe_code)]

mod as_of;
mod binder;
mod bound;
mod cast;
mod coercion;
mod compare;
mod decimal;
mod display;
mod error;
mod eval;
mod expr;
mod fast_path;
mod float;
mod functions;
mod inequality;
mod inet;
mod integer_range;
mod item_list;
mod join_predicate;
mod key;
mod like;
mod match_rules;
mod memory;
mod numeral;
mod operators;
mod parser;
mod prune;
mod regex;
mod scope;
mod strings;
mod temporal;
mod type_check;
mod type_family;
mod value;

pub use as_of::AsOf;
pub use bound::{Bound, NULL_BOUND, push_sortable};
pub use eval::{EvalError, Row};
pub use expr::Expr;
pub use integer_range::IntegerRange;
pub use item_list::{SelectItem, list_column_names, list_key_names, list_predicate_names};
pub use join_predicate::{JoinPredicate, RangePredicate};
pub use key::{Key, KeyPartDescriptor, KeyRecoder, KeyStatus, OrdinalColumn, PlainColumn, is_canonical_integer};
pub use match_rules::Match;
pub use memory::ExpressionMemory;
pub use parser::{MAX_DEPTH, MAX_LENGTH, MAX_NESTING};
pub use prune::{may_contain_range, may_contain_values};
pub use scope::Scope;
