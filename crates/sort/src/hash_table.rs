//! The in-memory join table: an array of entries sorted by key prefix, with a hash directory for constant-time probes.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use spilljoin_common::{MappedArray, Result, are_bytes_equal, dispatch_simd, load_into_cache, prefetch, run_parallel};
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::{Record, split_length_prefixed};

use crate::entry::{
    CACHE_LINE_BYTES, ENTRY_BYTES, Entry, PREFETCH_DISTANCE, PREFETCH_GROUP_SIZE, RadixPass, prefetch_record,
    sort_by_prefix, sort_equal_prefixes, split_by_lengths,
};
use crate::hash_directory::{HashDirectory, ProbeResult};
use crate::integer_directory::{IntegerDirectory, choose_key_order};
use crate::slab::{IN_MEMORY_ROW_BYTES, Slab};
use crate::{END_PREFIX, KeyOrder, SortOrder, hash_directory};

/// The minimum number of rows per sort thread.
const MIN_ROWS_PER_THREAD: usize = 1 << 16;

/// The hardware prefetches the rest of a record that is longer than this many cache lines.
const MAX_LOADED_LINES: usize = 4;

/// The indexes of the records that share a key.
pub type KeyGroupRange = Range<usize>;

/// The results of probing a [`JoinHashTable`] with a batch of hashes.
#[derive(Debug, Default)]
pub struct ProbeBatch<'a> {
    first_indexes: Vec<u32>,
    unique_records: Vec<Record<'a>>,
    /// The indexes of the hashes that the directory could not resolve, which need a search of the entries.
    unresolved: Vec<usize>,
}

impl<'a> ProbeBatch<'a> {
    const MISSING: u32 = u32::MAX;

    /// For each hash from index `start` on, returns the first entry that may have it, and that entry's record if it is
    /// the only candidate.
    #[inline(always)]
    pub fn iter_from(&self, start: usize) -> impl Iterator<Item = (Option<usize>, Option<Record<'a>>)> {
        self.first_indexes[start..].iter().zip(&self.unique_records[start..]).map(
            #[inline(always)]
            |(first, record)| {
                (
                    (*first != Self::MISSING).then_some(*first as usize),
                    Some(*record).filter(|record| !record.0.is_empty()),
                )
            },
        )
    }
}

#[derive(Debug)]
enum Directory {
    Hash(HashDirectory),
    Integer(IntegerDirectory),
}

/// Sorted records with a hash index. It is immutable, so any number of threads may probe it.
#[derive(Debug)]
pub struct JoinHashTable {
    slabs: Vec<Slab>,
    entries: MappedArray<Entry>,
    directory: Directory,
    key_order: KeyOrder,
    row_count: usize,
    has_equal_prefixes: bool,
    max_record_bytes: usize,
}

