//! Groups rows by partition in memory: a hash table of partitions, each with a linked list of blocks in one arena.
//!
//! ```text
//! block = length:u32 next:u32 rows      the header is written when the next block is started
//! ```

use spilljoin_common::{FaultInjector, GIB, KIB, MappedArray, MemoryPool, Result, are_bytes_equal, copy_slices};
use spilljoin_sort::hash_key;
use spilljoin_types::ByteSpan;

use super::partition_key::FileRow;

const BLOCK_HEADER_BYTES: usize = 2 * size_of::<u32>();
/// A larger block has only one row.
const MAX_BLOCK_BYTES: usize = 8 * KIB;
/// The memory of a partition: its entry, and up to six slots while they grow.
const PARTITION_BYTES: usize = size_of::<Partition>() + 6 * size_of::<u32>();
/// The table may use the buffer's memory divided by this.
const TABLE_MEMORY_DIVISOR: usize = 4;
const MIN_SLOT_COUNT: usize = 64;
const EMPTY_SLOT: u32 = u32::MAX;

/// The rows of one key. Its offsets are in the arena.
#[derive(Clone, Copy, Default)]
pub(super) struct Partition {
    pub hash: u64,
    key: ByteSpan,
    /// The total size of its rows.
    pub row_bytes: u32,
    first_block: u32,
    last_block: u32,
    /// The unused part of the last block.
    free_start: u32,
    free_end: u32,
}

pub(super) struct PartitionBuffer {
    arena: MappedArray<u8>,
    used_bytes: usize,
    /// [`Self::try_push`] fails rather than use more of the arena.
    limit_bytes: usize,
    partitions: Vec<Partition>,
    /// Indexes into `partitions`, with linear probing.
    slots: Vec<u32>,
    /// The size of its longest row.
    pub max_row_bytes: usize,
}

impl PartitionBuffer {
    /// Creates a buffer of `memory_bytes`, which the caller has reserved.
    pub fn new(memory_bytes: usize) -> Result<Self> {
        let table_bytes = memory_bytes.min(GIB) / TABLE_MEMORY_DIVISOR;
        let arena_bytes = (memory_bytes.min(GIB) - table_bytes).max(1);
        let reservation = MemoryPool::new(arena_bytes, FaultInjector::default()).reserve(arena_bytes, "partitions")?;
        Ok(Self {
            arena: MappedArray::new(reservation)?,
            used_bytes: 0,
            limit_bytes: arena_bytes,
            partitions: Vec::with_capacity(table_bytes / PARTITION_BYTES),
            slots: vec![EMPTY_SLOT; MIN_SLOT_COUNT],
            max_row_bytes: 0,
        })
    }

    /// Lets it use `bytes` of its arena, or all if that is smaller. Returns whether that is more than before.
    pub fn set_limit(&mut self, bytes: usize) -> bool {
        let limit_bytes = bytes.min(self.arena.len());
        std::mem::replace(&mut self.limit_bytes, limit_bytes) < limit_bytes
    }

    pub fn used_bytes(&self) -> usize {
        self.used_bytes
    }

    pub fn partitions(&self) -> &[Partition] {
        &self.partitions
    }

    #[inline(always)]
    pub fn get_key(&self, partition: &Partition) -> &[u8] {
        partition.key.slice(&self.arena)
    }

    /// Returns the index of the partition with `key`.
    pub fn find_partition(&self, key: &[u8]) -> Option<usize> {
        self.probe(hash_key(key), key).ok()
    }

    /// Returns the index of the partition with `key`, or else that of its empty slot.
    #[inline(always)]
    fn probe(&self, hash: u64, key: &[u8]) -> Result<usize, usize> {
        let mut slot = hash as usize & (self.slots.len() - 1);
        while let Some(partition) = self.partitions.get(self.slots[slot] as usize) {
            if partition.hash == hash && are_bytes_equal(self.get_key(partition), key) {
                return Ok(self.slots[slot] as usize);
            }
            slot = (slot + 1) & (self.slots.len() - 1);
        }
        Err(slot)
    }

