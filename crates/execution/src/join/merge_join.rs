//! The merge join of two sorted streams, from runs or from presorted files. For each key, one side's rows are buffered
//! and the other's are streamed. A group that exceeds its buffer is joined by a block nested loop over spilled blocks.

use std::cmp::Ordering;

use spilljoin_common::{MemoryPool, Reservation, Result, append_slices};
use spilljoin_planner::JoinSide::{self, Left, Right};
use spilljoin_planner::{Keep, is_null_key};
use spilljoin_sort::{Cursor, END_PREFIX, Merger, NULL_PREFIX, Run, SpillManager};

use super::key_group::KeyGroupBuffer;
use super::output::{JoinOutputBuilder, KeyGroup, MatchState};

/// One thread's merge state.
pub(super) struct MergeJoin<'a> {
    spill_manager: &'a SpillManager,
    max_group_bytes: usize,
    /// The prefix and the bytes of the current key.
    prefix: u64,
    key: Vec<u8>,
    /// The buffered side's rows of the current key, or the last block of them.
    group: KeyGroupBuffer,
    /// The blocks of `group` that did not fit.
    spilled_blocks: Vec<Run>,
    /// The streamed side's rows that still have to be joined with `spilled_blocks`.
    pending: KeyGroupBuffer,
    /// The part of [`Self::get_memory_bytes`] that is reserved only when a group spills.
    pub deferred_memory: Option<(&'a MemoryPool, usize)>,
}

impl<'a> MergeJoin<'a> {
    /// Returns the memory of one instance.
    pub fn get_memory_bytes(spill_manager: &SpillManager, max_group_bytes: usize, max_record_bytes: usize) -> usize {
        2 * (max_group_bytes + max_record_bytes) + 2 * spill_manager.get_merger_bytes()
    }

    pub fn new(spill_manager: &'a SpillManager, max_group_bytes: usize) -> Self {
        Self {
            spill_manager,
            max_group_bytes,
            prefix: NULL_PREFIX,
            key: Vec::new(),
            group: KeyGroupBuffer::default(),
            spilled_blocks: Vec::new(),
            pending: KeyGroupBuffer::default(),
            deferred_memory: None,
        }
    }

    /// Joins both `inputs` to their end. Semi, anti and `--keep` joins must buffer the right side.
    pub fn join_inputs<C: Cursor>(
        &mut self,
        inputs: &mut [Merger<C>; 2],
        buffered_side: JoinSide,
        output: &mut JoinOutputBuilder<'_>,
    ) -> Result<()> {
        let [left, right] = inputs;
        // Each arm inlines its own loop, so that neither tests the side on every row.
        match buffered_side {
            Right => self.merge_keys(Left, left, right, output),
            Left => self.merge_keys(Right, right, left, output),
        }
    }

    /// `side` is that of the `streamed` input.
    #[inline(always)]
    fn merge_keys<C: Cursor>(
        &mut self,
        side: JoinSide,
        streamed: &mut Merger<C>,
        buffered: &mut Merger<C>,
        output: &mut JoinOutputBuilder<'_>,
    ) -> Result<()> {
        loop {
            let order = match (streamed.prefix(), buffered.prefix()) {
                (END_PREFIX, END_PREFIX) => return Ok(()),
                (NULL_PREFIX, _) => Ordering::Less,
                (first, second) if first == second => {
                    streamed.order().key_order.compare(streamed.record().key(), buffered.record().key())
                }
                (first, second) => first.cmp(&second),
            };
            match order {
                Ordering::Less => skip_unmatched_row(side, streamed, output)?,
                // Under `--keep`, even a key with no match has superseded rows.
                Ordering::Greater if output.join.keep.is_none() || is_null_key(buffered.record().key()) => {
                    skip_unmatched_row(side.opposite(), buffered, output)?;
                }
                _ => {
                    self.prefix = buffered.prefix();
                    self.key.clear();
                    append_slices(&mut self.key, [buffered.record().key()]);
                    self.join_key(side, streamed, buffered, order.is_eq(), output)?;
                }
            }
        }
    }

    #[inline(always)]
    fn join_key<C: Cursor>(
        &mut self,
        side: JoinSide,
        streamed: &mut Merger<C>,
        buffered: &mut Merger<C>,
        mut has_streamed_row: bool,
        output: &mut JoinOutputBuilder<'_>,
    ) -> Result<()> {
        let mut row_counts = [0; 2];
        row_counts[side.opposite()] = self.buffer_group(side.opposite(), buffered, output)?;
        if !self.spilled_blocks.is_empty() {
            row_counts[side] = self.join_spilled_group(side, streamed, output)?;
            has_streamed_row = false;
        }
        while has_streamed_row {
            let row = streamed.record().into();
            // Without a condition, a task that only finalizes the buffered side learns nothing from a second row.
            if row_counts[side] == 0 || output.mode.emits_pairs || !output.join.is_decided_by_key() {
                let is_matched = output.probe_group(side, row, &self.group)?;
                output.finalize_row(side, row, is_matched.into())?;
            }
            row_counts[side] += 1;
            has_streamed_row = self.advance_in_key(side, streamed, output)?;
        }
        if row_counts[Left] > 1 && row_counts[Right] > 1 {
            output.metrics.record_group(&self.key, row_counts);
        }
        self.group.finalize_rows(side.opposite(), output)
    }

