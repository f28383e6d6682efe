//! The layout of a tag.

/// Selects the element type in a tag.
pub const TYPE_MASK: u8 = 3;
/// The upper six bits are the length minus one. From `MAX_INLINE_LITERAL_BYTES` on, they count its 1 to 4 bytes instead.
pub const LITERAL: u8 = 0;
/// Bits 2 to 4 are the length minus four, and bits 5 to 7 extend a one-byte offset.
pub const COPY_1: u8 = 1;
/// The upper six bits are the length minus one, and a two-byte offset follows.
pub const COPY_2: u8 = 2;
/// As `COPY_2`, with a four-byte offset.
pub const COPY_4: u8 = 3;

/// The longest literal whose length fits in its tag.
pub const MAX_INLINE_LITERAL_BYTES: usize = 60;

/// Returns the tag of a literal of `len` bytes, from 1 to `MAX_INLINE_LITERAL_BYTES`.
pub const fn encode_literal_tag(len: usize) -> u8 {
    ((len - 1) << 2) as u8 | LITERAL
}
