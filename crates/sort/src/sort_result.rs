//! The result of an external sort, and a reader that yields its records in order from memory or from disk.

use std::ops::Range;

use spilljoin_common::{Reservation, Result};
use spilljoin_types::Record;

use crate::{Cursor, END_PREFIX, JoinHashTable, Merger, RunCursor, RunSet};

/// All records of an [`ExternalSorter`](crate::ExternalSorter).
pub enum SortResult<'a> {
    /// The records fit in memory.
    InMemory(JoinHashTable),
    /// The records were spilled as sorted runs.
    Spilled(RunSet<'a>),
}

/// A sequential reader of a [`SortResult`]. Several threads may use it, one at a time.
pub struct SortedReader<'a>(ReaderState<'a>);

enum ReaderState<'a> {
    Table { table: &'a JoinHashTable, next_index: usize },
    Runs { merger: Merger<RunCursor<'a>>, _reservation: Reservation },
}

impl SortResult<'_> {
    /// Returns the length of the longest record.
    pub fn get_max_record_bytes(&self) -> usize {
        match self {
            Self::InMemory(table) => table.max_record_bytes(),
            Self::Spilled(runs) => runs.get_max_record_bytes(),
        }
    }

    /// Creates a reader, which merges runs within `memory_bytes`.
    pub fn create_reader(&mut self, memory_bytes: usize) -> Result<SortedReader<'_>> {
        match self {
            Self::InMemory(table) => Ok(SortedReader(ReaderState::Table { table, next_index: 0 })),
            Self::Spilled(runs) => {
                runs.reduce_run_count(memory_bytes, memory_bytes, 1)?;
                SortedReader::from_runs(runs, 0..runs.partition_count)
            }
        }
    }

    /// Calls `visit` on every record in order, merging runs within `memory_bytes`.
    pub fn for_each(&mut self, memory_bytes: usize, mut visit: impl FnMut(Record<'_>) -> Result<()>) -> Result<()> {
        self.create_reader(memory_bytes)?.visit_while(|record| visit(record).map(|()| true))
    }
}

impl<'a> SortedReader<'a> {
    /// Creates a reader of `partitions` of `runs`, and reserves its memory.
    pub(crate) fn from_runs(runs: &'a RunSet<'_>, partitions: Range<usize>) -> Result<Self> {
        let _reservation = runs.spill_manager.env.memory_pool.reserve(runs.get_merger_bytes(), "merging runs")?;
        Ok(Self(ReaderState::Runs { merger: runs.create_merger(partitions, |_| true)?, _reservation }))
    }

    /// Calls `visit` on the next records, until it returns false or none is left.
    #[inline]
    pub fn visit_while(&mut self, mut visit: impl FnMut(Record<'_>) -> Result<bool>) -> Result<()> {
        self.visit_with_prefixes(|_, record| visit(record))
    }

    /// Like [`Self::visit_while`], but also passes each record's prefix.
    #[inline]
    pub fn visit_with_prefixes(&mut self, mut visit: impl FnMut(u64, Record<'_>) -> Result<bool>) -> Result<()> {
        let mut should_continue = true;
        match &mut self.0 {
            ReaderState::Table { table, next_index } => {
                while should_continue && *next_index < table.row_count() {
                    table.prefetch_after(*next_index);
                    should_continue = visit(table.get_prefix(*next_index), table.get_record(*next_index))?;
                    *next_index += 1;
                }
            }
            ReaderState::Runs { merger, .. } => {
                while should_continue && merger.prefix() != END_PREFIX {
                    should_continue = visit(merger.prefix(), merger.record())?;
                    merger.advance()?;
                }
            }
        }
        Ok(())
    }
}
