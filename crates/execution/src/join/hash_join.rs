//! The in-memory hash join (`replicated`): all threads probe one shared table.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use spilljoin_common::{Reservation, Result, are_bytes_equal};
use spilljoin_planner::JoinSide::{self, Left, Right};
use spilljoin_planner::{BATCH_BYTES, Strategy, is_null_key};
use spilljoin_sort::{ExternalSorter, JoinHashTable, ProbeBatch, SortResult};
use spilljoin_types::{ColumnBatch, NULL_INDEX, Record};

use super::context::JoinContext;
use super::key_range::push_down_keys;
use super::match_bitmap::{MatchBitmap, MatchBitmaps};
use super::output::{JoinOutputBuilder, KeyGroup, MatchState};
use super::probe::{Prober, stream_to_outputs};
use super::vector_join::{VectorJoin, VectorJoinFactory};
use crate::pipeline::create_vector_error;
use crate::record::RowRef;
use crate::runtime_filter::ScanPushdown;

/// Turns the build rows in `sorter` into a table, with an index for integer keys where that applies.
pub(super) fn finish_table<'a>(join: &JoinContext<'_>, sorter: ExternalSorter<'a>) -> Result<SortResult<'a>> {
    let is_indexed = join.plan.benefits_from_integer_keys() && !join.execution.tuning.no_integer_tables;
    if is_indexed { sorter.finish_with_integer_keys() } else { sorter.finish() }
}

/// Probes `table`, the complete build side, with the probe side.
pub(super) fn run_hash_join(join: &JoinContext<'_>, table: &JoinHashTable) -> Result<()> {
    join.record_algorithm(Strategy::Replicated);
    let mut pushdown = join.create_pushdown(join.probe_side(), None);
    let mut used_bytes = table.get_memory_bytes();
    if !pushdown.keeps_unmatched {
        let list_keys = || table.list_unsorted_records().map(|record| record.key());
        used_bytes += push_down_keys(join, list_keys, table.row_count(), used_bytes, &mut pushdown);
    }
    pushdown.chunk_copy = join.get_chunk_copy_request().and_then(|request| request.push_through_join(join.plan, table));
    join.close_outputs(probe_table(join, (table, used_bytes), pushdown, Vec::new())?)
}

/// Probes `table` with the rows that `pushdown` requests, and finalizes its own rows. Returns the open output builders,
/// which are `outputs` unless that is empty. `used_bytes` is the part of the join's memory that is in use.
pub(super) fn probe_table<'a: 't, 't>(
    join: &'t JoinContext<'a>,
    (table, used_bytes): (&'t JoinHashTable, usize),
    mut pushdown: ScanPushdown<'t>,
    outputs: Vec<JoinOutputBuilder<'a>>,
) -> Result<Vec<JoinOutputBuilder<'a>>> {
    let state = HashJoinState::new(join, table)?;
    pushdown.key_order = table.key_order();
    pushdown.runtime_filter = (!pushdown.keeps_unmatched).then_some(table as _);
    let vectors = VectorJoinFactory::new(join, Some(table), &pushdown, used_bytes);
    let mut outputs = stream_to_outputs(join, pushdown, outputs, |accepts_vectors| {
        vectors.build_shared_state(accepts_vectors)?;
        Ok(state.create_probers(|| vectors.create_local_state()).collect())
    })?;
    state.finalize_build_rows(&mut outputs)?;
    Ok(outputs)
}

/// A hash table, and the match state of its rows.
pub(super) struct HashJoinState<'a> {
    join: &'a JoinContext<'a>,
    table: &'a JoinHashTable,
    match_bitmaps: MatchBitmaps<'a>,
    /// The number of probes of each repeated key, at half the index of its first row, which is unique to it.
    group_probe_counts: Vec<AtomicU32>,
    _memory: Reservation,
}

