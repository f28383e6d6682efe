//! Divides records that are sorted by key and start into blocks, each of which fits in an [`IntervalTable`].

use std::cmp::Ordering;
use std::ops::Range;

use spilljoin_common::{Reservation, Result, run_parallel};
use spilljoin_types::Record;

use crate::bound::{BoundFields, BoundRef, Interval};
use crate::interval_table::{IntervalTable, IntervalTableBuilder, TableSize};
use crate::{JoinHashTable, KeyOrder, Run, RunSet, RunWriter, SortResult, SortedReader, SpillManager};

const PURPOSE: &str = "the list of the interval index's blocks";

/// A key and its hash, in the order of the runs.
#[derive(Clone, Debug, Default)]
struct BoundaryKey {
    hash: u64,
    bytes: Vec<u8>,
}

impl BoundaryKey {
    #[inline(always)]
    fn compare(&self, hash: u64, key: &[u8]) -> Ordering {
        self.hash.cmp(&hash).then_with(|| KeyOrder::Hash.compare(&self.bytes, key))
    }
}

/// What is known of a block without reading it.
#[derive(Debug, Default)]
struct BlockSummary {
    size: TableSize,
    first_key: BoundaryKey,
    first_start: Vec<u8>,
    last_key: BoundaryKey,
    /// The greatest end among the rows of `last_key`.
    max_end: Vec<u8>,
    /// The nearest earlier block with the same `last_key` and a greater `max_end`.
    previous_greater: Option<usize>,
}

impl BlockSummary {
    /// Adds `record`, unless that makes a table of several rows exceed `limit`.
    #[inline(always)]
    fn try_add(&mut self, hash: u64, record: Record<'_>, fields: BoundFields, limit: TableLimit) -> bool {
        let (is_new_key, interval) = (self.last_key.compare(hash, record.key()).is_ne(), fields.get_interval(record));
        let size = self.size.add_record(record, is_new_key, fields);
        if size.row_count() > 1 && limit.get_required_bytes(size, fields) > limit.max_bytes {
            return false;
        }
        self.size = size;
        if is_new_key {
            self.last_key.hash = hash;
            record.key().clone_into(&mut self.last_key.bytes);
            self.max_end.clear();
        }
        if size.row_count() == 1 {
            self.first_key = self.last_key.clone();
            interval.start.copy_to(&mut self.first_start);
        }
        if interval.end > self.get_max_end() && !interval.is_null() {
            interval.end.copy_to(&mut self.max_end);
        }
        true
    }

    #[inline(always)]
    fn get_max_end(&self) -> BoundRef<'_> {
        BoundRef::parse(&self.max_end, 0)
    }
}

/// The memory for one [`IntervalTable`].
#[derive(Clone, Copy, Debug)]
pub struct TableLimit {
    /// The maximum for the table and the caller's per-row state.
    pub max_bytes: usize,
    /// The size of that state.
    pub caller_row_bytes: usize,
}

impl TableLimit {
    /// Returns the memory of a table of `size`, with the caller's state.
    #[inline(always)]
    pub fn get_required_bytes(self, size: TableSize, fields: BoundFields) -> usize {
        size.get_bytes(fields) + size.row_count() * self.caller_row_bytes
    }
}

impl IntervalTable {
    /// Indexes the records of `sorted`, whose secondary sort key is their start, if that fits in `limit`.
    pub fn from_sorted(
        sorted: &JoinHashTable,
        fields: BoundFields,
        limit: TableLimit,
        spill: &SpillManager,
    ) -> Result<Option<Self>> {
        let list_records = || {
            let rows = sorted.prefixes().enumerate().inspect(|(row, _)| sorted.prefetch_after(*row));
            rows.map(|(row, hash)| (hash, sorted.get_record(row)))
        };
        let mut summary = BlockSummary::default();
        if !list_records().all(|(hash, record)| summary.try_add(hash, record, fields, limit)) {
            return Ok(None);
        }
        let mut table = Self::allocate(summary.size, fields, &spill.env.memory_pool)?;
        let mut builder = IntervalTableBuilder::new(&mut table);
        list_records().for_each(|(hash, record)| builder.push(hash, record));
        builder.finish();
        Ok(Some(table))
    }
}

