//! An exact key set: a hash table with linear probing, sharded so that several threads can insert concurrently.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use spilljoin_common::{
    KIB, MappedArray, MemoryPool, Reservation, Result, are_bytes_equal, copy_slices, load_into_cache, prefetch,
};
use spilljoin_types::{push_length_prefixed, split_length_prefixed};

/// A key's 32-bit location is a chunk index, followed by an offset of this many bits.
const OFFSET_BITS: u32 = 22;
/// The size of a new shard's slot array.
const INITIAL_SHARD_BYTES: usize = 4 * KIB;
const SHARDS_PER_THREAD: usize = 4;

/// An open-addressing table. A slot is zero if empty, and otherwise `tag << 32 | location`. The alignment gives each
/// shard's lock its own cache line.
#[derive(Debug)]
#[repr(align(64))]
struct Shard {
    slots: MappedArray<u64>,
    /// Buffers of length-prefixed keys, each with its used length.
    chunks: Vec<(MappedArray<u8>, usize)>,
    len: usize,
}

/// Returns the high half of `hash`, made nonzero.
#[inline(always)]
fn get_tag(hash: u64) -> u64 {
    hash >> 32 | 1
}

impl Shard {
    /// Returns the first slot to probe for `tag`. The tag is remixed because runs and key files supply keys in hash
    /// order: if slots followed that order, a growing table would form one cluster.
    #[inline(always)]
    fn get_home_index(&self, tag: u64) -> usize {
        (((tag.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) * self.slots.len() as u64) >> 32) as usize
    }

    /// Returns the index of the first probed slot that is empty, or has `tag` and satisfies `is_match`.
    #[inline(always)]
    fn find_slot(&self, tag: u64, is_match: impl Fn(u64) -> bool) -> usize {
        let (slots, mut index) = (&*self.slots, self.get_home_index(tag));
        while slots[index] != 0 && !(slots[index] >> 32 == tag && is_match(slots[index])) {
            index = if index + 1 == slots.len() { 0 } else { index + 1 };
        }
        index
    }

    #[inline(always)]
    fn get_stored_key(&self, slot: u64) -> &[u8] {
        &self.chunks[(slot as u32 >> OFFSET_BITS) as usize].0[slot as usize & ((1 << OFFSET_BITS) - 1)..]
    }

    #[inline(always)]
    fn find_key_slot(&self, hash: u64, key: &[u8]) -> usize {
        self.find_slot(get_tag(hash), |slot| self.has_key(slot, key))
    }

    #[inline(always)]
    fn has_key(&self, slot: u64, key: &[u8]) -> bool {
        slot != 0 && are_bytes_equal(split_length_prefixed(self.get_stored_key(slot)).0, key)
    }

    #[inline(always)]
    fn get_home_slot(&self, hash: u64) -> u64 {
        self.slots[self.get_home_index(get_tag(hash))]
    }

    /// Prefetches the first key with the tag of `hash`, and returns its slot, or 0 if there is none.
    #[inline(always)]
    fn prefetch_key(&self, hash: u64) -> u64 {
        let slot = self.slots[self.find_slot(get_tag(hash), |_| true)];
        if slot != 0 {
            prefetch(self.get_stored_key(slot), 0);
            prefetch(self.get_stored_key(slot), 40);
        }
        slot
    }
}

/// A key set under construction.
#[derive(Debug)]
pub struct KeySetBuilder {
    shards: Vec<Mutex<Shard>>,
    memory_pool: MemoryPool,
    limit_bytes: usize,
    used_bytes: AtomicUsize,
    next_start: AtomicUsize,
}

impl KeySetBuilder {
    /// Creates an empty set for `thread_count` inserting threads, which may use up to `limit_bytes` of `memory_pool`.
    pub fn new(memory_pool: &MemoryPool, limit_bytes: usize, thread_count: usize) -> Result<Self> {
        let shard = |_| {
            let slots = MappedArray::new(memory_pool.reserve(INITIAL_SHARD_BYTES, "the key set")?)?;
            Ok(Mutex::new(Shard { slots, chunks: Vec::new(), len: 0 }))
        };
        let shards: Vec<_> =
            (0..(SHARDS_PER_THREAD * thread_count).next_power_of_two()).map(shard).collect::<Result<_>>()?;
        let used_bytes = (shards.len() * INITIAL_SHARD_BYTES).into();
        Ok(Self { shards, memory_pool: memory_pool.clone(), limit_bytes, used_bytes, next_start: 0.into() })
    }

    /// Presizes the empty set for `key_count` distinct keys, using at most a quarter of its memory limit.
    pub fn reserve_keys(&self, key_count: u64) -> Result<()> {
        let slot_count = (key_count.saturating_mul(3) / 2).min((self.limit_bytes / 4 / size_of::<u64>()) as u64)
            as usize
            / self.shards.len();
        self.shards.iter().try_for_each(|shard| self.try_grow(&mut shard.lock(), slot_count).map(drop))
    }

    /// Returns the approximate peak memory for `key_count` distinct keys that total `key_bytes`.
    pub fn estimate_bytes(key_count: u64, key_bytes: u64) -> u64 {
        (key_bytes + key_count) / 8 * 9 + key_count * 26 + 64 * KIB as u64
    }

