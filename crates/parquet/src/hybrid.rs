//! The RLE/bit-packing hybrid encoding, which stores levels and dictionary indices.

use std::ops::Range;

use spilljoin_common::dispatch_simd;

use crate::error::{FormatResult, ensure_valid};
use crate::primitive_type::read_array;
use crate::thrift::{Decoder, TRUNCATED, push_varint};

/// Number of bytes that must follow packed data in its buffer, so that loads can be wide.
pub const PADDING: usize = 32;

/// Returns the number of bits needed for values up to `max_value`.
pub fn get_bit_width(max_value: usize) -> usize {
    (usize::BITS - max_value.leading_zeros()) as usize
}

/// Decodes the runs of one page. The page's buffer is passed to each call.
#[derive(Clone, Debug, Default)]
pub struct HybridDecoder {
    /// Byte range of the runs after the current one.
    unread: Range<usize>,
    width: usize,
    /// Number of values left in the current run.
    remaining: usize,
    /// The value of an RLE run; `None` for a bit-packed run, which continues at `bit_offset` of the buffer.
    rle_value: Option<u32>,
    bit_offset: usize,
}

impl HybridDecoder {
    /// Creates a decoder for the runs in the byte range `unread`, whose values have `width` bits, at most 32.
    pub fn new(unread: Range<usize>, width: usize) -> Self {
        Self { unread, width, ..Self::default() }
    }

    /// Creates a decoder for packed single bits without a run header.
    pub fn from_bits(bytes: Range<usize>) -> Self {
        Self { width: 1, remaining: 8 * bytes.len(), bit_offset: 8 * bytes.start, ..Self::default() }
    }

    fn begin_run(&mut self, buffer: &[u8]) -> FormatResult<()> {
        while self.remaining == 0 {
            let mut decoder = Decoder::new(&buffer[..self.unread.end], self.unread.start);
            let header = decoder.read_varint()?;
            let count = (header >> 1).min(u32::MAX.into()) as usize;
            if header & 1 == 0 {
                let bytes = decoder.read_bytes(self.width.div_ceil(8))?;
                self.rle_value = Some(bytes.iter().rev().fold(0, |value, byte| value << 8 | u32::from(*byte)));
                self.remaining = count;
            } else {
                // Some writers truncate the last group of eight.
                let len = (count * self.width).min(self.unread.end - decoder.position);
                (self.rle_value, self.bit_offset) = (None, 8 * decoder.position);
                self.remaining = (8 * len).checked_div(self.width).unwrap_or(8 * count);
                ensure_valid(self.remaining > 0 || count == 0, TRUNCATED)?;
                decoder.position += len;
            }
            self.unread.start = decoder.position;
        }
        Ok(())
    }

    /// Skips the next `count` values if they are in one RLE run of `value`. Returns whether it did.
    pub fn skip_repeats(&mut self, buffer: &[u8], value: u32, count: usize) -> FormatResult<bool> {
        self.begin_run(buffer)?;
        let is_repeated = self.rle_value == Some(value) && self.remaining >= count;
        self.remaining -= if is_repeated { count } else { 0 };
        Ok(is_repeated)
    }

    /// Replaces `out` with the next `count` values.
    pub fn read(&mut self, buffer: &[u8], count: usize, out: &mut Vec<u32>) -> FormatResult<()> {
        out.resize(count, 0);
        let mut out = &mut out[..];
        while !out.is_empty() {
            self.begin_run(buffer)?;
            let (current_run, rest_of_output) = out.split_at_mut(self.remaining.min(out.len()));
            match self.rle_value {
                Some(value) => current_run.fill(value),
                None => unpack(buffer, self.bit_offset, self.width, current_run),
            }
            self.bit_offset += current_run.len() * self.width;
            self.remaining -= current_run.len();
            out = rest_of_output;
        }
        Ok(())
    }

    /// Advances past `count` values, and replaces `out` with those at the ascending offsets `selected`.
    pub fn read_selected(
        &mut self,
        buffer: &[u8],
        count: usize,
        selected: &[u32],
        out: &mut Vec<u32>,
    ) -> FormatResult<()> {
        out.resize(selected.len(), 0);
        let (mut run_start, mut position) = (0, 0);
        while run_start < count {
            self.begin_run(buffer)?;
            let run_len = self.remaining.min(count - run_start);
            while let Some(offset) = selected.get(position).map(|offset| *offset as usize - run_start)
                && offset < run_len
            {
                let unpack = || unpack_value(buffer, self.bit_offset + offset * self.width, self.width);
                (out[position], position) = (self.rle_value.unwrap_or_else(unpack), position + 1);
            }
            self.bit_offset += run_len * self.width;
            self.remaining -= run_len;
            run_start += run_len;
        }
        Ok(())
    }
}

