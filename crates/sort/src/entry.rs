//! Sorting by normalized key prefix. A 16-byte [`Entry`] represents each record: one radix pass splits the entries into
//! buckets, each bucket is sorted by prefix, and only entries with equal prefixes read their records.

use bytemuck::{Pod, Zeroable};
use spilljoin_common::{are_bytes_equal, prefetch};
use spilljoin_types::{Record, split_length_prefixed};

use crate::order::{get_common_prefix, read_leading_bytes};
use crate::{KeyOrder, SortOrder};

pub(crate) const CACHE_LINE_BYTES: usize = 64;
/// The prefetch distance, in entries.
pub(crate) const PREFETCH_DISTANCE: usize = 16;

/// The number of records that are prefetched together. A prefetch blocks on its page-table walk, and only consecutive
/// prefetches walk in parallel.
pub(crate) const PREFETCH_GROUP_SIZE: usize = 32;
const ROWS_PER_RADIX_BUCKET: usize = 16;
const MAX_RADIX_BUCKET_COUNT: usize = 2048;
/// A group of up to this many entries with equal prefixes is sorted by comparing whole records.
const MAX_COMPARISON_SORT_LEN: usize = 8;
/// At this recursion depth, a group of any size is sorted by comparing whole records.
const MAX_RECURSION_DEPTH: u32 = 8;
/// The number of entries from which a group's common prefix is computed.
const PREFIX_SAMPLE_LEN: usize = 8;

/// The sort handle of one record: its key prefix and its location.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Entry {
    pub prefix: u64,
    pub slab: u32,
    pub offset: u32,
}

pub(crate) const ENTRY_BYTES: usize = size_of::<Entry>();

/// Prefetches the first cache lines of the record at `offset`, which is no longer than `max_record_bytes`.
#[inline(always)]
pub(crate) fn prefetch_record(bytes: &[u8], offset: usize, max_record_bytes: usize) {
    prefetch(bytes, offset);
    prefetch(bytes, offset + max_record_bytes.min(CACHE_LINE_BYTES));
    if max_record_bytes > CACHE_LINE_BYTES {
        prefetch(bytes, offset + max_record_bytes.min(2 * CACHE_LINE_BYTES));
    }
}

/// One MSD radix pass: distributes entries into buckets by the leading bits in which their prefixes differ.
#[derive(Clone, Copy)]
pub(crate) struct RadixPass {
    min_prefix: u64,
    shift: u32,
    pub bucket_count: usize,
}

impl RadixPass {
    pub fn for_entries<'a>(key_order: KeyOrder, row_count: usize, entries: impl Iterator<Item = &'a Entry>) -> Self {
        let span = |(min_prefix, max_prefix): (u64, u64), entry: &Entry| {
            (min_prefix.min(entry.prefix), max_prefix.max(entry.prefix))
        };
        let (min_prefix, max_prefix) =
            if key_order.is_hash() || row_count == 0 { (0, u64::MAX) } else { entries.fold((u64::MAX, 0), span) };
        let bits = (row_count / ROWS_PER_RADIX_BUCKET).clamp(2, MAX_RADIX_BUCKET_COUNT).ilog2();
        Self {
            min_prefix,
            shift: (64 - (max_prefix - min_prefix).leading_zeros()).saturating_sub(bits),
            bucket_count: 1 << bits,
        }
    }

    #[inline(always)]
    fn get_bucket(self, entry: &Entry) -> usize {
        ((entry.prefix - self.min_prefix) >> self.shift) as usize
    }

    pub fn count<'a>(self, entries: impl Iterator<Item = &'a Entry>) -> Vec<usize> {
        let mut counts = vec![0; self.bucket_count];
        entries.for_each(|entry| counts[self.get_bucket(entry)] += 1);
        counts
    }

    /// Distributes `entries` into `buckets`, whose lengths must be the result of [`Self::count`] for the same entries.
    pub fn scatter(self, entries: impl Iterator<Item = Entry>, buckets: &mut [&mut [Entry]]) {
        entries.for_each(|entry| {
            if let Some(destination) = buckets[self.get_bucket(&entry)].split_off_first_mut() {
                *destination = entry;
            }
        });
    }
}

/// Splits `items` into consecutive slices of `lengths`.
pub(crate) fn split_by_lengths<T>(mut items: &mut [T], lengths: impl IntoIterator<Item = usize>) -> Vec<&mut [T]> {
    lengths.into_iter().filter_map(|len| items.split_off_mut(..len)).collect()
}

