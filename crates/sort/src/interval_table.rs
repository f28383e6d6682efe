//! The interval index: records sorted by key and start, with a tree of their maximum ends.
//!
//! The rows of a key that overlap an interval are those up to the last whose start is at most its end, and among them
//! those whose end is at least its start. A binary search finds the first limit, and the tree skips the rows that fail the
//! second, so a probe takes logarithmic time for each match, however the intervals nest.

use std::hint::select_unpredictable;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use spilljoin_common::{MappedArray, MemoryPool, Result, are_bytes_equal, copy_slices, load_into_cache, prefetch};
use spilljoin_types::Record;

use crate::bound::{BoundFields, BoundRef, Interval};
use crate::max_tree::MaxTree;
use crate::{Cursor, END_PREFIX, RunSet};

/// A search narrows its rows by every 256th start, which stay in the cache, then by every 16th, and then by all.
const SAMPLE_INTERVALS: [usize; 2] = [SAMPLE_RATIO * SAMPLE_RATIO, SAMPLE_RATIO];
const SAMPLE_RATIO: usize = 16;
/// The skip of a row before which its key has no greater end.
const NO_GREATER_END: u8 = 0;
/// The skip of a row whose nearest greater end is too far away to be stored.
const DISTANT_END: u8 = u8::MAX;
/// After this many skips without a match, the tree is quicker.
const MAX_SKIP_COUNT: usize = 4;
/// The size of a key's [`KeyEntry`], and of up to two slots in the directory.
const KEY_BYTES: usize = size_of::<KeyEntry>() + 2 * size_of::<u32>();
/// An upper bound on the sentinels and the rounding of all arrays.
const FIXED_BYTES: usize = 256;
/// A directory of up to this many slots has several for each key, so that few keys share one.
const MAX_SPARSE_SLOT_COUNT: usize = 1024;

/// What the memory of an [`IntervalTable`] depends on.
#[derive(Clone, Copy, Debug, Default)]
pub struct TableSize {
    row_count: usize,
    key_count: usize,
    record_bytes: usize,
    has_end_suffix: bool,
}

impl TableSize {
    /// Returns a size that suffices for each partition of `runs`.
    pub fn for_any_partition(runs: &RunSet<'_>) -> Self {
        let totals = (0..runs.partition_count).map(|index| runs.get_record_totals(index..index + 1));
        let (row_count, bytes) = totals.fold((0, 0), |max, total| (total.0.max(max.0), total.1.max(max.1)));
        Self {
            row_count: row_count as usize,
            key_count: row_count as usize,
            record_bytes: bytes as usize,
            has_end_suffix: true,
        }
    }

    /// Returns about the size of a table of all `runs`, if they have few keys and no suffixes.
    pub fn estimate(runs: &RunSet<'_>, fields: BoundFields) -> Self {
        let (row_count, bytes) = runs.get_record_totals(0..runs.partition_count);
        let (row_count, bound_count) = (row_count as usize, 1 + fields.end.map_or(0, |end| end - fields.start));
        let bound_bytes = row_count * (bound_count * (1 + size_of::<u64>()) + fields.trailer_bytes);
        Self { row_count, record_bytes: (bytes as usize).saturating_sub(bound_bytes), ..Self::default() }
    }

    /// Returns the number of rows.
    #[inline(always)]
    pub fn row_count(self) -> usize {
        self.row_count
    }

    /// Returns the size with one more `record`.
    #[inline(always)]
    pub(crate) fn add_record(self, record: Record<'_>, is_new_key: bool, fields: BoundFields) -> Self {
        let (bytes, interval) = get_stored_form(record, fields);
        Self {
            row_count: self.row_count + 1,
            key_count: self.key_count + usize::from(is_new_key),
            record_bytes: self.record_bytes + bytes.len(),
            has_end_suffix: self.has_end_suffix | !interval.end.suffix.is_empty(),
        }
    }

