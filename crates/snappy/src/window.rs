//! The AVX2 decoder for streams of short elements.
//!
//! A scalar decoder is bound by the latency from one tag to the next. Here every byte of a window of the input is parsed
//! as if it were a tag, 32 at a time. The copy loop then advances by two elements with one table lookup.

use std::arch::x86_64::*;
use std::hint::select_unpredictable;

use crate::cursor::Cursor;
use crate::format::{COPY_1, COPY_2, COPY_4, LITERAL, TYPE_MASK};

const WINDOW_BYTES: usize = 2048;
/// A window, and the bytes that its last elements may read.
const PADDED_WINDOW_BYTES: usize = WINDOW_BYTES + 32;
/// Exceeds `WINDOW_BYTES` by the largest `u8`, so that no step from inside the window leaves a table.
const TABLE_LEN: usize = WINDOW_BYTES + 256;
/// Each element is copied as this many bytes. Later elements overwrite the excess.
const COPY_BYTES: usize = 16;
/// The number of pairs of elements between two checks of the remaining output.
const UNROLLED_PAIRS: usize = 4;
/// The number of elements that the scalar decoder samples before each window.
const MIN_SAMPLE_ELEMENTS: usize = 12;
const MAX_SAMPLE_ELEMENTS: usize = 1024;
/// If a sample's elements have at least this mean length, the scalar decoder is faster, and continues.
const LONG_ELEMENT_BYTES: usize = 9;

/// The element that would start at each byte of a window. Entries from `WINDOW_BYTES` on are always zero.
#[repr(C, align(32))]
struct ElementTables {
    /// The output length, at most `COPY_BYTES`; or zero for an element that is left to the scalar decoder.
    lens: [u8; TABLE_LEN],
    /// The offset of a copy, which is at least its length; or zero for a literal.
    offsets: [u16; TABLE_LEN],
    /// The encoded size.
    sizes: [u8; TABLE_LEN],
    /// The encoded size of the element and its successor. It is valid if both have a nonzero entry in `lens`.
    pair_sizes: [u8; TABLE_LEN],
}

/// Advances `cursor` until less than a window of input remains, if the CPU has AVX2. Returns `None` for an invalid stream.
#[expect(unsafe_code, reason = "calls a function that requires AVX2")]
pub fn decode_windows(cursor: &mut Cursor<'_>) -> Option<()> {
    if cursor.input.len() < PADDED_WINDOW_BYTES || !is_x86_feature_detected!("avx2") {
        return Some(());
    }
    let mut tables = ElementTables { lens: [0; _], offsets: [0; _], sizes: [0; _], pair_sizes: [0; _] };
    loop {
        decode_long_elements(cursor)?;
        let window_start = cursor.input_index;
        let Some(window) = cursor.input.get(window_start..)?.first_chunk() else { return Some(()) };
        // SAFETY: AVX2 was detected above.
        unsafe { tables.parse_window(window) };
        while cursor.input_index - window_start < WINDOW_BYTES {
            let (index, output_index) =
                tables.copy_elements(window, cursor.input_index - window_start, cursor.output, cursor.output_index);
            (cursor.input_index, cursor.output_index) = (window_start + index, output_index);
            cursor.decode_elements(1)?;
        }
    }
}

/// Runs the scalar decoder on samples of growing size, until one consists of short elements or the input ends.
fn decode_long_elements(cursor: &mut Cursor<'_>) -> Option<()> {
    let mut element_count = MIN_SAMPLE_ELEMENTS;
    loop {
        let sample_start = cursor.output_index;
        cursor.decode_elements(element_count)?;
        if cursor.output_index - sample_start < element_count * LONG_ELEMENT_BYTES {
            return Some(());
        }
        element_count = MAX_SAMPLE_ELEMENTS.min(2 * element_count);
    }
}

