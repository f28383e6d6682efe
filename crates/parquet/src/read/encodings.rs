//! Decoders from the delta and byte stream split encodings to the plain encoding, a batch at a time.
//!
//! Each reads from a page, and writes to the decode area that follows the page in the same buffer.

use std::ops::Range;

use crate::error::{FormatResult, ensure_valid};
use crate::primitive_type::read_array;
use crate::thrift::{Decoder, TRUNCATED};

const BAD_DELTAS: &str = "a page's deltas are malformed";

/// Decoder of `DELTA_BINARY_PACKED`: integers as blocks of bit-packed differences.
#[derive(Clone, Debug, Default)]
pub struct DeltaDecoder {
    /// Byte range after the current miniblock.
    unread: Range<usize>,
    remaining: usize,
    /// The next value to return; deltas are read one value ahead.
    next_value: i64,
    miniblock_count: usize,
    miniblock_len: usize,
    min_delta: i64,
    /// Byte range of the bit widths of the block's remaining miniblocks.
    widths: Range<usize>,
    width: usize,
    bit_offset: usize,
    remaining_in_miniblock: usize,
}

impl DeltaDecoder {
    pub fn new(buffer: &[u8], bytes: Range<usize>, max_count: usize) -> FormatResult<Self> {
        let mut decoder = Decoder::new(&buffer[..bytes.end], bytes.start);
        let block_len = decoder.read_varint()?;
        let miniblock_count = decoder.read_varint()?;
        let remaining = decoder.read_varint()? as usize;
        let next_value = decoder.read_i64()?;
        let miniblock_len = block_len.checked_div(miniblock_count).unwrap_or(0) as usize;
        ensure_valid(
            block_len < 1 << 32 && miniblock_len > 0 && miniblock_len.is_multiple_of(8) && remaining <= max_count,
            BAD_DELTAS,
        )?;
        let unread = decoder.position..bytes.end;
        Ok(Self {
            unread,
            remaining,
            next_value,
            miniblock_count: miniblock_count as usize,
            miniblock_len,
            ..Self::default()
        })
    }

    #[inline]
    pub fn read_value(&mut self, buffer: &[u8]) -> FormatResult<i64> {
        ensure_valid(self.remaining > 0, TRUNCATED)?;
        let next_value = self.next_value;
        self.remaining -= 1;
        if self.remaining > 0 {
            if self.remaining_in_miniblock == 0 {
                self.begin_miniblock(buffer)?;
            }
            let word = u128::from_le_bytes(read_array(&buffer[self.bit_offset / 8..])) >> (self.bit_offset % 8);
            self.next_value =
                next_value.wrapping_add(self.min_delta).wrapping_add((word & ((1 << self.width) - 1)) as i64);
            self.bit_offset += self.width;
            self.remaining_in_miniblock -= 1;
        }
        Ok(next_value)
    }

    fn begin_miniblock(&mut self, buffer: &[u8]) -> FormatResult<()> {
        let mut decoder = Decoder::new(&buffer[..self.unread.end], self.unread.start);
        if self.widths.is_empty() {
            self.min_delta = decoder.read_i64()?;
            decoder.read_bytes(self.miniblock_count)?;
            self.widths = decoder.position - self.miniblock_count..decoder.position;
        }
        (self.width, self.bit_offset) = (buffer[self.widths.start].into(), 8 * decoder.position);
        self.widths.start += 1;
        self.remaining_in_miniblock = self.miniblock_len;
        self.unread.start = self.unread.end.min(decoder.position + self.miniblock_len / 8 * self.width);
        ensure_valid(self.width <= 64, BAD_DELTAS)?;
        decoder.read_bytes((self.miniblock_len.min(self.remaining) * self.width).div_ceil(8)).map(drop)
    }

    /// Returns the byte range that follows all the values.
    fn skip_to_end(mut self, buffer: &[u8]) -> FormatResult<Range<usize>> {
        while self.remaining > 1 {
            self.begin_miniblock(buffer)?;
            self.remaining = self.remaining.saturating_sub(self.miniblock_len);
        }
        Ok(self.unread)
    }
}

/// Decoder of `DELTA_LENGTH_BYTE_ARRAY` and, with `prefixes`, of `DELTA_BYTE_ARRAY`.
#[derive(Debug)]
pub struct DeltaByteArrayDecoder {
    prefixes: Option<DeltaDecoder>,
    lengths: DeltaDecoder,
    suffixes: Range<usize>,
    previous: Range<usize>,
}