/// Consecutive parts of one sorted run, on disk.
pub struct IntervalBlocks<'a> {
    blocks: Vec<(BlockSummary, Run)>,
    fields: BoundFields,
    key_order: KeyOrder,
    spill: &'a SpillManager,
    memory: Reservation,
}

impl<'a> IntervalBlocks<'a> {
    /// Merges `sorted`, which is in `key_order` and by start, within `memory_bytes` and on up to `thread_count` threads. Each
    /// block fits in `limit`, or has one row. There is at least one.
    pub fn new(
        mut sorted: SortResult<'_>,
        (key_order, fields): (KeyOrder, BoundFields),
        limit: TableLimit,
        (memory_bytes, thread_count): (usize, usize),
        spill: &'a SpillManager,
    ) -> Result<Self> {
        let total_bytes = match &sorted {
            SortResult::Spilled(runs) if runs.count_rows() > 0 => {
                limit.get_required_bytes(TableSize::estimate(runs, fields), fields)
            }
            _ => 0,
        };
        let mut parts = Vec::from([Vec::new()]);
        match &mut sorted {
            SortResult::Spilled(runs) if runs.partition_count > 1 && total_bytes / thread_count > limit.max_bytes => {
                let thread_count = thread_count.min(memory_bytes / (4 * runs.get_min_merger_bytes())).max(1);
                runs.reduce_run_count(memory_bytes / thread_count, memory_bytes, thread_count)?;
                let ranges = divide_partitions(runs, thread_count);
                parts.resize_with(ranges.len(), Vec::new);
                run_parallel(parts.iter_mut().zip(ranges), &spill.env.cancellation, |(part, partitions)| {
                    write_blocks(SortedReader::from_runs(runs, partitions)?, fields, [limit; 2], spill, part)
                })?;
            }
            sorted => {
                // The last block is probed without spilling the probe side, so the first is the one that is not full.
                let remainder = total_bytes % (limit.max_bytes - limit.max_bytes / 128).max(1);
                let first_limit =
                    if total_bytes > limit.max_bytes { TableLimit { max_bytes: remainder, ..limit } } else { limit };
                write_blocks(sorted.create_reader(memory_bytes)?, fields, [first_limit, limit], spill, &mut parts[0])?;
            }
        }
        let memory = spill.env.memory_pool.reserve(0, PURPOSE)?;
        let mut blocks = Self { blocks: Vec::new(), fields, key_order, spill, memory };
        parts.into_iter().flatten().try_for_each(|(summary, run)| blocks.push_block(summary, run))?;
        Ok(blocks)
    }

    fn push_block(&mut self, mut summary: BlockSummary, run: Run) -> Result<()> {
        let (hash, key) = (summary.last_key.hash, &summary.last_key.bytes);
        let previous = self.len().checked_sub(1).filter(|index| self.ends_with_key(*index, hash, key));
        summary.previous_greater = self.find_greater_block(previous, |max_end| max_end > summary.get_max_end());
        let BlockSummary { first_key, first_start, last_key, max_end, .. } = &summary;
        let heap_bytes: usize =
            [&first_key.bytes, first_start, &last_key.bytes, max_end].map(Vec::capacity).iter().sum();
        self.memory.grow_to(self.memory.bytes() + 3 * size_of::<(BlockSummary, Run)>() + heap_bytes, PURPOSE)?;
        self.blocks.push((summary, run));
        Ok(())
    }

    /// Returns the number of blocks.
    #[allow(clippy::len_without_is_empty, reason = "it is never empty")]
    pub fn len(&self) -> usize {
        self.blocks.len()
    }

    /// Returns the number of records.
    pub fn count_rows(&self) -> u64 {
        self.blocks.iter().map(|(_, run)| run.row_count).sum()
    }

    /// Returns the memory that one table of all records would need.
    pub fn get_table_bytes(&self) -> u64 {
        self.blocks.iter().map(|(summary, _)| summary.size.get_bytes(self.fields) as u64).sum()
    }