impl JoinHashTable {
    /// Sorts and indexes the records of `slabs`. Returns `Ok(Err(slabs))` if the entries do not fit in the memory pool.
    /// With `integer_spare_bytes`, integer keys get an integer order; see [`choose_key_order`].
    pub(crate) fn build(
        mut slabs: Vec<Slab>,
        mut order: SortOrder,
        integer_spare_bytes: Option<usize>,
        thread_count: usize,
        env: &RuntimeEnv,
    ) -> Result<Result<Self, Vec<Slab>>> {
        let row_count: usize = slabs.iter().map(|slab| slab.row_count).sum();
        let reserved = env.memory_pool.try_reserve((row_count + 1) * ENTRY_BYTES);
        let Some(reservation) = reserved.filter(|_| row_count < u32::MAX as usize) else { return Ok(Err(slabs)) };
        let mut entries = MappedArray::new(reservation)?;
        // A sentinel that terminates every search.
        entries[row_count] = Entry { prefix: END_PREFIX, slab: 0, offset: 0 };
        let thread_count = thread_count.min(row_count / MIN_ROWS_PER_THREAD).max(1);
        let mut prefix_range = 0..=0;
        if let Some(spare_bytes) = integer_spare_bytes.filter(|_| order.key_order == KeyOrder::Hash) {
            (order.key_order, prefix_range) = choose_key_order(&mut slabs, spare_bytes, thread_count, env)?;
        }
        let (key_order, sorted) = (order.key_order, &mut entries[..row_count]);
        let integers = (key_order == KeyOrder::Integer).then(|| IntegerDirectory::new(&slabs, prefix_range, env));
        let integers = integers.transpose()?;
        let has_equal_prefixes = match integers.as_ref().filter(|integers| integers.key_count == row_count) {
            Some(integers) => integers.scatter_entries(&slabs, sorted, thread_count, env).map(|()| false)?,
            None => sort_entries(&slabs, sorted, order, thread_count, env)?,
        };
        slabs.iter_mut().for_each(Slab::truncate_to_records);
        let directory = if let Some(mut integers) = integers {
            if has_equal_prefixes {
                integers.index_groups(sorted, env)?;
            }
            Directory::Integer(integers)
        } else {
            let hashed = &sorted[..if key_order.is_hash() { row_count } else { 0 }];
            let slab_bytes = slabs.iter().map(|slab| slab.used_bytes).max().unwrap_or(0);
            Directory::Hash(HashDirectory::new(hashed, slab_bytes, thread_count, env)?)
        };
        let max_record_bytes = slabs.iter().map(|slab| slab.max_record_bytes).max().unwrap_or(0);
        Ok(Ok(Self { slabs, entries, directory, key_order, row_count, has_equal_prefixes, max_record_bytes }))
    }

    /// Returns the order whose prefixes it must be probed with.
    pub fn key_order(&self) -> KeyOrder {
        self.key_order
    }

    /// Returns the number of records.
    pub fn row_count(&self) -> usize {
        self.row_count
    }

    /// Returns an upper bound on the memory of the table, with the caller's per-row counters.
    pub fn get_memory_bytes(&self) -> usize {
        let directory_bytes = match &self.directory {
            Directory::Hash(_) => self.row_count * hash_directory::ROW_BYTES,
            Directory::Integer(integers) => integers.get_memory_bytes(),
        };
        let row_bytes = IN_MEMORY_ROW_BYTES - hash_directory::ROW_BYTES;
        self.slabs.iter().map(Slab::capacity).sum::<usize>() + self.row_count * row_bytes + directory_bytes
    }

    /// Returns the prefixes of the records, in order.
    pub fn prefixes(&self) -> impl Iterator<Item = u64> {
        self.entries[..self.row_count].iter().map(|entry| entry.prefix)
    }

    #[inline(always)]
    pub(crate) fn get_prefix(&self, index: usize) -> u64 {
        self.entries[index].prefix
    }

    /// Returns the total size of the records.
    pub fn get_record_bytes(&self) -> usize {
        self.slabs.iter().map(|slab| slab.used_bytes).sum()
    }

    /// Returns the length of the longest record.
    pub fn max_record_bytes(&self) -> usize {
        self.max_record_bytes
    }

    /// Returns whether two records may have equal keys.
    pub fn may_have_duplicate_keys(&self) -> bool {
        self.has_equal_prefixes
    }

