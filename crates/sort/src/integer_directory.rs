//! The directory of a join table whose keys are dense integers: a concise array table. A bitmap has a bit for each value
//! of their range, and the rank of a key's bit is its index among the distinct keys. So a probe needs no hash and no
//! key comparison, and unique keys need no sort.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytemuck::{cast, cast_slice_mut};
use parking_lot::Mutex;
use spilljoin_common::{MappedArray, Result, dispatch_simd, run_parallel};
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::{Record, split_length_prefixed};

use crate::entry::Entry;
use crate::order::NON_INTEGER_PREFIX;
use crate::slab::Slab;
use crate::{KeyOrder, hash_directory};

/// The range may have this many values for each row, and `MIN_RANGE` in any case.
const MAX_RANGE_PER_ROW: u64 = 128;
const MIN_RANGE: u64 = 1 << 24;
/// The size of the bits and the rank of 64 values.
const WORD_BYTES: usize = size_of::<u64>() + size_of::<u32>();
/// The number of keys of each slab that are tested before all are parsed.
const SAMPLE_LEN: usize = 64;

/// Gives the entries of `slabs`, which have the prefixes of [`KeyOrder::Hash`], those of the best order for their keys.
/// Returns that order, and the range of the prefixes in [`KeyOrder::Integer`]. The directory may use `spare_bytes`
/// more than a hash directory.
pub(crate) fn choose_key_order(
    slabs: &mut [Slab],
    spare_bytes: usize,
    thread_count: usize,
    env: &RuntimeEnv,
) -> Result<(KeyOrder, RangeInclusive<u64>)> {
    let row_count: usize = slabs.iter().map(|slab| slab.row_count).sum();
    let max_bytes = spare_bytes + row_count * (hash_directory::ROW_BYTES - size_of::<u32>());
    // The bitmap is built before the slabs release what they have set aside for a directory.
    let max_bytes = max_bytes.min(env.memory_pool.available_bytes());
    let max_range = (row_count as u64 * MAX_RANGE_PER_ROW).max(MIN_RANGE).min((max_bytes / WORD_BYTES) as u64 * 64);
    let choose_order = |(min, max): (u64, u64)| match max.checked_sub(min) {
        Some(range) if max != NON_INTEGER_PREFIX && range < max_range => KeyOrder::Integer,
        Some(_) if max != NON_INTEGER_PREFIX => KeyOrder::IntegerHash,
        _ => KeyOrder::Hash,
    };
    let sample = slabs.iter().flat_map(|slab| {
        let get_key = |entry: &Entry| Record(split_length_prefixed(&slab.bytes()[entry.offset as usize..]).0).key();
        slab.entries().iter().take(SAMPLE_LEN).map(move |entry| KeyOrder::Integer.get_prefix(get_key(entry)))
    });
    let mut key_order = choose_order(sample.fold(EMPTY_BOUNDS, extend_bounds));
    if key_order == KeyOrder::Hash {
        return Ok((key_order, 0..=0));
    }
    // Each pass computes the prefixes of one order, whose bounds may then rule it out.
    loop {
        let (min, max) = set_prefixes(slabs, key_order, thread_count, env)?;
        let next_order = match key_order {
            KeyOrder::Integer => choose_order((min, max)),
            KeyOrder::IntegerHash if max == NON_INTEGER_PREFIX => KeyOrder::Hash,
            _ => key_order,
        };
        if std::mem::replace(&mut key_order, next_order) == next_order {
            return Ok((key_order, min..=max));
        }
    }
}

const EMPTY_BOUNDS: (u64, u64) = (u64::MAX, 0);

#[inline(always)]
fn extend_bounds((min, max): (u64, u64), prefix: u64) -> (u64, u64) {
    (min.min(prefix), max.max(prefix))
}

/// Gives the entries of `slabs` the prefixes of `key_order`, and returns the lowest and the highest.
fn set_prefixes(slabs: &mut [Slab], key_order: KeyOrder, thread_count: usize, env: &RuntimeEnv) -> Result<(u64, u64)> {
    let (remaining_slabs, all_bounds) = (Mutex::new(slabs.iter_mut()), Mutex::new(EMPTY_BOUNDS));
    run_parallel(0..thread_count, &env.cancellation, |_| {
        while let Some(slab) = { remaining_slabs.lock().next() } {
            let mut bounds = EMPTY_BOUNDS;
            slab.map_prefixes(|record| {
                let prefix = key_order.get_prefix(record.key());
                bounds = extend_bounds(bounds, prefix);
                prefix
            });
            let mut all_bounds = all_bounds.lock();
            *all_bounds = (all_bounds.0.min(bounds.0), all_bounds.1.max(bounds.1));
        }
        Ok(())
    })?;
    Ok(all_bounds.into_inner())
}

#[derive(Debug)]
pub(crate) struct IntegerDirectory {
    min_prefix: u64,
    words: MappedArray<u64>,
    /// For each word, the number of bits that are set in the earlier ones.
    ranks: MappedArray<u32>,
    pub key_count: usize,
    /// If some key repeats, the index of the first entry of each key.
    first_indexes: Option<MappedArray<u32>>,
}

