//! Read-ahead for remote files: a scan declares the ranges of its morsels, and those of the next ones are fetched while
//! it reads the current ones. Nearby ranges are coalesced. A range that does not fit is streamed through a sliding window.

use std::any::Any;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use spilljoin_common::KIB;

use crate::{InputFile, RuntimeEnv};

/// The unit in which prefetched bytes are buffered.
pub const PREFETCH_PAGE_BYTES: usize = 32 * KIB;
/// Fetching a gap of up to this size costs less than another request.
const MAX_GAP_BYTES: u64 = 128 * KIB as u64;
/// Plans are spooled only if the free temporary space is this many times what all readers would take.
const SPOOL_SPACE_RATIO: u64 = 4;
const MAX_QUEUE_LEN: usize = 64;
/// Smaller windows would take a request for each page of a Parquet column, or several.
const MIN_INTERLEAVED_WINDOW_BYTES: usize = 768 * KIB;

/// The ranges of `file` that will be read, each from its start to its end.
#[derive(Debug)]
pub struct ReadPlan {
    /// The file.
    pub file: InputFile,
    /// The ranges, in any order.
    pub ranges: Vec<Range<u64>>,
}

impl ReadPlan {
    /// Returns the plan that reads `range`, as far as it lies within `file`. There is none for a local file.
    pub fn for_range(file: &InputFile, range: Range<u64>) -> Option<Self> {
        let size = file.size().filter(|_| file.is_remote())?;
        Some(Self { file: file.clone(), ranges: std::iter::once(range.start..range.end.min(size)).collect() })
    }

    /// Returns the ranges to fetch, each with its window. Apart from gaps, the windows total about `max_bytes` at most.
    fn list_windows(&self, max_bytes: usize) -> Vec<(Range<u64>, usize)> {
        let get_len = |range: &Range<u64>| range.end - range.start;
        let mut ranges = Vec::from_iter(self.ranges.iter().filter(|range| !range.is_empty()).cloned());
        // Each range gets an equal share, and what a short one leaves is divided among the longer ones.
        ranges.sort_unstable_by_key(get_len);
        let (mut remaining_bytes, mut buffered_count) = (max_bytes as u64, 0);
        while let Some(range) = ranges.get(buffered_count)
            && get_len(range) <= remaining_bytes / (ranges.len() - buffered_count) as u64
        {
            remaining_bytes -= get_len(range);
            buffered_count += 1;
        }
        let streamed = ranges.split_off(buffered_count);
        let window_bytes = (remaining_bytes as usize / streamed.len().max(1)).max(PREFETCH_PAGE_BYTES);
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|next, merged| {
            let is_within_max_gap = next.start <= merged.end.saturating_add(MAX_GAP_BYTES);
            if is_within_max_gap {
                merged.end = merged.end.max(next.end);
            }
            is_within_max_gap
        });
        let whole = ranges.into_iter().map(|range| (range.clone(), get_len(&range) as usize));
        whole.chain(streamed.into_iter().map(|range| (range, window_bytes))).collect()
    }
}

/// Keeps the ranges of a [`ReadPlan`] buffered. Dropping it frees the buffers, and cancels unfinished requests.
#[derive(Default)]
pub struct Prefetch {
    _windows: Vec<Box<dyn Any + Send + Sync>>,
    /// The coalesced ranges of a plan that were not prefetched; see [`ReadAhead::with_spooling`].
    pub unbuffered_ranges: Vec<Range<u64>>,
    /// Its size, and the total of its queue that includes it.
    usage: Option<(usize, Arc<AtomicUsize>)>,
}

impl Drop for Prefetch {
    fn drop(&mut self) {
        if let Some((bytes, total_bytes)) = &self.usage {
            total_bytes.fetch_sub(*bytes, Relaxed);
        }
    }
}

/// An item of a [`ReadAhead`] whose requests have not started.
struct PlannedItem<T> {
    item: T,
    file: Option<InputFile>,
    windows: Vec<(Range<u64>, usize)>,
    unbuffered_ranges: Vec<Range<u64>>,
}

/// Yields each item with its [`Prefetch`], which the caller holds while it reads that item's ranges. It does not look
/// past an item without a plan, so a sequence of local files passes through unchanged.
pub struct ReadAhead<T, I> {
    items: I,
    next_item: Option<PlannedItem<T>>,
    queue: VecDeque<(T, Prefetch)>,
    is_last_remote: bool,
    allows_spooling: bool,
    max_queue_len: usize,
    reader_count: usize,
    used_bytes: Arc<AtomicUsize>,
    env: RuntimeEnv,
}

impl<T, I: Iterator<Item = (T, Option<ReadPlan>)>> ReadAhead<T, I> {
    /// Creates a queue of `items`, of which `reader_count` are read at a time.
    pub fn new(items: I, reader_count: usize, env: &RuntimeEnv) -> Self {
        Self {
            items,
            next_item: None,
            queue: VecDeque::new(),
            is_last_remote: false,
            allows_spooling: false,
            max_queue_len: MAX_QUEUE_LEN,
            reader_count,
            used_bytes: Arc::default(),
            env: env.clone(),
        }
    }