    /// Returns the record at `index` in sort order.
    #[inline(always)]
    pub fn get_record(&self, index: usize) -> Record<'_> {
        Record(split_length_prefixed(locate(&self.slabs, &self.entries[index])).0)
    }

    /// Returns all records in storage order, which is faster than sort order.
    pub fn list_unsorted_records(&self) -> impl Iterator<Item = Record<'_>> {
        self.slabs.iter().flat_map(|slab| {
            let mut remaining = &slab.bytes()[..slab.used_bytes];
            std::iter::from_fn(move || {
                let record;
                (record, remaining) = (!remaining.is_empty()).then(|| split_length_prefixed(remaining))?;
                Some(Record(record))
            })
        })
    }

    /// Returns a value that orders the records of one thread by insertion.
    pub fn get_insertion_order(&self, index: usize) -> impl Ord + use<> {
        (self.entries[index].slab, self.entries[index].offset)
    }

    /// Prefetches records ahead of `index`, for a caller that reads sequentially.
    #[inline(always)]
    pub fn prefetch_after(&self, index: usize) {
        if index.is_multiple_of(PREFETCH_GROUP_SIZE) {
            (index + PREFETCH_GROUP_SIZE..self.row_count.min(index + 2 * PREFETCH_GROUP_SIZE))
                .for_each(|ahead| self.prefetch(ahead));
        }
    }

    /// Sets `may_match[i]` to whether `hashes[i]` may be in the table. There are no false negatives.
    pub fn test_membership(&self, hashes: &[u64], may_match: &mut Vec<bool>) {
        dispatch_simd(
            #[inline(always)]
            || match &self.directory {
                Directory::Hash(directory) => directory.test_membership(hashes, may_match),
                Directory::Integer(directory) => directory.test_membership(hashes, may_match),
            },
        );
    }

    /// Looks up `hashes`. Each phase runs over the whole batch, so that its cache misses overlap.
    pub fn probe<'a>(&'a self, hashes: &[u64], results: &mut ProbeBatch<'a>) {
        results.first_indexes.resize(hashes.len(), 0);
        results.unique_records.resize(hashes.len(), Record(&[]));
        let (first_indexes, records) = (&mut results.first_indexes[..], &mut results.unique_records[..]);
        let (slabs, unresolved) = (&self.slabs[..], &mut results.unresolved);
        let directory = match &self.directory {
            Directory::Hash(directory) => directory,
            Directory::Integer(directory) => {
                directory.find_first_indexes(hashes, first_indexes);
                return self.locate_records(first_indexes, self.has_equal_prefixes, records);
            }
        };
        dispatch_simd(
            #[inline(always)]
            || {
                directory.probe(hashes, |row, result| {
                    (first_indexes[row], records[row].0) = match result {
                        ProbeResult::Absent => (ProbeBatch::MISSING, &[][..]),
                        ProbeResult::Unique { index, slab, offset } => (index, &slabs[slab].bytes()[offset..]),
                        ProbeResult::SearchFrom(index) => {
                            prefetch(&self.entries, index as usize);
                            unresolved.push(row);
                            (index, &[][..])
                        }
                    };
                })
            },
        );
        self.load_records(records);
        for row in unresolved.drain(..) {
            let index = self.skip_while(first_indexes[row] as usize, |prefix| prefix < hashes[row]);
            let has_hash = |index: usize| self.entries[index].prefix == hashes[row];
            first_indexes[row] = if has_hash(index) { index as u32 } else { ProbeBatch::MISSING };
            if has_hash(index) {
                self.prefetch(index);
                records[row].0 = if has_hash(index + 1) { &[] } else { locate(slabs, &self.entries[index]) };
            }
        }
        records.iter_mut().for_each(|record| record.0 = split_length_prefixed(record.0).0);
    }

    /// Sets each of `rows` to the index of the first record with the corresponding key, or to `u32::MAX`. `get_key`
    /// returns a key by index, and is not called for an [integer order](KeyOrder::is_integer).
    pub fn find_first_rows<'a, 'k>(
        &'a self,
        prefixes: &[u64],
        get_key: impl Fn(usize) -> &'k [u8],
        scratch: &mut ProbeBatch<'a>,
        rows: &mut [u32],
    ) {
        if let Directory::Integer(directory) = &self.directory {
            return directory.find_first_indexes(prefixes, rows);
        }
        self.probe(prefixes, scratch);
        for (index, (row, result)) in rows.iter_mut().zip(scratch.iter_from(0)).enumerate() {
            let first = match result {
                (first, _) if self.key_order.is_integer() => {
                    first.filter(|first| self.entries[*first].prefix == prefixes[index])
                }
                (first, Some(record)) => first.filter(|_| are_bytes_equal(record.key(), get_key(index))),
                (first, None) => first.and_then(|first| self.find_key_group(first, get_key(index)).next()),
            };
            *row = first.map_or(ProbeBatch::MISSING, |first| first as u32);
        }
    }

    /// Sets each of `records` to the one at the corresponding index, or to an empty one if that is `u32::MAX`.
    pub fn get_records<'a>(&'a self, indexes: &[u32], records: &mut [Record<'a>]) {
        self.locate_records(indexes, false, records);
        if self.max_record_bytes <= CACHE_LINE_BYTES {
            return;
        }
        // The caller reads them a column at a time, so all their cache lines are needed at once.
        for line in 1..=self.max_record_bytes.div_ceil(CACHE_LINE_BYTES).min(MAX_LOADED_LINES) {
            let get_offset = |bytes: &[u8]| bytes.len().wrapping_sub(1).min(line * CACHE_LINE_BYTES);
            load_into_cache(records.iter().map(|Record(bytes)| *bytes.get(get_offset(bytes)).unwrap_or(&0)));
        }
    }

    /// Like [`Self::get_records`], but if it `omits_groups`, a record whose successor has its prefix is empty too.
    fn locate_records<'a>(&'a self, indexes: &[u32], omits_groups: bool, records: &mut [Record<'a>]) {
        let (slabs, entries) = (&self.slabs[..], &self.entries[..]);
        load_into_cache(indexes.iter().map(|index| entries.get(*index as usize).map_or(0, |entry| entry.offset)));
        for (record, index) in records.iter_mut().zip(indexes) {
            let is_omitted = |entry: &&Entry| omits_groups && entries[*index as usize + 1].prefix == entry.prefix;
            let entry = entries.get(*index as usize).filter(|entry| !is_omitted(entry));
            record.0 = entry.map_or(&[], |entry| locate(slabs, entry));
        }
        self.load_records(records);
        records.iter_mut().for_each(|record| record.0 = split_length_prefixed(record.0).0);
    }

    /// Loads `records` into the cache. Long records are only prefetched, and arrive while the first ones are copied.
    #[inline(always)]
    fn load_records(&self, records: &[Record<'_>]) {
        if self.max_record_bytes > CACHE_LINE_BYTES {
            return records.iter().for_each(|record| prefetch_record(record.0, 0, self.max_record_bytes));
        }
        let read_both_ends =
            |Record(bytes): &Record<'_>| bytes.first().unwrap_or(&0) ^ bytes.get(self.max_record_bytes).unwrap_or(&0);
        load_into_cache(records.iter().map(read_both_ends));
    }

    /// Returns the index of the first entry from `start` on whose prefix fails `predicate`. It is probably close, so
    /// this is a galloping search.
    #[inline(always)]
    fn skip_while(&self, start: usize, predicate: impl Fn(u64) -> bool) -> usize {
        let (rest, mut step) = (&self.entries[start..], 1);
        while rest.get(step - 1).is_some_and(|entry| predicate(entry.prefix)) {
            step *= 4;
        }
        start + rest[..rest.len().min(step - 1)].partition_point(|entry| predicate(entry.prefix))
    }

    #[inline(always)]
    fn prefetch(&self, index: usize) {
        let entry = self.entries[index];
        prefetch_record(self.slabs[entry.slab as usize].bytes(), entry.offset as usize, self.max_record_bytes);
    }

    /// Returns the records with `key`, given the index of the `first` entry with its hash.
    pub fn find_key_group(&self, first: usize, key: &[u8]) -> KeyGroupRange {
        let prefix = self.entries[first].prefix;
        let candidates = &self.entries[first..self.skip_while(first + 1, |other| other == prefix)];
        candidates
            .iter()
            .take(PREFETCH_DISTANCE)
            .for_each(|entry| prefetch_record(locate(&self.slabs, entry), 0, self.max_record_bytes));
        let get_key = |entry: &Entry| Record(split_length_prefixed(locate(&self.slabs, entry)).0).key();
        if are_bytes_equal(get_key(&candidates[0]), key)
            && are_bytes_equal(get_key(&candidates[candidates.len() - 1]), key)
        {
            return first..first + candidates.len();
        }
        first + candidates.partition_point(|entry| get_key(entry) < key)
            ..first + candidates.partition_point(|entry| get_key(entry) <= key)
    }
}