impl<'a> HashJoinState<'a> {
    pub fn new(join: &'a JoinContext<'a>, table: &'a JoinHashTable) -> Result<Self> {
        let row_count = table.row_count();
        let counts_groups = table.may_have_duplicate_keys() && join.plan.logical.can_multiply_rows();
        let counter_count = if counts_groups { row_count / 2 } else { 0 };
        let bytes = size_of::<AtomicU32>() * counter_count;
        Ok(Self {
            _memory: join.execution.env.memory_pool.reserve(bytes, "counting probes")?,
            join,
            table,
            match_bitmaps: MatchBitmaps::new(join, row_count, join.execution.thread_count())?,
            group_probe_counts: (0..counter_count).map(|_| 0.into()).collect(),
        })
    }

    /// Returns one prober for each thread.
    pub fn create_probers<'s>(
        &'s self,
        create_vector_join: impl Fn() -> Option<VectorJoin<'s>>,
    ) -> impl Iterator<Item = HashTableProber<'s>> {
        self.match_bitmaps.list_thread_bitmaps().map(move |bitmap| HashTableProber {
            state: self,
            bitmap,
            side: self.join.probe_side(),
            results: ProbeBatch::default(),
            vectors: create_vector_join(),
        })
    }

    /// Finalizes the table's rows, after the whole probe side.
    pub fn finalize_build_rows(&self, outputs: &mut [JoinOutputBuilder<'_>]) -> Result<()> {
        self.record_duplicate_groups(&mut outputs[0]);
        self.match_bitmaps.finalize_rows(
            outputs,
            |row| self.table.get_insertion_order(row),
            |row, is_matched, output| self.finalize_row(row, is_matched, output),
        )
    }

    /// Counts a probe of the key that has these `rows`.
    #[inline]
    fn count_probe(&self, rows: &Range<usize>) {
        if let Some(count) = self.group_probe_counts.get(rows.start / 2).filter(|_| rows.len() > 1) {
            count.fetch_add(1, Relaxed);
        }
    }

    /// Reports the keys that repeat on both sides, for the many-to-many warning.
    fn record_duplicate_groups(&self, output: &mut JoinOutputBuilder<'_>) {
        let probe_counts = self.group_probe_counts.iter().map(|count| count.load(Relaxed));
        for (index, probe_count) in probe_counts.enumerate().filter(|(_, count)| *count > 1) {
            let key = self.table.get_record(2 * index + 1).key();
            let first_row = 2 * index + usize::from(self.table.get_record(2 * index).key() != key);
            let mut row_counts = [u64::from(probe_count); 2];
            row_counts[self.join.build_side()] = self.table.find_key_group(first_row, key).len() as u64;
            output.metrics.record_group(key, row_counts);
        }
    }

    fn finalize_row(&self, row: usize, is_matched: bool, output: &mut JoinOutputBuilder<'_>) -> Result<()> {
        self.table.prefetch_after(row);
        let (side, record) = (self.join.build_side(), self.table.get_record(row));
        // The rows of a key are adjacent, so a row is superseded if its neighbor on the kept end has the same key.
        let neighbor = if output.get_kept_range(2).start == 0 { row.wrapping_sub(1) } else { row + 1 };
        let is_superseded = side == Right
            && output.join.keep.is_some()
            && neighbor < self.table.row_count()
            && self.table.get_record(neighbor).key() == record.key()
            && !is_null_key(record.key());
        output.finalize_row(side, record.into(), if is_superseded { MatchState::Superseded } else { is_matched.into() })
    }
}

struct HashTableGroup<'a> {
    table: &'a JoinHashTable,
    bitmap: MatchBitmap<'a>,
    rows: Range<usize>,
}

