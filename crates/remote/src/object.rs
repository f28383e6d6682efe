//! Ranged reads of one version of an object. A declared range has a window of blocks, which are fetched in parallel and
//! slide forward as it is read. Any other read is a request of its own.

use std::any::Any;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::{fmt, io};

use futures::FutureExt;
use parking_lot::Mutex;
use spilljoin_common::{KIB, MIB, Result};
use spilljoin_storage::{FileVersion, PREFETCH_PAGE_BYTES, ReadableFile};

use crate::block_cache::{Block, BlockCache, Pages};
use crate::store::ObjectClient;

/// A shorter read that no window covers fetches this much, since the following bytes are usually read next.
const MIN_REQUEST_BYTES: u64 = 64 * KIB as u64;
/// A window is divided into this many requests, within the limits below.
const BLOCKS_PER_WINDOW: usize = 8;
const MIN_BLOCK_BYTES: usize = 2 * MIB;
const MAX_BLOCK_BYTES: usize = 8 * MIB;

/// An open object. Clones share its blocks.
#[derive(Clone)]
pub(crate) struct RemoteObject(Arc<ObjectState>);

/// Weak references, by byte range.
type RangeList<T> = Mutex<Vec<(Range<u64>, Weak<T>)>>;

struct ObjectState {
    client: ObjectClient,
    version: FileVersion,
    cache: Arc<BlockCache>,
    blocks: RangeList<Block>,
    windows: RangeList<Mutex<Window>>,
}

/// The blocks that are held for a range that is being read in order.
struct Window {
    range: Range<u64>,
    window_bytes: u64,
    block_bytes: u64,
    /// Consecutive blocks that end at `fetched_end`.
    blocks: VecDeque<Arc<Block>>,
    fetched_end: u64,
}

impl Window {
    /// Releases the blocks that a reader at `offset` has passed, and starts the requests of the next ones.
    fn advance(&mut self, object: &RemoteObject, offset: u64) {
        if self.range.end - self.range.start > self.window_bytes {
            // Other threads may still be reading shortly before `offset`.
            let lag_bytes = self.window_bytes / BLOCKS_PER_WINDOW as u64;
            while self.blocks.pop_front_if(|block| block.range.end + lag_bytes <= offset).is_some() {}
            let is_rewound =
                offset == self.range.start && self.blocks.front().is_none_or(|block| block.range.start > offset);
            if is_rewound || offset > self.fetched_end {
                self.blocks.clear();
                self.fetched_end = offset;
            }
        }
        while self.fetched_end < self.range.end {
            let end = self.range.end.min(self.fetched_end + self.block_bytes);
            let held_start = self.blocks.front().map_or(self.fetched_end, |block| block.range.start);
            if end - held_start.max(self.range.start) > self.window_bytes && self.fetched_end > offset {
                break;
            }
            let block = object.find_block(self.fetched_end).or_else(|| object.try_fetch_block(self.fetched_end..end));
            let Some(block) = block else { break };
            self.fetched_end = block.range.end;
            self.blocks.push_back(block);
        }
    }
}

impl RemoteObject {
    pub fn new(client: ObjectClient, version: FileVersion, cache: Arc<BlockCache>) -> Self {
        Self(Arc::new(ObjectState { client, version, cache, blocks: Mutex::default(), windows: Mutex::default() }))
    }

    /// Caches `pages`, which hold the first `len` bytes.
    pub fn add_head(&self, len: u64, pages: Pages) {
        self.add_block(Block { range: 0..len, pages: std::future::ready(Ok(Arc::new(pages))).boxed().shared() });
    }

    fn add_block(&self, block: Block) -> Arc<Block> {
        let (block, mut blocks) = (Arc::new(block), self.0.blocks.lock());
        blocks.retain(|(_, block)| block.strong_count() > 0);
        blocks.push((block.range.clone(), Arc::downgrade(&block)));
        self.0.cache.retain_if_small(&block);
        block
    }