/// Copies the entries of `slabs` into `sorted` with a parallel radix sort, and returns whether any two have equal
/// prefixes.
fn sort_entries(
    slabs: &[Slab],
    sorted: &mut [Entry],
    order: SortOrder,
    thread_count: usize,
    env: &RuntimeEnv,
) -> Result<bool> {
    let radix = RadixPass::for_entries(order.key_order, sorted.len(), slabs.iter().flat_map(Slab::entries));
    let get_thread_entries = |thread: usize| {
        let thread_slabs = slabs.iter().zip(0..).skip(thread).step_by(thread_count);
        thread_slabs.flat_map(|(slab, index)| slab.entries().iter().map(move |entry| Entry { slab: index, ..*entry }))
    };
    let mut counts = vec![Vec::new(); thread_count];
    run_parallel(counts.iter_mut().enumerate(), &env.cancellation, |(thread, counts)| {
        *counts = radix.count(slabs.iter().skip(thread).step_by(thread_count).flat_map(Slab::entries));
        Ok(())
    })?;

    let mut thread_buckets: Vec<Vec<&mut [Entry]>> = (0..thread_count).map(|_| Vec::new()).collect();
    let lengths = (0..radix.bucket_count).flat_map(|bucket| counts.iter().map(move |counts| counts[bucket]));
    for (index, slice) in split_by_lengths(sorted, lengths).into_iter().enumerate() {
        thread_buckets[index % thread_count].push(slice);
    }
    run_parallel(thread_buckets.into_iter().enumerate(), &env.cancellation, |(thread, mut buckets)| {
        radix.scatter(get_thread_entries(thread), &mut buckets);
        Ok(())
    })?;

    let has_equal_prefixes = AtomicBool::new(false);
    let mut buckets = split_by_lengths(
        sorted,
        (0..radix.bucket_count).map(|bucket| counts.iter().map(|counts| counts[bucket]).sum()),
    );
    run_parallel(buckets.chunks_mut(radix.bucket_count.div_ceil(thread_count)), &env.cancellation, |buckets| {
        for bucket in buckets {
            env.cancellation.check()?;
            sort_by_prefix(bucket);
            if sort_equal_prefixes(bucket, &|entry| locate(slabs, entry), order, true) {
                has_equal_prefixes.store(true, Relaxed);
            }
        }
        Ok(())
    })?;
    Ok(has_equal_prefixes.into_inner())
}

