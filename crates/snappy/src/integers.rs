//! Compression of 64-bit integers, a value at a time.
//!
//! Each value becomes a literal of its `LOW_BYTES` low bytes and a copy of the high bytes of an earlier value. No step
//! depends on the length of the previous match, so the CPU overlaps the values.

use std::hint::select_unpredictable;

use crate::format::{COPY_1, COPY_2, encode_literal_tag};

const HASH_BITS: u32 = 12;
/// A value is written as this many bytes, of which it keeps at most 9.
const WRITE_BYTES: usize = 16;
/// The offsets of `COPY_1` are below this.
const COPY_1_OFFSET_LIMIT: usize = 2048;

/// Returns the size of a buffer that `encode_integers` needs for a block of `block_bytes`.
pub const fn get_buffer_bytes(block_bytes: usize) -> usize {
    block_bytes / 8 * 9 + 2 * WRITE_BYTES
}

fn hash_integer(value: u64) -> usize {
    (value.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (u64::BITS - HASH_BITS)) as usize
}

/// Writes the elements of `block`, of at most 64 KiB, to the start of `buffer`, and returns their size.
pub fn encode_integers<const LOW_BYTES: usize>(block: &[u8], buffer: &mut [u8]) -> usize {
    let (values, remainder) = block.as_chunks::<8>();
    let Some(first) = values.first() else { return write_literal(remainder, buffer) };
    let mut len = write_literal(first, buffer);
    let mut last_indexes = [0u16; 1 << HASH_BITS];
    for (index, bytes) in values.iter().enumerate().skip(1) {
        let value = u64::from_le_bytes(*bytes);
        let shares_high_bytes =
            |other: usize, low_bytes| (u64::from_le_bytes(values[other]) ^ value) >> (8 * low_bytes) == 0;
        let last_index = &mut last_indexes[hash_integer(value >> (8 * LOW_BYTES))];
        let candidate = usize::from(std::mem::replace(last_index, index as u16));
        let target = &mut buffer[len..len + WRITE_BYTES];
        len += if shares_high_bytes(candidate, LOW_BYTES) {
            write_value(bytes, LOW_BYTES, 8 * (index - candidate), target)
        } else if shares_high_bytes(index - 1, LOW_BYTES + 1) {
            write_value(bytes, LOW_BYTES + 1, 8, target)
        } else if shares_high_bytes(index - 1, 4) {
            write_value(bytes, 4, 8, target)
        } else {
            write_literal(bytes, target)
        };
    }
    len + write_literal(remainder, &mut buffer[len..])
}

/// Writes a literal of at most 8 `bytes`, unless it is empty, and returns its size.
#[inline(always)]
fn write_literal(bytes: &[u8], target: &mut [u8]) -> usize {
    if bytes.is_empty() {
        return 0;
    }
    target[0] = encode_literal_tag(bytes.len());
    target[1..=bytes.len()].copy_from_slice(bytes);
    1 + bytes.len()
}

/// Writes `value` as a literal of `low_bytes`, at most 4, and a copy from `offset`. Returns their size.
#[inline(always)]
fn write_value(value: &[u8; 8], low_bytes: usize, offset: usize, target: &mut [u8]) -> usize {
    let literal_size = write_literal(&value[..low_bytes], target);
    let (copy_len, is_near) = (8 - low_bytes, offset < COPY_1_OFFSET_LIMIT);
    let near_tag = usize::from(COPY_1) | (copy_len - 4) << 2 | offset >> 8 << 5;
    let far_tag = usize::from(COPY_2) | (copy_len - 1) << 2;
    let copy = select_unpredictable(is_near, near_tag, far_tag) | offset << 8;
    target[literal_size..literal_size + 4].copy_from_slice(&(copy as u32).to_le_bytes());
    literal_size + 3 - usize::from(is_near)
}

/// Returns how many of `values` are also in `sample`. Hash collisions make it a slight underestimate.
pub fn count_repeats(values: &[[u8; 8]], sample: &[[u8; 8]]) -> usize {
    // The initial entry is a fingerprint that small integers do not have.
    let mut fingerprints = [u32::MAX / 3; 1 << HASH_BITS];
    for value in sample.iter().copied().map(u64::from_le_bytes) {
        fingerprints[hash_integer(value)] = value as u32;
    }
    let values = values.iter().copied().map(u64::from_le_bytes);
    values.filter(|value| fingerprints[hash_integer(*value)] == *value as u32).count()
}
