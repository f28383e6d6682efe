//! The slab: the buffer in which one thread accumulates records before they are sorted.

use bytemuck::{cast_slice, cast_slice_mut};
use spilljoin_common::{MIB, MappedArray, Reservation, Result, copy_slices, prefetch};
use spilljoin_types::{Record, split_length_prefixed};

use crate::entry::{
    ENTRY_BYTES, Entry, PREFETCH_GROUP_SIZE, RadixPass, prefetch_record, sort_by_prefix, sort_equal_prefixes,
    split_by_lengths,
};
use crate::{SortOrder, hash_directory};

/// The maximum size of a record's length prefix.
pub(crate) const MAX_LENGTH_PREFIX_BYTES: usize = 5;
/// Per-row overhead of an in-memory table: the entry, the directory, and three bytes for the caller's per-row counters.
pub(crate) const IN_MEMORY_ROW_BYTES: usize = ENTRY_BYTES + hash_directory::ROW_BYTES + 3;
pub(crate) const HUGE_PAGE_BYTES: usize = 2 * MIB;
/// The approximate number of entries in one chunk of [`Slab::drain_sorted`].
const DRAIN_CHUNK_ROWS: usize = 1024;

/// One allocation in which records grow from the front, and their entries from the back.
#[derive(Debug)]
pub(crate) struct Slab {
    buffer: MappedArray<Entry>,
    pub used_bytes: usize,
    pub row_count: usize,
    pub max_record_bytes: usize,
}

impl Slab {
    pub fn new(reservation: Reservation) -> Result<Self> {
        Ok(Self { buffer: MappedArray::new(reservation)?, used_bytes: 0, row_count: 0, max_record_bytes: 0 })
    }

    pub fn capacity(&self) -> usize {
        self.buffer.len() * ENTRY_BYTES
    }

    /// Appends the record that is the concatenation of `slices`. Returns false if it does not fit with
    /// `row_overhead_bytes`, which includes the entry, set aside for every row.
    #[inline(always)]
    pub fn push<const N: usize>(&mut self, prefix: u64, slices: [&[u8]; N], row_overhead_bytes: usize) -> bool {
        let len: usize = slices.iter().map(|slice| slice.len()).sum();
        if self.used_bytes + MAX_LENGTH_PREFIX_BYTES + len + (self.row_count + 1) * row_overhead_bytes > self.capacity()
        {
            return false;
        }
        self.row_count += 1;
        let entry_index = self.buffer.len() - self.row_count;
        self.buffer[entry_index] = Entry { prefix, slab: 0, offset: self.used_bytes as u32 };
        let free = &mut cast_slice_mut::<Entry, u8>(&mut self.buffer)[self.used_bytes..];
        free[0] = len.min(u8::MAX.into()) as u8;
        let header_len = if free[0] == u8::MAX { MAX_LENGTH_PREFIX_BYTES } else { 1 };
        free[1..MAX_LENGTH_PREFIX_BYTES].copy_from_slice(&(len as u32).to_le_bytes());
        copy_slices(&mut free[header_len..], slices);
        self.used_bytes += header_len + len;
        self.max_record_bytes = self.max_record_bytes.max(len);
        true
    }

    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        cast_slice(&self.buffer)
    }

    pub fn entries(&self) -> &[Entry] {
        &self.buffer[self.buffer.len() - self.row_count..]
    }

    /// Replaces the prefix of each entry with the result of `map`, given the record.
    #[inline(always)]
    pub fn map_prefixes(&mut self, mut map: impl FnMut(Record<'_>) -> u64) {
        let first_entry = self.buffer.len() - self.row_count;
        let (bytes, entries) = self.buffer.split_at_mut(first_entry);
        let bytes: &[u8] = cast_slice(bytes);
        for entry in entries.iter_mut().rev() {
            entry.prefix = map(Record(split_length_prefixed(&bytes[entry.offset as usize..]).0));
        }
    }

    /// Frees the per-row overhead, after the table has copied the entries. It keeps whole huge pages where possible.
    pub fn truncate_to_records(&mut self) {
        let max_bytes = self.capacity() - std::mem::take(&mut self.row_count) * IN_MEMORY_ROW_BYTES;
        self.buffer.truncate(self.used_bytes.next_multiple_of(HUGE_PAGE_BYTES).min(max_bytes).div_ceil(ENTRY_BYTES));
    }

    /// Calls `visit` with each record's prefix and bytes in sort order, and empties the slab.
    pub fn drain_sorted(&mut self, order: SortOrder, mut visit: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
        let (row_count, used_bytes) = (std::mem::take(&mut self.row_count), std::mem::take(&mut self.used_bytes));
        let (bytes, rest) = self.buffer.split_at_mut(used_bytes.div_ceil(ENTRY_BYTES));
        let (gap, unsorted) = rest.split_at_mut(rest.len() - row_count);
        let bytes: &[u8] = cast_slice(bytes);
        let sorted = match gap.get_mut(..row_count) {
            Some(scratch) => {
                let radix = RadixPass::for_entries(order.key_order, row_count, unsorted.iter());
                let counts = radix.count(unsorted.iter());
                radix.scatter(unsorted.iter().copied(), &mut split_by_lengths(scratch, counts.iter().copied()));
                split_by_lengths(scratch, counts).into_iter().for_each(sort_by_prefix);
                scratch
            }
            None => {
                sort_by_prefix(unsorted);
                unsorted
            }
        };
        // Equal prefixes are resolved one chunk at a time, so that their records are still cached when they are
        // visited.
        let mut rest = sorted;
        while let Some(last) = rest.get(DRAIN_CHUNK_ROWS).or(rest.last()).map(|entry| entry.prefix) {
            let chunk;
            (chunk, rest) = rest.split_at_mut(rest.partition_point(|entry| entry.prefix <= last));
            sort_equal_prefixes(chunk, &|entry| &bytes[entry.offset as usize..], order, false);
            visit_with_prefetch(chunk, bytes, self.max_record_bytes, &mut visit)?;
        }
        self.max_record_bytes = 0;
        Ok(())
    }
}

#[inline(always)]
fn visit_with_prefetch(
    entries: &[Entry],
    bytes: &[u8],
    max_record_bytes: usize,
    visit: &mut impl FnMut(u64, &[u8]) -> Result<()>,
) -> Result<()> {
    for (group_index, group) in entries.chunks(PREFETCH_GROUP_SIZE).enumerate() {
        // A CPU may drop a prefetch but not a load, so the lengths of all records in a group are loaded before any is
        // copied.
        let mut records = [&bytes[..0]; PREFETCH_GROUP_SIZE];
        for (record, entry) in records.iter_mut().zip(group) {
            prefetch_record(bytes, entry.offset as usize, max_record_bytes);
            *record = split_length_prefixed(&bytes[entry.offset as usize..]).0;
        }
        for (index, (record, entry)) in records.into_iter().zip(group).enumerate() {
            if let Some(ahead) = entries.get((group_index + 1) * PREFETCH_GROUP_SIZE + index) {
                prefetch(bytes, ahead.offset as usize);
            }
            visit(entry.prefix, record)?;
        }
    }
    Ok(())
}