impl IntegerDirectory {
    /// Builds the directory of the entries of `slabs`, whose prefixes are in `range`.
    pub fn new(slabs: &[Slab], range: RangeInclusive<u64>, env: &RuntimeEnv) -> Result<Self> {
        let (min_prefix, word_count) = (*range.start(), (range.end() - range.start()) as usize / 64 + 1);
        let (mut words, mut ranks) = (create_array::<u64>(word_count, env)?, create_array::<u32>(word_count, env)?);
        let bits = &mut words[..];
        for entry in slabs.iter().flat_map(Slab::entries) {
            let offset = (entry.prefix - min_prefix) as usize;
            bits[offset / 64] |= 1 << (offset % 64);
        }
        let mut key_count = 0;
        dispatch_simd(
            #[inline(always)]
            || {
                for (rank, word) in ranks.iter_mut().zip(&*words) {
                    *rank = key_count;
                    key_count += word.count_ones();
                }
            },
        );
        Ok(Self { min_prefix, words, ranks, key_count: key_count as usize, first_indexes: None })
    }

    /// Copies the entries of `slabs`, whose keys are unique, to their indexes in `sorted`.
    pub fn scatter_entries(
        &self,
        slabs: &[Slab],
        sorted: &mut [Entry],
        thread_count: usize,
        env: &RuntimeEnv,
    ) -> Result<()> {
        // No two entries have one destination, so the stores need no ordering.
        let destinations = AtomicU64::from_mut_slice(cast_slice_mut(sorted)).as_chunks::<2>().0;
        run_parallel(0..thread_count, &env.cancellation, |thread| {
            let mut indexes = [0; 256];
            for (slab, slab_index) in slabs.iter().zip(0..) {
                for entries in slab.entries().chunks(indexes.len()).skip(thread).step_by(thread_count) {
                    self.find_ranks(entries.iter().map(|entry| entry.prefix), &mut indexes);
                    for (entry, index) in entries.iter().zip(&indexes) {
                        let words: [u64; 2] = cast(Entry { slab: slab_index, ..*entry });
                        destinations[*index as usize]
                            .iter()
                            .zip(words)
                            .for_each(|(word, value)| word.store(value, Relaxed));
                    }
                }
            }
            Ok(())
        })
    }

    /// Records where each key starts in `sorted`, in which keys repeat.
    pub fn index_groups(&mut self, sorted: &[Entry], env: &RuntimeEnv) -> Result<()> {
        let mut first_indexes = create_array(self.key_count, env)?;
        let mut next_index = 0;
        for (first_index, group) in first_indexes.iter_mut().zip(sorted.chunk_by(|a, b| a.prefix == b.prefix)) {
            *first_index = next_index;
            next_index += group.len() as u32;
        }
        self.first_indexes = Some(first_indexes);
        Ok(())
    }

    pub fn get_memory_bytes(&self) -> usize {
        self.words.len() * WORD_BYTES + self.first_indexes.as_deref().map_or(0, size_of_val)
    }

    /// Sets `may_match[i]` to whether `prefixes[i]` has an entry.
    #[inline(always)]
    pub fn test_membership(&self, prefixes: &[u64], may_match: &mut Vec<bool>) {
        let (words, min_prefix) = (&self.words[..], self.min_prefix);
        may_match.resize(prefixes.len(), false);
        for (may_match, prefix) in may_match.iter_mut().zip(prefixes) {
            // A prefix below the minimum wraps around to beyond the maximum.
            let offset = prefix.wrapping_sub(min_prefix);
            *may_match = words.get((offset / 64) as usize).unwrap_or(&0) >> (offset % 64) & 1 == 1;
        }
    }

    /// Sets each of `indexes` to the index of the first entry with the corresponding prefix, or to `u32::MAX`.
    pub fn find_first_indexes(&self, prefixes: &[u64], indexes: &mut [u32]) {
        self.find_ranks(prefixes.iter().copied(), indexes);
        if let Some(first_indexes) = self.first_indexes.as_deref() {
            indexes.iter_mut().for_each(|index| *index = *first_indexes.get(*index as usize).unwrap_or(&u32::MAX));
        }
    }

    #[inline]
    fn find_ranks(&self, prefixes: impl Iterator<Item = u64>, out: &mut [u32]) {
        let (words, ranks, min_prefix) = (&self.words[..], &self.ranks[..self.words.len()], self.min_prefix);
        dispatch_simd(
            #[inline(always)]
            move || {
                for (out, prefix) in out.iter_mut().zip(prefixes) {
                    let offset = prefix.wrapping_sub(min_prefix);
                    let word_index = (offset / 64) as usize;
                    let (word, rank) = words.get(word_index).map_or((0, 0), |word| (*word, ranks[word_index]));
                    // The key's own bit becomes the highest, and the later ones are shifted out.
                    let bits = word << (63 - offset % 64);
                    *out = (rank + bits.count_ones()).wrapping_sub(1) | ((bits >> 63) as u32).wrapping_sub(1);
                }
            },
        );
    }
}

fn create_array<T: bytemuck::Pod>(len: usize, env: &RuntimeEnv) -> Result<MappedArray<T>> {
    MappedArray::new(env.memory_pool.reserve(len * size_of::<T>(), "the hash table's directory")?)
}