    /// Returns the memory of the table. One whose offsets would exceed 32 bits fits in no memory.
    #[inline(always)]
    pub fn get_bytes(self, fields: BoundFields) -> usize {
        // A start and an offset, an end and a skip, and a byte each for their samples and maximums.
        let row_bytes =
            13 + 10 * usize::from(fields.end.is_some()) + size_of::<RankedEnd>() * usize::from(self.has_end_suffix);
        let bytes = FIXED_BYTES + self.record_bytes + self.row_count * row_bytes + self.key_count * KEY_BYTES;
        bytes.max(if self.record_bytes > u32::MAX as usize { usize::MAX / 2 } else { 0 })
    }
}

/// Returns the bytes of `record` that a table stores, which omit bounds without a suffix, and its bounds.
#[inline(always)]
fn get_stored_form(record: Record<'_>, fields: BoundFields) -> (&[u8], Interval<'_>) {
    let (head, interval) = fields.split_record(record);
    (if interval.start.suffix.is_empty() && interval.end.suffix.is_empty() { head } else { record.0 }, interval)
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
struct KeyEntry {
    hash: u64,
    first_row: u32,
    end_row: u32,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
struct RankedEnd {
    prefix: u64,
    row: u64,
}

/// One row's search of an [`IntervalTable`].
#[derive(Clone, Copy, Debug, Default)]
pub struct IntervalSearch {
    /// The greatest prefix of a start that counts.
    max_start: u64,
    first_row: u32,
    end_row: u32,
    /// The interval in which the binary search is.
    low: u32,
    high: u32,
}

impl IntervalSearch {
    /// Returns the rows of the key whose start counts.
    #[inline(always)]
    pub fn earlier_rows(&self) -> Range<usize> {
        self.first_row as usize..self.low as usize
    }
}

/// Fills an [`IntervalTable`], in place of its earlier rows.
pub(crate) struct IntervalTableBuilder<'a> {
    table: &'a mut IntervalTable,
    key_count: usize,
    /// The greatest end so far of the last key.
    max_end: u64,
}

impl<'a> IntervalTableBuilder<'a> {
    pub fn new(table: &'a mut IntervalTable) -> Self {
        (table.row_count, table.has_start_suffix, table.has_end_suffix) = (0, false, false);
        Self { table, key_count: 0, max_end: 0 }
    }

    /// Adds `record`, whose key has `hash`. Records must be in order of hash, key and start.
    #[inline(always)]
    pub fn push(&mut self, hash: u64, record: Record<'_>) {
        let (row, table) = (self.table.row_count, &mut *self.table);
        let has_same_key = table.keys[..self.key_count].last().is_some_and(|last| {
            last.hash == hash && are_bytes_equal(table.get_record(last.first_row as usize).key(), record.key())
        });
        if !has_same_key {
            table.keys[self.key_count] = KeyEntry { hash, first_row: row as u32, end_row: 0 };
            self.key_count += 1;
        }
        table.keys[self.key_count - 1].end_row = row as u32 + 1;
        let ((bytes, interval), offset) = (get_stored_form(record, table.fields), table.offsets[row] as usize);
        copy_slices(&mut table.records[offset..], [bytes]);
        table.offsets[row + 1] = (offset + bytes.len()) as u32;
        table.starts[row] = interval.start.prefix;
        table.has_start_suffix |= !interval.start.suffix.is_empty();
        if table.fields.end.is_some() {
            table.has_end_suffix |= !interval.end.suffix.is_empty();
            table.ends.values[row] = if interval.is_null() { 0 } else { interval.end.prefix };
        }
        table.row_count += 1;
    }

    pub fn finish(mut self) {
        let row_count = self.table.row_count;
        let IntervalTable { starts, sampled_starts, .. } = &mut self.table;
        for (samples, interval) in sampled_starts.iter_mut().zip(SAMPLE_INTERVALS) {
            samples
                .iter_mut()
                .zip(starts[..row_count].iter().step_by(interval))
                .for_each(|(sample, start)| *sample = *start);
        }
        self.index_keys();
        if self.table.fields.end.is_none() {
            return;
        }
        self.rank_ends();
        for key_index in 0..self.key_count {
            let key = self.table.keys[key_index];
            self.max_end = 0;
            (key.first_row..key.end_row).for_each(|row| self.set_skip(row as usize));
        }
        self.table.ends.index_leaves(row_count);
    }

    /// Points each slot of the directory to the first key whose hash is in it or a later one.
    fn index_keys(&mut self) {
        let IntervalTable { keys, directory, slot_count, hash_shift, .. } = &mut self.table;
        *slot_count = get_slot_count(self.key_count);
        let directory = &mut directory[..=*slot_count];
        directory.fill(0);
        let (min_hash, max_hash) = (keys[0].hash, keys[self.key_count.saturating_sub(1)].hash);
        let span_bits = u64::BITS - (max_hash - min_hash).leading_zeros();
        *hash_shift = span_bits.saturating_sub(slot_count.ilog2());
        for key in &keys[..self.key_count] {
            directory[(key.hash - min_hash).unbounded_shr(*hash_shift) as usize + 1] += 1;
        }
        (1..directory.len()).for_each(|slot| directory[slot] += directory[slot - 1]);
    }

    /// Replaces each end by its rank from 1, if prefixes do not order them.
    fn rank_ends(&mut self) {
        let table = &mut self.table;
        let Some(mut ranked_ends) = table.ranked_ends.take_if(|_| table.has_end_suffix) else { return };
        let ranked = &mut ranked_ends[..table.row_count];
        for (row, end) in ranked.iter_mut().enumerate() {
            *end = RankedEnd { prefix: table.ends.values[row], row: row as u64 };
        }
        ranked.sort_unstable_by(|a, b| a.prefix.cmp(&b.prefix).then_with(|| table.get_end(a).cmp(&table.get_end(b))));
        for (end, rank) in ranked.iter().zip(1..).filter(|(end, _)| end.prefix != BoundRef::NULL.prefix) {
            table.ends.values[end.row as usize] = rank;
        }
        table.ranked_ends = Some(ranked_ends);
    }

    #[inline(always)]
    fn set_skip(&mut self, row: usize) {
        let (ends, skips) = (&self.table.ends.values, &mut self.table.skips);
        if ends[row] >= self.max_end {
            (self.max_end, skips[row]) = (ends[row], NO_GREATER_END);
            return;
        }
        let mut distance = 1;
        while distance < usize::from(DISTANT_END) && ends[row - distance] <= ends[row] {
            distance += usize::from(skips[row - distance]);
        }
        skips[row] = distance.min(DISTANT_END.into()) as u8;
    }
}

/// An immutable index of records by key and interval, which any number of threads may probe.
#[derive(Debug)]
pub struct IntervalTable {
    fields: BoundFields,
    row_count: usize,
    records: MappedArray<u8>,
    offsets: MappedArray<u32>,
    /// The prefix of each row's start.
    starts: MappedArray<u64>,
    sampled_starts: [MappedArray<u64>; 2],
    has_start_suffix: bool,
    /// The prefix of each row's end, or its rank if some end has a suffix; 0 for a null interval.
    ends: MaxTree,
    /// For each row, the distance back to the nearest row of its key with a greater end.
    skips: MappedArray<u8>,
    has_end_suffix: bool,
    /// All ends in ascending order, if some have a suffix.
    ranked_ends: Option<MappedArray<RankedEnd>>,
    keys: MappedArray<KeyEntry>,
    directory: MappedArray<u32>,
    slot_count: usize,
    hash_shift: u32,
}

impl IntervalTable {
    /// Allocates an empty table that can hold up to `size`.
    pub fn allocate(size: TableSize, fields: BoundFields, pool: &MemoryPool) -> Result<Self> {
        fn allocate<T: Pod>(len: usize, pool: &MemoryPool) -> Result<MappedArray<T>> {
            MappedArray::new(pool.reserve((len + 1) * size_of::<T>(), "the interval index")?)
        }
        let end_count = if fields.end.is_some() { size.row_count } else { 0 };
        Ok(Self {
            fields,
            row_count: 0,
            records: allocate(size.record_bytes, pool)?,
            offsets: allocate(size.row_count, pool)?,
            starts: allocate(size.row_count, pool)?,
            sampled_starts: [
                allocate(size.row_count / SAMPLE_INTERVALS[0], pool)?,
                allocate(size.row_count / SAMPLE_INTERVALS[1], pool)?,
            ],
            has_start_suffix: false,
            ends: MaxTree::new(allocate(MaxTree::get_len(end_count), pool)?),
            skips: allocate(end_count, pool)?,
            has_end_suffix: false,
            ranked_ends: size.has_end_suffix.then(|| allocate(end_count, pool)).transpose()?,
            keys: allocate(size.key_count, pool)?,
            directory: allocate(get_slot_count(size.key_count), pool)?,
            slot_count: 0,
            hash_shift: 0,
        })
    }

    /// Replaces the rows with all records of `cursor`, which are in order of hash, key and start.
    pub fn load(&mut self, cursor: &mut impl Cursor) -> Result<()> {
        let mut builder = IntervalTableBuilder::new(self);
        while cursor.prefix() != END_PREFIX {
            builder.push(cursor.prefix(), cursor.record());
            cursor.advance()?;
        }
        builder.finish();
        Ok(())
    }

    /// Returns the number of records.
    pub fn row_count(&self) -> usize {
        self.row_count
    }

    /// Returns the record of `row`. It may lack its bounds.
    #[inline(always)]
    pub fn get_record(&self, row: usize) -> Record<'_> {
        Record(&self.records[self.offsets[row] as usize..self.offsets[row + 1] as usize])
    }

    /// Returns the start of `row`.
    #[inline(always)]
    pub fn get_start(&self, row: usize) -> BoundRef<'_> {
        let suffix =
            if self.has_start_suffix { self.fields.get_interval(self.get_record(row)).start.suffix } else { &[] };
        BoundRef { prefix: self.starts[row], suffix }
    }

    fn get_end(&self, end: &RankedEnd) -> BoundRef<'_> {
        BoundRef { prefix: end.prefix, ..self.fields.get_interval(self.get_record(end.row as usize)).end }
    }

    /// Returns the rows of `key`, whose hash is `hash`.
    #[inline(always)]
    pub fn find_key_rows(&self, hash: u64, key: &[u8]) -> Range<usize> {
        let slot = hash.wrapping_sub(self.keys[0].hash).unbounded_shr(self.hash_shift) as usize;
        if slot < self.slot_count {
            for entry in &self.keys[self.directory[slot] as usize..self.directory[slot + 1] as usize] {
                if entry.hash == hash && are_bytes_equal(self.get_record(entry.first_row as usize).key(), key) {
                    return entry.first_row as usize..entry.end_row as usize;
                }
            }
        }
        0..0
    }

    /// Returns a search among `rows`, which have one key, for those whose start is at most `limit`, or below it if it
    /// `is_strict`. [`Self::run_searches`] completes it.
    #[inline(always)]
    pub fn create_search(&self, rows: Range<usize>, limit: BoundRef<'_>, is_strict: bool) -> IntervalSearch {
        let (first_row, end_row) = (rows.start as u32, rows.end as u32);
        if self.has_start_suffix {
            let is_counted = |row| if is_strict { self.get_start(row) < limit } else { self.get_start(row) <= limit };
            let end = find_partition_point(rows, is_counted) as u32;
            return IntervalSearch { max_start: 0, first_row, end_row, low: end, high: end };
        }
        let [low, high] = [first_row, end_row].map(|row| row.div_ceil(SAMPLE_INTERVALS[0] as u32));
        let max_start = limit.prefix.saturating_sub((is_strict && limit.suffix.is_empty()).into());
        IntervalSearch { max_start, first_row, end_row, low, high }
    }

    /// Completes `searches`, and loads the rows at which they end. Each step runs over the whole batch, so that its cache
    /// misses overlap.
    #[inline(never)]
    pub fn run_searches(&self, searches: &mut [IntervalSearch]) {
        if !self.has_start_suffix {
            let [coarse_starts, fine_starts] = &self.sampled_starts;
            search_in_lockstep(coarse_starts, searches);
            for (values, interval) in [(fine_starts, SAMPLE_RATIO as u32), (&self.starts, 1)] {
                for search in searches.iter_mut() {
                    let end = search.low * SAMPLE_RATIO as u32;
                    search.low = end.saturating_sub(SAMPLE_RATIO as u32 - 1).max(search.first_row.div_ceil(interval));
                    search.high = end.min(search.end_row.div_ceil(interval));
                    prefetch(values, search.low as usize);
                    prefetch(values, (search.high as usize).wrapping_sub(1));
                }
                search_in_lockstep(values, searches);
            }
        }
        let last_rows = searches.iter().map(|search| search.low.saturating_sub(1) as usize);
        if self.fields.end.is_some() {
            load_into_cache(last_rows.map(|row| self.ends.values[row] ^ u64::from(self.skips[row])));
        } else {
            self.load_records(last_rows.filter(|row| *row < self.row_count));
        }
    }

    /// Loads the records of `rows` into the cache, so that their misses overlap.
    #[inline(always)]
    pub fn load_records(&self, rows: impl Iterator<Item = usize> + Clone) {
        load_into_cache(rows.clone().map(|row| self.offsets[row]));
        load_into_cache(
            rows.map(|row| self.records[self.offsets[row] as usize] ^ self.records[self.offsets[row + 1] as usize]),
        );
    }

    /// Returns those of `rows`, which begin at the first row of a key, whose end is at least `start`, last to first.
    #[inline(always)]
    pub fn list_open_rows(&self, rows: Range<usize>, start: BoundRef<'_>) -> impl Iterator<Item = usize> + use<'_> {
        let minimum = match self.ranked_ends.as_ref().filter(|_| self.has_end_suffix) {
            None => start.prefix,
            Some(ends) => 1 + ends[..self.row_count].partition_point(|end| self.get_end(end) < start) as u64,
        };
        let (ends, skips, mut end_row) = (&self.ends.values[..], &self.skips[..], rows.end);
        std::iter::from_fn(
            #[inline(always)]
            move || {
                let mut row = end_row.checked_sub(1).filter(|row| *row >= rows.start)?;
                for skip_count in 0.. {
                    match skips[row] {
                        _ if ends[row] >= minimum => break,
                        NO_GREATER_END => return None,
                        skip if skip != DISTANT_END && skip_count < MAX_SKIP_COUNT => row -= usize::from(skip),
                        _ => row = self.ends.find_last(rows.start, row, minimum)?,
                    }
                }
                end_row = row;
                Some(row)
            },
        )
    }

    /// Returns the rows of the key of the completed `search` whose start is above `value`, its limit.
    pub fn list_later_rows(&self, search: IntervalSearch, value: BoundRef<'_>) -> Range<usize> {
        let rows = search.low as usize..search.end_row as usize;
        let has_equal_rows = !rows.is_empty() && self.get_start(rows.start) == value;
        if has_equal_rows { self.skip_equal_starts(rows.clone())..rows.end } else { rows }
    }

    /// Returns the end of the first of `rows`, which have one key, and of those with the same start.
    pub fn skip_equal_starts(&self, rows: Range<usize>) -> usize {
        let has_same_start = |row| self.get_start(row) == self.get_start(rows.start);
        if rows.len() > 1 && has_same_start(rows.start + 1) {
            find_partition_point(rows.clone(), has_same_start)
        } else {
            rows.start + 1
        }
    }
}

fn get_slot_count(key_count: usize) -> usize {
    key_count.max((16 * key_count).min(MAX_SPARSE_SLOT_COUNT)).next_power_of_two()
}

/// Returns the first of `rows` that fails `predicate`, which holds for all before it and none after.
fn find_partition_point(mut rows: Range<usize>, predicate: impl Fn(usize) -> bool) -> usize {
    while !rows.is_empty() {
        let middle = rows.start.midpoint(rows.end);
        rows = if predicate(middle) { middle + 1..rows.end } else { rows.start..middle };
    }
    rows.start
}

/// Advances the `low` of each search to the first of `values` up to its `high` that exceeds its `max_start`.
#[inline(always)]
fn search_in_lockstep(values: &[u64], searches: &mut [IntervalSearch]) {
    let mut len = searches.iter().map(|search| search.high - search.low).max().unwrap_or(0);
    while len > 0 {
        // Steps of a power of two would put all frequent positions in the same sets of the cache.
        let step = len.div_ceil(2);
        len -= step;
        for search in searches.iter_mut() {
            let next = (search.low + step).min(search.high);
            let is_counted = values[next.saturating_sub(1) as usize] <= search.max_start;
            search.low = select_unpredictable(is_counted, next, search.low);
        }
    }
}