    /// Appends `row` to the partition of `key`. Returns false if the buffer is full.
    #[inline(always)]
    pub fn try_push(&mut self, key: &[u8], row: FileRow<'_>) -> bool {
        let hash = hash_key(key);
        let index = self.probe(hash, key).map_or_else(|slot| self.try_add_partition(slot, hash, key), Some);
        let Some(index) = index else { return false };
        let Partition { free_start, free_end, .. } = self.partitions[index];
        if row.len > (free_end - free_start) as usize && !self.try_add_block(index, row.len) {
            return false;
        }
        let partition = &mut self.partitions[index];
        let mut offset = partition.free_start as usize;
        row.list_slices().for_each(
            #[inline(always)]
            |slice| {
                copy_slices(&mut self.arena[offset..], [slice]);
                offset += slice.len();
            },
        );
        partition.free_start = offset as u32;
        partition.row_bytes += row.len as u32;
        self.max_row_bytes = self.max_row_bytes.max(row.len);
        true
    }

    #[inline(never)]
    fn try_add_partition(&mut self, slot: usize, hash: u64, key: &[u8]) -> Option<usize> {
        let (index, key_range) = (self.partitions.len(), self.used_bytes..self.used_bytes + key.len());
        if index == self.partitions.capacity() || key_range.end > self.limit_bytes {
            return None;
        }
        self.arena[key_range.clone()].copy_from_slice(key);
        self.used_bytes = key_range.end;
        self.partitions.push(Partition { hash, key: ByteSpan::new(key_range), ..Partition::default() });
        self.slots[slot] = index as u32;
        if 2 * self.partitions.len() > self.slots.len() {
            self.slots = vec![EMPTY_SLOT; 2 * self.slots.len()];
            for (index, partition) in self.partitions.iter().enumerate() {
                if let Err(slot) = self.probe(partition.hash, self.get_key(partition)) {
                    self.slots[slot] = index as u32;
                }
            }
        }
        Some(index)
    }

    /// Starts a block for a row of `row_len`. Blocks grow with their partition, which bounds the unused fraction.
    #[inline(never)]
    fn try_add_block(&mut self, index: usize, row_len: usize) -> bool {
        let (partition, block) = (&mut self.partitions[index], self.used_bytes);
        let free_bytes = self.limit_bytes.saturating_sub(block + BLOCK_HEADER_BYTES);
        if row_len > free_bytes {
            return false;
        }
        if partition.row_bytes == 0 {
            partition.first_block = block as u32;
        } else {
            let len = partition.free_start - partition.last_block - BLOCK_HEADER_BYTES as u32;
            let header = [len.to_le_bytes(), (block as u32).to_le_bytes()];
            copy_slices(&mut self.arena[partition.last_block as usize..], [header.as_flattened()]);
        }
        let block_bytes = (row_len + partition.row_bytes as usize / 2).min(MAX_BLOCK_BYTES).clamp(row_len, free_bytes);
        self.used_bytes += BLOCK_HEADER_BYTES + block_bytes;
        partition.last_block = block as u32;
        (partition.free_start, partition.free_end) = ((block + BLOCK_HEADER_BYTES) as u32, self.used_bytes as u32);
        true
    }

    /// Returns the rows of `partition` in order, a block at a time.
    pub fn list_blocks(&self, partition: Partition) -> impl Iterator<Item = &[u8]> {
        let read_u32 = |offset: usize| self.arena[offset..].first_chunk().map_or(0, |bytes| u32::from_le_bytes(*bytes));
        let mut next_block = (partition.row_bytes > 0).then_some(partition.first_block as usize);
        std::iter::from_fn(move || {
            let block = next_block.take()?;
            let start = block + BLOCK_HEADER_BYTES;
            if block == partition.last_block as usize {
                return Some(&self.arena[start..partition.free_start as usize]);
            }
            next_block = Some(read_u32(block + size_of::<u32>()) as usize);
            Some(&self.arena[start..][..read_u32(block) as usize])
        })
    }

    /// Removes the rows of the partition at `index`. Their memory is not reused until [`Self::clear`].
    pub fn remove_rows(&mut self, index: usize) {
        let Partition { hash, key, .. } = self.partitions[index];
        self.partitions[index] = Partition { hash, key, ..Partition::default() };
    }

    /// Sorts the partitions by hash and key, after which the buffer must be cleared before any lookup.
    pub fn sort_partitions(&mut self) {
        let arena = &self.arena;
        self.partitions
            .sort_unstable_by(|a, b| a.hash.cmp(&b.hash).then_with(|| a.key.slice(arena).cmp(b.key.slice(arena))));
    }

    pub fn clear(&mut self) {
        self.partitions.clear();
        self.slots.fill(EMPTY_SLOT);
        (self.used_bytes, self.max_row_bytes) = (0, 0);
    }
}
