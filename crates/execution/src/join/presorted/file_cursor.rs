//! A merge cursor over a key range of one presorted file.

use spilljoin_common::{Error, Result};
use spilljoin_sort::{Cursor, END_PREFIX, KeyOrder, NULL_PREFIX};
use spilljoin_types::{BatchReader, Record, RowId, SplitReader};

use super::sparse_index::KeyBound;
use crate::pipeline::LocalSink;
use crate::record::RecordBuffer;
use crate::scan::{BatchScanner, OrderCheck};

/// The checks that a cursor performs on an input that no earlier pass has read.
pub(super) struct InlineChecks<'a> {
    pub order_check: Option<OrderCheck>,
    pub create_unsorted_error: &'a (dyn Fn(RowId) -> Error + Sync),
    pub validation_sink: Option<Box<dyn LocalSink + 'a>>,
}

/// A row with a null key belongs to the range of the key before it.
pub(super) struct FileCursor<'a> {
    /// `None` after the last batch of the range.
    reader: Option<SplitReader<'a>>,
    scanner: BatchScanner<'a>,
    key_order: KeyOrder,
    /// The inclusive lower bound, until it is reached.
    start: Option<KeyBound<'a>>,
    /// The exclusive upper bound.
    end: Option<KeyBound<'a>>,
    records: RecordBuffer,
    /// The index of the current record, and the end of the range, in `records`.
    index: usize,
    end_index: usize,
    prefix: u64,
    checks: InlineChecks<'a>,
}

impl<'a> FileCursor<'a> {
    pub fn new(
        reader: SplitReader<'a>,
        scanner: BatchScanner<'a>,
        key_order: KeyOrder,
        [start, end]: [Option<KeyBound<'a>>; 2],
        checks: InlineChecks<'a>,
    ) -> Result<Self> {
        let mut cursor = Self {
            reader: Some(reader),
            scanner,
            key_order,
            start,
            end,
            records: RecordBuffer::default(),
            index: 0,
            end_index: 0,
            prefix: END_PREFIX,
            checks,
        };
        cursor.load_batch()?;
        Ok(cursor)
    }

    pub fn finish(self) -> Result<()> {
        self.checks.validation_sink.map_or(Ok(()), LocalSink::finish)
    }

    /// Moves to the first row of the next batch that has a row in the range.
    #[cold]
    fn load_batch(&mut self) -> Result<()> {
        self.prefix = END_PREFIX;
        while let Some(reader) = &mut self.reader {
            self.records.clear();
            let Some(batch) = reader.next_batch()? else { break };
            for rows in BatchScanner::list_row_ranges(&batch) {
                self.scanner.select_rows(&batch, rows)?;
                self.scanner.materialize_rows(&batch, &mut self.records)?;
                if let Some(order_check) = &mut self.checks.order_check {
                    for (row, key) in self.scanner.list_selected_keys(&batch) {
                        order_check.add_key(batch.file_index, key, || batch.get_row_id(row));
                    }
                    if let Some(row_id) = order_check.find_unsorted_row() {
                        return Err((self.checks.create_unsorted_error)(row_id));
                    }
                }
            }
            if let Some(sink) = &mut self.checks.validation_sink {
                sink.push_records(&self.records)?;
            }
            self.index = self.start.map_or(0, |start| self.find_lower_bound(start));
            self.start = self.start.filter(|_| self.index == self.records.len());
            self.end_index = self.end.map_or(self.records.len(), |end| self.find_lower_bound(end));
            if self.end_index < self.records.len() {
                self.reader = None;
            }
            if self.index < self.end_index {
                self.prefix = self.records.prefixes[self.index];
                return Ok(());
            }
        }
        self.reader = None;
        Ok(())
    }

    /// Returns the index of the first record whose key is not below the bound.
    fn find_lower_bound(&self, (bound_prefix, bound_key): KeyBound<'_>) -> usize {
        let records = &self.records;
        let reaches_bound = |(prefix, record): (u64, Record<'_>)| {
            prefix > bound_prefix || (prefix == bound_prefix && self.key_order.compare(record.key(), bound_key).is_ge())
        };
        let last = records.prefixes.iter().rposition(|prefix| *prefix != NULL_PREFIX);
        let contains_bound = last.is_some_and(|last| reaches_bound((records.prefixes[last], records.get_record(last))));
        contains_bound.then(|| records.iter().position(reaches_bound)).flatten().unwrap_or(records.len())
    }
}

impl Cursor for FileCursor<'_> {
    #[inline(always)]
    fn prefix(&self) -> u64 {
        self.prefix
    }

    #[inline(always)]
    fn record(&self) -> Record<'_> {
        self.records.get_record(self.index)
    }

    #[inline(always)]
    fn advance(&mut self) -> Result<()> {
        self.index += 1;
        if self.index == self.end_index {
            return self.load_batch();
        }
        self.prefix = self.records.prefixes[self.index];
        Ok(())
    }
}
