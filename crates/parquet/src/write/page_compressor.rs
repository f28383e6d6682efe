//! Compresses the body of a page with the output's codec.

use spilljoin_common::{Error, KIB, Result, append_slices};
use spilljoin_types::ParquetCompression;
use zstd::stream::raw::{CParameter, Encoder, InBuffer, Operation, OutBuffer};

use crate::format::{SNAPPY, UNCOMPRESSED, ZSTD};
use crate::thrift;

const BLOCK_BYTES: usize = 64 * KIB;
/// The spare capacity that lets the caller insert a page header without another allocation.
const MAX_HEADER_BYTES: usize = 32;
/// The tag of a Snappy literal whose length, less one, follows in two bytes.
const LITERAL_TAG: u8 = 61 << 2;
const ZSTD_LEVEL: i32 = 3;
/// The window covers an ordinary page. With the table sizes, it bounds the context whatever the size of a page.
const ZSTD_PARAMETERS: [CParameter; 3] = [CParameter::WindowLog(17), CParameter::HashLog(15), CParameter::ChainLog(15)];
/// An upper bound on a zstd context with [`ZSTD_PARAMETERS`], and its output buffer.
const ZSTD_BYTES: usize = 1280 * KIB;

/// A part of a page's body, with the size of its values if that is fixed.
pub type BodyPart<'a> = (&'a [u8], Option<usize>);

/// Returns the `CompressionCodec` of `compression`.
pub fn get_codec_id(compression: ParquetCompression) -> i64 {
    match compression {
        ParquetCompression::Snappy => SNAPPY,
        ParquetCompression::Zstd => ZSTD,
        ParquetCompression::None => UNCOMPRESSED,
    }
}

#[derive(Default)]
pub struct PageCompressor {
    pub compression: ParquetCompression,
    snappy: spilljoin_snappy::Compressor,
    /// The context and its output buffer, which are created on first use.
    zstd: Option<(Encoder<'static>, Vec<u8>)>,
}

impl PageCompressor {
    /// Returns the memory that `compression` needs beyond that of Snappy.
    pub fn get_extra_bytes(compression: ParquetCompression) -> usize {
        if compression == ParquetCompression::Zstd { ZSTD_BYTES } else { 0 }
    }

    /// Returns the compressed concatenation of `parts`, which is never built, since a part may be a large value. Snappy
    /// writes only literals unless `should_search_matches`.
    pub fn compress(&mut self, parts: [BodyPart<'_>; 2], should_search_matches: bool) -> Result<Vec<u8>> {
        let (body_bytes, mut out) = (parts[0].0.len() + parts[1].0.len(), Vec::new());
        match self.compression {
            ParquetCompression::Snappy => {
                thrift::push_varint(body_bytes as u64, &mut out);
                parts.into_iter().for_each(|part| self.push_snappy_blocks(part, should_search_matches, &mut out));
            }
            ParquetCompression::Zstd => {
                self.push_zstd_frame(parts.map(|part| part.0), &mut out).map_err(Error::wrap_internal)?;
            }
            ParquetCompression::None => {
                out.reserve_exact(body_bytes + MAX_HEADER_BYTES);
                append_slices(&mut out, parts.map(|part| part.0));
            }
        }
        Ok(out)
    }

    fn push_snappy_blocks(&mut self, (bytes, width): BodyPart<'_>, should_search_matches: bool, out: &mut Vec<u8>) {
        for block in bytes.chunks(BLOCK_BYTES) {
            if should_search_matches {
                self.snappy.compress_block(block, width, out);
            } else {
                let [low, high] = ((block.len() - 1) as u16).to_le_bytes();
                let tag = [LITERAL_TAG, low, high];
                out.reserve_exact(tag.len() + block.len() + MAX_HEADER_BYTES);
                append_slices(out, [&tag, block]);
            }
        }
    }

    fn push_zstd_frame(&mut self, parts: [&[u8]; 2], out: &mut Vec<u8>) -> std::io::Result<()> {
        let (encoder, buffer) = match &mut self.zstd {
            Some(zstd) => zstd,
            empty => {
                let mut encoder = Encoder::new(ZSTD_LEVEL)?;
                ZSTD_PARAMETERS.into_iter().try_for_each(|parameter| encoder.set_parameter(parameter))?;
                empty.insert((encoder, Vec::with_capacity(BLOCK_BYTES)))
            }
        };
        encoder.reinit()?;
        encoder.set_pledged_src_size(Some((parts[0].len() + parts[1].len()) as u64))?;
        let mut move_output = |buffer: &mut Vec<u8>| {
            out.reserve_exact(buffer.len() + MAX_HEADER_BYTES);
            out.append(buffer);
        };
        for part in parts {
            let mut input = InBuffer::around(part);
            while input.pos() < part.len() {
                encoder.run(&mut input, &mut OutBuffer::around(buffer))?;
                move_output(buffer);
            }
        }
        loop {
            let remaining_bytes = encoder.finish(&mut OutBuffer::around(buffer), true)?;
            move_output(buffer);
            if remaining_bytes == 0 {
                return Ok(());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use zstd::zstd_safe::CCtx;

    use super::*;

    #[test]
    fn zstd_frame_is_the_concatenation_of_both_parts() {
        let mut compressor = PageCompressor { compression: ParquetCompression::Zstd, ..PageCompressor::default() };
        let mut random = fastrand::Rng::with_seed(1);
        for lengths in [[0, 0], [5, 0], [0, 70 * KIB], [200 * KIB, 900 * KIB]] {
            let [first, second] = lengths.map(|len| Vec::from_iter((0..len).map(|_| random.u8(..100))));
            let frame = compressor.compress([(&first, None), (&second, None)], true).unwrap();
            assert_eq!(zstd::decode_all(&frame[..]).unwrap(), [first, second].concat());
        }
    }

    #[test]
    fn zstd_context_stays_within_its_declared_memory() {
        let mut context = CCtx::create();
        for parameter in [CParameter::CompressionLevel(ZSTD_LEVEL)].into_iter().chain(ZSTD_PARAMETERS) {
            context.set_parameter(parameter).unwrap();
        }
        let (input, mut output) = (vec![7; 4096 * KIB], Vec::with_capacity(BLOCK_BYTES));
        context.compress_stream(&mut OutBuffer::around(&mut output), &mut InBuffer::around(&input)).unwrap();
        assert!(context.sizeof() + BLOCK_BYTES <= ZSTD_BYTES, "{}", context.sizeof());
    }
}
