//! One thread's probes of an interval index.

use spilljoin_common::{Result, append_slices};
use spilljoin_planner::{BATCH_BYTES, BATCH_ROWS, JoinSide};
use spilljoin_sort::{
    BoundFields, BoundRef, Interval, IntervalSearch, IntervalTable, LocalPassQueue, NULL_PREFIX, PassQueue,
    QueuedRecord,
};
use spilljoin_types::Record;

use super::as_of::{AsOfSearch, Candidate, Direction};
use super::match_buffer::MatchBuffer;
use super::schedule::{Phase, ProbeKey, Schedule};
use crate::join::context::JoinContext;
use crate::join::match_bitmap::MatchBitmap;
use crate::join::output::{JoinOutputBuilder, MatchState};
use crate::join::probe::Prober;
use crate::join::projection::RowPair;
use crate::record::{RecordBuffer, RowRef};

/// The memory, for each row of the table, in which the threads sort a row's matches for an ordered output.
pub(super) const ORDERING_ROW_BYTES: usize = 2 * size_of::<u32>();
/// The state of a queued row of a range join that has a match.
const MATCHED_STATE: &[u8] = &[1];

/// What all threads share while one table is in memory.
pub(super) struct Pass<'a> {
    pub join: &'a JoinContext<'a>,
    pub table: &'a IntervalTable,
    pub probe_side: JoinSide,
    pub probe_fields: BoundFields,
    /// `None` if the table is the whole build side.
    pub schedule: Option<Schedule<'a>>,
    pub index: u32,
    pub phase: Phase,
}

impl<'a> Pass<'a> {
    pub fn for_single_table(join: &'a JoinContext<'a>, fields: [BoundFields; 2], table: &'a IntervalTable) -> Self {
        let probe_side = join.probe_side();
        Self { join, table, probe_side, probe_fields: fields[probe_side], schedule: None, index: 0, phase: Phase::Join }
    }

    /// Returns the key and the bounds of `record`. An as-of value is the end of an interval that has no start.
    #[inline(always)]
    fn get_probe_key<'r>(&self, hash: u64, record: Record<'r>) -> ProbeKey<'r> {
        let interval = self.probe_fields.get_interval(record);
        let interval = match self.probe_fields.end {
            Some(_) => interval,
            None => Interval { start: BoundRef::MIN, end: interval.start },
        };
        ProbeKey { hash, key: record.key(), record, interval }
    }
}

pub(super) struct IntervalProber<'a> {
    pass: &'a Pass<'a>,
    /// The index of the pass's block.
    block: usize,
    bitmap: MatchBitmap<'a>,
    queue: Option<LocalPassQueue<'a>>,
    searches: Vec<IntervalSearch>,
    ordered_matches: Vec<u32>,
    candidate: Candidate,
}

impl<'a> IntervalProber<'a> {
    pub fn new(pass: &'a Pass<'a>, bitmap: MatchBitmap<'a>, queue: Option<LocalPassQueue<'a>>) -> Self {
        Self {
            pass,
            block: pass.schedule.map_or(0, |schedule| schedule.get_block(pass.index)),
            bitmap,
            queue,
            searches: Vec::new(),
            ordered_matches: Vec::new(),
            candidate: Candidate::default(),
        }
    }

    /// Searches the table for `probes`, and joins them. `get_state` returns what earlier passes found for one, by index.
    #[inline(always)]
    fn probe_batch<'r>(
        &mut self,
        probes: &[ProbeKey<'r>],
        get_state: impl Fn(usize) -> &'r [u8],
        output: &mut JoinOutputBuilder<'_>,
    ) -> Result<()> {
        let (pass, table, as_of) = (self.pass, self.pass.table, output.join.asof.as_ref());
        let is_strict = as_of.is_some_and(|as_of| as_of.is_strict);
        self.searches.clear();
        self.searches.extend(probes.iter().map(|probe| {
            let rows = if probe.hash == NULL_PREFIX { 0..0 } else { table.find_key_rows(probe.hash, probe.key) };
            output.metrics.has_common_key |= !rows.is_empty();
            table.create_search(if probe.interval.is_null() { 0..0 } else { rows }, probe.interval.end, is_strict)
        }));
        table.run_searches(&mut self.searches);
        let matches = &mut MatchBuffer::new(table, self.bitmap, pass.probe_side, output.is_ordered);
        let stops_early = output.stops_at_first_match(pass.probe_side);
        for (index, probe) in probes.iter().enumerate() {
            let (search, state) = (self.searches[index], get_state(index));
            match as_of {
                None => self.join_overlapping_rows((probe, search), !state.is_empty(), stops_early, matches, output)?,
                Some(as_of) if as_of.distances.is_none() => {
                    self.join_preceding_row((probe, search), matches, output)?
                }
                Some(_) => self.join_nearest_row((probe, search), state, matches, output)?,
            }
        }
        matches.flush(output)
    }

