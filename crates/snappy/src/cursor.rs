//! The scalar decoder, which accepts every element. Its functions return `None` if the stream is invalid.
//!
//! Where the buffers have room, an element is copied as a block of fixed size. Later elements overwrite the excess.

use crate::format::{COPY_1, COPY_4, LITERAL, MAX_INLINE_LITERAL_BYTES, TYPE_MASK, encode_literal_tag};

const MAX_VARINT_BYTES: usize = 5;
const MAX_COPY_BYTES: usize = 64;
const LITERAL_BLOCK_BYTES: usize = 64;

/// A position between two elements of a stream.
pub struct Cursor<'a> {
    pub input: &'a [u8],
    pub output: &'a mut [u8],
    pub input_index: usize,
    pub output_index: usize,
}

impl<'a> Cursor<'a> {
    /// Returns the position of the first element, and the stream's uncompressed length.
    pub fn new(input: &'a [u8], output: &'a mut [u8]) -> Option<(Self, u64)> {
        let input_index = input.iter().take(MAX_VARINT_BYTES).position(|byte| *byte < 0x80)? + 1;
        let len = input[..input_index].iter().rfold(0, |len, byte| len << 7 | u64::from(byte & 0x7F));
        Some((Self { input, output, input_index, output_index: 0 }, len))
    }

    /// Decodes `element_count` elements, or up to the end of the input. A run of integers counts as one element.
    #[inline(never)]
    pub fn decode_elements(&mut self, element_count: usize) -> Option<()> {
        // The fields of a local copy stay in registers.
        let mut local = Cursor { output: &mut *self.output, ..*self };
        for _ in 0..element_count {
            let Some(&tag) = local.input.get(local.input_index) else { break };
            local.input_index += 1;
            let upper_bits = usize::from(tag >> 2);
            if tag & TYPE_MASK == LITERAL {
                local.decode_literal(upper_bits + 1)?;
            } else if tag & TYPE_MASK == COPY_1 {
                let (offset, len) = (upper_bits >> 3 << 8 | local.read_integer(1)?, (upper_bits & 7) + 4);
                local.copy_output::<16>(offset, len)?;
                if offset == 8 && len < 8 {
                    local.decode_integer_run(tag, len);
                }
            } else {
                let offset = if tag & TYPE_MASK == COPY_4 { local.read_integer(4)? } else { local.read_integer(2)? };
                local.copy_output::<32>(offset, upper_bits + 1)?;
            }
        }
        (self.input_index, self.output_index) = (local.input_index, local.output_index);
        Some(())
    }

    /// Consumes a little-endian integer of `width` bytes, from 1 to 4.
    #[inline(always)]
    fn read_integer(&mut self, width: usize) -> Option<usize> {
        let rest = self.input.get(self.input_index..)?;
        self.input_index += width;
        if let Some(bytes) = rest.first_chunk() {
            return Some((u32::from_le_bytes(*bytes) & u32::MAX >> (32 - 8 * width)) as usize);
        }
        std::hint::cold_path();
        Some(rest.get(..width)?.iter().rfold(0, |value, byte| value << 8 | usize::from(*byte)))
    }

    /// Decodes a literal whose tag gives the length `tag_len`.
    #[inline(always)]
    fn decode_literal(&mut self, tag_len: usize) -> Option<()> {
        let mut len = tag_len;
        if tag_len > MAX_INLINE_LITERAL_BYTES {
            len = self.read_integer(tag_len - MAX_INLINE_LITERAL_BYTES)?.checked_add(1)?;
        }
        let (source, target) = (self.input.get(self.input_index..)?, self.output.get_mut(self.output_index..)?);
        if len <= LITERAL_BLOCK_BYTES
            && let Some(source) = source.first_chunk::<LITERAL_BLOCK_BYTES>()
            && let Some(target) = target.first_chunk_mut::<LITERAL_BLOCK_BYTES>()
        {
            target[..8].copy_from_slice(&source[..8]);
            if len > 8 {
                *target = *source;
            }
        } else {
            target.get_mut(..len)?.copy_from_slice(source.get(..len)?);
        }
        self.input_index += len;
        self.output_index += len;
        Some(())
    }

