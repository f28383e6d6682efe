//! The raw Snappy format, tuned for Parquet pages.
//!
//! A stream is its uncompressed length as a varint, followed by elements. An element is a literal, or a copy of earlier
//! output. The low two bits of its first byte, the tag, give its type.

mod compress;
mod cursor;
mod decompress;
mod format;
mod integers;
#[cfg(target_arch = "x86_64")]
mod window;

pub use compress::{Compressor, MAX_BLOCK_BYTES};
pub use decompress::{InvalidStream, decompress, decompress_prefix};
