//! Kernels over column vectors, which scans and joins share.

mod dictionary_cache;
mod keys;
mod predicate;
mod selection;
mod transpose;

pub(crate) use self::keys::{KeyProbe, VectorKeys};
pub(crate) use self::predicate::VectorPredicate;
pub(crate) use self::selection::{ALL_ROWS, VectorSelector, retain_rows};
pub(crate) use self::transpose::{OwnedVector, Transposer};
