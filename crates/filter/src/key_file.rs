//! The key file format, specified in docs/key-files.md. Users store these files, so every version must stay readable.

use std::io::{self, BufReader, BufWriter, Read, Write};

use spilljoin_common::{Error, KIB, MemoryPool, Result};
use spilljoin_types::push_length_prefixed;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::bloom::{Block, get_block_index, insert_into_block};
use crate::{BloomFilter, BloomFilterBuilder, KeySet, KeySetBuilder};

const MAGIC: [u8; 8] = *b"\x89SJKEYS\n";
/// The newest version. Version 1 has no part descriptors, and is still written for keys whose descriptors are all zero.
const VERSION: u32 = 2;
const HEADER_BYTES: usize = 40;
const EXACT: u8 = 0;
const BLOOM: u8 = 1;
const IO_BUFFER_BYTES: usize = 64 * KIB;
const MAX_BATCH_BYTES: usize = 16 * KIB;
const MAX_BATCH_KEYS: usize = 256;

/// The encoding of a file's keys, which a later job must reproduce for its own keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyDescriptor {
    /// For each part of a key, two bytes that describe its type.
    pub part_descriptors: Vec<[u8; 2]>,
    /// One bit for each rule of `--match`.
    pub rules: u8,
}

/// The content of a key file.
#[derive(Debug)]
pub enum KeyFileContents {
    /// The exact set of keys.
    Exact(KeySet),
    /// A Bloom filter of the keys.
    Bloom(BloomFilter),
}

/// Writes a key file of any size in constant memory, from distinct keys in hash order.
pub struct KeyFileWriter<W: Write> {
    out: BufWriter<W>,
    checksum: Xxh3,
    /// `None` for an exact file.
    bloom: Option<BloomState>,
    key_buffer: Vec<u8>,
}

/// The progress of a Bloom filter that is written one block at a time.
struct BloomState {
    block_count: u64,
    written_count: u64,
    current_block: Block,
}

impl<W: Write> KeyFileWriter<W> {
    /// Returns the size of `key` in an exact file.
    pub fn get_stored_bytes(key: &[u8]) -> u64 {
        key.len() as u64 + if key.len() < 255 { 1 } else { 5 }
    }

    /// Starts a file of `key_count` keys whose stored sizes total `key_bytes`. With a false-positive `rate`, it is a
    /// Bloom filter.
    pub fn new(out: W, descriptor: &KeyDescriptor, key_count: u64, key_bytes: u64, rate: Option<f64>) -> Result<Self> {
        let body_bytes = rate.map_or(key_bytes, |rate| BloomFilterBuilder::estimate_bytes(key_count, rate));
        let type_and_rules = [if rate.is_some() { BLOOM } else { EXACT }, descriptor.rules];
        let part_count = u16::try_from(descriptor.part_descriptors.len());
        let parts = part_count.map_err(|_| Error::usage("a saved key may have at most 65,535 parts"))?.to_le_bytes();
        let descriptors = descriptor.part_descriptors.as_flattened();
        let version: u32 = if descriptors.iter().all(|byte| *byte == 0) { 1 } else { VERSION };
        let mut header = [
            &MAGIC[..],
            &version.to_le_bytes(),
            &type_and_rules,
            &parts,
            &key_count.to_le_bytes(),
            &body_bytes.to_le_bytes(),
        ]
        .concat();
        header.extend(xxh3_64(&header).to_le_bytes());
        if version > 1 {
            header.extend(descriptors.iter().copied().chain(xxh3_64(descriptors).to_le_bytes()));
        }
        let mut out = BufWriter::with_capacity(IO_BUFFER_BYTES, out);
        out.write_all(&header).map_err(convert_io_error)?;
        let bloom = rate.map(|_| BloomState {
            block_count: body_bytes / size_of::<Block>() as u64,
            written_count: 0,
            current_block: Block::default(),
        });
        Ok(Self { out, checksum: Xxh3::new(), bloom, key_buffer: Vec::new() })
    }