impl ElementTables {
    #[target_feature(enable = "avx2")]
    fn parse_window(&mut self, window: &[u8; PADDED_WINDOW_BYTES]) {
        let splat = |byte: u8| _mm256_set1_epi8(byte as i8);
        let is_equal = |bytes, byte| _mm256_cmpeq_epi8(bytes, splat(byte));
        let mask = |bytes, byte| _mm256_and_si256(bytes, splat(byte));
        let add = |bytes, byte| _mm256_add_epi8(bytes, splat(byte));
        for index in (0..WINDOW_BYTES / 32).map(|vector_index| 32 * vector_index) {
            let tags = load_vector(&window[index..]);
            let (types, upper_bits) = (mask(tags, TYPE_MASK), mask(_mm256_srli_epi16(tags, 2), 63));
            let (is_literal, is_copy_1) = (is_equal(types, LITERAL), is_equal(types, COPY_1));
            let lens = _mm256_blendv_epi8(add(upper_bits, 1), add(mask(upper_bits, 7), 4), is_copy_1);
            // The type of `COPY_1` and `COPY_2` is also the size of their offset.
            let sizes = add(_mm256_blendv_epi8(types, lens, is_literal), 1);
            let low_offsets = _mm256_andnot_si256(is_literal, load_vector(&window[index + 1..]));
            let high_offsets = _mm256_or_si256(
                _mm256_and_si256(is_copy_1, mask(_mm256_srli_epi16(tags, 5), 7)),
                _mm256_and_si256(is_equal(types, COPY_2), load_vector(&window[index + 2..])),
            );
            let is_near_copy = is_equal(_mm256_or_si256(high_offsets, is_literal), 0);
            let overlaps = _mm256_andnot_si256(is_equal(_mm256_subs_epu8(lens, low_offsets), 0), is_near_copy);
            let is_long = _mm256_cmpgt_epi8(_mm256_max_epu8(lens, sizes), splat(COPY_BYTES as u8));
            let is_scalar = _mm256_or_si256(_mm256_or_si256(overlaps, is_long), is_equal(types, COPY_4));
            store_vector(_mm256_andnot_si256(is_scalar, lens), &mut self.lens[index..]);
            store_vector(sizes, &mut self.sizes[index..]);
            let first = _mm256_unpacklo_epi8(low_offsets, high_offsets);
            let second = _mm256_unpackhi_epi8(low_offsets, high_offsets);
            store_vector(_mm256_permute2x128_si256(first, second, 0x20), &mut self.offsets[index..]);
            store_vector(_mm256_permute2x128_si256(first, second, 0x31), &mut self.offsets[index + 16..]);
        }
        // A successor is in the same 16-byte lane or the next. A shuffle gives zero where its index has the high bit.
        let lane_indexes = load_vector(&std::array::from_fn::<u8, 32, _>(|index| index as u8 % 16));
        for index in (0..WINDOW_BYTES / 32).map(|vector_index| 32 * vector_index) {
            let (sizes, next_sizes) = (load_vector(&self.sizes[index..]), load_vector(&self.sizes[index + 16..]));
            let successors = _mm256_add_epi8(sizes, lane_indexes);
            let successor_sizes = _mm256_or_si256(
                _mm256_shuffle_epi8(sizes, add(successors, 0x80 - 16)),
                _mm256_shuffle_epi8(next_sizes, _mm256_sub_epi8(successors, splat(16))),
            );
            store_vector(_mm256_add_epi8(sizes, successor_sizes), &mut self.pair_sizes[index..]);
        }
    }

    /// Decodes elements from `window[index]` to `output[output_index]`, and returns both indexes after the last one.
    ///
    /// Stops at the end of the window, near the end of `output`, or at an element that needs the scalar decoder.
    #[inline(never)]
    #[expect(unsafe_code, reason = "bounds checks would double the instructions for each element")]
    fn copy_elements(
        &self,
        window: &[u8; PADDED_WINDOW_BYTES],
        index: usize,
        output: &mut [u8],
        mut output_index: usize,
    ) -> (usize, usize) {
        assert!(index < WINDOW_BYTES);
        let output_limit = output.len().saturating_sub(2 * UNROLLED_PAIRS * COPY_BYTES);
        let (literals, output) = (window[1..].as_ptr(), output.as_mut_ptr());
        // SAFETY: An index advances only by an entry of `sizes` or `pair_sizes`. That is below 256, and zero outside the
        // window, so every index is below `TABLE_LEN`. The reads are volatile to keep them ahead of the preceding pair's
        // stores, for whose addresses they would wait on CPUs without speculative store bypass.
        let get_entry =
            |table: &[u8; TABLE_LEN], index: usize| usize::from(unsafe { table.as_ptr().add(index).read_volatile() });
        let get_pair = |first: usize| {
            let second = first + get_entry(&self.sizes, first);
            let next = first + get_entry(&self.pair_sizes, first);
            ([(first, get_entry(&self.lens, first)), (second, get_entry(&self.lens, second))], next)
        };
        let (mut pair, mut next_index) = get_pair(index);
        while output_index < output_limit {
            for _ in 0..UNROLLED_PAIRS {
                let next_pair = get_pair(next_index);
                for (index, len) in pair {
                    // SAFETY: `index` is below `TABLE_LEN`, as above.
                    let offset = usize::from(unsafe { *self.offsets.get_unchecked(index) });
                    if len == 0 || offset > output_index {
                        return (index, output_index);
                    }
                    // SAFETY: `len` is nonzero, so `index` is below `WINDOW_BYTES`, and the padding covers a literal. No
                    // `len` exceeds `COPY_BYTES`, so `output_limit` leaves `COPY_BYTES` at `output_index`. A copy's source
                    // starts between `output` and `output_index`.
                    unsafe {
                        let target = output.add(output_index);
                        let source = select_unpredictable(offset == 0, literals.add(index), target.sub(offset));
                        target.cast::<[u8; COPY_BYTES]>().write(source.cast::<[u8; COPY_BYTES]>().read());
                    }
                    output_index += len;
                }
                (pair, next_index) = next_pair;
            }
        }
        (pair[0].0, output_index)
    }
}

/// Returns the first 32 bytes of `bytes`.
#[inline]
#[target_feature(enable = "avx2")]
#[expect(unsafe_code, reason = "vector loads take pointers")]
fn load_vector(bytes: &[u8]) -> __m256i {
    // SAFETY: The slice has 32 bytes, and the load needs no alignment.
    unsafe { _mm256_loadu_si256(bytes[..32].as_ptr().cast()) }
}

/// Overwrites the first 32 bytes of `target`.
#[inline]
#[target_feature(enable = "avx2")]
#[expect(unsafe_code, reason = "vector stores take pointers")]
fn store_vector<T: Into<u16>>(vector: __m256i, target: &mut [T]) {
    // SAFETY: The slice has 32 bytes, `T` is `u8` or `u16`, and the store needs no alignment.
    unsafe { _mm256_storeu_si256(target[..32 / size_of::<T>()].as_mut_ptr().cast(), vector) }
}