    /// Inserts `key(i)`, whose hash is `hashes[i]`, for every `i`. Appends to `rejected` each `i` that does not fit.
    pub fn insert<'k>(&self, hashes: &[u64], key: impl Fn(usize) -> &'k [u8], rejected: &mut Vec<usize>) -> Result<()> {
        let mask = self.shards.len() - 1;
        let mut ends = vec![0; self.shards.len() + 1];
        hashes.iter().for_each(|hash| ends[(*hash as usize & mask) + 1] += 1);
        (1..ends.len()).for_each(|shard| ends[shard] += ends[shard - 1]);
        let mut rows_by_shard = vec![0; hashes.len()];
        for (row, hash) in hashes.iter().enumerate() {
            rows_by_shard[ends[*hash as usize & mask]] = row;
            ends[*hash as usize & mask] += 1;
        }

        // To reduce contention, threads start at different shards and defer any shard that is locked.
        let start = self.next_start.fetch_add(3, Relaxed);
        let mut pending_shards: Vec<usize> = (0..=mask).map(|shard| (start + shard) & mask).collect();
        let (mut key_buffer, mut candidate_slots) = (Vec::new(), Vec::with_capacity(hashes.len()));
        while let Some(&last) = pending_shards.last() {
            let unlocked = pending_shards
                .iter()
                .enumerate()
                .rev()
                .find_map(|(position, index)| Some((position, self.shards[*index].try_lock()?)));
            let (position, mut shard) =
                unlocked.unwrap_or_else(|| (pending_shards.len() - 1, self.shards[last].lock()));
            let index = pending_shards.remove(position);
            let rows = &rows_by_shard[index.checked_sub(1).map_or(0, |before| ends[before])..ends[index]];
            load_into_cache(rows.iter().map(|row| shard.get_home_slot(hashes[*row])));
            candidate_slots.resize(rows.len(), 0);
            for (slot, row) in candidate_slots.iter_mut().zip(rows) {
                *slot = shard.prefetch_key(hashes[*row]);
            }
            for (&row, &slot) in rows.iter().zip(&candidate_slots) {
                let is_present =
                    shard.has_key(slot, key(row)) || shard.slots[shard.find_key_slot(hashes[row], key(row))] != 0;
                if !is_present && !self.try_add(&mut shard, hashes[row], key(row), &mut key_buffer)? {
                    rejected.push(row);
                }
            }
        }
        Ok(())
    }

    /// Grows `shard` to at least `slot_count` slots. Returns false if the memory is unavailable.
    fn try_grow(&self, shard: &mut Shard, slot_count: usize) -> Result<bool> {
        if slot_count > shard.slots.len() {
            let Some(reservation) = self.try_reserve(slot_count * size_of::<u64>()) else { return Ok(false) };
            let old = std::mem::replace(&mut shard.slots, MappedArray::new(reservation)?);
            for slot in old.iter().filter(|slot| **slot != 0) {
                let index = shard.find_slot(slot >> 32, |_| false);
                shard.slots[index] = *slot;
            }
            self.used_bytes.fetch_sub(size_of_val(&*old), Relaxed);
        }
        Ok(true)
    }

    fn try_add(&self, shard: &mut Shard, hash: u64, key: &[u8], key_buffer: &mut Vec<u8>) -> Result<bool> {
        let slot_count = shard.slots.len();
        if shard.len * 10 >= slot_count * 7 && !self.try_grow(shard, 2 * slot_count)? {
            return Ok(false);
        }
        key_buffer.clear();
        push_length_prefixed(key, key_buffer);
        if shard.chunks.last().is_none_or(|(chunk, used)| used + key_buffer.len() > chunk.len()) {
            let default_chunk_bytes =
                (self.limit_bytes / self.shards.len() / 8).min((64 * KIB) << shard.chunks.len().min(5)).max(KIB);
            let has_index = shard.chunks.len() < 1 << (32 - OFFSET_BITS);
            let reserved = has_index.then(|| self.try_reserve(default_chunk_bytes.max(key_buffer.len()))).flatten();
            let Some(reservation) = reserved else { return Ok(false) };
            shard.chunks.push((MappedArray::new(reservation)?, 0));
        }
        let (index, last) = (shard.find_slot(get_tag(hash), |_| false), shard.chunks.len() - 1);
        let (chunk, used) = &mut shard.chunks[last];
        copy_slices(&mut chunk[*used..], [key_buffer]);
        shard.slots[index] = get_tag(hash) << 32 | (last << OFFSET_BITS | *used) as u64;
        *used += key_buffer.len();
        shard.len += 1;
        Ok(true)
    }

    fn try_reserve(&self, bytes: usize) -> Option<Reservation> {
        self.used_bytes
            .try_update(Relaxed, Relaxed, |used| Some(used + bytes).filter(|total| *total <= self.limit_bytes))
            .ok()?;
        self.memory_pool.try_reserve(bytes)
    }

    /// Completes the set, after all keys are inserted.
    pub fn finish(self) -> KeySet {
        KeySet(self.shards.into_iter().map(Mutex::into_inner).collect())
    }

    /// Consumes the set, calling `visit` on each key.
    pub fn drain(self, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut chunks = self.shards.into_iter().flat_map(|shard| shard.into_inner().chunks);
        chunks
            .try_for_each(|(chunk, used)| spilljoin_types::LengthPrefixedIter(&chunk[..used]).try_for_each(&mut visit))
    }
}

