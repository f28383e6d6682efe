//! A sparse index of the keys of sorted files, and the division of a merge into key ranges that it allows.
//!
//! The index covers the rows that pass their table's filter. A row with a null key belongs to the range of the key
//! before it in its file, or to the first range if there is none.

use std::cmp::Ordering;

use spilljoin_sort::KeyOrder;
use spilljoin_types::{ScanPosition, Split};

/// The longest key that the index stores.
const MAX_KEY_BYTES: usize = 64;
/// A range must hold this many times the rows that the range after it will read again.
const MIN_ROWS_PER_REREAD_ROW: u64 = 4;

/// The prefix and the key at which a range starts or ends.
pub(super) type KeyBound<'a> = (u64, &'a [u8]);

/// The position of the selected rows in consecutive batches of one file.
#[derive(Default)]
pub(super) struct RowSpan {
    /// Where a scan can start at the first batch, if one can.
    pub position: Option<ScanPosition>,
    pub stored_bytes: u64,
    /// The first key that is not null.
    pub first_key: Option<Vec<u8>>,
    /// The line after the last selected row before `first_key`; 0 if there is none.
    pub leading_end_line: u64,
    /// The line after the last selected row; 0 if there is none.
    pub end_line: u64,
}

/// A position from which a file can be read.
struct IndexEntry {
    /// `None` for the start of the file.
    position: Option<ScanPosition>,
    line: u64,
    /// The first key from here on; `None` if it is too long, which only a file's first entry may be.
    first_key: Option<Vec<u8>>,
    /// The last key before this position; `None` for a file's first entry.
    previous_key: Option<Vec<u8>>,
    /// The line after the last selected row before `first_key`; 0 if there is none.
    previous_end_line: u64,
}

/// The index of one file. It has no entries if the file has no keys.
#[derive(Default)]
pub(super) struct FileIndex {
    entries: Vec<IndexEntry>,
    /// The last key; `None` if it is too long.
    last_key: Option<Vec<u8>>,
    /// The line after the last selected row; 0 if there is none.
    end_line: u64,
    /// The latest scan position since the last key.
    pending_position: Option<ScanPosition>,
    bytes_since_entry: u64,
}

impl FileIndex {
    /// Appends the next `span` of the file, which ends with `last_key` if it has a first key. It becomes an entry if
    /// `entry_interval_bytes` of stored bytes have passed since the last.
    pub fn append(&mut self, span: RowSpan, last_key: &[u8], entry_interval_bytes: u64) {
        self.pending_position = span.position.or(self.pending_position);
        self.bytes_since_entry += span.stored_bytes;
        if let Some(first_key) = span.first_key {
            let (position, first_key) =
                (self.pending_position.take(), (first_key.len() <= MAX_KEY_BYTES).then_some(first_key));
            let previous_key =
                std::mem::replace(&mut self.last_key, (last_key.len() <= MAX_KEY_BYTES).then(|| last_key.to_vec()));
            let is_due = self.bytes_since_entry >= entry_interval_bytes;
            if self.entries.is_empty()
                || (is_due && position.is_some() && first_key.is_some() && previous_key.is_some())
            {
                let (line, previous_end_line) =
                    (position.map_or(0, |position| position.line), self.end_line.max(span.leading_end_line));
                self.entries.push(IndexEntry { position, line, first_key, previous_key, previous_end_line });
                self.bytes_since_entry = 0;
            }
        }
        self.end_line = self.end_line.max(span.end_line);
    }

    /// Returns the split of the file that has the keys from `start` to before `end`, or `None` if it has no such row.
    pub fn find_split(
        &self,
        file_index: usize,
        key_order: KeyOrder,
        [start, end]: [Option<KeyBound<'_>>; 2],
    ) -> Option<Split> {
        let is_below = |key: &[u8], bound| compare_bounds(key_order, (key_order.get_prefix(key), key), bound).is_lt();
        let first_entry = match start {
            None => self.entries.first().filter(|entry| entry.previous_end_line == 0),
            Some(start) if self.last_key.as_ref().is_some_and(|key| is_below(key, start)) => return None,
            Some(start) => {
                let can_start = |entry: &IndexEntry| entry.previous_key.as_ref().is_none_or(|key| is_below(key, start));
                Some(self.entries[..self.entries.partition_point(can_start)].last()?)
            }
        };
        let entry_after_end = end.and_then(|end| {
            let is_before_end = |entry: &IndexEntry| entry.first_key.as_ref().is_none_or(|key| is_below(key, end));
            self.entries.get(self.entries.partition_point(is_before_end))
        });
        let end_line = entry_after_end.map_or(self.end_line, |entry| entry.previous_end_line);
        let (position, first_line) = first_entry.map_or((None, 0), |entry| (entry.position, entry.line));
        (first_line < end_line).then_some(Split {
            file_index,
            start: position,
            end_line: Some(end_line),
            row_groups: None,
        })
    }

    /// Returns the number of lines from the entry at `index` to the last selected row before the next.
    fn count_lines(&self, index: usize) -> u64 {
        let end_line = self.entries.get(index + 1).map_or(self.end_line, |next| next.previous_end_line);
        end_line.saturating_sub(self.entries[index].line)
    }
}

fn compare_bounds(key_order: KeyOrder, left: KeyBound<'_>, right: KeyBound<'_>) -> Ordering {
    left.0.cmp(&right.0).then_with(|| key_order.compare(left.1, right.1))
}

/// A key at which a file moves on to its next entry, or ends.
struct Transition<'a> {
    bound: KeyBound<'a>,
    file_index: usize,
    /// The lines of the entry that starts here; 0 at the end of the file.
    line_count: u64,
    /// Whether no earlier row of the file has this key, so that a range which starts here reads none of them.
    starts_key: bool,
}

