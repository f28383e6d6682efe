//! The spill block format. A block is the unit of compression, checksumming and reading.
//!
//! ```text
//! frame = length:u32 checksum:u64 archive      the checksum is the xxh3 of the archive
//! archive = the rkyv serialization of `Block`
//! ```

use std::ops::Range;

use rkyv::rancor::Failure;
use rkyv::with::InlineAsBox;
use spilljoin_common::{Error, ErrorKind, Result};
use xxhash_rust::xxh3::xxh3_64;
use zstd::bulk::{Compressor, Decompressor};

use crate::TempFile;

/// The size of a [`BlockHeader`] on disk.
pub const BLOCK_HEADER_BYTES: usize = 12;
/// The maximum number of bytes that the rkyv archive adds to a block's content.
pub const BLOCK_ARCHIVE_BYTES: usize = 32;

#[derive(rkyv::Archive, rkyv::Serialize)]
struct Block<'a> {
    /// The uncompressed length of the content.
    len: u32,
    is_compressed: bool,
    #[rkyv(with = InlineAsBox)]
    stored: &'a [u8],
}

/// Encodes blocks as frames. The zstd context is created on first use.
#[derive(Default)]
pub struct BlockEncoder {
    compressor: Option<Compressor<'static>>,
    compressed: Vec<u8>,
}

impl BlockEncoder {
    /// Appends `content` to `out` as one frame. It is compressed if `level` is set and compression makes it smaller.
    pub fn encode(&mut self, content: &[u8], level: Option<i32>, out: &mut Vec<u8>) -> Result<()> {
        self.compressed.clear();
        if let Some(level) = level {
            let compressor = match &mut self.compressor {
                Some(compressor) => compressor,
                empty => empty.insert(Compressor::new(level).map_err(Error::wrap_internal)?),
            };
            self.compressed.reserve(zstd::zstd_safe::compress_bound(content.len()));
            compressor.compress_to_buffer(content, &mut self.compressed).map_err(Error::wrap_internal)?;
        }
        let is_compressed = (1..content.len()).contains(&self.compressed.len());
        let stored = if is_compressed { &self.compressed } else { content };
        let start = out.len();
        out.extend_from_slice(&[0; BLOCK_HEADER_BYTES]);
        let block = Block { len: content.len() as u32, is_compressed, stored };
        rkyv::api::high::to_bytes_in::<_, Failure>(&block, &mut *out).map_err(Error::wrap_internal)?;
        let (header, archive) = out[start..].split_at_mut(BLOCK_HEADER_BYTES);
        header[..4].copy_from_slice(&(archive.len() as u32).to_le_bytes());
        header[4..].copy_from_slice(&xxh3_64(archive).to_le_bytes());
        Ok(())
    }
}

/// The length and checksum of the archive that follows.
#[derive(Clone, Copy, Default)]
pub struct BlockHeader {
    /// The length of the archive in bytes.
    pub len: usize,
    checksum: u64,
}

impl BlockHeader {
    /// Parses a header.
    pub fn read(bytes: &[u8; BLOCK_HEADER_BYTES]) -> Self {
        let [a, b, c, d, checksum @ ..] = *bytes;
        Self { len: u32::from_le_bytes([a, b, c, d]) as usize, checksum: u64::from_le_bytes(checksum) }
    }
}

/// Decodes frames. The cursors of one merge share a decoder, because a zstd context is larger than a block.
#[derive(Default)]
pub struct BlockDecoder {
    decompressor: Option<Decompressor<'static>>,
    content: Vec<u8>,
}

impl BlockDecoder {
    /// Reads the first block in the range `unread` of `file`, and advances `unread` past it. Leaves its content at the
    /// start of `buffer`, and returns the content's length.
    pub fn read_block(&mut self, file: &TempFile, unread: &mut Range<u64>, buffer: &mut Vec<u8>) -> Result<usize> {
        let mut header = [0; BLOCK_HEADER_BYTES];
        file.read_exact_at(&mut header, unread.start)?;
        let (header, archive_offset) = (BlockHeader::read(&header), unread.start + BLOCK_HEADER_BYTES as u64);
        unread.start = archive_offset + header.len as u64;
        if header.len > buffer.len() || unread.start > unread.end {
            return Err(create_corrupt_block_error());
        }
        file.read_exact_at(&mut buffer[..header.len], archive_offset)?;
        self.decode(header, buffer)
    }

    /// Validates the archive at the start of `buffer`, replaces it with its content, and returns the content's length.
    pub fn decode(&mut self, header: BlockHeader, buffer: &mut Vec<u8>) -> Result<usize> {
        let archive = buffer.get(..header.len).filter(|archive| xxh3_64(archive) == header.checksum);
        let block = rkyv::access::<ArchivedBlock<'_>, Failure>(archive.ok_or_else(create_corrupt_block_error)?)
            .map_err(|error| create_corrupt_block_error().with_source(error))?;
        let len = block.len.to_native() as usize;
        if !block.is_compressed {
            // rkyv serializes referenced data before the struct, so uncompressed content is already at offset 0.
            return (block.stored.as_ptr() == buffer.as_ptr() && block.stored.len() == len)
                .then_some(len)
                .ok_or_else(create_corrupt_block_error);
        }
        let decompressor = match &mut self.decompressor {
            Some(decompressor) => decompressor,
            empty => empty.insert(Decompressor::new().map_err(Error::wrap_internal)?),
        };
        self.content.resize(buffer.len(), 0);
        let decompressed_len = decompressor.decompress_to_buffer(&block.stored, &mut self.content[..]).ok();
        std::mem::swap(buffer, &mut self.content);
        decompressed_len.filter(|decompressed_len| *decompressed_len == len).ok_or_else(create_corrupt_block_error)
    }
}

/// Returns the error for a block that fails validation.
pub fn create_corrupt_block_error() -> Error {
    Error::new(ErrorKind::Io, "a spill block is corrupt: it fails its checksum or length check")
        .remedy("check this machine's disk and memory, or give --temp-dir another disk")
}