/// Returns the value of `width` bits at `bit_offset`.
#[inline(always)]
fn unpack_value(buffer: &[u8], bit_offset: usize, width: usize) -> u32 {
    let word = buffer[bit_offset / 8..].first_chunk().map_or(0, |word| u64::from_le_bytes(*word));
    (word >> (bit_offset % 8) & ((1 << width) - 1)) as u32
}

/// Unpacks values singly up to a byte boundary, and then in groups of eight.
fn unpack(buffer: &[u8], mut bit_offset: usize, width: usize, out: &mut [u32]) {
    let unaligned_count = (0..8).position(|count| (bit_offset + count * width).is_multiple_of(8)).unwrap_or(0);
    let (head, rest) = out.split_at_mut(unaligned_count.min(out.len()));
    let (groups, tail) = rest.as_chunks_mut();
    let mut unpack_singly = |values: &mut [u32], skipped_count: usize| {
        bit_offset += skipped_count * width;
        for value in values {
            *value = unpack_value(buffer, bit_offset, width);
            bit_offset += width;
        }
        bit_offset / 8
    };
    let packed = &buffer[unpack_singly(head, 0)..];
    macro_rules! dispatch_width {
        ($($width:literal)+) => {
            match width {
                $($width => unpack_groups::<$width>(packed, groups),)+
                _ => unpack_wide_groups(packed, width, groups),
            }
        };
    }
    dispatch_width!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20);
    unpack_singly(tail, 8 * groups.len());
}

fn unpack_wide_groups(packed: &[u8], width: usize, groups: &mut [[u32; 8]]) {
    for (index, value) in groups.as_flattened_mut().iter_mut().enumerate() {
        *value = unpack_value(packed, index * width, width);
    }
}

/// Unpacks groups of eight values from the padded bytes `packed`, with constant shifts.
#[inline(never)]
fn unpack_groups<const WIDTH: usize>(packed: &[u8], groups: &mut [[u32; 8]]) {
    dispatch_simd(
        #[inline(always)]
        || {
            for (group, start) in groups.iter_mut().zip((0..).step_by(WIDTH)) {
                let Some(bytes) = packed[start..].first_chunk::<PADDING>() else { return };
                let words: [u32; 8] =
                    std::array::from_fn(|index| u32::from_le_bytes(read_array(&bytes[index * WIDTH / 8..])));
                *group = std::array::from_fn(|index| words[index] >> (index * WIDTH % 8) & ((1 << WIDTH) - 1));
            }
        },
    );
}

/// Appends an RLE run of `count` copies of `value`.
pub fn push_repeated(value: u16, count: usize, width: usize, out: &mut Vec<u8>) {
    push_varint((count as u64) << 1, out);
    out.extend_from_slice(&value.to_le_bytes()[..width.div_ceil(8)]);
}

/// Appends `values` of 1 to 16 bits as one run. Repeats within it are left to page compression.
pub fn push_run(values: &[u16], width: usize, out: &mut Vec<u8>) {
    match values {
        [] => {}
        [first, rest @ ..] if rest.iter().all(|value| value == first) => {
            push_repeated(*first, values.len(), width, out);
        }
        _ => {
            push_varint((values.len().div_ceil(8) as u64) << 1 | 1, out);
            push_packed(values, width, out);
        }
    }
}

/// Appends `values` bit-packed in groups of eight, without a run header.
pub fn push_packed<T: Copy + Default + Into<u64>>(values: &[T], width: usize, out: &mut Vec<u8>) {
    macro_rules! dispatch_width {
        ($($width:literal)*) => {
            match width {
                $($width => push_packed_groups::<T, $width>(values, out),)*
                _ => push_packed_groups::<T, 16>(values, out),
            }
        };
    }
    dispatch_width!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
}

/// Like [`push_packed`], with constant shifts and a constant stride.
fn push_packed_groups<T: Copy + Default + Into<u64>, const WIDTH: usize>(values: &[T], out: &mut Vec<u8>) {
    let pack_group = |group: &[T; 8], bytes: &mut [u8; WIDTH]| {
        let pack_half = |half: &[T]| half.iter().rev().fold(0, |word: u64, value| word << WIDTH | (*value).into());
        let packed = u128::from(pack_half(&group[..4])) | u128::from(pack_half(&group[4..])) << (4 * WIDTH);
        bytes.copy_from_slice(&packed.to_le_bytes()[..WIDTH]);
    };
    let (start, (groups, rest)) = (out.len(), values.as_chunks::<8>());
    out.resize(start + values.len().div_ceil(8) * WIDTH, 0);
    let outputs = out[start..].as_chunks_mut::<WIDTH>().0;
    groups.iter().zip(outputs.iter_mut()).for_each(|(group, bytes)| pack_group(group, bytes));
    if let Some(bytes) = outputs.get_mut(groups.len()) {
        pack_group(&std::array::from_fn(|index| rest.get(index).copied().unwrap_or_default()), bytes);
    }
}
