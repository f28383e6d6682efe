//! Inline copies of short slices (tens of bytes), for which a call to `memcpy` costs more than the copy itself.
#![allow(unsafe_code, reason = "safe code cannot write a vector's spare capacity without a bounds check per slice")]

use std::ptr::copy_nonoverlapping;

/// Appends up to four `slices` to `out`.
#[inline(always)]
pub fn append_slices<const N: usize>(out: &mut Vec<u8>, slices: [&[u8]; N]) {
    let (len, added_len) = (out.len(), sum_lengths(slices));
    out.reserve(added_len);
    // SAFETY: `out` has spare capacity for the slices, and none overlaps `out`, which is borrowed mutably. The copy
    // initializes every byte up to the new length.
    unsafe {
        copy_all_to(out.as_mut_ptr().add(len), slices);
        out.set_len(len + added_len);
    }
}

/// Copies up to four `slices` to the start of `out`. Panics if `out` is too short.
#[inline(always)]
pub fn copy_slices<const N: usize>(out: &mut [u8], slices: [&[u8]; N]) {
    // SAFETY: the destination has exactly the total length, and is borrowed mutably.
    unsafe { copy_all_to(out[..sum_lengths(slices)].as_mut_ptr(), slices) };
}

#[inline(always)]
fn sum_lengths<const N: usize>(slices: [&[u8]; N]) -> usize {
    slices.iter().map(|slice| slice.len()).sum()
}

/// # Safety
/// `destination` must be valid for writing all the bytes of `slices`, and must not overlap them.
#[inline(always)]
unsafe fn copy_all_to<const N: usize>(destination: *mut u8, slices: [&[u8]; N]) {
    const { assert!(N <= 4) };
    let mut len = 0;
    // Unrolled with a macro, so that a slice of constant length is a plain store and each other slice has its own
    // branches.
    macro_rules! copy_each {
        ($($index:literal)+) => {$(
            if let Some(slice) = slices.get($index) {
                // SAFETY: `len` is the total length of the earlier slices, so this write stays within the destination.
                unsafe { copy_to(destination.add(len), slice) };
                len += slice.len();
            }
        )+};
    }
    copy_each!(0 1 2 3);
    debug_assert_eq!(len, sum_lengths(slices));
}

/// Dispatches on the length class of `bytes`. The rows of one table are usually in one class, so the branches are well
/// predicted.
///
/// # Safety
/// `destination` must be valid for writing `bytes.len()` bytes, and must not overlap `bytes`.
#[inline(always)]
unsafe fn copy_to(destination: *mut u8, bytes: &[u8]) {
    // SAFETY: each length range is within the range that `copy_overlapping_words` requires.
    unsafe {
        match bytes.len() {
            64..=192 => copy_overlapping_words::<64, 3>(destination, bytes),
            16..64 => copy_overlapping_words::<16, 4>(destination, bytes),
            4..16 => copy_overlapping_words::<4, 4>(destination, bytes),
            1..4 => copy_overlapping_words::<1, 3>(destination, bytes),
            len => copy_nonoverlapping(bytes.as_ptr(), destination, len),
        }
    }
}

/// Copies `bytes` with `MOVES` moves of `WIDTH` bytes, of which the last ones overlap.
///
/// # Safety
/// As for [`copy_to`], and `bytes.len()` must be in `WIDTH..=WIDTH * MOVES`.
#[inline(always)]
unsafe fn copy_overlapping_words<const WIDTH: usize, const MOVES: usize>(destination: *mut u8, bytes: &[u8]) {
    let last_offset = bytes.len() - WIDTH;
    for index in 0..MOVES {
        let offset = if index + 1 == MOVES { last_offset } else { last_offset.min(index * WIDTH) };
        // SAFETY: `offset <= last_offset`, so each move ends within `bytes.len()`.
        unsafe { copy_nonoverlapping(bytes.as_ptr().add(offset), destination.add(offset), WIDTH) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_write_exactly_the_source_bytes_at_every_length() {
        let text: Vec<u8> = (1..=255).collect();
        for len in 0..text.len() {
            let (mut appended, mut buffer) = (vec![7], [0; 256]);
            append_slices(&mut appended, [&text[..len], b"|", &text[len..]]);
            assert_eq!(appended, [&[7], &text[..len], b"|", &text[len..]].concat());
            copy_slices(&mut buffer, [&text[..len]]);
            assert_eq!(buffer[..], [&text[..len], &[0; 256][len..]].concat());
        }
    }
}