    /// Takes each item only when it is asked for, and leaves most of the buffers to other queues.
    #[must_use]
    pub fn without_lookahead(self) -> Self {
        Self { max_queue_len: 1, reader_count: 4 * self.env.thread_count, ..self }
    }

    /// Leaves a plan to the caller, who copies it to [`SpooledRanges`](crate::SpooledRanges), if it has too many long
    /// ranges to give each a useful window.
    #[must_use]
    pub fn with_spooling(self) -> Self {
        Self { allows_spooling: true, ..self }
    }

    /// Starts the requests of the next item, if the queue is empty or the buffers have capacity.
    fn try_start_next(&mut self) -> Option<()> {
        let planned = match self.next_item.take() {
            Some(planned) => planned,
            None => {
                let (item, plan) = self.items.next()?;
                let max_bytes = self.env.file_system.get_read_ahead_bytes() * 3 / (3 * self.reader_count + 1);
                let mut windows = plan.as_ref().map_or_default(|plan| plan.list_windows(max_bytes));
                let is_too_small = |(range, bytes): &(Range<u64>, usize)| {
                    (*bytes as u64) < range.end - range.start && *bytes < MIN_INTERLEAVED_WINDOW_BYTES
                };
                let mut unbuffered_ranges = Vec::new();
                let has_temp_space = || {
                    let plan_bytes: u64 = windows.iter().map(|(range, _)| range.end - range.start).sum();
                    SPOOL_SPACE_RATIO * self.reader_count as u64 * plan_bytes <= self.env.temp_space.get_free_bytes()
                };
                if let Some(plan) = plan
                    .as_ref()
                    .filter(|_| self.allows_spooling && windows.iter().any(is_too_small) && has_temp_space())
                {
                    windows.clear();
                    unbuffered_ranges.extend(plan.list_windows(usize::MAX).into_iter().map(|(range, _)| range));
                }
                PlannedItem { item, file: plan.map(|plan| plan.file), windows, unbuffered_ranges }
            }
        };
        let bytes = planned.windows.iter().map(|(_, bytes)| bytes.next_multiple_of(PREFETCH_PAGE_BYTES)).sum();
        if !self.queue.is_empty() && self.used_bytes.load(Relaxed) + bytes > self.env.file_system.get_read_ahead_bytes()
        {
            self.next_item = Some(planned);
            return None;
        }
        let PlannedItem { item, file, windows, unbuffered_ranges } = planned;
        let windows = windows.into_iter().filter_map(|(range, bytes)| file.as_ref()?.prefetch(range, bytes)).collect();
        self.used_bytes.fetch_add(bytes, Relaxed);
        self.queue.push_back((
            item,
            Prefetch { _windows: windows, unbuffered_ranges, usage: Some((bytes, self.used_bytes.clone())) },
        ));
        self.is_last_remote = file.is_some();
        Some(())
    }
}

impl<T, I: Iterator<Item = (T, Option<ReadPlan>)>> Iterator for ReadAhead<T, I> {
    type Item = (T, Prefetch);

    fn next(&mut self) -> Option<Self::Item> {
        while (self.queue.is_empty() || (self.is_last_remote && self.queue.len() < self.max_queue_len))
            && self.try_start_next().is_some()
        {}
        self.queue.pop_front()
    }
}

/// Yields each of `items` while the first bytes of its file, and of the following ones, are prefetched.
pub fn prefetch_heads<T, I: IntoIterator<Item = T>, F: Fn(&T) -> Option<&InputFile>>(
    items: I,
    get_file: F,
    env: &RuntimeEnv,
) -> impl Iterator<Item = (T, Prefetch)> + use<T, I, F> {
    let add_plan = move |item| {
        let plan = get_file(&item).and_then(|file| ReadPlan::for_range(file, 0..HEAD_BYTES));
        (item, plan)
    };
    ReadAhead::new(items.into_iter().map(add_plan), 1, env)
}

/// The bytes at the start of a remote file that are fetched to detect its format and layout.
pub const HEAD_BYTES: u64 = 64 * KIB as u64;

#[cfg(test)]
mod tests {
    use spilljoin_common::MIB;

    use super::*;

    #[test]
    fn near_ranges_are_coalesced_and_long_ones_share_the_rest() {
        const M: u64 = MIB as u64;
        let file = InputFile::for_source("", 0, &RuntimeEnv::with_memory(MIB));
        let ranges = vec![50 * M..90 * M, M + 10..2 * M + 10, 0..M, 5 * M..6 * M, 7 * M..7 * M, 10 * M..50 * M];
        let expected =
            [(0..2 * M + 10, 2 * MIB + 10), (5 * M..6 * M, MIB), (10 * M..50 * M, 4 * MIB), (50 * M..90 * M, 4 * MIB)];
        let mut windows = ReadPlan { file, ranges }.list_windows(11 * MIB);
        windows.sort_by_key(|(range, _)| range.start);
        assert_eq!(windows, expected);
    }
}