/// A complete set of keys.
#[derive(Debug)]
pub struct KeySet(Vec<Shard>);

impl KeySet {
    #[inline(always)]
    fn get_shard(&self, hash: u64) -> &Shard {
        &self.0[hash as usize & (self.0.len() - 1)]
    }

    /// Sets `may_match[i]` to whether a key with the tag of `hashes[i]` is in the set, and prefetches that key.
    pub fn test_membership(&self, hashes: &[u64], may_match: &mut Vec<bool>) {
        load_into_cache(hashes.iter().map(|hash| self.get_shard(*hash).get_home_slot(*hash)));
        may_match.resize(hashes.len(), false);
        for (may_match, hash) in may_match.iter_mut().zip(hashes) {
            *may_match = self.get_shard(*hash).prefetch_key(*hash) != 0;
        }
    }

    /// Returns whether `key` is in the set.
    #[inline]
    pub fn contains(&self, hash: u64, key: &[u8]) -> bool {
        let shard = self.get_shard(hash);
        shard.slots[shard.find_key_slot(hash, key)] != 0
    }

    /// Returns the keys, in no particular order.
    pub fn list_keys(&self) -> impl Iterator<Item = &[u8]> {
        let chunks = self.0.iter().flat_map(|shard| &shard.chunks);
        chunks.flat_map(|(chunk, used)| spilljoin_types::LengthPrefixedIter(&chunk[..*used]))
    }

    /// Returns the size of its slots and keys.
    pub fn get_memory_bytes(&self) -> usize {
        let chunk_bytes: usize = self.0.iter().flat_map(|shard| &shard.chunks).map(|(chunk, _)| chunk.len()).sum();
        chunk_bytes + self.0.iter().map(|shard| size_of_val(&*shard.slots)).sum::<usize>()
    }

    /// Returns the number of keys.
    pub fn key_count(&self) -> usize {
        self.0.iter().map(|shard| shard.len).sum()
    }
}

#[cfg(test)]
mod tests {
    use spilljoin_common::MIB;
    use spilljoin_storage::RuntimeEnv;
    use xxhash_rust::xxh3::xxh3_64;

    use super::*;

    fn build_set(limit_bytes: usize, keys: &[String], hash: fn(&[u8]) -> u64) -> (KeySetBuilder, Vec<usize>) {
        let builder = KeySetBuilder::new(&RuntimeEnv::with_memory(8 * MIB).memory_pool, limit_bytes, 1).unwrap();
        let hashes: Vec<_> = keys.iter().map(|key| hash(key.as_bytes())).collect();
        let mut rejected = Vec::new();
        builder.insert(&hashes, |row| keys[row].as_bytes(), &mut rejected).unwrap();
        (builder, rejected)
    }

    #[test]
    fn keys_with_equal_hashes_are_distinct() {
        let keys: Vec<_> = (0..2000).map(|number| (number % 1000).to_string()).collect();
        for hash in [xxh3_64, |_: &[u8]| 7] {
            let set = build_set(MIB, &keys, hash).0.finish();
            let has = |number: &u32| set.contains(hash(number.to_string().as_bytes()), number.to_string().as_bytes());
            assert_eq!((0..1500).filter(has).collect::<Vec<_>>(), (0..1000).collect::<Vec<_>>());
            assert_eq!(set.key_count(), 1000);
        }
    }

    #[test]
    fn insertion_in_hash_order_keeps_probe_lengths_short() {
        let mut keys: Vec<_> = (0..40_000).map(|number| number.to_string()).collect();
        keys.sort_by_key(|key| xxh3_64(key.as_bytes()));
        for shard in build_set(MIB, &keys[..4000], xxh3_64).0.finish().0 {
            let filled = shard.slots.iter().enumerate().filter(|(_, slot)| **slot != 0);
            let probe_lengths = filled.map(|(index, slot)| {
                (index + shard.slots.len() - shard.get_home_index(slot >> 32)) % shard.slots.len()
            });
            assert!(probe_lengths.sum::<usize>() < 3 * shard.len);
        }
    }

    #[test]
    fn full_set_rejects_keys_without_losing_any() {
        let mut keys: Vec<_> = (0..20_000).map(|number| format!("key {number}")).collect();
        let (builder, rejected) = build_set(100 * KIB, &keys, xxh3_64);
        assert!((1..keys.len()).contains(&rejected.len()));
        let mut seen: Vec<_> = rejected.iter().map(|row| keys[*row].clone()).collect();
        let collect_key = |key: &[u8]| {
            seen.push(String::from_utf8(key.to_vec()).unwrap());
            Ok(())
        };
        builder.drain(collect_key).unwrap();
        seen.sort();
        keys.sort();
        assert_eq!(seen, keys);
    }
}