#[inline(always)]
fn locate<'a>(slabs: &'a [Slab], entry: &Entry) -> &'a [u8] {
    &slabs[entry.slab as usize].bytes()[entry.offset as usize..]
}

#[cfg(test)]
mod tests {
    use spilljoin_common::MIB;

    use super::*;
    use crate::hash_key;
    use crate::slab::IN_MEMORY_ROW_BYTES;

    #[test]
    fn probe_finds_exactly_the_rows_of_each_key_despite_collisions() {
        // Narrower masks cause bucket overflow, then equal tags, and then equal hashes.
        for (key_count, mask) in [(0, !0), (1, !0), (40_000, !0), (3000, !0 >> 4), (3000, !0 >> 20), (3000, 0xff << 56)]
        {
            let (env, get_row_count) =
                (RuntimeEnv::with_memory(64 * MIB), |key: usize| [1, 0, 1, 1, 2, 0, 1, 13][key % 8]);
            let keys: Vec<_> = (0..key_count + 9).map(|key| key.to_string().into_bytes()).collect();
            let hashes: Vec<_> = keys.iter().map(|name| hash_key(name) & mask | 1).collect();
            let mut slabs =
                Vec::from([(); 3].map(|()| Slab::new(env.memory_pool.reserve(4 * MIB, "").unwrap()).unwrap()));
            for key in (0..key_count).flat_map(|key| vec![key; get_row_count(key)]) {
                let mut record = Vec::new();
                Record::begin(&keys[key], &mut record);
                assert!(slabs[key % 3].push(hashes[key], [&record], IN_MEMORY_ROW_BYTES));
            }
            let table = JoinHashTable::build(
                slabs,
                SortOrder { key_order: KeyOrder::Hash, secondary_sort_key: None },
                None,
                2,
                &env,
            )
            .unwrap()
            .unwrap();
            let (mut results, mut may_match) = (ProbeBatch::default(), Vec::new());
            table.probe(&hashes, &mut results);
            table.test_membership(&hashes, &mut may_match);
            for (key, (first, unique)) in results.iter_from(0).enumerate() {
                let row_count = match (first, unique) {
                    (Some(first), Some(unique)) => {
                        assert_eq!(unique.0, table.get_record(first).0);
                        usize::from(unique.key() == keys[key])
                    }
                    _ => first.map_or(0, |first| table.find_key_group(first, &keys[key]).len()),
                };
                assert_eq!(
                    row_count,
                    if key < key_count { get_row_count(key) } else { 0 },
                    "key {key} of {key_count}, mask {mask:x}"
                );
                assert!(may_match[key] || row_count == 0);
            }
        }
    }

