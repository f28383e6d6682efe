//! The buffer in which a merge join holds the rows of one key.

use std::cell::Cell;

use spilljoin_common::{Result, append_slices};
use spilljoin_planner::JoinSide;
use spilljoin_sort::{Cursor, END_PREFIX, KeyOrder, Run, RunWriter, SpillManager};
use spilljoin_types::Record;

use super::output::{JoinOutputBuilder, KeyGroup};
use crate::record::RecordBuffer;

/// The bytes of a record's offset, prefix and matched flag.
const RECORD_OVERHEAD_BYTES: usize = 17;

#[derive(Default)]
pub(super) struct KeyGroupBuffer {
    records: RecordBuffer,
    matched_flags: Vec<Cell<bool>>,
}

impl KeyGroupBuffer {
    #[inline(always)]
    pub fn push(&mut self, record: Record<'_>, is_matched: bool) {
        append_slices(&mut self.records.bytes, [record.0]);
        self.records.end_record(0);
        self.matched_flags.push(is_matched.into());
    }

    #[inline(always)]
    pub fn size_bytes(&self) -> usize {
        self.records.bytes.len() + RECORD_OVERHEAD_BYTES * self.len()
    }

    fn count_matched(&self) -> usize {
        self.matched_flags.iter().filter(|flag| flag.get()).count()
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        self.records.clear();
        self.matched_flags.clear();
    }

    /// Finalizes the records as rows of `side`, and clears the buffer.
    #[inline(always)]
    pub fn finalize_rows(&mut self, side: JoinSide, output: &mut JoinOutputBuilder<'_>) -> Result<()> {
        for ((_, record), flag) in self.records.iter().zip(&self.matched_flags) {
            output.finalize_row(side, record.into(), flag.get().into())?;
        }
        self.clear();
        Ok(())
    }

    /// Moves the records to a run, each followed by its matched flag.
    pub fn spill_block(&mut self, spill_manager: &SpillManager) -> Result<Run> {
        let (mut writer, mut flagged_record) = (RunWriter::new(spill_manager, 1)?, Vec::new());
        for ((_, record), flag) in self.records.iter().zip(&self.matched_flags) {
            record.0.clone_into(&mut flagged_record);
            flagged_record.push(flag.get().into());
            writer.push(0, &flagged_record)?;
        }
        self.clear();
        writer.finish()
    }

    /// Replaces the buffer's content with what [`Self::spill_block`] wrote to `block`.
    pub fn load_block(&mut self, block: &Run, spill_manager: &SpillManager) -> Result<()> {
        self.clear();
        let mut cursor = block.create_cursor(KeyOrder::ConstantHash, spill_manager)?;
        while cursor.prefix() != END_PREFIX {
            if let [record @ .., flag] = cursor.record().0 {
                self.push(Record(record), *flag == 1);
            }
            cursor.advance()?;
        }
        Ok(())
    }

    /// Loads `block`, calls `visit` on it, and rewrites it if that matched more rows. The buffer is left empty.
    pub fn visit_block(
        &mut self,
        block: &mut Run,
        spill_manager: &SpillManager,
        visit: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<()> {
        self.load_block(block, spill_manager)?;
        let matched_count = self.count_matched();
        visit(self)?;
        if self.count_matched() > matched_count {
            block.release(block.partitions());
            *block = self.spill_block(spill_manager)?;
        }
        self.clear();
        Ok(())
    }
}

impl KeyGroup for KeyGroupBuffer {
    #[inline(always)]
    fn len(&self) -> usize {
        self.matched_flags.len()
    }

    #[inline(always)]
    fn get_record(&self, index: usize) -> Record<'_> {
        self.records.get_record(index)
    }

    #[inline(always)]
    fn set_matched(&self, index: usize) {
        self.matched_flags[index].set(true);
    }

    #[inline(always)]
    fn is_matched(&self, index: usize) -> bool {
        self.matched_flags[index].get()
    }
}