    /// Adds the next key.
    pub fn push(&mut self, hash: u64, key: &[u8]) -> Result<()> {
        if let Some(BloomState { block_count, .. }) = self.bloom {
            self.write_blocks_before(get_block_index(hash, block_count))?;
            self.bloom.iter_mut().for_each(|bloom| insert_into_block(&mut bloom.current_block, hash));
            return Ok(());
        }
        self.key_buffer.clear();
        push_length_prefixed(key, &mut self.key_buffer);
        self.checksum.update(&self.key_buffer);
        self.out.write_all(&self.key_buffer).map_err(convert_io_error)
    }

    fn write_blocks_before(&mut self, end: u64) -> Result<()> {
        while let Some(bloom) = self.bloom.as_mut().filter(|bloom| bloom.written_count < end.min(bloom.block_count)) {
            let bytes = std::mem::take(&mut bloom.current_block).map(u32::to_le_bytes);
            self.checksum.update(bytes.as_flattened());
            self.out.write_all(bytes.as_flattened()).map_err(convert_io_error)?;
            bloom.written_count += 1;
        }
        Ok(())
    }

    /// Completes the file.
    pub fn finish(mut self) -> Result<()> {
        self.write_blocks_before(u64::MAX)?;
        self.out
            .write_all(&self.checksum.digest().to_le_bytes())
            .and_then(|()| self.out.flush())
            .map_err(convert_io_error)
    }
}

/// A key file whose header has been checked.
pub struct KeyFileReader<R> {
    input: BufReader<R>,
    /// The encoding of its keys.
    pub descriptor: KeyDescriptor,
    /// The number of distinct keys.
    pub key_count: u64,
    filter_type: u8,
    /// The unread size of the body.
    body_bytes: u64,
}

