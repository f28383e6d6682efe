//! The compressor, which chooses for each block between the integer encoder and the general one of the `snap` crate.

use crate::integers::{count_repeats, encode_integers, get_buffer_bytes};

/// The largest span of input that is compressed as a unit. No copy reaches outside its block.
pub const MAX_BLOCK_BYTES: usize = 64 << 10;
/// The encoders are compared on this prefix of a block.
const SAMPLE_BYTES: usize = 4 << 10;
/// Below this size, the comparison costs more than it saves.
const MIN_INTEGER_BLOCK_BYTES: usize = 4 * SAMPLE_BYTES;
/// The integer encoder is chosen if its sample has at most this percentage of the general encoder's size.
const MAX_SIZE_PERCENT: usize = 105;
/// The general encoder is chosen if over one in this many values is also in the sample, since it copies whole values.
const VALUES_PER_REPEAT: usize = 192;

type IntegerEncoder = fn(&[u8], &mut [u8]) -> usize;

/// Reusable buffers for compression, of at most `Compressor::BYTES`.
pub struct Compressor {
    general: snap::raw::Encoder,
    buffer: Vec<u8>,
}

impl Default for Compressor {
    fn default() -> Self {
        Self { general: snap::raw::Encoder::new(), buffer: Vec::new() }
    }
}

impl Compressor {
    /// Upper bound on the heap memory of a compressor: one block's output and a hash table.
    pub const BYTES: usize = 2 * MAX_BLOCK_BYTES;

    /// Appends the elements of `block`, which has at most `MAX_BLOCK_BYTES`, to `output`. The caller writes the length
    /// that starts a stream. The capacity of `output` grows by no more than is needed.
    ///
    /// `value_width` is the size in bytes of the values that `block` consists of, if they have one size. It affects only
    /// the speed and the size.
    pub fn compress_block(&mut self, block: &[u8], value_width: Option<usize>, output: &mut Vec<u8>) {
        assert!(block.len() <= MAX_BLOCK_BYTES, "a block of {} bytes exceeds MAX_BLOCK_BYTES", block.len());
        if self.buffer.is_empty() {
            self.buffer = vec![0; snap::raw::max_compress_len(MAX_BLOCK_BYTES).max(get_buffer_bytes(MAX_BLOCK_BYTES))];
        }
        let elements = if value_width == Some(8)
            && let Some(encode) = self.choose_integer_encoder(block)
        {
            let len = encode(block, &mut self.buffer);
            &self.buffer[..len]
        } else {
            self.encode_general(block)
        };
        output.reserve_exact(elements.len());
        output.extend_from_slice(elements);
    }

    fn choose_integer_encoder(&mut self, block: &[u8]) -> Option<IntegerEncoder> {
        if block.len() < MIN_INTEGER_BLOCK_BYTES {
            return None;
        }
        let (sample, rest) = block.split_at(SAMPLE_BYTES);
        let values = rest.as_chunks().0;
        if count_repeats(values, sample.as_chunks().0) * VALUES_PER_REPEAT > values.len() {
            return None;
        }
        let max_len = (self.encode_general(sample).len() * MAX_SIZE_PERCENT / 100).min(SAMPLE_BYTES);
        let encoders: [IntegerEncoder; 3] = [encode_integers::<1>, encode_integers::<2>, encode_integers::<3>];
        let sizes = encoders.map(|encode| (encode(sample, &mut self.buffer), encode));
        let (len, encode) = sizes.into_iter().min_by_key(|(len, _)| *len)?;
        (len <= max_len).then_some(encode)
    }

    fn encode_general(&mut self, block: &[u8]) -> &[u8] {
        #[expect(clippy::expect_used, reason = "`snap` fails only for an input over 4 GiB or a short buffer")]
        let len = self.general.compress(block, &mut self.buffer).expect("the buffer holds any block");
        let varint_bytes = self.buffer.iter().take_while(|byte| **byte >= 0x80).count() + 1;
        &self.buffer[varint_bytes..len]
    }
}