    /// Buffers the rows of the current key that the join can use. Returns the number of all its rows on `side`.
    #[inline(always)]
    fn buffer_group<C: Cursor>(
        &mut self,
        side: JoinSide,
        input: &mut Merger<C>,
        output: &mut JoinOutputBuilder<'_>,
    ) -> Result<u64> {
        self.group.push(input.record(), false);
        let mut row_count = 1;
        while self.advance_in_key(side, input, output)? {
            row_count += 1;
            match output.join.keep {
                Some(Keep::First) => output.finalize_row(side, input.record().into(), MatchState::Superseded)?,
                Some(Keep::Last) => {
                    output.finalize_row(side, self.group.get_record(0).into(), MatchState::Superseded)?;
                    self.group.clear();
                    self.group.push(input.record(), false);
                }
                None if output.join.is_existence_join() => {}
                None => {
                    if self.group.size_bytes() >= self.max_group_bytes {
                        self.spill_group()?;
                    }
                    self.group.push(input.record(), false);
                }
            }
        }
        Ok(row_count)
    }

    fn spill_group(&mut self) -> Result<()> {
        self.spilled_blocks.push(self.group.spill_block(self.spill_manager)?);
        Ok(())
    }

    /// The block nested loop. Returns the number of rows of the current key on the streamed `side`.
    #[cold]
    fn join_spilled_group<C: Cursor>(
        &mut self,
        side: JoinSide,
        streamed: &mut Merger<C>,
        output: &mut JoinOutputBuilder<'_>,
    ) -> Result<u64> {
        let _memory = self.reserve_deferred_memory()?;
        self.spill_group()?;
        let (mut row_count, mut has_row) = (0, true);
        while has_row {
            self.pending.push(streamed.record(), false);
            row_count += 1;
            // Ordered output needs all matches of one row before any of the next.
            if output.is_ordered || self.pending.size_bytes() >= self.max_group_bytes {
                self.probe_spilled_blocks(side, output)?;
            }
            has_row = self.advance_in_key(side, streamed, output)?;
        }
        self.probe_spilled_blocks(side, output)?;
        self.finalize_spilled_blocks(side.opposite(), output)?;
        Ok(row_count)
    }

    fn reserve_deferred_memory(&self) -> Result<Option<Reservation>> {
        self.deferred_memory.map(|(pool, bytes)| pool.reserve(bytes, "a key's very large rows")).transpose()
    }

    /// Joins the pending rows, which are from `side`, with every spilled block, and finalizes them.
    fn probe_spilled_blocks(&mut self, side: JoinSide, output: &mut JoinOutputBuilder<'_>) -> Result<()> {
        let stops_early = output.stops_at_first_match(side) && !output.has_fallible_condition;
        let is_open = |index: &usize| !(stops_early && self.pending.is_matched(*index));
        for block in self.spilled_blocks.iter_mut().take_while(|_| (0..self.pending.len()).any(|index| is_open(&index)))
        {
            self.group.visit_block(block, self.spill_manager, |group| {
                for index in (0..self.pending.len()).filter(is_open) {
                    if output.probe_group(side, self.pending.get_record(index).into(), group)? {
                        self.pending.set_matched(index);
                    }
                }
                Ok(())
            })?;
        }
        self.pending.finalize_rows(side, output)
    }

    /// Finalizes the rows of every spilled block as rows of `side`, and frees the blocks.
    fn finalize_spilled_blocks(&mut self, side: JoinSide, output: &mut JoinOutputBuilder<'_>) -> Result<()> {
        for block in std::mem::take(&mut self.spilled_blocks) {
            self.group.load_block(&block, self.spill_manager)?;
            self.group.finalize_rows(side, output)?;
            block.release(block.partitions());
        }
        Ok(())
    }

    /// Advances `input`, and returns whether its next row has the current key. A presorted file may have null keys
    /// between the rows of one key.
    #[inline(always)]
    fn advance_in_key<C: Cursor>(
        &self,
        side: JoinSide,
        input: &mut Merger<C>,
        output: &mut JoinOutputBuilder<'_>,
    ) -> Result<bool> {
        let has_same_key = input.advance_in_key_group(self.prefix, &self.key)?;
        if has_same_key || input.prefix() != NULL_PREFIX {
            return Ok(has_same_key);
        }
        while input.prefix() == NULL_PREFIX {
            skip_unmatched_row(side, input, output)?;
        }
        Ok(input.is_at_key(self.prefix, &self.key))
    }
}

#[inline(never)]
fn skip_unmatched_row<C: Cursor>(
    side: JoinSide,
    input: &mut Merger<C>,
    output: &mut JoinOutputBuilder<'_>,
) -> Result<()> {
    output.finalize_row(side, input.record().into(), MatchState::Unmatched)?;
    input.advance()
}

#[cfg(test)]
mod tests {
    use spilljoin_planner::{How, Step, Strategy};

    use crate::test_support::Fixture;

    #[test]
    fn spilled_group_keeps_its_matched_flags() {
        let mut fixture = Fixture::new("k,v\na,1\na,2\na,9\n", "k,w\na,0\na,2\na,1\n");
        fixture.settings.tuning.max_group_bytes = Some(1);
        let step = Step::on("", "k").with_how(How::Full).with_condition("(v = w) IS TRUE");
        assert_eq!(fixture.run_unordered_join(Strategy::ReduceSide, step).0, ["a,,0", "a,1,1", "a,2,2", "a,9,"]);
    }
}