impl DeltaByteArrayDecoder {
    pub fn new(buffer: &[u8], bytes: Range<usize>, max_count: usize, has_prefixes: bool) -> FormatResult<Self> {
        let prefixes = has_prefixes.then(|| DeltaDecoder::new(buffer, bytes.clone(), max_count)).transpose()?;
        let bytes = prefixes.clone().map_or(Ok(bytes), |prefixes| prefixes.skip_to_end(buffer))?;
        let lengths = DeltaDecoder::new(buffer, bytes, max_count)?;
        Ok(Self { prefixes, suffixes: lengths.clone().skip_to_end(buffer)?, lengths, previous: 0..0 })
    }

    /// Returns the lengths of the next string's prefix and suffix.
    #[inline]
    fn read_lengths(
        prefixes: &mut Option<DeltaDecoder>,
        lengths: &mut DeltaDecoder,
        buffer: &[u8],
    ) -> FormatResult<(usize, usize)> {
        let prefix = prefixes.as_mut().map_or(Ok(0), |prefixes| prefixes.read_value(buffer))?;
        Ok((prefix as u32 as usize, lengths.read_value(buffer)? as u32 as usize))
    }

    /// Returns how many of the next `max_count` entries are certain to fit in `capacity` bytes.
    pub fn count_fitting(&self, buffer: &[u8], max_count: usize, capacity: usize) -> FormatResult<usize> {
        let mut prefixes = self.prefixes.clone();
        let mut lengths = self.lengths.clone();
        let mut used_bytes = self.previous.len();
        for count in 0..max_count.min(lengths.remaining) {
            let (prefix, suffix) = Self::read_lengths(&mut prefixes, &mut lengths, buffer)?;
            used_bytes += 4 + prefix + suffix;
            if used_bytes > capacity {
                return ensure_valid(count > 0, BAD_DELTAS).map(|()| count);
            }
        }
        Ok(max_count)
    }

    /// Decodes `count` strings, which must fit, to `output_start` of `buffer`, and returns their range. Each has a
    /// length prefix unless they have a fixed `width`.
    pub fn decode(
        &mut self,
        buffer: &mut [u8],
        output_start: usize,
        count: usize,
        width: Option<usize>,
    ) -> FormatResult<Range<usize>> {
        buffer.copy_within(self.previous.clone(), output_start);
        self.previous = output_start..output_start + self.previous.len();
        let start = self.previous.end;
        for _ in 0..count {
            let (prefix, suffix) = Self::read_lengths(&mut self.prefixes, &mut self.lengths, buffer)?;
            let (len, mut offset) = (prefix + suffix, self.previous.end);
            let is_valid = prefix <= self.previous.len() && suffix <= self.suffixes.len();
            ensure_valid(is_valid && width.is_none_or(|width| width == len), BAD_DELTAS)?;
            if width.is_none() {
                buffer[offset..offset + 4].copy_from_slice(&(len as u32).to_le_bytes());
                offset += 4;
            }
            buffer.copy_within(self.previous.start..self.previous.start + prefix, offset);
            buffer.copy_within(self.suffixes.start..self.suffixes.start + suffix, offset + prefix);
            self.suffixes.start += suffix;
            self.previous = offset..offset + len;
        }
        Ok(start..self.previous.end)
    }
}

/// Decoder of `BYTE_STREAM_SPLIT`, in which stream `k` holds byte `k` of every value.
#[derive(Debug)]
pub struct ByteStreamSplitDecoder {
    /// The unread range of the first stream.
    first_stream: Range<usize>,
    stride: usize,
}

impl ByteStreamSplitDecoder {
    pub fn new(bytes: Range<usize>, width: usize) -> FormatResult<Self> {
        ensure_valid(bytes.len().is_multiple_of(width), TRUNCATED)?;
        let stride = bytes.len() / width;
        Ok(Self { first_stream: bytes.start..bytes.start + stride, stride })
    }

    /// Fills `out` with values of `width` bytes.
    pub fn decode(&mut self, page: &[u8], width: usize, out: &mut [u8]) -> FormatResult<()> {
        ensure_valid(out.len() / width <= self.first_stream.len(), TRUNCATED)?;
        for byte in 0..width {
            let stream = &page[self.first_stream.start + byte * self.stride..];
            out.chunks_exact_mut(width).zip(stream).for_each(|(value, from)| value[byte] = *from);
        }
        self.first_stream.start += out.len() / width;
        Ok(())
    }
}