    #[inline(always)]
    fn join_overlapping_rows<'r>(
        &mut self,
        (probe, search): (&ProbeKey<'r>, IntervalSearch),
        mut is_matched: bool,
        stops_early: bool,
        matches: &mut MatchBuffer<'r>,
        output: &mut JoinOutputBuilder<'_>,
    ) -> Result<()> {
        let (pass, record) = (self.pass, probe.record);
        let list_rows = || pass.table.list_open_rows(search.earlier_rows(), probe.interval.start);
        if output.is_ordered && output.join.emits_pairs() && list_rows().nth(1).is_some() {
            is_matched = self.join_in_input_order(record, list_rows, matches, output)?;
        } else {
            for row in list_rows() {
                is_matched |= self.join_pair(record, row, matches, output)?;
                if stops_early && is_matched {
                    return output.finalize_row(pass.probe_side, record.into(), MatchState::Matched);
                }
            }
        }
        match pass.schedule.and_then(|schedule| schedule.find_next_pass(pass.phase, self.block, *probe)) {
            Some(next_pass) => self.defer_row(next_pass, if is_matched { MATCHED_STATE } else { &[] }, record),
            None => output.finalize_row(pass.probe_side, record.into(), is_matched.into()),
        }
    }

    /// Joins `record` with the table's `row` if they satisfy the residual predicate, and returns whether they do.
    #[inline(always)]
    fn join_pair<'r>(
        &self,
        record: Record<'r>,
        row: usize,
        matches: &mut MatchBuffer<'r>,
        output: &mut JoinOutputBuilder<'_>,
    ) -> Result<bool> {
        if output.expressions.condition.is_some() && !self.satisfies_residual(record, row, output)? {
            return Ok(false);
        }
        matches.push(record, row, output).map(|()| true)
    }

    #[inline(never)]
    fn satisfies_residual(&self, record: Record<'_>, row: usize, output: &JoinOutputBuilder<'_>) -> Result<bool> {
        let pair = RowPair::new(self.pass.probe_side, record.into(), Some(self.pass.table.get_record(row)));
        output.context.env.cancellation.check()?;
        output.evaluate_predicate(output.expressions.condition.as_ref(), pair)
    }

    /// Joins `record` with the rows from `list_rows` in their input order. Each round sorts as many as this thread's share
    /// of the memory holds.
    #[inline(never)]
    fn join_in_input_order<'r, I: Iterator<Item = usize>>(
        &mut self,
        record: Record<'r>,
        list_rows: impl Fn() -> I,
        matches: &mut MatchBuffer<'r>,
        output: &mut JoinOutputBuilder<'_>,
    ) -> Result<bool> {
        let (table, field) = (self.pass.table, output.expressions.secondary_sort_fields[JoinSide::Right].unwrap_or(0));
        let get_row_id = |row: &u32| table.get_record(*row as usize).payload_field(field);
        let round_len = (table.row_count() / 2 / self.pass.join.execution.thread_count()).max(BATCH_ROWS);
        let (mut last_row_id, mut is_matched, mut has_more_rows) = (None, false, true);
        while std::mem::take(&mut has_more_rows) {
            let (rows, mut limit) = (&mut self.ordered_matches, None);
            rows.clear();
            for row in list_rows().map(|row| row as u32).filter(|row| Some(get_row_id(row)) > last_row_id) {
                rows.extend(limit.is_none_or(|limit| get_row_id(&row) < limit).then_some(row));
                if rows.len() == 2 * round_len {
                    limit = Some(get_row_id(rows.select_nth_unstable_by_key(round_len, get_row_id).1));
                    rows.truncate(round_len);
                    has_more_rows = true;
                }
            }
            rows.sort_unstable_by_key(get_row_id);
            last_row_id = rows.last().map(get_row_id);
            for row in &self.ordered_matches {
                is_matched |= self.join_pair(record, *row as usize, matches, output)?;
            }
        }
        Ok(is_matched)
    }

    #[inline(always)]
    fn join_preceding_row<'r>(
        &mut self,
        (probe, search): (&ProbeKey<'r>, IntervalSearch),
        matches: &mut MatchBuffer<'r>,
        output: &mut JoinOutputBuilder<'_>,
    ) -> Result<()> {
        let (pass, record) = (self.pass, probe.record);
        let as_of = AsOfSearch { table: pass.table, left: record.into() };
        let result = as_of.scan_backward(search.earlier_rows(), Direction::Backward, output)?;
        let schedule = pass.schedule.filter(|_| result.is_incomplete);
        match schedule.and_then(|schedule| schedule.find_next_pass(pass.phase, self.block, *probe)) {
            Some(next_pass) => self.defer_row(next_pass, &[], record),
            None => emit_as_of_match(record, result.row, matches, output),
        }
    }

    #[inline(never)]
    fn join_nearest_row<'r>(
        &mut self,
        (probe, search): (&ProbeKey<'r>, IntervalSearch),
        state: &[u8],
        matches: &mut MatchBuffer<'r>,
        output: &mut JoinOutputBuilder<'_>,
    ) -> Result<()> {
        let (pass, mut candidate) = (self.pass, std::mem::take(&mut self.candidate));
        let (probe, record) = (*probe, probe.record);
        let as_of = AsOfSearch { table: pass.table, left: record.into() };
        state.clone_into(&mut candidate.0);
        let mut is_incomplete = false;
        // Of two rows at one distance the later offer wins, so the rows that satisfy the inequality come second.
        for (direction, phase) in
            [(Direction::Forward, Phase::SearchForward), (Direction::Backward, Phase::SearchBackward)]
        {
            let result = match direction {
                _ if ![phase, Phase::Join].contains(&pass.phase) => continue,
                Direction::Forward => as_of.scan_forward(
                    pass.table.list_later_rows(search, probe.interval.end),
                    !state.is_empty(),
                    output,
                )?,
                Direction::Backward => as_of.scan_backward(search.earlier_rows(), direction, output)?,
            };
            if let Some(row) = result.row {
                as_of.offer_candidate((self.block, row), direction, &mut candidate, output)?;
            }
            is_incomplete = result.is_incomplete;
        }
        let next_pass = pass.schedule.filter(|_| pass.phase != Phase::EmitNearest).and_then(|schedule| {
            let same_phase = is_incomplete.then(|| schedule.find_next_pass(pass.phase, self.block, probe)).flatten();
            let is_forward = pass.phase == Phase::SearchForward;
            same_phase
                .or_else(|| is_forward.then(|| schedule.find_first_pass(Phase::SearchBackward, probe)).flatten())
                .or_else(|| candidate.get_location().map(|[block, _]| schedule.get_pass(Phase::EmitNearest, block)))
        });
        match next_pass {
            Some(next_pass) => self.defer_row(next_pass, &candidate.0, record)?,
            None => emit_as_of_match(record, candidate.get_location().map(|[_, row]| row), matches, output)?,
        }
        self.candidate = candidate;
        Ok(())
    }

    #[inline(always)]
    fn defer_row(&mut self, pass: u32, state: &[u8], record: Record<'_>) -> Result<()> {
        self.queue.as_mut().map_or(Ok(()), |queue| queue.push(QueuedRecord { pass, state, record }))
    }
}