    /// Appends `len` bytes, at most 64, that start `offset` bytes before the end of the output.
    #[inline(always)]
    fn copy_output<const BLOCK_BYTES: usize>(&mut self, offset: usize, len: usize) -> Option<()> {
        let bytes = self.output.get_mut(self.output_index.checked_sub(offset)?..)?;
        self.output_index += len;
        if len <= offset && len <= BLOCK_BYTES && bytes.len() - offset >= BLOCK_BYTES {
            bytes.copy_within(..BLOCK_BYTES, offset);
            return Some(());
        }
        // A repeated 64-bit integer needs no loop.
        if offset == 8 && bytes.len() >= offset + MAX_COPY_BYTES {
            let value: [u8; 8] = *bytes.first_chunk()?;
            bytes[offset..offset + MAX_COPY_BYTES].as_chunks_mut().0.fill(value);
            return Some(());
        }
        repeat_prefix(bytes, offset, len)
    }

    /// Decodes pairs of a literal and a copy that repeat the last copy, whose tag is `copy_tag` and whose offset is 8.
    ///
    /// Sorted 64-bit integers compress to such pairs, of 8 bytes each. The previous value stays in a register, because a
    /// load that spans two recent stores stalls.
    #[inline(always)]
    fn decode_integer_run(&mut self, copy_tag: u8, copy_len: usize) {
        let literal_len = 8 - copy_len;
        let (decoded, rest) = self.output.split_at_mut(self.output_index);
        let Some(previous) = decoded.last_chunk() else { return };
        let literal_mask = (1 << (8 * literal_len)) - 1;
        let high_bytes = u64::from_le_bytes(*previous) & !literal_mask;
        let copy_shift = 8 * (1 + literal_len);
        let header_mask = 0xFF | 0xFFFF << copy_shift;
        let header = u64::from(encode_literal_tag(literal_len)) | (u64::from(copy_tag) | 8 << 8) << copy_shift;
        for target in rest.as_chunks_mut().0 {
            let Some(pair) = self.input.get(self.input_index..).and_then(<[u8]>::first_chunk) else { return };
            let pair = u64::from_le_bytes(*pair);
            if pair & header_mask != header {
                return;
            }
            *target = (high_bytes | pair >> 8 & literal_mask).to_le_bytes();
            self.input_index += literal_len + 3;
            self.output_index += 8;
        }
    }
}

/// Fills the `len` bytes, at most 64, that follow `bytes[..period]` with repetitions of that prefix.
#[inline(never)]
fn repeat_prefix(bytes: &mut [u8], period: usize, len: usize) -> Option<()> {
    const STEP_BYTES: usize = 16;
    let end = period + len;
    if period == 0 || end > bytes.len() {
        return None;
    }
    if end + STEP_BYTES > bytes.len() {
        (period..end).for_each(|index| bytes[index] = bytes[index - period]);
        return Some(());
    }
    if period <= 8 {
        // The pattern is expanded in a register, because loading bytes that were just stored stalls.
        let mut pattern = u128::from(u64::from_le_bytes(*bytes.first_chunk()?) & u64::MAX >> (64 - 8 * period));
        let mut pattern_len = period;
        while pattern_len < STEP_BYTES {
            pattern |= pattern << (8 * pattern_len);
            pattern_len *= 2;
        }
        let (mut index, step) = (period, [16, 16, 15, 16, 15, 12, 14, 16][period - 1]);
        while index < end {
            *bytes[index..].first_chunk_mut()? = pattern.to_le_bytes();
            index += step;
        }
        return Some(());
    }
    let (mut index, step) = (0, period.min(STEP_BYTES));
    while index < len {
        bytes.copy_within(index..index + STEP_BYTES, period + index);
        index += step;
    }
    Some(())
}