    #[test]
    fn integer_keys_get_the_cheapest_order_that_finds_exactly_their_rows() {
        let dense = || (-200..200_000).filter(|key| key % 3 != 0).map(|key: i64| key.to_string());
        let with_key =
            |key: &str| Vec::from_iter(dense().chain([key.into()]).chain((1..300).map(|key| (3 * key).to_string())));
        for (keys, expected_order) in [
            (with_key("0"), KeyOrder::Integer),
            (with_key("7"), KeyOrder::Integer),
            (with_key("9000000000000000000"), KeyOrder::IntegerHash),
            (with_key("07"), KeyOrder::Hash),
            (with_key(&i64::MAX.to_string()), KeyOrder::Hash),
            (with_key(&i64::MIN.to_string()), KeyOrder::Hash),
        ] {
            let env = RuntimeEnv::with_memory(64 * MIB);
            let mut slabs =
                Vec::from([(); 3].map(|()| Slab::new(env.memory_pool.reserve(4 * MIB, "").unwrap()).unwrap()));
            let mut counts = std::collections::HashMap::new();
            for (index, key) in keys.iter().enumerate() {
                let mut record = Vec::new();
                Record::begin(key.as_bytes(), &mut record);
                assert!(slabs[index % 3].push(hash_key(key.as_bytes()), [&record], IN_MEMORY_ROW_BYTES));
                *counts.entry(key).or_insert(0) += 1;
            }
            let order = SortOrder { key_order: KeyOrder::Hash, secondary_sort_key: None };
            let table = JoinHashTable::build(slabs, order, Some(0), 2, &env).unwrap().unwrap();
            assert_eq!(table.key_order(), expected_order);
            let absent_keys =
                ["-201", "-3", "3000", "200000", "007", "", "x", "-9223372036854775807"].map(String::from);
            let probes = Vec::from_iter(keys.iter().chain(&absent_keys));
            let prefixes = Vec::from_iter(probes.iter().map(|key| expected_order.get_prefix(key.as_bytes())));
            let (mut rows, mut may_match) = (vec![0; probes.len()], Vec::new());
            table.find_first_rows(&prefixes, |index| probes[index].as_bytes(), &mut ProbeBatch::default(), &mut rows);
            table.test_membership(&prefixes, &mut may_match);
            for ((key, row), may_match) in probes.into_iter().zip(rows).zip(may_match) {
                let count = if row == u32::MAX { 0 } else { table.find_key_group(row as usize, key.as_bytes()).len() };
                assert_eq!(count, counts.get(key).copied().unwrap_or(0), "{key} in {expected_order:?}");
                assert!(may_match || count == 0);
            }
        }
    }
}