/// Joins the left `record` with the table's `row`, if there is one, and finalizes it.
#[inline(always)]
fn emit_as_of_match<'r>(
    record: Record<'r>,
    row: Option<usize>,
    matches: &mut MatchBuffer<'r>,
    output: &mut JoinOutputBuilder<'_>,
) -> Result<()> {
    row.map_or(Ok(()), |row| matches.push(record, row, output))?;
    output.finalize_row(JoinSide::Left, record.into(), row.is_some().into())
}

/// Returns the record of `row`. A row with bounds is always materialized.
#[inline(always)]
pub(super) fn get_record(row: RowRef<'_>) -> Record<'_> {
    if let RowRef::Record(record) = row { record } else { Record(&[]) }
}

impl Prober for IntervalProber<'_> {
    const IS_PIPELINED: bool = true;

    fn probe_rows<'r>(
        &mut self,
        hashes: &[u64],
        get_row: impl Fn(usize) -> RowRef<'r>,
        output: &mut JoinOutputBuilder<'_>,
    ) -> Result<()> {
        let get_probe = |(index, hash): (usize, &u64)| self.pass.get_probe_key(*hash, get_record(get_row(index)));
        self.probe_batch(&Vec::from_iter(hashes.iter().enumerate().map(get_probe)), |_| &[], output)
    }
}