impl<R: Read> KeyFileReader<R> {
    /// Reads the header.
    pub fn open(input: R) -> Result<Self> {
        let mut input = BufReader::with_capacity(IO_BUFFER_BYTES, input);
        let mut header = Vec::new();
        input.by_ref().take(HEADER_BYTES as u64).read_to_end(&mut header).map_err(convert_io_error)?;
        if !header.starts_with(&MAGIC) {
            return Err(Error::data("this is not a key file").remedy("make one with `spilljoin keys`"));
        }
        let read_integer = |offset: usize, len: usize| {
            let bytes = header.get(offset..offset + len).ok_or_else(|| create_corruption_error("it is cut short"))?;
            Ok(bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte)))
        };
        let version: u64 = read_integer(8, 4)?;
        if version > VERSION.into() {
            return Err(Error::data(format!("this key file has version {version}, and the newest known is {VERSION}"))
                .remedy("upgrade spilljoin, or make the file again with this version"));
        }
        if read_integer(32, 8)? != xxh3_64(&header[..32]) || header[12] > BLOOM {
            return Err(create_corruption_error("its header fails its checksum"));
        }
        let mut part_descriptors = vec![[0; 2]; read_integer(14, 2)? as usize];
        if version > 1 {
            let mut checksum = [0; 8];
            input.read_exact(part_descriptors.as_flattened_mut()).map_err(convert_io_error)?;
            input.read_exact(&mut checksum).map_err(convert_io_error)?;
            if u64::from_le_bytes(checksum) != xxh3_64(part_descriptors.as_flattened()) {
                return Err(create_corruption_error("its key types fail their checksum"));
            }
        }
        let descriptor = KeyDescriptor { rules: header[13], part_descriptors };
        Ok(Self {
            input,
            descriptor,
            key_count: read_integer(16, 8)?,
            filter_type: header[12],
            body_bytes: read_integer(24, 8)?,
        })
    }

    /// Returns whether the file holds a Bloom filter.
    pub fn is_bloom(&self) -> bool {
        self.filter_type == BLOOM
    }

    /// Loads the keys into at most `limit_bytes` of `memory_pool`. `hash` is the hash function that they were saved
    /// with. For each key of an exact set, `recode_key` appends the bytes to insert, or returns false to skip the key.
    pub fn load(
        mut self,
        memory_pool: &MemoryPool,
        limit_bytes: usize,
        hash: fn(&[u8]) -> u64,
        mut recode_key: impl FnMut(&[u8], &mut Vec<u8>) -> Result<bool>,
    ) -> Result<KeyFileContents> {
        let required_bytes = match self.filter_type {
            BLOOM => self.body_bytes,
            _ => KeySetBuilder::estimate_bytes(self.key_count.min(1 << 48), self.body_bytes.min(1 << 56)),
        };
        let required_bytes = usize::try_from(required_bytes).unwrap_or(usize::MAX);
        let create_memory_error = || {
            MemoryPool::create_shortfall_error(required_bytes, limit_bytes, "the key file")
                .remedy("raise --memory, or save the keys with --bloom 0.01")
        };
        let mut checksum = Xxh3::new();
        let contents = match self.filter_type {
            _ if self.body_bytes > limit_bytes as u64 => return Err(create_memory_error()),
            BLOOM if required_bytes == 0 || required_bytes % size_of::<Block>() != 0 => {
                return Err(create_corruption_error("its size is impossible"));
            }
            BLOOM => {
                let mut builder =
                    BloomFilterBuilder::new(memory_pool.try_reserve(required_bytes).ok_or_else(create_memory_error)?)?;
                let bytes = bytemuck::cast_slice_mut(&mut builder.0);
                self.input.read_exact(bytes).map_err(convert_io_error)?;
                checksum.update(bytes);
                builder.0.as_flattened_mut().iter_mut().for_each(|word| *word = u32::from_le(*word));
                KeyFileContents::Bloom(builder.finish())
            }
            _ => {
                let builder = KeySetBuilder::new(memory_pool, limit_bytes, 1)?;
                let (mut stored_bytes, mut stored_keys) = (Vec::new(), Vec::new());
                let (mut bytes, mut keys, mut rejected) = (Vec::new(), Vec::new(), Vec::new());
                while self.body_bytes > 0 {
                    self.read_keys(&mut stored_bytes, &mut stored_keys)?;
                    checksum.update(&stored_bytes);
                    bytes.clear();
                    keys.clear();
                    for stored_key in &stored_keys {
                        let start = bytes.len();
                        if recode_key(&stored_bytes[stored_key.clone()], &mut bytes)? {
                            keys.push(start..bytes.len());
                        }
                    }
                    let hashes: Vec<_> = keys.iter().map(|key| hash(&bytes[key.clone()])).collect();
                    builder.insert(&hashes, |row| &bytes[keys[row].clone()], &mut rejected)?;
                    if !rejected.is_empty() {
                        return Err(create_memory_error());
                    }
                }
                KeyFileContents::Exact(builder.finish())
            }
        };
        let mut trailer = Vec::new();
        self.input.take(9).read_to_end(&mut trailer).map_err(convert_io_error)?;
        match trailer.len() {
            _ if trailer == checksum.digest().to_le_bytes() => Ok(contents),
            ..8 => Err(create_corruption_error("it is cut short")),
            _ => Err(create_corruption_error("it fails its checksum")),
        }
    }

    /// Reads a batch of stored keys into `bytes`, and their ranges into `keys`.
    fn read_keys(&mut self, bytes: &mut Vec<u8>, keys: &mut Vec<std::ops::Range<usize>>) -> Result<()> {
        bytes.clear();
        keys.clear();
        while self.body_bytes > 0 && bytes.len() < MAX_BATCH_BYTES && keys.len() < MAX_BATCH_KEYS {
            let len = match self.read_body(1, bytes)? {
                [u8::MAX] => self.read_body(4, bytes)?.iter().rev().fold(0, |len, byte| len << 8 | usize::from(*byte)),
                short => short[0].into(),
            };
            self.read_body(len, bytes)?;
            keys.push(bytes.len() - len..bytes.len());
        }
        Ok(())
    }

    fn read_body<'b>(&mut self, len: usize, bytes: &'b mut Vec<u8>) -> Result<&'b [u8]> {
        self.body_bytes = self
            .body_bytes
            .checked_sub(len as u64)
            .ok_or_else(|| create_corruption_error("a key runs past its end"))?;
        let start = bytes.len();
        bytes.resize(start + len, 0);
        self.input.read_exact(&mut bytes[start..]).map_err(convert_io_error)?;
        Ok(&bytes[start..])
    }
}

fn create_corruption_error(reason: &str) -> Error {
    Error::data(format!("the key file is damaged: {reason}"))
        .remedy("copy it again, or make it again with `spilljoin keys`")
}

fn convert_io_error(error: io::Error) -> Error {
    error.downcast().unwrap_or_else(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => create_corruption_error("it is cut short").with_source(error),
        _ => Error::io("use the key file", &error),
    })
}
