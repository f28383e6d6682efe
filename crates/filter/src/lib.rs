//! Membership filters on join keys: an exact set, a Bloom filter, and a file format for both.
//!
//! Each filter has a builder that cannot be probed and a finished form that is immutable, so a row is never tested
//! against an incomplete filter.
#![forbid(unsafe_code)]

mod bloom;
mod key_file;
mod key_set;

pub use bloom::{BloomFilter, BloomFilterBuilder};
pub use key_file::{KeyDescriptor, KeyFileContents, KeyFileReader, KeyFileWriter};
pub use key_set::{KeySet, KeySetBuilder};