    /// Reads the block at `index`.
    pub fn load(&self, index: usize) -> Result<IntervalTable> {
        let ((summary, run), pool) = (&self.blocks[index], &self.spill.env.memory_pool);
        let _memory =
            pool.reserve(run.get_cursor_bytes(self.spill) + self.spill.get_merger_bytes(), "reading a run")?;
        let mut table = IntervalTable::allocate(summary.size, self.fields, pool)?;
        table.load(&mut run.create_cursor(self.key_order, self.spill)?).map(|()| table)
    }

    /// Returns whether the last row of the block at `index` has `key`.
    #[inline(always)]
    pub fn ends_with_key(&self, index: usize, hash: u64, key: &[u8]) -> bool {
        self.blocks[index].0.last_key.compare(hash, key).is_eq()
    }

    /// Returns whether there is a block at `index` whose first row has `key`.
    pub fn starts_with_key(&self, index: usize, hash: u64, key: &[u8]) -> bool {
        self.blocks.get(index).is_some_and(|(summary, _)| summary.first_key.compare(hash, key).is_eq())
    }

    /// Returns the last block whose first row is at or before `key` and `start`.
    #[inline(always)]
    pub fn find_block(&self, hash: u64, key: &[u8], start: BoundRef<'_>) -> Option<usize> {
        let is_before = |(summary, _): &(BlockSummary, Run)| {
            let compare_starts = || BoundRef::parse(&summary.first_start, 0).cmp(&start);
            summary.first_key.compare(hash, key).then_with(compare_starts).is_le()
        };
        self.blocks.partition_point(is_before).checked_sub(1)
    }

    /// Returns the last block up to `index` that may have a row of `key` whose end is at least the start of `interval`.
    #[inline(always)]
    pub fn find_open_block(&self, index: usize, hash: u64, key: &[u8], interval: Interval<'_>) -> Option<usize> {
        match self.blocks[index].0.last_key.compare(hash, key) {
            Ordering::Less => None,
            Ordering::Equal => self.find_greater_block(Some(index), |max_end| max_end >= interval.start),
            Ordering::Greater => Some(index),
        }
    }

    /// Follows the chain of greater ends from `index` until one is `accepted`.
    #[inline(always)]
    fn find_greater_block(&self, index: Option<usize>, is_accepted: impl Fn(BoundRef<'_>) -> bool) -> Option<usize> {
        let mut chain = std::iter::successors(index, |index| self.blocks[*index].0.previous_greater);
        chain.find(|index| is_accepted(self.blocks[*index].0.get_max_end()))
    }
}

/// Divides the partitions of `runs` into up to `count` consecutive ranges of similar size, none of which is empty.
fn divide_partitions(runs: &RunSet<'_>, count: usize) -> Vec<Range<usize>> {
    let (mut ranges, mut start, mut row_count) = (Vec::new(), 0, 0);
    for end in 1..=runs.partition_count {
        let added_count = runs.get_record_totals(end - 1..end).0;
        row_count += added_count;
        if added_count > 0 && row_count * count as u64 >= (ranges.len() as u64 + 1) * runs.count_rows() {
            ranges.push(std::mem::replace(&mut start, end)..end);
        }
    }
    ranges
}

/// Appends the records of `reader` to `blocks`, as a first block and later ones that fit in the two `limits`.
fn write_blocks(
    mut reader: SortedReader<'_>,
    fields: BoundFields,
    [mut limit, later_limit]: [TableLimit; 2],
    spill: &SpillManager,
    blocks: &mut Vec<(BlockSummary, Run)>,
) -> Result<()> {
    let (mut summary, mut writer) = (BlockSummary::default(), Some(RunWriter::new(spill, 1)?));
    let mut finish_block = |summary: &mut BlockSummary, writer: Option<RunWriter<'_>>| {
        blocks.extend(writer.map(RunWriter::finish).transpose()?.map(|run| (std::mem::take(summary), run)));
        Ok(())
    };
    reader.visit_with_prefixes(
        #[inline(always)]
        |hash, record| {
            while !summary.try_add(hash, record, fields, limit) {
                finish_block(&mut summary, writer.take())?;
                (writer, limit) = (Some(RunWriter::new(spill, 1)?), later_limit);
            }
            writer.as_mut().map_or(Ok(()), |writer| writer.push(0, record.0)).map(|()| true)
        },
    )?;
    finish_block(&mut summary, writer)
}
