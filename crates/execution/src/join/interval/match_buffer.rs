//! Collects matching pairs and emits them in batches, so that the cache misses of their build rows overlap.

use spilljoin_common::Result;
use spilljoin_planner::{BATCH_BYTES, JoinSide};
use spilljoin_sort::IntervalTable;
use spilljoin_types::Record;

use crate::join::match_bitmap::MatchBitmap;
use crate::join::output::JoinOutputBuilder;
use crate::join::projection::RowPair;

const MAX_PAIR_COUNT: usize = 64;

pub(super) struct MatchBuffer<'a> {
    table: &'a IntervalTable,
    bitmap: MatchBitmap<'a>,
    probe_side: JoinSide,
    /// The number of pairs at which they are emitted. An ordered output needs them before the next unmatched row.
    capacity: usize,
    len: usize,
    pairs: [(Record<'a>, usize); MAX_PAIR_COUNT],
}

impl<'a> MatchBuffer<'a> {
    pub fn new(table: &'a IntervalTable, bitmap: MatchBitmap<'a>, probe_side: JoinSide, is_ordered: bool) -> Self {
        let capacity = if is_ordered { 1 } else { MAX_PAIR_COUNT };
        Self { table, bitmap, probe_side, capacity, len: 0, pairs: [(Record(&[]), 0); _] }
    }

    /// Adds the match of the probe `record` with the table's `row`.
    #[inline(always)]
    pub fn push(&mut self, record: Record<'a>, row: usize, output: &mut JoinOutputBuilder<'_>) -> Result<()> {
        self.pairs[self.len] = (record, row);
        self.len += 1;
        if self.len == self.capacity { self.flush(output) } else { Ok(()) }
    }

    /// Marks the build rows of the pairs as matched, and emits the pairs if the join type does.
    #[inline(never)]
    pub fn flush(&mut self, output: &mut JoinOutputBuilder<'_>) -> Result<()> {
        let (table, side, pairs) = (self.table, self.probe_side, &self.pairs[..std::mem::take(&mut self.len)]);
        output.context.env.cancellation.check()?;
        pairs.iter().for_each(|(_, row)| self.bitmap.insert(*row));
        if !output.join.emits_pairs() {
            return Ok(());
        }
        table.load_records(pairs.iter().map(|(_, row)| *row));
        if pairs.len() > 1 && output.can_emit_payload_pairs() {
            let (mut payloads, mut max_bytes) = ([[&[][..]; 2]; MAX_PAIR_COUNT], 0);
            for (payload, (record, row)) in payloads.iter_mut().zip(pairs) {
                (payload[side], payload[side.opposite()]) =
                    (record.payload_field(0), table.get_record(*row).payload_field(0));
                max_bytes = max_bytes.max(payload[0].len() + payload[1].len());
            }
            if max_bytes <= BATCH_BYTES {
                return output.emit_payload_pairs(&payloads[..pairs.len()]);
            }
        }
        pairs.iter().try_for_each(|(record, row)| {
            output.emit_match(RowPair::new(side, (*record).into(), Some(table.get_record(*row))))
        })
    }
}