/// The prober of a pass of a sweep.
pub(super) struct MultiPassProber<'a>(pub IntervalProber<'a>);

impl MultiPassProber<'_> {
    /// Probes with rows from `queue` until it has none for this pass.
    pub fn drain_queue(mut self, queue: &PassQueue<'_>, output: &mut JoinOutputBuilder<'_>) -> Result<()> {
        let (index, hash_order) = (self.0.pass.index, self.0.pass.join.execution.hash_order);
        let (mut records, mut states) = (RecordBuffer::default(), RecordBuffer::default());
        let mut probe_batch = |prober: &mut IntervalProber<'_>,
                               records: &mut RecordBuffer,
                               states: &mut RecordBuffer| {
            let probes = Vec::from_iter(records.iter().map(|(hash, record)| prober.pass.get_probe_key(hash, record)));
            prober.probe_batch(&probes, |index| states.get_record(index).0, output)?;
            records.reset(BATCH_BYTES);
            states.clear();
            Ok(())
        };
        while queue.visit_next_run(
            index,
            #[inline(always)]
            |QueuedRecord { pass, state, record }| {
                if pass != index {
                    return self.0.defer_row(pass, state, record);
                }
                append_slices(&mut records.bytes, [record.0]);
                records.end_record(hash_order.get_prefix(record.key()));
                append_slices(&mut states.bytes, [state]);
                states.end_record_without_prefix();
                let is_full = records.len() == BATCH_ROWS || records.bytes.len() >= BATCH_BYTES;
                if is_full { probe_batch(&mut self.0, &mut records, &mut states) } else { Ok(()) }
            },
        )? {}
        probe_batch(&mut self.0, &mut records, &mut states)?;
        self.finish()
    }
}

impl Prober for MultiPassProber<'_> {
    const IS_PIPELINED: bool = false;

    fn probe_rows<'r>(
        &mut self,
        hashes: &[u64],
        get_row: impl Fn(usize) -> RowRef<'r>,
        output: &mut JoinOutputBuilder<'_>,
    ) -> Result<()> {
        let (pass, prober) = (self.0.pass, &mut self.0);
        let Some(schedule) = pass.schedule else { return prober.probe_rows(hashes, get_row, output) };
        let mut probes = Vec::with_capacity(hashes.len());
        for (index, hash) in hashes.iter().enumerate() {
            let record = get_record(get_row(index));
            let probe = pass.get_probe_key(*hash, record);
            let can_match = *hash != NULL_PREFIX && !probe.interval.is_null();
            match can_match.then(|| schedule.find_first_pass(pass.phase, probe)).flatten() {
                Some(0) => probes.push(probe),
                Some(later_pass) => prober.defer_row(later_pass, &[], record)?,
                None => {
                    let has_common_key = &mut output.metrics.has_common_key;
                    *has_common_key = *has_common_key || schedule.has_boundary_key(probe);
                    output.finalize_row(pass.probe_side, record.into(), MatchState::Unmatched)?;
                }
            }
        }
        prober.probe_batch(&probes, |_| &[], output)
    }

    fn finish(self) -> Result<()> {
        self.0.queue.map_or(Ok(()), |mut queue| queue.flush())
    }
}