impl KeyGroup for HashTableGroup<'_> {
    #[inline(always)]
    fn len(&self) -> usize {
        self.rows.end - self.rows.start
    }

    #[inline(always)]
    fn get_record(&self, index: usize) -> Record<'_> {
        self.table.get_record(self.rows.start + index)
    }

    #[inline(always)]
    fn set_matched(&self, index: usize) {
        self.bitmap.insert(self.rows.start + index);
    }

    #[inline(always)]
    fn is_matched(&self, index: usize) -> bool {
        self.bitmap.contains(self.rows.start + index)
    }

    fn skip_matched(&self, index: usize) -> usize {
        self.bitmap.skip_matched(self.rows.start + index..self.rows.end) - self.rows.start
    }
}

pub(super) struct HashTableProber<'a> {
    state: &'a HashJoinState<'a>,
    bitmap: MatchBitmap<'a>,
    /// The probe side.
    side: JoinSide,
    results: ProbeBatch<'a>,
    vectors: Option<VectorJoin<'a>>,
}

/// The first payload fields of pairs for [`JoinOutputBuilder::emit_unique_matches`].
type PayloadPairs<'r> = [[&'r [u8]; 2]; 64];

impl<'a> HashTableProber<'a> {
    /// The fast path: collects the rows from `start` on that have one match, until `pairs` is full or a row needs
    /// [`Self::probe_row`]. `SIDE` is the index of the probe side. Returns the numbers of rows consumed and of pairs.
    #[inline(never)]
    fn collect_unique_matches<'r: 'p, 'p, const SIDE: usize>(
        &self,
        start: usize,
        get_row: &impl Fn(usize) -> RowRef<'r>,
        writes_unmatched: bool,
        pairs: &mut PayloadPairs<'p>,
    ) -> (usize, usize)
    where
        'a: 'p,
    {
        let (mut index, mut pair_count) = (start, 0);
        for result in self.results.iter_from(start) {
            match (result, pairs.get_mut(pair_count)) {
                ((_, Some(build_record)), Some(pair)) => {
                    let row = get_row(index);
                    (pair[SIDE], pair[1 - SIDE]) = (row.payload_field(0), build_record.payload_field(0));
                    if !are_bytes_equal(build_record.key(), row.key())
                        || pair[Left].len() + pair[Right].len() > BATCH_BYTES
                    {
                        break;
                    }
                    pair_count += 1;
                }
                ((None, _), _) if !writes_unmatched => {}
                _ => break,
            }
            index += 1;
        }
        // A separate short loop, so that its cache misses overlap.
        let bitmap = self.bitmap;
        self.results.iter_from(start).take(index - start).filter_map(|(row, _)| row).for_each(|row| bitmap.insert(row));
        (index - start, pair_count)
    }

    /// Joins `row`, given the first table row that may have its hash, and that row's record if no other can.
    #[inline(always)]
    fn probe_row(
        &self,
        row: RowRef<'_>,
        result: (Option<usize>, Option<Record<'_>>),
        output: &mut JoinOutputBuilder<'_>,
    ) -> Result<()> {
        let is_matched = match result {
            (None, _) => false,
            (Some(first), Some(build_record)) => {
                let group = HashTableGroup { table: self.state.table, bitmap: self.bitmap, rows: first..first + 1 };
                are_bytes_equal(build_record.key(), row.key()) && output.probe_group(self.side, row, &group)?
            }
            (Some(first), _) => self.probe_hash_group(row, first, output)?,
        };
        output.finalize_row(self.side, row, is_matched.into())
    }

    /// Joins `row` with the rows that have its key, among those with its hash from `first` on.
    #[inline(never)]
    fn probe_hash_group(&self, row: RowRef<'_>, first: usize, output: &mut JoinOutputBuilder<'_>) -> Result<bool> {
        let table = self.state.table;
        let group = HashTableGroup { table, bitmap: self.bitmap, rows: table.find_key_group(first, row.key()) };
        if group.rows.is_empty() {
            return Ok(false);
        }
        self.state.count_probe(&group.rows);
        output.probe_group(self.side, row, &group)
    }
}

