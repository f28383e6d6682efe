//! The buffers of ranged reads: a fixed pool of pages, and the most recent small blocks.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use spilljoin_common::{KIB, MIB, MemoryPool, Reservation, Result};
use spilljoin_storage::PREFETCH_PAGE_BYTES as PAGE_BYTES;

/// The pool takes the memory budget divided by this, within the limits below.
const BUDGET_DIVISOR: usize = 8;
const MIN_POOL_BYTES: usize = MIB;
const MAX_POOL_BYTES: usize = 256 * MIB;
/// A block up to this size stays cached until its pages are needed. Headers and footers are read more than once.
const MAX_CACHED_BLOCK_BYTES: u64 = 256 * KIB as u64;

/// A range of an object, which is being fetched or is in memory. Dropping it cancels its request.
pub(crate) struct Block {
    pub range: Range<u64>,
    pub pages: Shared<BoxFuture<'static, Result<Arc<Pages>>>>,
}

/// Pages of the pool, which return to it when dropped.
pub(crate) struct Pages {
    pages: Vec<Vec<u8>>,
    free_pages: Arc<Mutex<Vec<Vec<u8>>>>,
}

impl Pages {
    /// Returns the pages in order. Each is allocated when it is first used.
    pub fn list_buffers(&mut self) -> impl Iterator<Item = &mut [u8]> + Send {
        self.pages.iter_mut().map(allocate_page)
    }

    /// Fills `buffer` from `offset`.
    pub fn copy_to(&self, mut offset: usize, mut buffer: &mut [u8]) {
        while !buffer.is_empty() {
            let page = &self.pages[offset / PAGE_BYTES][offset % PAGE_BYTES..];
            let (filled, remaining) = buffer.split_at_mut(page.len().min(buffer.len()));
            filled.copy_from_slice(&page[..filled.len()]);
            (offset, buffer) = (offset + filled.len(), remaining);
        }
    }
}

fn allocate_page(page: &mut Vec<u8>) -> &mut [u8] {
    page.resize(PAGE_BYTES, 0);
    page
}

impl Drop for Pages {
    fn drop(&mut self) {
        self.free_pages.lock().append(&mut self.pages);
    }
}

pub(crate) struct BlockCache {
    free_pages: Arc<Mutex<Vec<Vec<u8>>>>,
    /// Oldest first.
    small_blocks: Mutex<VecDeque<Arc<Block>>>,
    reservation: Reservation,
}

impl BlockCache {
    pub fn new(memory_pool: &MemoryPool) -> Result<Self> {
        let bytes = (memory_pool.limit_bytes() / BUDGET_DIVISOR).clamp(MIN_POOL_BYTES, MAX_POOL_BYTES);
        Ok(Self {
            reservation: memory_pool.reserve(bytes, "the buffers of remote reads")?,
            free_pages: Arc::new(Mutex::new(vec![Vec::new(); bytes / PAGE_BYTES])),
            small_blocks: Mutex::default(),
        })
    }

    /// Returns the bytes that scans may prefetch. The rest is for reads that no scan has declared.
    pub fn get_read_ahead_bytes(&self) -> usize {
        self.reservation.bytes() / 16 * 15
    }

    /// Returns pages for `len` bytes, if evicting cached blocks frees enough.
    pub fn try_allocate(&self, len: u64) -> Option<Pages> {
        loop {
            let mut free_pages = self.free_pages.lock();
            if let Some(remaining_count) = free_pages.len().checked_sub((len as usize).div_ceil(PAGE_BYTES)) {
                return Some(Pages {
                    pages: free_pages.split_off(remaining_count),
                    free_pages: self.free_pages.clone(),
                });
            }
            drop(free_pages);
            let evicted = self.small_blocks.lock().pop_front();
            drop(evicted?);
        }
    }

    /// Keeps `block` in memory for later reads, if it is small.
    pub fn retain_if_small(&self, block: &Arc<Block>) {
        if block.range.end - block.range.start <= MAX_CACHED_BLOCK_BYTES {
            self.small_blocks.lock().push_back(block.clone());
        }
    }
}
