//! The matched flags of the rows of a table that all threads probe.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use spilljoin_common::{Reservation, Result, run_parallel};

use super::context::JoinContext;
use super::output::JoinOutputBuilder;

/// The unmatched rows of a table up to this size are emitted in their input order.
const MAX_ORDERED_ROW_COUNT: usize = 1 << 17;
const MAX_BITMAP_COUNT: usize = 8;
const WORD_BITS: usize = u64::BITS as usize;
/// An upper bound on the memory of the bitmaps, for each row.
pub(super) const MAX_BITMAP_ROW_BYTES: usize = 2;

/// Several bitmaps, since threads that shared one would contend for its cache lines.
pub(super) struct MatchBitmaps<'a> {
    join: &'a JoinContext<'a>,
    row_count: usize,
    thread_count: usize,
    bitmaps: Vec<Vec<AtomicU64>>,
    /// For each word, a number of words from it on whose rows have all been matched, in any of the bitmaps.
    full_word_counts: Vec<AtomicU32>,
    _memory: Reservation,
}

impl<'a> MatchBitmaps<'a> {
    pub fn new(join: &'a JoinContext<'a>, row_count: usize, thread_count: usize) -> Result<Self> {
        let (word_count, bitmap_count) = (row_count.div_ceil(WORD_BITS), thread_count.min(MAX_BITMAP_COUNT));
        let skipped_word_count = if join.plan.logical.emits_pairs() { 0 } else { word_count + 1 };
        let bytes = bitmap_count * row_count / 8 + size_of::<AtomicU32>() * skipped_word_count;
        Ok(Self {
            _memory: join.execution.env.memory_pool.reserve(bytes, "marking matched rows")?,
            join,
            row_count,
            thread_count,
            bitmaps: (0..bitmap_count).map(|_| (0..word_count).map(|_| 0.into()).collect()).collect(),
            full_word_counts: (0..skipped_word_count).map(|_| 0.into()).collect(),
        })
    }

    /// Returns the bitmap of each thread.
    pub fn list_thread_bitmaps(&self) -> impl Iterator<Item = MatchBitmap<'_>> {
        let thread_count = self.thread_count;
        let (is_shared, full_word_counts) = (thread_count > self.bitmaps.len(), &self.full_word_counts);
        self.bitmaps.iter().cycle().take(thread_count).map(move |words| MatchBitmap {
            words,
            full_word_counts,
            is_shared,
        })
    }

    /// Returns the union of all bitmaps' words at `index`.
    fn get_word(&self, index: usize) -> u64 {
        self.bitmaps.iter().fold(0, |union, words| union | words[index].load(Relaxed))
    }

    /// Counts the matched rows, after the last probe. If the join writes some of the table's rows by themselves, it calls
    /// `finalize_row` with each row and whether it is matched instead. `get_input_order` orders the rows of a small table.
    pub fn finalize_rows<K: Ord>(
        &self,
        outputs: &mut [JoinOutputBuilder<'_>],
        get_input_order: impl Fn(usize) -> K,
        finalize_row: impl Fn(usize, bool, &mut JoinOutputBuilder<'_>) -> Result<()> + Sync,
    ) -> Result<()> {
        let (join, side, row_count) = (self.join.plan.logical, self.join.build_side(), self.row_count);
        if !join.writes_single_rows(side) {
            let words = (0..row_count.div_ceil(WORD_BITS)).map(|index| self.get_word(index));
            outputs[0].metrics.matched_counts[side] += words.map(|word| u64::from(word.count_ones())).sum::<u64>();
            return Ok(());
        }
        let finalize = |row: usize, output: &mut JoinOutputBuilder<'_>| {
            finalize_row(row, self.get_word(row / WORD_BITS) >> (row % WORD_BITS) & 1 == 1, output)
        };
        if row_count <= MAX_ORDERED_ROW_COUNT {
            let mut rows: Vec<_> = (0..row_count as u32).collect();
            rows.sort_unstable_by_key(|row| get_input_order(*row as usize));
            return rows.into_iter().try_for_each(|row| finalize(row as usize, &mut outputs[0]));
        }
        let rows_per_thread = row_count.div_ceil(outputs.len());
        let tasks = outputs.iter_mut().zip((0..).step_by(rows_per_thread));
        run_parallel(tasks, &self.join.execution.env.cancellation, |(output, start)| {
            (start..row_count.min(start + rows_per_thread)).try_for_each(|row| finalize(row, output))
        })
    }
}

/// One thread's bitmap of matched build rows.
#[derive(Clone, Copy)]
pub(super) struct MatchBitmap<'a> {
    words: &'a [AtomicU64],
    full_word_counts: &'a [AtomicU32],
    /// Whether another thread writes to it too.
    is_shared: bool,
}

impl MatchBitmap<'_> {
    #[inline(always)]
    pub fn insert(self, row: usize) {
        let (word, bit) = (&self.words[row / WORD_BITS], 1 << (row % WORD_BITS));
        if !self.is_shared {
            word.store(word.load(Relaxed) | bit, Relaxed);
        } else if !self.contains(row) {
            word.fetch_or(bit, Relaxed);
        }
    }

    #[inline(always)]
    pub fn contains(self, row: usize) -> bool {
        self.words[row / WORD_BITS].load(Relaxed) >> (row % WORD_BITS) & 1 == 1
    }

    /// Returns the first of `rows` that is not known to be matched, or their end. Only a semi or anti join may call it.
    /// Runs of full words are skipped with path compression, so the amortized time is almost constant.
    pub fn skip_matched(self, rows: Range<usize>) -> usize {
        let mut row = rows.start;
        while row < rows.end {
            let (index, bit) = (row / WORD_BITS, row % WORD_BITS);
            let (word, full_count) = (self.words[index].load(Relaxed), self.full_word_counts[index].load(Relaxed));
            if word == u64::MAX || full_count > 0 {
                let count = full_count.max(1) + self.full_word_counts[index + full_count.max(1) as usize].load(Relaxed);
                if count > full_count {
                    self.full_word_counts[index].store(count, Relaxed);
                }
                row = (index + count as usize) * WORD_BITS;
            } else if !word >> bit == 0 {
                row += WORD_BITS - bit;
            } else {
                return rows.end.min(row + (word >> bit).trailing_ones() as usize);
            }
        }
        rows.end
    }
}