pub(crate) fn sort_by_prefix(entries: &mut [Entry]) {
    entries.sort_unstable_by_key(|entry| entry.prefix);
}

/// Completes the sort of `entries`, which are sorted by prefix, and returns whether any two have equal prefixes.
/// `locate` returns the bytes from a record's length prefix on. If `is_stable`, equal records keep their insertion
/// order.
pub(crate) fn sort_equal_prefixes<'a>(
    entries: &mut [Entry],
    locate: &impl Fn(&Entry) -> &'a [u8],
    order: SortOrder,
    is_stable: bool,
) -> bool {
    let (mut start, mut prefetched_end, mut has_ties) = (0, 1, false);
    while start + 1 < entries.len() {
        if entries[start].prefix != entries[start + 1].prefix {
            start += 1;
            continue;
        }
        let end = start + entries[start..].iter().take_while(|entry| entry.prefix == entries[start].prefix).count();
        for pair in entries[prefetched_end.max(end) - 1..entries.len().min(end + 4 * PREFETCH_DISTANCE)].windows(2) {
            if pair[0].prefix == pair[1].prefix {
                pair.iter().for_each(|entry| prefetch_record(locate(entry), 0, order.get_comparison_bytes()));
            }
        }
        prefetched_end = entries.len().min(end + 4 * PREFETCH_DISTANCE);
        sort_equal_prefix_group(&mut entries[start..end], locate, order, is_stable, 0);
        (start, has_ties) = (end, true);
    }
    has_ties
}

/// Sorts entries with equal prefixes by the next 8 bytes after their common prefix, recursively. Comparing whole
/// records would miss the cache on every comparison.
fn sort_equal_prefix_group<'a>(
    entries: &mut [Entry],
    locate: &impl Fn(&Entry) -> &'a [u8],
    order: SortOrder,
    is_stable: bool,
    depth: u32,
) {
    let record = |entry: &Entry| Record(split_length_prefixed(locate(entry)).0);
    let (first, get_comparison_bytes) = (record(&entries[0]), order.get_comparison_bytes());
    let has_single_key = entries.iter().enumerate().skip(1).all(|(index, entry)| {
        if index.is_multiple_of(PREFETCH_DISTANCE) {
            entries
                .iter()
                .skip(index + PREFETCH_DISTANCE)
                .take(PREFETCH_DISTANCE)
                .for_each(|ahead| prefetch_record(locate(ahead), 0, get_comparison_bytes));
        }
        are_bytes_equal(record(entry).key(), first.key())
    });
    if has_single_key && order.secondary_sort_key.is_none() {
        if is_stable {
            entries.sort_unstable_by_key(|entry| (entry.slab, entry.offset));
        }
        return;
    }
    if entries.len() <= MAX_COMPARISON_SORT_LEN || depth == MAX_RECURSION_DEPTH || order.key_order == KeyOrder::Number {
        let get_insertion_order = |entry: &Entry| (entry.slab, entry.offset);
        return entries.sort_unstable_by(|a, b| {
            order.compare(record(a), record(b)).then(get_insertion_order(a).cmp(&get_insertion_order(b)))
        });
    }
    let (secondary_field, prefix) = (order.secondary_sort_key.filter(|_| has_single_key), entries[0].prefix);
    let get_sort_bytes = |entry: &Entry| {
        if let Some(secondary_field) = secondary_field {
            record(entry).payload_field(secondary_field)
        } else {
            record(entry).key()
        }
    };
    let common = entries
        .iter()
        .take(PREFIX_SAMPLE_LEN)
        .fold(get_sort_bytes(&entries[0]), |common, entry| get_common_prefix(common, get_sort_bytes(entry)));
    // `common` comes from a sample. Entries that lack it sort to either end, and the recursion orders them.
    for entry in entries.iter_mut() {
        let bytes = get_sort_bytes(entry);
        entry.prefix = match bytes.split_at_checked(common.len()) {
            Some((start, rest)) if are_bytes_equal(start, common) => read_leading_bytes(rest),
            _ if bytes < common => 0,
            _ => u64::MAX,
        };
    }
    sort_by_prefix(entries);
    for group in entries.chunk_by_mut(|a, b| a.prefix == b.prefix).filter(|entries| entries.len() > 1) {
        sort_equal_prefix_group(group, locate, order, is_stable, depth + 1);
    }
    entries.iter_mut().for_each(|entry| entry.prefix = prefix);
}
