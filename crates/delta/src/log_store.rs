//! Reads the files of a log in large blocks, through a first-in, first-out cache.
//!
//! The kernel reads most log files several times: for the metadata, and for each replay. In an object store each open
//! and each read is a request, so a file is opened once, and its blocks are kept while they fit.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use spilljoin_common::{KIB, MIB, Reservation, Result};
use spilljoin_storage::{InputFile, RuntimeEnv};

use crate::LOG_PURPOSE;
use crate::error::create_log_error;
use crate::replay_memory::ResidentMemory;

/// A block has the memory limit divided by this, within [`BLOCK_BYTES`].
const BLOCK_DIVISOR: usize = 64;
const BLOCK_BYTES: Range<usize> = 64 * KIB..8 * MIB;
/// While the log is read, the cache takes the available memory divided by this, within [`CACHED_BLOCK_COUNT`] blocks.
const CACHE_DIVISOR: usize = 4;
const CACHED_BLOCK_COUNT: Range<usize> = 2..8;
/// The memory of an open file or of a cached block, excluding its path and its content.
const ENTRY_BYTES: usize = 384;
/// Copies of a path that an open file keeps.
const PATH_COPY_COUNT: usize = 3;

/// The index of a file in the order of opening, and the index of a block in it.
type BlockKey = (usize, u64);

pub(crate) struct LogStore {
    /// The table's directory.
    pub root: PathBuf,
    pub env: RuntimeEnv,
    pub resident_memory: ResidentMemory,
    block_bytes: usize,
    files: Mutex<HashMap<PathBuf, (usize, InputFile, Reservation)>>,
    cache: Mutex<BlockCache>,
}

#[derive(Default)]
struct BlockCache {
    blocks: HashMap<BlockKey, Bytes>,
    /// The keys of `blocks`, oldest first.
    keys: VecDeque<BlockKey>,
    used_bytes: usize,
}

impl BlockCache {
    fn shrink_to(&mut self, max_bytes: usize) {
        while self.used_bytes > max_bytes
            && let Some(block) = self.keys.pop_front().and_then(|key| self.blocks.remove(&key))
        {
            self.used_bytes -= block.len() + ENTRY_BYTES;
        }
    }
}

impl LogStore {
    pub fn new(root: &Path, env: &RuntimeEnv) -> Result<Self> {
        let block_bytes = (env.memory_pool.limit_bytes() / BLOCK_DIVISOR).clamp(BLOCK_BYTES.start, BLOCK_BYTES.end);
        let resident_memory = ResidentMemory::new(&env.memory_pool)?;
        Ok(Self {
            root: root.to_owned(),
            env: env.clone(),
            resident_memory,
            block_bytes,
            files: Mutex::default(),
            cache: Mutex::default(),
        })
    }

    /// Returns the file at `path`, which is opened only on the first call.
    pub fn open_file(self: &Arc<Self>, path: &Path) -> Result<LogFile> {
        self.env.cancellation.check()?;
        let mut files = self.files.lock();
        if let Some((index, input, _)) = files.get(path) {
            return Ok(LogFile { store: self.clone(), index: *index, input: input.clone() });
        }
        let entry_bytes = ENTRY_BYTES + PATH_COPY_COUNT * path.as_os_str().len();
        let reservation = self.env.memory_pool.reserve(entry_bytes, LOG_PURPOSE)?;
        let (index, input) = (files.len(), InputFile::open(path, &self.env)?);
        let mut closed_input = input.clone();
        closed_input.close();
        files.insert(path.to_owned(), (index, closed_input, reservation));
        Ok(LogFile { store: self.clone(), index, input })
    }

    /// Returns the content of the file at `path`, and caches nothing.
    pub fn read_file(&self, path: &Path) -> Result<Bytes> {
        self.env.cancellation.check()?;
        let input = InputFile::open(path, &self.env)?;
        self.allocate_bytes(input.size().unwrap_or(0) as usize, |buffer| match buffer {
            [] => Ok(()),
            _ => input.read_exact_at(buffer, 0),
        })
    }

    /// Shrinks the cache to the size of one block, for the time in which the log is not read.
    pub fn trim_cache(&self) {
        self.cache.lock().shrink_to(self.block_bytes);
    }

    /// Returns `len` bytes that `fill` initializes. They stay reserved until their last slice is dropped.
    fn allocate_bytes(&self, len: usize, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Bytes> {
        let reservation = self.env.memory_pool.reserve(len.saturating_add(ENTRY_BYTES), LOG_PURPOSE)?;
        let mut buffer = vec![0; len];
        fill(&mut buffer)?;
        Ok(Bytes::from_owner(ReservedBuffer { buffer, _reservation: reservation }))
    }
}

struct ReservedBuffer {
    buffer: Vec<u8>,
    _reservation: Reservation,
}

impl AsRef<[u8]> for ReservedBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

/// A commit, a checkpoint or a sidecar.
#[derive(Clone)]
pub(crate) struct LogFile {
    store: Arc<LogStore>,
    index: usize,
    input: InputFile,
}

impl LogFile {
    pub fn name(&self) -> &str {
        self.input.name()
    }

    pub fn size(&self) -> u64 {
        self.input.size().unwrap_or(0)
    }

    pub fn reserve_memory(&self, bytes: usize) -> Result<Reservation> {
        self.store.env.memory_pool.reserve(bytes, LOG_PURPOSE)
    }

    /// Returns the bytes from `offset` to the end of its block, which are empty only at the end of the file.
    pub fn read_block(&self, offset: u64) -> Result<Bytes> {
        let LogStore { env, block_bytes, cache, .. } = &*self.store;
        env.cancellation.check()?;
        if offset >= self.size() {
            return Ok(Bytes::new());
        }
        let key = (self.index, offset / *block_bytes as u64);
        let start = key.1 * *block_bytes as u64;
        let mut cache = cache.lock();
        if !cache.blocks.contains_key(&key) {
            let len = (self.size() - start).min(*block_bytes as u64) as usize;
            let block_count = (env.memory_pool.available_bytes() + cache.used_bytes) / CACHE_DIVISOR / block_bytes;
            cache.shrink_to(block_count.clamp(CACHED_BLOCK_COUNT.start, CACHED_BLOCK_COUNT.end) * block_bytes - len);
            let block = self.store.allocate_bytes(len, |buffer| self.input.read_exact_at(buffer, start))?;
            cache.blocks.insert(key, block);
            cache.keys.push_back(key);
            cache.used_bytes += len + ENTRY_BYTES;
        }
        Ok(cache.blocks[&key].slice((offset - start) as usize..))
    }

    /// Returns a copy of the `len` bytes at `offset`, which keeps no block alive.
    pub fn read_range(&self, mut offset: u64, len: usize) -> Result<Bytes> {
        if offset.checked_add(len as u64).is_none_or(|end| end > self.size()) {
            return Err(create_log_error("the file is truncated"));
        }
        self.store.allocate_bytes(len, |mut buffer| {
            while !buffer.is_empty() {
                let block = self.read_block(offset)?;
                let (part, rest) = buffer.split_at_mut(block.len().min(buffer.len()));
                part.copy_from_slice(&block[..part.len()]);
                (offset, buffer) = (offset + part.len() as u64, rest);
            }
            Ok(())
        })
    }
}