/// Returns the keys that divide `files` into at most `max_range_count` ranges. A range has to start reading each file
/// at an entry, so a key is chosen only where few rows lie between those entries and it.
pub(super) fn choose_range_bounds<'a>(
    files: &[&'a FileIndex],
    key_order: KeyOrder,
    max_range_count: u64,
) -> Vec<KeyBound<'a>> {
    let mut transitions = Vec::new();
    // For each file, the lines of the entry that the sweep is in.
    let mut open_lines = vec![0; files.len()];
    for (file_index, file) in files.iter().enumerate() {
        let mut push = |key: &'a [u8], line_count, starts_key| {
            transitions.push(Transition {
                bound: (key_order.get_prefix(key), key),
                file_index,
                line_count,
                starts_key,
            });
        };
        for (index, entry) in file.entries.iter().enumerate() {
            match &entry.first_key {
                Some(key) => push(key, file.count_lines(index), entry.previous_key.as_ref() != Some(key)),
                None => open_lines[file_index] = file.count_lines(index),
            }
        }
        if let Some(last_key) = &file.last_key {
            push(last_key, 0, false);
        }
    }
    transitions.sort_by(|left, right| compare_bounds(key_order, left.bound, right.bound));

    let mut total_open_lines: u64 = open_lines.iter().sum();
    let total_lines = total_open_lines + transitions.iter().map(|transition| transition.line_count).sum::<u64>();
    let min_range_lines = (total_lines / max_range_count).max(1);
    let (mut bounds, mut range_lines) = (Vec::new(), 0);
    for group in transitions.chunk_by(|left, right| left.bound == right.bound) {
        let starts = group.iter().filter(|transition| transition.starts_key);
        let completed_lines: u64 = starts.map(|start| std::mem::take(&mut open_lines[start.file_index])).sum();
        (range_lines, total_open_lines) = (range_lines + completed_lines, total_open_lines - completed_lines);
        if range_lines >= min_range_lines.max(MIN_ROWS_PER_REREAD_ROW * total_open_lines) {
            bounds.push(group[0].bound);
            range_lines = 0;
        }
        for transition in group {
            let closed_lines = std::mem::replace(&mut open_lines[transition.file_index], transition.line_count);
            range_lines += closed_lines;
            total_open_lines = total_open_lines - closed_lines + transition.line_count;
        }
    }
    bounds
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    fn format_key(line: u64) -> Vec<u8> {
        format!("{line:07}").into_bytes()
    }

    /// Indexes a file whose key is its line, in spans of `span_lines`. Only the lines in `selected` pass the filter.
    fn index_file(line_count: u64, span_lines: u64, selected: &[Range<u64>]) -> FileIndex {
        let mut index = FileIndex::default();
        for first_line in (0..line_count).step_by(span_lines as usize) {
            let is_selected = selected.iter().any(|lines| lines.contains(&first_line));
            let span = RowSpan {
                position: Some(ScanPosition { offset: first_line, line: first_line }),
                first_key: is_selected.then(|| format_key(first_line)),
                end_line: if is_selected { first_line + span_lines } else { 0 },
                ..RowSpan::default()
            };
            index.append(span, &format_key(first_line + span_lines - 1), 0);
        }
        index
    }

    /// Returns the number of ranges, and the lines that they read of each file.
    fn count_reads(files: [&FileIndex; 2]) -> (usize, [u64; 2]) {
        let inner_bounds = choose_range_bounds(&files, KeyOrder::Bytes, 64).into_iter().map(Some);
        let bounds: Vec<_> = [None].into_iter().chain(inner_bounds).chain([None]).collect();
        let count_lines = |file: &FileIndex| {
            let splits = bounds.array_windows().filter_map(|range| file.find_split(0, KeyOrder::Bytes, *range));
            splits.map(|split| split.end_line.unwrap() - split.start.map_or(0, |position| position.line)).sum()
        };
        (bounds.len() - 1, files.map(count_lines))
    }

    #[test]
    fn filtered_rows_are_not_read_again_for_each_range() {
        let filtered = index_file(100_000, 100, &[10_000..20_000, 60_000..70_000]);
        let (range_count, [filtered_lines, _]) =
            count_reads([&filtered, &index_file(100_000, 100, &[0..50_000, 50_000..100_000])]);
        assert!(range_count > 32, "{range_count}");
        assert_eq!(filtered_lines, 20_000);
    }

    #[test]
    fn large_row_group_is_read_once() {
        let all_lines = [0..50_000, 50_000..100_000];
        let files = [&index_file(100_000, 50_000, &all_lines), &index_file(100_000, 100, &all_lines)];
        assert_eq!(count_reads(files), (2, [100_000, 100_000]));
    }
}