    fn find_block(&self, offset: u64) -> Option<Arc<Block>> {
        self.0.blocks.lock().iter().filter(|(range, _)| range.contains(&offset)).find_map(|(_, block)| block.upgrade())
    }

    /// Starts the request for `range`, if the pool has pages for it.
    fn try_fetch_block(&self, range: Range<u64>) -> Option<Arc<Block>> {
        let mut pages = self.0.cache.try_allocate(range.end - range.start)?;
        let (client, version, fetched_range) = (self.0.client.clone(), self.0.version, range.clone());
        let request = self.0.client.store.network.spawn(async move {
            client.fetch_range(version, fetched_range, pages.list_buffers()).await?;
            Ok(Arc::new(pages))
        });
        Some(self.add_block(Block { range, pages: request.boxed().shared() }))
    }

    fn advance_windows(&self, offset: u64) {
        let windows = self.0.windows.lock();
        let containing = windows.iter().filter(|(range, _)| range.contains(&offset));
        containing.filter_map(|(_, window)| window.upgrade()).for_each(|window| window.lock().advance(self, offset));
    }

    fn read_range(&self, mut buffer: &mut [u8], mut offset: u64) -> Result<()> {
        let ObjectState { client, version, .. } = &*self.0;
        let (network, end) = (&client.store.network, offset + buffer.len() as u64);
        while offset < end {
            self.advance_windows(offset);
            let try_fetch_short_block = || {
                let block_end = version.size.min(offset + MIN_REQUEST_BYTES);
                (end <= block_end).then(|| self.try_fetch_block(offset..block_end))?
            };
            let Some(block) = self.find_block(offset).or_else(try_fetch_short_block) else {
                return network.wait_for(client.fetch_range(*version, offset..end, std::iter::once(buffer)));
            };
            let pages = block.pages.peek().cloned().unwrap_or_else(|| network.wait_for(block.pages.clone()))?;
            let (filled, remaining) = buffer.split_at_mut((end.min(block.range.end) - offset) as usize);
            pages.copy_to((offset - block.range.start) as usize, filled);
            (offset, buffer) = (offset + filled.len() as u64, remaining);
        }
        Ok(())
    }
}

impl ReadableFile for RemoteObject {
    fn version(&self) -> Option<FileVersion> {
        Some(self.0.version)
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        if offset.saturating_add(buffer.len() as u64) > self.0.version.size {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(self.read_range(buffer, offset)?)
    }

    fn prefetch(&self, range: Range<u64>, window_bytes: usize) -> Option<Box<dyn Any + Send + Sync>> {
        let range = Some(range.start..range.end.min(self.0.version.size)).filter(|range| !range.is_empty())?;
        let mut block_bytes = (window_bytes / BLOCKS_PER_WINDOW).clamp(MIN_BLOCK_BYTES, MAX_BLOCK_BYTES);
        if range.end - range.start > window_bytes as u64 {
            // A sliding window needs a block that is being read, and others in flight.
            block_bytes = block_bytes.min(window_bytes / 3);
        }
        let block_bytes = (block_bytes / PREFETCH_PAGE_BYTES).max(1) as u64 * PREFETCH_PAGE_BYTES as u64;
        let (window_bytes, fetched_end) = (window_bytes as u64, range.start);
        let mut window =
            Window { range: range.clone(), window_bytes, block_bytes, blocks: VecDeque::new(), fetched_end };
        window.advance(self, range.start);
        let (window, mut windows) = (Arc::new(Mutex::new(window)), self.0.windows.lock());
        windows.retain(|(_, window)| window.strong_count() > 0);
        windows.push((range, Arc::downgrade(&window)));
        Some(Box::new(window))
    }
}

impl fmt::Debug for RemoteObject {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("RemoteObject").field(&self.0.client).field(&self.0.version).finish()
    }
}
