//! Compresses each slice of text as an independent gzip member or zstd frame, so that threads share no stream state.

use flate2::{Compress, Compression, FlushCompress, Status};
use spilljoin_common::{Error, KIB, Result};
use spilljoin_types::Codec;
use zstd::zstd_safe::CParameter;

const GZIP_LEVEL: u32 = 4;
const GZIP_WINDOW_BITS: u8 = 15;
const ZSTD_LEVEL: i32 = 3;

pub(crate) enum Compressor {
    Gzip(Compress),
    Zstd(zstd::bulk::Compressor<'static>),
}

impl Compressor {
    pub fn new(codec: Codec) -> Result<Self> {
        match codec {
            Codec::Gzip => Ok(Self::Gzip(Compress::new_gzip(Compression::new(GZIP_LEVEL), GZIP_WINDOW_BITS))),
            Codec::Zstd => {
                let mut zstd = zstd::bulk::Compressor::new(ZSTD_LEVEL).map_err(Error::wrap_internal)?;
                zstd.set_parameter(CParameter::ChecksumFlag(true)).map_err(Error::wrap_internal)?;
                Ok(Self::Zstd(zstd))
            }
        }
    }

    /// Returns the maximum memory of a compressor for `codec`.
    pub fn get_memory_bytes(codec: Codec) -> usize {
        match codec {
            Codec::Gzip => 512 * KIB,
            Codec::Zstd => 1536 * KIB,
        }
    }

    /// Returns the maximum compressed size of `len` bytes in either codec.
    pub fn get_max_compressed_bytes(len: usize) -> usize {
        len + len / 64 + KIB
    }

    /// Compresses `text` and appends it to `out`.
    pub fn compress(&mut self, text: &[u8], out: &mut Vec<u8>) -> Result<()> {
        out.reserve_exact(Self::get_max_compressed_bytes(text.len()));
        match self {
            Self::Gzip(gzip) => {
                gzip.reset();
                match gzip.compress_vec(text, out, FlushCompress::Finish).map_err(Error::wrap_internal)? {
                    Status::StreamEnd => Ok(()),
                    _ => Err(Error::internal("a gzip member exceeds its maximum compressed size")),
                }
            }
            Self::Zstd(zstd) => {
                let end = out.len() as u64;
                let mut tail = std::io::Cursor::new(out);
                tail.set_position(end);
                zstd.compress_to_buffer(text, &mut tail).map(drop).map_err(Error::wrap_internal)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zstd_context_stays_within_its_declared_memory() {
        let mut compressor = Compressor::new(Codec::Zstd).unwrap();
        for len in [1, 100 * KIB, 256 * KIB, 600 * KIB, 4096 * KIB] {
            compressor.compress(&vec![7; len], &mut Vec::new()).unwrap();
            let Compressor::Zstd(zstd) = &mut compressor else { unreachable!() };
            assert!(zstd.context_mut().sizeof() <= Compressor::get_memory_bytes(Codec::Zstd));
        }
    }
}