impl Prober for HashTableProber<'_> {
    const IS_PIPELINED: bool = true;

    fn probe_rows<'r>(
        &mut self,
        hashes: &[u64],
        get_row: impl Fn(usize) -> RowRef<'r>,
        output: &mut JoinOutputBuilder<'_>,
    ) -> Result<()> {
        self.state.table.probe(hashes, &mut self.results);
        let (has_fast_path, writes_unmatched) =
            (output.can_emit_unique_matches(), output.join.writes_unmatched(self.side));
        let mut pairs: PayloadPairs<'_> = [[&[]; 2]; _];
        let mut index = 0;
        while let Some(result @ (first_row, unique_record)) = self.results.iter_from(index).next() {
            let needs_slow_path = unique_record.is_none() && (first_row.is_some() || writes_unmatched);
            let (row_count, pair_count) = match self.side {
                _ if !has_fast_path || needs_slow_path => (0, 0),
                Left => self.collect_unique_matches::<{ Left as usize }>(index, &get_row, writes_unmatched, &mut pairs),
                Right => {
                    self.collect_unique_matches::<{ Right as usize }>(index, &get_row, writes_unmatched, &mut pairs)
                }
            };
            match row_count {
                0 => self.probe_row(get_row(index), result, output)?,
                _ => output.emit_unique_matches(self.side, &pairs[..pair_count])?,
            }
            index += row_count.max(1);
        }
        Ok(())
    }

    fn accepts_vectors(&self) -> bool {
        self.vectors.is_some()
    }

    fn probe_vectors(&mut self, batch: &ColumnBatch<'_>, output: &mut JoinOutputBuilder<'_>) -> Result<()> {
        let Self { state, bitmap, side, results, vectors, .. } = self;
        let (table, bitmap, vectors) = (state.table, *bitmap, vectors.as_mut().ok_or_else(create_vector_error)?);
        vectors.find_matches(
            batch,
            |keys, rows| table.find_first_rows(keys.prefixes, |index| keys.get_key(index), results, rows),
            output,
        );
        if !table.may_have_duplicate_keys() {
            vectors.matches.iter().filter(|row| **row != NULL_INDEX).for_each(|row| bitmap.insert(*row as usize));
            return vectors.emit_unique_matches(batch, output);
        }
        for probe_row in 0..batch.row_count as u32 {
            let first_row = vectors.matches[probe_row as usize] as usize;
            let is_matched = first_row != NULL_INDEX as usize;
            // A build row that is already marked needs no visit unless it is emitted.
            if is_matched && (output.join.emits_pairs() || !bitmap.contains(first_row)) {
                let rows = table.find_key_group(first_row, table.get_record(first_row).key());
                state.count_probe(&rows);
                for build_row in output.get_kept_range(rows.len()).map(|index| first_row + index) {
                    bitmap.insert(build_row);
                    if output.join.emits_pairs() {
                        vectors.push_pair((probe_row, build_row as u32), batch, output)?;
                    }
                }
            }
            if !(is_matched && output.join.emits_pairs()) && output.emits_row(*side, is_matched) {
                vectors.push_pair((probe_row, NULL_INDEX), batch, output)?;
            }
        }
        vectors.flush(batch, output)
    }
}

#[cfg(test)]
mod tests {
    use spilljoin_planner::{Step, Strategy};

    use crate::test_support::Fixture;

    #[test]
    fn colliding_hashes_match_only_equal_keys() {
        let mut fixture = Fixture::new("k\na\nb\nb\nz\n", "k,v\nb,1\nc,2\nb,3\na,4\n");
        fixture.settings.tuning.constant_hash = true;
        let (rows, stats) = fixture.run_unordered_join(Strategy::Replicated, Step::on("", "k"));
        assert_eq!(rows, ["a,4", "b,1", "b,1", "b,3", "b,3"]);
        assert_eq!([stats.steps[0].left.matched, stats.steps[0].right.matched], [Some(3); 2]);
        assert!(stats.warnings[0].contains("the worst is b"), "{:?}", stats.warnings);
    }
}
